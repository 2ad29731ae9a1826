//! The stacks, each above a page that is left unmapped.

use crate::paging::PAGE;

#[repr(C, align(4096))]
pub struct Stack<const SIZE: usize> {
    guard: [u8; PAGE],
    bytes: [u8; SIZE],
}

pub type Main = Stack<{ 1024 * 1024 }>;
type Small = Stack<{ 16 * 1024 }>;

pub static mut MAIN: Main = Stack::EMPTY;
static mut INTERRUPT: Small = Stack::EMPTY;
static mut EXCEPTION: Small = Stack::EMPTY;
static mut DOUBLE_FAULT: Small = Stack::EMPTY;

impl<const SIZE: usize> Stack<SIZE> {
    const EMPTY: Self = Self { guard: [0; PAGE], bytes: [0; SIZE] };
}

/// The tops of the stacks for interrupts, exceptions and double faults.
pub fn handler_tops() -> [usize; 3] {
    handlers().map(|stack| stack + size_of::<Small>())
}

pub fn is_guard(address: usize) -> bool {
    let page = address & !(PAGE - 1);
    page == &raw const MAIN as usize || handlers().contains(&page)
}

fn handlers() -> [usize; 3] {
    [&raw const INTERRUPT, &raw const EXCEPTION, &raw const DOUBLE_FAULT]
        .map(|stack| stack as usize)
}
