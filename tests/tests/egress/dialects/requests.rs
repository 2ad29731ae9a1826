//! What of a request reaches the provider.

use anchorite_tests::assert_has;
use anchorite_tests::office::parse;
use serde_json::{Value, json};

use super::provider::{self, USED, with};
use super::scene::{CHAT, Listening, MESSAGES, RESPONSES, Scene, Script};

const PICTURE: &str = "data:image/png;base64,iVBORw0KGgo=";

pub fn what_real_clients_send_is_passed_on(scene: &Scene) {
    let chat_parts = json!([
        { "type": "thinking", "thinking": [{ "type": "text", "text": "see: this" }], "closed": true },
        { "type": "text", "text": "https://example.com", "id": "lc_1", "index": 0, "extras": { "signature": "E/x=" } },
        { "type": "text", "text": "a", "prompt_cache_breakpoint": { "mode": "explicit" } },
        { "type": "image_url", "image_url": PICTURE },
        { "type": "video_url", "video_url": { "url": "data:video/mp4;base64,AAAA" } },
        { "type": "file", "file": { "filename": "a: b.pdf", "file_data": "JVBERi0=" } },
    ]);
    let chat = json!({
        "top_k": 40, "min_p": 0.1, "service_tier": "flex", "reasoning": { "effort": "high" },
        "chat_template_kwargs": { "enable_thinking": false }, "usage": { "include": true },
        "provider": { "require_parameters": true, "data_collection": "deny" },
        "extra_body": { "google": { "thinking_config": { "include_thoughts": true } } },
    });
    let function =
        json!({ "type": "function", "name": "f", "parameters": { "properties": { "url": {} } } });
    let responses = json!({
        "input": [
            { "type": "message", "id": "msg_1", "role": "user", "content": [{ "type": "input_image", "image_url": PICTURE, "file_id": null }] },
            { "type": "custom_tool_call_output", "call_id": "c", "output": [{ "type": "input_text", "text": "a" }] },
            { "type": "shell_call_output", "call_id": "c", "output": [{ "stdout": "a: b" }] },
            { "type": "computer_call_output", "call_id": "c", "output": { "type": "computer_screenshot", "image_url": PICTURE } },
        ],
        "tools": [{ "type": "namespace", "name": "n", "tools": [function] }, { "type": "tool_search", "execution": "client" }],
        "include": ["reasoning.encrypted_content"], "client_metadata": { "turn_id": "1" }, "store": false,
    });
    let picture = json!({ "type": "image", "source": { "type": "base64", "media_type": "image/png", "data": "iVBORw0K" } });
    let blocks = json!([
        { "type": "tool_use", "id": "t", "name": "fetch", "input": { "url": "https://example.com" }, "caller": { "type": "direct" } },
        { "type": "tool_result", "tool_use_id": "t", "content": [picture, { "type": "tool_reference", "tool_name": "f" }] },
        { "type": "document", "source": { "type": "text", "media_type": "text/plain", "data": "a: b" } },
        { "type": "search_result", "source": "https://example.com", "title": "t", "content": [] },
        { "type": "redacted_thinking", "data": "Eq/+x==" },
        { "type": "redacted_thinking", "data": "openrouter.reasoning:e30=" },
        { "type": "text", "text": "a", "parsed_output": { "time": "9:30" } },
        { "type": "browser_state", "tabs": [{ "tab_id": "1", "title": "", "url": "about:blank" }] },
        { "type": "compaction", "content": "a", "tool_changes": [adding(json!({ "name": "f", "description": "a: b" }))] },
        { "type": "tool_addition", "tool": { "type": "tool_reference", "name": "f" } },
    ]);
    let messages = json!({
        "system": [{ "type": "text", "text": "a", "cache_control": { "type": "ephemeral", "ttl": "1h" } }],
        "tools": [{ "name": "f", "input_schema": {}, "defer_loading": true }, { "type": "bash_20250124", "name": "bash" }],
        "thinking": { "type": "adaptive" }, "output_config": { "effort": "high" }, "max_tokens": 64000,
        "tool_choice": { "type": "tool", "name": "f" },
        "context_management": { "edits": [{ "type": "clear_thinking_20251015", "keep": "all" }] },
    });
    for (api, request) in [
        (CHAT, with(chat, saying(chat_parts))),
        (RESPONSES, responses),
        (MESSAGES, with(messages, saying(blocks))),
        (
            "embeddings",
            json!({ "input": [[1, 2], [3]], "dimensions": 2, "encoding_format": "base64" }),
        ),
    ] {
        let expected = with(request.clone(), json!({ "model": "real" }));
        assert_eq!(scene.sent(api, request).json(), expected);
    }

    let cached_search = json!({ "type": "web_search", "external_web_access": false });
    let codex = json!({ "tools": [function, cached_search], "previous_response_id": null });
    let expected = json!({ "model": "real", "input": "hi", "tools": [function], "store": false });
    assert_eq!(scene.sent(RESPONSES, codex).json(), expected);
    let listed = json!({ "model": "capped", "provider": { "order": ["a"] }, "plugins": [] });
    assert_eq!(scene.sent(CHAT, listed).json()["provider"]["order"][0], "a");
}

