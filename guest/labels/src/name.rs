//! How names are written and compared.

/// The names that [`SchemeSpec::preset`](crate::SchemeSpec::preset) takes.
pub const PRESETS: [&str; 5] =
    ["default", "us-government", "healthcare-hipaa", "financial-services", "generic-3-tier"];

/// What opens a list of audiences, as a [`key`].
pub(crate) const REL_TO: &str = "RELTO";
/// The name of the empty audience.
pub(crate) const NOBODY: &str = "NOBODY";

/// What opens the last part of a banner, if that names one subject.
pub(crate) const SUBJECT: &str = "SUBJECT";
/// The last part of a banner about any number of subjects.
pub(crate) const ALL_SUBJECTS: &str = "ALL SUBJECTS";

/// The form in which a name is stored and printed: upper case, single spaces, none beside a slash.
pub fn tidy(name: &str) -> String {
    let words = |part: &str| part.split_whitespace().collect::<Vec<_>>().join(" ");
    name.split('/').map(words).collect::<Vec<_>>().join("/").to_uppercase()
}

/// The name among `known` that `found` looks like a misspelling of.
pub fn nearest<'a>(found: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let found = key(&excerpt(found));
    let likeness = |name: &'a str| {
        // Counting shared pairs of letters finds a name with a word missing. Counting edits finds a
        // typing error in a short name.
        let pairs = strsim::sorensen_dice(&found, &key(name));
        let edits = strsim::normalized_damerau_levenshtein(&found, &key(name));
        (pairs >= 0.5 || edits > 0.6).then_some((pairs + edits, name))
    };
    known
        .into_iter()
        .filter_map(likeness)
        .max_by(|(a, _), (b, _)| a.total_cmp(b))
        .map(|(_, name)| name)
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
