//! Applies a change to the state.
//!
//! Nothing here asks whether a change is allowed. The gate has decided that before it made the change.

use std::rc::Rc;

use anchorite_labels::{BannerError, Integrity, Label, Scheme, SchemeError, SchemeSpec};
use anchorite_wire::fixed::Id;
use anchorite_wire::keys::Secret;
use anchorite_wire::owner::{Move, Scope, Status, Terms, Tokens, Usage};

use super::cell::{Cell, CellGrant};
use super::change::{Change, StoredCause};
use super::renaming::{RenameError, new_names};
use super::{DayTotal, State};
use crate::idempotency::Keys;
use crate::store::AreaContents;

/// Why a change could not be applied. The first two messages follow the name of what held the change.
#[derive(Debug, thiserror::Error)]
pub enum StateError {
    /// The bytes are no change that this release knows.
    #[error("holds a change that needs a later release")]
    Unreadable,
    /// The change needs a scheme, cell, area, collection or past write that the state does not have.
    #[error("changes something that does not exist")]
    Missing,
    /// The new scheme is not valid.
    #[error(transparent)]
    Scheme(#[from] SchemeError),
    /// The change has a label that is not in the scheme.
    #[error(transparent)]
    Banner(#[from] BannerError),
    /// The new scheme lacks a name that a stored label uses.
    #[error("the stored label {banner} is not in the new scheme: {problem}")]
    LabelLost {
        /// The stored label, under the old scheme.
        banner: String,
        /// Why the new scheme cannot read it.
        problem: BannerError,
    },
    /// An area's collections cannot all have names in the area that it is to move to.
    #[error(transparent)]
    Rename(#[from] RenameError),
}

impl State {
    /// Applies a change as the log or a snapshot stores it.
    pub fn replay(&mut self, bytes: &[u8]) -> Result<(), StateError> {
        self.apply(&anchorite_wire::decode(bytes).map_err(|_| StateError::Unreadable)?)
    }

    pub(crate) fn apply(&mut self, change: &Change) -> Result<(), StateError> {
        use StateError::Missing;
        match change {
            // Cells.
            Change::Cell { cell, key, secret, terms } => {
                self.add_cell(*cell, *key, secret, terms)?
            }
            Change::Maker { cell, key } => self.cell(cell)?.maker = Some(*key),
            Change::Person { cell, person } => {
                self.cell(cell)?.person = Some(Rc::new(person.clone()))
            }
            Change::Scope { cell, scope } => self.cell(cell)?.scope = Rc::new(scope.clone()),
            Change::Distrust { cell, cause } => {
                self.cell(cell)?.distrust = Some(cause.as_str().into())
            }
            Change::Plan { cell, plan } => self.cell(cell)?.plan = Some(Rc::new(plan.clone())),
            Change::CellTotal { cell, tool, target, total } => {
                self.cell(cell)?.totals.insert((tool.clone(), target.clone()), *total);
            }
            Change::Status { cell, status } => self.set_status(cell, *status)?,
            Change::Forget { cell } => self.forget_cell(cell)?,
            Change::Usage { cell, used } => self.cell(cell)?.used = *used,
            Change::Tokens { cell, tokens } => self.cell(cell)?.tokens = *tokens,
            Change::Raise { cell, label, cause } => self.raise(cell, label, cause)?,
            Change::CellLabel { cell, label, causes } => self.restore_label(cell, label, causes)?,
            Change::Warned { cell, warning } => self.cell(cell)?.remember_warning(warning),

            // Idempotency keys.
            &Change::SpentKey { cell, key, call } => {
                self.change_keys(&cell, |keys| keys.push(key, call))?
            }
            &Change::Idempotency { cell, key, call } => {
                self.change_keys(&cell, |keys| keys.insert_by_call(key, call))?
            }
            Change::ForgetKey { cell } => self.change_keys(cell, Keys::forget_oldest)?,

            // Calls that wait for a person.
            Change::Waiting { cell, intent, call } => self.cell(cell)?.set_waiting(*intent, *call),
            Change::Keep { cell, facts, arguments, stage } => {
                self.cell(cell)?.keep(facts, arguments.as_deref(), stage)
            }
            Change::Stage { cell, handle, stage } => {
                self.cell(cell)?.kept_mut(*handle).ok_or(Missing)?.set_stage(stage)
            }
            Change::Collected { cell, handle } => {
                self.cell(cell)?.kept_mut(*handle).ok_or(Missing)?.is_collected = true
            }
            Change::Unkeep { cell, handle } => self.cell(cell)?.forget_kept(*handle),

            // What the areas hold.
            Change::Create { area, collection } => self.area(area)?.create_collection(collection),
            Change::Drop { area, collection } => self.area(area)?.drop_collection(collection),
            Change::Write { area, collection, key, value, undo } => {
                let value = value.as_ref().map(|value| value.as_slice().into());
                self.area(area)?.write(collection, key, value, *undo).ok_or(Missing)?;
            }
            Change::Commit { area, cell, call, call_writes, writes } => {
                self.area(area)?.commit(*cell, *call, *call_writes, writes).ok_or(Missing)?
            }
            Change::Undo { area, version } => self.area(area)?.undo(*version).ok_or(Missing)?,
            Change::SettleHistory { area } => self.area(area)?.settle(),
            Change::Blind { area, label, bytes } => {
                let label = self.parse(label)?;
                *self.area(area)?.blind.entry(label).or_default() += bytes;
            }
            Change::Renew { area } => self.area(area)?.blind.clear(),
            Change::AreaItem { area, item } => self.area(area)?.restore(item).ok_or(Missing)?,

            // Imports.
            Change::ImportPart { collection, objects } => {
                let import = self.imports.entry(collection.clone()).or_default();
                import.add(objects).map_err(|_| StateError::Unreadable)?
            }
            Change::FinishImport { area, collection } => {
                let import = self.imports.remove(collection).unwrap_or_default();
                import.store(self.area(area)?, collection).ok_or(Missing)?
            }
            Change::AbandonImport { collection } => _ = self.imports.remove(collection),

            // Calls in progress.
            Change::Invoked { cell, call, open: Some(open) } => {
                self.invoked.insert((*cell, *call), open.clone());
            }
            Change::Invoked { cell, call, open: None } => _ = self.invoked.remove(&(*cell, *call)),

            // Requests to destinations.
            &Change::DayTotal { ref tool, ref target, day, total } => {
                self.day_totals.insert((tool.clone(), target.clone()), DayTotal { day, total });
            }
            Change::Sending { intent } => _ = self.unsettled.insert(*intent),
            Change::Settled { intent } => _ = self.unsettled.remove(intent),

            // What an image declares, and migrations to the next.
            Change::Scheme(spec) => self.set_scheme(spec)?,
            Change::Area { pattern, label, quota } => self.set_area(pattern, label, *quota)?,
            Change::Marks { area, per, integrity } => {
                let contents = self.area(area)?;
                (contents.per, contents.integrity) = (per.clone(), *integrity);
            }
            Change::Declared(patterns) => self.declared = Some(patterns.clone()),
            Change::Migration(labelling) => {
                self.migration = *labelling;
                self.moves = Vec::new();
            }
            Change::Moves(moves) => self.moves.clone_from(moves),
            Change::Erasures(erasures) => self.erasures = Some(*erasures),
            Change::Move(area_move) => self.move_area(area_move)?,
        }
        Ok(())
    }

    fn add_cell(
        &mut self,
        id: Id,
        key: Id,
        secret: &Secret,
        terms: &Terms,
    ) -> Result<(), StateError> {
        let clearance = terms.clearance.as_deref().ok_or(StateError::Missing)?;
        let banner = terms.label.as_deref().ok_or(StateError::Missing)?;
        let grant =
            CellGrant { terms: terms.clone(), key, secret: secret.clone(), order: self.cells_made };
        let cell = Cell {
            grant: Rc::new(grant),
            maker: None,
            person: None,
            // Nothing recorded what the cells of earlier releases read.
            scope: Rc::new(Scope { integrity: Integrity::Untrusted, ..Scope::default() }),
            distrust: None,
            plan: None,
            totals: Default::default(),
            clearance: self.parse(clearance)?,
            label: self.parse(banner)?,
            banner: banner.into(),
            causes: Vec::new(),
            used: Usage::default(),
            tokens: Tokens::default(),
            warnings: Vec::new(),
            status: Status::Active,
            idempotency: Keys::default(),
            waiting: Vec::new(),
            kept: Vec::new(),
        };
        self.cells_made += 1;
        self.cells.insert(id, cell);
        Rc::make_mut(&mut self.keys).insert(key, id);
        Ok(())
    }

    fn set_status(&mut self, id: &Id, status: Status) -> Result<(), StateError> {
        self.cell(id)?.status = status;
        if status.has_ended() {
            self.cell(id)?.kept = Vec::new();
            self.change_keys(id, |keys| *keys = Keys::default())?;
        }
        Ok(())
    }

    fn forget_cell(&mut self, id: &Id) -> Result<(), StateError> {
        self.change_keys(id, |keys| *keys = Keys::default())?;
        let forgotten = self.cells.remove(id).ok_or(StateError::Missing)?;
        Rc::make_mut(&mut self.keys).remove(&forgotten.grant.key);
        for area in self.areas.values_mut().map(Rc::make_mut) {
            area.forget_writer(*id);
        }
        Ok(())
    }

    /// This is where a label rises: to the join of what it was and what the cell has observed.
    fn raise(&mut self, id: &Id, observed: &str, cause: &str) -> Result<(), StateError> {
        let scheme = self.scheme.clone().ok_or(StateError::Missing)?;
        let observed = scheme.parse(observed)?;
        let cell = self.cell(id)?;
        cell.label = cell.label.join(observed);
        cell.banner = scheme.banner(cell.label).into();
        cell.remember_cause(observed, cause);
        Ok(())
    }

    fn restore_label(
        &mut self,
        id: &Id,
        banner: &str,
        causes: &[StoredCause],
    ) -> Result<(), StateError> {
        let read = |it: &StoredCause| Ok((self.parse(&it.label)?, it.cause.as_str().into()));
        let causes = causes.iter().map(read).collect::<Result<_, StateError>>()?;
        let label = self.parse(banner)?;
        let cell = self.cell(id)?;
        cell.label = label;
        cell.banner = banner.into();
        cell.causes = causes;
        Ok(())
    }

    /// Changes one cell's idempotency keys, and with them the count of all cells' keys.
    fn change_keys(&mut self, id: &Id, change: impl FnOnce(&mut Keys)) -> Result<(), StateError> {
        let keys = &mut self.cells.get_mut(id).ok_or(StateError::Missing)?.idempotency;
        let before = keys.len();
        change(keys);
        self.key_counts.update(before, keys.len());
        Ok(())
    }

    /// Reads every stored label again, by name, under a new scheme.
    fn set_scheme(&mut self, spec: &SchemeSpec) -> Result<(), StateError> {
        let new = Scheme::new(spec)?;
        if let Some(old) = self.scheme.as_deref() {
            let translation = Translation { old, new: &new };
            self.areas.values_mut().try_for_each(|area| translation.area(Rc::make_mut(area)))?;
            self.cells.values_mut().try_for_each(|cell| translation.cell(cell))?;
        }
        self.scheme = Some(Rc::new(new));
        Ok(())
    }

    fn set_area(&mut self, pattern: &str, banner: &str, quota: usize) -> Result<(), StateError> {
        let label = self.parse(banner)?;
        let area = self.areas.entry(pattern.into());
        let contents = Rc::make_mut(area.or_insert_with(|| AreaContents::new(label, quota).into()));
        contents.label = label;
        contents.quota = quota;
        Ok(())
    }

    fn move_area(&mut self, Move { from, to }: &Move) -> Result<(), StateError> {
        let mut contents = self.areas.remove(from.as_str()).ok_or(StateError::Missing)?;
        if let Some(to) = to {
            let names = new_names(from, to, contents.collections())?;
            Rc::make_mut(&mut contents).rename_collections(names);
            self.areas.insert(to.as_str().into(), contents);
        }
        Ok(())
    }

    fn parse(&self, banner: &str) -> Result<Label, StateError> {
        Ok(self.scheme.as_ref().ok_or(StateError::Missing)?.parse(banner)?)
    }

    fn cell(&mut self, id: &Id) -> Result<&mut Cell, StateError> {
        self.cells.get_mut(id).ok_or(StateError::Missing)
    }

    fn area(&mut self, pattern: &str) -> Result<&mut AreaContents, StateError> {
        self.areas.get_mut(pattern).map(Rc::make_mut).ok_or(StateError::Missing)
    }
}

/// Carries labels from one scheme to another by their names.
struct Translation<'a> {
    old: &'a Scheme,
    new: &'a Scheme,
}

impl Translation<'_> {
    fn label(&self, label: Label) -> Result<Label, StateError> {
        let banner = self.old.banner(label);
        self.new.parse(&banner).map_err(|problem| StateError::LabelLost { banner, problem })
    }

    fn area(&self, area: &mut AreaContents) -> Result<(), StateError> {
        area.label = self.label(area.label)?;
        for (label, bytes) in std::mem::take(&mut area.blind) {
            area.blind.insert(self.label(label)?, bytes);
        }
        Ok(())
    }

    fn cell(&self, cell: &mut Cell) -> Result<(), StateError> {
        for (label, _) in &mut cell.causes {
            *label = self.label(*label)?;
        }
        cell.clearance = self.label(cell.clearance)?;
        cell.label = self.label(cell.label)?;
        cell.banner = self.new.banner(cell.label).into();
        // A snapshot makes the cell from its terms, so they too must read under the new scheme.
        let CellGrant { terms, key, secret, order } = &*cell.grant;
        let start = terms.label.as_ref().and_then(|banner| self.new.parse(banner).ok());
        let terms = Terms {
            clearance: Some(self.new.banner(cell.clearance)),
            label: Some(self.new.banner(start.unwrap_or(cell.label))),
            ..terms.clone()
        };
        cell.grant = Rc::new(CellGrant { terms, key: *key, secret: secret.clone(), order: *order });
        Ok(())
    }
}
