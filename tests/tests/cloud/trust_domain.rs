//! The disk in a trust domain on Google Cloud, as the platform model plays it.

use std::env;
use std::process::Command;

use anchorite_gvnic_model::{Card, Format, Settings};
use anchorite_model::Trick;
use anchorite_tests::cloud::{BROKER_NAME, CloudNetwork, DiskVm, qemu_named};
use anchorite_tests::tee::{Host, INSTANCE, PINS, ROOT};
use anchorite_tests::{Background, Project, Ran, assert_has};
use anchorite_wire::policy::Tee;
use serde_json::json;
use tempfile::TempDir;

const TARGET: [&str; 4] = ["--tee", "tdx", "--cloud", "gcp"];

#[test]
fn the_disk_attests_and_serves_and_one_with_a_changed_tool_is_refused() {
    let cloud = Cloud::start();
    let project = &cloud.host.project;
    let mut vm = DiskVm::start(cloud.model(&[]));
    vm.until_serving();
    let verify = cloud.anchorite(&["verify", "--json"], PINS);
    let verdict = verify.json();
    assert_eq!(
        json!([verdict["attested"], verdict["tee"], verdict["instance"]]),
        json!([true, "tdx", INSTANCE]),
        "{verify:#?}"
    );
    cloud.anchorite(&["cell", "new", "agent", "--out", "agent.json"], PINS).ok();
    let echo = ["call", "echo", r#"{"text": "hello"}"#, "--cell", "agent.json"];
    assert_eq!(cloud.anchorite(&echo, PINS).ok().trim(), "hello");
    let export = cloud.anchorite(&["audit", "export"], PINS).ok();
    let audit = cloud.host.command(&["audit", "verify", "-", "--pins", PINS]);
    let verdict = Ran::of(audit, export.as_bytes()).ok();
    assert_has(&verdict, &["Google's firmware is trusted here", "That is the broker's word"]);
    assert_eq!(cloud.network.services().faults, [""; 0]);
    drop(vm);

    project.write("reviewed.json", project.read(PINS));
    let mut tool = std::fs::read(project.root.join("tools/echo.wasm")).unwrap();
    // A custom section, which changes nothing that the tool does.
    tool.extend([0, 2, 1, b'x']);
    project.write("tools/echo.wasm", tool);
    project.anchorite(&["tool", "sign", "echo"]).ok();
    let mut vm = DiskVm::start(cloud.model(&[]));
    assert_has(&vm.until_stopped(), &["the broker refuses this VM", "RTMR1"]);
    assert_has(&vm.finish().err, &["model: the guest asked to be terminated"]);

    // An owner who accepts the change does not accept it for the clients. This boot also has what
    // a closed firmware may do: a failed attempt to leave it, unaccepted RAM and five-level paging.
    measure(&cloud.host);
    let awkward = [Trick::StaleMemoryMap, Trick::HighMemory, Trick::FiveLevelPaging];
    let mut vm = DiskVm::start(cloud.model(&awkward));
    assert_has(&vm.until_serving().join("\n"), &["accepting 32 MiB of memory"]);
    cloud.anchorite(&echo, "reviewed.json").fails(1, &["RTMR1"]);
    cloud.anchorite(&echo, PINS).ok();
}

#[test]
fn the_kernel_leaves_the_parked_vcpus_memory_alone_where_the_map_calls_it_free() {
    // The disk as `build` writes it has no hints, so a guest that starts well stops for lack of them.
    let host = Host::new(Project::starter(), Tee::Tdx);
    let built = host.project.json(&[&["build"][..], &TARGET].concat());
    let network = CloudNetwork::start();
    let model = host.uploaded(built["disk"].as_str().unwrap(), &network, &[Trick::ParkedMemory]);
    assert_has(&DiskVm::start(model).until_stopped(), &["no hints name a broker"]);
}

/// The model ends a guest that reads a file there, before it can say anything. It also calls the event
/// log cut short, so a guest that went on to copy that would give another reason.
#[test]
fn the_kernel_stops_and_reads_no_hints_if_it_was_loaded_into_the_parked_vcpus_memory() {
    let host = Host::new(Project::starter(), Tee::Tdx);
    let mut vm = DiskVm::start(host.without_card(write_disk(&host), &[Trick::MisplacedImage]));
    assert_has(&vm.until_stopped(), &["memory that other vCPUs use"]);
    assert_has(&vm.finish().err, &["model: the guest asked to be terminated"]);
}

#[test]
fn a_trust_domain_with_a_gvnic_attests_and_serves() {
    serves_through_a_gvnic(Format::DqoRda, &[]);
}

#[test]
fn the_host_of_our_own_firmware_cannot_reach_the_gvnic_driver() {
    let host = Host::new(Project::starter(), Tee::Tdx);
    let image = host.build()["image"].take();
    let network = CloudNetwork::start();
    let mut model = host.trust_domain(1, &[]);
    model.args(["-kernel", image.as_str().unwrap()]);
    let (card, _sockets) = plug_gvnic(&mut model, &network, Format::DqoRda);
    assert_has(&DiskVm::start(model).until_stopped(), &["has no virtio network card"]);
    assert_eq!(card.report().memory_span, 0);
}

#[test]
fn further_vcpus_are_refused_where_no_providers_firmware_has_parked_them() {
    let host = Host::new(Project::starter(), Tee::Tdx);
    let image = host.build()["image"].take();
    let mut model = host.trust_domain(4, &[Trick::StandIn]);
    model.args(["-kernel", image.as_str().unwrap()]);
    assert_has(&DiskVm::start(model).until_stopped(), &["must have one vCPU"]);
}

mod more_cards {
    use super::*;

    #[test]
    #[ignore = "slow"]
    fn slow_a_trust_domain_also_serves_through_the_older_format_and_a_card_that_is_passed_through()
    {
        serves_through_a_gvnic(Format::GqiQpl, &[]);
        serves_through_a_gvnic(Format::DqoRda, &[Trick::PassedThrough]);
    }
}

fn serves_through_a_gvnic(format: Format, tricks: &[Trick]) {
    let cloud = Cloud::start();
    let mut model = cloud.host.without_card(write_disk(&cloud.host), tricks);
    let (card, _sockets) = plug_gvnic(&mut model, &cloud.network, format);
    let mut vm = DiskVm::start(model);
    vm.until_serving();
    cloud.anchorite(&["cell", "new", "agent", "--out", "agent.json"], PINS).ok();
    let text = "0123456789".repeat(5000);
    let arguments = json!({ "text": text }).to_string();
    let echoed = cloud.anchorite(&["call", "echo", &arguments, "--cell", "agent.json"], PINS).ok();
    assert!(echoed.trim() == text);
    // The card has been given no more than the shared pool.
    let report = card.report();
    assert!(report.violations.is_empty() && report.memory_span <= 4 << 20, "{report:?}");
}

/// Has the model run a QEMU with vfio-user, and gives that a gVNIC on `network`.
fn plug_gvnic(model: &mut Command, network: &CloudNetwork, format: Format) -> (Card, TempDir) {
    let sockets = TempDir::new().unwrap();
    let settings = Settings { format, entries: 1024, tricks: Vec::new() };
    let card = Card::start(sockets.path(), settings).unwrap();
    let newer = qemu_named("qemu").parent().unwrap().to_owned();
    let usual = env::var_os("PATH").unwrap();
    model
        .env("PATH", env::join_paths([newer].into_iter().chain(env::split_paths(&usual))).unwrap());
    model.args(network.cable()).args(card.qemu_arguments("cable"));
    (card, sockets)
}

/// A project that is pinned for Google Cloud, with its broker on a cloud's network.
struct Cloud {
    host: Host,
    network: CloudNetwork,
    _broker: Background,
}

impl Cloud {
    fn start() -> Self {
        let host = Host::of_google(Project::starter());
        measure(&host);
        host.anchorite(&["broker", "init"]).ok();
        host.anchorite(&["instance", "add", INSTANCE]).ok();
        let listen = ["broker", "--pins", PINS, "--listen", "127.0.0.1:0", "--json"];
        let mut broker = Background::start(host.command(&listen));
        let listening = broker.next_json();
        let port = listening["url"].as_str().and_then(|url| url.rsplit(':').next()?.parse().ok());
        let network = CloudNetwork::start();
        network.add_server(BROKER_NAME, 7443, port.unwrap_or_else(|| panic!("{listening}")));
        Self { host, network, _broker: broker }
    }

    /// The model, on the disk that a user would upload for the project as it is now.
    fn model(&self, tricks: &[Trick]) -> Command {
        self.host.uploaded(write_disk(&self.host), &self.network, tricks)
    }

    fn anchorite(&self, arguments: &[&str], pins: &str) -> Ran {
        let url = self.network.url();
        self.host.anchorite(&[arguments, &["--url", &url, "--pins", pins]].concat())
    }
}

/// Builds the project, and returns the archive of a disk whose hints name the broker.
fn write_disk(host: &Host) -> &'static str {
    const ARCHIVE: &str = "upload.tar.gz";
    let built = host.project.json(&[&["build"][..], &TARGET].concat());
    let broker = format!("tls://{BROKER_NAME}:7443");
    let hints = ["--broker", &broker, "--instance", INSTANCE, "--out", ARCHIVE];
    host.project.json(&[&["disk", built["layout"].as_str().unwrap()][..], &hints].concat());
    ARCHIVE
}

fn measure(host: &Host) {
    let pinning = ["--root", ROOT, "--instance", INSTANCE, "--add-to", PINS];
    host.project.json(&[&["measure"][..], &TARGET, &pinning].concat());
}
