//! Holds each call's arguments against its cell's grants and plan, and against the project's fixed lists.
//!
//! The gate judges the very bytes that the tool then gets. A call that fits none of its tool's grants waits
//! for a person as a whole, before the tool runs.

use std::rc::Rc;

use anchorite_audit::record::{Basis, Event, Rule};
use anchorite_screen::Action;
use anchorite_wire::effect::{Answer, Effect, Op};
use anchorite_wire::owner::{Bindings, Otherwise};
use anchorite_wire::text::clip;
use serde_json::{Map, Value};

use super::{CallId, Gate, Ruling, Started};
use crate::compose::ComposedModelRequest;
use crate::grant::Grant;
use crate::refusal::{HELP, Refusal};
use crate::rules::{AdmittedLists, Tool};
use crate::state::{Cell, Change};

/// Longer arguments than this are drawn from no fixed list.
pub(crate) const FIXED_ARGUMENTS_BYTES: usize = 16 << 10;

/// How much of a tool's fixed lists a refusal shows.
const LISTS_SHOWN_BYTES: usize = 2048;
/// The most that the length of a call's arguments, times the number of its tool's grants, may come to.
const JUDGED_BYTES: usize = 4 << 20;

/// How a call's arguments stand to its cell's grants and plan.
#[derive(Clone, Default)]
pub(super) enum Fit {
    /// Neither names its tool.
    #[default]
    Unlimited,
    Within(Basis),
    /// They fit none, for this reason.
    Outside(Rc<str>),
    /// They fit none, and a person has approved them.
    Approved,
}

/// What a call's arguments entitle it to.
#[derive(Clone, Default)]
pub(super) struct Standing {
    pub(super) fit: Fit,
    /// What `fit` becomes if it is outside, and a person approves the call.
    pub(super) once_approved: Fit,
    /// Whether a grant pins them to the cell's bindings, so that the call may send out its subject's data.
    pub(super) is_pinned: bool,
}

impl Standing {
    /// Whether the arguments were drawn from fixed lists, so that the call may write down.
    pub(super) fn is_fixed(&self) -> bool {
        matches!(self.fit, Fit::Within(Basis::FixedLists))
    }
}

impl Gate {
    /// Rules on the call as a whole, before its tool first runs. `arguments` are those that it was opened
    /// with. If they are drawn from fixed lists, they are spelt anew, so that their spelling says nothing.
    ///
    /// The ruling is an empty answer, or else to wait. Without this step, a call that fits no grant can have
    /// no effect.
    pub fn begin(&mut self, call: &Started, arguments: &mut Vec<u8>) -> Result<Ruling, Refusal> {
        let id = call.id;
        self.hold_arguments(id, arguments);
        if let Fit::Outside(_) = self.calls[&id].standing.fit {
            self.check_may_ask(id)?;
            // A remote tool's one effect shows the approver the same arguments.
            if !self.is_remote(id) {
                let start = Effect::new(Op::Start, &self.calls[&id].tool);
                return self.request(call, Effect { payload: arguments.clone(), ..start });
            }
        } else if let Some(respelt) = self.draw_from_fixed_lists(call, arguments) {
            *arguments = respelt;
            self.call_mut(id).standing.fit = Fit::Within(Basis::FixedLists);
        }
        let call = &self.calls[&id];
        if let Fit::Within(basis) = call.standing.fit {
            let (cell, tool) = (call.cell, call.tool.to_string());
            self.log_for(cell, Event::Granted { cell, call: call.number, tool, basis });
        }
        Ok(Ruling::Answer(Answer::Done(Vec::new())))
    }

    /// The bindings that the call's tool may read. A call that writes down gets none.
    pub fn bindings(&self, call: &Started) -> &Bindings {
        const NONE: &Bindings = &Bindings::new();
        let (call, cell) = self.running(call.id);
        if call.standing.is_fixed() { NONE } else { &cell.scope.bindings }
    }

