//! A project with the examples as its tools, booted on a network that leads only to the test's server.

use std::cell::RefCell;
use std::path::PathBuf;

use anchorite_tests::cloud::{BROKER_NAME, TestCloud, disk_qemu};
use anchorite_tests::https::{Request, Server};
use anchorite_tests::office::{Office, PUBLIC, SECRET};
use anchorite_tests::{Background, Ran, assert_has, eventually};
use serde_json::{Value, json};

use super::web::{DESTINATIONS, serve};

/// Each tool's name, its example, and its grants.
const EXAMPLES: [(&str, &str, &[&str]); 7] = [
    ("py", "eval-py", &[]),
    ("time", "time-server-js", &[]),
    ("weather", "get-weather-js", &["net.egress=weather", "fs.read=config"]),
    ("meteo", "get-open-meteo-weather-js", &["net.egress=places,forecasts"]),
    ("github", "github-js", &["net.egress=github", "fs.read=config"]),
    ("fetch", "fetch-rs", &["net.egress=site"]),
    ("context7", "context7-rs", &["net.egress=context7"]),
];

const CONFIG: [(&str, &str); 2] =
    [("OPENWEATHER_API_KEY", "weather-key"), ("GITHUB_TOKEN", "unused")];

pub struct Scene<'a> {
    pub office: &'a Office,
    server: Server,
    seen: RefCell<Vec<Request>>,
}

impl Scene<'_> {
    /// Boots, runs `test`, and checks that the log shows just the requests that the server got.
    pub fn run(test: impl FnOnce(&Scene)) {
        let office = office();
        let project = &office.project;
        let names = DESTINATIONS.map(|(_, host, _)| format!("DNS:{host}")).join(",");
        let server = Server::start(&office.authority.issue_for(&names, 2), serve);
        Ran::of(project.command(&["secret", "set", "key", "--test"]), SECRET.as_bytes()).ok();
        let cloud = TestCloud::start(project);
        for (_, host, _) in DESTINATIONS {
            cloud.network.add_server(host, 443, server.port);
        }
        let disk = cloud.disk(Some(&cloud.hints()));
        let mut qemu = disk_qemu(&anchorite_launcher::find_qemu().unwrap(), "q35", &disk);
        // Parked vCPUs spin under emulation, and would slow a boot that compiles five interpreters.
        qemu.args(cloud.network.virtio_card()).args(["-m", "3G", "-smp", "1"]);
        let _vm = cloud.boot(qemu);
        for (key, value) in CONFIG {
            project.anchorite(&["data", "put", "config", key, value]).ok();
        }
        project.anchorite(&["cell", "new", "agent"]).ok();

        let scene = Scene { office: &office, server, seen: RefCell::default() };
        test(&scene);
        scene.check_log();
        let is_known = |name: &String| name == BROKER_NAME || names.contains(name.as_str());
        let queries = cloud.network.services().queries.clone();
        assert!(queries.iter().all(is_known), "{queries:?}");
    }

    /// Calls a tool, which must make just these `requests`. Each waits for an approver.
    #[track_caller]
    pub fn call(&self, tool: &str, arguments: Value, requests: &[&str]) -> Ran {
        let arguments = arguments.to_string();
        let call = self.office.project.start(&["call", tool, &arguments, "--cell", "agent"]);
        let call = requests.iter().fold(call, |call, request| self.approve(call, request));
        let ran = call.finish();
        let seen = self.server.take();
        let line = |it: &Request| format!("{} {}{}", it.method, it.headers["host"], it.target);
        assert_eq!(Vec::from_iter(seen.iter().map(line)), requests, "{ran:#?}");
        self.seen.borrow_mut().extend(seen);
        ran
    }

    pub fn last_request(&self) -> Request {
        self.seen.borrow().last().unwrap().clone()
    }

    #[track_caller]
    fn approve(&self, mut call: Background, request: &str) -> Background {
        let is_waiting = || self.office.project.json(&["approvals"])["approvals"] != json!([]);
        eventually("the call waits or ends", || (is_waiting() || !call.is_running()).then_some(()));
        assert!(call.is_running(), "no {request}: {:#?}", call.finish());
        let target = &request[request.find('/').unwrap()..];
        assert_has(&self.office.decide("approve").to_string(), &[target]);
        call
    }

    fn check_log(&self) {
        let seen = self.seen.borrow();
        let destination = |request: &Request| {
            DESTINATIONS.iter().find(|(_, host, _)| *host == request.headers["host"]).unwrap().0
        };
        let mut effects = self.office.events("effect");
        effects.retain(|effect| effect["op"] == "fetch" && effect["verdict"] == "admitted");
        assert_eq!(
            Vec::from_iter(effects.iter().map(|effect| effect["target"].as_str().unwrap())),
            Vec::from_iter(seen.iter().map(destination))
        );
        let outcomes = self.office.events("outcome");
        let answered = outcomes.iter().filter(|it| it["outcome"] == "answered");
        assert_eq!(answered.count(), seen.len(), "{outcomes:?}");
    }
}

fn office() -> Office {
    let folder = std::env::var_os("ANCHORITE_WASSETTE").filter(|folder| !folder.is_empty());
    let folder = PathBuf::from(folder.expect("set ANCHORITE_WASSETTE to the folder of components"));
    let office = Office::default();
    office.project.append("anchorite.toml", "[collections.config]\nlabel = 'PUBLIC'\nsize_mib = 1");
    for (name, host, rest) in DESTINATIONS {
        let rest = format!("capability = 'net.egress'\n{PUBLIC}{rest}");
        office.declare(&format!("destinations.{name}"), &format!("https://{host}"), &rest);
    }
    for (name, example, grants) in EXAMPLES {
        let mut add = office.project.command(&["tool", "add", name]);
        add.arg(std::path::absolute(folder.join(format!("{example}.wasm"))).unwrap());
        add.args(grants.iter().flat_map(|grant| ["--allow", grant]));
        Ran::of(add, b"").ok();
    }
    office
}
