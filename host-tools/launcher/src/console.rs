//! Turns what the guest and QEMU write into lines that are safe to show.

use std::io::{BufRead, BufReader, Read};

/// A longer line is split.
const LONGEST_LINE: u64 = 4096;

/// The lines of `source`, with anything that could steer a terminal escaped.
pub(crate) fn lines(source: impl Read) -> impl Iterator<Item = String> {
    let mut source = BufReader::new(source);
    std::iter::from_fn(move || {
        let mut line = Vec::new();
        let length = source.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line).ok()?;
        (length > 0).then(|| escape(&String::from_utf8_lossy(line.trim_ascii_end())))
    })
}

fn escape(line: &str) -> String {
    let mut escaped = String::new();
    for character in line.chars() {
        match character {
            '"' | '\'' | '\\' => escaped.push(character),
            _ => escaped.extend(character.escape_debug()),
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::lines;

    #[test]
    fn control_characters_are_escaped_and_text_is_kept() {
        let written = "a\x1b[2J\rb\u{202e}\r\n\"café\"\nno end";
        let read: Vec<_> = lines(written.as_bytes()).collect();
        assert_eq!(read, [r"a\u{1b}[2J\rb\u{202e}", "\"café\"", "no end"]);
    }

    #[test]
    fn an_endless_line_is_split() {
        assert_eq!(lines(std::io::repeat(b'x')).next().unwrap().len(), 4096);
    }
}
