//! A principal's import: objects that come in many requests, and are stored all at once or not at all.
//!
//! Each part goes to the log as it comes, and waits [apart from the store](StagedImport). One small change
//! then moves them all in. If a boot finds parts without that change, it drops them.
//!
//! An import never holds up a call or takes room from one. It *lapses* if calls come to need its memory, or
//! if its client falls silent.

use anchorite_audit::record::{Event, Rule};
use anchorite_labels::Label;
use anchorite_wire::fixed::Id;
use anchorite_wire::owner::{IMPORT_PART_OBJECTS, Import, ImportMode, Reply};
use anchorite_wire::{Time, fields};
use serde_bytes::ByteBuf;

use super::Gate;
use super::data::{LabelledRefusal, check_object, cleared_area, emptying};
use crate::refusal::Refusal;
use crate::rules::{AdmittedPrincipal, Area, Rules};
use crate::state::Change;
use crate::store::{StagedImport, import_weight};

/// How long an import waits for its next request, in milliseconds.
const PATIENCE: Time = 120_000;

/// An import that has begun.
#[derive(Clone)]
pub(super) struct OpenImport {
    pub(super) terms: Import,
    /// The pattern of its area.
    area: String,
    objects_left: usize,
    bytes_left: usize,
    lapses: Time,
}

impl Gate {
    /// Opens an import under the id `fresh`, unless it is sure to be refused at its end.
    pub(super) fn begin_import(
        &mut self,
        by: &AdmittedPrincipal,
        fresh: Id,
        terms: Import,
    ) -> Result<Reply, LabelledRefusal> {
        let rules = self.rules.clone();
        let area = cleared_area(&rules, by, &terms.collection)?;
        self.abandon_imports(|_, other| other.terms.collection == terms.collection);
        let import = OpenImport {
            area: area.pattern.clone(),
            objects_left: terms.objects as usize,
            bytes_left: usize::try_from(terms.bytes).unwrap_or(usize::MAX),
            lapses: self.clock.trusted + PATIENCE,
            terms,
        };
        // Which objects a merge overwrites shows only at its end. It may be all of them, or none.
        let all = self.contents(area).weight_of(&import.terms.collection);
        let surely = if import.terms.mode == ImportMode::Merge { 0 } else { all };
        self.check_import(area, &import, all, surely)?;
        self.imports.insert(fresh, import);
        self.trim_replaced();
        Ok(Reply::Import(fresh))
    }

    pub(super) fn add_to_import(
        &mut self,
        by: &AdmittedPrincipal,
        id: Id,
        objects: ByteBuf,
    ) -> Result<Reply, LabelledRefusal> {
        let rules = self.rules.clone();
        let import = self.imports.get_mut(&id).ok_or_else(|| lapsed(&rules, by))?;
        let collection = import.terms.collection.clone();
        let area = cleared_area(&rules, by, &collection)?;
        let (count, bytes) = measure_part(area, &objects)?;
        if count > import.objects_left.min(IMPORT_PART_OBJECTS) || bytes > import.bytes_left {
            let message = "this part has more than the import has room for";
            return Err(Refusal::new(Rule::Limit, message).into());
        }
        import.objects_left -= count;
        import.bytes_left -= bytes;
        import.lapses = self.clock.trusted + PATIENCE;
        self.change(Change::ImportPart { collection, objects });
        Ok(Reply::Done)
    }

    pub(super) fn finish_import(
        &mut self,
        by: &AdmittedPrincipal,
        id: Id,
    ) -> Result<Reply, LabelledRefusal> {
        let rules = self.rules.clone();
        let open = self.imports.get(&id).ok_or_else(|| lapsed(&rules, by))?;
        let collection = open.terms.collection.clone();
        let area = cleared_area(&rules, by, &collection)?;
        let import = self.imports.remove(&id).ok_or_else(|| lapsed(&rules, by))?;
        if let Err(refusal) = self.check_finished(area, &import) {
            self.change(Change::AbandonImport { collection });
            return Err(refusal);
        }

        let replaced = import.terms.mode != ImportMode::Merge;
        let mut changes = if replaced {
            emptying(area, &collection)
        } else {
            vec![Change::Create { area: area.pattern.clone(), collection: collection.clone() }]
        };
        changes.push(Change::FinishImport { area: import.area, collection: collection.clone() });
        self.change_store(None, changes);
        let objects = import.terms.objects.into();
        let event = Event::Import { by: by.name.clone(), collection, objects, replaced };
        self.log(rules.scheme.banner(area.label), event);
        Ok(Reply::Done)
    }

