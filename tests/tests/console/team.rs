//! The console for a team: people sign in through the real Vault, and each acts as themselves.

use std::net::TcpListener;
use std::process::Command;

use anchorite_tests::https::{Identity, Server};
use anchorite_tests::office::{Office, PUBLIC};
use anchorite_tests::oidc::{Directory, PASSWORD, parameters};
use anchorite_tests::{Background, Booted, Project, Ran, assert_has, eventually};
use serde_json::{Value, json};

use crate::server::receive;
use crate::{browser, waiting};

const ROLES: &str = r#"
[roles.approver]
clearance = "CONFIDENTIAL"
may = ["approve"]

[roles.chief]
clearance = "SCI"
may = ["approve", "cells", "audit"]
"#;
const STATE: &str = r#"{"state":{"search":"","rows":10}}"#;

struct Company {
    office: Office,
    directory: Directory,
    api: Server,
    identity: Identity,
    port: u16,
    _booted: Booted,
}

/// What the console answered over HTTPS.
#[derive(Debug)]
struct Answer {
    status: u16,
    head: String,
    body: String,
}

#[test]
fn a_person_signs_in_approves_on_a_phone_and_is_refused_within_seconds_of_being_revoked() {
    let company = Company::new();
    let webhook = TcpListener::bind("127.0.0.1:0").unwrap();
    webhook.set_nonblocking(true).unwrap();
    let hook = format!("http://{}/", webhook.local_addr().unwrap());
    let _console = company.serve(&["--webhook", &hook, "--key", "lookout.key"]);
    let mut calls = company.post_three();

    // Nobody has signed in yet.
    let message = receive(&webhook, 200);
    let message: Value = serde_json::from_str(message.split_once("\r\n\r\n").unwrap().1).unwrap();
    let url = company.origin() + "/";
    let text = format!("Anchorite instance test is waiting for an approver. {url}");
    assert_eq!(message, json!({ "version": 1, "instance": "test", "text": text, "url": url }));

    let mut node = browser(&company.office.project, "team.js", &url);
    node.env("PASSWORD", PASSWORD);
    print!("{}", Ran::of(node, b"").ok());
    calls.remove(0).finish().ok();
    assert_eq!(Vec::from_iter(company.api.take().iter().map(|it| it.text())), ["first"]);
    let decisions = company.office.events("decision");
    assert_eq!(Vec::from_iter(decisions.iter().map(|it| &it["by"])), ["ann@example.com"]);
}

#[test]
fn a_session_serves_only_its_own_browser_page_and_person() {
    let company = Company::new();
    let _console = company.serve(&[]);
    let _calls = company.post_three();
    let own = format!("Origin: {}", company.origin());

    let page = company.request("/", &[], None);
    assert_has(&page.head, &["frame-ancestors 'none'", "strict-transport-security", "no-store"]);
    assert_eq!(company.request("/", &["Host: other.test"], None).status, 421);
    let mut plain = company.curl();
    plain.arg(format!("http://localhost:{}/", company.port));
    assert!(Ran::of(plain, b"").out.is_empty());
    for cookie in ["", &format!("__Host-anchorite={}", "0".repeat(64))] {
        assert_eq!(company.ask(cookie, STATE).status, 401);
    }

    // The provider's answer serves once, in the browser that began that very attempt.
    let (attempt, back) = company.begin("ann");
    let (other_attempt, _) = company.begin("bob");
    let finish = |cookie: &str| company.request(&back, &[&format!("Cookie: {cookie}")], None);
    assert_eq!([finish("").cookie(), finish(&other_attempt).cookie()], [None, None]);
    let finished = finish(&attempt);
    assert_has(&finished.head, &["; Secure; HttpOnly; SameSite=Strict", "location: /\r"]);
    let ann = finished.cookie().unwrap();
    assert_eq!(finish(&attempt).cookie(), None);

    let (eves, back) = company.begin("eve");
    assert_eq!(company.request(&back, &[&format!("Cookie: {eves}")], None).cookie(), None);
    assert_has(&company.ask(&eves, STATE).body, &["in no group that gives a role"]);

    // Ann gains nothing from a ticket that only Bob was given.
    let bob = company.sign_in("bob");
    let tickets = |cookie| company.ask(cookie, STATE).json()["tickets"].clone();
    let (anns, high) = (tickets(&ann), tickets(&bob)[2].clone());
    assert_eq!((anns.as_array().unwrap().len(), high.is_string()), (2, true));
    let approve = |it: &Value| json!({ "decide": { "ticket": it, "approve": true } }).to_string();
    for question in [
        json!({ "effect": high }).to_string(),
        json!({ "record": 0 }).to_string(),
        json!({ "control": { "cell": null, "control": "Revoke" } }).to_string(),
        approve(&high),
    ] {
        assert_eq!(company.ask(&ann, &question).status, 409, "{question}");
    }

    // Another site can neither decide nor sign her out, even if her cookie comes along.
    let cookie = format!("Cookie: {ann}");
    for origin in ["Origin:", "Origin: https://other.test", &own.replace("https", "http")] {
        for path in ["/ask", "/logout"] {
            let answer = company.request(path, &[origin, &cookie], Some(&approve(&anns[0])));
            assert_eq!(answer.status, 403, "{origin} {path}");
        }
    }
    waiting(&company.office.project, 3);
    assert_eq!(company.ask(&ann, STATE).json()["person"], "ann@example.com");
    company.request("/logout", &[&own, &cookie], Some("{}"));
    assert_eq!(company.ask(&ann, STATE).status, 401);

    // A person's fifth session ends their first.
    let later = Vec::from_iter((0..4).map(|_| company.sign_in("bob")));
    assert_has(&company.ask(&bob, STATE).body, &["too many other browsers"]);
    let ticket = tickets(&later[0])[0].clone();

    // A revoked person decides nothing, and a page that was closed meanwhile is shown nothing.
    std::thread::sleep(std::time::Duration::from_secs(15));
    company.office.project.anchorite(&["principal", "revoke", "bob@example.com", "--test"]).ok();
    assert_has(&company.ask(&later[0], &approve(&ticket)).body, &["has been revoked"]);
    eventually("the session ends", || {
        let answer = company.ask(&later[1], STATE);
        assert_ne!(answer.status, 200, "{answer:?}");
        (answer.status == 401).then_some(())
    });
    waiting(&company.office.project, 3);
    let certified = company.office.events("sign_in");
    let keys = certified.iter().map(|it| it["certificate"]["statement"]["key"].to_string());
    assert_eq!(std::collections::BTreeSet::from_iter(keys).len(), 6);

    // The console itself holds no key that can decide.
    let owner = ["--key", ".anchorite/keys/owner.key"];
    let hook = ["--webhook", "http://127.0.0.1:1/"];
    let refused = |options: &[&str], says| company.start(options).finish().fails(2, &[says]);
    refused(&owner, "only for a webhook");
    refused(&hook, "cannot learn what waits");
    refused(&[owner, hook].concat(), "this key can approve");
}

