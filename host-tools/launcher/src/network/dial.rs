//! Resolves names and connects, on threads of their own, since the resolver can only block.

use std::io;
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};

use mio::{Registry, Token, Waker};

/// Opens a connection to `host:port`, and may block.
pub type Connect = fn(&str) -> io::Result<TcpStream>;
pub type Dialled = (Token, io::Result<mio::net::TcpStream>);

pub struct Dialler {
    waker: Arc<Waker>,
    sender: Sender<Dialled>,
    finished: Receiver<Dialled>,
}

impl Dialler {
    /// An event with `token` will say that [`Dialler::finished`] has something.
    pub fn new(registry: &Registry, token: Token) -> io::Result<Self> {
        let (sender, finished) = mpsc::channel();
        Ok(Self { waker: Arc::new(Waker::new(registry, token)?), sender, finished })
    }

    /// Starts to connect to `host:port`. The name is looked up anew each time.
    pub fn dial(&self, token: Token, host: &str, connect: Connect) {
        let sender = self.sender.clone();
        let waker = self.waker.clone();
        let host = host.to_owned();
        let finish = move |outcome| {
            // These fail only once the network has ended.
            let _ = sender.send((token, outcome));
            let _ = waker.wake();
        };
        let fail = finish.clone();
        let dial = move || finish(connect(&host).and_then(without_blocking));
        if let Err(error) = std::thread::Builder::new().spawn(dial) {
            fail(Err(error));
        }
    }

    pub fn finished(&self) -> Option<Dialled> {
        self.finished.try_recv().ok()
    }
}

fn without_blocking(stream: TcpStream) -> io::Result<mio::net::TcpStream> {
    stream.set_nonblocking(true)?;
    Ok(mio::net::TcpStream::from_std(stream))
}
