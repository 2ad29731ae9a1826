//! `verify`: asks a running VM for fresh evidence, and says what was checked.

use std::path::PathBuf;

use anchorite_client::Channel;
use anchorite_measurement::evidence::{Accepted, Refused};
use anyhow::{Result, bail};
use serde_json::json;

use super::checks::{lines, provider_line};
use crate::output::{Failure, Output, Status};
use crate::target::{Target, warn};

#[derive(clap::Args)]
pub struct Verify {
    /// The VM, as https://HOST:PORT [default: the project's `run`]
    #[arg(value_name = "URL")]
    vm: Option<String>,
    /// The same, as other commands take it
    #[arg(long, conflicts_with = "vm")]
    url: Option<String>,
    /// What the VM must prove itself to be [default: the project's `run`]
    #[arg(long, value_name = "FILE")]
    pins: Option<PathBuf>,
    /// Take the URL and the pins from a cell file. Its key is not used
    #[arg(long, value_name = "FILE")]
    cell: Option<PathBuf>,
}

impl Verify {
    pub async fn run(self, output: Output) -> Result<()> {
        let endpoint =
            Target::new(self.vm.or(self.url), self.pins).endpoint(self.cell.as_deref())?;
        warn(&endpoint.pins);
        let channel = match Channel::examine(&endpoint, None).await? {
            Ok(channel) => channel,
            Err(refused) => bail!(refusal(&refused, output)?),
        };
        let (Accepted { release, claims, checks, .. }, instance) =
            (channel.accepted(), &channel.binding().instance);
        let mut fields = claims.as_ref().map_or(json!({}), |claims| claims.fields.clone());
        fields["accepted"] = true.into();
        fields["attested"] = release.is_some().into();
        fields["tee"] = json!(endpoint.pins.tee);
        fields["instance"] = json!(instance);
        fields["release"] = json!(release.as_ref().map(|release| release.digest));
        fields["checks"] = json!(checks);
        let trusted =
            provider_line(release.as_ref().and_then(|it| it.expect.provider()), &mut fields);
        let verdict = match release {
            Some(release) => {
                format!("{} runs the release {} in a TEE", endpoint.url, release.digest)
            }
            None => {
                format!("{} is the pinned test boot, which no hardware vouches for", endpoint.url)
            }
        };
        output.report(fields, format_args!("{}\n\nAccepted: {verdict}.{trusted}", lines(checks)))
    }
}

/// Shows the checks, and gives the error to end with.
fn refusal(refused: &Refused, output: Output) -> Result<Failure> {
    if !output.json {
        output.report(json!({}), lines(&refused.checks))?;
    }
    let (status, verdict) = match refused.unreachable {
        true => (Status::Unreachable, "the VM's evidence cannot be checked"),
        false => (Status::Refused, "the VM is not to be trusted"),
    };
    let fields = json!({ "accepted": false, "attested": false, "checks": refused.checks });
    Ok(Failure::new(status, format!("{verdict}: {refused}")).with(fields))
}
