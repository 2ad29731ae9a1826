//! Whether an effect needs a person, and the totals of what has been paid without one.

use anchorite_audit::record::Basis;
use anchorite_labels::Integrity;
use anchorite_wire::DAY_MILLIS;
use anchorite_wire::effect::{Capability, Effect, Op};
use anchorite_wire::manifest::Level;
use anchorite_wire::name::matches;
use anchorite_wire::policy::{Permission, Preapproval};

use super::grants::Fit;
use super::{CallId, Gate};
use crate::refusal::Refusal;
use crate::rules::{Tool, level_to_go_unattended};
use crate::state::{Cell, Change};

/// Why an effect needs a person.
#[derive(Clone, Default)]
pub(super) struct Wait {
    /// In words for the approver, unless effects of its kind always wait.
    pub(super) reason: Option<String>,
    /// Whether it writes down, so that the person must be a declassifier.
    pub(super) declassifies: bool,
}

impl Wait {
    fn because(reason: String) -> Self {
        Self { reason: Some(reason), declassifies: false }
    }
}

impl Gate {
    /// Why a checked effect needs a person, if it does. It is judged as a use of `capability`, for the tool
    /// that makes it and for each that called that one.
    pub(super) fn why_wait(
        &mut self,
        id: CallId,
        effect: &Effect,
        capability: Capability,
    ) -> Result<Option<Wait>, Refusal> {
        if let Some(reason) = self.why_it_writes_down(id, effect) {
            return Ok(Some(Wait { reason: Some(reason), declassifies: true }));
        }
        self.observe_day_totals(id, effect)?;
        let (call, cell) = self.running(id);
        if let Fit::Outside(why) = &call.standing.fit {
            return Ok(Some(Wait::because(why.to_string())));
        }
        let rules = self.approval_rules_for(id, effect);
        if let Some(rule) = self.rule_that_insists(id, effect, capability, &rules) {
            return Ok(Some(Wait::because(rule.to_string())));
        }
        // A grant that is in no template is one principal's word, which meets no rule on approvals.
        let grants_count = rules.is_empty() || cell.scope.template.is_some();
        let of_tool = |(tool, fit): (&Tool, &Fit)| match fit {
            Fit::Within(Basis::Grant(_)) if !grants_count => {
                self.why_tool_waits(cell, tool, &Fit::Unlimited, effect, capability)
            }
            fit => self.why_tool_waits(cell, tool, fit, effect, capability),
        };
        Ok((self.why_it_could_mislead(cell, effect).map(Wait::because))
            .or_else(|| self.answerable(id).find_map(of_tool))
            .or_else(|| call.draft.must_wait().then(Wait::default)))
    }

    /// Adds a payment that needed no approver to the totals that limit it.
    pub(super) fn add_to_totals(&mut self, id: CallId, effect: &Effect) {
        let (call, cell) = self.running(id);
        let mut changes = Vec::new();
        for (tool, _) in self.answerable(id).filter(|(_, fit)| !matches!(fit, Fit::Approved)) {
            let has = |total: fn(&Preapproval) -> Option<u64>| {
                self.rules
                    .preapprovals_for(tool, Capability::Pay, &effect.target)
                    .any(|it| total(it).is_some())
            };
            let (tool, target) = (&tool.manifest.name, &effect.target);
            if has(|rule| rule.cell_total) {
                let total = cell.total(tool, target).saturating_add(effect.amount);
                let (tool, target) = (tool.clone(), target.clone());
                changes.push(Change::CellTotal { cell: call.cell, tool, target, total });
            }
            if has(|rule| rule.day_total) {
                let total = self.paid_today(tool, target).saturating_add(effect.amount);
                let (tool, target) = (tool.clone(), target.clone());
                changes.push(Change::DayTotal { tool, target, day: self.today(), total });
            }
        }
        changes.into_iter().for_each(|change| self.change(change));
    }

    /// A day's total holds the payments of every cell that its destination accepts. Whether this payment
    /// waits tells of them, so the cell's label first rises to cover them.
    fn observe_day_totals(&mut self, id: CallId, effect: &Effect) -> Result<(), Refusal> {
        let Effect { op, target, .. } = effect;
        let has_day_total = |(tool, _)| {
            self.rules
                .preapprovals_for(tool, op.capability(), target)
                .any(|it| it.day_total.is_some())
        };
        if self.answerable(id).any(has_day_total) {
            let label = self.rules.destinations[target].accepts;
            self.check_read(id, &format!("the day's total of {target}"), label)?;
            self.observe(id, label, Integrity::Trusted, || {
                format!("drew on the day's total of {target}")
            });
        }
        Ok(())
    }

    /// Says how the effect could pass untrusted text on as trusted, if it could.
    fn why_it_could_mislead(
        &self,
        cell: &Cell,
        Effect { op, target, .. }: &Effect,
    ) -> Option<String> {
        let distrust =
            self.rules.guards_trust(op.capability(), target).then(|| cell.why_untrusted())??;
        Some(format!("{distrust}, and \"{target}\" is not marked untrusted"))
    }

