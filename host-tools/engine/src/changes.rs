//! Finds the runs of bytes in which one memory differs from another.

/// Memories are compared in pieces of this size. Copying one costs no more than starting another run.
const PIECE_BYTES: usize = 32;

/// The address and length of each run, and the runs' bytes in `after`. Memory that has grown began as zeroes.
pub(crate) fn between(before: &[u8], after: &[u8]) -> (Vec<(u32, u32)>, Vec<u8>) {
    let (old, _) = before.as_chunks::<PIECE_BYTES>();
    let (new, _) = after.as_chunks::<PIECE_BYTES>();
    let old = old.iter().chain(std::iter::repeat(&[0; PIECE_BYTES]));
    let addresses = (0..=u32::MAX).step_by(PIECE_BYTES);
    let piece = u32::try_from(PIECE_BYTES).expect("it is small");
    let mut runs: Vec<(u32, u32)> = Vec::new();
    let mut bytes = Vec::new();
    for (address, (new, _)) in
        addresses.zip(new.iter().zip(old)).filter(|(_, (new, old))| new != old)
    {
        bytes.extend_from_slice(new);
        match runs.last_mut() {
            Some((start, length)) if *start + *length == address => *length += piece,
            _ => runs.push((address, piece)),
        }
    }
    (runs, bytes)
}
