//! `upstream login`: gets OAuth tokens for a server, and leaves them with the broker.

use std::path::{Path, PathBuf};

use anchorite_broker::oauth::{self, Discovered, LoginOptions, Resource};
use anchorite_client::login::Redirect;
use anchorite_project::{Project, endpoint, files};
use anchorite_wire::text::quoted;
use anyhow::{Context as _, Result, ensure};
use serde_json::json;

use super::protected::Protected;
use crate::commands::broker::Place;
use crate::commands::login::in_browser;
use crate::commands::secret::read_value;
use crate::output::{Output, note};

#[derive(clap::Args)]
pub struct Login {
    /// As in [upstreams.NAME], [destinations.NAME] or [models.NAME]
    name: String,
    /// An application that you have registered with the issuer [default: register one]
    #[arg(long, value_name = "ID")]
    client_id: Option<String>,
    /// A file with that application's secret; - is standard input
    #[arg(long, value_name = "FILE", requires = "client_id")]
    client_secret_file: Option<PathBuf>,
    /// Log in as that application, with no person and no browser
    #[arg(long, requires = "client_secret_file", conflicts_with_all = ["authorize_url", "port", "no_browser"])]
    client_credentials: bool,
    /// Ask for this scope; may be repeated [default: those that the server names]
    #[arg(long)]
    scope: Vec<String>,
    /// Who issues the tokens [default: whom the server names]
    #[arg(long, value_name = "URL")]
    issuer: Option<String>,
    /// The token endpoint of an issuer that has no metadata
    #[arg(long, value_name = "URL", requires = "client_id")]
    token_url: Option<String>,
    /// Its authorization endpoint
    #[arg(long, value_name = "URL", requires = "token_url")]
    authorize_url: Option<String>,
    /// The authorities that may vouch for the issuer [default: the server's `ca` on its own host, else the system's]
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// The issuer's name for the server [default: the server's name for itself]
    #[arg(long, value_name = "URI")]
    resource: Option<String>,
    /// Name no resource, for an issuer that refuses one
    #[arg(long, conflicts_with = "resource")]
    no_resource: bool,
    /// One more parameter for the issuer, such as audience=API; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = name_and_value)]
    param: Vec<(String, String)>,
    /// A path at which a GET is answered with 401 only if the token is dead [default: the server's own]
    #[arg(long, value_name = "PATH")]
    probe: Option<String>,
    /// The port of the redirect URI, which with --issuer is http://127.0.0.1:PORT/upstream; 0 takes any
    #[arg(long, default_value_t = 0)]
    port: u16,
    /// Only print the address
    #[arg(long)]
    no_browser: bool,
    /// For this instance alone [default: for all]
    #[arg(long, value_name = "NAME")]
    instance: Option<String>,
    #[command(flatten)]
    place: Place,
}

