//! Which VM a command talks to, and as whom.

use std::fs;
use std::path::{Path, PathBuf};

use anchorite_client::{Agent, CellFile, Endpoint, Principal};
use anchorite_measurement::pins::Pins;
use anchorite_project::test_state::TestState;
use anchorite_project::{PRIVATE, Project, files, keys};
use anchorite_wire::name::check_name;
use anchorite_wire::owner::{CellView, Scope, Terms};
use anyhow::{Context as _, Error, Result, bail, ensure};

use crate::logins;
use crate::output::{Failure, Status, note};

/// The file in the test state that holds the URL of the `run` that is serving.
pub const SERVING: &str = "serving";

#[derive(clap::Args)]
#[command(next_help_heading = "Which VM")]
pub struct Target {
    /// The VM, as https://HOST:PORT [default: the project's `run`]
    #[arg(long, global = true)]
    url: Option<String>,
    /// What the VM must prove itself to be [default: the project's `run`]
    #[arg(long, global = true, value_name = "FILE")]
    pins: Option<PathBuf>,
}

/// A target, for a principal.
#[derive(clap::Args)]
pub struct AsPrincipal {
    #[command(flatten)]
    target: Target,
    /// A principal's private key, or a file from `login --out` [default: your `login`, else the project's owner]
    #[arg(long, global = true, value_name = "FILE")]
    key: Option<PathBuf>,
}

/// A target, for an agent.
#[derive(clap::Args)]
pub struct AsAgent {
    /// A cell's name, or its file. Under `run`, a named cell is made on first use [default: default]
    #[arg(long, value_name = "NAME|FILE")]
    cell: Option<String>,
    #[command(flatten)]
    target: Target,
}

/// A VM, and where this project keeps what it has for that VM.
pub struct Vm {
    endpoint: Endpoint,
    /// Set if it is this project's test boot.
    test: Option<TestState>,
}

impl AsPrincipal {
    pub async fn connect(&self) -> Result<Principal> {
        Ok(self.connect_to_vm().await?.0)
    }

    /// The VM, for a command that acts as nobody unless it was given `--key`.
    pub fn endpoint(&self) -> Result<Endpoint> {
        let endpoint = self.target.endpoint(None)?;
        warn(&endpoint.pins);
        Ok(endpoint)
    }

    /// What was given as `--key`.
    pub fn key(&self) -> Option<&Path> {
        self.key.as_deref()
    }

    /// Like [`Self::connect`], but gives no warning again.
    pub async fn reconnect(&self) -> Result<Principal> {
        self.target.vm()?.principal(self.key.as_deref()).await
    }

    /// What was given as `--pins`.
    pub fn pins(&self) -> Option<&Path> {
        self.target.pins.as_deref()
    }

    pub async fn connect_to_vm(&self) -> Result<(Principal, Vm)> {
        let vm = self.target.vm()?;
        warn(&vm.endpoint.pins);
        Ok((vm.principal(self.key.as_deref()).await?, vm))
    }
}

impl AsAgent {
    pub async fn connect(&self) -> Result<Agent> {
        let (CellFile { endpoint, key, .. }, _) = self.find().await?;
        warn(&endpoint.pins);
        Ok(Agent::connect(endpoint, key).await?)
    }

    /// The cell, with `--url` and `--pins` applied, and its file.
    pub async fn find(&self) -> Result<(CellFile, PathBuf)> {
        let is_file = |cell: &&str| {
            cell.contains(std::path::is_separator)
                || cell.ends_with(".json")
                || Path::new(cell).is_file()
        };
        match self.cell.as_deref().filter(is_file) {
            Some(path) => {
                let cell = read_cell(Path::new(path))?;
                Ok((CellFile { endpoint: self.target.over(cell.endpoint)?, ..cell }, path.into()))
            }
            None => {
                let vm = self.target.vm()?;
                let path = vm.named_cell(self.cell.as_deref()).await?;
                Ok((CellFile { endpoint: vm.endpoint, ..read_cell(&path)? }, path))
            }
        }
    }

    /// What was given as `--url` and `--pins`.
    pub fn overrides(&self) -> (Option<&str>, Option<&Path>) {
        (self.target.url.as_deref(), self.target.pins.as_deref())
    }
}

impl Target {
    pub fn new(url: Option<String>, pins: Option<PathBuf>) -> Self {
        Self { url, pins }
    }

    /// What the options leave open comes from `cell_file`, or else from the project's `run`.
    pub fn endpoint(&self, cell_file: Option<&Path>) -> Result<Endpoint> {
        match cell_file {
            Some(path) => self.over(read_cell(path)?.endpoint),
            None => Ok(self.vm()?.endpoint),
        }
    }

    fn over(&self, Endpoint { url, pins }: Endpoint) -> Result<Endpoint> {
        let pins = self.pins.as_deref().map_or(Ok(pins), read_pins)?;
        Ok(Endpoint { url: self.url.clone().unwrap_or(url), pins })
    }

    fn vm(&self) -> Result<Vm> {
        let state = TestState::of(Path::new(""));
        let url = match &self.url {
            Some(url) => url.clone(),
            None if state.path(SERVING).exists() => files::read_text(&state.path(SERVING))?,
            None => {
                Project::here()?;
                let help =
                    "help: start `anchorite run` in another terminal, or give --url and --pins";
                bail!(Failure::new(
                    Status::Unreachable,
                    format!("this project is not running\n  {help}")
                ));
            }
        };
        let pins = pins_or_test(self.pins.as_deref())?;
        Ok(Vm { test: logins::test_state(&pins), endpoint: Endpoint { url, pins } })
    }
}

