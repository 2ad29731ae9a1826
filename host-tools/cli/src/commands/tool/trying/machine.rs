//! Stands in for a VM during one call: the guest's own gate and sandbox, with no log and no network.

use std::collections::VecDeque;
use std::fmt::Display;
use std::rc::Rc;

use anchorite_audit::receipt::Salts;
use anchorite_audit::record::{End, Rule};
use anchorite_dispatch::admission::{self, Admitted, Code, ToolBody};
use anchorite_dispatch::gate::{
    BootId, Child, Clock, Delivery, Ended, Finish, Gate, NoResult, Ruling, Started,
};
use anchorite_dispatch::refusal::Refusal;
use anchorite_dispatch::rules::Rules;
use anchorite_dispatch::state::State;
use anchorite_machine::system;
use anchorite_sandbox::{Environment, Step};
use anchorite_wire::effect::{Answer, Effect, Op};
use anchorite_wire::fixed::{Hex, Id, hash};
use anchorite_wire::keys::{Secret, SecretKey};
use anchorite_wire::owner::{Bindings, Decision, Reply, Request, Scope, Terms};
use anchorite_wire::policy::Policy;
use anyhow::Result;

use super::report::{EffectLine, Outcome, Trace};

/// How much of what a tool prints is kept.
const PRINTS_BYTES: usize = 1 << 20;
const NOT_SENT: &str = "it would leave the VM, and `anchorite tool try` sends nothing";

pub struct Machine {
    gate: Gate,
    rules: Rc<Rules>,
    code: Rc<[ToolBody]>,
    /// A principal with every right, who also approves whatever waits.
    owner: SecretKey,
    /// Each run's random bytes are derived from the last one's.
    seed: [u8; 32],
    /// Background jobs, which run once the call has ended.
    jobs: VecDeque<Child>,
    trace: Trace,
}

impl Machine {
    /// Admits the policy as a guest would, and starts with an empty store.
    pub fn boot(policy: &Policy, owner: SecretKey) -> Result<Self> {
        let Admitted { rules, code } = admission::admit(policy)?;
        let boot = BootId { instance: "try".into(), audit_key: owner.public() };
        let now = system::now();
        let clock = Clock { trusted: now, estimate: now };
        let gate = Gate::boot(rules.clone(), State::default(), boot, clock, None)?;
        let (seed, jobs, trace) = (system::random()?, VecDeque::new(), Trace::default());
        Ok(Self { gate, rules, code: code.into(), owner, seed, jobs, trace })
    }

    /// Serves a request of the owner's.
    pub fn ask(&mut self, request: Request) -> Result<Reply, Refusal> {
        let reply = self.gate.serve(&self.owner.public(), request, Id::default());
        self.gate.take();
        reply
    }

    /// Makes the call in a new cell, which may spend any sum. With no bindings, it may read every subject.
    pub fn call(
        &mut self,
        tool: &str,
        arguments: &str,
        bindings: Bindings,
    ) -> Result<(Ended, Trace), Refusal> {
        let (cell, secret) = (Id::default(), Secret(Hex(self.seed)));
        let scheme = &self.rules.scheme;
        let clearance = bindings.is_empty().then(|| scheme.banner(scheme.top()));
        let terms = Terms { name: "try".into(), clearance, money: u64::MAX, ..Terms::default() };
        let scope = Scope { bindings, ..Scope::default() };
        self.ask(Request::NewCell { terms, scope, key: cell, secret })?;
        let opened = self.gate.open(cell, tool, arguments.as_bytes(), Salts::default())?;
        let call = self.gate.start(opened).map_err(|not_started| not_started.refusal)?;
        let ended = self.run_to_end(Child { call, arguments: arguments.into() });
        while let Some(job) = self.jobs.pop_front() {
            let name = self.name(&job.call);
            let Ended { end, text, .. } = self.run_to_end(job);
            if end != End::Succeeded {
                self.trace.failed_jobs.push(format!("{name}: {text}"));
            }
        }
        self.trace.label = self.gate.cell(cell).map(|it| it.banner.to_string()).unwrap_or_default();
        Ok((ended, std::mem::take(&mut self.trace)))
    }

    fn run_to_end(&mut self, Child { mut call, mut arguments }: Child) -> Ended {
        let begun = self.begin(&call, &mut arguments).map_err(NoResult::from);
        let mut result = begun.and_then(|()| self.run(&call, &arguments));
        loop {
            match self.gate.finish(call, result) {
                Finish::Ended(ended) => return ended,
                Finish::Queued(call, _) => return self.gate.stop(call, would_queue().into()),
                Finish::Rerun(again) => call = again,
            }
            result = match self.gate.may_restart(&call) {
                Ok(true) => self.run(&call, &arguments),
                Ok(false) => Err(would_queue().into()),
                Err(refusal) => Err(refusal.into()),
            };
        }
    }

    /// Checks the arguments, and has the gate rule on the call as a whole.
    fn begin(&mut self, call: &Started, arguments: &mut Vec<u8>) -> Result<(), Refusal> {
        let name = self.name(call);
        let text = std::str::from_utf8(arguments)
            .map_err(|_| Refusal::new(Rule::Arguments, "the arguments are not UTF-8"))?;
        self.code[call.tool()].check(&name, text, None)?;
        // The cell has no grants, so the ruling is never to wait.
        self.gate.begin(call, arguments).map(drop)
    }

