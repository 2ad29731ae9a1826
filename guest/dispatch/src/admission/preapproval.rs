//! Decides whether a tool has been checked well enough for a project to pre-approve one of its effects.

use anchorite_wire::effect::Capability;
use anchorite_wire::policy::Preapproval;

use super::rejection::{PreapprovalProblem, Rejection};
use crate::rules::{Tool, level_to_go_unattended};

/// Checks `rule` against the tool that it names, if the project has that tool.
pub(super) fn check(tool: Option<&Tool>, rule: &Preapproval) -> Result<(), Rejection> {
    tool.ok_or(PreapprovalProblem::UnknownTool)
        .and_then(|tool| check_against(tool, rule))
        .map_err(|problem| Rejection::named("the pre-approval for", &rule.tool, problem))
}

fn check_against(tool: &Tool, rule: &Preapproval) -> Result<(), PreapprovalProblem> {
    let capability = rule.capability;
    let needed = level_to_go_unattended(capability);
    let has_total = rule.cell_total.or(rule.day_total).is_some();
    if tool.remote.is_some() {
        Err(PreapprovalProblem::RemoteTool)
    } else if capability.is_reversible() {
        Err(PreapprovalProblem::Reversible(capability))
    } else if !tool.manifest.declares(capability, &rule.target) {
        Err(PreapprovalProblem::Undeclared { capability, target: rule.target.clone() })
    } else if tool.level < needed {
        Err(PreapprovalProblem::LevelTooLow { capability, needed, level: tool.level })
    } else if rule.cap.is_some() != (capability == Capability::Pay) {
        Err(PreapprovalProblem::Cap)
    } else if has_total && capability != Capability::Pay {
        Err(PreapprovalProblem::TotalWithoutPay)
    } else if rule.day_total.is_some() && rule.target.ends_with('*') {
        Err(PreapprovalProblem::DayTotalOnAPattern)
    } else {
        Ok(())
    }
}
