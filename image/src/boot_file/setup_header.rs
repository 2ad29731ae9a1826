//! Linux's setup header, without which QEMU would not pass the boot file on, and the real-mode code.

use super::error::GuestError;

/// Fills in the first page, around its PE headers. `cross_check` reads the fields back.
///
/// Four fields already hold what QEMU writes there, so the firmware measures the same bytes under every QEMU.
pub(super) fn write(page: &mut [u8], code: &[u8]) -> Result<(), GuestError> {
    if code.len() > CODE_BYTES {
        return Err(GuestError::SetupTooLarge);
    }
    let fields: &[(usize, &[u8])] = &[
        (0x1F1, &[7]),                         // setup_sects: the rest of this page
        (0x1FE, &0xAA55_u16.to_le_bytes()),    // boot_flag
        (0x202, b"HdrS"),                      // header
        (0x206, &0x020F_u16.to_le_bytes()),    // version
        (0x210, &[0xB0]),                      // type_of_loader: QEMU
        (0x211, &[0x81]),                      // loadflags: loaded high, with a heap
        (0x214, &0x10_0000_u32.to_le_bytes()), // code32_start
        (0x224, &0xFE00_u16.to_le_bytes()),    // heap_end_ptr
        (0x228, &0x2_0000_u32.to_le_bytes()),  // cmd_line_ptr
        (CODE_AT, code),
    ];
    for (offset, bytes) in fields {
        page[*offset..][..bytes.len()].copy_from_slice(bytes);
    }
    Ok(())
}

/// The guest's 16-bit entry, which only an enclave's stub kernel runs. It works at any offset.
pub(crate) fn real_mode_code(boot_file: &[u8]) -> &[u8] {
    boot_file.get(CODE_AT..CODE_AT + CODE_BYTES).unwrap_or_default()
}

/// After the section table.
const CODE_AT: usize = 0x600;
/// What fits between the stub's setup header and the end of its second sector.
const CODE_BYTES: usize = 0x400 - 0x268;
