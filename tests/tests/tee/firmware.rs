//! The real firmware under the model, from its reset vector, against a host that lies to it.

use std::fs;
use std::ops::Range;
use std::process::Command;

use anchorite_measurement::digest::sha384;
use anchorite_measurement::launch::MAX_MEMORY_MIB;
use anchorite_measurement::predict::td_hob;
use anchorite_model::{HOB_VARIABLE, TdxFirmware, Trick};
use anchorite_tests::tee::{Deployment, Host, Launched};
use anchorite_tests::{Project, Ran, assert_has};
use anchorite_wire::policy::Tee;

use crate::rules::{model_command, run_model};
use crate::{echo, on_both};

on_both!(
    the_firmware_copes_with_an_awkward_host,
    the_firmware_takes_small_pages_as_kvm_gives_them,
    a_host_that_lies_to_the_firmware_gets_no_kernel_started,
);

const HALTED: &str = "anchorite: stopped: the firmware halted, since";
/// What the firmware's debug log says last, if all goes well.
const HANDED_OVER: &str = "firmware: starting the kernel";
const DEBUG_LOG: [&str; 4] =
    ["-chardev", "file,id=log,path=log", "-device", "isa-debugcon,chardev=log,iobase=0x402"];

/// The RAM that [`run_model`] gives.
const RAM: u64 = 384 << 20;

fn the_firmware_copes_with_an_awkward_host(tee: Tee) {
    let deployment = Deployment::starter(tee);
    let tricks = [Trick::Early, Trick::PartialSharing, Trick::HighMemory, Trick::EndlessBridges];
    let vm = deployment.launch(&tricks);
    let verified = deployment.anchorite(&vm, &["verify"]).ok();
    assert_eq!(verified.contains("QEMU's for 2080 MiB"), tee == Tee::Tdx, "{verified}");
    let cell = deployment.new_cell(&vm, "agent");
    assert_has(&echo(&deployment, &cell, "awkward", &[]).ok(), &["awkward"]);
}

fn the_firmware_takes_small_pages_as_kvm_gives_them(tee: Tee) {
    let deployment = Deployment::starter(tee);
    let mut launch = deployment.launch_command(&[Trick::SmallPages]);
    launch.args(["--memory", "160"]);
    deployment.anchorite(&Launched::of(launch), &["verify"]).ok();
}

fn a_host_that_lies_to_the_firmware_gets_no_kernel_started(tee: Tee) {
    let host = Host::new(Project::starter(), tee);
    let image = host.build()["image"].take();
    let mut lies = vec![
        (Trick::Resume, "waking from sleep"),
        (Trick::ForgedNmi, "CPU shut down"),
        (Trick::ForgedException, "CPU shut down"),
    ];
    lies.extend(match tee {
        Tee::Snp => vec![
            (Trick::RamOverDevices, "the host claims RAM where devices belong"),
            (Trick::TooMuchRam, "256 GiB"),
            (Trick::ChangedKernel, "does not match the hash table"),
            (Trick::OldProtocol, "reason 0:1"),
            (Trick::FalseSharing, "reason 0:0"),
        ],
        _ => vec![(Trick::FalseSharing, "would not change the state of a page")],
    });
    for (trick, reason) in lies {
        run_model(&host, image.as_str().unwrap(), &[Trick::Early, trick], &DEBUG_LOG)
            .fails(0, &[reason]);
        let log = host.project.read("log");
        // The same firmware has run once already, to start the hypervisor.
        assert_eq!(log.matches(HANDED_OVER).count(), 1, "{trick:?}: {log}");
    }
    run_model(&host, image.as_str().unwrap(), &[], &DEBUG_LOG);
    assert_eq!(host.project.read("log").matches(HANDED_OVER).count(), 2);
}

#[test]
fn the_tdx_firmware_measures_a_kernel_that_the_host_changed() {
    let deployment = Deployment::starter(Tee::Tdx);
    Ran::of(deployment.launch_command(&[Trick::ChangedKernel]), b"")
        .fails(1, &["the broker refuses this VM", "RTMR1"]);
}

/// The model runs only the first vCPU, so this shows nothing of where the others wait.
#[test]
fn the_tdx_firmware_halts_if_there_are_several_vcpus() {
    let host = Host::new(Project::starter(), Tee::Tdx);
    let image = host.build()["image"].take();
    let honest = model_command(&host, image.as_str().unwrap(), &[], &DEBUG_LOG);
    let arguments = Vec::from_iter(honest.get_args());
    let count = arguments.iter().position(|&it| it == "-smp").unwrap() + 1;
    let mut several = Command::new(honest.get_program());
    several.args(&arguments[..count]).arg("2").args(&arguments[count + 1..]);
    several.current_dir(&host.project.root);
    Ran::of(host.prepare(several, &[]), b"")
        .fails(0, &[HALTED, "a trust domain must have one vCPU", "asked to be terminated"]);
    // The kernel would refuse in like words, but only the hypervisor has been started.
    assert_eq!(host.project.read("log").matches(HANDED_OVER).count(), 1);
}

