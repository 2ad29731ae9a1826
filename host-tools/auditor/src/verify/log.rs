//! Follows an export line by line.

use std::collections::BTreeMap;

use anchorite_audit::extract::{Extra, Extract, Gaps, is_content_of};
use anchorite_audit::record::{Event, Record};
use anchorite_audit::tree::{MerkleTree, Run};
use anchorite_wire::Time;
use anchorite_wire::attestation::{Boot, Role};
use anchorite_wire::fixed::Digest;
use anchorite_wire::keys::{Signed, Statement};

use super::error::{BadBoot, Break, Check, Error, Finding, Signer, Span, WhyMissing};
use super::people::{BadPerson, People};
use super::{Booted, Checks, Verified, note};
use crate::content::Content;
use crate::export::{Form, LEAVES_VERSION, Line, VERSION, WHOLE_LOG_VERSION};
use crate::matching::Ledger;
use crate::parse::BadLine;
use crate::proof::ProofBuilder;

/// What the lines so far have established.
pub(super) struct Log<'a> {
    checks: Checks<'a>,
    /// The number of the current line.
    line: u64,
    opening: Option<Opening>,
    /// The time on the closing line.
    closed: Option<Time>,
    extract: Option<Extract>,
    /// The boot that logged the current record.
    boot: Option<Boot>,
    booted: Vec<Booted>,
    tree: MerkleTree,
    /// The index of the export's first record.
    first: u64,
    /// The number of records that a checkpoint covers.
    signed: u64,
    /// The last checkpoint's note.
    checkpoint: Option<String>,
    gaps: Gaps,
    /// Whether some records after the start have no leaf in the export.
    lacks_leaves: bool,
    /// Whether the tree has had just the earlier export's size.
    has_met_earlier: bool,
    /// The last record that was shown, with its index.
    last: Option<(u64, Record)>,
    shown: u64,
    erased: u64,
    contents: u64,
    calls: u64,
    /// The matching of effects, which stops at the first mismatch.
    ledger: Option<Ledger>,
    /// Whether that mismatch came after a hidden record, which may explain it.
    mismatch_follows_gap: bool,
    people: People,
    proofs: Option<ProofBuilder>,
    /// Indexes into the list of receipts, sorted by the receipts' leaves.
    receipts_by_leaf: Vec<usize>,
    /// For each receipt, the index of its record, once that has been seen.
    receipt_records: Vec<Option<u64>>,
    /// The first finding of each check, with its line.
    findings: BTreeMap<Check, (u64, Finding)>,
}

/// What the first line says.
struct Opening {
    version: u32,
    instance: String,
}

impl<'a> Log<'a> {
    pub(super) fn new(checks: Checks<'a>) -> Self {
        let mut receipts_by_leaf = Vec::from_iter(0..checks.receipts.len());
        receipts_by_leaf.sort_unstable_by_key(|&receipt| &checks.receipts[receipt].leaf);
        Self {
            line: 0,
            opening: None,
            closed: None,
            extract: None,
            boot: None,
            booted: Vec::new(),
            tree: MerkleTree::default(),
            first: 0,
            signed: 0,
            checkpoint: None,
            gaps: Gaps::default(),
            lacks_leaves: false,
            has_met_earlier: checks.earlier.is_some_and(|earlier| earlier.records == 0),
            last: None,
            shown: 0,
            erased: 0,
            contents: 0,
            calls: 0,
            ledger: Some(Ledger::default()),
            mismatch_follows_gap: false,
            people: People::default(),
            proofs: checks.proofs.then(ProofBuilder::default),
            receipts_by_leaf,
            receipt_records: vec![None; checks.receipts.len()],
            findings: BTreeMap::new(),
            checks,
        }
    }