#[test]
#[ignore = "slow"]
fn slow_a_session_ends_with_its_certificate() {
    let company = Company::new();
    let Company { directory, office, .. } = &company;
    let client = directory.vault.json("vault read identity/oidc/client/anchorite");
    let [id, secret] =
        ["client_id", "client_secret"].map(|it| client["data"][it].as_str().unwrap());
    let mut set = office.project.command(&["principal", "provider", "--test", "--minutes", "1"]);
    set.args(["--issuer", &directory.issuer, "--authority", "provider.pem"]);
    set.args(["--client-id", id, "--client-secret-stdin"]);
    Ran::of(set, secret.as_bytes()).ok();

    let _console = company.serve(&[]);
    let ann = company.sign_in("ann");
    assert_eq!(company.ask(&ann, STATE).status, 200);
    std::thread::sleep(std::time::Duration::from_secs(61));
    let answer = company.ask(&ann, STATE);
    assert_eq!(answer.status, 401);
    assert_has(&answer.body, &["Your sign-in has expired"]);
}

#[test]
fn a_site_that_could_not_work_is_refused_with_its_cause() {
    let Office { project, authority } = Office::default();
    let (good, other) = (authority.issue(), authority.issue_for("DNS:other.test", 2));
    let refused = |url, certificate: &std::path::Path, key: &std::path::Path, says| {
        let mut command = project.command(&["console", "--public-url", url]);
        command.arg("--tls-cert").arg(certificate).arg("--tls-key").arg(key);
        Ran::of(command, b"").fails(2, &[says, "help:"]);
    };
    for url in ["http://localhost", "https://localhost/path", "https://a@localhost", "localhost"] {
        refused(url, &good.certificate, &good.key, "cannot be the console's public URL");
    }
    let url = "https://localhost";
    refused(url, &other.certificate, &other.key, "is not for localhost");
    refused(url, &good.key, &good.key, "certificate cannot be read");
    refused(url, &good.certificate, &other.key, "key cannot be used");
    refused(url, &good.certificate, &good.key, "needs a port");
    project.anchorite(&["console", "--public-url", url]).fails(2, &["--tls-cert", "--tls-key"]);
    project.anchorite(&["console", "--broker", url]).fails(2, &["--public-url"]);
}

