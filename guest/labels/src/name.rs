//! How names are written and compared.

/// What opens a list of audiences, as a [`key`].
pub(crate) const REL_TO: &str = "RELTO";
/// The name of the empty audience.
pub(crate) const NOBODY: &str = "NOBODY";

/// The form in which a name is stored and printed: upper case, single spaces, none beside a slash.
pub(crate) fn tidy(name: &str) -> String {
    let words = |part: &str| part.split_whitespace().collect::<Vec<_>>().join(" ");
    name.split('/').map(words).collect::<Vec<_>>().join("/").to_uppercase()
}

/// The form in which names and banners are compared: upper case, no spaces.
pub(crate) fn key(text: &str) -> String {
    text.chars().filter(|c| !c.is_whitespace()).flat_map(char::to_uppercase).collect()
}

/// The start of someone's text, for a message.
pub(crate) fn excerpt(text: &str) -> String {
    let mut rest = text.chars();
    let start: String = rest.by_ref().take(80).collect();
    if rest.next().is_some() { start + "..." } else { start }
}