    /// Takes the next line. It fails only if the log is not intact, and keeps other findings for
    /// [`Self::verdict`].
    pub(super) fn line(&mut self, number: u64, parsed: Result<Line, BadLine>) -> Result<(), Break> {
        self.line = number;
        if self.closed.is_some() {
            return Err(Break::AfterClosingLine(self.signer()));
        }
        let line = parsed.map_err(|problem| match problem {
            BadLine::WrongLeaf(_) => Break::Changed(problem),
            _ => Break::Unreadable { next: self.tree.size(), problem },
        })?;
        let Some(Opening { version, .. }) = self.opening else { return self.open(line) };
        match (line, version) {
            (Line::AnchoriteAudit { .. }, _) => Err(Break::RepeatedOpeningLine),
            (Line::Entry { index, leaf, record, form: form @ None }, _)
            | (Line::Entry { index, leaf, record, form }, VERSION) => {
                self.shown(index, leaf, record, form)
            }
            (Line::Content(content), VERSION) => self.content(&content),
            (Line::Gap(run), VERSION) => self.gap(&run),
            (Line::Checkpoint(note), _) => self.checkpoint(note),
            (Line::Start { size, edge, boot }, LEAVES_VERSION | VERSION) => {
                self.start(size, edge, &boot)
            }
            (Line::Hidden { index, leaf }, LEAVES_VERSION | VERSION) => {
                self.entry(index, leaf, None)
            }
            (Line::Close(extract), VERSION) => self.close(*extract),
            (Line::CloseVersion2(extract), LEAVES_VERSION) => self.close(*extract),
            (Line::End(complete), WHOLE_LOG_VERSION) => {
                let complete = complete.by(self.checks.broker).ok_or(Break::NotClosedByBroker)?;
                self.end(&complete.instance, complete.size, complete.root, complete.time)
            }
            (Line::Hidden { index, .. }, _) => Err(Break::HiddenInWholeLog(index)),
            _ => Err(Break::LineOfAnotherVersion(version)),
        }
    }

    /// Makes the checks that need the whole export.
    pub(super) fn verdict(mut self, last_line: u64) -> Result<Verified, Error> {
        let records = self.tree.size();
        let (Some(complete_until), Some(Opening { instance, .. })) =
            (self.closed, self.opening.take())
        else {
            return Err(Error::Broken { line: last_line, problem: Break::NoClosingLine(records) });
        };
        self.check_challenge();
        self.check_earlier(&instance);
        self.check_receipts(complete_until);
        let hides_records = self.first + self.shown < records;
        // A filter by cell alone leaves out nothing that the cell's own records need.
        let may_split_cells = |extract: &Extract| {
            extract.withheld > 0 || extract.query.from > 0 || extract.query.splits_cells()
        };
        if hides_records && self.extract.as_ref().is_some_and(may_split_cells) {
            self.ledger = None;
            if self.mismatch_follows_gap {
                self.findings.remove(&Check::Effects);
            }
        }
        if let Some((_, (line, finding))) = self.findings.pop_first() {
            return Err(Error::Failed { line, finding });
        }
        Ok(Verified {
            instance,
            records,
            shown: self.shown,
            erased: self.erased,
            contents: self.contents,
            boots: self.booted.len() as u64,
            calls: self.calls,
            root: self.tree.root(),
            complete_until,
            checkpoint: self.checkpoint,
            effects: self.ledger.as_ref().map(Ledger::tally),
            ledger: self.ledger.filter(|_| !hides_records),
            extract: self.extract,
            booted: self.booted,
            receipts: self.receipt_records.into_iter().flatten().collect(),
            proofs: self.proofs,
        })
    }

    fn open(&mut self, first_line: Line) -> Result<(), Break> {
        let Line::AnchoriteAudit { version, instance } = first_line else {
            return Err(Break::NoOpeningLine);
        };
        if !matches!(version, WHOLE_LOG_VERSION..=VERSION) {
            return Err(Break::UnknownVersion(version));
        }
        self.opening = Some(Opening { version, instance });
        Ok(())
    }

