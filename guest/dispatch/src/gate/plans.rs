//! The built-in tool with which a trusted cell narrows itself.
//!
//! A plan turns the permission `trusted` into grants that outlast the cell's trust. The cell could have made
//! each of those calls at once, so a plan gives it nothing. It takes away every other such call.

use anchorite_audit::record::{Event, Rule};
use anchorite_wire::owner::Grants;
use anchorite_wire::text::minify;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Gate, Opened};
use crate::refusal::Refusal;
use crate::rules::PLAN_TOOL;
use crate::state::Change;

/// The most bytes in a plan's JSON, without white space.
pub const PLAN_BYTES: usize = 4 << 10;
/// The most grants in a plan.
pub(super) const PLAN_GRANTS: usize = 32;

/// The most grants with a pattern that a plan may have for one tool. Each is compiled for each call.
const WITH_PATTERNS: usize = 4;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Arguments {
    allow: Map<String, Value>,
}

impl Gate {
    /// Serves a call of the built-in tool, and returns its result.
    pub fn plan(&mut self, call: &Opened, arguments: &str) -> Result<String, Refusal> {
        let id = call.id;
        self.check_active(id)?;
        let (call, cell) = self.running(id);
        let refuse = |reason: String| {
            let message = format!("cell \"{}\" may not make a plan", cell.terms().name);
            Err(Refusal::new(Rule::Grant, message).because(reason))
        };
        if cell.plan.is_some() {
            return refuse("it has one, and a plan never changes".into());
        } else if let Some(distrust) = cell.why_untrusted() {
            return refuse(distrust);
        }
        let plan = read(arguments).map_err(|problem| {
            Refusal::new(
                Rule::Arguments,
                format!("the arguments of {PLAN_TOOL} are wrong: {problem}"),
            )
        })?;
        self.check_grants(cell.terms(), &plan, &cell.scope.bindings)?;
        let cell = call.cell;
        self.change(Change::Plan { cell, plan: plan.clone() });
        self.log_of_call(id, Event::Planned { cell, plan });
        Ok("The cell is now held to this plan.".into())
    }
}

fn read(arguments: &str) -> Result<Grants, String> {
    let too_large = || format!("a plan has at most {PLAN_GRANTS} grants and {PLAN_BYTES} bytes");
    let arguments = minify(arguments);
    if arguments.len() > PLAN_BYTES {
        return Err(too_large());
    }
    let Arguments { allow } = serde_json::from_str(&arguments).map_err(|it| it.to_string())?;
    let texts = |grants| match grants {
        Value::Array(several) => several.iter().map(Value::to_string).collect(),
        one => vec![one.to_string()],
    };
    let plan: Grants = allow.into_iter().map(|(tool, grants)| (tool, texts(grants))).collect();
    // A number can be spelt longer than it was given.
    let texts = || plan.values().flatten();
    if texts().count() > PLAN_GRANTS || texts().map(String::len).sum::<usize>() > PLAN_BYTES {
        return Err(too_large());
    }
    let with_patterns =
        |texts: &Vec<String>| texts.iter().filter(|it| it.contains("\"pattern\"")).count();
    if plan.values().any(|texts| with_patterns(texts) > WITH_PATTERNS) {
        return Err(format!(
            "at most {WITH_PATTERNS} of a tool's grants in a plan may have a pattern"
        ));
    }
    Ok(plan)
}
