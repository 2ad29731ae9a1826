//! Reads the lines of an export, on every core and in bounded memory.

use std::io::{self, BufRead, Read as _};
use std::ops::Range;
use std::thread;

use anchorite_audit::extract::version_2;
use anchorite_audit::tree;
use anchorite_wire::keys::Signed;
use serde::Deserialize;

use crate::export::{Form, Line};

/// The longest line, in bytes.
const LINE_BYTES: usize = 4 << 20;
/// A batch ends once it has this many bytes or this many lines.
const BATCH_BYTES: usize = 1 << 20;
const BATCH_LINES: usize = 4096;
/// The most threads that parse. More would only wait for the one thread that takes the lines in order.
const THREADS: usize = 6;

/// Why a line is not one that an export holds.
#[derive(Debug, thiserror::Error)]
pub enum BadLine {
    #[error("the line is over the limit of {LINE_BYTES} bytes")]
    TooLong,
    #[error("the line is malformed: {0}")]
    Malformed(serde_json::Error),
    #[error("the line was changed: an export does not write it that way")]
    NotCanonical,
    #[error("record {0} was changed: it does not match its leaf hash")]
    WrongLeaf(u64),
}

/// Hands `each` every line that is not blank, in order and with its number. Returns the last number.
pub fn lines<E: From<io::Error>>(
    mut input: impl BufRead,
    mut each: impl FnMut(u64, Result<Line, BadLine>) -> Result<(), E>,
) -> Result<u64, E> {
    let threads = thread::available_parallelism().map_or(1, usize::from).min(THREADS);
    let mut batch = Batch::default();
    let mut parsed = Vec::<Vec<_>>::new();
    loop {
        batch.fill(&mut input)?;
        // One batch is parsed while the one before it is handed over.
        parsed = thread::scope(|scope| {
            let shares = batch.lines.chunks(batch.lines.len().div_ceil(threads).max(1));
            let workers = Vec::from_iter(shares.map(|share| scope.spawn(|| batch.parse(share))));
            parsed.into_iter().flatten().try_for_each(|(number, line)| each(number, line))?;
            let join = |worker: thread::ScopedJoinHandle<'_, _>| {
                worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            };
            Ok::<_, E>(workers.into_iter().map(join).collect())
        })?;
        if parsed.is_empty() {
            return Ok(batch.last);
        }
    }
}

#[derive(Deserialize)]
struct ClosingVersion2 {
    close: Box<Signed<version_2::Extract>>,
}

#[derive(Default)]
struct Batch {
    bytes: Vec<u8>,
    lines: Vec<(u64, Range<usize>)>,
    /// The number of the last line read.
    last: u64,
}

impl Batch {
    fn fill(&mut self, input: &mut impl BufRead) -> io::Result<()> {
        self.bytes.clear();
        self.lines.clear();
        while self.bytes.len() < BATCH_BYTES && self.lines.len() < BATCH_LINES {
            let start = self.bytes.len();
            if input.take(LINE_BYTES as u64 + 1).read_until(b'\n', &mut self.bytes)? == 0 {
                break;
            }
            self.last += 1;
            if text(&self.bytes[start..]).is_empty() {
                self.bytes.truncate(start);
            } else {
                self.lines.push((self.last, start..self.bytes.len()));
            }
        }
        Ok(())
    }

    fn parse(&self, share: &[(u64, Range<usize>)]) -> Vec<(u64, Result<Line, BadLine>)> {
        let mut scratch = Vec::new();
        let parse = |(number, range): &(u64, Range<usize>)| {
            (*number, parse(&self.bytes[range.clone()], &mut scratch))
        };
        share.iter().map(parse).collect()
    }
}

/// Spacing and the order of keys may differ from the export's. Nothing else may, not even letter case.
fn parse(bytes: &[u8], scratch: &mut Vec<u8>) -> Result<Line, BadLine> {
    if bytes.len() > LINE_BYTES {
        return Err(BadLine::TooLong);
    }
    let text = text(bytes);
    let earlier = |error| {
        let line = serde_json::from_slice(text);
        line.map(|ClosingVersion2 { close }| Line::CloseVersion2(close)).or(Err(error))
    };
    let line: Line = serde_json::from_slice(text).or_else(earlier).map_err(BadLine::Malformed)?;
    scratch.clear();
    serde_json::to_writer(&mut *scratch, &line).map_err(BadLine::Malformed)?;
    let value = |bytes: &[u8]| {
        serde_json::from_slice::<serde_json::Value>(bytes).map_err(BadLine::Malformed)
    };
    if scratch != text && value(scratch)? != value(text)? {
        return Err(BadLine::NotCanonical);
    }
    if let Line::Entry { index, leaf, record, form } = &line {
        let redacted = (*form == Some(Form::Original)).then(|| record.redacted());
        let redacted = redacted.map(|it| it.ok_or(BadLine::WrongLeaf(*index))).transpose()?;
        let logged = redacted.as_ref().unwrap_or(record);
        scratch.clear();
        *scratch = anchorite_wire::encode_onto(logged, std::mem::take(scratch));
        if tree::leaf(scratch) != *leaf {
            return Err(BadLine::WrongLeaf(*index));
        }
    }
    Ok(line)
}

/// A line without its byte-order mark and the space around it.
pub fn text(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii()
}
