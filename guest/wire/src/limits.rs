//! The limits on what clients and tools may send, and on what one call may use.

use serde::{Deserialize, Serialize};

/// The longest name of a tool, collection, destination, cell or principal, in bytes.
pub const NAME_BYTES: usize = 64;
/// The longest key of an object, in bytes.
pub const KEY_BYTES: usize = 256;
/// The largest arguments, result, stored value or other payload, in bytes.
pub const PAYLOAD_BYTES: usize = 2 << 20;
/// The largest request to a model's route, whole reply, or event of a stream, in bytes: 32 MiB, and the JSON
/// around that. A VM with less than the default RAM has a lower limit.
pub const MODEL_BYTES: usize = (32 << 20) + (64 << 10);
/// The largest wasm module or layer, in bytes.
pub const MODULE_BYTES: usize = 64 << 20;

/// What one call of a tool may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// About one unit for each wasm instruction.
    pub fuel: u64,
    /// Linear memory, in MiB.
    pub memory_mib: u32,
}

/// The limits of a manifest that states none. Its signature covers them, so they never change.
impl Default for Limits {
    fn default() -> Self {
        Self { fuel: 200_000_000, memory_mib: 16 }
    }
}
