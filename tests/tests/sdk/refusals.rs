//! What `tool add` says to real compilers' output that is no preview 1 command.

use anchorite_tests::Project;
use anchorite_tests::toolchains::run;

#[test]
fn a_wrong_build_gets_a_message_that_says_what_to_do() {
    let project = Project::starter();
    project.write("a.c", "int puts(const char *);\nint main(void) { return puts(\"a\"); }");
    project.write("needs.c", "int helper(void);\nint main(void) { return helper(); }");
    project.write("a.go", "package main\nfunc main() {}");
    project.write("a.rs", "fn main() {}");
    let clang = |rest| format!("clang --target=wasm32-wasi -o out {rest}");
    for (build, parts) in [
        ("cp a.c out".into(), ["this is text", "tool new"]),
        ("clang -o out a.c".into(), ["native ELF", "wasm32-wasip1"]),
        (clang("-c a.c"), ["\"puts\" from \"env\"", "link in the rest"]),
        (clang("-mexec-model=reactor a.c"), ["`_start`", "not a library"]),
        (clang("-Wl,--allow-undefined needs.c"), ["\"helper\"", "link in the rest"]),
        (clang("a.c && gzip out && mv out.gz out"), ["compressed", "unpack"]),
        ("GOOS=js GOARCH=wasm go build -trimpath -o out a.go".into(), ["gojs", "GOOS=wasip1"]),
        ("rustc --target wasm32-unknown-unknown -o out a.rs".into(), ["`_start`", "use the SDK"]),
    ] {
        refuses(&project, &build, &parts);
    }

    if std::env::var_os("ANCHORITE_FULL").is_some() {
        let build = "cargo new --quiet --vcs none bound && cd bound && cargo add --quiet js-sys\n\
                     echo 'fn main() { js_sys::Date::now(); }' >src/main.rs\n\
                     cargo build --quiet --target wasm32-unknown-unknown --config profile.dev.strip=true\n\
                     cp target/wasm32-unknown-unknown/debug/bound.wasm ../out";
        refuses(&project, build, &["wbindgen", "remove wasm-bindgen"]);
    }
}

#[test]
fn a_command_that_was_linked_as_a_component_is_a_tool() {
    let project = Project::starter();
    project.write("a.c", "int puts(const char *);\nint main(void) { return puts(\"a\") < 0; }");
    let linker = "$(rustc --print target-libdir)/../bin/wasm-component-ld";
    run(&project.root, &format!("clang --target=wasm32-wasi -fuse-ld=\"{linker}\" -o out a.c"));
    project.anchorite(&["tool", "add", "a", "out"]).ok();
    assert_eq!(project.anchorite(&["tool", "try", "a"]).ok().trim_end(), "a");
}

#[track_caller]
fn refuses(project: &Project, build: &str, parts: &[&str]) {
    run(&project.root, &format!("rm -f out\n{build}"));
    project.anchorite(&["tool", "add", "wrong", "out"]).fails(2, parts);
    assert!(!project.root.join("tools/wrong.toml").exists());
}
