//! `upstream pin`, which has the guest's client: certificates, proxies, revisions and names. Nothing boots.

use std::io::{self, BufRead as _, BufReader, Write as _};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::thread;

use anchorite_tests::https::{Identity, Reply, Request, Server};
use anchorite_tests::office::{Office, PUBLIC, python};
use anchorite_tests::{Background, Ran, assert_has};
use serde_json::{Value, json};

/// An HTTP proxy that joins every tunnel to one port on loopback, if it is given a login.
pub(crate) struct Proxy {
    port: u16,
    heads: Arc<Mutex<Vec<String>>>,
}

#[test]
fn a_self_signed_certificate_is_accepted_only_if_it_is_the_ca_and_names_the_server() {
    let office = Office::default();
    let named = "-addext subjectAltName=DNS:localhost";
    let own = self_signed(&office, "own", named);
    let other = self_signed(&office, "other", named);
    let bare = self_signed(&office, "bare", "-days 2");
    let misnamed = self_signed(&office, "misnamed", "-addext subjectAltName=DNS:other.invalid");
    openssl(&office, "x509 -in own.pem -signkey own.key -days -1 -out expired.pem");
    let expired =
        Identity { certificate: office.project.root.join("expired.pem"), key: own.key.clone() };
    let pin = |ca: &str, identity: &Identity| {
        office.project.write("ca.pem", office.project.read(ca));
        pin_once(&office, &Server::start(identity, listing(&["find"])).url("/"))
    };
    pin("own.pem", &own).ok();
    pin("own.pem", &other).fails(3, &["not from a CA that is trusted", "help:"]);
    pin("own.pem", &expired).fails(3, &["expired"]);
    pin("misnamed.pem", &misnamed).fails(3, &["for another name"]);
    pin("bare.pem", &bare).fails(3, &["no subjectAltName", "-addext"]);
}

#[test]
fn a_server_with_a_p384_certificate_is_reached_over_tls_12() {
    let office = Office::default();
    let identity = self_signed(&office, "ca", "-addext subjectAltName=DNS:localhost");
    let mut server = python("tests/python/upstream.py");
    server.args([&identity.certificate, &identity.key]);
    let mut server = Background::start(server);
    pin_once(&office, &format!("https://localhost:{}/mcp", server.next_json())).ok();
}

#[test]
fn the_proxy_is_used_unless_no_proxy_lists_the_server_and_its_faults_are_named() {
    let office = Office::default();
    let server = Server::start(&office.authority.issue(), listing(&["find"]));
    let proxy = Proxy::to(server.port);
    office.declare(
        "upstreams.x",
        &server.url("/"),
        &format!("tools = {{ find = 'allow' }}\n{PUBLIC}"),
    );
    let pin = |proxy: &str, exceptions: &str| {
        let mut command = office.project.command(&["upstream", "pin", "x"]);
        command.env("https_proxy", proxy).env("NO_PROXY", exceptions).env_remove("no_proxy");
        Ran::of(command, b"")
    };
    pin(&proxy.url("a:b@"), "example.invalid, localhost:1").ok();
    assert_eq!(proxy.take().len(), 1);
    for exceptions in ["*", "a.invalid,localhost", &format!("localhost:{}", server.port)] {
        pin(&proxy.url("a:b@"), exceptions).ok();
    }
    assert!(proxy.take().is_empty());
    pin(&proxy.url(""), "").fails(3, &["wants a login"]);
    let socks = pin(&proxy.url("a:hunter2@").replace("http", "socks5"), "");
    assert!(!format!("{:?}", socks.fails(3, &["not an http:// proxy"])).contains("hunter2"));
}

#[test]
fn an_older_revision_is_offered_to_a_server_that_refuses_the_newest() {
    let office = Office::default();
    let pin = |speaks: &'static str, insists: bool| {
        let server = Server::start(&office.authority.issue(), move |request, reply| {
            let offer = request.json()["params"]["protocolVersion"].take();
            if request.headers.get("mcp-protocol-version").is_some_and(|it| it == speaks) {
                listing(&["find"])(request, reply);
            } else if offer == speaks || (offer.is_string() && !insists) {
                reply.json(&json!({ "result": { "protocolVersion": speaks } }));
            } else {
                reply.json(&json!({ "error": { "message": "Unsupported protocol version" } }));
            }
        });
        pin_once(&office, &server.url("/"))
    };
    pin("2025-03-26", true).ok();
    pin("2031-01-01", false).fails(3, &["revision 2031-01-01"]);
}

