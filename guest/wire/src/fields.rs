//! The form in which many objects travel at once: in the answer to a scan, an export or an import.
//!
//! It is a run of *fields*, each a little-endian `u32` length and that many bytes. An object is two fields,
//! its key and its value.

use crate::limits::{KEY_BYTES, PAYLOAD_BYTES};

/// The longest [`page`]: the largest value, with its own key and the next.
pub const PAGE_BYTES: usize = PAYLOAD_BYTES + 2 * KEY_BYTES + 3 * LENGTH_BYTES;
const LENGTH_BYTES: usize = size_of::<u32>();

/// The bytes are not a run of whole objects with keys in UTF-8.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the objects are malformed")]
pub struct Malformed;

/// Encodes as many of `objects` as fit in a payload, and at least one. Before them comes a field with the
/// first key that was left out, which is empty if none was. That key is also returned.
pub fn page<'a>(objects: impl Iterator<Item = (&'a str, &'a [u8])>) -> (Vec<u8>, Option<&'a str>) {
    let mut run = Vec::new();
    let mut next = None;
    for (key, value) in objects {
        if !try_push_object(&mut run, key, value) {
            next = Some(key);
            break;
        }
    }
    let mut head = Vec::new();
    push(&mut head, next.unwrap_or_default().as_bytes());
    ([head, run].concat(), next)
}

/// Appends an object, unless the run already holds one and would pass the size of a payload.
pub fn try_push_object(run: &mut Vec<u8>, key: &str, value: &[u8]) -> bool {
    let lengths = [run.len(), LENGTH_BYTES, key.len(), LENGTH_BYTES, value.len()];
    let fits = run.is_empty() || lengths.iter().sum::<usize>() <= PAYLOAD_BYTES;
    if fits {
        push(run, key.as_bytes());
        push(run, value);
    }
    fits
}

/// Takes a key off the front of a run.
pub fn take_key<'a>(run: &mut &'a [u8]) -> Result<&'a str, Malformed> {
    str::from_utf8(take(run)?).map_err(|_| Malformed)
}

/// Takes a field off the front of a run.
pub fn take<'a>(run: &mut &'a [u8]) -> Result<&'a [u8], Malformed> {
    let (length, rest) = std::mem::take(run).split_first_chunk().ok_or(Malformed)?;
    let length = u32::from_le_bytes(*length) as usize;
    let (field, rest) = rest.split_at_checked(length).ok_or(Malformed)?;
    *run = rest;
    Ok(field)
}

/// Each key and value of a run.
pub fn objects(mut run: &[u8]) -> impl Iterator<Item = Result<(&str, &[u8]), Malformed>> {
    std::iter::from_fn(move || {
        (!run.is_empty()).then(|| Ok((take_key(&mut run)?, take(&mut run)?)))
    })
}

fn push(run: &mut Vec<u8>, field: &[u8]) {
    run.extend(u32::try_from(field.len()).unwrap_or(u32::MAX).to_le_bytes());
    run.extend_from_slice(field);
}
