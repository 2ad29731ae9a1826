//! A provider that speaks every dialect. Its model calls the tool `echo`, and then says what came of that.

use serde_json::{Value, json};

/// What the model has `echo` say.
pub const ECHOED: &str = "it is Paris";
/// What the provider says that each answer used.
pub const USED: u64 = 30;
const ARGUMENTS: [&str; 2] = [r#"{"text":"it is"#, r#" Paris"}"#];

/// The model's whole reply to `request` at `path`, and the same as events.
pub fn answer(path: &str, request: &Value) -> (Value, Vec<Value>) {
    let last =
        |list: &str| request[list].as_array().and_then(|it| it.last()).unwrap_or(&Value::Null);
    let told = |result: &Value| {
        let text = result.as_str().or(result[0]["text"].as_str());
        text.map(|text| format!("The tool says {text}"))
    };
    match path {
        "/v1/chat/completions" => {
            chat(told(&last("messages")["content"]).filter(|_| last("messages")["role"] == "tool"))
        }
        "/v1/responses" => response(told(&last("input")["output"])),
        "/v1/messages" => message(told(&last("messages")["content"][0]["content"])),
        "/v1/messages/count_tokens" => (json!({ "input_tokens": 14 }), Vec::new()),
        "/v1/embeddings" => {
            let data = json!([{ "object": "embedding", "index": 0, "embedding": [0.6, 0.8] }]);
            (json!({ "data": data, "usage": { "prompt_tokens": USED } }), Vec::new())
        }
        _ => panic!("{path} is no route of this provider"),
    }
}

/// Events as a stream, each named by its type if it has one. A string is written as it is.
pub fn stream(events: &[Value]) -> String {
    String::from_iter(events.iter().map(|event| match (event.as_str(), event["type"].as_str()) {
        (Some(text), _) => format!("{text}\n\n"),
        (_, Some(name)) => format!("event: {name}\ndata: {event}\n\n"),
        _ => format!("data: {event}\n\n"),
    }))
}

/// A chat that says `text`, or without one calls the tool. So it is with the other two.
pub fn chat(text: Option<String>) -> (Value, Vec<Value>) {
    let call = |arguments: &str| {
        let function = json!({ "name": "echo", "arguments": arguments });
        json!([{ "index": 0, "id": "call_1", "type": "function", "function": function }])
    };
    let (reason, message, deltas) = match &text {
        Some(text) => {
            ("stop", json!({ "content": text }), words(text, |word| json!({ "content": word })))
        }
        None => {
            let rest = json!([{ "index": 0, "function": { "arguments": ARGUMENTS[1] } }]);
            let deltas = [call(ARGUMENTS[0]), rest].map(|calls| json!({ "tool_calls": calls }));
            ("tool_calls", json!({ "tool_calls": call(&ARGUMENTS.concat()) }), deltas.to_vec())
        }
    };
    let usage = json!({ "prompt_tokens": USED - 3, "completion_tokens": 3, "total_tokens": USED });
    let chunk = |delta: Value, reason: Option<&str>| {
        let choices = json!([{ "index": 0, "delta": delta, "finish_reason": reason }]);
        json!({ "id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": choices })
    };
    let role = json!({ "role": "assistant" });
    let mut events = vec![chunk(role.clone(), None)];
    events.extend(deltas.into_iter().map(|delta| chunk(delta, None)));
    events.push(with(chunk(json!({}), Some(reason)), json!({ "usage": usage })));
    events.push("data: [DONE]".into());
    let choice = json!({ "index": 0, "message": with(message, role), "finish_reason": reason });
    (json!({ "id": "c", "choices": [choice], "usage": usage }), events)
}

pub fn response(text: Option<String>) -> (Value, Vec<Value>) {
    let thought = json!({ "type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "gAAAAB-_x==" });
    let delta = |kind: &str, piece: &str| json!({ "type": kind, "item_id": "i", "output_index": 1, "content_index": 0, "delta": piece });
    let (item, deltas) = match &text {
        Some(text) => {
            let part = json!({ "type": "output_text", "text": text, "annotations": [] });
            let item = json!({ "type": "message", "id": "i", "role": "assistant", "status": "completed", "content": [part] });
            (item, words(text, |word| delta("response.output_text.delta", word)))
        }
        None => {
            let item = json!({ "type": "function_call", "id": "i", "call_id": "call_1", "name": "echo", "arguments": ARGUMENTS.concat() });
            let deltas = ARGUMENTS.map(|it| delta("response.function_call_arguments.delta", it));
            (item, deltas.to_vec())
        }
    };
    let usage = json!({
        "input_tokens": USED - 3, "output_tokens": 3, "total_tokens": USED,
        "input_tokens_details": { "cached_tokens": 0, "cache_write_tokens": 0 },
        "output_tokens_details": { "reasoning_tokens": 0 },
    });
    let begun = json!({ "id": "r", "object": "response", "status": "in_progress", "error": null, "output": [] });
    let whole = with(
        begun.clone(),
        json!({ "status": "completed", "output": [thought, item], "usage": usage }),
    );
    let done = |index, item| json!({ "type": "response.output_item.done", "output_index": index, "item": item });
    let start = vec![json!({ "type": "response.created", "response": begun }), done(0, thought)];
    let end = vec![done(1, item), json!({ "type": "response.completed", "response": whole })];
    (whole, [start, deltas, end].concat())
}

pub fn message(text: Option<String>) -> (Value, Vec<Value>) {
    let thought = json!({ "type": "thinking", "thinking": "Step 1: ask.", "signature": "Eq/+x==" });
    let delta = |delta| json!({ "type": "content_block_delta", "index": 1, "delta": delta });
    let (reason, empty, filled, deltas) = match &text {
        Some(text) => {
            let deltas = words(text, |word| delta(json!({ "type": "text_delta", "text": word })));
            ("end_turn", json!({ "type": "text", "text": "" }), json!({ "text": text }), deltas)
        }
        None => {
            let empty = json!({ "type": "tool_use", "id": "toolu_1", "name": "echo", "input": {} });
            let piece = |it| delta(json!({ "type": "input_json_delta", "partial_json": it }));
            (
                "tool_use",
                empty,
                json!({ "input": { "text": ECHOED } }),
                ARGUMENTS.map(piece).to_vec(),
            )
        }
    };
    let usage = |output| json!({ "input_tokens": USED - 13, "cache_read_input_tokens": 10, "output_tokens": output });
    let begun = json!({ "id": "m", "type": "message", "role": "assistant", "model": "m", "content": [], "stop_reason": null, "usage": usage(1) });
    let opens = |index, block: &Value| json!({ "type": "content_block_start", "index": index, "content_block": block });
    let closes = |index| json!({ "type": "content_block_stop", "index": index });
    let start = vec![
        json!({ "type": "message_start", "message": begun }),
        json!({ "type": "ping" }),
        opens(0, &thought),
        closes(0),
        opens(1, &empty),
    ];
    let end = vec![
        closes(1),
        json!({ "type": "message_delta", "delta": { "stop_reason": reason }, "usage": { "output_tokens": 3 } }),
        json!({ "type": "message_stop" }),
    ];
    let ending = json!({ "content": [thought, with(empty, filled)], "stop_reason": reason, "usage": usage(3) });
    (with(begun, ending), [start, deltas, end].concat())
}

/// `object`, with these members added or changed.
pub fn with(mut object: Value, members: Value) -> Value {
    object.as_object_mut().unwrap().extend(members.as_object().unwrap().clone());
    object
}

/// An event for each piece of `text`, which is cut at each `|` and after each space.
fn words(text: &str, event: impl Fn(&str) -> Value) -> Vec<Value> {
    text.split_inclusive(' ').flat_map(|word| word.split('|')).map(event).collect()
}
