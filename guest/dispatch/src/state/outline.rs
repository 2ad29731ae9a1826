//! The start of a snapshot: the changes that rebuild all the state but what the areas hold.
//!
//! The patterns here name every field, so a new one does not compile until snapshots deal with it.

use anchorite_labels::Scheme;
use anchorite_wire::fixed::Id;

use super::cell::{Cell, CellGrant};
use super::change::{Change, StoredCause};
use super::{DayTotal, KeptCall, State};

impl State {
    /// Hands out the changes that give an empty state this one's scheme, cells and empty areas.
    pub(crate) fn outline(&self, out: &mut dyn FnMut(Change)) {
        // Making the cells again also rebuilds the fields that are left out here.
        let Self {
            scheme,
            cells,
            keys: _,
            key_counts: _,
            areas,
            // No snapshot begins while there is one.
            imports: _,
            declared,
            unsettled,
            invoked,
            migration,
            moves,
            day_totals,
            erasures,
            cells_made: _,
        } = self;
        let Some(scheme) = scheme else { return };
        out(Change::Scheme(scheme.spec().clone()));
        out(Change::Migration(*migration));
        out(Change::Moves(moves.clone()));
        erasures.iter().for_each(|&erasures| out(Change::Erasures(erasures)));
        declared.iter().for_each(|patterns| out(Change::Declared(patterns.clone())));
        unsettled.iter().for_each(|&intent| out(Change::Sending { intent }));
        for (&(cell, call), open) in invoked {
            out(Change::Invoked { cell, call, open: Some(open.clone()) });
        }
        for ((tool, target), &DayTotal { day, total }) in day_totals {
            out(Change::DayTotal { tool: tool.clone(), target: target.clone(), day, total });
        }
        for (area, contents) in areas {
            let label = scheme.banner(contents.label);
            out(Change::Area { pattern: area.to_string(), label, quota: contents.quota });
            let (per, integrity) = (contents.per.clone(), contents.integrity);
            out(Change::Marks { area: area.to_string(), per, integrity });
            for (&label, &bytes) in &contents.blind {
                out(Change::Blind { area: area.to_string(), label: scheme.banner(label), bytes });
            }
        }
        let mut by_age = Vec::from_iter(cells);
        by_age.sort_by_key(|(_, cell)| cell.grant.order);
        for (&id, cell) in by_age {
            cell.outline(id, scheme, out);
        }
    }
}

impl Cell {
    fn outline(&self, cell: Id, scheme: &Scheme, out: &mut dyn FnMut(Change)) {
        // The terms give the clearance, and the banner gives the label.
        let Self {
            grant,
            maker,
            person,
            scope,
            distrust,
            plan,
            totals,
            clearance: _,
            label: _,
            banner,
            causes,
            used,
            tokens,
            warnings,
            status,
            idempotency,
            waiting,
            kept,
        } = self;
        let CellGrant { terms, key, secret, order: _ } = &**grant;
        let causes = causes.iter().map(|(label, cause)| StoredCause {
            label: scheme.banner(*label),
            cause: cause.to_string(),
        });
        out(Change::Cell { cell, key: *key, secret: secret.clone(), terms: terms.clone() });
        maker.iter().for_each(|&key| out(Change::Maker { cell, key }));
        person.iter().for_each(|it| out(Change::Person { cell, person: (**it).clone() }));
        out(Change::Scope { cell, scope: (**scope).clone() });
        distrust.iter().for_each(|it| out(Change::Distrust { cell, cause: it.to_string() }));
        plan.iter().for_each(|it| out(Change::Plan { cell, plan: (**it).clone() }));
        for ((tool, target), &total) in totals {
            out(Change::CellTotal { cell, tool: tool.clone(), target: target.clone(), total });
        }
        out(Change::CellLabel { cell, label: banner.to_string(), causes: causes.collect() });
        out(Change::Usage { cell, used: *used });
        out(Change::Tokens { cell, tokens: *tokens });
        warnings.iter().for_each(|it| out(Change::Warned { cell, warning: it.clone() }));
        out(Change::Status { cell, status: *status });
        for (key, call) in idempotency.iter() {
            out(Change::SpentKey { cell, key, call });
        }
        for &(intent, call) in waiting {
            out(Change::Waiting { cell, intent, call: Some(call) });
        }
        for KeptCall { facts, arguments, stage, is_collected } in kept {
            let (handle, facts) = (facts.handle, Box::new((**facts).clone()));
            let arguments = arguments.as_deref().map(Into::into);
            out(Change::Keep { cell, facts, arguments, stage: (**stage).clone() });
            if *is_collected {
                out(Change::Collected { cell, handle });
            }
        }
    }
}
