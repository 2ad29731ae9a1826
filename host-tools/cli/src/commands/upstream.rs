//! `upstream`: reviewing and pinning the tools of an MCP server.

mod login;
mod protected;

use std::io;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anchorite_dispatch::admission;
use anchorite_egress::upstream::McpClient;
use anchorite_egress::{Client, Connector};
use anchorite_machine::{Runtime, Stream, Task};
use anchorite_project::pinned::{self, Definitions};
use anchorite_project::{Project, files};
use anchorite_wire::fixed::{Id, hash};
use anchorite_wire::policy::{Endpoint, Login, Policy, Route, Service};
use anchorite_wire::secrets::CREDENTIAL_BYTES;
use anchorite_wire::text::quoted;
use anyhow::{Context as _, Result, bail};
use serde_json::{Value, json};

use self::protected::StoredLogin;
use crate::output::{Failure, Output, Status};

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
    /// Get OAuth tokens for an upstream, a destination or a model, which the broker then keeps and renews
    Login(Box<login::Login>),
}

#[derive(clap::Args)]
struct Server {
    /// As in [upstreams.NAME]
    name: String,
    /// A file with the server's secret, if it wants one to list its tools; - is standard input
    #[arg(long, value_name = "FILE")]
    secret_file: Option<PathBuf>,
    #[command(flatten)]
    login: StoredLogin,
}

impl Upstream {
    pub async fn run(self, output: Output) -> Result<()> {
        let server = match &self.action {
            Action::Pin(server) | Action::Check(server) => server,
            Action::Login(login) => return login.run(output).await,
        };
        let (project, name) = (Project::here()?, &server.name);
        let mut policy = project.bare_policy()?;
        policy.retain_rules_on(|_| false);
        admission::admit(&policy)?;
        let secret = server.secret(&project, &policy).await?;
        let web_roots = policy.web_roots.clone();
        let route = policy.destinations.get_mut(name).and_then(|it| it.route.as_mut());
        let unknown = || format!("the project has no [upstreams.{}]", name.escape_debug());
        let route = route.with_context(unknown)?;
        let visited = route.clone();
        let Service::Upstream(upstream) = &mut route.service else { bail!(unknown()) };

        let client = Client::new(Rc::new(Here(Instant::now())), Box::new(Direct), web_roots);
        let tools = server.list(&client, &visited, &upstream.path, secret.as_deref());
        let listed = tokio::task::LocalSet::new().run_until(tools).await?;
        let mut found = Definitions::new();
        for tool in upstream.tools.iter().map(|tool| &tool.name) {
            let refuse = |problem: String| Failure::new(Status::Refused, problem);
            let json = listed.get(tool).ok_or_else(|| {
                let all = Vec::from_iter(listed.keys().map(|name| quoted(name))).join(", ");
                refuse(format!("{name} has no tool {}; it has {all}", quoted(tool)))
            })?;
            let definition = anchorite_mcp::definition(json)
                .map_err(|problem| refuse(format!("the tool {tool} is refused: {problem}")))?;
            found.insert(tool.clone(), definition);
        }
        pinned::fill(upstream, name, &found)?;
        let rules = admission::admit(&policy)?.rules;

        let before = pinned::read(&project.root, name)?;
        let (mut text, mut tools) = (String::new(), Vec::new());
        for (tool, json) in &found {
            let state = before
                .get(tool)
                .map_or("new", |old| if old == json { "unchanged" } else { "changed" });
            let (sha256, definition) =
                (hash(&[json.as_bytes()]), serde_json::from_str::<Value>(json)?);
            let findings = rules.server(name).map(|server| server.screen.inbound(json.as_bytes()));
            text += &format!("{name}_{tool}: {state}, sha256 {sha256}\n");
            if state != "unchanged" {
                text += &format!("{}\n", spelt_out(&format!("{definition:#}")));
            }
            if let Err(error) =
                anchorite_schema::Schema::compile(&definition["inputSchema"].to_string())
            {
                text += &format!("note: only the server will check its arguments: {error}\n");
            }
            text.extend(
                findings.iter().flatten().map(|it| format!("warning: screening found {it}\n")),
            );
            tools.push(
                json!({ "name": tool, "state": state, "sha256": sha256, "findings": findings }),
            );
        }
        let others = Vec::from_iter(listed.keys().filter(|tool| !found.contains_key(*tool)));
        let fields = json!({ "tools": tools, "not_allowed": others });
        if !others.is_empty() {
            text += &format!(
                "Not allowed: {}\n",
                Vec::from_iter(others.iter().map(|it| quoted(it))).join(", ")
            );
        }
        let file = pinned::path(&project.root, name);
        if matches!(self.action, Action::Pin(_)) {
            pinned::write(&project.root, name, &found)?;
            text += &format!("Pinned in {}. Agents will read every word of it.", file.display());
        } else if found.iter().any(|(tool, json)| before.get(tool) != Some(json)) {
            let message = format!("{name} differs from {}\n{text}", file.display());
            bail!(Failure::new(Status::Refused, message).with(fields));
        }
        output.report(fields, text.trim_end())
    }
}

impl Server {
    /// The secret from `--secret-file`, or else the token of an OAuth login.
    async fn secret(&self, project: &Project, policy: &Policy) -> Result<Option<String>> {
        let Some(file) = &self.secret_file else {
            return self.login.token(project, policy, &self.name).await;
        };
        let secret = match file.to_str() {
            Some("-") => files::read_from(io::stdin(), CREDENTIAL_BYTES)?,
            _ => files::read_text(file)?.into(),
        };
        Ok(Some(str::from_utf8(&secret)?.trim().into()))
    }

    /// Each tool's JSON, fetched with the code that the guest will use.
    async fn list(
        &self,
        client: &Client,
        route: &Route,
        path: &str,
        secret: Option<&str>,
    ) -> Result<Definitions> {
        let (mut headers, mut path) = (route.headers.clone(), path.to_owned());
        if let Some(secret) = secret {
            let login = route.login.as_ref().context("the project gives this server no secret")?;
            headers.extend(login.header_with(secret).map(|(name, value)| (name.into(), value)));
            path = login.target_with(secret, &path);
        } else if path.contains(Login::PLACEHOLDER) {
            bail!("the server's url holds its secret\n  help: give --secret-file");
        }
        let mut server = McpClient {
            client,
            endpoint: &route.endpoint,
            path: &path,
            headers: &Vec::from_iter(headers.iter().map(|(name, value)| (&**name, &**value))),
            now: anchorite_broker::now(),
            time_limit: Duration::from_secs(route.seconds.into()),
            id: Id::default(),
            session: Default::default(),
        };
        let mut listed = Definitions::new();
        let done = server.list(&mut |name, json| _ = listed.insert(name.into(), json.into())).await;
        done.map_err(|error| {
            let help = match route.login.is_some() && secret.is_none() {
                true => format!(
                    "\n  help: if it wants its secret, give --secret-file, or for OAuth run `anchorite upstream login {}`",
                    self.name
                ),
                false => String::new(),
            };
            Failure::new(Status::Unreachable, format!("{}{help}", error.reason()))
        })?;
        Ok(listed)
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

struct Direct;

impl Connector for Direct {
    fn open<'a>(&'a self, endpoint: &'a Endpoint) -> Task<'a, io::Result<Box<dyn Stream>>> {
        Box::pin(async move {
            let stream = tokio::net::TcpStream::connect((&*endpoint.host, endpoint.port)).await?;
            stream.set_nodelay(true)?;
            Ok(Box::new(stream) as _)
        })
    }
}
