//! `upstream`: reviewing and pinning the tools of an MCP server.

use std::any::Any;
use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anchorite_dispatch::admission;
use anchorite_egress::upstream::McpClient;
use anchorite_egress::{Client, Connector};
use anchorite_machine::{Runtime, Stream, Task};
use anchorite_mcp::Drift;
use anchorite_project::{Project, files, pinned};
use anchorite_schema::{SchemaError, SchemaProblem};
use anchorite_wire::fixed::{Id, hash};
use anchorite_wire::policy::{Endpoint, Login, OnChange, Route, Service};
use anchorite_wire::secrets::CREDENTIAL_BYTES;
use anchorite_wire::text::quoted;
use anyhow::{Context as _, Result, bail};
use serde_json::{Value, json};

use crate::output::{Failure, Output, Status};

/// The JSON of each tool that a server lists, by name. It may list one several times.
type Listed = BTreeMap<String, Vec<String>>;

#[derive(clap::Args)]
pub struct Upstream {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Fetch the allowed tools' descriptions and schemas, show them, and pin them in upstreams/NAME.json
    Pin(Server),
    /// Say whether the server's tools are still as pinned, and change nothing
    Check(Server),
}

#[derive(clap::Args)]
struct Server {
    /// As in [upstreams.NAME]
    name: String,
    /// A file with the server's secret, if it wants one to list its tools; - is standard input
    #[arg(long, value_name = "FILE")]
    secret_file: Option<PathBuf>,
}

impl Upstream {
    pub async fn run(self, output: Output) -> Result<()> {
        let (Action::Pin(server) | Action::Check(server)) = &self.action;
        let (project, name) = (Project::here()?, &server.name);
        let mut policy = project.bare_policy()?;
        policy.retain_rules_on(|_| false);
        admission::admit(&policy)?;
        let web_roots = policy.web_roots.clone();
        let route = policy.destinations.get_mut(name).and_then(|it| it.route.as_mut());
        let unknown = || format!("the project has no [upstreams.{}]", name.escape_debug());
        let route = route.with_context(unknown)?;
        let visited = route.clone();
        let Service::Upstream(upstream) = &mut route.service else { bail!(unknown()) };

        let runtime = Rc::new(Here(Instant::now()));
        let client = Client::new(runtime.clone(), Box::new(FromHost), web_roots);
        let tools = server.list(&*runtime, &client, &visited, &upstream.path);
        let listed = tokio::task::LocalSet::new().run_until(tools).await?;
        let before = pinned::read(&project.root, name)?;
        let mut drifts = Vec::new();
        for tool in &mut upstream.tools {
            tool.definition = definition_of(name, &tool.name, &listed)?;
            let old = before.get(&tool.name).map(|pin| &pin.definition);
            let drift = old.map(|old| Drift::between(old, &tool.definition));
            // A mere change of spelling leaves the file, and so the image, as it is.
            if let Some(old) = old.filter(|_| drift == Some(Drift::None)) {
                tool.definition.clone_from(old);
            }
            drifts.push(drift);
        }
        let upstream = upstream.clone();
        let rules = admission::admit(&policy)?.rules;

        let (mut text, mut tools) = (String::new(), Vec::new());
        for (tool, &drift) in upstream.tools.iter().zip(&drifts) {
            let json = tool.definition.as_bytes();
            let findings = rules.server(name).map(|server| server.screen.inbound(json));
            let (state, sha256) = (state(drift), hash(&[json]));
            let is_refused = match upstream.on_change {
                OnChange::Log => drift == Some(Drift::Breaking),
                OnChange::Refuse => drift > Some(Drift::None),
            };
            text += &format!("{}: {state}, sha256 {sha256}\n", tool.local_name);
            if drift != Some(Drift::None) {
                let definition = serde_json::from_slice::<Value>(json)?;
                text += &format!("{}\n", spelt_out(&format!("{definition:#}")));
            }
            if tool.local_name != format!("{name}_{}", tool.name) {
                text += &format!("note: the server calls it {}\n", quoted(&tool.name));
            }
            if drift > Some(Drift::None) {
                let fate =
                    if is_refused { "refuses calls to it" } else { "logs this, and goes on" };
                text += &format!("note: an image with the earlier pin {fate}\n");
            }
            for SchemaError { path, problem } in admission::upstream::check(tool)?.skipped {
                let problem = match problem {
                    SchemaProblem::UnknownKeyword => "is not a keyword that is enforced".into(),
                    problem => problem.to_string(),
                };
                text +=
                    &spelt_out(&format!("note: left for the server to check: {path} {problem}\n"));
            }
            text.extend(
                findings.iter().flatten().map(|it| format!("warning: screening found {it}\n")),
            );
            tools.push(json!({
                "name": tool.name, "local_name": tool.local_name, "state": state, "refused": is_refused,
                "sha256": sha256, "findings": findings,
            }));
        }
        let is_allowed = |name: &String| upstream.tools.iter().any(|tool| tool.name == *name);
        let others = Vec::from_iter(listed.keys().filter(|name| !is_allowed(name)));
        let fields = json!({ "tools": tools, "not_allowed": others });
        if !others.is_empty() {
            text += &format!(
                "Not allowed: {}\n",
                Vec::from_iter(others.iter().map(|it| quoted(it))).join(", ")
            );
        }
        let file = pinned::path(&project.root, name);
        if matches!(self.action, Action::Pin(_)) {
            pinned::write(&project.root, name, &upstream)?;
            text += &format!("Pinned in {}. Agents will read every word of it.", file.display());
        } else if drifts.iter().any(|drift| *drift != Some(Drift::None)) {
            let message = format!("{name} differs from {}\n{text}", file.display());
            bail!(Failure::new(Status::Refused, message).with(fields));
        }
        output.report(fields, text.trim_end())
    }
}

