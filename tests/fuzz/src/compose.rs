//! The requests that a tool or an agent asks the gateway to send.

use anchorite_dispatch::compose::{ComposedRequest, Composer, Draft, ModelRoute};
use anchorite_schema::Schema;
use anchorite_screen::{Action, Screen, ScreeningPolicy};
use anchorite_wire::effect::{Effect, Op};
use anchorite_wire::policy::{Api, Endpoint, Model, Route, Service};
use hyper::Request;
use serde_json::json;
use url::Url;

use crate::Target;
use crate::input::{JSON, json, text, texts};

pub const TARGETS: &[Target] = &[
    Target { name: "path", share: 5, run: path, seeds: paths, syntax: PATH },
    Target { name: "fetch", share: 4, run: fetch, seeds: fetches, syntax: JSON },
    Target { name: "chat", share: 3, run: chat, seeds: chats, syntax: JSON },
];

const PATH: &str =
    "/ // . .. ../ %2e %2F %5c %25 %252e ; ? # \\ @ %20 %00 %c0%ae \u{ff0e} \u{ff0f} /v1";

/// A path has one spelling, and a server that decodes it once or twice stays under the prefix.
fn path(input: &[u8]) -> Option<()> {
    let target = target_of(json!({ "path": text(input)? }).to_string().as_bytes())?;
    assert_eq!(target_of(json!({ "path": target }).to_string().as_bytes()).as_ref(), Some(&target));
    let mut lax = target.split('?').next()?.to_owned();
    for _ in 0..2 {
        lax = lax.replace("%2F", "/").replace("%2f", "/").replace("%5C", "\\").replace("%25", "%");
        let read = Url::parse(&format!("https://api.example{lax}")).unwrap();
        assert!(format!("{}/", read.path()).starts_with("/v1/"), "{target} leads to {read}");
    }
    Some(())
}

fn paths() -> Vec<Vec<u8>> {
    texts(&["/v1", "/v1/a/../b/./c?q=../é&r=%2f", "/x/%2e%2E/v1/group%2fproject;a/50%25"])
}

fn fetch(input: &[u8]) -> Option<()> {
    target_of(input).map(drop)
}

fn fetches() -> Vec<Vec<u8>> {
    texts(&[
        r#"{"path":"/v1/a?b","headers":{"Accept":" text/plain","x-page":"2"}}"#,
        r#"{"method":"post","path":"/v1","body":{"a":[1]},"headers":{"content-type":"a/b"}}"#,
        r#"{"method":"POST","path":"/v1","body":"one\n\nhost: two"}"#,
    ])
}

/// What an approver reads is one request within the policy, as `hyper` and a WHATWG parser see it.
fn target_of(request: &[u8]) -> Option<String> {
    let list = |words: &str| Vec::from_iter(words.split(' ').map(String::from));
    let query = "key={secret}".into();
    let api = Api { methods: list("GET POST"), paths: list("/v1"), query, headers: list("x-page") };
    let (payload, _) = composed(Service::Api(api), request)?;
    let ComposedRequest { method, target, headers, body } =
        ComposedRequest::parse(&payload).unwrap();
    assert!(method == "POST" || method == "GET" && body.is_empty());
    // The key is in its place, once, and nowhere else.
    let (path, own) = target.split_once("?key={secret}").unwrap();
    let target = &[path, &own.replacen('&', "?", 1)].concat();
    assert!(!target.contains('{') && !own.contains("&key="));
    let mut built = Request::builder().method(method).uri(target);
    for (name, value) in &headers {
        let is_usual = ["accept", "if-", "content-type"].iter().any(|it| name.starts_with(it));
        assert!(is_usual || *name == "x-page");
        built = built.header(*name, *value);
    }
    let built = built.body(()).unwrap();
    assert_eq!((built.headers().keys_len(), built.uri().host()), (headers.len(), None));
    let url = Url::parse("https://api.example/").unwrap().join(target).unwrap();
    assert_eq!((url.host_str(), url.path()), (Some("api.example"), built.uri().path()));
    assert!(format!("{}/", url.path()).starts_with("/v1/"));
    if let Some(given) = text(request).and_then(json).filter(|it| it["body"].is_string()) {
        assert_eq!(given["body"].as_str(), text(body));
    }
    Some(target.into())
}

/// The model is the project's, and the tokens that are reserved cover all that the request can use.
fn chat(input: &[u8]) -> Option<()> {
    thread_local!(static OBJECT: Schema = Schema::compile(r#"{"type":"object"}"#).unwrap());
    OBJECT.with(|object| object.check(text(input)?).ok())?;
    let model = Model {
        path: "/".into(),
        id: "ours".into(),
        calls: anchorite_wire::policy::Permission::Allow,
        max_tokens: Some(100),
        max_tokens_field: Some("max_tokens".into()),
        stream_usage: false,
        sends_api_key: false,
        fields: Vec::new(),
    };
    let (payload, tokens) = composed(Service::Model(model), input)?;
    OBJECT.with(|object| object.check(text(&payload).unwrap())).unwrap();
    let (given, sent) = (json(text(input)?)?, json(text(&payload)?)?);
    assert_eq!((&sent["model"], &sent["messages"]), (&"ours".into(), &given["messages"]));
    let (limit, choices) = (sent["max_tokens"].as_u64().unwrap(), sent["n"].as_u64().unwrap_or(1));
    assert!(limit <= 100 && tokens >= limit.saturating_mul(choices));
    assert!(sent["max_completion_tokens"].is_null() && sent["stream"].is_null());
    Some(())
}

fn chats() -> Vec<Vec<u8>> {
    texts(&[
        r#"{"model":"x","messages":[{"role":"user","content":"é"}],"n":2,"max_tokens":7,"stream":true}"#,
        r#"{"messages":[],"max_completion_tokens":900,"stream_options":null,"temperature":0.5}"#,
    ])
}

/// The payload, and the tokens that it reserves.
fn composed(service: Service, request: &[u8]) -> Option<(Vec<u8>, u64)> {
    thread_local!(static SCREEN: Screen = {
        let actions = ["secrets", "personal", "markings"].map(|it| (it.into(), Action::Allow));
        Screen::new(&ScreeningPolicy { actions: actions.into(), ..ScreeningPolicy::default() }).unwrap()
    });
    let endpoint = Endpoint { host: "api.example".into(), port: 443, roots: Vec::new() };
    let (headers, screening) = Default::default();
    let route = Route { endpoint, service, headers, login: None, seconds: 1, screening };
    let mut effect = Effect { payload: request.into(), ..Effect::new(Op::Fetch, "api") };
    let mut draft = Draft::default();
    let composed = SCREEN.with(|screen| {
        Composer {
            route: &route,
            screen,
            tokens_left: 1000,
            streams: false,
            model_route: Some(&ModelRoute::default()),
            draft: &mut draft,
        }
        .compose(&mut effect)
    });
    composed.ok().map(|()| (effect.payload, draft.tokens))
}
