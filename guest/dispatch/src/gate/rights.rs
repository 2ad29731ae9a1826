//! Which right each request of a principal needs, and the check that the principal has it.

use anchorite_audit::record::Rule;
use anchorite_wire::owner::Request;
use anchorite_wire::policy::Right;

use crate::refusal::Refusal;
use crate::rules::AdmittedPrincipal;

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
        Request::Audit => Right::Audit,
        Request::Migrate(_) | Request::Relocate(_) => Right::Declassify,
    }
}
