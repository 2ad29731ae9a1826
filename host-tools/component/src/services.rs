//! The imports that a component can have: each one's handler in the shim, and the effects it needs.

use std::cmp::Reverse;

use anchorite_engine::Context;
use anchorite_wire::effect::Op;
use serde_json::{Value, json};

use crate::error::Error;
use crate::outline::{FunctionPath, Outline};
use crate::plan::Plan;
use crate::scope::CoreItem;
use crate::types::{Form, Reader, Side, Signature};

/// One of [`Plan::lowered`], with what serves it.
pub(crate) struct Import<'a> {
    pub path: FunctionPath<'a>,
    pub signature: Signature,
    pub reallocator: Option<CoreItem<'a>>,
    pub service: Service,
}

pub(crate) struct Service {
    /// A function that the shim exports.
    pub handler: &'static str,
    /// JSON for the handler, or nothing.
    pub setting: String,
    pub needs: &'static [Op],
}

/// Finds a service for each import that the component can call, or names all that have none.
pub(crate) fn bind<'a>(
    plan: &Plan<'a>,
    outline: &Outline,
    context: &Context,
    is_command: bool,
) -> Result<Vec<Import<'a>>, Error> {
    let reader = Reader::new(outline, Side::Import);
    let mut imports = Vec::new();
    let mut unserved = Vec::new();
    for lowered in &plan.lowered {
        let ty = outline.imported_function(lowered.path);
        let signature = ty.and_then(|ty| reader.signature(ty).ok());
        let service = signature.as_ref().and_then(|it| find(lowered.path, it, context, is_command));
        match signature.zip(service) {
            Some((signature, service)) => {
                if service.handler.starts_with("config_") && config_collection(context).is_none() {
                    return Err(Error::ConfigCollection);
                }
                let reallocator = lowered.reallocator.clone();
                imports.push(Import { path: lowered.path, signature, reallocator, service });
            }
            None => unserved.push(lowered.path.to_string()),
        }
    }
    if unserved.is_empty() { Ok(imports) } else { Err(Error::Unserved(unserved)) }
}

fn find(
    path: FunctionPath,
    signature: &Signature,
    context: &Context,
    is_command: bool,
) -> Option<Service> {
    let (interface, version) = path.interface_and_version();
    let (package, interface) = interface.split_once('/')?;
    // `[method]fields.get` becomes `fields.get`, and `[constructor]fields` becomes `fields`.
    let function = path.function.rsplit(']').next()?;
    let is_series = |series| {
        version.strip_prefix(series).is_some_and(|it| it.starts_with('.') || it.is_empty())
    };
    match package {
        "anchorite:tool" if is_series("1") => anchorite(interface, function),
        "wasi:logging" if function == "log" => Some(handler("log_message")),
        _ if !is_series("0.2") => None,
        "wasi:cli" => cli(function, is_command),
        "wasi:io" => io(function),
        "wasi:clocks" | "wasi:random" => clocks_and_random(interface, function),
        "wasi:filesystem" | "wasi:sockets" => files_and_sockets(function),
        "wasi:http" => http(function, context),
        "wasi:keyvalue" => keyvalue(function, version, signature, context),
        "wasi:config" => config(function, context),
        _ => None,
    }
}

fn cli(function: &str, is_command: bool) -> Option<Service> {
    Some(match function {
        "get-environment" => handler("cli_environment"),
        "get-arguments" => constant(json!(["tool"])),
        "initial-cwd" | "get-terminal-stdin" | "get-terminal-stdout" | "get-terminal-stderr" => {
            constant(Value::Null)
        }
        "exit" | "exit-with-code" => handler("cli_exit").with(is_command),
        "get-stdin" if is_command => handler("standard_input"),
        "get-stdin" => create(json!({})),
        "get-stdout" if is_command => create(json!({ "fd": 1 })),
        "get-stdout" | "get-stderr" => create(json!({ "fd": 2 })),
        _ => return None,
    })
}

fn io(function: &str) -> Option<Service> {
    // Nothing takes time, so a blocking function does what its twin does.
    let function = function.replace("blocking-", "").replace("-and-flush", "");
    Some(match &*function {
        "poll" => handler("poll_any"),
        "pollable.ready" => handler("poll_ready"),
        "pollable.block" => handler("poll_block"),
        "error.to-debug-string" => never(),
        "input-stream.read" => handler("stream_read"),
        "input-stream.skip" => handler("stream_skip"),
        "input-stream.subscribe" | "output-stream.subscribe" => create(json!({})),
        "output-stream.check-write" => constant(json!({ "ok": 1 << 20 })),
        "output-stream.write" => handler("stream_write"),
        "output-stream.write-zeroes" => handler("stream_write_zeroes"),
        "output-stream.flush" => constant(json!("ok")),
        "output-stream.splice" => handler("stream_splice"),
        _ => return None,
    })
}

