//! What a build refuses, and what its layers depend on.

use serde_json::json;

use crate::{Call, Folder, IMPORT, assert_has};

#[test]
fn a_fault_is_named_with_its_line_or_its_package() {
    let folder = Folder::new();
    folder.write("node_modules/outer/index.js", "module.exports = require('inner');");
    folder.write("node_modules/inner/index.js", "require('node:fs'); require('net');");
    folder.write("node_modules/@a/native/index.js", "module.exports = require('./a.node');");
    folder.write("node_modules/@a/native/a.node", "\x7fELF");
    folder.write("node_modules/broken/index.js", "export const a = document.title;");
    folder.write("keys/a.json", "1");
    let prying = "export { default } from '../../keys/a.json' with { type: 'text' };";
    folder.write("node_modules/prying/index.js", prying);
    folder
        .write("node_modules/any/index.js", "exports.a = (b) => require(`../../keys/${b}.json`);");
    for (line, parts) in [
        ("let a: number = ;", &["main.ts:3:17: Unexpected \";\"", "let a: number = ;"][..]),
        ("import 'node:fs';", &["main.ts:3:8: node:fs is a module of Node.js"]),
        ("import '@b/absent/part';", &["main.ts:3:8", "`npm install @b/absent`"]),
        ("import { b } from 'broken'; b();", &["main.ts:3:10: No matching export"]),
        ("import 'outer';", &["the package outer needs modules of Node.js", ": fs, net"]),
        ("import '@a/native';", &["the package @a/native has native code"]),
        ("import 'prying';", &["the package prying", "keys/a.json, which is outside"]),
        ("require('any');", &["node_modules/any/index.js:1:", "keys/a.json, which is outside"]),
        ("import 'broken';", &["the package broken cannot be loaded", "document is not defined"]),
        ("const a: any = null; a.b;", &["TypeError", "at main.ts:3:"]),
        ("await fetch('/a', { destination: 'a' });", &["top level", "main.ts:3:"]),
        (
            "export const a = tool({ description: `${new Date().getFullYear()}`, run() {} });",
            &["description depends on the clock"],
        ),
        ("export const a = 1;", &["it exports no tool", "help: "]),
        ("tool({ run() {} });", &["needs a description", "main.ts:3:"]),
        ("tool({ description: 'a', inputSchema: {} });", &["no \"inputSchema\"", "main.ts:3:"]),
        ("tool({ description: 'a', input: { id: {} }, run() {} });", &["z.object", "main.ts:3:"]),
    ] {
        let refusal = folder.try_build("main.ts", format!("{IMPORT}\n\n{line}\n")).err();
        assert_has(&refusal.expect(line), parts);
    }
}