#[test]
fn the_tdx_firmware_takes_only_qemus_memory_map() {
    const NOT_QEMUS: &str = "is not one that QEMU makes";
    let host = Host::new(Project::starter(), Tee::Tdx);
    let image = host.build()["image"].take();
    let firmware = tdx_firmware(&host);
    let boot = |hob: &[u8]| {
        host.project.write("hob", hob);
        let mut command = model_command(&host, image.as_str().unwrap(), &[], &[]);
        command.env(HOB_VARIABLE, "hob");
        Ran::of(command, b"")
    };
    let honest = firmware.hob(&firmware.ranges(RAM, 0));
    assert!(!boot(&honest).out.contains(HALTED));

    let mut cases = Vec::from_iter(hostile_hobs(&firmware).map(|hob| (hob, NOT_QEMUS)));
    for (low, high, reason) in [
        (0xF000_0000, 0, "where devices belong"),
        (16 << 20, 0, "32 MiB"),
        (2 << 30, 255 << 30, "256 GiB"),
    ] {
        cases.push((firmware.hob(&firmware.ranges(low, high)), reason));
    }
    // One bit of each field, or of a few of them.
    let mut fields = Vec::from_iter((0..honest.len()).step_by(4));
    fastrand::Rng::with_seed(14).shuffle(&mut fields);
    fields.truncate(if std::env::var_os("ANCHORITE_FULL").is_some() { usize::MAX } else { 4 });
    for offset in fields {
        let mut hob = honest.clone();
        hob[offset] ^= 1;
        cases.push((hob, HALTED));
    }
    for (hob, reason) in cases {
        boot(&hob).fails(0, &[HALTED, reason, "asked to be terminated"]);
    }
}

/// The stand-in takes any memory map, as a firmware with a fault would.
#[test]
fn the_broker_refuses_a_memory_map_that_qemu_does_not_make() {
    let deployment = Deployment::starter(Tee::Tdx);
    let firmware = tdx_firmware(&deployment.host);
    deployment.host.project.write("hob", hostile_hobs(&firmware).next().unwrap());
    let mut launch = deployment.launch_command(&[Trick::StandIn]);
    launch.env(HOB_VARIABLE, "hob");
    Ran::of(launch, b"").fails(1, &["the broker refuses this VM", "QEMU does not make"]);
}

#[test]
fn the_verifier_finds_the_size_of_ram_in_qemus_memory_maps_and_in_no_other() {
    let firmware = tdx_firmware(&Host::new(Project::starter(), Tee::Tdx));
    assert_eq!(firmware.added, td_hob::ADDED);
    let size = |hob: Vec<u8>| td_hob::ram_mib(sha384(&[&hob[..hob.len() - 8]]));
    let mut random = fastrand::Rng::with_seed(14);
    let sizes = [32, 2815, 2816, MAX_MEMORY_MIB];
    for mib in sizes.into_iter().chain((0..8).map(|_| random.u64(32..16_000))) {
        let low = if mib < 2816 { mib } else { 2048 };
        assert_eq!(size(firmware.hob(&firmware.ranges(low << 20, (mib - low) << 20))), Some(mib));
    }
    hostile_hobs(&firmware).for_each(|hob| assert_eq!(size(hob), None));
}

fn tdx_firmware(host: &Host) -> TdxFirmware {
    let path = host.project.json(&["firmware", "build"])["tdx"].take();
    TdxFirmware::load(&fs::read(path.as_str().unwrap()).unwrap()).unwrap()
}

/// Memory maps that differ from QEMU's. Accepting a page zeroes it, so the first two erase firmware.
fn hostile_hobs(firmware: &TdxFirmware) -> impl Iterator<Item = Vec<u8>> {
    type Ranges = Vec<(Range<u64>, bool)>;
    let changes: [fn(&mut Ranges); 6] = [
        |ranges| ranges.insert(0, (0xFFFF_0000..0xFFFF_1000, false)),
        |ranges| ranges[6].1 = false,
        |ranges| ranges[7].1 = true,
        |ranges| ranges.push(ranges[7].clone()),
        |ranges| ranges[7].0.end += 4096,
        |ranges| ranges.push((1 << 32..5 << 30, false)),
    ];
    changes.into_iter().map(|change| {
        let mut ranges = firmware.ranges(RAM, 0);
        change(&mut ranges);
        firmware.hob(&ranges)
    })
}
