//! A VM's user-mode network. It joins the host's clients to the guest, and the guest to its
//! broker and to the hosts that its image names, and leads nowhere else.
//!
//! QEMU's own user-mode network will not do: it listens with a backlog of one, and when restricted
//! it lets the guest out only once, or through a new process for each connection.

mod addresses;
mod dhcp;
mod dial;
mod frames;
mod outbound;
mod proxy;
mod routes;
mod splice;
#[cfg(test)]
mod tests;
mod traffic;

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, SocketAddrV4};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::task::{Poll, Wake, Waker};
use std::time::{Duration, Instant};

use anchorite_machine::PORT;
use anchorite_net::{OUTGOING_PLACES, StackConfig, TcpHandle, TcpStack};
use mio::net::{TcpListener, TcpStream, UnixStream};
use mio::{Events, Interest, Token};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

pub(crate) use addresses::MTU;
pub use addresses::{BROKER_IN_GUEST, PROXY_IN_GUEST};
use addresses::{GUEST_ADDRESS, OUR_ADDRESS, OUR_MAC};
use dial::Dialler;
use frames::{Inbox, Outbox};
pub use routes::Routes;
use routes::{MOST_THROUGH_PROXY, MOST_TO_BROKER, Opening};
use splice::Splice;
pub use traffic::{Route, Tally, Traffic};

const MOST_CONNECTIONS: usize = 8192;
/// The places and file descriptors that are kept for the guest's connections to its broker, for those
/// that are closing, and for the rest of this process.
const RESERVED: u64 = MOST_TO_BROKER + 256;
/// However few descriptors there are, clients get this many places, and so does the proxy.
const FEWEST: u64 = 64;
const SWEEP_EVERY: Duration = Duration::from_secs(1);

const QEMU: Token = Token(0);
const LISTENER: Token = Token(1);
const DIALLER: Token = Token(2);
const BOTH: Interest = Interest::READABLE.add(Interest::WRITABLE);

