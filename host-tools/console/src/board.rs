//! What is known of one boot of the VM, in the form that the page shows.

use std::time::{Duration, Instant};

use anchorite_client::{Error, Principal, Waiting};
use anchorite_measurement::pins::Pins;
use anchorite_wire::fixed::{Digest, Id, hash};
use anchorite_wire::owner::{CellView, Fate, Intent};
use serde::Serialize;
use serde_json::{Value, json};

use crate::fate::{Sequel, Tone};
use crate::trail::Trail;
use crate::verified;

/// How many waiting effects are held, with their payloads. The rest follow as these are decided.
const EFFECTS: usize = 64;
/// How many approvals are shown, besides those whose fate is open.
const APPROVALS: usize = 5;
/// After this long without a word from the VM, the page says that it is out of date.
const SILENCE: Duration = Duration::from_secs(3);

pub(crate) struct Board {
    pub instance: String,
    verified: Value,
    /// Why the rest may be out of date.
    pub trouble: Option<String>,
    /// When the VM last answered.
    pub heard: Instant,
    pub refused: Refused,
    pub waiting: Vec<Id>,
    /// In the order in which they were first seen.
    pub effects: Vec<Waiting>,
    /// Newest first.
    approved: Vec<Approved>,
    pub cells: Vec<CellView>,
    pub trail: Trail,
}

/// An effect that was approved through this console.
#[derive(Serialize)]
struct Approved {
    id: Id,
    what: String,
    #[serde(flatten)]
    sequel: Sequel,
}

/// Why the VM does not show this principal a part.
#[derive(Clone, Default, Serialize)]
pub(crate) struct Refused {
    pub approvals: Option<String>,
    pub cells: Option<String>,
    pub audit: Option<String>,
}

impl Refused {
    pub fn all(&self) -> Option<String> {
        self.cells.as_ref().and(self.audit.as_ref()).and(self.approvals.clone())
    }
}

impl Board {
    pub fn new(principal: &Principal, pins: &Pins) -> Self {
        Self {
            instance: principal.channel().binding().instance.clone(),
            verified: verified::describe(principal, pins),
            trouble: None,
            heard: Instant::now(),
            approved: Vec::new(),
            refused: Refused::default(),
            waiting: Vec::new(),
            effects: Vec::new(),
            cells: Vec::new(),
            trail: Trail::default(),
        }
    }

    /// Drops the effects that no longer wait, and returns those that there is room to fetch.
    pub fn now_waiting(&mut self, ids: Vec<Id>) -> Vec<Id> {
        self.effects.retain(|held| ids.contains(&held.intent.id));
        self.waiting = ids;
        let new = |id: &&Id| self.effects.iter().all(|held| held.intent.id != **id);
        self.waiting.iter().filter(new).take(EFFECTS - self.effects.len()).copied().collect()
    }

    /// Starts again for another boot, which is asked in its turn about what was approved.
    pub fn reboot(&mut self, principal: &Principal, pins: &Pins) {
        *self = Self { approved: std::mem::take(&mut self.approved), ..Self::new(principal, pins) };
    }

    pub fn note_approval(&mut self, Intent { id, call, tool, target, .. }: &Intent, cell: &str) {
        let what = format!("{cell}, call {call}: {tool} on {target}");
        let sequel = Sequel::of(Some(Fate::Approved));
        self.approved.insert(0, Approved { id: *id, what, sequel });
        let mut places = 0..;
        self.approved.retain(|it| places.next() < Some(APPROVALS) || it.sequel.tone == Tone::Open);
    }

    pub fn open_approvals(&self) -> Vec<Id> {
        self.approved.iter().filter(|it| it.sequel.tone == Tone::Open).map(|it| it.id).collect()
    }

    pub fn note_sequel(&mut self, id: Id, sequel: Sequel) {
        if let Some(approved) = self.approved.iter_mut().find(|it| it.id == id) {
            approved.sequel = sequel;
        }
    }

    pub fn effect(&self, wanted: Digest) -> Result<&Waiting, Error> {
        let gone = "that effect no longer waits: it was decided, withdrawn or timed out";
        self.effects.iter().find(|held| ticket(held) == wanted).ok_or(Error::Refused(gone.into()))
    }

    pub fn state(&self, search: &str, rows: usize) -> Value {
        let silence = Some(self.heard.elapsed()).filter(|&silence| silence > SILENCE);
        let silence = silence.map(|_| "the VM is not answering");
        json!({
            "verified": self.verified,
            "trouble": self.trouble.as_deref().or(silence),
            "approved": self.approved,
            "refused": self.refused,
            "waiting": self.waiting.len(),
            "tickets": Vec::from_iter(self.effects.iter().map(ticket)),
            "cells": Vec::from_iter(self.cells.iter().map(cell)),
            "trail": self.trail.search(search, rows),
        })
    }
}

/// The hash of all that a decision signs, the payload's hash and the boot among it.
fn ticket(waiting: &Waiting) -> Digest {
    hash(&[&anchorite_wire::encode(&waiting.intent)])
}

/// Counts go as text, since JavaScript would round large ones.
fn cell(view: &CellView) -> Value {
    let CellView { id, status, label, terms, used, tokens, scope, integrity, causes } = view;
    let budgets = [
        ("Calls", used.calls, terms.calls),
        ("Fuel", used.fuel, terms.fuel),
        ("Tokens", tokens.used, Some(tokens.budget)),
        ("Money", used.money, Some(terms.money)),
    ];
    let budgets = budgets.into_iter().filter(|&(name, used, limit)| name == "Calls" || (used, limit) != (0, Some(0))).map(|(name, used, limit)| {
        json!({ "name": name, "used": used.to_string(), "limit": limit.map(|limit| limit.to_string()) })
    });
    json!({
        "id": id, "name": terms.name, "status": status, "label": label,
        "clearance": terms.clearance, "expires": terms.expires, "budgets": Vec::from_iter(budgets),
        "template": scope.template, "bindings": scope.bindings, "integrity": integrity, "causes": causes,
    })
}
