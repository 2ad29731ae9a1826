//! Runs the emulator, with the hypervisor in it, until the VM ends.

use std::process::Command;
use std::{env, io};

use anyhow::{Context as _, Result, ensure};
use rustix::io::{FdFlags, fcntl_setfd};

use crate::arguments::{Arguments, Boot};
use crate::disk::BootDisk;
use crate::host::Host;
use crate::launch::{Chip, Loaded, divide_memory, path};
use crate::mailbox::{DOORBELL, FIRMWARE_SIZE, Request, Trick, Word};
use crate::programs::HYPERVISOR;
use crate::ram::Ram;
use crate::variables::TRICKS_VARIABLE;

/// How a VM ended.
pub enum Ending {
    /// The guest, or the firmware, ended the VM as it may.
    Stopped,
    /// The guest broke one of the model's rules.
    Violation,
}

/// Runs a VM to its end, given the arguments that real QEMU would get.
pub fn run(arguments: &[String]) -> Result<Ending> {
    let arguments = Arguments::parse(arguments)?;
    let names = env::var(TRICKS_VARIABLE).unwrap_or_default();
    let tricks = names.split_terminator(',').map(|name| serde_json::from_value(name.into()));
    let tricks: Vec<Trick> = tricks.collect::<Result<_, _>>().context(TRICKS_VARIABLE)?;
    let firmware = Loaded::of(&arguments.firmware)?;
    let (boot_file, disk) = match &arguments.boot {
        Boot::Kernel(path) => (Loaded::of(path)?, None),
        Boot::Disk(path) => {
            let disk = BootDisk::open(path)?;
            let file = disk.file(r"\EFI\BOOT\BOOTX64.EFI")?.context("the disk has no boot file")?;
            (Loaded::new(file)?, Some(disk))
        }
    };
    ensure!(firmware.bytes.len() as u64 == FIRMWARE_SIZE, "the model takes a firmware of 1 MiB");
    let hypervisor = Loaded::new(anchorite_image::boot_file(HYPERVISOR, b"")?)?;

    let real_firmware =
        disk.is_none() && !Trick::OF_THE_STAND_IN.iter().any(|trick| tricks.contains(trick));
    let sizes = divide_memory(&arguments, &tricks, real_firmware)?;
    let ram = Ram::new(sizes)?;
    ram.play(&tricks);
    ram.set(Word::InFirmware, real_firmware.into());
    ram.set(Word::BootDisk, disk.is_some().into());
    let setup_sectors = boot_file.bytes.get(0x1F1).context("the kernel is too short")?;
    ram.set(Word::SetupSize, 512 * (u64::from(*setup_sectors) + 1));
    ram.set(Word::Vcpus, arguments.vcpus.into());
    ram.set(Word::BootFileSize, boot_file.bytes.len() as u64);
    let chip = Chip::launch(&arguments, &ram, &firmware, &boot_file, &hypervisor)?;
    let sections = chip.sections(&arguments, &firmware.bytes, &boot_file.bytes)?;

    let (mut doorbell, doorbell_end) = io::pipe()?;
    fcntl_setfd(&doorbell_end, FdFlags::empty())?;
    let machine = &arguments.machine;
    let size = sizes.total();
    let low = sizes.low + sizes.spare;
    let mut qemu = Command::new("qemu-system-x86_64");
    qemu.args(["-machine", &format!("{machine},memory-backend=ram,max-ram-below-4g={low}")])
        .args(["-accel", "tcg", "-cpu", "max,phys-bits=52", "-m", &format!("{size}B"), "-object"])
        .arg(format!("memory-backend-file,id=ram,share=on,size={size},mem-path={}", ram.path()))
        .args(["-chardev", &format!("file,id=doorbell,path={}", path(&doorbell_end))])
        .args(["-device", &format!("isa-debugcon,chardev=doorbell,iobase={DOORBELL}")])
        // QEMU sets these itself for a confidential guest.
        .args([
            "-global",
            "virtio-net-pci.disable-legacy=on",
            "-global",
            "virtio-device.iommu_platform=on",
        ])
        .args(["-bios", &path(&firmware.file), "-kernel", &path(&hypervisor.file)])
        .args(&arguments.others);
    let netdev = arguments.others.iter().skip_while(|word| *word != "-netdev").nth(1);
    if let Some(id) = netdev.and_then(|all| all.split(',').find_map(|it| it.strip_prefix("id="))) {
        qemu.args(["-object", &ram.frame_counter(id)]);
    }
    let mut qemu = anchorite_launcher::spawn_tied(qemu).context("cannot start QEMU")?;
    drop(doorbell_end);

    let mut host = Host {
        ram,
        chip,
        firmware: firmware.bytes,
        sections,
        boot_file: boot_file.bytes,
        disk,
        unread: Vec::new(),
    };
    while host.wait_for_request(&mut doorbell)? {
        let (ending, message) = match host.serve() {
            Ok(None) => continue,
            Ok(Some(message)) => (Ending::Stopped, message),
            Err(rule) => (Ending::Violation, format!("violation: {rule}")),
        };
        eprintln!("model: {message}");
        if matches!(ending, Ending::Violation) && host.ram.plays(Trick::Restart) {
            host.reply(&Request::REJECTED);
        } else {
            qemu.kill().and_then(|()| qemu.wait())?;
            return Ok(ending);
        }
    }
    let status = qemu.wait()?;
    ensure!(status.success(), "QEMU ended with {status}");
    Ok(Ending::Stopped)
}
