//! `upstream login` against servers that mislead or differ, and the renewal of what it stores. Nothing boots.

use std::process::Command;

use anchorite_broker::{Home, now};
use anchorite_tests::https::{Identity, Server};
use anchorite_tests::oauth::{CLIENT_SECRET, ISSUER_METADATA, OAuth, RESOURCE_METADATA};
use anchorite_tests::office::{Office, PUBLIC};
use anchorite_tests::{Ran, assert_has, eventually};
use anchorite_wire::secrets::token_hash;
use serde_json::{Value, json};

/// A project with the destination `api`, and a broker that has never run.
struct Scene {
    office: Office,
    oauth: OAuth,
}

impl Scene {
    fn new() -> Self {
        let office = Office::default();
        let oauth = OAuth::start(&office.authority);
        let table = format!("capability = 'net.egress'\nsecret = 'key'\n{PUBLIC}");
        office.declare("destinations.api", &oauth.api.url("/v1"), &table);
        office.project.anchorite(&["broker", "init"]).ok();
        Self { office, oauth }
    }

    fn login(&self, options: &[&str]) -> Command {
        self.office.project.command(&[&["upstream", "login", "api"], options].concat())
    }

    /// Checks that a person's login fails with these words, before any request for a token.
    #[track_caller]
    fn is_refused(&self, more: &str, words: &[&str]) {
        self.oauth.log_in_as_person(self.login(&[]), more).fails(1, words);
        assert!(self.oauth.token_requests().is_empty());
        self.oauth.reset();
    }

    fn home(&self, folder: &str) -> Home {
        Home::open(&self.office.project.root.join(folder)).unwrap()
    }
}

#[test]
fn discovery_is_not_steered_to_plain_http_another_resource_or_another_issuer() {
    let scene = Scene::new();
    let oauth = &scene.oauth;
    let plain = |path| oauth.issuer.url(path).replace("https", "http");

    oauth.state().challenge = format!("Bearer resource_metadata=\"{}\"", plain("/metadata"));
    scene.is_refused("", &["which is not HTTPS"]);
    oauth.edit(RESOURCE_METADATA, "authorization_servers", json!([plain("/tenant")]));
    scene.is_refused("", &["names the issuer", "which is not HTTPS"]);
    for name in ["token_endpoint", "authorization_endpoint"] {
        oauth.edit(ISSUER_METADATA, name, plain("/token"));
        scene.is_refused("", &["names no HTTPS", name]);
    }
    for resource in [oauth.issuer.url("/v1"), oauth.api.url("/v"), oauth.api.url("/v1/below")] {
        oauth.edit(RESOURCE_METADATA, "resource", resource);
        scene.is_refused("", &["not its own address"]);
    }

    oauth.edit(ISSUER_METADATA, "issuer", oauth.issuer.url("/other"));
    scene.is_refused("", &["calls itself"]);
    let metadata =
        oauth.state().documents.insert(ISSUER_METADATA.into(), oauth.api.url("/moved").into());
    oauth.state().documents.insert("/moved".into(), metadata.unwrap());
    scene.is_refused("", &["has no metadata"]);
    oauth.edit(ISSUER_METADATA, "authorization_endpoint", oauth.api.url("/authorize"));
    scene.is_refused("", &["no `iss` to tie them"]);
    scene.is_refused(&format!("&iss={}", oauth.issuer.url("/tenant/")), &["came back from"]);
    oauth.edit(ISSUER_METADATA, "authorization_response_iss_parameter_supported", true);
    scene.is_refused("", &["gave no name"]);
    for methods in [json!(["plain"]), Value::Null] {
        oauth.edit(ISSUER_METADATA, "code_challenge_methods_supported", methods);
        scene.is_refused("", &["PKCE"]);
    }

    for name in ["authorization_endpoint", "token_endpoint"] {
        oauth.edit(ISSUER_METADATA, name, oauth.api.url("/honest?audience=another"));
    }
    scene.is_refused("", &["with parameters of its own"]);

    // Not even a token endpoint at the server's own origin gets the secret.
    oauth.edit(ISSUER_METADATA, "token_endpoint", oauth.api.url("/token"));
    let unnamed =
        scene.login(&["--client-credentials", "--client-id", "app", "--client-secret-file", "-"]);
    Ran::of(unnamed, CLIENT_SECRET.as_bytes()).fails(2, &["goes only where you say", "--issuer"]);
    oauth.reset();
    Ran::of(scene.login(&[]), b"").fails(1, &["does not let clients register", "--client-id"]);
    Ran::of(scene.login(&["--param", "state=fixed"]), b"").fails(2, &["the login's own"]);
    assert!(oauth.token_requests().is_empty());
    assert_eq!(scene.office.project.json(&["secret", "list"])["secrets"], json!([]));
}

