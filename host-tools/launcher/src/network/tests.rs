//! The guest's outgoing connections, with a second TCP stack in place of the guest.

use std::io::{Read as _, Write as _};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::net::UnixStream;
use std::task::Context;
use std::thread;

use anchorite_net::TcpHandle;

use super::*;

struct Guest {
    stack: TcpStack<Outbox>,
    wire: UnixStream,
    inbox: Inbox,
    start: Instant,
    traffic: Traffic,
    reports: Receiver<String>,
}

impl Guest {
    fn plug_in(broker: &str, hosts: &[&str]) -> Self {
        let (wire, far_end) = UnixStream::pair().unwrap();
        wire.set_nonblocking(true).unwrap();
        let listener = listen((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
        let hosts = hosts.iter().map(ToString::to_string).collect();
        let routes = Routes { broker: broker.into(), hosts };
        let traffic = Traffic::default();
        let (report, reports) = mpsc::channel();
        let report = move |line| drop(report.send(line));
        let network = UserNetwork::new(far_end, listener, routes, traffic.clone(), report).unwrap();
        thread::spawn(|| network.run().unwrap());
        let address = Some((GUEST_ADDRESS, 24));
        let config = StackConfig {
            mac: [2; 6],
            address,
            ports: vec![PORT],
            congestion_control: false,
            capacity: 2048,
            seed: 2,
        };
        let stack = TcpStack::new(Outbox::default(), &config);
        Self { stack, wire, inbox: Inbox::default(), start: Instant::now(), traffic, reports }
    }

    /// Carries frames until `attempt` is ready.
    fn until<T>(&mut self, mut attempt: impl FnMut(&mut Self, &Context) -> Poll<T>) -> T {
        loop {
            let now = self.start.elapsed();
            assert!(now < Duration::from_secs(120), "the network hangs");
            self.inbox.read(&mut self.wire, false, |frame| self.stack.receive(now, frame)).unwrap();
            let outcome = attempt(self, &Context::from_waker(Waker::noop()));
            self.stack.transmit(now);
            self.stack.link().write(&mut self.wire).unwrap();
            match outcome {
                Poll::Ready(value) => return value,
                Poll::Pending => thread::sleep(Duration::from_micros(100)),
            }
        }
    }

    fn send_to(&mut self, address: SocketAddr, text: &str) -> io::Result<TcpHandle> {
        let SocketAddr::V4(address) = address else { unreachable!() };
        let id = self.stack.connect(self.start.elapsed(), address)?;
        self.until(|guest, context| guest.stack.poll_connected(context, &id))?;
        self.until(|guest, context| {
            guest.stack.poll_write(context, &id, |mut room| room.write(text.as_bytes()).unwrap())
        })?;
        Ok(id)
    }

    fn ask(&mut self, host: &str, then: &str) -> TcpHandle {
        let request = format!("CONNECT {host} HTTP/1.1\r\nHost: {host}\r\n\r\n{then}");
        self.send_to(PROXY_IN_GUEST, &request).unwrap()
    }

    fn read_to_end(&mut self, id: &TcpHandle) -> io::Result<String> {
        let mut text = Vec::new();
        while self
            .until(|guest, context| {
                guest.stack.poll_read(context, id, |bytes| text.write(bytes).unwrap())
            })?
            .is_some()
        {}
        Ok(String::from_utf8(text).unwrap())
    }

    fn greet_broker(&mut self) -> io::Result<String> {
        self.send_to(BROKER_IN_GUEST, "hello").and_then(|id| self.read_to_end(&id))
    }
}

/// A server on loopback, and its address by name.
fn server() -> (TcpListener, String) {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let name = format!("localhost:{}", listener.local_addr().unwrap().port());
    (listener, name)
}

/// A port that is ours, and refuses connections until it listens.
fn closed_port() -> (std::os::fd::OwnedFd, String) {
    use rustix::net::{AddressFamily, SocketType, bind, getsockname, socket};
    let socket = socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
    bind(&socket, &SocketAddrV4::new(Ipv4Addr::LOCALHOST, 0)).unwrap();
    let address = SocketAddr::try_from(getsockname(&socket).unwrap()).unwrap();
    (socket, address.to_string())
}

/// Answers one connection's first five bytes in capitals.
fn shout_once(listener: TcpListener) {
    thread::spawn(move || {
        let mut stream = listener.accept().unwrap().0;
        let mut word = [0; 5];
        stream.read_exact(&mut word).unwrap();
        stream.write_all(&word.to_ascii_uppercase()).unwrap();
    });
}

#[test]
fn the_proxy_reaches_the_listed_hosts_and_no_other() {
    let (listed, name) = server();
    let (bystander, other) = server();
    let (_closed, down) = closed_port();
    let mut guest = Guest::plug_in(&other, &[&name, &down]);
    shout_once(listed);
    for (host, expected) in [
        (&name, "HTTP/1.1 200 Connection established\r\n\r\nHELLO"),
        (&other, "HTTP/1.1 403 "),
        (&down, "HTTP/1.1 502 "),
    ] {
        let id = guest.ask(host, "hello");
        let answer = guest.read_to_end(&id).unwrap();
        assert!(answer.starts_with(expected), "{answer}");
    }
    bystander.set_nonblocking(true).unwrap();
    assert_eq!(bystander.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    let Tally { joined, failed, opening, .. } = guest.traffic.of(Route::Proxy);
    assert_eq!((joined, failed, opening), (1, 2, 0));
}

#[test]
fn a_full_proxy_refuses_at_once_and_leaves_the_broker_reachable() {
    let (broker, name) = server();
    let mut guest = Guest::plug_in(&name, &[]);
    let mut stalled: Vec<_> = (0..super::Places::claim().through_proxy)
        .map(|_| guest.send_to(PROXY_IN_GUEST, "CONN").unwrap())
        .collect();
    let id = guest.ask(&name, "");
    assert!(guest.read_to_end(&id).unwrap().starts_with("HTTP/1.1 503 "));
    shout_once(broker);
    assert_eq!(guest.greet_broker().unwrap(), "HELLO");

    guest.stack.abort(guest.start.elapsed(), stalled.remove(0));
    let id = guest.ask(&name, "");
    assert!(guest.read_to_end(&id).unwrap().starts_with("HTTP/1.1 403 "));
}

#[test]
fn a_host_that_never_closes_does_not_keep_its_place() {
    let (silent, name) = server();
    let mut guest = Guest::plug_in(&name, &[&name]);
    let id = guest.ask(&name, "");
    guest.stack.shutdown(&id);
    let held = thread::spawn(move || {
        let (mut stream, _) = silent.accept().unwrap();
        assert_eq!(stream.read(&mut [0]).unwrap(), 0);
        stream
    });
    guest.until(|_, _| if held.is_finished() { Poll::Ready(()) } else { Poll::Pending });
    assert_eq!(guest.traffic.of(Route::Proxy).open, 1);
    guest.stack.abort(guest.start.elapsed(), id);
    while guest.traffic.of(Route::Proxy).open > 0 {
        thread::sleep(Duration::from_millis(100));
        guest.ask("not.listed:1", "");
    }
}

#[test]
fn a_broker_that_is_down_is_reported_once_and_reached_when_it_returns() {
    let (socket, address) = closed_port();
    let mut guest = Guest::plug_in(&address, &[]);
    for _ in 0..3 {
        guest.greet_broker().unwrap_err();
    }
    let reports = Vec::from_iter(guest.reports.try_iter());
    assert!(matches!(&reports[..], [line] if line.contains(&address) && line.contains("refused")));
    rustix::net::listen(&socket, 1).unwrap();
    shout_once(socket.into());
    assert_eq!(guest.greet_broker().unwrap(), "HELLO");
}
