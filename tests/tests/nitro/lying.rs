//! A loader, a device or a parent that lies stops the guest, with a line that names the lie.

use anchorite_model::enclave::{Lie, Placement, Settings};
use anchorite_tests::{assert_has, eventually, is_alive};

use crate::parent::{FRAME, HINTS, Parent, honest, image};

fn telling(lie: Lie) -> Parent {
    Parent::new(Settings { lie: Some(lie), ..honest() })
}

#[test]
fn the_memory_map_is_checked() {
    for (lie, reason) in [
        (Lie::OverlappingRam, "memory map overlaps itself"),
        (Lie::LongMemoryMap, "memory map is malformed"),
        (Lie::ShortRam, "no room to unpack"),
    ] {
        assert_has(&telling(lie).stop_on_serial_port(&image(b"")), &[reason]);
    }
}

#[test]
fn a_boot_file_is_not_unpacked_beyond_the_end_of_ram() {
    // The ramdisk is too low for the copy to go below it, and too near the end for it to go above.
    let settings = Settings { ramdisks: Placement::At(2 << 20), ..honest() };
    let parent = Parent::new(Settings { lie: Some(Lie::AnyRamWillDo), ..settings });
    assert_has(&parent.stop_on_serial_port(&image(&vec![0; 70 << 20])), &["no room to unpack"]);
}

#[test]
fn an_enclave_whose_heartbeat_is_refused_stays_so_that_its_console_can_be_read() {
    let parent = telling(Lie::WrongHeartbeat);
    let pid = parent.start(&image(b""));
    assert_has(&parent.last_words(), &["did not answer the heartbeat"]);

    // One that has no launcher stops later, and ends by itself.
    let other = Parent::new(honest());
    let other_pid = other.start(&image(b""));
    eventually("the other enclave ends", || (!is_alive(other_pid)).then_some(()));
    assert!(is_alive(pid));
}

#[test]
fn the_command_line_is_checked() {
    for (more_arguments, reason) in [
        ("virtio_mmio.device=4K@0x7fff800:5".into(), "puts a device in RAM"),
        ("virtio_mmio.device=4K@0xfffffffffffff800:5".into(), "not SIZE@ADDRESS:INTERRUPT"),
        ("virtio_mmio.device=512@0xfeb00000:5 ".repeat(14), "more than 16 devices"),
        ("x".repeat(2048), "longer than 2047 bytes"),
    ] {
        let parent = Parent::new(Settings { more_arguments, ..honest() });
        assert_has(&parent.stop_on_serial_port(&image(b"")), &[reason]);
    }
    let more_arguments = "virtio_mmio.device=512@0xfeb00e00:24".into();
    let lines =
        Parent::new(Settings { more_arguments, ..honest() }).lines_of(&image(b""), "policy");
    assert_has(&lines[0], &["has a pin 24"]);
}

#[test]
fn a_lying_vsock_device_stops_the_guest() {
    for (lie, reason) in [
        (Lie::UnknownBuffer, "the vsock device returned a buffer that it was not given"),
        (Lie::LongPacket, "the vsock device gave a packet an impossible length"),
        (Lie::ShortPacket, "the vsock device gave a packet an impossible length"),
        (Lie::FalseCredit, "the parent claims to have read more than it was sent"),
    ] {
        let lines = telling(lie).lines_of(&image(b""), "policy");
        assert_eq!(lines, [format!("stopped: {reason} [platform]")], "{lie:?}");
    }
}

#[test]
fn a_lying_secure_module_gives_no_evidence() {
    for (lie, reason) in [(Lie::NsmError, "refused"), (Lie::LongDocument, "is not a document")] {
        let lines = telling(lie).lines_of(&image(b""), "reports");
        assert_has(&lines[1], &["Nitro Secure Module", reason]);
    }
}

#[test]
fn a_parent_that_breaks_the_links_format_stops_the_guest() {
    let echo = (HINTS, b"echo".to_vec());
    for (messages, reason) in [
        (vec![(FRAME, vec![0; 60])], "of the wrong kind"),
        (vec![echo.clone(), echo.clone()], "of the wrong kind"),
        (vec![echo.clone(), (200, Vec::new())], "of the wrong kind"),
        (vec![echo.clone(), (FRAME, vec![0; 9015])], "too long"),
        (vec![(HINTS, vec![b' '; 80_000])], "too long"),
    ] {
        let parent = Parent::new(honest());
        let mut enclave = parent.link(&image(b""));
        messages.iter().for_each(|(kind, body)| enclave.send(*kind, body));
        assert_has(enclave.lines_until_stopped().last().unwrap(), &[reason, "[platform]"]);
    }
}

#[test]
fn frames_of_any_length_do_no_harm_and_a_closed_link_ends_the_enclave() {
    let parent = Parent::new(honest());
    let mut enclave = parent.link(&image(b""));
    enclave.send(HINTS, b"echo");
    assert_has(&enclave.line(), &["ready"]);
    let mut random = fastrand::Rng::with_seed(1);
    let lengths = Vec::from_iter((0..300).map(|_| random.usize(..=9014)));
    for length in lengths.into_iter().chain([0, 9014]) {
        let mut frame = vec![0; length];
        random.fill(&mut frame);
        enclave.send(FRAME, &frame);
    }
    enclave.link.shutdown(std::net::Shutdown::Write).unwrap();
    eventually("the enclave ends", || (!is_alive(enclave.pid)).then_some(()));
    assert_has(&parent.output(), &["stopped: the parent has closed the link"]);
}
