//! A JSON document as one flat list, which takes 16 bytes a value.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::fmt::{self, Write};

use crate::number::wide_integer;

/// How deep arrays and objects may nest.
pub const MAX_DEPTH: usize = 64;
/// How many values, with the keys of objects, one document may hold.
pub const MAX_VALUES: usize = 1 << 18;

/// A position in a document's list or text. Both are limited to far less than this can hold.
pub(crate) type Index = u32;

#[derive(Debug, Default)]
pub(crate) struct Document<'t> {
    pub text: Cow<'t, str>,
    /// The strings that had escapes, decoded.
    pub decoded: String,
    /// In the order of the text: a container, then its contents, each key before its value.
    pub nodes: Vec<Node>,
    /// The keys of each object, sorted.
    pub keys: Vec<Index>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Node {
    Null,
    Bool(bool),
    /// An integer of up to 64 bits is exactly `value + offset`. Any other number is `rounded` if
    /// its text has digits that a double does not keep.
    Number {
        value: f64,
        offset: i16,
        rounded: bool,
    },
    String {
        start: Index,
        end: Index,
        decoded: bool,
    },
    /// `end` is the first node after the contents.
    Array {
        len: Index,
        end: Index,
    },
    Object {
        len: Index,
        end: Index,
        keys: Index,
    },
}

/// One value or key of a document.
#[derive(Clone, Copy)]
pub(crate) struct JsonValue<'d> {
    document: &'d Document<'d>,
    pub index: Index,
}

impl Document<'_> {
    pub(crate) fn at(&self, index: Index) -> JsonValue<'_> {
        JsonValue { document: self, index }
    }

    pub(crate) fn into_owned(self) -> Document<'static> {
        let Self { text, decoded, nodes, keys } = self;
        Document { text: Cow::Owned(text.into_owned()), decoded, nodes, keys }
    }
}

impl<'d> JsonValue<'d> {
    pub(crate) fn node(self) -> Node {
        self.document.nodes.get(self.index as usize).copied().unwrap_or(Node::Null)
    }

    pub(crate) fn as_str(self) -> Option<&'d str> {
        let Node::String { start, end, decoded } = self.node() else { return None };
        let text: &str = if decoded { &self.document.decoded } else { &self.document.text };
        text.get(start as usize..end as usize)
    }

    /// The text of a key.
    pub(crate) fn name(self) -> &'d str {
        self.as_str().unwrap_or_default()
    }

    /// The first node after this value and its contents.
    pub(crate) fn end(self) -> Index {
        match self.node() {
            Node::Array { end, .. } | Node::Object { end, .. } => end,
            _ => self.next().index,
        }
    }

    /// The next node in the list: a container's first child, or a key's value.
    pub(crate) fn next(self) -> Self {
        // No index comes near the limit of its type, since a document has at most `MAX_VALUES` nodes.
        self.document.at(self.index.wrapping_add(1))
    }

    /// An array's items; none for another value.
    pub(crate) fn items(self) -> impl Iterator<Item = Self> {
        let len = if let Node::Array { len, .. } = self.node() { len } else { 0 };
        (0..len).scan(self.next().index, move |next, _| {
            let item = self.document.at(*next);
            *next = item.end();
            Some(item)
        })
    }

    /// An object's keys and values, sorted by key; none for another value.
    pub(crate) fn members(self) -> impl Iterator<Item = (Self, Self)> {
        self.keys().iter().map(move |key| self.document.at(*key)).map(|key| (key, key.next()))
    }

    pub(crate) fn get(self, name: &str) -> Option<Self> {
        let keys = self.keys();
        let found = keys.binary_search_by(|key| self.document.at(*key).name().cmp(name)).ok()?;
        Some(self.document.at(*keys.get(found)?).next())
    }

    /// A total order in which values are equal when JSON Schema says so.
    pub(crate) fn compare(self, other: JsonValue) -> Ordering {
        let differs = |order: &Ordering| order.is_ne();
        match (self.node(), other.node()) {
            (Node::Bool(a), Node::Bool(b)) => a.cmp(&b),
            (
                Node::Number { value: a, offset: above_a, .. },
                Node::Number { value: b, offset: above_b, .. },
            ) => (a, above_a).partial_cmp(&(b, above_b)).unwrap_or(Ordering::Equal),
            (Node::String { .. }, Node::String { .. }) => self.name().cmp(other.name()),
            (Node::Array { len: a, .. }, Node::Array { len: b, .. }) if a == b => {
                let mut orders = self.items().zip(other.items()).map(|(a, b)| a.compare(b));
                orders.find(differs).unwrap_or(Ordering::Equal)
            }
            (Node::Object { len: a, .. }, Node::Object { len: b, .. }) if a == b => {
                let pairs = self.members().zip(other.members());
                let mut orders = pairs.map(|((key, value), (other_key, other_value))| {
                    key.compare(other_key).then_with(|| value.compare(other_value))
                });
                orders.find(differs).unwrap_or(Ordering::Equal)
            }
            (Node::Array { len: a, .. }, Node::Array { len: b, .. })
            | (Node::Object { len: a, .. }, Node::Object { len: b, .. }) => a.cmp(&b),
            (a, b) => a.kind().cmp(&b.kind()),
        }
    }

    /// This value and everything in it.
    pub(crate) fn descendants(self) -> impl Iterator<Item = Self> {
        (self.index..self.end()).map(|index| self.document.at(index))
    }

    /// Where this value is, as in `$.items[3].name`. It works on a document that is only partly
    /// read, where an open container has the largest possible `end`.
    pub(crate) fn path(self) -> String {
        let mut path = String::from("$");
        let mut at = self.document.at(0);
        while at.index != self.index {
            let is_object = matches!(at.node(), Node::Object { .. });
            let mut before = at;
            let mut child = at.next();
            let mut count = 0usize;
            while child.end() <= self.index {
                before = child;
                child = self.document.at(child.end());
                count = count.saturating_add(1);
            }
            let name = if count.is_multiple_of(2) { child.name() } else { before.name() };
            let plain = |c: char| c.is_ascii_alphanumeric() || "_$".contains(c);
            path += &match is_object {
                false => format!("[{count}]"),
                true if (1..=48).contains(&name.len()) && name.chars().all(plain) => {
                    format!(".{name}")
                }
                true => format!("[{}]", clip(48, format_args!("{name:?}"))),
            };
            if is_object && count.is_multiple_of(2) {
                path += " (the name)";
            }
            at = child;
        }
        match path.len().checked_sub(PATH_BYTES) {
            Some(excess @ 1..) => format!("$...{}", &path[path.ceil_char_boundary(excess)..]),
            _ => path,
        }
    }

    fn keys(self) -> &'d [Index] {
        let Node::Object { len, keys, .. } = self.node() else { return &[] };
        self.document.keys.get(keys as usize..keys.saturating_add(len) as usize).unwrap_or_default()
    }
}

