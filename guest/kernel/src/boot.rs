//! The entry point, and the way from the firmware to the application.

use std::arch::global_asm;
use std::convert::Infallible;

use anchorite_machine::Hardware;
use anchorite_machine::console::KERNEL_STARTED;
use uefi_raw::Handle;
use uefi_raw::table::system::SystemTable;

use crate::error::Fatal;
use crate::firmware::{self, Handover};
use crate::platform::platform;
use crate::progress::{self, BootStep};
use crate::{backends, console, cpu, image, interrupts, machine, memory, stacks};

// The firmware passes its arguments in RCX and RDX. Its interrupt handlers would run on our stack,
// over the red zone that `core` uses.
global_asm!(
    ".globl efi_entry",
    "efi_entry:",
    "cli",
    "lea rsp, [rip + {stack} + {size}]",
    "mov rdi, rcx",
    "mov rsi, rdx",
    "call {start}",
    stack = sym stacks::MAIN,
    size = const size_of::<stacks::MainStack>(),
    start = sym start,
);

/// Never returns, since the firmware would go on to start something that was not measured.
///
/// The kernel loads its IDT before it asks anything of the CPU or the host, so the firmware's
/// handlers never answer for it.
extern "C" fn start(image: Handle, system: *const SystemTable) -> ! {
    let mut map = [0; 8192];
    // SAFETY: this is the entry point, and the firmware never runs again.
    let Err(reason) = unsafe {
        let firmware = firmware::leave(image, system, image::range(), &mut map);
        backends::assume_plain();
        interrupts::install();
        boot(firmware)
    };
    console::stop(reason)
}

/// Sets up the platform, the CPU and memory, in that order, and runs the application.
///
/// # Safety
/// Call once, with the kernel's IDT loaded.
unsafe fn boot(firmware: Handover) -> Result<Infallible, Fatal> {
    // SAFETY: each step runs once, after those that it needs. Only `detect` reads the firmware's
    // memory, which `take_cpu` takes out of reach and `take_over` reuses.
    let pool = unsafe {
        backends::detect(&firmware)?;
        firmware.placement?;
        take_cpu()?;
        memory::take_over(firmware.free_ram(platform().hardware() == Some(Hardware::Tdx))?)?
    };
    machine::run(&pool)
}

/// Switches to the kernel's page tables, starts the platform, and sets up the CPU.
///
/// # Safety
/// Call once, with the kernel's IDT loaded, when nothing points into the firmware's memory.
pub(crate) unsafe fn take_cpu() -> Result<(), Fatal> {
    // SAFETY: each step runs once, after those that it needs.
    unsafe {
        progress::begin(BootStep::ProtectPages);
        cpu::protect_pages()?;
        progress::begin(BootStep::MapImage);
        memory::map_image()?;
        platform().start()?;
        progress::begin(BootStep::Run);
        if platform().hardware().is_some() {
            console::say(KERNEL_STARTED);
        }
        cpu::set_up()?;
        console::catch_panics();
    }
    Ok(())
}
