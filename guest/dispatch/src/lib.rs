//! Cells, admission, the store, and the one gate to every effect.
//!
//! [`admission`] turns a policy into [`rules`]. The [`gate`] is a pure state machine over those rules and
//! the [`state`]. The [`engine`] runs tools against it, within their [`memory`], and waits for the log.
//! The model check explores the gate on the host, and is not built into the guest.
#![forbid(unsafe_code)]
#![warn(missing_docs, unreachable_pub, clippy::unwrap_used)]

pub mod admission;
pub mod compose;
pub mod engine;
pub mod gate;
pub mod grant;
mod idempotency;
pub mod memory;
#[cfg(any(test, feature = "model-check"))]
pub mod model_check;
mod parts;
mod principal;
pub mod refusal;
pub mod rules;
mod snapshot;
pub mod state;
mod store;
mod transaction;
