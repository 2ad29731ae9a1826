//! Divides memory between the image, the pool that devices share, and one contiguous heap.

use std::ops::Range;

use crate::paging::{self, HEAP_BASE, Kind, LARGE_PAGE, PAGE, PHYSICAL_LIMIT, POOL_BASE};
use crate::virtio::Pool;
use crate::{heap, stacks};

/// Ranges of free physical memory.
pub type Ram = heapless::Vec<Range<usize>, 128>;

/// RAM beyond this is left unused, which bounds the page tables.
const LARGEST_HEAP: usize = 64 << 30;
/// The first MiB holds legacy areas that the memory map may not tell of.
const LOWEST_FRAME: usize = 1 << 20;

unsafe extern "C" {
    static __code: u8;
    static __constants: u8;
    static __data: u8;
    /// The section that the boot-file writer appends: a length, then that many bytes.
    static __policy: usize;
}

pub fn policy() -> &'static [u8] {
    // SAFETY: the section is part of the measured image, and is never written.
    unsafe {
        let start = std::hint::black_box(&raw const __policy);
        std::slice::from_raw_parts(start.add(1).cast(), start.read())
    }
}

/// The address that an instruction has in the ELF file.
pub fn code_offset(address: usize) -> Option<usize> {
    let code = &raw const __code as usize..&raw const __constants as usize;
    code.contains(&address).then(|| address - code.start + PAGE)
}

/// Switches to our own page tables and starts the heap.
///
/// # Safety
/// Call once, when nothing in `ram` is in use but the firmware's page tables.
pub unsafe fn take_over(mut ram: Ram) -> Result<Pool, &'static str> {
    let (code, constants) = (&raw const __code as usize, &raw const __constants as usize);
    let (data, appended) = (&raw const __data as usize, &raw const __policy as usize);
    let end = (policy().as_ptr_range().end as usize).next_multiple_of(PAGE);
    check(&mut ram, &(code..end))?;

    let sections = [
        (code..constants, Kind::Code),
        (constants..data, Kind::Constant),
        (data..appended, Kind::Data),
        (appended..end, Kind::Constant),
    ];
    for (section, kind) in sections {
        for page in section.step_by(PAGE).filter(|&page| !stacks::is_guard(page)) {
            // SAFETY: the sections are disjoint, and `check` found them outside `ram`.
            unsafe { paging::map(page, page, PAGE, kind)? };
        }
    }

    let home = ram.iter_mut().find(|range| large_part(range).len() >= Pool::SIZE);
    let home = home.ok_or("the VM has too little memory")?;
    let pool = large_part(home).start;
    let below_pool = home.start..pool;
    home.start = pool + Pool::SIZE;
    for offset in (0..Pool::SIZE).step_by(LARGE_PAGE) {
        // SAFETY: these frames were just taken out of `ram`.
        unsafe { paging::map(POOL_BASE + offset, pool + offset, LARGE_PAGE, Kind::Shared)? };
    }

    // Large pages go first, to stay aligned, and then the scraps around them.
    let large = ram.iter().flat_map(|range| large_part(range).step_by(LARGE_PAGE));
    let scraps = ram.iter().flat_map(|range| {
        let large = large_part(range);
        (range.start..large.start).chain(large.end..range.end).step_by(PAGE)
    });
    let small = scraps.chain(below_pool.step_by(PAGE));
    let mut size = 0;
    for (frame, page) in
        large.map(|frame| (frame, LARGE_PAGE)).chain(small.map(|frame| (frame, PAGE)))
    {
        if size >= LARGEST_HEAP {
            break;
        }
        // SAFETY: the ranges are disjoint, so each frame comes up once.
        unsafe { paging::map(HEAP_BASE + size, frame, page, Kind::Data)? };
        size += page;
    }

    // SAFETY: the image, the heap and the pool are mapped, each for one use.
    unsafe {
        paging::activate()?;
        heap::start(HEAP_BASE as *mut u8, size)?;
        Ok(Pool::new(POOL_BASE as *mut u8, pool as u64))
    }
}

/// The host shapes the memory map, and a frame that appeared twice would alias two objects.
fn check(ram: &mut Ram, image: &Range<usize>) -> Result<(), &'static str> {
    ram.iter_mut().for_each(|range| range.start = range.start.max(LOWEST_FRAME));
    ram.retain(|range| !range.is_empty());
    let apart = |a: &Range<usize>, b: &Range<usize>| a.end <= b.start || b.end <= a.start;
    let sound = ram.iter().enumerate().all(|(index, range)| {
        (range.start | range.end).is_multiple_of(PAGE)
            && range.end <= PHYSICAL_LIMIT
            && apart(range, image)
            && ram[..index].iter().all(|other| apart(range, other))
    });
    if sound { Ok(()) } else { Err("the firmware's memory map overlaps itself") }
}

/// The whole large pages in `range`, or an empty range at its end.
fn large_part(range: &Range<usize>) -> Range<usize> {
    let large = range.start.next_multiple_of(LARGE_PAGE)..range.end / LARGE_PAGE * LARGE_PAGE;
    if large.is_empty() { range.end..range.end } else { large }
}
