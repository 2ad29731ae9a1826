//! `connect`: the VM as a local MCP server.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf, absolute};
use std::time::Duration;

use anchorite_client::Agent;
use anchorite_client::proxy::{HttpProxy, serve_stdio};
use anchorite_client::receipts::ReceiptFile;
use anchorite_project::files::with_help;
use anyhow::{Context as _, Result};
use clap::ValueEnum as _;
use serde_json::{Value, json};

use crate::output::{Output, note};
use crate::target::{AsAgent, warn};

/// How long a request waits for a VM that is restarting. MCP clients give up after about a minute.
const PATIENCE: Duration = Duration::from_secs(45);

#[derive(clap::Args)]
pub struct Connect {
    /// Serve HTTP on this loopback address or port (0 takes any), in place of standard input and output
    #[arg(long, value_name = "ADDR", value_parser = address)]
    listen: Option<SocketAddr>,
    /// Add each call's receipt to this file [default: NAME.receipts.jsonl, beside the cell's file]
    #[arg(long, value_name = "FILE")]
    receipts: Option<PathBuf>,
    /// Only print what to put in this MCP client's configuration, or in each one's
    #[arg(long, value_name = "CLIENT", conflicts_with = "listen")]
    print_config: Option<Option<Client>>,
    #[command(flatten)]
    agent: AsAgent,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Client {
    ClaudeDesktop,
    ClaudeCode,
    Cursor,
    Vscode,
}

impl Connect {
    pub async fn run(self, output: Output) -> Result<()> {
        let (cell, path) = self.agent.find().await?;
        if let Some(client) = self.print_config {
            return self.print(output, client, &path);
        }
        warn(&cell.endpoint.pins);
        let agent = Agent::connect(cell.endpoint, cell.key).await?;
        let receipts =
            self.receipts.clone().unwrap_or_else(|| path.with_extension("receipts.jsonl"));
        let file = ReceiptFile::open(&receipts)
            .map_err(|error| with_help(error, "name another file with --receipts"))
            .with_context(|| format!("cannot keep receipts in {}", receipts.display()))?;
        let receipts = receipts.display().to_string();
        let agent = agent.waiting(PATIENCE).keeping(file);

        let Some(address) = self.listen else { return Ok(serve_stdio(agent).await?) };
        let proxy = HttpProxy::bind(agent, address).await?;
        let fields = json!({
            "url": proxy.url(), "openai_url": proxy.openai_url(), "anthropic_url": proxy.anthropic_url(),
            "receipts": receipts,
        });
        output.report(fields, proxy.url())?;
        if !output.json {
            note(format_args!(
                "The base URL is {} for an OpenAI client, and {} for an Anthropic one. Any API key will do",
                proxy.openai_url(),
                proxy.anthropic_url()
            ));
        }
        match proxy.serve().await {}
    }

    /// Clients start servers from any folder and with a bare `PATH`, so every path is absolute.
    fn print(&self, output: Output, client: Option<Client>, cell: &Path) -> Result<()> {
        let text = |path: &Path| {
            let text = absolute(path)?.into_os_string().into_string().ok();
            text.with_context(|| format!("{} is not UTF-8, so JSON cannot name it", path.display()))
        };
        let (url, pins) = self.agent.overrides();
        let mut arguments = vec!["connect".to_owned()];
        for (option, path) in
            [("--cell", Some(cell)), ("--pins", pins), ("--receipts", self.receipts.as_deref())]
        {
            arguments.extend(
                path.map(text).transpose()?.into_iter().flat_map(|path| [option.into(), path]),
            );
        }
        arguments.extend(url.into_iter().flat_map(|url| ["--url".into(), url.into()]));
        let program = std::env::current_exe()?;
        if program.iter().any(|folder| folder == "_npx" || folder == "archive-v0") {
            note(
                "warning: this entry names a program in the cache of npx or uvx, which they may clear\n  \
                 help: install it with `npm install --global` or `uv tool install`, and run this again",
            );
        }
        let server = json!({ "command": text(&program)?, "args": arguments });

        if let Some(client) = client {
            let entry = client.entry(server);
            return output.report(entry.clone(), format_args!("{entry:#}"));
        }
        let (mut fields, mut parts) = (json!({}), Vec::new());
        for client in Client::value_variants() {
            let (name, entry) =
                (client.to_possible_value().unwrap_or_default(), client.entry(server.clone()));
            parts.push(format!("{}:\n{entry:#}", client.place()));
            fields[name.get_name()] = entry;
        }
        output.report(fields, parts.join("\n\n"))
    }
}

impl Client {
    fn place(self) -> &'static str {
        match self {
            Self::ClaudeDesktop => "Claude Desktop, in claude_desktop_config.json",
            Self::ClaudeCode => "Claude Code, in .mcp.json",
            Self::Cursor => "Cursor, in .cursor/mcp.json",
            Self::Vscode => "VS Code, in .vscode/mcp.json",
        }
    }

    fn entry(self, mut server: Value) -> Value {
        if !matches!(self, Self::ClaudeDesktop) {
            server["type"] = "stdio".into();
        }
        let servers = if matches!(self, Self::Vscode) { "servers" } else { "mcpServers" };
        json!({ servers: { "anchorite": server } })
    }
}

pub(super) fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let port = text.trim_start_matches("localhost").trim_start_matches(':').parse();
    port.map(|port| (Ipv4Addr::LOCALHOST, port).into())
        .or_else(|_| text.parse())
        .map_err(|_| "expected a port, or 127.0.0.1:PORT")
}
