//! The attested channel, against a stand-in for a VM whose hardware signs under a test root.

use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use anchorite_client::{CellFile, Endpoint};
use anchorite_measurement::evidence::{self, Collateral, Exhibit, Sources, saved};
use anchorite_measurement::pins::{Expected, NitroPin, Pins};
use anchorite_measurement::predict::tdx::replay;
use anchorite_model::Vendor;
use anchorite_model::vendor::{self, Amd, Dates, Intel, Service, SnpReport, TdReport};
use anchorite_tests::{Ran, assert_has, stand_in};
use anchorite_tls::Acceptor;
use anchorite_wire::attestation::{Attestation, Binding, Role};
use anchorite_wire::encode;
use anchorite_wire::evidence::{BindingTree, Evidence, VERSION};
use anchorite_wire::fixed::Hex;
use anchorite_wire::keys::SecretKey;
use anchorite_wire::policy::Tee;
use tokio::io::{AsyncBufReadExt as _, AsyncWriteExt as _};

use crate::{Scratch, accepted, broker, failed, snp_pins, tdx_pins};

const MEASURED: [u8; 48] = [7; 48];
const EVENTS: [[u8; 48]; 3] = [MEMORY_MAP, [2; 48], [3; 48]];
/// The hash of the TD HOB that QEMU makes for 2 GiB.
const MEMORY_MAP: [u8; 48] = *b"\x0b\x87\x72\xe5\xb0\xb4\x1b\x83\xe6\x04\x4a\x68\x39\x7e\x02\xf4\x9f\xb4\x70\x66\xb4\xfb\xe4\x91\
    \x7e\xa2\xc4\x5c\x64\xf3\x23\xfd\xac\xbb\x37\x94\x8f\x82\x1e\xba\xf8\xbc\x9c\x93\x8b\xa8\xa7\x49";

/// What a VM answers with.
#[derive(Clone)]
pub struct Vm {
    pub vendor: Vendor,
    pub support: Vec<u8>,
    pub collateral: Vec<u8>,
    /// For SEV-SNP, all but its data and measurement.
    pub report: SnpReport,
    /// For TDX, all but its data.
    pub domain: TdReport,
    /// For an enclave, PCR0 to PCR2.
    pub pcrs: [[u8; 48]; 3],
    /// For an enclave, when its documents are made, if not at each request.
    pub clock: Option<SystemTime>,
    /// Changes the binding before the hardware signs it.
    pub before: fn(&mut Binding),
    /// Changes the binding afterwards, when only the audit key signs it.
    pub after: fn(&mut Binding),
}

/// A binary event log with these digests for RTMR0.
pub fn event_log(digests: &[[u8; 48]]) -> Vec<u8> {
    let words = |words: &[u32]| Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()));
    let specification =
        [b"Spec ID Event03\0", &*words(&[0, 0x0200_0200, 1, 0x30_000C]), &[0]].concat();
    let header = [words(&[1, 3, 0, 0, 0, 0, 0, 33]), specification].concat();
    let event = |digest: &[u8; 48]| {
        [&*words(&[1, 0x8000_000B, 1]), &[0xC, 0], digest, &words(&[0])].concat()
    };
    header.into_iter().chain(digests.iter().flat_map(event)).collect()
}

/// As the verifier gets it from the vendor.
pub fn intel_collateral(intel: &Intel, terms: &vendor::Collateral) -> Collateral {
    let (_, sources) = sources(intel.documents(terms));
    let root = saved::root(intel.root().as_bytes()).unwrap();
    let report = intel.quote(&TdReport::default());
    let exhibit = Exhibit { root: Some(&root), ..Exhibit::saved(Tee::Tdx, report) };
    runtime().block_on(sources.appraise(&exhibit, &[], None)).collateral.unwrap()
}

