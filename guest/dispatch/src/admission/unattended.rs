//! Checks a project's templates and fixed lists against its tools.

use anchorite_labels::{About, Label, Subject};
use anchorite_wire::effect::Capability;
use anchorite_wire::manifest::Level;
use anchorite_wire::name::check_name;
use anchorite_wire::policy::{FixedLists, Template};
use serde_json::Value;

use super::rejection::{AdmissionProblem, ListsProblem, TemplateProblem};
use crate::gate::{BINDINGS, FIXED_ARGUMENTS_BYTES};
use crate::grant::Grant;
use crate::rules::{AdmittedLists, Rules, Tool};

/// Refuses a template from which no cell could be made.
pub(super) fn check_template(
    rules: &Rules,
    name: &str,
    Template { terms, scope, binds, .. }: &Template,
) -> Result<(), AdmissionProblem> {
    check_name("template", name)?;
    binds.iter().try_for_each(|binding| Subject::check_kind(binding))?;
    let subjects = binds.intersection(&rules.subject_kinds).count();
    if binds.len() > BINDINGS || subjects > 1 {
        return Err(TemplateProblem::Bindings { limit: BINDINGS }.into());
    }
    let read = |banner: &Option<String>| {
        banner.as_ref().map_or(Ok(Label::BOTTOM), |it| rules.scheme.parse(it))
    };
    let (clearance, label) = (read(&terms.clearance)?, read(&terms.label)?);
    if clearance.subject().is_some() || (subjects > 0 && clearance.about() == About::All) {
        return Err(TemplateProblem::Subjects.into());
    } else if !clearance.dominates(label) {
        return Err(TemplateProblem::StartsAboveClearance.into());
    }
    let mut makers = rules.authorities().filter(|(_, it)| it.templates.contains(name));
    if let Some((principal, _)) = makers.find(|(_, it)| !it.clearance.dominates(clearance)) {
        return Err(TemplateProblem::AboveMaker { principal }.into());
    }
    if let Some(tool) = terms.tools.iter().flatten().find(|tool| rules.tool(tool).is_none()) {
        return Err(TemplateProblem::UnknownTool(tool.clone()).into());
    }
    // A number can stand wherever a binding can.
    let bindings = binds.iter().map(|name| (name.clone(), "1".into())).collect();
    for (name, texts) in &scope.grants {
        let tool = rules.tool(name).filter(|_| terms.allows(name));
        let tool = tool.ok_or_else(|| TemplateProblem::GrantWithoutTool(name.clone()))?;
        for text in texts {
            Grant::new(text, tool.members.as_ref(), &bindings)
                .map_err(|problem| TemplateProblem::Grant { tool: name.clone(), problem })?;
        }
    }
    Ok(())
}

/// Admits fixed lists for a tool whose requests can depend on nothing but its arguments and their replies.
pub(super) fn admit_lists(
    rules: &Rules,
    tool: &Tool,
    given: &FixedLists,
) -> Result<AdmittedLists, ListsProblem> {
    let mut targets = (tool.manifest.capabilities.iter())
        .flat_map(|(capability, targets)| targets.iter().map(move |target| (capability, target)));
    let (Some((Capability::Egress, destination)), None) = (targets.next(), targets.next()) else {
        return Err(ListsProblem::DoesMore);
    };
    if rules.is_model(tool)
        || rules.destinations.get(destination).is_some_and(|it| it.per().is_some())
    {
        return Err(ListsProblem::SendsMore);
    } else if tool.remote.is_none() && tool.level < Level::Tested {
        return Err(ListsProblem::LevelTooLow(tool.level));
    }
    let mut admitted = AdmittedLists {
        destination: destination.clone(),
        lists: Default::default(),
        calls: given.calls.into(),
    };
    for (member, texts) in &given.arguments {
        if tool.members.as_ref().is_some_and(|known| !known.allows(member)) {
            return Err(ListsProblem::UnknownMember(member.clone()));
        }
        let read = |text: &String| {
            serde_json::from_str::<Value>(text).ok().filter(|_| text.len() < FIXED_ARGUMENTS_BYTES)
        };
        let list = texts.iter().map(read).collect::<Option<Vec<_>>>().filter(|it| !it.is_empty());
        let list = list.ok_or_else(|| ListsProblem::BadList {
            member: member.clone(),
            limit: FIXED_ARGUMENTS_BYTES,
        })?;
        admitted.lists.insert(member.clone(), list);
    }
    Ok(admitted)
}
