//! Checks a principal's right to a request, and routes it.

use anchorite_audit::record::Event;
use anchorite_wire::fixed::Id;
use anchorite_wire::keys::PublicKey;
use anchorite_wire::owner::{Reply, Request};
use anchorite_wire::policy::Right;

use super::data::LabelledRefusal;
use super::rights::{require, require_for};
use super::{Gate, Requester};
use crate::refusal::Refusal;
use crate::rules::AdmittedPrincipal;

impl Gate {
    /// Serves a principal's request. `fresh` is a random id, for a new cell or import.
    pub fn serve(
        &mut self,
        from: impl Into<Requester>,
        request: Request,
        fresh: Id,
    ) -> Result<Reply, Refusal> {
        self.abandon_lapsed_imports();
        let rules = self.rules.clone();
        let from = from.into();
        let principal = &self.acting_for(&from, &request)?;
        let key = &principal.key;
        self.log_sign_in(&from);
        self.route(principal, key, request, fresh).map_err(|LabelledRefusal { refusal, label }| {
            let event = Event::Denied { by: principal.name.clone(), rule: refusal.rule };
            self.log(rules.scheme.banner(*label), event);
            refusal
        })
    }

    fn route(
        &mut self,
        by: &AdmittedPrincipal,
        key: &PublicKey,
        request: Request,
        fresh: Id,
    ) -> Result<Reply, LabelledRefusal> {
        require_for(by, &request)?;
        let reply = match request {
            Request::NewCell { terms, scope, key, secret } => {
                self.new_cell(by, fresh, self.charter(by, terms, scope)?, key, secret)
            }
            Request::Cells => Ok(self.views(self.covered_cells(by))),
            Request::Control { cell, control } => self.control(by, cell.as_deref(), control),
            Request::Rollback(request) => self.rollback(by, &request),
            Request::Put { collection, key, value } => Ok(self.put(by, collection, key, value)?),
            Request::Get { collection, key } => self.get(by, collection, key),
            Request::List { collection, after } => self.list(by, collection, &after),
            Request::Erase { collection, key } => self.erase(by, collection, key),
            Request::EraseForGood(what) => self.erase_for_good(by, &what, fresh),
            Request::KeysDestroyed => Ok(Reply::KeysDestroyed(!self.has_unfinished_erasure())),
            Request::Export { collection, from, since } => {
                self.export(by, &collection, &from, since)
            }
            Request::BeginImport(terms) => Ok(self.begin_import(by, fresh, terms)?),
            Request::ImportPart { import, objects } => Ok(self.add_to_import(by, import, objects)?),
            Request::FinishImport(import) => Ok(self.finish_import(by, import)?),
            Request::Renew { collection } => Ok(self.renew(by, &collection)?),
            Request::Approvals => Ok(self.approvals(by)),
            Request::Approval(id) => self.approval(by, id),
            Request::Fate(id) => Ok(self.fate(by, id)),
            Request::Decide(signed) => self.record_decision(by, key, signed, None),
            Request::Deny(signed, reason) => self.record_decision(by, key, *signed, Some(reason)),
            // The gateway serves the log itself, and asks only whether the principal has the right.
            Request::Audit => Ok(Reply::Done),
            Request::Contents => {
                require(by, Right::Data)?;
                let label = self.rules.scheme.banner(by.clearance);
                self.log(label, Event::Contents { by: by.name.clone() });
                Ok(Reply::Done)
            }
            Request::Tokens { cell, budget } => self.set_budget(by, &cell, budget),
            Request::Migrate(signed) => self.migrate(by, key, signed),
            Request::Relocate(signed) => self.relocate(by, key, signed),
            Request::Settle { collection } => self.settle_area(by, &collection),
            Request::Overwritten { cell, collection, key } => {
                self.get_overwritten(by, &cell, &collection, &key)
            }
        };
        Ok(reply?)
    }
}