    fn run(&mut self, call: &Started, arguments: &[u8]) -> Result<String, NoResult> {
        let (name, code) = (self.name(call), self.code.clone());
        match &code[call.tool()] {
            ToolBody::Local(code) => self.run_in_sandbox(call, code, arguments),
            ToolBody::Remote(_) | ToolBody::Model(_) => {
                let effect = Effect { payload: arguments.into(), ..Effect::new(Op::Fetch, &name) };
                let line = EffectLine::new(&name, &effect);
                let forward = |gate: &mut Gate| gate.forward(call, effect.payload, false, None);
                self.perform(call, line, forward)?;
                Err(NoResult::Failed(NOT_SENT.into()))
            }
        }
    }

    fn run_in_sandbox(
        &mut self,
        call: &Started,
        code: &Code,
        arguments: &[u8],
    ) -> Result<String, NoResult> {
        let name = self.name(call);
        let failed = |reason: &dyn Display| NoResult::Failed(format!("{name} failed: {reason}"));
        self.seed = hash(&[&self.seed]).0;
        let world = Environment { unix_millis: system::now(), seed: self.seed };
        let limits = self.rules.tools[call.tool()].manifest.limits;
        let mut run = code.program.start(arguments.into(), world, limits.fuel);
        run.bind(self.gate.bindings(call));
        run.keep_prints(PRINTS_BYTES);
        let output = loop {
            match run.step() {
                Step::Yield => {}
                Step::Done(output) => break output.map_err(|failure| failed(&failure)),
                Step::Effect(effect) => {
                    let line = EffectLine::new(&name, &effect);
                    match self.perform(call, line, |gate| gate.request(call, effect)) {
                        Ok(answer) => run.answer(answer),
                        Err(refusal) => break Err(refusal.into()),
                    }
                }
            }
        };
        self.trace.add_run(&name, &run, limits);
        code.output.result(output?).map_err(|problem| failed(&problem))
    }

    /// Takes an effect to the gate, and notes what came of it.
    fn perform(
        &mut self,
        call: &Started,
        mut line: EffectLine,
        request: impl FnOnce(&mut Gate) -> Result<Ruling, Refusal>,
    ) -> Result<Answer, Refusal> {
        // The effects of a tool that this one invokes come after it.
        let place = self.trace.effects.len();
        let answer = request(&mut self.gate).and_then(|it| self.follow(call, it, &mut line));
        self.gate.take();
        line.outcome = match &answer {
            _ if line.outcome == Outcome::NotSent => Outcome::NotSent,
            Ok(Answer::Done(bytes)) => Outcome::Done { answer_bytes: bytes.len() },
            Ok(Answer::Missing) => Outcome::Missing,
            Ok(Answer::Failed(reason)) => Outcome::Failed { reason: reason.clone() },
            Err(_) => Outcome::Refused,
        };
        self.trace.effects.insert(place, line);
        answer
    }

    fn follow(
        &mut self,
        call: &Started,
        ruling: Ruling,
        line: &mut EffectLine,
    ) -> Result<Answer, Refusal> {
        match ruling {
            Ruling::Answer(answer) => Ok(answer),
            Ruling::Wait(intent) => {
                line.needs_approval = true;
                let approved = self.approve(intent);
                let ruling = self.gate.resolve(intent, approved)?;
                self.follow(call, ruling, line)
            }
            Ruling::Queue(queued) => {
                let ruling = self.gate.proceed(call, queued, Err(would_queue()))?;
                self.follow(call, ruling, line)
            }
            Ruling::Invoke(child) => Ok(match self.run_to_end(child) {
                Ended { end: End::Succeeded, text, .. } => Answer::Done(text.into()),
                Ended { text, .. } => Answer::Failed(text),
            }),
            Ruling::Spawn(child) => {
                self.jobs.push_back(child);
                Ok(Answer::Done(Vec::new()))
            }
            Ruling::Send(outbound) => {
                let cleared = self.gate.clear(call, outbound)?;
                line.outcome = Outcome::NotSent;
                line.request = Some(String::from_utf8_lossy(&cleared.effect().payload).into());
                self.gate.settle(call, cleared, Delivery::not_sent(NOT_SENT.into()))
            }
        }
    }

    fn approve(&mut self, intent: Id) -> Result<(), Refusal> {
        if let Reply::Approval(approval) | Reply::ApprovalWithNoUndo(approval) =
            self.ask(Request::Approval(intent))?
        {
            let decision = self.owner.sign(Decision { intent: *approval.intent, approve: true });
            self.ask(Request::Decide(decision))?;
        }
        Ok(())
    }

    fn name(&self, call: &Started) -> String {
        self.rules.tools[call.tool()].manifest.name.clone()
    }
}

fn would_queue() -> Refusal {
    let message = "it would wait for another call, and `anchorite tool try` runs one at a time";
    Refusal::new(Rule::Limit, message)
}
