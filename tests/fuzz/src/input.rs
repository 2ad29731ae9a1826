//! Ways to cut a target's input up, and to make seeds.

use std::path::{Path, PathBuf};
use std::task::{Context, Poll, Waker};

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub const JSON: &str = r#"{ } [ ] , : " \" \\ \u0000 \u00e9 \ud83d \ude00 null true false -0 1.5 1e308 1e-400 9007199254740993 {} [] "" é"#;

/// Stands between the parts of an input that has several.
const SEPARATOR: &[u8] = b"\n~~\n";

/// The last part takes all that is left, and those that are missing are empty.
pub fn parts<const N: usize>(mut input: &[u8]) -> [&[u8]; N] {
    std::array::from_fn(|index| {
        let end = input.windows(SEPARATOR.len()).position(|it| it == SEPARATOR);
        let (part, rest) = input.split_at(end.filter(|_| index + 1 < N).unwrap_or(input.len()));
        input = rest.get(SEPARATOR.len()..).unwrap_or_default();
        part
    })
}

pub fn text_parts<const N: usize>(input: &[u8]) -> Option<[&str; N]> {
    text(input).map(|_| parts(input).map(|part| str::from_utf8(part).unwrap()))
}

pub fn joined(parts: &[&[u8]]) -> Vec<u8> {
    parts.join(SEPARATOR)
}

pub fn text(input: &[u8]) -> Option<&str> {
    str::from_utf8(input).ok()
}

pub fn json(text: &str) -> Option<Value> {
    serde_json::from_str(text).ok()
}

/// Whether it follows JSON's grammar, at any depth and with any numbers.
pub fn is_json(text: &str) -> bool {
    serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok()
}

pub fn texts(all: &[&str]) -> Vec<Vec<u8>> {
    all.iter().map(|text| text.as_bytes().into()).collect()
}

pub fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

/// `size` bytes that are zero but for some fields, each with its offset.
pub fn layout(size: usize, fields: &[(usize, &[u8])]) -> Vec<u8> {
    let mut bytes = vec![0; size];
    for (offset, field) in fields {
        bytes[*offset..][..field.len()].copy_from_slice(field);
    }
    bytes
}

pub fn stored_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../stored").join(name)
}

pub fn stored(name: &str) -> Vec<u8> {
    std::fs::read(stored_path(name)).unwrap()
}

/// The files with this name in each case of a kind, if `ANCHORITE_VECTORS` names recorded evidence.
pub fn vectors(kind: &str, name: &str) -> Vec<Vec<u8>> {
    let folder = std::env::var_os("ANCHORITE_VECTORS").map(|it| Path::new(&it).join(kind));
    let cases = folder.into_iter().flat_map(std::fs::read_dir).flatten().flatten();
    let mut files = Vec::from_iter(cases.filter_map(|it| std::fs::read(it.path().join(name)).ok()));
    files.sort();
    files
}

/// Decodes postcard, and checks that the value's own encoding reads back to the same.
pub fn round_trip<T: Serialize + DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    let value: T = anchorite_wire::decode(bytes).ok()?;
    let encoded = anchorite_wire::encode(&value);
    assert_eq!(anchorite_wire::encode(&anchorite_wire::decode::<T>(&encoded).unwrap()), encoded);
    Some(value)
}

/// The values at the start of `bytes`, one after another in postcard.
pub fn sequence<T: DeserializeOwned>(mut bytes: &[u8]) -> impl Iterator<Item = T> {
    std::iter::from_fn(move || {
        let value;
        (value, bytes) = postcard::take_from_bytes(bytes).ok()?;
        Some(value)
    })
}

/// Runs a future that reads only from memory.
pub fn at_once<T>(future: impl Future<Output = T>) -> T {
    match std::pin::pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(value) => value,
        Poll::Pending => panic!("it waits, with nothing to wait for"),
    }
}

/// As an editor on Windows would save it.
pub fn untidy(text: &str) -> String {
    format!("\u{feff}{}", text.replace("\r\n", "\n").replace('\n', "\r\n"))
}
