//! The ways in which common programs spell one JSON value.
//!
//! The log hashes the very bytes of a call's arguments. A client that kept the value, and not those bytes, can
//! still show that it sent that value if one of these spellings has the hash.

use anchorite_wire::text::minify;
use serde_json::Value;

/// Other spellings of `json`: with its keys as they are or sorted, with no spaces, with Python's or indented,
/// and with or without escapes for what is not ASCII. Text that is not JSON has none.
pub fn respellings(json: &str) -> Vec<String> {
    let Ok(mut value) = serde_json::from_str::<Value>(json) else { return Vec::new() };
    value.sort_all_objects();
    let mut spellings = vec![json.trim().to_owned()];
    for compact in [minify(json), value.to_string()] {
        for text in [spaced(&compact), indented(&compact), compact] {
            spellings.extend([ascii(&text), text]);
        }
    }
    spellings.sort();
    spellings.dedup();
    spellings.retain(|spelling| spelling != json);
    spellings
}

/// As Python's `json.dumps` writes it.
fn spaced(compact: &str) -> String {
    respace(compact, |out, token, _| {
        out.push(token);
        if matches!(token, ',' | ':') {
            out.push(' ');
        }
    })
}

/// As `JSON.stringify` and `jq` write it, with two spaces for each level.
fn indented(compact: &str) -> String {
    respace(compact, |out, token, depth| {
        let new_line = format!("\n{}", "  ".repeat(depth));
        if matches!(token, '}' | ']') {
            out.truncate(out.trim_end().len());
            if !out.ends_with(['{', '[']) {
                out.push_str(&new_line);
            }
        }
        out.push(token);
        match token {
            '{' | '[' | ',' => out.push_str(&new_line),
            ':' => out.push(' '),
            _ => {}
        }
    })
}

/// Copies `compact`, but has `write` write each punctuation mark, given the depth after it.
fn respace(compact: &str, write: impl Fn(&mut String, char, usize)) -> String {
    let mut out = String::new();
    let (mut depth, mut in_string, mut is_escaped) = (0_usize, false, false);
    for c in compact.chars() {
        if in_string || !"{}[],:".contains(c) {
            out.push(c);
            in_string ^= c == '"' && !is_escaped;
            is_escaped = c == '\\' && !is_escaped;
            continue;
        }
        match c {
            '{' | '[' => depth += 1,
            '}' | ']' => depth = depth.saturating_sub(1),
            _ => {}
        }
        write(&mut out, c, depth);
    }
    out
}

fn ascii(json: &str) -> String {
    let escape = |unit: u16| match u8::try_from(unit) {
        Ok(byte) if byte.is_ascii() => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    json.encode_utf16().map(escape).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_respelling_has_the_same_value_and_the_common_ones_are_among_them() {
        let json = r#"{ "b":"é,\":{", "a":[1,{}] }"#;
        let spellings = respellings(json);
        let value = |text: &str| serde_json::from_str::<Value>(text).unwrap();
        assert!(spellings.iter().all(|spelling| value(spelling) == value(json)));
        for common in [
            r#"{"b": "\u00e9,\":{", "a": [1, {}]}"#,
            r#"{"a":[1,{}],"b":"é,\":{"}"#,
            "{\n  \"a\": [\n    1,\n    {}\n  ],\n  \"b\": \"é,\\\":{\"\n}",
        ] {
            assert!(spellings.contains(&common.into()), "{common} is not in {spellings:#?}");
        }
    }
}