/// The socket on which clients reach the guest.
pub(crate) fn listen(address: SocketAddr) -> io::Result<std::net::TcpListener> {
    let listener = std::net::TcpListener::bind(address)?;
    // The backlog that std asks for is too short for a crowd that connects at once.
    rustix::net::listen(&listener, 4096)?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

/// The guest's only peer: a TCP stack on QEMU's socket, and the host's sockets that it is joined to.
pub(crate) struct UserNetwork {
    poll: mio::Poll,
    qemu: UnixStream,
    listener: TcpListener,
    routes: Routes,
    stack: TcpStack<Outbox>,
    dialler: Dialler,
    openings: HashMap<Token, Opening>,
    splices: HashMap<Token, (Splice, Route)>,
    traffic: Traffic,
    /// Tells the host's operator.
    report: Box<dyn Fn(String) + Send>,
    /// Why the broker could last not be reached, if that has been reported.
    broker_trouble: Option<String>,
    /// What was last reported of the proxy in `HTTPS_PROXY`.
    proxy_trouble: Option<String>,
    last_token: Token,
    /// The connections that the stack has woken.
    woken: Receiver<Token>,
    wake: Sender<Token>,
    start: Instant,
    swept: Duration,
    guest_is_up: bool,
    clients_wait: bool,
    places: Places,
    console: Option<io::PipeWriter>,
}

impl UserNetwork {
    pub fn new(
        qemu: std::os::unix::net::UnixStream,
        listener: std::net::TcpListener,
        routes: Routes,
        traffic: Traffic,
        report: impl Fn(String) + Send + 'static,
    ) -> io::Result<Self> {
        qemu.set_nonblocking(true)?;
        let mut qemu = UnixStream::from_std(qemu);
        let mut listener = TcpListener::from_std(listener);
        let poll = mio::Poll::new()?;
        poll.registry().register(&mut qemu, QEMU, Interest::READABLE)?;
        poll.registry().register(&mut listener, LISTENER, Interest::READABLE)?;
        let config = StackConfig {
            mac: OUR_MAC,
            address: Some((OUR_ADDRESS, 24)),
            ports: vec![BROKER_IN_GUEST.port(), PROXY_IN_GUEST.port()],
            // No router lies between us and the guest. And when two smoltcp peers both slow down
            // after timeouts, they ignore each other's acknowledgements for good.
            congestion_control: false,
            capacity: MOST_CONNECTIONS,
            // Nobody else is on this link to guess a sequence number.
            seed: 1,
        };
        let stack = TcpStack::new(Outbox::default(), &config);
        let (wake, woken) = mpsc::channel();
        Ok(Self {
            dialler: Dialler::new(poll.registry(), DIALLER)?,
            poll,
            qemu,
            listener,
            routes,
            stack,
            openings: HashMap::new(),
            splices: HashMap::new(),
            traffic,
            report: Box::new(report),
            broker_trouble: None,
            proxy_trouble: None,
            last_token: DIALLER,
            woken,
            wake,
            start: Instant::now(),
            swept: Duration::ZERO,
            guest_is_up: false,
            clients_wait: false,
            places: Places::claim(),
            console: None,
        })
    }

    /// Passes an enclave's console on to `console`.
    pub fn with_console(self, console: io::PipeWriter) -> Self {
        Self { console: Some(console), ..self }
    }

    /// Carries traffic until the VM ends.
    pub fn run(mut self) -> io::Result<()> {
        let mut events = Events::with_capacity(1024);
        let mut inbox = Inbox::default();
        inbox.console = self.console.take();
        let mut blocked = false;
        loop {
            match self.step(&mut events, &mut inbox, &mut blocked) {
                Err(error) if frames::means_qemu_ended(&error) => {
                    // A write can fail before an enclave's last line has been read.
                    _ = inbox.read(&mut self.qemu, true, |_| {});
                    return Ok(());
                }
                Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error),
                _ => {}
            }
        }
    }

    /// `blocked` tells whether QEMU has left some of our frames untaken.
    fn step(
        &mut self,
        events: &mut Events,
        inbox: &mut Inbox,
        blocked: &mut bool,
    ) -> io::Result<()> {
        let wait = self.stack.wake_at().saturating_sub(self.start.elapsed());
        self.poll.poll(events, Some(wait))?;
        let now = self.start.elapsed();
        for event in &*events {
            match event.token() {
                QEMU => {
                    inbox.read(
                        &mut self.qemu,
                        event.is_read_closed(),
                        |frame| match dhcp::answer(frame, self.stack.link()) {
                            Some(leased) => self.guest_is_up |= leased,
                            None => self.stack.receive(now, frame),
                        },
                    )?
                }
                LISTENER => self.clients_wait = true,
                DIALLER => self.finish_dialling(),
                token => {
                    if let Some((splice, _)) = self.splices.get_mut(&token) {
                        splice.record_readiness(event);
                    }
                    self.pump(token);
                }
            }
        }
        if now >= self.swept + SWEEP_EVERY {
            self.swept = now;
            self.sweep();
        }
        self.accept_from_guest();
        self.accept_from_host();

        loop {
            self.stack.transmit(now);
            let flushed = self.stack.link().write(&mut self.qemu)?;
            if std::mem::replace(blocked, !flushed) == flushed {
                // Always asking for room would wake us each time that QEMU takes a frame.
                let interest = if flushed { Interest::READABLE } else { BOTH };
                self.poll.registry().reregister(&mut self.qemu, QEMU, interest)?;
            }
            while let Ok(token) = self.woken.try_recv() {
                self.pump(token);
            }
            if !flushed || !self.stack.has_output() {
                return Ok(());
            }
        }
    }

    /// Clients that cannot be served yet stay in the host's backlog.
    fn accept_from_host(&mut self) {
        while self.clients_wait
            && self.guest_is_up
            && self.stack.vacancies() > 2 * OUTGOING_PLACES
            && self.traffic.of(Route::Client).open < self.places.clients
        {
            let client = match self.listener.accept() {
                Ok((client, _)) => client,
                // Out of file descriptors, we try again after the next event.
                Err(error) => return self.clients_wait = error.kind() != ErrorKind::WouldBlock,
            };
            let guest = SocketAddrV4::new(GUEST_ADDRESS, PORT);
            if let Ok(id) = self.stack.connect(self.start.elapsed(), guest) {
                self.join(client, id, Route::Client);
            }
        }
    }

    fn join(&mut self, mut host: TcpStream, guest: TcpHandle, route: Route) {
        let token = self.new_token();
        let registered = (host.set_nodelay(true))
            .and_then(|()| self.poll.registry().register(&mut host, token, BOTH));
        if registered.is_err() {
            self.traffic.change(route, |tally| tally.failed += 1);
            return self.stack.abort(self.start.elapsed(), guest);
        }
        self.traffic.change(route, |tally| {
            tally.open += 1;
            tally.joined += 1;
        });
        self.splices.insert(token, (Splice::new(host, guest, self.waker(token)), route));
    }

    fn pump(&mut self, token: Token) {
        let Some((splice, _)) = self.splices.get_mut(&token) else {
            return self.read_request(token);
        };
        if let Poll::Ready(outcome) = splice.pump(&mut self.stack) {
            self.end(token, outcome.is_ok());
        }
    }

    /// Ends the splices that the guest has left while their far ends stay open and silent. Nothing
    /// wakes those, and they would hold their places for ever.
    fn sweep(&mut self) {
        let abandoned: Vec<_> = (self.splices.iter())
            .filter(|(_, (splice, _))| splice.is_abandoned(&mut self.stack))
            .map(|(&token, _)| token)
            .collect();
        abandoned.into_iter().for_each(|token| self.end(token, false));
    }

    fn end(&mut self, token: Token, clean: bool) {
        if let Some((splice, route)) = self.splices.remove(&token) {
            self.traffic.change(route, |tally| tally.open -= 1);
            splice.end(&mut self.stack, self.start.elapsed(), clean);
        }
    }

    fn new_token(&mut self) -> Token {
        self.last_token.0 += 1;
        self.last_token
    }

    /// Has `token` pumped whenever the guest's side can make progress.
    fn waker(&self, token: Token) -> Waker {
        Arc::new(TokenWaker { token, wake: self.wake.clone() }).into()
    }
}

/// How many connections of each kind there may be.
struct Places {
    clients: u64,
    through_proxy: u64,
}

impl Places {
    /// Takes all the descriptors that this process may have. A crowd that used them up would cut the
    /// guest off from its broker.
    fn claim() -> Self {
        let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
        // If this is refused, the limit that is read next is the old one.
        let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let shared = descriptors.min(MOST_CONNECTIONS as u64).saturating_sub(RESERVED);
        let through_proxy = (shared / 2).clamp(FEWEST, MOST_THROUGH_PROXY);
        Self { clients: shared.saturating_sub(through_proxy).max(FEWEST), through_proxy }
    }
}

/// Queues its connection to be pumped.
struct TokenWaker {
    token: Token,
    wake: Sender<Token>,
}

impl Wake for TokenWaker {
    fn wake(self: Arc<Self>) {
        // This fails only once the network has ended.
        let _ = self.wake.send(self.token);
    }
}
