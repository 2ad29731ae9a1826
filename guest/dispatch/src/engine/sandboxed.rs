//! One run of a local tool. It gets a slice of fuel at a time, and other tasks run between its slices.

use std::fmt::Display;

use anchorite_machine::{cancel_on, random, yield_now};
use anchorite_sandbox::{Environment, Step};
use anchorite_wire::effect::Op;
use anchorite_wire::fixed::Hex;

use super::Dispatcher;
use super::answers::Answers;
use super::call::{Call, ClientLink};
use super::signals::let_requests_advance;
use crate::admission::{Code, OutputRule};
use crate::gate::{NoResult, ResultForm, Started};
use crate::memory::Awaiting;
use crate::refusal::Refusal;

impl Call {
    /// Runs the tool from its start, and returns its output. If it has effects, `arguments` is a copy of `input`.
    pub(super) async fn run_in_sandbox(
        &self,
        call: &Started,
        code: &Code,
        input: Vec<u8>,
        arguments: &[u8],
        client: ClientLink<'_>,
    ) -> Result<String, NoResult> {
        let Dispatcher { runtime, rules, journal, .. } = &*self.dispatcher;
        let manifest = &rules.tools[call.tool()].manifest;
        let failed =
            |reason: &dyn Display| NoResult::Failed(format!("{} failed: {reason}", manifest.name));
        let fresh = (journal.clock().estimate, Hex(random(&**runtime)));
        let (unix_millis, Hex(seed)) = self.dispatcher.gate.borrow_mut().environment(call, fresh);
        let start = |input| {
            let world = Environment { unix_millis, seed };
            let mut run = code.program.start(input, world, manifest.limits.fuel);
            run.bind(self.dispatcher.gate().bindings(call));
            run
        };
        let mut run = start(input);
        let mut answers = Answers::new(rules.pending_seconds.is_some());
        // A sandbox that is made again uses the same fuel again, which is not charged twice.
        let mut fuel = 0;

        let output = loop {
            let step = run.step();
            self.memory.holds_sandbox(run.held(&code.program) + answers.bytes());
            fuel = run.fuel_used().max(fuel);
            self.charge_fuel(call, fuel)?;
            match step {
                Step::Done(output) => break output.map_err(|failure| failed(&failure))?,
                Step::Effect(effect) => {
                    let answer = if let Some(answer) = answers.repeat() {
                        answer
                    } else {
                        let is_invoke = effect.op == Op::Invoke;
                        let mut performing = Box::pin(self.perform(call, effect, client));
                        match cancel_on(self.waits_long.notified(), &mut performing).await {
                            Some(answer) => answer?,
                            None if !answers.are_whole() => performing.await?,
                            None => {
                                drop(run);
                                self.memory.holds_sandbox(answers.bytes());
                                let awaiting =
                                    if is_invoke { Awaiting::Child } else { Awaiting::Nothing };
                                self.release_unused_memory(call, awaiting);
                                answers.start_again(performing.await?);
                                self.memory.holds_sandbox(answers.bytes());
                                self.release_unused_memory(call, Awaiting::Nothing);
                                self.resume(call).await?;
                                run = start(arguments.to_vec());
                                continue;
                            }
                        }
                    };
                    answers.note(&answer);
                    run.answer(answer);
                    self.memory.holds_sandbox(run.held(&code.program) + answers.bytes());
                    self.release_unused_memory(call, Awaiting::Nothing);
                }
                Step::Yield => {
                    self.release_unused_memory(call, Awaiting::Nothing);
                    // A short call should not have to wait out a slice before each of its own steps.
                    let_requests_advance().await;
                }
            }
            yield_now().await;
            self.resume(call).await?;
            // The cell's other calls may have used up its budget meanwhile.
            self.charge_fuel(call, fuel)?;
        };

        drop((run, answers));
        let result = code.output.result(output).map_err(|problem| failed(&problem))?;
        self.form.set(match code.output {
            OutputRule::Text => ResultForm::Text,
            OutputRule::Structured(_) => ResultForm::Structured,
            OutputRule::WholeResult(_) => ResultForm::ToolResult,
        });
        self.memory.holds_output(result.as_bytes());
        self.release_unused_memory(call, Awaiting::Nothing);
        Ok(result)
    }

    /// This logs nothing, so it need not go through [`Dispatcher::decide`].
    fn charge_fuel(&self, call: &Started, fuel: u64) -> Result<(), Refusal> {
        self.dispatcher.gate.borrow_mut().charge_fuel(call, fuel)
    }
}
