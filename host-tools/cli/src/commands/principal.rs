//! `principal`: the broker's owner sets how people sign in, sees who has, and revokes them.

mod listing;
mod provider;

use anchorite_broker::Home;
use anchorite_project::test_state::{INSTANCE, OWNER};
use anchorite_project::{CONFIG, Project};
use anchorite_wire::policy::Policy;
use anchorite_wire::text::quoted;
use anyhow::{Result, bail, ensure};
use serde_json::json;

use super::broker::Place;
use crate::output::{Output, note};

#[derive(clap::Subcommand)]
pub enum Principal {
    /// Set the OpenID Connect provider at which an instance's people sign in
    Provider(Box<provider::SetProvider>),
    /// Set the roles that one of the provider's groups gives, from its members' next sign-in
    Map {
        group: String,
        /// As anchorite.toml declares them
        #[arg(required = true, value_name = "ROLE")]
        roles: Vec<String>,
        #[command(flatten)]
        at: Instances,
    },
    /// Let a group give no role, from its members' next sign-in
    Unmap {
        group: String,
        #[command(flatten)]
        at: Instances,
    },
    /// Show the provider, the groups, who has signed in and who is revoked
    List(Instances),
    /// Refuse a person or a fixed principal at once, and end their cells
    Revoke(Named),
    /// End a revocation. The cells stay ended, and a person must sign in again
    Reinstate(Named),
}

#[derive(clap::Args)]
pub struct Named {
    /// As the log has it
    name: String,
    #[command(flatten)]
    at: Instances,
}

#[derive(clap::Args)]
pub struct Instances {
    /// [default: every instance to list, revoke or reinstate; else the only one]
    #[arg(long, value_name = "NAME")]
    instance: Option<String>,
    #[command(flatten)]
    place: Place,
}

impl Principal {
    pub async fn run(self, output: Output) -> Result<()> {
        match self {
            Self::Provider(command) => command.run(output).await,
            Self::Map { group, roles, at } => map(output, &at, &group, roles),
            Self::Unmap { group, at } => map(output, &at, &group, Vec::new()),
            Self::List(at) => listing::list(output, &at),
            Self::Revoke(named) => named.revoke(output),
            Self::Reinstate(named) => named.reinstate(output),
        }
    }
}

impl Named {
    fn revoke(&self, output: Output) -> Result<()> {
        let name = &self.name();
        ensure!(
            !self.at.place.test || name != OWNER,
            "`anchorite run` itself acts as {OWNER}, so that principal cannot be revoked"
        );
        let (home, instances) = self.at.all()?;
        let mut known = policy_here().is_some_and(|it| it.principals.contains_key(name));
        for instance in &instances {
            home.revoke(instance, name)?;
            known |= home.people(instance)?.sign_in.known.contains_key(name);
        }
        if !known {
            note(format_args!(
                "warning: nobody has signed in as \"{name}\", and no {CONFIG} here has that principal; check the name against `anchorite principal list`"
            ));
        }
        let text = format!(
            "Revoked \"{name}\" in {}. Their requests are refused, and their cells end.",
            instances.join(", ")
        );
        output.report(json!({ "name": name, "instances": instances, "known": known }), text)
    }

    fn reinstate(&self, output: Output) -> Result<()> {
        let name = &self.name();
        let (home, all) = self.at.all()?;
        let mut instances = Vec::new();
        for instance in all {
            if home.reinstate(&instance, name)? {
                instances.push(instance);
            }
        }
        ensure!(
            !instances.is_empty(),
            "{} is not revoked\n  help: `anchorite principal list` shows who is",
            quoted(name)
        );
        let text = format!("Reinstated \"{name}\" in {}.", instances.join(", "));
        output.report(json!({ "name": name, "instances": instances }), text)
    }

    /// A person's name is in lower case, however it is typed.
    fn name(&self) -> String {
        let name = self.name.trim();
        if name.contains('@') { name.to_ascii_lowercase() } else { name.into() }
    }
}

impl Instances {
    fn all(&self) -> Result<(Home, Vec<String>)> {
        let home = self.place.open()?;
        let names = match &self.instance {
            Some(name) => vec![name.clone()],
            None if self.place.test => vec![INSTANCE.into()],
            None => home.instances()?,
        };
        ensure!(
            !names.is_empty(),
            "this broker has no instance\n  help: run `anchorite instance add NAME`"
        );
        Ok((home, names))
    }

    fn one(&self) -> Result<(Home, String)> {
        let (home, names) = self.all()?;
        match <[String; 1]>::try_from(names) {
            Ok([name]) => Ok((home, name)),
            Err(names) => bail!("choose one of {} with --instance", names.join(", ")),
        }
    }
}

fn map(output: Output, at: &Instances, group: &str, roles: Vec<String>) -> Result<()> {
    let (home, instance) = at.one()?;
    home.map_group(&instance, group, roles.iter().cloned().collect())?;
    if let Some(policy) = policy_here() {
        for role in roles.iter().filter(|role| !policy.roles.contains_key(*role)) {
            note(format_args!("warning: {CONFIG} has no [roles.{role}], so that gives nothing"));
        }
    }
    let gives = if roles.is_empty() { "no role".into() } else { roles.join(", ") };
    let text = format!("From the next sign-in to \"{instance}\", {} gives {gives}.", quoted(group));
    output.report(json!({ "instance": instance, "group": group, "roles": roles }), text)
}

/// The policy of the project in this folder, which serves only to catch a misspelt name.
fn policy_here() -> Option<Policy> {
    Project::here().ok()?.bare_policy().ok()
}
