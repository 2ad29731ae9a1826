//! The JSON-RPC messages in a response from the VM, which is either one message or a stream of events.

use http_body_util::BodyExt as _;
use hyper::Response;
use hyper::body::Incoming;
use hyper::header::CONTENT_TYPE;

use crate::Error;
use crate::channel::lost;

pub struct Messages {
    body: Incoming,
    is_stream: bool,
    unread: Vec<u8>,
    /// How much of `unread` is known to hold no line's end.
    searched: usize,
}

impl Messages {
    pub fn new(response: Response<Incoming>) -> Self {
        let is_stream =
            response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind == "text/event-stream");
        Self { body: response.into_body(), is_stream, unread: Vec::new(), searched: 0 }
    }

    pub async fn next(&mut self) -> Result<Option<Vec<u8>>, Error> {
        loop {
            // The gateway puts each event's message on one line.
            while self.is_stream
                && let Some(end) =
                    self.unread[self.searched..].iter().position(|&byte| byte == b'\n')
            {
                let line: Vec<u8> =
                    self.unread.drain(..=std::mem::take(&mut self.searched) + end).collect();
                if let Some(message) = line.strip_prefix(b"data: ") {
                    return Ok(Some(message.trim_ascii_end().to_vec()));
                }
            }
            self.searched = self.unread.len();
            let Some(frame) = self.body.frame().await.transpose().map_err(lost)? else {
                self.searched = 0;
                return Ok(Some(std::mem::take(&mut self.unread)).filter(|rest| !rest.is_empty()));
            };
            self.unread.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
        }
    }
}