fn clocks_and_random(interface: &str, function: &str) -> Option<Service> {
    Some(match (interface, function) {
        ("monotonic-clock", "now") => handler("monotonic_now"),
        ("monotonic-clock", "resolution") => constant(json!(1)),
        ("monotonic-clock", "subscribe-instant") => handler("subscribe_instant"),
        ("monotonic-clock", "subscribe-duration") => handler("subscribe_duration"),
        ("wall-clock", "now") => handler("wall_now"),
        ("wall-clock", "resolution") => constant(json!({ "seconds": 0, "nanoseconds": 1 })),
        ("timezone", "utc-offset") => constant(json!(0)),
        ("timezone", "display") => {
            constant(json!({ "utc-offset": 0, "name": "UTC", "in-daylight-saving-time": false }))
        }
        (_, "get-random-bytes" | "get-insecure-random-bytes") => handler("random_bytes"),
        (_, "get-random-u64" | "get-insecure-random-u64") => handler("random_u64"),
        (_, "insecure-seed") => handler("random_seed"),
        _ => return None,
    })
}

/// No folder is open and no socket can be made, so nothing has a resource to call a method on.
fn files_and_sockets(function: &str) -> Option<Service> {
    Some(match function {
        "get-directories" => constant(json!([])),
        "filesystem-error-code" | "network-error-code" => constant(Value::Null),
        "instance-network" => create(json!({})),
        "create-tcp-socket" | "create-udp-socket" | "resolve-addresses" => {
            constant(json!({ "err": "access-denied" }))
        }
        method if method.contains('.') => never(),
        _ => return None,
    })
}

fn http(function: &str, context: &Context) -> Option<Service> {
    Some(match function.split_once('.').unwrap_or((function, "")) {
        ("handle", "") => handler("http_handle").with(routes(context)).needing(&[Op::Fetch]),
        ("http-error-code", "") => constant(Value::Null),
        ("fields", "") => create(json!([])),
        ("fields", "from-list") => handler("fields_from_list"),
        ("fields", "get") => handler("fields_get"),
        ("fields", "has") => handler("fields_has"),
        ("fields", "set" | "delete") => handler("fields_set"),
        ("fields", "append") => handler("fields_append"),
        ("fields", "entries") => handler("fields_entries"),
        ("fields", "clone") => handler("fields_clone"),
        ("outgoing-request" | "outgoing-response", "") => handler("request_create"),
        ("outgoing-request" | "outgoing-response", "body") => handler("request_body"),
        ("request-options", "") => create(json!({})),
        ("outgoing-body", "write") | ("incoming-response", "consume") => handler("itself"),
        ("outgoing-body", "finish") => handler("body_finish"),
        ("future-incoming-response", "subscribe") => handler("subscribe_request"),
        ("future-incoming-response", "get") => handler("future_response"),
        ("incoming-body", "stream") => handler("itself"),
        ("incoming-body", "finish") | ("future-trailers", "subscribe") => create(json!({})),
        ("future-trailers", "get") => constant(json!({ "ok": { "ok": null } })),
        ("outgoing-response", "status-code") => constant(json!(200)),
        (
            "outgoing-request" | "outgoing-response" | "request-options" | "incoming-response",
            name,
        ) => match name.strip_prefix("set-") {
            Some(name) => handler("set").with(name),
            None => handler("get").with(name),
        },
        ("incoming-request" | "response-outparam", _) => never(),
        _ => return None,
    })
}

/// Each path that a destination allows: the tool's own destinations first, and then the longest.
fn routes(context: &Context) -> Vec<Value> {
    let mut routes = Vec::new();
    for destination in &context.destinations {
        routes.extend(destination.paths.iter().map(|it| (it.trim_end_matches('/'), destination)));
    }
    routes.sort_by_key(|(path, destination)| {
        (!context.allowed.contains(&destination.name), Reverse(path.len()), &destination.name)
    });
    let routes = routes.into_iter().map(|(path, it)| {
        json!({
            "name": it.name, "origin": it.url, "path": path, "methods": it.methods,
            "secret-header": it.secret_header,
        })
    });
    routes.collect()
}

