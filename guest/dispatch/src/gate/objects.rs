//! Checks and carries out a tool's effects on the store.
//!
//! A put or a delete is staged until its call commits. Every other write is made at once, and has no undo.

use anchorite_audit::record::Rule;
use anchorite_wire::effect::{Answer, Capability, Effect, Op};
use anchorite_wire::limits::KEY_BYTES;
use anchorite_wire::name::check_name;

use super::precedence::Access;
use super::reads::{list_start, scan_range};
use super::room::{full, sees_room};
use super::{CallId, Gate};
use crate::parts::{KeyRange, StorePart, StoreParts};
use crate::refusal::Refusal;
use crate::rules::{Area, Rules};
use crate::state::{Change, Undo};
use crate::store::cost;
use crate::transaction::{Staged, TRANSACTION_BYTES};

/// What an area's undo history would have to keep for one more staged write.
#[derive(Clone, Copy)]
struct UndoNeed {
    /// The index of the area.
    area: usize,
    bytes: usize,
}

impl Gate {
    /// Checks the effect's names, its labels, and the size of its call's transaction.
    pub(super) fn check_store(&self, id: CallId, effect: &Effect) -> Result<(), Refusal> {
        let Effect { op, target, key, payload, .. } = effect;
        let area = find_area(&self.rules, target)?;
        match op {
            Op::Create | Op::Drop if !area.is_family() => {
                let message = format!(
                    "\"{target}\" is declared by the project, so no tool can create or drop it"
                );
                return Err(Refusal::new(Rule::Unknown, message));
            }
            Op::Create | Op::Drop | Op::List => {}
            Op::Scan => _ = scan_range(effect)?,
            _ => check_key(key)?,
        }
        let label = self.label_in(id, area, effect);
        // A release is the one write that may go down, since a declassifier must approve it.
        if op.capability() != Capability::Read && *op != Op::Release {
            self.check_write(id, target, label)?;
        }
        if reveals_contents(*op, area) {
            self.check_read(id, target, label)?;
        }
        if matches!(op, Op::Put | Op::Delete | Op::Overwrite | Op::Release | Op::Erase) {
            self.check_not_outdated(id, target, key)?;
        }
        let footprint = self.footprint(id).map_or(0, |footprint| footprint.bytes());
        let callers: usize = self.callers(id).map(|(_, call)| call.transaction.bytes()).sum();
        let held = self.calls[&id].transaction.bytes() + callers + footprint;
        if held + cost(key, Some(payload)) > TRANSACTION_BYTES {
            let message = format!("a call may stage {} MiB of writes", TRANSACTION_BYTES >> 20);
            return Err(Refusal::new(Rule::Limit, message));
        }
        Ok(())
    }

    /// Whether the effect is a reversible write whose undo the history has no room to keep.
    pub(super) fn cannot_be_undone(&self, id: CallId, effect: &Effect) -> bool {
        let Some(need) = self.undo_need(id, effect) else { return false };
        let area = &self.rules.areas[need.area];
        let staged = self.calls[&id].transaction.to_keep.get(need.area).unwrap_or(&0);
        // A cell that writes above its own label may not learn whether there is room.
        sees_room(self.label_of(id), area) && !self.contents(area).can_keep(staged + need.bytes)
    }

    /// Whether the effect may be carried out now. If not, its call is queued.
    ///
    /// The label rises here, before the call can learn anything of the area, even by having to wait.
    pub(super) fn try_turn_at_store(
        &mut self,
        id: CallId,
        effect: &Effect,
    ) -> Result<bool, Refusal> {
        let Effect { op, target, key, .. } = effect;
        let rules = self.rules.clone();
        let area = find_area(&rules, target)?;
        if reveals_contents(*op, area) {
            self.observe(id, self.label_in(id, area, effect), area.integrity, || match op {
                Op::Get => format!("read {target}/{}", key.escape_debug()),
                Op::List => format!("listed {target}"),
                Op::Scan => format!("scanned {target}"),
                _ => format!("learned whether {target} exists"),
            });
        }
        if op.capability() != Capability::Read {
            self.check_fresh(id)?;
        }
        self.try_take_turn(id, &|gate| {
            let exists = gate.contents(area).has(target);
            let mut reads = StoreParts::default();
            match op {
                _ if !exists => reads.add(target, StorePart::Whole),
                Op::Get => reads.add(target, StorePart::Key(key)),
                Op::List => {
                    let listed = KeyRange { from: &list_start(key), before: None };
                    for span in gate.spans(id, area, listed) {
                        reads.add(target, StorePart::Keys(span.range()));
                    }
                }
                Op::Scan => {
                    for span in
                        scan_range(effect).into_iter().flat_map(|it| gate.spans(id, area, it))
                    {
                        reads.add(target, StorePart::Objects(span.range()));
                    }
                }
                _ if area.is_family() => reads.add(target, StorePart::Existence),
                _ => {}
            }
            match changed_at_once(effect, exists) {
                Some(part) => Access {
                    reads,
                    writes: StoreParts::of(target, part),
                    ..gate.irreversible_access(id)
                },
                None => Access { reads, ..Access::default() },
            }
        })
    }

