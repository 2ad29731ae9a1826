//! Reads a request's body, into memory that was reserved for it first.

use std::pin::Pin;
use std::rc::Rc;
use std::time::Duration;

use anchorite_dispatch::memory::{MemoryLease, MemoryPool, Plan};
use anchorite_machine::{Runtime, timeout};
use anchorite_mcp::{BODY_BYTES, Fault};
use anchorite_wire::buffer;
use anchorite_wire::fixed::Id;
use anchorite_wire::limits::MODEL_BYTES;
use hyper::body::{Body as _, Incoming};
use hyper::header::{AsHeaderName, HeaderMap};

use super::connection::{Activity, ClientConnection};
use crate::memory::SMALL_BODY;

/// How long a request waits for memory.
const MEMORY_WAIT: Duration = Duration::from_secs(30);

/// The first value of a header, if it is text.
pub(crate) fn header(headers: &HeaderMap, name: impl AsHeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

/// Reserves `bytes` from `cell`'s share of `pool`. A small amount needs no lease, since the memory plan
/// sets that much aside for each connection.
pub(crate) async fn reserve(
    runtime: &dyn Runtime,
    pool: &Rc<MemoryPool>,
    cell: Id,
    bytes: usize,
) -> Result<Option<MemoryLease>, Fault> {
    if bytes <= SMALL_BODY {
        return Ok(None);
    }
    let lease = timeout(runtime, MEMORY_WAIT, pool.take(cell, bytes)).await;
    lease.map(Some).ok_or_else(no_memory)
}

/// The limit on a request's body.
#[derive(Clone, Copy)]
pub(crate) struct BodyLimit {
    bytes: usize,
    /// How much more RAM would raise it.
    lacking_mib: Option<usize>,
}

impl BodyLimit {
    /// For every endpoint but those of models.
    pub(crate) const USUAL: Self = Self { bytes: BODY_BYTES, lacking_mib: None };

    /// For a request to a model.
    pub(crate) fn for_models(plan: &Plan) -> Self {
        Self { bytes: plan.model_bytes(), lacking_mib: plan.mib_lacking_for_models() }
    }

    /// The most that `body` can come to: its declared length, or else the limit. A body that is declared to
    /// be over the limit is refused unread.
    pub(crate) fn most_of(self, body: &Incoming) -> Result<usize, Fault> {
        let declared = body.size_hint().exact().map_or(Ok(self.bytes), usize::try_from);
        declared.ok().filter(|&bytes| bytes <= self.bytes).ok_or_else(|| self.refusal())
    }

    fn refusal(self) -> Fault {
        let mut fault = Fault::over(self.bytes);
        if let Some(mib) = self.lacking_mib {
            let most = MODEL_BYTES >> 20;
            fault.message += &format!(
                " in a VM of this size\n  help: for requests of {most} MiB, the owner can give it {mib} MiB more memory"
            );
        }
        fault
    }
}

/// Reads all of `body`. The caller must have reserved [`BodyLimit::most_of`] it.
pub(crate) async fn read_body(
    connection: &ClientConnection,
    mut body: Incoming,
    limit: BodyLimit,
) -> Result<Vec<u8>, Fault> {
    connection.begin(Activity::Receiving);
    let most = limit.most_of(&body)?;
    let mut bytes = Vec::new();
    if body.size_hint().exact().is_some() {
        bytes.try_reserve_exact(most).map_err(|_| no_memory())?;
    }
    while let Some(frame) =
        std::future::poll_fn(|context| Pin::new(&mut body).poll_frame(context)).await
    {
        let frame =
            frame.map_err(|error| Fault::http(400, format!("cannot read the body: {error}")))?;
        let Some(data) = frame.data_ref() else { continue };
        if bytes.len().saturating_add(data.len()) > most {
            return Err(limit.refusal());
        }
        connection.note_progress(bytes.len(), data.len());
        buffer::append(&mut bytes, data, most).map_err(|_| no_memory())?;
    }
    connection.begin(Activity::Working);
    Ok(bytes)
}

fn no_memory() -> Fault {
    Fault::http(503, "other requests hold the memory that this one needs; try again")
}
