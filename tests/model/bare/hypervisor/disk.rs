//! What differs where the stand-in plays a cloud's firmware: it has files on a boot disk, and the VM
//! has neither fw_cfg nor a Q35's power management.

use crate::card;
use crate::guest::Guest;
use crate::host::{self, Result};
use crate::machine::{PAGE, poke, read_port};
use crate::mailbox::{Request, Trick, Word};
use crate::stand_in::{FILE, FILE_SYSTEM, IMAGE, NOT_FOUND, guid};

/// Whether a port that is about to be read belongs to a device that a cloud's VM lacks.
pub fn lacks_port(port: u16) -> bool {
    const FW_CFG_DATA: u16 = 0x511;
    const CHIPSET_SLOT: u64 = 31;
    is_present()
        && match port {
            FW_CFG_DATA | 0x600..0x680 => true,
            card::CONFIGURATION_DATA => {
                read_port(card::CONFIGURATION_ADDRESS, 4) >> 11 & 31 == CHIPSET_SLOT
            }
            _ => false,
        }
}

impl Guest<'_> {
    /// The boot file's device is the disk. Without one it has no device, as on our firmware.
    pub fn handle_protocol(&self, handle: u64, name: u64, out: u64) -> Result<u64> {
        const DEVICE_HANDLE: u64 = 24;
        let protocol = match (handle, [self.read(name)?, self.read(name + 8)?]) {
            (IMAGE, LOADED_IMAGE) => {
                let image = self.stand_in.loaded_image();
                poke(image + DEVICE_HANDLE, if is_present() { DISK } else { 0 });
                image
            }
            // The guest only asks whether there is block access, so this has no functions.
            (DISK, BLOCK_IO) => self.stand_in.loaded_image(),
            (DISK, SIMPLE_FILE_SYSTEM) => self.stand_in.table_at(FILE_SYSTEM),
            _ => return Ok(UNSUPPORTED),
        };
        self.write(out, protocol).map(|()| 0)
    }

    pub fn open_volume(&self, out: u64) -> Result<u64> {
        self.write(out, self.stand_in.table_at(FILE)).map(|()| 0)
    }

    /// One file is open at a time.
    pub fn open_file(&self, out: u64, name: u64, mode: u64) -> Result<u64> {
        const READ: u64 = 1;
        require!(mode == READ, "a file on the boot disk was opened for writing");
        let name = self.pages.private(self.translate(name)?)?;
        match host::submit(Request::OPEN_FILE, [name, 0, 0, 0])? {
            [0, ..] => Ok(NOT_FOUND),
            _ => self.open_volume(out),
        }
    }

    /// The stand-in's page tables map every address to itself.
    pub fn read_file(&self, size: u64, buffer: u64) -> Result<u64> {
        let is_misplaced = host::wants(Trick::MisplacedImage);
        require!(!is_misplaced, "a file was read into an image that lies where other vCPUs run");
        let room: u64 = self.read(size)?;
        for page in (buffer / PAGE * PAGE..buffer + room).step_by(PAGE as usize) {
            self.pages.private(page)?;
        }
        let [length, ..] = host::submit(Request::READ_FILE, [buffer, room, 0, 0])?;
        self.write(size, length).map(|()| 0)
    }
}

fn is_present() -> bool {
    host::word(Word::BootDisk) == 1
}

const DISK: u64 = 0x0D15_C000;
const UNSUPPORTED: u64 = 1 << 63 | 3;

const LOADED_IMAGE: [u64; 2] = guid(0x5B1B31A1_9562_11D2_8E3F_00A0C969723B);
const BLOCK_IO: [u64; 2] = guid(0x964E5B21_6459_11D2_8E39_00A0C969723B);
const SIMPLE_FILE_SYSTEM: [u64; 2] = guid(0x964E5B22_6459_11D2_8E39_00A0C969723B);
