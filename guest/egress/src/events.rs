//! Reads a reply that is a stream of server-sent events.

use anchorite_mcp::sse::{SseItem, SseReader, is_event_stream};

use crate::error::BadReply;
use crate::response::HttpResponse;

/// The events of one reply.
pub struct ResponseEvents<'a, 'b> {
    response: &'a mut HttpResponse<'b>,
    reader: SseReader,
}

impl<'a, 'b> ResponseEvents<'a, 'b> {
    /// Returns `None` if the reply is not a stream. Each event may have `limit` bytes.
    pub fn of(response: &'a mut HttpResponse<'b>, limit: usize) -> Option<Self> {
        let is_stream = response.header("content-type").is_some_and(is_event_stream);
        is_stream.then(|| Self { response, reader: SseReader::new(limit) })
    }

    /// Waits for events, names and comments, and returns all that have come. An empty list ends the stream.
    pub async fn next_items(&mut self) -> Result<Vec<SseItem>, BadReply> {
        let mut items = Vec::new();
        while items.is_empty()
            && let Some(chunk) = self.response.next(self.reader.bytes()).await?
        {
            self.reader.feed(&chunk, |item| items.push(item))?;
        }
        Ok(items)
    }
}
