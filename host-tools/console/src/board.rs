//! What is known of one boot of the VM, in the form that the page shows.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anchorite_client::{Error, Principal, Waiting};
use anchorite_measurement::pins::Pins;
use anchorite_wire::fixed::{Digest, Id, hash};
use anchorite_wire::owner::{CellView, Intent, Status};
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::fate::{Sequel, Tone};
use crate::trail::{Trail, View};
use crate::verified;

/// How many waiting effects are held, with their payloads. The rest follow as these are decided.
const EFFECTS: usize = 64;
/// How many decisions are shown, besides those whose fate is open.
const DECISIONS: usize = 5;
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
    /// Oldest first, like `waiting`.
    pub effects: Vec<Waiting>,
    /// Newest first.
    decided: Vec<Decided>,
    cells: Vec<CellView>,
    /// The cells that were active until this console paused them, and have been paused ever since.
    paused_here: HashSet<Id>,
    pub trail: Trail,
}

/// An effect that was decided through this console.
#[derive(Serialize)]
struct Decided {
    id: Id,
    ticket: Digest,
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
    #[serde(skip)]
    pub latest: Option<String>,
}

impl Refused {
    /// The latest reason, if the VM shows this principal nothing, as once they are revoked or expired.
    pub fn all(&self) -> Option<String> {
        let parts = [&self.approvals, &self.cells, &self.audit];
        self.latest.clone().filter(|_| parts.iter().all(|part| part.is_some()))
    }
}

impl Board {
    pub fn new(principal: &Principal, pins: &Pins) -> Self {
        Self {
            instance: principal.channel().binding().instance.clone(),
            verified: verified::describe(principal, pins),
            trouble: None,
            heard: Instant::now(),
            decided: Vec::new(),
            refused: Refused::default(),
            waiting: Vec::new(),
            effects: Vec::new(),
            cells: Vec::new(),
            paused_here: HashSet::new(),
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

    /// Adds an effect, or brings it up to date.
    pub fn hold(&mut self, effect: Waiting) {
        self.effects.retain(|held| held.intent.id != effect.intent.id);
        self.effects.push(effect);
        self.effects.sort_by_key(|held| self.waiting.iter().position(|id| *id == held.intent.id));
    }

    /// One of the effects that others may have approved meanwhile. Each has its turn.
    pub fn shared_effect(&self, turn: usize) -> Option<Id> {
        let shared = Vec::from_iter(self.effects.iter().filter(|held| held.progress.needed > 1));
        shared.get(turn.checked_rem(shared.len())?).map(|held| held.intent.id)
    }

    /// Starts again for another boot, which is asked in its turn about what was approved.
    pub fn reboot(&mut self, principal: &Principal, pins: &Pins) {
        let old = std::mem::replace(self, Self::new(principal, pins));
        (self.decided, self.paused_here) = (old.decided, old.paused_here);
    }

    pub fn note_decision(&mut self, intent: &Intent, cell: &str, sequel: Sequel) {
        let Intent { id, call, tool, target, .. } = intent;
        let what = format!("{cell}, call {call}: {tool} on {target}");
        self.decided.retain(|earlier| earlier.id != *id);
        self.decided.insert(0, Decided { id: *id, ticket: ticket(intent), what, sequel });
        let mut places = 0..;
        self.decided.retain(|it| places.next() < Some(DECISIONS) || it.sequel.tone == Tone::Open);
    }

    pub fn open_approvals(&self) -> Vec<Id> {
        self.decided.iter().filter(|it| it.sequel.tone == Tone::Open).map(|it| it.id).collect()
    }

    pub fn note_sequel(&mut self, id: Id, sequel: Sequel) {
        if let Some(decided) = self.decided.iter_mut().find(|it| it.id == id) {
            decided.sequel = sequel;
        }
    }

    pub fn set_cells(&mut self, cells: Vec<CellView>) {
        let paused = cells.iter().filter(|cell| cell.status == Status::Paused);
        self.paused_here =
            paused.map(|it| it.id).filter(|id| self.paused_here.contains(id)).collect();
        self.cells = cells;
    }

    /// Takes the VM's answer to a pause, a resumption or a stop. Returns how many cells that changed.
    pub fn note_control(&mut self, answer: Vec<CellView>) -> usize {
        let mut changed = 0;
        for now in answer {
            let shown = self.cells.iter_mut().find(|shown| shown.id == now.id);
            if shown.as_ref().is_some_and(|shown| shown.status == now.status) {
                continue;
            }
            changed += 1;
            if now.status == Status::Paused {
                self.paused_here.insert(now.id);
            } else {
                self.paused_here.remove(&now.id);
            }
            if let Some(shown) = shown {
                *shown = now;
            }
        }
        changed
    }

    pub fn is_paused(&self, id: Id) -> bool {
        self.cells.iter().any(|cell| cell.id == id && cell.status == Status::Paused)
    }

    pub fn effect(&self, wanted: Digest) -> Result<&Waiting, Error> {
        let gone = "that effect no longer waits: it was decided, withdrawn or timed out";
        self.effects
            .iter()
            .find(|held| ticket(&held.intent) == wanted)
            .ok_or(Error::Refused(gone.into()))
    }

    /// Why the VM has not answered lately, if it has not.
    pub fn silence(&self) -> Option<String> {
        let why = self.trouble.as_deref().unwrap_or("the VM is not answering");
        (self.heard.elapsed() > SILENCE).then(|| why.into())
    }

    pub fn state(&self, view: &View) -> Value {
        let tickets = Vec::from_iter(self.effects.iter().map(|held| ticket(&held.intent)));
        let progress = (tickets.iter().zip(&self.effects))
            .map(|(ticket, held)| (ticket.to_string(), json!(held.progress)));
        let cells = self.cells.iter().map(|view| cell(view, self.paused_here.contains(&view.id)));
        json!({
            "verified": self.verified,
            "trouble": self.trouble.clone().or_else(|| self.silence()),
            "decided": self.decided,
            "refused": self.refused,
            "waiting": self.waiting.len(),
            "progress": Map::from_iter(progress),
            "tickets": tickets,
            // A phone's clock may be wrong.
            "now": crate::now(),
            "cells": Vec::from_iter(cells),
            "trail": self.trail.search(view),
            "person": null,
        })
    }
}

/// The hash of all that a decision signs, the payload's hash and the boot among it.
fn ticket(intent: &Intent) -> Digest {
    hash(&[&anchorite_wire::encode(intent)])
}

/// Counts go as text, since JavaScript would round large ones.
fn cell(view: &CellView, paused_here: bool) -> Value {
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
        "grants": scope.grants, "paused_here": paused_here,
    })
}
