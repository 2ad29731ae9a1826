//! `broker`: making, running, checking, backing up and restoring the owner's broker.

mod vault;

use std::fs::File;
use std::io::{self, BufWriter};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anchorite_broker::{Admits, Error, Home};
use anchorite_project::test_state::TestState;
use anchorite_project::{PRIVATE, Project, files, keys};
use anyhow::{Context as _, Result, bail, ensure};
use serde_json::json;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use super::instance;
use crate::output::{Failure, Output, Status, note};

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub struct Broker {
    #[command(subcommand)]
    action: Option<Action>,
    /// The releases that may run: a pins file, or a folder with INSTANCE.json for each instance. Changes take effect at once
    #[arg(long, required = true, value_name = "FILE|FOLDER")]
    pins: Option<PathBuf>,
    /// Where VMs connect; port 0 takes any
    #[arg(long, default_value = "127.0.0.1:7443", value_name = "IP:PORT")]
    listen: SocketAddr,
    /// Also serve sign-ins, GET /jwks, GET /health and POST /token here
    #[arg(long, value_name = "IP:PORT")]
    https: Option<SocketAddr>,
    /// A host name or address by which clients reach --https; may be repeated
    #[arg(long, requires = "https", value_name = "HOST")]
    name: Vec<String>,
    #[command(flatten)]
    place: Place,
}

/// Which broker's folder a command acts on.
#[derive(clap::Args)]
pub struct Place {
    /// The broker's own folder [default: .anchorite/broker]
    #[arg(long, value_name = "FOLDER")]
    pub dir: Option<PathBuf>,
    /// Use the broker of this project's `run`
    #[arg(long, conflicts_with = "dir")]
    pub test: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make the broker's folder
    Init {
        /// The private key whose public half images pin; it is copied [default: the project's]
        #[arg(long, value_name = "FILE")]
        key: Option<PathBuf>,
        /// Where logs and snapshots go: a folder, or s3://BUCKET/PREFIX [default: within the broker's folder]
        #[arg(long, value_name = "WHERE")]
        storage: Option<String>,
        #[command(flatten)]
        place: Place,
    },
    /// Read all that is in storage, and say whether it is whole
    Check {
        #[command(flatten)]
        place: Place,
    },
    /// Write the broker's keys, secrets and instances to one file, unencrypted, with any storage in its folder
    Backup {
        /// - writes to standard output
        file: PathBuf,
        #[command(flatten)]
        place: Place,
    },
    /// Make the broker's folder from a backup, and check its storage
    Restore {
        /// - reads standard input
        file: PathBuf,
        /// Where the logs are now [default: where they were, or the copy in the backup]
        #[arg(long, value_name = "WHERE")]
        storage: Option<String>,
        #[command(flatten)]
        place: Place,
    },
    /// Print the Vault configuration, role and policy for an instance
    Vault(vault::Vault),
    /// Print the certificate that vouches for --https
    Certificate {
        #[command(flatten)]
        place: Place,
    },
}

impl Broker {
    pub async fn run(mut self, output: Output) -> Result<()> {
        match self.action.take() {
            Some(action) => action.run(output),
            None => self.serve(output).await,
        }
    }