#[test]
fn tools_get_names_that_editors_take_and_keep_them_whatever_comes_later() {
    let office = Office::default();
    let long = "long".repeat(20);
    let crowd = Vec::from_iter((0..3000).map(|n| format!("other{n}")));
    let mut names = vec!["a.b", "a/b", "a_b", "c d", "c.d", "old.one", &long];
    names.extend(crowd.iter().map(String::as_str));
    let server = Server::start(&office.authority.issue(), listing(&names));
    office.declare("upstreams.x", &server.url("/"), &format!("tools = {{ }}\n{PUBLIC}"));
    let pin = |more: &[&str]| {
        let tools = Vec::from_iter(more.iter().map(|name| format!("'{name}' = 'allow', ")));
        office.project.edit(
            "anchorite.toml",
            "tools = { ",
            &format!("tools = {{ {}", tools.concat()),
        );
        let pinned = office.project.json(&["upstream", "pin", "x"]);
        let name = |tool: &Value, field| tool[field].as_str().unwrap().to_owned();
        let tools = pinned["tools"].as_array().unwrap().iter();
        Value::from_iter(tools.map(|tool| (name(tool, "name"), name(tool, "local_name"))))
    };
    // A file of version 1 gives each tool its plain name.
    assert_eq!(pin(&["old.one"])["old.one"], "x_old_one");
    office.project.edit("upstreams/x.json", r#""name": "x_old_one","#, "");
    office.project.edit("upstreams/x.json", r#""version": 2"#, r#""version": 1"#);
    assert_eq!(pin(&["c.d"]), json!({ "old.one": "x_old.one", "c.d": "x_c_d" }));

    let all = pin(&["a.b", "a/b", "a_b", "c d", &long]);
    assert_eq!((&all["a_b"], &all["c.d"]), (&json!("x_a_b"), &json!("x_c_d")));
    for (name, start) in
        [("a.b", "x_a_b_"), ("a/b", "x_a_b_"), ("c d", "x_c_d_"), (&long, "x_long")]
    {
        assert_has(all[name].as_str().unwrap(), &[start]);
    }
    office.project.anchorite(&["build"]).ok();
}

impl Proxy {
    pub(crate) fn to(target: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self { port: listener.local_addr().unwrap().port(), heads: Arc::default() };
        let heads = proxy.heads.clone();
        thread::spawn(move || {
            for mut client in listener.incoming().flatten() {
                let lines = BufReader::new(&client).lines().map_while(Result::ok);
                let head = Vec::from_iter(lines.take_while(|line| !line.is_empty())).join("\n");
                let status = if head.contains("Proxy-Authorization") { 200 } else { 407 };
                heads.lock().unwrap().push(head);
                _ = client
                    .write_all(format!("HTTP/1.0 {status} Test\r\nVia: a\r\n\r\n").as_bytes());
                let server = TcpStream::connect(("127.0.0.1", target)).unwrap();
                let back = (server.try_clone().unwrap(), client.try_clone().unwrap());
                for (mut from, mut to) in [(client, server), back] {
                    thread::spawn(move || {
                        _ = io::copy(&mut from, &mut to);
                        _ = to.shutdown(Shutdown::Write);
                    });
                }
            }
        });
        proxy
    }

    pub(crate) fn url(&self, login: &str) -> String {
        format!("http://{login}127.0.0.1:{}", self.port)
    }

    /// The requests that have come since the last time.
    pub(crate) fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.heads.lock().unwrap())
    }
}

/// Pins the tool `find` of the server at `url`, and takes the server out of the project again.
fn pin_once(office: &Office, url: &str) -> Ran {
    let before = office.project.read("anchorite.toml");
    office.declare("upstreams.x", url, &format!("tools = {{ find = 'allow' }}\n{PUBLIC}"));
    let ran = office.project.anchorite(&["upstream", "pin", "x"]);
    office.project.write("anchorite.toml", before);
    ran
}

fn listing(names: &[&str]) -> impl Fn(&Request, &mut Reply) + use<> {
    let tools = Value::from_iter(names.iter().map(|name| json!({ "name": name })));
    move |request, reply| {
        reply.json(&json!({ "id": request.json()["id"], "result": { "tools": tools } }));
    }
}

/// What `openssl req -x509` makes, with a P-384 key.
fn self_signed(office: &Office, name: &str, more: &str) -> Identity {
    let key = "-newkey ec -pkeyopt ec_paramgen_curve:P-384 -nodes -subj /CN=localhost";
    openssl(office, &format!("req -x509 {key} -keyout {name}.key -out {name}.pem {more}"));
    let file = |extension| office.project.root.join(format!("{name}.{extension}"));
    Identity { certificate: file("pem"), key: file("key") }
}

fn openssl(office: &Office, arguments: &str) {
    let mut openssl = Command::new("openssl");
    openssl.args(arguments.split(' ')).current_dir(&office.project.root);
    Ran::of(openssl, b"").ok();
}
