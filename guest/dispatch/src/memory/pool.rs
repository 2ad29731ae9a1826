//! A share of the heap, from which each piece of work is promised its memory before it starts.
//!
//! A pool only counts. The memory itself comes from the ordinary allocator, and the gateway also uses a pool
//! to share out connections.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use anchorite_wire::fixed::Id;
use tokio::sync::Notify;

/// A number of bytes that work takes leases from, fairly among cells.
pub struct MemoryPool {
    size: usize,
    free: Cell<usize>,
    /// The bytes that each cell holds, for the cells that hold any.
    held: RefCell<BTreeMap<Id, usize>>,
    /// Some bytes have been given back.
    returned: Notify,
}

/// Bytes taken from a pool, until it is dropped.
pub struct MemoryLease {
    pool: Rc<MemoryPool>,
    cell: Id,
    /// What it holds now.
    bytes: Cell<usize>,
    /// What it was granted, and holds again after a refill.
    most: usize,
    share: Share,
}

/// How much of a pool a lease's cell may have when the lease is filled.
#[derive(Clone, Copy)]
enum Share {
    /// As for [`MemoryPool::take`].
    Fair,
    /// As for [`MemoryPool::take_nested`].
    Nested,
    /// Whichever of those lets it go on.
    Either,
}

impl MemoryPool {
    /// A pool of `size` bytes.
    pub fn new(size: usize) -> Rc<Self> {
        Rc::new(Self {
            size,
            free: Cell::new(size),
            held: RefCell::default(),
            returned: Notify::new(),
        })
    }

    /// Waits until nothing else is in the pool, and takes all of it.
    pub async fn take_all(self: &Rc<Self>) -> MemoryLease {
        self.take(Id::default(), self.size).await
    }

    /// Waits for room for new work. A cell's share is half the pool, which leaves room for other cells.
    /// Work takes at most half of what is left, of the pool and of the share, so that large work that
    /// lingers leaves room for smaller. Work that finds the pool nearly unused may take more.
    pub async fn take(self: &Rc<Self>, cell: Id, bytes: usize) -> MemoryLease {
        self.grant(cell, bytes, Share::Fair).await
    }

    /// Waits for room for work that other work is waiting on. For that a cell may have three quarters.
    pub async fn take_nested(self: &Rc<Self>, cell: Id, bytes: usize) -> MemoryLease {
        self.grant(cell, bytes, Share::Nested).await
    }

    async fn grant(self: &Rc<Self>, cell: Id, most: usize, share: Share) -> MemoryLease {
        let lease = MemoryLease { pool: self.clone(), cell, bytes: Cell::new(0), most, share };
        lease.refill().await;
        lease
    }
}

impl MemoryLease {
    /// What it holds now.
    pub fn bytes(&self) -> usize {
        self.bytes.get()
    }

    /// Lets it be refilled where new work of its size would wait, so that a queue of such work cannot stall it.
    pub fn put_ahead_of_new_work(&mut self) {
        self.share = Share::Either;
    }

    /// Gives back all but `bytes`, for good.
    pub fn shrink(&mut self, bytes: usize) {
        self.most = self.most.min(bytes);
        self.release_all_but(bytes);
    }

    /// Moves all that it holds now to a new lease of the same size, for work that can outlive its holder.
    pub fn hand_over(&self) -> Self {
        let pool = self.pool.clone();
        let bytes = self.bytes.take();
        Self { pool, cell: self.cell, bytes: Cell::new(bytes), most: self.most, share: self.share }
    }

    /// Undoes [`Self::hand_over`]. It must not have been refilled meanwhile.
    pub fn take_back(&self, handed: &Self) {
        self.bytes.update(|bytes| bytes + handed.bytes.take());
    }

    /// Gives back all but `bytes` until [`Self::refill`].
    pub fn release_all_but(&self, bytes: usize) {
        let spare = self.bytes.get().saturating_sub(bytes);
        if spare == 0 {
            return;
        }
        self.bytes.update(|bytes| bytes - spare);
        self.pool.free.update(|free| free + spare);
        let mut held = self.pool.held.borrow_mut();
        match held.get_mut(&self.cell) {
            Some(total) if *total > spare => *total -= spare,
            _ => _ = held.remove(&self.cell),
        }
        self.pool.returned.notify_waiters();
    }

    /// Waits until it has all that it was granted.
    ///
    /// Leases that wait for a refill cannot deadlock. Whether one fits depends only on what the others hold,
    /// and they grow only by being filled. So the one that was filled last still fits, and can finish.
    pub async fn refill(&self) {
        if self.bytes.get() == self.most {
            return;
        }
        while !self.fits() {
            self.pool.returned.notified().await;
        }
        // It may have given back more while it waited, as a stream does when its client reads.
        let more = self.most - self.bytes.replace(self.most);
        self.pool.free.update(|free| free - more);
        *self.pool.held.borrow_mut().entry(self.cell).or_default() += more;
    }

