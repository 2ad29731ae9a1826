//! What one kind of cell can read, write, send and spend.

use std::fmt;
use std::time::Duration;

use anchorite_dispatch::rules::{Area, Rules, Tool, level_to_go_unattended};
use anchorite_labels::{About, Integrity, Label};
use anchorite_wire::effect::Capability;
use anchorite_wire::manifest::Level;
use anchorite_wire::owner::Otherwise;
use anchorite_wire::policy::{Permission, Preapproval, Right, Template, matches};
use serde::Serialize;

use super::{people, pinning_grants};

/// All but `waits` need no person. The rules on labels can still refuse any of them.
#[derive(Default, Serialize)]
pub struct Reach {
    pub template: Option<String>,
    summary: String,
    reads: Vec<Use>,
    writes: Vec<Use>,
    sends: Vec<Use>,
    spends: Vec<Use>,
    starts: Vec<Use>,
    waits: Vec<Use>,
    grants: Vec<String>,
}

/// One tool's use of one capability on one target.
#[derive(Serialize)]
struct Use {
    tool: String,
    capability: Capability,
    target: String,
    /// The target's label, and on what conditions the use goes ahead.
    terms: String,
}

/// The cells that are being explained.
struct Cells<'a> {
    rules: &'a Rules,
    template: Option<&'a Template>,
    clearance: Label,
}

impl Reach {
    pub fn of_template(rules: &Rules, name: &str, template: &Template) -> Self {
        let Template { terms, scope, binds, seconds, tokens } = template;
        let banner = terms.clearance.as_deref().unwrap_or_default();
        let clearance = rules.scheme.parse(banner).unwrap_or(Label::BOTTOM);
        let makers = (rules.authorities())
            .filter(|(_, it)| it.may.contains(&Right::Cells) || it.templates.contains(name));
        let mut summary = vec![
            format!("cleared for {banner}"),
            format!("lasts {}", humantime::format_duration(Duration::from_secs(*seconds))),
            format!("money {}", terms.money),
            format!("tokens {tokens}"),
            format!("made by {}", people(makers.map(|(name, _)| name))),
        ];
        summary.extend((!binds.is_empty()).then(|| format!("binds {}", people(binds.iter()))));
        summary
            .extend((scope.integrity == Integrity::Untrusted).then(|| "starts untrusted".into()));
        let otherwise = match scope.otherwise {
            Otherwise::Ask => "waits",
            Otherwise::Refuse => "is refused",
        };
        let grants = scope.grants.iter().map(|(tool, texts)| {
            format!("{tool} {}; any other call {otherwise}", texts.join(" or "))
        });
        Self {
            template: Some(name.into()),
            summary: summary.join("; "),
            grants: grants.collect(),
            ..Cells { rules, template: Some(template), clearance }.reach()
        }
    }

    /// The most that a cell with no template and no grant can do, if anyone may make one.
    pub fn without_template(rules: &Rules) -> Option<Self> {
        let makers = || rules.authorities().filter(|(_, it)| it.may.contains(&Right::Cells));
        let clearance = makers().map(|(_, it)| it.clearance).reduce(Label::join)?;
        let summary = format!(
            "cleared for at most {}; made by {}, who set its budgets, and give it grants if they may approve",
            rules.scheme.banner(clearance),
            people(makers().map(|(name, _)| name))
        );
        Some(Self { summary, ..Cells { rules, template: None, clearance }.reach() })
    }
}

