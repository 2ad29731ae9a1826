//! What the guest's logic needs from the machine under it: tasks, time, randomness and a network.
//!
//! The kernel implements [`Machine`] in the VM. Everything above it is safe Rust and also runs in a
//! host test.
#![forbid(unsafe_code)]
#![warn(missing_docs, unreachable_pub)]

pub mod console;
pub mod enclave;
mod machine;
pub mod startup;
mod stop;
#[cfg(feature = "system")]
pub mod system;
mod waits;

pub use crate::machine::{
    HINTS_FILE, HINTS_ON_DISK, Hardware, LARGEST_HINTS, Machine, PORT, Report, Runtime, Stream,
    Task, random,
};
pub use crate::stop::{Stop, StopCause};
pub use crate::waits::{cancel_on, spawn_cancellable, timeout, yield_now};
