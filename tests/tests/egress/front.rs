//! Stdio servers behind `anchorite front`.

use std::io::{BufRead as _, BufReader, Write as _};
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use anchorite_tests::office::parse;
use anchorite_tests::{
    Background, Project, Ran, Signal, assert_has, eventually, is_alive, python_tool, repository,
    signal,
};
use serde_json::{Value, json};

/// A front that is serving, and what it printed.
struct Front {
    process: Background,
    printed: Value,
}

/// What curl got.
struct Answer {
    status: u16,
    session: String,
    body: Value,
}

#[test]
fn one_command_puts_a_stdio_server_behind_the_gate_with_a_process_for_each_cell() {
    let project = Project::starter().with_variable("GIVEN", "1").with_variable("VAULT_TOKEN", "1");
    let options = ["--label", "INTERNAL", "--allow", "note,crash", "--env", "GIVEN"];
    let front = Front::unruly(&project, &options, "");
    let config = project.read("anchorite.toml");
    assert_has(&config, &["[upstreams.stdio]", "note = \"allow\"", "wait = \"ask\""]);
    let _booted = project.boot();
    let note =
        |cell, text| parse(text_of(project.call(cell, "stdio_note", json!({ "text": text }))));

    note("ann", "a1");
    assert_eq!(note("bob", "b1")["file"], json!(["b1"]));
    let ann = note("ann", "a2");
    assert_eq!([&ann["memory"], &ann["file"]], [&json!(["a1", "a2"]); 2]);
    let variables = ann["variables"].as_array().unwrap();
    assert!(variables.contains(&json!("GIVEN")) && !variables.contains(&json!("VAULT_TOKEN")));

    project.call("ann", "stdio_crash", json!({})).fails(1, &["ended before it answered"]);
    let again = note("ann", "a3");
    assert_eq!([&again["memory"], &again["file"]], [&json!(["a3"]), &json!(["a1", "a2", "a3"])]);
    let bob = note("bob", "b2");
    assert_eq!(bob["memory"], json!(["b1", "b2"]));

    let printed = front.printed.clone();
    let said = front.stop().err;
    assert_has(&said, &["stdio_note: new", "Server ready", r"working \u001b[2J", "it went wrong"]);
    [ann, again, bob].iter().for_each(wait_until_gone);

    // The VM that is running still reaches it, so the port, the certificate and the token are the same.
    let second = Front::unruly(&project, &options, "");
    assert_eq!((&second.printed, project.read("anchorite.toml")), (&printed, config));
    assert_eq!(note("bob", "b3")["file"], json!(["b3"]));
    second.stop();
}

#[test]
fn only_the_token_and_an_open_session_reach_the_server() {
    let project = Project::starter();
    let config = project.read("anchorite.toml");
    let front = Front::unruly(&project, &[], "stateless");
    assert_eq!(
        (&front.printed["in_project"], project.read("anchorite.toml")),
        (&json!(false), config)
    );
    let (session, token) = (front.open(), front.token());
    let named = format!("mcp-session-id: {session}");
    let request = call("note", json!({ "text": "refused" }));
    for (headers, status) in [
        (&[&*named][..], 401),
        (&[&named, &token[..token.len() - 1]], 401),
        (&[&named, &token, "origin: https://a.example"], 403),
        (&[&token], 400),
        (&[&token, &named, "mcp-protocol-version: 2026-07-28"], 400),
        (&[&token, "mcp-session-id: 00"], 404),
    ] {
        assert_eq!(answer(front.curl("POST", headers, &request)).status, status, "{headers:?}");
    }
    let unknown = json!({ "jsonrpc": "2.0", "id": "x", "method": "resources/list" });
    assert_eq!(front.post(&session, &unknown).body["error"]["code"], -32601);
    assert_eq!(front.post(&session, &json!([request])).status, 400);
    let noted = front.note(&session, "first");
    assert_eq!(noted["memory"], json!(["first"]));

    assert_eq!(answer(front.curl("DELETE", &[&token, &named], &json!({}))).status, 204);
    wait_until_gone(&noted);
    assert_eq!(front.post(&session, &request).status, 404);
    front.stop();
}

