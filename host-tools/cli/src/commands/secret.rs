//! `secret`: the credentials that the broker gives to attested VMs. No command shows a value.

use std::io::{self, BufRead as _, IsTerminal as _};

use anchorite_broker::Scope;
use anchorite_broker::oauth::Login;
use anchorite_project::files;
use anchorite_wire::secrets::Credential;
use anchorite_wire::text::quoted;
use anyhow::{Context as _, Result, ensure};
use rustix::termios::{LocalModes, OptionalActions, tcgetattr, tcsetattr};
use serde_json::json;

use super::broker::Place;
use crate::output::{Output, date, note, table};

/// Linux drops the rest of a longer line, and says nothing.
const TERMINAL_LINE_BYTES: usize = 4096;

#[derive(clap::Args)]
pub struct Secret {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Store standard input, less the white space around it, under a name. Running VMs get it at once
    Set(Named),
    /// Show the names
    List {
        #[command(flatten)]
        place: Place,
    },
    /// Take a secret away, with each instance's own value for it, also from running VMs
    Remove {
        #[command(flatten)]
        secret: Named,
        /// Leave instances their own values
        #[arg(long, conflicts_with = "instance")]
        shared: bool,
    },
}

#[derive(clap::Args)]
struct Named {
    name: String,
    /// For this instance alone [default: for all]
    #[arg(long, value_name = "NAME")]
    instance: Option<String>,
    #[command(flatten)]
    place: Place,
}

impl Secret {
    pub async fn run(self, output: Output) -> Result<()> {
        self.action.run(output)
    }
}

impl Action {
    fn run(self, output: Output) -> Result<()> {
        let whose = |instance: Option<&str>| instance.unwrap_or("all instances").to_owned();
        let (done, except, Named { name, instance, place }) = match self {
            Self::Set(it) => {
                let home = it.place.open()?;
                ("Set", home.set_secret(it.instance.as_deref(), &it.name, read_value()?)?, it)
            }
            Self::Remove { secret: it, shared } => {
                let all = if shared { Scope::Shared } else { Scope::Everywhere };
                let scope = it.instance.as_deref().map_or(all, Scope::Instance);
                ("Removed", it.place.open()?.remove_secret(scope, &it.name)?, it)
            }
            Self::List { place } => {
                let secrets = place.open()?.secrets()?;
                let each = secrets.names().map(|(name, instance)| {
                    let mut fields = json!({ "name": name, "instance": instance });
                    if let Some(login) = secrets.login(instance, name) {
                        let Login { host, port, issuer, scope, .. } = login;
                        fields["oauth"] = json!({
                            "server": format!("{host}:{port}"), "issuer": issuer, "scope": scope,
                            "expires": login.expires(), "renewable": login.is_renewable(),
                        });
                    }
                    fields
                });
                let rows = secrets.names().map(|(name, instance)| {
                    let login = secrets.login(instance, name).map(describe);
                    [name.into(), whose(instance), login.unwrap_or_default()]
                });
                let has_logins =
                    secrets.names().any(|(name, it)| secrets.login(it, name).is_some());
                let heading = ["SECRET", "FOR", if has_logins { "OAUTH" } else { "" }];
                let text = table([heading.map(String::from)].into_iter().chain(rows));
                return output.report(json!({ "secrets": Vec::from_iter(each) }), text);
            }
        };
        let text = if except.is_empty() {
            let whose = if place.test { "test boots".into() } else { whose(instance.as_deref()) };
            format!("{done} the secret \"{name}\" for {whose}.")
        } else {
            format!(
                "{done} the secret \"{name}\" only for instances with no value of their own. These keep theirs: {}.\n\
                 `anchorite secret remove {name} --instance NAME` takes one away.",
                except.join(", ")
            )
        };
        output.report(json!({ "name": name, "instance": instance, "except": except }), text)
    }
}

fn describe(login: &Login) -> String {
    let state = match login.expires() {
        _ if login.is_renewable() => "renewed by the broker".into(),
        Some(time) => format!("cannot be renewed, and ends at {}", date(time)),
        None => "cannot be renewed".into(),
    };
    format!("{}:{}, from {}, {state}", login.host, login.port, quoted(&login.issuer))
}

/// `echo` and editors add white space or a byte-order mark, with which no header could start or end.
pub(super) fn read_value() -> Result<Credential> {
    let read = Credential(if io::stdin().is_terminal() {
        read_unseen()?
    } else {
        files::read_from(io::stdin(), files::TEXT_BYTES).context("cannot read the value")?
    });
    let value = read.0.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&read.0);
    Ok(Credential(value.trim_ascii().into()))
}

fn read_unseen() -> Result<Vec<u8>> {
    let input = io::stdin();
    let mut line = Vec::new();
    let usual = tcgetattr(&input)?;
    let mut quiet = usual.clone();
    quiet.local_modes.remove(LocalModes::ECHO);
    tcsetattr(&input, OptionalActions::Now, &quiet)?;
    note("Type the value, which is not shown, and press Enter.");
    let read = input.lock().read_until(b'\n', &mut line);
    // The rest of a longer paste must not reach the shell.
    tcsetattr(&input, OptionalActions::Flush, &usual)?;
    ensure!(
        read? < TERMINAL_LINE_BYTES,
        "a terminal cuts a value this long\n  help: give it on standard input, from a file"
    );
    Ok(line)
}
