//! Each API in which a model can be asked, from its clients' own packages down to the bytes.

mod llama;
mod provider;
mod replies;
mod requests;
mod scene;

use anchorite_tests::assert_has;
use anchorite_tests::office::{SECRET, parse};
use serde_json::json;

use self::provider::{ECHOED, USED};
use self::scene::{Scene, Script};

#[test]
fn the_providers_own_packages_finish_a_loop_of_tool_calls_in_each_dialect() {
    let scene = Scene::new();
    let (got, charged) = scene.charged(|| scene.agent.sdks("loop"));
    let answers = json!(vec![format!("The tool says {ECHOED}"); 2]);
    for client in ["chat", "responses", "messages", "agent"] {
        assert_eq!(got["answers"][client], answers, "{client}");
    }
    assert_eq!([&got["count"], &got["dimensions"]], [14, 2]);
    assert_eq!(got["models"], json!(["capped", "guarded", "small"]));
    // Each of four clients takes two turns, whole and streamed. The embedding costs as much, and the count nothing.
    assert_eq!(charged, (4 * 2 * 2 + 1) * USED);

    for request in scene.provider.take() {
        let is_anthropic = request.target.starts_with("/v1/messages");
        let header = |name| request.headers.get(name).map(String::as_str);
        assert_eq!(header("authorization"), Some(&*format!("Bearer {SECRET}")));
        assert_eq!(header("x-api-key"), is_anthropic.then_some(SECRET));
        assert_eq!(header("anthropic-version").is_some(), is_anthropic);
        assert_eq!(request.json()["model"], "real");
    }
    // The agent's two calls of `echo` have receipts too.
    let project = &scene.office.project;
    project.write("log.jsonl", project.anchorite(&["audit", "export"]).ok());
    let receipts = ".anchorite/test/cells/agent.receipts.jsonl";
    let verified = project.json(&["audit", "verify", "log.jsonl", "--receipts", receipts]);
    assert_eq!(verified["receipts"], 4 * 2 * 2 + 2 + 2);
    assert_has(
        &project.anchorite(&["audit", "show", "--cell", "agent"]).ok(),
        &["to small (messages/count_tokens)"],
    );

    let raised = scene.scripted(Script::stream(&[": wait".into()]), || scene.agent.sdks("fail"));
    for client in ["chat", "responses", "messages", "agent"] {
        assert_has(raised[client].as_str().unwrap(), &["raised ", "ended early"]);
    }
    a_tool_names_its_dialect(&scene);
}

#[test]
fn a_request_goes_as_it_was_written_unless_data_would_go_further() {
    let scene = Scene::new();
    requests::what_real_clients_send_is_passed_on(&scene);
    requests::what_would_reach_further_is_refused(&scene);
    requests::reasoning_is_not_fetched_by_its_id(&scene);
    requests::a_picture_reserves_less_than_its_bytes(&scene);
    requests::a_redacted_request_still_fits_its_grant(&scene);
    requests::a_limit_is_the_clients_own_or_is_told(&scene);
    requests::usage_is_asked_for_only_by_the_client_or_the_project(&scene);
    requests::anthropics_headers_are_screened_and_shown_to_an_approver(&scene);
}

#[test]
fn a_reply_keeps_its_providers_meaning_and_is_checked_in_each_dialect() {
    let scene = Scene::new();
    replies::an_error_keeps_its_status_body_and_advice(&scene);
    replies::a_stream_keeps_its_names_comments_and_pings(&scene);
    replies::a_stream_closes_only_if_it_is_whole(&scene);
    replies::the_credential_is_not_spelt_and_orders_are_noticed(&scene);
    replies::an_answer_is_held_to_its_reservation(&scene);
    replies::usage_is_charged_wherever_it_is_told(&scene);
}

fn a_tool_names_its_dialect(scene: &Scene) {
    let invoke = |request| scene.office.send("agent", "invoke small", request);
    let embedded = parse(invoke(json!({ "api": "embeddings", "input": "hi" })).ok());
    assert_eq!(embedded["data"][0]["embedding"], json!([0.6, 0.8]));
    assert_eq!(
        scene.provider.take().pop().unwrap().json(),
        json!({ "model": "real", "input": "hi" })
    );
    let message = parse(invoke(json!({ "api": "messages", "messages": [], "max_tokens": 9 })).ok());
    assert_eq!(message["stop_reason"], "tool_use");
    assert_eq!(scene.provider.take()[0].headers["anthropic-version"], "2023-06-01");
    invoke(json!({ "api": "files", "input": "hi" })).fails(1, &["api is one of"]);
    invoke(json!({ "api": "responses", "input": "hi", "store": true })).fails(1, &["$.store"]);
}
