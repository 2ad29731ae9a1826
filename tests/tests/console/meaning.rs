//! In Chromium and on the command line, a decision is the one that was meant, and what is said is so.

use anchorite_tests::https::Server;
use anchorite_tests::office::{Office, PUBLIC};
use anchorite_tests::{Background, Booted, Project, Ran, assert_has};
use serde_json::json;

use crate::{add_courier_that_asks, browser, console, waiting};

/// A principal who is cleared for less than the owner, and may not read the log.
const NURSE: [&str; 2] = ["--key", ".anchorite/keys/signer.key"];

struct Scene {
    office: Office,
    server: Server,
    booted: Booted,
    calls: Vec<Background>,
}

#[test]
fn a_double_click_or_tap_does_one_thing() {
    let mut scene = Scene::new(600);
    scene.cell("agent", "CONFIDENTIAL");
    (0..7).for_each(|n| scene.post("agent", "api", &n.to_string()));
    scene.browse("clicks.js", &NURSE);
    waiting(&scene.office.project, 4);
    assert_eq!((scene.office.events("decision").len(), scene.server.take().len()), (3, 2));
    assert_eq!(scene.office.cell("agent")["status"], "active");
}

#[test]
fn a_payload_is_drawn_in_its_own_order_and_escapes_hide_nothing() {
    let mut scene = Scene::new(600);
    let persian = "به علی نمی\u{200c}دهم به رضا بده";
    let hebrew = "לא לדן\u{200b} כן לרות";
    let number = "לשלם 12\u{2060}345 לרות";
    let escaped = r#"{"a":"לא לדן\u202e כן\nלרות","b":"x\u200by\udb40\udc48\udb40\udc69"}"#;
    let many = format!("{}\n{persian}", "a\u{200b}".repeat(2001));
    let tags = r"\udb40\udc48\udb40\udc69";
    let bodies = json!([
        { "cell": "persian", "body": persian, "meant": persian, "boxes": ["U+200C"], "findings": [] },
        { "cell": "hebrew", "body": hebrew, "meant": hebrew, "boxes": ["U+200B"], "findings": [] },
        { "cell": "number", "body": number, "meant": number, "boxes": ["U+2060"], "findings": ["zero-width"] },
        {
            "cell": "escaped", "body": escaped, "meant": "לא לדן כן לרות",
            "boxes": [r"\u202e", r"\u200b", format!("{tags} (hidden: Hi)")],
            "findings": ["bidi-controls", "zero-width", "tag-characters"],
        },
        { "cell": "many", "body": many, "meant": persian, "boxes": null, "findings": ["zero-width"] },
    ]);
    for body in bodies.as_array().unwrap() {
        let [cell, body] = ["cell", "body"].map(|name| body[name].as_str().unwrap());
        scene.cell(cell, "PUBLIC");
        scene.post(cell, "api", body);
    }
    scene.office.project.write("bodies.json", bodies.to_string());
    scene.browse("order.js", &NURSE);
    assert_has(&scene.office.project.anchorite(&["approvals"]).ok(), &["(tag-characters)"]);
}

#[test]
fn the_page_says_what_came_of_an_approval_whom_it_paused_and_when_the_vm_hangs() {
    let mut scene = Scene::new(600);
    scene.four_fates();
    scene.browse("truth.js", &NURSE);
    assert_eq!(Vec::from_iter(scene.server.take().iter().map(|it| it.text())), ["fail", "fine"]);
    let status = |cell| scene.office.cell(cell)["status"].clone();
    assert_eq!(["lucky", "high"].map(status), ["paused", "active"]);
}

#[test]
fn the_commands_say_what_came_of_an_approval_and_whom_they_paused() {
    let mut scene = Scene::new(600);
    scene.four_fates();
    let project = &scene.office.project;
    let as_nurse = |words: &[&str]| project.anchorite(&[words, &NURSE].concat());
    let all = waiting(project, 4);
    for (cell, fate) in [
        ("risen", "refused"),
        ("unlucky", "failed"),
        ("stranded", "not_sent"),
        ("lucky", "answered"),
    ] {
        let id = all.iter().find(|it| it["cell"] == cell).unwrap()["id"].as_str().unwrap();
        assert_eq!(as_nurse(&["approve", id, "--json"]).json()["fate"], fate);
    }
    let _high =
        scene.office.start_sending("high", "fetch api", json!({ "method": "POST", "path": "/" }));
    waiting(project, 1);
    assert_eq!(as_nurse(&["approvals"]).ok(), "Nothing is waiting within your clearance.\n");
    let paused = as_nurse(&["cell", "pause", "--all"]).ok();
    assert!(paused.contains("Any above it go on") && !paused.contains("high"), "{paused}");
}

#[test]
fn the_page_can_be_worked_with_a_keyboard_and_on_a_small_phone() {
    let mut scene = Scene::new(600);
    scene.cell("agent", "CONFIDENTIAL");
    (0..6).for_each(|n| scene.post("agent", "api", &n.to_string()));
    let project = &scene.office.project;
    let grant = r#"echo={"text": {"const": "$customer"}}"#;
    let bound = ["--bind", "customer=4711", "--allow", grant, "--untrusted"];
    project.anchorite(&[&["cell", "new", "other"], &bound[..]].concat()).ok();
    let long = json!({ "text": "word ".repeat(8000) }).to_string();
    let _long = project.start(&["call", "echo", &long, "--cell", "other"]);
    waiting(project, 7);
    scene.cell("suspect", "CONFIDENTIAL");
    project.anchorite(&["cell", "pause", "suspect"]).ok();
    scene.browse("reach.js", &[]);
    let status = |cell| scene.office.cell(cell)["status"].clone();
    assert_eq!(["agent", "other", "suspect"].map(status), ["active", "active", "paused"]);
}

