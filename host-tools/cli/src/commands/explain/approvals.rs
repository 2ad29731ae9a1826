//! The project's rules on who must approve what.

use anchorite_dispatch::rules::{AdmittedPrincipal, Rules};
use anchorite_wire::policy::{ApprovalRule, Right};
use serde::Serialize;

use super::people;

#[derive(Serialize)]
pub struct ExplainedRule<'a> {
    #[serde(flatten)]
    rule: &'a ApprovalRule,
    /// The principals in the image whose approval can count. People who sign in come on top.
    principals: Vec<&'a String>,
    pub text: String,
}

pub fn all(rules: &Rules) -> Vec<ExplainedRule<'_>> {
    rules.approval_rules.iter().map(|rule| explain(rules, rule)).collect()
}

fn explain<'a>(rules: &'a Rules, rule: &'a ApprovalRule) -> ExplainedRule<'a> {
    let counts = |principal: &&AdmittedPrincipal| match rule.roles.is_empty() {
        true => principal.authorities.iter().any(|it| it.may.contains(&Right::Approve)),
        false => !rule.roles.is_disjoint(&principal.roles),
    };
    let mut principals =
        Vec::from_iter(rules.principals.values().filter(counts).map(|it| &it.name));
    principals.sort_unstable();
    let when = match rule.above {
        Some(_) => "whatever else allows the payment",
        None => "unless the project lets the effect go ahead with no person",
    };
    let text = format!(
        "{rule}, {when}; of the image's principals: {}",
        people(principals.iter().copied())
    );
    ExplainedRule { rule, principals, text }
}