#[test]
fn verify_names_each_check_and_the_release() {
    let mut scratch = Scratch::new();
    let snp = Vm::snp();
    let tdx = Vm::tdx();
    let hardware = [
        (
            snp,
            "format chain revocation dates key signature debug migration VMPL binding measurement platform minimum microcode",
        ),
        (
            tdx,
            "format signature dates chain revocation collateral debug migration attributes TCB event binding measurement memory variable minimum",
        ),
    ];
    for (vm, names) in hardware {
        scratch.serve(vm.vendor.documents());
        let url = vm.serve().0;
        let pins = scratch.write("pins", vm.pins().to_json());
        let ran = scratch.run(&["verify", &url, "--pins", &pins]);
        assert_has(&ran.err, &["warning: the root sha256:", "can forge evidence"]);
        let text = ran.ok();
        let passed =
            text.lines().filter_map(|line| line.strip_prefix("ok ")?.split_whitespace().next());
        assert_eq!(
            Vec::from_iter(passed).join(" "),
            format!("{names} broker connection freshness lease")
        );
        assert_has(
            &text,
            &[&format!("Accepted: {url} runs the release {}", vm.pins().releases[0].digest)],
        );
        assert_eq!(accepted(vm.verify(&scratch))["attested"], true);
    }
}

#[test]
fn a_host_cannot_skip_revocation_by_leaving_the_list_out() {
    let mut scratch = Scratch::new();
    let vm = Vm::snp();
    let Vendor::Amd(amd) = &vm.vendor else { unreachable!() };
    let fine = amd.crl(Dates::current(), false);
    let revoking = amd.crl(Dates::current(), true);
    let with_list = Vm { support: amd.table(&fine), ..vm.clone() };
    let mut without = with_list.clone();
    without.support[72..96].fill(0);

    accepted(with_list.verify(&scratch));
    assert_eq!(scratch.service.requests(), [""; 0]);
    failed(without.verify(&scratch), "revocation", "no revocation list came");
    scratch.serve(amd.documents(revoking));
    failed(without.verify(&scratch), "revocation", "is revoked");
    // Now that the vendor has spoken, an older list that is still in date no longer helps.
    failed(with_list.verify(&scratch), "revocation", "is revoked");
}

#[test]
fn a_revocation_once_seen_outranks_older_collateral_for_good() {
    let snp = Vm::snp();
    let tdx = Vm::tdx();
    let fine = vendor::Collateral::default();
    let (Vendor::Amd(amd), Vendor::Intel(intel)) = (&snp.vendor, &tdx.vendor) else {
        unreachable!()
    };
    let with_list = Vm { support: amd.table(&amd.crl(Dates::current(), false)), ..snp.clone() };
    let carrying = Vm { collateral: intel_collateral(intel, &fine).encode(), ..tdx.clone() };
    let lapsed = Dates { until: SystemTime::now() - Duration::from_secs(60), ..Dates::current() };
    let revoking = vendor::Collateral { revoke_pck: true, ..fine };
    for (bare, older, documents) in [
        (
            &Vm { support: Vec::new(), ..snp.clone() },
            &with_list,
            amd.documents(amd.crl(Dates::current(), true)),
        ),
        (&tdx, &carrying, intel.documents(&revoking)),
        (&tdx, &carrying, intel.documents(&vendor::Collateral { dates: lapsed, ..revoking })),
        (&tdx, &carrying, intel.documents(&vendor::Collateral { status: "Revoked", ..fine })),
    ] {
        let mut scratch = Scratch::new();
        accepted(older.verify(&scratch));
        scratch.serve(documents);
        bare.verify(&scratch).fails(1, &["evoked"]);
        crate::services::age_cache(&scratch);
        failed(older.verify(&scratch), "revocation", "seen here before");
        // Nor does a mirror that is behind bring it back.
        scratch.serve(bare.vendor.documents());
        failed(bare.verify(&scratch), "revocation", "seen here before");
    }
}

#[test]
fn an_old_entry_of_the_cache_revokes_and_a_forged_list_leaves_no_mark() {
    let mut scratch = Scratch::new();
    let vm = Vm::tdx();
    let fine = vendor::Collateral::default();
    let Vendor::Intel(intel) = &vm.vendor else { unreachable!() };
    let revoking = vendor::Collateral { revoke_pck: true, ..fine };
    let carrying = |collateral: Collateral| Vm { collateral: collateral.encode(), ..vm.clone() };
    let Collateral::Tdx(mut forged) = intel_collateral(intel, &revoking) else { unreachable!() };
    *forged.pck_crl.0.last_mut().unwrap() ^= 1;
    failed(carrying(Collateral::Tdx(forged)).verify(&scratch), "revocation", "valid signature");
    let older = carrying(intel_collateral(intel, &fine));
    accepted(older.verify(&scratch));

    // Without its mark, the entry is as if it had been fetched for another platform of this kind.
    scratch.serve(intel.documents(&revoking));
    failed(vm.verify(&scratch), "revocation", "is revoked");
    // No mark can be written where a file is in the way.
    std::fs::remove_dir_all(scratch.cache().join("revoked")).unwrap();
    std::fs::write(scratch.cache().join("revoked"), "").unwrap();
    crate::services::age_cache(&scratch);
    failed(older.verify(&scratch), "revocation", "seen here before");
}