    /// The bindings that go with a request of this call to a destination.
    pub(super) fn bindings_to_send(&self, id: CallId, destination: &str) -> Bindings {
        let (call, cell) = self.running(id);
        let upstream =
            self.rules.destinations[destination].upstream().filter(|_| !call.standing.is_fixed());
        let mut bindings = cell.scope.bindings.clone();
        bindings.retain(|name, _| upstream.is_some_and(|it| it.bindings.contains(name)));
        bindings
    }

    /// Has the refusal of a write down say which arguments would have let it through, if any would.
    pub(super) fn point_to_fixed_lists(&self, id: CallId, mut refusal: Refusal) -> Refusal {
        let tool = self.calls[&id].own_tool().map(|tool| &self.rules.tools[tool]);
        let Some(AdmittedLists { lists, calls, .. }) = tool.and_then(|it| it.fixed_lists.as_ref())
        else {
            return refusal;
        };
        refusal.message.truncate(refusal.message.find(HELP).unwrap_or(refusal.message.len()));
        let lists = serde_json::to_string(lists).unwrap_or_default();
        let lists = clip(&lists, LISTS_SHOWN_BYTES);
        refusal.help(format!(
            "a cell may make {calls} such calls, with just these arguments and values: {lists}"
        ))
    }

    /// Judges the arguments of a call that is being opened.
    pub(super) fn standing_of(&self, cell: &Cell, tool: &str, arguments: &[u8]) -> Standing {
        let grants = cell.scope.grants.get(tool);
        let plan = cell.plan.as_ref().and_then(|plan| plan.get(tool));
        let needs_judging = grants.or(plan).is_some() && !cell.status.has_ended();
        let Some(tool) = self.rules.tool(tool).filter(|_| needs_judging) else {
            return Standing::default();
        };
        let arguments = str::from_utf8(arguments).unwrap_or_default();
        let judge = |texts: &Vec<String>| judge(texts, tool, &cell.scope.bindings, arguments);
        let granted = grants.map(judge);
        // A call that breaks only the plan gets no more from a person than the plan could have given it.
        let once_approved = match granted.as_ref().map(|it| &it.place) {
            Some(Err(_)) => Fit::Approved,
            Some(&Ok(place)) => Fit::Within(Basis::Grant(place)),
            None => Fit::Within(Basis::Plan),
        };
        let is_pinned = granted.as_ref().is_some_and(|it| it.is_pinned);
        let outside = |what, why| Fit::Outside(format!("it is outside {what}: {why}").into());
        let fit = match (granted.map(|it| it.place), plan.map(|it| judge(it).place)) {
            (Some(Err(why)), _) => outside("the cell's grant", why),
            (_, Some(Err(why))) => outside("the cell's plan", why),
            (Some(Ok(place)), _) => Fit::Within(Basis::Grant(place)),
            (None, _) => Fit::Within(Basis::Plan),
        };
        Standing { fit, once_approved, is_pinned }
    }

    /// Judges a remote tool's arguments again if screening has changed them, since it gets the new ones.
    pub(super) fn judge_redacted(&mut self, id: CallId, effect: &Effect) -> Result<(), Refusal> {
        let (call, cell) = self.running(id);
        if !self.is_remote(id) || call.draft.findings.iter().all(|it| it.action != Action::Redact) {
            return Ok(());
        }
        // A request to a model can begin with headers, which are no arguments.
        let is_model = self.rules.tool(&call.tool).is_some_and(|tool| self.rules.is_model(tool));
        let composed = is_model.then(|| ComposedModelRequest::parse(&effect.payload)).flatten();
        let arguments = composed.map_or(&effect.payload[..], |request| request.body);
        let anew = self.standing_of(cell, &call.tool, arguments);
        let standing = &mut self.call_mut(id).standing;
        standing.is_pinned &= anew.is_pinned;
        if let Fit::Outside(_) = anew.fit {
            standing.fit = anew.fit;
            self.check_may_ask(id)?;
        }
        self.check_outbound(id, effect)
    }

