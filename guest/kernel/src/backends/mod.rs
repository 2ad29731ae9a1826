//! The three implementations of [`crate::platform::Platform`], and the choice between them.

mod plain;
mod snp;
mod tdx;

use anchorite_machine::Hardware;

use self::plain::Plain;
use self::snp::Snp;
use self::tdx::Tdx;
use crate::error::Fatal;
use crate::firmware::Handover;
use crate::platform::set_platform;

/// Starts out as an ordinary VM, so that an exception before [`detect`] has a platform to stop.
pub(crate) fn assume_plain() {
    set_platform(&Plain { hardware: None });
}

/// Only an enclave is started without firmware. Whether it is a real one is for its evidence to show.
pub(crate) fn assume_enclave() {
    set_platform(&Plain { hardware: Some(Hardware::Nitro) });
}

/// Finds out what the kernel runs on, from nothing that the host can forge.
///
/// # Safety
/// Call once, with the kernel's IDT loaded and the firmware's memory still mapped.
pub(crate) unsafe fn detect(firmware: &Handover) -> Result<(), Fatal> {
    // SEV-SNP goes first, and is known from the measured firmware's table: its host can hide features from
    // CPUID, and a kernel that missed it would map its data as shared.
    // SAFETY: the caller's promise is the same.
    if let Some(blob) = unsafe { firmware.table(snp::BLOB) } {
        set_platform(&Snp);
        // SAFETY: the table of that name is a blob, and the caller promises the rest.
        unsafe { Snp::prepare(&*blob.cast()) };
        Ok(())
    } else if Tdx::is_present() {
        set_platform(&Tdx);
        // SAFETY: the caller's promise is the same.
        unsafe { Tdx::prepare(firmware.event_log, firmware.placement) }
    } else {
        Plain::check()
    }
}
