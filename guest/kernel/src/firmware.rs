//! What the kernel needs from UEFI: its tables, its memory map, the hints on its disk, and the end of its boot services.

pub(crate) mod boot_disk;

use std::arch::asm;
use std::ffi::c_void;
use std::ops::Range;

use uefi_raw::table::boot::{MemoryDescriptor, MemoryType};
use uefi_raw::table::system::SystemTable;
use uefi_raw::{Guid, Handle, Status, guid};

use crate::error::Fatal;
use crate::memory_map::MemoryMap;
use crate::page::PAGE;

/// What the firmware leaves once its boot services have ended. Its memory is readable until the kernel
/// switches to its own page tables.
pub(crate) struct Handover<'a> {
    /// This is a raw pointer, since the firmware changes the table and the kernel unmaps it.
    system: *const SystemTable,
    /// `None` if boot services would not end.
    map: Option<RawMap<'a>>,
    /// The area in which a trust domain's firmware logs what it measures.
    pub event_log: Option<*const u8>,
    /// Whether the image may run where it was loaded. There was no console yet to say so on.
    pub placement: Result<(), Fatal>,
}

/// Ends boot services.
///
/// Our firmware has no IDT, so nothing here traps. Under stock OVMF an interrupt runs on the current
/// stack, so nothing here is a leaf function, which could use the red zone.
///
/// # Safety
/// Call once, with the arguments of the entry point. `loaded_at` is the image's memory.
pub(crate) unsafe fn leave(
    image: Handle,
    system: *const SystemTable,
    loaded_at: Range<usize>,
    map: &mut [u64],
) -> Handover<'_> {
    // SAFETY: these are UEFI's own tables and calls, and `size` is that of the buffer. Stock OVMF
    // turns interrupts back on in each call.
    unsafe {
        let event_log = find_event_log(system);
        let placement =
            boot_disk::examine(image, (*system).boot_services, overlaps_parked_vcpus(&loaded_at));
        // Ending boot services can itself change the map, as it does when it validates memory.
        for _ in 0..4 {
            let mut size = size_of_val(map);
            let mut key = 0;
            let mut stride = 0;
            let mut version = 0;
            let services = &*(*system).boot_services;
            let buffer = map.as_mut_ptr().cast();
            let got =
                (services.get_memory_map)(&mut size, buffer, &mut key, &mut stride, &mut version);
            let left = got == Status::SUCCESS
                && (services.exit_boot_services)(image, key) == Status::SUCCESS;
            asm!("cli");
            if left && size <= size_of_val(map) {
                let map = map.get(..size / 8).map(|words| RawMap { words, stride });
                return Handover { system, map, event_log, placement };
            }
        }
        Handover { system, map: None, event_log, placement }
    }
}

/// Whether `range` has memory that a trust domain's other vCPUs use, and that no memory map is trusted
/// to reserve.
fn overlaps_parked_vcpus(range: &Range<usize>) -> bool {
    [EARLY_AREA, ROM_AREA].iter().any(|area| area.start < range.end && range.start < area.end)
}

impl Handover<'_> {
    /// The configuration table of this name.
    ///
    /// # Safety
    /// The firmware's memory must still be mapped.
    pub(crate) unsafe fn table(&self, name: Guid) -> Option<*const c_void> {
        // SAFETY: the system table outlives boot services.
        let system = unsafe { &*self.system };
        (0..system.number_of_configuration_table_entries)
            // SAFETY: so does its list, which has this many entries.
            .map(|index| unsafe { &*system.configuration_table.add(index) })
            .find(|entry| entry.vendor_guid == name)
            .map(|entry| entry.vendor_table.cast_const())
    }

    /// The RAM that is now free, with that which must first be accepted if `can_accept`.
    pub(crate) fn free_ram(&self, can_accept: bool) -> Result<MemoryMap, Fatal> {
        let RawMap { words, stride } = self.map.ok_or(Fatal::BootServices)?;
        read_map(words, stride, can_accept).ok_or(Fatal::MalformedMemoryMap)
    }
}

/// UEFI's memory descriptors, which lie `stride` bytes apart.
#[derive(Clone, Copy)]
struct RawMap<'a> {
    words: &'a [u64],
    stride: usize,
}

/// Stock OVMF keeps its first GHCB here, and that page stays shared. OVMF lists the area as free if
/// the host turns S3 sleep off, so the kernel never uses it.
///
/// In a trust domain the area also has the other vCPUs' page tables and first mailbox, and the flags
/// that they read after reset. The host chooses when they run, which may be long after the firmware
/// has gone. Whoever could write here could then send them to any address.
const EARLY_AREA: Range<usize> = 0x80_0000..0x82_0000;
/// The firmware's own file, which ends at 4 GiB. Those vCPUs may still be running its code, and a
/// provider's firmware may believe a host that calls it RAM.
const ROM_AREA: Range<usize> = 0xFE00_0000..1 << 32;

fn read_map(map: &[u64], stride: usize, can_accept: bool) -> Option<MemoryMap> {
    if stride < size_of::<MemoryDescriptor>() || !stride.is_multiple_of(8) {
        return None;
    }
    let mut ram = MemoryMap::default();
    for words in map.chunks_exact(stride / 8) {
        // SAFETY: the words are aligned, cover a descriptor, and any bits are a valid one.
        let entry = unsafe { &*words.as_ptr().cast::<MemoryDescriptor>() };
        let accepted = match entry.ty {
            MemoryType::CONVENTIONAL
            | MemoryType::BOOT_SERVICES_CODE
            | MemoryType::BOOT_SERVICES_DATA => true,
            MemoryType::UNACCEPTED if can_accept => false,
            _ => continue,
        };
        let start = usize::try_from(entry.phys_start).ok()?;
        let length = usize::try_from(entry.page_count).ok()?.checked_mul(PAGE)?;
        let end = start.checked_add(length)?;
        for usable in [0..EARLY_AREA.start, EARLY_AREA.end..ROM_AREA.start, ROM_AREA.end..end] {
            let part = start.max(usable.start)..end.min(usable.end);
            if !part.is_empty() {
                ram.add(part, accepted)?;
            }
        }
    }
    Some(ram)
}

/// The start of `EFI_CC_MEASUREMENT_PROTOCOL` (UEFI 2.10, section 38.2).
#[repr(C)]
struct MeasurementProtocol {
    get_capability: usize,
    get_event_log:
        unsafe extern "efiapi" fn(&Self, u32, &mut *const u8, &mut u64, &mut u8) -> Status,
}

/// # Safety
/// Boot services must still run.
unsafe fn find_event_log(system: *const SystemTable) -> Option<*const u8> {
    const MEASUREMENT: Guid = guid!("96751a3d-72f4-41a6-a794-ed5d0e67ae6b");
    const TCG_2: u32 = 2;
    let mut protocol = std::ptr::null_mut();
    let mut area = std::ptr::null();
    let mut last_entry = 0;
    let mut truncated = 0;
    // SAFETY: the firmware gives a protocol of the type that its name stands for.
    let found = unsafe {
        let locate = (*(*system).boot_services).locate_protocol;
        let found = locate(&MEASUREMENT, std::ptr::null(), &mut protocol) == Status::SUCCESS && {
            let protocol = &*protocol.cast::<MeasurementProtocol>();
            (protocol.get_event_log)(protocol, TCG_2, &mut area, &mut last_entry, &mut truncated)
                == Status::SUCCESS
        };
        asm!("cli");
        found
    };
    (found && !area.is_null() && truncated == 0).then_some(area)
}
