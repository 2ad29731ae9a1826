//! Connects to a host by trying its addresses in turn.

use std::io::{self, ErrorKind};
use std::net::{TcpStream, ToSocketAddrs as _};
use std::time::Duration;

/// How long each of a name's addresses gets. It covers two lost SYNs.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
const MOST_ADDRESSES: usize = 4;

/// Connects to `server`, which is `host:port`, through no proxy. The name is looked up anew each time.
pub fn connect_directly(server: &str) -> io::Result<TcpStream> {
    // The second try is in the other family, in case this machine has a broken route for one.
    let mut addresses: Vec<_> = server.to_socket_addrs()?.collect();
    let other_family = addresses.iter().position(|other| other.is_ipv4() != addresses[0].is_ipv4());
    if let Some(index) = other_family {
        addresses.swap(1, index);
    }
    let mut failure = ErrorKind::AddrNotAvailable.into();
    for address in addresses.iter().take(MOST_ADDRESSES) {
        match TcpStream::connect_timeout(address, CONNECT_TIMEOUT) {
            Ok(stream) => return Ok(stream),
            Err(error) => failure = error,
        }
    }
    Err(failure)
}