/// From here up, a double cannot hold every integer.
pub(crate) const TWO_TO_53: f64 = 9_007_199_254_740_992.0;

pub(crate) fn is_integer(value: f64) -> bool {
    // The guest has no C library to supply `trunc`.
    let size = value.abs();
    size >= TWO_TO_53 / 2.0 || (size + TWO_TO_53 / 2.0) - TWO_TO_53 / 2.0 == size
}

const PATH_BYTES: usize = 240;

/// The names of the types, in the order of [`Node::kind`].
pub(crate) const TYPES: [&str; 7] =
    ["null", "boolean", "number", "string", "array", "object", "integer"];

impl Node {
    pub(crate) fn kind(self) -> usize {
        match self {
            Self::Null => 0,
            Self::Bool(_) => 1,
            Self::Number { .. } => 2,
            Self::String { .. } => 3,
            Self::Array { .. } => 4,
            Self::Object { .. } => 5,
        }
    }

    /// A bit for each of [`TYPES`] that this value has.
    pub(crate) fn types(self) -> u8 {
        let integer = matches!(self, Self::Number { value, .. } if is_integer(value));
        1 << self.kind() | u8::from(integer) << 6
    }
}

/// For messages: like JSON, but with control characters escaped as Rust does.
impl fmt::Display for JsonValue<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.node() {
            Node::Null => f.write_str("null"),
            Node::Bool(value) => value.fmt(f),
            Node::Number { value, offset, .. } => match wide_integer(value, offset) {
                Some(exact) => exact.fmt(f),
                None => value.fmt(f),
            },
            Node::String { .. } => write!(f, "{:?}", self.name()),
            Node::Array { .. } => f.debug_list().entries(self.items()).finish(),
            Node::Object { .. } => f.debug_map().entries(self.members()).finish(),
        }
    }
}

impl fmt::Debug for JsonValue<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Prints at most `limit` bytes and an ellipsis, without ever holding the rest.
pub(crate) fn clip(limit: usize, text: impl fmt::Display) -> String {
    struct Clipped {
        text: String,
        room: usize,
    }
    impl Write for Clipped {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            let fits = anchorite_wire::text::clip(text, self.room);
            self.text.push_str(fits);
            self.room = self.room.saturating_sub(fits.len());
            if fits.len() == text.len() { Ok(()) } else { Err(fmt::Error) }
        }
    }
    let mut clipped = Clipped { text: String::new(), room: limit };
    if write!(clipped, "{text}").is_err() {
        clipped.text.push_str("...");
    }
    clipped.text
}
