//! What the host's proxy, a provider or an upstream server answers.

use anchorite_egress::Proxy;
use anchorite_egress::clearance::Demand;
use anchorite_labels::{Scheme, SchemeSpec};
use anchorite_mcp::sse::{SseItem, SseReader};
use anchorite_mcp::{Drift, ParamHeaders, ToolResult, definition};
use anchorite_wire::keys::SecretKey;
use anchorite_wire::manifest::Level;
use anchorite_wire::policy::{Endpoint, Signer};
use base64::prelude::{BASE64_STANDARD, Engine as _};

use crate::Target;
use crate::input::{JSON, at_once, is_json, json, text, texts};

pub const TARGETS: &[Target] = &[
    Target {
        name: "events",
        share: 3,
        run: events,
        seeds: streams,
        syntax: "data data: \r \n \r\n : \u{feff}",
    },
    Target {
        name: "proxy-reply",
        share: 1,
        run: proxy,
        seeds: answers,
        syntax: "\r\n \n 200 403 0 HTTP/1.1",
    },
    Target { name: "upstream", share: 3, run: upstream, seeds: results, syntax: JSON },
    Target { name: "clearance", share: 2, run: clearance, seeds: documents, syntax: JSON },
];

/// The events are those of the HTML standard's algorithm, and the limit falls alike, in any chunks.
fn events(input: &[u8]) -> Option<()> {
    let read = |limit, size| {
        let mut reader = SseReader::new(limit);
        let mut whole = Vec::new();
        let mut keep = |item| {
            if let SseItem::Data(data) = item {
                whole.push(data);
            }
        };
        let fed = input.chunks(size).try_for_each(|chunk| reader.feed(chunk, &mut keep));
        (whole, fed.is_ok())
    };
    assert_eq!(read(24, 1), read(24, usize::MAX));
    let stream = text(input)?;
    let stream = stream.strip_prefix('\u{feff}').unwrap_or(stream);
    let (mut expected, mut data) = (Vec::new(), Vec::new());
    for line in stream.replace("\r\n", "\n").replace('\r', "\n").split_inclusive('\n') {
        let Some(line) = line.strip_suffix('\n') else { break };
        match line.split_once(':').unwrap_or((line, "")) {
            _ if line.is_empty() => {
                expected.push(std::mem::take(&mut data).join("\n").into_bytes())
            }
            ("data", value) => data.push(value.strip_prefix(' ').unwrap_or(value).to_owned()),
            _ => {}
        }
    }
    // An event with no data is of no use to any caller.
    expected.retain(|data| !data.is_empty());
    for size in [1, 5, usize::MAX] {
        assert_eq!(read(usize::MAX, size), (expected.clone(), true));
    }
    expected.first().map(drop)
}

fn streams() -> Vec<Vec<u8>> {
    texts(&["data: one\n\n: note\r\nevent: x\rdata:two\r\ndata:  three\r\n\r\ndata: cut"])
}

/// A tunnel opens only on status 200, and TLS gets every byte after the answer and none of it.
fn proxy(input: &[u8]) -> Option<()> {
    let mut rest = input;
    let opened = at_once(Proxy::read_answer(&mut rest)).is_ok();
    let head = &input[..input.len() - rest.len()];
    let mut headers = [httparse::EMPTY_HEADER; 16];
    let mut theirs = httparse::Response::new(&mut headers);
    let is_whole = theirs.parse(head) == Ok(httparse::Status::Complete(head.len()));
    if is_whole && head.starts_with(b"HTTP") && head.ends_with(b"\r\n\r\n") {
        assert_eq!(opened, theirs.code == Some(200));
    }
    opened.then(|| assert!(theirs.code == Some(200) && head.ends_with(b"\r\n\r\n")))
}

fn answers() -> Vec<Vec<u8>> {
    texts(&[
        "HTTP/1.1 200 Connection established\r\nVia: a\r\n\r\n\x16\x03",
        "HTTP/1.0 403 No\r\n\r\n",
        &format!("HTTP/1.1 200 OK\r\nVia: {}\r\n\r\n", "a".repeat(995)),
    ])
}

/// What is passed on is JSON on one line that says the same, and a definition has one spelling.
fn upstream(input: &[u8]) -> Option<()> {
    let sent = text(input)?;
    let pinned = definition(sent).ok().inspect(|it| assert_eq!(definition(it).as_ref(), Ok(it)));
    if let Some(pinned) = &pinned {
        // A new description is always noticed.
        let mut tool = json(pinned)?;
        tool["description"] = format!("not {}", tool["description"]).into();
        assert_ne!(Drift::between(pinned, &tool.to_string()), Drift::None);
        let headers = ParamHeaders::of(pinned).unwrap_or_default();
        for (name, value) in headers.for_call(sent).unwrap_or_default() {
            assert!(name.starts_with("mcp-param-") && !name.contains([':', ' ', '\r', '\n']));
            assert!(value.bytes().all(|byte| (b' '..=b'~').contains(&byte)));
        }
    }
    let Some(result) = ToolResult::parse(sent) else { return pinned.map(drop) };
    let kept = result.to_json();
    assert!(is_json(&kept) && !kept.contains(['\r', '\n']));
    assert_eq!(ToolResult::parse(&kept).unwrap().to_json(), kept);
    let (sent, kept) = (json(sent)?, json(&kept)?);
    assert!(["content", "structuredContent"].iter().all(|key| kept[key] == sent[key]));
    assert!(kept["isError"] == (sent["isError"] == true) && kept["_meta"].is_null());
    Some(())
}

fn results() -> Vec<Vec<u8>> {
    texts(&[
        "{\"_meta\":{},\"isError\":true,\n\"structuredContent\":{\"n\": 1.50},\"content\":[{\"text\":\"a \\\" b\"}]}",
        r#"{"name":"a","title":null,"description":"\u00e9","inputSchema":{"maximum":1e3,"a":[]}}"#,
        r#"{"name":"a b","inputSchema":{"properties":{"name":{"x-mcp-header":"N"}}}}"#,
    ])
}

const CLEARED: &str = r#"{"capabilities":["mcp-server"],"clearance":"INTERNAL","id":"a","netAllowedHosts":["a.example"],"publisher":"p","signerKeyId":"s","v":1,"verification":"tested","version":"1"}"#;

/// A document passes only with the words that were signed.
fn clearance(input: &[u8]) -> Option<()> {
    thread_local!(static SCHEME: Scheme = Scheme::new(&SchemeSpec::preset("default").unwrap()).unwrap());
    let key = SecretKey::from_seed([1; 32]).public();
    let signer = Signer { key, clearance: "SCI".into(), level: Level::Tested, expires: None };
    let endpoint = &Endpoint { host: "a.example".into(), port: 443, roots: Vec::new() };
    let checked = SCHEME.with(|scheme| {
        let label = scheme.parse("INTERNAL").unwrap();
        Demand { scheme, signers: &[("s".into(), signer)], label, endpoint, now: 0 }.check(input)
    });
    checked.ok()?;
    let document = json(text(input).unwrap()).unwrap();
    for (key, signed) in json(CLEARED).unwrap().as_object().unwrap() {
        let trimmed = document[key].as_str().map(|word| word.trim().into());
        assert_eq!(trimmed.as_ref().unwrap_or(&document[key]), signed);
    }
    Some(())
}

fn documents() -> Vec<Vec<u8>> {
    let signature = SecretKey::from_seed([1; 32]).sign_bytes(CLEARED.as_bytes());
    let signature = format!(r#","signature":"{}"}}"#, BASE64_STANDARD.encode(signature.0));
    texts(&[&CLEARED.replace('}', &signature)])
}
