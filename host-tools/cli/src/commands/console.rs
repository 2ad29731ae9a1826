//! `console`: the approvers' page.

use std::net::SocketAddr;
use std::path::PathBuf;

use anchorite_client::Principal;
use anchorite_client::login::SignIn;
use anchorite_client::proxy::Loopback;
use anchorite_console::{Lookout, Site, Team, Webhook};
use anchorite_project::files;
use anyhow::{Context as _, Result, bail, ensure};
use serde_json::json;
use tokio::net::TcpListener;

use crate::logins;
use crate::output::{Output, note};
use crate::target::AsPrincipal;

#[derive(clap::Args)]
pub struct Console {
    /// The address or port to serve on (0 takes any). Without --public-url, it must be on loopback
    #[arg(long, value_name = "ADDR", default_value = "0", value_parser = super::connect::address)]
    listen: SocketAddr,
    /// Tell this URL when an effect waits, but not what it is [default: ANCHORITE_WEBHOOK]
    #[arg(long, value_name = "URL")]
    webhook: Option<String>,
    #[command(flatten)]
    principal: AsPrincipal,
    #[command(flatten)]
    team: Option<ForTeam>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "For a team")]
#[group(requires_all = ["public_url", "tls_cert", "tls_key"])]
struct ForTeam {
    /// Serve HTTPS to people who sign in, and who reach it at this https://HOST[:PORT]
    #[arg(long, value_name = "URL", required = false)]
    public_url: String,
    /// The certificate for that host, and then its chain, as PEM
    #[arg(long, value_name = "FILE", required = false)]
    tls_cert: PathBuf,
    /// The certificate's private key, as PEM
    #[arg(long, value_name = "FILE", required = false)]
    tls_key: PathBuf,
    /// The broker's --https, as https://HOST:PORT [default: the project's `run`]
    #[arg(long, value_name = "URL")]
    broker: Option<String>,
}

impl Console {
    pub async fn run(self, output: Output) -> Result<()> {
        let webhook =
            self.webhook.or(std::env::var("ANCHORITE_WEBHOOK").ok().filter(|url| !url.is_empty()));
        let webhook = webhook.as_deref().map(Webhook::new).transpose()?;
        if let Some(team) = self.team {
            return team.run(output, self.listen, &self.principal, webhook).await;
        }
        ensure!(
            self.listen.ip().is_loopback(),
            "{} is not a loopback address\n  \
             help: to serve a team over HTTPS, give --public-url, --tls-cert and --tls-key",
            self.listen
        );
        let server = Loopback::bind(self.listen).await?;
        let (principal, vm) = self.principal.connect_to_vm().await?;
        let console = anchorite_console::Console::new(principal, vm.endpoint().clone()).await?;
        let url = server.url() + "/";
        note("Open this address. Until this command ends, whoever has it can act with your key.");
        output.report(json!({ "url": url }), &url)?;
        match console.serve(server, webhook, note).await {}
    }
}

impl ForTeam {
    async fn run(
        self,
        output: Output,
        listen: SocketAddr,
        target: &AsPrincipal,
        webhook: Option<Webhook>,
    ) -> Result<()> {
        anchorite_client::processor::check()?;
        let key = files::text(&self.tls_key, files::read_secret(&self.tls_key)?)?;
        let site = Site::new(&self.public_url, &files::read_text(&self.tls_cert)?, &key)?;
        ensure!(
            listen.port() != 0,
            "a team's console needs a port that the public URL leads to\n  \
             help: give --listen, as in --listen 0.0.0.0:443"
        );
        let endpoint = target.endpoint()?;
        let lookout = match (webhook, target.key()) {
            (None, None) => None,
            (Some(webhook), Some(key)) => {
                let principal = Principal::connect(&endpoint, logins::credentials(key)?).await?;
                Some(Lookout::new(principal, endpoint.clone(), webhook).await?)
            }
            (Some(_), None) => bail!(
                "with nobody signed in, a team's console cannot learn what waits for its webhook\n  \
                 help: give --key the key of a principal with may = [\"audit\"]"
            ),
            (None, Some(_)) => bail!(
                "a team's console acts as the people who sign in, and uses --key only for a webhook\n  \
                 help: leave out --key, or give --webhook"
            ),
        };
        let broker = match self.broker {
            Some(url) => url,
            None => logins::test_broker(&endpoint.pins)?
                .context("give the broker's address with --broker https://HOST:PORT")?,
        };
        let sign_in = SignIn::new(&broker, &endpoint.pins)?;
        let (url, redirect_uri) = (site.url(), site.redirect_uri());
        let team = Team::new(site, endpoint, sign_in).await?;
        let listener = TcpListener::bind(listen)
            .await
            .with_context(|| format!("cannot listen on {listen}"))?;
        note(format_args!(
            "People sign in at this address. Their provider must allow the redirect URI {redirect_uri}"
        ));
        output.report(json!({ "url": url, "redirect_uri": redirect_uri }), &url)?;
        match team.serve(listener, lookout, note).await {}
    }
}
