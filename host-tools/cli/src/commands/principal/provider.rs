//! `principal provider`: which identity provider the broker believes.

use std::path::PathBuf;

use anchorite_broker::{MOST_MINUTES, Provider};
use anchorite_project::files;
use anyhow::{Context as _, Result, ensure};
use serde_json::{Value, json};

use super::Instances;
use crate::commands::secret::read_value;
use crate::output::Output;

#[derive(clap::Args)]
pub struct SetProvider {
    /// The provider, exactly as its tokens name it
    #[arg(long, value_name = "URL", required_unless_present = "remove", requires = "client_id")]
    issuer: Option<String>,
    /// The id of the application that you registered there
    #[arg(long, value_name = "ID", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    client_id: Option<String>,
    /// Read that application's secret from standard input
    #[arg(long)]
    client_secret_stdin: bool,
    /// The only authorities that may vouch for the provider, in PEM [default: the system's]
    #[arg(long, value_name = "FILE")]
    authority: Option<PathBuf>,
    /// A scope to ask for besides openid; may be repeated
    #[arg(long, value_name = "NAME", default_values = ["email", "groups"])]
    scope: Vec<String>,
    /// The claim that names a person
    #[arg(long, value_name = "CLAIM", default_value = "email")]
    name_claim: String,
    /// The claim that lists their groups
    #[arg(long, value_name = "CLAIM", default_value = "groups")]
    groups_claim: String,
    /// How long a sign-in lasts
    #[arg(long, value_name = "N", default_value_t = 60, value_parser = 1..=i64::from(MOST_MINUTES))]
    minutes: i64,
    /// Let nobody sign in any more
    #[arg(long, conflicts_with_all = ["issuer", "client_id"])]
    remove: bool,
    #[command(flatten)]
    at: Instances,
}

impl SetProvider {
    pub async fn run(self, output: Output) -> Result<()> {
        let (home, instance) = self.at.one()?;
        let provider = self.provider()?;
        let text = match &provider {
            Some(provider) => {
                provider.check().await?;
                format!(
                    "People sign in to \"{instance}\" at {}.\nNext: `anchorite principal map GROUP ROLE`.",
                    provider.issuer
                )
            }
            None => format!(
                "Nobody can sign in to \"{instance}\". Sign-ins so far last until they expire."
            ),
        };
        let fields = json!({ "instance": instance, "provider": provider.as_ref().map(describe) });
        home.set_provider(&instance, provider)?;
        output.report(fields, text)
    }

    fn provider(self) -> Result<Option<Provider>> {
        let Some((issuer, client_id)) = self.issuer.zip(self.client_id) else { return Ok(None) };
        let scopes = self.scope.iter().flat_map(|it| it.split_whitespace());
        let scopes = ["openid"].into_iter().chain(scopes.filter(|&it| it != "openid"));
        Ok(Some(Provider {
            issuer: issuer.trim().into(),
            client_id,
            client_secret: self.client_secret_stdin.then(read_secret).transpose()?,
            authority: self.authority.as_deref().map(files::read_text).transpose()?,
            scope: Vec::from_iter(scopes).join(" "),
            name_claim: self.name_claim,
            groups_claim: self.groups_claim,
            minutes: self.minutes.try_into()?,
        }))
    }
}

/// The provider's settings, without its secret.
pub fn describe(it: &Provider) -> Value {
    json!({
        "issuer": it.issuer, "client_id": it.client_id, "scope": it.scope, "minutes": it.minutes,
        "name_claim": it.name_claim, "groups_claim": it.groups_claim,
        "has_secret": it.client_secret.is_some(), "has_authority": it.authority.is_some(),
    })
}

fn read_secret() -> Result<String> {
    let value = read_value()?;
    ensure!(!value.0.is_empty(), "the client's secret is empty");
    Ok(str::from_utf8(&value.0).context("the client's secret is not UTF-8")?.into())
}
