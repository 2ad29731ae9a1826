//! What `fetch` and the SDK ask of the gate, and what they make of its answers.

use anchorite_wire::effect::{Answer, Effect, Op};
use anchorite_wire::fields;
use serde_json::{Value, json};

use crate::evaluate;

#[test]
fn a_url_leads_to_the_destination_that_allows_it() {
    for (arguments, destination) in [
        (r#""https://API.test:443/v1?a""#, "reading"),
        (r#""https://api.test/v1/a", { method: "post" }"#, "writing"),
        (r#"new URL("https://api.test/v1/files/a")"#, "files"),
        (r#"new Request("https://api.test/v1/files/../filesystem")"#, "reading"),
        (r#""https://twice.test:8443/", { destination: "other" }"#, "other"),
        (r#""/a", { destination: "other" }"#, "other"),
        // The gate is left to refuse these.
        (r#""/a", { destination: "new" }"#, "new"),
        (r#""https://api.test/v10""#, "reading"),
    ] {
        let call = evaluate(&format!("return (await fetch({arguments})).status"), no_content);
        assert_eq!(
            (call.json(), &*call.effects[0].target),
            (json!(204), destination),
            "{arguments}"
        );
    }
    for (arguments, reason) in [
        (
            r#""https://api.test.example/v1""#,
            "no net.egress destination is at https://api.test.example",
        ),
        (r#""http://api.test/v1""#, "no net.egress destination"),
        (r#""https://twice.test/""#, "no net.egress destination"),
        (r#""https://twice.test:8443/""#, "fits the destinations one and other"),
        (r#""https://api.test/v1", { destination: "one" }"#, "one is at https://twice.test:8443"),
        (r#""//api.test/v1", { destination: "one" }"#, "not at https://api.test"),
        (r#""https://api.test/v1", { destination: "new" }"#, "no net.egress destination new"),
        (r#""//api.test/v1", { destination: "new" }"#, "no net.egress destination new"),
        (r#""https://a:b@api.test/v1""#, "name or password"),
        (r#""https://api.test/v1", { method: "POST", body: Uint8Array.of(255) }"#, "must be UTF-8"),
        (r#""https://api.test/v1", { signal: AbortSignal.abort() }"#, "AbortError"),
    ] {
        let call = evaluate(&format!("await fetch({arguments})"), no_content);
        call.fails(&[reason]);
        assert_eq!(call.effects, []);
    }
}

#[test]
fn a_request_and_its_reply_arrive_whole() {
    let body = r#"const init = { method: "POST", headers: { Accept: "*/*" }, body: "é\0" };
        const reply = await fetch("https://api.test/v1/a b?q=é#part", init);
        return [reply.status, reply.ok, reply.url, [...reply.headers], [...await reply.bytes()]];"#;
    let reply = json!({ "status": 404, "headers": { "etag": "€" }, "body_base64": "AP8=" });
    let call = evaluate(body, |_| Answer::Done(reply.to_string().into()));
    let url = "https://api.test/v1/a%20b?q=%C3%A9";
    assert_eq!(call.json(), json!([404, false, url, [["etag", "\u{e2}\u{82}\u{ac}"]], [0, 255]]));
    let headers = json!({ "accept": "*/*", "content-type": "text/plain;charset=UTF-8" });
    assert_eq!(
        serde_json::from_slice::<Value>(&call.effects[0].payload).unwrap(),
        json!({ "method": "POST", "path": "/v1/a%20b?q=%C3%A9", "headers": headers, "body": "é\0" })
    );

    let lost = |_: &Effect| Answer::Failed("the reply was lost".into());
    evaluate(body, lost).fails(&["TypeError: fetch failed: the reply was lost"]);
}

#[test]
fn a_scan_goes_on_where_each_answer_ends() {
    let large = vec![b'x'; 1 << 20];
    let objects = ["a", "b", "c", "é"].map(|key| (key, large.as_slice()));
    let answer = |effect: &Effect| {
        assert_eq!((effect.op, &effect.payload[..]), (Op::Scan, &b""[..]));
        Answer::Done(fields::page(objects.into_iter().filter(|(key, _)| **key >= *effect.key)).0)
    };
    let body = r#"const found = sdk.store.scanBytes("c", { from: "b" });
        return Array.from(found, ([key, value]) => [key, value.buffer.byteLength]);"#;
    let call = evaluate(body, answer);
    assert_eq!(call.json(), json!([["b", 1 << 20], ["c", 1 << 20], ["é", 1 << 20]]));
    assert!(call.effects.len() > 1);
}

#[test]
fn bytes_that_are_not_utf_8_are_never_given_as_text() {
    for (expression, way) in [
        (r#"sdk.store.get("c", "k")"#, "c/k is not UTF-8 text; read it with store.getBytes"),
        (
            r#"[...sdk.store.scan("c")][0][1]"#,
            "c/k is not UTF-8 text; read it with store.scanBytes",
        ),
        (r#"sdk.invoke("t")"#, "the output of t is not UTF-8 text"),
    ] {
        let read = |value: &[u8]| {
            evaluate(&format!("return {expression}"), |effect| match effect.op {
                Op::Scan => Answer::Done(fields::page([("k", value)].into_iter()).0),
                _ => Answer::Done(value.into()),
            })
        };
        read(b"caf\xe9").fails(&[way]);
        assert_eq!(read("\u{feff}\u{fffd}".as_bytes()).json(), "\u{feff}\u{fffd}");
    }
}

#[test]
fn a_value_of_the_wrong_type_is_never_sent() {
    for (statement, reason) in [
        (r#"sdk.store.put("c", undefined, "a")"#, "takes text or bytes, not undefined"),
        (r#"sdk.store.put("c", "k", { a: 1 })"#, "takes text or bytes, not object"),
        (r#"sdk.pay("d", 1.5, "")"#, "a whole number above zero"),
        (r#"sdk.pay("d", 2n ** 64n + 1n, "")"#, "a whole number above zero"),
        (r#"sdk.pay("d", -(2n ** 64n) + 1n, "")"#, "a whole number above zero"),
    ] {
        let call = evaluate(statement, no_content);
        call.fails(&[reason]);
        assert_eq!(call.effects, []);
    }
}

fn no_content(_: &Effect) -> Answer {
    Answer::Done(br#"{"status":204,"headers":{},"body":""}"#.into())
}
