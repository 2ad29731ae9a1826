//! Sums up the copies of one tool in a server's list, with work that is linear in their length.

use anchorite_wire::fixed::{Digest, hash};

use super::normal::normalise;
use crate::definition::definition;

/// What a listing has shown of a pinned tool so far.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sighting {
    /// It has not been listed.
    Absent,
    /// Each copy differs from the pin at most in spelling.
    AsPinned,
    /// It has one other definition, with this hash.
    Changed(Digest),
    /// It has several other definitions, or one that cannot be pinned. The hash is that of the first.
    Unusable(Digest),
}

impl Sighting {
    /// Takes in one copy. It returns the definition only of the first that differs from the pin, since
    /// [`Drift::between`](super::Drift::between) is costly and a server could list thousands.
    pub fn note(&mut self, pinned: &str, tool: &str) -> Option<String> {
        let (seen, changed) = match (*self, definition(tool)) {
            (Self::Unusable(_), _) => return None,
            (Self::Changed(first), listed) => {
                let is_known = listed.is_ok_and(|it| it == pinned || digest(&it) == first);
                (if is_known { *self } else { Self::Unusable(first) }, None)
            }
            (_, Err(_)) => (Self::Unusable(digest(tool)), None),
            (_, Ok(listed)) if listed == pinned || normalise(&listed) == normalise(pinned) => {
                (Self::AsPinned, None)
            }
            (_, Ok(listed)) => (Self::Changed(digest(&listed)), Some(listed)),
        };
        *self = seen;
        changed
    }
}

fn digest(text: &str) -> Digest {
    hash(&[text.as_bytes()])
}
