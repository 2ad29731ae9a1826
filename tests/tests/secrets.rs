//! Who gets secrets, and whose clock counts: the booted image under the platform model, with the real Vault.

use std::sync::{Arc, Mutex};

use anchorite_model::Trick;
use anchorite_tests::https::Server;
use anchorite_tests::oauth::OAuth;
use anchorite_tests::office::{Office, PUBLIC};
use anchorite_tests::tee::{Deployment, INSTANCE, PINS};
use anchorite_tests::vault::Vault;
use anchorite_tests::{Ran, assert_has, eventually};
use anchorite_wire::policy::Tee;
use serde_json::json;

const IN_VAULT: &str = "MARK-kept-in-vault";
const IN_BROKER: &str = "MARK-kept-by-the-broker";

/// The courier can reach `api` as `far`, with a secret from Vault, and as `near`, with one of the broker's.
fn deploy(tee: Tee, vault: &Vault, path: &str) -> (Deployment, Server) {
    let office = Office::default();
    let api = Server::start(&office.authority.issue(), |_, reply| reply.json(&json!("done")));
    for name in ["far", "near"] {
        office.declare(
            &format!("destinations.{name}"),
            &api.url("/"),
            &format!("capability = 'net.egress'\nsecret = '{name}'\n{PUBLIC}"),
        );
    }
    office.add_courier(&["net.egress=far", "net.egress=near"]);
    office.project.write("vault.pem", vault.authority());
    let secrets = format!("secrets.far = {{ path = '{path}', field = 'key' }}");
    office.project.append(
        "anchorite.toml",
        &format!("[vault]\nurl = '{}'\nca = 'vault.pem'\n{secrets}", vault.url),
    );
    (Deployment::of(office.project, tee), api)
}

fn fetch(deployment: &Deployment, cell: &str, destination: &str) -> Ran {
    let order =
        json!({ "do": format!("fetch {destination}"), "with": { "path": "/" } }).to_string();
    deployment.host.anchorite(&["call", "courier", &order, "--cell", cell])
}

/// The credentials that have reached the API since the last time.
fn received(api: &Server) -> Vec<String> {
    api.take()
        .iter()
        .map(|request| request.headers["authorization"].replace("Bearer ", ""))
        .collect()
}

#[test]
fn the_pinned_image_reads_a_secret_and_a_changed_byte_an_older_generation_and_a_test_boot_get_nothing()
 {
    let vault = Vault::serve(&[]);
    vault.shell(&format!("vault kv put secret/api key={IN_VAULT}"));
    let (mut deployment, api) = deploy(Tee::Snp, &vault, "secret/data/api");
    Ran::of(deployment.host.command(&["secret", "set", "near"]), IN_BROKER.as_bytes()).ok();
    let vm = deployment.launch(&[]);
    let cell = deployment.new_cell(&vm, "agent");
    fetch(&deployment, &cell, "far")
        .fails(1, &["nothing was sent", "from Vault", "anchorite broker vault"]);

    vault.shell(&deployment.host.anchorite(&["broker", "vault", INSTANCE]).ok());
    for destination in ["far", "near", "far"] {
        fetch(&deployment, &cell, destination).ok();
    }
    assert_eq!(received(&api), [IN_VAULT, IN_BROKER, IN_VAULT]);
    let project = &deployment.host.project;
    let pins: serde_json::Value = serde_json::from_str(&project.read(PINS)).unwrap();
    assert_eq!(
        vault.logins()[0]["meta"]["measurement"],
        pins["releases"][0]["expect"]["snp"]["measurement"]
    );
    let (shared, console) = (vm.ram.shared(), vm.stop());
    assert!(!format!("{} {console:?}", String::from_utf8_lossy(&shared)).contains("MARK-"));

    project.edit("anchorite.toml", "generation = 1", "generation = 2");
    deployment.layout = deployment.host.build()["layout"].as_str().unwrap().into();
    Ran::of(deployment.launch_command(&[]), b"")
        .fails(1, &["the broker refuses this VM", "measurement"]);

    let project = &deployment.host.project;
    project.edit("anchorite.toml", "generation = 2", "generation = 0");
    deployment.layout = deployment.host.measure()["layout"].as_str().unwrap().into();
    Ran::of(deployment.launch_command(&[]), b"")
        .fails(1, &["the broker refuses this VM", "generation"]);

    let _booted = deployment.host.project.boot();
    for destination in ["far", "near"] {
        fetch(&deployment, "default", destination).fails(1, &["nothing was sent", "has no secret"]);
    }
    assert_eq!((received(&api).len(), vault.logins().len()), (0, 1));
}