impl Login {
    pub async fn run(&self, output: Output) -> Result<()> {
        let (project, name) = (Project::here()?, &self.name);
        let policy = project.bare_policy()?;
        let Protected { secret, mut server } =
            Protected::of(&project, &policy, name, self.probe.clone())?;
        // The login's own requests would show the token to a key that nobody has attested.
        let route = policy.destinations.get(name).and_then(|it| it.route.as_ref());
        ensure!(
            route.is_none_or(|route| route.endpoint.attested.is_none()),
            "an attested server cannot have an OAuth login\n  help: give it a key with `anchorite secret set`"
        );
        ensure!(
            self.place.test
                || !policy.vault.is_some_and(|vault| vault.secrets.contains_key(&secret)),
            "the secret \"{secret}\" comes from Vault\n  help: take it out of [vault.secrets]"
        );
        let with_token_url_alone = self.token_url.is_some() && self.authorize_url.is_none();
        ensure!(
            self.client_credentials || !with_token_url_alone,
            "with --token-url, give --authorize-url or --client-credentials"
        );
        // Whatever could keep the login from being stored is found before anyone goes to a browser.
        let home = self.place.open()?;
        self.instance.iter().try_for_each(|instance| home.status(instance).map(drop))?;
        home.secrets()?;

        server.follow_slash().await?;
        let discovered = Discovered::find(&server, self.options()?).await?;
        let store = |login: oauth::Login| -> Result<_> {
            let except = home.set_login(self.instance.as_deref(), &secret, login.clone())?;
            Ok((login, except))
        };
        let (login, except) = if self.client_credentials {
            store(discovered.with_client_credentials().await?)?
        } else {
            let redirect = Redirect::bind(self.port).await?.at(discovered.redirect_path());
            let authorization = discovered.authorize(&redirect.uri()).await?;
            note(format_args!(
                "\"{name}\" will get tokens from {}, for {}.",
                quoted(authorization.issuer()),
                authorization
                    .scope()
                    .map_or("its default scopes".into(), |it| format!("the scopes {it:?}"))
            ));
            let finish = async |query: &str| store(authorization.finish(query).await?);
            let page = |stored: &Result<_>| match stored {
                Ok(_) => format!("Anchorite is logged in to {name}. You can close this page.\n"),
                Err(error) => format!("Anchorite is not logged in to {name}.\n\n{error:#}\n"),
            };
            let request = authorization.request();
            in_browser(request.url(), self.no_browser, redirect.receive(request, finish, page))
                .await??
        };
        self.report(output, &secret, &login, &except)
    }

    fn options(&self) -> Result<LoginOptions> {
        Ok(LoginOptions {
            issuer: self.issuer.clone(),
            token_url: self.token_url.clone(),
            authorize_url: self.authorize_url.clone(),
            authority: self.ca.as_deref().map(endpoint::authorities_pem).transpose()?,
            client_id: self.client_id.clone(),
            client_secret: self
                .client_secret_file
                .as_deref()
                .map(read_client_secret)
                .transpose()?,
            scope: (!self.scope.is_empty()).then(|| self.scope.join(" ")),
            resource: match &self.resource {
                Some(resource) => Resource::Given(resource.clone()),
                None if self.no_resource => Resource::Omitted,
                None => Resource::Discovered,
            },
            parameters: self.param.clone(),
        })
    }

    fn report(
        &self,
        output: Output,
        secret: &str,
        login: &oauth::Login,
        except: &[String],
    ) -> Result<()> {
        if login.probe.is_none() {
            note(
                "warning: the server's answer to the probe does not show whether a token is dead, so calls will fail \
                 if one ends early\n  help: give --probe a path that answers 401 only then",
            );
        }
        if !login.is_renewable() {
            note(
                "warning: the issuer gave no refresh token, so you must log in again when this token ends",
            );
        }
        if !except.is_empty() {
            note(format_args!(
                "warning: these instances keep their own value: {}",
                except.join(", ")
            ));
        }
        let whose = match &self.instance {
            _ if self.place.test => "test boots",
            Some(instance) => instance,
            None => "all instances",
        };
        output.report(
            json!({
                "name": self.name, "secret": secret, "instance": self.instance, "except": except,
                "issuer": login.issuer, "scope": login.scope, "expires": login.expires(),
                "renewable": login.is_renewable(), "probe": login.probe.as_ref().map(|it| &it.target),
            }),
            format_args!(
                "Logged in to \"{}\" at {}. The broker keeps the login as the secret \"{secret}\", for {whose}.",
                self.name,
                quoted(&login.issuer)
            ),
        )
    }
}

fn read_client_secret(file: &Path) -> Result<String> {
    let text = match file.to_str() {
        Some("-") => String::from_utf8(read_value()?.0.clone())
            .ok()
            .context("the client secret is not text")?,
        _ => files::read_text(file)?,
    };
    ensure!(!text.trim().is_empty(), "the client secret is empty");
    Ok(text.trim().into())
}

fn name_and_value(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) =
        text.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or("write NAME=VALUE")?;
    Ok((name.into(), value.into()))
}
