//! A parent that moves the boundaries between an image's sections, which changes no PCR.

use anchorite_model::enclave::{Eif, Entry, Placement, Settings};

use crate::parent::{Parent, honest, image};

const KERNEL: u16 = 1;
const COMMAND_LINE: u16 = 2;
const RAMDISK: u16 = 3;
/// A ramdisk must follow the kernel, and a kernel must begin with its header. So these orders remain.
const USUAL: [u16; 3] = [KERNEL, COMMAND_LINE, RAMDISK];
const SWAPPED: [u16; 3] = [KERNEL, RAMDISK, COMMAND_LINE];
const MOVED: &str = "the image's sections were moved, or its command line was changed [image]";
/// What the tool's machine code writes to the serial port.
const ESCAPED: &str = "~~";
/// `mov dx, 0x3F8; mov al, '~'; out dx, al; out dx, al; ud2`
const ESCAPE: [u8; 10] = [0x66, 0xBA, 0xF8, 0x03, 0xB0, b'~', 0xEE, 0xEE, 0x0F, 0x0B];

/// A policy with a tool that is machine code wherever it is entered, and that holds a kernel's mark.
fn hostile_image() -> Eif {
    let block = [&[0x90; 4086][..], &ESCAPE].concat();
    Eif::read(&image(&[&block.repeat(512)[..], b"HdrS"].concat())).unwrap()
}

/// The same measured bytes, with those of PCR1 cut into three sections of these kinds at these places.
fn recut(original: &Eif, kinds: [u16; 3], [first, second]: [usize; 2]) -> Vec<u8> {
    let bytes = &original.first_sections;
    let first_ramdisk = bytes.len() - original.kernel.len() - original.command_line.len();
    let rest = &original.ramdisks[first_ramdisk..];
    let sections = [&bytes[..first], &bytes[first..second], &bytes[second..], rest];
    let mut file = b".eif\0\x04".to_vec();
    file.resize(548, 0);
    file[27] = 4;
    for (index, (kind, data)) in kinds.into_iter().chain([RAMDISK]).zip(sections).enumerate() {
        let offset = file.len().to_be_bytes();
        let size = data.len().to_be_bytes();
        file[28 + 8 * index..][..8].copy_from_slice(&offset);
        file[284 + 8 * index..][..8].copy_from_slice(&size);
        file.extend([&kind.to_be_bytes()[..], &[0; 2], &size, data].concat());
    }
    file
}

/// Starts an image that must neither send its heartbeat nor run the tool. Returns whether it reached
/// the guest's check; otherwise it has crashed, or is in a loop.
#[track_caller]
fn is_stopped_by_the_check(settings: Settings, image: &[u8], case: &str) -> bool {
    let parent = Parent::new(Settings { cpu_seconds: Some(1), ..settings });
    let ran = parent.run_enclave(image);
    let output = parent.output();
    assert!(ran.status == Some(36) && !output.contains(ESCAPED), "{case}: {ran:?}\n{output}");
    assert!(!output.contains("anchorite: ") || output.contains(MOVED), "{case}: {output}");
    output.contains(MOVED)
}

fn payload_start(original: &Eif) -> usize {
    512 * (usize::from(original.kernel[0x1F1]) + 1)
}

#[test]
fn the_tool_runs_if_a_loader_enters_it() {
    let original = hostile_image();
    let whole = recut(&original, USUAL, [original.kernel.len(), original.kernel.len() + 1]);
    // The ramdisk is put so low that its policy covers the kernel.
    let ramdisks = Placement::At((16 << 20) - original.ramdisks.len() as u64 + (1 << 20) + 0x80);
    let parent = Parent::new(Settings { load_address: 16 << 20, ramdisks, ..honest() });
    parent.run_enclave(&whole).fails(36, &[]);
    assert!(parent.output().contains(ESCAPED));
}

#[test]
fn a_cut_before_the_entry_runs_no_tool_whatever_a_command_line_hides() {
    let original = hostile_image();
    let entry = payload_start(&original) + 0x200;
    for eighths in [3, 5, 7, 8] {
        let hidden = (original.first_sections.len() - entry) * eighths / 8;
        let cut = recut(&original, USUAL, [entry, entry + hidden]);
        assert_eq!(Eif::read(&cut).unwrap().pcrs, original.pcrs);
        let settings = Settings { ramdisks: Placement::AfterKernel, ..honest() };
        is_stopped_by_the_check(settings, &cut, &format!("{hidden} bytes hidden"));
    }
}

