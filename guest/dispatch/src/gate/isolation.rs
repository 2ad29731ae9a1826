//! Makes concurrent calls strictly serialisable: each takes effect as if at one moment.
//!
//! The gate keeps a *footprint* of what each call has read. A call reads the latest state until someone
//! changes part of that footprint. From then on the call is *stale*. It reads the store as it was just
//! before that change, and it may still end with a result, but it may neither write nor act. If it tries,
//! it is [run again](super::reruns).
//!
//! A call that has acted cannot be run again, so [`precedence`](super::precedence) makes others wait for it.

use std::collections::BTreeMap;
use std::rc::Rc;

use anchorite_audit::record::Rule;
use anchorite_labels::Label;

use super::{CallId, Gate};
use crate::parts::{StorePart, StoreParts};
use crate::refusal::Refusal;
use crate::rules::Area;
use crate::state::{Change, State};
use crate::store::{AreaView, ReplacedValues};

#[derive(Clone, Default)]
pub(super) struct Isolation {
    /// By root call. The calls that a root invokes share its footprint.
    pub(super) footprints: BTreeMap<CallId, Footprint>,
    /// Counts changes to the store. It counts those under all labels, so it is never shown.
    moment: u64,
    /// For each area, by its index, the old values that stale calls may read. Empty while none is stale.
    replaced: Vec<ReplacedValues>,
}

/// What a root call, with the calls that it invokes, has used of the store.
#[derive(Clone, Default)]
pub(super) struct Footprint {
    pub(super) read: StoreParts,
    /// What it has changed already: irreversibly, or through a call that it invoked.
    pub(super) written: StoreParts,
    /// What it used in runs that were given up, or has had to wait for. Once it holds, this is what it had
    /// staged by then.
    pub(super) wanted: StoreParts,
    /// Whether it has done something irreversible, so that others wait for what it has used.
    pub(super) is_holding: bool,
    pub(super) stale: Option<Stale>,
}

/// Where a stale call stands.
#[derive(Clone)]
pub(super) struct Stale {
    /// The last moment at which all that it has read was true.
    moment: u64,
    /// The collection whose change made it stale.
    changed: Rc<str>,
    /// Where other calls were half done at that moment, so that it must not read there.
    half_done: Vec<HalfDone>,
}

/// An area in which a call had made some of its changes, and had not ended.
#[derive(Clone, Copy, PartialEq, Eq)]
struct HalfDone {
    area: usize,
    /// The label of that call's cell.
    label: Label,
}

/// One object that is about to be written, or one collection that is about to be made, dropped or
/// imported into.
pub(super) struct Touch<'a> {
    pub(super) area: &'a str,
    pub(super) collection: &'a str,
    /// None for the collection itself.
    pub(super) key: Option<&'a str>,
    /// The object's new value, unless it is deleted.
    value: Option<&'a [u8]>,
}

impl Gate {
    /// Makes changes to the store, all at one moment, for the call `by` or else for a principal.
    pub(super) fn change_store(&mut self, by: Option<CallId>, changes: Vec<Change>) {
        let writer = by.map(|id| self.calls[&id].root);
        if self.isolation.footprints.keys().any(|&other| Some(other) != writer) {
            self.make_readers_stale(writer, &changes);
        }
        if let Some(id) = by {
            self.outdate_callers(id, &changes);
        }
        for change in changes {
            self.change(change);
        }
        self.abandon_lapsed_imports();
        self.trim_replaced();
    }

    /// Keeps the replaced values within the memory that neither their area nor an import into it uses.
    pub(super) fn trim_replaced(&mut self) {
        for index in 0..self.isolation.replaced.len() {
            let area = &self.rules.areas[index];
            let spare = self.contents(area).spare_bytes().saturating_sub(self.imports_weight(area));
            self.isolation.replaced[index].trim(spare);
        }
    }

