//! Lays valid JSON out as a [`Document`], and refuses what parsers disagree about.

use anchorite_wire::limits::PAYLOAD_BYTES;
use serde::de::IgnoredAny;

use crate::document::{Document, Index, MAX_DEPTH, MAX_VALUES, Node, clip};
use crate::error::JsonProblem;
use crate::number;

/// What is wrong with a text, and where.
pub(crate) struct ParseError {
    pub path: String,
    pub problem: JsonProblem,
}

/// What a document is for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum DocumentRole {
    Arguments,
    /// Arguments that may hold any integer of 64 bits.
    WideArguments,
    /// Only this crate reads a schema, so it may hold bounds such as 2^64 - 1.
    Schema,
}

/// Parses a text of at most [`PAYLOAD_BYTES`].
pub(crate) fn parse(text: &str, role: DocumentRole) -> Result<Document<'_>, ParseError> {
    parse_within(text, role, PAYLOAD_BYTES)
}

/// Parses a text of at most `limit` bytes.
pub(crate) fn parse_within(
    text: &str,
    role: DocumentRole,
    limit: usize,
) -> Result<Document<'_>, ParseError> {
    let whole = |problem| ParseError { path: "$".into(), problem };
    if text.len() > limit {
        return Err(whole(JsonProblem::TooLarge(limit)));
    }
    // The grammar is serde_json's to check. What follows only finds where each token ends.
    serde_json::from_str::<IgnoredAny>(text)
        .map_err(|error| whole(JsonProblem::Syntax(error.to_string())))?;
    let nodes = Vec::with_capacity(16);
    let document = Document { text: text.into(), nodes, ..Document::default() };
    let mut parser = Parser { text, at: 0, role, document };
    parser.value(0)?;
    Ok(parser.document)
}

struct Parser<'t> {
    text: &'t str,
    at: usize,
    role: DocumentRole,
    document: Document<'t>,
}

#[expect(
    clippy::arithmetic_side_effects,
    reason = "this loop is hot, and only counts bytes and values of a text of at most 33 MiB"
)]
impl<'t> Parser<'t> {
    fn value(&mut self, depth: usize) -> Result<(), ParseError> {
        let here = index(self.document.nodes.len());
        if here as usize == MAX_VALUES {
            return Err(self.refuse(0, JsonProblem::TooManyValues));
        }
        let (node, problem) = match self.next_token() {
            open @ (b'[' | b'{') => return self.container(open == b'{', depth),
            b'"' => match self.string() {
                Some(node) => (node, None),
                None => (Node::Null, Some(JsonProblem::LoneSurrogate)),
            },
            _ => match self.word() {
                "null" => (Node::Null, None),
                "true" => (Node::Bool(true), None),
                "false" => (Node::Bool(false), None),
                text => number::read(text, self.role),
            },
        };
        self.document.nodes.push(node);
        problem.map_or(Ok(()), |problem| Err(self.refuse(here, problem)))
    }

    fn container(&mut self, is_object: bool, depth: usize) -> Result<(), ParseError> {
        let here = index(self.document.nodes.len());
        let node = |len, end, keys| match is_object {
            true => Node::Object { len: len / 2, end, keys },
            false => Node::Array { len, end },
        };
        self.document.nodes.push(node(0, Index::MAX, 0));
        if depth == MAX_DEPTH {
            return Err(self.refuse(here, JsonProblem::TooDeep));
        }
        self.at += 1;
        let mut len = 0;
        while !matches!(self.next_token(), b']' | b'}') {
            self.value(depth + 1)?;
            len += 1;
        }
        self.at += 1;
        let end = index(self.document.nodes.len());
        let keys = index(self.document.keys.len());
        if let Some(open) = self.document.nodes.get_mut(here as usize) {
            *open = node(len, end, keys);
        }
        if is_object { self.sort_keys(here, end) } else { Ok(()) }
    }

