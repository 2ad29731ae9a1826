//! Whether the firmware took the boot file from a disk, and the hints that lie beside it there.
//!
//! The firmware reads the file for us, so the kernel needs no driver for a disk. Reading a file
//! extends no register.

use std::arch::asm;
use std::cell::{Cell, RefCell};
use std::ptr::null_mut;

use anchorite_machine::{HINTS_ON_DISK, LARGEST_HINTS};
use uefi_raw::protocol::block::BlockIoProtocol;
use uefi_raw::protocol::file_system::{
    FileAttribute, FileMode, FileProtocolV1, SimpleFileSystemProtocol,
};
use uefi_raw::protocol::loaded_image::LoadedImageProtocol;
use uefi_raw::table::boot::BootServices;
use uefi_raw::{Guid, Handle, Status};

use crate::error::Fatal;
use crate::single_thread::SingleThread;

/// Whether the boot file came from a disk, as it does on a provider's firmware and never on ours.
pub(crate) fn is_present() -> bool {
    PRESENT.get()
}

/// The contents of [`HINTS_ON_DISK`], if there is such a file.
pub(crate) fn hints() -> Option<Result<Vec<u8>, Fatal>> {
    let copy = |length: usize| match BYTES.borrow().get(..length) {
        Some(bytes) if length <= LARGEST_HINTS => Ok(bytes.to_vec()),
        _ => Err(Fatal::HintsTooLarge),
    };
    LENGTH.get().map(|length| length.and_then(copy))
}

/// Looks at the device that the boot file came from. If it is a disk, reads the hints, unless the
/// image `is_misplaced` in memory that other vCPUs use. The host shapes the map by which the firmware
/// places the image, and its hints would land where a vCPU that it has paused could later run them.
///
/// # Safety
/// Call once, with the entry point's image, while boot services still run.
pub(super) unsafe fn examine(
    image: Handle,
    services: *const BootServices,
    is_misplaced: bool,
) -> Result<(), Fatal> {
    // SAFETY: each protocol has the type that its name stands for, and the caller promises the rest.
    unsafe {
        let loaded = protocol::<LoadedImageProtocol>(services, image, &LoadedImageProtocol::GUID);
        let Some(device) = loaded.map(|loaded| (*loaded).device_handle) else { return Ok(()) };
        if protocol::<BlockIoProtocol>(services, device, &BlockIoProtocol::GUID).is_none() {
            return Ok(());
        }
        PRESENT.set(true);
        if is_misplaced {
            return Err(Fatal::MisplacedImage);
        }
        let files = protocol(services, device, &SimpleFileSystemProtocol::GUID);
        LENGTH.set(match files.map_or(Err(Status::UNSUPPORTED), |files| read_hints(files)) {
            Ok(length) => Some(Ok(length)),
            Err(Status::NOT_FOUND) => None,
            Err(_) => Some(Err(Fatal::HintsUnreadable)),
        });
    }
    Ok(())
}

static PRESENT: SingleThread<Cell<bool>> = SingleThread(Cell::new(false));
/// One byte more than a file may have, so that a longer one shows.
static BYTES: SingleThread<RefCell<[u8; LARGEST_HINTS + 1]>> = SingleThread(RefCell::new([0; _]));
/// How many of those the firmware says that it read.
static LENGTH: SingleThread<Cell<Option<Result<usize, Fatal>>>> = SingleThread(Cell::new(None));

/// # Safety
/// Boot services must still run.
unsafe fn protocol<T>(
    services: *const BootServices,
    handle: Handle,
    name: &Guid,
) -> Option<*mut T> {
    let mut found = null_mut();
    // SAFETY: the firmware checks the handle, and writes one pointer.
    unsafe { outcome(((*services).handle_protocol)(handle, name, &mut found)).ok()? };
    Some(found.cast::<T>()).filter(|found| !found.is_null())
}

/// Reads the file into [`BYTES`], and returns its length.
///
/// # Safety
/// Boot services must still run, and `files` must be their protocol.
unsafe fn read_hints(files: *mut SimpleFileSystemProtocol) -> Result<usize, Status> {
    let mut name = [0; HINTS_ON_DISK.len() + 1];
    name.iter_mut().zip(HINTS_ON_DISK.encode_utf16()).for_each(|(place, unit)| *place = unit);
    let mut bytes = BYTES.borrow_mut();
    let mut length = bytes.len();
    let mut root: *mut FileProtocolV1 = null_mut();
    let mut file = null_mut();
    // SAFETY: a file is used only once the firmware has opened it, the name ends with a zero, and
    // `length` is that of the buffer. Nothing is closed, since boot services are about to end.
    unsafe {
        outcome(((*files).open_volume)(files, &mut root))?;
        let open = (*root).open;
        outcome(open(root, &mut file, name.as_ptr(), FileMode::READ, FileAttribute::empty()))?;
        outcome(((*file).read)(file, &mut length, bytes.as_mut_ptr().cast()))?;
    }
    Ok(length)
}

/// Every call's status passes through here, since stock OVMF turns interrupts back on in each call.
/// This is part of its caller, which is no leaf function and so keeps nothing in the red zone.
#[inline(always)]
fn outcome(status: Status) -> Result<(), Status> {
    // SAFETY: the kernel expects interrupts to be off.
    unsafe { asm!("cli") };
    if status == Status::SUCCESS { Ok(()) } else { Err(status) }
}