#[test]
fn fronts_that_start_together_keep_each_others_tables_and_the_files_style() {
    let project = Project::starter();
    let path = project.root.join("anchorite.toml");
    let original = format!("\u{feff}{}", project.read("anchorite.toml").replace('\n', "\r\n"));
    std::fs::write(&path, &original).unwrap();
    let start = |name| {
        let front = Front::unruly(&project, &["--label", "INTERNAL", "--name", name], "");
        let printed = front.printed.clone();
        front.stop();
        printed
    };
    let [first, ..] = std::thread::scope(|scope| {
        ["a", "b", "c"].map(|name| scope.spawn(move || start(name))).map(|it| it.join().unwrap())
    });
    let config = std::fs::read_to_string(&path).unwrap();
    assert_has(&config, &["[upstreams.a]\r\n", "[upstreams.b]\r\n", "[upstreams.c]\r\n"]);
    assert!(config.starts_with(&original), "{config}");

    // Without its folder a front has a new port and certificate, and only the URL changes.
    let url = first["url"].as_str().unwrap();
    let config = config.replacen(&format!("{url}\""), &format!("{url}\" # by the front"), 1);
    std::fs::write(&path, &config).unwrap();
    std::fs::remove_dir_all(project.root.join(".anchorite/front/a")).unwrap();
    let moved = config.replacen(url, start("a")["url"].as_str().unwrap(), 1);
    assert_eq!(std::fs::read_to_string(&path).unwrap(), moved);
}

#[test]
fn processes_are_bounded_and_even_stubborn_ones_are_ended() {
    let project = Project::starter();
    let front = Front::unruly(&project, &["--processes", "2"], "stubborn");
    let [busy, idle, late] = [(); 3].map(|()| front.open());
    let mark = project.root.join("waiting");
    let headers = [&*front.token(), &format!("mcp-session-id: {busy}")];
    let waiting =
        Background::start(front.curl("POST", &headers, &call("wait", json!({ "mark": mark }))));
    eventually("the call arrives", || mark.exists().then_some(()));

    // The oldest process is busy, so the idle one makes room.
    let displaced = front.note(&idle, "i1");
    let newest = front.note(&late, "l1");
    assert!(!is_alive(processes(&displaced)[0]));
    assert_eq!([&newest["memory"], &newest["file"]], [&json!(["l1"]); 2]);
    let returned = front.note(&idle, "i2");
    assert_eq!(returned["file"], json!(["i1", "i2"]));

    drop(waiting);
    let kept = eventually("the server hears that its client has left", || {
        Some(front.note(&busy, "b")).filter(|noted| noted["cancelled"] == 1)
    });
    front.stop();
    [displaced, newest, returned, kept].iter().for_each(wait_until_gone);
}

#[test]
fn an_unused_session_ends_and_a_shared_server_has_one_process_for_all() {
    let project = Project::starter();
    let front = Front::unruly(&project, &["--idle", "4s"], "");
    let session = front.open();
    wait_until_gone(&front.note(&session, "a"));
    assert_eq!(front.post(&session, &call("note", json!({}))).status, 404);
    front.stop();

    let front = Front::unruly(&project, &["--shared"], "");
    front.note(&front.open(), "a");
    assert_eq!(front.note(&front.open(), "b")["memory"], json!(["a", "b"]));
    front.stop();
}

