//! Why a boot file could not be written or read.

use std::num::TryFromIntError;

/// Why a boot file could not be written or read.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("the guest binary cannot be booted: {0}")]
    Guest(String),
    #[error("the policy and tools take {0} bytes, and the limit is {limit} MiB", limit = LARGEST_PART >> 20)]
    PolicyTooLarge(usize),
    #[error("this is not an Anchorite boot file: {0}")]
    NotBootFile(String),
}

/// The most that the guest, or the policy, may take in memory.
pub(super) const LARGEST_PART: usize = 256 << 20;

/// Why an ELF file cannot be made into a boot file.
#[derive(Debug, thiserror::Error)]
pub(super) enum GuestError {
    #[error(transparent)]
    Elf(#[from] object::read::Error),
    #[error("it is not for x86-64")]
    Architecture,
    #[error("it is not code, constants, data and relocations on adjoining pages")]
    Layout,
    #[error("it is cut short")]
    CutShort,
    #[error("its entry point is outside its code")]
    EntryPoint,
    #[error("its real-mode code does not fit in a stub kernel")]
    SetupTooLarge,
    #[error("it needs a dynamic linker")]
    Dynamic,
    #[error("it has a pointer outside its data")]
    StrayPointer,
    #[error("it is not position independent")]
    FixedPosition,
    #[error(transparent)]
    TooLarge(#[from] TryFromIntError),
    #[error(transparent)]
    Loader(Box<dyn std::error::Error>),
    #[error("linux-loader loads it differently")]
    LoadedDifferently,
    #[error("linux-loader found no setup header")]
    NoSetupHeader,
    #[error("linux-loader reads its setup header differently")]
    SetupHeaderDiffers,
}
