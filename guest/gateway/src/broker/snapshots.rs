//! Sends the broker a snapshot whenever the log has outgrown the last one.

use std::io;
use std::rc::Rc;
use std::time::Duration;

use anchorite_audit::link::{Purpose, Upload};
use anchorite_dispatch::engine::{Dispatcher, Pool};

use super::{Broker, Trouble};

/// A boot reads at most about this much log, or as much as the snapshot before it if that is larger. So
/// snapshots never cost more than the log does.
const LOG_BYTES: u64 = 4 << 20;
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

impl Broker {
    /// `last` is the size of the snapshot that this boot began with.
    pub async fn keep_snapshots(
        &self,
        dispatcher: &Dispatcher,
        memory: &Rc<Pool>,
        mut last: usize,
    ) {
        let (journal, mut covered, mut pause) = (&dispatcher.journal, 0, FIRST_PAUSE);
        loop {
            journal.grown_to(covered + LOG_BYTES.max(last as u64)).await;
            let log = journal.bytes();
            // The log holds everything, so a failure only makes the next boot longer.
            match self.snapshot(dispatcher, memory).await {
                Ok(bytes) => (covered, last, pause) = (log, bytes, FIRST_PAUSE),
                Err(_) => {
                    self.caller.machine.sleep(pause).await;
                    pause = LONGEST_PAUSE.min(2 * pause);
                }
            }
        }
    }

    async fn snapshot(&self, dispatcher: &Dispatcher, memory: &Rc<Pool>) -> Result<usize, Trouble> {
        let mut link = self.join(Purpose::Snapshot { epoch: self.epoch }).await?;
        // Connecting has given a waiting audit reader its turn.
        let _lease = memory.take_all().await;
        let (mut taking, mut bytes) = (dispatcher.snapshot(&self.state_key), 0);
        while let Some(part) = taking.next_part().await.map_err(io::Error::other)? {
            bytes += part.bytes();
            self.caller.send(&mut link, &Upload::Part(part)).await?;
        }
        let snapshot = taking.finish().await.map_err(io::Error::other)?;
        self.caller.send(&mut link, &Upload::Done(snapshot)).await?;
        self.caller.receive::<()>(&mut link).await.map(|()| bytes)
    }
}
