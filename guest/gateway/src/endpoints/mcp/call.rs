//! `tools/call`: runs the call in the engine, and decides whether its end is a result or an error.

use anchorite_audit::receipt::META_KEY;
use anchorite_audit::record::{End, Rule};
use anchorite_dispatch::engine::{CallEndpoint, CallRequest, Following};
use anchorite_dispatch::rules::RESULT_TOOL;
use anchorite_mcp::{Fault, Lifecycle, Params, is_true};
use serde_json::json;
use serde_json::value::RawValue;

use super::exchange::{AwaitedApproval, Batching, McpAnswer, McpExchange};
use super::result::write_result;
use crate::endpoints::auth::not_opened;
use crate::http::response::unavailable;

/// Returns once the call has ended or is pending, and its record is durable.
pub(crate) async fn call_tool(
    exchange: &McpExchange,
    id: &RawValue,
    params: &Params<'_>,
    lifecycle: Lifecycle,
    batching: Batching,
) -> Result<McpAnswer, Fault> {
    let tool = params
        .name()
        .ok_or_else(|| bad_params(lifecycle, "tools/call needs the \"name\" of a tool"))?;
    let report_approval = |intent| {
        if batching == Batching::Alone && exchange.headers.accepts_events {
            let progress_token = params.meta.progress_token.map(ToOwned::to_owned);
            exchange.approval.replace(Some(AwaitedApproval { intent, progress_token }));
            exchange.first_intent.get_or_init(|| intent);
            exchange.began_to_wait.notify_one();
        }
    };
    let request = CallRequest {
        cell: exchange.cell,
        tool,
        arguments: params.arguments(),
        idempotency_key: params.meta.idempotency_key.as_deref(),
        waiting: &report_approval,
        cancel: &exchange.connection.cancel,
        endpoint: CallEndpoint::Tools,
        following: Following { waits: is_true(params.meta.waits), handle: params.meta.handle },
    };
    exchange.connection.name_call(&exchange.call_name(id));
    let reply = exchange.gateway.dispatcher.call(request).await.map_err(unavailable)?;
    let reply = reply.map_err(not_opened)?;

    match reply.end {
        End::Cancelled => Err(Fault::new(200, Fault::CANCELLED, "the client cancelled the call")),
        // MCP makes an unknown tool an error of the protocol. The same rule also refuses a known tool
        // that names an unknown collection, and that is a result.
        End::Refused(Rule::Unknown) if tool != RESULT_TOOL && !has_tool(exchange, tool) => {
            Err(Fault {
                data: Some(json!({ META_KEY: reply.receipt })),
                ..bad_params(lifecycle, reply.text)
            })
        }
        // Every other refusal is the tool's result, so that the model gets to read it.
        _ => write_result(id, reply, lifecycle)
            .map(McpAnswer::ok)
            .map_err(|error| Fault::http(500, error.to_string())),
    }
}

/// Whether the tool exists for the caller's cell. A cell's list of tools never changes.
fn has_tool(exchange: &McpExchange, tool: &str) -> bool {
    let dispatcher = &exchange.gateway.dispatcher;
    dispatcher.rules.tool_index(tool).is_some()
        && dispatcher.gate().cell(exchange.cell).is_some_and(|cell| cell.allows(tool))
}

fn bad_params(lifecycle: Lifecycle, message: impl Into<String>) -> Fault {
    let status = if lifecycle == Lifecycle::Stateless { 400 } else { 200 };
    Fault::new(status, Fault::INVALID_PARAMS, message)
}
