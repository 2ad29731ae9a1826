//! The disk on the distribution's OVMF, with four vCPUs and no launcher.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::process::Command;

use anchorite_tests::cloud::services::{GUEST, Record};
use anchorite_tests::cloud::{BROKER_NAME, DiskVm, TestCloud, disk_qemu, enlarge_tools};
use anchorite_tests::https::Server;
use anchorite_tests::office::{Office, PUBLIC, parse};
use anchorite_tests::{Project, Signal, assert_has, eventually, signal};
use serde_json::json;

#[test]
fn on_q35_the_disk_serves_calls_and_reaches_destinations_by_name() {
    let office = Office::default();
    let names = "DNS:api.test,DNS:local.test,DNS:absent.test";
    let api = Server::start(&office.authority.issue_for(names, 2), |_, reply| {
        reply.send(200, &[], "from the API");
    });
    for name in ["api", "local", "absent"] {
        let rest = format!("capability = 'net.egress'\n{PUBLIC}");
        office.declare(&format!("destinations.{name}"), &format!("https://{name}.test"), &rest);
    }
    office.add_courier(&["net.egress=api", "net.egress=local", "net.egress=absent"]);

    let cloud = TestCloud::start(&office.project);
    let working = cloud.network.add_server("edge.cdn.test", 443, api.port);
    let closed = Ipv4Addr::new(198, 51, 100, 1);
    let loopback = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 443);
    {
        let mut services = cloud.network.services();
        services.names.extend([
            ("api.test".into(), Record::Alias("api.cdn.test".into())),
            ("api.cdn.test".into(), Record::Alias("edge.cdn.test".into())),
            ("edge.cdn.test".into(), Record::Addresses(vec![closed, working])),
            ("local.test".into(), Record::Addresses(vec![*loopback.ip()])),
        ]);
        // The network would carry this connection, so only the guest can refuse it.
        services.servers.insert(loopback, api.port);
    }
    let _vm = cloud.boot(qemu(&cloud, "q35", Some(&cloud.hints())));
    assert_echoes(&office.project);

    let fetch = |name: &str| office.send("agent", &format!("fetch {name}"), json!({ "path": "/" }));
    assert_eq!(parse(fetch("api").ok())["body"], "from the API");
    fetch("local").fails(1, &["nothing was sent", "loopback, link-local or metadata address"]);
    fetch("absent").fails(1, &["nothing was sent", "DNS has no IPv4 address"]);
    assert_eq!(api.take().len(), 1);
    assert!(!office.project.log().is_empty());

    let services = cloud.network.services();
    assert_eq!(services.queries[0], BROKER_NAME);
    assert!(services.dialled.contains(&SocketAddrV4::new(closed, 443)));
    assert!(!services.dialled.contains(&loopback));
    assert_eq!(services.faults, [""; 0]);
}

#[test]
fn on_i440fx_the_disk_serves_calls_renews_its_lease_and_switches_off_when_stopped() {
    let project = Project::starter();
    let cloud = TestCloud::start(&project);
    cloud.network.services().lease_seconds = 6;
    let edited = format!("\u{FEFF}{}\r\n", cloud.hints());
    let mut vm = cloud.boot(qemu(&cloud, "pc", Some(&edited)));
    eventually("the lease is renewed", || (cloud.network.services().renewals > 0).then_some(()));
    cloud.network.services().lease_seconds = 3600;
    assert_echoes(&project);
    assert_eq!(cloud.network.services().faults, [""; 0]);

    project.anchorite(&["instance", "stop", "test", "--test"]).ok();
    assert_has(&vm.until_stopped(), &["the broker refuses this VM"]);
    assert_switches_off(vm);
}

#[test]
fn a_disk_without_hints_says_how_to_make_one() {
    let project = Project::starter();
    let cloud = TestCloud::start(&project);
    let mut vm = DiskVm::start(qemu(&cloud, "q35", None));
    assert_has(&vm.until_stopped(), &["no hints name a broker", "`anchorite disk`"]);
    assert_switches_off(vm);
}

#[test]
fn run_boots_the_project_from_a_disk() {
    let project = Project::starter();
    let mut run = project.start(&["run", "--cloud", "gcp", "--json", "--port", "0"]);
    let serving = run.next_json();
    let pid = serving["qemu_pid"].as_u64().unwrap_or_else(|| panic!("{serving}"));
    let arguments = std::fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap();
    assert!(arguments.contains("nvme") && !arguments.contains("-kernel"), "{arguments}");
    assert_echoes(&project);
    signal(run.pid(), Signal::INT);
    assert_has(&run.finish().err, &["DHCP gave the address"]);
}

#[test]
#[ignore = "slow"]
fn slow_the_disk_serves_with_16_gib() {
    let project = Project::starter();
    let cloud = TestCloud::start(&project);
    let mut qemu = qemu(&cloud, "pc,memory-backend=ram", Some(&cloud.hints()));
    qemu.args(["-m", "16G", "-object", "memory-backend-ram,id=ram,size=16G,reserve=off"]);
    let _vm = cloud.boot(qemu);
    assert_echoes(&project);
}

#[test]
#[ignore = "slow"]
fn slow_the_disk_serves_tools_of_110_mib() {
    let project = Project::starter();
    enlarge_tools(&project);
    let cloud = TestCloud::start(&project);
    let mut qemu = qemu(&cloud, "pc", Some(&cloud.hints()));
    qemu.args(["-m", "1024"]);
    let _vm = cloud.boot(qemu);
    assert_echoes(&project);
}

#[test]
#[ignore = "slow"]
fn slow_hints_that_are_too_large_are_refused() {
    let project = Project::starter();
    let cloud = TestCloud::start(&project);
    let padded = cloud.hints() + &" ".repeat(64 << 10);
    let mut vm = DiskVm::start(qemu(&cloud, "q35", Some(&padded)));
    assert_has(&vm.until_stopped(), &["the hints are larger than 64 KiB"]);
}

#[test]
#[ignore = "slow"]
fn slow_the_console_tells_a_missing_lease_from_a_missing_broker() {
    let project = Project::starter();
    let cloud = TestCloud::start(&project);
    let names = std::mem::take(&mut cloud.network.services().names);
    let qemu = qemu(&cloud, "q35", Some(&cloud.hints()));
    let standing_still = cloud.network.services();
    let mut vm = DiskVm::start(qemu);
    assert_eq!(vm.next_line(), "waiting for an address from DHCP");
    drop(standing_still);
    assert_eq!(vm.next_line(), format!("DHCP gave the address {GUEST}"));
    assert_eq!(vm.next_line(), "waiting for the broker: DNS has no IPv4 address for its name");
    cloud.network.services().names = names;
    vm.until_serving();
}

fn qemu(cloud: &TestCloud, machine: &str, hints: Option<&str>) -> Command {
    let program = anchorite_launcher::find_qemu().unwrap();
    let mut command = disk_qemu(&program, machine, &cloud.disk(hints));
    command.args(cloud.network.virtio_card());
    command
}

/// The text fills many frames each way.
#[track_caller]
fn assert_echoes(project: &Project) {
    let text = "0123456789".repeat(5000);
    assert_eq!(project.call("agent", "echo", json!({ "text": text })).ok().trim(), text);
}

/// A reset would start the firmware again, which would print more.
#[track_caller]
fn assert_switches_off(vm: DiskVm) {
    assert_eq!(vm.finish().ok(), "");
}
