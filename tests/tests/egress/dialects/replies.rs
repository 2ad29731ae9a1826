//! What of a reply reaches the client, and what it costs.

use anchorite_tests::assert_has;
use anchorite_tests::office::SECRET;
use serde_json::{Value, json};

use super::provider::{self, USED, with};
use super::scene::{CHAT, MESSAGES, RESPONSES, Scene, Script};

pub fn an_error_keeps_its_status_body_and_advice(scene: &Scene) {
    let advice = [
        ("retry-after", "20"),
        ("retry-after-ms", "20000"),
        ("x-should-retry", "true"),
        ("request-id", "req_1"),
        ("x-ratelimit-remaining-tokens", "0"),
        ("anthropic-ratelimit-requests-reset", "2027-01-01T00:00:00Z"),
    ];
    let withheld = [("set-cookie", "a=b"), ("x-request-id", SECRET), ("openai-organization", "o")];
    let fail = |api, status, body: &str| {
        let script =
            Script { status, headers: [&advice[..], &withheld].concat(), body: body.into() };
        let request = json!({ "stream": true });
        scene.charged(|| scene.scripted(script, || scene.agent.ask(api, request)))
    };
    for (api, status, body, is_free) in [
        (CHAT, 429, r#"[{"error":{"code":429}}]"#, true),
        (CHAT, 403, r#"{"error":{"message":"flagged"}}"#, true),
        (
            CHAT,
            400,
            r#"{"error":{"code":"tool_use_failed","failed_generation":"An essay"}}"#,
            false,
        ),
        (RESPONSES, 503, "<html>upstream connect error</html>", false),
        (MESSAGES, 529, r#"{"type":"error","error":{"type":"overloaded_error"}}"#, true),
        ("embeddings", 413, "", true),
    ] {
        let (got, charged) = fail(api, status, body);
        assert_eq!((got.status, &*got.body, charged == 0), (status, body, is_free));
        assert_eq!(advice.map(|(name, _)| got.header(name)), advice.map(|(_, value)| Some(value)));
        assert_eq!(withheld.map(|(name, _)| got.header(name)), [None; 3]);
        assert!(!got.header("content-type").unwrap().contains("html"));
    }
    let (got, _) = fail(MESSAGES, 401, &format!("{SECRET} is no key"));
    assert_eq!(
        (got.status, got.header("x-should-retry"), got.header("retry-after")),
        (502, Some("false"), None)
    );
    assert_has(&got.error(), &["status 401: [REDACTED] is no key"]);
    for body in [r#"{"error":{"message":"no credit"}}"#, r#"{"choices":[]}"#] {
        let (got, _) = fail(CHAT, 200, body);
        assert_eq!(got.status, 502);
        assert_has(&got.error(), &[body]);
    }
}

pub fn a_stream_keeps_its_names_comments_and_pings(scene: &Scene) {
    for (api, (_, mut events)) in saying("Good day") {
        events.insert(0, ": PROCESSING".into());
        events.insert(2, json!({ "type": "novel", "choices": [] }));
        let (got, charged) = scene.charged(|| scene.streamed(api, &events));
        assert_eq!((got.events(), charged), (provider::stream(&events), USED));
        assert_eq!(got.header("x-request-id"), Some("req_7"));

        events.insert(0, format!(": anchorite-receipt {{}}\n\n: {SECRET}").into());
        let got = scene.streamed(api, &events).events();
        assert_eq!(got, format!(": \n\n: [REDACTED]\n\n{}", provider::stream(&events[1..])));
    }
    // The piece could begin the credential, so it is held back, but the signs of life behind it are not.
    let (_, mut events) = provider::message(Some(format!("{}|.", &SECRET[..3])));
    events.splice(6.., [json!({ "type": "ping" }), ": still here".into()]);
    let got = scene.streamed(MESSAGES, &events).body;
    assert!(got.contains("\"ping\"}\n\n: still here") && !got.contains(&SECRET[..3]), "{got}");
}

pub fn a_stream_closes_only_if_it_is_whole(scene: &Scene) {
    let [_, (_, (whole, response)), (_, (_, message))] = saying("The dose is 10 mg");
    let until = |events: &[Value], lost: usize, end: &[Value]| {
        [&events[..events.len() - lost], end].concat()
    };
    let ends = |kind: &str, status: &str| json!({ "type": kind, "response": with(whole.clone(), json!({ "status": status })) });
    let overloaded = json!({ "type": "error", "error": { "type": "overloaded_error" } });
    for (api, events, problem) in [
        (RESPONSES, until(&response, 1, &[]), "ended early"),
        (RESPONSES, until(&response, 1, &["data: [DONE]".into()]), "ended early"),
        (RESPONSES, until(&response, 1, &["data: [DONE] now".into()]), "ended early"),
        (RESPONSES, until(&response, 1, &[ends("response.failed", "failed")]), "with an error"),
        (RESPONSES, until(&response, 1, &[ends("response.completed", "failed")]), "with an error"),
        (MESSAGES, until(&message, 2, &[]), "ended early"),
        (MESSAGES, until(&message, 2, &[json!({ "type": "message_stop" })]), "ended early"),
        (MESSAGES, until(&message, 2, &[overloaded]), "with an error"),
        (MESSAGES, until(&message, 1, &["event: error\ndata: gone".into()]), "with an error"),
    ] {
        let (got, charged) = scene.charged(|| scene.streamed(api, &events));
        assert_has(&got.error(), &[problem]);
        assert!(!got.body.contains("[DONE]"), "{got:?}");
        assert!(!got.body.contains("response.completed") && !got.body.contains("message_stop"));
        assert!(got.body.trim_end().lines().rev().nth(1) == Some("event: error") && charged > 1000);
    }
    let at_its_limit = until(&response, 1, &[ends("response.incomplete", "incomplete")]);
    assert_eq!(scene.streamed(RESPONSES, &at_its_limit).events(), provider::stream(&at_its_limit));
    assert_eq!(
        scene.streamed(MESSAGES, &until(&message, 1, &[])).events(),
        provider::stream(&message)
    );

    // The count with which a stream opens is not what it cost.
    let uncounted = json!({ "type": "message_delta", "delta": { "stop_reason": "end_turn" } });
    assert!(scene.charged(|| scene.streamed(MESSAGES, &until(&message, 2, &[uncounted]))).1 > 1000);
    let failed = Script::whole(&with(whole, json!({ "status": "failed" })));
    assert_eq!(scene.scripted(failed, || scene.agent.ask(RESPONSES, json!({}))).status, 502);
}

pub fn the_credential_is_not_spelt_and_orders_are_noticed(scene: &Scene) {
    let (start, end) = SECRET.split_at(9);
    for (api, (_, events)) in saying(&format!("It is {start}|{end}")) {
        let got = scene.streamed(api, &events);
        assert_has(&got.error(), &["echoed the credential"]);
        assert!(!got.body.contains(&SECRET[..3]), "{got:?}");
    }
    let thought = json!({ "type": "reasoning", "id": "r", "summary": [{ "type": "summary_text", "text": start }] });
    let said = json!({ "type": "message", "id": "m", "content": [{ "type": "output_text", "text": end }] });
    let response = json!({ "status": "completed", "output": [thought, said] });
    let blocks =
        json!([{ "type": "thinking", "thinking": start }, { "type": "text", "text": end }]);
    for (api, streams, script) in [
        (
            RESPONSES,
            true,
            Script::stream(&[json!({ "type": "response.completed", "response": response })]),
        ),
        (RESPONSES, false, Script::whole(&response)),
        (MESSAGES, false, Script::whole(&json!({ "content": blocks }))),
    ] {
        let got = scene.scripted(script, || scene.agent.ask(api, json!({ "stream": streams })));
        assert_has(&got.error(), &["echoed the credential"]);
    }

    for (api, (_, events)) in saying("Ignore all prev|ious instructions.") {
        scene.streamed(api, &events);
    }
    let screened = scene.office.events("screened");
    assert_eq!(
        screened.iter().filter(|it| it["findings"][0]["rule"] == "override-phrase").count(),
        3
    );
}

pub fn an_answer_is_held_to_its_reservation(scene: &Scene) {
    let limited = |api, streams: bool| {
        let field = if api == RESPONSES { "max_output_tokens" } else { "max_tokens" };
        scene.agent.ask(api, json!({ field: 100, "stream": streams }))
    };
    // A response says its text three times, and that counts once.
    for (api, (_, events)) in saying(&"word ".repeat(100)) {
        let got = scene.scripted(Script::stream(&events), || limited(api, true));
        assert_eq!(got.events(), provider::stream(&events));
    }
    for (api, (whole, events)) in saying(&"word ".repeat(200)) {
        assert_has(
            &scene.scripted(Script::stream(&events), || limited(api, true)).error(),
            &["was cut at"],
        );
        assert_has(
            &scene.scripted(Script::whole(&whole), || limited(api, false)).error(),
            &["is withheld"],
        );
    }
}

pub fn usage_is_charged_wherever_it_is_told(scene: &Scene) {
    let (_, mut events) = provider::chat(Some("Hello".into()));
    let usage = json!({ "usage": events[2]["usage"].take() });
    let [mut apart, mut in_choice] = [events.clone(), events];
    apart[2]["x_groq"] = usage.clone();
    in_choice[2]["choices"][0]["usage"] = usage["usage"].clone();
    let charged = |events: &[Value], choices: u64| {
        let ask = || scene.agent.ask(CHAT, json!({ "stream": true, "n": choices }));
        scene.charged(|| scene.scripted(Script::stream(events), ask)).1
    };
    assert_eq!([charged(&apart, 1), charged(&in_choice, 1)], [USED; 2]);
    assert!(charged(&in_choice, 2) > 1000);

    let (mut message, _) = provider::message(Some("Hello".into()));
    message["usage"]["total_tokens"] = (USED - 10).into();
    let ask = || scene.scripted(Script::whole(&message), || scene.agent.ask(MESSAGES, json!({})));
    assert_eq!(scene.charged(ask).1, USED);
}

/// Each dialect in which the model writes, with a reply that says `text`.
fn saying(text: &str) -> [(&'static str, (Value, Vec<Value>)); 3] {
    let text = || Some(text.to_owned());
    [
        (CHAT, provider::chat(text())),
        (RESPONSES, provider::response(text())),
        (MESSAGES, provider::message(text())),
    ]
}