    /// Gives up the imports whose clients have fallen silent, or whose memory their area now uses.
    pub(crate) fn abandon_lapsed_imports(&mut self) {
        self.abandon_imports(|gate, import| {
            let lacks_memory = |area| gate.imports_weight(area) > gate.contents(area).spare_bytes();
            gate.clock.has_passed(Some(import.lapses))
                || gate.rules.area(&import.terms.collection).is_none_or(lacks_memory)
        });
    }

    /// The memory that the open imports into the area can come to hold.
    pub(super) fn imports_weight(&self, area: &Area) -> usize {
        let into_area = self.imports.values().filter(|import| import.area == area.pattern);
        into_area.map(OpenImport::weight).sum()
    }

    fn abandon_imports(&mut self, is_over: impl Fn(&Self, &OpenImport) -> bool) {
        while let Some((&id, import)) = self.imports.iter().find(|(_, it)| is_over(self, it)) {
            let collection = import.terms.collection.clone();
            self.imports.remove(&id);
            self.change(Change::AbandonImport { collection });
        }
    }

    fn check_finished(&self, area: &Area, import: &OpenImport) -> Result<(), LabelledRefusal> {
        if import.objects_left > 0 {
            return Err(Refusal::new(Rule::Arguments, "a part of the import is missing").into());
        }
        let Import { collection, mode, .. } = &import.terms;
        let contents = self.contents(area);
        let overwrites = |staged: &StagedImport| staged.overwrites(contents, collection);
        let replaces = match mode {
            ImportMode::Merge => self.state.imports.get(collection).map_or(0, overwrites),
            _ => contents.weight_of(collection),
        };
        self.check_import(area, import, replaces, replaces)
    }

    /// Refuses an import, which is not among the open ones, if its collection has changed or it does not fit.
    /// The objects that it replaces weigh `at_most` and `at_least` this much.
    fn check_import(
        &self,
        area: &Area,
        import: &OpenImport,
        at_most: usize,
        at_least: usize,
    ) -> Result<(), LabelledRefusal> {
        let Import { collection, mode, .. } = &import.terms;
        let contents = self.contents(area);
        let staged = import.weight().saturating_add(self.imports_weight(area));
        let needs =
            |replaces| contents.quota_for_import(collection, import.weight(), replaces, staged);
        let refusal = match *mode {
            ImportMode::ReplaceIfUnchanged(version)
                if !contents.is_still_at(collection, version) =>
            {
                let message = format!("\"{collection}\" has changed since it was read");
                Refusal::new(Rule::Conflict, message).help("try again")
            }
            _ if needs(at_most) > area.quota => {
                let Area { pattern, quota, .. } = area;
                let message = format!("this does not fit in \"{pattern}\", of {} MiB", quota >> 20);
                let enough = needs(at_least).div_ceil(1 << 20);
                Refusal::new(Rule::Limit, message).help(format!("it needs size_mib = {enough}"))
            }
            _ => return Ok(()),
        };
        Err(LabelledRefusal { refusal, label: area.label.into() })
    }
}

impl OpenImport {
    /// What it weighs once all its parts have come.
    fn weight(&self) -> usize {
        let bytes = usize::try_from(self.terms.bytes).unwrap_or(usize::MAX);
        import_weight(self.terms.objects as usize, bytes)
    }
}

/// Checks each object of a part. Returns their number, and the length of all their keys and values.
fn measure_part(area: &Area, objects: &[u8]) -> Result<(usize, usize), Refusal> {
    fields::objects(objects).try_fold((0, 0), |(count, bytes), object| {
        let (key, value) = object.map_err(|it| Refusal::new(Rule::Arguments, it.to_string()))?;
        check_object(area, key, value)?;
        Ok((count + 1, bytes + key.len() + value.len()))
    })
}

/// This can tell how full calls have made an area, which may be any that the principal is cleared for.
fn lapsed(rules: &Rules, by: &AdmittedPrincipal) -> LabelledRefusal {
    let cleared = rules.areas.iter().filter(|area| by.clearance.dominates(area.label));
    let label = cleared.fold(Label::BOTTOM, |all, area| all.join(area.label));
    let refusal = Refusal::new(Rule::Unknown, "the import was given up, and stored nothing")
        .because(
            "another into its collection began, it paused for 2 minutes, or calls needed its room",
        )
        .help("try again");
    LabelledRefusal { refusal, label: label.into() }
}
