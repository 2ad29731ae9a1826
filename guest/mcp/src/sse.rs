//! Reads and writes server-sent events. The guest and the host's proxy share this code.

use anchorite_wire::buffer;

/// The media type of a stream of events.
pub const EVENT_STREAM: &str = "text/event-stream";

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
/// The longest id of an event that is kept.
const ID_BYTES: usize = 1024;

/// One thing in a stream. Of the fields other than `data` and `event`, the reader keeps what [`Resumption`] needs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SseItem {
    /// The data of an event, which is never empty.
    Data(Vec<u8>),
    /// The name of the event whose data comes next. An empty one takes back that of an event with no data.
    Name(Vec<u8>),
    /// The text of a comment line.
    Comment(Vec<u8>),
}

/// What a stream has said about taking it up again, should it end early.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Resumption {
    /// The id of its last whole event, unless that is empty or too long.
    pub last_id: Option<String>,
    /// How many milliseconds to wait first.
    pub retry: Option<u32>,
}

/// An event is larger than its reader's limit.
#[derive(Debug, PartialEq, Eq)]
pub struct EventTooLarge {
    /// That limit, in bytes.
    pub limit: usize,
}

/// Finds the items of a stream by the HTML standard's algorithm, however it is cut into chunks.
pub struct SseReader {
    limit: usize,
    /// The data of the current event so far, followed by the current line so far.
    buffer: Vec<u8>,
    /// Where in `buffer` the current line starts.
    line_start: usize,
    /// What the names of its fields take when the event is written again, which counts towards the limit.
    names_bytes: usize,
    /// Whether the last byte was a carriage return, with which a line feed makes one line ending.
    after_return: bool,
    is_first_line: bool,
    /// The latest id, which counts once its event is whole.
    id: Option<String>,
    resumption: Resumption,
    /// Whether the current event has been given a name.
    has_name: bool,
}

/// Whether the value of a `Content-Type` header announces a stream of events.
pub fn is_event_stream(content_type: &str) -> bool {
    let media_type = content_type.split(';').next().unwrap_or_default();
    media_type.trim().eq_ignore_ascii_case(EVENT_STREAM)
}

/// Appends an event with this data to `stream`.
pub fn write_event(data: &[u8], stream: &mut Vec<u8>) {
    for line in data.split(|&byte| byte == b'\n') {
        stream.extend_from_slice(b"data: ");
        stream.extend_from_slice(line);
        stream.push(b'\n');
    }
    stream.push(b'\n');
}

/// Appends the name, which is one line of text, of the event that is written next.
pub fn write_name(name: &[u8], stream: &mut Vec<u8>) {
    stream.extend_from_slice(b"event: ");
    stream.extend_from_slice(name);
    stream.push(b'\n');
}

/// Appends a comment, which is one line of text, to `stream`.
pub fn write_comment(text: &[u8], stream: &mut Vec<u8>) {
    stream.extend_from_slice(b": ");
    stream.extend_from_slice(text);
    stream.extend_from_slice(b"\n\n");
}

impl SseReader {
    /// A reader that holds at most `limit` bytes of an event.
    pub fn new(limit: usize) -> Self {
        Self {
            limit,
            buffer: Vec::new(),
            line_start: 0,
            names_bytes: 0,
            after_return: false,
            is_first_line: true,
            has_name: false,
            id: None,
            resumption: Resumption::default(),
        }
    }

    /// The heap that it holds.
    pub fn bytes(&self) -> usize {
        self.buffer.capacity()
    }

    /// How the stream so far could be taken up again.
    pub fn resumption(&self) -> &Resumption {
        &self.resumption
    }

    /// Gives `found` each item that `chunk` completes.
    pub fn feed(
        &mut self,
        chunk: &[u8],
        mut found: impl FnMut(SseItem),
    ) -> Result<(), EventTooLarge> {
        for piece in chunk.split_inclusive(|byte| matches!(byte, b'\r' | b'\n')) {
            let after_return = std::mem::replace(&mut self.after_return, piece.ends_with(b"\r"));
            let so_far = self.buffer.len().saturating_add(self.names_bytes);
            if so_far.saturating_add(piece.len()) > self.limit {
                return Err(EventTooLarge { limit: self.limit });
            }
            match piece {
                b"\n" if after_return => {}
                [text @ .., b'\r' | b'\n'] => {
                    self.append(text)?;
                    self.end_line().into_iter().for_each(&mut found);
                }
                _ => self.append(piece)?,
            }
        }
        Ok(())
    }

    /// If the heap has no room, the event's limit is what it has come to.
    fn append(&mut self, bytes: &[u8]) -> Result<(), EventTooLarge> {
        buffer::append(&mut self.buffer, bytes, self.limit)
            .map_err(|_| EventTooLarge { limit: self.buffer.len() })
    }

