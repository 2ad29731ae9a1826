//! Reads out the state as it was at one moment, a little at a time, while calls go on changing it.
//!
//! The cells are copied at once. The store is walked in place: the walk skips what has been written since
//! it began, and the store saves what it is about to lose in a [`Backlog`]. So a snapshot costs neither a
//! pause nor a second store.

use std::rc::Rc;

use crate::state::{Change, State};
use crate::store::{AreaCursor, Backlog, WalkStep};

/// Hands out changes which, applied in order to an empty state, give the state that it began with.
pub(crate) struct Walk {
    /// The areas that are left, the current one last.
    areas: Vec<AreaWalk>,
    backlog: Rc<Backlog>,
    /// A boot reads only the log after its snapshot, and so would miss the first parts of such an import.
    began_within_an_import: bool,
}

/// A snapshot was given up because its backlog overflowed, or because it began within an import.
#[derive(Debug, thiserror::Error)]
#[error("the store changed faster than it could be read")]
pub struct Overtaken;

struct AreaWalk {
    pattern: Rc<str>,
    cursor: AreaCursor,
}

impl Walk {
    /// Hands out all but the objects and their history. The walk fails if its backlog ever holds more
    /// than `backlog_bytes`.
    pub(crate) fn begin(
        state: &mut State,
        backlog_bytes: usize,
        out: &mut dyn FnMut(Change),
    ) -> Self {
        state.outline(out);
        let backlog = Rc::new(Backlog::new(backlog_bytes));
        let mut areas = Vec::new();
        for (pattern, contents) in &mut state.areas {
            let mut out = |item| out(Change::AreaItem { area: pattern.to_string(), item });
            let cursor = Rc::make_mut(contents).begin_walk(pattern, &backlog, &mut out);
            areas.push(AreaWalk { pattern: pattern.clone(), cursor });
        }
        Self { areas, backlog, began_within_an_import: !state.imports.is_empty() }
    }

