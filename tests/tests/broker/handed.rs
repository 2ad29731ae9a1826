//! What a guest is handed, seen by a test that takes a guest's place: keys and secrets.

use std::net::SocketAddr;

use anchorite_audit::group::{Group, Opener};
use anchorite_audit::link::{self, FRAME_BYTES, Greeting, Hello, Identity, Purpose, Welcome};
use anchorite_audit::retained::Changes;
use anchorite_project::test_state::{INSTANCE, TestState};
use anchorite_tests::{Project, Ran, assert_has, stand_in};
use anchorite_wire::attestation::{Binding, Role};
use anchorite_wire::fixed::Digest;
use anchorite_wire::keys::{Secret, SecretKey, Signed};
use anchorite_wire::policy::{Claims, Tee};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt as _;

use crate::rig::{Rig, TOKEN, wait_for_snapshot};

/// All that a broker sends a new boot, but for its snapshot's parts.
struct Handed {
    welcome: Welcome,
    groups: Vec<(Secret, Group)>,
}

#[test]
fn a_guest_is_handed_keys_to_what_was_stored_before_it_and_none_to_what_comes_after() {
    let rig = Rig::new();
    let project = &rig.project;
    let broker = rig.broker();
    let vm = rig.boot();
    project.call("default", "post_note", json!({ "text": "before" })).ok();
    drop(vm);
    let Handed { welcome, groups } = boot(broker.address, &[]);
    assert!(!groups.is_empty() && groups.iter().all(|(key, group)| opens(key, group)));

    let vm = rig.boot();
    project.write("value", "x".repeat(1 << 20));
    for _ in 0..5 {
        project.anchorite(&["data", "put", "records", "large", "--file", "value"]).ok();
    }
    wait_for_snapshot(project);
    drop(vm);
    let mut held = Vec::from_iter(groups.iter().map(|(key, _)| key.clone()));
    held.push(welcome.state_key);
    held.dedup();
    let later = stored(project, groups.len());
    assert!(later.len() > 5 && !later.iter().any(|group| held.iter().any(|key| opens(key, group))));
    let (snapshot_key, _) = boot(broker.address, &[]).welcome.snapshot.unwrap();
    assert!(!held.contains(&snapshot_key));

    let _vm = rig.boot();
    assert_eq!(project.anchorite(&["data", "list", "notes"]).ok().lines().count(), 1);
}

#[test]
fn the_one_key_that_earlier_releases_had_opens_nothing_new() {
    let project = Project::starter();
    project.boot().stop().ok();
    let registration = project.read(".anchorite/test/broker/instances/test/instance.json");
    let registration: Value = serde_json::from_str(&registration).unwrap();
    let key = serde_json::from_value(registration["state_key"].clone()).unwrap();
    let groups = stored(&project, 0);
    assert!(!groups.is_empty() && !groups.iter().any(|group| opens(&key, group)));
}

#[test]
fn a_guest_is_handed_only_the_secrets_that_its_image_names() {
    let rig = Rig::new();
    for name in [&["named"][..], &["unnamed"], &["own", "--instance", INSTANCE]] {
        Ran::of(rig.project.command(&[&["secret", "set", "--test"], name].concat()), b"value").ok();
    }
    let broker = rig.broker();
    let handed =
        |names| Vec::from_iter(boot(broker.address, names).welcome.grant.secrets.into_keys());
    assert_eq!(handed(&["named", "absent"]), ["named"]);
    assert_eq!(handed(&["own"]), ["own"]);
    assert_eq!(handed(&[]), [""; 0]);
}

#[test]
fn a_guest_of_the_first_release_is_told_to_be_built_again_and_fences_nobody() {
    let rig = Rig::new();
    let broker = rig.broker();
    let _vm = rig.boot();
    // Its hello: the binding, the number of `Boot`, the kind, evidence, the proof and the generation.
    let hello = |binding, proof| {
        link::frame(&(binding, 0u8, Tee::None, Vec::<u8>::new(), Some(proof), 1u64))
    };
    assert_has(&meet(broker.address, hello).map(drop).unwrap_err(), &["build it again"]);
    rig.project.call("default", "echo", json!({ "text": "still here" })).ok();
}

fn opens(key: &Secret, group: &Group) -> bool {
    Opener::new(key.clone()).open(group.clone(), |_| Ok(())).is_ok()
}

fn stored(project: &Project, first: usize) -> Vec<Group> {
    let stored = TestState::of(&project.root).home().unwrap().read(INSTANCE).unwrap();
    stored.groups(first as u64).unwrap().map(Result::unwrap).collect()
}

/// Boots as an image that names these secrets.
fn boot(broker: SocketAddr, secrets: &[&str]) -> Handed {
    let secrets = secrets.iter().map(|&name| name.into()).collect();
    let claims = Claims { generation: 1, secrets, ..Claims::default() };
    let hello = |binding: Signed<Binding>, proof| {
        link::frame(&Hello {
            identity: Identity {
                claims,
                kind: Tee::None,
                evidence: Vec::new(),
                binding: binding.statement.clone(),
            },
            binding,
            version: link::VERSION,
            purpose: Purpose::Boot { token_proof: Some(proof), retains: false },
        })
    };
    meet(broker, hello).unwrap()
}

/// `hello` makes the first frame from a binding for the connection, and the proof of the test boot's token.
fn meet(
    broker: SocketAddr,
    hello: impl FnOnce(Signed<Binding>, Digest) -> Vec<u8>,
) -> Result<Handed, String> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        let stream = tokio::net::TcpStream::connect(broker).await.unwrap();
        let (mut stream, _) = anchorite_tls::connect(stream).await.unwrap();
        let greeting: Signed<Greeting> = link::receive(&mut stream, FRAME_BYTES).await.unwrap();
        let Greeting { exporter, nonce } = greeting.statement;
        let key = SecretKey::from_seed(anchorite_broker::random().unwrap());
        let binding =
            Binding { exporter, nonce, ..stand_in::binding(Role::BrokerClient, &key, INSTANCE) };
        let proof = link::token_proof(&Secret(TOKEN), &binding);
        stream.write_all(&hello(key.sign(binding), proof)).await.unwrap();
        stream.flush().await.unwrap();

        let welcome: Result<Welcome, String> =
            link::receive(&mut stream, FRAME_BYTES).await.unwrap();
        let mut handed = Handed { welcome: welcome?, groups: Vec::new() };
        if handed.welcome.snapshot.is_none() {
            for _ in 0..handed.welcome.head.groups {
                let stored: Result<_, String> =
                    link::receive(&mut stream, FRAME_BYTES).await.unwrap();
                let (key, group, Changes(_)) = stored?;
                handed.groups.push((key, group));
            }
        }
        Ok(handed)
    })
}
