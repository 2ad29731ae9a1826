//! What the TDX module and the TDX firmware measure. It shares no code with the predictor, so that
//! each checks the other.

use anyhow::{Context as _, Result};
use sha2::{Digest as _, Sha384};
use uuid::uuid;

use crate::{field, layout, number};

pub struct TdxFirmware {
    pub mrtd: [u8; 48],
    /// The variable store, which only RTMR0 covers.
    pub variables: Vec<u8>,
}

impl TdxFirmware {
    /// Adds the sections as KVM does: each page, and at once its contents if they are measured.
    pub fn load(file: &[u8]) -> Result<Self> {
        const VARIABLES: usize = 1;
        let guid = uuid!("e47a6535-984a-4798-865e-4685a7bf8ec2").to_bytes_le();
        let entry = file.windows(16).rposition(|bytes| bytes == guid);
        let metadata =
            entry.and_then(|at| file.get(file.len().checked_sub(number::<4>(file, at - 6))?..));
        let metadata = metadata
            .filter(|metadata| metadata.starts_with(b"TDVF"))
            .context("failed to parse TDVF for TDX VM")?;

        let (mut mrtd, mut variables) = (Sha384::new(), Vec::new());
        let record =
            |name: &[u8], address: usize| layout::<128>(&[(0, name), (16, &address.to_le_bytes())]);
        for section in metadata[16..].chunks(32).take(number::<4>(metadata, 12)) {
            let contents = &file[number::<4>(section, 0)..][..number::<4>(section, 4)];
            let (start, attributes) = (number::<8>(section, 8), number::<4>(section, 28));
            if number::<4>(section, 24) == VARIABLES {
                variables = contents.to_vec();
            }
            for offset in (0..number::<8>(section, 16)).step_by(256) {
                if offset % 4096 == 0 && attributes & 2 == 0 {
                    mrtd.update(record(b"MEM.PAGE.ADD", start + offset));
                }
                if attributes & 1 == 1 {
                    mrtd.update(record(b"MR.EXTEND", start + offset));
                    mrtd.update(field::<256>(contents, offset));
                }
            }
        }
        Ok(Self { mrtd: mrtd.finalize().into(), variables })
    }
}

/// The bytes of a PE32+ file that edk2 hashes (`MeasureBootPeCoff.c`), once it has loaded it.
pub fn measured_part(file: &[u8]) -> Vec<u8> {
    let header = number::<4>(file, 0x3C);
    let (checksum, certificates) = (header + 24 + 64, header + 24 + 144);
    let headers_end = number::<4>(file, header + 24 + 60);
    let table = &file[header + 24 + number::<2>(file, header + 20)..];
    let mut sections: Vec<_> = (table.chunks(40).take(number::<2>(file, header + 6)))
        .map(|section| (number::<4>(section, 20), number::<4>(section, 16)))
        .filter(|(_, size)| *size > 0)
        .collect();
    sections.sort_unstable();

    let mut parts = vec![
        &file[..checksum],
        &file[checksum + 4..certificates],
        &file[certificates + 8..headers_end],
    ];
    parts.extend(sections.iter().map(|&(offset, size)| &file[offset..][..size]));
    let covered = headers_end + sections.iter().map(|(_, size)| size).sum::<usize>();
    let end = file.len().saturating_sub(number::<4>(file, certificates + 4));
    parts.extend(file.get(covered..end));
    parts.concat()
}