#[test]
fn a_login_puts_up_with_how_real_issuers_differ() {
    let scene = Scene::new();
    let oauth = &scene.oauth;
    let moved = |from: &str, to: &str| {
        let document = oauth.state().documents.remove(from).unwrap();
        oauth.state().documents.insert(to.into(), document);
    };
    oauth.edit(RESOURCE_METADATA, "resource", oauth.api.url(""));
    oauth.edit(RESOURCE_METADATA, "authorization_servers", json!([oauth.issuer.url("/tenant/")]));
    oauth.edit(ISSUER_METADATA, "scopes_supported", json!(["read", "offline_access"]));
    moved(RESOURCE_METADATA, "/here");
    moved(ISSUER_METADATA, "/there");
    oauth
        .state()
        .documents
        .insert("/tenant/.well-known/openid-configuration".into(), "/there".into());
    oauth.state().challenge = format!(
        r#"Basic scope="no", Negotiate YQ==, bearer error_description="not \"scope=all\", sorry",Scope = read,resource_metadata="{}""#,
        oauth.api.url("/here")
    );
    oauth.state().overrides = vec![("expires_in", "3600".into()), ("token_type", "user".into())];
    let ran = oauth.log_in_as_person(
        scene.login(&["--json"]),
        &format!("&iss={}", oauth.issuer.url("/tenant")),
    );
    let login = ran.json();
    assert_eq!(
        (&login["scope"], &login["probe"]),
        (&json!("read offline_access"), &json!("/v1")),
        "{ran:?}"
    );
    assert!(login["expires"].as_u64().unwrap().abs_diff(now() + 3_600_000) < 600_000);
    let asked = oauth.token_requests().remove(0);
    assert_eq!(asked["resource"], oauth.api.url(""));
    // A sign-in to Anchorite, and a login at an issuer that the owner names, have other paths.
    assert_has(&asked["redirect_uri"], &["/issuer/"]);

    // An API that says nothing of OAuth, and an issuer with no metadata.
    oauth.reset();
    oauth.state().documents.clear();
    Ran::of(scene.login(&[]), b"").fails(2, &["does not say who issues", "--token-url"]);
    let options = ["--token-url", &oauth.issuer.url("/token"), "--param", "audience=api"];
    oauth.log_in_as_client(scene.login(&options)).ok();
    let asked = oauth.token_requests().pop().unwrap();
    assert_eq!((&*asked["audience"], asked.get("resource")), ("api", None));

    let refusal =
        json!({ "error": "bad_verification_code", "error_description": "MARK-the-code is old" });
    oauth.reset();
    oauth.state().refusals.push((200, refusal));
    let ran = oauth.log_in_as_person(scene.login(&[]), "").fails(1, &["bad_verification_code"]);
    assert!(!ran.err.contains("MARK-"), "{ran:?}");
}

