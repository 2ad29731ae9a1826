//! The enclave image file (EIF), version 4, from which AWS's hypervisor starts the boot file.

mod stub;

use anchorite_machine::enclave::COMMAND_LINE;
use anchorite_measurement::predict::eif::{
    Kind, MAGIC, MAX_SECTIONS, SECTION_HEADER_BYTES, Sections,
};
use serde_json::json;

use crate::manifest::canonical;

const VERSION: u16 = 4;
const HEADER_BYTES: usize = 548;

/// The EIF that starts `boot_file`. It has no signature, since clients pin its PCRs.
pub fn enclave_image(boot_file: &[u8]) -> Vec<u8> {
    // AWS's own builder uses this order. Each section is given in pieces.
    let sections: [(Kind, &[&[u8]]); 5] = [
        (Kind::Kernel, &[&stub::kernel(boot_file)]),
        (Kind::CommandLine, &[&[COMMAND_LINE]]),
        (Kind::Metadata, &[&metadata()]),
        (Kind::Ramdisk, &[&stub::FIRST_RAMDISK]),
        (Kind::Ramdisk, &[&stub::lead_in(), boot_file]),
    ];

    let mut offsets = [0; MAX_SECTIONS];
    let mut sizes = [0_u64; MAX_SECTIONS];
    let mut file = vec![0; HEADER_BYTES];
    for (index, (kind, pieces)) in sections.into_iter().enumerate() {
        offsets[index] = file.len() as u64;
        sizes[index] = pieces.iter().map(|piece| piece.len() as u64).sum();
        let mut header = [0; SECTION_HEADER_BYTES];
        header[..2].copy_from_slice(&(kind as u16).to_be_bytes());
        header[4..].copy_from_slice(&sizes[index].to_be_bytes());
        file.extend(header);
        pieces.iter().for_each(|piece| file.extend_from_slice(piece));
    }

    let count = u16::try_from(sections.len()).expect("there are five");
    let header = [
        &MAGIC[..],
        &VERSION.to_be_bytes(),
        // Flags of zero mean x86-64. The default RAM and CPUs are unused, and two bytes are reserved.
        &[0; 2 + 8 + 8 + 2],
        &count.to_be_bytes(),
        offsets.map(u64::to_be_bytes).as_flattened(),
        sizes.map(u64::to_be_bytes).as_flattened(),
        &[0; 4],
    ]
    .concat();
    let mut checksum = crc32fast::Hasher::new();
    checksum.update(&header);
    checksum.update(&file[HEADER_BYTES..]);
    file[..HEADER_BYTES]
        .copy_from_slice(&[&header[..], &checksum.finalize().to_be_bytes()].concat());
    file
}

/// The boot file that `sections` start, if all their other bytes are those that [`enclave_image`] writes.
/// The PCRs leave out the boundaries between sections, so a parent could start any other code in them.
pub(crate) fn boot_file_in<'a>(sections: &Sections<'a>) -> Option<&'a [u8]> {
    let [second_ramdisk] = sections.further_ramdisks[..] else { return None };
    let boot_file = second_ramdisk.strip_prefix(&stub::lead_in()[..])?;
    let is_ours = sections.kernel == stub::kernel(boot_file)
        && sections.command_line == [COMMAND_LINE]
        && sections.ramdisk == stub::FIRST_RAMDISK;
    is_ours.then_some(boot_file)
}

/// What `nitro-cli` shows of the image. It requires each of these members.
fn metadata() -> Vec<u8> {
    let version = env!("CARGO_PKG_VERSION");
    canonical(json!({
        "ImageName": "anchorite",
        "ImageVersion": version,
        "BuildMetadata": {
            "BuildTime": "1970-01-01T00:00:00+00:00",
            "BuildTool": "anchorite",
            "BuildToolVersion": version,
            "OperatingSystem": "Anchorite",
            "KernelVersion": version,
        },
        "DockerInfo": {},
        "CustomMetadata": {},
    }))
}
