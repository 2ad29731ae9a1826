//! An Intel TDX guest. It asks the host for everything by an explicit call, as Intel's GHCI defines.

mod event_log;
mod quote;
mod vmcall;

use std::arch::asm;
use std::arch::x86_64::{__cpuid, __cpuid_count};

use anchorite_machine::Hardware;
use tdx_tdcall::tdx;

use self::vmcall::{SHARED_BIT, call, shared};
use super::plain::Plain;
use crate::error::Fatal;
use crate::firmware::boot_disk;
use crate::page::{LARGE_PAGE, PAGE};
use crate::platform::{AddressBits, Attester, Platform, Register, Trap, VE_VECTOR, Width};
use crate::shared_pool::SharedPool;
use crate::{console, cpu};

/// The platform of a trust domain.
pub(crate) struct Tdx;

impl Tdx {
    /// In a trust domain these two leaves come from the TDX module, not from the host.
    pub(crate) fn is_present() -> bool {
        __cpuid(0).eax >= 0x21 && {
            let leaf = __cpuid_count(0x21, 0);
            [leaf.ebx, leaf.edx, leaf.ecx].map(u32::to_le_bytes).as_flattened() == b"IntelTDX    "
        }
    }

    /// Checks how the trust domain was made, and copies the event log. Whether it may be debugged
    /// or migrated is in its quote, for the verifier to judge. `placement` is whether the image may
    /// run where it lies.
    ///
    /// # Safety
    /// Call once, with the firmware's log area, while the firmware's memory is mapped.
    pub(crate) unsafe fn prepare(
        log_area: Option<*const u8>,
        placement: Result<(), Fatal>,
    ) -> Result<(), Fatal> {
        const SEPT_VE_DISABLE: u64 = 1 << 28;
        let info = tdx::tdcall_get_td_info().ok().filter(|info| matches!(info.gpaw, 48 | 52));
        let info = info.ok_or(Fatal::TdxAddressWidth)?;
        SHARED_BIT.set(1 << info.gpaw.saturating_sub(1));
        if info.attributes & SEPT_VE_DISABLE == 0 {
            return Err(Fatal::SeptVeEnabled);
        }
        // A provider's firmware parks the other vCPUs in memory that it reserves or that the kernel
        // never takes. They wait on a private mailbox, which the host cannot write and we never do.
        // They have no IDT, so an NMI only shuts one down.
        if info.num_vcpus != 1 && !boot_disk::is_present() {
            return Err(Fatal::SeveralVcpus);
        }
        // The log holds bytes that the host chose, which must not land where those vCPUs run.
        placement?;
        // SAFETY: the caller's promise is the same.
        let kept = log_area.and_then(|area| unsafe { event_log::keep(area) });
        kept.ok_or(Fatal::NoEventLog)
    }
}

// The functions of TDG.VP.VMCALL.
const HALT: u64 = 12;
const PORT: u64 = 30;
const MMIO: u64 = 48;
const FATAL_ERROR: u64 = 0x10003;
const READ: u64 = 0;
const WRITE: u64 = 1;

/// Reaches registers with ordinary instructions, through a shared mapping.
const DIRECT: Plain = Plain { hardware: None };

impl Platform for Tdx {
    fn hardware(&self) -> Option<Hardware> {
        Some(Hardware::Tdx)
    }

    fn address_bits(&self) -> AddressBits {
        AddressBits { private: 0, shared: SHARED_BIT.get() }
    }

    unsafe fn accept(&self, frame: usize, size: usize) -> Result<(), Fatal> {
        let accept = |frame: usize, level| tdx::tdcall_accept_page(frame as u64 | level).is_ok();
        // A large page fails if the host backs it with small ones.
        let accepted = size == LARGE_PAGE && accept(frame, 1)
            || (frame..frame.saturating_add(size)).step_by(PAGE).all(|frame| accept(frame, 0));
        if accepted { Ok(()) } else { Err(Fatal::PageNotAccepted) }
    }

    unsafe fn share(&self, _: usize, frame: usize, size: usize) -> Result<(), Fatal> {
        // This resumes where the host stopped, if that is within the range, a bounded number of times.
        tdx::tdvmcall_mapgpa(true, frame as u64, size).map_err(|_| Fatal::SharingRefused)
    }

    /// The module raises #VE for the leaves that it leaves to the host, which is not asked.
    fn answer_cpuid(&self, trap: Trap, _: u32, _: u32) -> Option<[u32; 4]> {
        const CPUID: u32 = 10;
        (trap.vector == VE_VECTOR && tdx::tdcall_get_ve_info().ok()?.exit_reason == CPUID)
            .then_some([0; 4])
    }

    fn attester(&self, pool: &SharedPool) -> Option<Box<dyn Attester>> {
        Some(Box::new(quote::Quoter::new(pool)))
    }

    fn read_port(&self, port: u16, width: Width) -> u32 {
        // The console is a port, so no message can report this failure.
        width.truncate(
            call(PORT, [width as u64, READ, port.into(), 0]).unwrap_or_else(|_| self.stop()),
        )
    }

    unsafe fn write_port(&self, port: u16, width: Width, value: u32) {
        if call(PORT, [width as u64, WRITE, port.into(), value.into()]).is_err() {
            self.stop();
        }
    }

    fn read_apic_msr(&self, msr: u32) -> u64 {
        or_stop(tdx::tdvmcall_rdmsr(msr))
    }

    unsafe fn write_apic_msr(&self, msr: u32, value: u64) {
        const TASK_PRIORITY: u32 = 0x808;
        const END_OF_INTERRUPT: u32 = 0x80B;
        match msr {
            // SAFETY: the caller answers for the effect. The CPU itself virtualises these two.
            TASK_PRIORITY | END_OF_INTERRUPT => unsafe { cpu::write_msr(msr, value) },
            _ => or_stop(tdx::tdvmcall_wrmsr(msr, value)),
        }
    }

    fn place_registers(&self, physical: usize, length: usize) -> Result<usize, Fatal> {
        DIRECT.place_registers(physical, length)
    }

    /// A host may refuse the call for a real device's registers, which it maps into the VM. Those
    /// are reached directly, as edk2 does. If they are not mapped after all, #VE stops the VM.
    fn read_register(&self, register: Register, width: Width) -> u32 {
        match call(MMIO, [width as u64, READ, shared(register.physical() as u64), 0]) {
            Ok(value) => width.truncate(value),
            Err(_) => DIRECT.read_register(register, width),
        }
    }

    unsafe fn write_register(&self, register: Register, width: Width, value: u32) {
        let address = shared(register.physical() as u64);
        if call(MMIO, [width as u64, WRITE, address, value.into()]).is_err() {
            // SAFETY: the caller's promise is the same.
            unsafe { DIRECT.write_register(register, width, value) };
        }
    }

    /// STI does not shield a TDCALL as it does HLT. So interrupts stay off, while the host is told
    /// that they are not blocked, and one that is pending is taken afterwards.
    fn halt(&self) {
        or_stop(call(HALT, [0; 4]));
        // SAFETY: handlers run on their own stack and change no register.
        unsafe { asm!("sti", "nop", "cli") };
    }

    fn stop(&self) -> ! {
        loop {
            // The host may resume the guest, with any status.
            let _ = call(FATAL_ERROR, [0; 4]);
        }
    }
}

/// The host's answer. A refusal stops the VM.
fn or_stop<T, E>(reply: Result<T, E>) -> T {
    reply.unwrap_or_else(|_| console::stop(Fatal::AccessRefused))
}
