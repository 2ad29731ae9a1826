//! Reads a reply that is a stream of server-sent events.

use anchorite_mcp::sse::{SseItem, SseReader};

use crate::error::BadReply;
use crate::response::HttpResponse;

/// The events of one reply.
pub struct ResponseEvents<'a, 'b> {
    response: &'a mut HttpResponse<'b>,
    reader: SseReader,
}

impl<'a, 'b> ResponseEvents<'a, 'b> {
    /// Each event may have `limit` bytes.
    pub fn of(response: &'a mut HttpResponse<'b>, limit: usize) -> Self {
        Self { response, reader: SseReader::new(limit) }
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
