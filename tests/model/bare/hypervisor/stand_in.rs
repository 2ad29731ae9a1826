//! A stand-in for firmware, for what the real one never does: it lies about memory, and starts a guest
//! again and again. It has stock OVMF's tables and handlers, and the few services that a kernel needs
//! in order to leave. Each service is an invalid instruction, which traps.

use crate::boot::Launch;
use crate::cpu::{Cpu, Field, RAX, RCX, RDX, RSP};
use crate::guest::Guest;
use crate::host::{self, Result};
use crate::machine::{PAGE, fill_page, peek, poke};
use crate::mailbox::{HIGH_MEMORY, LOG_SIZE, Request, Trick};
use crate::pages::{self, Arena, LARGE, MARK, Pages, State, TABLE};
use crate::{cpu, cpuid};

pub const TABLE_HEADER: u64 = 24;
/// Where the system table points at the boot services.
pub const BOOT_SERVICES: u64 = 96;
pub const RESERVED_PAGES: u64 = 4 + 2 * LOG_SIZE / PAGE;

// Places among the boot services.
pub const RAISE_TPL: u64 = 0;
pub const RESTORE_TPL: u64 = 1;
pub const ALLOCATE_PAGES: u64 = 2;
pub const FREE_PAGES: u64 = 3;
pub const GET_MEMORY_MAP: u64 = 4;
pub const HANDLE_PROTOCOL: u64 = 16;
pub const LOAD_IMAGE: u64 = 22;
pub const EXIT_BOOT_SERVICES: u64 = 26;
pub const LOCATE_PROTOCOL: u64 = 37;

pub fn boot_pages() -> u64 {
    STACK_PAGES + 7 + pages::gibs()
}

#[derive(Default)]
pub struct StandIn {
    pub ghcb: u64,
    root: u64,
    idt: u64,
    stubs: u64,
    /// The boot services, and after them the protocols.
    services: u64,
    log: u64,
    last_event: u64,
    map_key: u64,
    left: bool,
}

impl StandIn {
    /// Also returns the CPU at the guest's entry point.
    pub fn new(launch: &Launch, tables: &mut Arena, pages: &Pages) -> (Self, Cpu) {
        unsafe extern "C" {
            static descriptors: [u64; 3];
        }
        let mut boot = launch.boot_services.clone();
        let mut reserved = launch.reserved.clone();
        let [system, ghcb, secrets, cpuid_page] = [1; 4].map(|pages| reserved.take(pages));
        let [log, final_events] = [LOG_SIZE / PAGE; 2].map(|pages| reserved.take(pages));
        let [stubs, services, idt] = [1; 3].map(|pages| boot.take(pages));
        let [last_event, ..] = host::ask(Request::START, [secrets, log, final_events, 0]);

        fill_page(stubs, 0x0B0F_0B0F_0B0F_0B0F);
        (0..RETURNED).for_each(|at| poke(services + TABLE_HEADER + 8 * at, stubs + 2 * at));
        let configuration = system + 0x100;
        let blob = system + 0x200;
        let gdt = services + 0x800;
        poke(system, *b"IBI SYST");
        poke(system + BOOT_SERVICES, [services, 1, configuration]);
        if host::is_tdx() {
            poke(configuration, [FINAL_EVENTS[0], FINAL_EVENTS[1], final_events]);
        } else {
            const MAGIC_AND_VERSION: u64 = 0x0001_4544_4D41;
            poke(configuration, [SNP_BLOB[0], SNP_BLOB[1], blob]);
            poke(blob, [MAGIC_AND_VERSION, secrets, PAGE, cpuid_page, PAGE]);
            cpuid::write_page(cpuid_page);
            pages.set(ghcb, State::Shared);
            pages.set(FIRST_GHCB, State::Shared);
        }

        let five_levels = host::plays(Trick::FiveLevelPaging);
        let root = identity_map(&mut boot, ghcb, five_levels);
        let mut cpu = Cpu::new(tables, root, launch.entry);
        if five_levels {
            cpu.set(Field::Cr4, cpu.get(Field::Cr4) | cpu::FIVE_LEVELS);
        }
        // SAFETY: the descriptors are constant, and have their accessed bits set.
        poke(gdt, unsafe { descriptors });
        cpu.set(Field::Gdt, 23 << 32);
        cpu.set(Field::GdtBase, gdt);
        cpu.set(Field::Idt, 0xFFF << 32);
        cpu.set(Field::IdtBase, idt);
        if host::is_tdx() {
            cpu.set(Field::Efer, cpu.get(Field::Efer) | cpu::NO_EXECUTE_ENABLE);
        }
        let stack = boot.take(STACK_PAGES) + STACK_PAGES * PAGE - 40;
        poke(stack, stubs + 2 * RETURNED);
        (cpu.registers[RSP], cpu.registers[RCX], cpu.registers[RDX]) = (stack, IMAGE, system);
        let map_key = 1;
        let left = false;
        (Self { ghcb, root, idt, stubs, services, log, last_event, map_key, left }, cpu)
    }

