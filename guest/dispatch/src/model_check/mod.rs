//! The model check: an exhaustive search of the real gate's states, in a small world.
//!
//! A tool with the given capabilities tries every move in every state that it can reach, until no new
//! state appears. So the result holds for traces of any length. `state` says why finitely many states
//! are enough.
//!
//! `world` holds the policy and the moves, `driver` plays a move on the gate, `monitor` judges what came
//! of it, and `search` visits the states.
//!
//! The result depends on this release's gate and on a set of capabilities, and on nothing else. So the
//! host's commands run the check when they sign, check or build a formal tool, and the guest does not.
#![warn(missing_docs, unreachable_pub)]

mod driver;
#[cfg(test)]
mod interleaved;
#[cfg(test)]
mod jobs;
mod monitor;
mod search;
mod state;
#[cfg(test)]
mod tests;
mod world;

use std::collections::BTreeSet;

use anchorite_wire::effect::Capability;

use self::driver::Driver;
pub use self::monitor::BrokenProperty;
use self::monitor::Monitor;
pub use self::search::{Counterexample, Explored};
use self::world::{Clearance, SmallWorld};

/// Why the gate cannot be relied on for a tool with some capabilities.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum ModelCheckError {
    #[error("the gate should admit {0} for it, and does not")]
    DeniesDeclared(Capability),
    #[error("the gate should deny {0} for it, and does not")]
    AdmitsUndeclared(Capability),
    #[error(transparent)]
    Counterexample(#[from] Counterexample),
}

/// Checks the gate for a tool that declares exactly these capabilities.
pub fn check(declared: &BTreeSet<Capability>) -> Result<Explored, ModelCheckError> {
    let world = SmallWorld::new(declared);
    check_each_capability(&world)?;
    let starts = Clearance::ALL.map(|clearance| Monitor::new(&world, clearance));
    Ok(search::explore(&world, starts, |_, _| ())?)
}

/// Checks that the gate admits each declared capability and no other, when the approver agrees. A gate
/// that refused everything would pass the search.
fn check_each_capability(world: &SmallWorld) -> Result<(), ModelCheckError> {
    let start = Driver::new(world, Clearance::High);
    for capability in Capability::ALL {
        let is_admitted = start.clone().ask(&world::sample(capability), true).is_ok();
        match (world.declared.contains(&capability), is_admitted) {
            (true, false) => return Err(ModelCheckError::DeniesDeclared(capability)),
            (false, true) => return Err(ModelCheckError::AdmitsUndeclared(capability)),
            _ => {}
        }
    }
    Ok(())
}