    async fn serve(self, output: Output) -> Result<()> {
        ensure!(!self.place.test, "only `anchorite run` starts the broker of a test boot");
        let home = self.place.open()?;
        let pins = self.pins.context("give --pins")?;
        let key = home.key().public();
        let broker = anchorite_broker::Broker::new(home, Admits::Pinned(pins), say)?;
        let listener = listen(self.listen).await?;
        let mut https = None;
        if let Some(address) = self.https {
            let listener = listen(address).await?;
            https = Some(format!("https://{}", listener.local_addr()?));
            let names = [vec![address.ip().to_string(), "localhost".into()], self.name].concat();
            tokio::spawn(broker.clone().serve_https(listener, names)?);
        }
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        // Operators send this to have pins read again, which needs no asking.
        let _hangup = signal(SignalKind::hangup())?;

        let address = listener.local_addr()?;
        let also = https.as_ref().map_or(String::new(), |url| format!(" and {url}"));
        output.report(
            json!({ "address": address, "url": format!("tls://{address}"), "https": https, "key": key }),
            format_args!("The broker {key} is serving at tls://{address}{also}. Ctrl-C stops it."),
        )?;
        tokio::select! {
            never = broker.clone().serve(listener) => match never {},
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
        // Whatever it has acknowledged is durable. But a refresh token may be spent, and its successor on its way.
        // The locks last until the process ends.
        std::mem::forget(broker.hold_renewals().await);
        Ok(())
    }
}

impl Action {
    fn run(self, output: Output) -> Result<()> {
        match self {
            Self::Init { key, storage, place } => {
                ensure!(!place.test, "`anchorite run` makes the broker of a test boot");
                let key = keys::read_seed(
                    &key.unwrap_or_else(|| keys::path(Path::new(""), "broker")),
                )
                .context(
                    "the broker needs the key that images pin, from --key FILE or the project",
                )?;
                let folder = place.folder()?;
                let home = Home::create(&folder, key, storage.as_deref())?;
                let key = home.key().public();
                let storage = home.location();
                let folder = folder.display();
                let text = format!(
                    "Made the broker {key} in {folder}, with its logs in {storage}.\n\
                     Next: `anchorite instance add NAME`, then `anchorite broker backup FILE`."
                );
                output.report(
                    json!({ "dir": folder.to_string(), "key": key, "storage": storage }),
                    text,
                )
            }
            Self::Check { place } => check(output, &place.open()?, "Storage is whole."),
            Self::Backup { file, place } => backup(output, &place.open()?, &file),
            Self::Restore { file, storage, place } => {
                let backup: Box<dyn io::Read> = if file == Path::new("-") {
                    Box::new(io::stdin())
                } else {
                    Box::new(
                        File::open(&file)
                            .with_context(|| format!("cannot read {}", file.display()))?,
                    )
                };
                let home = Home::restore(&place.folder()?, backup, storage.as_deref())?;
                if home.has_own_storage() {
                    note(
                        "note: this broker has its own copy of the logs, so it cannot fence the old one. Stop that first, or it and its VMs go on serving",
                    );
                }
                check(output, &home, instance::HOW_TO_CONFIRM)
            }
            Self::Vault(vault) => vault.run(output),
            Self::Certificate { place } => {
                let pem = place.open()?.authority_pem()?;
                output.report(json!({ "certificate": pem }), pem.trim_end())
            }
        }
    }
}

impl Place {
    pub fn of_test_boots() -> Self {
        Self { dir: None, test: true }
    }

    pub fn open(&self) -> Result<Home> {
        if !self.test {
            return Ok(Home::open(&self.folder()?)?);
        }
        let state = TestState::of(&Project::here()?.root);
        if !state.exists() {
            let _lock = state.lock()?;
            state.prepare()?;
        }
        state.home()
    }

    pub fn folder(&self) -> Result<PathBuf> {
        Ok(match &self.dir {
            Some(folder) => folder.clone(),
            None if self.test => TestState::of(&Project::here()?.root).home_folder(),
            None => Path::new(PRIVATE).join("broker"),
        })
    }
}

pub fn say(line: &str) {
    note(format_args!("broker: {line}"));
}

async fn listen(address: SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))
}

fn backup(output: Output, home: &Home, file: &Path) -> Result<()> {
    if file == Path::new("-") {
        if !output.json {
            return Ok(home.backup(&mut BufWriter::new(io::stdout()))?);
        }
        let mut backup = Vec::new();
        home.backup(&mut backup)?;
        return output.report(json!({ "backup": String::from_utf8(backup)? }), "");
    }
    home.check_replaceable(file)?;
    files::write_secret_with(file, |out| Ok(home.backup(&mut BufWriter::new(out))?))?;
    let file = file.display().to_string();
    let storage = home.location();
    let has_storage = home.has_own_storage();
    let logs = match has_storage {
        true => "It also holds each instance's data and log, as they are now.".into(),
        false => format!("The data and logs are not in it: they are in {storage}."),
    };
    let text = format!("Wrote {file}. It holds every key and secret, unencrypted. {logs}");
    output.report(json!({ "file": file, "storage": storage, "has_storage": has_storage }), text)
}

/// One instance's damage does not hide the state of the others.
fn check(output: Output, home: &Home, if_whole: &str) -> Result<()> {
    let mut whole = Vec::new();
    let mut problems = Vec::new();
    let mut status = Status::Unreachable;
    for name in home.instances()? {
        match home.check(&name) {
            Ok(instance) => whole.push(instance),
            Err(error) => {
                if !matches!(error, Error::Later(_)) {
                    status = Status::Refused;
                }
                problems.push(error.to_string());
            }
        }
    }
    let fields = json!({ "intact": problems.is_empty(), "instances": whole, "problems": problems });
    if !problems.is_empty() {
        let help = "help: repair the storage, then run `anchorite broker check`";
        let others = if whole.is_empty() { String::new() } else { instance::show(&whole) };
        bail!(
            Failure::new(status, format!("{}\n  {help}\n{others}", problems.join("\n")))
                .with(fields)
        );
    }
    output.report(fields, format_args!("{}\n{if_whole}", instance::show(&whole)))
}
