//! Turns the guest binary and a policy into a reproducible boot image.

mod boot_file;

pub use boot_file::{Error, boot_file, policy_of};
