//! The release image through the commands that a user types, with the model as `nitro-cli`.

use std::io::{Read as _, Write as _};
use std::net::TcpStream;
use std::process::Command;
use std::time::{Duration, Instant};

use anchorite_model::enclave::{Lie, Settings};
use anchorite_tests::https::Server;
use anchorite_tests::office::{Office, PUBLIC};
use anchorite_tests::tee::{Deployment, INSTANCE, PINS};
use anchorite_tests::{
    Background, PATIENCE, Ran, Signal, assert_has, eventually, is_alive, signal,
};
use anchorite_wire::policy::Tee;
use serde_json::{Value, json};

use crate::parent::{Parent, honest};

/// A `launch` that is serving.
struct Launched {
    launch: Background,
    serving: Value,
    /// The process that holds the enclave.
    pid: u32,
}

fn launch_command(deployment: &Deployment, parent: &Parent, more: &[&str]) -> Command {
    let mut command = parent.prepare(deployment.launch_command(&[]));
    command.args(more);
    command
}

impl Launched {
    #[track_caller]
    fn on(deployment: &Deployment, parent: &Parent) -> Self {
        let mut launch =
            Background::start(launch_command(deployment, parent, &["--metrics", "127.0.0.1:0"]));
        let serving = launch.next_json();
        let pid = serving["enclave_pid"].as_u64();
        let pid = pid.unwrap_or_else(|| panic!("{serving}\n{}", parent.output()));
        Self { launch, serving, pid: pid.try_into().unwrap() }
    }

    fn url(&self) -> &str {
        self.serving["url"].as_str().unwrap()
    }

    /// A command that connects to the enclave.
    fn anchorite(&self, deployment: &Deployment, arguments: &[&str]) -> Ran {
        deployment.host.anchorite(&[arguments, &["--url", self.url(), "--pins", PINS]].concat())
    }

    /// Sends `request` to the address in this member of `launch`'s output, and reads to the end.
    fn ask(&self, member: &str, request: &str) -> Vec<u8> {
        let (_, address) = self.serving[member].as_str().unwrap().split_once("://").unwrap();
        let mut stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        let mut reply = Vec::new();
        // The guest may end a connection that it does not understand by a reset.
        _ = stream.read_to_end(&mut reply);
        reply
    }

    #[track_caller]
    fn wait_for_the_enclave_to_end(pid: u32) {
        eventually("the enclave ends", || (!is_alive(pid)).then_some(()));
    }
}

