//! `login` and `logout`: a person's sign-in on this device.

use std::io::{self, IsTerminal as _};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use anchorite_client::login::{Redirect, SignIn};
use anchorite_project::files;
use anchorite_wire::person::Certificate;
use anyhow::{Context as _, Result};
use serde_json::json;

use crate::logins;
use crate::output::{Failure, Output, Status, date, note};
use crate::target::{pins_or_test, warn};

/// How long a person has at the provider.
const PATIENCE: Duration = Duration::from_secs(600);

#[derive(clap::Args)]
pub struct Login {
    /// The broker's --https, as https://HOST:PORT [default: as last time, or the project's `run`]
    #[arg(long, value_name = "URL")]
    broker: Option<String>,
    /// The pins of the instance to sign in to [default: the project's `run`]
    #[arg(long, value_name = "FILE")]
    pins: Option<PathBuf>,
    /// Take just this one of your roles; may be repeated [default: all]
    #[arg(long, value_name = "NAME")]
    role: Vec<String>,
    /// Keep the sign-in here, for --key [default: where commands find it by their pins]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// The port of the redirect URI, http://127.0.0.1:PORT/callback; 0 takes any
    #[arg(long, default_value_t = 0)]
    port: u16,
    /// Only print the address
    #[arg(long)]
    no_browser: bool,
}

#[derive(clap::Args)]
pub struct Logout {
    /// The pins of the instance [default: the project's `run`]
    #[arg(long, value_name = "FILE")]
    pins: Option<PathBuf>,
}

impl Login {
    pub async fn run(self, output: Output) -> Result<()> {
        let pins = pins_or_test(self.pins.as_deref())?;
        warn(&pins);
        let path = self.out.clone().map_or_else(|| logins::path(&pins), Ok)?;
        let earlier = path.exists().then(|| logins::read(&path)).transpose();
        let earlier = earlier.context("a sign-in replaces nothing but another sign-in")?;
        let broker = match self.broker {
            Some(url) => url,
            None => logins::test_broker(&pins)?
                .or(earlier.map(|it| it.broker_url))
                .context("give the broker's address with --broker https://HOST:PORT")?,
        };
        let sign_in = SignIn::new(&broker, &pins)?.with_roles(self.role.into_iter().collect());
        files::prepare_for_secret(&path)?;

        let redirect = Redirect::bind(self.port).await?;
        let attempt = sign_in.begin(&redirect.uri()).await?;
        let url = attempt.url().to_owned();
        let login = in_browser(&url, self.no_browser, redirect.finish(attempt)).await??;
        files::write_private(&path, login.to_json())?;

        let Certificate { instance, key, person, expires } = &login.certificate.statement;
        let file = path.display().to_string();
        let how = match self.out {
            Some(_) => format!("Give commands --key {file}."),
            None => "Commands for this instance now act as you, until `anchorite logout`.".into(),
        };
        let roles = Vec::from_iter(person.roles.iter().map(String::as_str)).join(", ");
        let until = date(*expires);
        output.report(
            json!({
                "person": person.name, "roles": person.roles, "instance": instance,
                "key": key, "expires": expires, "file": file,
            }),
            format_args!(
                "Signed in to \"{instance}\" as {} ({roles}), until {until}.\n{how}",
                person.name
            ),
        )
    }
}

impl Logout {
    pub fn run(self, output: Output) -> Result<()> {
        let path = logins::path(&pins_or_test(self.pins.as_deref())?)?;
        let removed = path.exists();
        if removed {
            std::fs::remove_file(&path)
                .with_context(|| format!("cannot remove {}", path.display()))?;
        }
        let text = if removed { "Signed out." } else { "You were not signed in." };
        output.report(json!({ "removed": removed }), text)
    }
}

/// Sends the person to `url`, and waits until their browser `comes_back`.
pub(super) async fn in_browser<T>(
    url: &str,
    only_print: bool,
    comes_back: impl Future<Output = T>,
) -> Result<T, Failure> {
    note(format_args!("Sign in at this address, in a browser on this machine:\n{url}"));
    if !only_print && io::stderr().is_terminal() {
        open_browser(url);
    }
    let late = |_| Failure::new(Status::Unreachable, "the browser did not come back in time");
    tokio::time::timeout(PATIENCE, comes_back).await.map_err(late)
}

/// The address has been printed, so a failure needs no word. No shell sees it.
fn open_browser(url: &str) {
    let (program, arguments): (_, &[_]) = match std::env::consts::OS {
        "macos" => ("open", &[]),
        "windows" => ("rundll32", &["url.dll,FileProtocolHandler"]),
        _ => ("xdg-open", &[]),
    };
    let mut opener = Command::new(program);
    opener
        .args(arguments)
        .arg(url)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    std::thread::spawn(move || opener.status());
}
