//! What `tool try` saw of a call, and how it is shown.

use std::fmt::Write as _;
use std::time::Duration;

use anchorite_audit::record::End;
use anchorite_dispatch::gate::Ended;
use anchorite_sandbox::Run;
use anchorite_wire::effect::Effect;
use anchorite_wire::limits::Limits;
use anchorite_wire::text::quoted;
use anyhow::{Result, bail};
use serde::Serialize;
use serde_json::json;

use crate::output::{Failure, Output, Status, note};

/// The most effects that are listed for a person. `--json` has them all.
const EFFECTS_SHOWN: usize = 40;

#[derive(Default)]
pub struct Trace {
    /// What the tools wrote to standard error.
    pub prints: String,
    pub effects: Vec<EffectLine>,
    /// Each run of a tool, in the order in which they ended.
    pub runs: Vec<Usage>,
    pub failed_jobs: Vec<String>,
    /// The cell's label after the call.
    pub label: String,
}

#[derive(Serialize)]
pub struct EffectLine {
    tool: String,
    effect: &'static str,
    target: String,
    key: String,
    payload_bytes: usize,
    amount: u64,
    /// Whether a VM would wait for a person here.
    pub needs_approval: bool,
    /// What a VM would send, as its gate composed and screened it.
    pub request: Option<String>,
    #[serde(flatten)]
    pub outcome: Outcome,
}

#[derive(PartialEq, Eq, Serialize)]
#[serde(tag = "outcome", rename_all = "snake_case")]
pub enum Outcome {
    Done { answer_bytes: usize },
    Missing,
    Failed { reason: String },
    Refused,
    NotSent,
}

#[derive(Serialize)]
pub struct Usage {
    tool: String,
    fuel: u64,
    memory_bytes: usize,
    limits: Limits,
}

impl Trace {
    pub fn add_run(&mut self, tool: &str, run: &Run, limits: Limits) {
        self.prints += &String::from_utf8_lossy(run.prints());
        let (fuel, memory_bytes) = (run.fuel_used(), run.memory().len());
        self.runs.push(Usage { tool: tool.into(), fuel, memory_bytes, limits });
    }

    /// Only the result goes to standard output, as with `call`.
    pub fn show(
        self,
        Ended { end, text, .. }: Ended,
        took: Duration,
        output: Output,
    ) -> Result<()> {
        let mut fields = json!({
            "prints": self.prints, "effects": self.effects, "runs": self.runs,
            "failed_jobs": self.failed_jobs, "label": self.label,
            "milliseconds": took.as_secs_f64() * 1000.0,
        });
        if !output.json && !self.runs.is_empty() {
            // A failure quotes the end of the prints itself.
            let prints = self.prints.trim_end();
            if !prints.is_empty() && (end == End::Succeeded || !text.contains(prints.trim())) {
                note(prints);
            }
            note(self.describe(took)?);
        }
        if end != End::Succeeded {
            bail!(Failure::new(Status::Refused, text).with(fields));
        }
        fields["result"] = text.as_str().into();
        output.data(|| fields, text.as_bytes(), if text.ends_with('\n') { "" } else { "\n" })
    }

    fn describe(&self, took: Duration) -> Result<String> {
        let mut text = String::new();
        for effect in self.effects.iter().take(EFFECTS_SHOWN) {
            writeln!(text, "effect: {}", effect.describe()?)?;
        }
        if let Some(more @ 1..) = self.effects.len().checked_sub(EFFECTS_SHOWN) {
            writeln!(text, "effect: and {more} more, which --json lists")?;
        }
        for job in &self.failed_jobs {
            writeln!(text, "a background job failed: {job}")?;
        }
        for Usage { tool, fuel, memory_bytes, limits } in &self.runs {
            let mib = *memory_bytes as f64 / f64::from(1 << 20);
            let Limits { fuel: most_fuel, memory_mib } = limits;
            writeln!(
                text,
                "{tool} used {fuel} of {most_fuel} fuel, and {mib:.1} of {memory_mib} MiB"
            )?;
        }
        write!(
            text,
            "It took {took:.1?} here, and left its cell {}. Nothing is kept.",
            self.label
        )?;
        Ok(text)
    }
}

impl EffectLine {
    /// An effect counts as refused until more is known.
    pub fn new(tool: &str, effect: &Effect) -> Self {
        Self {
            tool: tool.into(),
            effect: effect.op.import(),
            target: effect.target.clone(),
            key: effect.key.clone(),
            payload_bytes: effect.payload.len(),
            amount: effect.amount,
            needs_approval: false,
            request: None,
            outcome: Outcome::Refused,
        }
    }

    fn describe(&self) -> Result<String> {
        let mut text = format!("{} {}", self.effect, self.target);
        if !self.key.is_empty() {
            write!(text, " {}", quoted(&self.key))?;
        }
        if self.amount > 0 {
            write!(text, ", an amount of {}", self.amount)?;
        }
        if let Some(first_line) = self.request.as_ref().and_then(|request| request.lines().next()) {
            write!(text, " {}", quoted(first_line))?;
        } else if self.payload_bytes > 0 {
            write!(text, " with {} bytes", self.payload_bytes)?;
        }
        match &self.outcome {
            Outcome::Done { answer_bytes: 0 } => text += ": done",
            Outcome::Done { answer_bytes } => write!(text, ": gave {answer_bytes} bytes")?,
            Outcome::Missing => text += ": missing",
            Outcome::Failed { reason } => write!(text, ": failed with {}", quoted(reason))?,
            Outcome::Refused => text += ": refused",
            Outcome::NotSent => text += ": not sent, since it would leave the VM",
        }
        if self.needs_approval {
            text += " (a VM would first wait for an approver)";
        }
        Ok(text)
    }
}
