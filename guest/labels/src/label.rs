//! Labels and their order.

use crate::{About, Subject};

/// A point in a scheme's lattice. It has meaning only under the scheme that parsed it, so it is
/// stored as a banner.
///
/// `Ord` is a total order for use in maps. Flows are decided by [`Label::dominates`] alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Label {
    pub(crate) level: u8,
    pub(crate) compartments: u128,
    pub(crate) restrictions: u32,
    /// The complement of the audience, so that it too is joined by union. No member owns the highest
    /// bit, so every list excludes it and thereby differs from "everyone", which is zero.
    pub(crate) excluded: u64,
    pub(crate) about: About,
}

impl Label {
    /// The lowest level, with no markings, releasable to everyone.
    pub const BOTTOM: Self =
        Self { level: 0, compartments: 0, restrictions: 0, excluded: 0, about: About::Nobody };

    /// Whether data labelled `other` may flow to `self`.
    #[must_use]
    pub fn dominates(self, other: Self) -> bool {
        self.join(other) == self
    }

    /// The lowest label that dominates both.
    #[must_use]
    pub fn join(self, other: Self) -> Self {
        Self {
            level: self.level.max(other.level),
            compartments: self.compartments | other.compartments,
            restrictions: self.restrictions | other.restrictions,
            excluded: self.excluded | other.excluded,
            about: self.about.join(other.about),
        }
    }

    /// The same label, about someone else.
    #[must_use]
    pub fn with(self, about: About) -> Self {
        Self { about, ..self }
    }

    /// Whom data with this label is about.
    pub fn about(self) -> About {
        self.about
    }

    /// The one subject that it is about, if there is exactly one.
    pub fn subject(self) -> Option<Subject> {
        if let About::One(subject) = self.about { Some(subject) } else { None }
    }

    /// The rank of the label's level, from 0.
    pub fn rank(self) -> u8 {
        self.level
    }
}
