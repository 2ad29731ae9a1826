//! Judges, by this machine's clock, whether the broker still vouches for a VM.

use anchorite_measurement::evidence::now;
use anchorite_wire::Time;
use anchorite_wire::attestation::Boot;
use anchorite_wire::keys::{PublicKey, Signed};
use anchorite_wire::lease::{self, HEADER, TERM};
use hyper::HeaderMap;

/// A lease that the pinned broker signed for the VM at the other end.
#[derive(Clone, Copy)]
pub struct Lease {
    time: Time,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum LeaseError {
    #[error(
        "it shows no lease from the pinned broker; an image from before leases must be built again"
    )]
    Missing,
    #[error(
        "the broker last vouched for it {0} seconds ago: it has been fenced or stopped, or its broker is not answering, or this machine's clock is ahead of the broker's"
    )]
    Lapsed(u64),
    #[error("this machine's clock is {0} seconds behind the broker's; set it right")]
    Early(u64),
}

impl Lease {
    /// The lease in a reply from the VM that has shown itself to be `boot`, if it holds now.
    pub fn from_reply(
        headers: &HeaderMap,
        boot: &Boot,
        broker: &PublicKey,
    ) -> Result<Self, LeaseError> {
        let header = headers.get(HEADER).and_then(|value| value.to_str().ok());
        let signed = header.and_then(|header| Signed::<lease::Lease>::from_header(header, boot));
        let vouched = signed.as_ref().and_then(|signed| signed.by(broker));
        let lease = Self { time: vouched.ok_or(LeaseError::Missing)?.time };
        lease.check(now()).map(|()| lease)
    }

    pub fn ends(self) -> Time {
        self.time.saturating_add(TERM)
    }

    pub fn holds(self) -> bool {
        self.check(now()).is_ok()
    }

    /// A clock that is behind takes a lease for that much longer. Refusing leases from the future shows up a
    /// clock that is more than a term behind.
    fn check(self, now: Time) -> Result<(), LeaseError> {
        match now.abs_diff(self.time) {
            gap if gap <= TERM => Ok(()),
            gap if now > self.time => Err(LeaseError::Lapsed(gap / 1000)),
            gap => Err(LeaseError::Early(gap / 1000)),
        }
    }
}

#[cfg(test)]
mod tests {
    use anchorite_wire::keys::SecretKey;

    use super::*;

    #[test]
    fn a_lease_serves_one_broker_one_boot_and_one_term() {
        let [broker, own, other] = [1, 2, 3].map(|seed| SecretKey::from_seed([seed; 32]));
        let (audit_key, root) = (own.public(), Default::default());
        let boot = Boot { instance: "prod".into(), epoch: 1, audit_key, root, time: 0 };
        let judge = |signer: &SecretKey, holder: &Boot, time| {
            let header = signer.sign(lease::Lease::new(holder, time)).header();
            let headers =
                HeaderMap::from_iter([(HEADER.parse().unwrap(), header.parse().unwrap())]);
            Lease::from_reply(&headers, &boot, &broker.public()).err()
        };
        assert_eq!(judge(&broker, &boot, now()), None);
        assert_eq!(judge(&own, &boot, now()), Some(LeaseError::Missing));
        for holder in [
            Boot { audit_key: other.public(), ..boot.clone() },
            Boot { instance: "sibling".into(), ..boot.clone() },
            Boot { epoch: 2, ..boot.clone() },
        ] {
            assert_eq!(judge(&broker, &holder, now()), Some(LeaseError::Missing));
        }
        assert!(matches!(judge(&broker, &boot, now() - 2 * TERM), Some(LeaseError::Lapsed(_))));
        assert!(matches!(judge(&broker, &boot, now() + 3 * TERM), Some(LeaseError::Early(_))));
        let bare = Lease::from_reply(&HeaderMap::new(), &boot, &broker.public());
        assert_eq!(bare.err(), Some(LeaseError::Missing));
    }
}
