//! Memory that is promised to a piece of work before that work starts.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use anchorite_wire::fixed::Id;
use tokio::sync::Notify;

pub struct Pool {
    size: usize,
    free: Cell<usize>,
    /// By cell, while it holds any.
    held: RefCell<BTreeMap<Id, usize>>,
    returned: Notify,
}

/// Bytes taken from a pool, until it is dropped.
pub struct Lease {
    pool: Rc<Pool>,
    cell: Id,
    bytes: usize,
}

impl Pool {
    pub fn new(size: usize) -> Rc<Self> {
        Rc::new(Self {
            size,
            free: Cell::new(size),
            held: RefCell::default(),
            returned: Notify::new(),
        })
    }

    /// Waits for room for new work. A cell's share is half the pool, which leaves room for other cells.
    /// Work takes at most half of what is left, of the pool and of the share, so that large work that
    /// lingers leaves room for smaller. Work that finds the pool nearly empty may take more.
    pub async fn take(self: &Rc<Self>, cell: Id, bytes: usize) -> Lease {
        let fair = |free: usize, held: usize| {
            free >= self.size - self.size / 8
                || (bytes <= free / 2 && (held == 0 || held + 2 * bytes <= self.size / 2))
        };
        self.take_when(cell, bytes, fair).await
    }

    /// Waits for room for work that other work is waiting on. For that a cell may have three quarters.
    pub async fn take_more(self: &Rc<Self>, cell: Id, bytes: usize) -> Lease {
        self.take_when(cell, bytes, |_, held| held + bytes <= self.size / 4 * 3).await
    }

    async fn take_when(
        self: &Rc<Self>,
        cell: Id,
        bytes: usize,
        fair: impl Fn(usize, usize) -> bool,
    ) -> Lease {
        let held = || self.held.borrow().get(&cell).copied().unwrap_or(0);
        while bytes > self.free.get() || !fair(self.free.get(), held()) {
            self.returned.notified().await;
        }
        self.free.update(|free| free - bytes);
        *self.held.borrow_mut().entry(cell).or_default() += bytes;
        Lease { pool: self.clone(), cell, bytes }
    }
}

impl Lease {
    /// Gives back all but `bytes`.
    pub fn shrink(&mut self, bytes: usize) {
        let spare = self.bytes.saturating_sub(bytes);
        self.bytes -= spare;
        self.pool.free.update(|free| free + spare);
        let mut held = self.pool.held.borrow_mut();
        match held.get_mut(&self.cell) {
            Some(total) if *total > spare => *total -= spare,
            _ => _ = held.remove(&self.cell),
        }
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
    use anchorite_wire::fixed::Hex;

    use super::*;

    #[tokio::test]
    async fn neither_large_work_nor_one_cell_can_take_everything() {
        let pool = Pool::new(100);
        let at_once = |cell, bytes| until(async {}, pool.take(Hex([cell; 8]), bytes));
        let first = at_once(1, 40).await.unwrap();
        assert!(at_once(2, 40).await.is_none());
        assert!(at_once(1, 10).await.is_none());
        assert!(at_once(1, 5).await.is_some());
        assert!(at_once(2, 20).await.is_some());
        assert!(until(async {}, pool.take_more(Hex([1; 8]), 35)).await.is_some());
        assert!(until(async {}, pool.take_more(Hex([1; 8]), 36)).await.is_none());
        drop(first);
        assert!(at_once(1, 100).await.is_some());
        let _reply = at_once(1, 1).await.unwrap();
        assert!(at_once(1, 80).await.is_some());
        assert!(at_once(1, 100).await.is_none());
    }
}
