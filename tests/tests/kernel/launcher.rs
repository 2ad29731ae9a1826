//! The kernel on the launcher's QEMU and on other machines, and the launcher's care for that process.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::os::unix::net::UnixListener;
use std::process::Stdio;
use std::{fs, thread};

use anchorite_launcher::{find_ovmf, find_qemu, spawn_tied};
use anchorite_machine::{Stop, StopCause};

use crate::network::{assert_echoes, round_trip};
use crate::{ANY_PORT, EMULATED, Guest, TestBoot, plan};

#[test]
fn qemu_outlives_the_thread_that_started_it_but_not_its_handle() {
    let guest = thread::spawn(|| Guest::run("echo token-4711")).join().unwrap();
    round_trip(&guest.connect());
    assert!(guest.vm.try_wait().unwrap().is_none());

    let pid = guest.vm.pid();
    let address = guest.vm.address();
    assert!(!fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap().contains("token-4711"));
    let process = rustix::process::Pid::from_raw(pid.cast_signed());
    assert_eq!(rustix::process::getpgid(process).ok(), process, "it has its own process group");
    drop(guest);
    assert!(!fs::exists(format!("/proc/{pid}")).unwrap());
    TcpListener::bind(address).unwrap();
}

#[test]
fn a_start_that_cannot_work_says_why() {
    let refusal = |change: &dyn Fn(&mut TestBoot)| {
        let (mut plan, _folder) = plan("echo", b"");
        change(&mut plan);
        plan.start_with(&EMULATED).err().unwrap().to_string()
    };
    let taken = TcpListener::bind(ANY_PORT).unwrap();
    assert!(refusal(&|plan| plan.listen = taken.local_addr().unwrap()).contains("another port"));
    assert!(refusal(&|plan| plan.memory_mib = 32).contains("too little"));
    assert!(refusal(&|plan| plan.memory_mib = 300_000).contains("at most 262144 MiB"));
    assert!(refusal(&|plan| plan.boot_file.push("gone")).contains("gone"));
    assert!(refusal(&|plan| plan.firmware = Some("/".into())).contains("not a file"));
}

#[test]
fn a_file_that_the_firmware_refuses_ends_the_vm() {
    let (plan, _folder) = plan("echo", b"");
    let mut file = fs::read(&plan.boot_file).unwrap();
    file[0x280 + 24 + 68] = 3; // a Windows console program
    fs::write(&plan.boot_file, file).unwrap();
    let refused = Stop::new(StopCause::Firmware, "the firmware could not start the boot file");
    assert_eq!(Guest::start(&plan).stop(), refused);
}

/// Starts QEMU without the launcher's network, and returns the guest's lines.
fn bare_qemu(
    plan: &TestBoot,
    arguments: &[&str],
) -> (Killed, impl Iterator<Item = String> + use<>) {
    let mut command = EMULATED.command(&find_qemu().unwrap(), &find_ovmf().unwrap());
    command.args(["-fw_cfg", "name=opt/anchorite/hints,string=echo", "-kernel"]);
    command.arg(&plan.boot_file).args(arguments).stdout(Stdio::piped());
    let mut qemu = spawn_tied(command).unwrap();
    let lines = BufReader::new(qemu.stdout.take().unwrap()).lines().map(Result::unwrap);
    (Killed(qemu), lines.filter(|line| line.starts_with("anchorite: ")))
}

struct Killed(std::process::Child);

impl Drop for Killed {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

#[test]
fn a_machine_that_lacks_something_is_told_what() {
    let (plan, _folder) = plan("", b"");
    for (arguments, reason) in [
        (&["-cpu", "max,la57=off,avx2=off"][..], "the CPU lacks AVX2"),
        (&[], "the VM has no virtio network card"),
    ] {
        let lines: Vec<_> = bare_qemu(&plan, arguments).1.collect();
        assert!(
            matches!(&lines[..], [line] if line.contains(reason) && line.ends_with(" [platform]")),
            "{lines:?}"
        );
    }
}

/// The launcher shares the guest's TCP code, so this tries DHCP and TCP against libslirp's, with the
/// usual frame size and the card behind a bridge.
#[test]
fn the_guest_also_works_on_the_network_of_qemu() {
    let (plan, folder) = plan("", b"");
    let socket = folder.path().join("monitor");
    let monitor = UnixListener::bind(&socket).unwrap();
    let chardev = format!("socket,id=monitor,path={}", socket.to_str().unwrap().replace(',', ",,"));
    let card = "virtio-net-pci,netdev=n,bus=bridge,iommu_platform=on,disable-legacy=on,romfile=";
    let arguments = [
        ["-chardev", &chardev],
        ["-mon", "monitor"],
        ["-netdev", "user,id=n,restrict=on,hostfwd=tcp:127.0.0.1:0-:443"],
        ["-device", "pcie-root-port,id=bridge,chassis=1"],
        ["-device", card],
    ];
    let (_qemu, mut lines) = bare_qemu(&plan, arguments.as_flattened());
    assert!(lines.next().unwrap().contains("ready"));

    let (mut monitor, _) = monitor.accept().unwrap();
    std::io::Write::write_all(&mut monitor, b"info usernet\n").unwrap();
    let mut answer = BufReader::new(monitor).lines().map(Result::unwrap);
    let forward = answer.find(|line| line.contains("HOST_FORWARD")).unwrap();
    let port = forward.split_whitespace().nth(3).unwrap().parse().unwrap();
    assert_echoes(&crate::connect((ANY_PORT.ip(), port).into()), 2 << 20, 0);
}
