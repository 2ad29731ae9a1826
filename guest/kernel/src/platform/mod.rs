//! The one way to ports, MSRs, device memory and halting.
//!
//! In a confidential VM each of these is a request to the host, not an instruction, so no other
//! module executes them.

mod plain;

use std::arch::x86_64::__cpuid;

use crate::paging;

/// What differs between an ordinary VM, SEV-SNP and TDX. Whatever is read comes from the host.
pub trait Platform {
    fn read_port(&self, port: u16, width: Width) -> u32;

    /// # Safety
    /// The write must not make a device touch private memory.
    unsafe fn write_port(&self, port: u16, width: Width, value: u32);

    fn read_msr(&self, msr: u32) -> u64;

    /// # Safety
    /// The new value must keep the assumptions of running code true.
    unsafe fn write_msr(&self, msr: u32, value: u64);

    fn read_register(&self, register: Register, width: Width) -> u32;

    /// # Safety
    /// The write must not make a device touch private memory.
    unsafe fn write_register(&self, register: Register, width: Width, value: u32);

    /// Waits for an interrupt. One that is already pending ends the wait.
    fn halt(&self);

    /// Ends the VM.
    fn stop(&self) -> !;
}

/// The size of an access, in bytes.
#[derive(Clone, Copy)]
pub enum Width {
    U8 = 1,
    U16 = 2,
    U32 = 4,
}

/// The address of an aligned register inside some [`Registers`].
#[derive(Clone, Copy)]
pub struct Register(usize);

/// A range of device memory.
pub struct Registers {
    mapped: usize,
    length: usize,
}

impl Registers {
    pub fn map(physical: u64, length: usize) -> Result<Self, &'static str> {
        Ok(Self { mapped: paging::map_device(physical, length)?, length })
    }

    /// The register at `offset`, if it is aligned and in range.
    pub fn at(&self, offset: usize, width: Width) -> Option<Register> {
        let fits = offset.checked_add(width as usize)? <= self.length;
        let address = self.mapped.checked_add(offset)?;
        (fits && address.is_multiple_of(width as usize)).then_some(Register(address))
    }

    pub fn read(&self, offset: usize, width: Width) -> u32 {
        platform().read_register(self.expect(offset, width), width)
    }

    /// # Safety
    /// As for [`Platform::write_register`].
    pub unsafe fn write(&self, offset: usize, width: Width, value: u32) {
        // SAFETY: the caller's promise is the same.
        unsafe { platform().write_register(self.expect(offset, width), width, value) }
    }

    fn expect(&self, offset: usize, width: Width) -> Register {
        self.at(offset, width)
            .unwrap_or_else(|| crate::console::stop("a device's registers are misplaced"))
    }
}

pub fn platform() -> &'static impl Platform {
    &plain::Plain
}

/// Refuses a confidential VM. It runs while the firmware still serves CPUID and ports there.
pub fn check() -> Result<(), &'static str> {
    const SEV_STATUS: u32 = 0xC001_0131;
    if __cpuid(0).eax >= 0x21 {
        let leaf = __cpuid(0x21);
        if [leaf.ebx, leaf.edx, leaf.ecx].map(u32::to_le_bytes).as_flattened() == b"IntelTDX    " {
            return Err("this is a TDX guest, and this kernel runs only in an ordinary VM");
        }
    }
    let has_sev = __cpuid(0x8000_0000).eax >= 0x8000_001F && __cpuid(0x8000_001F).eax & 2 != 0;
    if has_sev && platform().read_msr(SEV_STATUS) & 1 != 0 {
        return Err("this is an SEV guest, and this kernel runs only in an ordinary VM");
    }
    Ok(())
}

/// The low and high halves of a value, as registers and descriptors take them.
#[allow(clippy::cast_possible_truncation)]
pub fn halves(value: u64) -> [u32; 2] {
    [value as u32, (value >> 32) as u32]
}
