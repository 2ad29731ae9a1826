//! Reads a file of named queries.
//!
//! A query begins at a comment `-- name: NAME`. The comments straight after it describe it and
//! declare its parameters, and its statement follows.

mod parameter;
mod statement;

use anchorite_labels::BannerError;
use anchorite_wire::name::{NameError, check_name};

pub(crate) use self::parameter::Parameter;

/// The most rows that a query may ask for.
pub(crate) const MAX_ROWS: u32 = 10_000;

/// One query of a file.
pub(crate) struct Query {
    pub name: String,
    pub description: String,
    pub parameters: Vec<Parameter>,
    pub max_rows: Option<u32>,
    pub body: Body,
}

/// What a query runs.
pub(crate) enum Body {
    /// A statement from the file, and the line where it begins.
    Statement { sql: String, line: usize },
    /// `builtin: schema`.
    Schema,
    /// `builtin: query`, which runs the agent's own statement.
    AnyQuery,
}

/// Something wrong in a file of queries.
#[derive(Debug, thiserror::Error)]
#[error("{line}: {problem}")]
pub struct Mistake {
    /// Counted from 1.
    pub line: usize,
    /// What is wrong there.
    pub problem: Problem,
}

/// What can be wrong in a file of queries.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum Problem {
    #[error("a query must begin with a line such as `-- name: find_customer`")]
    Unnamed,
    #[error(transparent)]
    Name(#[from] NameError),
    #[error("{0} is declared twice")]
    Repeated(String),
    #[error("the query has no description; write one as a comment on the line after its name")]
    NoDescription,
    #[error("the query has no statement")]
    NoStatement,
    #[error("there is no builtin {0:?}; there are `schema` and `query`")]
    UnknownBuiltin(String),
    #[error("a builtin takes no statement and no parameters")]
    BuiltinWithMore,
    #[error("max_rows must be a number from 1 to {MAX_ROWS}")]
    MaxRows,
    #[error(
        "expected `-- param NAME TYPE: DESCRIPTION`, with `optional`, `= DEFAULT` or \
         `from $BINDING` after TYPE"
    )]
    ParameterSyntax,
    #[error(
        "there is no type {0:?}; there are text, integer, real, boolean and date, and lists such as \
         text[]"
    )]
    UnknownType(String),
    #[error("the default is not a value of the parameter's type")]
    WrongDefault,
    #[error(
        "take a binding as `-- param NAME TYPE from $BINDING`, where TYPE is text or integer, with \
         no default"
    )]
    Binding,
    #[error(transparent)]
    BindingName(#[from] BannerError),
    #[error(
        "the parameter :{0} is not declared; add `-- param {0} text: DESCRIPTION` to the comments \
         straight after the query's name"
    )]
    Undeclared(String),
    #[error("the statement does not use :{0}; a parameter inside quotes is only text")]
    Unused(String),
    #[error("write the parameter {0} as :NAME")]
    ParameterStyle(String),
    #[error("a query may only read: it must be a SELECT, perhaps after WITH")]
    Writes,
    #[error("a query has one statement; begin the next with `-- name: NAME`")]
    SecondStatement,
    #[error(
        "this comment does not end before the next query or the file's end; to switch a query off, \
         put `-- ` before each of its lines"
    )]
    OpenComment,
    #[error(
        "this comment has no effect here; move it to the comments straight after the query's name, \
         with no blank line between"
    )]
    StrayDirective,
    #[error("remove the invisible character U+{0:04X}, or put a plain space or line end there")]
    Invisible(u32),
    #[error("{0}")]
    Syntax(String),
}

/// The queries in `text`, of which there is at least one.
pub(crate) fn parse(text: &str) -> Result<Vec<Query>, Mistake> {
    let lines = Vec::from_iter(text.lines());
    // SQLite ends a statement at a NUL, and does not end a comment at a carriage return.
    for (line, text) in (1..).zip(&lines) {
        if let Some(found) = text.chars().find(|c| c.is_control() && *c != '\t') {
            return Err(Problem::Invisible(found.into()).at(line));
        }
    }
    let is_start = |line: &str| comment(line).and_then(|it| directive(it, "name")).is_some();
    let first = lines.iter().position(|line| is_start(line)).unwrap_or(lines.len());
    let preamble = lines[..first].join("\n");
    statement::check_comments(&preamble, 1)?;
    if let Some(line) = statement::first_line(&preamble, 1) {
        return Err(Problem::Unnamed.at(line));
    }

    let mut queries = Vec::<Query>::new();
    let mut line = first + 1;
    for section in lines[first..].chunk_by(|_, next| !is_start(next)) {
        let query = parse_query(section, line)?;
        if queries.iter().any(|earlier| earlier.name == query.name) {
            return Err(Problem::Repeated(query.name).at(line));
        }
        queries.push(query);
        line += section.len();
    }
    if queries.is_empty() { Err(Problem::Unnamed.at(1)) } else { Ok(queries) }
}