    /// Adds a finished object's keys to the sorted index, and refuses any that parsers read
    /// differently.
    fn sort_keys(&mut self, object: Index, end: Index) -> Result<(), ParseError> {
        let mut all = std::mem::take(&mut self.document.keys);
        let first = all.len();
        let mut key = self.document.at(object).next().index;
        let name = |key: &Index| self.document.at(*key).name();
        while key < end {
            // JSON text cannot hold a NUL as it is, so only a decoded key needs searching.
            let decoded =
                matches!(self.document.at(key).node(), Node::String { decoded: true, .. });
            if decoded && name(&key).contains('\0') {
                return Err(self.refuse(key, JsonProblem::NulInKey));
            }
            all.push(key);
            key = self.document.at(key).next().end();
        }
        let keys = all.get_mut(first..).unwrap_or_default();
        keys.sort_unstable_by_key(name);
        if let Some([twice, _]) = keys.array_windows().find(|[a, b]| name(a) == name(b)) {
            let twice = clip(80, self.document.at(*twice));
            return Err(self.refuse(object, JsonProblem::RepeatedKey(twice)));
        }
        self.document.keys = all;
        Ok(())
    }

    /// Skips to the first byte of a value, or to a closing bracket.
    fn next_token(&mut self) -> u8 {
        loop {
            match self.text.as_bytes().get(self.at) {
                Some(b' ' | b'\t' | b'\r' | b'\n' | b',' | b':') => self.at += 1,
                Some(byte) => return *byte,
                None => return b']',
            }
        }
    }

    fn word(&mut self) -> &'t str {
        let rest = self.text.get(self.at..).unwrap_or_default();
        let inside = |byte: &u8| byte.is_ascii_alphanumeric() || b"+-.".contains(byte);
        let length = rest.bytes().take_while(inside).count();
        self.at += length;
        &rest[..length]
    }

    /// Reads a string, and decodes its escapes. Returns `None` for an unpaired surrogate.
    fn string(&mut self) -> Option<Node> {
        self.at += 1;
        let start = self.at;
        let mut plain = self.plain_run()?;
        if self.byte()? == b'"' {
            return Some(Node::String {
                start: index(start),
                end: index(self.at - 1),
                decoded: false,
            });
        }
        if self.document.decoded.capacity() == 0 {
            self.document.decoded.reserve_exact(self.text.len() - start);
        }
        let start = index(self.document.decoded.len());
        loop {
            let escaped = self.escape()?;
            self.document.decoded.push_str(plain);
            self.document.decoded.push(escaped);
            plain = self.plain_run()?;
            if self.byte()? == b'"' {
                self.document.decoded.push_str(plain);
                let end = index(self.document.decoded.len());
                return Some(Node::String { start, end, decoded: true });
            }
        }
    }

    /// The text up to the next quote or backslash.
    fn plain_run(&mut self) -> Option<&'t str> {
        let rest = self.text.get(self.at..)?;
        let length = memchr::memchr2(b'"', b'\\', rest.as_bytes())?;
        self.at += length;
        rest.get(..length)
    }

    fn escape(&mut self) -> Option<char> {
        Some(match self.byte()? {
            b'b' => '\u{8}',
            b'f' => '\u{c}',
            b'n' => '\n',
            b'r' => '\r',
            b't' => '\t',
            b'u' => {
                let first = self.code_unit()?;
                if let Some(whole) = char::from_u32(first.into()) {
                    return Some(whole);
                }
                if [self.byte()?, self.byte()?] != *b"\\u" {
                    return None;
                }
                char::decode_utf16([first, self.code_unit()?]).next()?.ok()?
            }
            other => other.into(),
        })
    }

    fn code_unit(&mut self) -> Option<u16> {
        self.at += 4;
        u16::from_str_radix(self.text.get(self.at - 4..self.at)?, 16).ok()
    }

    fn byte(&mut self) -> Option<u8> {
        self.at += 1;
        self.text.as_bytes().get(self.at - 1).copied()
    }

    #[cold]
    fn refuse(&self, at: Index, problem: JsonProblem) -> ParseError {
        ParseError { path: self.document.at(at).path(), problem }
    }
}

fn index(position: usize) -> Index {
    Index::try_from(position).unwrap_or(Index::MAX)
}
