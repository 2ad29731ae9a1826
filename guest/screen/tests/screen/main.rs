//! Screening, through the crate's public interface.

mod bounds;
mod leaks;
mod opaque;
mod policy;
mod scrub;
mod shield;

use anchorite_screen::{Action, Finding, Screen, ScreeningPolicy};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// Made of parts, so that no scanner takes this repository for a leak.
const GITHUB: &str = concat!("ghp", "_0aB1cD2eF3gH4iJ5kL6mN7oP8qR9sT0uV1wX");

/// A screen that does the same for every family of what leaves.
fn all(action: Action) -> Screen {
    let families = ["secrets", "personal", "contact", "markings"];
    let actions = families.map(|family| (family.into(), action)).into();
    Screen::new(&ScreeningPolicy { actions, ..ScreeningPolicy::default() }).unwrap()
}

fn defaults() -> Screen {
    Screen::new(&ScreeningPolicy::default()).unwrap()
}

fn own(pattern: &str, action: Action) -> Screen {
    let (actions, patterns) =
        ([("own".into(), action)].into(), [("own".into(), pattern.into())].into());
    Screen::new(&ScreeningPolicy { actions, patterns }).unwrap()
}

fn rules(findings: Vec<Finding>) -> Vec<String> {
    findings.into_iter().map(|finding| finding.rule).collect()
}

fn redacted(screen: &Screen, text: &str) -> String {
    String::from_utf8(screen.outbound(text.as_bytes()).redacted.unwrap_or(text.into())).unwrap()
}

fn seeded() -> ProptestConfig {
    ProptestConfig {
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::with_cases(256)
    }
}

/// Escapes some characters, as `choices` say, and every one that a decoder would misread if not.
fn escaped(text: &str, percent: bool, choices: &[bool]) -> String {
    let spell = |(c, &chosen): (char, &bool)| match c {
        _ if !chosen && !"%\\\"".contains(c) => c.to_string(),
        _ if percent => c.to_string().bytes().map(|byte| format!("%{byte:02X}")).collect(),
        '%' if !chosen => c.to_string(),
        '/' | '\\' | '"' => format!("\\{c}"),
        _ => c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect(),
    };
    text.chars().zip(choices.iter().cycle()).map(spell).collect()
}

/// Up to three layers for [`escaped`].
fn layers() -> impl Strategy<Value = Vec<(bool, Vec<bool>)>> {
    let choices = prop::collection::vec(prop::bool::weighted(0.3), 1..40);
    prop::collection::vec((any::<bool>(), choices), 0..=3)
}

fn layered(text: &str, layers: &[(bool, Vec<bool>)]) -> String {
    layers.iter().fold(text.into(), |text, (percent, choices)| escaped(&text, *percent, choices))
}
