//! Refuses a key that is written out in a server's URL or headers, since the image is published.

use std::collections::BTreeSet;

use anchorite_screen::{Action, Screen, ScreeningPolicy};
use anchorite_wire::policy::Login;
use anyhow::{Result, bail};
use url::form_urlencoded;

/// How the names of parameters and headers that carry a credential end, in lower case.
const ENDINGS: &str = "key token secret password passwd pwd signature auth authorization credential \
    credentials cookie jwt";
/// Short names that carry a credential only when they are the whole name.
const NAMES: &str = "sig code pass appid";
/// How the names of those that only say whose request it is end, before any `id`.
const OWNERS: &str = "account client org organization project subscription tenant workspace";
/// What `not_secret` calls the URL's path.
const PATH: &str = "path";

/// Checks `target`, a path and query, and the headers. An error names the place, and never the
/// value.
pub fn check(target: &str, headers: &[(String, String)], public: &BTreeSet<String>) -> Result<()> {
    let screen = Screen::new(&ScreeningPolicy::default())?;
    let known = |text: &str| {
        screen.outbound(text.as_bytes()).findings.iter().any(|it| it.action == Action::Block)
    };
    let refuse = |place: String, name: &str, remedy: &str| {
        if public.iter().any(|it| it.eq_ignore_ascii_case(name)) {
            return Ok(());
        }
        bail!(
            "{place} seems to hold a key, and the image is not secret\n  \
             help: store it with `anchorite secret set NAME`, give `secret = \"NAME\"`, and {remedy}\n  \
             help: if it is no secret, give `not_secret = [{name:?}]`"
        )
    };
    let in_url = format!("write {} in its place", Login::PLACEHOLDER);
    let target = target.replace(Login::PLACEHOLDER, "");
    let (path, query) = target.split_once('?').unwrap_or((&target, ""));
    // A path often has a UUID or a long number in hex, which names an account and opens nothing.
    if known(path) || random_words(path, 20).any(has_both_cases) {
        refuse("the path of url".into(), PATH, &in_url)?;
    }
    let holds_a_key = |name: &str, value: &str| {
        names_a_key(name) || known(value) || (looks_random(value) && !names_an_owner(name))
    };
    for (name, value) in form_urlencoded::parse(query.replace(';', "&").as_bytes()) {
        if value.is_empty() && holds_a_key("", &name) {
            refuse("the query of url".into(), "", &in_url)?;
        } else if !value.is_empty() && holds_a_key(&name, &value) {
            refuse(format!("the parameter {name:?} of url"), &name, &in_url)?;
        }
    }
    for (name, value) in headers {
        if holds_a_key(name, value) {
            refuse(format!("the header {name}"), name, "name the header in `secret_header`")?;
        }
    }
    Ok(())
}

fn names_a_key(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    ENDINGS.split(' ').any(|ending| name.ends_with(ending)) || NAMES.split(' ').any(|it| it == name)
}

fn names_an_owner(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let name = name.strip_suffix("id").unwrap_or(&name).trim_end_matches(['-', '_']);
    OWNERS.split(' ').any(|ending| name.ends_with(ending))
}

fn looks_random(text: &str) -> bool {
    random_words(text, 16).next().is_some() || has_a_uuid(text)
}

fn has_a_uuid(text: &str) -> bool {
    const SHAPE: &[u8] = b"00000000-0000-0000-0000-000000000000";
    let shape = text.bytes().map(|byte| if byte.is_ascii_hexdigit() { b'0' } else { byte });
    Vec::from_iter(shape).windows(SHAPE.len()).any(|part| part == SHAPE)
}

/// Runs of at least `length` letters and digits that have some of each.
fn random_words(text: &str, length: usize) -> impl Iterator<Item = &str> {
    text.split(|letter: char| !letter.is_ascii_alphanumeric()).filter(move |word| {
        word.len() >= length
            && word.contains(char::is_numeric)
            && word.contains(char::is_alphabetic)
    })
}

fn has_both_cases(word: &str) -> bool {
    word.contains(char::is_lowercase) && word.contains(char::is_uppercase)
}
