//! One Anchorite as another's upstream and model. The far one runs on the platform model with a
//! real broker, and has an attested provider of its own.

use anchorite_model::Vendor;
use anchorite_tests::office::{Office, PUBLIC, parse};
use anchorite_tests::provider::{Fault, Layout};
use anchorite_tests::tee::{Deployment, Host, INSTANCE, Launched, PINS};
use anchorite_tests::{Ran, assert_has, eventually};
use anchorite_wire::policy::Tee;
use serde_json::json;

use crate::{Scene, prompt};

#[test]
#[ignore = "slow"]
fn slow_another_anchorite_serves_tools_and_a_model_only_as_pinned() {
    let scene = Scene::new();
    let provider = scene.provider("inner", Layout::Near, "");
    scene.pin("inner", &provider, &[]).ok();
    let Scene { office: Office { project, .. }, makers } = scene;
    // The image is built with the firmware in the user's cache.
    let project = project.without_variable("XDG_CACHE_HOME");
    let mut host = Host::of_vendor(project, Tee::Tdx, Vendor::Intel(makers.intel.clone()));
    host.service = makers.start_service();
    let far = Deployment::on(host);
    let vm = far.launch(&[]);
    far.anchorite(&vm, &["cell", "new", "peer", "--tokens", "100000", "--out", "peer.json"]).ok();
    let key = parse(far.host.project.read("peer.json"))["key"].as_str().unwrap().to_owned();

    let near = Office { project: makers.serve(Office::default().project), ..Office::default() };
    declare(&near, &far, &vm);
    let project = &near.project;
    project.write("key", &key);
    project.anchorite(&["upstream", "pin", "far", "--secret-file", "key"]).ok();
    near.add_courier(&["tool.invoke=relayed", "tool.invoke=stranger"]);
    Ran::of(project.command(&["secret", "set", "far-key", "--test"]), key.as_bytes()).ok();
    let _booted = project.boot();
    project.anchorite(&["cell", "new", "agent", "--tokens", "100000"]).ok();

    // A VM with a TEE takes no bearer key, so the key was proved for the connection.
    let echo = || project.call("agent", "far_echo", json!({ "text": "over there" }));
    assert_has(&echo().ok(), &["over there"]);
    provider.commit(Some(Fault::GpuReport));
    prompt(&near, "agent", "relayed").fails(1, &["\\\"inner\\\" is not attested", "its GPUs"]);
    assert!(provider.prompts().is_empty());
    provider.commit(None);
    assert_has(&prompt(&near, "agent", "relayed").ok(), &["Hello."]);
    assert_eq!(provider.prompts().len(), 1);
    prompt(&near, "agent", "stranger").fails(1, &["nothing was sent", "is not a pinned one"]);

    let export = project.anchorite(&["audit", "export"]).ok();
    let report = Ran::of(project.command(&["audit", "verify", "-"]), export.as_bytes()).ok();
    assert_has(
        &report,
        &["\"far\" is attested (anchorite)", "\"relayed\" is attested (anchorite)"],
    );
    let export = far.anchorite(&vm, &["audit", "export"]).ok();
    let verify = far.host.command(&["audit", "verify", "-", "--pins", PINS]);
    assert_has(&Ran::of(verify, export.as_bytes()).ok(), &["\"inner\" is attested (near)"]);

    // Its key is used no longer than its own broker vouches for it.
    let is_brief = |it: &serde_json::Value| {
        it["key"]["expires"].as_u64().unwrap() <= it["key"]["time"].as_u64().unwrap() + 30_000
    };
    assert!(near.events("attested").iter().all(is_brief));
    vm.stop();
    eventually("it is gone", || Some(echo()).filter(|ran| ran.err.contains("nothing was sent")));
}

/// Declares the far VM as the upstream `far` and the model `relayed`, and under pins for another
/// instance as the model `stranger`.
fn declare(near: &Office, far: &Deployment, vm: &Launched) {
    let project = &near.project;
    let model = "model = 'inner'\ncalls = 'allow'";
    let pins = far.host.project.read(PINS);
    std::fs::create_dir(project.root.join("attested")).unwrap();
    for (table, name, path, keys, instance) in [
        ("upstreams", "far", "mcp", "tools = { echo = 'allow' }", INSTANCE),
        ("models", "relayed", "v1", model, INSTANCE),
        ("models", "stranger", "v1", model, "another"),
    ] {
        let url = format!("url = '{}/{path}'", vm.url.trim_end_matches('/'));
        let keys = format!("{url}\nattested = 'anchorite'\nsecret = 'far-key'\n{PUBLIC}{keys}");
        project.append("anchorite.toml", &format!("[{table}.{name}]\n{keys}"));
        let mut pins = parse(pins.clone());
        pins["instance"] = instance.into();
        project.write(&format!("attested/{name}.json"), pins.to_string());
    }
}
