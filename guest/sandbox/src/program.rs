//! A tool's code under its limits, with the effects that it is linked to.

use std::collections::BTreeSet;

use anchorite_wire::effect::{Capability, Op};
use anchorite_wire::limits::Limits;

use crate::compiled::Compiled;
use crate::failure::LoadError;
use crate::footprint::Reservation;
use crate::imports::Function;

/// Every operation that a module could ever ask for. It refuses what [`Program::load`] refuses
/// under any limits.
pub fn operations(wasm: &[u8]) -> Result<BTreeSet<Op>, LoadError> {
    Ok(Program::load(wasm, Limits { memory_mib: u32::MAX, ..Limits::default() })?.operations)
}

/// A tool that is ready to run. Calls leave nothing behind in it.
pub struct Program {
    pub(crate) code: Compiled,
    /// The lower of the manifest's limit and the module's own, in bytes.
    pub(crate) memory_limit: usize,
    operations: BTreeSet<Op>,
    reservation: Reservation,
}

impl Program {
    /// Does all of [`Self::new`] but its trial call.
    pub(crate) fn link(
        mut code: Compiled,
        limits: Limits,
        is_declared: impl Fn(Capability) -> bool,
    ) -> Result<Self, LoadError> {
        let mut operations = BTreeSet::new();
        for import in &mut code.imports {
            let Function::Effect(op) = import.function else { continue };
            // A shared module imports every effect that any tool could want.
            let is_needed = code.layers.last().is_none_or(|top| top.needs.contains(&op));
            if is_needed || is_declared(op.capability()) {
                operations.insert(op);
            } else {
                import.function = Function::Withheld(op);
            }
        }
        let memory_limit = memory_limit(&code, limits)?;
        let largest = if code.size.memory_grows { memory_limit } else { code.starting_bytes() };
        let reservation = code.size.reservation(largest, !operations.is_empty());
        Ok(Self { code, memory_limit, operations, reservation })
    }

    /// Every operation that the tool could ever ask for.
    pub fn operations(&self) -> &BTreeSet<Op> {
        &self.operations
    }

    /// The most heap that one [`Run`](crate::Run) can take.
    pub fn reservation(&self) -> Reservation {
        self.reservation
    }
}

impl std::fmt::Debug for Program {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Program").field("operations", &self.operations).finish_non_exhaustive()
    }
}

fn memory_limit(code: &Compiled, limits: Limits) -> Result<usize, LoadError> {
    // A 32-bit memory cannot pass 4 GiB.
    let limit = (limits.memory_mib.min(4096) as usize) << 20;
    if code.starting_bytes() > limit {
        let needed_mib = code.starting_bytes().div_ceil(1 << 20);
        return Err(LoadError::MemoryOverLimit { needed_mib, limit_mib: limits.memory_mib });
    }
    Ok(limit.min(code.size.memory.maximum))
}
