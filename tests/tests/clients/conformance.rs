//! The official conformance suite. Its outcome must be what the tables in `docs/reference/protocol.md` say.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use anchorite_tests::https::{Reply, Request, Server};
use anchorite_tests::office::{Office, PUBLIC, parse};
use anchorite_tests::{Background, PATIENCE, Project, compile_c, eventually, repository};
use serde_json::{Value, json};

use crate::{listen, node};

pub const SUITE: &str = "node_modules/@modelcontextprotocol/conformance/dist/index.js";
const REVISIONS: [&str; 2] = ["2025-11-25", "2026-07-28"];
/// What the suite says when a reply misses one of its fixed deadlines, of half a second to ten.
const LATE: [&str; 6] = [
    "Failed to receive",
    "failed to yield",
    "Failed to open",
    "failed to return",
    "got no result",
    "was aborted",
];

/// Each scenario's checks.
type Results = BTreeMap<String, Vec<Value>>;

#[test]
fn every_conformance_scenario_passes_or_is_listed_as_not_applying() {
    let office = Office::default();
    let project = &office.project;
    let _upstream = add_fixtures(&office);
    let _booted = project.boot();

    let outcomes = REVISIONS.map(|revision| {
        let (_proxy, url) = listen(project, revision);
        let mut results = run(project, &url, &["--requirements", revision]);
        for (scenario, checks) in &mut results {
            eventually(&format!("{scenario} is answered in time"), || {
                let late = |check| LATE.iter().any(|words| problem(check).contains(words));
                if !checks.iter().any(late) {
                    return Some(());
                }
                let only = ["--scenario", scenario, "--spec-version", revision];
                *checks = run(project, &url, &only).remove(scenario).unwrap();
                None
            });
        }
        results
    });
    compare(&outcomes);
}

fn compare(outcomes: &[Results; 2]) {
    let page = fs::read_to_string(repository().join("docs/reference/protocol.md")).unwrap();
    let excuses = Vec::from_iter(rows(&page, "| Does not apply").flat_map(|row| names(row[0])));
    let (mut wrong, mut unused) = (Vec::new(), BTreeSet::from_iter(&excuses));
    for (column, (revision, results)) in REVISIONS.iter().zip(outcomes).enumerate() {
        let listed = rows(&page, "| Passes").filter(|row| row[column + 1] == "yes");
        let mut listed = BTreeSet::from_iter(listed.flat_map(|row| names(row[0])));
        for (scenario, checks) in results {
            let must_pass = listed.remove(scenario.as_str());
            let is_bad =
                |check: &&Value| check["status"] == "FAILURE" || check["status"] == "WARNING";
            let bad = Vec::from_iter(checks.iter().filter(is_bad));
            let excuse = |name: &str| excuses.iter().find(|excuse| covers(excuse, name));
            let shows_something = checks
                .iter()
                .any(|check| check["status"] == "SUCCESS" && check["id"] != "wire-schema-valid");
            match (must_pass, excuse(scenario)) {
                (true, None) if shows_something => {
                    for check in bad {
                        let name = format!("{scenario}:{}", check["id"].as_str().unwrap());
                        match excuse(&name) {
                            Some(excuse) => _ = unused.remove(excuse),
                            None => wrong.push(format!("{revision} {name}: {}", problem(check))),
                        }
                    }
                }
                (false, Some(excuse)) if !bad.is_empty() || !shows_something => {
                    _ = unused.remove(excuse)
                }
                // Some members of a family pass on a server that has none of it.
                (false, Some(excuse)) if excuse.ends_with('*') => {}
                _ => {
                    let problems = Vec::from_iter(bad.into_iter().map(problem));
                    wrong.push(format!("{revision} {scenario} is listed wrongly: {problems:?}"));
                }
            }
        }
        wrong.extend(listed.iter().map(|scenario| format!("{revision} {scenario} did not run")));
    }
    wrong.extend(unused.iter().map(|excuse| format!("{excuse} excuses nothing")));
    assert!(wrong.is_empty(), "docs/reference/protocol.md is untrue:\n{}", wrong.join("\n"));
}

/// The cells of each row of the table that begins with `head`.
fn rows<'a>(page: &'a str, head: &'a str) -> impl Iterator<Item = Vec<&'a str>> {
    let lines = page.lines().skip_while(move |line| !line.starts_with(head)).skip(2);
    lines.map_while(|line| Some(line.strip_prefix('|')?.split('|').map(str::trim).collect()))
}

fn names(cell: &str) -> impl Iterator<Item = &str> {
    cell.split('`').skip(1).step_by(2)
}

fn covers(excuse: &str, name: &str) -> bool {
    excuse.strip_suffix('*').map_or(excuse == name, |family| name.starts_with(family))
}

fn problem(check: &Value) -> &str {
    check["errorMessage"].as_str().unwrap_or_default()
}

