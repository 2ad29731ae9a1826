//! The boot file: the guest and its policy as one PE32+ EFI application.
//!
//! It also has a Linux setup header that already holds the values that QEMU writes there, so the
//! firmware measures the same bytes under every QEMU.

use std::io::{self, Cursor, Read, Seek, SeekFrom};
use std::ops::Range;

use bytes::Bytes;
use linux_loader::loader::{BzImage, Elf, KernelLoader};
use object::read::elf::{ElfFile64, ProgramHeader};
use object::read::pe::PeFile64;
use object::{LittleEndian, Object, RelocationFlags, elf};
use vm_memory::bitmap::BitmapSlice;
use vm_memory::{
    GuestAddress, GuestMemoryBackend as _, GuestMemoryMmap, ReadVolatile, VolatileMemoryError,
    VolatileSlice,
};

/// The most that the guest, or the policy, may take in memory.
const LARGEST_PART: usize = 256 << 20;

/// Why a boot file could not be written or read.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("the guest binary cannot be booted: {0}")]
    Guest(String),
    #[error("the policy and tools take {0} bytes, and the limit is {limit} MiB", limit = LARGEST_PART >> 20)]
    PolicyTooLarge(usize),
    #[error("this is not an Anchorite boot file: {0}")]
    NotBootFile(String),
}

/// Joins the guest and a policy. The same inputs always give the same bytes.
pub fn boot_file(guest_elf: &[u8], policy: &[u8]) -> Result<Vec<u8>, Error> {
    Ok(pieces(&Bytes::copy_from_slice(guest_elf), Bytes::copy_from_slice(policy))?.concat())
}

/// The policy that the guest in `boot_file` will see.
pub fn policy_of(boot_file: &[u8]) -> Result<&[u8], Error> {
    policy_in(boot_file.get(policy_section(boot_file, boot_file.len())?).unwrap_or_default())
}

/// The boot file, in pieces that share what they can with the inputs. The first holds all the headers.
pub(crate) fn pieces(guest_elf: &Bytes, policy: Bytes) -> Result<Vec<Bytes>, Error> {
    if policy.len() > LARGEST_PART {
        return Err(Error::PolicyTooLarge(policy.len()));
    }
    let build = || -> Result<_, Cause> {
        let pieces = write(&Guest::load(guest_elf)?, policy)?;
        // The loader copies whatever follows the header, so it gets just one page of that.
        let start = Vec::from_iter(pieces.iter().flatten().copied().take(2 * PAGE));
        check_setup_header(&start)?;
        Ok(pieces)
    };
    build().map_err(|cause| Error::Guest(cause.to_string()))
}

/// Where the policy's section lies in a file of `length` bytes, whose headers are in `head`.
pub(crate) fn policy_section(head: &[u8], length: usize) -> Result<Range<usize>, Error> {
    let read = || -> Result<_, Cause> {
        let file = PeFile64::parse(head)?;
        let section = file.section_by_name(POLICY).ok_or("it has no policy")?;
        let (start, size) = section.pe_section().pe_file_range();
        let end = usize::try_from(u64::from(start) + u64::from(size))?;
        Ok((end <= length).then_some(usize::try_from(start)?..end).ok_or(CUT_SHORT)?)
    };
    read().map_err(|cause| Error::NotBootFile(cause.to_string()))
}

pub(crate) fn policy_in(section: &[u8]) -> Result<&[u8], Error> {
    let policy = section
        .split_first_chunk()
        .and_then(|(length, rest)| rest.get(..usize::try_from(u64::from_le_bytes(*length)).ok()?));
    policy.ok_or_else(|| Error::NotBootFile(CUT_SHORT.into()))
}

const CUT_SHORT: &str = "its policy is cut short";

type Cause = Box<dyn std::error::Error>;

const PAGE: usize = 4096;
const POLICY: &str = ".policy";
const PE_HEADER: usize = 0x280;
const OPTIONAL_HEADER: usize = PE_HEADER + 24;
const SECTION_TABLE: usize = OPTIONAL_HEADER + 240;

