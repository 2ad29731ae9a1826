//! The stub kernel and the boot file: each entry, place in memory and kind of device.

use std::time::{Duration, Instant};

use anchorite_model::enclave::{Entry, Placement, Settings};
use anchorite_tests::assert_has;

use crate::parent::{HINTS, Parent, honest, image};

const DONE: &str = "stopped: done [other]";

/// The self-test reads all of a policy of this `length`.
#[track_caller]
fn boots(settings: Settings, memory_mib: u32, length: u32) {
    let policy = Vec::from_iter((0..length).map(|index| (index % 251).to_le_bytes()[0]));
    let sum: u64 = policy.iter().copied().map(u64::from).sum();
    let mut parent = Parent::new(Settings { dirty_memory: true, ..settings });
    parent.memory_mib = memory_mib;
    let lines = parent.lines_of(&image(&policy), "policy");
    assert_eq!(lines, [&format!("policy {length} {sum}"), DONE]);
}

fn loading(entry: Entry, load_address: u64, ramdisks: Placement) -> Settings {
    Settings { entry, load_address, ramdisks, ..honest() }
}

/// Longer than the zeroed variables, so that the policy's two places in memory overlap.
const POLICY: u32 = 3_000_000;

#[test]
fn the_16_bit_entry_boots() {
    boots(Settings { entry: Entry::Bits16, ..honest() }, 128, POLICY);
}

#[test]
fn the_32_bit_entry_boots() {
    boots(loading(Entry::Bits32, 1 << 20, Placement::AfterKernel), 128, POLICY);
    boots(loading(Entry::Bits32, 0x123_4000, Placement::At(0xB765_4321)), 3072, POLICY);
}

#[test]
fn the_64_bit_entry_boots() {
    boots(loading(Entry::Bits64, 1 << 20, Placement::NextPage), 128, POLICY);
    boots(loading(Entry::Bits64, 16 << 20, Placement::AfterKernel), 3200, POLICY);
}

#[test]
fn the_boot_file_is_copied_to_no_place_that_the_ramdisk_has() {
    // The first place has room below it for the file, and not for its zeroed variables.
    let size = image(&vec![0; POLICY as usize]).len() as u64;
    for start in [(2 << 20) + size, 2 << 20] {
        boots(loading(Entry::Bits64, 1 << 20, Placement::At(start)), 128, POLICY);
    }
}

mod large {
    use super::*;

    #[test]
    #[ignore = "slow"]
    fn slow_the_largest_policy_boots_in_the_least_memory_that_nitro_cli_allows() {
        for settings in [honest(), Settings { entry: Entry::Bits16, ..honest() }] {
            boots(settings, 1040, 256 << 20);
        }
    }
}

#[test]
fn the_heap_and_the_timers_work() {
    let lines = Parent::new(honest()).lines_of(&image(b"policy"), "services");
    let free: u32 = lines[2].strip_prefix("free ").unwrap().parse().unwrap();
    assert!((96..128).contains(&free) && lines[3..] == [DONE], "{lines:?}");
}

#[test]
fn both_versions_of_the_devices_give_evidence_and_a_request_can_be_given_up() {
    for old_devices in [false, true] {
        let lines =
            Parent::new(Settings { old_devices, ..honest() }).lines_of(&image(b""), "reports");
        assert_has(&lines[0], &["Some(Nitro)"]);
        assert_eq!(lines[1..4], ["signed, with 0 bytes of support"; 3]);
    }
}

#[test]
fn the_clock_keeps_time_by_the_pit() {
    let parent = Parent::new(honest());
    let mut enclave = parent.link(&image(b""));
    let start = Instant::now();
    // Nobody answers DHCP, so this gives up after two seconds.
    enclave.send(HINTS, b"dial 10.0.2.2:1");
    assert_eq!(enclave.line(), "Err(TimedOut)");
    let took = start.elapsed();
    assert!((Duration::from_millis(1900)..Duration::from_secs(15)).contains(&took), "{took:?}");
}

#[test]
fn the_launcher_learns_of_a_missing_clock_and_of_a_crash() {
    let lines =
        Parent::new(Settings { has_pit: false, ..honest() }).lines_of(&image(b""), "policy");
    assert_eq!(lines, ["stopped: the enclave has neither kvmclock nor a PIT that runs [platform]"]);
    for (test, reason) in
        [("write-code", "write to read-only memory"), ("exhaust", "out of memory")]
    {
        assert_has(&Parent::new(honest()).lines_of(&image(b""), test)[0], &["stopped: ", reason]);
    }
}

#[test]
fn an_enclave_that_is_started_by_hand_says_what_it_needs() {
    let stop = Parent::new(honest()).stop_on_serial_port(&image(b""));
    assert_has(&stop, &["vsock port 21", "anchorite launch"]);
}

mod qemu_machine {
    use anchorite_measurement::predict::eif::Sections;
    use anchorite_tests::cloud::qemu_named;
    use ciborium::Value;

    use super::*;

    #[test]
    #[ignore = "slow"]
    fn slow_the_image_boots_on_qemus_own_machine_whose_pcrs_equal_ours() {
        let settings =
            Settings { entry: Entry::QemuMachine, ..Settings::new(qemu_named("qemu-nitro")) };
        let image = image(b"policy");
        let lines = Parent::new(settings).lines_of(&image, "evidence");
        let document = hex::decode(&lines[0]).unwrap_or_else(|_| panic!("{lines:?}"));

        let signed: Value = ciborium::from_reader(&document[..]).unwrap();
        let payload = signed.as_array().unwrap()[2].as_bytes().unwrap();
        let payload: Value = ciborium::from_reader(&payload[..]).unwrap();
        let member = |map: &Value, key: Value| {
            map.as_map().unwrap().iter().find(|(name, _)| *name == key).unwrap().1.clone()
        };
        assert_eq!(member(&payload, "user_data".into()), Value::Bytes(vec![7; 64]));
        let pcrs = member(&payload, "pcrs".into());
        let pin = Sections::read(&image).unwrap().predict();
        for (index, ours) in (0_u8..).zip([pin.pcr0, pin.pcr1, pin.pcr2]) {
            assert_eq!(member(&pcrs, index.into()), Value::Bytes(ours.0.into()), "PCR{index}");
        }
    }
}