    fn start(&mut self, size: u64, edge: Vec<Digest>, boot: &Record) -> Result<(), Break> {
        // The upper bound keeps every later count from overflowing.
        if !(1..1 << 63).contains(&size) || self.boot.is_some() {
            return Err(Break::BadStart);
        }
        self.tree = MerkleTree::from_edge(size, edge).ok_or(Break::BadStart)?;
        self.first = size;
        self.signed = size;
        self.gaps.digest = boot.leaf();
        self.boot(boot, None).map_err(Break::BadBootAtStart)?;
        self.proofs = self.checks.proofs.then(|| ProofBuilder::after(&self.tree));
        let earlier = self.checks.earlier.filter(|earlier| earlier.records == size);
        self.ledger = earlier.and_then(|earlier| earlier.ledger.clone());
        self.compare_with_earlier();
        Ok(())
    }

    fn shown(
        &mut self,
        index: u64,
        leaf: Digest,
        record: Record,
        form: Option<Form>,
    ) -> Result<(), Break> {
        // Effects are matched as they were logged, which an erasure of some of them does not change.
        let redacted = (form == Some(Form::Original)).then(|| record.redacted()).flatten();
        self.entry(index, leaf, Some(redacted.as_ref().unwrap_or(&record)))?;
        // A person's signature is on the original, and is erased with it.
        if form != Some(Form::Redacted) {
            self.check_people(index, &record.event);
        }
        match form {
            Some(Form::Original) => self.gaps.note_extra(index, Extra::Original),
            Some(Form::Redacted) => self.gaps.note_extra(index, Extra::Redacted),
            None => {}
        }
        self.erased += u64::from(form == Some(Form::Redacted));
        self.last = Some((index, record));
        Ok(())
    }

    fn check_people(&mut self, index: u64, event: &Event) {
        let Some(boot) = &self.boot else { return };
        match self.people.enter(event, self.checks.broker, &boot.instance) {
            // The certificate may be in a record that this export lacks.
            Err(BadPerson::Signature(_)) if self.shown <= index => {}
            Err(problem) => self.find(Finding::People { index, problem }),
            Ok(()) => {}
        }
    }

    fn content(&mut self, content: &Content) -> Result<(), Break> {
        let index = content.index;
        let record = self.last.as_ref().filter(|(last, _)| *last == index);
        if !record.is_some_and(|(_, it)| is_content_of(&it.event, content.part(), content.bytes()))
        {
            return Err(Break::WrongContent { index, kind: content.kind });
        }
        self.gaps.note_extra(index, Extra::Content(content.part()));
        self.contents += 1;
        Ok(())
    }

    fn gap(&mut self, run: &Run) -> Result<(), Break> {
        let Run { index, records, .. } = *run;
        let expected = self.tree.size();
        if index != expected {
            return Err(Break::OutOfPlace { index, expected });
        }
        if self.boot.is_none() {
            return Err(Break::RecordBeforeBoot(index));
        }
        let subtrees = run.subtrees().filter(|_| records > 0);
        self.gaps.note(index, true);
        for (leaves, root) in subtrees.ok_or(Break::BadGap { index, records })? {
            if leaves.end - leaves.start == 1 {
                self.entry(leaves.start, root, None)?;
                continue;
            }
            self.lacks_leaves = true;
            self.tree.push_subtree(leaves.end - leaves.start, root);
            if let Some(proofs) = &mut self.proofs {
                proofs.push_subtree(leaves, root);
            }
            self.compare_with_earlier();
        }
        Ok(())
    }

