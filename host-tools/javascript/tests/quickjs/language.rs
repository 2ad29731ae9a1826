//! How a call goes: its arguments, its result, its errors, and what is fresh in it.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use anchorite_engine::Function;
use anchorite_wire::effect::Answer;
use anchorite_wire::limits::PAYLOAD_BYTES;
use serde_json::{Value, json};

use crate::{Call, Folder, IMPORT, evaluate};

const SOURCE: &str = r#"import { image, tool } from "anchorite";
import { z } from "zod";
import { check } from "./lib/check";

enum Unit { Cents = 100 }
const description = "A test.";
export const notATool = 1;

export const convert = tool({
  description,
  input: z.object({ euros: z.number().refine((it) => it !== 13, "is unlucky").default(1) }),
  output: z.object({ cents: z.int() }),
  annotations: { readOnlyHint: true },
  async run({ euros }) {
    await null;
    return { cents: check(euros) * Unit.Cents, secret: "is left out" };
  },
});

export const draws = tool({
  description,
  wholeResult: true,
  run: () => ({ content: [image(Uint8Array.of(0, 255), "image/png")] }),
});
export const drawsAmiss = tool({ description, run: () => image(new ArrayBuffer(1), "image/png") });
const results = [
  new Map([[1, 2]]),
  { rows: [{ tags: new Set([1]) }] },
  { content: [{ type: "text", text: "a" }], isError: true },
  { id: {}, content: [{ type: "text", text: "{}" }] },
];
export const maps = tool({
  description,
  input: z.object({ index: z.int() }),
  run: ({ index }) => results[index],
});
export const matches = tool({
  description,
  input: z.object({ any: z.string().regex(/^a$/i), small: z.string().regex(/^a$/), span: z.iso.duration() }),
  run() {},
});
export const stamps = tool({
  description,
  input: z.object({ id: z.string().default(() => crypto.randomUUID()), at: z.number().default(Date.now) }),
  run: ({ at }) => at >= 1.7e12,
});

const row = z.object({ id: z.int(), name: z.string(), city: z.string(), amount: z.number() });
export const group = tool({
  description,
  input: z.object({ rows: z.array(row) }),
  run({ rows }) {
    const sorted = rows.toSorted((a, b) => b.amount - a.amount);
    return Object.groupBy(sorted.map(({ id, city }) => ({ id, city })), ({ city }) => city);
  },
});
"#;

const CHECK: &str = r#"// Types and comments move the lines.
type Euros = number;

export function check(euros: Euros): Euros {
  if (euros < 0) throw new RangeError("it is negative", { cause: new Error("a cause") });
  return euros;
}
"#;

static TOOLS: LazyLock<BTreeMap<String, Function>> = LazyLock::new(|| {
    let folder = Folder::with_packages("../sdk/typescript");
    folder.write("lib/check.ts", CHECK);
    folder.build("main.ts", SOURCE).into_iter().map(|it| (it.name.clone(), it)).collect()
});

#[test]
fn a_definition_gives_the_manifest_its_account() {
    assert_eq!(
        Vec::from_iter(TOOLS.keys()),
        ["convert", "draws", "drawsAmiss", "group", "maps", "matches", "stamps"]
    );
    let account = |name: &str| serde_json::to_value(&TOOLS[name].account).unwrap();
    let convert = account("convert");
    let euros = json!({ "type": "number", "default": 1 });
    assert_eq!(convert["schema"], json!({ "type": "object", "properties": { "euros": euros } }));
    assert_eq!(convert["output_schema"]["required"], json!(["cents"]));
    assert_eq!(convert["annotations"], json!({ "readOnlyHint": true }));
    assert_eq!([&convert["whole_result"], &account("draws")["whole_result"]], [false, true]);
    let patterns = json!({
        "any": { "type": "string" },
        "small": { "type": "string", "pattern": "^a$" },
        "span": { "type": "string", "format": "duration" },
    });
    assert_eq!(account("matches")["schema"]["properties"], patterns);
    // These defaults are worked out in each call, so the agent is told of none.
    let fresh = json!({ "id": { "type": "string" }, "at": { "type": "number" } });
    assert_eq!(account("stamps")["schema"]["properties"], fresh);
    assert_eq!(Call::of(&TOOLS["stamps"], &json!({})).json(), true);
}

