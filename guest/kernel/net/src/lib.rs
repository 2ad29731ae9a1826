//! TCP and DHCP over any Ethernet link, on smoltcp.
//!
//! This adds what a server needs and smoltcp leaves out: a listen backlog, work that does not grow
//! with idle connections, and an end for every connection that nobody holds. The kernel runs it on
//! virtio-net, and the launcher on the other end of a test VM's cable.
#![forbid(unsafe_code)]

mod link;
mod stream;
mod table;

use std::collections::VecDeque;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::task::Waker;

use smoltcp::iface::{self, Interface, PollResult, SocketHandle, SocketSet};
use smoltcp::socket::{dhcpv4, tcp::State};
use smoltcp::time::{Duration, Instant};
use smoltcp::wire::{
    ArpPacket, EthernetAddress, EthernetFrame, EthernetProtocol, IpProtocol, Ipv4Cidr, Ipv4Packet,
    TcpPacket,
};

use link::Port;
pub use link::{ETHERNET_HEADER, Link};
use table::{ACK_DELAY, Key, NEVER, Phase, Table};
pub use table::{CONNECTION_BYTES, Id};

/// The places that incoming connections leave for outgoing ones.
pub const OUTGOING_PLACES: usize = 16;

/// How long a handshake or a close may take.
const LINGER: Duration = Duration::from_secs(30);
/// How long one may take while its place is needed.
const LINGER_WHEN_FULL: Duration = Duration::from_secs(1);
/// Finding the timers that have run out visits every connection, so it is done no more often.
const TIMER_GRAIN: Duration = Duration::from_millis(1);

/// What a stack is made from.
pub struct Config {
    pub mac: [u8; 6],
    /// The address and its prefix length, or `None` to ask DHCP.
    pub address: Option<(Ipv4Addr, u8)>,
    /// The port that takes connections.
    pub port: u16,
    /// The most connections, in any state.
    pub capacity: usize,
    /// Randomness for sequence numbers and ports.
    pub seed: u64,
}

/// One network interface. Times are measured from any fixed start, and never go back.
pub struct Stack<L> {
    link: L,
    interface: Interface,
    /// Holds the DHCP client, if any, and takes the frames that belong to no connection.
    others: SocketSet<'static>,
    dhcp: Option<SocketHandle>,
    table: Table,
    backlog: VecDeque<usize>,
    /// Tasks that wait for the backlog or for an address.
    waiting: Vec<Waker>,
    ports: Vec<u16>,
    last_port: u16,
    capacity: usize,
    /// No timer runs out before this.
    wake_at: Instant,
}

impl<L: Link> Stack<L> {
    pub fn new(mut link: L, config: &Config) -> Self {
        let mut settings = iface::Config::new(EthernetAddress(config.mac).into());
        settings.random_seed = config.seed;
        let mut port = Port { link: &mut link, frame: None };
        let interface = Interface::new(settings, &mut port, Instant::ZERO);
        let mut others = SocketSet::new(Vec::new());
        let [low, high, ..] = config.seed.to_le_bytes();
        let mut stack = Self {
            link,
            interface,
            dhcp: config.address.is_none().then(|| others.add(dhcp_client())),
            others,
            table: Table::default(),
            backlog: VecDeque::new(),
            waiting: Vec::new(),
            ports: vec![config.port],
            last_port: u16::from_le_bytes([low, high]),
            capacity: config.capacity,
            wake_at: Instant::ZERO,
        };
        if let Some((address, prefix)) = config.address {
            stack.set_address(Some(Ipv4Cidr::new(address, prefix)), None);
        }
        stack
    }

    pub fn link(&mut self) -> &mut L {
        &mut self.link
    }

    /// Takes connections on one more port.
    pub fn listen(&mut self, port: u16) {
        self.ports.push(port);
    }

    /// How many more connections there are places for.
    pub fn vacancies(&self) -> usize {
        self.capacity - self.table.len()
    }

