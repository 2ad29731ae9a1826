//! Whom data is about: nobody, one subject, or several.

use std::fmt;
use std::str::FromStr;

use crate::BannerError;
use crate::name::excerpt;

/// The most bytes in a subject's kind.
pub(crate) const KIND_BYTES: usize = 31;
/// The most bytes in a subject's id.
pub(crate) const ID_BYTES: usize = 96;

/// A person or thing that data is about, such as `customer:4711`. No scheme lists subjects, so there can be
/// any number of them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Subject {
    /// The kind, a colon and the id, in ASCII. It is held inline so that labels can be copied.
    text: [u8; KIND_BYTES + 1 + ID_BYTES],
    length: u8,
}

/// The part of a label that says whom data is about. No subject is above another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum About {
    /// No subject in particular.
    Nobody,
    /// This subject alone.
    One(Subject),
    /// Any number of subjects.
    All,
}

impl Subject {
    /// Checks both parts. An id is compared exactly, so `Ann` and `ann` are two subjects.
    pub fn new(kind: &str, id: &str) -> Result<Self, BannerError> {
        Self::check_kind(kind)?;
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.@+=|:".contains(&byte);
        if !(1..=ID_BYTES).contains(&id.len()) || !id.bytes().all(is_plain) {
            return Err(BannerError::SubjectId(excerpt(id)));
        }
        let mut subject = Self { text: [0; _], length: 0 };
        for (place, byte) in subject.text.iter_mut().zip([kind, ":", id].concat().bytes()) {
            *place = byte;
            subject.length = subject.length.saturating_add(1);
        }
        Ok(subject)
    }

    /// Checks the name of a kind of subject, or of any other binding.
    pub fn check_kind(kind: &str) -> Result<(), BannerError> {
        let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_';
        let is_valid = kind.len() <= KIND_BYTES
            && kind.starts_with(|c: char| c.is_ascii_lowercase())
            && kind.chars().all(is_plain);
        if is_valid { Ok(()) } else { Err(BannerError::SubjectKind(excerpt(kind))) }
    }

    /// The `customer` of `customer:4711`.
    pub fn kind(&self) -> &str {
        self.as_str().split_once(':').unwrap_or_default().0
    }

    /// The `4711` of `customer:4711`.
    pub fn id(&self) -> &str {
        self.as_str().split_once(':').unwrap_or_default().1
    }

    fn as_str(&self) -> &str {
        str::from_utf8(self.text.get(..self.length.into()).unwrap_or_default()).unwrap_or_default()
    }
}

impl About {
    /// Data about two subjects belongs to neither.
    pub(crate) fn join(self, other: Self) -> Self {
        match (self, other) {
            (Self::Nobody, only) | (only, Self::Nobody) => only,
            _ if self == other => self,
            _ => Self::All,
        }
    }
}

impl FromStr for Subject {
    type Err = BannerError;

    /// Reads what a person types: `customer=4711` or `customer:4711`.
    fn from_str(text: &str) -> Result<Self, BannerError> {
        let (kind, id) = text.split_once(['=', ':']).ok_or(BannerError::NotASubject)?;
        Self::new(kind.trim(), id.trim())
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl fmt::Debug for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}
