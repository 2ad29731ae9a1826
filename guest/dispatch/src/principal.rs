//! Who a principal is, and how the rights of several roles add up.
//!
//! They never mix. One role's `approve` and another's higher clearance do not make an approver at that
//! clearance. So a principal acts at one clearance at a time, with the rights of the roles that cover it.

use std::collections::BTreeSet;

use anchorite_labels::Label;
use anchorite_wire::Time;
use anchorite_wire::keys::PublicKey;
use anchorite_wire::person::Person;
use anchorite_wire::policy::Right;

use crate::rules::Rules;
use crate::state::Cell;

/// Someone who may act on the running VM, at one of their clearances.
#[derive(Clone)]
pub struct AdmittedPrincipal {
    /// The name that the log gives them. It is the same at every sign-in, and nobody else has it.
    pub name: String,
    /// The key that signs their requests.
    pub key: PublicKey,
    /// The highest label that they may see as they now act. It covers all subjects.
    pub clearance: Label,
    /// What they may do at that clearance.
    pub may: BTreeSet<Right>,
    /// The templates from which they may make cells at that clearance without [`Right::Cells`].
    pub templates: BTreeSet<String>,
    /// Their roles. [`Self::at`] keeps only those that are cleared for a label.
    pub roles: BTreeSet<String>,
    /// All that they have been given.
    pub authorities: Vec<Authority>,
    /// When they signed in, unless the image names their key.
    pub signed_in: Option<Time>,
}

/// Rights up to one clearance: a role's, or a fixed principal's own.
#[derive(Clone)]
pub struct Authority {
    /// The role's name, if it is a role.
    pub role: Option<String>,
    /// The highest label at which the rights apply. It covers all subjects.
    pub clearance: Label,
    /// The rights.
    pub may: BTreeSet<Right>,
    /// The templates from which its holder may make cells without [`Right::Cells`].
    pub templates: BTreeSet<String>,
}

impl AdmittedPrincipal {
    /// The holder of these authorities, at their highest clearance.
    pub fn new(name: String, key: PublicKey, authorities: Vec<Authority>) -> Self {
        let roles = authorities.iter().filter_map(|it| it.role.clone()).collect();
        let (may, templates) = Default::default();
        Self {
            name,
            key,
            clearance: Label::BOTTOM,
            may,
            templates,
            roles,
            authorities,
            signed_in: None,
        }
        .acting(|_| true)
    }

    /// The same principal at the highest clearance among the authorities for which `serves` is true. Of two
    /// that do not compare, the earlier is taken.
    pub fn acting(&self, serves: impl Fn(&Authority) -> bool) -> Self {
        let clearances = self.authorities.iter().filter(|it| serves(it)).map(|it| it.clearance);
        let highest =
            clearances.reduce(|best, next| if next.dominates(best) { next } else { best });
        Self { roles: self.roles.clone(), ..self.at(highest.unwrap_or(self.clearance)) }
    }

    /// The same principal with just those rights, templates and roles that they have at `label`. If nothing of
    /// theirs covers it, they have none.
    pub fn at(&self, label: Label) -> Self {
        let covering = || self.authorities.iter().filter(|it| it.clearance.dominates(label));
        Self {
            name: self.name.clone(),
            key: self.key,
            clearance: if covering().next().is_some() { label } else { Label::BOTTOM },
            may: covering().flat_map(|it| it.may.iter().copied()).collect(),
            templates: covering().flat_map(|it| it.templates.iter().cloned()).collect(),
            roles: covering().filter_map(|it| it.role.clone()).collect(),
            authorities: self.authorities.clone(),
            signed_in: self.signed_in,
        }
    }

    /// Whether one of their authorities gives `right` at `label`, whatever clearance they now act at.
    pub fn has(&self, right: Right, label: Label) -> bool {
        self.authorities.iter().any(|it| it.may.contains(&right) && it.clearance.dominates(label))
    }

    /// Whether they made this cell. For a person who signs in, it holds whatever key they have now.
    pub fn made(&self, cell: &Cell) -> bool {
        match &cell.person {
            Some(person) => person.name == self.name,
            None => cell.maker == Some(self.key),
        }
    }

    /// What a cell remembers of them, if they signed in.
    pub fn person(&self) -> Option<Person> {
        let roles = self.authorities.iter().filter_map(|it| it.role.clone()).collect();
        Some(Person { name: self.name.clone(), roles, signed_in: self.signed_in? })
    }

    /// Whether they may make cells from this template.
    pub fn may_use_template(&self, template: &str) -> bool {
        self.may.contains(&Right::Cells) || self.templates.contains(template)
    }

    /// Whether they may make cells only from some templates, and so govern only their own.
    pub fn is_orchestrator(&self) -> bool {
        !self.may.contains(&Right::Cells) && !self.templates.is_empty()
    }
}

impl Rules {
    /// The principal that a person is under this image, unless it declares none of their roles.
    pub fn principal_of(&self, person: &Person, key: PublicKey) -> Option<AdmittedPrincipal> {
        let roles =
            Vec::from_iter(person.roles.iter().filter_map(|it| self.roles.get(it).cloned()));
        (!roles.is_empty()).then(|| AdmittedPrincipal {
            signed_in: Some(person.signed_in),
            ..AdmittedPrincipal::new(person.name.clone(), key, roles)
        })
    }

    /// Every authority that anyone can hold, with the name of its principal or else of its role.
    pub fn authorities(&self) -> impl Iterator<Item = (String, &Authority)> {
        let fixed = (self.principals.values())
            .flat_map(|holder| holder.authorities.iter().map(|it| (holder.name.clone(), it)));
        fixed.chain(self.roles.iter().map(|(name, it)| (format!("role {name}"), it)))
    }
}
