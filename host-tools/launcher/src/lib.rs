//! Starts a boot image under QEMU.
