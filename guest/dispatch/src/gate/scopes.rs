//! Checks what a new cell is to be given: its terms, its bindings and its grants, or else a template.

use anchorite_audit::record::Rule;
use anchorite_labels::{About, Label, Subject};
use anchorite_wire::name::check_name;
use anchorite_wire::owner::{Bindings, Grants, Scope, Terms};
use anchorite_wire::policy::{Right, Template};
use anchorite_wire::text::quoted;

use super::Gate;
use super::rights::require;
use crate::grant::Grant;
use crate::refusal::Refusal;
use crate::rules::AdmittedPrincipal;

/// The most bindings of one cell.
pub(crate) const BINDINGS: usize = 16;
/// The most bytes in a binding's value.
const BINDING_BYTES: usize = 256;
/// The most grants that one tool may have in one cell. Each is compiled for each call.
const GRANTS_OF_A_TOOL: usize = 32;

/// All that a new cell is given.
pub(super) struct Charter {
    /// With the labels filled in, and spelt as the scheme spells them.
    pub(super) terms: Terms,
    pub(super) scope: Scope,
    pub(super) tokens: u64,
}

impl Gate {
    /// What the cell that `by` asks for would be given.
    pub(super) fn charter(
        &self,
        by: &AdmittedPrincipal,
        terms: Terms,
        scope: Scope,
    ) -> Result<Charter, Refusal> {
        check_name("cell", &terms.name).map_err(bad)?;
        check_bindings(&scope.bindings)?;
        let Charter { terms, scope, tokens } = match scope.template.clone() {
            Some(template) => self.fill_template(by, &template, terms, scope)?,
            None => Charter { terms, scope, tokens: 0 },
        };
        let about = self.subject_of(&scope.bindings)?;
        self.check_right_to_give(by, &scope, about)?;
        let terms = self.check_terms(by, terms, about)?;
        self.check_grants(&terms, &scope.grants, &scope.bindings)?;
        Ok(Charter { terms, scope, tokens })
    }

    /// Whether `by` could give a cell these terms and this scope under the present image, expiry aside.
    pub(super) fn could_give(&self, by: &AdmittedPrincipal, terms: &Terms, scope: &Scope) -> bool {
        let Scope { template, bindings, integrity, .. } = scope.clone();
        if template.is_none() {
            let about = self.subject_of(&bindings);
            return about.is_ok_and(|about| self.check_right_to_give(by, scope, about).is_ok());
        }
        let named = Terms { name: terms.name.clone(), ..Terms::default() };
        let anew =
            self.charter(by, named, Scope { template, bindings, integrity, ..Scope::default() });
        anew.is_ok_and(|it| {
            it.scope == *scope && Terms { expires: terms.expires, ..it.terms } == *terms
        })
    }

    /// Checks that each grant is for one of the cell's tools, and can be used.
    pub(super) fn check_grants(
        &self,
        terms: &Terms,
        grants: &Grants,
        bindings: &Bindings,
    ) -> Result<(), Refusal> {
        for (name, texts) in grants {
            let Some(tool) = self.rules.tool(name).filter(|_| terms.allows(name)) else {
                return Err(bad(format!("cell \"{}\" has no tool {}", terms.name, quoted(name))));
            };
            if !(1..=GRANTS_OF_A_TOOL).contains(&texts.len()) {
                return Err(bad(format!("{name} must have 1 to {GRANTS_OF_A_TOOL} grants")));
            }
            for text in texts {
                Grant::new(text, tool.members.as_ref(), bindings).map_err(|problem| {
                    bad(format!("the grant for {name} is refused: {problem}"))
                })?;
            }
        }
        Ok(())
    }

    fn fill_template(
        &self,
        by: &AdmittedPrincipal,
        name: &str,
        asked: Terms,
        given: Scope,
    ) -> Result<Charter, Refusal> {
        let Some(Template { terms, scope, binds, seconds, tokens }) =
            self.rules.templates.get(name)
        else {
            let known = list(self.rules.templates.keys().filter(|it| by.may_use_template(it)));
            return Err(bad(format!(
                "this image has no template {}; it has {known}",
                quoted(name)
            )));
        };
        if asked != (Terms { name: asked.name.clone(), ..Terms::default() })
            || !given.grants.is_empty()
        {
            return Err(bad("a cell from a template has the template's terms and grants"));
        } else if !binds.iter().eq(given.bindings.keys()) {
            let (binds, given) = (list(binds.iter()), list(given.bindings.keys()));
            return Err(bad(format!(
                "the template \"{name}\" binds {binds}, and was given {given}"
            )));
        }
        let expires = Some(self.clock.trusted.saturating_add(seconds.saturating_mul(1000)));
        Ok(Charter {
            terms: Terms { name: asked.name, expires, ..terms.clone() },
            scope: Scope {
                template: given.template,
                bindings: given.bindings,
                integrity: given.integrity.join(scope.integrity),
                ..scope.clone()
            },
            tokens: *tokens,
        })
    }

