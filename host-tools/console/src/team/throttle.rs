//! Limits how many sign-ins one address may begin, since each costs the broker and the provider requests.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::{Mutex, PoisonError};

use anchorite_wire::Time;

const PER_MINUTE: u32 = 60;

/// The present minute, and how many each address has begun in it.
#[derive(Default)]
pub(super) struct Throttle(Mutex<(Time, BTreeMap<IpAddr, u32>)>);

impl Throttle {
    /// Counts one more, and says whether it may go ahead.
    pub(super) fn admits(&self, peer: IpAddr, now: Time) -> bool {
        let (minute, counts) = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if std::mem::replace(minute, now / 60_000) != *minute {
            counts.clear();
        }
        let count = counts.entry(peer).or_default();
        *count = count.saturating_add(1);
        *count <= PER_MINUTE
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_refused_for_the_rest_of_its_minute_and_stops_no_other_address() {
        let (throttle, flooder) = (Throttle::default(), IpAddr::from([127, 0, 0, 2]));
        assert_eq!((0..100).filter(|&now| throttle.admits(flooder, now)).count(), 60);
        assert!(throttle.admits([127, 0, 0, 3].into(), 100));
        assert!(throttle.admits(flooder, 60_000));
    }
}
