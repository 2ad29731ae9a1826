//! The entry point, and the way from the firmware to the application.

use std::arch::{asm, global_asm};
use std::convert::Infallible;

use uefi_raw::table::boot::{MemoryDescriptor, MemoryType};
use uefi_raw::table::system::SystemTable;
use uefi_raw::{Handle, Status};

use crate::memory::{self, Ram};
use crate::paging::PAGE;
use crate::{console, cpu, interrupts, machine, platform, stacks};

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
    size = const size_of::<stacks::Main>(),
    start = sym start,
);

/// Never returns, since the firmware would go on to start something that was not measured.
extern "C" fn start(image: Handle, system: &SystemTable) -> ! {
    console::start();
    let Err(reason) = boot(image, system);
    console::stop(reason)
}

fn boot(image: Handle, system: &SystemTable) -> Result<Infallible, &'static str> {
    platform::check()?;
    cpu::check();
    let ram = leave_firmware(image, system)?;
    // SAFETY: the firmware is gone, and each step runs once, after those that it needs. The last
    // reuses the firmware's memory, and by then nothing points into it.
    let pool = unsafe {
        interrupts::install();
        cpu::set_up();
        console::catch_panics();
        memory::take_over(ram)?
    };
    machine::run(pool)
}

/// Ends boot services, and returns the RAM that is then free.
fn leave_firmware(image: Handle, system: &SystemTable) -> Result<Ram, &'static str> {
    let mut map = [0_u64; 8192];
    // Ending boot services can itself change the map, as it does when it validates memory.
    for _ in 0..4 {
        let (mut size, mut key, mut stride, mut version) = (size_of_val(&map), 0, 0, 0);
        // SAFETY: these are UEFI's own tables and calls, and `size` is that of the buffer. Each
        // call turns interrupts back on; this function is no leaf, so it has no red zone.
        let left = unsafe {
            let services = &*system.boot_services;
            let buffer = map.as_mut_ptr().cast();
            let got =
                (services.get_memory_map)(&mut size, buffer, &mut key, &mut stride, &mut version);
            let left = got == Status::SUCCESS
                && (services.exit_boot_services)(image, key) == Status::SUCCESS;
            asm!("cli");
            left
        };
        if left {
            return free_ram(&map, size, stride).ok_or("the firmware's memory map is malformed");
        }
    }
    Err("the firmware would not end its boot services")
}

fn free_ram(map: &[u64], size: usize, stride: usize) -> Option<Ram> {
    if stride < size_of::<MemoryDescriptor>() || !stride.is_multiple_of(8) {
        return None;
    }
    let mut ram = Ram::new();
    for words in map.get(..size / 8)?.chunks_exact(stride / 8) {
        // SAFETY: the words are aligned, cover a descriptor, and any bits are a valid one.
        let entry = unsafe { &*words.as_ptr().cast::<MemoryDescriptor>() };
        if let MemoryType::CONVENTIONAL
        | MemoryType::BOOT_SERVICES_CODE
        | MemoryType::BOOT_SERVICES_DATA = entry.ty
        {
            let start = usize::try_from(entry.phys_start).ok()?;
            let length = usize::try_from(entry.page_count).ok()?.checked_mul(PAGE)?;
            let end = start.checked_add(length)?;
            match ram.last_mut() {
                Some(last) if last.end == start => last.end = end,
                _ => ram.push(start..end).ok()?,
            }
        }
    }
    Some(ram)
}