    fn why_tool_waits(
        &self,
        cell: &Cell,
        tool: &Tool,
        fit: &Fit,
        effect: &Effect,
        capability: Capability,
    ) -> Option<Wait> {
        if let Some(remote) = &tool.remote {
            return permits(remote.calls, cell, fit).err();
        } else if tool.level == Level::Unverified {
            return Some(Wait::default());
        } else if capability.is_reversible() {
            return None;
        }
        let may_be_granted = tool.level >= level_to_go_unattended(capability)
            && tool.manifest.declares(capability, &effect.target);
        let rules = || self.rules.preapprovals_for(tool, capability, &effect.target);
        let mut verdicts = rules().map(|rule| {
            permits(rule.calls, cell, fit)?;
            if let Fit::Within(Basis::Grant(_)) = fit {
                // A rule that asks is there only to limit grants, so no other rule lifts it.
                let mut limits = rules().filter(|other| other.calls == Permission::Ask);
                limits
                    .try_for_each(|it| self.check_amount(it, cell, effect))
                    .map_err(Wait::because)?;
            }
            self.check_amount(rule, cell, effect).map_err(Wait::because)
        });
        match (fit, verdicts.next()) {
            (Fit::Approved, _) if may_be_granted => None,
            // A pre-approval's cap and totals hold within a grant too.
            (_, Some(first)) => first.err().filter(|_| !verdicts.any(|other| other.is_ok())),
            (Fit::Within(Basis::Grant(_) | Basis::FixedLists), None) if may_be_granted => None,
            (Fit::Within(Basis::Grant(_)), None) => Some(Wait::because(format!(
                "a grant covers {capability} only from level {} up, and {} is {}",
                level_to_go_unattended(capability),
                tool.manifest.name,
                tool.level
            ))),
            (_, None) => Some(Wait::default()),
        }
    }

    /// Says which of the rule's limits the payment would pass.
    fn check_amount(&self, rule: &Preapproval, cell: &Cell, effect: &Effect) -> Result<(), String> {
        let of_rule = |((tool, target), _): &(&(String, String), _)| {
            *tool == rule.tool && matches(&rule.target, target)
        };
        let of_cell = cell.totals.iter().filter(of_rule).map(|(_, &total)| total);
        let limits = [
            ("the cap", rule.cap, 0),
            ("the cell's total", rule.cell_total, of_cell.fold(0, u64::saturating_add)),
            ("the day's total", rule.day_total, self.paid_today(&rule.tool, &effect.target)),
        ];
        for (name, limit, paid) in limits {
            if let Some(limit) = limit.filter(|&limit| effect.amount > limit.saturating_sub(paid)) {
                return Err(format!("it would pass {name} of {limit}"));
            }
        }
        Ok(())
    }

    /// A total of a later day counts too, so that a clock that goes back gives nothing.
    fn paid_today(&self, tool: &str, target: &str) -> u64 {
        let total = self.state.day_totals.get(&(tool.into(), target.into()));
        total.filter(|it| it.day >= self.today()).map_or(0, |it| it.total)
    }

    fn today(&self) -> u64 {
        self.clock.trusted / DAY_MILLIS
    }

    /// Says how the effect would take data below the cell's label, if it would.
    fn why_it_writes_down(&self, id: CallId, effect: &Effect) -> Option<String> {
        let (call, cell) = self.running(id);
        let limit = match effect.op {
            Op::Release => return Some("it is a release".into()),
            Op::Fetch | Op::Publish | Op::Pay if !call.standing.is_fixed() => {
                self.labels_of_destination(id, &effect.target).ok()?.0
            }
            _ => return None,
        };
        (!limit.dominates(cell.label)).then(|| {
            let accepts = self.rules.scheme.banner(limit);
            let reason =
                format!("\"{}\" accepts {accepts}, and {}", effect.target, cell.why_above(limit));
            match self.bindings_to_send(id, &effect.target) {
                none if none.is_empty() => reason,
                bindings => format!("{reason}; it is also sent the bindings {bindings:?}"),
            }
        })
    }
}

/// Whether a call of this cell, with this fit, may use the permission with no person.
fn permits(permission: Permission, cell: &Cell, fit: &Fit) -> Result<(), Wait> {
    match (permission, fit) {
        (Permission::Allow, _)
        | (_, Fit::Within(Basis::Grant(_) | Basis::FixedLists))
        | (Permission::Trusted, Fit::Within(Basis::Plan)) => Ok(()),
        (Permission::Ask, _) => Err(Wait::default()),
        (Permission::Trusted, _) if cell.plan.is_some() => {
            Err(Wait::because("it is not in the cell's plan".into()))
        }
        (Permission::Trusted, _) => cell.why_untrusted().map(Wait::because).map_or(Ok(()), Err),
    }
}
