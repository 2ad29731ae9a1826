//! Has rust-vmm's loader read the guest and the boot file too, as a second opinion on our reading.

use std::io::{self, Cursor, Read, Seek, SeekFrom};

use linux_loader::loader::{BzImage, Elf, KernelLoader};
use vm_memory::bitmap::BitmapSlice;
use vm_memory::{
    GuestAddress, GuestMemoryBackend as _, GuestMemoryMmap, ReadVolatile, VolatileMemoryError,
    VolatileSlice,
};

use super::error::GuestError;
use super::guest::{Guest, PAGE};

/// Has a VMM's loader read the ELF file too, and checks that it puts the same bytes in the same places.
pub(super) fn check_memory(guest_elf: &[u8], guest: &Guest) -> Result<(), GuestError> {
    let ours = [&guest.code, &guest.constants, &guest.data, &guest.relocations];
    let memory = scratch_memory(guest.relocations.address + guest.relocations.memory_size)?;
    let base = memory.get_host_address(GuestAddress(0)).map_err(loader_error)?.addr();
    let mut theirs = RecordingFile { file: Cursor::new(guest_elf), asked: Vec::new() };
    let loaded = Elf::load(&memory, None, &mut theirs, None).map_err(loader_error)?;
    let ours = ours.iter().filter(|segment| !segment.contents.is_empty());
    let ours = ours.map(|segment| (base + segment.address, segment.contents.as_ptr_range()));
    let theirs = theirs.asked.iter().map(|(address, bytes)| (*address, bytes.as_ptr_range()));
    if loaded.kernel_load.0 == guest.entry as u64 && ours.eq(theirs) {
        Ok(())
    } else {
        Err(GuestError::LoadedDifferently)
    }
}

/// A file that notes which of its bytes a loader wants at which address, and spares it the copying.
struct RecordingFile<'a> {
    file: Cursor<&'a [u8]>,
    asked: Vec<(usize, &'a [u8])>,
}

impl ReadVolatile for RecordingFile<'_> {
    fn read_volatile<B: BitmapSlice>(
        &mut self,
        memory: &mut VolatileSlice<B>,
    ) -> Result<usize, VolatileMemoryError> {
        let file = *self.file.get_ref();
        let position = self.file.position();
        let rest = usize::try_from(position).ok().and_then(|at| file.get(at..)).unwrap_or_default();
        let bytes = rest.get(..memory.len()).unwrap_or(rest);
        self.asked.push((memory.ptr_guard().as_ptr().addr(), bytes));
        self.file.set_position(position + bytes.len() as u64);
        Ok(bytes.len())
    }
}

impl Read for RecordingFile<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read(buffer)
    }
}

impl Seek for RecordingFile<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.file.seek(to)
    }
}

/// Has the same loader read the setup header, and checks that QEMU's edits would change nothing.
pub(super) fn check_setup_header(file: &[u8]) -> Result<(), GuestError> {
    let memory = scratch_memory(file.len())?;
    let loaded = BzImage::load(&memory, Some(GuestAddress(0)), &mut Cursor::new(file), None)
        .map_err(loader_error)?;
    let header = loaded.setup_header.ok_or(GuestError::NoSetupHeader)?;
    let found = (header.type_of_loader, header.loadflags, header.heap_end_ptr, header.cmd_line_ptr);
    if found != (0xB0, 0x81, 0xFE00, 0x20000) {
        return Err(GuestError::SetupHeaderDiffers);
    }
    Ok(())
}

fn scratch_memory(size: usize) -> Result<GuestMemoryMmap, GuestError> {
    GuestMemoryMmap::from_ranges(&[(GuestAddress(0), size.next_multiple_of(PAGE))])
        .map_err(loader_error)
}

fn loader_error(error: impl std::error::Error + 'static) -> GuestError {
    GuestError::Loader(error.into())
}