// Section characteristics.
const CODE: u32 = 0x6000_0020;
const CONSTANT: u32 = 0x4000_0040;
const WRITABLE: u32 = 0xC000_0040;
const DISCARDABLE: u32 = 0x4200_0040;

/// The guest, as it is to lie in memory when loaded at address zero.
struct Guest {
    entry: usize,
    segments: Vec<Segment>,
    /// The address and value of each pointer, to which the firmware adds the load address.
    pointers: Vec<(usize, i64)>,
}

struct Segment {
    name: &'static str,
    characteristics: u32,
    address: usize,
    contents: Bytes,
    memory_size: usize,
}

impl Guest {
    fn load(elf: &Bytes) -> Result<Self, Cause> {
        let bytes = &elf[..];
        let file = ElfFile64::<LittleEndian>::parse(bytes)?;
        if file.architecture() != object::Architecture::X86_64 {
            return Err("it is not for x86-64".into());
        }
        let (mut address, mut segments) = (PAGE, Vec::new());
        let mut kinds = [
            (".text", elf::PF_R | elf::PF_X, CODE),
            (".rodata", elf::PF_R, CONSTANT),
            (".data", elf::PF_R | elf::PF_W, WRITABLE),
            ("relocations", elf::PF_R, DISCARDABLE),
        ]
        .into_iter();
        let layout = "it is not code, constants, data and relocations on adjoining pages";
        for header in file.elf_program_headers() {
            if header.p_type(LittleEndian) != elf::PT_LOAD {
                continue;
            }
            let (name, flags, characteristics) = kinds.next().ok_or(layout)?;
            let contents = header.data(LittleEndian, bytes).map_err(|_| "it is cut short")?;
            let memory_size = usize::try_from(header.p_memsz(LittleEndian))?;
            if header.p_flags(LittleEndian) != flags
                || header.p_vaddr(LittleEndian) != address as u64
                || !(contents.len().max(1)..=LARGEST_PART - address).contains(&memory_size)
            {
                return Err(layout.into());
            }
            let contents = elf.slice_ref(contents);
            segments.push(Segment { name, characteristics, address, contents, memory_size });
            address = (address + memory_size).next_multiple_of(PAGE);
        }
        let [code, _, _, _] = &segments[..] else { return Err(layout.into()) };
        let entry = usize::try_from(file.entry())?;
        if !code.holds(entry, 1) {
            return Err("its entry point is outside its code".into());
        }
        check_memory(bytes, &segments, address, entry)?;
        // The last is rewritten as the boot file's own relocations.
        segments.pop();

        let mut pointers = Vec::new();
        for (address, relocation) in file.dynamic_relocations().into_iter().flatten() {
            if relocation.flags() != (RelocationFlags::Elf { r_type: elf::R_X86_64_RELATIVE }) {
                return Err("it needs a dynamic linker".into());
            }
            let address = usize::try_from(address)?;
            if !segments[1..].iter().any(|segment| segment.holds(address, 8)) {
                return Err("it has a pointer outside its data".into());
            }
            pointers.push((address, relocation.addend()));
        }
        pointers.sort_unstable();
        Ok(Self { entry, segments, pointers })
    }

    /// The contents of `segment` with its pointers filled in. Only the span that has pointers is copied.
    fn with_pointers(&self, segment: &Segment) -> Vec<Bytes> {
        let Segment { address, contents, .. } = segment;
        let before = |limit| self.pointers.partition_point(|pointer| pointer.0 < limit);
        let pointers = &self.pointers[before(*address)..before(address + contents.len())];
        let Some((first, last)) = pointers.first().zip(pointers.last()) else {
            return vec![contents.clone()];
        };
        let (start, end) = (first.0 - address, last.0 + 8 - address);
        let mut span = contents[start..end].to_vec();
        for (at, value) in pointers {
            put(&mut span, at - first.0, &value.to_le_bytes());
        }
        vec![contents.slice(..start), span.into(), contents.slice(end..)]
    }

