//! Keeps a skipped keyword from making a schema stricter.
//!
//! A subschema that has lost a rule accepts more than its author meant. Under `not`, or as one of the
//! alternatives of `oneOf`, that would refuse arguments that are right.

use crate::rule::{Constraint, SubschemaId};

/// Loosens each rule that counts on the exact verdict of a subschema that is `partial`, or that uses one.
pub(crate) fn loosen_around(subschemas: &mut [Vec<Constraint>], mut partial: Vec<bool>) {
    let mut users = vec![Vec::new(); subschemas.len()];
    for (id, rules) in subschemas.iter().enumerate() {
        for used in rules.iter().flat_map(applied) {
            users.get_mut(used).into_iter().for_each(|users| users.push(id));
        }
    }
    let mut spreading =
        Vec::from_iter((0..partial.len()).filter(|id| partial.get(*id) == Some(&true)));
    while let Some(id) = spreading.pop() {
        for &user in users.get(id).into_iter().flatten() {
            if partial.get_mut(user).is_some_and(|was| !std::mem::replace(was, true)) {
                spreading.push(user);
            }
        }
    }
    let is_partial = |id: &SubschemaId| partial.get(*id) == Some(&true);
    for (_, rules) in subschemas.iter_mut().enumerate().filter(|(id, _)| is_partial(id)) {
        rules.retain_mut(|rule| match rule {
            Constraint::Not(schema) | Constraint::If { condition: schema, .. } => {
                !is_partial(schema)
            }
            Constraint::Alternatives { schemas, only_one } => {
                *only_one &= !schemas.iter().any(is_partial);
                true
            }
            Constraint::Contains { schema, max, .. } if is_partial(schema) => {
                *max = usize::MAX;
                true
            }
            // What was skipped might have evaluated more.
            Constraint::Unevaluated { .. } => false,
            _ => true,
        });
    }
}

/// The subschemas that a rule applies to a value, or to any part of it.
fn applied(rule: &Constraint) -> Vec<SubschemaId> {
    match rule {
        Constraint::Members(members) => {
            let named = members.named.iter().map(|(_, schema)| *schema);
            let matched = members.patterns.iter().map(|(_, schema)| *schema);
            named.chain(matched).chain(members.others).collect()
        }
        Constraint::Items { prefix, rest } => prefix.iter().chain(rest).copied().collect(),
        Constraint::Names(schema)
        | Constraint::Contains { schema, .. }
        | Constraint::Unevaluated { schema, .. } => vec![*schema],
        _ => rule.in_place(),
    }
}
