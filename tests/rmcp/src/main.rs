//! Lists tools and makes the calls on standard input with the official client, and prints what it saw.
//!
//! Usage: `rmcp-client MODE URL`, or `rmcp-client MODE COMMAND ARGUMENT...`

use std::error::Error;

use rmcp::model::{CallToolRequestParams, ProtocolVersion};
use rmcp::service::{ClientLifecycleMode, ClientServiceExt as _};
use rmcp::transport::{StreamableHttpClientTransport, TokioChildProcess};
use serde_json::json;
use tokio::process::Command;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let [mode, server, arguments @ ..] = &Vec::from_iter(std::env::args().skip(1))[..] else {
        return Err("expected a mode, and a URL or a command".into());
    };
    let calls: Vec<CallToolRequestParams> = serde_json::from_reader(std::io::stdin().lock())?;
    let lifecycle = match mode.as_str() {
        "legacy" => ClientLifecycleMode::Initialize,
        _ => ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::LATEST] },
    };
    let client = if arguments.is_empty() {
        let transport = StreamableHttpClientTransport::from_uri(server.as_str());
        ().serve_with_lifecycle(transport, lifecycle).await?
    } else {
        let mut command = Command::new(server);
        command.args(arguments);
        ().serve_with_lifecycle(TokioChildProcess::new(command)?, lifecycle).await?
    };
    let tools = Vec::from_iter(client.list_all_tools().await?.into_iter().map(|tool| tool.name));
    let mut results = Vec::new();
    for call in calls {
        results.push(client.call_tool(call).await?);
    }
    let revision = client.peer_info().map(|server| server.protocol_version.clone());
    println!("{}", json!({ "revision": revision, "tools": tools, "results": results }));
    client.cancel().await?;
    Ok(())
}