    /// The base relocation table: a block of 64-bit entries for each page that has pointers.
    fn relocations(&self) -> Result<Vec<u8>, Cause> {
        const DIR64: usize = 10 << 12;
        let mut table = Vec::new();
        for page in self.pointers.chunk_by(|a, b| a.0 / PAGE == b.0 / PAGE) {
            let size = (8 + 2 * page.len()).next_multiple_of(4);
            let end = table.len() + size;
            table.extend(word(page[0].0 / PAGE * PAGE)?);
            table.extend(word(size)?);
            for (address, _) in page {
                table.extend(u16::try_from(DIR64 | (address % PAGE))?.to_le_bytes());
            }
            table.resize(end, 0);
        }
        if table.is_empty() {
            return Err("it is not position independent".into());
        }
        Ok(table)
    }
}

impl Segment {
    /// Whether the file gives it `length` bytes at `address`.
    fn holds(&self, address: usize, length: usize) -> bool {
        let offset = address.checked_sub(self.address);
        offset.is_some_and(|offset| offset.saturating_add(length) <= self.contents.len())
    }
}

/// Lays the sections end to end with nothing after them, so that Authenticode covers every byte.
fn write(guest: &Guest, policy: Bytes) -> Result<Vec<Bytes>, Cause> {
    let relocations = Bytes::from(guest.relocations()?);
    let mut sections: Vec<_> = (guest.segments.iter())
        .map(|it| (it.name, it.characteristics, it.memory_size, guest.with_pointers(it)))
        .collect();
    // The kernel looks for the policy on the page after its data.
    let policy_length = Bytes::copy_from_slice(&(policy.len() as u64).to_le_bytes());
    sections.push((POLICY, CONSTANT, 8 + policy.len(), vec![policy_length, policy]));
    sections.push((".reloc", DISCARDABLE, relocations.len(), vec![relocations.clone()]));

    let (mut headers, mut body) = (vec![0; PAGE], Vec::new());
    let (mut offset, mut address, mut last_address) = (PAGE, PAGE, 0);
    for (index, (name, characteristics, memory_size, contents)) in sections.iter().enumerate() {
        let length: usize = contents.iter().map(Bytes::len).sum();
        let (header, stored) = (SECTION_TABLE + 40 * index, length.next_multiple_of(512));
        body.extend(contents.iter().cloned().chain([vec![0; stored - length].into()]));
        put(&mut headers, header, name.as_bytes());
        let fields = [word(*memory_size)?, word(address)?, word(stored)?, word(offset)?];
        put(&mut headers, header + 8, fields.as_flattened());
        put(&mut headers, header + 36, &characteristics.to_le_bytes());
        last_address = address;
        address += memory_size.next_multiple_of(PAGE);
        offset += stored;
    }

    let half = u16::to_le_bytes;
    let fields: &[(usize, &[u8])] = &[
        (0, b"MZ"),
        (0x3C, &word(PE_HEADER)?),
        // The Linux setup header.
        (0x1F1, &[7]), // setup sectors after the first: the rest of this page
        (0x1FE, &half(0xAA55)),
        (0x202, b"HdrS"),
        (0x206, &half(0x020F)), // protocol version
        (0x210, &[0xB0, 0x81]), // loaded by QEMU, high, with a heap
        (0x214, &word(0x10_0000)?),
        (0x224, &half(0xFE00)),   // end of the heap
        (0x228, &word(0x20000)?), // command line
        // The PE headers.
        (PE_HEADER, b"PE\0\0"),
        (PE_HEADER + 4, &half(0x8664)),
        (PE_HEADER + 6, &half(sections.len().try_into()?)),
        (PE_HEADER + 20, &half((SECTION_TABLE - OPTIONAL_HEADER).try_into()?)),
        (PE_HEADER + 22, &half(0x0022)), // executable, large addresses
        (OPTIONAL_HEADER, &half(0x020B)),
        (OPTIONAL_HEADER + 16, &word(guest.entry)?),
        (OPTIONAL_HEADER + 20, &word(PAGE)?),    // base of code
        (OPTIONAL_HEADER + 32, &word(PAGE)?),    // alignment in memory
        (OPTIONAL_HEADER + 36, &word(512)?),     // alignment in the file
        (OPTIONAL_HEADER + 56, &word(address)?), // size in memory
        (OPTIONAL_HEADER + 60, &word(PAGE)?),    // size of the headers
        (OPTIONAL_HEADER + 68, &half(10)),       // EFI application
        (OPTIONAL_HEADER + 70, &half(0x0140)),   // relocatable, works with no-execute
        (OPTIONAL_HEADER + 108, &word(16)?),     // data directories
        (OPTIONAL_HEADER + 152, &word(last_address)?),
        (OPTIONAL_HEADER + 156, &word(relocations.len())?),
    ];
    for (offset, bytes) in fields {
        put(&mut headers, *offset, bytes);
    }
    body.insert(0, headers.into());
    Ok(body)
}