pub fn what_would_reach_further_is_refused(scene: &Scene) {
    let link = scene.provider.url("/linked");
    let part = |part: Value| saying(json!([part]));
    let item = |item: Value| json!({ "input": [item] });
    let input = |part: Value| item(json!({ "role": "user", "content": [part] }));
    let tool = |tool: Value| json!({ "tools": [tool] });
    let by_link = json!({ "type": "image", "source": { "type": "url", "url": link } });
    let remote = json!({ "type": "mcp", "server_url": link });
    let hosted = json!({ "type": "web_fetch_20250910", "name": "web_fetch" });
    let refused = [
        (CHAT, json!({ "models": ["other"] }), "$.models"),
        (CHAT, json!({ "plugins": [{ "id": "web" }] }), "$.plugins"),
        (CHAT, json!({ "provider": { "order": ["other"] } }), "$.provider.order"),
        (CHAT, json!({ "extra_body": { "google": { "cached_content": "c" } } }), "cached_content"),
        (CHAT, json!({ "api": "embeddings" }), "$.api"),
        (CHAT, json!({ "messages": [{ "role": "assistant", "audio": { "id": "a" } }] }), "audio"),
        (CHAT, json!({ "messages": [{ "role": "user", "images": [link] }] }), "images"),
        (CHAT, part(json!({ "type": "image_url", "image_url": link })), "image_url"),
        (CHAT, part(json!({ "type": "document_url", "document_url": link })), "document_url"),
        (CHAT, part(json!({ "type": "file", "file": { "file_id": "f" } })), "file_id"),
        (CHAT, part(json!({ "type": "file", "file": { "file_data": link } })), "file_data"),
        (CHAT, part(json!({ "type": "text", "text": "", "novel": [{ "at": link }] })), "novel"),
        (CHAT, part(json!({ "type": "novel" })), "type"),
        (RESPONSES, json!({ "store": true }), "$.store"),
        (RESPONSES, json!({ "background": true }), "$.background"),
        (RESPONSES, json!({ "previous_response_id": "r" }), "$.previous_response_id"),
        (RESPONSES, json!({ "conversation": "c" }), "$.conversation"),
        (RESPONSES, json!({ "prompt": { "id": "p" } }), "$.prompt"),
        (RESPONSES, tool(json!({ "type": "web_search" })), "$.tools[0]"),
        (RESPONSES, tool(json!({ "type": "namespace", "tools": [remote] })), "$.tools[0].tools[0]"),
        (
            RESPONSES,
            tool(json!({ "type": "shell", "environment": { "type": "container_auto" } })),
            "environment",
        ),
        (RESPONSES, item(json!({ "type": "additional_tools", "tools": [remote] })), "tools[0]"),
        (RESPONSES, item(json!({ "type": "item_reference", "id": "m" })), "$.input[0].type"),
        (RESPONSES, item(json!({ "id": "m" })), "$.input[0]"),
        (RESPONSES, item(json!({ "id": "m", "role": "user" })), "$.input[0]"),
        (RESPONSES, json!({ "tool_choice": { "type": "file_search" } }), "$.tool_choice.type"),
        (
            RESPONSES,
            json!({ "tool_choice": { "type": "allowed_tools", "tools": [remote] } }),
            "$.tool_choice.tools[0]",
        ),
        (CHAT, part(json!({ "type": "image", "data": link })), "data"),
        (
            MESSAGES,
            part(json!({ "type": "compaction", "tool_changes": [adding(hosted.clone())] })),
            "tool_changes[0]",
        ),
        (MESSAGES, json!({ "messages": [{ "role": "system", "tools": [hosted] }] }), "tools[0]"),
        (RESPONSES, input(json!({ "type": "input_file", "file_url": link })), "file_url"),
        (
            RESPONSES,
            item(
                json!({ "type": "function_call_output", "output": [{ "type": "input_image", "image_url": link }] }),
            ),
            "image_url",
        ),
        (MESSAGES, json!({ "mcp_servers": [{ "url": link }] }), "$.mcp_servers"),
        (MESSAGES, json!({ "container": "c" }), "$.container"),
        (MESSAGES, json!({ "thread": { "type": "create" } }), "$.thread"),
        (
            MESSAGES,
            tool(json!({ "type": "web_fetch_20250910", "name": "web_fetch" })),
            "$.tools[0].type",
        ),
        (MESSAGES, part(json!({ "type": "tool_result", "content": [by_link] })), "source"),
        (
            MESSAGES,
            part(
                json!({ "type": "tool_addition", "tool": { "type": "tool_definition", "definition": { "type": "mcp_toolset" } } }),
            ),
            "definition",
        ),
        ("messages/count_tokens", part(by_link), "source"),
        ("embeddings", json!({ "input": [{ "image": link }] }), "$.input[0]"),
    ];
    for (api, changes, named) in refused {
        let got = scene.agent.ask(api, changes.clone());
        assert_eq!(got.status, 400, "{changes}");
        assert_has(&got.error(), &[named]);
        assert_eq!(parse(got.body)["type"] == "error", api.starts_with(MESSAGES));
    }
    let unknown = scene.agent.ask("files", json!({}));
    assert_eq!(unknown.status, 404);
    assert_has(&unknown.error(), &["not served", "/v1/responses"]);
    assert!(scene.provider.take().is_empty());
}

