//! Memory that is promised to a piece of work before that work starts.

use std::cell::Cell;
use std::rc::Rc;

use tokio::sync::Notify;

pub struct Pool {
    size: usize,
    free: Cell<usize>,
    returned: Notify,
}

/// Bytes taken from a pool, until it is dropped.
pub struct Lease {
    pool: Rc<Pool>,
    bytes: usize,
}

impl Pool {
    pub fn new(size: usize) -> Rc<Self> {
        Rc::new(Self { size, free: Cell::new(size), returned: Notify::new() })
    }

    /// Waits for `bytes`. A lease takes at most half of what is free, unless it is the only one, so
    /// large work that lingers always leaves room for smaller.
    pub async fn take(self: &Rc<Self>, bytes: usize) -> Lease {
        loop {
            let free = self.free.get();
            if bytes <= free / 2 || (free == self.size && bytes <= free) {
                self.free.set(free - bytes);
                return Lease { pool: self.clone(), bytes };
            }
            self.returned.notified().await;
        }
    }
}

impl Lease {
    /// Gives back all but `bytes`.
    pub fn shrink(&mut self, bytes: usize) {
        let spare = self.bytes.saturating_sub(bytes);
        self.bytes -= spare;
        self.pool.free.set(self.pool.free.get() + spare);
        self.pool.returned.notify_waiters();
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.shrink(0);
    }
}

#[cfg(test)]
mod tests {
    use anchorite_machine::until;

    use super::*;

    #[tokio::test]
    async fn large_leases_wait_while_small_ones_go_through() {
        let pool = Pool::new(100);
        let at_once = |bytes| until(async {}, pool.take(bytes));
        let first = at_once(40).await.unwrap();
        assert!(at_once(40).await.is_none());
        assert!(at_once(20).await.is_some());
        drop(first);
        assert!(at_once(100).await.is_some());
        assert!(at_once(101).await.is_none());
    }
}
