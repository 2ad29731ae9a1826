//! A server's reply to one request, and the JSON-RPC messages that it may hold.

use anchorite_mcp::object;
use serde::Deserialize;
use serde_json::value::RawValue;

/// How much of an error is searched for a word.
const SEARCHED_BYTES: usize = 1024;

/// What a server sent for one request.
pub struct McpReply {
    /// The HTTP status.
    pub status: u16,
    /// What should be a JSON-RPC response. It has not been checked.
    pub body: Vec<u8>,
    /// Whether the server said on the way that its list of tools has changed.
    pub tools_changed: bool,
    pub(super) session_id: Option<String>,
    /// Whether it redirects to the request's own path, with or without a slash at the end.
    pub(super) redirects_to_slash: bool,
}

/// A request, a notification or a response. A member that is `null` counts as absent.
#[derive(Deserialize)]
pub(super) struct RpcMessage<'a> {
    #[serde(borrow)]
    pub id: Option<&'a RawValue>,
    #[serde(borrow)]
    method: Option<&'a RawValue>,
    #[serde(borrow)]
    result: Option<&'a RawValue>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
}

impl McpReply {
    /// The JSON of the response's `result`, if it is a response and has one.
    pub fn result(&self) -> Option<&str> {
        Some(RpcMessage::parse(&self.body)?.result?.get())
    }

    /// Whether its status is one with which servers turn a request away. Some also use these for a tool that
    /// has run and failed.
    pub fn is_rejection(&self) -> bool {
        matches!(self.status, 400 | 401 | 403 | 404 | 410 | 422) && self.result().is_none()
    }

    pub(super) fn empty(status: u16) -> Self {
        Self {
            status,
            body: Vec::new(),
            tools_changed: false,
            session_id: None,
            redirects_to_slash: false,
        }
    }

    pub(super) fn result_as<'a, T: Deserialize<'a>>(&'a self) -> Option<T> {
        object(self.result()?).ok()
    }

    /// Whether the start of the body has `word`, in any letter case.
    pub(super) fn mentions(&self, word: &str) -> bool {
        let mut places = self.body.windows(word.len()).take(SEARCHED_BYTES);
        places.any(|place| place.eq_ignore_ascii_case(word.as_bytes()))
    }
}

impl<'a> RpcMessage<'a> {
    /// Reads one message, which may follow a byte order mark, or be a batch of one.
    pub(super) fn parse(bytes: &'a [u8]) -> Option<Self> {
        let text = str::from_utf8(bytes).ok()?.trim_start_matches('\u{feff}').trim();
        let only = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
        object(only.map_or(text, str::trim_start)).ok()
    }

    /// Whether it ends the request `id`. Some servers give a number back as a string, and an error
    /// with no id can only be about the request whose stream it is in.
    pub(super) fn answers(&self, id: &str) -> bool {
        match self.id {
            _ if self.method.is_some() => false,
            Some(given) => {
                given.get().trim_matches('"').trim_end_matches(".0") == id
                    && self.result.or(self.error).is_some()
            }
            None => self.error.is_some(),
        }
    }

    /// Its method, if it is a request or a notification with a short one.
    pub(super) fn method(&self) -> Option<String> {
        let json = self.method.map(RawValue::get).filter(|json| json.len() <= SEARCHED_BYTES)?;
        serde_json::from_str(json).ok()
    }
}
