//! Reads the log's groups from the broker, and writes the pieces that one principal may see.

use anchorite_audit::extract::{self, AuditRequest, Auditor, Extractor, Piece};
use anchorite_audit::group::Opener;
use anchorite_audit::link::Reading;
use anchorite_audit::query::Query;
use anchorite_dispatch::rules::{AdmittedPrincipal, Rules};
use anchorite_machine::yield_now;
use anchorite_wire::fixed::Digest;

use super::outbox::PieceOutbox;
use crate::broker::{LogReadError, StoredGroup, StoredGroups};
use crate::gateway::Gateway;

/// One principal's request for the log.
pub(crate) struct Extraction<'a> {
    pub gateway: &'a Gateway,
    pub principal: &'a AdmittedPrincipal,
    pub outbox: PieceOutbox,
}

impl Extraction<'_> {
    /// Sends the whole answer. Its last piece says how it ended.
    pub(crate) async fn answer(mut self, ask: AuditRequest) {
        let last = match ask {
            AuditRequest::Export(query) => self.export(query).await,
            AuditRequest::Follow { from, seen } => {
                let erasures = self.gateway.dispatcher.gate().finished_erasures();
                self.follow(from, seen).await.map(|head| Piece::Reached { head, erasures })
            }
        };
        match last {
            Ok(piece) => self.outbox.put(piece),
            Err(error) => self.outbox.put(Piece::Failed(&error.to_string())),
        }
        self.outbox.send().await;
    }

    /// Writes a signed extract. It is signed only once the broker's groups have led to the head that this
    /// VM holds itself, so the broker can leave nothing out.
    async fn export(&mut self, query: Query) -> Result<Piece<'static>, LogReadError> {
        let Gateway { dispatcher, broker, boot, audit_key, audit_readers, .. } = self.gateway;
        let _permit = audit_readers.acquire().await;
        let head = dispatcher.journal.head();
        let time = dispatcher.journal.clock().trusted;
        let reading = Reading { from: query.unneeded(), bookmark: true, contents: query.contents };
        let mut groups = broker.read_log(reading).await?;
        let mut extractor =
            Extractor::new(&boot.statement.instance, broker.state_key.clone(), query);
        self.outbox.reserve().await;
        if let Some(bookmark) = groups.bookmark().await? {
            extractor.skip_to(&bookmark)?;
        }
        let mut may_see = clearance_filter(&dispatcher.rules, self.principal);
        while extractor.head().checkpoint.chain != head {
            let StoredGroup { key, group, retained } =
                self.next_group(&mut groups).await?.ok_or(LogReadError::StopsShort)?;
            extractor.use_key(key);
            extractor.group(group, &retained, &mut may_see, &mut |piece| self.outbox.put(piece))?;
            if self.outbox.is_full() {
                self.outbox.send().await;
            }
        }
        if !extractor.is_vouched_for_by(&audit_key.public()) {
            return Err(LogReadError::OtherRecords);
        }
        extractor.flush(&mut |piece| self.outbox.put(piece));
        let auditor = Auditor {
            name: self.principal.name.clone(),
            clearance: dispatcher.rules.scheme.banner(self.principal.clearance),
        };
        Ok(extractor.close(audit_key, Some(auditor), time))
    }

    /// Writes one page of the records from index `from` on, unless the log's head is still `seen`.
    /// Returns the head if the page reaches it, and otherwise zero.
    async fn follow(&mut self, mut from: u64, seen: Digest) -> Result<Digest, LogReadError> {
        let Gateway { dispatcher, broker, audit_readers, .. } = self.gateway;
        let head = dispatcher.journal.head();
        if seen == head {
            return Ok(head);
        }
        let _permit = audit_readers.acquire().await;
        let mut groups =
            broker.read_log(Reading { from, bookmark: false, contents: false }).await?;
        let mut opener = Opener::new(broker.state_key.clone());
        let mut may_see = clearance_filter(&dispatcher.rules, self.principal);
        while !self.outbox.is_full() {
            let Some(StoredGroup { key, group, retained }) = self.next_group(&mut groups).await?
            else {
                return Ok(head);
            };
            opener.use_key(key);
            let end = group.checkpoint.size;
            let mut put = |piece: Piece<'_>| self.outbox.put(piece);
            extract::page(&mut opener, group, &retained, from, &mut may_see, &mut put)?;
            from = from.max(end);
        }
        Ok(Digest::default())
    }

    /// Lets calls run, and then reads a group into reserved memory.
    async fn next_group(
        &mut self,
        groups: &mut StoredGroups<'_>,
    ) -> Result<Option<StoredGroup>, LogReadError> {
        yield_now().await;
        self.outbox.reserve().await;
        let next = groups.next().await?;
        if let Some(StoredGroup { group, retained, .. }) = &next {
            self.outbox.expect_group(group.bytes().saturating_add(retained.0.len()));
        }
        Ok(next)
    }
}

/// Tells whether `principal` may see an encoded record. A label that this image does not know is too high.
fn clearance_filter(rules: &Rules, principal: &AdmittedPrincipal) -> impl FnMut(&[u8]) -> bool {
    // Neighbouring records mostly share a label, so the last answer is kept.
    let mut last_banner = String::new();
    let mut may_see = false;
    move |record| {
        let banner = extract::label(record).unwrap_or_default();
        if last_banner != banner {
            last_banner = banner.into();
            may_see =
                rules.scheme.parse(banner).is_ok_and(|label| principal.clearance.dominates(label));
        }
        may_see
    }
}
