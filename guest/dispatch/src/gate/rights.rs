//! Which right each request of a principal needs, and the check that the principal has it.

use anchorite_audit::record::Rule;
use anchorite_labels::{About, Label};
use anchorite_wire::owner::{Request, Scope, Terms};
use anchorite_wire::policy::Right;

use super::{Gate, Requester};
use crate::refusal::Refusal;
use crate::rules::{AdmittedPrincipal, Authority};

impl Gate {
    /// The requester as they act for this request: at the highest clearance of a role that allows it, or for
    /// a new cell at the clearance that it is to have.
    pub fn acting_for(
        &self,
        requester: &Requester,
        request: &Request,
    ) -> Result<AdmittedPrincipal, Refusal> {
        let principal = self.identify(requester)?;
        let has_right = |it: &Authority| it.may.contains(&right_for(request));
        Ok(match request {
            Request::NewCell { scope: Scope { template: Some(template), .. }, .. } => {
                let given = self.rules.templates.get(template);
                let serves = |it: &Authority| has_right(it) || it.templates.contains(template);
                self.maker(&principal, given.map(|it| &it.terms), serves)
            }
            Request::NewCell { terms, .. } => self.maker(&principal, Some(terms), has_right),
            Request::Cells | Request::Control { .. }
                if !principal.authorities.iter().any(has_right) =>
            {
                principal.acting(|it| !it.templates.is_empty())
            }
            _ => principal.acting(has_right),
        })
    }

    /// The principal at the clearance in `terms`, if an authority that `serves` covers that.
    fn maker(
        &self,
        principal: &AdmittedPrincipal,
        terms: Option<&Terms>,
        serves: impl Fn(&Authority) -> bool,
    ) -> AdmittedPrincipal {
        let banner = terms.and_then(|terms| terms.clearance.as_ref());
        let asked = banner.and_then(|it| self.rules.scheme.parse(it).ok());
        let is_covered = |&label: &Label| {
            principal.authorities.iter().any(|it| serves(it) && it.clearance.dominates(label))
        };
        match asked.filter(is_covered) {
            Some(label) => principal.at(label.with(About::All)),
            None => principal.acting(serves),
        }
    }
}

/// Refuses a principal who lacks `right`.
pub(super) fn require(principal: &AdmittedPrincipal, right: Right) -> Result<(), Refusal> {
    if principal.may.contains(&right) {
        return Ok(());
    }
    Err(Refusal::new(
        Rule::Right,
        format!("principal \"{}\" does not have the right \"{right}\"", principal.name),
    ))
}

/// Refuses a principal who may make no request of this kind.
pub(super) fn require_for(principal: &AdmittedPrincipal, request: &Request) -> Result<(), Refusal> {
    match request {
        // Their handlers keep an orchestrator to its templates, and to its own cells.
        Request::NewCell { .. } | Request::Cells | Request::Control { .. }
            if principal.is_orchestrator() =>
        {
            Ok(())
        }
        _ => require(principal, right_for(request)),
    }
}

/// The right that every request of this kind takes. Some take a second one, which their handler checks.
fn right_for(request: &Request) -> Right {
    match request {
        Request::NewCell { .. }
        | Request::Cells
        | Request::Control { .. }
        | Request::Tokens { .. }
        | Request::Rollback(_) => Right::Cells,
        Request::Put { .. }
        | Request::Get { .. }
        | Request::List { .. }
        | Request::Overwritten { .. }
        | Request::Erase { .. }
        | Request::EraseForGood(_)
        | Request::KeysDestroyed
        | Request::Export { .. }
        | Request::BeginImport(_)
        | Request::ImportPart { .. }
        | Request::FinishImport(_)
        | Request::Settle { .. }
        | Request::Renew { .. } => Right::Data,
        Request::Approvals
        | Request::Approval(_)
        | Request::Decide(_)
        | Request::Deny(..)
        | Request::Fate(_) => Right::Approve,
        Request::Audit | Request::Contents => Right::Audit,
        Request::Migrate(_) | Request::Relocate(_) => Right::Declassify,
    }
}
