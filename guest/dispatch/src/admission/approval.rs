//! Refuses a rule on approvals that could never apply, or that nobody could meet.

use anchorite_wire::effect::Capability;
use anchorite_wire::policy::{ApprovalRule, Right, matches};

use super::rejection::{ApprovalProblem, Rejection};
use crate::rules::{AdmittedPrincipal, Rules};

/// The most people that a rule may ask for.
const PEOPLE: u32 = 8;

pub(super) fn check(rules: &Rules, rule: &ApprovalRule) -> Result<(), Rejection> {
    check_target(rules, rule)
        .and_then(|()| check_people(rules, rule))
        .map_err(|problem| Rejection::named("the approval rule for", &rule.target, problem))
}

fn check_target(rules: &Rules, rule: &ApprovalRule) -> Result<(), ApprovalProblem> {
    let target = rule.target.as_str();
    let destinations = || rules.destinations.iter().filter(|(name, _)| matches(target, name));
    let tools = || rules.tools.iter().map(|it| &it.manifest).filter(|it| matches(target, &it.name));
    let is_a_collection =
        rules.areas.iter().any(|it| matches(target, &it.pattern) || matches(&it.pattern, target));
    let can_pay = destinations().any(|(_, it)| it.capability == Capability::Pay)
        || tools().any(|it| it.capabilities.get(&Capability::Pay).is_some_and(|to| !to.is_empty()));
    if destinations().next().is_none() && tools().next().is_none() && !is_a_collection {
        Err(ApprovalProblem::UnknownTarget)
    } else if rule.above.is_some() && !can_pay {
        Err(ApprovalProblem::AboveWithoutPay)
    } else {
        Ok(())
    }
}

fn check_people(rules: &Rules, rule: &ApprovalRule) -> Result<(), ApprovalProblem> {
    if !(1..=PEOPLE).contains(&rule.people) {
        return Err(ApprovalProblem::People { most: PEOPLE });
    }
    for name in &rule.roles {
        let role =
            rules.roles.get(name).ok_or_else(|| ApprovalProblem::UnknownRole(name.clone()))?;
        if !role.may.contains(&Right::Approve) {
            return Err(ApprovalProblem::RoleMayNotApprove(name.clone()));
        }
    }
    // Any number of people can sign in to a role.
    if rules.roles.values().any(|role| role.may.contains(&Right::Approve)) {
        return Ok(());
    }
    let approves = |it: &AdmittedPrincipal| {
        it.authorities.iter().any(|authority| authority.may.contains(&Right::Approve))
    };
    let others = rules.principals.values().filter(|it| !approves(it));
    let mut not_approving = others.flat_map(|it| &it.authorities).chain(rules.roles.values());
    let another_makes_cells =
        not_approving.any(|it| it.may.contains(&Right::Cells) || !it.templates.is_empty());
    let approvers = rules.principals.values().filter(|it| approves(it)).count();
    let eligible = approvers.saturating_sub((rule.not_maker && !another_makes_cells).into());
    if eligible < rule.people as usize {
        return Err(ApprovalProblem::TooFewPeople { people: rule.people, eligible });
    }
    Ok(())
}
