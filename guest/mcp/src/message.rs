//! Reads the JSON-RPC requests in an HTTP body.

use std::borrow::Cow;
use std::fmt::Display;

use anchorite_wire::fixed::Id;
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::fault::Fault;
use crate::json::object;

/// The key in `_meta` for the handle of a pending call.
pub const HANDLE_KEY: &str = "anchorite/handle";
/// The header with that handle, on the response to a call that has begun to wait.
pub const HANDLE_HEADER: &str = "anchorite-handle";

/// The most requests in a batch.
const BATCH: usize = 32;
/// The longest id, token or name.
const ID_BYTES: usize = 256;

/// An HTTP body, split into the texts of its requests.
pub enum RpcBody<'a> {
    /// A body that is not an array.
    One(&'a str),
    /// The elements of an array.
    Batch(Vec<&'a RawValue>),
}

/// A request, or a notification.
pub struct RpcRequest<'a> {
    /// A notification has none.
    pub id: Option<&'a RawValue>,
    /// The name of the method, such as `tools/call`.
    pub method: Cow<'a, str>,
    /// Its parameters, which are all absent if the request has none.
    pub params: Params<'a>,
}

/// A text that is not a valid request.
#[derive(Debug)]
pub struct BadRequest<'a> {
    /// The request's id, if that much could be read.
    pub id: Option<&'a RawValue>,
    /// The error to answer with.
    pub fault: Fault,
}

/// The parameters of every method that the gateway has.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Params<'a> {
    #[serde(borrow)]
    name: Option<BorrowedText<'a>>,
    #[serde(borrow)]
    arguments: Option<&'a RawValue>,
    /// The revision that `initialize` asks for.
    pub protocol_version: Option<String>,
    /// The request that `notifications/cancelled` cancels.
    #[serde(borrow)]
    pub request_id: Option<&'a RawValue>,
    /// The `_meta` member, which any method may have.
    #[serde(borrow, rename = "_meta", deserialize_with = "meta_or_default")]
    pub meta: Meta<'a>,
}

/// The members of `_meta` that the gateway reads.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Meta<'a> {
    #[serde(borrow, rename = "io.modelcontextprotocol/protocolVersion")]
    revision: Option<BorrowedText<'a>>,
    /// The client's capabilities. A stateless request must list them, but the gateway uses none.
    #[serde(rename = "io.modelcontextprotocol/clientCapabilities")]
    pub capabilities: Option<IgnoredAny>,
    /// The name under which the client wants to be told of the request's progress.
    #[serde(borrow, rename = "progressToken")]
    pub progress_token: Option<&'a RawValue>,
    /// The key by which a repeated call is recognised.
    #[serde(rename = "anchorite/idempotencyKey")]
    pub idempotency_key: Option<String>,
    /// Whether the client waits for the call's end, and is never told that it is pending.
    #[serde(borrow, rename = "anchorite/wait")]
    pub waits: Option<&'a RawValue>,
    /// The pending call that this request repeats.
    #[serde(rename = "anchorite/handle")]
    pub handle: Option<Id>,
}

impl<'a> RpcBody<'a> {
    /// Splits a body. The requests themselves are checked by [`RpcRequest::parse`].
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Fault> {
        let text = str::from_utf8(bytes).map_err(not_json)?;
        let text = text.trim_start_matches('\u{feff}').trim_ascii();
        if !text.starts_with('[') {
            return Ok(Self::One(text));
        }
        match serde_json::from_str::<heapless::Vec<&RawValue, BATCH>>(text) {
            Err(error) if !error.is_data() => Err(not_json(error)),
            Ok(batch) if !batch.is_empty() => Ok(Self::Batch(batch.to_vec())),
            _ => Err(invalid(format!("a batch has 1 to {BATCH} messages"))),
        }
    }
}

impl<'a> RpcRequest<'a> {
    /// Reads one request, and checks the lengths of all that a reply or a record could repeat.
    pub fn parse(text: &'a str) -> Result<Self, BadRequest<'a>> {
        let envelope = Envelope::parse(text).map_err(|fault| BadRequest { id: None, fault })?;
        let id = envelope.id;
        Self::from_envelope(envelope).map_err(|fault| BadRequest { id, fault })
    }

    fn from_envelope(envelope: Envelope<'a>) -> Result<Self, Fault> {
        let is_json_rpc = envelope.jsonrpc.is_some_and(|BorrowedText(version)| version == "2.0");
        let Some(BorrowedText(method)) = envelope.method.filter(|_| is_json_rpc) else {
            return Err(invalid("a request has \"jsonrpc\": \"2.0\" and a \"method\""));
        };
        let params: Params = match envelope.params {
            Some(params) => object(params.get()).map_err(bad_params)?,
            None => Params::default(),
        };
        if !params.meta.progress_token.is_none_or(is_id) {
            return Err(bad_params(format_args!(
                "a progress token is a string or a number of at most {ID_BYTES} bytes"
            )));
        }
        let words = [
            Some(&*method),
            params.name(),
            params.protocol_version.as_deref(),
            params.meta.revision(),
            params.meta.idempotency_key.as_deref(),
        ];
        if words.into_iter().flatten().any(|word| word.len() > ID_BYTES) {
            return Err(bad_params(format_args!(
                "a method, name, revision or idempotency key has at most {ID_BYTES} bytes"
            )));
        }
        Ok(Self { id: envelope.id, method, params })
    }
}

impl Params<'_> {
    /// The name of the tool to call.
    pub fn name(&self) -> Option<&str> {
        self.name.as_ref().map(|BorrowedText(name)| &**name)
    }