    /// The table of the protocol whose first place has this number.
    pub fn table_at(&self, place: u64) -> u64 {
        self.services + TABLE_HEADER + 8 * place
    }

    /// Zeros, for the protocol that describes the boot file.
    pub fn loaded_image(&self) -> u64 {
        self.services + 0x600
    }
}

impl Guest<'_> {
    /// Whether an exception would reach the firmware's handler, and not the guest's.
    pub fn firmware_has_idt(&self) -> bool {
        self.stand_in.idt != 0 && self.cpu.get(Field::IdtBase) == self.stand_in.idt
    }

    /// Like [`Self::firmware_has_idt`], and that handler must then still be able to work.
    pub fn firmware_handles(&self) -> Result<bool> {
        if self.firmware_has_idt() {
            let intact = self.cpu.get(Field::Cr3) == self.stand_in.root
                && [self.snp.msr, self.snp.registered] == [self.stand_in.ghcb; 2];
            require!(intact, "the firmware's exception handler lost its page tables or its GHCB");
        }
        Ok(self.firmware_has_idt())
    }

    /// Carries out a service, if the guest is at one, and says whether it was.
    pub fn firmware_call(&mut self) -> Result<bool> {
        let service = self.cpu.get(Field::Rip).wrapping_sub(self.stand_in.stubs) / 2;
        if self.stand_in.stubs == 0 || service > RETURNED {
            return Ok(false);
        }
        require!(service != RETURNED, "the guest returned to the firmware");
        require!(!self.stand_in.left, "a boot service was called after ExitBootServices");
        let stack = self.cpu.registers[RSP];
        let [a, b, c, d] = [RCX, RDX, 8, 9].map(|register| self.cpu.registers[register]);
        let e = self.read(stack + 40)?;
        self.cpu.registers[RAX] = match service {
            RAISE_TPL | RESTORE_TPL => APPLICATION_LEVEL,
            GET_MEMORY_MAP => self.get_memory_map([a, b, c, d, e])?,
            EXIT_BOOT_SERVICES => self.exit_boot_services(a, b),
            LOCATE_PROTOCOL
                if host::is_tdx() && [self.read::<u64>(a)?, self.read(a + 8)?] == CC =>
            {
                self.write(c, self.stand_in.table_at(CC_PROTOCOL))?;
                0
            }
            LOCATE_PROTOCOL => NOT_FOUND,
            HANDLE_PROTOCOL => self.handle_protocol(a, b, c)?,
            OPEN_VOLUME => self.open_volume(b)?,
            OPEN_FILE => self.open_file(b, c, d)?,
            READ_FILE => self.read_file(b, c)?,
            GET_EVENT_LOG => {
                require!(b as u32 == 2, "the event log has only the TCG 2 format");
                for (out, value) in [(c, self.stand_in.log), (d, self.stand_in.last_event)] {
                    if out != 0 {
                        self.write(out, value)?;
                    }
                }
                if e != 0 {
                    // A misplaced guest that went on to copy the log stops for this, and so shows it.
                    self.write(e, host::wants(Trick::MisplacedImage))?;
                }
                0
            }
            _ => return Err(violation!("the model's firmware lacks service {service}")),
        };
        self.cpu.set(Field::Rip, self.read(stack)?);
        self.cpu.registers[RSP] += 8;
        Ok(true)
    }

    fn get_memory_map(&self, [size, buffer, key, stride, version]: [u64; 5]) -> Result<u64> {
        const CONVENTIONAL: u64 = 7;
        const UNACCEPTED: u64 = 15;
        let map = &self.launch.map;
        let added = if host::plays(Trick::ParkedMemory) { &PARKED_PAGES[..] } else { &[] };
        let total = map.size + map.stride * added.len() as u64;
        let room: u64 = self.read(size)?;
        self.write(size, total)?;
        self.write(stride, map.stride)?;
        self.write(version, 1_u32)?;
        if room < total {
            return Ok(BUFFER_TOO_SMALL);
        }
        for offset in (0..map.size).step_by(8) {
            let words = &map.words[offset as usize / 8..];
            let unaccepted = offset % map.stride == 0
                && words[0] == CONVENTIONAL
                && self.pages.state(words[1]) == State::Pending;
            self.write(buffer + offset, if unaccepted { UNACCEPTED } else { words[0] })?;
        }
        // A false range takes the place of the last true one.
        let last = buffer + map.size - map.stride;
        for (trick, kind, start) in [
            (Trick::OverlappingMemory, UNACCEPTED, self.launch.entry / PAGE * PAGE),
            (Trick::MarkedMemory, CONVENTIONAL, MARK),
        ] {
            if host::plays(trick) {
                let kind = if host::is_tdx() { kind } else { CONVENTIONAL };
                self.describe_page(last, kind, start)?;
            }
        }
        for (place, &page) in (1..).zip(added) {
            self.describe_page(last + place * map.stride, UNACCEPTED, page)?;
        }
        self.write(key, self.stand_in.map_key)?;
        Ok(0)
    }

    fn describe_page(&self, descriptor: u64, kind: u64, page: u64) -> Result {
        let mut words = (0..).zip([kind, page, 0, 1]);
        words.try_for_each(|(at, word)| self.write(descriptor + 8 * at, word))
    }

    fn exit_boot_services(&mut self, image: u64, key: u64) -> u64 {
        // `AmdSevDxe` validates the rest of RAM in the first call, which changes the map.
        let validates = !host::is_tdx() && self.pages.state(HIGH_MEMORY) == State::Pending;
        if validates {
            self.pages.set_all(pages::high_memory(), State::Private);
        }
        if self.stand_in.map_key == 1 && (validates || host::plays(Trick::StaleMemoryMap)) {
            self.stand_in.map_key += 1;
        }
        self.stand_in.left = image == IMAGE && key == self.stand_in.map_key;
        let arguments = [self.stand_in.left.into(), 0, 0, 0];
        self.stand_in.last_event = host::ask(Request::LEAVE_FIRMWARE, arguments)[0];
        if self.stand_in.left { 0 } else { INVALID_PARAMETER }
    }
}

