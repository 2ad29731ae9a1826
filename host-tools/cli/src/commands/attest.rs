//! `attest`: pinning and checking what an outside server's hardware says that it runs.

use std::path::PathBuf;
use std::rc::Rc;

use anchorite_broker::attest::{self, Attested, Fetched, Unattested};
use anchorite_egress::{Client, PinnedKey};
use anchorite_measurement::evidence::Sources;
use anchorite_measurement::evidence::inference::ProviderPins;
use anchorite_project::{Project, attested, files};
use anchorite_wire::attested::{Demand, ServerKind};
use anchorite_wire::policy::Endpoint;
use anyhow::{Context as _, Result, bail, ensure};
use serde_json::json;

use super::checks::lines;
use super::evidence::provider::{Machine, conclude};
use crate::output::{Failure, Output, Status, note};

#[derive(clap::Subcommand)]
pub enum Attest {
    /// Show what a provider attests to now, and pin that in attested/NAME.json
    Pin(Pin),
    /// Check the server against its pins as the broker will, and change nothing
    Check(Check),
}

#[derive(clap::Args)]
pub struct Pin {
    /// As in [models.NAME]
    name: String,
    /// Keep what the file has, and accept this release too
    #[arg(long, conflicts_with = "Machine")]
    add: bool,
    /// Also write the provider's document here, even if it is refused
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    #[command(flatten)]
    machine: Machine,
}

#[derive(clap::Args)]
pub struct Check {
    /// As in [models.NAME], [upstreams.NAME] or [destinations.NAME]
    name: String,
}

impl Attest {
    pub async fn run(self, output: Output) -> Result<()> {
        let project = Project::here()?;
        match self {
            Self::Pin(command) => command.run(&project, output).await,
            Self::Check(Check { name }) => {
                let Attested { key, checks } = check(&project, &name).await?;
                let fields = json!({
                    "accepted": true, "kind": key.kind, "tls_key": key.tls_key, "checks": checks,
                });
                output.report(fields, format_args!("{}\n\nAccepted.", lines(&checks)))
            }
        }
    }
}

impl Pin {
    async fn run(self, project: &Project, output: Output) -> Result<()> {
        let name = &self.name;
        let (endpoint, Demand { kind, .. }) = server(project, name)?;
        let path = attested::path(&project.root, name);
        ensure!(
            kind != ServerKind::Anchorite,
            "another Anchorite's pins come from its owner, or from `measure`\n  help: copy them to {}",
            path.display()
        );
        let earlier = match self.add {
            true => Some(ProviderPins::parse(&files::read_text(&path)?)),
            false => None,
        };
        let earlier = earlier.transpose().with_context(|| path.display().to_string())?;
        let fetched = attest::fetch(&endpoint, kind).await;
        let Fetched { document, nonce, tls_key } = fetched.map_err(|it| failure(name, &it))?;
        if let Some(file) = &self.save {
            files::write(file, &document.json)?;
        }
        let mut pins = earlier.map_or_else(|| self.machine.pins(document.tee), Ok)?;
        let mut releases = std::mem::take(&mut pins.releases);
        pins.caveat().inspect(|caveat| note(format_args!("warning: {caveat}")));

        let mut verdict = document.verify(&Sources::for_user(), &pins, nonce, None).await;
        verdict.require_key(&document, tls_key);
        let (mut fields, text) = conclude(&document, &verdict, output)?;
        releases.retain(|release| Some(release) != verdict.release.as_ref());
        pins.releases = releases.into_iter().chain(verdict.release).collect();
        if !self.add {
            pins.gpus = document.gpus();
        }
        files::write(&path, pins.to_json())?;
        fields["pins"] = json!(pins);
        let advice = "This shows what runs there, not that it deserves your prompts: compare the \
                      values with those that the provider publishes.";
        output.report(fields, format_args!("{text}\n\nPinned in {}. {advice}", path.display()))
    }
}

/// `client`, or if the server `name` is attested, a client that reaches only its key.
pub async fn client_for(client: Client, project: &Project, name: &str) -> Result<Client> {
    if endpoint(project, name)?.attested.is_none() {
        return Ok(client);
    }
    let Attested { key, .. } = check(project, name).await?;
    Ok(client.pinned_to(Rc::new(PinnedKey::new(key.tls_key))))
}

async fn check(project: &Project, name: &str) -> Result<Attested> {
    let (endpoint, mut demand) = server(project, name)?;
    attested::fill(&mut demand, &project.root, name).with_context(|| format!("\"{name}\""))?;
    attest::caveat(&demand)
        .inspect(|caveat| note(format_args!("warning: of \"{name}\": {caveat}")));
    Ok(attest::attest(&endpoint, &demand, true).await.map_err(|it| failure(name, &it))?)
}

/// The server with this name, and what it must prove. That has no pins yet.
fn server(project: &Project, name: &str) -> Result<(Endpoint, Demand)> {
    let endpoint = endpoint(project, name)?;
    let Some(demand) = endpoint.attested.clone() else {
        bail!(
            "the project asks no evidence of \"{name}\"\n  \
             help: give it attested = \"tinfoil\", \"near\" or \"anchorite\""
        )
    };
    Ok((endpoint, demand))
}

fn endpoint(project: &Project, name: &str) -> Result<Endpoint> {
    let route = project.bare_policy()?.destinations.remove(name).and_then(|it| it.route);
    let route = route.with_context(|| format!("the project has no server {name:?}"))?;
    anchorite_wire::name::check_name("server", name)?;
    Ok(route.endpoint)
}

fn failure(name: &str, refusal: &Unattested) -> Failure {
    let status = if refusal.is_unreachable() { Status::Unreachable } else { Status::Refused };
    Failure::new(status, format!("\"{name}\" is not attested: {refusal}"))
        .with(json!({ "accepted": false, "checks": refusal.checks }))
}
