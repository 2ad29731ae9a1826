//! Turns the guest binary and a policy into a reproducible boot image.
