//! The way from Linux's boot protocol to the application. Only a Nitro enclave starts here.
//!
//! An enclave's PCRs do not cover where its kernel ends, so its kernel is a stub that only jumps to the
//! ramdisk. That holds a lead-in and the boot file, which PCR2 pins exactly. The entry code goes on
//! only if the command line begins with [`COMMAND_LINE`], which shows that the whole stub has run.
//! `docs/internals/clouds.md` has the reasoning.

use std::arch::global_asm;
use std::convert::Infallible;

use anchorite_machine::enclave::{COMMAND_LINE, LEAD_IN_BYTES};

use crate::boot_params::BootParams;
use crate::enclave::{Enclave, Unlinked};
use crate::error::Fatal;
use crate::network::NetworkInterface;
use crate::page::PAGE;
use crate::{backends, boot, console, image, interrupts, machine, memory, stacks};

// The entry code puts six page tables in the lead-in, at any alignment.
const _: () = assert!(LEAD_IN_BYTES >= 7 * PAGE);

global_asm!(
    include_str!("setup.s"),
    include_str!("entry.s"),
    include_str!("unpack.s"),
    command_line = const COMMAND_LINE,
    lead_in = const LEAD_IN_BYTES,
    stack = sym stacks::MAIN,
    stack_size = const size_of::<stacks::MainStack>(),
    start = sym start,
    options(att_syntax),
);

extern "C" fn start(params: *const u8, command_line: *const u8) -> ! {
    backends::assume_enclave();
    console::set_mirror(&Unlinked::BeforeHeartbeat);
    // SAFETY: this is the entry point, and these are the loader's pointers.
    let Err(reason) = unsafe {
        interrupts::install();
        boot(params, command_line)
    };
    console::stop(reason)
}

/// # Safety
/// Call once, with the kernel's IDT loaded, and as for [`BootParams::read`].
unsafe fn boot(params: *const u8, command_line: *const u8) -> Result<Infallible, Fatal> {
    // SAFETY: the entry code has mapped the first 4 GiB, where both lie.
    let params = unsafe { BootParams::read(params, command_line)? };
    let free_ram = params.free_ram(&image::range())?;
    // SAFETY: each step runs once, and nothing points into the loader's memory any more.
    let pool = unsafe {
        boot::take_cpu()?;
        memory::take_over(free_ram)?
    };
    let Enclave { apic, hints, nic, attester } = Enclave::start(&params.devices, &pool)?;
    machine::serve(apic, hints, NetworkInterface::start(nic), Some(attester))
}
