//! Reads server-sent events, however the stream is cut into chunks.

use crate::{Error, Response};

const BOM: &[u8] = "\u{feff}".as_bytes();

pub struct Events {
    /// The largest event.
    limit: usize,
    /// The data of the event so far, and then the line so far.
    buffer: Vec<u8>,
    /// Where in `buffer` the line starts.
    line: usize,
    after_return: bool,
    /// Whether the first line has ended.
    begun: bool,
}

impl Events {
    pub fn new(limit: usize) -> Self {
        Self { limit, buffer: Vec::new(), line: 0, after_return: false, begun: false }
    }

    pub fn are_in(response: &Response<'_>) -> bool {
        let kind = response.header("content-type").and_then(|kind| kind.split(';').next());
        kind.is_some_and(|kind| kind.trim().eq_ignore_ascii_case("text/event-stream"))
    }

    /// The data of the events that have come whole, of which there are none only at the end.
    pub async fn next(&mut self, response: &mut Response<'_>) -> Result<Vec<Vec<u8>>, Error> {
        let mut whole = Vec::new();
        while whole.is_empty()
            && let Some(chunk) = response.next().await?
        {
            self.feed(&chunk, &mut whole)?;
        }
        Ok(whole)
    }

    /// Adds to `whole` the data of each event that `chunk` completes.
    pub fn feed(&mut self, chunk: &[u8], whole: &mut Vec<Vec<u8>>) -> Result<(), Error> {
        for piece in chunk.split_inclusive(|byte| matches!(byte, b'\r' | b'\n')) {
            let after_return = std::mem::replace(&mut self.after_return, piece.ends_with(b"\r"));
            if self.buffer.len() + piece.len() > self.limit {
                return Err(Error::too_large(self.limit));
            }
            match piece {
                b"\n" if after_return => {}
                [text @ .., b'\r' | b'\n'] => {
                    self.buffer.extend_from_slice(text);
                    whole.extend(self.end_line());
                }
                _ => self.buffer.extend_from_slice(piece),
            }
        }
        Ok(())
    }

    fn end_line(&mut self) -> Option<Vec<u8>> {
        if !std::mem::replace(&mut self.begun, true) && self.buffer.starts_with(BOM) {
            self.buffer.drain(..BOM.len());
        }
        let line = &self.buffer[self.line..];
        if line.is_empty() {
            self.line = 0;
            self.buffer.pop();
            return Some(std::mem::take(&mut self.buffer)).filter(|data| !data.is_empty());
        }
        let value = match line {
            b"data" => Some(&[][..]),
            _ => line.strip_prefix(b"data: ").or(line.strip_prefix(b"data:")),
        };
        match value.map(|value| line.len() - value.len()) {
            Some(field) => {
                self.buffer.drain(self.line..self.line + field);
                self.buffer.push(b'\n');
                self.line = self.buffer.len();
            }
            None => self.buffer.truncate(self.line),
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_are_the_same_with_any_line_ending_and_any_chunks() {
        let stream = ": hello\n\nevent: message\nid: 1\ndata: one\n\ndata:\n\ndata:two\ndata:  three\n\ndata: cut";
        for ending in ["\n", "\r\n", "\r"] {
            let stream = stream.replace('\n', ending);
            for size in 1..=stream.len() {
                let (mut events, mut whole) = (Events::new(32), Vec::new());
                stream.as_bytes().chunks(size).for_each(|it| events.feed(it, &mut whole).unwrap());
                assert_eq!(whole, [&b"one"[..], b"two\n three"], "{ending:?} {size}");
            }
        }
    }

    #[test]
    fn a_byte_order_mark_is_skipped_and_a_bare_field_is_an_empty_line() {
        let mut whole = Vec::new();
        Events::new(32).feed("\u{feff}data: a\ndata\ndata: b\n\n".as_bytes(), &mut whole).unwrap();
        assert_eq!(whole, [b"a\n\nb"]);
    }

    #[test]
    fn an_event_has_a_limit() {
        let lines = "data: 0123456789\n".repeat(4);
        assert!(Events::new(32).feed(lines.as_bytes(), &mut Vec::new()).is_err());
    }
}
