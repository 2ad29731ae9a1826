//! The compiled guest binary, for host tools to embed.

/// The kernel and gateway, as the static ELF file that a boot file is made from.
pub static ELF: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/guest.elf"));
