//! A principal's own access to the store: reading, writing, and rolling back a cell.

use std::collections::BTreeSet;

use anchorite_audit::record::{Event, Rule};
use anchorite_wire::effect::Op;
use anchorite_wire::limits::PAYLOAD_BYTES;
use anchorite_wire::owner::{Reply, UndoView, Undone};
use anchorite_wire::policy::Right;
use serde_bytes::ByteBuf;

use super::Gate;
use super::effects::{check_key, find_area};
use super::owner::require;
use crate::refusal::Refusal;
use crate::rules::{Area, Principal, Rules};
use crate::state::{Change, Undo};
use crate::store::PAGE;

/// The most writes that one request undoes, and the most that it reports as left alone.
const UNDOS: usize = 1000;

impl Gate {
    pub(super) fn put(
        &mut self,
        by: &Principal,
        collection: String,
        key: String,
        value: ByteBuf,
    ) -> Result<Reply, Refusal> {
        let rules = self.rules.clone();
        let area = cleared_area(&rules, by, &collection)?;
        check_key(&key)?;
        let contents = self.contents(area);
        if value.len() > PAYLOAD_BYTES {
            return Err(Refusal::new(
                Rule::Limit,
                format!("a value has at most {PAYLOAD_BYTES} bytes"),
            ));
        }
        let exists = contents.has(&collection);
        if !contents.fits([(&*collection, &*key, Some(&**value))])
            || !(exists || contents.fits_a_collection())
        {
            let message =
                format!("\"{}\" is full: it holds at most {} MiB", area.pattern, area.quota >> 20);
            return Err(Refusal::new(Rule::Limit, message).help("raise its size_mib"));
        }
        if !exists {
            self.change(Change::Create {
                area: area.pattern.clone(),
                collection: collection.clone(),
            });
        }
        self.log_data(by, area, Op::Overwrite, &collection, &key);
        self.change(Change::Write {
            area: area.pattern.clone(),
            collection,
            key,
            value: Some(value),
            undo: Undo::Never,
        });
        Ok(Reply::Done)
    }

    pub(super) fn get(
        &mut self,
        by: &Principal,
        collection: String,
        key: String,
    ) -> Result<Reply, Refusal> {
        let rules = self.rules.clone();
        let area = cleared_area(&rules, by, &collection)?;
        check_key(&key)?;
        self.log_data(by, area, Op::Get, &collection, &key);
        Ok(Reply::Value(
            self.contents(area).get(&collection, &key).map(|value| value.to_vec().into()),
        ))
    }

    pub(super) fn list(
        &mut self,
        by: &Principal,
        collection: String,
        after: &str,
    ) -> Result<Reply, Refusal> {
        let rules = self.rules.clone();
        let area = cleared_area(&rules, by, &collection)?;
        self.log_data(by, area, Op::List, &collection, "");
        Ok(Reply::Keys(
            self.contents(area).keys_after(&collection, after).take(PAGE).map(Into::into).collect(),
        ))
    }

    /// Undoes the cell's writes, newest first in each collection. Undoing is writing, so it goes below
    /// the cell's label only for a principal who declassifies.
    pub(super) fn rollback(
        &mut self,
        by: &Principal,
        name: &str,
        from_call: u64,
        declassify: bool,
    ) -> Result<Reply, Refusal> {
        let (rules, cell) = (self.rules.clone(), self.find_cell(by, name)?);
        if declassify {
            require(by, Right::Declassify)?;
        }
        let (label, mut undos, mut undone) = (self.state.cells[&cell].label, Vec::new(), 0);
        for area in rules.areas.iter().filter(|area| by.clearance.dominates(area.label)) {
            let down = !area.label.dominates(label);
            let writes = self
                .contents(area)
                .writes_of(cell, from_call)
                .map(|(past, call, later)| (past.clone(), call, later));
            // A write that stays also protects the cell's earlier writes to that key.
            let mut stayed = BTreeSet::new();
            for (past, call, later) in writes.collect::<Vec<_>>() {
                let object = (past.collection.clone(), past.key.clone());
                let outcome = if later || stayed.contains(&object) {
                    Undone::Conflict
                } else if down && !declassify {
                    Undone::WriteDown
                } else if !self.contents(area).fits([(
                    &*past.collection,
                    &*past.key,
                    past.previous.as_deref(),
                )]) {
                    stayed.insert(object);
                    Undone::Full
                } else if undone == UNDOS {
                    return Ok(Reply::Rollback { undos, more: true });
                } else {
                    undone += 1;
                    self.change(Change::Undo { area: area.pattern.clone(), version: past.version });
                    Undone::Undone
                };
                if outcome == Undone::Undone || undos.len() - undone < UNDOS {
                    let undo = UndoView {
                        call,
                        collection: past.collection.to_string(),
                        key: past.key.to_string(),
                        outcome,
                    };
                    let declassified = down && outcome == Undone::Undone;
                    let event = Event::Rollback {
                        cell,
                        by: by.name.clone(),
                        declassified,
                        undo: undo.clone(),
                    };
                    self.log(rules.scheme.banner(area.label.join(label)), event);
                    undos.push(undo);
                }
            }
        }
        Ok(Reply::Rollback { undos, more: false })
    }

    fn log_data(&mut self, by: &Principal, area: &Area, op: Op, collection: &str, key: &str) {
        let event =
            Event::Data { by: by.name.clone(), op, collection: collection.into(), key: key.into() };
        self.log(self.rules.scheme.banner(area.label), event);
    }
}

fn cleared_area<'a>(
    rules: &'a Rules,
    by: &Principal,
    collection: &str,
) -> Result<&'a Area, Refusal> {
    let area = find_area(rules, collection)?;
    if by.clearance.dominates(area.label) {
        return Ok(area);
    }
    let [clearance, label] = [by.clearance, area.label].map(|label| rules.scheme.banner(label));
    let message = format!(
        "principal \"{}\" is cleared for {clearance}, and \"{collection}\" is {label}",
        by.name
    );
    Err(Refusal::new(Rule::ReadUp, message))
}