#[test]
fn a_login_takes_the_certificate_and_the_redirect_that_the_guest_takes() {
    let scene = Scene::new();
    let (oauth, project) = (&scene.oauth, &scene.office.project);
    let mut openssl = Command::new("openssl");
    openssl.args(
        "req -x509 -newkey rsa:2048 -nodes -keyout own.key -out own.pem -subj /CN=own".split(' '),
    );
    openssl.args(["-addext", "subjectAltName=DNS:localhost"]).current_dir(&project.root);
    Ran::of(openssl, b"").ok();
    let [certificate, key] = ["own.pem", "own.key"].map(|name| project.root.join(name));
    let server = Server::start(&Identity { certificate, key }, |request, reply| {
        let status = match &*request.target {
            "/mcp" => 307,
            "/mcp/" if request.headers.contains_key("authorization") => 200,
            "/mcp/" => 401,
            _ => 404,
        };
        reply.send(status, &[("location", "/mcp/")], "");
    });
    let table = format!(
        "[upstreams.own]\nurl = '{}'\nca = 'own.pem'\nsecret = 'own'\n",
        server.url("/mcp")
    );
    project.append("anchorite.toml", &format!("{table}tools = {{ a = 'allow' }}\n{PUBLIC}"));

    let login = |more: &[&str]| {
        oauth.log_in_as_client(
            project.command(&[&["upstream", "login", "own", "--json"], more].concat()),
        )
    };
    login(&[]).fails(3, &["certificate"]);
    assert!(oauth.issuer.take().is_empty());
    assert_eq!(login(&["--ca", "ca.pem"]).json()["probe"], "/mcp/");
    assert_eq!(oauth.token_requests()[0]["resource"], server.url("/mcp"));
}

#[test]
fn a_refresh_token_is_spent_once_and_its_successor_is_kept_and_backed_up() {
    let scene = Scene::new();
    let (oauth, project) = (&scene.oauth, &scene.office.project);
    oauth.log_in_as_person(scene.login(&[]), "").ok();
    oauth.issuer.take();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let stored = |home: &Home| home.secrets().unwrap().login(None, "key").unwrap().clone();
    // Several at once say that the stored token was refused. Returns what the issuer got, and any error.
    let renew = |home: &Home| {
        let refused = Some(token_hash(stored(home).token(now()).unwrap().as_bytes()));
        eventually("a renewal is due", || {
            let all = futures_util::future::join_all(
                [(); 3].map(|()| home.renew_login(None, "key", refused)),
            );
            let errors = runtime.block_on(all).into_iter().filter_map(Result::err);
            let errors = String::from_iter(errors.map(|error| error.to_string()));
            let spent =
                Vec::from_iter(oauth.token_requests().iter().map(|it| it["refresh_token"].clone()));
            (!spent.is_empty()).then(|| (spent.join(" "), errors))
        })
    };
    let home = scene.home(".anchorite/broker");
    assert_eq!(renew(&home), ("MARK-refresh-1".into(), String::new()));

    // The new refresh token counts even if the access token beside it is of no use, and stays if none comes.
    oauth.state().overrides = vec![("access_token", "two\nlines of it".into())];
    assert_has(&renew(&home).1, &["not one word"]);
    oauth.state().overrides = vec![("refresh_token", Value::Null)];
    assert_eq!(renew(&home), ("MARK-refresh-3".into(), String::new()));
    oauth.state().refusals.push((403, "a firewall's page".into()));
    assert_has(&renew(&home).1, &["status 403"]);
    oauth.state().refusals.push((404, json!({ "error": "Not Found" })));
    assert_has(&renew(&home).1, &["Not Found"]);

    project.anchorite(&["broker", "backup", "backup.json"]).ok();
    project.anchorite(&["broker", "restore", "backup.json", "--dir", "restored"]).ok();
    let restored = scene.home("restored");
    assert_eq!(renew(&restored), ("MARK-refresh-3".into(), String::new()));
    assert_eq!(stored(&restored).token(now()), Some("MARK-access-5"));

    oauth.state().refresh_token.clear();
    let (_, error) = renew(&restored);
    assert!(error.contains("invalid_grant") && !error.contains("MARK-"), "{error}");
    assert!(!stored(&restored).is_renewable());
}
