//! Serves guests. One thread does the handshake of every connection. Each guest that passes gets a thread of
//! its own, so no instance waits for another's storage.

mod admission;
mod certificate;
mod grants;
mod https;
mod instance;
mod recheck;
mod renewal;
mod reporter;
mod session;
mod sign_in;
mod succession;
mod watched;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::fs::File;
use std::io;
use std::os::fd::AsFd as _;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anchorite_audit::link::{self, Greeting, Hello, OPENING_BYTES, Purpose};
use anchorite_client::accept;
use anchorite_tls::{Acceptor, ServerStream};
use anchorite_wire::attestation::Binding;
use anchorite_wire::fixed::Hex;
use anchorite_wire::keys::Secret;
use anchorite_wire::keys::Signed;
use anchorite_wire::text::quoted;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::io::AsyncWriteExt as _;
use tokio::net::{TcpListener, TcpStream};

use self::admission::Guest;
pub use self::certificate::self_signed;
use self::instance::Instance;
use self::renewal::RefusedTokens;
use self::reporter::Reporter;
use self::session::Session;
use self::watched::Watched;
use crate::home::Registration;
use crate::tokens::Issuer;
use crate::{Error, Home, People, Result, Secrets, random};

const OTHER_VERSION: &str = "its image was built by another release of Anchorite; build it again with the broker's release, pin it, and launch that";

type Link = ServerStream<TcpStream>;

pub struct Broker {
    home: Home,
    admits: Admits,
    issuer: Issuer,
    acceptor: Acceptor,
    secrets: Watched<Secrets>,
    refused_tokens: RefusedTokens,
    /// The registered instances that have been asked for.
    instances: Mutex<BTreeMap<String, Arc<Instance>>>,
    /// Reports on peers that have not proved who they are.
    unauthenticated: Reporter,
    say: fn(&str),
    _held: File,
}

pub enum Admits {
    /// Hardware evidence that matches this pins file, or `INSTANCE.json` in this folder.
    Pinned(PathBuf),
    /// The one test boot that was launched with this token.
    TestBoot(Secret),
}

impl Broker {
    /// `say` is given lines for the operator.
    pub fn new(home: Home, admits: Admits, say: fn(&str)) -> Result<Arc<Self>> {
        // Each guest takes several descriptors, and the usual soft limit is low.
        let limit = getrlimit(Resource::Nofile);
        _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
        let broker = Self {
            _held: home.lock_for_serving()?,
            issuer: Issuer::of(&home),
            acceptor: Acceptor::new(random()?)?,
            secrets: Watched::new(home.secrets_path(), Secrets::read),
            refused_tokens: RefusedTokens::default(),
            instances: Mutex::default(),
            unauthenticated: Reporter::new(say),
            home,
            admits,
            say,
        };
        // A fault that exists from the start fails the command, so that no guest waits on it.
        broker.home.probe_storage()?;
        broker.secrets.current()?;
        if let Admits::Pinned(path) = &broker.admits
            && !path.is_dir()
        {
            recheck::read_pins(path, broker.home.key().public())?;
        }
        for name in broker.home.instances()? {
            if let Err(error) = broker.instance(&name).and_then(|it| broker.ready(&it)) {
                say(&format!("\"{name}\": {error}"));
            }
        }
        Ok(Arc::new(broker))
    }

    pub async fn serve(self: Arc<Self>, listener: TcpListener) -> Infallible {
        tokio::spawn(self.clone().expire_hourly());
        tokio::spawn(self.clone().renew_logins());
        accept::serve(listener, |stream| self.clone().handshake(stream)).await
    }

    /// Ends retention periods, also for instances whose VM does not run.
    async fn expire_hourly(self: Arc<Self>) {
        loop {
            let expire = |name: &String| self.home.erasable_keys(name)?.expire();
            if let Err(error) =
                self.home.instances().and_then(|all| all.iter().try_for_each(expire))
            {
                (self.say)(&format!("cannot destroy the keys of past days: {error}"));
            }
            tokio::time::sleep(Duration::from_secs(3600)).await;
        }
    }

