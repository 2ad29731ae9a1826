//! How the checks of evidence are shown.

use anchorite_measurement::evidence::{Checks, Outcome};
use anchorite_measurement::provider::Provider;
use serde_json::Value;

use crate::output::table;

/// One line for each check.
pub fn lines(checks: &Checks) -> String {
    table(checks.iter().map(|check| {
        let result = match check.result {
            Outcome::Passed => "ok",
            Outcome::Failed => "FAILED",
            Outcome::Skipped => "skipped",
        };
        [result.into(), check.name.into(), check.detail.clone()]
    }))
}

/// The line that follows a verdict which trusts a cloud, or nothing. It is added to `fields` too.
pub fn provider_line(provider: Option<Provider>, fields: &mut Value) -> String {
    let Some(provider) = provider else { return String::new() };
    fields["provider"] = provider.to_string().into();
    format!("\n{provider}")
}
