//! The policy on memory. Work reserves the most heap that it can need before it starts, so that no mix of
//! requests can exhaust the heap, fragmentation aside. The kernel sets its sockets aside before this begins.
//!
//! 1. [`bounds`] says how much each kind of work can take.
//! 2. At boot, the [`Plan`] divides the heap into shares, or refuses a VM that is too small.
//! 3. A share that several pieces of work draw on is a [`MemoryPool`], and each waits for a [`MemoryLease`] from it.
//! 4. A call's lease is kept in a `CallMemory`, which gives back what the call does not use while it waits.
//! 5. A request to a server borrows that lease as an [`ExchangeMemory`], from which its reply takes what arrives.

pub mod bounds;
mod call;
mod exchange;
mod plan;
mod pool;

pub(crate) use self::call::{Awaiting, CallMemory};
pub use self::exchange::ExchangeMemory;
pub use self::plan::{CallShare, Plan, ServerNeeds, TooLittleMemory, suggested_mib};
pub use self::pool::{MemoryLease, MemoryPool};
