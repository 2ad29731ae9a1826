//! JSON-RPC messages, read only as deep as passing them on needs, so that numbers keep their spelling.

use serde::Deserialize;
use serde_json::value::RawValue;

/// The largest message in either direction.
pub(crate) const MESSAGE_BYTES: usize = 64 << 20;

/// A request, a notification or a response.
#[derive(Deserialize)]
pub(crate) struct Message {
    jsonrpc: String,
    pub id: Option<Box<RawValue>>,
    pub method: Option<String>,
    pub params: Option<Box<RawValue>>,
    result: Option<Box<RawValue>>,
    error: Option<Box<RawValue>>,
}

/// The JSON of a response's `result`, or of its `error`.
pub(crate) type Answer = Result<String, String>;

impl Message {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        anchorite_mcp::object(text.trim()).ok().filter(|message: &Self| message.jsonrpc == "2.0")
    }

    pub(crate) fn into_answer(self) -> Answer {
        let text = |json: Box<RawValue>| String::from(Box::<str>::from(json));
        match self.error {
            Some(error) => Err(text(error)),
            None => Ok(self.result.map_or("{}".into(), text)),
        }
    }
}

pub(crate) fn response(id: &RawValue, answer: &Answer) -> String {
    match answer {
        Ok(result) => format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{result}}}"#),
        Err(error) => format!(r#"{{"jsonrpc":"2.0","id":{id},"error":{error}}}"#),
    }
}

pub(crate) fn no_such_method() -> Answer {
    let code = anchorite_mcp::Fault::NO_METHOD;
    Err(format!(r#"{{"code":{code},"message":"only tools pass through anchorite front"}}"#))
}
