//! A cloud's network for one VM at a time. It leads only to the ports on loopback that a test lists.
//!
//! A card connects to its Unix socket, on which each frame follows its big-endian 32-bit length, as
//! on QEMU's `stream` netdev.

use std::io::{self, ErrorKind, Read as _, Write as _};
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4, TcpListener};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use smoltcp::wire::{
    ArpOperation, ArpPacket, EthernetFrame, EthernetProtocol, IpProtocol, Ipv4Packet, TcpPacket,
};
use tempfile::TempDir;

use super::services::{MTU, Record, Services};
use super::tcp::FarEnd;

/// The network, which runs until it is dropped.
pub struct CloudNetwork {
    services: Arc<Mutex<Services>>,
    front: SocketAddr,
    folder: TempDir,
}

impl CloudNetwork {
    pub fn start() -> Self {
        let clients = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let front = clients.local_addr().unwrap();
        let network =
            Self { services: Arc::default(), front, folder: tempfile::tempdir().unwrap() };
        let cards = UnixListener::bind(network.socket()).unwrap();
        clients.set_nonblocking(true).unwrap();
        cards.set_nonblocking(true).unwrap();
        let services = Arc::downgrade(&network.services);
        thread::spawn(move || {
            let mut cable = None;
            while let Some(services) = services.upgrade() {
                if let Ok((card, _)) = cards.accept() {
                    cable = Some(Cable::new(card));
                }
                cable.take_if(|cable| cable.run(&mut services.lock().unwrap(), &clients).is_err());
                wait(cable.as_ref(), &cards, &clients);
            }
        });
        network
    }

    /// The socket that a card connects to. A new card takes the place of the last.
    fn socket(&self) -> PathBuf {
        self.folder.path().join("cable")
    }

    /// QEMU's arguments for a virtio card on this network. It states no MTU.
    pub fn virtio_card(&self) -> Vec<String> {
        let card = ["-device", "virtio-net-pci,netdev=cable,disable-legacy=on,romfile="];
        self.cable().into_iter().chain(card.map(Into::into)).collect()
    }

    /// What gives a VM this network with no card yet, as the `netdev` named `cable`.
    pub fn cable(&self) -> [String; 2] {
        let socket = self.socket().display().to_string().replace(',', ",,");
        ["-netdev".into(), format!("stream,id=cable,server=off,addr.type=unix,addr.path={socket}")]
    }

    /// Leads to the guest's port. A connection waits until the guest has an address.
    pub fn url(&self) -> String {
        format!("https://{}", self.front)
    }

    /// Lets the guest reach `loopback_port` as `name` and `port`, and returns the name's address.
    pub fn add_server(&self, name: &str, port: u16, loopback_port: u16) -> Ipv4Addr {
        let mut services = self.services();
        // This looks like the guest's neighbour, and is behind the router like everything else.
        let address =
            Ipv4Addr::new(10, 128, 0, 100 + u8::try_from(services.servers.len()).unwrap());
        services.names.insert(name.into(), Record::Addresses(vec![address]));
        services.servers.insert(SocketAddrV4::new(address, port), loopback_port);
        address
    }

    /// The network stands still while this is held.
    pub fn services(&self) -> MutexGuard<'_, Services> {
        self.services.lock().unwrap()
    }
}

/// One card's connection.
struct Cable {
    card: UnixStream,
    unread: Vec<u8>,
    unsent: Vec<u8>,
    far_end: FarEnd,
    has_address: bool,
}

impl Cable {
    fn new(card: UnixStream) -> Self {
        card.set_nonblocking(true).unwrap();
        let far_end = FarEnd::new();
        Self { card, unread: Vec::new(), unsent: Vec::new(), far_end, has_address: false }
    }

    /// Does all that needs no waiting. It fails once the card has gone.
    fn run(&mut self, services: &mut Services, clients: &TcpListener) -> io::Result<()> {
        match self.card.read_to_end(&mut self.unread) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            _ => return Err(ErrorKind::UnexpectedEof.into()),
        }
        while let Some((length, rest)) = self.unread.split_first_chunk()
            && let Some(frame) = rest.get(..u32::from_be_bytes(*length) as usize)
        {
            let frame = frame.to_vec();
            self.unread.drain(..4 + frame.len());
            self.receive(&frame, services);
        }
        while self.has_address
            && let Ok((client, _)) = clients.accept()
        {
            self.far_end.connect(client);
        }
        self.far_end.run().iter().for_each(|frame| self.send(frame, services));
        match self.card.write(&self.unsent) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            written => drop(self.unsent.drain(..written?)),
        }
        Ok(())
    }

    fn receive(&mut self, frame: &[u8], services: &mut Services) {
        if !fits(frame, services) {
            return;
        }
        let leases = services.leases;
        if let Some(reply) = services.answer(frame) {
            self.has_address |= services.leases > leases;
            return self.send(&reply, services);
        }
        let Ok(ethernet) = EthernetFrame::new_checked(frame) else { return };
        if let Some((ip, tcp)) = tcp_segment(&ethernet) {
            if tcp.syn() && !tcp.ack() {
                let address = SocketAddrV4::new(ip.dst_addr(), tcp.dst_port());
                services.dialled.push(address);
                if let Some(&port) = services.servers.get(&address) {
                    self.far_end.listen(tcp.src_port(), address, port);
                }
            }
            self.far_end.receive(frame);
        } else if ethernet.ethertype() == EthernetProtocol::Arp
            && ArpPacket::new_checked(ethernet.payload())
                .is_ok_and(|arp| arp.operation() == ArpOperation::Reply)
        {
            self.far_end.receive(frame);
        }
    }

    fn send(&mut self, frame: &[u8], services: &mut Services) {
        if fits(frame, services) {
            self.unsent.extend(u32::try_from(frame.len()).unwrap().to_be_bytes());
            self.unsent.extend(frame);
        }
    }
}

/// Whether the network carries a frame of this size. One that it drops is the guest's fault.
fn fits(frame: &[u8], services: &mut Services) -> bool {
    let fits = frame.len() <= 14 + usize::from(MTU);
    if !fits {
        services.faults.push(format!("a frame of {} bytes", frame.len()));
    }
    fits
}

type Segment<'a> = (Ipv4Packet<&'a [u8]>, TcpPacket<&'a [u8]>);

fn tcp_segment<'a>(frame: &EthernetFrame<&'a [u8]>) -> Option<Segment<'a>> {
    let ip = Ipv4Packet::new_checked(frame.payload()).ok()?;
    let tcp = TcpPacket::new_checked(ip.payload()).ok()?;
    let is_tcp = frame.ethertype() == EthernetProtocol::Ipv4 && ip.next_header() == IpProtocol::Tcp;
    is_tcp.then_some((ip, tcp))
}

/// Waits for something to do, or for long enough that a timer of TCP's may have run out.
fn wait(cable: Option<&Cable>, cards: &UnixListener, clients: &TcpListener) {
    const PAUSE: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };
    let mut awaited = vec![PollFd::new(cards, PollFlags::IN)];
    if let Some(cable) = cable {
        let room = if cable.unsent.is_empty() { PollFlags::empty() } else { PollFlags::OUT };
        awaited.push(PollFd::new(&cable.card, PollFlags::IN | room));
        awaited.extend(cable.has_address.then(|| PollFd::new(clients, PollFlags::IN)));
        awaited.extend(cable.far_end.awaited());
    }
    // A signal only ends the wait early.
    _ = poll(&mut awaited, Some(&PAUSE));
}
