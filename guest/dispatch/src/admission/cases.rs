//! Runs the cases that ship with a tool, against their fixtures.

use anchorite_sandbox::{Environment, Step};
use anchorite_wire::effect::{Answer, Effect};
use anchorite_wire::manifest::{Case, Fixture, Manifest};

use super::code::Code;
use super::rejection::{CaseFailure, ToolProblem};

/// Cases see a fixed time and fixed randomness, so they give the same result on every machine.
const ENVIRONMENT: Environment = Environment { unix_millis: 0, seed: [0; 32] };

/// Runs one case in the sandbox. Its fixtures answer the tool's effects, so none is carried out.
pub fn run(manifest: &Manifest, code: &Code, case: &Case) -> Result<(), CaseFailure> {
    code.schema.check(&case.arguments).map_err(CaseFailure::Arguments)?;
    let mut run =
        code.program.start(case.arguments.clone().into(), ENVIRONMENT, manifest.limits.fuel);
    run.bind(&case.bindings);
    let mut fixtures = case.effects.iter();
    let outcome = loop {
        match run.step() {
            Step::Yield => {}
            Step::Effect(effect) => run.answer(answer(manifest, effect, fixtures.next())?),
            Step::Done(outcome) => break outcome,
        }
    };
    match (&case.result, &case.error, outcome) {
        (Some(_), Some(_), _) | (None, None, _) => return Err(CaseFailure::NoExpectation),
        // A case names the error that it expects by the words that a caller would be shown.
        (_, Some(part), Err(failure)) if failure.to_string().contains(part) => {}
        (.., Ok(output)) => check_output(code, case, output)?,
        (.., Err(failure)) => return Err(CaseFailure::WrongFailure(failure)),
    }
    fixtures.next().map_or(Ok(()), |unused| {
        Err(CaseFailure::MissingEffect { op: unused.op, target: unused.target.clone() })
    })
}

/// Checks that there is a case, and that all pass.
pub(super) fn require(manifest: &Manifest, code: &Code) -> Result<(), ToolProblem> {
    if manifest.cases.is_empty() {
        return Err(ToolProblem::NoCases);
    }
    manifest.cases.iter().try_for_each(|case| {
        run(manifest, code, case).map_err(|failure| ToolProblem::CaseFails {
            name: case.name.clone(),
            failure: failure.into(),
        })
    })
}

/// A case may give its result as the tool prints it, or as a caller gets it.
fn check_output(code: &Code, case: &Case, output: Vec<u8>) -> Result<(), CaseFailure> {
    match (code.output.result(output.clone()), &case.result, &case.error) {
        (Ok(given), Some(result), _) if *result == given || result.as_bytes() == output => Ok(()),
        (Ok(_), ..) => Err(CaseFailure::WrongOutput(output)),
        (Err(problem), _, Some(part)) if problem.to_string().contains(part) => Ok(()),
        (Err(problem), ..) => Err(CaseFailure::Output(problem)),
    }
}

/// The answer that the next fixture gives, if `effect` is the one that it expects.
fn answer(
    manifest: &Manifest,
    effect: Effect,
    fixture: Option<&Fixture>,
) -> Result<Answer, CaseFailure> {
    if !manifest.declares(effect.op.capability(), &effect.target) {
        return Err(CaseFailure::UndeclaredEffect(effect));
    }
    match fixture.filter(|fixture| expects(fixture, &effect)) {
        None => Err(CaseFailure::UnexpectedEffect(effect)),
        Some(Fixture { missing: true, .. }) => Ok(Answer::Missing),
        Some(Fixture { failed: true, answer, .. }) => Ok(Answer::Failed(answer.clone())),
        Some(Fixture { answer, .. }) => Ok(Answer::Done(answer.clone().into())),
    }
}

fn expects(fixture: &Fixture, effect: &Effect) -> bool {
    fixture.op == effect.op
        && fixture.target == effect.target
        && fixture.key.as_ref().is_none_or(|key| *key == effect.key)
        && fixture.payload.as_ref().is_none_or(|payload| payload.as_bytes() == effect.payload)
        && fixture.amount.is_none_or(|amount| amount == effect.amount)
}
