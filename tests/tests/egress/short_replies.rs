//! The guest's HTTPS client, in this process, for a caller that can get no more memory.

use std::future::pending;
use std::io;
use std::rc::Rc;
use std::time::{Duration, Instant, UNIX_EPOCH};

use anchorite_egress::{BadReply, Client, Connector, HttpRequest, ReplyMemory};
use anchorite_machine::{Runtime, Stream, Task, timeout};
use anchorite_tests::PATIENCE;
use anchorite_tests::https::{Authority, Server};
use anchorite_tests::raw::block_on;
use anchorite_wire::policy::{Endpoint, Root};
use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject as _;
use tokio::net::TcpStream;

struct Here(Instant);
struct Loopback;
/// Other calls hold all the memory, and keep it.
struct Exhausted;

#[test]
fn a_short_reply_is_read_though_there_is_no_room_for_a_long_one() {
    let authority = Authority::default();
    let server = Server::start(&authority.issue(), |request, reply| match &*request.target {
        "/short" => reply.send(200, &[], "paid"),
        "/long" => reply.send(200, &[], "x".repeat(9000)),
        "/headers" => reply.send(200, &[("padding", &"x".repeat(9000))], "paid"),
        _ => {
            reply.begin("text/plain");
            ["pa", "id", ""].into_iter().for_each(|part| _ = reply.chunk(part));
        }
    });
    let endpoint = Endpoint {
        host: "127.0.0.1".into(),
        port: server.port,
        roots: vec![root(&authority)],
        attested: None,
    };
    block_on(async {
        let runtime = Rc::new(Here(Instant::now()));
        let client = Client::new(runtime.clone(), Box::new(Loopback), Vec::new());
        let client = client.drawing_on(Rc::new(Exhausted));
        let send = async |target| {
            let request = HttpRequest { method: "POST", target, headers: &[], body: Vec::new() };
            let now = UNIX_EPOCH.elapsed().unwrap().as_millis().try_into().unwrap();
            client.send(&endpoint, request, now, PATIENCE).await.unwrap()
        };
        for target in ["/short", "/parts"] {
            assert_eq!(send(target).await.read(1 << 20).await.unwrap(), b"paid");
        }
        let over = send("/short").await.read(3).await;
        assert!(matches!(over, Err(BadReply::TooLarge { limit: 3 })));
        for target in ["/long", "/headers"] {
            let mut response = send(target).await;
            let read = timeout(&*runtime, Duration::from_millis(200), response.read(1 << 20));
            assert!(read.await.is_none(), "{target}");
        }
    });
}

fn root(authority: &Authority) -> Root {
    let mut store = RootCertStore::empty();
    store.add(CertificateDer::from_pem_slice(authority.pem().as_bytes()).unwrap()).unwrap();
    let anchor = &store.roots[0];
    let (subject, key) = (anchor.subject.to_vec(), anchor.subject_public_key_info.to_vec());
    Root { subject: subject.into(), key: key.into(), constraints: None }
}

impl ReplyMemory for Exhausted {
    fn refill(&self) -> Task<'_> {
        Box::pin(pending())
    }

    fn release_all_but(&self, _: usize) {}

    fn release_between_replies(&self) {}
}

impl Connector for Loopback {
    fn open<'a>(&'a self, endpoint: &'a Endpoint) -> Task<'a, io::Result<Box<dyn Stream>>> {
        Box::pin(async {
            let stream = TcpStream::connect(("127.0.0.1", endpoint.port)).await?;
            Ok(Box::new(stream) as Box<dyn Stream>)
        })
    }
}

impl Runtime for Here {
    fn spawn(&self, task: Task<'static>) {
        tokio::task::spawn_local(task);
    }

    fn uptime(&self) -> Duration {
        self.0.elapsed()
    }

    fn sleep(&self, duration: Duration) -> Task<'static> {
        Box::pin(tokio::time::sleep(duration))
    }

    fn random(&self, bytes: &mut [u8]) {
        bytes.fill_with(|| fastrand::u8(..));
    }
}
