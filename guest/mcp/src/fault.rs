//! JSON-RPC errors, each with its HTTP status.

use serde_json::value::RawValue;
use serde_json::{Value, json};

#[derive(Debug, PartialEq)]
pub struct Fault {
    pub status: u16,
    pub code: i32,
    pub message: String,
    pub data: Option<Value>,
}

impl Fault {
    pub const PARSE: i32 = -32700;
    pub const INVALID_REQUEST: i32 = -32600;
    pub const NO_METHOD: i32 = -32601;
    pub const INVALID_PARAMS: i32 = -32602;
    pub const INTERNAL: i32 = -32603;
    pub const CANCELLED: i32 = -32800;
    pub const HEADER_MISMATCH: i32 = -32020;
    pub const UNSUPPORTED_VERSION: i32 = -32022;

    pub fn new(status: u16, code: i32, message: impl Into<String>) -> Self {
        let mut message = message.into();
        // A parser's message can quote the input, at any length.
        message.truncate(message.floor_char_boundary(1000));
        Self { status, code, message, data: None }
    }

    /// A request that HTTP alone refuses.
    pub fn http(status: u16, message: impl Into<String>) -> Self {
        Self::new(
            status,
            if status >= 500 { Self::INTERNAL } else { Self::INVALID_REQUEST },
            message,
        )
    }

    pub fn too_large() -> Self {
        Self::http(413, format!("a request has at most {} bytes", crate::BODY_BYTES))
    }

    /// The response to the request with this id.
    pub fn to_json(&self, id: Option<&RawValue>) -> String {
        let mut error = json!({ "code": self.code, "message": self.message });
        if let Some(data) = &self.data {
            error["data"] = data.clone();
        }
        Self::response(id, &error)
    }

    pub fn response(id: Option<&RawValue>, error: &Value) -> String {
        format!(r#"{{"jsonrpc":"2.0","id":{},"error":{error}}}"#, id.map_or("null", RawValue::get))
    }
}
