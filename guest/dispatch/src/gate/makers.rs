//! A cell acts on its maker's authority, so it ends when an image or a revocation takes that away.

use std::collections::BTreeSet;

use anchorite_labels::About;
use anchorite_wire::fixed::Id;
use anchorite_wire::owner::Status;

use super::Gate;
use crate::state::{Cell, Change};

impl Gate {
    /// The live cells that were stored without their maker. No call may be served until each has been
    /// through [`Self::restore_maker`].
    pub fn cells_without_maker(&self) -> BTreeSet<Id> {
        self.live_cells().filter(|(_, cell)| cell.maker.is_none()).map(|(id, _)| id).collect()
    }

    /// Gives a cell its maker, or else revokes it. `name` is the maker's name in the cell's first record,
    /// if that was found. The record has no key, so whoever has that name now is taken to be the maker.
    pub(crate) fn restore_maker(&mut self, cell: Id, name: Option<&str>) {
        let maker = self.rules.principals.iter().find(|(_, it)| Some(&*it.name) == name);
        if let Some((&key, _)) = maker {
            self.change(Change::Maker { cell, key });
        }
        self.revoke_unless_authorised(cell);
    }

    /// Revokes each live cell that its maker, if that is known, could not make under this image.
    pub(super) fn revoke_cells_without_authority(&mut self) {
        let known = self.live_cells().filter(|(_, cell)| cell.maker.is_some());
        for cell in Vec::from_iter(known.map(|(id, _)| id)) {
            self.revoke_unless_authorised(cell);
        }
    }

    /// Revokes the cell unless its maker could make it now. So a change to a template ends its cells. A
    /// person's cells outlive their certificate, and are judged by the roles that it gave.
    fn revoke_unless_authorised(&mut self, id: Id) {
        let cell = &self.state.cells[&id];
        let maker = cell.maker.and_then(|key| match &cell.person {
            Some(person) => self.rules.principal_of(person, key),
            None => self.rules.principals.get(&key).cloned(),
        });
        let maker = maker.filter(|it| !self.is_revoked(&it.name, it.signed_in));
        let maker = maker.map(|it| it.at(cell.clearance.with(About::All)));
        if !maker.is_some_and(|maker| self.could_give(&maker, cell.terms(), &cell.scope)) {
            self.set_status(id, Status::Revoked, None);
        }
    }

    fn live_cells(&self) -> impl Iterator<Item = (Id, &Cell)> {
        let cells = self.state.cells.iter().map(|(&id, cell)| (id, cell));
        cells.filter(|(_, cell)| !cell.status.has_ended())
    }
}
