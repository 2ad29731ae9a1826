//! The parts of a completion, or of one event of a streamed one, and the means to find them in JSON.
//!
//! Providers add members and change their types, so this assumes no shape for a message or a delta.
//! Every string in one is a piece of some text.

use std::fmt;
use std::hash::{BuildHasher as _, BuildHasherDefault, DefaultHasher, Hash};

use serde::Deserializer as _;
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

/// A value that is nested deeper is one piece, as it was written.
const DEPTH: usize = 6;
/// Members that say which thing their object is, or of what kind. No client joins them.
const TAGS: [&str; 7] = ["role", "type", "format", "id", "call_id", "status", "phase"];
/// Members that hold images, audio or sealed reasoning, whose length says nothing of their tokens.
const ENCODED: [&str; 5] = ["data", "url", "signature", "thought_signature", "encrypted_content"];

/// Which of its two forms a completion has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum CompletionForm<'a> {
    /// One event of a stream, with its name if it has one.
    Streamed { name: &'a str },
    /// A whole completion.
    Whole,
}

/// One thing that was found. A dialect that has no choices has only the one with index zero.
pub(crate) enum CompletionPart<'a> {
    /// A choice with this index. Its pieces follow.
    Choice(u64),
    /// One of the reply's strings.
    Piece(PiecePath, &'a str),
    /// The choice with this index has finished.
    Finish(u64),
    /// A `usage` member.
    Usage(ReportedUsage),
    /// A `usage` member in a choice, which may count that choice alone.
    ChoiceUsage(ReportedUsage),
    /// The provider says that it has failed.
    Error,
    /// Its error quotes what the model wrote.
    RejectedOutput,
    /// The event only shows that the provider is still there.
    Ping,
    /// The event closes the stream.
    Close,
}

/// The tokens that a provider says a request has used so far.
#[derive(Clone, Copy, Default)]
pub(crate) struct ReportedUsage {
    pub total: Option<u64>,
    pub prompt: Option<u64>,
    /// The output that the request's limit applies to.
    pub completion: Option<u64>,
}

/// Where in a completion a piece is.
#[derive(Clone, Copy, Default)]
pub(crate) struct PiecePath {
    /// The index of its choice.
    pub choice: u64,
    /// The index of its tool call, or of whichever element of an array it is in.
    pub element: u64,
    /// A hash of its path with those indexes. A client joins the pieces that share it into one text.
    pub text: u64,
    /// A hash of its path without them, which all choices and tool calls share.
    pub field: u64,
    pub kind: PieceKind,
    depth: usize,
}

/// What a piece is.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum PieceKind {
    /// Something that the model did not write, such as a role or an error's message.
    #[default]
    Other,
    /// Text that the model wrote.
    Text,
    /// Output in one of the [`ENCODED`] members.
    Encoded,
    /// One token in the `logprobs`, which repeat the text.
    Logprob,
    /// Output that earlier events have most likely given in pieces.
    Repeated,
}

pub(crate) type PartVisitor<'a> = &'a mut dyn FnMut(CompletionPart<'_>);

/// The member of `object` with this name.
pub(crate) fn member<'a>(object: &'a RawValue, wanted: &str) -> Option<&'a RawValue> {
    let mut member = None;
    children(object, &mut |name, value| {
        if name == wanted {
            member = Some(value);
        }
    });
    member
}

/// The member of `object` with this name, if it is a whole number.
pub(crate) fn number(object: &RawValue, wanted: &str) -> Option<u64> {
    member(object, wanted)?.get().parse().ok()
}

/// Gives `found` each string in `value`.
pub(crate) fn read_pieces(value: &RawValue, path: PiecePath, found: PartVisitor<'_>) {
    match string(value) {
        Some(piece) if piece.is_empty() => {}
        Some(piece) => found(CompletionPart::Piece(path, &piece)),
        None if path.depth >= DEPTH => found(CompletionPart::Piece(path, value.get())),
        None => children(value, &mut |name, child| match name {
            "" => read_pieces(child, path.member(name).element(number(child, "index")), found),
            "logprobs" => read_logprobs(child, path.member(name), found),
            // The model names the members of a tool's input, so they are no tags, and can be many.
            "input" if child.get() != "{}" => {
                read_pieces(child, PiecePath { depth: DEPTH, ..path.member(name) }, found);
            }
            _ => read_pieces(child, path.member(name), found),
        }),
    }
}

/// Reads the tokens that were chosen, from `[{"token": ...}, ...]` or an object of such lists.
pub(crate) fn read_logprobs(logprobs: &RawValue, path: PiecePath, found: PartVisitor<'_>) {
    let mut read_list = |name: &str, entries: &RawValue| {
        let path = PiecePath { kind: PieceKind::Logprob, ..path.member(name) };
        children(entries, &mut |_, entry| {
            if let Some(token) = member(entry, "token").and_then(string) {
                found(CompletionPart::Piece(path, &token));
            }
        });
    };
    if logprobs.get().starts_with('[') {
        read_list("", logprobs);
    } else {
        children(logprobs, &mut read_list);
    }
}

/// The text of a JSON string. One with half of a surrogate pair keeps its escapes, which screening
/// also reads.
pub(crate) fn string(value: &RawValue) -> Option<String> {
    let written = value.get().strip_prefix('"')?.strip_suffix('"')?;
    Some(serde_json::from_str(value.get()).unwrap_or_else(|_| written.into()))
}

fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}

impl PiecePath {
    /// The path of a whole choice, whose strings have this `kind`.
    pub(crate) fn of_choice(choice: u64, kind: PieceKind) -> Self {
        Self { choice, text: hash(choice), kind, ..Self::default() }
    }

    /// Whether the piece is the model's output, and not a tag or an error's message.
    pub(crate) fn is_output(self) -> bool {
        matches!(self.kind, PieceKind::Text | PieceKind::Encoded)
    }

    /// The path of an element of an array. Those that have no index are joined.
    pub(crate) fn element(self, index: Option<u64>) -> Self {
        let element = index.unwrap_or(0);
        Self { element, text: hash((self.text, element)), ..self }
    }

    pub(crate) fn member(self, name: &str) -> Self {
        let kind = match self.kind {
            _ if TAGS.contains(&name) => PieceKind::Other,
            PieceKind::Text if ENCODED.contains(&name) => PieceKind::Encoded,
            kind => kind,
        };
        Self {
            text: hash((self.text, name)),
            field: hash((self.field, name)),
            kind,
            depth: self.depth.saturating_add(1),
            ..self
        }
    }
}

/// Visits an object's members, or an array's elements under the empty name. It builds no tree, which
/// could take many times the size of the text.
pub(crate) fn children<'a>(value: &'a RawValue, visit: &mut dyn FnMut(&str, &'a RawValue)) {
    if value.get().starts_with(['{', '[']) {
        // A raw value is valid JSON, so this cannot fail.
        _ = value.deserialize_any(ChildVisitor { visit });
    }
}

struct ChildVisitor<'a, 'b> {
    visit: &'b mut dyn FnMut(&str, &'a RawValue),
}

impl<'a> Visitor<'a> for ChildVisitor<'a, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object or an array")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut members: A) -> Result<(), A::Error> {
        while let Some((name, value)) = members.next_entry()? {
            (self.visit)(&string(name).unwrap_or_default(), value);
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut elements: A) -> Result<(), A::Error> {
        while let Some(value) = elements.next_element()? {
            (self.visit)("", value);
        }
        Ok(())
    }
}
