//! The rules for names, and JSON text on one line.

use crate::limits::NAME_BYTES;

/// Checks the name of a `kind` of thing. Names are plain ASCII, so none can pass for another.
pub fn check_name(kind: &str, name: &str) -> Result<(), String> {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
    if name.len() <= NAME_BYTES
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.bytes().all(plain)
    {
        return Ok(());
    }
    Err(format!(
        "{} is not a valid {kind} name: use 1 to {NAME_BYTES} letters, digits, '_', '-' or '.', \
         starting with a letter or digit",
        quoted(name)
    ))
}

/// Someone else's text, escaped and cut short, for a message.
pub fn quoted(text: &str) -> String {
    let shown = clip(text, 120);
    format!("{shown:?}{}", if shown.len() < text.len() { "..." } else { "" })
}

/// As much of `text` as fits in `bytes`.
pub fn clip(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

/// Valid JSON without the white space between its tokens. Order, escapes and numbers stay as written.
pub fn minify(json: &str) -> String {
    let (mut in_string, mut escaped) = (false, false);
    let mut json = json.to_owned();
    json.retain(|c| {
        let keep = in_string || !c.is_ascii_whitespace();
        in_string ^= c == '"' && !escaped;
        escaped = c == '\\' && !escaped;
        keep
    });
    json
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn minifying_leaves_strings_and_numbers_alone() {
        let json = "{ \"a \\\" b\\\\\" :\r\n [ 1.50, 18446744073709551616 , \" \" ] }";
        assert_eq!(minify(json), "{\"a \\\" b\\\\\":[1.50,18446744073709551616,\" \"]}");
    }

    #[test]
    fn names_that_could_mislead_are_refused() {
        for name in [
            "",
            "../x",
            "a b",
            "a\0",
            "-rf",
            ".x",
            "ech\u{43e}",
            "a\u{200b}",
            "a;b",
            &"a".repeat(65),
        ] {
            assert!(check_name("tool", name).is_err(), "{name:?}");
        }
        assert_eq!(check_name("tool", "read_record-2.b"), Ok(()));
    }
}
