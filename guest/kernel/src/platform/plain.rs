//! An ordinary VM, where the instructions themselves reach the host.

use std::arch::asm;

use super::{Platform, Register, Width};

pub struct Plain;

impl Platform for Plain {
    fn read_port(&self, port: u16, width: Width) -> u32 {
        let mut value = 0;
        // SAFETY: reading a port touches no memory.
        unsafe {
            match width {
                Width::U8 => asm!("in al, dx", in("dx") port, inout("eax") value),
                Width::U16 => asm!("in ax, dx", in("dx") port, inout("eax") value),
                Width::U32 => asm!("in eax, dx", in("dx") port, inout("eax") value),
            }
        }
        value
    }

    unsafe fn write_port(&self, port: u16, width: Width, value: u32) {
        // SAFETY: the caller answers for the effect.
        unsafe {
            match width {
                Width::U8 => asm!("out dx, al", in("dx") port, in("eax") value),
                Width::U16 => asm!("out dx, ax", in("dx") port, in("eax") value),
                Width::U32 => asm!("out dx, eax", in("dx") port, in("eax") value),
            }
        }
    }

    fn read_msr(&self, msr: u32) -> u64 {
        let (low, high): (u32, u32);
        // SAFETY: reading an MSR touches no memory, and an unknown one stops the VM.
        unsafe { asm!("rdmsr", in("ecx") msr, out("eax") low, out("edx") high) };
        u64::from(high) << 32 | u64::from(low)
    }

    unsafe fn write_msr(&self, msr: u32, value: u64) {
        // SAFETY: the caller answers for the effect. The upper halves of RAX and RDX are ignored.
        unsafe { asm!("wrmsr", in("ecx") msr, in("rax") value, in("rdx") value >> 32) };
    }

    fn read_register(&self, Register(address): Register, width: Width) -> u32 {
        // SAFETY: a `Register` is aligned, and mapped for good as device memory.
        unsafe {
            match width {
                Width::U8 => (address as *const u8).read_volatile().into(),
                Width::U16 => (address as *const u16).read_volatile().into(),
                Width::U32 => (address as *const u32).read_volatile(),
            }
        }
    }

    unsafe fn write_register(&self, Register(address): Register, width: Width, value: u32) {
        // SAFETY: as for reading, and the caller answers for the effect.
        unsafe {
            match width {
                Width::U8 => asm!("mov [{}], {:l}", in(reg) address, in(reg) value),
                Width::U16 => asm!("mov [{}], {:x}", in(reg) address, in(reg) value),
                Width::U32 => asm!("mov [{}], {:e}", in(reg) address, in(reg) value),
            }
        }
    }

    fn halt(&self) {
        // SAFETY: handlers run on their own stack and change no register. STI takes effect only
        // after HLT has begun, so no wake-up is lost.
        unsafe { asm!("sti", "hlt", "cli") };
    }

    fn stop(&self) -> ! {
        // SAFETY: a fault with an empty IDT shuts the CPU down, so nothing runs after it.
        unsafe { asm!("cli", "lidt [{}]", "ud2", in(reg) &[0_u16; 5], options(noreturn)) }
    }
}
