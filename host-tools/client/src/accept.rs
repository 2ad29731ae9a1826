//! Accepts connections, and bounds how many may wait without having shown who they are.

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;

const MAX_WAITING: usize = 256;
/// How long a peer has to show who it is: enough for a hardware report, and for asking the CPU's
/// vendor about it.
const TIMEOUT: Duration = Duration::from_secs(90);

/// Runs `open` for each connection, for a limited time. When too many wait, the address that holds the
/// most loses its oldest.
pub async fn serve<F: Future + Send + 'static>(
    listener: TcpListener,
    open: impl Fn(TcpStream) -> F,
) -> Infallible {
    let mut waiting: Vec<(IpAddr, JoinHandle<()>)> = Vec::new();
    loop {
        // A lack of file descriptors ends when connections do, so the loop tries again.
        let Ok((stream, peer)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        waiting.retain(|(_, task)| !task.is_finished());
        if waiting.len() >= MAX_WAITING {
            let sources = Vec::from_iter(waiting.iter().map(|(source, _)| *source));
            let (_, task) = waiting.remove(to_evict(&sources));
            task.abort();
            _ = task.await;
        }
        _ = stream.set_nodelay(true);
        let opening = tokio::time::timeout(TIMEOUT, open(stream));
        waiting.push((source(peer.ip()), tokio::spawn(async { _ = opening.await })));
    }
}

/// The address by which connections are counted. One IPv6 customer has a whole /64.
pub fn source(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}

/// The index of the oldest connection of the source that has the most. `sources` are oldest first.
pub fn to_evict(sources: &[IpAddr]) -> usize {
    let mut held = HashMap::<_, usize>::new();
    sources.iter().for_each(|source| *held.entry(source).or_default() += 1);
    let most = held.values().max();
    sources.iter().position(|source| held.get(source) == most).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crowd_from_one_network_never_displaces_another_address() {
        let addresses =
            ["192.0.2.1", "::ffff:192.0.2.2", "2001:db8::1", "2001:db8::2", "::ffff:192.0.2.3"];
        assert_eq!(to_evict(&addresses.map(|address| source(address.parse().unwrap()))), 2);
    }
}