    /// Takes a record in the form in which it was logged, or with None a hidden one.
    fn entry(&mut self, index: u64, leaf: Digest, record: Option<&Record>) -> Result<(), Break> {
        let expected = self.tree.size();
        if index != expected {
            return Err(Break::OutOfPlace { index, expected });
        }
        if let Some(record @ Record { event: Event::Boot { .. }, .. }) = record {
            self.all_signed()?;
            self.boot(record, Some(self.tree.root()))
                .map_err(|problem| Break::BadBoot { index, problem })?;
        }
        let boot = self.boot.as_ref().ok_or(Break::RecordBeforeBoot(index))?;

        let claims = self.checks.receipts;
        let first = self.receipts_by_leaf.partition_point(|&receipt| claims[receipt].leaf < leaf);
        let candidates = self.receipts_by_leaf[first..].iter();
        for &receipt in candidates.take_while(|&&receipt| claims[receipt].leaf == leaf) {
            self.receipt_records[receipt] =
                (claims[receipt].key == boot.audit_key).then_some(index);
        }

        if let Some(record) = record {
            if let Some(ledger) = &mut self.ledger
                && let Err(mismatch) = ledger.enter(index, record, boot)
            {
                self.ledger = None;
                self.mismatch_follows_gap = self.first + self.shown < index;
                self.find(Finding::Effects { index, mismatch });
            }
            self.shown += 1;
            self.calls += u64::from(matches!(record.event, Event::Call { .. }));
        }
        self.gaps.note(index, record.is_none());
        if let Some(proofs) = &mut self.proofs {
            proofs.push(leaf);
        }
        self.tree.push(leaf);
        self.compare_with_earlier();
        Ok(())
    }

    /// `above` is the root of the records before the boot record, if the export has those.
    fn boot(&mut self, record: &Record, above: Option<Digest>) -> Result<(), BadBoot> {
        let Event::Boot { attestation, policy } = &record.event else {
            return Err(BadBoot::NotABoot);
        };
        let binding =
            attestation.binding_endorsed_by(self.checks.broker).map_err(BadBoot::NotEndorsed)?;
        let boot = &attestation.boot.statement;
        if binding.role != Role::BrokerClient || !self.is_for(&boot.instance) {
            return Err(BadBoot::OtherPurpose);
        }
        if above.is_some_and(|root| root != boot.root)
            || self.boot.as_ref().is_some_and(|last| last.epoch >= boot.epoch)
        {
            return Err(BadBoot::OtherLog);
        }
        if let Err(cause) = (self.checks.accept)(attestation) {
            self.find(Finding::Evidence { epoch: boot.epoch, cause });
        }
        self.booted.push(Booted { epoch: boot.epoch, time: boot.time, policy: *policy });
        self.boot = Some(boot.clone());
        Ok(())
    }

    fn checkpoint(&mut self, note: String) -> Result<(), Break> {
        let boot = self.boot.as_ref().ok_or(Break::CheckpointBeforeBoot)?;
        let span = self.unsigned();
        let checkpoint = note::open(&note, &boot.instance, &boot.audit_key)
            .ok_or(Break::CheckpointNotSigned { span, epoch: boot.epoch })?;
        let above = self.tree.size();
        if checkpoint.size != above {
            return Err(Break::CheckpointMisplaced { covered: checkpoint.size, above });
        }
        if checkpoint.root != self.tree.root() {
            return Err(Break::Rewritten(span));
        }
        self.signed = above;
        self.checkpoint = Some(note);
        Ok(())
    }

    fn close<T>(&mut self, signed: Signed<T>) -> Result<(), Break>
    where
        T: Statement + Clone + Into<Extract>,
    {
        let extract: &Extract = &signed.statement.clone().into();
        if extract.principal.is_some() {
            let by_vm = self.boot.as_ref().and_then(|boot| signed.by(&boot.audit_key));
            by_vm.ok_or(Break::NotClosedByVm)?;
        } else {
            signed.by(self.checks.broker).ok_or(Break::NotClosedByBroker)?;
        }
        self.extract = Some(extract.clone());
        self.end(&extract.instance, extract.size, extract.root, extract.time)?;
        if extract.query.from != self.first || extract.gaps != self.gaps.digest {
            return Err(Break::OtherGaps);
        }
        self.all_explained(extract)
    }