    /// The JSON text that the tool gets, and that its receipt covers.
    pub fn arguments(&self) -> &str {
        self.arguments.map_or("{}", RawValue::get)
    }
}

impl Meta<'_> {
    /// The revision that a stateless request names.
    pub fn revision(&self) -> Option<&str> {
        self.revision.as_ref().map(|BorrowedText(revision)| &**revision)
    }
}

/// The members that JSON-RPC itself defines.
#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(borrow)]
    jsonrpc: Option<BorrowedText<'a>>,
    /// An id of `null` is kept, so that it is refused and not taken for a notification.
    #[serde(borrow, default, deserialize_with = "even_if_null")]
    id: Option<&'a RawValue>,
    #[serde(borrow)]
    method: Option<BorrowedText<'a>>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
}

/// A string that is copied only if it has escapes. Serde does not borrow a `Cow` inside an `Option`.
#[derive(Deserialize)]
struct BorrowedText<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'a> Envelope<'a> {
    fn parse(text: &'a str) -> Result<Self, Fault> {
        let envelope: Self =
            object(text).map_err(|error| match serde_json::from_str::<IgnoredAny>(text) {
                Err(error) => not_json(error),
                Ok(_) => invalid(format!("this is not a JSON-RPC message: {error}")),
            })?;
        if !envelope.id.is_none_or(is_id) {
            let message = format!("an id is a string or a number of at most {ID_BYTES} bytes");
            return Err(invalid(message));
        }
        Ok(envelope)
    }
}

fn even_if_null<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<&'de RawValue>, D::Error> {
    Deserialize::deserialize(deserializer).map(Some)
}

/// Goes through [`object`], so that a long string in the place of `_meta` is not quoted in the error.
fn meta_or_default<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Meta<'de>, D::Error> {
    match Option::<&RawValue>::deserialize(deserializer)? {
        Some(meta) => object(meta.get()).map_err(serde::de::Error::custom),
        None => Ok(Meta::default()),
    }
}

fn is_id(id: &RawValue) -> bool {
    id.get().len() <= ID_BYTES
        && id.get().starts_with(|c: char| c == '"' || c == '-' || c.is_ascii_digit())
}

fn not_json(error: impl Display) -> Fault {
    Fault::new(400, Fault::PARSE, format!("the body is not JSON: {error}"))
}

fn invalid(message: impl Into<String>) -> Fault {
    Fault::new(400, Fault::INVALID_REQUEST, message)
}

fn bad_params(problem: impl Display) -> Fault {
    Fault::new(400, Fault::INVALID_PARAMS, format!("bad params: {problem}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn code(text: &str) -> (Option<String>, i32) {
        let BadRequest { id, fault } = RpcRequest::parse(text).err().unwrap();
        (id.map(|id| id.get().into()), fault.code)
    }

    #[test]
    fn each_kind_of_bad_message_gets_its_own_code() {
        assert_eq!(code("{\"jsonrpc\":"), (None, Fault::PARSE));
        assert_eq!(code("{\"method\":1, oops"), (None, Fault::PARSE));
        assert_eq!(code(""), (None, Fault::PARSE));
        assert_eq!(code("7"), (None, Fault::INVALID_REQUEST));
        assert_eq!(code(r#"["2.0",1,"ping"]"#), (None, Fault::INVALID_REQUEST));
        assert_eq!(
            code(r#"{"jsonrpc":"2.0","id":null,"method":"ping"}"#),
            (None, Fault::INVALID_REQUEST)
        );
        assert_eq!(
            code(r#"{"jsonrpc":"1.0","id":1,"method":"ping"}"#),
            (Some("1".into()), Fault::INVALID_REQUEST)
        );
        let twice =
            r#"{"jsonrpc":"2.0","id":"a","method":"tools/call","params":{"name":"x","name":"y"}}"#;
        assert_eq!(code(twice), (Some("\"a\"".into()), Fault::INVALID_PARAMS));
    }

    #[test]
    fn arguments_stay_as_they_were_sent_at_any_depth() {
        let arguments = format!(
            "{{\"n\": 18446744073709551616, \"deep\":{}{}}}",
            "[".repeat(100_000),
            "]".repeat(100_000)
        );
        let text = format!(
            r#"{{"jsonrpc":"2.0","id":1,"method":"tools\/call","params":{{"_meta":null,"arguments":{arguments}}}}}"#
        );
        let message = RpcRequest::parse(&text).ok().unwrap();
        assert_eq!((&*message.method, message.params.arguments()), ("tools/call", &*arguments));
    }

    #[test]
    fn a_batch_has_a_limit() {
        let batch =
            |count| RpcBody::parse(format!("[{}]", vec!["1"; count].join(",")).as_bytes()).is_ok();
        assert_eq!([0, 1, BATCH, BATCH + 1].map(batch), [false, true, true, false]);
    }
}