    /// Takes in one frame, which may hold anything.
    pub fn receive(&mut self, now: std::time::Duration, frame: &[u8]) {
        let now = instant(now);
        let index = match classify(frame, self.interface.ipv4_addr()) {
            Frame::Tcp { key, opens } => match self.table.find(&key) {
                None if opens && self.ports.contains(&key.1) => match self.open(now, key) {
                    // With no answer the peer tries again, as it does with any full backlog.
                    None => return,
                    opened => opened,
                },
                found => found,
            },
            Frame::Arp => {
                // Any connection may have been waiting for this neighbour.
                self.table.mark_due_by(NEVER);
                self.wake_at = now;
                None
            }
            Frame::Udp => {
                self.wake_at = now;
                None
            }
            Frame::FromNobody => return,
            Frame::Other => None,
        };
        let mut port = Port { link: &mut self.link, frame: Some(frame) };
        let Some(index) = index else {
            self.interface.poll_ingress_single(now, &mut port, &mut self.others);
            return;
        };
        self.table.mark_due(index);
        let connection = self.table.get(index);
        self.interface.poll_ingress_single(now, &mut port, &mut connection.set);
        if let Phase::Opening(_) = connection.phase {
            match connection.socket().state() {
                State::SynReceived => {}
                State::Established | State::CloseWait => {
                    connection.phase = Phase::Held;
                    self.backlog.push_back(index);
                    self.waiting.drain(..).for_each(Waker::wake);
                }
                _ => self.table.remove(index),
            }
        }
    }

    /// Runs the timers, and sends all that can be sent until the link is full.
    pub fn transmit(&mut self, now: std::time::Duration) {
        let now = instant(now);
        if self.wake_at <= now {
            let next = self.run_dhcp(now).min(self.table.mark_due_by(now));
            self.wake_at = next.max(now + TIMER_GRAIN);
        }
        while self.table.any_due()
            && self.link.has_room()
            && let Some(index) = self.table.next_due()
        {
            self.serve(now, index);
        }
    }

    /// Whether something is left to send, as there is when the link was full.
    pub fn has_output(&self) -> bool {
        self.table.any_due()
    }

    /// When [`Stack::transmit`] must next run if nothing else happens.
    pub fn wake_at(&self) -> std::time::Duration {
        std::time::Duration::from_micros(self.wake_at.total_micros().unsigned_abs())
    }

    fn open(&mut self, now: Instant, key: Key) -> Option<usize> {
        if self.vacancies() <= OUTGOING_PLACES {
            self.evict(now)?;
        }
        let index = self.table.insert(key, Phase::Opening(now), &self.link)?;
        if self.table.get(index).socket().listen(key.1).is_err() {
            self.table.remove(index);
            return None;
        }
        Some(index)
    }

    /// Frees the place of the connection that has been longest without a holder.
    fn evict(&mut self, now: Instant) -> Option<()> {
        let unheld = self.table.iter().filter_map(|(index, connection)| match connection.phase {
            // Otherwise peers that never close their side would keep newcomers out.
            Phase::Closing(since) if connection.has_said_all() => Some((since, index)),
            Phase::Opening(since) | Phase::Closing(since) => {
                (since + LINGER_WHEN_FULL <= now).then_some((since, index))
            }
            Phase::Held => None,
        });
        let (_, index) = unheld.min()?;
        self.table.get(index).socket().abort();
        self.send_segments(now, index);
        self.table.remove(index);
        Some(())
    }

    /// Sends what one connection has to send, then sets its timer or ends it.
    fn serve(&mut self, now: Instant, index: usize) {
        let connection = self.table.get(index);
        let give_up_at = match connection.phase {
            Phase::Opening(since) | Phase::Closing(since) => since + LINGER,
            Phase::Held => NEVER,
        };
        if let Phase::Closing(_) = connection.phase {
            // Reading on lets a peer that is still sending get as far as our last words.
            while connection.socket().recv(|bytes| (bytes.len(), bytes.len())).is_ok_and(|n| n > 0)
            {
            }
        }
        if give_up_at <= now {
            connection.socket().abort();
        }
        if connection.key.is_some() {
            self.send_segments(now, index);
            if !self.link.has_room() {
                return self.table.mark_due(index);
            }
        }

        let connection = self.table.get(index);
        let next = self.interface.poll_at(now, &connection.set).unwrap_or(NEVER);
        let over = match connection.socket().state() {
            State::Closed => true,
            // TIME-WAIT would hold the buffers, and at its end discard what is still unread.
            State::TimeWait => connection.key.is_none() || next > now + ACK_DELAY,
            _ => false,
        };
        if !over {
            connection.wake_at = next.min(give_up_at);
            self.wake_at = self.wake_at.min(connection.wake_at.max(now + TIMER_GRAIN));
        } else if connection.phase == Phase::Held {
            self.table.unlink(index);
        } else {
            self.table.remove(index);
        }
    }

