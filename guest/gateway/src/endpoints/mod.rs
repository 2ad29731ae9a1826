//! One module for each thing that a client can ask for, and `auth`, which finds out who is asking.

pub(crate) mod attestation;
pub(crate) mod audit;
mod auth;
pub(crate) mod lease;
pub(crate) mod mcp;
pub(crate) mod models;
pub(crate) mod owner;
pub(crate) mod vitals;