/// Has a VMM's loader read the ELF file too, and checks that it puts the same bytes in the same places.
fn check_memory(guest_elf: &[u8], ours: &[Segment], end: usize, entry: usize) -> Result<(), Cause> {
    let memory = scratch_memory(end)?;
    let base = memory.get_host_address(GuestAddress(0))?.addr();
    let mut theirs = Loads { file: Cursor::new(guest_elf), asked: Vec::new() };
    let loaded = Elf::load(&memory, None, &mut theirs, None)?;
    let ours = ours.iter().filter(|segment| !segment.contents.is_empty());
    let ours = ours.map(|segment| (base + segment.address, segment.contents.as_ptr_range()));
    let theirs = theirs.asked.iter().map(|(address, bytes)| (*address, bytes.as_ptr_range()));
    if loaded.kernel_load.0 == entry as u64 && ours.eq(theirs) {
        Ok(())
    } else {
        Err("linux-loader loads it differently".into())
    }
}

/// A file that notes which of its bytes a loader wants at which address, and spares it the copying.
struct Loads<'a> {
    file: Cursor<&'a [u8]>,
    asked: Vec<(usize, &'a [u8])>,
}

impl ReadVolatile for Loads<'_> {
    fn read_volatile<B: BitmapSlice>(
        &mut self,
        memory: &mut VolatileSlice<B>,
    ) -> Result<usize, VolatileMemoryError> {
        let (file, position) = (*self.file.get_ref(), self.file.position());
        let rest = usize::try_from(position).ok().and_then(|at| file.get(at..)).unwrap_or_default();
        let bytes = rest.get(..memory.len()).unwrap_or(rest);
        self.asked.push((memory.ptr_guard().as_ptr().addr(), bytes));
        self.file.set_position(position + bytes.len() as u64);
        Ok(bytes.len())
    }
}

impl Read for Loads<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read(buffer)
    }
}

impl Seek for Loads<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.file.seek(to)
    }
}

/// Has the same loader read the setup header, and checks that QEMU's edits would change nothing.
fn check_setup_header(file: &[u8]) -> Result<(), Cause> {
    let memory = scratch_memory(file.len())?;
    let loaded = BzImage::load(&memory, Some(GuestAddress(0)), &mut Cursor::new(file), None)?;
    let header = loaded.setup_header.ok_or("linux-loader found no setup header")?;
    let found = (header.type_of_loader, header.loadflags, header.heap_end_ptr, header.cmd_line_ptr);
    if found != (0xB0, 0x81, 0xFE00, 0x20000) {
        return Err("linux-loader reads its setup header differently".into());
    }
    Ok(())
}

fn scratch_memory(size: usize) -> Result<GuestMemoryMmap, Cause> {
    Ok(GuestMemoryMmap::from_ranges(&[(GuestAddress(0), size.next_multiple_of(PAGE))])?)
}

fn word(value: usize) -> Result<[u8; 4], Cause> {
    Ok(u32::try_from(value)?.to_le_bytes())
}

fn put(file: &mut [u8], offset: usize, bytes: &[u8]) {
    file[offset..][..bytes.len()].copy_from_slice(bytes);
}
