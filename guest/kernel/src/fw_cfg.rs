//! Reads the hints from QEMU's fw_cfg device, a byte at a time so that the host writes no memory.

use anchorite_machine::{HINTS_FILE, LARGEST_HINTS};

use crate::error::Fatal;
use crate::platform::{Width, platform};

const SELECTOR: u16 = 0x510;
const DATA: u16 = 0x511;
const SIGNATURE: u16 = 0;
const DIRECTORY: u16 = 0x19;
const MOST_FILES: u32 = 1024;

/// The contents of [`HINTS_FILE`], which are empty if it does not exist.
pub(crate) fn hints() -> Result<Vec<u8>, Fatal> {
    select(SIGNATURE);
    if next() != *b"QEMU" {
        return Ok(Vec::new());
    }
    select(DIRECTORY);
    for _ in 0..u32::from_be_bytes(next()).min(MOST_FILES) {
        let size = u32::from_be_bytes(next());
        let key = u16::from_be_bytes(next());
        let _reserved = next::<2>();
        let padded_name = next::<56>();
        if padded_name.split(|&byte| byte == 0).next() == Some(HINTS_FILE.as_bytes()) {
            if size as usize > LARGEST_HINTS {
                return Err(Fatal::HintsTooLarge);
            }
            select(key);
            return Ok((0..size).flat_map(|_| next::<1>()).collect());
        }
    }
    Ok(Vec::new())
}

fn select(key: u16) {
    // SAFETY: choosing a file starts no transfer.
    unsafe { platform().write_port(SELECTOR, Width::U16, key.into()) };
}

fn next<const N: usize>() -> [u8; N] {
    std::array::from_fn(|_| platform().read_port(DATA, Width::U8).to_le_bytes()[0])
}
