//! One run of a local tool. It gets a slice of fuel at a time, and other tasks run between its slices.

use std::fmt::Display;

use anchorite_machine::{random, yield_now};
use anchorite_sandbox::{Environment, Run, Step};

use super::Dispatcher;
use super::call::{Call, ClientLink};
use super::signals::let_requests_advance;
use crate::admission::{Code, OutputRule};
use crate::gate::{NoResult, ResultForm, Started};
use crate::memory::Awaiting;
use crate::refusal::Refusal;

impl Call {
    /// Runs the tool from its start, and returns its output.
    pub(super) async fn run_in_sandbox(
        &self,
        call: &Started,
        code: &Code,
        input: Vec<u8>,
        client: ClientLink<'_>,
    ) -> Result<String, NoResult> {
        let Dispatcher { runtime, rules, journal, .. } = &*self.dispatcher;
        let manifest = &rules.tools[call.tool()].manifest;
        let failed =
            |reason: &dyn Display| NoResult::Failed(format!("{} failed: {reason}", manifest.name));
        let world = Environment { unix_millis: journal.clock().estimate, seed: random(&**runtime) };
        let mut run = code.program.start(input, world, manifest.limits.fuel);
        run.bind(self.dispatcher.gate().bindings(call));

        let output = loop {
            let step = run.step();
            self.memory.holds_sandbox(run.held(&code.program));
            self.charge_fuel(call, &run)?;
            match step {
                Step::Done(output) => break output.map_err(|failure| failed(&failure))?,
                Step::Effect(effect) => {
                    run.answer(Box::pin(self.perform(call, effect, client)).await?);
                    self.memory.holds_sandbox(run.held(&code.program));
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
            self.charge_fuel(call, &run)?;
        };

        drop(run);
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
    fn charge_fuel(&self, call: &Started, run: &Run) -> Result<(), Refusal> {
        self.dispatcher.gate.borrow_mut().charge_fuel(call, run.fuel_used())
    }
}
