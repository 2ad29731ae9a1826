//! Has each request composed and screened, and keeps what screening finds for the log and for approvers.

use anchorite_audit::record::Event;
use anchorite_screen::Finding;
use anchorite_wire::dialect::Dialect;
use anchorite_wire::effect::{Effect, Op};
use anchorite_wire::owner::{Notes, Warning};
use anchorite_wire::policy::{Service, Upstream};

use super::permission::Wait;
use super::{CallId, CallState, Gate, Started};
use crate::compose::{Composer, Draft};
use crate::refusal::Refusal;
use crate::rules::{Rules, Server};
use crate::state::Change;

impl Gate {
    /// Turns the payload of a checked effect into the exact request that would be sent, and screens that.
    pub(super) fn compose(&mut self, id: CallId, effect: &mut Effect) -> Result<(), Refusal> {
        let Some(Server { route, screen }) = server(&self.rules, effect) else { return Ok(()) };
        let (call, cell) = self.running(id);
        let mut draft = Draft::default();
        let tokens_left = cell.tokens.left();
        let model_route = call.model_route.as_deref();
        let composed = Composer {
            route,
            screen,
            tokens_left,
            streams: call.streams,
            model_route,
            draft: &mut draft,
        }
        .compose(effect)
        .map_err(|Refusal { rule, message }| {
            let what = format!("{} may not send this to \"{}\"", call.tool, effect.target);
            Refusal::new(rule, what).because(message)
        });
        self.log_findings(id, &effect.target, false, draft.findings.clone());
        self.call_mut(id).draft = draft;
        composed.and_then(|()| self.check_tokens(id))
    }

    /// Keeps what screening found in a reply with the cell, for approvers to see. The agent reads the reply
    /// too, so an instruction planted in it may steer any later call of the cell.
    pub(crate) fn note_warnings(&mut self, call: &Started, source: &str, findings: Vec<Finding>) {
        let id = call.id;
        let CallState { cell, number: call, .. } = self.calls[&id];
        for Finding { rule, .. } in &findings {
            let warning = Warning { source: source.into(), call, rule: rule.clone() };
            self.change(Change::Warned { cell, warning });
        }
        self.log_findings(id, source, true, findings);
    }

    /// What an approver is told beside the effect itself.
    pub(super) fn notes(&self, id: CallId, effect: &Effect, wait: &Wait) -> Notes {
        let address = server(&self.rules, effect).map(|Server { route, .. }| {
            let path = match &route.service {
                Service::Upstream(Upstream { path, .. }) => path.clone(),
                Service::Model(model) => {
                    model.target(Dialect::named(&effect.key).unwrap_or_default())
                }
                Service::Api(_) | Service::Sink(_) => String::new(),
            };
            format!("https://{}{path}", route.endpoint)
        });
        let (call, cell) = self.running(id);
        let Wait { reason, declassifies } = wait.clone();
        Notes {
            reason,
            declassifies,
            address,
            findings: call.draft.findings.clone(),
            warnings: cell.warnings.clone(),
        }
    }

    fn log_findings(&mut self, id: CallId, target: &str, reply: bool, findings: Vec<Finding>) {
        if !findings.is_empty() {
            let CallState { cell, number: call, .. } = self.calls[&id];
            self.log_for(
                cell,
                Event::Screened { cell, call, target: target.into(), reply, findings },
            );
        }
    }
}

fn server<'a>(rules: &'a Rules, effect: &Effect) -> Option<&'a Server> {
    rules.server(&effect.target).filter(|_| matches!(effect.op, Op::Fetch | Op::Publish | Op::Pay))
}
