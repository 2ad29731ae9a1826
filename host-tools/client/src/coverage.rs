//! Checks a log's evidence of outside servers again, and matches it to the requests that it covered.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anchorite_audit::record::{Event, Outcome, Verdict, leaves_the_vm};
use anchorite_auditor::export::Line;
use anchorite_auditor::verify::Cause;
use anchorite_measurement::evidence::inference::{Document, ProviderPins};
use anchorite_measurement::evidence::{self, Outcome as Finding};
use anchorite_measurement::pins::Pins;
use anchorite_wire::attestation::{Attestation, Role};
use anchorite_wire::attested::{AttestedKey, ServerKind};
use anchorite_wire::evidence::Evidence;
use anchorite_wire::fixed::{Digest, Id};
use serde::Serialize;
use serde_json::{Value, json};

/// What the records so far say of attested servers.
#[derive(Default)]
pub struct Coverage {
    evidence: Vec<Covering>,
    /// This boot's places in `evidence`, by nonce.
    by_nonce: HashMap<Digest, usize>,
    /// The servers that have been attested in this boot.
    attested: BTreeSet<String>,
    /// The admitted requests that have no outcome yet.
    open: HashMap<Id, OpenRequest>,
    /// The index of the record that would follow the last one shown.
    next: u64,
    /// Whether the export has left out a record, which may be the one that another needs.
    has_gaps: bool,
    problem: Option<BadCoverage>,
}

/// One piece of evidence that has passed again.
#[derive(Serialize)]
pub struct Covering {
    /// The index of its record.
    pub index: u64,
    pub server: String,
    pub kind: ServerKind,
    pub nonce: Digest,
    pub tls_key: Digest,
    /// What the server ran: a provider's registers, or the digest of an Anchorite's release.
    pub release: Value,
    /// How many GPUs have passed.
    pub gpus: usize,
    /// What the verdict does not show, or whom else it trusts.
    pub caveats: Vec<String>,
    /// The requests that may have been sent to its key.
    pub requests: Vec<CoveredRequest>,
}

/// A request, by the call that made it.
#[derive(Serialize)]
pub struct CoveredRequest {
    pub cell: Id,
    pub call: u64,
    pub intent: Id,
}

/// What is wrong with an intact log's account of an attested server.
#[derive(Debug, thiserror::Error)]
pub enum BadCoverage {
    #[error("the evidence of \"{server}\" in record {index} does not pass: {cause}")]
    Evidence { index: u64, server: String, cause: Cause },
    #[error("record {0} names evidence that this boot has not logged for that request's server")]
    UnknownEvidence(u64),
    #[error("record {0} has an attested server answer a request that no evidence covered")]
    Uncovered(u64),
}

struct OpenRequest {
    request: CoveredRequest,
    server: String,
    /// The place of the evidence that covers it.
    evidence: Option<usize>,
}

impl Coverage {
    /// Takes an export's next line.
    pub fn line(&mut self, line: &Line) {
        let Line::Entry { index, record, .. } = line else { return };
        self.has_gaps |= *index != self.next;
        self.next = index.saturating_add(1);
        if self.problem.is_none() {
            self.problem = self.enter(*index, &record.event).err();
        }
    }

    /// Each piece of evidence, in the log's order. It counts only if the export has verified.
    pub fn finish(mut self) -> Result<Vec<Covering>, BadCoverage> {
        let open = BTreeMap::from_iter(std::mem::take(&mut self.open));
        open.into_values().for_each(|open| self.count(open));
        self.problem.map_or(Ok(self.evidence), Err)
    }

