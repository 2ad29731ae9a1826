//! What `tool new` and `tool add` write, and what they leave alone.

use anchorite_project::tools;
use anchorite_tests::toolchains::run;
use anchorite_tests::{Project, assert_has};
use serde_json::json;

use crate::block;

#[test]
fn tool_new_replaces_nothing_and_refuses_a_name_that_could_not_be_added() {
    let project = Project::starter();
    let new = |name, language| project.anchorite(&["tool", "new", name, "--language", language]);
    assert!(!new("mine", "C").ok().contains("anchorite init"));
    project.write("tools/mine/main.c", "my work");
    new("mine", "c").fails(2, &["tools/mine already exists"]);
    assert_eq!(project.read("tools/mine/main.c"), "my work");
    new("echo", "c").fails(2, &["tools/echo.toml already exists"]);
    new("../a b", "c").fails(2, &["not a valid tool name"]);
    new(anchorite_dispatch::rules::STATUS_TOOL, "c").fails(2, &["built-in"]);
    new("other", "cobol").fails(2, &["rust, c, typescript, go"]);
}

#[test]
fn a_tool_is_added_and_signed_after_its_pre_approval_and_only_checking_needs_the_level() {
    let project = Project::starter();
    project.append(
        "anchorite.toml",
        "[destinations.api]\ncapability = 'net.egress'\naccepts = 'PUBLIC'\nreturns = 'PUBLIC'\n\
         [[preapprove]]\ntool = 'greet'\ncapability = 'net.egress'\ntarget = 'api'",
    );
    project.write("greet.wasm", std::fs::read(project.root.join("tools/echo.wasm")).unwrap());
    project
        .anchorite(&[
            "tool",
            "add",
            "greet",
            "greet.wasm",
            "--description",
            "Greets.",
            "--allow",
            "net.egress=api",
        ])
        .ok();
    project.anchorite(&["tool", "check", "greet"]).fails(1, &["pre-approval", "tested"]);
    project.anchorite(&["explain"]).fails(1, &["pre-approval", "tested"]);
}

#[test]
fn the_manifest_follows_the_code_and_keeps_what_its_author_changed() {
    let project = Project::starter();
    project.anchorite(&["tool", "new", "greet", "--language", "c"]).ok();
    let again = block(&project.read("tools/greet/README.md"), "sh").to_owned();
    let manifest = || tools::read(&project.root, "greet").unwrap().manifest;
    run(&project.root, &again);

    let case = block(include_str!("../../../docs/guides/tools.md"), "toml");
    let saved = format!("\u{feff}# Mine.\n{}\n{case}", project.read("tools/greet.toml"));
    project.write("tools/greet.toml", saved.replace('\n', "\r\n"));
    project.anchorite(&["tool", "test", "greet"]).ok();
    project.anchorite(&["tool", "sign", "greet", "--level", "tested"]).ok();
    project.edit("tools/greet.toml", "Greets someone by name.", "My own words.");
    project.edit("tools/greet/main.c", "Who to greet.", "Whom to greet.");
    project.edit("tools/greet/main.c", "Greets someone", "Hails someone");
    assert_has(
        &run(&project.root, &again),
        &["level tested", "description there is not the module's"],
    );
    assert_has(&manifest().schema, &["Whom to greet."]);
    assert_eq!((&*manifest().description, manifest().cases.len()), ("My own words.", 1));
    assert!(project.read("tools/greet.toml").starts_with("# Mine.\n"));

    // New code gets no capability that nobody has granted, and a broken schema is not passed over.
    let before = manifest();
    let add = ["tool", "add", "greet", "tools/greet/tool.wasm", "--replace"];
    let rebuild = |old, new| {
        project.edit("tools/greet/main.c", old, new);
        run(&project.root, again.lines().next().unwrap());
    };
    rebuild("anchorite_fail(", r#"anchorite_store_get("notes", 5, "k", 1), anchorite_fail("#);
    project.anchorite(&add).fails(1, &["does not declare fs.read"]);
    assert_eq!(manifest(), before);
    let added = project.json(&[&add[..], &["--allow", "fs.read=notes"]].concat());
    assert_eq!(added["capabilities"], json!({ "fs.read": ["notes"] }));
    rebuild(r#"["name"],"#, r#"["name"]"#);
    project.anchorite(&add).fails(2, &["not valid JSON", "in the tool's source"]);
    project.anchorite(&["tool", "check"]).ok();
}

#[test]
fn a_module_that_does_not_describe_itself_is_added_with_limits_that_suit_it() {
    let project = Project::starter();
    for (name, source, memory_mib) in [
        ("spins", "int main(void) { for (volatile int a = 1; a;) {} }", 32),
        ("chats", "int puts(const char *); int main(void) { puts(\"{\\\"version\\\":2}\"); }", 32),
        ("large", "volatile char a[20 << 20]; int main(void) { return a[5]; }", 53),
    ] {
        project.write("a.c", source);
        run(&project.root, "clang --target=wasm32-wasi -O1 a.c -o a.wasm");
        let limits = json!({ "fuel": 2_000_000_000, "memory_mib": memory_mib });
        assert_eq!(project.json(&["tool", "add", name, "a.wasm"])["limits"], limits);
        let manifest = tools::read(&project.root, name).unwrap().manifest;
        assert_eq!(manifest.schema, r#"{"type":"object"}"#);
    }
}