pub fn reasoning_is_not_fetched_by_its_id(scene: &Scene) {
    let summary = json!([{ "type": "summary_text", "text": "a" }]);
    let unnamed = json!({ "type": "reasoning", "summary": summary });
    let item = |members| with(with(unnamed.clone(), json!({ "id": "rs_1" })), members);
    let sealed = item(json!({ "encrypted_content": "gAAAAB" }));
    let open = item(json!({ "content": [{ "type": "reasoning_text", "text": "b" }] }));
    let empty = item(json!({ "encrypted_content": "", "content": [] }));
    let sent = scene.sent(RESPONSES, json!({ "input": [item(json!({})), sealed, empty, open] }));
    assert_eq!(sent.json()["input"], json!([unnamed, sealed, unnamed, open]));
}

pub fn a_picture_reserves_less_than_its_bytes(scene: &Scene) {
    let agent = Listening::new(&scene.office, "painter", 60_000);
    let data = "AAAA".repeat(20_000);
    let url = format!("data:image/png;base64,{data}");
    let source = json!({ "type": "base64", "media_type": "image/png", "data": data });
    let block = json!({ "type": "image", "source": source });
    let part = json!({ "type": "image_url", "image_url": { "url": url } });
    let output = json!([{ "type": "input_image", "image_url": url }]);
    for (api, request, status) in [
        (CHAT, saying(json!([part])), 200),
        (
            RESPONSES,
            json!({ "input": [{ "type": "function_call_output", "output": output }] }),
            200,
        ),
        (MESSAGES, saying(json!([{ "type": "tool_result", "content": [block] }])), 200),
        (CHAT, saying(json!([part, part])), 402),
        // The model reads these as text.
        (CHAT, saying(json!([{ "type": "text", "text": url }])), 402),
        (MESSAGES, saying(json!([{ "type": "tool_use", "input": { "content": [block] } }])), 402),
    ] {
        let got = agent.ask(api, request);
        assert_eq!(got.status, status, "{got:?}");
    }
    assert_eq!(scene.provider.take().len(), 3);
}

pub fn a_redacted_request_still_fits_its_grant(scene: &Scene) {
    let grant = r#"capped={"max_tokens": {"maximum": 50}}"#;
    let options = ["--tokens", "1000", "--allow", grant, "--otherwise", "refuse"];
    let agent = Listening::with_options(&scene.office, "granted", &options);
    let ask = |limit: u64| {
        let leak = saying(format!("ghp_{}", "a1B2".repeat(9)).into());
        let request = with(leak, json!({ "model": "capped", "max_tokens": limit }));
        agent.ask_with(MESSAGES, &["anthropic-beta: one"], request).status
    };
    assert_eq!([ask(50), ask(51)], [200, 403]);
    assert_eq!(scene.provider.take().pop().unwrap().json()["messages"][0]["content"], "[REDACTED]");
}

