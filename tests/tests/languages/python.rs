//! Tools in Python, from `tool new` to calls in the booted guest.

use anchorite_tests::{Project, guide, repository};
use serde_json::{Value, json};

#[test]
fn the_guide_goes_from_tool_new_to_a_call() {
    assert!(guide::type_page("docs/guides/python.md") > 6);
}

#[test]
fn the_template_and_files_of_several_tools_run_in_the_guest() {
    let project = Project::starter();
    project.anchorite(&["tool", "new", "hello", "--language", "python"]).ok();
    project.anchorite(&["tool", "add", "hello", "tools/hello/main.py"]).ok();
    for name in ["hints", "behaviour"] {
        let file = format!("host-tools/python/tests/python_tools/sources/{name}.py");
        project.write(&format!("{name}.py"), std::fs::read(repository().join(file)).unwrap());
        project.anchorite(&["tool", "add", name, &format!("{name}.py")]).ok();
    }
    let _booted = project.boot();
    let call = |tool, arguments| project.call("agent", tool, arguments);
    let parsed =
        |tool, arguments| -> Value { serde_json::from_str(&call(tool, arguments).ok()).unwrap() };

    assert_eq!(parsed("hello", json!({ "name": "é" })), json!({ "greeting": "Hello, é!" }));
    call("hello", json!({ "name": "" })).fails(1, &["the name is empty"]);
    call("hints_show", json!({ "size": 10 })).fails(1, &["size"]);
    let lines = json!({ "lines": [{ "price": 0.1, "due": "2030-01-02", "count": 3 }] });
    assert_eq!(parsed("hints_total", lines)["amount"], "0.3");
    assert_eq!(parsed("behaviour_late", json!({}))[0], "2025-03-03");
    assert_ne!(parsed("behaviour_draw", json!({}))[0], parsed("behaviour_draw", json!({}))[0]);
    call("behaviour_divide", json!({ "by": 0 }))
        .fails(1, &["behaviour.py\", line ", "return 1 / by", "ZeroDivisionError"]);
}

mod reproducing {
    use super::*;

    #[test]
    #[ignore = "slow"]
    fn slow_a_tool_and_its_engine_are_made_again_byte_for_byte() {
        let project = Project::starter();
        project.anchorite(&["tool", "new", "hello", "--language", "python"]).ok();
        project.append("tools/hello/requirements.txt", "jinja2\n");
        project.append("tools/hello/main.py", "import jinja2\n");
        let add = ["tool", "add", "hello", "tools/hello/main.py", "--replace"];
        project.anchorite(&add).ok();
        let code =
            |project: &Project| std::fs::read(project.root.join("tools/hello.wasm")).unwrap();
        let first = code(&project);

        // A tool's file names its bases by their hashes.
        let cache = tempfile::tempdir().unwrap();
        let project = project.with_variable("XDG_CACHE_HOME", cache.path());
        assert!(project.anchorite(&add).err.contains("python engine: building it"));
        assert!(code(&project) == first);
    }
}
