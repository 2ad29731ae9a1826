//! The dispatcher with real wasm tools, in this process, against a broker that the test controls.

mod admission;
mod allowance;
mod approvals;
mod audit;
mod cells;
mod checker;
mod concurrency;
mod flows;
mod histories;
mod imports;
mod journal;
mod keys;
mod makers;
mod memory;
mod moves;
mod mutants;
mod noninterference;
mod policy;
mod reboot;
mod scans;
mod servers;
mod snapshots;
mod store;
mod tools;
mod undo;
mod world;
