//! Files of receipts: one on each line, with its own version, so that several programs can add to one file.

use std::fs::{self, File};
use std::io::{self, BufRead, Read as _, Seek as _, SeekFrom, Write as _};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anchorite_audit::receipt::Receipt;
use anchorite_auditor::receipt::{Claim, claim};
use anchorite_wire::limits::PAYLOAD_BYTES;
use serde::Deserialize;

use crate::Error;

/// More than `call --json` prints for the largest result.
const LINE_BYTES: u64 = 8 * PAYLOAD_BYTES as u64;
/// How a receipt begins. Cell files and pins, which a slip of the hand could name, do not.
const OPENING: &[u8] = br#"{"version":1,"record":"#;

pub struct ReceiptFile {
    file: File,
    path: PathBuf,
    /// What the file still lacks: the end of a torn line, and receipts that could not be written.
    unwritten: Mutex<Vec<u8>>,
}

/// What a file of receipts says must be in the log.
#[derive(Default)]
pub struct Claims {
    pub claims: Vec<Claim>,
    /// The lines that stop short, as a crash or a full disk leaves them.
    pub torn: Vec<u64>,
}

impl ReceiptFile {
    /// The file is kept from other users and from git, since salts let a reader test guesses at
    /// arguments and results.
    pub fn open(path: &Path) -> io::Result<Self> {
        if fs::symlink_metadata(path).is_ok_and(|found| found.is_symlink()) {
            return Err(io::Error::other("it is a link"));
        }
        let mut file = anchorite_files::append_private(path)?;
        let (found, mut last) = (file.metadata()?, [b'\n']);
        if let Some(offset) = found.len().checked_sub(1) {
            let mut first = [0; OPENING.len() + 1];
            let read = file.read(&mut first)?;
            // The first receipt too can be torn, or follow the line break of a write that failed.
            let start =
                first[..read].strip_prefix(b"\n").unwrap_or(&first[..read.min(OPENING.len())]);
            let line = start.split(|&byte| byte == b'\n').next().unwrap_or_default();
            if line.len() < 2 || !OPENING.starts_with(line) {
                return Err(io::Error::other("it holds something other than receipts"));
            }
            file.seek(SeekFrom::Start(offset))?;
            file.read_exact(&mut last)?;
        }
        anchorite_files::make_private(path)
            .and_then(|_| anchorite_files::prepare_for_secret(path))
            .map_err(|error| io::Error::other(error.root_cause().to_string()))?;
        let unwritten = Vec::from_iter((last != *b"\n").then_some(b'\n'));
        Ok(Self { file, path: path.into(), unwritten: Mutex::new(unwritten) })
    }

    /// One write and no flush, so a reply waits for no disk, and the receipt outlives this process.
    pub(crate) fn keep(&self, receipt: &Receipt) -> Result<(), Error> {
        let mut unwritten = self.unwritten();
        serde_json::to_writer(&mut *unwritten, receipt).expect("a receipt is JSON");
        unwritten.push(b'\n');
        self.write(
            &mut unwritten,
            "the call has run, so do not repeat it, but its result is withheld",
        )
    }

    /// Fails while an earlier receipt still cannot be written.
    pub(crate) fn catch_up(&self) -> Result<(), Error> {
        self.write(&mut self.unwritten(), "the request was not sent")
    }

    fn write(&self, unwritten: &mut Vec<u8>, consequence: &str) -> Result<(), Error> {
        let Err(error) = (&self.file).write_all(unwritten) else {
            unwritten.clear();
            return Ok(());
        };
        // Part may have been written, and another program may add its lines before the next try.
        if !unwritten.starts_with(b"\n") {
            unwritten.insert(0, b'\n');
        }
        let path = self.path.display();
        Err(Error::Unreachable(format!("cannot keep a receipt in {path}: {error}; {consequence}")))
    }

    fn unwritten(&self) -> MutexGuard<'_, Vec<u8>> {
        self.unwritten.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Claims {
    /// Each line is a receipt, or what `call --json` prints. Every signature is checked.
    pub fn read(input: impl BufRead) -> Result<Self, Error> {
        Self::read_each(input, drop)
    }

    /// Like [`Self::read`], and hands each receipt to `each`.
    pub fn read_each(
        mut input: impl BufRead,
        mut each: impl FnMut(Receipt),
    ) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct Printed {
            receipt: Receipt,
        }

        let (mut read, mut bytes) = (Self::default(), Vec::new());
        for line in 1.. {
            let bad = |problem: &dyn std::fmt::Display| {
                Error::BadInput(format!("line {line}: {problem}"))
            };
            bytes.clear();
            if input
                .by_ref()
                .take(LINE_BYTES)
                .read_until(b'\n', &mut bytes)
                .map_err(|error| bad(&error))?
                == 0
            {
                break;
            }
            let text = anchorite_auditor::parse::text(&bytes);
            let printed = |error| {
                serde_json::from_slice(text).map(|Printed { receipt }| receipt).or(Err(error))
            };
            match serde_json::from_slice(text).or_else(printed) {
                _ if text.is_empty() => {}
                Ok(receipt) => {
                    let forged = |problem| {
                        Error::Refused(format!("line {line}: the receipt is bad: {problem}"))
                    };
                    read.claims.push(claim(&receipt).map_err(forged)?);
                    each(receipt);
                }
                Err(error) if error.is_eof() => read.torn.push(line),
                Err(error) => {
                    return Err(bad(&format_args!("expected one receipt to a line: {error}")));
                }
            }
        }
        if read.claims.is_empty() && !read.torn.is_empty() {
            return Err(Error::BadInput("it holds no whole receipt".into()));
        }
        Ok(read)
    }
}
