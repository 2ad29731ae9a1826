//! Wassette's example components, unchanged, in the booted image. CONTRIBUTING.md says how to get them.
//!
//! They name real hosts. The VM's network is modelled, and leads each name to one server on loopback.

mod scene;
mod web;

use std::process::Command;

use anchorite_tests::Ran;
use anchorite_tests::office::{SECRET, parse};
use serde_json::json;

use self::scene::Scene;

#[test]
#[ignore = "slow, and needs ANCHORITE_WASSETTE"]
fn slow_wassettes_examples_work_and_their_http_goes_through_the_gate() {
    Scene::run(|scene| {
        python(scene);
        javascript(scene);
        rust(scene);
        the_gate_refuses_what_the_project_does_not_allow(scene);
    });
}

fn python(scene: &Scene) {
    let eval = |text: &str| scene.call("py_eval", json!({ "expression": text }), &[]);
    assert_eq!(
        eval("[n * n for n in range(4)] + [2 ** 70]").ok(),
        "[0, 1, 4, 9, 1180591620717411303424]\n"
    );
    eval("1 / 0").fails(1, &["ZeroDivisionError: division by zero"]);
    let statements = json!({ "statements": "for word in 'été', 'hiver': print(word.upper())" });
    assert_eq!(scene.call("py_exec", statements, &[]).ok(), "ÉTÉ\nHIVER\n");
}

fn javascript(scene: &Scene) {
    let told = scene.call("time", json!({}), &[]).ok();
    let [early, late] = ["-5 minutes", "+5 minutes"].map(|offset| {
        let mut date = Command::new("date");
        date.args(["--utc", "--date", offset, "+%FT%T"]);
        Ran::of(date, b"").ok()
    });
    assert!(early < told && told < late, "{told}");

    let requests = [
        "GET api.openweathermap.org/geo/1.0/direct?q=Oslo&limit=1&appid=weather-key",
        "GET api.openweathermap.org/data/2.5/weather?lat=59.91&lon=10.75&appid=weather-key&units=metric",
    ];
    assert_eq!(scene.call("weather", json!({ "city": "Oslo" }), &requests).ok(), "-3.5\n");

    let requests = [
        "GET geocoding-api.open-meteo.com/v1/search?name=Troms%C3%B8&count=1&language=en&format=json",
        "GET api.open-meteo.com/v1/forecast?latitude=69.65&longitude=18.96&current=temperature_2m",
    ];
    assert_eq!(scene.call("meteo", json!({ "city": "Tromsø" }), &requests).ok(), "-11.25\n");

    let arguments = json!({ "name": "notes", "description": "Mine", "private": true });
    let post = ["POST api.github.com/user/repos"];
    let made = parse(scene.call("github_create_repository", arguments.clone(), &post).ok());
    assert_eq!(made, json!({ "id": 7, "asked": arguments }));
    let seen = scene.last_request();
    // The component has only a stand-in for the token.
    assert_eq!(seen.headers["authorization"], format!("Bearer {SECRET}"));
    assert_eq!(seen.headers["x-github-api-version"], "2022-11-28");
    let absent = json!({ "owner": "ann", "repo": "absent" });
    scene
        .call("github_get_repository", absent, &["GET api.github.com/repos/ann/absent"])
        .fails(1, &["GitHub API error (404): no such page"]);
}

fn rust(scene: &Scene) {
    let url = json!({ "url": "https://example.com/docs/page" });
    let page = scene.call("fetch", url, &["GET example.com/docs/page"]).ok();
    assert_eq!(page, "# Café\n\n[More](/more)\n");

    let request = ["GET context7.com/api/v1/search?query=left%20pad"];
    let arguments = json!({ "library-name": "left pad" });
    let found = parse(scene.call("context7_resolve_library_id", arguments, &request).ok());
    let library = json!({
        "id": "/a/left-pad", "name": "Left pad", "description": "Pads", "code-snippets": 12,
        "trust-score": 9, "versions": ["1.3.0"],
    });
    assert_eq!(json!([found["success"], found["results"]]), json!([true, [library]]));
}

fn the_gate_refuses_what_the_project_does_not_allow(scene: &Scene) {
    let fetch = |url: &str| scene.call("fetch", json!({ "url": url }), &[]);
    fetch("https://example.com/admin").fails(1, &["may not send this to \"site\""]);
    // This destination is another tool's.
    fetch("https://api.github.com/user").fails(1, &["github"]);
    fetch("https://other.test/").fails(1, &["no net.egress destination at https://other.test"]);
    let effects = scene.office.events("effect");
    let refusals = effects.iter().filter_map(|effect| effect["verdict"].get("refused"));
    assert_eq!(Vec::from_iter(refusals), ["route", "undeclared"]);
}