#[test]
fn the_trail_is_searched_by_date_holds_an_open_record_and_says_how_a_wait_ended() {
    let mut scene = Scene::new(600);
    scene.cell("agent", "CONFIDENTIAL");
    scene.post("agent", "api", "cut short");
    let Scene { office, booted, .. } = scene;
    booted.stop();
    let _booted = office.project.boot();
    office.project.anchorite(&["cell", "revoke", "agent"]).ok();
    let (_console, url) = console(&office.project, &[]);
    Ran::of(browser(&office.project, "trail.js", &url), b"").ok();
}

#[test]
fn a_card_counts_its_approvals_and_says_why_its_reader_may_not_add_one() {
    let mut scene = Scene::with(600, "[[approval]]\ntarget = 'api'\npeople = 2");
    scene.cell("agent", "CONFIDENTIAL");
    ["first", "second"].into_iter().for_each(|body| scene.post("agent", "api", body));
    scene.browse("quorum.js", &NURSE);
    assert_eq!(Vec::from_iter(scene.server.take().iter().map(|it| it.text())), ["first", "second"]);
}

#[test]
fn silence_is_recorded_as_a_timeout() {
    let scene = Scene::new(1);
    let request = json!({ "method": "POST", "path": "/" });
    scene.office.send("agent", "fetch api", request).fails(1, &["no approver answered"]);
    scene.browse("timeout.js", &[]);
    assert_eq!(scene.office.events("effect").pop().unwrap()["verdict"]["refused"], "timed_out");
}

#[test]
fn the_page_warns_of_a_write_that_has_no_undo() {
    let project = Project::starter();
    project.append("anchorite.toml", "[collections.small]\nlabel = \"PUBLIC\"\nsize_mib = 1\n");
    project.add_puppet(&["fs.write.rev=small"]);
    let _booted = project.boot();
    project.write("value", "x".repeat(600_000));
    let fill = |key| project.anchorite(&["data", "put", "small", key, "--file", "value"]).ok();
    fill("first");
    project.act("agent", "delete small first").ok();
    fill("k");

    let call = project.start(&["call", "puppet", r#"{"script":"put small k v"}"#]);
    let (_console, url) = console(&project, &[]);
    Ran::of(browser(&project, "no-undo.js", &url), b"").ok();
    call.finish().ok();
}

impl Scene {
    fn new(approval_seconds: u32) -> Self {
        Self::with(approval_seconds, "")
    }

    /// `tables` are added to the project file.
    fn with(approval_seconds: u32, tables: &str) -> Self {
        let office = Office::default();
        let server = Server::start(&office.authority.issue(), |request, reply| {
            reply.send(if request.text() == "fail" { 500 } else { 200 }, &[], "");
        });
        let impostor = Server::start(&office.authority.issue_for("DNS:other.test", 2), |_, _| ());
        let (project, rest) =
            (&office.project, format!("capability = 'net.egress'\nmethods = ['POST']\n{PUBLIC}"));
        office.declare("destinations.api", &server.url("/"), &rest);
        office.declare("destinations.impostor", &impostor.url("/"), &rest);
        add_courier_that_asks(&office, &["net.egress=api", "net.egress=impostor"]);
        let policy = project.read("anchorite.toml");
        let key = policy.split_once("[signers.author]\n").unwrap().1.lines().next().unwrap();
        let nurse = format!("{key}\nclearance = 'CONFIDENTIAL'\nmay = ['cells', 'approve']");
        project.write(
            "anchorite.toml",
            format!(
                "approval_seconds = {approval_seconds}\n{policy}\n[principals.nurse]\n{nurse}\n{tables}\n"
            ),
        );
        Self { booted: project.boot(), office, server, calls: Vec::new() }
    }

    fn cell(&self, name: &str, clearance: &str) {
        self.office.project.anchorite(&["cell", "new", name, "--clearance", clearance]).ok();
    }

    fn post(&mut self, cell: &str, to: &str, body: &str) {
        let request = json!({ "method": "POST", "path": "/", "body": body });
        self.calls.push(self.office.start_sending(cell, &format!("fetch {to}"), request));
        waiting(&self.office.project, self.calls.len());
    }

    fn four_fates(&mut self) {
        self.cell("high", "SCI");
        for (cell, to, body) in [
            ("risen", "api", "late"),
            ("unlucky", "api", "fail"),
            ("stranded", "impostor", "lost"),
            ("lucky", "api", "fine"),
        ] {
            self.cell(cell, "CONFIDENTIAL");
            self.post(cell, to, body);
        }
        self.office.project.call("risen", "read_record", json!({ "id": "1" })).ok();
    }

    fn browse(&self, script: &str, options: &[&str]) {
        let (_console, url) = console(&self.office.project, options);
        let mut node = browser(&self.office.project, script, &url);
        node.env("VM_PID", self.booted.qemu_pid.to_string());
        Ran::of(node, b"").ok();
    }
}
