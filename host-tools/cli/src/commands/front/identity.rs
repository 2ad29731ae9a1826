//! What a front keeps between runs in `.anchorite/front/NAME`: its key, its token and its port.

use std::fs::{File, TryLockError};
use std::io::ErrorKind;
use std::net::IpAddr;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anchorite_machine::system;
use anchorite_project::{PRIVATE, files, keys};
use anchorite_wire::fixed::Hex;
use anyhow::{Context as _, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;

const VERSION: u32 = 1;
const KEY: &str = "server.key";
const TOKEN: &str = "token";
const SETTINGS: &str = "front.json";
/// A first port is one of these. Linux gives higher ones to outgoing connections, and so could take it.
const PORTS: Range<u16> = 20_000..32_000;

/// One front's folder, which no other front can use while this exists.
pub struct Identity {
    folder: PathBuf,
    /// The server's certificate, in PEM. It vouches for itself.
    pub certificate: String,
    pub tls: rustls::ServerConfig,
    pub token: String,
    _lock: File,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    version: u32,
    port: u16,
}

impl Identity {
    /// Makes the key and the token the first time. The certificate follows from the key and `host`.
    pub fn open(name: &str, host: &str) -> Result<Self> {
        let all = Path::new(PRIVATE).join("front");
        let folder = all.join(name);
        files::secret_folder(&all)?;
        if !folder.exists() {
            files::create_folder(&folder, |draft| {
                keys::create(&draft.join(KEY))?;
                files::write_private(&draft.join(TOKEN), Hex(system::random::<32>()?).to_string())
            })?;
        }
        let lock = files::lock_file(&folder.join("lock"))?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => {
                bail!("a front named {name} is already running here\n  help: give another --name")
            }
            other => other?,
        }
        let token_file = folder.join(TOKEN);
        let token = files::text(&token_file, files::read_secret(&token_file)?)?.trim().to_owned();
        ensure!(
            token.len() >= 16 && token.bytes().all(|byte| byte.is_ascii_graphic()),
            "{} is not a token of at least 16 printable characters\n  \
             help: write one there, or remove its folder to start again",
            token_file.display()
        );
        let (certificate, tls) =
            anchorite_broker::self_signed(&keys::read_seed(&folder.join(KEY))?, host)?;
        let identity = Self { folder, certificate, tls, token, _lock: lock };
        files::write(&identity.certificate_file(), &identity.certificate)?;
        Ok(identity)
    }

    pub fn certificate_file(&self) -> PathBuf {
        self.folder.join("certificate.pem")
    }

    pub fn token_file(&self) -> PathBuf {
        self.folder.join(TOKEN)
    }

    /// Waits until no other front here is changing the project, and keeps them waiting while the file is open.
    pub fn lock_project(&self) -> Result<File> {
        // No front's name begins with a dot.
        let lock = files::lock_file(&self.folder.with_file_name(".lock"))?;
        lock.lock()?;
        Ok(lock)
    }

    /// An image holds the port, so a front never moves to another by itself.
    pub async fn listen(&self, address: IpAddr, port: Option<u16>) -> Result<TcpListener> {
        let listener = match port.or(self.last_port()?) {
            Some(port) => TcpListener::bind((address, port)).await.map_err(|error| {
                let error =
                    anyhow::Error::new(error).context(format!("cannot listen on {address}:{port}"));
                files::with_help(error, "free that port, or give another with --port")
            })?,
            None => listen_anywhere(address).await?,
        };
        let settings = Settings { version: VERSION, port: listener.local_addr()?.port() };
        files::write_private(&self.folder.join(SETTINGS), serde_json::to_string(&settings)?)?;
        Ok(listener)
    }

    fn last_port(&self) -> Result<Option<u16>> {
        let path = self.folder.join(SETTINGS);
        if !path.exists() {
            return Ok(None);
        }
        let Settings { version, port } = files::read_json(&path)?;
        let path = path.display();
        ensure!(
            version == VERSION,
            "{path} has version {version}, and this release reads version {VERSION}"
        );
        Ok(Some(port))
    }
}

async fn listen_anywhere(address: IpAddr) -> Result<TcpListener> {
    let first = usize::from(u16::from_le_bytes(system::random()?));
    for port in PORTS.cycle().skip(first).take(PORTS.len()) {
        match TcpListener::bind((address, port)).await {
            Err(error) if error.kind() == ErrorKind::AddrInUse => {}
            other => return other.with_context(|| format!("cannot listen on {address}")),
        }
    }
    bail!("no port in {PORTS:?} is free\n  help: give --port")
}
