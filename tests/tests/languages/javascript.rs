//! Tools in TypeScript and JavaScript, from `tool add` to calls in the booted guest.

use std::collections::BTreeSet;
use std::fs;

use anchorite_tests::https::Server;
use anchorite_tests::office::{Office, PUBLIC};
use anchorite_tests::toolchains::run;
use anchorite_tests::{Project, guide, repository};
use serde_json::{Value, json};

/// A file with no package.json, and plain JSON Schema.
const LONE: &str = r#"import { image, store, tool } from "anchorite";

const description = "A test.";
const url = { type: "object", properties: { url: { type: "string" } }, required: ["url"] };
const loaded = Math.random();

export const get = tool({
  description,
  input: url,
  async run({ url }) {
    console.log("this is no part of the result");
    const reply = await fetch(url);
    return [reply.status, await reply.json()];
  },
});
export const fresh = tool({
  description,
  run: () => [loaded, Math.random(), crypto.randomUUID(), Date.now()],
});
export const draws = tool({
  description,
  wholeResult: true,
  run: () => ({ content: [image(Uint8Array.of(0, 255), "image/png")] }),
});
export const writes = tool({ description, run: () => store.put("notes", "a", "b") });
const down = (n) => down(n + 1) + 1;
export const recurses = tool({ description, run: () => down(0) });
export const unused = () => [Intl.Collator, typeof Buffer];
"#;

#[test]
fn the_guide_goes_from_tool_new_to_a_call() {
    assert!(guide::type_page("docs/guides/typescript.md") > 8);
}

#[test]
fn a_lone_file_fetches_through_the_gate_and_fails_by_its_own_lines() {
    let office = Office::default();
    let project = &office.project;
    let api = Server::start(&office.authority.issue(), |request, reply| {
        reply.json(&json!({ "target": request.target }))
    });
    office.declare(
        "destinations.api",
        &api.url("/v1"),
        &format!("capability = 'net.egress'\n{PUBLIC}"),
    );
    project.write("lone.js", LONE);
    let added = project.anchorite(&["tool", "add", "js", "lone.js", "--allow", "net.egress=api"]);
    assert!(added.err.contains("note: lone.js uses Intl, which a tool lacks"), "{added:#?}");
    added.ok();
    let _booted = project.boot();

    let arguments = json!({ "url": api.url("/v1/a?q=é") }).to_string();
    let fetching = project.start(&["call", "js_get", &arguments]);
    office.decide("approve");
    assert_eq!(fetching.finish().ok().trim(), r#"[200,{"target":"/v1/a?q=%C3%A9"}]"#);
    let get = |url: String| project.call("default", "js_get", json!({ "url": url }));
    get(api.url("/private")).fails(1, &["outside what the project allows"]);
    get("https://other.test/".into()).fails(1, &["no net.egress destination", "lone.js:12:"]);
    assert_eq!(api.take().len(), 1);

    let call = |tool| project.call("default", tool, json!({}));
    let fresh = || serde_json::from_str::<Vec<Value>>(&call("js_fresh").ok()).unwrap();
    let [first, second] = [fresh(), fresh()];
    assert!(first.iter().zip(&second).all(|(a, b)| a != b), "{first:?} {second:?}");
    assert!(call("js_draws").ok().contains("image/png"));
    call("js_writes").fails(1, &["--allow"]);
    call("js_recurses").fails(1, &["RangeError", "at down (lone.js:26:"]);
}

#[test]
fn tools_that_import_the_same_packages_share_them() {
    let project = Project::starter();
    project.anchorite(&["tool", "new", "first", "--language", "typescript"]).ok();
    run(&project.root, "npm ci --omit=dev --prefix tools/first\ncp -R tools/first second");
    // It takes other things from zod, among them each format that has a pattern for the guest to check.
    let formats =
        "email url uuid nanoid ulid ipv4 ipv6 cidrv4 base64 e164 hostname iso.date iso.datetime";
    let formats = formats.split(' ').map(|it| format!("{it:?}: z.{it}().optional(),"));
    project.edit("second/main.ts", "name: z", &format!("{} name: z", String::from_iter(formats)));
    project.edit("second/main.ts", "{ z }", "* as z");

    let shared = || {
        let files = fs::read_dir(project.root.join("tools/_shared")).unwrap().map(Result::unwrap);
        BTreeSet::from_iter(files.map(|it| (it.file_name(), it.metadata().unwrap().len())))
    };
    let size = |name| fs::metadata(project.root.join(format!("tools/{name}.wasm"))).unwrap().len();
    project.anchorite(&["tool", "add", "first", "tools/first/main.ts"]).ok();
    let before = shared();
    project.anchorite(&["tool", "add", "second", "second/main.ts"]).ok();
    let first = size("first") + before.iter().map(|(_, size)| size).sum::<u64>();
    let more = size("second") + shared().difference(&before).map(|(_, size)| size).sum::<u64>();
    assert!(more < first / 10, "the first took {first} bytes, and the second {more}");
}

#[test]
fn a_module_from_the_assemblyscript_template_still_runs() {
    let project = Project::starter();
    let sample = repository().join("tests/stored/assemblyscript");
    for file in ["anchorite.toml", "tools/greet.toml", "tools/greet.sig", "tools/greet.wasm"] {
        project.write(file, fs::read(sample.join(file)).unwrap());
    }
    let _booted = project.boot();
    let greet = |name| project.call("default", "greet", json!({ "name": name }));
    assert_eq!(greet("é").ok().trim(), r#"{"greeting":"Hello, é!"}"#);
    greet("").fails(1, &["the name is empty"]);
}
