//! Tasks, run in the order in which they were woken, and their timers.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use anchorite_machine::Task;

use crate::clock;

pub fn spawn(task: Task<'static>) {
    let index = VACANT.with_borrow_mut(Vec::pop).unwrap_or_else(|| {
        TASKS.with_borrow_mut(|tasks| {
            tasks.push(None);
            tasks.len() - 1
        })
    });
    let ticket = Arc::new(Ticket { index, queued: AtomicBool::new(false) });
    let waker = Waker::from(Arc::clone(&ticket));
    waker.wake_by_ref();
    TASKS.with_borrow_mut(|tasks| tasks[index] = Some(Entry { task, ticket, waker }));
}

pub fn any_ready() -> bool {
    READY.with_borrow(|ready| !ready.is_empty())
}

/// Polls the tasks that are ready now. Those that they wake wait for the next round.
pub fn run_round() {
    for _ in 0..READY.with_borrow(VecDeque::len) {
        let Some(index) = READY.with_borrow_mut(VecDeque::pop_front) else { return };
        // The task leaves the table while it runs, because it may spawn.
        let Some(mut entry) = TASKS.with_borrow_mut(|tasks| tasks[index].take()) else { continue };
        entry.ticket.queued.store(false, Relaxed);
        if entry.task.as_mut().poll(&mut Context::from_waker(&entry.waker)).is_pending() {
            TASKS.with_borrow_mut(|tasks| tasks[index] = Some(entry));
        } else {
            // Wakers that outlive the task now do nothing.
            entry.ticket.queued.store(true, Relaxed);
            VACANT.with_borrow_mut(|vacant| vacant.push(index));
        }
    }
}

/// Wakes the sleepers whose time has come, and returns when the next one's will.
pub fn wake_sleepers(now: Duration) -> Duration {
    SLEEPERS.with_borrow_mut(|sleepers| {
        while let Some(first) = sleepers.first_entry() {
            if first.key().0 > now {
                return first.key().0;
            }
            first.remove().wake();
        }
        Duration::MAX
    })
}

/// A timer: its deadline, and a serial number that tells equal deadlines apart.
pub struct Sleep((Duration, u64));

impl Sleep {
    pub fn new(duration: Duration) -> Self {
        Self((clock::uptime().saturating_add(duration), SERIAL.replace(SERIAL.get() + 1)))
    }
}

impl Future for Sleep {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context) -> Poll<()> {
        if self.0.0 <= clock::uptime() {
            return Poll::Ready(());
        }
        SLEEPERS.with_borrow_mut(|sleepers| sleepers.insert(self.0, context.waker().clone()));
        Poll::Pending
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        SLEEPERS.with_borrow_mut(|sleepers| sleepers.remove(&self.0));
    }
}

thread_local! {
    static TASKS: RefCell<Vec<Option<Entry>>> = const { RefCell::new(Vec::new()) };
    static VACANT: RefCell<Vec<usize>> = const { RefCell::new(Vec::new()) };
    static READY: RefCell<VecDeque<usize>> = const { RefCell::new(VecDeque::new()) };
    static SLEEPERS: RefCell<BTreeMap<(Duration, u64), Waker>> =
        const { RefCell::new(BTreeMap::new()) };
    static SERIAL: Cell<u64> = const { Cell::new(0) };
}

struct Entry {
    task: Task<'static>,
    ticket: Arc<Ticket>,
    waker: Waker,
}

struct Ticket {
    index: usize,
    queued: AtomicBool,
}

impl Wake for Ticket {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.queued.swap(true, Relaxed) {
            READY.with_borrow_mut(|ready| ready.push_back(self.index));
        }
    }
}
