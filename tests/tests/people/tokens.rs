//! ID tokens that are wrong in one way each, from a provider that gives whatever the test says.

use std::path::Path;
use std::sync::{Arc, Mutex};

use anchorite_measurement::pins::Pins;
use anchorite_tests::https::{Authority, Server};
use anchorite_tests::oidc::{login, parameters, visit};
use anchorite_tests::{Project, Ran, assert_has};
use anchorite_wire::keys::SecretKey;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use serde_json::{Value, json};

use crate::project;

const CLIENT: &str = "our-client";
const PROVIDERS_KEY: u8 = 1;

struct Provider {
    server: Server,
    next_token: Arc<Mutex<String>>,
    _authority: Authority,
}

impl Provider {
    /// `place` is the option that chooses the broker's folder.
    fn serve_for(project: &Project, place: &str) -> Self {
        let (authority, next_token) = (Authority::default(), Arc::<Mutex<String>>::default());
        let token = next_token.clone();
        let server = Server::start(&authority.issue(), move |request, reply| {
            let issuer = format!("https://{}", request.headers["host"]);
            let x = encode(SecretKey::from_seed([PROVIDERS_KEY; 32]).public().0.0);
            reply.json(&match request.target.as_str() {
                "/keys" => json!({ "keys": [
                    { "kty": "unheard-of", "kid": "k" },
                    { "kty": "OKP", "crv": "Ed25519", "kid": "k", "x": x },
                ] }),
                "/token" => json!({ "id_token": *token.lock().unwrap() }),
                _ => json!({
                    "issuer": issuer, "jwks_uri": format!("{issuer}/keys"),
                    "authorization_endpoint": format!("{issuer}/authorize"),
                    "token_endpoint": format!("{issuer}/token"),
                }),
            });
        });
        project.write("provider.pem", authority.pem());
        let set = |issuer: &str, more: &[&str]| {
            let words = ["principal", "provider", place, "--client-id", CLIENT, "--issuer", issuer];
            project.anchorite(&[&words, more].concat())
        };
        let trusting = ["--authority", "provider.pem"];
        set(&server.url(""), &[]).fails(3, &["cannot reach the provider", "certificate"]);
        set(&server.url("/"), &trusting).fails(2, &["the provider calls itself"]);
        set(&server.url(""), &trusting).ok();
        project.anchorite(&["principal", "map", "support", "operator", place]).ok();
        Self { server, next_token, _authority: authority }
    }

    /// Signs in with a good token's claims but for `changes`, in the token that `make` makes of them.
    fn sign_in(&self, project: &Project, changes: Value, make: fn(&Value) -> String) -> Ran {
        self.sign_in_with(project, &["--out", "login.json"], changes, make)
    }

    fn sign_in_with(
        &self,
        project: &Project,
        options: &[&str],
        changes: Value,
        make: fn(&Value) -> String,
    ) -> Ran {
        login(project, options, |address| {
            let asked = parameters(address);
            let mut claims = json!({
                "iss": self.server.url(""), "aud": CLIENT, "sub": "1", "nonce": asked["nonce"],
                "exp": anchorite_broker::now() / 1000 + 600, "email": "Ann@example.com", "groups": "support",
            });
            claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
            *self.next_token.lock().unwrap() = make(&claims);
            visit(&format!("{}?code=c&state={}", asked["redirect_uri"], asked["state"]));
        })
    }
}

fn encode(bytes: impl AsRef<[u8]>) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}

fn token(algorithm: &str, seed: u8, claims: &Value) -> String {
    let header = json!({ "alg": algorithm, "kid": "k" });
    let signed = [&header, claims].map(|part| encode(part.to_string())).join(".");
    format!("{signed}.{}", encode(SecretKey::from_seed([seed; 32]).sign_bytes(signed.as_bytes()).0))
}

fn genuine(claims: &Value) -> String {
    token("EdDSA", PROVIDERS_KEY, claims)
}