    fn end_line(&mut self) -> Option<SseItem> {
        if std::mem::take(&mut self.is_first_line) && self.buffer.starts_with(BYTE_ORDER_MARK) {
            self.buffer.drain(..BYTE_ORDER_MARK.len());
        }
        let line = self.buffer.get(self.line_start..)?;
        if line.is_empty() {
            return self.end_event();
        }
        let mut halves = line.splitn(2, |&byte| byte == b':');
        let field = halves.next()?;
        let value = halves.next().unwrap_or_default();
        let value = value.strip_prefix(b" ").unwrap_or(value);
        if field == b"data" {
            let value_start = self.buffer.len().saturating_sub(value.len());
            self.buffer.drain(self.line_start..value_start);
            self.buffer.push(b'\n');
            self.line_start = self.buffer.len();
            self.names_bytes = self.names_bytes.saturating_add("data: ".len());
            return None;
        }
        let item = match field {
            b"" => Some(SseItem::Comment(value.to_vec())),
            b"event" => Some(SseItem::Name(value.to_vec())),
            b"id" => {
                let id = str::from_utf8(value).ok().filter(|id| (1..=ID_BYTES).contains(&id.len()));
                self.id = id.map(String::from);
                None
            }
            b"retry" => {
                self.resumption.retry = str::from_utf8(value).ok().and_then(|it| it.parse().ok());
                None
            }
            _ => None,
        };
        self.has_name |= matches!(item, Some(SseItem::Name(_)));
        self.buffer.truncate(self.line_start);
        item
    }

    fn end_event(&mut self) -> Option<SseItem> {
        self.line_start = 0;
        self.names_bytes = 0;
        self.resumption.last_id.clone_from(&self.id);
        // The line feed after the last line of data is not part of it.
        self.buffer.pop();
        let data = std::mem::take(&mut self.buffer);
        let had_name = std::mem::take(&mut self.has_name);
        if data.is_empty() {
            had_name.then(|| SseItem::Name(Vec::new()))
        } else {
            Some(SseItem::Data(data))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(stream: &[u8], chunk_bytes: usize) -> Result<Vec<SseItem>, EventTooLarge> {
        let mut reader = SseReader::new(32);
        let mut items = Vec::new();
        for chunk in stream.chunks(chunk_bytes) {
            reader.feed(chunk, |item| items.push(item))?;
        }
        Ok(items)
    }

    fn data(text: &str) -> SseItem {
        SseItem::Data(text.into())
    }

    #[test]
    fn events_are_the_same_with_any_line_ending_and_any_chunks() {
        let stream = ": hello\n\nevent: message\nid: 1\ndata: one\n\ndata:\n\ndata:two\ndata:  three\n\ndata: cut";
        let name = SseItem::Name("message".into());
        let expected = [SseItem::Comment("hello".into()), name, data("one"), data("two\n three")];
        for ending in ["\n", "\r\n", "\r"] {
            let stream = stream.replace('\n', ending);
            for size in 1..=stream.len() {
                assert_eq!(read(stream.as_bytes(), size).unwrap(), expected, "{ending:?} {size}");
            }
        }
    }

    #[test]
    fn a_byte_order_mark_is_skipped_and_a_bare_field_is_an_empty_line() {
        let stream = "\u{feff}data: a\ndata\ndata: b\n\n";
        assert_eq!(read(stream.as_bytes(), 64).unwrap(), [data("a\n\nb")]);
    }

    #[test]
    fn the_name_of_an_event_with_no_data_is_taken_back() {
        let expected = [SseItem::Name("error".into()), SseItem::Name(Vec::new()), data("a")];
        assert_eq!(read(b"event: error\n\ndata: a\n\n", 64).unwrap(), expected);
    }

    #[test]
    fn an_event_has_a_limit() {
        let lines = "data: 0123456789\n".repeat(4);
        assert_eq!(read(lines.as_bytes(), 64), Err(EventTooLarge { limit: 32 }));
        // These would take seven bytes each to pass on.
        assert_eq!(read(&b"data\n".repeat(6), 64), Err(EventTooLarge { limit: 32 }));
    }

    /// A stream's receipt covers the bytes that the guest wrote, which the proxy writes again.
    #[test]
    fn what_is_written_is_read_back_unchanged() {
        for text in ["a", " a ", "a\n\nb", "\na\n", ": a", "data: a", "\u{feff}a"] {
            let mut stream = Vec::new();
            write_event(text.as_bytes(), &mut stream);
            write_comment(b" a: b", &mut stream);
            assert_eq!(read(&stream, 3).unwrap(), [data(text), SseItem::Comment(" a: b".into())]);
        }
    }
}
