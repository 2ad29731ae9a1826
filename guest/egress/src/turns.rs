//! Keeps a crowd of costly futures from delaying other work by more than one step of one.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use anchorite_machine::yield_now;
use tokio::sync::Mutex;

/// Runs `work`, each step of which waits for a turn in `queue`. Every other ready task runs between two turns.
/// While `work` waits for its peer, it holds up nobody.
pub(crate) async fn in_turns<T>(queue: &Mutex<()>, work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    loop {
        let first_in_queue = queue.lock().await;
        yield_now().await;
        drop(first_in_queue);
        let mut has_stepped = false;
        let step_and_wait = poll_fn(|context| match std::mem::replace(&mut has_stepped, true) {
            false => work.as_mut().poll(context).map(Some),
            true => Poll::Ready(None),
        });
        if let Some(done) = step_and_wait.await {
            return done;
        }
    }
}
