//! The far end of a test VM's network cable. It joins the host's clients to the guest, and the guest
//! to the broker, and leads nowhere else.
//!
//! QEMU's own user-mode network will not do: it listens with a backlog of one, and when restricted
//! it lets the guest out only once, or through a new process for each connection.

mod dhcp;
mod frames;
mod splice;

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::sync::mpsc::{self, Receiver, Sender};
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use anchorite_machine::PORT;
use anchorite_net::{Config, Id, OUTGOING_PLACES, Stack};
use mio::net::{TcpListener, TcpStream, UnixStream};
use mio::{Events, Interest, Token};

use frames::{Inbox, Outbox};
use splice::Splice;

/// The address at which the guest reaches the broker.
pub const BROKER_IN_GUEST: SocketAddr = SocketAddr::V4(SocketAddrV4::new(OUR_ADDRESS, 7000));

/// Emulation is slow for each frame, so large ones move bodies faster.
pub(crate) const MTU: usize = 9000;

const OUR_MAC: [u8; 6] = [0x52, 0x55, 10, 0, 2, 2];
const OUR_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 2);
const GUEST_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 15);
const MOST_CONNECTIONS: usize = 8192;

const QEMU: Token = Token(0);
const LISTENER: Token = Token(1);
const BOTH: Interest = Interest::READABLE.add(Interest::WRITABLE);

pub(crate) fn listen(address: SocketAddr) -> io::Result<std::net::TcpListener> {
    let listener = std::net::TcpListener::bind(address)?;
    // The backlog that std asks for is too short for a crowd that connects at once.
    rustix::net::listen(&listener, 4096)?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

pub(crate) struct Cable {
    poll: mio::Poll,
    qemu: UnixStream,
    listener: TcpListener,
    broker: SocketAddr,
    stack: Stack<Outbox>,
    splices: HashMap<Token, Splice>,
    last_token: Token,
    /// The splices that the stack has woken.
    woken: (Sender<Token>, Receiver<Token>),
    start: Instant,
    guest_is_up: bool,
    clients_wait: bool,
}

impl Cable {
    pub fn new(
        qemu: std::os::unix::net::UnixStream,
        listener: std::net::TcpListener,
        broker: SocketAddr,
    ) -> io::Result<Self> {
        qemu.set_nonblocking(true)?;
        let (mut qemu, mut listener) =
            (UnixStream::from_std(qemu), TcpListener::from_std(listener));
        let poll = mio::Poll::new()?;
        poll.registry().register(&mut qemu, QEMU, Interest::READABLE)?;
        poll.registry().register(&mut listener, LISTENER, Interest::READABLE)?;
        let config = Config {
            mac: OUR_MAC,
            address: Some((OUR_ADDRESS, 24)),
            port: BROKER_IN_GUEST.port(),
            capacity: MOST_CONNECTIONS,
            // Nobody else is on this cable to guess a sequence number.
            seed: 1,
        };
        Ok(Self {
            poll,
            qemu,
            listener,
            broker,
            stack: Stack::new(Outbox::default(), &config),
            splices: HashMap::new(),
            last_token: LISTENER,
            woken: mpsc::channel(),
            start: Instant::now(),
            guest_is_up: false,
            clients_wait: false,
        })
    }

    /// Carries traffic until QEMU ends.
    pub fn run(mut self) -> io::Result<()> {
        let (mut events, mut inbox) = (Events::with_capacity(1024), Inbox::default());
        let mut blocked = false;
        loop {
            match self.step(&mut events, &mut inbox, &mut blocked) {
                Err(error) if frames::means_unplugged(&error) => return Ok(()),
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
                token => {
                    if let Some(splice) = self.splices.get_mut(&token) {
                        splice.note(event);
                    }
                    self.pump(token);
                }
            }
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
            while let Ok(token) = self.woken.1.try_recv() {
                self.pump(token);
            }
            if !flushed || !self.stack.has_output() {
                return Ok(());
            }
        }
    }

    fn accept_from_guest(&mut self) {
        while let Poll::Ready(id) = self.stack.poll_accept(&Context::from_waker(Waker::noop())) {
            self.join(TcpStream::connect(self.broker), id);
        }
    }

    /// Clients that cannot be served yet stay in the host's backlog.
    fn accept_from_host(&mut self) {
        while self.clients_wait && self.guest_is_up && self.stack.vacancies() > 2 * OUTGOING_PLACES
        {
            let client = match self.listener.accept() {
                Ok((client, _)) => client,
                // Out of file descriptors, we try again after the next event.
                Err(error) => return self.clients_wait = error.kind() != ErrorKind::WouldBlock,
            };
            let guest = SocketAddrV4::new(GUEST_ADDRESS, PORT);
            if let Ok(id) = self.stack.connect(self.start.elapsed(), guest) {
                self.join(Ok(client), id);
            }
        }
    }

    fn join(&mut self, host: io::Result<TcpStream>, guest: Id) {
        self.last_token.0 += 1;
        let token = self.last_token;
        let registered = host.and_then(|mut host| {
            host.set_nodelay(true)?;
            self.poll.registry().register(&mut host, token, BOTH)?;
            Ok(host)
        });
        match registered {
            Ok(host) => {
                self.splices.insert(token, Splice::new(host, guest, token, self.woken.0.clone()));
            }
            Err(_) => self.stack.abort(self.start.elapsed(), guest),
        }
    }

    fn pump(&mut self, token: Token) {
        if let Some(splice) = self.splices.get_mut(&token)
            && let Poll::Ready(outcome) = splice.pump(&mut self.stack)
            && let Some(splice) = self.splices.remove(&token)
        {
            splice.end(&mut self.stack, self.start.elapsed(), outcome.is_ok());
        }
    }
}
