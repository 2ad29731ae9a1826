//! Tables are made on the host, and queried by the engine in the real sandbox, with no VM.

mod engine;
mod layout;
mod queries;
mod rig;
mod tables;