    /// The area as the call is to read it. It is a conflict if a stale call's moment cannot be shown.
    pub(super) fn view(&self, id: CallId, area: &Area) -> Result<AreaView<'_>, Refusal> {
        let contents = self.contents(area);
        let Some(stale) = self.stale(id) else { return Ok(AreaView::latest(contents)) };
        let index = self.rules.area_index(&area.pattern);
        // A higher call's progress must not decide whether this one has a conflict.
        let is_here =
            |half: &HalfDone| Some(half.area) == index && self.label_of(id).dominates(half.label);
        let view = match index.and_then(|index| self.isolation.replaced.get(index)) {
            _ if stale.half_done.iter().any(is_here) => None,
            Some(replaced) => replaced.view(contents, stale.moment),
            None => Some(AreaView::latest(contents)),
        };
        view.ok_or_else(|| self.conflict(id, &stale.changed))
    }

    /// Refuses if the call is stale. Its cell's label covers all that it has read, so that tells it nothing
    /// above its label.
    pub(super) fn check_fresh(&self, id: CallId) -> Result<(), Refusal> {
        match self.stale(id) {
            Some(stale) => Err(self.conflict(id, &stale.changed)),
            None => Ok(()),
        }
    }

    pub(super) fn conflict(&self, id: CallId, collection: &str) -> Refusal {
        let tool = &self.calls[&id].tool;
        Refusal::new(Rule::Conflict, format!("\"{collection}\" changed while {tool} was using it"))
    }

    pub(super) fn note_read(&mut self, id: CallId, collection: &str, part: StorePart<'_>) {
        self.footprint_mut(id).read.add(collection, part);
        self.note_read_of_caller(id, collection, part);
    }

    pub(super) fn footprint(&self, id: CallId) -> Option<&Footprint> {
        self.isolation.footprints.get(&self.calls[&id].root)
    }

    pub(super) fn footprint_mut(&mut self, id: CallId) -> &mut Footprint {
        self.isolation.footprints.entry(self.calls[&id].root).or_default()
    }

    pub(super) fn is_holding(&self, id: CallId) -> bool {
        self.footprint(id).is_some_and(|footprint| footprint.is_holding)
    }

    /// Removes a root's footprint, and lets the calls that wait for it ask again.
    pub(super) fn take_footprint(&mut self, root: CallId) -> Option<Footprint> {
        let Isolation { footprints, replaced, .. } = &mut self.isolation;
        let footprint = footprints.remove(&root)?;
        if footprint.stale.is_some() && footprints.values().all(|other| other.stale.is_none()) {
            replaced.clear();
        }
        self.queue.wake(&|waiter, ahead| waiter == root || ahead == root);
        Some(footprint)
    }

    pub(super) fn stale(&self, id: CallId) -> Option<&Stale> {
        self.footprint(id)?.stale.as_ref()
    }

    /// Marks the calls that these changes make stale, and sets aside the values that they replace.
    fn make_readers_stale(&mut self, writer: Option<CallId>, changes: &[Change]) {
        let touches =
            Vec::from_iter(changes.iter().flat_map(|change| touches(&self.state, change)));
        let mut newly_stale = BTreeMap::new();
        for (&root, footprint) in &self.isolation.footprints {
            if Some(root) != writer
                && footprint.stale.is_none()
                && let Some(touch) = touches.iter().find(|it| self.spoils(it, root, footprint))
            {
                newly_stale.insert(root, self.stale_from_now(root, touch.collection));
            }
        }
        // A stale call will not get what it waits for, so it need wait no longer.
        self.queue.wake(&|waiter, _| newly_stale.contains_key(&waiter));

        let Isolation { footprints, moment, replaced } = &mut self.isolation;
        for (root, stale) in newly_stale {
            footprints.entry(root).and_modify(|footprint| footprint.stale = Some(stale));
        }
        *moment += 1;
        if footprints.values().all(|footprint| footprint.stale.is_none()) {
            return;
        }
        replaced.resize_with(self.rules.areas.len(), ReplacedValues::default);
        for Touch { area, collection, key, .. } in touches {
            let Some(index) = self.rules.area_index(collection) else { continue };
            let contents = &self.state.areas[area];
            // A drop or an import replaces too much to set aside.
            if key.is_none() && contents.has(collection) {
                replaced[index].forget_before(*moment);
            } else {
                replaced[index].note(contents, collection, key, *moment);
            }
        }
    }

    /// Whether the touch changes something that the call has read, or has written and could read back.
    fn spoils(&self, touch: &Touch<'_>, root: CallId, footprint: &Footprint) -> bool {
        let label = |area: &Area| area.label_of(touch.key.unwrap_or_default());
        let label = || self.rules.area(touch.collection).map(label);
        let can_read_back = || label().is_some_and(|label| self.label_of(root).dominates(label));
        touch.changes(&self.state, &footprint.read)
            || (touch.changes(&self.state, &footprint.written) && can_read_back())
    }

    fn stale_from_now(&self, root: CallId, changed: &str) -> Stale {
        let mut half_done = Vec::new();
        for other in self.parties().filter(|other| other.root != root) {
            let written = other.footprint.written.collections();
            for area in written.flat_map(|collection| self.rules.area_index(collection)) {
                let found = HalfDone { area, label: self.label_of(other.root) };
                if !half_done.contains(&found) {
                    half_done.push(found);
                }
            }
        }
        Stale { moment: self.isolation.moment, changed: changed.into(), half_done }
    }
}

impl Footprint {
    /// The heap that `read` and `written` take.
    pub(super) fn bytes(&self) -> usize {
        self.read.bytes() + self.written.bytes()
    }
}

impl Touch<'_> {
    /// Whether one of `parts` would read differently after it. Writing the same value again changes nothing.
    pub(super) fn changes(&self, state: &State, parts: &StoreParts) -> bool {
        let Self { area, collection, key, value } = *self;
        let old = key.and_then(|key| state.areas[area].get(collection, key)).map(|old| &**old);
        let comes_or_goes = old.is_some() != value.is_some();
        parts.is_changed_by(collection, key, comes_or_goes) && (key.is_none() || old != value)
    }
}

/// What a change that has yet to be applied would touch in the store.
pub(super) fn touches<'a>(state: &'a State, change: &'a Change) -> Vec<Touch<'a>> {
    let object = |area, collection, key, value| Touch { area, collection, key: Some(key), value };
    match change {
        Change::Create { area, collection }
        | Change::Drop { area, collection }
        | Change::FinishImport { area, collection } => {
            vec![Touch { area, collection, key: None, value: None }]
        }
        Change::Write { area, collection, key, value, .. } => {
            vec![object(area, collection, key, value.as_ref().map(|value| value.as_slice()))]
        }
        Change::Commit { area, writes, .. } => Vec::from_iter(writes.iter().map(|write| {
            let value = write.value.as_ref().map(|value| value.as_slice());
            object(area, &write.collection, &write.key, value)
        })),
        Change::Undo { area, version } => {
            let undone = state.areas[area.as_str()].history.get(*version);
            Vec::from_iter(
                undone.map(|it| object(area, &it.collection, &it.key, it.previous.as_deref())),
            )
        }
        _ => Vec::new(),
    }
}
