//! Runs the cases that ship with a tool, against their fixtures.

use anchorite_sandbox::{Step, World};
use anchorite_wire::effect::{Answer, Effect};
use anchorite_wire::manifest::{Case, Fixture, Manifest};
use anchorite_wire::text::quoted;

use super::Code;

/// Cases see a fixed time and fixed randomness, so they give the same result on every machine.
const WORLD: World = World { unix_millis: 0, seed: [0; 32] };

/// Checks that there is a case, and that all pass.
pub fn require(manifest: &Manifest, code: &Code) -> Result<(), String> {
    if manifest.cases.is_empty() {
        return Err(
            "from level tested up it needs at least one of [[cases]] in its manifest".into()
        );
    }
    let check = |case: &Case| {
        run(manifest, code, case)
            .map_err(|why| format!("its case {} fails: {why}", quoted(&case.name)))
    };
    manifest.cases.iter().try_for_each(check)
}

pub fn run(manifest: &Manifest, code: &Code, case: &Case) -> Result<(), String> {
    code.schema
        .check(&case.arguments)
        .map_err(|violation| format!("its arguments break the schema: {violation}"))?;
    let mut run = code.program.start(case.arguments.clone().into(), WORLD, manifest.limits.fuel);
    let mut fixtures = case.effects.iter();
    let outcome = loop {
        match run.step() {
            Step::Yield => {}
            Step::Effect(effect) => run.answer(answer(manifest, &effect, fixtures.next())?),
            Step::Done(outcome) => break outcome.map_err(|failure| failure.to_string()),
        }
    };
    match (&case.result, &case.error, outcome) {
        (Some(_), Some(_), _) | (None, None, _) => {
            return Err("it must have either a result or an error".into());
        }
        (Some(result), _, Ok(output)) if result.as_bytes() == output => {}
        (_, Some(part), Err(error)) if error.contains(part) => {}
        (.., Ok(output)) => {
            return Err(format!("the tool printed {}", quoted(&String::from_utf8_lossy(&output))));
        }
        (.., Err(error)) => return Err(format!("the tool failed with {}", quoted(&error))),
    }
    fixtures.next().map_or(Ok(()), |unused| {
        Err(format!("the tool never used {} on {:?}", unused.op.import(), unused.target))
    })
}

fn answer(
    manifest: &Manifest,
    effect: &Effect,
    fixture: Option<&Fixture>,
) -> Result<Answer, String> {
    let expected = |fixture: &&Fixture| {
        (fixture.op, &fixture.target) == (effect.op, &effect.target)
            && fixture.key.as_ref().is_none_or(|key| *key == effect.key)
            && fixture.payload.as_ref().is_none_or(|payload| payload.as_bytes() == effect.payload)
            && fixture.amount.is_none_or(|amount| amount == effect.amount)
    };
    let asked = |which: &str| {
        let [target, key, payload] =
            [&effect.target, &effect.key, &*String::from_utf8_lossy(&effect.payload)].map(quoted);
        format!(
            "the tool used {} on {target} with key {key} and payload {payload}, which {which}",
            effect.op.import()
        )
    };
    if !manifest.declares(effect.op.capability(), &effect.target) {
        return Err(asked("its manifest does not declare"));
    }
    Ok(
        match fixture
            .filter(expected)
            .ok_or_else(|| asked("is not the next of the case's effects"))?
        {
            Fixture { missing: true, .. } => Answer::Missing,
            Fixture { failed: true, answer, .. } => Answer::Failed(answer.clone()),
            Fixture { answer, .. } => Answer::Done(answer.clone().into()),
        },
    )
}
