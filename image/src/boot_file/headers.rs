//! The boot file's first page: the DOS header, Linux's setup header, the PE headers and the section table.

use object::pe::{
    self, ImageBaseRelocation, ImageDataDirectory, ImageDosHeader, ImageNtHeaders64,
    ImageOptionalHeader64, ImageSectionHeader, SectionFlags,
};
use object::pod::{self, Pod};
use object::{LittleEndian as LE, U32};

use super::error::GuestError;
use super::guest::{Guest, PAGE};
use super::setup_header;

/// Each section's size in the file is a multiple of this. With whole pages, a loader that only copies
/// the file leaves the code, constants and data where they belong.
pub(super) const FILE_ALIGNMENT: usize = PAGE;

pub(super) const CODE: SectionFlags = readable(pe::IMAGE_SCN_CNT_CODE, pe::IMAGE_SCN_MEM_EXECUTE);
pub(super) const CONSTANT: SectionFlags = readable(DATA, SectionFlags(0));
pub(super) const WRITABLE: SectionFlags = readable(DATA, pe::IMAGE_SCN_MEM_WRITE);
pub(super) const DISCARDABLE: SectionFlags = readable(DATA, pe::IMAGE_SCN_MEM_DISCARDABLE);

/// What the section table says of one section, besides its place.
pub(super) struct Section {
    pub name: &'static str,
    pub flags: SectionFlags,
    pub memory_size: usize,
    pub file_size: usize,
}

/// The headers for `sections`, which follow them end to end. The last holds the base relocations,
/// and then an empty block that the firmware is not told of.
pub(super) fn write(guest: &Guest, sections: &[Section]) -> Result<Vec<u8>, GuestError> {
    let mut page = vec![0; PAGE];
    let (before, mut rest) = page.split_at_mut(PE_HEADERS);
    let dos: &mut ImageDosHeader = take(&mut &mut *before);
    dos.e_magic.set(LE, pe::IMAGE_DOS_SIGNATURE);
    dos.e_lfanew.set(LE, PE_HEADERS.try_into()?);

    let ImageNtHeaders64 { signature, file_header, optional_header } = take(&mut rest);
    let directories: [&mut ImageDataDirectory; pe::IMAGE_NUMBEROF_DIRECTORY_ENTRIES] =
        std::array::from_fn(|_| take(&mut rest));
    let mut offset = PAGE;
    let mut address = PAGE;
    for (index, section) in sections.iter().enumerate() {
        let header: &mut ImageSectionHeader = take(&mut rest);
        header.name[..section.name.len()].copy_from_slice(section.name.as_bytes());
        header.virtual_size.set(LE, section.memory_size.try_into()?);
        header.virtual_address.set(LE, address.try_into()?);
        header.size_of_raw_data.set(LE, section.file_size.try_into()?);
        header.pointer_to_raw_data.set(LE, offset.try_into()?);
        header.characteristics.set(LE, section.flags);
        if index + 1 == sections.len() {
            let table_size = section.memory_size - size_of::<ImageBaseRelocation>();
            *directories[pe::IMAGE_DIRECTORY_ENTRY_BASERELOC] = ImageDataDirectory {
                virtual_address: header.virtual_address,
                size: U32::new(LE, table_size.try_into()?),
            };
        }
        address += section.memory_size.next_multiple_of(PAGE);
        offset += section.file_size;
    }

    signature.set(LE, pe::IMAGE_NT_SIGNATURE);
    let optional_size =
        size_of::<ImageOptionalHeader64>() + directories.len() * size_of::<ImageDataDirectory>();
    file_header.machine.set(LE, pe::IMAGE_FILE_MACHINE_AMD64);
    file_header.number_of_sections.set(LE, sections.len().try_into()?);
    file_header.size_of_optional_header.set(LE, optional_size.try_into()?);
    let file_flags = pe::IMAGE_FILE_EXECUTABLE_IMAGE | pe::IMAGE_FILE_LARGE_ADDRESS_AWARE;
    file_header.characteristics.set(LE, file_flags);

    optional_header.magic.set(LE, pe::IMAGE_NT_OPTIONAL_HDR64_MAGIC);
    optional_header.address_of_entry_point.set(LE, guest.entry.try_into()?);
    optional_header.base_of_code.set(LE, PAGE.try_into()?);
    optional_header.section_alignment.set(LE, PAGE.try_into()?);
    optional_header.file_alignment.set(LE, FILE_ALIGNMENT.try_into()?);
    optional_header.size_of_image.set(LE, address.try_into()?);
    optional_header.size_of_headers.set(LE, PAGE.try_into()?);
    optional_header.subsystem.set(LE, pe::IMAGE_SUBSYSTEM_EFI_APPLICATION);
    let dll_flags =
        pe::IMAGE_DLLCHARACTERISTICS_DYNAMIC_BASE | pe::IMAGE_DLLCHARACTERISTICS_NX_COMPAT;
    optional_header.dll_characteristics.set(LE, dll_flags);
    optional_header.number_of_rva_and_sizes.set(LE, directories.len().try_into()?);
    setup_header::write(&mut page, &guest.setup)?;
    Ok(page)
}

/// The offset of the PE headers, which come after the setup header.
const PE_HEADERS: usize = 0x280;
const DATA: SectionFlags = pe::IMAGE_SCN_CNT_INITIALIZED_DATA;

const fn readable(contents: SectionFlags, rights: SectionFlags) -> SectionFlags {
    SectionFlags(pe::IMAGE_SCN_MEM_READ.0 | contents.0 | rights.0)
}

/// Splits a structure off the start of `bytes`.
fn take<'a, T: Pod>(bytes: &mut &'a mut [u8]) -> &'a mut T {
    let (structure, rest) =
        pod::from_bytes_mut(std::mem::take(bytes)).expect("the headers fit in their page");
    *bytes = rest;
    structure
}
