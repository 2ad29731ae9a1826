//! The broker and its storage, with booted images: who gets what, and what survives.

mod attested;
mod backup;
mod bucket;
mod disk;
mod failures;
mod handed;
mod leases;
mod projects;
mod real;
mod relay;
mod revocation;
mod rig;
mod secrets;
mod service;
mod serving;
mod storage;
mod strict_bucket;
mod upgrade;
mod vault;
