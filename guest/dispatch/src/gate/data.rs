//! A principal's own access to the store.

use anchorite_audit::record::{Event, Rule};
use anchorite_labels::{About, Label};
use anchorite_wire::effect::Op;
use anchorite_wire::fields;
use anchorite_wire::limits::{KEY_BYTES, PAYLOAD_BYTES};
use anchorite_wire::owner::Reply;
use anchorite_wire::policy::Right;
use anchorite_wire::text::clip;
use serde_bytes::ByteBuf;

use super::Gate;
use super::objects::{check_key, find_area};
use super::reads::list_start;
use super::rights::require;
use super::room::full;
use crate::refusal::Refusal;
use crate::rules::{AdmittedPrincipal, Area, Rules};
use crate::state::{Change, Undo};
use crate::store::PAGE;

/// The refusal of a principal's request, with the label for its record.
///
/// A record that an auditor may not see keeps them from matching effects. This one names only the
/// principal and the rule, so it has the lowest label unless the rule itself tells of stored data.
pub(super) struct LabelledRefusal {
    pub(super) refusal: Refusal,
    pub(super) label: Box<Label>,
}

impl LabelledRefusal {
    fn full(area: &Area) -> Self {
        Self { refusal: full(area), label: area.label.into() }
    }
}

impl From<Refusal> for LabelledRefusal {
    fn from(refusal: Refusal) -> Self {
        Self { refusal, label: Label::BOTTOM.into() }
    }
}

impl Gate {
    /// Writes an object at once and with no undo. It makes the collection if that is a missing member of
    /// a family.
    pub(super) fn put(
        &mut self,
        by: &AdmittedPrincipal,
        collection: String,
        key: String,
        value: ByteBuf,
    ) -> Result<Reply, LabelledRefusal> {
        let rules = self.rules.clone();
        let area = cleared_area(&rules, by, &collection)?;
        check_object(area, &key, &value)?;
        let contents = self.contents(area);
        let exists = contents.has(&collection);
        if !contents.fits([(&*collection, &*key, Some(&**value))])
            || !(exists || contents.fits_a_collection())
        {
            return Err(LabelledRefusal::full(area));
        }
        self.log_data(by, area, Op::Overwrite, &collection, &key);
        let area = area.pattern.clone();
        let create = (!exists)
            .then(|| Change::Create { area: area.clone(), collection: collection.clone() });
        let write = Change::Write { area, collection, key, value: Some(value), undo: Undo::Never };
        self.change_store(None, create.into_iter().chain([write]).collect());
        Ok(Reply::Done)
    }

    pub(super) fn get(
        &mut self,
        by: &AdmittedPrincipal,
        collection: String,
        key: String,
    ) -> Result<Reply, Refusal> {
        let rules = self.rules.clone();
        let area = cleared_area(&rules, by, &collection)?;
        check_key(&key)?;
        self.log_data(by, area, Op::Get, &collection, &key);
        Ok(Reply::Value(
            self.contents(area).get(&collection, &key).map(|value| value.to_vec().into()),
        ))
    }

    /// What the cell first overwrote under this key, whether or not a rollback could put it back.
    pub(super) fn get_overwritten(
        &mut self,
        by: &AdmittedPrincipal,
        cell: &str,
        collection: &str,
        key: &str,
    ) -> Result<Reply, Refusal> {
        let rules = self.rules.clone();
        let cell = self.find_cell(by, cell)?;
        let area = cleared_area(&rules, by, collection)?;
        check_key(key)?;
        self.log_data(by, area, Op::Get, collection, key);
        let first = self.contents(area).history.earliest_overwrite(cell, collection, key);
        Ok(Reply::Value(
            first.and_then(|write| write.previous.as_ref()).map(|it| it.to_vec().into()),
        ))
    }

    /// Accepts what cells have overwritten so far, so that its undo may make room for more.
    pub(super) fn settle_area(
        &mut self,
        by: &AdmittedPrincipal,
        collection: &str,
    ) -> Result<Reply, Refusal> {
        let rules = self.rules.clone();
        let area = cleared_area(&rules, by, collection)?;
        self.change(Change::SettleHistory { area: area.pattern.clone() });
        let event = Event::Settle { by: by.name.clone(), collection: area.pattern.clone() };
        self.log(rules.scheme.banner(area.label), event);
        Ok(Reply::Done)
    }

    /// One page of the keys that sort after `after`.
    pub(super) fn list(
        &mut self,
        by: &AdmittedPrincipal,
        collection: String,
        after: &str,
    ) -> Result<Reply, Refusal> {
        let rules = self.rules.clone();
        let area = cleared_area(&rules, by, &collection)?;
        self.log_data(by, area, Op::List, &collection, "");
        let objects = self.contents(area).objects(&collection, &list_start(after), 0);
        Ok(Reply::Keys(objects.take(PAGE).map(|(key, _)| key.into()).collect()))
    }

