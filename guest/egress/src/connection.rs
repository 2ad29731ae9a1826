//! One connection to a server, and the task that drives it.

use std::convert::Infallible;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use anchorite_machine::{Runtime, Stream, cancel_on};
use anchorite_tls::{ClientStream, HttpIo};
use bytes::Bytes;
use hyper::body::{Body, Frame, SizeHint};
use hyper::client::conn::http1;
use tokio::sync::Notify;

use crate::pinned::Peer;

/// The most of a reply that hyper holds at once, and so the limit on its headers.
pub(crate) const READ_BUFFER: usize = 32 << 10;

/// A connection that carries one request at a time. Dropping it closes the connection, whatever the peer does.
pub(crate) struct ServerConnection {
    pub sender: http1::SendRequest<FullBody>,
    pub peer: Peer,
    close: Rc<Notify>,
}

/// A request's body, all of which is at hand.
pub(crate) struct FullBody(pub Bytes);

impl ServerConnection {
    /// Starts HTTP/1.1 on `stream`.
    pub(crate) async fn new(
        runtime: &dyn Runtime,
        stream: ClientStream<Box<dyn Stream>>,
        peer: Peer,
    ) -> hyper::Result<Self> {
        let mut http = http1::Builder::new();
        // Without vectored writes hyper would copy each body into a buffer that it keeps.
        http.max_buf_size(READ_BUFFER).writev(true);
        let (sender, connection) = http.handshake(HttpIo(stream)).await?;
        let close = Rc::new(Notify::new());
        let closed = close.clone();
        runtime.spawn(Box::pin(async move {
            // `cancel_on` polls its second future first. That is the signal to close, so a request that
            // was given up is not sent after all.
            cancel_on(connection, closed.notified()).await;
        }));
        Ok(Self { sender, peer, close })
    }
}

impl Drop for ServerConnection {
    fn drop(&mut self) {
        self.close.notify_one();
    }
}

impl Body for FullBody {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let bytes = std::mem::take(&mut self.0);
        Poll::Ready((!bytes.is_empty()).then(|| Ok(Frame::data(bytes))))
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.0.len() as u64)
    }
}