/// OVMF never takes back the GHCB of its first phase, and without S3 reports it as free RAM.
const FIRST_GHCB: u64 = 0x80_9000;
/// The first mailbox of a trust domain's other vCPUs, and the firmware's code that reads it.
const PARKED_PAGES: [u64; 2] = [0x80_C000, 0xFFFF_F000];
const STACK_PAGES: u64 = 32;
pub const IMAGE: u64 = 0x1234_5678;
const APPLICATION_LEVEL: u64 = 4;

// The stubs after those of the boot services.
const CC_PROTOCOL: u64 = 44;
const GET_EVENT_LOG: u64 = CC_PROTOCOL + 1;
pub const FILE_SYSTEM: u64 = CC_PROTOCOL + 4;
const OPEN_VOLUME: u64 = FILE_SYSTEM + 1;
pub const FILE: u64 = FILE_SYSTEM + 2;
const OPEN_FILE: u64 = FILE + 1;
const READ_FILE: u64 = FILE + 4;
const RETURNED: u64 = FILE + 11;

const INVALID_PARAMETER: u64 = 1 << 63 | 2;
const BUFFER_TOO_SMALL: u64 = 1 << 63 | 5;
pub const NOT_FOUND: u64 = 1 << 63 | 14;

const SNP_BLOB: [u64; 2] = guid(0x067B1F5F_CF26_44C5_8554_93D777912D42);
const CC: [u64; 2] = guid(0x96751A3D_72F4_41A6_A794_ED5D0E67AE6B);
const FINAL_EVENTS: [u64; 2] = guid(0xDD4A4648_2DE7_4665_964D_21D9EF5FB446);

pub const fn guid(written: u128) -> [u64; 2] {
    let first = (written >> 64) as u64;
    [first << 48 | (first >> 16 & 0xFFFF) << 32 | first >> 32, (written as u64).swap_bytes()]
}

/// Maps everything as private, but for the GHCB. Returns the value of CR3.
fn identity_map(boot: &mut Arena, ghcb: u64, five_levels: bool) -> u64 {
    let private = if host::is_tdx() { 0 } else { MARK };
    let [fifth, fourth, third, second, first] =
        [1, 1, 1, pages::gibs(), 1].map(|pages| boot.take(pages));
    let fill = |table: u64, entries: u64, start: u64, step: u64| {
        (0..entries).for_each(|at| poke(table + 8 * at, (start + at * step) | private | TABLE));
    };
    fill(fifth, 1, fourth, 0);
    fill(fourth, 1, third, 0);
    fill(third, pages::gibs(), second, PAGE);
    fill(second, 512 * pages::gibs(), LARGE, 512 * PAGE);
    fill(second + 8 * (ghcb >> 21), 1, first, 0);
    fill(first, 512, ghcb >> 21 << 21, PAGE);
    let entry = first + 8 * (ghcb / PAGE % 512);
    poke(entry, peek::<u64>(entry) & !MARK);
    private | if five_levels { fifth } else { fourth }
}
