//! Reads an enclave image file and measures it, with none of the code that writes or predicts one.

use anyhow::{Result, bail, ensure};
use sha2::{Digest as _, Sha384};

use crate::bytes::field;

/// What a hypervisor takes from an image. The sections may come in any order, and be cut anywhere.
pub struct Eif {
    pub kernel: Vec<u8>,
    pub command_line: Vec<u8>,
    /// All of them, end to end.
    pub ramdisks: Vec<u8>,
    /// What PCR1 covers: the kernel, the command line and the first ramdisk, in the file's order.
    pub first_sections: Vec<u8>,
    pub pcrs: [[u8; 48]; 3],
}

impl Eif {
    /// Does not check the CRC, which anybody can make anew.
    pub fn read(file: &[u8]) -> Result<Self> {
        ensure!(file.starts_with(b".eif\0\x04\0\0"), "this is not an EIF of version 4 for x86-64");
        let size_at = |offset| usize::from_be_bytes(field(file, offset));
        let [mut kernel, mut command_line, mut ramdisks]: [Option<Vec<u8>>; 3] = Default::default();
        let mut first_sections = Vec::new();
        let mut hashes: [Sha384; 3] = Default::default();
        for index in 0..usize::from(u16::from_be_bytes(field(file, 26))) {
            let offset = size_at(28 + 8 * index);
            let size = size_at(284 + 8 * index);
            ensure!(size == size_at(offset + 4), "section {index} has two sizes");
            let data = &file[offset + 12..][..size];
            let (section, pcr) = match u16::from_be_bytes(field(file, offset)) {
                1 if kernel.is_none() => (&mut kernel, 1),
                2 if command_line.is_none() => (&mut command_line, 1),
                3 if ramdisks.is_none() => (&mut ramdisks, 1),
                3 => (&mut ramdisks, 2),
                5 => continue,
                kind => bail!("section {index} is of kind {kind}, which is unknown or repeated"),
            };
            section.get_or_insert_default().extend(data);
            if pcr == 1 {
                first_sections.extend(data);
            }
            hashes[0].update(data);
            hashes[pcr].update(data);
        }
        let (Some(kernel), Some(command_line), Some(ramdisks)) = (kernel, command_line, ramdisks)
        else {
            bail!("the image lacks a kernel, a command line or a ramdisk");
        };
        let extend =
            |hash: Sha384| Sha384::new().chain_update([0; 48]).chain_update(hash.finalize());
        let pcrs = hashes.map(|hash| extend(hash).finalize().into());
        Ok(Self { kernel, command_line, ramdisks, first_sections, pcrs })
    }
}
