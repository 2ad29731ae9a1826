//! A cloud for tests: its network, and VMs that boot from a disk on it with no launcher.

mod dns;
mod google;
mod large;
mod network;
pub mod services;
mod tcp;
mod vm;

pub use self::large::enlarge_tools;
pub use self::network::CloudNetwork;
pub use self::vm::{BROKER_NAME, DiskVm, TestCloud, disk_qemu, qemu_named};