#[test]
fn only_the_user_can_lead_an_import_out_of_node_modules() {
    let folder = Folder::new();
    folder.write("keys/a.json", "1");
    for (name, manifest) in [
        ("main", json!({ "main": "../../keys/a.json" })),
        ("@a/browser", json!({ "browser": { "./index.js": "../../../keys/a.json" } })),
        ("exports", json!({ "exports": "./a.json" })),
        ("shadowed", json!({})),
    ] {
        folder.write(&format!("node_modules/{name}/package.json"), manifest.to_string());
    }
    folder.write("node_modules/@a/browser/index.js", "");
    folder.write("node_modules/shadowed/index.js", "");
    folder.link("node_modules/exports/a.json", "keys/a.json");
    folder.link("node_modules/links/a.json", "keys/a.json");
    folder.link("node_modules/links/node_modules/b", "keys");
    let imports = json!({ "#main": "main", "#own": "./keys/a.json" });
    folder.write("package.json", json!({ "imports": imports }).to_string());
    let build = |line: &str| {
        let tool = "export default tool({ description: 'a', run: () => a });";
        folder.try_build("main.ts", [IMPORT, line, tool].join("\n"))
    };
    for (line, culprit) in [
        ("import a from 'main';", "the package main"),
        ("const a = require('main');", "the package main"),
        ("import a from './node_modules/main';", "the package main"),
        ("import a from '#main';", "#main"),
        ("import a from '@a/browser';", "the package @a/browser"),
        ("import a from 'exports';", "the package exports"),
        ("import a from 'links/a.json' with { type: 'text' };", "the package links"),
        ("import a from 'links/node_modules/b/a.json';", "the package links"),
        ("const a = (b) => require(`./node_modules/links/${b}.json`);", "the package links"),
    ] {
        assert_has(&build(line).err().expect(line), &[culprit, "keys/a.json, which is outside"]);
    }

    // As `npm link` and workspaces make it.
    folder.link("node_modules/linked", "own");
    folder.write("own/package.json", r#"{"main": "a.js"}"#);
    folder.write("own/a.js", "export default 2;");
    let paths = json!({ "shadowed": ["./keys/a.json"] });
    folder.write("tsconfig.json", json!({ "compilerOptions": { "paths": paths } }).to_string());
    let own = "import b from 'linked'; import c from './own'; import d from '#own';
        import e from 'shadowed'; const f = (g) => require(`./keys/${g}.json`);
        const a = [b, c, d, e, f('a')];";
    let call = Call::of(&build(own).unwrap().functions[0], &json!({}));
    assert_eq!(call.json(), json!([2, 2, 1, 1, 1]));
}

#[test]
fn a_file_is_imported_as_the_type_that_is_asked_for() {
    let folder = Folder::new();
    folder.write("a.json", "[1]");
    folder.write("b.txt", b"\xff");
    folder.write("node_modules/c/index.js", "exports.__esModule = true; exports.d = 2;");
    let source = r#"import c from "c";
        import value from "./a.json" with { type: "json" };
        import text from "./a.json" with { type: "text" };
        import bytes from "./b.txt" with { type: "bytes" };
        export default tool({ description: "a", run: () => [value, text, ...bytes, c.d] });"#;
    let built = folder.try_build("main.ts", [IMPORT, source].concat()).unwrap();
    assert_eq!(built.inputs.len(), 3, "{:?}", built.inputs);
    assert_eq!(Call::of(&built.functions[0], &json!({})).json(), json!([[1], "[1]", 255, 2]));
}

#[test]
fn an_extension_may_be_in_capitals() {
    let folder = Folder::new();
    folder.write("a.Mjs", "export { default } from './b.JSON';");
    folder.write("b.JSON", "1");
    let source = "import a from './a.Mjs';
        export default tool({ description: 'a', run: (): number => a });";
    let function = &folder.build("MAIN.TS", [IMPORT, source].concat())[0];
    assert_eq!(Call::of(function, &json!({})).json(), 1);
}

#[test]
fn a_tool_is_the_same_wherever_it_lies_and_however_it_was_saved() {
    let source = format!(
        "{IMPORT} import {{ word }} from './word.mjs'; import text from './a.txt'; import a from 'a';\n\
         export default tool({{ description: 'é', run: () => `${{word}}\n${{text}}${{a}}` }});\n"
    );
    let memory = |save: fn(&str) -> String, below: &str| {
        let folder = Folder::new();
        folder.write("node_modules/a/index.js", "module.exports = 1;");
        folder.write(&format!("{below}word.mjs"), save("export const word = 'a';\n"));
        folder.write(&format!("{below}a.txt"), save("b\n"));
        let built = folder.try_build(&format!("{below}main.ts"), save(&source)).unwrap();
        assert_eq!(built.inputs.len(), 3, "{:?}", built.inputs);
        assert_eq!(Call::of(&built.functions[0], &json!({})).result.unwrap(), "a\nb\n1");
        built.functions[0].stack.memory().unwrap()
    };
    let from_windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    assert!(memory(str::to_owned, "") == memory(from_windows, "tools/a b/"));
}

#[test]
fn a_binding_cannot_be_read_at_the_top_level() {
    let source = "import { binding } from \"anchorite\";\nexport const id = binding(\"customer\");";
    let error = Folder::new().try_build("main.ts", source).err().unwrap();
    assert_has(&error, &["a binding must be read in a tool's run", "main.ts:2"]);
}
