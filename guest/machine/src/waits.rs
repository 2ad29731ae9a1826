//! Ways to wait for work, and to give it up.

use std::future::{pending, poll_fn};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::sync::oneshot;

use crate::{Runtime, Task};

/// Lets every other ready task, and the network, have a turn.
pub async fn yield_now() {
    let mut yielded = false;
    poll_fn(|context| {
        if std::mem::replace(&mut yielded, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

/// Runs `work` until it finishes or `stop` does. `stop` is not polled while `work` is ready.
pub fn until<T>(
    stop: impl Future,
    work: impl Future<Output = T>,
) -> impl Future<Output = Option<T>> {
    Until { stop, work }
}

/// Runs `work` for at most `limit`. Work that is ready at once sets no timer.
pub fn within<T>(
    runtime: &dyn Runtime,
    limit: Duration,
    work: impl Future<Output = T>,
) -> impl Future<Output = Option<T>> {
    until(async move { runtime.sleep(limit).await }, work)
}

/// Runs `work` as its own task, so that its pauses do not poll all that the caller does. Once the result
/// is no longer awaited, the work is dropped without taking another step.
pub fn apart<T: 'static>(runtime: &dyn Runtime, mut work: Task<'static, T>) -> Task<'static, T> {
    let (mut sender, receiver) = oneshot::channel();
    runtime.spawn(Box::pin(async move {
        let wanted = poll_fn(|context| match sender.poll_closed(context) {
            Poll::Ready(()) => Poll::Ready(None),
            Poll::Pending => work.as_mut().poll(context).map(Some),
        });
        if let Some(result) = wanted.await {
            _ = sender.send(result);
        }
    }));
    Box::pin(async {
        // The work goes unfinished only when the whole runtime ends.
        let Ok(result) = receiver.await else { return pending().await };
        result
    })
}

pin_project_lite::pin_project! {
    /// An `async fn` would hold each future twice, and copy it from one place to the other.
    struct Until<Stop, Work> {
        #[pin]
        work: Work,
        #[pin]
        stop: Stop,
    }
}

impl<Stop: Future, Work: Future> Future for Until<Stop, Work> {
    type Output = Option<Work::Output>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let both = self.project();
        match both.work.poll(context) {
            Poll::Ready(value) => Poll::Ready(Some(value)),
            Poll::Pending => both.stop.poll(context).map(|_| None),
        }
    }
}
