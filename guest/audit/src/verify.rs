//! Checks an export offline, from the pinned broker key down to each record.

use std::io::{self, BufRead, Read as _};

use anchorite_wire::Time;
use anchorite_wire::attestation::{Attestation, Boot, Role};
use anchorite_wire::fixed::Digest;
use anchorite_wire::keys::PublicKey;
use serde::Serialize;

use crate::checkpoint::Checkpoint;
use crate::export::{Complete, Line, VERSION};
use crate::record::{Event, Record};
use crate::tree::Tree;

/// The longest line, in bytes.
const LINE_BYTES: u64 = 1 << 20;

/// What a log that passed every check holds.
#[derive(Debug, Serialize)]
pub struct Verified {
    pub instance: String,
    pub records: u64,
    pub boots: u64,
    pub calls: u64,
    pub root: Digest,
    /// The log had no further records at this time.
    pub complete_until: Time,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("line {line}: {problem}")]
    Broken { line: u64, problem: String },
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Checks the export in `input`. `accept` judges each boot's evidence.
pub fn verify(
    mut input: impl BufRead,
    broker: &PublicKey,
    accept: &dyn Fn(&Attestation) -> Result<(), String>,
) -> Result<Verified, Error> {
    let mut log = Log {
        broker,
        accept,
        instance: None,
        boot: None,
        tree: Tree::default(),
        signed: 0,
        boots: 0,
        calls: 0,
    };
    let (mut bytes, mut line, mut verified) = (Vec::new(), 0, None);
    loop {
        bytes.clear();
        if input.by_ref().take(LINE_BYTES).read_until(b'\n', &mut bytes)? == 0 {
            break;
        }
        line += 1;
        let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii();
        if text.is_empty() {
            continue;
        }
        let outcome = match verified {
            None => log.line(text),
            Some(_) => Err("there is more after the broker's closing line".into()),
        };
        verified = outcome.map_err(|problem| Error::Broken { line, problem })?;
    }
    verified.ok_or_else(|| Error::Broken {
        line,
        problem: format!(
            "the log is cut: it stops after {} records, with no closing line from the broker",
            log.tree.size()
        ),
    })
}

struct Log<'a> {
    broker: &'a PublicKey,
    accept: &'a dyn Fn(&Attestation) -> Result<(), String>,
    instance: Option<String>,
    boot: Option<Boot>,
    tree: Tree,
    /// The number of records that a checkpoint covers.
    signed: u64,
    boots: u64,
    calls: u64,
}

impl Log<'_> {
    fn line(&mut self, text: &[u8]) -> Result<Option<Verified>, String> {
        let line = parse(text)
            .map_err(|problem| format!("where record {} belongs, {problem}", self.tree.size()))?;
        match (line, self.instance.is_some()) {
            (Line::AnchoriteAudit { version: VERSION, instance }, false) => {
                self.instance = Some(instance)
            }
            (Line::AnchoriteAudit { version, .. }, false) => {
                return Err(format!(
                    "this release reads exports of version {VERSION}, not {version}"
                ));
            }
            (Line::AnchoriteAudit { .. }, true) => {
                return Err("the opening line is repeated".into());
            }
            (_, false) => return Err("the export's opening line is missing".into()),
            (Line::Entry { index, leaf, record }, true) => self.entry(index, leaf, &record)?,
            (Line::Checkpoint(note), true) => self.checkpoint(&note)?,
            (Line::End(complete), true) => {
                let complete = complete
                    .by(self.broker)
                    .ok_or("the pinned broker did not sign the closing line")?;
                return self.end(complete).map(Some);
            }
        }
        Ok(None)
    }

    fn entry(&mut self, index: u64, leaf: Digest, record: &Record) -> Result<(), String> {
        let expected = self.tree.size();
        if index != expected {
            return Err(format!(
                "record {index} stands where record {expected} belongs: records were moved or removed"
            ));
        }
        if record.leaf() != leaf {
            return Err(format!("record {index} was changed: it does not match its leaf hash"));
        }
        match &record.event {
            Event::Boot { attestation, .. } => {
                self.boot(attestation)
                    .map_err(|problem| format!("record {index} starts a boot, but {problem}"))?;
            }
            _ if self.boot.is_none() => {
                return Err(format!("record {index} comes before any boot record"));
            }
            Event::Call { .. } => self.calls += 1,
            _ => {}
        }
        self.tree.push(leaf);
        Ok(())
    }

    fn boot(&mut self, attestation: &Attestation) -> Result<(), String> {
        self.all_signed()?;
        let binding = attestation.endorsed_by(self.broker)?;
        let boot = &attestation.boot.statement;
        if binding.role != Role::BrokerClient || Some(&boot.instance) != self.instance.as_ref() {
            return Err("its evidence is for another instance or purpose".into());
        }
        if boot.root != self.tree.root()
            || self.boot.as_ref().is_some_and(|last| last.epoch >= boot.epoch)
        {
            return Err("the broker started that boot on another log than the one above it".into());
        }
        (self.accept)(attestation)?;
        self.boot = Some(boot.clone());
        self.boots += 1;
        Ok(())
    }

    fn checkpoint(&mut self, note: &str) -> Result<(), String> {
        let boot = self.boot.as_ref().ok_or("a checkpoint comes before any boot record")?;
        let (first, size) = (self.signed, self.tree.size());
        let span = format!("records {first} to {}", size.saturating_sub(1));
        let checkpoint =
            Checkpoint::open(note, &boot.instance, &boot.audit_key).ok_or_else(|| {
                format!(
                    "the checkpoint for {span} is not signed with the key of boot {}",
                    boot.epoch
                )
            })?;
        if checkpoint.size != size {
            return Err(format!(
                "the checkpoint covers {} records, and {size} stand above it",
                checkpoint.size
            ));
        }
        if checkpoint.root != self.tree.root() {
            return Err(format!(
                "one of {span} was rewritten: they do not give the root that the VM signed"
            ));
        }
        self.signed = size;
        Ok(())
    }

    fn end(&self, complete: &Complete) -> Result<Verified, String> {
        let (records, root) = (self.tree.size(), self.tree.root());
        if complete.size != records {
            return Err(format!(
                "the log is cut: the broker signed for {} records, not {records}",
                complete.size
            ));
        }
        if complete.root != root || Some(&complete.instance) != self.instance.as_ref() {
            return Err("the broker's closing line is for another log".into());
        }
        self.all_signed()?;
        let (instance, complete_until) = (complete.instance.clone(), complete.time);
        Ok(Verified {
            instance,
            records,
            boots: self.boots,
            calls: self.calls,
            root,
            complete_until,
        })
    }

    fn all_signed(&self) -> Result<(), String> {
        match self.tree.size() {
            size if size == self.signed => Ok(()),
            size => Err(format!("no checkpoint covers records {} to {}", self.signed, size - 1)),
        }
    }
}

/// Spacing and the order of keys may differ from the export's. Nothing else may, not even letter case.
fn parse(text: &[u8]) -> Result<Line, String> {
    let malformed = |error: serde_json::Error| format!("the line is malformed: {error}");
    let line: Line = serde_json::from_slice(text).map_err(malformed)?;
    let exported = serde_json::to_vec(&line).map_err(malformed)?;
    let value = |bytes| serde_json::from_slice::<serde_json::Value>(bytes).map_err(malformed);
    if exported != text && value(&exported)? != value(text)? {
        return Err("the line was changed: an export does not write it that way".into());
    }
    Ok(line)
}