fn keyvalue(
    function: &str,
    version: &str,
    signature: &Signature,
    context: &Context,
) -> Option<Service> {
    Some(match function {
        "open" => handler("bucket_open").with(only_collection(context)),
        "bucket.get" => handler("bucket_get").needing(&[Op::Get]),
        "bucket.exists" => handler("bucket_exists").needing(&[Op::Get]),
        "bucket.set" => handler("bucket_set").needing(&[Op::Put]),
        "bucket.delete" => handler("bucket_delete").needing(&[Op::Delete]),
        // The first draft's cursor is a number.
        "bucket.list-keys" => {
            handler("bucket_list").with(version == "0.2.0-draft").needing(&[Op::List])
        }
        "get-many" => handler("bucket_get_many").with(lists_pairs(signature)).needing(&[Op::Get]),
        "set-many" => handler("bucket_set_many").needing(&[Op::Put]),
        "delete-many" => handler("bucket_delete_many").needing(&[Op::Delete]),
        "increment" => handler("bucket_increment").needing(&[Op::Get, Op::Put]),
        "cas.new" => handler("swap_create").needing(&[Op::Get]),
        "cas.current" => handler("swap_current"),
        "swap" => handler("swap_finish").needing(&[Op::Get, Op::Put]),
        _ => return None,
    })
}

/// Whether `get-many` gives pairs with optional values, as in Spin, and not optional pairs. Both go
/// by the version `0.2.0-draft2`.
fn lists_pairs(signature: &Signature) -> bool {
    let item = signature.result.as_ref().and_then(|result| result.parts().next()?.parts().next());
    item.is_some_and(|item| item.form == Form::Tuple)
}

fn config(function: &str, context: &Context) -> Option<Service> {
    let service = match function {
        "get" => handler("config_get").needing(&[Op::Get]),
        "get-all" => handler("config_get_all").needing(&[Op::Scan]),
        _ => return None,
    };
    Some(service.with(config_collection(context)))
}

/// With no collection allowed, the answer is left to the check of the manifest, which says more.
fn config_collection(context: &Context) -> Option<&str> {
    let collections = &context.collections;
    let is_usual = collections.is_empty() || collections.iter().any(|name| name == "config");
    if is_usual { Some("config") } else { only_collection(context) }
}

fn only_collection(context: &Context) -> Option<&str> {
    match &context.collections[..] {
        [only] if !only.contains('*') => Some(only),
        _ => None,
    }
}

/// The package in `host-tools/sdk/wit`.
fn anchorite(interface: &str, function: &str) -> Option<Service> {
    let (name, needs): (_, &'static [Op]) = match (interface, function) {
        ("read", "get") => ("effect_get", &[Op::Get]),
        ("read", "keys") => ("effect_list", &[Op::List]),
        ("read", "scan") => ("effect_scan", &[Op::Scan]),
        ("write", "put") => ("effect_put", &[Op::Put]),
        ("write", "delete") => ("effect_delete", &[Op::Delete]),
        ("irreversible", "overwrite") => ("effect_overwrite", &[Op::Overwrite]),
        ("irreversible", "erase") => ("effect_erase", &[Op::Erase]),
        ("irreversible", "release") => ("effect_release", &[Op::Release]),
        ("net", "fetch") => ("effect_fetch", &[Op::Fetch]),
        ("invoke", "invoke") => ("effect_invoke", &[Op::Invoke]),
        ("spawn", "spawn") => ("effect_spawn", &[Op::Spawn]),
        ("publish", "publish") => ("effect_publish", &[Op::Publish]),
        ("pay", "pay") => ("effect_pay", &[Op::Pay]),
        ("collections", "create") => ("effect_create", &[Op::Create]),
        ("collections", "drop") => ("effect_drop", &[Op::Drop]),
        _ => return None,
    };
    Some(handler(name).needing(needs))
}

fn handler(handler: &'static str) -> Service {
    Service { handler, setting: String::new(), needs: &[] }
}

fn constant(result: Value) -> Service {
    handler("constant").with(result)
}

/// Returns a new resource with this state.
fn create(state: Value) -> Service {
    handler("create").with(state)
}

/// For a method of a resource that no import ever returns.
fn never() -> Service {
    handler("never")
}

impl Service {
    fn with(self, setting: impl Into<Value>) -> Self {
        Self { setting: setting.into().to_string(), ..self }
    }

    fn needing(self, needs: &'static [Op]) -> Self {
        Self { needs, ..self }
    }
}
