//! Grows a buffer for bytes that a peer sends, without passing its limit or stopping on a full heap.

use std::collections::TryReserveError;

/// Appends `more` to `buffer`. Its capacity doubles as usual, but not beyond `most`, unless the bytes need that.
pub fn append(buffer: &mut Vec<u8>, more: &[u8], most: usize) -> Result<(), TryReserveError> {
    let needed = buffer.len().saturating_add(more.len());
    if needed > buffer.capacity() {
        let capacity = buffer.capacity().saturating_mul(2).min(most).max(needed);
        buffer.try_reserve_exact(capacity.saturating_sub(buffer.len()))?;
    }
    buffer.extend_from_slice(more);
    Ok(())
}