impl Company {
    fn new() -> Self {
        let directory =
            Directory::serve(&[("ann", &["support"]), ("bob", &["board"]), ("eve", &["sales"])]);
        let office = Office::default();
        let api = Server::start(&office.authority.issue(), |_, reply| reply.send(200, &[], ""));
        let rest = format!("capability = 'net.egress'\nmethods = ['POST']\n{PUBLIC}");
        office.declare("destinations.api", &api.url("/"), &rest);
        crate::add_courier_that_asks(&office, &["net.egress=api"]);
        let project = &office.project;
        project.append("anchorite.toml", ROLES);
        add_lookout(project);
        directory.serve_for(project, &[("support", "approver"), ("board", "chief")]);
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        directory.allow_redirect(&format!("https://localhost:{port}/callback"));
        let (identity, _booted) = (office.authority.issue(), project.boot());
        Self { office, directory, api, identity, port, _booted }
    }

    /// To a browser it is another site than Vault, which is at 127.0.0.1.
    fn origin(&self) -> String {
        format!("https://localhost:{}", self.port)
    }

    fn start(&self, options: &[&str]) -> Background {
        let (port, origin) = (self.port.to_string(), self.origin());
        let words = ["console", "--listen", &port, "--public-url", &origin];
        let mut command = self.office.project.command(&[&words, options].concat());
        command.arg("--tls-cert").arg(&self.identity.certificate);
        command.arg("--tls-key").arg(&self.identity.key);
        Background::start(command)
    }

    fn serve(&self, options: &[&str]) -> Background {
        let mut console = self.start(&[&["--json"], options].concat());
        let origin = self.origin();
        assert_eq!(
            console.next_json(),
            json!({ "url": format!("{origin}/"), "redirect_uri": format!("{origin}/callback") })
        );
        console
    }

    /// Two effects wait within an approver's clearance, and then one above it.
    fn post_three(&self) -> Vec<Background> {
        let project = &self.office.project;
        for (cell, clearance) in [("agent", "CONFIDENTIAL"), ("high", "SCI")] {
            project.anchorite(&["cell", "new", cell, "--clearance", clearance]).ok();
        }
        let mut calls = Vec::new();
        for (cell, body) in [("agent", "first"), ("agent", "second"), ("high", "for few eyes")] {
            let request = json!({ "method": "POST", "path": "/", "body": body });
            calls.push(self.office.start_sending(cell, "fetch api", request));
            waiting(project, calls.len());
        }
        calls
    }

    fn curl(&self) -> Command {
        let mut curl = Command::new("curl");
        curl.args(["--disable", "--silent", "--include", "--ipv4", "--noproxy", "*", "--cacert"]);
        curl.arg(self.office.project.root.join("ca.pem"));
        curl
    }

    fn request(&self, path: &str, headers: &[&str], post: Option<&str>) -> Answer {
        let mut curl = self.curl();
        curl.args(headers.iter().flat_map(|header| ["--header", header]));
        curl.args(post.iter().flat_map(|body| ["--data-raw", body])).arg(self.origin() + path);
        let response = Ran::of(curl, b"").ok();
        let (head, body) = response.split_once("\r\n\r\n").unwrap();
        Answer { status: head[9..12].parse().unwrap(), head: head.into(), body: body.into() }
    }

    fn ask(&self, cookie: &str, question: &str) -> Answer {
        let (origin, cookie) = (format!("Origin: {}", self.origin()), format!("Cookie: {cookie}"));
        self.request("/ask", &[&origin, &cookie], Some(question))
    }

    /// Returns the attempt's cookie, and the path that Vault sends the browser back to.
    fn begin(&self, user: &str) -> (String, String) {
        let sent = self.request("/login", &[], None);
        let address = sent.head.lines().find_map(|line| line.strip_prefix("location: ")).unwrap();
        assert_eq!(parameters(address)["code_challenge_method"], "S256");
        let back = self.directory.authorize(user, address);
        (sent.cookie().unwrap(), back.strip_prefix(&self.origin()).unwrap().into())
    }

    /// Returns the session's cookie.
    fn sign_in(&self, user: &str) -> String {
        let (attempt, back) = self.begin(user);
        self.request(&back, &[&format!("Cookie: {attempt}")], None).cookie().unwrap()
    }
}

impl Answer {
    /// The first that it sets, as `NAME=VALUE`.
    fn cookie(&self) -> Option<String> {
        let set = self.head.lines().find_map(|line| line.strip_prefix("set-cookie: "))?;
        Some(set.split_once(';')?.0.into())
    }

    #[track_caller]
    fn json(&self) -> Value {
        assert_eq!(self.status, 200, "{self:?}");
        serde_json::from_str(&self.body).unwrap()
    }
}

fn add_lookout(project: &Project) {
    let key = project.json(&["key", "new", "lookout.key"])["key"].clone();
    let lookout = format!("[principals.lookout]\nkey = {key}\nclearance = 'SCI'\nmay = ['audit']");
    project.append("anchorite.toml", &lookout);
}