#[test]
fn collateral_that_has_expired_since_the_boot_is_renewed() {
    let mut scratch = Scratch::new();
    let vm = Vm::tdx();
    let Vendor::Intel(intel) = &vm.vendor else { unreachable!() };
    let dates = Dates { until: SystemTime::now() - Duration::from_secs(60), ..Dates::current() };
    let carrying =
        |terms| Vm { collateral: intel_collateral(intel, &terms).encode(), ..vm.clone() };
    accepted(carrying(vendor::Collateral::default()).verify(&scratch));
    assert_eq!(scratch.service.requests(), [""; 0]);

    let old = carrying(vendor::Collateral { dates, ..Default::default() });
    failed(old.verify(&scratch), "dates", "expired");
    scratch.serve(vm.vendor.documents());
    accepted(old.verify(&scratch));
}

#[test]
fn the_collateral_of_an_accepted_boot_checks_it_offline_until_it_expires() {
    for vm in [Vm::snp(), Vm::tdx()] {
        let (service, sources) = sources(vm.vendor.documents());
        let pins = vm.pins();
        let binding = binding(Hex([1; 32]), Hex([2; 32]), Hex([3; 32]));
        let check =
            |vm: &Vm, at| evidence::check(&pins, pins.tee, &vm.evidence(&binding), &binding, at);
        assert!(check(&vm, evidence::now()).is_err());

        let bare = vm.evidence(&binding);
        let all = || async {
            let verify = || sources.verify(&pins, pins.tee, &bare, &binding);
            tokio::try_join!(verify(), verify(), verify()).unwrap().0
        };
        let vm = Vm { collateral: runtime().block_on(all()).collateral, ..vm };
        assert_eq!(
            service.requests().len(),
            if pins.tee == Tee::Snp { 3 } else { 4 },
            "they share each answer"
        );
        assert_eq!(check(&vm, evidence::now()).unwrap().release.as_ref(), pins.releases.first());
        let later = check(&vm, evidence::now() + 31 * 24 * 3_600_000);
        assert_has(&later.unwrap_err().to_string(), &["expired"]);
    }
}

#[test]
fn relayed_and_replayed_evidence_is_refused() {
    let mut scratch = Scratch::new();
    for vm in [Vm::snp(), Vm::tdx()] {
        scratch.serve(vm.vendor.documents());
        let verify = |before: fn(&mut Binding), after: fn(&mut Binding)| {
            Vm { before, after, ..vm.clone() }.verify(&scratch)
        };
        let nonce: fn(&mut Binding) = |it| it.nonce.0[0] ^= 1;
        failed(verify(|it| it.exporter.0[0] ^= 1, |_| ()), "connection", "as if relayed");
        failed(verify(nonce, |_| ()), "freshness", "as if replayed");
        failed(verify(|it| it.role = Role::BrokerClient, |_| ()), "freshness", "as if replayed");
        // Even with the audit key, an old report does not cover a new question.
        failed(verify(nonce, nonce), "binding", "another statement");
    }
}

#[test]
fn a_trust_domain_must_show_the_log_that_leads_to_its_rtmr0() {
    let mut scratch = Scratch::new();
    let vm = Vm::tdx();
    scratch.serve(vm.vendor.documents());
    let with = |support| Vm { support, ..vm.clone() }.verify(&scratch);
    failed(with(Vec::new()), "variable store", "no event log");
    failed(with(event_log(&EVENTS[..2])), "event log", "does not replay to the quote's RTMR0");
    failed(with(event_log(&EVENTS)[..99].into()), "event log", "cut short");
}

