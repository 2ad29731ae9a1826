//! A project's server as OAuth sees it, and the token that a broker's folder has for it.

use anchorite_broker::oauth::{Login, ProtectedServer};
use anchorite_broker::{Home, TEST_INSTANCE, now};
use anchorite_project::Project;
use anchorite_wire::policy::{Policy, Service};
use anchorite_wire::secrets::{Probe, token_hash};
use anyhow::{Context as _, Result, bail, ensure};

use crate::commands::broker::Place;
use crate::output::{Failure, Status};

/// A server, and the name of the secret that holds its login.
pub struct Protected {
    pub secret: String,
    pub server: ProtectedServer,
}

/// Which login a command uses.
#[derive(clap::Args)]
pub struct StoredLogin {
    /// Use this instance's own login
    #[arg(long, value_name = "NAME")]
    instance: Option<String>,
    #[command(flatten)]
    place: Place,
}

impl Protected {
    /// The server called `name`. `probe` is a path to GET in place of the usual probe.
    pub fn of(
        project: &Project,
        policy: &Policy,
        name: &str,
        probe: Option<String>,
    ) -> Result<Self> {
        let route = policy.destinations.get(name).and_then(|it| it.route.as_ref());
        let route = route.with_context(|| {
            format!("the project has no upstream, model or destination {name:?} with a url")
        })?;
        let login = route.login.as_ref().with_context(|| {
            format!("the project names no secret in which to keep a login for {name:?}\n  help: add `secret = {name:?}` to its table")
        })?;
        let token_header = login.header.clone().context(
            "the server's url has {secret}, and an OAuth token goes only in a header\n  help: take it out of url",
        )?;
        let (target, authority) = project.target_and_authority(name)?;
        let (path, query) = target.split_at(target.find('?').unwrap_or(target.len()));
        let path = match &route.service {
            Service::Api(api) => api.paths.first().map_or(path, String::as_str).into(),
            Service::Model(model) => {
                let path = model.path.split('?').next().unwrap_or_default();
                path.trim_end_matches("/chat/completions").to_owned() + "/models"
            }
            _ => path.to_owned(),
        };
        let is_mcp = matches!(route.service, Service::Upstream(_)) && probe.is_none();
        let server = ProtectedServer {
            url: format!("https://{}{target}", route.endpoint),
            is_mcp: matches!(route.service, Service::Upstream(_)),
            authority,
            headers: route.headers.clone(),
            token_header,
            probe: Probe { target: probe.unwrap_or(path + query), is_mcp },
        };
        Ok(Self { secret: login.secret.clone(), server })
    }
}

impl StoredLogin {
    /// A live token for the server called `name`, if its secret is a login. Unless a broker is named, the
    /// project's own is looked at first, and then that of its test boots.
    pub async fn token(
        &self,
        project: &Project,
        policy: &Policy,
        name: &str,
    ) -> Result<Option<String>> {
        let route = policy.destinations.get(name).and_then(|it| it.route.as_ref());
        let Some(login) = route.and_then(|it| it.login.as_ref()).filter(|it| it.header.is_some())
        else {
            return Ok(None);
        };
        let is_named = self.place.test || self.place.dir.is_some();
        let of_test_boots = Place { dir: None, test: true };
        for place in [&self.place].into_iter().chain((!is_named).then_some(&of_test_boots)) {
            if place.dir.is_none() && !place.folder()?.exists() {
                continue;
            }
            let home = place.open()?;
            let instance = self.instance.as_deref().or(place.test.then_some(TEST_INSTANCE));
            if let Some((instance, _)) = home.secrets()?.login_for(instance, &login.secret) {
                let protected = Protected::of(project, policy, name, None)?;
                return live_token(&home, instance, &protected, name).await.map(Some);
            }
        }
        Ok(None)
    }
}

/// The stored login's token, renewed if it has expired or the server refuses it.
async fn live_token(
    home: &Home,
    instance: Option<&str>,
    protected: &Protected,
    name: &str,
) -> Result<String> {
    /// A renewal is not due within a second of the one before.
    const PAUSE: std::time::Duration = std::time::Duration::from_secs(1);
    const RENEWALS: usize = 3;

    let Protected { secret, server } = protected;
    let help = format!("log in again with `anchorite upstream login {name}`");
    let stored = || -> Result<Login> {
        let login = home
            .secrets()?
            .login(instance, secret)
            .cloned()
            .context("the login has been removed")?;
        ensure!(
            login.is_for(server),
            "the login in the secret \"{secret}\" is for another server\n  help: {help}"
        );
        Ok(login)
    };
    let mut failure =
        Failure::new(Status::Unreachable, "the issuer has given no token that the server takes");
    for renewals in 0..=RENEWALS {
        let login = stored()?;
        let token = login.token(now());
        match (token, &login.probe) {
            (Some(token), Some(probe)) if server.refuses(probe, token).await? => {}
            (Some(token), _) => return Ok(token.into()),
            (None, _) => {}
        }
        if !login.is_renewable() {
            bail!(Failure::new(
                Status::Refused,
                format!("the OAuth login for \"{name}\" has ended\n  help: {help}")
            ));
        } else if renewals == RENEWALS {
            break;
        } else if renewals > 0 {
            tokio::time::sleep(PAUSE).await;
        }
        let refused = token.map(|token| token_hash(token.as_bytes()));
        if let Err(error) = home.renew_login(instance, secret, refused).await {
            failure.message = format!("cannot renew the login: {error}");
        }
    }
    bail!(Failure::new(failure.status, format!("{failure}\n  help: if that lasts, {help}")))
}
