//! Checks the CPU's features, and turns on those that compiled Rust expects.

use std::arch::x86_64::{__cpuid, __cpuid_count};
use std::arch::{asm, global_asm};

use crate::console;
use crate::platform::{Platform, platform};

/// Stops the VM unless the CPU has what the kernel and its cryptography use.
pub fn check() {
    let (basic, extended) = (__cpuid(1), __cpuid(0x8000_0001));
    let structured = structured_features();
    let needed = [
        ("SSSE3", basic.ecx, 9),
        ("SSE4.1", basic.ecx, 19),
        ("PCLMULQDQ", basic.ecx, 1),
        ("AES", basic.ecx, 25),
        ("XSAVE", basic.ecx, 26),
        ("AVX", basic.ecx, 28),
        ("RDRAND", basic.ecx, 30),
        ("BMI1", structured, 3),
        ("AVX2", structured, 5),
        ("BMI2", structured, 8),
        ("ADX", structured, 19),
        ("NX", extended.edx, 20),
    ];
    if let Some((name, ..)) = needed.iter().find(|(_, word, bit)| word >> bit & 1 == 0) {
        console::stop(format_args!("the CPU lacks {name}; give QEMU `-cpu host` or `-cpu max`"));
    }
}

pub fn has_rdseed() -> bool {
    structured_features() >> 18 & 1 != 0
}

pub fn has_x2apic() -> bool {
    __cpuid(1).ecx >> 21 & 1 != 0
}

/// Turns on vector registers, page protections and thread-local variables.
///
/// # Safety
/// Call once, after [`check`] and after loading the segment registers.
pub unsafe fn set_up() {
    const EFER: u32 = 0xC000_0080;
    const NO_EXECUTE: u64 = 1 << 11;
    const FS_BASE: u32 = 0xC000_0100;
    const WRITE_PROTECT: u64 = 1 << 16;
    const FXSR_XMM_EXCEPTIONS_AND_XSAVE: u64 = 1 << 9 | 1 << 10 | 1 << 18;
    const X87_SSE_AVX_AND_AVX512: u32 = 0b1110_0111;

    let states = __cpuid_count(0xD, 0).eax & X87_SSE_AVX_AND_AVX512;
    // SAFETY: these only add features, which `check` found. Nothing has used FS yet.
    unsafe {
        asm!("mov {0}, cr0", "or {0}, {1}", "mov cr0, {0}", out(reg) _, in(reg) WRITE_PROTECT);
        let bits = FXSR_XMM_EXCEPTIONS_AND_XSAVE;
        asm!("mov {0}, cr4", "or {0}, {1}", "mov cr4, {0}", out(reg) _, in(reg) bits);
        asm!("xsetbv", in("ecx") 0, in("eax") states, in("edx") 0);
        let efer = platform().read_msr(EFER);
        if efer & NO_EXECUTE == 0 {
            platform().write_msr(EFER, efer | NO_EXECUTE);
        }
        platform().write_msr(FS_BASE, thread_pointer() as u64);
    }
}

fn structured_features() -> u32 {
    if __cpuid(0).eax >= 7 { __cpuid_count(7, 0).ebx } else { 0 }
}

/// The System V layout: the variables end at the thread pointer, which points to itself.
#[repr(C, align(64))]
struct ThreadBlock {
    variables: [u8; 4096],
    pointer: usize,
}

// Both sections must exist, and their alignment must be known, for `thread_pointer` to agree with
// the linker.
global_asm!(
    ".pushsection .tdata.anchor, \"awT\", @progbits",
    ".balign 64",
    ".byte 0",
    ".popsection",
    ".pushsection .tbss.anchor, \"awT\", @nobits",
    ".zero 1",
    ".popsection",
);

/// # Safety
/// Call once.
unsafe fn thread_pointer() -> usize {
    static mut BLOCK: ThreadBlock = ThreadBlock { variables: [0; 4096], pointer: 0 };
    unsafe extern "C" {
        static __tls: u8;
        static __tls_zeros: u8;
        static __tls_end: u8;
    }
    let start = &raw const __tls;
    let size = (&raw const __tls_end as usize - start as usize).next_multiple_of(64);
    // SAFETY: nothing else refers to the block, and the linker puts the initial values here.
    let (block, initial) = unsafe {
        let length = &raw const __tls_zeros as usize - start as usize;
        (&mut *std::ptr::addr_of_mut!(BLOCK), std::slice::from_raw_parts(start, length))
    };
    let Some(offset) = block.variables.len().checked_sub(size) else {
        console::stop("the thread-local variables do not fit their block")
    };
    block.variables[offset..][..initial.len()].copy_from_slice(initial);
    block.pointer = &raw const block.pointer as usize;
    block.pointer
}