#[test]
fn arguments_and_results_pass_through_their_schemas() {
    let call = |name: &str, arguments| Call::of(&TOOLS[name], &arguments);
    assert_eq!(call("convert", json!({})).json(), json!({ "cents": 100 }));
    call("convert", json!({ "euros": 13 })).fails(&["arguments are not valid: euros: is unlucky"]);
    call("convert", json!({ "euros": 0.001 })).fails(&["the result is not valid: cents: "]);
    let picture = json!({ "type": "image", "data": "AP8=", "mimeType": "image/png" });
    assert_eq!(call("draws", json!({})).json(), json!({ "content": [picture] }));
    call("drawsAmiss", json!({})).fails(&["wholeResult: true"]);
    let result = |index: u8| call("maps", json!({ "index": index }));
    result(0).fails(&["run returned a Map"]);
    result(1).fails(&["a Set at \"tags\""]);
    result(2).fails(&["wholeResult: true"]);
    assert_eq!(
        result(3).json(),
        json!({ "id": {}, "content": [{ "type": "text", "text": "{}" }] })
    );
}

#[test]
fn an_error_shows_the_users_files_and_lines() {
    let failure = Call::of(&TOOLS["convert"], &json!({ "euros": -1 })).result.unwrap_err();
    let without_column =
        |line: &str| line.trim_end_matches(|c| "0123456789)".contains(c)).to_owned();
    let places = ["  at check (lib/check.ts:5:", "  at run (main.ts:16:"];
    let heading = "the tool exited with status 1: RangeError: it is negative";
    assert_eq!(
        Vec::from_iter(failure.lines().map(without_column)),
        [&[heading][..], &places, &["caused by: a cause"], &places].concat()
    );
}

#[test]
fn a_call_that_cannot_succeed_fails_and_says_why() {
    for (body, reason) in [
        ("await new Promise(() => {})", "a promise that nothing will settle"),
        ("Promise.reject(new Error('forgotten')); return 1", "forgotten"),
        ("setTimeout(() => { throw new Error('late'); }); await new Promise(() => {})", "late"),
        ("(1.5).toLocaleString('de-DE')", "there is no Intl"),
        ("new Date().toLocaleTimeString(undefined, { timeZone: 'CET' })", "there is no Intl"),
        ("[1.5].toLocaleString('de-DE')", "there is no Intl"),
        ("'a10'.localeCompare('a2', 'en', { numeric: true })", "there is no Intl"),
        ("throw { code: 7 }", "{ code: 7 }"),
        ("throw new Error('start' + 'x'.repeat(9000))", "startxxx"),
        ("const all = []; for (;;) all.push(new Uint8Array(1 << 20))", "memory limit"),
    ] {
        evaluate(body, |_| Answer::Missing).fails(&[reason]);
    }
}

#[test]
fn runaway_recursion_can_be_caught() {
    for runaway in [
        "const f = () => f() + 1; f()",
        "const f = () => [1].map(f); f()",
        "const it = { get a() { return this.a; } }; it.a",
        "const f = async () => await f(); await f()",
        "function* f() { yield* f(); } f().next()",
        "const it = { toString: () => `${it}` }; `${it}`",
        "new RegExp('(?:'.repeat(100000))",
    ] {
        let body = format!("try {{ {runaway}; }} catch (error) {{ return error.message; }}");
        let caught = evaluate(&body, |_| Answer::Missing).result;
        assert!(caught.as_ref().is_ok_and(|it| it.contains("stack")), "{runaway}: {caught:?}");
    }
    // The engine's parser meets the sandbox's limit first, which ends the call.
    evaluate("JSON.parse('['.repeat(100000))", |_| Answer::Missing).fails(&["its call stack"]);
    let deep = "const depth = (n) => n && 1 + depth(n - 1); return depth(1000)";
    assert_eq!(evaluate(deep, |_| Answer::Missing).json(), 1000);
}