    fn send_segments(&mut self, now: Instant, index: usize) {
        let mut port = Port { link: &mut self.link, frame: None };
        let set = &mut self.table.get(index).set;
        while self.interface.poll_egress(now, &mut port, set) != PollResult::None {}
    }

    /// Lets the DHCP client act, and returns when it next wants to.
    fn run_dhcp(&mut self, now: Instant) -> Instant {
        let Some(handle) = self.dhcp else { return NEVER };
        let mut port = Port { link: &mut self.link, frame: None };
        self.interface.poll_egress(now, &mut port, &mut self.others);
        match self.others.get_mut::<dhcpv4::Socket>(handle).poll() {
            Some(dhcpv4::Event::Configured(lease)) => {
                let (address, router) = (lease.address, lease.router);
                self.set_address(Some(address), router);
            }
            Some(dhcpv4::Event::Deconfigured) => self.set_address(None, None),
            None => {}
        }
        self.interface.poll_at(now, &self.others).unwrap_or(NEVER)
    }

    fn set_address(&mut self, address: Option<Ipv4Cidr>, router: Option<Ipv4Addr>) {
        self.interface.update_ip_addrs(|addresses| {
            addresses.clear();
            addresses.extend(address.filter(|cidr| is_unicast(cidr.address())).map(Into::into));
        });
        let routes = self.interface.routes_mut();
        routes.remove_default_ipv4_route();
        if let Some(router) = router.filter(|&router| is_unicast(router)) {
            routes.add_default_ipv4_route(router).expect("the table of routes is empty");
        }
        self.table.mark_due_by(NEVER);
        self.waiting.drain(..).for_each(Waker::wake);
    }
}

enum Frame {
    Tcp {
        key: Key,
        opens: bool,
    },
    Udp,
    Arp,
    /// smoltcp would take a lease from 0.0.0.0, and panic when it came to renew it.
    FromNobody,
    Other,
}

/// Reads just enough of a frame to tell who should see it. smoltcp checks the rest.
fn classify(frame: &[u8], ours: Option<Ipv4Addr>) -> Frame {
    let parse = || {
        let frame = EthernetFrame::new_checked(frame).ok()?;
        if frame.ethertype() == EthernetProtocol::Arp {
            let arp = ArpPacket::new_checked(frame.payload()).ok()?;
            return (arp.target_protocol_addr() == ours?.octets()).then_some(Frame::Arp);
        }
        let ip = Ipv4Packet::new_checked(frame.payload()).ok()?;
        match (frame.ethertype(), ip.next_header()) {
            (EthernetProtocol::Ipv4, _) if ip.src_addr().is_unspecified() => {
                Some(Frame::FromNobody)
            }
            (EthernetProtocol::Ipv4, IpProtocol::Udp) => Some(Frame::Udp),
            (EthernetProtocol::Ipv4, IpProtocol::Tcp) if Some(ip.dst_addr()) == ours => {
                let tcp = TcpPacket::new_checked(ip.payload()).ok()?;
                let key = (SocketAddrV4::new(ip.src_addr(), tcp.src_port()), tcp.dst_port());
                Some(Frame::Tcp { key, opens: tcp.syn() && !tcp.ack() })
            }
            _ => None,
        }
    };
    parse().unwrap_or(Frame::Other)
}

fn dhcp_client() -> dhcpv4::Socket<'static> {
    let mut client = dhcpv4::Socket::new();
    // A bridge often drops a new port's first frames, and the default would wait ten seconds.
    let mut retry = client.get_retry_config();
    retry.discover_timeout = Duration::from_secs(1);
    retry.initial_request_timeout = Duration::from_secs(1);
    client.set_retry_config(retry);
    client
}

fn is_unicast(address: Ipv4Addr) -> bool {
    !(address.is_unspecified() || address.is_broadcast() || address.is_multicast())
}

/// Stops at half the range, so that smoltcp can add its delays to any time that a host can cause.
fn instant(time: std::time::Duration) -> Instant {
    Instant::from_micros(i64::try_from(time.as_micros()).unwrap_or(i64::MAX).min(i64::MAX / 2))
}
