//! What a project needs in order to reach a front: its table, the certificate, the token and the pins.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::{Command, Stdio};
use std::{fs, io};

use anchorite_dispatch::admission;
use anchorite_project::{CONFIG, Project, files, pinned};
use anchorite_wire::secrets::Credential;
use anyhow::{Context as _, Result, bail};
use toml_edit::{DocumentMut, Item, Key, Value};

use super::identity::Identity;
use crate::commands::broker::Place;
use crate::commands::tool::manifest::set;
use crate::output::{Failure, Status};

pub struct UpstreamTable<'a> {
    pub name: &'a str,
    pub url: &'a str,
    /// Only with a label is the project changed, since nothing here can tell what the server may see.
    pub label: Option<&'a str>,
    pub tools: &'a BTreeSet<String>,
    pub allowed: &'a [String],
    pub identity: &'a Identity,
}

/// How the project in this folder stands to the front.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    /// There is no project, or it does not lead to this front.
    Absent,
    Added,
    /// Its table now has another URL or certificate.
    Moved,
    Unchanged,
}

impl Standing {
    pub fn is_in_project(self) -> bool {
        self != Self::Absent
    }
}

impl UpstreamTable<'_> {
    /// The front must be serving, since the tools are pinned through it.
    pub async fn set_up(&self) -> Result<Standing> {
        if !Path::new(CONFIG).exists() {
            return Ok(Standing::Absent);
        }
        let lock = self.identity.lock_project()?;
        let before = files::read_text(CONFIG.as_ref())?;
        let mut document: DocumentMut = before.parse().context(CONFIG)?;
        let standing = match document.get("upstreams").and_then(|all| all.get(self.name)) {
            Some(table) if self.leads_here(table) => Standing::Unchanged,
            _ if self.label.is_none() => return Ok(Standing::Absent),
            None => {
                self.write(&format!("{}\n\n{}", before.trim_end(), self.text()))?;
                Standing::Added
            }
            Some(table) if text_of(table, "secret") == Some(&self.secret()) => {
                set(&mut document["upstreams"][self.name]["url"], self.url.into());
                set(&mut document["upstreams"][self.name]["ca"], self.ca().into());
                self.write(&document.to_string())?;
                Standing::Moved
            }
            Some(_) => bail!(
                "the project's [upstreams.{}] is another server\n  help: give another --name",
                self.name
            ),
        };
        drop(lock);
        let token = Credential(self.identity.token.clone().into());
        Place::of_test_boots().open()?.set_secret(None, &self.secret(), token)?;
        if standing == Standing::Added
            || self.label.is_some() && !pinned::path("".as_ref(), self.name).exists()
        {
            self.pin().await?;
        }
        Ok(standing)
    }

    /// The table for `anchorite.toml`.
    pub fn text(&self) -> String {
        let name = Key::new(self.name);
        let label = Value::from(self.label.unwrap_or("LABEL"));
        let mut text = format!(
            "[upstreams.{name}]\nurl = \"{}\"\nca = \"{}\"\nsecret = \"{}\"\n\
             accepts = {label}\nreturns = {label}\n\n[upstreams.{name}.tools]\n",
            self.url,
            self.ca(),
            self.secret()
        );
        for tool in self.tools {
            let calls = if self.allowed.contains(tool) { "allow" } else { "ask" };
            text += &format!("{} = \"{calls}\"\n", Key::new(tool));
        }
        text
    }

    /// What was done, and what is left to do.
    pub fn advice(&self, standing: Standing) -> String {
        let (name, secret, ca) = (self.name, self.secret(), self.ca());
        let (token, certificate) = (self.identity.token_file(), self.identity.certificate_file());
        let (token, certificate) = (token.display(), certificate.display());
        let store = format!("anchorite secret set {secret} < {token}");
        let done = match standing {
            Standing::Absent => {
                return format!(
                    "In a project, --label LABEL sets it up. To do that by hand, put this in {CONFIG}:\n\n{}\n\
                     and run these, the second with --test for test boots:\n\n\
                     install -D -m 644 {certificate} {ca}\n{store}\n\
                     anchorite upstream pin {name} --secret-file {token}",
                    self.text()
                );
            }
            Standing::Added => format!(
                "Added [upstreams.{name}] to {CONFIG}, where you can remove tools or let their calls go ahead. \
                 The next `anchorite run` has them."
            ),
            Standing::Moved => format!(
                "[upstreams.{name}] has a new url or certificate, so boot or build again. Its labels and tools are as they were."
            ),
            Standing::Unchanged => {
                format!(
                    "The project has [upstreams.{name}], whose labels and tools are as they were."
                )
            }
        };
        format!("{done}\nTest boots have the token. For a broker: {store}")
    }

    fn secret(&self) -> String {
        format!("{}-front", self.name)
    }

    fn ca(&self) -> String {
        format!("upstreams/{}.pem", self.name)
    }

    fn leads_here(&self, table: &Item) -> bool {
        let certificate =
            text_of(table, "ca").and_then(|file| files::read_text(file.as_ref()).ok());
        text_of(table, "url") == Some(self.url)
            && text_of(table, "secret") == Some(&self.secret())
            && certificate.as_ref() == Some(&self.identity.certificate)
    }

    /// Writes the project file and the certificate, and puts both back if the guest would refuse them.
    fn write(&self, config: &str) -> Result<()> {
        let (config_file, ca_file) = (Path::new(CONFIG).canonicalize()?, self.ca());
        let ca_file = Path::new(&ca_file);
        let (old_config, old_ca) = (fs::read(&config_file)?, fs::read(ca_file).ok());
        files::write(ca_file, &self.identity.certificate)?;
        files::write(&config_file, in_style_of(&old_config, config))?;
        let Err(error) = check_project() else { return Ok(()) };
        files::write(&config_file, old_config)?;
        match old_ca {
            Some(old) => files::write(ca_file, old)?,
            None => fs::remove_file(ca_file)?,
        }
        Err(error.context(format!("[upstreams.{}] was not set up", self.name)))
    }

    /// Runs `upstream pin`, which shows each definition. That goes to standard error, so that `--json`
    /// still prints one line.
    async fn pin(&self) -> Result<()> {
        let mut pin = Command::new(std::env::current_exe()?);
        pin.args(["upstream", "pin", self.name, "--secret-file"]).arg(self.identity.token_file());
        pin.stdin(Stdio::null()).stdout(io::stderr());
        let mut child = anchorite_launcher::spawn_tied(pin)?;
        if !tokio::task::spawn_blocking(move || child.wait()).await??.success() {
            let message = format!(
                "[upstreams.{}] is in {CONFIG}, and its tools are not pinned\n  \
                 help: mend what is said above, or take that tool out of the table, and run this again",
                self.name
            );
            bail!(Failure::new(Status::Refused, message));
        }
        Ok(())
    }
}

/// `text` with the byte-order mark and the line endings that reading took from `old`.
fn in_style_of(old: &[u8], text: &str) -> String {
    const MARK: &str = "\u{feff}";
    let mark = if old.starts_with(MARK.as_bytes()) { MARK } else { "" };
    let first_line = old.split(|&byte| byte == b'\n').next().unwrap_or_default();
    let ending = if first_line.ends_with(b"\r") { "\r\n" } else { "\n" };
    [mark, &text.replace('\n', ending)].concat()
}

fn check_project() -> Result<()> {
    let mut policy = Project::here()?.bare_policy()?;
    policy.retain_rules_on(|_| false);
    admission::admit(&policy)?;
    Ok(())
}

fn text_of<'a>(table: &'a Item, key: &str) -> Option<&'a str> {
    table.get(key)?.as_str()
}
