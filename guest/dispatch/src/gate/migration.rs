//! A principal's consent to a next image that lowers stored labels, or moves or drops collections.

use anchorite_audit::record::{Event, Rule};
use anchorite_labels::Label;
use anchorite_wire::fixed::Digest;
use anchorite_wire::keys::{PublicKey, Signed};
use anchorite_wire::owner::{Migration, Relocation, Reply};
use anchorite_wire::policy::Right;

use super::Gate;
use super::moves::check_moves;
use super::rights::require;
use crate::refusal::Refusal;
use crate::rules::AdmittedPrincipal;
use crate::state::Change;

impl Gate {
    /// Lets the next image lower stored labels. The running image says who may do this, so no image can
    /// give itself leave.
    pub(super) fn migrate(
        &mut self,
        by: &AdmittedPrincipal,
        key: &PublicKey,
        signed: Signed<Migration>,
    ) -> Result<Reply, Refusal> {
        let labelling = self.check_migration(by, signed.by(key))?;
        self.change(Change::Migration(Some(labelling)));
        let event = Event::Migration { by: by.name.clone(), migration: Box::new(signed) };
        self.log(self.rules.scheme.banner(Label::BOTTOM), event);
        Ok(Reply::Done)
    }

    /// Like [`Self::migrate`], and also has the next image move or drop areas.
    pub(super) fn relocate(
        &mut self,
        by: &AdmittedPrincipal,
        key: &PublicKey,
        signed: Signed<Relocation>,
    ) -> Result<Reply, Refusal> {
        require(by, Right::Data)?;
        let labelling = self.check_migration(by, signed.by(key).map(|it| &it.migration))?;
        let moves = signed.statement.moves.clone();
        check_moves(&self.state, &moves)
            .map_err(|problem| Refusal::new(Rule::Arguments, problem.to_string()))?;
        self.change(Change::Migration(Some(labelling)));
        self.change(Change::Moves(moves));
        let event = Event::Relocation { by: by.name.clone(), relocation: Box::new(signed) };
        self.log(self.rules.scheme.banner(Label::BOTTOM), event);
        Ok(Reply::Done)
    }

    /// The hash of the labels that a migration allows, if the principal may sign it. `migration` is none
    /// if the signature is not theirs.
    fn check_migration(
        &self,
        by: &AdmittedPrincipal,
        migration: Option<&Migration>,
    ) -> Result<Digest, Refusal> {
        let Some(migration) = migration.filter(|it| it.boot == self.boot.audit_key) else {
            let message = "the migration is not signed by this principal for this boot";
            return Err(Refusal::new(Rule::Right, message));
        };
        let areas = self.state.areas.values().map(|area| area.label);
        let clearances = self.rules.authorities().map(|(_, it)| it.clearance);
        if !areas.chain(clearances).all(|label| by.clearance.dominates(label)) {
            let message = format!("principal \"{}\" may not sign a migration", by.name);
            return Err(Refusal::new(Rule::ReadUp, message)
                .because("that takes a clearance over every collection and every principal"));
        }
        Ok(migration.labelling)
    }
}