impl Cells<'_> {
    fn reach(&self) -> Reach {
        let mut reach = Reach::default();
        let is_allowed =
            |tool: &&Tool| self.template.is_none_or(|it| it.terms.allows(&tool.manifest.name));
        for tool in self.rules.tools.iter().filter(is_allowed) {
            for (&capability, targets) in &tool.manifest.capabilities {
                for target in targets {
                    let Some(place) = self.place(tool, capability, target) else { continue };
                    let mut conditions = Vec::new();
                    if !self.always_writes_down(tool, capability, target) {
                        conditions = self.conditions(tool, capability, target);
                    } else if tool.fixed_lists.is_none()
                        && !self.asks_to_write_down(capability, target)
                    {
                        continue;
                    }
                    conditions
                        .extend(tool.fixed_lists.as_ref().map(|_| "within its fixed lists".into()));
                    let list = match capability {
                        _ if conditions.is_empty() => &mut reach.waits,
                        Capability::Read => &mut reach.reads,
                        Capability::Egress | Capability::Publish => &mut reach.sends,
                        Capability::Pay => &mut reach.spends,
                        Capability::Invoke | Capability::Spawn => &mut reach.starts,
                        _ => &mut reach.writes,
                    };
                    let parts = [place, conditions.join(", or ")];
                    let terms =
                        Vec::from_iter(parts.into_iter().filter(|it| !it.is_empty())).join(": ");
                    let (tool, target) = (tool.manifest.name.clone(), target.clone());
                    list.push(Use { tool, capability, target, terms });
                }
            }
        }
        reach
    }

    /// Describes the target, unless these cells could never use it so.
    fn place(&self, tool: &Tool, capability: Capability, target: &str) -> Option<String> {
        let banner = |label| self.rules.scheme.banner(label);
        let trust = |integrity| if integrity == Integrity::Untrusted { ", untrusted" } else { "" };
        match capability {
            Capability::Invoke | Capability::Spawn => Some(String::new()),
            Capability::Egress | Capability::Publish | Capability::Pay => {
                let it = self.rules.destinations.get(target)?;
                let whose = self.whose(it.per(), false)?;
                let (accepts, returns) = (banner(it.accepts), banner(it.returns));
                let pins =
                    self.rules.server(target).and_then(|it| it.route.endpoint.attested.as_ref());
                let attested = pins.map_or("", |_| ", attested");
                self.may_read(tool, it.returns).then(|| {
                    format!(
                        "accepts {accepts}, returns {returns}{whose}{}{attested}",
                        trust(it.integrity)
                    )
                })
            }
            _ => {
                let Area { label, per, integrity, .. } =
                    self.rules.areas.iter().find(|area| matches(&area.pattern, target))?;
                let label = if per.is_some() { label.with(About::Nobody) } else { *label };
                let is_read = capability == Capability::Read;
                let whose =
                    self.whose(per.as_deref(), !is_read || self.clearance.about() == About::All)?;
                (!is_read || self.may_read(tool, label))
                    .then(|| format!("{}{whose}{}", banner(label), trust(*integrity)))
            }
        }
    }

    /// Whether these cells are bound to a subject, and the target never takes that subject's data.
    fn always_writes_down(&self, tool: &Tool, capability: Capability, target: &str) -> bool {
        let kinds = &self.rules.subject_kinds;
        let Some(template) = self.template.filter(|it| !it.binds.is_disjoint(kinds)) else {
            return false;
        };
        match capability {
            Capability::Read | Capability::Invoke | Capability::Spawn => false,
            Capability::Egress | Capability::Publish | Capability::Pay => {
                let destination = &self.rules.destinations[target];
                destination.per().is_none()
                    && destination.accepts.about() == About::Nobody
                    && pinning_grants(template, tool).next().is_none()
            }
            _ => self.rules.area(target).is_some_and(|area| area.label.about() == About::Nobody),
        }
    }

    fn asks_to_write_down(&self, capability: Capability, target: &str) -> bool {
        match capability {
            Capability::Egress | Capability::Publish | Capability::Pay => {
                self.rules.destinations[target].write_down == Otherwise::Ask
            }
            _ => capability == Capability::WriteIrreversible,
        }
    }

    fn may_read(&self, tool: &Tool, label: Label) -> bool {
        self.clearance.dominates(label) && tool.clearance.dominates(label)
    }

    /// Whose data these cells reach in a place with this `per`. It is none if they reach nobody's.
    fn whose(&self, per: Option<&str>, reaches_all_if_unbound: bool) -> Option<String> {
        let Some(kind) = per else { return Some(String::new()) };
        match self.template {
            Some(template) if template.binds.contains(kind) => {
                Some(format!(", its own {kind} only"))
            }
            Some(_) => reaches_all_if_unbound.then(|| format!(", any {kind}")),
            None => Some(format!(", any {kind}")),
        }
    }

    /// Each case in which the use needs no person.
    fn conditions(&self, tool: &Tool, capability: Capability, target: &str) -> Vec<String> {
        let has_grant =
            self.template.is_some_and(|it| it.scope.grants.contains_key(&tool.manifest.name));
        let when = |permission| match permission {
            _ if has_grant => Some("within its grant"),
            Permission::Allow => Some("always"),
            Permission::Trusted
                if self.template.is_some_and(|it| it.scope.integrity == Integrity::Untrusted) =>
            {
                None
            }
            Permission::Trusted => Some("while trusted, or within its plan"),
            Permission::Ask => None,
        };
        let mut conditions = Vec::new();
        let mut rules = self.rules.preapprovals_for(tool, capability, target).peekable();
        if let Some(remote) = &tool.remote {
            conditions.extend(when(remote.calls).map(String::from));
        } else if tool.level == Level::Unverified {
            return conditions;
        } else if capability.is_reversible() {
            conditions.extend(when(Permission::Allow).map(String::from));
        } else if rules.peek().is_some() {
            conditions.extend(
                rules.filter_map(|rule| Some(format!("{}{}", when(rule.calls)?, limits(rule)))),
            );
        } else if tool.level >= level_to_go_unattended(capability) {
            let limit = if capability == Capability::Pay {
                " (with no cap but the cell's money)"
            } else {
                ""
            };
            conditions.extend(when(Permission::Ask).map(|when| format!("{when}{limit}")));
        }
        if self.rules.guards_trust(capability, target) {
            conditions.iter_mut().for_each(|it| it.push_str(", if the cell is trusted"));
        }
        conditions
    }
}

fn limits(Preapproval { cap, cell_total, day_total, .. }: &Preapproval) -> String {
    let Some(cap) = cap else { return String::new() };
    let total = |total: &Option<u64>, each| {
        total.map_or(format!("no total for a {each}"), |total| format!("{total} a {each}"))
    };
    format!(" (up to {cap} at once, {}, {})", total(cell_total, "cell"), total(day_total, "day"))
}

impl fmt::Display for Reach {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.template {
            Some(name) => writeln!(f, "A cell from the template {name}")?,
            None => writeln!(f, "A cell with no template")?,
        }
        writeln!(f, "  {}", self.summary)?;
        let lists = [
            ("reads", &self.reads),
            ("writes", &self.writes),
            ("sends", &self.sends),
            ("spends", &self.spends),
            ("starts", &self.starts),
            ("needs a person", &self.waits),
        ];
        for (heading, uses) in lists.into_iter().filter(|(_, uses)| !uses.is_empty()) {
            writeln!(f, "  {heading}")?;
            for Use { tool, capability, target, terms } in uses {
                writeln!(f, "    {target}, by {tool} ({capability})  {terms}")?;
            }
        }
        if !self.grants.is_empty() {
            writeln!(f, "  grants")?;
        }
        self.grants.iter().try_for_each(|grant| writeln!(f, "    {grant}"))
    }
}