#[test]
fn a_front_that_cannot_serve_says_why_and_leaves_the_project_as_it_was() {
    let project = Project::starter();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port().to_string();
    project.append(
        "anchorite.toml",
        "[upstreams.other]\nurl = 'https://localhost:1'\ntools = {}\naccepts = 'PUBLIC'\nreturns = 'PUBLIC'",
    );
    let config = project.read("anchorite.toml");
    for (options, part) in [
        (&["--label", "NO SUCH"][..], "was not set up"),
        (&["--label", "PUBLIC", "--name", "other"], "is another server"),
        (&["--allow", "nothing"], "the server's tools are"),
        (&["--env", "NOT_SET_HERE"], "is not set"),
        (&["--name", "../up"], "not a valid upstream name"),
        (&["--host", "a.example/b"], "is neither"),
        (&["--port", &port], "cannot listen"),
    ] {
        Ran::of(unruly(&project, options, ""), b"").fails(2, &[part]);
    }
    project.anchorite(&["front", "--", "no-such-program --flag"]).fails(2, &["a word of its own"]);
    let failing = ["front", "--name", "a", "--", "sh", "-c", "echo it lacks a key >&2; exit 1"];
    project.anchorite(&failing).fails(3, &["it lacks a key", "--env"]);
    assert_eq!(project.read("anchorite.toml"), config);
    assert!(!project.root.join("upstreams/stdio.pem").exists());

    let front = Front::unruly(&project, &[], "");
    Ran::of(unruly(&project, &[], ""), b"").fails(2, &["already running"]);
    front.stop();
}

#[test]
#[ignore = "slow"]
fn slow_six_published_servers_work_through_the_booted_image() {
    let project = Project::starter().with_variable("NO_PROXY", "*").with_variable("no_proxy", "*");
    let folder = tempfile::tempdir().unwrap();
    let work = folder.path().to_str().unwrap();
    assert!(Command::new("git").args(["init", "--quiet", work]).status().unwrap().success());
    let page = serve_page("Open from nine to five.");
    let (pypi, npm) = ("target/servers/bin", "tests/servers/node_modules/.bin");
    let fronts = [
        (pypi, "time", "convert_time", &[][..]),
        (pypi, "git", "git_status", &["--repository", work]),
        (pypi, "fetch", "fetch", &["--allow-private-ips"]),
        (npm, "filesystem", "write_file,read_text_file", &[work]),
        (npm, "memory", "create_entities,read_graph", &[]),
        (npm, "everything", "get-sum,get-tiny-image,trigger-long-running-operation", &[]),
    ]
    .map(|(folder, name, allowed, arguments)| {
        let program = repository().join(folder).join(format!("mcp-server-{name}"));
        assert!(program.exists(), "{name} is missing; `cargo xtask test --full` installs it");
        let mut command =
            project.command(&["front", "--json", "--label", "INTERNAL", "--allow", allowed, "--"]);
        command.arg(program).args(arguments);
        Front::start(command)
    });
    let _booted = project.boot();
    let expect =
        |tool, arguments, part| assert_has(&text_of(project.call("ann", tool, arguments)), &[part]);

    let noon =
        json!({ "source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo" });
    expect("time_convert_time", noon, "T21:00:00+09:00");
    let file = format!("{work}/plan.txt");
    expect("filesystem_write_file", json!({ "path": file, "content": "naïve\nplan" }), "plan.txt");
    expect("filesystem_read_text_file", json!({ "path": file }), "naïve\nplan");
    expect("git_git_status", json!({ "repo_path": work }), "plan.txt");
    expect("fetch_fetch", json!({ "url": page }), "Open from nine to five.");
    expect("everything_get-sum", json!({ "a": 19, "b": 23 }), "42");
    let picture = parse(project.call("ann", "everything_get-tiny-image", json!({})).ok());
    assert_eq!(picture["content"][1]["mimeType"], "image/png");
    expect(
        "everything_trigger-long-running-operation",
        json!({ "duration": 1, "steps": 2 }),
        "completed",
    );

    let entity = json!({ "name": "Ledger", "entityType": "book", "observations": ["is Ann's"] });
    expect("memory_create_entities", json!({ "entities": [entity] }), "Ledger");
    expect("memory_read_graph", json!({}), "Ledger");
    let other = parse(text_of(project.call("bob", "memory_read_graph", json!({}))));
    assert_eq!(other["entities"], json!([]));
    fronts.into_iter().for_each(|front| _ = front.stop());
}

