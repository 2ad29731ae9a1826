//! The PCRs of a Nitro enclave, from the sections of its enclave image file (EIF).

use super::tdx::replay;
use super::{PredictError, field};
use crate::digest::sha384;
use crate::pins::NitroPin;

/// The file's first bytes.
pub const MAGIC: [u8; 4] = *b".eif";
/// The header has this many offsets, and then as many sizes. All numbers are big-endian.
pub const MAX_SECTIONS: usize = 32;
/// A section begins with its kind, two bytes of flags, and its size.
pub const SECTION_HEADER_BYTES: usize = 12;

const COUNT_AT: usize = 26;
const OFFSETS_AT: usize = 28;

/// What a section holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u16)]
pub enum Kind {
    Kernel = 1,
    CommandLine = 2,
    Ramdisk = 3,
    /// JSON that describes the image. It is not measured.
    Metadata = 5,
}

/// The sections of an EIF that are measured.
pub struct Sections<'a> {
    pub kernel: &'a [u8],
    pub command_line: &'a [u8],
    pub ramdisk: &'a [u8],
    pub further_ramdisks: Vec<&'a [u8]>,
}

impl<'a> Sections<'a> {
    /// Reads a file whose measured sections are in the order of the fields.
    pub fn read(file: &'a [u8]) -> Result<Self, PredictError> {
        let all = sections(file).ok_or(PredictError::EnclaveImage)?;
        let mut measured = all.into_iter().filter(|(kind, _)| *kind != Kind::Metadata as u16);
        let mut next = |wanted: Kind| match measured.next() {
            Some((kind, data)) if kind == wanted as u16 => Ok(Some(data)),
            Some(_) => Err(PredictError::EnclaveImage),
            None => Ok(None),
        };
        let mut needed = |wanted| next(wanted)?.ok_or(PredictError::EnclaveImage);
        let kernel = needed(Kind::Kernel)?;
        let command_line = needed(Kind::CommandLine)?;
        let ramdisk = needed(Kind::Ramdisk)?;
        let further = std::iter::from_fn(|| next(Kind::Ramdisk).transpose());
        Ok(Self {
            kernel,
            command_line,
            ramdisk,
            further_ramdisks: further.collect::<Result<_, _>>()?,
        })
    }

    /// What the enclave will report. A PCR is extended once, as an RTMR is, with the hash of its sections.
    pub fn predict(&self) -> NitroPin {
        let pcr = |parts: &[&[u8]]| replay([sha384(parts)]);
        let first = [self.kernel, self.command_line, self.ramdisk];
        let pcr0 = pcr(&[&first, &self.further_ramdisks[..]].concat());
        NitroPin { pcr0, pcr1: pcr(&first), pcr2: pcr(&self.further_ramdisks) }
    }
}

/// The kind and the data of each section that the header lists.
fn sections(file: &[u8]) -> Option<Vec<(u16, &[u8])>> {
    let size_at = |bytes, offset| usize::try_from(u64::from_be_bytes(field(bytes, offset)?)).ok();
    let count = usize::from(u16::from_be_bytes(field(file, COUNT_AT)?));
    if !file.starts_with(&MAGIC) || count > MAX_SECTIONS {
        return None;
    }
    let section = |entry| {
        let section = file.get(size_at(file, entry)?..)?;
        let data = section.get(SECTION_HEADER_BYTES..)?.get(..size_at(section, 4)?)?;
        Some((u16::from_be_bytes(field(section, 0)?), data))
    };
    (OFFSETS_AT..).step_by(size_of::<u64>()).take(count).map(section).collect()
}
