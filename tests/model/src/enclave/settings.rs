//! How a test sets the enclave's model up. AWS does not say which of these ways its own hypervisor takes.

use std::env;
use std::path::PathBuf;

use anchorite_launcher::VSOCK_FOLDER_VARIABLE;
use anyhow::{Context as _, Result};
use serde::{Deserialize, Serialize};

/// Holds the [`Settings`], as JSON.
pub const SETTINGS_VARIABLE: &str = "ANCHORITE_MODEL_ENCLAVE";
/// In the folder of sockets: the serial port's output, which a real parent sees only in debug mode.
pub const CONSOLE_FILE: &str = "console";
/// In that folder: what QEMU and the model say, and a line for each enclave that is terminated.
pub const LOG_FILE: &str = "log";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    /// A QEMU with `vhost-user-test-device`, or one with the machine `nitro-enclave`.
    pub qemu: PathBuf,
    pub entry: Entry,
    /// Where the kernel's payload goes.
    pub load_address: u64,
    /// Gives version 1 of virtio-mmio and an xAPIC, in place of version 2 and an x2APIC. The NSM
    /// then writes maps of indefinite length.
    pub old_devices: bool,
    pub has_pit: bool,
    /// Acts as if `--debug-mode` were given.
    pub debug: bool,
    /// Goes on the command line before the devices.
    pub more_arguments: String,
    /// Where the 32-bit and 64-bit loaders put the ramdisks.
    pub ramdisks: Placement,
    /// Fills RAM with breakpoints first, where the format's specification has zeros.
    pub dirty_memory: bool,
    /// Ends the enclave when it has used this many seconds of CPU time, however busy the machine is.
    pub cpu_seconds: Option<u64>,
    pub lie: Option<Lie>,
}

/// How the kernel is started.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Entry {
    /// By QEMU's own loader and BIOS.
    Bits16,
    Bits32,
    Bits64,
    /// By QEMU's machine `nitro-enclave`, which reads the image and has an NSM of its own.
    QemuMachine,
}

/// Where the ramdisks go.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Placement {
    /// Right after the kernel, as the format's specification draws it.
    AfterKernel,
    /// On the page after the memory that the kernel asks for.
    NextPage,
    At(u64),
}

/// One way in which the hypervisor or a device misbehaves.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Lie {
    /// The memory map has two ranges that overlap.
    OverlappingRam,
    /// The memory map claims more entries than fit.
    LongMemoryMap,
    /// The memory map has no room for a copy of the boot file.
    ShortRam,
    /// `nitro-cli`, which the parent owns, does not ask for four times the image.
    AnyRamWillDo,
    /// The heartbeat comes back as another byte.
    WrongHeartbeat,
    /// vsock returns a buffer that it was not given.
    UnknownBuffer,
    /// vsock claims to have written past a buffer's end.
    LongPacket,
    /// A packet's header claims more bytes than were written.
    ShortPacket,
    /// The parent claims to have read bytes that were never sent.
    FalseCredit,
    /// The NSM answers with an error.
    NsmError,
    /// The NSM claims to have written past its buffer's end.
    LongDocument,
}

impl Settings {
    /// An honest hypervisor that loads a kernel as Firecracker does.
    pub fn new(qemu: PathBuf) -> Self {
        Self {
            qemu,
            entry: Entry::Bits64,
            load_address: 1 << 20,
            old_devices: false,
            has_pit: true,
            debug: false,
            more_arguments: String::new(),
            ramdisks: Placement::At(32 << 20),
            dirty_memory: false,
            cpu_seconds: None,
            lie: None,
        }
    }

    pub(super) fn from_environment() -> Result<Self> {
        Ok(serde_json::from_str(&env::var(SETTINGS_VARIABLE).context(SETTINGS_VARIABLE)?)?)
    }
}

/// The folder of the parent's sockets.
pub(super) fn folder() -> Result<PathBuf> {
    Ok(env::var_os(VSOCK_FOLDER_VARIABLE).context(VSOCK_FOLDER_VARIABLE)?.into())
}
