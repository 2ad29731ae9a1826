//! What a broker will and will not attest, asked by a test that plays the guest.

use std::time::Duration;

use anchorite_audit::link::{self, FRAME_BYTES, Greeting, Hello, Identity, Purpose, Welcome};
use anchorite_measurement::pins::Pins;
use anchorite_project::test_state::{INSTANCE, TestState};
use anchorite_tests::provider::Layout;
use anchorite_tests::{assert_has, stand_in};
use anchorite_tls::ClientStream;
use anchorite_wire::attestation::{Binding, Role};
use anchorite_wire::attested::{AttestedKey, Demand, NotAttested, ServerKind};
use anchorite_wire::fixed::Hex;
use anchorite_wire::keys::{Secret, SecretKey, Signed};
use anchorite_wire::policy::{Claims, Endpoint, Tee};
use tokio::io::AsyncWriteExt as _;
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::Scene;

const TOKEN: Hex<32> = Hex([7; 32]);

#[tokio::test]
async fn the_broker_asks_only_the_servers_that_the_image_pins() {
    let scene = Scene::new();
    let project = &scene.office.project;
    let provider = scene.provider("m", Layout::Near, "");
    scene.pin("m", &provider, &[]).ok();
    let policy = anchorite_project::Project::load(&project.root).unwrap().policy().unwrap();
    TestState::of(&project.root).prepare().unwrap();
    let mut broker = project.start(&["test-broker"]);
    broker.send(&TOKEN.to_string());
    let address = broker.next_line().trim().to_owned();

    let pinned = policy.endpoints().next().unwrap();
    let never_accepts = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let silent = Endpoint { port: never_accepts.local_addr().unwrap().port(), ..pinned.clone() };
    let mut claims = Claims::of(&policy);
    claims.attested.insert(silent.hash());

    let (mut log, binding) = connect(&address).await;
    let identity = Identity {
        claims,
        kind: Tee::None,
        evidence: Vec::new(),
        binding: binding.statement.clone(),
    };
    let hello = |binding, purpose| Hello {
        binding,
        version: link::VERSION,
        identity: identity.clone(),
        purpose,
    };
    let token_proof = Some(link::token_proof(&Secret(TOKEN), &identity.binding));
    link::send(&mut log, &hello(binding, Purpose::Boot { token_proof, retains: false }))
        .await
        .unwrap();
    let welcome: Result<Welcome, String> = link::receive(&mut log, FRAME_BYTES).await.unwrap();
    let epoch = welcome.unwrap().boot.statement.epoch;
    let put = async |endpoint: &Endpoint| {
        let (mut stream, binding) = connect(&address).await;
        link::send(&mut stream, &hello(binding, Purpose::Attest { epoch })).await.unwrap();
        link::send(&mut stream, endpoint).await.unwrap();
        stream
    };
    let ask = async |endpoint: &Endpoint| -> Result<Result<AttestedKey, NotAttested>, String> {
        link::receive(&mut put(endpoint).await, FRAME_BYTES).await.unwrap()
    };

    let [first, second] = [ask(pinned).await, ask(pinned).await].map(|it| it.unwrap().unwrap());
    assert_ne!(first.nonce, second.nonce);
    assert_eq!((first.tls_key, first.expires - first.time), (second.tls_key, 600_000));
    let other = &provider.servers[1];
    let elsewhere = Endpoint { port: other.port, ..pinned.clone() };
    assert_has(&ask(&elsewhere).await.unwrap_err(), &["that its image does not pin"]);
    assert!(other.take().is_empty());

    // A question that is given up, as when its call is cancelled, keeps none of the instance's sessions.
    let mut stream = put(&silent).await;
    stream.shutdown().await.unwrap();
    let answer = timeout(Duration::from_secs(20), link::receive_bytes(&mut stream, FRAME_BYTES));
    assert!(answer.await.expect("the broker still waits for the server").is_err());
}

#[tokio::test]
async fn a_vm_with_a_tee_is_given_no_key_of_a_test_boot() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let port = listener.local_addr().unwrap().port();
    let endpoint = Endpoint { host: "127.0.0.1".into(), port, roots: Vec::new(), attested: None };
    let pins = Pins::test_boot(SecretKey::from_seed([1; 32]).public()).to_json();
    let demand = Demand { kind: ServerKind::Anchorite, pins, seconds: 600 };
    let refusal = anchorite_broker::attest::attest(&endpoint, &demand, false).await.err().unwrap();
    assert_has(&refusal.to_string(), &["only another test boot may send"]);
    assert!(listener.accept().is_err());
}

async fn connect(broker: &str) -> (ClientStream<TcpStream>, Signed<Binding>) {
    let stream = TcpStream::connect(broker).await.unwrap();
    let (mut stream, session) = anchorite_tls::connect(stream).await.unwrap();
    let greeting: Signed<Greeting> = link::receive(&mut stream, FRAME_BYTES).await.unwrap();
    let key = SecretKey::from_seed([9; 32]);
    let (nonce, exporter) = (greeting.statement.nonce, session.exporter);
    let binding =
        Binding { nonce, exporter, ..stand_in::binding(Role::BrokerClient, &key, INSTANCE) };
    (stream, key.sign(binding))
}
