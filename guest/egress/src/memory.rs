//! Lets a caller account for the memory of its replies, so that a slow one costs only what has arrived.

use anchorite_machine::Task;

/// The memory of one caller. While a reply waits for its server, it holds only its buffer. It takes in more
/// only once there is room for the largest reply, unless it is read whole and is short.
pub trait ReplyMemory {
    /// Waits until there is room for the largest reply, and takes that room.
    fn refill(&self) -> Task<'_>;

    /// Gives back all of that room but `buffered` bytes.
    fn release_all_but(&self, buffered: usize);

    /// Gives back that room before a wait that is not for a reply's body. The caller may keep an earlier reply.
    fn release_between_replies(&self);
}
