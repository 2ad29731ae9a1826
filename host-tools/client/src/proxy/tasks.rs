//! MCP's tasks, for a client that declares that extension. The VM knows nothing of them.
//!
//! A pending call becomes a task, and the task's methods become calls of the built-in tool. So each has a
//! receipt, which is checked before its reply is translated.

use std::time::{Duration, UNIX_EPOCH};

use anchorite_audit::receipt::{META_KEY, Receipt};
use anchorite_audit::record::{End, Event, Rule};
use anchorite_mcp::{Fault, HANDLE_KEY, STATELESS_REVISION};
use anchorite_wire::Time;
use anchorite_wire::fixed::Id;
use anchorite_wire::name::RESULT_TOOL;
use bytes::Bytes;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

const EXTENSION: &str = "io.modelcontextprotocol/tasks";
/// The last second that RFC 3339 can spell, in milliseconds.
const LATEST_TIME: Time = 253_402_300_799_000;

/// What is to be made of the VM's reply to one request.
#[derive(Clone, Copy)]
pub enum Translation {
    /// It is passed on as it is.
    None,
    Discover,
    Call,
    Get(TaskId),
    Cancel,
}

/// A task's id holds all that is known of it, so it also serves after this program has restarted.
#[derive(Clone, Copy)]
pub struct TaskId {
    handle: Id,
    created: Time,
}

#[derive(Deserialize)]
struct Request<'a> {
    #[serde(borrow)]
    id: &'a RawValue,
    method: String,
    params: Params,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Params {
    task_id: Option<String>,
    #[serde(rename = "_meta")]
    meta: Value,
}

#[derive(Deserialize)]
struct Response<'a> {
    #[serde(borrow)]
    id: &'a RawValue,
    #[serde(borrow)]
    result: &'a RawValue,
}

impl Translation {
    /// How the request is to be answered. If it is about a task, it is replaced by a call of the built-in tool.
    pub fn of(body: &mut Bytes) -> Self {
        // Most bodies need not be parsed again.
        let mentions_tasks = str::from_utf8(body).is_ok_and(|text| text.contains("/tasks\""));
        let request = mentions_tasks.then(|| serde_json::from_slice(body).ok()).flatten();
        let Some(Request { id, method, params: Params { task_id, meta } }) = request else {
            return Self::None;
        };
        let extensions = &meta["io.modelcontextprotocol/clientCapabilities"]["extensions"];
        if meta["io.modelcontextprotocol/protocolVersion"] != STATELESS_REVISION
            || extensions.get(EXTENSION).is_none()
        {
            return Self::None;
        }
        // The VM refuses an id that is no task's, as it does any unknown handle.
        let task = task_id.as_deref().and_then(TaskId::parse);
        let task = task.unwrap_or(TaskId { handle: Id::default(), created: 0 });
        let (translation, withdraw) = match method.as_str() {
            "server/discover" => return Self::Discover,
            "tools/call" => return Self::Call,
            "tasks/get" => (Self::Get(task), false),
            "tasks/cancel" => (Self::Cancel, true),
            _ => return Self::None,
        };
        let arguments = json!({ "handle": task.handle, "withdraw": withdraw });
        let params = json!({ "name": RESULT_TOOL, "arguments": arguments, "_meta": meta });
        *body = format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"tools/call","params":{params}}}"#)
            .into();
        translation
    }

    /// Whether the request has been replaced by a call of the built-in tool.
    pub fn replaces_request(self) -> bool {
        matches!(self, Self::Get(_) | Self::Cancel)
    }

    /// What the client is to get in place of this message, if anything.
    pub fn reply(self, message: &[u8]) -> Option<Vec<u8>> {
        if matches!(self, Self::None) {
            return None;
        }
        let Response { id, result: text } = serde_json::from_slice(message).ok()?;
        let mut result: Value = serde_json::from_str(text.get()).ok()?;
        let respond = |result: &dyn std::fmt::Display| {
            Some(format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{result}}}"#).into_bytes())
        };
        if matches!(self, Self::Discover) {
            result["capabilities"]["extensions"] = json!({ EXTENSION: {} });
            return respond(&result);
        }
        let record = Receipt::deserialize(&result["_meta"][META_KEY]).ok()?.record;
        let Event::Call { end, .. } = record.event else { return None };
        let handle = Id::deserialize(&result["_meta"][HANDLE_KEY]).ok();
        let now = record.time;
        match (self, handle, end) {
            (Self::Call, Some(handle), End::Pending) => {
                respond(&TaskId { handle, created: now }.describe("task", "working", now))
            }
            (Self::None | Self::Discover | Self::Call, ..) => None,
            (_, None, _) => {
                let why = result["content"][0]["text"].as_str()?;
                Some(Fault::new(400, Fault::INVALID_PARAMS, why).to_json(Some(id)).into_bytes())
            }
            (Self::Cancel, ..) => respond(&json!({ "resultType": "complete" })),
            (Self::Get(task), _, End::Pending) => {
                respond(&task.describe("complete", "working", now))
            }
            (Self::Get(task), _, End::Refused(Rule::Withdrawn)) => {
                let mut task = task.describe("complete", "cancelled", now);
                task["statusMessage"] = result["content"][0]["text"].take();
                respond(&task)
            }
            // The result goes on as the VM spelt it, since its receipt covers that spelling.
            (Self::Get(task), ..) => {
                let task = task.describe("complete", "completed", now).to_string();
                respond(&format_args!(r#"{{"result":{text},{}"#, task.strip_prefix('{')?))
            }
        }
    }
}

impl TaskId {
    fn parse(text: &str) -> Option<Self> {
        let (handle, created) = text.split_once('-')?;
        Some(Self { handle: handle.parse().ok()?, created: created.parse().ok()? })
    }

    fn describe(self, result_type: &str, status: &str, now: Time) -> Value {
        let spell = |time: Time| {
            let time = UNIX_EPOCH + Duration::from_millis(time.min(LATEST_TIME));
            humantime::format_rfc3339_millis(time).to_string()
        };
        json!({
            "resultType": result_type,
            "taskId": format!("{}-{}", self.handle, self.created),
            "status": status,
            "createdAt": spell(self.created),
            "lastUpdatedAt": spell(if status == "working" { self.created } else { now }),
            "ttlMs": null,
            // Each request waits in the VM, so there is no need to wait between them.
            "pollIntervalMs": 100,
        })
    }
}