#[test]
fn the_enclave_attests_serves_and_is_terminated_with_launch() {
    let deployment = Deployment::starter(Tee::Nitro);
    let host = &deployment.host;
    let parent = Parent::new(honest());
    let enclave = Launched::on(&deployment, &parent);
    let verdict = enclave.anchorite(&deployment, &["verify", "--json"]).json();
    assert_eq!(
        json!([verdict["attested"], verdict["tee"], verdict["instance"], verdict["release"]]),
        json!([true, "nitro", INSTANCE, enclave.serving["digest"]]),
        "{verdict:#}"
    );

    enclave.anchorite(&deployment, &["cell", "new", "agent", "--out", "cell.json"]).ok();
    // The large text is several times the credit of either end.
    let mut random = fastrand::Rng::with_seed(1);
    for text in ["hello".into(), String::from_iter((0..900_000).map(|_| random.lowercase()))] {
        let call = host.command(&["call", "echo", "-", "--cell", "cell.json"]);
        let echoed = Ran::of(call, json!({ "text": text }).to_string().as_bytes()).ok();
        assert!(echoed.trim_end() == text);
    }
    let export = enclave.anchorite(&deployment, &["audit", "export"]).ok();
    Ran::of(host.command(&["audit", "verify", "-", "--pins", PINS]), export.as_bytes()).ok();
    let metrics = enclave.ask("metrics", "GET /metrics HTTP/1.0\r\n\r\n");
    assert_has(&String::from_utf8(metrics).unwrap(), &["anchorite_healthy 1", r#"tee="nitro""#]);

    // An idle guest sleeps for up to a second, unless the device's interrupt wakes it.
    let mut waits = Vec::from_iter((0..15).map(|_| {
        std::thread::sleep(Duration::from_millis(20));
        let start = Instant::now();
        enclave.ask("url", "this is not TLS\r\n");
        start.elapsed()
    }));
    waits.sort();
    assert!(waits[7] < Duration::from_millis(500), "{waits:?}");

    signal(enclave.launch.pid(), Signal::TERM);
    enclave.launch.finish().ok();
    let id = enclave.serving["enclave_id"].as_str().unwrap();
    assert_has(&parent.output(), &[&format!("terminated {id}")]);
    Launched::wait_for_the_enclave_to_end(enclave.pid);
}

#[test]
fn the_enclave_reaches_its_destinations_through_the_parent() {
    let office = Office::default();
    let server = Server::start(&office.authority.issue(), |_, reply| reply.json(&json!("posted")));
    let rest = format!("capability = 'publish'\n{PUBLIC}");
    office.declare("destinations.board", &server.url("/"), &rest);
    office.add_courier(&["publish=board"]);
    let deployment = Deployment::of(office.project, Tee::Nitro);
    let parent = Parent::new(honest());
    let enclave = Launched::on(&deployment, &parent);
    enclave.anchorite(&deployment, &["cell", "new", "agent", "--out", "cell.json"]).ok();
    let post = ["call", "courier", r#"{"do":"publish board","with":1}"#, "--cell", "cell.json"];
    assert_has(&deployment.host.anchorite(&post).ok(), &["posted"]);
}

#[test]
fn launch_and_its_enclave_each_end_when_the_other_is_killed() {
    let deployment = Deployment::starter(Tee::Nitro);
    let parent = Parent::new(honest());
    let enclave = Launched::on(&deployment, &parent);
    signal(enclave.launch.pid(), Signal::KILL);
    Launched::wait_for_the_enclave_to_end(enclave.pid);
    assert_has(&parent.output(), &["stopped: the parent has closed the link"]);

    let enclave = Launched::on(&deployment, &parent);
    signal(enclave.pid, Signal::KILL);
    enclave.launch.finish().fails(3, &["the enclave has ended"]);
}

#[test]
fn debug_mode_and_a_changed_tool_are_refused() {
    let mut deployment = Deployment::starter(Tee::Nitro);
    let refused = |deployment: &Deployment, settings, reason| {
        let parent = Parent::new(settings);
        let launch = Ran::of(launch_command(deployment, &parent, &[]), b"");
        launch.fails(1, &["the broker refuses this VM", reason, r#""stage":"gateway""#]);
    };
    refused(&deployment, Settings { debug: true, ..honest() }, "debug mode");

    let project = &deployment.host.project;
    let mut tool = std::fs::read(project.root.join("tools/echo.wasm")).unwrap();
    // A custom section, which changes nothing that the tool does.
    tool.extend([0, 2, 1, b'x']);
    project.write("tools/echo.wasm", tool);
    project.anchorite(&["tool", "sign", "echo"]).ok();
    deployment.layout = deployment.host.build()["layout"].as_str().unwrap().into();
    refused(&deployment, honest(), "PCR0");
}

#[test]
fn launch_says_why_an_enclave_did_not_start() {
    let deployment = Deployment::starter(Tee::Nitro);
    let launch = |settings, more: &[&str]| {
        let parent = Parent::new(settings);
        Ran::of(launch_command(&deployment, &parent, more), b"")
    };
    launch(honest(), &["--memory", "64"]).fails(2, &["too little", "MiB or more"]);
    launch(honest(), &["--memory", "8191"]).fails(3, &["E27", r#""stage":"launch""#]);
    launch(honest(), &["--print", "qemu"]).fails(2, &["leave out --print"]);
    launch(Settings { lie: Some(Lie::ShortRam), ..honest() }, &[]).fails(3, &["E36", "socat"]);
    launch(Settings { has_pit: false, ..honest() }, &[]).fails(1, &["PIT", r#""stage":"kernel""#]);

    let parent = Parent::new(honest());
    let mut command = launch_command(&deployment, &parent, &[]);
    command.env("ANCHORITE_NITRO_CLI", "/no/such/program");
    Ran::of(command, b"").fails(3, &["ANCHORITE_NITRO_CLI", "dnf install"]);
}

mod large {
    use anchorite_tests::Project;
    use anchorite_tests::cloud::enlarge_tools;

    use super::*;

    #[test]
    #[ignore = "slow"]
    fn slow_an_enclave_serves_tools_of_110_mib_that_hold_a_kernels_mark() {
        let project = Project::starter();
        enlarge_tools(&project);
        let deployment = Deployment::of(project, Tee::Nitro);
        assert!(
            std::fs::metadata(deployment.host.build()["eif"].as_str().unwrap()).unwrap().len()
                > 110 << 20
        );
        let parent = Parent::new(honest());
        let enclave = Launched::on(&deployment, &parent);
        enclave.anchorite(&deployment, &["cell", "new", "agent", "--out", "cell.json"]).ok();
        let echo = ["call", "echo", r#"{"text": "hello"}"#, "--cell", "cell.json"];
        assert_eq!(deployment.host.anchorite(&echo).ok().trim(), "hello");
    }
}
