//! An OAuth issuer, and an API on another port that takes its tokens. Every secret starts with `MARK-`.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::{Value, json};

use crate::Ran;
use crate::https::{Authority, Reply, Request, Server};
use crate::oidc::{parameters, visit, with_browser};

pub const CLIENT_SECRET: &str = "MARK-client secret";
pub const ISSUER_METADATA: &str = "/.well-known/oauth-authorization-server/tenant";
pub const RESOURCE_METADATA: &str = "/.well-known/oauth-protected-resource/v1";
/// The API answers 401 here, whatever the token.
pub const FORBIDDEN: &str = "/v1/forbidden";

pub struct OAuth {
    pub issuer: Server,
    pub api: Server,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
pub struct State {
    /// What either server answers to a GET, by its path. Text is where it redirects to.
    pub documents: BTreeMap<String, Value>,
    /// The API's `WWW-Authenticate`.
    pub challenge: String,
    /// The access tokens that the API takes.
    pub live: BTreeSet<String>,
    /// The one refresh token that the issuer takes.
    pub refresh_token: String,
    /// How many access tokens it has given.
    pub issued: usize,
    /// Members that are set in each reply with tokens.
    pub overrides: Vec<(&'static str, Value)>,
    /// Statuses and bodies with which it answers the next requests for a token, last first.
    pub refusals: Vec<(u16, Value)>,
    /// The paths of the requests that the API has acted on.
    pub served: Vec<String>,
}

impl OAuth {
    pub fn start(authority: &Authority) -> Self {
        let state = Arc::<Mutex<State>>::default();
        let identity = authority.issue();
        let [issuer, api] = [State::issue, State::serve].map(|answer| {
            let state = state.clone();
            Server::start(&identity, move |request, reply| {
                let mut state = state.lock().unwrap();
                match state.documents.get(&request.target) {
                    Some(Value::String(place)) => reply.send(307, &[("location", place)], ""),
                    Some(document) => reply.json(document),
                    None if request.target.contains("/.well-known/") => reply.send(404, &[], ""),
                    None => answer(&mut state, request, reply),
                }
            })
        });
        let oauth = Self { issuer, api, state };
        oauth.reset();
        oauth
    }

    /// Makes both servers honest again, and forgets all that they have seen.
    pub fn reset(&self) {
        let issuer = json!({
            "issuer": self.issuer.url("/tenant"),
            "authorization_endpoint": self.issuer.url("/authorize"),
            "token_endpoint": self.issuer.url("/token"),
            "code_challenge_methods_supported": ["S256"],
        });
        let resource =
            json!({ "resource": self.api.url("/v1"), "authorization_servers": [issuer["issuer"]] });
        let documents = [(ISSUER_METADATA.into(), issuer), (RESOURCE_METADATA.into(), resource)];
        *self.state() =
            State { documents: documents.into(), challenge: "Bearer".into(), ..State::default() };
        self.issuer.take();
        self.api.take();
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Sets one member of a document.
    pub fn edit(&self, document: &str, member: &str, value: impl Into<Value>) {
        self.state().documents.get_mut(document).unwrap()[member] = value.into();
    }

    /// The forms that have reached the token endpoint since the last time.
    pub fn token_requests(&self) -> Vec<BTreeMap<String, String>> {
        self.issuer.take().iter().filter(|it| it.target == "/token").map(form).collect()
    }

    /// Completes `upstream login NAME`, with client credentials.
    pub fn log_in_as_client(&self, mut command: Command) -> Ran {
        command.args(["--client-credentials", "--client-id", "app", "--client-secret-file", "-"]);
        command.args(["--issuer", &self.issuer.url("/tenant")]);
        Ran::of(command, CLIENT_SECRET.as_bytes())
    }

    /// Completes `upstream login NAME`, with a browser that comes back with a code and with `more`.
    pub fn log_in_as_person(&self, mut command: Command, more: &str) -> Ran {
        command.args(["--client-id", "app"]);
        with_browser(command, |address| {
            let asked = parameters(address);
            let (back, state) = (&asked["redirect_uri"], &asked["state"]);
            assert!(visit(&format!("{back}?code=forged&state=other")).contains("404"));
            visit(&format!("{back}?code=MARK-the-code&state={state}{more}"));
        })
    }
}

impl State {
    fn issue(&mut self, request: &Request, reply: &mut Reply) {
        if let Some((status, body)) = self.refusals.pop() {
            return reply.send(status, &[], body.to_string());
        }
        let form = form(request);
        let field = |name: &str| form.get(name).map_or("", String::as_str);
        // Its metadata does not say that it wants the secret in the body.
        let (is_valid, error) = match field("grant_type") {
            "authorization_code" => (field("code") == "MARK-the-code", "invalid_grant"),
            "refresh_token" => (field("refresh_token") == self.refresh_token, "invalid_grant"),
            _ => (field("client_secret") == CLIENT_SECRET, "invalid_client"),
        };
        if !is_valid {
            let description = format!("{} will not do", field("refresh_token"));
            return reply.send(
                400,
                &[],
                json!({ "error": error, "error_description": description }).to_string(),
            );
        }
        self.issued += 1;
        let access_token = format!("MARK-access-{}", self.issued);
        let mut tokens = json!({ "access_token": access_token, "refresh_token": format!("MARK-refresh-{}", self.issued) });
        for (name, value) in &self.overrides {
            tokens[*name] = value.clone();
        }
        self.live.insert(access_token);
        if let Some(rotated) = tokens["refresh_token"].as_str() {
            self.refresh_token = rotated.into();
        }
        reply.json(&tokens);
    }

    fn serve(&mut self, request: &Request, reply: &mut Reply) {
        let token = request.headers.get("authorization").and_then(|it| it.strip_prefix("Bearer "));
        if !token.is_some_and(|token| self.live.contains(token)) || request.target == FORBIDDEN {
            return reply.send(401, &[("www-authenticate", &self.challenge)], "{}");
        }
        self.served.push(request.target.clone());
        let message = json!({ "role": "assistant", "content": "done" });
        let choices = json!([{ "index": 0, "message": message, "finish_reason": "stop" }]);
        reply.json(&json!({ "choices": choices, "echo": token }));
    }
}

fn form(request: &Request) -> BTreeMap<String, String> {
    url::form_urlencoded::parse(&request.body).into_owned().collect()
}