#[test]
fn no_command_sends_anything_to_a_vm_that_fails() {
    let mut scratch = Scratch::new();
    let vm = Vm::snp();
    scratch.serve(vm.vendor.documents());
    scratch.run(&["init", "project"]).ok();
    let (url, requests) = vm.serve();
    let mut other_release = snp_pins(Hex([8; 48]));
    other_release.hardware = vm.pins().hardware;
    for (pins, words) in [
        (Pins { instance: Some("bank".into()), ..vm.pins() }, r#"is instance "shop", not "bank""#),
        (other_release, "the firmware or the boot file differs"),
        (Pins::test_boot(broker().public()), "the pins ask for none"),
    ] {
        let pins = Pins { instance: pins.instance.or(Some("shop".into())), ..pins };
        scratch.write("pins", pins.to_json());
        scratch.write(
            "cell.json",
            CellFile::new("a", Endpoint { url: url.clone(), pins }).unwrap().to_json(),
        );
        let principal = format!("--url {url} --pins pins --key project/.anchorite/keys/owner.key");
        let agents =
            ["call echo {}", "connect", "verify"].map(|it| format!("{it} --cell cell.json"));
        let principals = ["cell list", "cell new b", "data list records", "approvals"]
            .map(|it| format!("{it} {principal}"));
        for command in agents.iter().chain(&principals) {
            scratch
                .run(&Vec::from_iter(command.split(' ')))
                .fails(1, &["not to be trusted", words, "warning"]);
        }
    }
    let requests = requests.lock().unwrap();
    assert_eq!(requests.len(), 21);
    assert!(
        requests
            .iter()
            .all(|it| it.starts_with("GET /attestation?") && !it.contains("uthorization")),
        "{requests:?}"
    );
}

#[test]
fn a_principals_command_goes_nowhere_until_the_pins_name_an_instance() {
    let mut scratch = Scratch::new();
    let vm = Vm::snp();
    scratch.serve(vm.vendor.documents());
    scratch.run(&["init", "project"]).ok();
    let (url, requests) = vm.serve();
    let run = |command: &str| {
        let key = "project/.anchorite/keys/owner.key";
        let line = format!("{command} --url {url} --pins pins --key {key}");
        scratch.run(&Vec::from_iter(line.split(' ')))
    };
    scratch.write("pins", vm.pins().to_json());
    let commands = "cell stop --all,cell new b,data put records 1 x,approvals,audit export,console";
    for command in commands.split(',') {
        run(command).fails(2, &["the pins name no instance", "measure --instance"]);
    }
    assert_eq!(*requests.lock().unwrap(), [""; 0]);

    scratch.write("pins", Pins { instance: Some("shop".into()), ..vm.pins() }.to_json());
    run("cell stop --all");
    assert!(requests.lock().unwrap().iter().any(|it| it.starts_with("POST /owner")));
    let checks = scratch.run(&["verify", &url, "--pins", "pins"]).ok();
    assert_has(&checks, &[r#"it is the pinned instance "shop""#]);
}

impl Vm {
    pub fn snp() -> Self {
        Self::of(Vendor::Amd(Amd::generate()), Vec::new())
    }

    pub fn tdx() -> Self {
        Self::of(Vendor::Intel(Intel::generate()), event_log(&EVENTS))
    }

    pub fn of(vendor: Vendor, support: Vec<u8>) -> Self {
        let rtmrs = [replay(EVENTS.map(Hex)).0, MEASURED, MEASURED, [0; 48]];
        Self {
            vendor,
            support,
            collateral: Vec::new(),
            report: SnpReport::default(),
            domain: TdReport { mrtd: MEASURED, rtmrs, ..TdReport::default() },
            pcrs: [MEASURED; 3],
            clock: None,
            before: |_| (),
            after: |_| (),
        }
    }

    pub fn pins(&self) -> Pins {
        let mut pins = match self.vendor {
            Vendor::Amd(_) => snp_pins(Hex(MEASURED)),
            Vendor::Intel(_) => tdx_pins([Hex(MEASURED); 3], Some(Hex(EVENTS[1]))),
            Vendor::Aws(_) => {
                let [pcr0, pcr1, pcr2] = [Hex(MEASURED); 3];
                crate::pins(Expected::Nitro(NitroPin { pcr0, pcr1, pcr2 }))
            }
        };
        pins.hardware.root = Some(saved::root(self.vendor.root().as_bytes()).unwrap());
        pins
    }

    pub fn verify(&self, scratch: &Scratch) -> Ran {
        self.verify_by(scratch, &self.pins())
    }

    pub fn verify_by(&self, scratch: &Scratch, pins: &Pins) -> Ran {
        let pins = scratch.write("pins", pins.to_json());
        scratch.run(&["verify", "--json", &self.serve().0, "--pins", &pins])
    }

    /// In a report that another binding shares.
    pub fn evidence(&self, binding: &Binding) -> Vec<u8> {
        let tree = BindingTree::new(vec![Hex([9; 64]), binding.report_data()]);
        let data = tree.root().0;
        let report = match &self.vendor {
            Vendor::Amd(amd) => {
                amd.report(&SnpReport { data, measurement: MEASURED, ..self.report })
            }
            Vendor::Intel(intel) => intel.quote(&TdReport { data, ..self.domain }),
            Vendor::Aws(aws) => {
                aws.document_at(self.clock.unwrap_or_else(SystemTime::now), &self.pcrs, &data)
            }
        };
        let support = self.support.clone();
        let collateral = self.collateral.clone();
        encode(&Evidence { version: VERSION, report, support, collateral, path: tree.path(1) })
    }

    fn attestation(&self, mut binding: Binding) -> String {
        (self.before)(&mut binding);
        let evidence = self.evidence(&binding);
        (self.after)(&mut binding);
        let signed = stand_in::attestation(&broker(), stand_in::boot(&binding), &audit(), binding);
        let attestation = Attestation { kind: self.pins().tee, evidence, ..signed };
        serde_json::to_string(&attestation).unwrap()
    }

    /// Gives its URL, and the head of each request that it gets.
    pub fn serve(&self) -> (String, Arc<Mutex<Vec<String>>>) {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let url = format!("https://{}", listener.local_addr().unwrap());
        let heads = Arc::new(Mutex::new(Vec::new()));
        let vm = self.clone();
        let seen = heads.clone();
        let acceptor = Acceptor::new([3; 32]).unwrap();
        let serve = async move {
            let listener = tokio::net::TcpListener::from_std(listener).unwrap();
            loop {
                let (mut stream, session) =
                    acceptor.accept(listener.accept().await.unwrap().0).await.unwrap();
                let mut head = String::new();
                while stream.read_line(&mut head).await.is_ok_and(|length| length > 0) {
                    if head.ends_with("\r\n\r\n") {
                        seen.lock().unwrap().push(head.clone());
                        let nonce = head
                            .split_once("nonce=")
                            .map_or(Hex([0; 32]), |(_, rest)| rest[..64].parse().unwrap());
                        let body =
                            vm.attestation(binding(nonce, session.exporter, session.tls_key));
                        let reply = format!(
                            "HTTP/1.1 200 OK\r\nanchorite-lease: {}\r\nContent-Length: {}\r\n\r\n{body}",
                            stand_in::lease(
                                &broker(),
                                &binding(nonce, session.exporter, session.tls_key)
                            ),
                            body.len()
                        );
                        _ = (stream.write_all(reply.as_bytes()).await, stream.flush().await);
                        head.clear();
                    }
                }
            }
        };
        std::thread::spawn(move || runtime().block_on(serve));
        (url, heads)
    }
}

pub fn binding(nonce: Hex<32>, exporter: Hex<32>, tls_key: Hex<32>) -> Binding {
    Binding { nonce, exporter, tls_key, ..stand_in::binding(Role::Server, &audit(), "shop") }
}

/// A process remembers answers by their URL, so the service keeps its port until this one ends.
pub fn sources(documents: Vec<vendor::Document>) -> (&'static Service, Sources) {
    let service = Box::leak(Box::new(Service::start(documents).unwrap()));
    let url = Some(service.url());
    (
        service,
        Sources {
            cache: None,
            kds: url.clone(),
            pcs: url.clone(),
            google: url.clone(),
            nvidia_rim: url.clone(),
            nvidia_ocsp: url,
        },
    )
}

fn audit() -> SecretKey {
    SecretKey::from_seed([2; 32])
}

pub fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}
