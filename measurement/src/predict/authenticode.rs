//! The Authenticode hash of a PE file, which is what TDX firmware measures.

use sha2::{Digest as _, Sha384};

use super::{PredictError, size_at, u16_at};
use crate::digest::Measurement;

/// SHA-384 of a file without its checksum and its certificate directory entry.
///
/// The file must be its headers and then its sections, with no gap and no certificate. Tools
/// disagree about any other shape, and some would leave bytes unmeasured.
pub struct Authenticode(Sha384);

/// The hash of a file that is all in memory.
pub fn authenticode(file: &[u8]) -> Result<Measurement, PredictError> {
    Authenticode::new(file, file.len()).map(Authenticode::finish).ok_or(PredictError::BootFile)
}

impl Authenticode {
    /// Starts on `head`, the first part of a file of `length` bytes, which must hold all its headers.
    pub fn new(head: &[u8], length: usize) -> Option<Self> {
        let mut hasher = Sha384::new();
        hashed_parts(head, length)?.iter().for_each(|part| hasher.update(part));
        Some(Self(hasher))
    }

    pub fn update(&mut self, next: &[u8]) {
        self.0.update(next);
    }

    pub fn finish(self) -> Measurement {
        anchorite_wire::fixed::Hex(self.0.finalize().into())
    }
}

fn hashed_parts(file: &[u8], length: usize) -> Option<[&[u8]; 3]> {
    const PE32_PLUS: u16 = 0x20B;
    const CERTIFICATE_DIRECTORY: usize = 4;

    let signature = size_at(file, 0x3C)?;
    let coff = file.get(signature..)?.strip_prefix(b"PE\0\0")?;
    let (optional, table) = coff.get(20..)?.split_at_checked(u16_at(coff, 16)?.into())?;
    if !file.starts_with(b"MZ") || u16_at(optional, 0)? != PE32_PLUS {
        return None;
    }

    let (mut end, sections) = (size_at(optional, 60)?, usize::from(u16_at(coff, 2)?));
    // Loaders differ on headers that lack the entry for certificates, or that run into a section.
    if size_at(optional, 108)? <= CERTIFICATE_DIRECTORY
        || optional.len() < 112 + 8 * (CERTIFICATE_DIRECTORY + 1)
        || end < file.len() - table.len() + 40 * sections
    {
        return None;
    }
    for section in table.as_chunks::<40>().0.get(..sections)? {
        let (size, offset) = (size_at(section, 16)?, size_at(section, 20)?);
        if size != 0 && offset != end {
            return None;
        }
        end = end.checked_add(size)?;
    }
    if end != length {
        return None;
    }

    let (before_checksum, rest) = file.split_at_checked(signature.checked_add(24 + 64)?)?;
    let rest = rest.get(4..)?;
    let (before_entry, rest) = rest.split_at_checked(112 + 8 * CERTIFICATE_DIRECTORY - 68)?;
    Some([before_checksum, before_entry, rest.strip_prefix(&[0; 8])?])
}
