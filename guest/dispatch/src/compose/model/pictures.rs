//! Finds the pictures in a prompt, since a large one costs far less than a token for each byte.
//!
//! Only a picture where the dialect has one counts. The same bytes in a text, or in a tool's input, are text.

use anchorite_mcp::object;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::elements;

/// The most that is reserved for one picture. It is a high estimate, since providers scale a picture down. The
/// cell is charged what they report, even if that is more.
const PICTURE_TOKENS: usize = 50_000;
/// The formats that providers read as pictures.
const FORMATS: [&str; 5] = ["image/png", "image/jpeg", "image/jpg", "image/webp", "image/gif"];

/// The members that lead to a picture, in a message, a part of one, or a part's source.
#[derive(Default, Deserialize)]
struct Members<'a> {
    #[serde(borrow, rename = "type")]
    kind: Option<&'a RawValue>,
    #[serde(borrow)]
    content: Option<&'a RawValue>,
    #[serde(borrow)]
    output: Option<&'a RawValue>,
    #[serde(borrow)]
    image_url: Option<&'a RawValue>,
    #[serde(borrow)]
    url: Option<&'a RawValue>,
    #[serde(borrow)]
    source: Option<&'a RawValue>,
    #[serde(borrow)]
    media_type: Option<&'a RawValue>,
    #[serde(borrow)]
    data: Option<&'a RawValue>,
}

/// How many bytes of `prompt`, a list of messages or items, need no token.
pub(super) fn free_bytes(prompt: &RawValue) -> usize {
    let in_message = |message| {
        let Members { kind, content, output, .. } = members(Some(message));
        match written(kind) {
            "function_call_output" | "custom_tool_call_output" => in_parts(output, in_part),
            "computer_call_output" => in_picture(&members(output)),
            _ => in_parts(content, in_part),
        }
    };
    long_elements(Some(prompt)).map(in_message).sum()
}

fn in_parts(list: Option<&RawValue>, in_each: fn(&Members<'_>) -> usize) -> usize {
    long_elements(list).map(|part| in_each(&members(Some(part)))).sum()
}

fn in_part(part: &Members<'_>) -> usize {
    match written(part.kind) {
        "tool_result" => in_parts(part.content, in_picture),
        _ => in_picture(part),
    }
}

fn in_picture(part: &Members<'_>) -> usize {
    let encoded = match written(part.kind) {
        "image_url" | "input_image" | "computer_screenshot" => {
            let url = written(members(part.image_url).url.or(part.image_url));
            url.strip_prefix("data:").and_then(|rest| rest.split_once(";base64,"))
        }
        "image" => {
            let Members { kind, media_type, data, .. } = members(part.source);
            (written(kind) == "base64").then(|| (written(media_type), written(data)))
        }
        _ => None,
    };
    let picture = encoded.filter(|(format, _)| FORMATS.contains(format));
    picture.map_or(0, |(_, data)| data.len().saturating_sub(PICTURE_TOKENS))
}

/// The elements of a list that are long enough to hold a large picture.
fn long_elements(list: Option<&RawValue>) -> impl Iterator<Item = &RawValue> {
    let is_long = |value: &&RawValue| value.get().len() > PICTURE_TOKENS;
    list.filter(is_long).and_then(elements).into_iter().flatten().filter(is_long)
}

fn members(value: Option<&RawValue>) -> Members<'_> {
    value.and_then(|value| object(value.get()).ok()).unwrap_or_default()
}

/// A string as it was written, or else nothing.
fn written(value: Option<&RawValue>) -> &str {
    value.and_then(|value| value.get().strip_prefix('"')?.strip_suffix('"')).unwrap_or_default()
}