    /// Carries out a checked effect whose turn it is.
    pub(super) fn use_store(&mut self, id: CallId, effect: &Effect) -> Result<Answer, Refusal> {
        let Effect { op, target, key, .. } = effect;
        let rules = self.rules.clone();
        let area = find_area(&rules, target)?;
        let exists = !area.is_family() || self.view(id, area)?.has(target);
        if area.is_family() {
            self.note_read(
                id,
                target,
                if exists { StorePart::Existence } else { StorePart::Whole },
            );
        }
        if let Some(part) = changed_at_once(effect, exists) {
            return self.change_at_once(id, area, effect, part).map(|()| Answer::Done(Vec::new()));
        }
        match (op, exists) {
            (Op::Create, _) => {}
            (Op::Get | Op::List | Op::Scan | Op::Drop | Op::Erase | Op::Delete, false) => {
                return Ok(Answer::Missing);
            }
            (_, false) => {
                return Err(Refusal::new(
                    Rule::Unknown,
                    format!("there is no collection \"{target}\" to write to"),
                ));
            }
            (Op::Get, true) => return self.read_object(id, area, target, key),
            (Op::List, true) => return self.read_keys(id, area, target, key),
            (Op::Scan, true) => return self.read_range(id, area, target, scan_range(effect)?),
            (_, true) => self.stage(id, effect),
        }
        // A write's answer says nothing, since its cell need not be cleared to read the area.
        Ok(Answer::Done(Vec::new()))
    }

    fn stage(&mut self, id: CallId, effect: &Effect) {
        let Effect { op, target, key, payload, .. } = effect;
        let need = self.undo_need(id, effect);
        let call = self.call_mut(id);
        let earlier = call.transaction.staged(target, key);
        let waived = call.waives_undo || earlier.is_some_and(|earlier| earlier.waives_undo);
        if let Some(UndoNeed { area, bytes }) = need.filter(|_| !waived) {
            let to_keep = &mut call.transaction.to_keep;
            to_keep.resize(to_keep.len().max(area + 1), 0);
            to_keep[area] += bytes;
        }
        let value = (*op == Op::Put).then(|| payload.as_slice().into());
        call.transaction.stage(target, key, Staged { value, waives_undo: waived });
    }

    /// None unless the effect is the cell's first reversible write over another's value.
    fn undo_need(&self, id: CallId, effect: &Effect) -> Option<UndoNeed> {
        let Effect { op: Op::Put | Op::Delete, target, key, .. } = effect else { return None };
        let call = &self.calls[&id];
        let area = self.rules.area_index(target)?;
        let bytes =
            self.contents(&self.rules.areas[area]).first_overwrite_bytes(call.cell, target, key)?;
        call.transaction.staged(target, key).is_none().then_some(UndoNeed { area, bytes })
    }

    /// An irreversible change. It reaches the log in one group with its record, so both are durable or
    /// neither is.
    fn change_at_once(
        &mut self,
        id: CallId,
        area: &Area,
        effect: &Effect,
        part: StorePart<'_>,
    ) -> Result<(), Refusal> {
        let Effect { op, target, key, payload, .. } = effect;
        let pattern = area.pattern.clone();
        let collection = target.clone();
        let write = |area, collection, value, undo| Change::Write {
            area,
            collection,
            key: key.clone(),
            value,
            undo,
        };
        let (charge, change) = match op {
            Op::Create if !self.contents(area).fits_a_collection() => return Err(full(area)),
            Op::Create => (None, Change::Create { area: pattern, collection }),
            Op::Drop => (None, Change::Drop { area: pattern, collection }),
            Op::Erase => (None, write(pattern, collection, None, Undo::Purge)),
            _ => (
                self.find_room(id, area, [(&**target, &**key, Some(&**payload))])?,
                write(pattern, collection, Some(payload.clone().into()), Undo::Never),
            ),
        };
        self.change_store(Some(id), charge.into_iter().chain([change]).collect());
        self.note_lasting_effect(id, effect);
        self.footprint_mut(id).written.add(target, part);
        let key = (op.capability() != Capability::MutateSchema).then_some(key.as_str());
        self.call_mut(id).transaction.unstage(target, key);
        Ok(())
    }
}

/// The area that holds a collection with this name, whether or not it exists yet.
pub(super) fn find_area<'a>(rules: &'a Rules, collection: &str) -> Result<&'a Area, Refusal> {
    check_name("collection", collection)
        .map_err(|error| Refusal::new(Rule::Unknown, error.to_string()))?;
    let unknown = || {
        Refusal::new(Rule::Unknown, format!("the project declares no collection \"{collection}\""))
    };
    rules.area(collection).ok_or_else(unknown)
}

pub(super) fn check_key(key: &str) -> Result<(), Refusal> {
    if key.is_empty() || key.len() > KEY_BYTES {
        return Err(Refusal::new(
            Rule::Limit,
            format!("a key has 1 to {KEY_BYTES} bytes, not {}", key.len()),
        ));
    }
    Ok(())
}

/// What the effect changes at once and with no undo, given whether its collection `exists`.
fn changed_at_once(effect: &Effect, exists: bool) -> Option<StorePart<'_>> {
    match (effect.op, exists) {
        (Op::Create, false) | (Op::Drop, true) => Some(StorePart::Whole),
        (Op::Overwrite | Op::Release | Op::Erase, true) => Some(StorePart::Key(&effect.key)),
        _ => None,
    }
}

/// Whether the answer depends on what the area holds. In a family, even a write shows which members exist.
fn reveals_contents(op: Op, area: &Area) -> bool {
    op.capability() == Capability::Read || area.is_family()
}