pub fn a_limit_is_the_clients_own_or_is_told(scene: &Scene) {
    let limits = |agent: &Listening, api, changes| {
        let got = agent.ask(api, changes);
        let mut sent = scene.provider.take().pop().expect(&got.body).json();
        sent.as_object_mut().unwrap().retain(|name, _| name.starts_with("max_"));
        (sent, got.header("anchorite-max-tokens").map(|limit| limit.parse::<u64>().unwrap()))
    };
    for (api, field) in [
        (CHAT, "max_tokens"),
        (CHAT, "max_completion_tokens"),
        (RESPONSES, "max_output_tokens"),
        (MESSAGES, "max_tokens"),
    ] {
        let asked = json!({ field: 32000 });
        assert_eq!(limits(&scene.agent, api, asked.clone()), (asked, None));
    }
    assert_eq!(limits(&scene.agent, CHAT, json!({})), (json!({}), None));
    let capped = json!({ "model": "capped", "max_completion_tokens": 32000 });
    assert_eq!(limits(&scene.agent, CHAT, capped), (json!({ "max_tokens": 500 }), Some(500)));

    let modest = Listening::new(&scene.office, "modest", 200_000);
    let chosen = (json!({ "max_output_tokens": 16384 }), Some(16384));
    assert_eq!(limits(&modest, RESPONSES, json!({})), chosen);
    let refused = modest.ask(MESSAGES, json!({ "max_tokens": 200_000 }));
    assert_eq!(
        (refused.status, &parse(refused.body)["error"]["type"]),
        (402, &json!("billing_error"))
    );
    scene.office.project.anchorite(&["cell", "tokens", "modest", "1000"]).ok();
    assert!(limits(&modest, CHAT, json!({})).1.unwrap() < 1000 - USED);
    scene.office.project.anchorite(&["cell", "tokens", "modest", "0"]).ok();
    assert_eq!(modest.ask("messages/count_tokens", json!({})).status, 402);
}

pub fn usage_is_asked_for_only_by_the_client_or_the_project(scene: &Scene) {
    let (_, mut events) = provider::chat(Some("Hello".into()));
    let usage = json!({ "choices": [], "usage": events[2]["usage"].take() });
    let ask = |events: &[Value], changes: Value| {
        let request = with(json!({ "stream": true, "max_tokens": 400 }), changes);
        let (got, charged) = scene
            .charged(|| scene.scripted(Script::stream(events), || scene.agent.ask(CHAT, request)));
        (scene.provider.take()[0].json().get("stream_options").cloned(), got.events(), charged)
    };
    let uncounted = provider::stream(&events);
    let (options, got, charged) = ask(&events, json!({}));
    assert_eq!((options, &got), (None, &uncounted));
    assert!((400..500).contains(&charged), "{charged}");

    events.insert(3, usage);
    let own = json!({ "include_usage": true, "include_obfuscation": false });
    let expected = (Some(own.clone()), provider::stream(&events), USED);
    assert_eq!(ask(&events, json!({ "stream_options": own })), expected);
    let expected = (Some(json!({ "include_usage": true })), uncounted, USED);
    assert_eq!(ask(&events, json!({ "model": "capped" })), expected);
}

pub fn anthropics_headers_are_screened_and_shown_to_an_approver(scene: &Scene) {
    let headers = [
        "anthropic-beta: one",
        "anthropic-beta: two",
        "anthropic-version: 2030-01-01",
        "x-other: a",
    ];
    std::thread::scope(|scope| {
        let office = &scene.office;
        let deciding = scope.spawn(|| office.decide("approve"));
        let got =
            scene.agent.ask_with("messages?beta=true", &headers, json!({ "model": "guarded" }));
        assert_eq!(got.status, 200, "{got:?}");
        let shown = deciding.join().unwrap();
        assert_eq!(shown["address"], scene.provider.url("/v1/messages"));
        let head = "anthropic-version: 2030-01-01\nanthropic-beta: one,two\n\n{";
        assert!(shown["payload"].as_str().unwrap().starts_with(head), "{shown}");
    });
    let sent = scene.provider.take().pop().unwrap().headers;
    assert_eq!([&sent["anthropic-beta"], &sent["anthropic-version"]], ["one,two", "2030-01-01"]);
    assert!(!sent.contains_key("x-other"));

    scene.agent.ask_with(MESSAGES, &headers, json!({ "model": "capped" }));
    let sent = scene.provider.take().pop().unwrap().headers;
    assert_eq!((&*sent["anthropic-version"], sent.get("x-api-key")), ("2020-01-01", None));

    let leak = format!("ghp_{}", "a1B2".repeat(9));
    for (value, status, named) in [(leak, 403, "github-token"), ("a".repeat(3000), 400, "at most")]
    {
        let got = scene.agent.ask_with(MESSAGES, &[&format!("anthropic-beta: {value}")], json!({}));
        assert_eq!(got.status, status);
        assert_has(&got.error(), &[named]);
    }
    assert!(scene.provider.take().is_empty());
}

/// The block that gives the model a tool in mid-conversation.
fn adding(definition: Value) -> Value {
    json!({ "type": "tool_addition", "tool": { "type": "tool_definition", "definition": definition } })
}

fn saying(content: Value) -> Value {
    json!({ "messages": [{ "role": "user", "content": content }] })
}
