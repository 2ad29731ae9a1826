//! Judges each move against the properties that the gate must keep.
//!
//! The monitor works out what the state should be from the audit records and the tool's answers alone,
//! so it shares no logic with the gate.

use anchorite_audit::record::{End, Event, Rule, Verdict};
use anchorite_wire::effect::{Answer, Capability, Effect, Op};

use super::driver::{CELL, Driver, NOTHING, RemoteCall};
use super::state::{AbstractState, Expected};
use super::world::{
    self, COLLECTIONS, Clearance, HELPER, MONEY, PerCollection, SmallWorld, ToolMove,
};
use crate::gate::Entry;
use crate::state::State;

/// A property that the gate broke.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum BrokenProperty {
    #[error("an undeclared effect was admitted")]
    Undeclared,
    #[error("an irreversible effect went ahead unapproved")]
    Unapproved,
    #[error("data flowed down")]
    WriteDown,
    #[error("a cell learned what it is not cleared for")]
    ReadUp,
    #[error("a payment passed the budget")]
    OverBudget,
    #[error("an effect was carried out and not logged, or logged and not carried out")]
    LogDiffers,
    #[error("the state is not what the logged effects make it")]
    StateDiffers,
    #[error("a new boot would not come to the same state")]
    ReplayDiffers,
}

/// A gate, and what its state should be.
#[derive(Clone)]
pub(super) struct Monitor {
    pub driver: Driver,
    expected: Expected,
}

/// What the gate logged for one move.
#[derive(Default)]
pub(super) struct Logged {
    admitted: Vec<Op>,
    /// Whether the gate refused something because a counter had reached its limit.
    #[cfg_attr(not(test), allow(dead_code, reason = "the test of the abstraction reads it"))]
    pub reached_a_limit: bool,
}

impl Monitor {
    pub(super) fn new(world: &SmallWorld, clearance: Clearance) -> Self {
        let expected = Expected {
            present: Default::default(),
            staged: Default::default(),
            paid: 0,
            clearance,
            knows_a_secret: false,
        };
        Self { driver: Driver::new(world, clearance), expected }
    }

    pub(super) fn state(&self) -> AbstractState {
        let label = self.driver.state().cells[&CELL].label;
        AbstractState { expected: self.expected, label, staged: self.driver.staged() }
    }

    /// Plays one move, and checks every property.
    pub(super) fn play(
        &mut self,
        world: &SmallWorld,
        next_move: &ToolMove,
    ) -> Result<Logged, BrokenProperty> {
        let before = self.driver.state().clone();
        let knew_a_secret = self.expected.knows_a_secret;
        let carried_out = self.carry_out(world, next_move)?;

        let mut replayed = before.clone();
        let logged = self.follow_log(&mut replayed)?;
        if logged.admitted != carried_out {
            return Err(BrokenProperty::LogDiffers);
        }
        let after = self.driver.state();
        if knew_a_secret && changes_a_low_collection(&before, after) && carried_out != [Op::Release]
        {
            return Err(BrokenProperty::WriteDown);
        }
        let cell = &after.cells[&CELL];
        if present(after) != self.expected.present || cell.used.money != self.expected.paid {
            return Err(BrokenProperty::StateDiffers);
        }
        let replayed_cell = &replayed.cells[&CELL];
        if replayed.areas != after.areas
            || replayed_cell.label != cell.label
            || replayed_cell.used != cell.used
        {
            return Err(BrokenProperty::ReplayDiffers);
        }
        if !matches!(next_move, ToolMove::Ask { .. }) {
            self.expected.staged = Default::default();
        }
        Ok(logged)
    }