#[test]
fn the_broker_certifies_only_a_genuine_token_for_this_sign_in() {
    let project = project();
    let provider = Provider::serve_for(&project, "--test");
    let _booted = project.boot();
    let sign_in = |changes| provider.sign_in(&project, changes, genuine);

    for (changes, reason) in [
        (json!({ "aud": "another" }), "is for another client"),
        (json!({ "aud": [CLIENT, "another"] }), "is for another client"),
        (json!({ "azp": "another" }), "is for another client"),
        (json!({ "iss": "https://elsewhere.test" }), "is from another issuer"),
        (json!({ "nonce": "0".repeat(64) }), "has the nonce of another sign-in"),
        (json!({ "nonce": null }), "has the nonce of another sign-in"),
        (json!({ "exp": anchorite_broker::now() / 1000 - 120 }), "has expired"),
        (json!({ "exp": null }), "lacks the claim \"exp\""),
        (json!({ "email": null }), "lacks the claim \"email\""),
        (json!({ "email_verified": false }), "is not verified"),
        (json!({ "email": "\u{430}nn@example.com" }), "signs of ASCII"),
        (json!({ "groups": ["sales"] }), "is in no group that gives a role"),
    ] {
        sign_in(changes).fails(1, &[reason]);
    }
    let forgeries: [fn(&Value) -> String; 3] = [
        |claims| token("EdDSA", 2, claims),
        |claims| token("HS256", PROVIDERS_KEY, claims),
        |claims| format!("{}.{}.", encode(r#"{"alg":"none"}"#), encode(claims.to_string())),
    ];
    for forge in forgeries {
        provider.sign_in(&project, json!({}), forge).fails(1, &["is not signed by any key"]);
    }
    assert!(!project.root.join("login.json").exists());

    assert_has(&sign_in(json!({})).ok(), &["ann@example.com"]);
    // An account keeps its name, no other account gets it, and no person has a fixed principal's.
    assert_has(&sign_in(json!({ "email": "other@example.com" })).ok(), &["ann@example.com"]);
    sign_in(json!({ "sub": "2" })).fails(1, &["belongs to another account"]);
    assert_has(&sign_in(json!({ "sub": "3", "email": "owner" })).ok(), &["as owner@"]);

    // A stray request does not end the sign-in, and the provider's words reach the browser as text.
    let denied = login(&project, &[], |address| {
        let asked = parameters(address);
        let back =
            |state: &str| visit(&format!("{}?error=%3Cb%3E&state={state}", asked["redirect_uri"]));
        assert_has(&back("guessed"), &["404"]);
        assert_has(&back(&asked["state"]), &["text/plain", "<b>"]);
    });
    denied.fails(1, &["the provider refused the sign-in"]);

    let pins = project.read(".anchorite/test/pins.json");
    let mut other: Value = serde_json::from_str(&pins).unwrap();
    other["broker"] = json!(SecretKey::from_seed([9; 32]).public());
    project.write("other.json", other.to_string());
    let broker = project.read(".anchorite/test/broker-url");
    login(
        &project,
        &["--pins", "other.json", "--broker", &broker, "--out", "o.json"],
        |_| panic!(),
    )
    .fails(1, &["is not the pinned broker"]);
}

#[test]
fn a_deployed_broker_signs_in_to_the_pinned_instance_and_the_device_remembers_it() {
    let home = tempfile::tempdir().unwrap();
    let project = project().with_variable("XDG_CONFIG_HOME", home.path());
    let key = project.json(&["broker", "init"])["key"].clone();
    project.anchorite(&["instance", "add", "shop"]).ok();
    let provider = Provider::serve_for(&project, "--dir=.anchorite/broker");
    project.anchorite(&["instance", "add", "bare"]).ok();
    let any = "127.0.0.1:0";
    let mut broker =
        project.start(&["broker", "--json", "--pins", "tools", "--listen", any, "--https", any]);
    let url = broker.next_json()["https"].as_str().unwrap().to_owned();
    let sign_in = |instance: &str, more: &[&str]| {
        let pins = Pins::test_boot(serde_json::from_value(key.clone()).unwrap());
        project.write("pins.json", Pins { instance: Some(instance.into()), ..pins }.to_json());
        let options = [&["--json", "--pins", "pins.json"], more].concat();
        provider.sign_in_with(&project, &options, json!({}), genuine)
    };

    sign_in("bare", &["--broker", &url]).fails(1, &["has no provider"]);
    sign_in("shop", &[]).fails(2, &["give the broker's address with --broker"]);
    sign_in("shop", &["--broker", &url, "--out", ".anchorite/keys/owner.key"])
        .fails(2, &["replaces nothing but another sign-in"]);
    let first = sign_in("shop", &["--broker", &url]).json();
    let second = sign_in("shop", &[]).json();
    assert_eq!((&second["instance"], &second["file"]), (&json!("shop"), &first["file"]));
    assert_ne!(first["key"], second["key"]);
    let file = Path::new(first["file"].as_str().unwrap());
    assert!(file.starts_with(home.path()) && file.exists());
    project.anchorite(&["logout", "--pins", "pins.json"]).ok();
    assert!(!file.exists());
}