impl Problem {
    fn at(self, line: usize) -> Mistake {
        Mistake { line, problem: self }
    }
}

/// What the comments before a statement have said so far.
#[derive(Default)]
struct Heading {
    name: String,
    description: Vec<String>,
    parameters: Vec<Parameter>,
    max_rows: Option<u32>,
    builtin: Option<Body>,
}

/// `lines` begin with the query's name, which is at the line `start` of the file.
fn parse_query(lines: &[&str], start: usize) -> Result<Query, Mistake> {
    let comments = Vec::from_iter(lines.iter().map_while(|line| comment(line)));
    let mut heading = Heading::default();
    for (line, text) in (start..).zip(&comments) {
        heading.add(text, line).map_err(|problem| problem.at(line))?;
    }
    let Heading { name, description, parameters, max_rows, builtin } = heading;
    let description = description.join("\n").trim().to_owned();

    let sql = lines[comments.len()..].join("\n");
    let line = start + comments.len();
    statement::check_comments(&sql, line)?;
    let body = match (builtin, statement::first_line(&sql, line)) {
        (Some(builtin), None) if parameters.is_empty() => builtin,
        (Some(_), first) => return Err(Problem::BuiltinWithMore.at(first.unwrap_or(start))),
        (None, None) => return Err(Problem::NoStatement.at(start)),
        (None, Some(_)) if description.is_empty() => return Err(Problem::NoDescription.at(start)),
        (None, Some(first)) => {
            let sql = statement::check(&sql, line, &parameters)?.to_owned();
            Body::Statement { sql, line: first }
        }
    };
    Ok(Query { name, description, parameters, max_rows, body })
}

impl Heading {
    fn add(&mut self, comment: &str, line: usize) -> Result<(), Problem> {
        if let Some(name) = directive(comment, "name") {
            check_name("query", name)?;
            self.name = name.into();
        } else if let Some(builtin) = directive(comment, "builtin") {
            if self.builtin.is_some() {
                return Err(Problem::Repeated("builtin".into()));
            }
            self.builtin = Some(match builtin.to_ascii_lowercase().as_str() {
                "schema" => Body::Schema,
                "query" => Body::AnyQuery,
                _ => return Err(Problem::UnknownBuiltin(builtin.into())),
            });
        } else if let Some(count) = directive(comment, "max_rows") {
            if self.max_rows.is_some() {
                return Err(Problem::Repeated("max_rows".into()));
            }
            let count = count.parse().ok().filter(|count| (1..=MAX_ROWS).contains(count));
            self.max_rows = Some(count.ok_or(Problem::MaxRows)?);
        } else if let Some(text) = declaration(comment) {
            let parameter = Parameter::parse(text, line)?;
            // The guest refuses arguments whose names differ only in letter case.
            if self.parameters.iter().any(|it| it.name.eq_ignore_ascii_case(&parameter.name)) {
                return Err(Problem::Repeated(parameter.name));
            }
            self.parameters.push(parameter);
        } else {
            self.description.push(comment.into());
        }
        Ok(())
    }
}

/// The text of a line that is only a comment.
fn comment(line: &str) -> Option<&str> {
    line.trim_start().strip_prefix("--").map(str::trim)
}

/// The value in a comment of the form `WORD: VALUE`.
fn directive<'a>(comment: &'a str, word: &str) -> Option<&'a str> {
    let (found, value) = comment.split_once(':')?;
    found.trim_end().eq_ignore_ascii_case(word).then(|| value.trim())
}

/// What follows the word in a comment that begins with `param`.
fn declaration(comment: &str) -> Option<&str> {
    let (word, rest) = comment.split_once(char::is_whitespace).unwrap_or((comment, ""));
    word.trim_end_matches(':').eq_ignore_ascii_case("param").then_some(rest)
}

/// Whether `piece` of a statement is a comment that would set something, if it were in a heading.
fn is_setting(piece: &str) -> bool {
    comment(piece).is_some_and(|text| {
        ["builtin", "max_rows"].iter().any(|word| directive(text, word).is_some())
            || declaration(text).is_some_and(|text| Parameter::parse(text, 0).is_ok())
    })
}
