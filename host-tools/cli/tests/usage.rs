//! What every command promises about `--json` and its exit status.

use std::process::Command;

fn anchorite(arguments: &[&str]) -> (Option<i32>, String) {
    let folder = tempfile::tempdir().unwrap();
    let output = Command::new(env!("CARGO_BIN_EXE_anchorite"))
        .args(arguments)
        .current_dir(&folder)
        .output()
        .unwrap();
    (output.status.code(), String::from_utf8(output.stdout).unwrap())
}

#[test]
fn bad_usage_and_a_missing_project_exit_2_with_one_line_of_json() {
    let cases: [(&[&str], &str); 4] = [
        (&["frobnicate"], "frobnicate"),
        (&["build"], if cfg!(feature = "full") { "anchorite init" } else { "lacks `build`" }),
        (&["call", "echo", "{oops"], "not JSON"),
        (&["audit", "verify", "log.jsonl"], "--pins"),
    ];
    for (arguments, part) in cases {
        let (status, out) = anchorite(&[arguments, &["--json"]].concat());
        let error = serde_json::from_str::<serde_json::Value>(&out).unwrap()["error"].to_string();
        assert_eq!((status, out.lines().count()), (Some(2), 1), "{arguments:?}");
        assert!(error.contains(part), "{error}");
    }
}