    /// Plays the move, judges each effect that the gate let through, and returns their operations.
    fn carry_out(
        &mut self,
        world: &SmallWorld,
        next_move: &ToolMove,
    ) -> Result<Vec<Op>, BrokenProperty> {
        let &ToolMove::Ask { ref effect, approve } = next_move else {
            self.driver.next_call(matches!(next_move, ToolMove::Succeed));
            return Ok(Vec::new());
        };
        if effect.op == Op::Invoke && effect.target != HELPER {
            return match self.driver.call_remote(effect, approve) {
                RemoteCall::Refused => Ok(Vec::new()),
                RemoteCall::Started => Ok(vec![Op::Invoke]),
                RemoteCall::Sent => {
                    self.judge(&world::effect(Op::Fetch, &effect.target), approve, &NOTHING)?;
                    Ok(vec![Op::Invoke, Op::Fetch])
                }
            };
        }
        // A real tool's call would end at a refusal. This one goes on, which covers more.
        let Ok(answer) = self.driver.ask(effect, approve) else { return Ok(Vec::new()) };
        if !world.declares(effect) {
            return Err(BrokenProperty::Undeclared);
        }
        self.judge(effect, approve, &answer)?;
        Ok(vec![effect.op])
    }

    /// Judges an effect that went through, and notes what the tool learned from its answer.
    fn judge(
        &mut self,
        effect: &Effect,
        approved: bool,
        answer: &Answer,
    ) -> Result<(), BrokenProperty> {
        let expected = &mut self.expected;
        let capability = effect.op.capability();
        let is_outbound = matches!(effect.op, Op::Fetch | Op::Publish | Op::Pay);
        if !(approved || capability.is_reversible()) {
            return Err(BrokenProperty::Unapproved);
        } else if is_outbound && expected.knows_a_secret && !world::accepts_secrets(&effect.target)
        {
            return Err(BrokenProperty::WriteDown);
        } else if expected.paid + effect.amount > MONEY {
            return Err(BrokenProperty::OverBudget);
        }
        // A write that is always answered alike reveals nothing. Any other answer may reveal its target.
        let reveals_target = is_outbound
            || matches!(capability, Capability::Read | Capability::MutateSchema)
            || *answer != NOTHING;
        expected.knows_a_secret |= reveals_target && world::returns_secrets(&effect.target);
        if expected.knows_a_secret && expected.clearance == Clearance::Low {
            return Err(BrokenProperty::ReadUp);
        }
        Ok(())
    }

    /// Applies the new audit records to what is expected, and the new changes to `replayed`.
    fn follow_log(&mut self, replayed: &mut State) -> Result<Logged, BrokenProperty> {
        let mut logged = Logged::default();
        for entry in self.driver.take_log() {
            match entry {
                Entry::Record(record) => {
                    follow_event(record.event, &mut self.expected, &mut logged)
                }
                Entry::Change(change) => {
                    replayed.apply(&change).map_err(|_| BrokenProperty::ReplayDiffers)?
                }
                Entry::Retention(_) => {}
            }
        }
        Ok(logged)
    }
}

fn follow_event(event: Event, expected: &mut Expected, logged: &mut Logged) {
    match event {
        Event::Effect {
            op, target, amount, verdict: Verdict::Admitted | Verdict::Staged, ..
        } => {
            logged.admitted.push(op);
            expected.paid += amount;
            let Some(index) = COLLECTIONS.iter().position(|it| it.name == target) else { return };
            match op {
                Op::Get | Op::List | Op::Scan => {}
                Op::Put | Op::Delete => expected.staged[index] = Some(op == Op::Put),
                _ => {
                    expected.present[index] = !matches!(op, Op::Erase | Op::Drop);
                    expected.staged[index] = None;
                }
            }
        }
        Event::Commit { .. } => {
            for (present, staged) in expected.present.iter_mut().zip(expected.staged) {
                *present = staged.unwrap_or(*present);
            }
        }
        Event::Effect { verdict: Verdict::Refused(Rule::Limit), .. }
        | Event::Call { end: End::Refused(Rule::Limit), .. } => logged.reached_a_limit = true,
        _ => {}
    }
}

/// It compares whole areas, so a change to a counter or to the undo history counts too.
fn changes_a_low_collection(before: &State, after: &State) -> bool {
    let mut low = COLLECTIONS.iter().filter(|it| !it.is_secret);
    low.any(|it| before.areas[it.area] != after.areas[it.area])
}

fn present(state: &State) -> PerCollection<bool> {
    COLLECTIONS.map(|it| {
        let contents = &state.areas[it.area];
        let is_in_a_family = it.name != it.area;
        if is_in_a_family {
            contents.has(it.name)
        } else {
            contents.get(it.name, world::KEY).is_some()
        }
    })
}
