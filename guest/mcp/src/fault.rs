//! JSON-RPC errors, each with its HTTP status.

use serde_json::value::RawValue;
use serde_json::{Value, json};

/// The largest request: the largest arguments, and room for the message around them.
pub const BODY_BYTES: usize = anchorite_wire::limits::PAYLOAD_BYTES + (64 << 10);
/// The longest message of an error. A parser's message can quote its input, at any length.
const MESSAGE_BYTES: usize = 1000;

/// The error that a client gets in place of a result.
#[derive(Debug, PartialEq)]
pub struct Fault {
    /// The HTTP status of the response.
    pub status: u16,
    /// JSON-RPC's error code, which is one of this type's constants.
    pub code: i32,
    /// What went wrong, for a person to read.
    pub message: String,
    /// Details for a program to read.
    pub data: Option<Value>,
}

impl Fault {
    /// The body is not JSON.
    pub const PARSE: i32 = -32700;
    /// The body is JSON, but not a request that can be served.
    pub const INVALID_REQUEST: i32 = -32600;
    /// The method does not exist.
    pub const NO_METHOD: i32 = -32601;
    /// The parameters do not fit the method.
    pub const INVALID_PARAMS: i32 = -32602;
    /// The server failed, or cannot serve now.
    pub const INTERNAL: i32 = -32603;
    /// The client cancelled the request.
    pub const CANCELLED: i32 = -32800;
    /// A header that must repeat part of the body does not.
    pub const HEADER_MISMATCH: i32 = -32020;
    /// The server does not speak the request's revision.
    pub const UNSUPPORTED_VERSION: i32 = -32022;

    /// An error with no data. A long message is cut short.
    pub fn new(status: u16, code: i32, message: impl Into<String>) -> Self {
        let mut message = message.into();
        message.truncate(message.floor_char_boundary(MESSAGE_BYTES));
        Self { status, code, message, data: None }
    }

    /// An error that its HTTP status describes, with the nearest JSON-RPC code.
    pub fn http(status: u16, message: impl Into<String>) -> Self {
        let code = if status >= 500 { Self::INTERNAL } else { Self::INVALID_REQUEST };
        Self::new(status, code, message)
    }

    /// The error for a body of more than [`BODY_BYTES`].
    pub fn too_large() -> Self {
        Self::over(BODY_BYTES)
    }

    /// The error for a body of more than `limit` bytes.
    pub fn over(limit: usize) -> Self {
        Self::http(413, format!("a request has at most {limit} bytes"))
    }

    /// The response to the request with this id.
    pub fn to_json(&self, id: Option<&RawValue>) -> String {
        let error = match &self.data {
            Some(data) => json!({ "code": self.code, "message": self.message, "data": data }),
            None => json!({ "code": self.code, "message": self.message }),
        };
        Self::response(id, &error)
    }

    /// The response to the request with this id, given its `error` member.
    pub fn response(id: Option<&RawValue>, error: &Value) -> String {
        format!(r#"{{"jsonrpc":"2.0","id":{},"error":{error}}}"#, id.map_or("null", RawValue::get))
    }
}
