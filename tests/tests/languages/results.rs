//! Structured results, images and annotations, from a module to a client of the booted guest.

use anchorite_project::tools;
use anchorite_tests::toolchains::run;
use anchorite_tests::{Project, Ran, assert_has};
use serde_json::{Value, json};

/// It describes itself with `ACCOUNT`, and otherwise prints the one member of its arguments, on a line of its own.
const MIRROR: &str = r#"
#include <stdio.h>
#include <string.h>
static char input[2 << 20];
int main(void) {
  size_t length = fread(input, 1, sizeof input - 1, stdin);
  if (length == 0) return puts(ACCOUNT) < 0;
  input[length - 1] = '\n';
  fputs(strchr(input, ':') + 1, stdout);
}"#;

#[test]
fn a_tool_returns_structured_content_and_images_that_its_manifest_promises() {
    let project = Project::starter();
    let output_schema = json!({ "type": "object", "required": ["total"] });
    let claims = json!({ "title": "Sums", "readOnlyHint": true, "idempotentHint": true, "openWorldHint": true });
    add(
        &project,
        "sums",
        &json!({ "output_schema": output_schema, "annotations": claims }),
        &["--allow", "fs.write.rev=notes"],
    );
    add(&project, "draws", &json!({ "whole_result": true }), &[]);
    add(&project, "both", &json!({ "whole_result": true, "output_schema": output_schema }), &[]);
    let _booted = project.boot();

    let picture = json!([{ "type": "image", "data": "iVBORw0KGgo=", "mimeType": "image/png" }]);
    let small = json!({ "total": 1.5, "note": "a \"line\"\n" });
    let large = json!({ "total": 2, "rows": vec!["\"é\\"; 100_000] });
    let call = |name, value: &Value| json!({ "method": "tools/call", "params": { "name": name, "arguments": { "v": value } } });
    let replies = exchange(
        &project,
        [
            json!({ "method": "tools/list" }),
            call("sums", &small),
            call("sums", &large),
            call("draws", &json!({ "content": picture, "_meta": { "anchorite/receipt": 1 } })),
            call("both", &json!({ "content": picture, "structuredContent": small })),
            call("sums", &json!({ "sum": 1 })),
        ],
    );
    let [list, of_small, of_large, drawn, both, wrong] = &replies;

    let listed =
        list["tools"].as_array().unwrap().iter().find(|tool| tool["name"] == "sums").unwrap();
    assert_eq!(listed["outputSchema"], output_schema);
    // It can write, whatever it claims.
    let hints = json!({ "title": "Sums", "readOnlyHint": false, "destructiveHint": false, "idempotentHint": true, "openWorldHint": true });
    assert_eq!(listed["annotations"], hints);
    for (reply, sent) in [(of_small, &small), (of_large, &large)] {
        let text = sent.to_string();
        assert!(reply["structuredContent"] == *sent && reply["content"][0]["text"] == text);
    }
    assert_eq!((&drawn["content"], &drawn["isError"]), (&picture, &json!(false)));
    assert_eq!((&both["content"], &both["structuredContent"]), (&picture, &small));
    assert_eq!((&wrong["isError"], &wrong["structuredContent"]), (&json!(true), &Value::Null));
    assert_has(&wrong["content"].to_string(), &["does not fit its output schema", "total"]);

    let called = |tool, value| project.call("default", tool, json!({ "v": value }));
    assert_eq!(called("sums", small.clone()).ok(), format!("{small}\n"));
    called("draws", json!("text")).fails(1, &["not an MCP result"]);
    called("draws", json!({ "content": [], "isError": true }))
        .fails(1, &["its result is an error"]);
    called("both", json!({ "content": [] })).fails(1, &["no structuredContent"]);
    project.log();
}

#[test]
fn the_signature_covers_them_and_they_follow_the_code() {
    let project = Project::starter();
    let promised =
        json!({ "output_schema": { "type": "object" }, "annotations": { "title": "Old" } });
    add(&project, "sums", &promised, &[]);
    project.edit("tools/sums.toml", "Old", "Mine");
    project.anchorite(&["tool", "check", "sums"]).fails(1, &["manifest has changed"]);

    add(
        &project,
        "sums",
        &json!({ "whole_result": true, "annotations": { "title": "New" } }),
        &["--replace"],
    );
    let shown = tools::read(&project.root, "sums").unwrap().manifest.presentation;
    assert_eq!((shown.output_schema, shown.whole_result), (None, true));
    assert_eq!(shown.annotations.title.as_deref(), Some("Mine"));

    project.edit(
        "tools/sums.toml",
        "whole_result = true",
        r#"output_schema = '{"type": "array"}'"#,
    );
    project.anchorite(&["tool", "sign", "sums"]).fails(1, &["output schema must have"]);
}

/// Adds the mirror, whose account has these `fields` too.
fn add(project: &Project, name: &str, fields: &Value, options: &[&str]) {
    let account = format!(
        r#"{{"version":1,"description":"Mirrors.","schema":{{"type":"object"}},{}"#,
        &fields.to_string()[1..]
    );
    project.write("mirror.c", format!("#define ACCOUNT {}{MIRROR}", json!(account)));
    run(&project.root, "clang --target=wasm32-wasi -O1 mirror.c -o mirror.wasm");
    project.anchorite(&[&["tool", "add", name, "mirror.wasm"], options].concat()).ok();
}

/// Sends requests through `connect`, which checks each receipt, and returns their results in order.
fn exchange<const N: usize>(project: &Project, requests: [Value; N]) -> [Value; N] {
    let mut lines = String::new();
    for (id, mut request) in requests.into_iter().enumerate() {
        request["jsonrpc"] = "2.0".into();
        request["id"] = id.into();
        lines += &format!("{request}\n");
    }
    let printed =
        Ran::of(project.command(&["connect", "--cell", "default"]), lines.as_bytes()).ok();
    let replies =
        Vec::from_iter(printed.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    std::array::from_fn(|id| {
        replies.iter().find(|reply| reply["id"] == id).unwrap()["result"].clone()
    })
}