    /// One page of the objects that were written after the version `since`. The client makes a consistent
    /// view of such pages, so the guest keeps nothing for an export.
    pub(super) fn export(
        &mut self,
        by: &AdmittedPrincipal,
        collection: &str,
        from: &str,
        since: u64,
    ) -> Result<Reply, Refusal> {
        let rules = self.rules.clone();
        let area = cleared_area(&rules, by, collection)?;
        self.log_data(by, area, Op::Scan, collection, clip(from, KEY_BYTES));
        let contents = self.contents(area);
        let (page, _) = fields::page(contents.objects(collection, from, since));
        Ok(Reply::Objects { version: contents.version(collection), page: page.into() })
    }

    /// Deletes an object, or with no key all of them, together with their history. A member of a family then
    /// goes too.
    pub(super) fn erase(
        &mut self,
        by: &AdmittedPrincipal,
        collection: String,
        key: Option<String>,
    ) -> Result<Reply, Refusal> {
        let rules = self.rules.clone();
        let area = cleared_area(&rules, by, &collection)?;
        key.as_deref().map_or(Ok(()), check_key)?;
        let op = if key.is_some() { Op::Erase } else { Op::Drop };
        self.log_data(by, area, op, &collection, key.as_deref().unwrap_or_default());
        let before = self.contents(area).version(&collection).objects;
        if self.contents(area).has(&collection) {
            let pattern = area.pattern.clone();
            let collection = collection.clone();
            let changes = match key {
                Some(key) => {
                    let undo = Undo::Purge;
                    vec![Change::Write { area: pattern, collection, key, value: None, undo }]
                }
                None if area.is_family() => vec![Change::Drop { area: pattern, collection }],
                None => emptying(area, &collection),
            };
            self.change_store(None, changes);
        }
        Ok(Reply::Erased(before - self.contents(area).version(&collection).objects))
    }

    /// Gives lower cells their allowances for blind writes again. That tells them that the area is
    /// within its quota, so it is for a declassifier to do.
    pub(super) fn renew(
        &mut self,
        by: &AdmittedPrincipal,
        collection: &str,
    ) -> Result<Reply, LabelledRefusal> {
        let rules = self.rules.clone();
        let area = cleared_area(&rules, by, collection)?;
        require(by, Right::Declassify)?;
        if !self.contents(area).is_within_quota() {
            return Err(LabelledRefusal::full(area));
        }
        self.change(Change::Renew { area: area.pattern.clone() });
        let event = Event::Renew { by: by.name.clone(), collection: collection.into() };
        self.log(rules.scheme.banner(area.label), event);
        Ok(Reply::Done)
    }

    fn log_data(
        &mut self,
        by: &AdmittedPrincipal,
        area: &Area,
        op: Op,
        collection: &str,
        key: &str,
    ) {
        let event =
            Event::Data { by: by.name.clone(), op, collection: collection.into(), key: key.into() };
        let label = if op == Op::Scan { area.label } else { area.label_of(key) };
        self.log(self.rules.scheme.banner(label), event);
    }
}

/// The changes that leave the collection empty and with no history, whether or not it exists.
pub(super) fn emptying(area: &Area, collection: &str) -> Vec<Change> {
    vec![
        Change::Drop { area: area.pattern.clone(), collection: collection.into() },
        Change::Create { area: area.pattern.clone(), collection: collection.into() },
    ]
}

pub(super) fn check_object(area: &Area, key: &str, value: &[u8]) -> Result<(), Refusal> {
    check_key(key)?;
    if let Some(Err(problem)) = area.subject_of(key) {
        let message =
            format!("each key of \"{}\" is a subject's ID, or starts with ID/", area.pattern);
        return Err(Refusal::new(Rule::Arguments, message).because(problem.to_string()));
    }
    if value.len() > PAYLOAD_BYTES {
        return Err(Refusal::new(
            Rule::Limit,
            format!("a value has at most {PAYLOAD_BYTES} bytes"),
        ));
    }
    Ok(())
}

/// The area of `collection`, if the principal is cleared for it.
pub(super) fn cleared_area<'a>(
    rules: &'a Rules,
    by: &AdmittedPrincipal,
    collection: &str,
) -> Result<&'a Area, Refusal> {
    let area = find_area(rules, collection)?;
    if by.clearance.dominates(area.label) {
        return Ok(area);
    }
    let [clearance, label] =
        [by.clearance, area.label].map(|label| rules.scheme.banner(label.with(About::Nobody)));
    let message = format!(
        "principal \"{}\" is cleared for {clearance}, and \"{collection}\" is {label}",
        by.name
    );
    Err(Refusal::new(Rule::ReadUp, message))
}