    /// Hands out at most one change, and says whether there may be more.
    pub(crate) fn step(
        &mut self,
        state: &State,
        out: &mut dyn FnMut(Change),
    ) -> Result<bool, Overtaken> {
        if self.backlog.has_overflowed() || self.began_within_an_import {
            return Err(Overtaken);
        }
        // The backlog goes first. It has a changed write as it was, and the first copy of a write counts.
        if let Some(saved) = self.backlog.take() {
            out(Change::AreaItem { area: saved.area.to_string(), item: saved.item });
            return Ok(true);
        }
        let Some(AreaWalk { pattern, cursor }) = self.areas.last_mut() else { return Ok(false) };
        match state.areas[&*pattern].walk(cursor) {
            WalkStep::Item(item) => out(Change::AreaItem { area: pattern.to_string(), item }),
            WalkStep::Skipped => {}
            WalkStep::End => _ = self.areas.pop(),
        }
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use anchorite_labels::SchemeSpec;
    use anchorite_wire::fixed::{Hex, hash};
    use anchorite_wire::keys::{PublicKey, Secret};
    use anchorite_wire::owner::{Status, Terms, Tokens, Usage, Warning};
    use anchorite_wire::person::Person;

    use super::*;
    use crate::state::{CommittedWrite, Keep, Undo};

    const AREAS: [&str; 2] = ["a*", "b*"];

    fn begun(quota: usize) -> State {
        let mut state = State::default();
        state.apply(&Change::Scheme(SchemeSpec::preset("default").unwrap())).unwrap();
        for area in AREAS {
            state
                .apply(&Change::Area { pattern: area.into(), label: "RESTRICTED".into(), quota })
                .unwrap();
        }
        state
    }

    /// Applies a change that `seed` and `turn` choose, unless it names something that does not exist.
    fn change_at_random(state: &mut State, seed: u32, turn: u32) {
        let dice = hash(&[&anchorite_wire::encode(&[seed, turn])]).0;
        let area = AREAS[usize::from(dice[1] % 2)].to_owned();
        let collection = format!("c{}", dice[2] % 3);
        let key = format!("k{}", dice[3] % 8);
        let cell = Hex([dice[4] % 4; 8]);
        let call = dice[5].into();
        let label =
            ["INTERNAL", "CONFIDENTIAL", "INTERNAL//NOFORN"][usize::from(dice[6] % 3)].to_owned();
        let change = match dice[0] % 32 {
            0..3 => Change::Create { area, collection },
            3 => Change::Drop { area, collection },
            4..7 => {
                let history = &state.areas[&*area].history;
                let latest = history.call_before(cell, u64::MAX).unwrap_or(0);
                let latest = history.writes_of(cell, latest).next();
                Change::Undo { version: latest.map_or(0, |past| past.version), area }
            }
            7 if !state.cells.contains_key(&cell) => {
                let clearance = Some("SCI".into());
                let terms = Terms { name: key, clearance, label: Some(label), ..Terms::default() };
                Change::Cell { cell, key: cell, secret: Secret(Hex(dice)), terms }
            }
            8 => Change::Raise { cell, label, cause: key },
            9 => Change::Usage { cell, used: Usage { calls: call, ..Usage::default() } },
            10 => Change::SpentKey { cell, key: Hex([dice[7]; 16]), call },
            11 => Change::Blind { area, label, bytes: 1 },
            12 => Change::Status { cell, status: Status::Paused },
            13 => Change::Sending { intent: cell },
            14 => Change::Tokens { cell, tokens: Tokens { budget: call, used: 1 } },
            15 => Change::Warned { cell, warning: Warning { source: key, call, rule: collection } },
            16 if dice[7] < 128 => {
                let person = Person { name: key, roles: [collection].into(), signed_in: call };
                Change::Person { cell, person }
            }
            16 => Change::Maker { cell, key: PublicKey(Hex(dice)) },
            17 if dice[7] < 64 => Change::SettleHistory { area },
            17 => Change::ForgetKey { cell },
            18..26 => {
                let keeps =
                    [Keep::FirstOverwrite, Keep::RestOfCall, Keep::Forgettable, Keep::Forgettable];
                let keep = keeps.get(usize::from(dice[7] % 5)).copied();
                let value = (dice[8] > 40).then(|| vec![dice[9]; dice[10].into()].into());
                let other = CommittedWrite {
                    collection: collection.clone(),
                    key: format!("n{}", dice[11] % 16),
                    value: None,
                    keep,
                };
                let writes = vec![CommittedWrite { collection, key, value, keep }, other];
                Change::Commit { area, cell, call: turn.into(), call_writes: 2, writes }
            }
            _ => {
                let by = Undo::By { cell, call };
                let undo = [Undo::Never, Undo::Purge, by, by, by][usize::from(dice[7] % 5)];
                let value = (dice[8] > 40).then(|| vec![dice[9]; dice[10].into()].into());
                Change::Write { area, collection, key, value, undo }
            }
        };
        _ = state.apply(&change);
    }

    /// Everything but the areas, without relying on the outline.
    fn rest(state: &State) -> String {
        let mut cells = Vec::from_iter(state.cells.iter());
        cells.sort_by_key(|(_, cell)| cell.grant.order);
        let cells = cells.into_iter().map(|(&id, cell)| {
            let labels = (cell.label, cell.clearance, &cell.causes, &cell.warnings, cell.maker);
            (cell.view(id), labels, &cell.person, &cell.idempotency, cell.grant.secret.0)
        });
        format!("{:?}", (Vec::from_iter(cells), &state.keys, &state.unsettled))
    }

    #[test]
    fn a_walk_gives_the_state_that_it_began_with_whatever_changes_meanwhile() {
        for seed in 0..200 {
            let mut state = begun(8 << 10);
            let mut turns = 0..;
            turns.by_ref().take(300).for_each(|turn| change_at_random(&mut state, seed, turn));
            let before = state.clone();
            let mut loaded = State::default();
            let mut load =
                |change: Change| loaded.replay(&anchorite_wire::encode(&change)).unwrap();
            let mut walk = Walk::begin(&mut state, 1 << 20, &mut load);
            while walk.step(&state, &mut load).unwrap() {
                turns
                    .by_ref()
                    .take(seed as usize % 4)
                    .for_each(|turn| change_at_random(&mut state, seed, turn));
            }
            assert!(loaded.areas == before.areas, "seed {seed}");
            assert_eq!(rest(&loaded), rest(&before), "seed {seed}");
        }
    }

    #[test]
    fn a_walk_is_given_up_rather_than_hold_more_than_its_share() {
        let mut state = begun(64 << 20);
        let area = || "a*".to_owned();
        let collection = || "c".to_owned();
        state.apply(&Change::Create { area: area(), collection: collection() }).unwrap();
        for key in 0..3 {
            let write = Change::Write {
                area: area(),
                collection: collection(),
                key: key.to_string(),
                value: Some(vec![0; 1 << 20].into()),
                undo: Undo::Never,
            };
            state.apply(&write).unwrap();
        }
        let mut walk = Walk::begin(&mut state, 3 << 20, &mut drop);
        state.apply(&Change::Drop { area: area(), collection: collection() }).unwrap();
        assert!(walk.step(&state, &mut drop).is_err());
    }
}
