//! Shares work between two threads.

use std::sync::Mutex;
use std::{panic, thread};

/// Runs both at once, or one after the other where no thread is to be had.
pub fn both<A: Send, B>(aside: impl FnOnce() -> A + Send, here: impl FnOnce() -> B) -> (A, B) {
    let waiting = Mutex::new(Some(aside));
    let aside = || waiting.lock().ok().and_then(|mut it| it.take()).expect("it runs once")();
    thread::scope(|scope| match thread::Builder::new().spawn_scoped(scope, aside) {
        Ok(thread) => {
            let here = here();
            (thread.join().unwrap_or_else(|cause| panic::resume_unwind(cause)), here)
        }
        Err(_) => (aside(), here()),
    })
}
