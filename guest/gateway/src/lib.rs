//! What the VM serves: MCP, models, attestation and the owner's requests.
//!
//! `boot` builds the `Gateway` and starts its tasks. A request then goes from `server`, through
//! `routes`, to one of the `endpoints`, which hands it to the engine in `anchorite-dispatch`. The engine
//! sends requests to other servers through `outside`, and its log leaves through `broker`.
#![forbid(unsafe_code)]
#![warn(missing_docs, unreachable_pub)]
#![warn(clippy::unwrap_used, clippy::indexing_slicing, clippy::arithmetic_side_effects)]

mod boot;
mod broker;
mod catalogue;
mod endpoints;
mod gateway;
mod hints;
mod http;
mod makers;
pub mod memory;
mod outside;
mod reports;
mod routes;
mod secrets;
mod server;
mod stop;

use std::rc::Rc;

use anchorite_machine::{Machine, Stop, Task};

/// Boots and serves. It returns only if it cannot go on, with a reason that holds no data.
pub fn serve(machine: Rc<dyn Machine>) -> Task<'static, Stop> {
    // A future's code goes into the crate that boxes it, and gets that crate's optimisation level.
    Box::pin(async {
        let Err(reason) = boot::boot_and_serve(machine).await;
        Stop::new(reason.cause(), reason)
    })
}