    /// A signature does not excuse a hidden record. Only a filter does, or a principal's clearance.
    fn all_explained(&self, extract: &Extract) -> Result<(), Break> {
        let withheld = extract.withheld;
        let hidden = self.tree.size() - self.first - self.shown;
        if withheld > 0 && extract.principal.is_none() {
            Err(Break::WithheldByBroker(withheld))
        } else if withheld > hidden {
            Err(Break::WithheldButShown { withheld, hidden })
        } else if hidden > withheld && !extract.query.filters() {
            Err(Break::HiddenWithoutReason(hidden - withheld))
        } else {
            Ok(())
        }
    }

    /// Compares the log with what a closing line of either version signs.
    fn end(&mut self, instance: &str, size: u64, root: Digest, time: Time) -> Result<(), Break> {
        let found = self.tree.size();
        if size != found {
            return Err(Break::Cut { signer: self.signer(), signed: size, found });
        }
        if root != self.tree.root() || !self.is_for(instance) {
            return Err(Break::ClosesAnotherLog(self.signer()));
        }
        self.closed = Some(time);
        self.all_signed()
    }

    fn all_signed(&self) -> Result<(), Break> {
        if self.signed == self.tree.size() {
            Ok(())
        } else {
            Err(Break::Uncovered(self.unsigned()))
        }
    }

    /// The records since the last checkpoint.
    fn unsigned(&self) -> Span {
        Span { first: self.signed, last: self.tree.size().saturating_sub(1) }
    }

    fn check_challenge(&mut self) {
        let answered = self.extract.as_ref().and_then(|extract| extract.query.nonce);
        if self.checks.nonce.is_some_and(|nonce| answered != Some(nonce)) {
            self.find(Finding::Replayed);
        }
    }

    /// Compares the roots, if this log has just reached the earlier export's size.
    fn compare_with_earlier(&mut self) {
        if let Some(earlier) = self.checks.earlier
            && earlier.records == self.tree.size()
        {
            self.has_met_earlier = true;
            if earlier.root != self.tree.root() {
                self.find(Finding::Forked(earlier.records));
            }
        }
    }

    /// Checks that [`Self::compare_with_earlier`] had roots of one instance to compare.
    fn check_earlier(&mut self, instance: &str) {
        let Some(earlier) = self.checks.earlier else { return };
        if earlier.instance != instance {
            // Another instance's log is no fork of this one.
            self.findings.remove(&Check::Earlier);
            self.find(Finding::OtherInstance(earlier.instance.clone()));
        } else if earlier.records > self.tree.size() {
            self.find(Finding::Rewound { records: self.tree.size(), earlier: earlier.records });
        } else if earlier.records < self.first {
            self.find(Finding::StartsTooLate { first: self.first, earlier: earlier.records });
        } else if !self.has_met_earlier {
            self.find(Finding::EarlierEndsInGap(earlier.records));
        }
    }

    fn check_receipts(&mut self, complete_until: Time) {
        let claims = self.checks.receipts;
        let missing = (claims.iter().zip(&self.receipt_records))
            .filter_map(|(claim, record)| record.is_none().then_some(claim));
        let Some(oldest) = missing.clone().min_by_key(|claim| claim.time) else { return };
        let reason = if oldest.time > complete_until {
            WhyMissing::Later
        } else if self.lacks_leaves {
            WhyMissing::MaybeHidden
        } else if self.first > 0 {
            WhyMissing::MaybeBefore(self.first)
        } else {
            WhyMissing::Dropped
        };
        let missing = missing.count();
        let all = claims.len();
        self.find(Finding::MissingReceipts { missing, all, oldest: oldest.leaf, reason });
    }

    fn find(&mut self, finding: Finding) {
        self.findings.entry(finding.check()).or_insert((self.line, finding));
    }

    fn is_for(&self, instance: &str) -> bool {
        self.opening.as_ref().is_some_and(|opening| opening.instance == instance)
    }

    fn signer(&self) -> Signer {
        match &self.extract {
            Some(Extract { principal: Some(_), .. }) => Signer::Vm,
            _ => Signer::Broker,
        }
    }
}
