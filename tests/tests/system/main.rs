//! The real image, booted under QEMU's emulation, through the commands that a user types.

mod approvals;
mod audit;
mod clients;
mod data;
mod durability;
mod governing;
mod makers;
mod pending;
mod projects;
mod protocol;
mod secret_files;
mod snapshots;
mod store;
mod stored;
mod tools;

/// Runs a future of the client library.
fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work)
}