#[test]
fn time_and_randomness_are_fresh_in_each_call_wherever_they_are_read() {
    let folder = Folder::new();
    // The second package's reading shows only once the first one is deferred.
    folder.write("node_modules/shared/index.js", "export const seed = Math.random();");
    for name in ["first", "second"] {
        folder.write(&format!("node_modules/{name}/index.js"), "export { seed } from 'shared';");
    }
    for (top_level, in_call) in [
        ("", "[Math.random(), Date.now(), crypto.randomUUID()]"),
        ("const kept = Math.random();", "[kept]"),
        ("const kept = new Date();", "[kept]"),
        ("const kept = crypto.randomUUID();", "[kept]"),
        ("import 'first'; import { seed } from 'second';", "[seed]"),
    ] {
        let tool = format!("export default tool({{ description: 'a', run: () => {in_call} }});");
        let function = folder.build("main.js", [IMPORT, top_level, &tool].concat()).remove(0);
        let call = |seed| Call::with(&function, &json!({}), seed, |_| Answer::Missing).json();
        let [first, second] = [1, 2].map(call).map(|it| it.as_array().unwrap().clone());
        assert!(first.iter().zip(&second).all(|(a, b)| a != b), "{top_level}: {first:?}");
        assert_eq!(call(1), Value::from(first));
    }
}

#[test]
fn a_change_to_a_packages_variable_is_seen() {
    let folder = Folder::new();
    let counter = "export let count = 0; export { count as 'é b', count as default };
        export const nothing = null; export function add() { count++; }";
    folder.write("node_modules/plain/index.js", counter);
    folder.write("node_modules/awaits/index.js", format!("await null; {counter}"));
    folder.write("node_modules/deferred/index.js", format!("Math.random(); {counter}"));
    folder.write("node_modules/common/index.js", "exports.one = 1;");
    folder.write("node_modules/passes/own.js", counter);
    let passes = "export * from './own.js'; export { default } from './own.js';";
    folder.write("node_modules/passes/index.js", passes);
    for name in ["plain", "awaits", "deferred", "passes"] {
        let source = format!(
            "{IMPORT} import a, {{ add, count }} from '{name}'; import * as all from '{name}';
             import {{ one }} from 'common';
             add();
             const run = () => (add(), [count, a, all['é b'], all.nothing, one]);
             export default tool({{ description: 'a', run }});"
        );
        let call = Call::of(&folder.build("main.js", source)[0], &json!({}));
        assert_eq!(call.json(), json!([2, 2, 2, null, 1]), "{name}");
    }
}

#[test]
fn a_small_call_loads_nothing() {
    let fuel = Call::of(&TOOLS["convert"], &json!({ "euros": 2 })).fuel;
    assert!(fuel < 2_000_000, "{fuel}");
}

#[test]
fn the_default_memory_is_beside_what_is_loaded() {
    let folder = Folder::new();
    let table = "export const table = new Uint8Array(20 << 20);";
    folder.write("node_modules/kept/index.js", table);
    folder.write("node_modules/deferred/index.js", format!("Math.random(); {table}"));
    for name in ["kept", "deferred"] {
        let source = format!(
            "{IMPORT} import {{ table }} from '{name}';
             const run = () => table.length + new Uint8Array(30 << 20).length;
             export default tool({{ description: 'a', run }});"
        );
        assert_eq!(Call::of(&folder.build("main.js", source)[0], &json!({})).json(), 50 << 20);
    }
}

#[test]
#[ignore = "slow"]
fn slow_the_default_limits_suit_the_largest_arguments() {
    let row = |id: u32| {
        let city = ["Oslo", "Zürich", "東京"][id as usize % 3];
        json!({ "id": id, "name": format!("Customer {id}"), "city": city, "amount": f64::from(id * 7919 % 10007) / 4.0 })
    };
    let arguments = json!({ "rows": Vec::from_iter((0..30_000).map(row)) });
    assert!((PAYLOAD_BYTES * 9 / 10..PAYLOAD_BYTES).contains(&arguments.to_string().len()));
    let call = Call::of(&TOOLS["group"], &arguments);
    assert_eq!(call.json()["Oslo"].as_array().unwrap().len(), 10_000);
    assert!(call.fuel < TOOLS["group"].limits.fuel * 2 / 3, "{}", call.fuel);
}
