//! A JSON document as one flat list, which takes 16 bytes a value.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::fmt::{self, Write};

use crate::number::is_integer;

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
    /// `rounded` if the text has digits that a double does not keep.
    Number {
        value: f64,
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
pub(crate) struct Value<'d> {
    document: &'d Document<'d>,
    pub index: Index,
}

impl Document<'_> {
    pub fn at(&self, index: Index) -> Value<'_> {
        Value { document: self, index }
    }

    pub fn into_owned(self) -> Document<'static> {
        let Self { text, decoded, nodes, keys } = self;
        Document { text: Cow::Owned(text.into_owned()), decoded, nodes, keys }
    }
}

impl<'d> Value<'d> {
    pub fn node(self) -> Node {
        self.document.nodes.get(self.index as usize).copied().unwrap_or(Node::Null)
    }

    pub fn as_str(self) -> Option<&'d str> {
        let Node::String { start, end, decoded } = self.node() else { return None };
        let text: &str = if decoded { &self.document.decoded } else { &self.document.text };
        text.get(start as usize..end as usize)
    }

    /// The text of a key.
    pub fn name(self) -> &'d str {
        self.as_str().unwrap_or_default()
    }

    /// The first node after this value and its contents.
    pub fn end(self) -> Index {
        match self.node() {
            Node::Array { end, .. } | Node::Object { end, .. } => end,
            _ => self.index + 1,
        }
    }

    /// An array's items; none for another value.
    pub fn items(self) -> impl Iterator<Item = Self> {
        let len = if let Node::Array { len, .. } = self.node() { len } else { 0 };
        (0..len).scan(self.index + 1, move |next, _| {
            let item = self.document.at(*next);
            *next = item.end();
            Some(item)
        })
    }

    /// An object's keys and values, sorted by key; none for another value.
    pub fn members(self) -> impl Iterator<Item = (Self, Self)> {
        self.keys().iter().map(move |key| (self.document.at(*key), self.document.at(key + 1)))
    }

    pub fn get(self, name: &str) -> Option<Self> {
        let keys = self.keys();
        let found = keys.binary_search_by(|key| self.document.at(*key).name().cmp(name)).ok()?;
        Some(self.document.at(keys.get(found)? + 1))
    }

    /// A total order in which values are equal when JSON Schema says so.
    pub fn compare(self, other: Value) -> Ordering {
        let differs = |order: &Ordering| order.is_ne();
        match (self.node(), other.node()) {
            (Node::Bool(a), Node::Bool(b)) => a.cmp(&b),
            (Node::Number { value: a, .. }, Node::Number { value: b, .. }) => {
                a.partial_cmp(&b).unwrap_or(Ordering::Equal)
            }
            (Node::String { .. }, Node::String { .. }) => self.name().cmp(other.name()),
            (Node::Array { len: a, .. }, Node::Array { len: b, .. }) if a == b => {
                let mut orders = self.items().zip(other.items()).map(|(a, b)| a.compare(b));
                orders.find(differs).unwrap_or(Ordering::Equal)
            }
            (Node::Object { len: a, .. }, Node::Object { len: b, .. }) if a == b => {
                let pairs = self.members().zip(other.members());
                let mut orders =
                    pairs.map(|(a, b)| a.0.compare(b.0).then_with(|| a.1.compare(b.1)));
                orders.find(differs).unwrap_or(Ordering::Equal)
            }
            (Node::Array { len: a, .. }, Node::Array { len: b, .. })
            | (Node::Object { len: a, .. }, Node::Object { len: b, .. }) => a.cmp(&b),
            (a, b) => a.kind().cmp(&b.kind()),
        }
    }

    /// This value and everything in it.
    pub fn descendants(self) -> impl Iterator<Item = Self> {
        (self.index..self.end()).map(|index| self.document.at(index))
    }

    /// Where this value is, as in `$.items[3].name`. It works on a document that is only partly
    /// read, where an open container has the largest possible `end`.
    pub fn path(self) -> String {
        let mut path = String::from("$");
        let mut at = self.document.at(0);
        while at.index != self.index {
            let is_object = matches!(at.node(), Node::Object { .. });
            let (mut before, mut child, mut count) = (at, self.document.at(at.index + 1), 0);
            while child.end() <= self.index {
                (before, child, count) = (child, self.document.at(child.end()), count + 1);
            }
            let name = if count % 2 == 0 { child.name() } else { before.name() };
            let plain = |c: char| c.is_ascii_alphanumeric() || "_$".contains(c);
            path += &match is_object {
                false => format!("[{count}]"),
                true if (1..=48).contains(&name.len()) && name.chars().all(plain) => {
                    format!(".{name}")
                }
                true => format!("[{}]", clip(48, format_args!("{name:?}"))),
            };
            if is_object && count % 2 == 0 {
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
        self.document.keys.get(keys as usize..(keys + len) as usize).unwrap_or_default()
    }
}

const PATH_BYTES: usize = 240;

/// The names of the types, in the order of [`Node::kind`].
pub(crate) const TYPES: [&str; 7] =
    ["null", "boolean", "number", "string", "array", "object", "integer"];

impl Node {
    pub fn kind(self) -> usize {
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
    pub fn types(self) -> u8 {
        let integer = matches!(self, Self::Number { value, .. } if is_integer(value));
        1 << self.kind() | u8::from(integer) << 6
    }
}

/// For messages: like JSON, but with control characters escaped as Rust does.
impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.node() {
            Node::Null => f.write_str("null"),
            Node::Bool(value) => value.fmt(f),
            Node::Number { value, .. } => value.fmt(f),
            Node::String { .. } => write!(f, "{:?}", self.name()),
            Node::Array { .. } => f.debug_list().entries(self.items()).finish(),
            Node::Object { .. } => f.debug_map().entries(self.members()).finish(),
        }
    }
}

impl fmt::Debug for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Prints at most `limit` bytes and an ellipsis, without ever holding the rest.
pub(crate) fn clip(limit: usize, text: impl fmt::Display) -> String {
    struct Clipped(String, usize);
    impl Write for Clipped {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            let fits = text.floor_char_boundary(self.1 - self.0.len());
            self.0.push_str(&text[..fits]);
            if fits == text.len() { Ok(()) } else { Err(fmt::Error) }
        }
    }
    let mut clipped = Clipped(String::new(), limit);
    match write!(clipped, "{text}") {
        Ok(()) => clipped.0,
        Err(_) => clipped.0 + "...",
    }
}