#[test]
fn a_token_and_a_lease_are_renewed_and_replaced_once_they_are_revoked() {
    // With this option every value in the KV engine comes with a lease, as a database's credentials do.
    let vault = Vault::serve(&["-dev-leased-kv"]);
    vault.shell("vault write secret/api key=first-key ttl=10s");
    let (deployment, api) = deploy(Tee::Tdx, &vault, "secret/api");
    vault.shell(
        &deployment.host.anchorite(&["broker", "vault", INSTANCE]).ok().replace("10m", "10s"),
    );
    let vm = deployment.launch(&[]);
    let cell = deployment.new_cell(&vm, "agent");

    eventually("Vault has seen both renewed", || {
        fetch(&deployment, &cell, "far").ok();
        let lease = vault.json("vault list sys/leases/lookup/secret/api")[0].take();
        let lease = vault.json(&format!("vault lease lookup secret/api/{}", lease.as_str()?));
        (lease["data"]["last_renewal"].is_string()
            && vault.logins().first()?["last_renewal"].is_string())
        .then_some(())
    });
    assert!(received(&api).iter().all(|key| key == "first-key"));

    vault.shell(
        "vault write secret/api key=second-key ttl=10s; vault token revoke -mode=path auth/jwt",
    );
    eventually("the guest has logged in again", || {
        fetch(&deployment, &cell, "far").ok();
        (received(&api) == ["second-key"]).then_some(())
    });
}

#[test]
fn vaults_token_follows_a_standby_only_to_a_listed_node_and_a_login_is_renewed_for_its_instance() {
    let vault = Vault::serve(&[]);
    vault.shell(&format!("vault kv put secret/api key={IN_VAULT}"));
    let office = Office::default();
    let identity = office.authority.issue();
    let oauth = OAuth::start(&office.authority);
    // This server is in the image, so the launcher would let the guest reach it.
    let api = Server::start(&identity, |_, reply| reply.json(&json!("done")));
    let active = Arc::new(Mutex::new(String::new()));
    let standby = Server::start(&identity, {
        let (active, is_behind) = (active.clone(), Mutex::new(false));
        move |request, reply| {
            let mut is_behind = is_behind.lock().unwrap();
            *is_behind ^= true;
            let location = format!("{}{}", active.lock().unwrap(), request.target);
            reply.send(if *is_behind { 412 } else { 307 }, &[("location", &location)], "");
        }
    });
    for (name, url) in [("far", api.url("/")), ("near", oauth.api.url("/"))] {
        let table = format!("capability = 'net.egress'\nsecret = '{name}'\n{PUBLIC}");
        office.declare(&format!("destinations.{name}"), &url, &table);
    }
    office.add_courier(&["net.egress=far", "net.egress=near"]);
    office.project.write("vault.pem", [office.authority.pem().into(), vault.authority()].concat());
    let table = format!(
        "[vault]\nurl = '{}'\nnodes = ['{}']\nca = 'vault.pem'",
        standby.url(""),
        vault.url
    );
    office.project.append("anchorite.toml", &table);
    office
        .project
        .append("anchorite.toml", "secrets.far = { path = 'secret/data/api', field = 'key' }");
    let deployment = Deployment::of(office.project, Tee::Snp);
    vault.shell(&deployment.host.anchorite(&["broker", "vault", INSTANCE]).ok());
    let vm = deployment.launch(&[]);
    let cell = deployment.new_cell(&vm, "agent");

    for elsewhere in
        [api.url(""), vault.url.replace("https", "http"), format!("{}@localhost", vault.url)]
    {
        *active.lock().unwrap() = elsewhere;
        fetch(&deployment, &cell, "far").fails(1, &["nothing was sent", "`nodes`"]);
    }
    assert_eq!((api.take().len(), vault.logins().len()), (0, 0));
    *active.lock().unwrap() = standby.url("");
    standby.take();
    fetch(&deployment, &cell, "far").fails(1, &["nothing was sent", "answered 412"]);
    assert_eq!(standby.take().len(), 7);
    active.lock().unwrap().clone_from(&vault.url);
    fetch(&deployment, &cell, "far").ok();
    assert_eq!(received(&api), [IN_VAULT]);

    let login =
        |name| deployment.host.command(&["upstream", "login", name, "--instance", INSTANCE]);
    oauth.log_in_as_client(login("far")).fails(2, &["comes from Vault"]);
    oauth.log_in_as_client(login("near")).ok();
    oauth.state().live.clear();
    assert_has(&fetch(&deployment, &cell, "near").ok(), &[r#""status":200"#]);
    assert_eq!(oauth.state().issued, 2);
    let (shared, console) = (vm.ram.shared(), vm.stop());
    assert!(!format!("{} {console:?}", String::from_utf8_lossy(&shared)).contains("MARK-"));
}

#[test]
fn a_frozen_guest_clock_does_not_keep_a_cell_alive() {
    let deployment = Deployment::starter(Tee::Snp);
    let vm = deployment.launch(&[]);
    vm.ram.play(&[Trick::FrozenClock]);
    deployment
        .anchorite(&vm, &["cell", "new", "brief", "--expires", "5s", "--out", "brief.json"])
        .ok();
    // Only after this can the broker's time have passed the expiry. Nothing reaches the guest meanwhile.
    std::thread::sleep(std::time::Duration::from_secs(5));
    deployment
        .host
        .anchorite(&["call", "echo", r#"{"text":"late"}"#, "--cell", "brief.json"])
        .fails(1, &["expired"]);
    let lasting = deployment.new_cell(&vm, "lasting");
    deployment.host.anchorite(&["call", "echo", r#"{"text":"on time"}"#, "--cell", &lasting]).ok();
}
