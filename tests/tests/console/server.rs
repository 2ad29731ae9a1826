//! What the console's server accepts, signs and announces.

use std::io::{BufRead as _, BufReader, Read as _, Write as _};
use std::net::{TcpListener, TcpStream};

use anchorite_tests::tee::Deployment;
use anchorite_tests::{Background, PATIENCE, Project, Signal, assert_has, eventually, signal};
use anchorite_wire::policy::Tee;
use serde_json::{Value, json};

use crate::{console, waiting};

/// The console's address, and the path that holds its token.
struct Page(String, String);

impl Page {
    fn at(url: &str) -> Self {
        let (address, path) = url.strip_prefix("http://").unwrap().split_once('/').unwrap();
        Self(address.into(), format!("/{path}"))
    }

    fn send(&self, head: &str, body: &str) -> String {
        let mut stream = TcpStream::connect(&self.0).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let request =
            format!("{head}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        stream.write_all(request.as_bytes()).unwrap();
        std::io::read_to_string(stream).unwrap()
    }

    fn ask(&self, question: Value) -> Value {
        let Self(address, path) = self;
        let head =
            format!("POST {path}ask HTTP/1.1\r\nHost: {address}\r\nOrigin: http://{address}");
        serde_json::from_str(
            self.send(&head, &question.to_string()).split_once("\r\n\r\n").unwrap().1,
        )
        .unwrap()
    }

    #[track_caller]
    fn state(&self, wanted: impl Fn(&Value) -> bool) -> Value {
        let state = || self.ask(json!({ "state": { "search": "", "rows": 100 } }));
        eventually("the page shows it", || Some(state()).filter(&wanted))
    }

    fn ticket(&self) -> Value {
        self.state(|state| state["tickets"][0].is_string())["tickets"][0].clone()
    }

    fn approve(&self, ticket: &Value) -> Value {
        self.ask(json!({ "decide": { "ticket": ticket, "approve": true } }))
    }
}

/// Takes one request, answers it with `status`, and returns it.
pub fn receive(webhook: &TcpListener, status: u16) -> String {
    let (stream, _) = eventually("the webhook is called", || webhook.accept().ok());
    let (mut reader, mut request) = (BufReader::new(&stream), String::new());
    while !request.ends_with("\r\n\r\n") {
        assert!(reader.read_line(&mut request).unwrap() > 0);
    }
    let length = request.lines().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
    reader.take(length.parse().unwrap()).read_to_string(&mut request).unwrap();
    write!(&stream, "HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: 0\r\n\r\n")
        .unwrap();
    request
}

#[test]
fn only_its_own_page_can_decide_and_only_on_the_effect_that_it_was_shown() {
    let project = Project::starter();
    project.add_puppet(&["fs.write.irrev=notes"]);
    let booted = project.boot();
    let webhook = TcpListener::bind("127.0.0.1:0").unwrap();
    webhook.set_nonblocking(true).unwrap();
    let hook = format!("http://{}/hook-secret", webhook.local_addr().unwrap());
    let (console, url) = console(&project, &["--webhook", &hook]);
    let page @ Page(address, path) = &Page::at(&url);

    let first = project.start_acting("agent", "overwrite notes k first");
    // A message that fails comes again. It says nothing of the cell or the effect.
    let message = receive(&webhook, 500);
    assert_eq!(receive(&webhook, 200), message);
    assert_eq!(
        serde_json::from_str::<Value>(message.split_once("\r\n\r\n").unwrap().1).unwrap(),
        json!({ "version": 1, "instance": "test", "text": "Anchorite instance test is waiting for an approver." })
    );

    let ticket = page.ticket();
    assert_eq!(page.ask(json!({ "effect": ticket }))["payload"][0]["written"], "first");

    let decision = json!({ "decide": { "ticket": ticket, "approve": true } }).to_string();
    let own = format!("Host: {address}\r\nOrigin: http://{address}");
    for (path, headers, status) in [
        ("/", &*own, "404"),
        (&format!("/{}/", "0".repeat(32)), &own, "404"),
        (path, &format!("Host: {address}"), "403"),
        (path, &format!("Host: {address}\r\nOrigin: http://127.0.0.1:1"), "403"),
        (path, "Host: rebound.example\r\nOrigin: http://rebound.example", "403"),
    ] {
        let answer = page.send(&format!("POST {path}ask HTTP/1.1\r\n{headers}"), &decision);
        assert_eq!(&answer[9..12], status, "{headers}");
    }
    assert_has(
        &page.ask(json!({ "control": { "control": "Revoke" } })).to_string(),
        &["missing field"],
    );
    let index = page.send(&format!("GET {path} HTTP/1.1\r\nHost: {address}"), "");
    assert_has(&index, &["default-src 'none'", "frame-ancestors 'none'", "trusted-types 'none'"]);
    waiting(&project, 1);

    // The page outlasts a reboot, and the ticket does not, even for the same effect.
    let port = booted.url.rsplit_once(':').unwrap().1.to_owned();
    booted.stop();
    page.state(|state| state["trouble"].is_string());
    let mut run = project.start(&["run", "--json", "--port", &port]);
    run.next_json();
    page.state(|state| state["trouble"].is_null() && state["tickets"][0] != ticket);
    let fresh = page.ticket();
    assert_has(&page.approve(&ticket).to_string(), &["no longer waits"]);
    waiting(&project, 1);
    assert_eq!(page.approve(&fresh), Value::Null);
    first.finish().ok();

    signal(console.pid(), Signal::TERM);
    let said = console.finish().err;
    assert!(said.contains("it answered 500") && !said.contains("hook-secret"), "{said}");
}

#[test]
fn a_principal_sees_only_what_its_rights_allow_and_is_refused_once() {
    let project = Project::starter();
    project.edit("anchorite.toml", r#""cells", "data", "approve""#, r#""approve""#);
    let _booted = project.boot();
    project
        .anchorite(&["console", "--key", ".anchorite/keys/signer.key"])
        .fails(1, &["principals"]);
    project.anchorite(&["console", "--listen", "0.0.0.0:0"]).fails(2, &["loopback"]);
    project.anchorite(&["console", "--webhook", "ftp://localhost/"]).fails(2, &["must be https"]);

    let (_console, url) = console(&project, &["--key", ".anchorite/keys/owner.key"]);
    let page = Page::at(&url);
    for cell in ["one", "two"] {
        project.new_cell(cell);
        page.state(|state| state["trail"].to_string().contains(&format!(r#"made cell \"{cell}"#)));
    }
    let state = page.state(|_| true);
    assert_has(state["refused"]["cells"].as_str().unwrap(), &["does not have the right"]);
    assert_eq!((&state["cells"], &state["refused"]["approvals"]), (&json!([]), &Value::Null));
    assert_eq!(
        project.log().iter().filter(|record| record["event"]["denied"].is_object()).count(),
        1
    );
}

#[test]
fn a_reader_who_is_not_cleared_for_an_erasures_record_loses_what_it_erased() {
    let project = Project::starter();
    let key = project.json(&["key", "new", "intern.key"])["key"].clone();
    project.append(
        "anchorite.toml",
        &format!(
            "[collections.accounts]\nlabel = 'PUBLIC'\nper = 'customer'\nsize_mib = 1\n\
             [collections.debts]\nlabel = 'CONFIDENTIAL'\nper = 'customer'\nsize_mib = 1\n\
             [principals.intern]\nkey = {key}\nclearance = 'PUBLIC//ALL SUBJECTS'\nmay = ['audit']"
        ),
    );
    project.add_puppet(&["fs.write.rev=accounts"]);
    let _booted = project.boot();
    let bound = ["cell", "new", "job", "--clearance", "PUBLIC", "--bind", "customer=marked"];
    project.anchorite(&bound).ok();
    project.act("job", "put accounts marked 1").ok();
    let (_console, url) = console(&project, &["--key", "intern.key"]);
    let page = Page::at(&url);
    let shows = |state: &Value, text: &str| state["trail"].to_string().contains(text);
    page.state(|state| shows(state, "accounts/marked"));

    project.anchorite(&["data", "erase", "--subject", "customer=marked"]).ok();
    let state = page.state(|state| shows(state, "puppet") && !shows(state, "marked"));
    assert!(!shows(&state, "erasure"), "{state}");
}

#[test]
fn on_the_platform_model_it_shows_the_measurement_and_warns_of_the_root() {
    let deployment = Deployment::starter(Tee::Snp);
    let vm = deployment.launch(&[]);
    let mut console = Background::start(deployment.command(&vm, &["console", "--json"]));
    let state = Page::at(console.next_json()["url"].as_str().unwrap()).state(|_| true);
    let verified = &state["verified"];
    assert_has(verified["caveat"].as_str().unwrap(), &["root"]);
    let passed = |check: &Value| check["name"] == "measurement" && check["passed"] == true;
    assert!(verified["checks"].as_array().unwrap().iter().any(passed), "{verified}");
    assert_eq!(verified["facts"][2][0], "Measurement");
    assert_has(
        &deployment.host.project.read("pins.json"),
        &[verified["facts"][2][1].as_str().unwrap()],
    );
}
