//! The project's rules on approvals: which apply to an effect, whose approval counts, and when there are enough.

use anchorite_wire::effect::{Capability, Effect};
use anchorite_wire::policy::{ApprovalRule, Right, matches};

use super::approvals::Pending;
use super::rights::require;
use super::{CallId, Gate};
use crate::rules::AdmittedPrincipal;
use crate::state::Consent;

impl Gate {
    /// The places of the rules that name the effect's target, its tool, or a tool that led to that one.
    pub(super) fn approval_rules_for(&self, id: CallId, effect: &Effect) -> Vec<u32> {
        let tools = || self.calls[&id].chain.iter().map(|&it| &self.rules.tools[it].manifest.name);
        let applies = |rule: &ApprovalRule| {
            rule.above.is_none_or(|above| effect.amount > above)
                && tools().chain([&effect.target]).any(|name| matches(&rule.target, name))
        };
        let places = (0..).zip(&self.rules.approval_rules);
        places.filter(|(_, rule)| applies(rule)).map(|(place, _)| place).collect()
    }

    /// The rule among `places` for which the effect waits whatever else allows it, if there is one.
    pub(super) fn rule_that_insists(
        &self,
        id: CallId,
        effect: &Effect,
        capability: Capability,
        places: &[u32],
    ) -> Option<&ApprovalRule> {
        // Whoever approved the call as a whole was held to the rules on its tool, and not to those on this
        // target. A remote tool draws on no caller's leave.
        let rests_on_a_person = self.calls[&id].start_was_approved
            && !capability.is_reversible()
            && !self.is_remote(id);
        self.approval_rules_at(places).map(|(_, rule)| rule).find(|rule| {
            rule.above.is_some() || (rests_on_a_person && matches(&rule.target, &effect.target))
        })
    }

    /// The least number of further approvals with which the effect could go ahead.
    pub(super) fn approvals_missing(&self, pending: &Pending) -> u32 {
        let of_rules = self.approval_rules_at(&pending.rules).map(|it| self.shortfall(pending, it));
        of_rules.max().unwrap_or(self.consents(pending).next().is_none().into())
    }

    /// The rules towards which this person's approval would count, or else why they may not approve.
    pub(super) fn check_may_approve(
        &self,
        approver: &AdmittedPrincipal,
        pending: &Pending,
    ) -> Result<Vec<u32>, String> {
        let (_, cell) = self.running(pending.call);
        let approver = &approver.at(cell.clearance);
        let name = &approver.name;
        let rules = || self.approval_rules_at(&pending.rules);
        if pending.wait.declassifies {
            require(approver, Right::Declassify).map_err(|refusal| refusal.message)?;
        }
        if pending.ballot.consents.iter().any(|consent| consent.by == *name) {
            return Err(format!("{name} has approved it already"));
        }
        if let Some((_, rule)) = rules().find(|(_, rule)| rule.not_maker && approver.made(cell)) {
            return Err(format!("{name} made its cell, and {rule}"));
        }
        let unmet = || rules().filter(|&it| self.shortfall(pending, it) > 0);
        let helped = Vec::from_iter(unmet().filter(|(_, rule)| has_a_role(approver, rule)));
        match unmet().next() {
            Some((_, rule)) if helped.is_empty() => Err(lacks_role(name, rule)),
            _ => Ok(helped.into_iter().map(|(place, _)| place).collect()),
        }
    }

    /// Anyone with a role that one of the rules names may deny, also the cell's maker, and also after approving.
    pub(super) fn check_may_deny(
        &self,
        approver: &AdmittedPrincipal,
        pending: &Pending,
    ) -> Result<(), String> {
        let (_, cell) = self.running(pending.call);
        let approver = &approver.at(cell.clearance);
        let rules = || self.approval_rules_at(&pending.rules).map(|(_, rule)| rule);
        match rules().next() {
            Some(rule) if !rules().any(|rule| has_a_role(approver, rule)) => {
                Err(lacks_role(&approver.name, rule))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn approval_rules_at<'a>(
        &'a self,
        places: &[u32],
    ) -> impl Iterator<Item = (u32, &'a ApprovalRule)> {
        places.iter().map(|&place| (place, &self.rules.approval_rules[place as usize]))
    }

    /// The approvals that count: those of a principal who has been revoked since do not.
    pub(super) fn consents<'a>(
        &'a self,
        pending: &'a Pending,
    ) -> impl Iterator<Item = &'a Consent> {
        pending.ballot.consents.iter().filter(|it| !self.is_revoked(&it.by, it.signed_in))
    }

    /// How many more people the rule needs.
    fn shortfall(&self, pending: &Pending, (place, rule): (u32, &ApprovalRule)) -> u32 {
        let consents = self.consents(pending).filter(|it| it.rules.contains(&place));
        consents.fold(rule.people, |missing, _| missing.saturating_sub(1))
    }
}

fn has_a_role(approver: &AdmittedPrincipal, rule: &ApprovalRule) -> bool {
    rule.roles.is_empty() || !rule.roles.is_disjoint(&approver.roles)
}

fn lacks_role(name: &str, rule: &ApprovalRule) -> String {
    format!("{rule}, and {name} has no such role")
}
