//! The names of tools, collections, cells and everything else: which are valid, and which a pattern
//! covers.

use crate::limits::NAME_BYTES;
use crate::text::quoted;

/// The built-in tool with which an agent collects the result of a pending call.
pub const RESULT_TOOL: &str = "anchorite_result";

/// A name that breaks the rule.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{quoted} is not a valid {kind} name: use 1 to {NAME_BYTES} letters, digits, '_', '-' or '.', \
     starting with a letter or digit"
)]
pub struct NameError {
    kind: String,
    /// The name, escaped and cut short.
    quoted: String,
}

/// Checks the name of a `kind` of thing. Names are plain ASCII, so none can pass for another.
pub fn check_name(kind: &str, name: &str) -> Result<(), NameError> {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
    if name.len() <= NAME_BYTES
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.bytes().all(plain)
    {
        return Ok(());
    }
    Err(NameError { kind: kind.into(), quoted: quoted(name) })
}

/// Whether `name` is `pattern`, or a member of the family that `pattern` declares.
pub fn matches(pattern: &str, name: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == name, |prefix| name.starts_with(prefix))
}

#[cfg(test)]
mod tests {
    use super::*;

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