impl Server {
    /// Each tool's JSON, fetched with the code that the guest will use.
    async fn list(
        &self,
        runtime: &dyn Runtime,
        client: &Client,
        route: &Route,
        path: &str,
    ) -> Result<Listed> {
        let (mut headers, mut path) = (route.headers.clone(), path.to_owned());
        if let Some(file) = &self.secret_file {
            let login = route.login.as_ref().context("the project gives this server no secret")?;
            let secret = match file.to_str() {
                Some("-") => files::read_from(io::stdin(), CREDENTIAL_BYTES)?,
                _ => files::read_text(file)?.into(),
            };
            let secret = str::from_utf8(&secret)?.trim();
            headers.extend(login.header_with(secret).map(|(name, value)| (name.into(), value)));
            path = login.target_with(secret, &path);
        } else if path.contains(Login::PLACEHOLDER) {
            bail!("the server's url holds its secret\n  help: give --secret-file");
        }
        let mut server = McpClient {
            runtime,
            client,
            endpoint: &route.endpoint,
            path: &path,
            headers: &Vec::from_iter(headers.iter().map(|(name, value)| (&**name, &**value))),
            now: anchorite_broker::now(),
            time_limit: Duration::from_secs(route.seconds.into()),
            id: Id::default(),
            session: Default::default(),
            second_connection: &|| Box::pin(async { Box::new(()) as Box<dyn Any> }),
        };
        let mut listed = Listed::new();
        let mut keep =
            |name: &str, json: &str| listed.entry(name.into()).or_default().push(json.into());
        let done = server.list(&mut keep).await;
        done.map_err(|error| {
            let lacks = route.login.is_some() && self.secret_file.is_none();
            let help =
                if lacks { "\n  help: if it wants its secret, give --secret-file" } else { "" };
            Failure::new(Status::Unreachable, format!("{}{help}", error.reason()))
        })?;
        Ok(listed)
    }
}

/// What is to be pinned of one tool.
fn definition_of(server: &str, tool: &str, listed: &Listed) -> Result<String> {
    let refuse = |problem: String| Failure::new(Status::Refused, problem);
    let mut found: Option<String> = None;
    for json in listed.get(tool).into_iter().flatten() {
        let copy = anchorite_mcp::definition(json).map_err(|problem| {
            refuse(format!("the tool {} is refused: {problem}", quoted(tool)))
        })?;
        if Drift::between(found.get_or_insert_with(|| copy.clone()), &copy) != Drift::None {
            bail!(refuse(format!("{server} lists two different tools named {}", quoted(tool))));
        }
    }
    found.ok_or_else(|| {
        let all = Vec::from_iter(listed.keys().map(|name| quoted(name))).join(", ");
        refuse(format!("{server} has no tool {}; it has {all}", quoted(tool))).into()
    })
}

fn state(drift: Option<Drift>) -> &'static str {
    match drift {
        None => "new",
        Some(Drift::None) => "unchanged",
        Some(Drift::Compatible | Drift::Breaking) => "changed",
    }
}

/// A reviewer must see all that a model would read.
fn spelt_out(text: &str) -> String {
    let spell = |c: char| {
        let hidden = !c.is_ascii_whitespace() && anchorite_screen::is_invisible(c);
        if hidden { c.escape_unicode().to_string() } else { c.to_string() }
    };
    text.chars().map(spell).collect()
}

struct Here(Instant);

impl Runtime for Here {
    fn spawn(&self, task: Task<'static>) {
        tokio::task::spawn_local(task);
    }

    fn uptime(&self) -> Duration {
        self.0.elapsed()
    }

    fn sleep(&self, duration: Duration) -> Task<'static> {
        Box::pin(tokio::time::sleep(duration))
    }

    fn random(&self, bytes: &mut [u8]) {
        getrandom::fill(bytes).expect("the system has randomness");
    }
}

/// Connects as the launcher does for the guest.
struct FromHost;

impl Connector for FromHost {
    fn open<'a>(&'a self, endpoint: &'a Endpoint) -> Task<'a, io::Result<Box<dyn Stream>>> {
        Box::pin(async move {
            let server = endpoint.to_string();
            let stream = tokio::task::spawn_blocking(move || anchorite_outbound::connect(&server));
            let stream = stream.await??;
            stream.set_nodelay(true)?;
            stream.set_nonblocking(true)?;
            Ok(Box::new(tokio::net::TcpStream::from_std(stream)?) as _)
        })
    }
}