fn run(project: &Project, url: &str, choice: &[&str]) -> Results {
    let (mut suite, folder) = (node(SUITE), tempfile::tempdir().unwrap());
    suite.args(["server", "--url", url, "--timeout", &PATIENCE.as_millis().to_string()]);
    suite.args(choice).arg("--output-dir").arg(folder.path());
    let mut suite = Background::start(suite);
    eventually("the suite ends", || {
        approve_after_three_reports(project);
        (!suite.is_running()).then_some(())
    });
    read(folder.path())
}

/// Each scenario leaves a folder `server-SCENARIO-TIME`.
fn read(folder: &Path) -> Results {
    let scenario = |entry: fs::DirEntry| {
        let name = entry.file_name().into_string().unwrap();
        let name = &name["server-".len()..name.len() - "-2000-01-01T00-00-00-000Z".len()];
        let checks = parse(fs::read_to_string(entry.path().join("checks.json")).unwrap());
        (name.to_owned(), serde_json::from_value(checks).unwrap())
    };
    fs::read_dir(folder).unwrap().flatten().map(scenario).collect()
}

/// The suite waits in `tools-call-with-progress`, and has had its reports once a later call has.
fn approve_after_three_reports(project: &Project) {
    let approvals = project.json(&["approvals"]);
    let Some(intent) = approvals["approvals"][0]["id"].as_str() else { return };
    let mut later = project.start(&["connect"]);
    let params = json!({ "name": "test_tool_with_progress", "_meta": { "progressToken": 1 } });
    let call = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params });
    later.send(&call.to_string());
    for report in 1..=3 {
        assert_eq!(later.next_json()["params"]["progress"], report);
    }
    drop(later);
    // This fails if the suite has given up, and then the scenario is run again.
    project.anchorite(&["approve", intent]);
    eventually("nothing waits", || {
        project.json(&["approvals"])["approvals"][0].is_null().then_some(())
    });
}

/// The tools that the suite asks for. A wasm tool returns only text, so an upstream server has the rest.
fn add_fixtures(office: &Office) -> Server {
    let project = &office.project;
    for (source, tools, grants) in [
        (
            "text",
            &["test_simple_text", "test_logging_tool", "test_streaming_elicitation"][..],
            &[][..],
        ),
        ("error", &["test_error_handling"], &[]),
        ("waiting", &["test_tool_with_progress"], &["--allow", "fs.write.irrev=notes"]),
    ] {
        project.write("fixture.wasm", compile_c(&format!("tests/tools/conformance/{source}.c")));
        for tool in tools {
            let add = ["tool", "add", tool, "fixture.wasm", "--description", "A fixture."];
            project.anchorite(&[&add, grants].concat()).ok();
        }
    }
    let server = Server::start(&office.authority.issue(), upstream);
    for name in ["test", "json"] {
        let allowed =
            Vec::from_iter(upstream_tools(name).keys().map(|it| format!("{it} = 'allow'")));
        let rest = format!("tools = {{ {} }}\n{PUBLIC}", allowed.join(", "));
        office.declare(&format!("upstreams.{name}"), &server.url(&format!("/{name}")), &rest);
        project.anchorite(&["upstream", "pin", name]).ok();
    }
    server
}

/// Each tool's schema and content. An agent knows it as `UPSTREAM_TOOL`.
fn upstream_tools(upstream: &str) -> BTreeMap<&'static str, (Value, Value)> {
    let text = json!({ "type": "text", "text": "Some text." });
    if upstream == "json" {
        let schema = json!({
            "$schema": "https://json-schema.org/draft/2020-12/schema",
            "type": "object",
            "$defs": { "address": { "$anchor": "place", "type": "object" } },
            "properties": { "address": { "$ref": "#/$defs/address" }, "phone": {}, "email": {} },
            "allOf": [{ "anyOf": [{ "required": ["phone"] }, { "required": ["email"] }] }],
            "if": { "required": ["address"] }, "then": { "required": ["phone"] }, "else": {},
            "additionalProperties": false,
        });
        return [("schema_2020_12_tool", (schema, json!([text])))].into();
    }
    let image = json!({ "type": "image", "mimeType": "image/png", "data": "iVBORw0KGgo=" });
    let audio = json!({ "type": "audio", "mimeType": "audio/wav", "data": "UklGRg==" });
    let resource = json!({ "uri": "test://resource", "mimeType": "text/plain", "text": "Inside." });
    let resource = json!({ "type": "resource", "resource": resource });
    let tools = [
        ("image_content", json!([image])),
        ("audio_content", json!([audio])),
        ("embedded_resource", json!([resource])),
        ("multiple_content_types", json!([text, image, resource])),
    ];
    tools.map(|(name, content)| (name, (json!({ "type": "object" }), content))).into()
}

fn upstream(request: &Request, reply: &mut Reply) {
    let (tools, request) = (upstream_tools(&request.target[1..]), request.json());
    let result = match request["params"]["name"].as_str() {
        Some(tool) => json!({ "content": tools[tool].1 }),
        None => {
            let describe = |(name, (schema, _))| json!({ "name": name, "description": "A fixture.", "inputSchema": schema });
            json!({ "tools": Vec::from_iter(tools.into_iter().map(describe)) })
        }
    };
    reply.json(&json!({ "jsonrpc": "2.0", "id": request["id"], "result": result }));
}
