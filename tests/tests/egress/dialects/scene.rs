//! A booted VM with one cell, whose models are asked through `connect --listen`, which checks each receipt.

use std::process::Command;
use std::sync::{Arc, Mutex};

use anchorite_tests::https::{Request, Server};
use anchorite_tests::office::{Office, PUBLIC, parse, python};
use anchorite_tests::{Background, Booted, Ran};
use serde_json::{Value, json};

use super::provider::{self, with};

pub const CHAT: &str = "chat/completions";
pub const RESPONSES: &str = "responses";
pub const MESSAGES: &str = "messages";
pub const BUDGET: u64 = 100_000_000;

pub struct Scene {
    pub office: Office,
    pub provider: Server,
    /// What the provider answers, in place of its model.
    script: Arc<Mutex<Option<Script>>>,
    pub agent: Listening,
    _booted: Booted,
}

#[derive(Clone)]
pub struct Script {
    pub status: u16,
    pub headers: Vec<(&'static str, &'static str)>,
    pub body: String,
}

/// A new cell, and its proxy.
pub struct Listening {
    urls: Value,
    _proxy: Background,
}

/// What a client got.
#[derive(Debug)]
pub struct Got {
    pub status: u16,
    pub head: String,
    pub body: String,
}

impl Scene {
    /// The model `small` has no settings, `capped` has all of them, and `guarded` needs an approver.
    pub fn new() -> Self {
        let (office, script) = (Office::default(), Arc::new(Mutex::new(None::<Script>)));
        let scripted = script.clone();
        let provider = Server::start(&office.authority.issue(), move |request, reply| {
            let script = scripted.lock().unwrap().clone().unwrap_or_else(|| {
                let (whole, events) = provider::answer(&request.target, &request.json());
                let streams = request.json()["stream"] == true;
                if streams { Script::stream(&events) } else { Script::whole(&whole) }
            });
            reply.send(script.status, &script.headers, script.body);
        });
        let settings = "max_tokens = 500\nmax_tokens_field = 'max_tokens'\nstream_usage = true\n\
            fields = ['top_k', 'provider', 'plugins']\nsecret_header = 'authorization'\n\
            dlp = { github-token = 'redact' }\n\
            headers = { anthropic-version = '2020-01-01' }";
        for (name, path, calls, settings) in [
            ("small", "/v1", "allow", ""),
            ("capped", "/v1/messages", "allow", settings),
            ("guarded", "", "ask", ""),
        ] {
            let rest =
                format!("model = 'real'\nsecret = 'key'\ncalls = '{calls}'\n{PUBLIC}{settings}");
            office.declare(&format!("models.{name}"), &provider.url(path), &rest);
        }
        office.add_courier(&["tool.invoke=small"]);
        let (_booted, agent) = (office.boot(), Listening::new(&office, "agent", BUDGET));
        Self { office, provider, script, agent, _booted }
    }

    /// Runs `work` while the provider answers every request with `script`.
    pub fn scripted<T>(&self, script: Script, work: impl FnOnce() -> T) -> T {
        *self.script.lock().unwrap() = Some(script);
        let result = work();
        *self.script.lock().unwrap() = None;
        result
    }

    /// What the provider is sent for the usual request with `changes`.
    #[track_caller]
    pub fn sent(&self, api: &str, changes: Value) -> Request {
        let got = self.agent.ask(api, changes);
        assert_eq!(got.status, 200, "{got:?}");
        self.provider.take().pop().unwrap()
    }

    /// What the client gets if the provider streams `events`.
    pub fn streamed(&self, api: &str, events: &[Value]) -> Got {
        self.scripted(Script::stream(events), || self.agent.ask(api, json!({ "stream": true })))
    }

    /// What `work` returns, and what the cell is charged for it.
    pub fn charged<T>(&self, work: impl FnOnce() -> T) -> (T, u64) {
        let used = || self.office.cell("agent")["tokens"]["used"].as_u64().unwrap();
        let (before, result) = (used(), work());
        (result, used() - before)
    }
}

impl Script {
    pub fn whole(body: &Value) -> Self {
        let headers = vec![("content-type", "application/json")];
        Self { status: 200, headers, body: body.to_string() }
    }

    pub fn stream(events: &[Value]) -> Self {
        let headers = vec![("content-type", "text/event-stream"), ("x-request-id", "req_7")];
        Self { status: 200, headers, body: provider::stream(events) }
    }
}

impl Listening {
    pub fn new(office: &Office, cell: &str, tokens: u64) -> Self {
        Self::with_options(office, cell, &["--tokens", &tokens.to_string()])
    }

    pub fn with_options(office: &Office, cell: &str, options: &[&str]) -> Self {
        office.project.anchorite(&[&["cell", "new", cell], options].concat()).ok();
        let mut proxy =
            office.project.start(&["connect", "--json", "--listen", "0", "--cell", cell]);
        Self { urls: proxy.next_json(), _proxy: proxy }
    }

    /// What the providers' own packages make of a task.
    pub fn sdks(&self, task: &str) -> Value {
        let mut script = python("tests/python/sdks.py");
        script.args([task, "small", &self.urls.to_string()]);
        parse(Ran::of(script, b"").ok())
    }

    /// Sends the usual request of `api`, with `changes`.
    pub fn ask(&self, api: &str, changes: Value) -> Got {
        self.ask_with(api, &[], changes)
    }

    pub fn ask_with(&self, api: &str, headers: &[&str], changes: Value) -> Got {
        let usual = match api {
            RESPONSES | "embeddings" => json!({ "model": "small", "input": "hi" }),
            _ => json!({ "model": "small", "messages": [{ "role": "user", "content": "hi" }] }),
        };
        let mut curl = Command::new("curl");
        curl.args([
            "--silent",
            "--include",
            "--noproxy",
            "*",
            "--data-binary",
            "@-",
            "-H",
            "Expect:",
        ]);
        curl.args(headers.iter().flat_map(|header| ["-H", header]));
        curl.arg(format!("{}/{api}", self.urls["openai_url"].as_str().unwrap()));
        let printed = Ran::of(curl, with(usual, changes).to_string().as_bytes()).ok();
        let (head, body) = printed.split_once("\r\n\r\n").unwrap();
        Got { status: head[9..12].parse().unwrap(), head: head.into(), body: body.into() }
    }
}

impl Got {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    /// The stream, less its one receipt.
    pub fn events(&self) -> String {
        let (before, rest) = self.body.split_once(": anchorite-receipt {").expect(&self.body);
        [before, rest.split_once("\n\n").unwrap().1].concat()
    }

    /// The message of the error that is the body, or the last event.
    #[track_caller]
    pub fn error(&self) -> String {
        let last = self.body.trim_end().lines().last().unwrap().trim_start_matches("data: ");
        parse(last.into())["error"]["message"].as_str().expect(&self.body).into()
    }
}