impl Front {
    fn start(command: Command) -> Self {
        let mut process = Background::start(command);
        let printed = process.next_json();
        assert!(printed["url"].is_string(), "{printed}\n{}", process.finish().err);
        Self { process, printed }
    }

    fn unruly(project: &Project, options: &[&str], manner: &str) -> Self {
        Self::start(unruly(project, options, manner))
    }

    fn stop(self) -> Ran {
        signal(self.process.pid(), Signal::INT);
        let ran = self.process.finish();
        assert_eq!((ran.status, &*ran.out), (Some(0), ""), "{}", ran.err);
        ran
    }

    fn field(&self, name: &str) -> &str {
        self.printed[name].as_str().unwrap()
    }

    fn token(&self) -> String {
        format!(
            "authorization: Bearer {}",
            std::fs::read_to_string(self.field("secret_file")).unwrap()
        )
    }

    fn curl(&self, method: &str, headers: &[&str], body: &Value) -> Command {
        let mut curl = Command::new("curl");
        curl.args(["--silent", "--show-error", "--noproxy", "*", "--cacert", self.field("ca")]);
        curl.args(["--write-out", "\n%{http_code} %header{mcp-session-id}", "--request", method]);
        curl.args(headers.iter().flat_map(|header| ["--header", header]));
        curl.args(["--json", &format!("{body:#}"), self.field("url")]);
        curl
    }

    fn open(&self) -> String {
        let request = json!({ "jsonrpc": "2.0", "id": 0, "method": "initialize", "params": {} });
        answer(self.curl("POST", &[&self.token()], &request)).session
    }

    fn post(&self, session: &str, request: &Value) -> Answer {
        answer(self.curl("POST", &[&self.token(), &format!("mcp-session-id: {session}")], request))
    }

    fn note(&self, session: &str, text: &str) -> Value {
        let body = self.post(session, &call("note", json!({ "text": text }))).body;
        assert_eq!(body["id"], "mine");
        parse(
            body["result"]["content"][0]["text"]
                .as_str()
                .unwrap_or_else(|| panic!("{body}"))
                .into(),
        )
    }
}

/// The command that fronts `tests/python/stdio_server.py`.
fn unruly(project: &Project, options: &[&str], manner: &str) -> Command {
    let mut command = project.command(&["front", "--json", "--env", "NOTES={session}/notes"]);
    command.args(options).arg("--").arg(python_tool("python"));
    command.arg(repository().join("tests/python/stdio_server.py")).arg(manner);
    command
}

fn call(tool: &str, arguments: Value) -> Value {
    let params = json!({ "name": tool, "arguments": arguments });
    json!({ "jsonrpc": "2.0", "id": "mine", "method": "tools/call", "params": params })
}

/// The first text in the result that `anchorite call` printed.
#[track_caller]
fn text_of(call: Ran) -> String {
    parse(call.ok())["content"][0]["text"].as_str().unwrap().into()
}

fn answer(curl: Command) -> Answer {
    let out = Ran::of(curl, b"").ok();
    let (body, last) = out.rsplit_once('\n').unwrap();
    let (status, session) = last.split_once(' ').unwrap();
    let body = serde_json::from_str(body).unwrap_or_default();
    Answer { status: status.parse().unwrap(), session: session.into(), body }
}

/// The server that took a note, and its helper.
fn processes(noted: &Value) -> Vec<u32> {
    serde_json::from_value(noted["processes"].clone()).unwrap()
}

fn wait_until_gone(noted: &Value) {
    let folder = Path::new(noted["folder"].as_str().unwrap());
    eventually("the server, its helper and its folder have gone", || {
        (!processes(noted).into_iter().any(is_alive) && !folder.exists()).then_some(())
    });
}

/// Serves plain text on loopback, and returns its URL.
fn serve_page(text: &'static str) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/hours", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            _ = write!(stream, "HTTP/1.0 200 OK\r\ncontent-type: text/plain\r\n\r\n{text}");
        }
    });
    url
}