#[test]
fn the_zeros_that_align_a_ramdisk_give_no_tool_the_stubs_jump() {
    // Two zeros before the displacement would have the stub read its target at 0x218_7000. This tool
    // lies there, and is both its own address and code that does nothing.
    let tool = [&vec![0x02; 2 << 20][..], &[0xFC; 8], &ESCAPE].concat();
    let original = Eif::read(&image(&tool)).unwrap();
    let load_address = (0x220_0000 - original.ramdisks.len() as u64).next_multiple_of(4096);
    let jump = original.kernel.windows(2).rposition(|it| it == b"\x8B\x9E").unwrap();
    let cut = jump + 2;
    let end = load_address + (cut - payload_start(&original)) as u64;
    let ramdisks = Placement::At(end.next_multiple_of(4));
    let settings = Settings { load_address, ramdisks, ..honest() };
    is_stopped_by_the_check(settings, &recut(&original, USUAL, [cut, cut]), "aligned to 4 bytes");
}

#[test]
fn only_the_original_sections_boot() {
    let original = hostile_image();
    let start = payload_start(&original);
    let end = original.kernel.len();
    for (entry, ramdisks, kinds, cuts) in [
        // The first three would run the whole stub, if only from the ramdisk.
        (Entry::Bits64, Placement::AfterKernel, USUAL, [end - 1, end + 1]),
        (Entry::Bits32, Placement::NextPage, SWAPPED, [end, end]),
        (Entry::Bits16, Placement::NextPage, USUAL, [end, end + 2]),
        (Entry::Bits64, Placement::AfterKernel, USUAL, [start, end + 2]),
        (Entry::Bits64, Placement::NextPage, USUAL, [start + 0x200, end + 1]),
    ] {
        let parent = Parent::new(Settings { entry, ramdisks, ..honest() });
        let stop = parent.stop_on_serial_port(&recut(&original, kinds, cuts));
        assert_eq!(stop, MOVED, "{entry:?} {kinds:?} {cuts:?}");
    }
    let lines = Parent::new(honest()).lines_of(&recut(&original, USUAL, [end, end + 1]), "policy");
    assert!(lines[0].starts_with("policy 2097156 "), "{lines:?}");
}

#[test]
fn pcr1_covers_one_kernel_and_one_command_line_whatever_the_tools_hold() {
    let bytes = hostile_image().first_sections;
    assert_eq!(bytes, Eif::read(&image(b"")).unwrap().first_sections);
    assert_eq!(bytes.windows(4).filter(|it| it == b"HdrS").count(), 1);
    // Nor could a loader for Arm, or one that takes ELF, find a kernel in them.
    assert!(!bytes.windows(4).any(|it| it == b"ARM\x64" || it == b"\x7FELF"));
    // The slow test has booted every cut of these. Run it again if they change.
    let code = b"\x8B\x9E\x18\x02\0\0\xFF\xE3";
    assert_eq!(bytes[1024..], [&[0xFC; 514][..], code, &[0xFC; 6], b"AB"].concat());
}

mod every_cut {
    use super::*;

    /// Boots each division of PCR1's bytes. Cuts within one run of the filler count as one.
    fn try_all(entry: Entry, ramdisks: Placement) {
        let original = hostile_image();
        let bytes = &original.first_sections;
        let start = payload_start(&original);
        let end = original.kernel.len();
        let is_in_filler = |at: usize| bytes.get(at - 1..=at) == Some(&[0xFC; 2]);
        let places = Vec::from_iter((start..=bytes.len()).filter(|&at| !is_in_filler(at)));
        let mut checked = 0;
        let mut tried = 0;
        for (index, &first) in places.iter().enumerate() {
            for (&second, kinds) in
                places[index..].iter().flat_map(|at| [(at, USUAL), (at, SWAPPED)])
            {
                if (kinds, [first, second]) == (USUAL, [end, end + 1]) {
                    continue;
                }
                let cut = recut(&original, kinds, [first, second]);
                let settings = Settings { entry, ramdisks, ..honest() };
                let case = format!("{kinds:?} cut at {first} and {second}");
                checked += usize::from(is_stopped_by_the_check(settings, &cut, &case));
                tried += 1;
            }
        }
        // A loader that started nothing would pass all the rest.
        assert!(checked > tried / 4, "only {checked} of {tried} cuts reached the check");
    }

    #[test]
    #[ignore = "slow"]
    fn slow_no_cut_boots_or_runs_a_tool_by_the_16_bit_entry() {
        try_all(Entry::Bits16, Placement::NextPage);
    }

    #[test]
    #[ignore = "slow"]
    fn slow_no_cut_boots_or_runs_a_tool_by_the_32_bit_entry() {
        try_all(Entry::Bits32, Placement::AfterKernel);
        try_all(Entry::Bits32, Placement::NextPage);
    }

    #[test]
    #[ignore = "slow"]
    fn slow_no_cut_boots_or_runs_a_tool_by_the_64_bit_entry() {
        try_all(Entry::Bits64, Placement::AfterKernel);
        try_all(Entry::Bits64, Placement::NextPage);
    }
}