    /// A template's grants are the project's. Any other gives no more than its giver could approve.
    fn check_right_to_give(
        &self,
        by: &AdmittedPrincipal,
        scope: &Scope,
        about: About,
    ) -> Result<(), Refusal> {
        if let Some(template) = &scope.template {
            return if by.may_use_template(template) { Ok(()) } else { require(by, Right::Cells) };
        }
        require(by, Right::Cells)
            .map_err(|it| it.help(format!("name a template: {}", list(by.templates.iter()))))?;
        if !scope.grants.is_empty() {
            require(by, Right::Approve)
                .map_err(|it| it.because("a grant approves calls in advance"))?;
        }
        let pins = |text: &String| {
            Grant::new(text, None, &scope.bindings).is_ok_and(|grant| !grant.pinned().is_empty())
        };
        if about != About::Nobody && scope.grants.values().flatten().any(pins) {
            require(by, Right::Declassify).map_err(|it| {
                it.because("a grant that pins a binding lets the subject's data leave")
            })?;
        }
        Ok(())
    }

    /// The subject that these bindings name.
    fn subject_of(&self, bindings: &Bindings) -> Result<About, Refusal> {
        let mut named =
            bindings.iter().filter(|(name, _)| self.rules.subject_kinds.contains(*name));
        match (named.next(), named.next()) {
            (None, _) => Ok(About::Nobody),
            (Some((kind, id)), None) => Subject::new(kind, id).map(About::One).map_err(bad),
            (Some((first, _)), Some((second, _))) => Err(bad(format!(
                "a cell has one subject, so it cannot bind both {first} and {second}"
            ))),
        }
    }

    /// The terms with their labels filled in. A bound cell is told of its subject from the start, so both
    /// its labels name that subject.
    fn check_terms(
        &self,
        by: &AdmittedPrincipal,
        terms: Terms,
        about: About,
    ) -> Result<Terms, Refusal> {
        let scheme = &self.rules.scheme;
        let read = |banner: &Option<String>, default| {
            let label: Label =
                banner.as_ref().map_or(Ok(default), |it| scheme.parse(it)).map_err(bad)?;
            match (label.about(), about) {
                (About::Nobody, _) => Ok(label.with(about)),
                (named, _) if named == about => Ok(label),
                (About::All, About::Nobody) => Ok(label),
                _ => Err(bad(format!("a cell with these bindings cannot have the label {}", scheme.banner(label)))
                    .help("bind a cell to one subject with --bind, or clear it for ALL SUBJECTS and bind none")),
            }
        };
        let own = by.clearance.with(About::Nobody);
        let clearance = read(&terms.clearance, own)?;
        let label = read(&terms.label, Label::BOTTOM)?;
        let [own, asked, start] = [own, clearance, label].map(|label| scheme.banner(label));
        if !by.clearance.dominates(clearance) {
            let message =
                format!("principal \"{}\" is cleared for {own}, and cannot grant {asked}", by.name);
            return Err(Refusal::new(Rule::Right, message));
        }
        if !clearance.dominates(label) {
            return Err(bad(format!("a cell cleared for {asked} cannot start at {start}")));
        }
        if let Some(tool) =
            terms.tools.iter().flatten().find(|tool| self.rules.tool(tool).is_none())
        {
            return Err(bad(format!("this image has no tool {}", quoted(tool))));
        }
        if self.clock.has_passed(terms.expires) {
            return Err(bad("the expiry is in the past"));
        }
        Ok(Terms { clearance: Some(asked), label: Some(start), ..terms })
    }
}

fn check_bindings(bindings: &Bindings) -> Result<(), Refusal> {
    if bindings.len() > BINDINGS {
        return Err(bad(format!("a cell has at most {BINDINGS} bindings")));
    }
    for (name, value) in bindings {
        Subject::check_kind(name).map_err(bad)?;
        if !(1..=BINDING_BYTES).contains(&value.len()) || value.contains(char::is_control) {
            let rule = format!("1 to {BINDING_BYTES} bytes, and no control characters");
            return Err(bad(format!("the binding {name} must have {rule}")));
        }
    }
    Ok(())
}

fn list<'a>(names: impl Iterator<Item = &'a String>) -> String {
    let names = Vec::from_iter(names.map(String::as_str));
    if names.is_empty() { "none".into() } else { names.join(", ") }
}

fn bad(message: impl ToString) -> Refusal {
    Refusal::new(Rule::Arguments, message.to_string())
}
