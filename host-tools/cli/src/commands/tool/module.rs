//! What a module tells of itself: its capabilities, the limits that suit it, and its description.

use std::collections::BTreeSet;

use anchorite_engine::Account;
use anchorite_sandbox::{Environment, Program, Step, survey};
use anchorite_wire::effect::Capability;
use anchorite_wire::limits::Limits;
use anyhow::{Context as _, Result, ensure};
use serde::Deserialize;

pub struct Module {
    pub capabilities: BTreeSet<Capability>,
    pub limits: Limits,
    /// What it prints when its input is empty, as no call's is.
    pub account: Option<Account>,
}

impl Module {
    /// Runs the module once, in the sandbox, and carries out none of its effects.
    pub fn examine(code: &[u8]) -> Result<Self> {
        let limits = limits_for(code)?;
        let program = Program::load(code, limits)?;
        let capabilities = program.operations().iter().map(|op| op.capability()).collect();
        let account = run_without_input(&program).map(|output| parse_account(&output));
        Ok(Self { capabilities, limits, account: account.transpose()?.flatten() })
    }
}

/// Enough to parse, sort, search and write out the largest arguments, at 1,000 fuel and 16 bytes for each byte.
const USUAL: Limits = Limits { fuel: 2_000_000_000, memory_mib: 32 };
/// Go's runtime and `encoding/json` take about 300 fuel for each byte that a tool only reads and writes back.
const GO: Limits = Limits { fuel: 5_000_000_000, memory_mib: 64 };
/// Enough for any runtime to start, and soon spent by a program that waits for input in a loop.
const ACCOUNT_FUEL: u64 = 50_000_000;
/// The most memory that is proposed unasked, and so the most that examining a module takes.
const MOST_MIB: u32 = 1024;

fn limits_for(code: &[u8]) -> Result<Limits> {
    let survey = survey(code)?;
    let usual = if survey.is_go { GO } else { USUAL };
    let roomy = survey.memory_mib.saturating_add(usual.memory_mib);
    ensure!(
        roomy <= MOST_MIB,
        "the module starts with {} MiB of memory; link it with less, and let it grow",
        survey.memory_mib
    );
    Ok(Limits {
        fuel: usual.fuel,
        memory_mib: if survey.memory_mib > usual.memory_mib / 2 { roomy } else { usual.memory_mib },
    })
}

fn run_without_input(program: &Program) -> Option<Vec<u8>> {
    let mut run =
        program.start(Vec::new(), Environment { unix_millis: 0, seed: [0; 32] }, ACCOUNT_FUEL);
    loop {
        match run.step() {
            Step::Yield => {}
            Step::Effect(_) => return None,
            Step::Done(outcome) => return outcome.ok(),
        }
    }
}

/// Output that does not set out to be an account is some other program's, and is no error.
fn parse_account(output: &[u8]) -> Result<Option<Account>> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let text = String::from_utf8_lossy(output);
    if !text.starts_with(r#"{"version":"#) || !text.contains(r#""schema":"#) {
        return Ok(None);
    }
    let invalid =
        "the schema that the module gives is not valid JSON; mend it in the tool's source";
    let Versioned { version } = serde_json::from_str(&text).context(invalid)?;
    ensure!(version == 1, "its SDK has version {version}, and this release reads version 1");
    serde_json::from_str(&text).context(invalid)
}