    /// Refuses the effects of a local call that is outside its grants, until a person has approved it.
    pub(super) fn check_begun(&self, id: CallId, effect: &Effect) -> Result<(), Refusal> {
        match &self.calls[&id].standing.fit {
            Fit::Outside(why) if effect.op != Op::Start && !self.is_remote(id) => {
                Err(self.outside_grant(id, why))
            }
            _ => Ok(()),
        }
    }

    /// Refuses a call that is outside its grants, if its cell is not to ask a person about such calls.
    fn check_may_ask(&self, id: CallId) -> Result<(), Refusal> {
        let (call, cell) = self.running(id);
        match (&call.standing.fit, cell.scope.otherwise) {
            (Fit::Outside(why), Otherwise::Refuse) => Err(self.outside_grant(id, why)),
            _ => Ok(()),
        }
    }

    fn outside_grant(&self, id: CallId, why: &str) -> Refusal {
        let (call, cell) = self.running(id);
        let message =
            format!("cell \"{}\" may not make this call of {}", cell.terms().name, call.tool);
        Refusal::new(Rule::Grant, message).because(why)
    }

    /// The arguments as the lists spell them, if the call would write down and the lists let it. That uses
    /// one of the cell's such calls.
    fn draw_from_fixed_lists(&mut self, call: &Started, arguments: &[u8]) -> Option<Vec<u8>> {
        let tool = &self.rules.tools[call.tool()];
        let AdmittedLists { destination, lists, calls } = tool.fixed_lists.as_ref()?;
        let (call_state, cell) = self.running(call.id);
        let (accepts, _) = self.labels_of_destination(call.id, destination).ok()?;
        let used = cell.total(&tool.manifest.name, destination);
        if accepts.dominates(cell.label)
            || used >= *calls
            || arguments.len() > FIXED_ARGUMENTS_BYTES
        {
            return None;
        }
        let given: Map<String, Value> = serde_json::from_slice(arguments).ok()?;
        let draw = |(member, list): (&String, &Vec<Value>)| {
            let value = list.iter().find(|value| given.get(member) == Some(value))?;
            Some((member.clone(), value.clone()))
        };
        let drawn: Map<_, _> = lists.iter().map(draw).collect::<Option<_>>()?;
        if drawn.len() != given.len() {
            return None;
        }
        self.change(Change::CellTotal {
            cell: call_state.cell,
            tool: tool.manifest.name.clone(),
            target: destination.clone(),
            total: used + 1,
        });
        Some(Value::Object(drawn).to_string().into())
    }
}

/// How arguments stand to one tool's grants.
struct Judgement {
    /// The place of the grant that they fit, or what they break in the first.
    place: Result<u32, String>,
    is_pinned: bool,
}

fn judge(texts: &[String], tool: &Tool, bindings: &Bindings, arguments: &str) -> Judgement {
    if texts.len() * arguments.len() > JUDGED_BYTES {
        let why = format!("its arguments are too long to hold against {} grants", texts.len());
        return Judgement { place: Err(why), is_pinned: false };
    }
    let mut fitting = None;
    let mut fault = None;
    let mut fits_some_pins = false;
    for (place, text) in (0..).zip(texts) {
        // A later image's tool can lack a member that the grant names.
        let grant = Grant::new(text, tool.members.as_ref(), bindings).map_err(|it| it.to_string());
        let checked = grant.and_then(|grant| {
            let checked = grant.check(arguments).map_err(|violation| violation.to_string());
            fits_some_pins |= checked.is_err() && grant.pins(arguments);
            checked.map(|()| !grant.pinned().is_empty())
        });
        match checked {
            Ok(true) => return Judgement { place: Ok(place), is_pinned: true },
            Ok(false) => fitting = fitting.or(Some(place)),
            Err(why) => fault = fault.or(Some(why)),
        }
    }
    // One grant's pins do not combine with another's leave to go ahead.
    let is_pinned = fitting.is_none() && fits_some_pins;
    Judgement { place: fitting.ok_or(fault.unwrap_or_default()), is_pinned }
}