    fn enter(&mut self, index: u64, event: &Event) -> Result<(), BadCoverage> {
        match event {
            Event::Boot { .. } => {
                self.by_nonce.clear();
                self.attested.clear();
            }
            Event::Attested { destination, key } => {
                let server = destination.clone();
                let covering = check(index, destination, key)
                    .map_err(|cause| BadCoverage::Evidence { index, server, cause })?;
                self.by_nonce.insert(key.nonce, self.evidence.len());
                self.attested.insert(destination.clone());
                self.evidence.push(covering);
            }
            &Event::Effect {
                cell,
                call,
                op,
                ref target,
                intent: Some(intent),
                verdict: Verdict::Admitted,
                ..
            } if leaves_the_vm(op) => {
                let request = CoveredRequest { cell, call, intent };
                let open = OpenRequest { request, server: target.clone(), evidence: None };
                self.open.insert(intent, open);
            }
            // A request that goes on after its call was cancelled has had its outcome already.
            Event::Covered { intent, nonce } => {
                let Some(open) = self.open.get_mut(intent) else { return Ok(()) };
                let place = self.by_nonce.get(nonce).copied();
                open.evidence = place.filter(|place| self.evidence[*place].server == open.server);
                if open.evidence.is_none() && (place.is_some() || !self.has_gaps) {
                    return Err(BadCoverage::UnknownEvidence(index));
                }
            }
            Event::Outcome { intent, outcome } => {
                let Some(open) = self.open.remove(intent) else { return Ok(()) };
                let lacks_cover = open.evidence.is_none() && self.attested.contains(&open.server);
                match outcome {
                    Outcome::NotSent => {}
                    Outcome::Answered if lacks_cover && !self.has_gaps => {
                        return Err(BadCoverage::Uncovered(index));
                    }
                    Outcome::Answered | Outcome::Unknown => self.count(open),
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn count(&mut self, open: OpenRequest) {
        if let Some(place) = open.evidence {
            self.evidence[place].requests.push(open.request);
        }
    }
}

/// Fails if a log that had `key` would be refused for it.
pub fn check_key(key: &AttestedKey) -> Result<(), Cause> {
    check(0, "", key).map(drop)
}

/// Judges logged evidence offline, by the pins beside it, as at the time when the broker did.
fn check(index: u64, server: &str, key: &AttestedKey) -> Result<Covering, Cause> {
    let &AttestedKey { kind, nonce, tls_key, time, .. } = key;
    let (release, gpus, caveats) = if kind == ServerKind::Anchorite {
        let pins = Pins::parse(&key.pins)?;
        (check_vm(&pins, key)?, 0, Vec::from_iter(pins.caveat()))
    } else {
        let pins = ProviderPins::parse(&key.pins)?;
        let document = Document::parse(kind, &key.document)?;
        let mut verdict = document.check(&pins, nonce, &key.collateral, time);
        verdict.require_key(&document, tls_key);
        if !verdict.accepted() {
            return Err(verdict.checks.failures().into());
        }
        let skipped = verdict.checks.iter().filter(|check| check.result == Finding::Skipped);
        let caveats = pins.caveat().into_iter().chain(skipped.map(|check| check.detail.clone()));
        (json!(verdict.release), document.gpus(), caveats.collect())
    };
    let (server, requests) = (server.into(), Vec::new());
    Ok(Covering { index, server, kind, nonce, tls_key, release, gpus, caveats, requests })
}

/// Returns the digest of the release that another Anchorite ran, or null for a test boot.
fn check_vm(pins: &Pins, key: &AttestedKey) -> Result<Value, Cause> {
    let attestation: Attestation = serde_json::from_str(&key.document)?;
    let binding = attestation.binding_endorsed_by(&pins.broker)?;
    if (binding.role, binding.nonce, binding.tls_key) != (Role::Server, key.nonce, key.tls_key) {
        return Err("it is for another nonce or TLS key".into());
    }
    // The collateral that the VM had from its boot may have expired by then.
    let evidence = match Evidence::parse(&attestation.evidence) {
        Ok(it) => anchorite_wire::encode(&Evidence { collateral: key.collateral.clone(), ..it }),
        Err(_) => attestation.evidence.clone(),
    };
    let accepted = evidence::check(pins, attestation.kind, &evidence, binding, key.time)?;
    Ok(json!(accepted.release.map(|release| release.digest)))
}
