//! Reads a provider's bytes as text, though they may not be UTF-8.

use std::borrow::Cow;

/// Mending can triple a text, so no more than this is mended.
pub(super) const MENDED_BYTES: usize = 128 << 10;

/// All of `bytes` if they are UTF-8, and otherwise their start, with a replacement character for each fault.
pub(super) fn mended(bytes: &[u8]) -> Cow<'_, str> {
    match str::from_utf8(bytes) {
        Ok(text) => text.into(),
        Err(_) => String::from_utf8_lossy(bytes.get(..MENDED_BYTES).unwrap_or(bytes)),
    }
}
