//! `front`: a stdio MCP server as an upstream, with its certificate and token made for it.

mod identity;
mod naming;
mod upstream_table;

use std::env;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Duration;

use anchorite_front::{Error, Limits, Program, Sessions};
use anchorite_project::endpoint;
use anchorite_wire::name::check_name;
use anchorite_wire::text::quoted;
use anyhow::{Context as _, Result, bail, ensure};
use serde_json::json;

use self::identity::Identity;
use self::upstream_table::UpstreamTable;
use super::launch::serving::until_signal;
use crate::output::{Failure, Output, Status, note};

#[derive(clap::Args)]
pub struct Front {
    /// As in [upstreams.NAME]. Each name has its own certificate, token and port [default: from the command]
    #[arg(long)]
    name: Option<String>,
    /// Set the server up in this project, with this label for what it accepts and returns, and pin its tools
    #[arg(long)]
    label: Option<String>,
    /// In a new table, the tools whose calls go ahead. The others wait for an approver
    #[arg(long, value_name = "TOOL,...", value_delimiter = ',')]
    allow: Vec<String>,
    /// Give the server this variable, with this value or with the one that it has here
    #[arg(long = "env", value_name = "NAME[=VALUE]")]
    variables: Vec<String>,
    /// The port to serve on [default: the one used last, and the first time a free one]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    port: Option<u16>,
    /// The address to serve on
    #[arg(long, default_value_t = Ipv4Addr::LOCALHOST.into(), value_name = "IP")]
    bind: IpAddr,
    /// The name or IPv4 address by which the VM's host reaches this machine [default: that of --bind]
    #[arg(long)]
    host: Option<String>,
    /// The most processes of the server at once. Each cell has its own
    #[arg(long, default_value_t = 16, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1024))]
    processes: u32,
    /// How long an unused session keeps its process and its folder
    #[arg(long, default_value = "1h", value_name = "TIME", value_parser = humantime::parse_duration)]
    idle: Duration,
    /// Run one process for all cells, which then share whatever it remembers
    #[arg(long, conflicts_with_all = ["processes", "idle"])]
    shared: bool,
    /// The server's command. {session} in it or in a value of --env is a folder that only one cell has
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

impl Front {
    pub async fn run(self, output: Output) -> Result<()> {
        let name = self.name.clone().or_else(|| naming::from_command(&self.command));
        let name = name.context("the command suggests no name\n  help: give --name")?;
        check_name("upstream", &name)?;
        ensure!(self.idle >= Duration::from_secs(1), "--idle is at least 1s");
        let variables =
            self.variables.iter().map(|given| variable(given)).collect::<Result<_>>()?;
        let program = Program { command: self.command.clone(), variables };
        let limits = Limits { processes: self.processes, idle: self.idle, is_shared: self.shared };
        let sessions = Sessions::new(program, limits, |line| note(line))?;
        let result = until_signal(self.serve(&name, sessions.clone(), output)).await;
        sessions.end_all().await;
        result
    }

    async fn serve(&self, name: &str, sessions: Arc<Sessions>, output: Output) -> Result<()> {
        let host = self.host()?;
        if self.label.is_some() {
            anchorite_project::Project::here()?;
        }
        let tools = sessions.tool_names().await.map_err(|error| self.explain(&error))?;
        if let Some(unknown) = self.allow.iter().find(|tool| !tools.contains(*tool)) {
            let all = Vec::from_iter(tools.iter().map(|tool| quoted(tool))).join(", ");
            bail!("--allow names {}, and the server's tools are {all}", quoted(unknown));
        }
        let identity = Identity::open(name, &host)?;
        let listener = identity.listen(self.bind, self.port).await?;
        let url =
            format!("https://{host}:{}{}", listener.local_addr()?.port(), anchorite_front::PATH);
        let serving = anchorite_front::serve(
            listener,
            identity.tls.clone(),
            identity.token.clone(),
            sessions,
        );

        let label = self.label.as_deref();
        let table = UpstreamTable {
            name,
            url: &url,
            label,
            tools: &tools,
            allowed: &self.allow,
            identity: &identity,
        };
        let announce = async {
            let standing = table.set_up().await?;
            let whole =
                |path| std::path::absolute(path).map(|it| it.to_string_lossy().into_owned());
            let fields = json!({
                "name": name,
                "url": url,
                "ca": whole(identity.certificate_file())?,
                "secret_file": whole(identity.token_file())?,
                "tools": tools,
                "table": table.text(),
                "in_project": standing.is_in_project(),
            });
            let advice = table.advice(standing);
            output
                .report(fields, format!("Serving {name} at {url}. Ctrl-C stops it.\n{advice}"))?;
            std::future::pending().await
        };
        tokio::select! {
            never = serving => match never {},
            failed = announce => failed,
        }
    }

    /// The host of the URL, as a project would read it.
    fn host(&self) -> Result<String> {
        let host = match (&self.host, self.bind) {
            (Some(host), _) => host.clone(),
            (None, IpAddr::V4(address)) if !address.is_unspecified() => address.to_string(),
            (None, address) => bail!("a project's url cannot name {address}\n  help: give --host"),
        };
        match endpoint::read("".as_ref(), &format!("https://{host}:1"), None) {
            Ok((endpoint, _)) if endpoint.port == 1 => Ok(endpoint.host),
            _ => bail!("--host is a DNS name or an IPv4 address, and {} is neither", quoted(&host)),
        }
    }

    fn explain(&self, error: &Error) -> Failure {
        let program = quoted(&self.command[0].to_string_lossy());
        let (status, help) = match error {
            Error::Start(cause)
                if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied) =>
            {
                (
                    Status::BadInput,
                    "after --, give a program and then each argument as a word of its own",
                )
            }
            _ => (
                Status::Unreachable,
                "it must speak MCP on its standard input and output. It gets few of this shell's \
                 variables, so name any that it needs with --env",
            ),
        };
        Failure::new(status, format!("{program}: {error}\n  help: {help}"))
    }
}

/// Reads one `--env`.
fn variable(given: &str) -> Result<(OsString, OsString)> {
    let (name, value) = match given.split_once('=') {
        Some((name, value)) => (name, Some(value.into())),
        None => (given, env::var_os(given)),
    };
    ensure!(!name.is_empty(), "--env takes NAME or NAME=VALUE");
    let unset =
        || format!("--env names {}, which is not set\n  help: export it first", quoted(name));
    Ok((name.into(), value.with_context(unset)?))
}