    async fn handshake(self: Arc<Self>, stream: TcpStream) -> io::Result<()> {
        let (mut link, session) = self.acceptor.accept(stream).await?;
        let greeting = Greeting { exporter: session.exporter, nonce: Hex(random()?) };
        let greeting = self.home.key().sign(greeting);
        link::send(&mut link, &greeting).await?;
        let hello = link::receive_bytes(&mut link, OPENING_BYTES).await?;
        if version_of_hello(&hello).is_some_and(|version| version != link::VERSION) {
            let refusal = Error::Refused(OTHER_VERSION.into());
            self.unauthenticated.say(describe(&refusal));
            return close_with(&mut link, &refusal, false).await;
        }
        let hello: Hello = anchorite_wire::decode(&hello).map_err(io::Error::other)?;
        let name = quoted(&hello.binding.statement.instance);
        let is_new = matches!(hello.purpose, Purpose::Boot { .. });
        match self.admit(&greeting.statement, hello).await {
            Ok(guest) => self.hand_over(link, guest),
            Err(error) => {
                let waits = !matches!(error, Error::Refused(_));
                let lead = if waits { "cannot admit a VM for now: " } else { "" };
                self.unauthenticated.say(format_args!("{name}: {lead}{}", describe(&error)));
                close_with(&mut link, &error, is_new).await
            }
        }
    }

    /// Moves the connection to a thread of its own. A session writes to storage from that thread,
    /// since a hop between threads would add to every call.
    fn hand_over(self: Arc<Self>, mut link: Link, guest: Guest) -> io::Result<()> {
        let permit =
            guest.instance.sessions.clone().try_acquire_owned().map_err(io::Error::other)?;
        let socket = link.get_ref().0.as_fd().try_clone_to_owned()?;
        let run = move || {
            let _permit = permit;
            tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
                // The socket is now watched by this thread's runtime.
                *link.get_mut().0 = TcpStream::from_std(socket.into())?;
                Session::run(&self, link, guest).await
            })
        };
        std::thread::Builder::new().spawn(run).map(drop)
    }

    /// What the broker keeps in memory for `name`, which must be registered.
    fn instance(&self, name: &str) -> Result<Arc<Instance>> {
        let store = self.home.store(name)?;
        let pins = match &self.admits {
            Admits::Pinned(folder) if folder.is_dir() => Some(folder.join(format!("{name}.json"))),
            Admits::Pinned(file) => Some(file.clone()),
            Admits::TestBoot(_) => None,
        };
        let key = self.home.key().public();
        let pins = pins.map(|path| Watched::new(path, move |path| recheck::read_pins(path, key)));
        let registration = Watched::new(self.home.registration_path(name)?, Registration::read);
        let revoked =
            Watched::new(self.home.revocations_path(name)?, People::revocations_for_guest);
        let reporter = Reporter::new(self.say);
        let new = || Arc::new(Instance::new(store, registration, revoked, pins, reporter));
        Ok(lock(&self.instances).entry(name.into()).or_insert_with(new).clone())
    }
}

fn describe(error: &Error) -> String {
    match error {
        Error::Refused(reason) => format!("refused a VM: {reason}"),
        other => other.to_string(),
    }
}

/// Closes the connection, after sending `error` if it should stop the guest.
///
/// A running guest is not told of damage. It waits for the repair, since its memory holds a good copy of
/// the state.
async fn close_with(link: &mut Link, error: &Error, reports_damage: bool) -> io::Result<()> {
    if matches!(error, Error::Refused(_)) || (reports_damage && matches!(error, Error::Damaged(_)))
    {
        link::send(link, &Err::<(), _>(error.to_string())).await?;
    }
    link.shutdown().await
}

/// Locks `mutex` even after a panic. That is sound for data that is valid after every statement.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The version of an encoded hello, whose later fields may be unknown to this release.
fn version_of_hello(bytes: &[u8]) -> Option<u8> {
    type Start = (Signed<Binding>, u8);
    let ((_binding, version), _rest) = postcard::take_from_bytes::<Start>(bytes).ok()?;
    Some(version)
}
