//! The measured sections of an enclave image, but for the boot file: a stub kernel, and the way from it.
//!
//! PCR1 covers the kernel, the command line and the first ramdisk as one run of bytes, which the parent
//! may divide as it likes. So it can leave any stretch out of the kernel, and have the rest run.
//! **Each byte after the real-mode code must therefore be harmless after any other**, and a test boots
//! every such cut. `docs/internals/clouds.md` has the reasoning.

use anchorite_machine::enclave::LEAD_IN_BYTES;

use crate::boot_file::{ENTRY_CODE_AT, real_mode_code};

/// One byte, since PCR2 covers only the ramdisks after the first. As code it changes a register that
/// nobody reads. As text it spoils the command line, if the parent adds it to that.
pub(super) const FIRST_RAMDISK: [u8; 1] = *b"B";

/// A bzImage whose three entries jump to the ramdisk. The offsets and names are those of Linux's x86
/// boot protocol, version 2.13.
pub(super) fn kernel(boot_file: &[u8]) -> Vec<u8> {
    // The 32-bit entry is the payload's start, and runs on into the 64-bit one at 0x200. Two more
    // fillers put the jump's displacement at a multiple of four. Otherwise the zeros that align the
    // ramdisk could be cut into it, and have it name a tool's bytes.
    let mut payload = [&[CLD; 0x202][..], &JUMP_TO_RAMDISK].concat();
    payload.resize(payload.len().next_multiple_of(16), CLD);
    let paragraphs = u32::try_from(payload.len() / 16).expect("the payload is small");

    let mut setup = vec![0; 1024];
    let fields: &[(usize, &[u8])] = &[
        (0x1EF, &[0xFF, 0xFF]),                  // sentinel
        (0x1F1, &[1]),                           // setup_sects
        (0x1F2, &1_u16.to_le_bytes()),           // root_flags: read-only
        (0x1F4, &paragraphs.to_le_bytes()),      // syssize
        (0x1FA, &0xFFFF_u16.to_le_bytes()),      // vid_mode: normal
        (0x1FE, &0xAA55_u16.to_le_bytes()),      // boot_flag
        (0x200, &[0xEB, 0x66]),                  // jump: the 16-bit entry, to the header's end
        (0x202, b"HdrS"),                        // header
        (0x206, &0x020D_u16.to_le_bytes()),      // version
        (0x20C, &0x1000_u16.to_le_bytes()),      // start_sys_seg
        (0x211, &[1]),                           // loadflags: loaded high
        (0x212, &0x8000_u16.to_le_bytes()),      // setup_move_size
        (0x214, &0x10_0000_u32.to_le_bytes()),   // code32_start
        (0x22C, &0x3FFF_FFFF_u32.to_le_bytes()), // initrd_addr_max: loaders map at least 1 GiB
        (0x230, &0x20_0000_u32.to_le_bytes()),   // kernel_alignment
        (0x234, &[1]),                           // relocatable_kernel
        (0x235, &[12]),                          // min_alignment: a page
        (0x236, &1_u16.to_le_bytes()),           // xloadflags: a 64-bit entry, and all below 4 GiB
        (0x238, &0x7FF_u32.to_le_bytes()),       // cmdline_size
        (0x258, &0x100_0000_u64.to_le_bytes()),  // pref_address
        (0x260, &0x1000_u32.to_le_bytes()),      // init_size
        (0x268, real_mode_code(boot_file)),
    ];
    for (offset, bytes) in fields {
        setup[*offset..][..bytes.len()].copy_from_slice(bytes);
    }
    [setup, payload].concat()
}

/// What precedes the boot file in the second ramdisk. A CPU that runs past the end of a shortened
/// kernel lands in it, and so reaches the entry code's check before any byte of a tool.
pub(super) fn lead_in() -> Vec<u8> {
    const JMP: u8 = 0xE9;
    let distance = u32::try_from(ENTRY_CODE_AT).expect("it is a page").to_le_bytes();
    [&vec![CLD; LEAD_IN_BYTES - 1 - distance.len()][..], &[JMP], &distance].concat()
}

/// `mov ebx, [rsi + ramdisk_image]` and `jmp rbx`, which mean the same in 32-bit mode. No part of
/// these changes RSI, or gives RBX an address inside the ramdisk.
const JUMP_TO_RAMDISK: [u8; 8] = [0x8B, 0x9E, 0x18, 0x02, 0x00, 0x00, 0xFF, 0xE3];

/// The filler. Unlike `nop` it names no memory when it is read as an operand, and after 0xFF it faults.
const CLD: u8 = 0xFC;