    /// Whether the rules of [`MemoryPool::take`] or [`MemoryPool::take_nested`] let it be filled now.
    fn fits(&self) -> bool {
        let MemoryPool { size, free, held, .. } = &*self.pool;
        // Both are counted as if this lease held nothing.
        let free = free.get() + self.bytes.get();
        let held = held.borrow().get(&self.cell).map_or(0, |held| held - self.bytes.get());
        let is_nearly_unused = free >= size - size / 8;
        let is_within_share = held == 0 || held + 2 * self.most <= size / 2;
        let as_new = is_nearly_unused || (self.most <= free / 2 && is_within_share);
        let as_nested = held + self.most <= size / 4 * 3;
        let is_fair = match self.share {
            Share::Fair => as_new,
            Share::Nested => as_nested,
            Share::Either => as_new || as_nested,
        };
        self.most <= free && is_fair
    }
}

impl Drop for MemoryLease {
    fn drop(&mut self) {
        self.release_all_but(0);
    }
}

#[cfg(test)]
mod tests {
    use anchorite_machine::cancel_on;
    use anchorite_wire::fixed::{Hex, hash};

    use super::*;

    #[tokio::test]
    async fn neither_large_work_nor_one_cell_can_take_everything() {
        let pool = MemoryPool::new(100);
        let at_once = |cell, bytes| cancel_on(async {}, pool.take(Hex([cell; 8]), bytes));
        let first = at_once(1, 40).await.unwrap();
        assert!(at_once(2, 40).await.is_none());
        assert!(at_once(1, 10).await.is_none());
        assert!(at_once(1, 5).await.is_some());
        assert!(at_once(2, 20).await.is_some());
        assert!(cancel_on(async {}, pool.take_nested(Hex([1; 8]), 35)).await.is_some());
        assert!(cancel_on(async {}, pool.take_nested(Hex([1; 8]), 36)).await.is_none());
        drop(first);
        assert!(at_once(1, 100).await.is_some());
        let _reply = at_once(1, 1).await.unwrap();
        assert!(at_once(1, 80).await.is_some());
        assert!(at_once(1, 100).await.is_none());
    }

    #[tokio::test]
    async fn what_a_lease_gives_back_while_it_waits_for_a_refill_is_taken_again() {
        let (pool, cell) = (MemoryPool::new(100), Hex([1; 8]));
        let stream = pool.take(cell, 40).await;
        stream.release_all_but(10);
        let other = pool.take(Hex([2; 8]), 40).await;
        let mut refill = std::pin::pin!(stream.refill());
        assert!(cancel_on(async {}, &mut refill).await.is_none());
        // Its client reads the events that it held.
        stream.release_all_but(1);
        drop(other);
        refill.await;
        assert_eq!((stream.bytes(), pool.free.get(), pool.held.borrow()[&cell]), (40, 60, 40));
    }

    #[tokio::test]
    async fn resting_work_never_overdraws_the_pool_and_some_of_it_can_always_go_on() {
        for seed in 0..200_u32 {
            let (pool, mut resting, mut crowd) =
                (MemoryPool::new(1000), Vec::<MemoryLease>::new(), 0);
            for turn in 0..200_u32 {
                let dice = hash(&[&seed.to_be_bytes(), &turn.to_be_bytes()]).0.map(usize::from);
                let lease = if dice[0] % 3 == 0 && !resting.is_empty() {
                    let (lease, old) = (resting.swap_remove(dice[1] % resting.len()), dice[2] < 60);
                    let resumed = cancel_on(async {}, lease.refill()).await.is_some();
                    if resumed && old {
                        continue;
                    }
                    lease
                } else {
                    let take = pool.take(Hex([u8::from(dice[1] < 99); 8]), 1 + dice[2]);
                    let Some(mut lease) = cancel_on(async {}, take).await else { continue };
                    if seed % 2 == 1 && dice[5] < 128 {
                        lease.put_ahead_of_new_work();
                    }
                    lease
                };
                lease.release_all_but(if dice[3] < 30 { dice[4] } else { dice[4] / 32 });
                resting.push(lease);
                let held: usize = resting.iter().map(|lease| lease.bytes.get()).sum();
                assert_eq!(held + pool.free.get(), 1000);
                crowd = crowd.max(resting.len());
            }
            while !resting.is_empty() {
                resting.remove(resting.iter().position(MemoryLease::fits).expect("none can go on"));
            }
            assert!(crowd > 8 && pool.free.get() == 1000, "seed {seed}: {crowd}");
        }
    }
}
