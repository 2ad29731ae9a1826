//! A model of an EC2 instance that runs Nitro enclaves.
//!
//! The program `anchorite-model` stands in for `nitro-cli`. It leaves behind a process that plays AWS's
//! hypervisor: it loads the image into QEMU's `microvm`, and serves vsock and the secure module (NSM).
//! The parent's vsock ports are Unix sockets, in the folder that the launcher is told of too.

mod cli;
mod eif;
mod hypervisor;
mod loader;
mod nsm;
mod ring;
mod settings;
mod vhost;
mod vsock;

pub use cli::{COMMANDS, run};
pub use eif::Eif;
pub use settings::{CONSOLE_FILE, Entry, LOG_FILE, Lie, Placement, SETTINGS_VARIABLE, Settings};
