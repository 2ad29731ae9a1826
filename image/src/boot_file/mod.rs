//! The boot file: the guest and its policy as one PE32+ EFI application.

mod cross_check;
mod error;
mod guest;
mod headers;
mod setup_header;
mod writer;

use std::ops::Range;

use bytes::Bytes;
use object::Object as _;
use object::read::pe::PeFile64;

pub use self::error::Error;
use self::error::{GuestError, LARGEST_PART};
use self::guest::{Guest, PAGE};
pub(crate) use self::setup_header::real_mode_code;
use self::writer::{POLICY, write};

/// What a boot file is called, in a build's folder and in the state of a test boot.
pub const BOOT_FILE_NAME: &str = "anchorite.efi";

/// Where an enclave enters the boot file. The kernel's linker script puts that code first.
pub(crate) const ENTRY_CODE_AT: usize = PAGE;

/// Joins the guest and a policy. The same inputs always give the same bytes.
pub fn boot_file(guest_elf: &[u8], policy: &[u8]) -> Result<Vec<u8>, Error> {
    Ok(pieces(&Bytes::copy_from_slice(guest_elf), Bytes::copy_from_slice(policy))?.concat())
}

/// The policy that the guest in `boot_file` will see.
pub fn policy_of(boot_file: &[u8]) -> Result<&[u8], Error> {
    policy_in(boot_file.get(policy_section(boot_file, boot_file.len())?).unwrap_or_default())
}

/// The boot file, in pieces that share what they can with the inputs. The first holds all the headers.
pub(crate) fn pieces(guest_elf: &Bytes, policy: Bytes) -> Result<Vec<Bytes>, Error> {
    if policy.len() > LARGEST_PART {
        return Err(Error::PolicyTooLarge(policy.len()));
    }
    let build = || -> Result<_, GuestError> {
        let guest = Guest::load(guest_elf)?;
        cross_check::check_memory(guest_elf, &guest)?;
        let pieces = write(&guest, policy)?;
        // The loader copies whatever follows the header, so it gets just one page of that.
        let start = Vec::from_iter(pieces.iter().flatten().copied().take(2 * PAGE));
        cross_check::check_setup_header(&start)?;
        Ok(pieces)
    };
    build().map_err(|cause| Error::Guest(cause.to_string()))
}

/// Where the policy's section lies in a file of `length` bytes, whose headers are in `head`.
pub(crate) fn policy_section(head: &[u8], length: usize) -> Result<Range<usize>, Error> {
    let read = || -> Result<_, Box<dyn std::error::Error>> {
        let file = PeFile64::parse(head)?;
        let section = file.section_by_name(POLICY).ok_or("it has no policy")?;
        let (start, size) = section.pe_section().pe_file_range();
        let end = usize::try_from(u64::from(start) + u64::from(size))?;
        Ok((end <= length).then_some(usize::try_from(start)?..end).ok_or(CUT_SHORT)?)
    };
    read().map_err(|cause| Error::NotBootFile(cause.to_string()))
}

pub(crate) fn policy_in(section: &[u8]) -> Result<&[u8], Error> {
    let policy = section
        .split_first_chunk()
        .and_then(|(length, rest)| rest.get(..usize::try_from(u64::from_le_bytes(*length)).ok()?));
    policy.ok_or_else(|| Error::NotBootFile(CUT_SHORT.into()))
}

const CUT_SHORT: &str = "its policy is cut short";
