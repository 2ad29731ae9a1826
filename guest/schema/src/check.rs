//! Applies rules to a document, within a budget of steps.

mod unevaluated;

use std::collections::BTreeMap;

use anchorite_wire::limits::PAYLOAD_BYTES;

use crate::document::{Document, Index, JsonValue, Node};
use crate::number::is_multiple;
use crate::pattern::Pattern;
use crate::rule::{Constraint, Counted, Members, Schema, SubschemaId};

/// The first thing wrong with a document.
#[derive(Clone, Copy)]
pub(crate) struct Mismatch<'s> {
    pub value: Index,
    pub kind: MismatchKind<'s>,
}

#[derive(Clone, Copy)]
pub(crate) enum MismatchKind<'s> {
    /// The value breaks this rule. The detail depends on the rule: a missing name, a repeated item or a count.
    Broken(&'s Constraint, Index),
    /// The value has none of these types.
    Type(u8),
    /// The value's tag fits no alternative of this rule. The index is the tag's name.
    Untagged(&'s Constraint, Index),
    /// The object may not have this property.
    Unknown(&'s Members),
    // The rest end the check, so that `not` and `anyOf` cannot turn them into a pass.
    LookAlike(&'s Members),
    Rounded,
    TooCostly,
}

/// Finds the first rule of `schema` that `document` breaks.
pub(crate) fn check<'s>(schema: &'s Schema, document: &Document) -> Checked<'s> {
    // A request to a model can be longer, and then has the steps for four patterns to read the excess.
    let excess = document.text.len().saturating_sub(PAYLOAD_BYTES);
    let steps = MAX_STEPS.saturating_add(excess / (BYTES_PER_STEP / 4));
    let mut checker =
        Checker { schema, document, steps, depth: 0, marks: 0, known: BTreeMap::new() };
    checker.apply(0, document.at(0))
}

/// A step is about one rule applied to one value.
const MAX_STEPS: usize = 8_000_000;
const BYTES_PER_STEP: usize = 8;
/// Subschemas in progress at once, which bounds the native stack.
const MAX_NESTING: usize = 320;
/// Results that took this many steps are remembered, so that recursive unions take linear time.
const WORTH_KEEPING: usize = 64;
const MAX_KNOWN: usize = 1 << 14;

type Checked<'s, T = ()> = Result<T, Mismatch<'s>>;

struct Checker<'s, 'd> {
    schema: &'s Schema,
    document: &'d Document<'d>,
    steps: usize,
    depth: usize,
    /// Bytes held by the `unevaluated` rules in progress.
    marks: usize,
    known: BTreeMap<(SubschemaId, Index), Checked<'s>>,
}

impl<'s> Checker<'s, '_> {
    fn apply(&mut self, id: SubschemaId, value: JsonValue) -> Checked<'s> {
        self.nested(id, value, |this, rule| this.rule(id, rule, value))
    }

    /// Whether the value fits. Only a fault that ends the check is an error.
    fn fits(&mut self, id: SubschemaId, value: JsonValue) -> Checked<'s, bool> {
        Ok(self.attempt(id, value)?.is_ok())
    }

    /// Applies a subschema. The outer error is a fault that ends the check, and the inner one a
    /// mere mismatch.
    fn attempt(&mut self, id: SubschemaId, value: JsonValue) -> Checked<'s, Checked<'s>> {
        match self.remembered(id, value) {
            Err(
                end @ Mismatch {
                    kind:
                        MismatchKind::LookAlike(_) | MismatchKind::Rounded | MismatchKind::TooCostly,
                    ..
                },
            ) => Err(end),
            result => Ok(result),
        }
    }

    /// Like [`Self::apply`], and keeps results that were costly.
    fn remembered(&mut self, id: SubschemaId, value: JsonValue) -> Checked<'s> {
        if let Some(&result) = self.known.get(&(id, value.index)) {
            self.spend(4, value)?;
            return result;
        }
        let before = self.steps;
        let result = self.apply(id, value);
        if before.saturating_sub(self.steps) >= WORTH_KEEPING {
            if self.known.len() == MAX_KNOWN {
                self.known.clear();
            }
            self.known.insert((id, value.index), result);
        }
        result
    }

    /// Visits the rules of a subschema.
    #[expect(
        clippy::arithmetic_side_effects,
        reason = "the depth is checked before it is raised, and is lowered as often"
    )]
    fn nested(
        &mut self,
        id: SubschemaId,
        value: JsonValue,
        mut visit: impl FnMut(&mut Self, &'s Constraint) -> Checked<'s>,
    ) -> Checked<'s> {
        let rules = self.schema.rules(id);
        self.spend(if self.depth < MAX_NESTING { 1 + rules.len() } else { usize::MAX }, value)?;
        if let ([Constraint::Nullable, ..], Node::Null) = (rules, value.node()) {
            return Ok(());
        }
        self.depth += 1;
        let result = rules.iter().try_for_each(|rule| visit(self, rule));
        self.depth -= 1;
        result
    }

    /// Takes steps from the budget, and ends the check if too few are left.
    fn spend(&mut self, steps: usize, value: JsonValue) -> Checked<'s> {
        self.steps = self.steps.checked_sub(steps).ok_or(fault(value, MismatchKind::TooCostly))?;
        Ok(())
    }

    fn rule(&mut self, id: SubschemaId, rule: &'s Constraint, value: JsonValue) -> Checked<'s> {
        let source = &self.schema.source;
        let holds = |holds: bool| {
            if holds { Ok(()) } else { Err(fault(value, MismatchKind::Broken(rule, 0))) }
        };
        match rule {
            Constraint::Type(types) if value.node().types() & types != 0 => Ok(()),
            Constraint::Type(types) => Err(fault(value, MismatchKind::Type(*types))),
            Constraint::Also(schema) => self.remembered(*schema, value),
            Constraint::Members(members) => self.members(members, value),
            Constraint::Items { prefix, rest } => {
                let schemas = prefix.iter().chain(rest.iter().cycle());
                schemas.zip(value.items()).try_for_each(|(schema, item)| self.apply(*schema, item))
            }
            Constraint::Alternatives { schemas, only_one } => {
                self.choose(rule, schemas, *only_one, value)
            }
            Constraint::Tag { name, schema } => match value.get(source.at(*name).name()) {
                Some(tag) if !self.fits(*schema, tag)? => {
                    Err(fault(tag, MismatchKind::Untagged(rule, *name)))
                }
                _ => Ok(()),
            },
            Constraint::Names(schema) => {
                value.members().try_for_each(|(key, _)| self.apply(*schema, key))
            }
            Constraint::Dependent { given, schema } => match value.get(source.at(*given).name()) {
                Some(_) => self.remembered(*schema, value),
                None => Ok(()),
            },
            Constraint::Not(schema) => holds(!self.fits(*schema, value)?),
            Constraint::If { condition, then, otherwise } => {
                let branch = if self.fits(*condition, value)? { then } else { otherwise };
                branch.map_or(Ok(()), |branch| self.remembered(branch, value))
            }
            Constraint::Contains { schema, min, max }
                if matches!(value.node(), Node::Array { .. }) =>
            {
                let mut count = 0usize;
                for item in value.items() {
                    count = count.saturating_add(self.fits(*schema, item)?.into());
                }
                holds((*min..=*max).contains(&count))
            }
            Constraint::Unevaluated { of, schema } => self.unevaluated(id, *of, *schema, value),
            _ => self.leaf(rule, value),
        }
    }

    /// The rules that apply no subschema. Kept apart so that recursion does not carry their frame.
    #[inline(never)]
    fn leaf(&mut self, rule: &'s Constraint, value: JsonValue) -> Checked<'s> {
        let source = &self.schema.source;
        let broken = |detail| Err(fault(value, MismatchKind::Broken(rule, detail)));
        let holds = match (rule, value.node()) {
            (Constraint::Never, _) => false,
            (Constraint::Among { choices, .. }, _) => {
                self.spend_on_search(value, choices.len())?;
                let found = choices.binary_search_by(|choice| source.at(*choice).compare(value));
                if found.is_ok() {
                    refuse_rounded(value)?;
                }
                found.is_ok()
            }
            (
                Constraint::Bound { limit, beyond, exclusive },
                Node::Number { value: number, .. },
            ) => {
                let limit = source.at(*limit);
                // Rounding keeps order, so only a tie can hide on which side the text is.
                if matches!(limit.node(), Node::Number { value, .. } if value == number) {
                    refuse_rounded(value)?;
                }
                let side = value.compare(limit);
                side != *beyond && !(*exclusive && side.is_eq())
            }
            (Constraint::MultipleOf(step), Node::Number { value: number, offset, .. }) => {
                self.spend(16, value)?;
                let is_multiple = is_multiple(number, offset, *step);
                if is_multiple {
                    refuse_rounded(value)?;
                }
                is_multiple
            }
            (Constraint::Size { of, limit, beyond }, node) => {
                let size = match (of, node) {
                    (Counted::Characters, Node::String { .. }) => {
                        self.spend(value.name().len() / BYTES_PER_STEP / 8, value)?;
                        value.name().chars().count()
                    }
                    (Counted::Items, Node::Array { len, .. })
                    | (Counted::Properties, Node::Object { len, .. }) => len as usize,
                    _ => return Ok(()),
                };
                if size.cmp(limit) == *beyond {
                    return broken(size.try_into().unwrap_or(Index::MAX));
                }
                true
            }
            (Constraint::Pattern { pattern, .. }, Node::String { .. }) => {
                self.search(pattern, value)?
            }
            (Constraint::Required { names, given }, Node::Object { .. }) => {
                let has = |name: JsonValue| value.get(name.name()).is_some();
                if given.is_none_or(|given| has(source.at(given))) {
                    for name in source.at(*names).items() {
                        self.spend(1, value)?;
                        if !has(name) {
                            return broken(name.index);
                        }
                    }
                }
                true
            }
            (Constraint::Unique, Node::Array { len, .. }) => {
                self.spend_on_search(value, len as usize)?;
                let at = |index: &Index| self.document.at(*index);
                let mut items = Vec::with_capacity(len as usize);
                items.extend(value.items().map(|item| item.index));
                items.sort_unstable_by(|a, b| at(a).compare(at(b)));
                match items.array_windows().find(|[a, b]| at(a).compare(at(b)).is_eq()) {
                    Some([a, b]) => {
                        refuse_rounded(at(a)).and(refuse_rounded(at(b)))?;
                        return broken(*a.max(b));
                    }
                    None => true,
                }
            }
            _ => true,
        };
        if holds { Ok(()) } else { broken(0) }
    }

    /// Pays for comparing a value, or each of its items, with `among` sorted others.
    fn spend_on_search(&mut self, value: JsonValue, among: usize) -> Checked<'s> {
        let size = value
            .descendants()
            .map(|it| (it.name().len() / BYTES_PER_STEP / 8).saturating_add(1))
            .sum::<usize>();
        let comparisons = (among.max(1).ilog2() as usize / 2).saturating_add(1);
        self.spend(size.saturating_mul(comparisons), value)
    }

    fn search(&mut self, pattern: &Pattern, text: JsonValue) -> Checked<'s, bool> {
        let pass = (text.name().len() / BYTES_PER_STEP).saturating_add(2);
        self.spend(pattern.passes().saturating_mul(pass), text)?;
        pattern.matches(text.name()).ok_or(fault(text, MismatchKind::TooCostly))
    }

    fn members(&mut self, members: &'s Members, object: JsonValue) -> Checked<'s> {
        for (key, value) in object.members() {
            let name = key.name();
            let named = members.get(name);
            let mut matched = named.is_some();
            for (pattern, schema) in &members.patterns {
                if self.search(pattern, key)? {
                    self.apply(*schema, value)?;
                    matched = true;
                }
            }
            let schema = named.or(members.others.filter(|_| !matched));
            if !matched
                && matches!(schema.map(|id| self.schema.rules(id)), Some([Constraint::Never]))
            {
                return Err(fault(value, MismatchKind::Unknown(members)));
            }
            if named.is_none() && !members.named.is_empty() {
                self.spend((name.len().min(256) / BYTES_PER_STEP).saturating_add(2), key)?;
                let declared = || self.schema.declared.binary_search_by(|d| d.as_str().cmp(name));
                if members.look_alike(name).is_some() && declared().is_err() {
                    return Err(fault(key, MismatchKind::LookAlike(members)));
                }
            }
            match schema {
                Some(schema) => self.apply(schema, value)?,
                None => self.spend(1, value)?,
            }
        }
        Ok(())
    }

    /// `anyOf` and `oneOf`. If none fits, the fault is that of the one most likely meant.
    fn choose(
        &mut self,
        rule: &'s Constraint,
        ids: &[SubschemaId],
        only_one: bool,
        value: JsonValue,
    ) -> Checked<'s> {
        let mut fitting: Index = 0;
        let mut types = 0;
        let mut untagged = None;
        let mut closest = None::<Mismatch>;
        for id in ids {
            match self.attempt(*id, value)? {
                Ok(()) if !only_one => return Ok(()),
                Ok(()) => fitting = fitting.saturating_add(1),
                Err(Mismatch { value: at, kind: MismatchKind::Type(more) })
                    if at == value.index =>
                {
                    types |= more
                }
                Err(Mismatch {
                    value: at,
                    kind: MismatchKind::Untagged(Constraint::Tag { .. }, name),
                }) if value
                    .get(self.schema.source.at(name).name())
                    .is_some_and(|v| v.index == at) =>
                {
                    untagged =
                        Some(Mismatch { value: at, kind: MismatchKind::Untagged(rule, name) });
                }
                Err(fault) if closest.is_none_or(|best| fault.value > best.value) => {
                    closest = Some(fault);
                }
                Err(Mismatch { value: at, .. }) if at == value.index => {
                    closest = closest.map(|best| match best.value == at {
                        true => fault(value, MismatchKind::Broken(rule, 0)),
                        false => best,
                    });
                }
                Err(_) => {}
            }
        }
        let plain =
            if types == 0 { MismatchKind::Broken(rule, 0) } else { MismatchKind::Type(types) };
        match fitting {
            0 => Err(closest.or(untagged).unwrap_or(fault(value, plain))),
            1 => Ok(()),
            _ => Err(fault(value, MismatchKind::Broken(rule, fitting))),
        }
    }
}

fn fault<'s>(value: JsonValue, kind: MismatchKind<'s>) -> Mismatch<'s> {
    Mismatch { value: value.index, kind }
}

/// Refuses a value that holds a rounded number. The caller found it equal to another as doubles,
/// and as decimals the two may differ.
fn refuse_rounded<'s>(value: JsonValue) -> Checked<'s> {
    let rounded = |value: &JsonValue| matches!(value.node(), Node::Number { rounded: true, .. });
    value
        .descendants()
        .find(rounded)
        .map_or(Ok(()), |number| Err(fault(number, MismatchKind::Rounded)))
}