impl Vm {
    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// Makes a cell, and writes its file to `out` or else to the project.
    pub async fn new_cell(
        &self,
        principal: &mut Principal,
        terms: Terms,
        scope: Scope,
        out: Option<PathBuf>,
    ) -> Result<(CellView, CellFile, PathBuf)> {
        if let Some(out) = &out {
            ensure!(!out.exists(), "{} already exists", out.display());
        }
        let path = out.map_or_else(|| self.cell_path(&terms.name), Ok)?;
        // This VM refuses the name of a live cell, but knows nothing of another's.
        if self.test.is_none() && path.exists() {
            let Endpoint { url, pins } = read_cell(&path)?.endpoint;
            let ours = &self.endpoint.pins;
            let same = url == self.endpoint.url
                && pins.broker == ours.broker
                && (pins.instance.is_none() || pins.instance == ours.instance);
            ensure!(
                same,
                "{} holds a key for another VM, at {url}\n  help: choose another name, or give --out",
                path.display()
            );
        }
        let file = CellFile::new(&terms.name, self.endpoint.clone())?;
        // The key is on disk before its cell exists, and replaces no other until the VM has agreed.
        let draft = path.with_added_extension(format!("{}.{}", file.key.id, files::DRAFT));
        files::prepare_for_secret(&path)?;
        files::write_private(&draft, file.to_json())?;
        let made = principal.new_cell(terms, scope, &file.key).await;
        if let Err(anchorite_client::Error::Refused(_)) = made {
            fs::remove_file(&draft)?;
        }
        let view = made?;
        fs::rename(&draft, &path)?;
        Ok((view, file, path))
    }

    async fn principal(&self, key: Option<&Path>) -> Result<Principal> {
        let given = match key {
            Some(path) => Some(logins::credentials(path)?),
            None => logins::find(&self.endpoint.pins)?,
        };
        let credentials = match (given, &self.test) {
            (Some(credentials), _) => credentials,
            (None, Some(test)) => test.owner_key()?.into(),
            (None, None) => keys::read(&keys::path(Path::new(""), "owner"))
                .context("sign in with `anchorite login`, or give a principal's key with --key")?
                .into(),
        };
        Ok(Principal::connect(&self.endpoint, credentials).await?)
    }

    async fn named_cell(&self, name: Option<&str>) -> Result<PathBuf> {
        let name = name
            .or(self.test.as_ref().map(|_| "default"))
            .context("give the cell's name or file with --cell")?;
        let path = self.cell_path(name)?;
        if let Some(test) = self.test.as_ref().filter(|_| !path.exists()) {
            // Several clients may start at once, and must end up in one cell.
            let lock = files::lock_file(&test.path("cells.lock"))?;
            lock.lock()?;
            if !path.exists() {
                self.new_cell(
                    &mut Principal::connect(&self.endpoint, test.owner_key()?).await?,
                    Terms { name: name.into(), ..Terms::default() },
                    Scope::default(),
                    None,
                )
                .await?;
            }
        }
        ensure!(
            path.exists(),
            "this project has no cell \"{name}\"\n  help: make it with `anchorite cell new {name}`"
        );
        Ok(path)
    }

    fn cell_path(&self, name: &str) -> Result<PathBuf> {
        check_name("cell", name).map_err(Error::msg)?;
        let folder =
            self.test.as_ref().map_or(Path::new(PRIVATE).join("cells"), |test| test.path("cells"));
        let path = folder.join(format!("{name}.json"));
        // macOS and Windows ignore case in a file's name, and the VM does not in a cell's.
        let is_it = |entry: fs::DirEntry| entry.path() == path;
        ensure!(
            !path.exists() || fs::read_dir(&folder)?.flatten().any(is_it),
            "{} is the file of a cell whose name differs from \"{name}\" only in case\n  \
             help: choose another name, or name a file with --out or --cell",
            path.display()
        );
        Ok(path)
    }
}

/// The pins in `path`, or else those of this project's test boots.
pub fn pins_or_test(path: Option<&Path>) -> Result<Pins> {
    let state = TestState::of(Path::new(""));
    match path {
        Some(path) => read_pins(path),
        None if state.exists() => Ok(Pins::test_boot(state.broker_key()?.public())),
        None => bail!(
            "no project has run in this folder, so there is nothing to check against\n  help: give --pins FILE"
        ),
    }
}

/// Every command that relies on pins says what they cannot vouch for.
pub fn warn(pins: &Pins) {
    if let Some(caveat) = pins.caveat() {
        note(format_args!("warning: {caveat}"));
    }
}

pub fn read_pins(path: &Path) -> Result<Pins> {
    Pins::parse(&files::read_text(path)?).with_context(|| path.display().to_string())
}

/// A cell's file is made to be handed on, and a copy often loses its mode, so that is put right if it can be.
fn read_cell(path: &Path) -> Result<CellFile> {
    let name = path.display();
    let cell = CellFile::parse(&files::read_text(path)?).with_context(|| name.to_string())?;
    if files::make_private(path)? {
        note(format_args!("warning: other users had access to {name}, which is now private"));
    }
    Ok(cell)
}
