//! Crowds of connections that have no valid key.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::Duration;

use anchorite_tests::raw::{Raw, block_on, dial};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};
use tokio::sync::oneshot;

/// What each connection of a crowd does.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Nuisance {
    Silence,
    HalfAGreeting,
    /// Greets, and never finishes the handshake.
    Greeting,
    SlowHeaders,
    SlowBody,
    Evidence,
    /// Sends requests without reading the refusals.
    Deafness,
}

/// Each member connects again as soon as it is thrown out, until the crowd is dropped.
pub struct Crowd {
    thrown_out: Arc<AtomicUsize>,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Nuisance {
    pub const ALL: [Self; 7] = [
        Self::Silence,
        Self::HalfAGreeting,
        Self::Greeting,
        Self::SlowHeaders,
        Self::SlowBody,
        Self::Evidence,
        Self::Deafness,
    ];

    /// Goes on until the gateway hangs up.
    pub async fn commit(self, url: &str, greeting: &[u8]) -> io::Result<()> {
        let sent: &[u8] = match self {
            Self::Silence => &[],
            Self::HalfAGreeting => &greeting[..greeting.len() / 2],
            Self::Greeting => greeting,
            _ => return self.over_tls(Raw::stranger(url).await?).await,
        };
        let mut stream = dial(url).await?;
        stream.write_all(sent).await?;
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await.map(drop)
    }

    async fn over_tls(self, mut raw: Raw) -> io::Result<()> {
        let evidence = raw.head(&format!("GET /attestation?nonce={}", "00".repeat(32)), "");
        match self {
            Self::Evidence => loop {
                raw.send(&evidence).await?;
                raw.answer().await?;
            },
            Self::Deafness => {
                raw.send(raw.head("POST /owner", "").repeat(64)).await?;
                loop {
                    tokio::time::sleep(Duration::from_millis(500)).await;
                    raw.send(raw.head("POST /mcp", "")).await?;
                }
            }
            // This is the one path on which a stranger's request is not refused at once.
            Self::SlowBody => {
                raw.send(evidence.replace("\r\n\r\n", "\r\nContent-Length: 9999\r\n\r\n")).await?;
            }
            _ => raw.send("POST /mcp HTTP/1.1\r\nSlow: ").await?,
        }
        while tokio::time::timeout(Duration::from_secs(1), raw.closed()).await.is_err() {
            raw.send("x").await?;
        }
        Ok(())
    }
}

impl Crowd {
    pub fn gather(url: &str, nuisance: Nuisance, members: usize) -> Self {
        allow_many_connections();
        let (thrown_out, (stop, stopped)) = (Arc::<AtomicUsize>::default(), oneshot::channel());
        let shared = (url.to_owned(), thrown_out.clone());
        let work = async move || {
            let greeting = greeting().await;
            for _ in 0..members {
                let ((url, thrown_out), greeting) = (shared.clone(), greeting.clone());
                tokio::task::spawn_local(async move {
                    loop {
                        _ = nuisance.commit(&url, &greeting).await;
                        thrown_out.fetch_add(1, Relaxed);
                    }
                });
            }
            _ = stopped.await;
        };
        Self { thrown_out, running: Some((stop, std::thread::spawn(|| block_on(work())))) }
    }

    pub fn thrown_out(&self) -> usize {
        self.thrown_out.load(Relaxed)
    }
}

impl Drop for Crowd {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            thread.join().unwrap();
        }
    }
}

/// A TLS client's first message.
pub async fn greeting() -> Vec<u8> {
    let ((near, mut far), mut bytes) = (tokio::io::duplex(1 << 16), Vec::with_capacity(1 << 16));
    tokio::select! {
        _ = anchorite_tls::connect(near) => unreachable!(),
        read = far.read_buf(&mut bytes) => assert!(read.unwrap() > 0),
    }
    bytes
}

pub fn allow_many_connections() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
}
