//! What a loader of Linux tells the kernel: the memory map, and the devices on the command line.

use std::ops::Range;

use crate::enclave_error::EnclaveError;
use crate::memory_map::MemoryMap;
use crate::page::PAGE;

/// A checked copy of what the loader left.
pub(crate) struct BootParams {
    ram: heapless::Vec<Range<usize>, MOST_RANGES>,
    /// None of these overlaps RAM.
    pub devices: heapless::Vec<DevicePlace, MOST_DEVICES>,
}

/// Where a virtio-mmio device is said to be.
pub(crate) struct DevicePlace {
    pub registers: Range<usize>,
    /// Its pin on the I/O APIC.
    pub interrupt: u8,
}

/// As many as `boot_params` has room for.
const MOST_RANGES: usize = 128;
const MOST_DEVICES: usize = 16;
/// With its final NUL. The stub kernel's setup header states the same limit.
const LONGEST_COMMAND_LINE: usize = 2048;

impl BootParams {
    /// # Safety
    /// `params` must point to a readable page, and `command_line` to a readable C string.
    pub(crate) unsafe fn read(
        params: *const u8,
        command_line: *const u8,
    ) -> Result<Self, EnclaveError> {
        // SAFETY: as promised, and nothing else runs that could change the page.
        let ram = read_ram(unsafe { &*params.cast() }).ok_or(EnclaveError::MemoryMap)?;
        // SAFETY: the search ends at the string's last byte.
        let end = (0..LONGEST_COMMAND_LINE).find(|&at| unsafe { command_line.add(at).read() } == 0);
        let length = end.ok_or(EnclaveError::CommandLineTooLong)?;
        // SAFETY: these bytes were just read.
        let line = unsafe { std::slice::from_raw_parts(command_line, length) };

        let mut devices = heapless::Vec::new();
        let words = line.split(u8::is_ascii_whitespace);
        for value in words.filter_map(|word| word.strip_prefix(b"virtio_mmio.device=")) {
            let place = parse_place(value).ok_or(EnclaveError::DeviceMalformed)?;
            let Range { start, end } = place.registers;
            if ram.iter().any(|range| range.start < end && start < range.end) {
                return Err(EnclaveError::DeviceInRam);
            }
            devices.push(place).map_err(|_| EnclaveError::TooManyDevices)?;
        }
        Ok(Self { ram, devices })
    }

    /// The whole pages of RAM that are not in `image`.
    pub(crate) fn free_ram(&self, image: &Range<usize>) -> Result<MemoryMap, EnclaveError> {
        let mut map = MemoryMap::default();
        for range in &self.ram {
            let start = range.start.checked_next_multiple_of(PAGE).unwrap_or(usize::MAX);
            let end = range.end & !(PAGE - 1);
            for part in [start..end.min(image.start), start.max(image.end)..end] {
                if !part.is_empty() {
                    map.add(part, true).ok_or(EnclaveError::MemoryMap)?;
                }
            }
        }
        Ok(map)
    }
}

/// Reads `e820_table`, whose entries are an address, a length and a type.
fn read_ram(params: &[u8; PAGE]) -> Option<heapless::Vec<Range<usize>, MOST_RANGES>> {
    const COUNT: usize = 0x1E8;
    const TABLE: usize = 0x2D0;
    const RAM: [u8; 4] = 1_u32.to_le_bytes();
    let table = params.get(TABLE..)?.as_chunks::<20>().0.get(..MOST_RANGES)?;
    let mut ram = heapless::Vec::new();
    for entry in table.get(..usize::from(params[COUNT]))? {
        let (start, rest) = entry.split_first_chunk()?;
        let (length, kind) = rest.split_first_chunk()?;
        if kind == RAM {
            let start = usize::from_le_bytes(*start);
            ram.push(start..start.checked_add(usize::from_le_bytes(*length))?).ok()?;
        }
    }
    (!ram.is_empty()).then_some(ram)
}

/// Reads `SIZE@ADDRESS:INTERRUPT`, which Linux lets an id follow.
fn parse_place(value: &[u8]) -> Option<DevicePlace> {
    let (size, rest) = str::from_utf8(value).ok()?.split_once('@')?;
    let size = match size.strip_suffix(['K', 'k']) {
        Some(kib) => parse_number(kib)?.checked_mul(1024)?,
        None => parse_number(size)?,
    };
    let mut fields = rest.split(':');
    let start = parse_number(fields.next()?)?;
    let interrupt = fields.next()?.parse().ok()?;
    Some(DevicePlace { registers: start..start.checked_add(size)?, interrupt })
}

fn parse_number(text: &str) -> Option<usize> {
    match text.strip_prefix("0x") {
        Some(digits) => usize::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    }
}
