//! What people do with the client, on a machine that has no project, against a booted VM.

use std::fs;
use std::io::{BufRead as _, BufReader};
use std::os::unix::fs::PermissionsExt as _;
use std::process::{Command, Stdio};

use anchorite_tests::oidc::{Directory, visit};
use anchorite_tests::{Background, Project, Ran, assert_has, eventually};
use serde_json::json;

const ROLE: &str = "[roles.staff]\nclearance = 'SCI'\nmay = ['approve', 'cells', 'audit']";
/// Beyond any one code page.
const TEXT: &str = "héllo, 世界";

/// `client` gives a command that starts the client. No secret file may have the bits `open` in its mode.
pub fn works(client: impl Fn() -> Command, open: u32) {
    let directory = Directory::serve(&[("ann", &["support"])]);
    let project = Project::starter();
    project.append("anchorite.toml", ROLE);
    project.add_puppet(&["fs.write.irrev=notes"]);
    directory.serve_for(&project, &[("support", "staff")]);
    let booted = project.boot();

    let laptop = tempfile::Builder::new().prefix("mes documents é ").tempdir().unwrap();
    let file = |name| laptop.path().join(name);
    let as_notepad_saves = |text: String| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    fs::write(file("pins.json"), as_notepad_saves(project.read(".anchorite/test/pins.json")))
        .unwrap();
    let command = |line: &str| {
        let line = line.replace("VM", &format!("--url {} --pins pins.json", booted.url));
        let mut command = client();
        command.args(line.split(' ')).current_dir(&laptop);
        command.env("HOME", laptop.path()).env_remove("XDG_CONFIG_HOME");
        command
    };
    let run = |line: &str| Ran::of(command(line), b"");

    run("run").fails(2, &["client, which lacks `run`", "x86_64-linux.tar.gz"]);
    run("audit export --instance shop").fails(2, &["lacks the reading of a broker's storage"]);
    assert_has(&run("verify VM").ok(), &["is the pinned test boot"]);

    let broker = project.read(".anchorite/test/broker-url");
    let mut login = command(&format!("login --pins pins.json --broker {broker}"));
    let mut login = login.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut said = BufReader::new(login.stderr.take().unwrap()).lines().map(Result::unwrap);
    let address = said.find(|line| line.starts_with("https://")).unwrap();
    visit(&directory.authorize("ann", &address));
    assert!(login.wait().unwrap().success());

    // A secret is made private, and one that is not is mended or refused.
    let mode = |name| fs::metadata(file(name)).unwrap().permissions().mode() & open;
    let expose = |name| fs::set_permissions(file(name), fs::Permissions::from_mode(0o644)).unwrap();
    run("cell new agent --out cells/agent.json VM").ok();
    let public = run("key new mine.key").ok();
    assert_eq!(run("key show mine.key").ok(), public);
    assert_eq!(["cells", "cells/agent.json", "mine.key"].map(mode), [0; 3]);
    ["cells/agent.json", "mine.key"].into_iter().for_each(expose);
    run("key show mine.key").fails(2, &["other users have access to it"]);
    let arguments = json!({ "text": TEXT }).to_string();
    let called = Ran::of(command("call echo - --cell cells/agent.json"), arguments.as_bytes());
    called.fails(0, &[TEXT, "which is now private"]);
    assert_eq!(mode("cells/agent.json"), 0);

    // Each of two sessions adds to one file of receipts. In the second, an effect waits for Ann.
    let call = |name, arguments| {
        let params = json!({ "name": name, "arguments": arguments });
        format!(
            "{}\r",
            json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params })
        )
    };
    let mut editor = Background::start(command("connect --cell cells/agent.json"));
    editor.send(&call("echo", json!({ "text": TEXT })));
    assert_has(&editor.next_json()["result"].to_string(), &[TEXT]);
    editor.finish().ok();
    let mut editor = Background::start(command("connect --cell cells/agent.json"));
    editor.send(&call("puppet", json!({ "script": "overwrite notes k one" })));
    let id = eventually("the effect waits", || {
        run("approvals --json VM").json()["approvals"][0]["id"].as_str().map(String::from)
    });
    run(&format!("approve {id} VM")).ok();
    editor.finish().ok();
    assert_eq!(project.anchorite(&["data", "get", "notes", "k"]).ok(), "one");
    assert_eq!(mode("cells/agent.receipts.jsonl"), 0);

    let mut console = Background::start(command("console --json VM"));
    let mut curl = Command::new("curl");
    curl.args(["--fail", "--noproxy", "*", console.next_json()["url"].as_str().unwrap()]);
    assert_has(&Ran::of(curl, b"").ok(), &["<html"]);
    drop(console);

    let export = run("audit export VM").ok();
    fs::write(file("log.jsonl"), as_notepad_saves(export.clone())).unwrap();
    let verify = "audit verify log.jsonl --pins pins.json --receipts cells/agent.receipts.jsonl";
    assert_has(&run(verify).ok(), &["is intact", "approved: 1"]);
    assert_has(&run("audit show --cell agent VM").ok(), &["ann@example.com"]);
    fs::write(file("log.jsonl"), export.replace("ann@example.com", "bob@example.com")).unwrap();
    run(verify).fails(1, &["log.jsonl"]);

    run("logout --pins pins.json").fails(0, &["Signed out."]);
}
