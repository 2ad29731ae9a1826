//! Finds the mistakes in a query's statement that show without its database.
//!
//! This is for the author's sake. The engine decides in each call what may run.

use rusqlite::{Connection, Error as SqliteError};

use super::{Mistake, Parameter, Problem, is_setting};

/// The line of the first thing in `sql` that is not a comment, if `sql` begins at `line`.
pub(super) fn first_line(sql: &str, line: usize) -> Option<usize> {
    tokens(sql).next().map(|token| line_at(sql, token.start, line))
}

/// Refuses comments that would not do what they seem to: a setting outside a query's heading, and a
/// `/*` that is open at the end of `sql`, after which the next query would still become a tool.
pub(super) fn check_comments(sql: &str, line: usize) -> Result<(), Mistake> {
    if let Some(stray) = pieces(sql).find(|piece| is_setting(piece.text)) {
        return Err(Problem::StrayDirective.at(line_at(sql, stray.start, line)));
    }
    match pieces(sql).last() {
        Some(Token { start, text }) if text.starts_with("/*") && !text[2..].ends_with("*/") => {
            Err(Problem::OpenComment.at(line_at(sql, start, line)))
        }
        _ => Ok(()),
    }
}

/// Returns the one statement in `sql`, which begins at `line`, without what lies around it.
pub(super) fn check<'a>(
    sql: &'a str,
    line: usize,
    parameters: &[Parameter],
) -> Result<&'a str, Mistake> {
    let mistake = |problem: Problem, offset| problem.at(line_at(sql, offset, line));
    let all = Vec::from_iter(tokens(sql));
    let (tokens, after) = all.split_at(all.iter().take_while(|token| token.text != ";").count());
    let (Some(first), Some(last)) = (tokens.first(), tokens.last()) else {
        return Err(Problem::NoStatement.at(line));
    };
    let statement = &sql[first.start..last.start + last.text.len()];

    // SQLite takes a no-break space, as text from a web page has, for a letter of a name.
    for token in all.iter().filter(|token| !token.text.starts_with(['\'', '"', '`', '['])) {
        if let Some(space) = token.text.chars().find(|c| c.is_whitespace()) {
            return Err(mistake(Problem::Invisible(space.into()), token.start));
        }
    }
    // To compile some other statements, such as a pragma, is to carry them out.
    if !["SELECT", "WITH", "VALUES"].iter().any(|word| first.is(word)) {
        return Err(mistake(Problem::Writes, first.start));
    }
    let writes = |token: &&Token| ["INTO", "UPDATE", "DELETE"].iter().any(|word| token.is(word));
    if let Some(token) = tokens.iter().find(writes) {
        return Err(mistake(Problem::Writes, token.start));
    }
    if let Some((message, offset)) = syntax_error(statement) {
        return Err(mistake(Problem::Syntax(message), first.start + offset));
    }
    if let Some(token) = after.iter().find(|token| token.text != ";") {
        return Err(mistake(Problem::SecondStatement, token.start));
    }

    for token in tokens {
        if token.text.starts_with(['?', '@', '$', '#']) {
            return Err(mistake(Problem::ParameterStyle(token.text.into()), token.start));
        }
        if let Some(name) = token.text.strip_prefix(':')
            && !parameters.iter().any(|parameter| parameter.name == name)
        {
            return Err(mistake(Problem::Undeclared(name.into()), token.start));
        }
    }
    for Parameter { name, line, .. } in parameters {
        if !tokens.iter().any(|token| token.text.strip_prefix(':') == Some(name)) {
            return Err(Problem::Unused(name.clone()).at(*line));
        }
    }
    Ok(statement)
}

struct Token<'a> {
    start: usize,
    text: &'a str,
}

impl Token<'_> {
    fn is(&self, keyword: &str) -> bool {
        self.text.eq_ignore_ascii_case(keyword)
    }
}

/// SQLite's complaint about the grammar, and its offset. It has no tables here, so other complaints
/// mean nothing.
fn syntax_error(statement: &str) -> Option<(String, usize)> {
    let (message, offset) = match Connection::open_in_memory().ok()?.prepare(statement).err()? {
        SqliteError::SqlInputError { msg, offset, .. } => (msg, usize::try_from(offset).ok()),
        other => (other.to_string(), None),
    };
    let signs = ["syntax error", "unrecognized token", "incomplete input"];
    (signs.iter().any(|sign| message.contains(sign)))
        .then(|| (message, offset.unwrap_or(statement.len())))
}

/// The words, parameters, quoted texts and signs of `sql`, without its comments.
fn tokens(sql: &str) -> impl Iterator<Item = Token<'_>> {
    pieces(sql).filter(|Token { text, .. }| {
        !(text.trim_ascii().is_empty() || text.starts_with("--") || text.starts_with("/*"))
    })
}

/// Its tokens, comments and spaces.
fn pieces(sql: &str) -> impl Iterator<Item = Token<'_>> {
    let mut at = 0;
    std::iter::from_fn(move || {
        let start = at;
        at += token_length(&sql[start..])?;
        Some(Token { start, text: &sql[start..at] })
    })
}

/// A doubled quote within a string makes two tokens here, which does no harm.
fn token_length(text: &str) -> Option<usize> {
    const PAIRS: [(&str, &str); 6] =
        [("--", "\n"), ("/*", "*/"), ("'", "'"), ("\"", "\""), ("`", "`"), ("[", "]")];
    let first = text.chars().next()?;
    for (open, close) in PAIRS {
        if let Some(rest) = text.strip_prefix(open) {
            return Some(rest.find(close).map_or(text.len(), |at| open.len() + at + close.len()));
        }
    }
    let in_word = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '$' || !c.is_ascii();
    let rest = &text[first.len_utf8()..];
    if in_word(first) || matches!(first, ':' | '@' | '?' | '#') {
        return Some(text.len() - rest.trim_start_matches(in_word).len());
    }
    Some(first.len_utf8())
}

fn line_at(sql: &str, offset: usize, first_line: usize) -> usize {
    first_line + sql.bytes().take(offset).filter(|byte| *byte == b'\n').count()
}
