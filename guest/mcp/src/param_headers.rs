//! The `Mcp-Param-*` headers, in which a call repeats the arguments that its tool marks with `x-mcp-header`.

use anchorite_wire::text::quoted;
use serde_json::{Number, Value};

use crate::definition::HEADER_KEYWORD;
use crate::json::member;
use crate::revision::encode_header;

/// No header that means anything else to HTTP or MCP starts with this.
const PREFIX: &str = "mcp-param-";
const MOST_HEADERS: usize = 32;
const NAME_BYTES: usize = 128;
/// The most bytes in the marked arguments of one call, and in the path to one.
const VALUES_BYTES: usize = 8 << 10;

/// The headers that one tool asks for, each with the names that lead to its argument.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ParamHeaders(Vec<(String, Vec<String>)>);

/// Why a tool's headers cannot be sent.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum ParamHeaderError {
    #[error("its x-mcp-header {} is not a name that HTTP allows", quoted(.0))]
    BadName(String),
    #[error("it has the x-mcp-header {} twice", quoted(.0))]
    Repeated(String),
    #[error("it has over {MOST_HEADERS} x-mcp-header marks, or one that lies too deep")]
    TooMany,
    #[error("the arguments that the server wants in headers are over {VALUES_BYTES} bytes")]
    TooLong,
}

impl ParamHeaders {
    /// Finds the marks in a pinned definition. Only those that `properties` alone leads to count.
    pub fn of(definition: &str) -> Result<Self, ParamHeaderError> {
        let mut headers = Self::default();
        if definition.contains(HEADER_KEYWORD) {
            let schema = member(definition, "inputSchema").unwrap_or_default();
            headers.find(&serde_json::from_str(schema).unwrap_or_default(), &mut Vec::new())?;
            headers.0.sort();
        }
        Ok(headers)
    }

    /// The names and values for a call. An argument that is absent, `null` or not primitive has none.
    pub fn for_call(&self, arguments: &str) -> Result<Vec<(&str, String)>, ParamHeaderError> {
        let mut headers = Vec::new();
        let mut room = VALUES_BYTES;
        for (name, path) in &self.0 {
            let found = path.iter().try_fold(arguments, |object, name| member(object, name));
            let Some(json) = found.filter(|json| !json.starts_with(['n', '[', '{'])) else {
                continue;
            };
            room = room.checked_sub(json.len()).ok_or(ParamHeaderError::TooLong)?;
            let value = match serde_json::from_str(json) {
                Ok(Value::String(text)) => encode_header(&text).into_owned(),
                Ok(Value::Number(number)) => decimal(&number),
                _ => json.into(),
            };
            headers.push((name.as_str(), value));
        }
        Ok(headers)
    }

    fn find<'a>(
        &mut self,
        schema: &'a Value,
        path: &mut Vec<&'a str>,
    ) -> Result<(), ParamHeaderError> {
        for (name, property) in
            schema.get("properties").and_then(Value::as_object).into_iter().flatten()
        {
            path.push(name);
            if let Some(mark) = property.get(HEADER_KEYWORD).and_then(Value::as_str) {
                self.add(mark, path)?;
            }
            self.find(property, path)?;
            path.pop();
        }
        Ok(())
    }

    fn add(&mut self, mark: &str, path: &[&str]) -> Result<(), ParamHeaderError> {
        // RFC 9110's `tchar`.
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "!#$%&'*+-.^_`|~".contains(c);
        let name = [PREFIX, &mark.to_ascii_lowercase()].concat();
        if !(1..=NAME_BYTES).contains(&mark.len()) || !mark.chars().all(is_allowed) {
            return Err(ParamHeaderError::BadName(mark.into()));
        } else if self.0.iter().any(|(other, _)| *other == name) {
            return Err(ParamHeaderError::Repeated(mark.into()));
        } else if self.0.len() == MOST_HEADERS || path.concat().len() > VALUES_BYTES {
            return Err(ParamHeaderError::TooMany);
        }
        self.0.push((name, path.iter().map(|&name| name.into()).collect()));
        Ok(())
    }
}

/// A number with no exponent, and with no point if it is whole.
fn decimal(number: &Number) -> String {
    match number.as_f64().filter(|_| number.is_f64()) {
        // Adding zero turns -0 into 0.
        Some(double) => (double + 0.0).to_string(),
        None => number.to_string(),
    }
}
