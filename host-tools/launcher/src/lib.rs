//! Starts a boot image under QEMU.

mod accelerator;
mod cable;
mod child;
mod console;
mod host;
mod vm;

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

pub use accelerator::{Accelerator, accelerator};
pub use cable::BROKER_IN_GUEST;
pub use child::spawn_tied;
pub use host::{Check, doctor, find_ovmf, find_qemu};
pub use vm::{TestBoot, Vm};

/// Why a VM could not be started.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{what}\n  help: {help}")]
    Missing { what: String, help: &'static str },
    #[error("ANCHORITE_ACCEL is {0:?}\n  help: set it to tcg or kvm, or unset it")]
    UnknownAccelerator(String),
    #[error("cannot read {}: {cause}", path.display())]
    Read { path: PathBuf, cause: io::Error },
    #[error("cannot listen on {address}: {cause}\n  help: choose another port")]
    Listen { address: SocketAddr, cause: io::Error },
    #[error(
        "{given} MiB of memory is too little for this boot file\n  help: give the VM {needed} MiB or more"
    )]
    TooLittleMemory { given: u32, needed: u64 },
    #[error("cannot start QEMU: {0}")]
    Start(io::Error),
}
