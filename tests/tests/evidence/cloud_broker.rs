//! The real `broker`, met by a stand-in for a guest whose evidence is a cloud's.

use std::time::{Duration, Instant};

use anchorite_audit::link::{self, FRAME_BYTES, Greeting, Hello, Identity, Purpose, Welcome};
use anchorite_measurement::evidence;
use anchorite_measurement::pins::{PinnedClaims, Pins};
use anchorite_model::Vendor;
use anchorite_model::vendor::{Document, Endorsed, Service};
use anchorite_tests::{Background, Project, assert_has, stand_in};
use anchorite_wire::attestation::{Binding, Role};
use anchorite_wire::keys::{SecretKey, Signed};
use anchorite_wire::policy::Claims;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use serde_json::Value;

use crate::disk::{booted, google_events};
use crate::enclave::enclave;
use crate::endorsement::OnGoogle;
use crate::live::{Vm, runtime};

/// A broker's folder with the instance "shop", and pins for it.
struct Site {
    project: Project,
    service: Service,
    pins: Pins,
    claims: Claims,
}

/// A running broker.
struct Broker {
    address: String,
    _process: Background,
}

impl Site {
    fn new(mut pins: Pins, documents: Vec<Document>) -> Self {
        let project = Project::starter();
        project.anchorite(&["broker", "init"]).ok();
        project.anchorite(&["instance", "add", "shop"]).ok();
        let policy = anchorite_project::Project::load(&project.root).unwrap().policy().unwrap();
        let claims = Claims { uses_vault: true, ..Claims::of(&policy) };
        pins.broker = policy.broker;
        pins.releases[0].claims = Some(PinnedClaims::of(&claims));
        project.write("pins.json", pins.to_json());
        Self { project, service: Service::start(documents).unwrap(), pins, claims }
    }

    fn start(&self) -> Broker {
        let arguments = ["broker", "--pins", "pins.json", "--listen", "127.0.0.1:0", "--json"];
        let mut command = self.project.command(&arguments);
        command.env("XDG_CACHE_HOME", self.project.root.join("cache"));
        for variable in ["ANCHORITE_INTEL_PCS", "ANCHORITE_GOOGLE_FIRMWARE"] {
            command.env(variable, self.service.url());
        }
        let mut process = Background::start(command);
        Broker {
            address: process.next_json()["address"].as_str().unwrap().into(),
            _process: process,
        }
    }

    fn boot(&self, broker: &Broker, vm: &Vm) -> Result<(Identity, Welcome), String> {
        broker.meet(Purpose::Boot { token_proof: None, retains: false }, |binding| Identity {
            claims: self.claims.clone(),
            kind: self.pins.tee,
            evidence: vm.evidence(binding),
            binding: binding.clone(),
        })
    }
}

impl Broker {
    fn meet(
        &self,
        purpose: Purpose,
        identity: impl FnOnce(&Binding) -> Identity,
    ) -> Result<(Identity, Welcome), String> {
        runtime().block_on(async {
            let stream = tokio::net::TcpStream::connect(&self.address).await.unwrap();
            let (mut stream, _) = anchorite_tls::connect(stream).await.unwrap();
            let greeting: Signed<Greeting> = link::receive(&mut stream, FRAME_BYTES).await.unwrap();
            let Greeting { exporter, nonce } = greeting.statement;
            let key = SecretKey::from_seed([2; 32]);
            let binding =
                Binding { exporter, nonce, ..stand_in::binding(Role::BrokerClient, &key, "shop") };
            let identity = identity(&binding);
            let binding = key.sign(binding);
            let hello = Hello { binding, version: link::VERSION, identity, purpose };
            link::send(&mut stream, &hello).await.unwrap();
            let welcome: Result<Welcome, String> =
                link::receive(&mut stream, FRAME_BYTES).await.unwrap();
            Ok((hello.identity, welcome?))
        })
    }
}

/// What the guest's token for Vault says.
fn token_claims(welcome: &Welcome) -> Value {
    let jwt = welcome.grant.jwt.as_ref().unwrap();
    let claims = BASE64_URL_SAFE_NO_PAD.decode(jwt.0.split(|&byte| byte == b'.').nth(1).unwrap());
    serde_json::from_slice(&claims.unwrap()).unwrap()
}

#[test]
fn an_enclave_outlives_its_certificate_and_none_is_admitted_with_one_that_has_ended() {
    const LIFETIME: Duration = Duration::from_secs(10);

    let mut vm = enclave();
    let Vendor::Aws(aws) = &mut vm.vendor else { unreachable!() };
    aws.lifetime = LIFETIME;
    let site = Site::new(vm.pins(), Vec::new());
    let broker = site.start();
    vm.clock = Some(std::time::SystemTime::now());
    let made = Instant::now();
    let (identity, welcome) = site.boot(&broker, &vm).unwrap();
    let claims = token_claims(&welcome);
    assert_eq!([&claims["tee"], &claims["measurement"]], ["nitro", &hex::encode(vm.pcrs[0])]);

    // A broker that has just started checks a running VM's evidence again.
    drop(broker);
    std::thread::sleep((LIFETIME + Duration::from_secs(2)).saturating_sub(made.elapsed()));
    let broker = site.start();
    let resume = || {
        let epoch = welcome.boot.statement.epoch;
        broker.meet(Purpose::Resume { epoch }, |_| identity.clone()).map(drop)
    };
    resume().unwrap();
    assert_has(&site.boot(&broker, &vm).map(drop).unwrap_err(), &["dates", "expired"]);

    let mut other_root = site.pins.clone();
    other_root.hardware.root = None;
    site.project.write("pins.json", other_root.to_json());
    assert_has(&resume().unwrap_err(), &["no longer meets the pins", "AWS's root"]);
}

#[test]
fn a_broker_reads_google_s_firmware_and_its_collateral_checks_the_boot_offline() {
    let boot = OnGoogle::new();
    let documents = boot.served_with(boot.google.documents(Endorsed::default()));
    let site = Site::new(boot.pins.clone(), documents);
    let broker = site.start();
    let mut events = google_events();
    events[1][0] ^= 1;
    let refusal = site.boot(&broker, &booted(&boot.intel, &events)).map(drop).unwrap_err();
    assert_has(&refusal, &["the host changed the firmware's variables"]);

    let (Identity { binding, .. }, welcome) = site.boot(&broker, &boot.vm).unwrap();
    let claims = token_claims(&welcome);
    assert_eq!(
        [&claims["tee"], &claims["measurement"]],
        ["tdx", &hex::encode(boot.vm.domain.rtmrs[1])]
    );
    assert!(claims["mrtd"].is_null());

    let admitted = welcome.boot.statement.time;
    let logged = |vm: &Vm| {
        let shown = Vm { collateral: welcome.collateral.clone(), ..vm.clone() }.evidence(&binding);
        evidence::check(&site.pins, site.pins.tee, &shown, &binding, admitted)
    };
    logged(&boot.vm).unwrap();
    let mut other_firmware = boot.vm.clone();
    other_firmware.domain.mrtd[0] ^= 1;
    assert_has(&logged(&other_firmware).unwrap_err().to_string(), &["does not list MRTD"]);
}
