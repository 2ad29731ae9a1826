//! Reads the `Bearer` challenge of a `WWW-Authenticate` header (RFC 9110, section 11.6.1).

use std::collections::BTreeMap;

/// The parameters of the `Bearer` challenges in `header`, by their names in lower case.
pub(super) fn bearer_parameters(header: &str) -> BTreeMap<String, String> {
    const GAPS: [char; 3] = [' ', '\t', ','];
    let mut parameters = BTreeMap::new();
    let mut is_bearer = false;
    let mut rest = header.trim_start_matches(GAPS);
    while !rest.is_empty() {
        let (word, after) = rest.split_at(rest.find([' ', '\t', ',', '=']).unwrap_or(rest.len()));
        rest = match after.trim_start().strip_prefix('=') {
            Some(after) => {
                let (value, after) = value(after.trim_start());
                if is_bearer {
                    parameters.entry(word.to_ascii_lowercase()).or_insert(value);
                }
                after
            }
            None => {
                is_bearer = word.eq_ignore_ascii_case("bearer");
                after
            }
        };
        rest = rest.trim_start_matches(GAPS);
    }
    parameters
}

/// The value with which `text` starts, quoted or not, and what follows it.
fn value(text: &str) -> (String, &str) {
    let Some(quoted) = text.strip_prefix('"') else {
        let (value, rest) = text.split_at(text.find([' ', '\t', ',']).unwrap_or(text.len()));
        return (value.into(), rest);
    };
    let mut value = String::new();
    let mut letters = quoted.chars();
    while let Some(letter) = letters.next().filter(|&letter| letter != '"') {
        value.extend(if letter == '\\' { letters.next() } else { Some(letter) });
    }
    (value, letters.as_str())
}
