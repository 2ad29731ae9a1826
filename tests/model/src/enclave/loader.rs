//! Loads a bzImage by one of the three entries of Linux's boot protocol.
#![allow(unsafe_code, reason = "the code that enters the kernel is assembly, which is only copied")]

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt as _;
use std::process::Command;

use anyhow::{Result, ensure};

use super::eif::Eif;
use super::settings::{Entry, Lie, Placement, Settings};
use crate::bytes::{layout, number};
use crate::launch::{Loaded, path};

// Where things go in low memory.
const HANDOVER: u64 = 0x600;
const CODE: u64 = 0x1000;
const PARAMS: u64 = 0x7000;
const TABLES: u64 = 0x9000;
const COMMAND_LINE: u64 = 0x2_0000;

/// `microvm` has this much RAM below its devices, and the rest from 4 GiB.
const LOW_RAM: u64 = 3 << 30;
const HIGH_RAM: u64 = 4 << 30;
const LARGE_PAGE: u64 = 2 << 20;
/// Enough to cover each place that a small guest is copied to.
const DIRTY_BYTES: usize = 32 << 20;
/// An empty slot, the NSM and vsock, which `microvm` fills from its last slot.
const DEVICES: &str = "virtio_mmio.device=1K@0xfeb00800:9 virtio_mmio.device=512@0xfeb00c00:11 \
    virtio_mmio.device=512@0xfeb00e00:12";

std::arch::global_asm!(
    include_str!("loader.s"),
    handover = const HANDOVER,
    code = const CODE,
    params = const PARAMS,
    tables = const TABLES,
    options(att_syntax),
);

unsafe extern "C" {
    safe static enclave_loader: [u8; 0x100];
}

/// Gives `qemu` its machine, with the kernel in it. It must inherit the files that are returned.
pub(super) fn load(
    qemu: &mut Command,
    eif: &Eif,
    size: u64,
    settings: &Settings,
) -> Result<Vec<File>> {
    ensure!(eif.kernel.get(0x202..0x206) == Some(b"HdrS"), "the kernel is not a bzImage");
    ensure!(
        eif.kernel.len() >= setup_size(&eif.kernel),
        "the kernel's setup sectors are cut short"
    );
    let ram = Loaded::new(Vec::new())?.file;
    ram.set_len(size)?;
    if settings.dirty_memory {
        ram.write_all_at(&vec![0xCC; DIRTY_BYTES], 1 << 20)?;
    }
    let pit = if settings.has_pit { "on" } else { "off" };
    qemu.args(["-machine", &format!("microvm,acpi=off,pit={pit},memory-backend=ram"), "-object"]);
    qemu.arg(format!("memory-backend-file,id=ram,share=on,size={size},mem-path={}", path(&ram)));

    // The most lenient loader passes on a command line up to its first NUL, however long the section is.
    let given = eif.command_line.split(|&byte| byte == 0).next().unwrap_or_default();
    let line = format!("{} {}", String::from_utf8_lossy(given), settings.more_arguments);
    let mut files = Vec::new();
    if settings.entry == Entry::Bits16 {
        for (option, bytes) in [("-kernel", &eif.kernel), ("-initrd", &eif.ramdisks)] {
            let file = Loaded::new(bytes.clone())?.file;
            qemu.args([option, &path(&file)]);
            files.push(file);
        }
        qemu.args(["-append", &line]);
    } else {
        let ramdisks = place(&ram, eif, settings)?;
        ram.write_all_at(&boot_params(&eif.kernel, &ramdisks, size, settings.lie), PARAMS)?;
        ram.write_all_at(format!("{line} {DEVICES}").as_bytes(), COMMAND_LINE)?;
        // The firmware is one far jump at the reset vector.
        let [low, high, ..] = CODE.to_le_bytes();
        let rom =
            Loaded::new(layout::<0x1_0000>(&[(0xFFF0, &[0xEA, low, high, 0, 0])]).into())?.file;
        qemu.args(["-bios", &path(&rom)]);
        files.push(rom);
    }
    files.push(ram);
    Ok(files)
}

fn setup_size(kernel: &[u8]) -> usize {
    512 * (usize::from(kernel[0x1F1]) + 1)
}

/// Puts the payload and the ramdisks in memory, and returns where the ramdisks are. It maps the first
/// GiB, as Firecracker does.
fn place(ram: &File, eif: &Eif, settings: &Settings) -> Result<Range<u64>> {
    let kernel = &eif.kernel;
    let address = settings.load_address;
    let payload = &kernel[setup_size(kernel)..];
    let start = match settings.ramdisks {
        Placement::AfterKernel => address + payload.len() as u64,
        Placement::NextPage => (address + number::<4>(kernel, 0x260) as u64).next_multiple_of(4096),
        Placement::At(start) => start,
    };
    ram.write_all_at(payload, address)?;
    ram.write_all_at(&eif.ramdisks, start)?;

    let set = |address: u64, value: u64| ram.write_all_at(&value.to_le_bytes(), address);
    set(TABLES, (TABLES + 0x1000) | 3)?;
    set(TABLES + 0x1000, (TABLES + 0x2000) | 3)?;
    for page in 0..512 {
        set(TABLES + 0x2000 + 8 * page, (page * LARGE_PAGE) | 0x83)?;
    }

    let is_long = settings.entry == Entry::Bits64;
    ensure!(!is_long || kernel[0x236] & 1 != 0, "the kernel has no 64-bit entry");
    set(HANDOVER, if is_long { address + 0x200 } else { address })?;
    set(HANDOVER + 8, is_long.into())?;
    ram.write_all_at(&enclave_loader, CODE)?;
    Ok(start..start + eif.ramdisks.len() as u64)
}

fn boot_params(kernel: &[u8], ramdisks: &Range<u64>, size: u64, lie: Option<Lie>) -> [u8; 4096] {
    const RAM: u32 = 1;
    const RESERVED: u32 = 2;
    let size = if lie == Some(Lie::ShortRam) { 3 << 20 } else { size };
    let mut map = vec![
        (0, 0x9_FC00, RAM),
        (0x9_FC00, 0x6_0400, RESERVED),
        (1 << 20, size.min(LOW_RAM) - (1 << 20), RAM),
    ];
    map.extend((size > LOW_RAM).then(|| (HIGH_RAM, size - LOW_RAM, RAM)));
    map.extend((lie == Some(Lie::OverlappingRam)).then_some((64 << 20, LARGE_PAGE, RAM)));
    let count = if lie == Some(Lie::LongMemoryMap) { 129 } else { map.len().to_le_bytes()[0] };
    let entries = map.iter().flat_map(|(start, length, kind): &(u64, u64, u32)| {
        [&start.to_le_bytes()[..], &length.to_le_bytes(), &kind.to_le_bytes()].concat()
    });
    layout(&[
        (0x1E8, &[count]),
        (0x1F1, &kernel[0x1F1..0x202 + usize::from(kernel[0x201])]),
        (0x210, &[0xFF]),
        (0x218, &ramdisks.start.to_le_bytes()[..4]),
        (0x21C, &(ramdisks.end - ramdisks.start).to_le_bytes()[..4]),
        (0x228, &COMMAND_LINE.to_le_bytes()[..4]),
        (0x2D0, &Vec::from_iter(entries)),
    ])
}
