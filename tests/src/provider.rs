//! A model's provider on loopback, with evidence in Tinfoil's or NEAR AI's form under test roots.

use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};
use std::{io, thread};

use anchorite_model::vendor::{
    Amd, Collateral, Dates, GpuReport, Intel, Nvidia, Service, SnpReport, TdReport,
};
use anchorite_wire::fixed::{Digest, Hex, hash};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject as _;
use serde_json::{Value, json};
use sha2::{Digest as _, Sha384};

use crate::Project;
use crate::https::{Authority, Request, Server};

/// The hardware's makers, and a stand-in for all their services.
pub struct Makers {
    pub amd: Amd,
    pub intel: Intel,
    pub nvidia: Nvidia,
    pub service: Service,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// Under SEV-SNP, with AMD's collateral inside.
    Tinfoil,
    /// Under TDX.
    EarlierTinfoil,
    Near,
}

/// What a provider, or someone in front of it, does wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// It runs other software.
    Measurement,
    /// It shows what it said to another nonce.
    Replay,
    /// The same, with the new nonce written over the old.
    RelabelledReplay,
    /// It passes on the evidence of a server with another TLS key.
    Relay,
    /// The same, with its own key written over that server's.
    RelabelledRelay,
    /// Once it has shown its evidence, connections lead to a server with another key.
    Swap,
    /// Its host can debug it.
    Debug,
    /// A bit of the GPU's report is changed after signing.
    GpuReport,
    /// The GPU runs firmware that its RIM does not have.
    GpuFirmware,
    /// The GPU answers another nonce.
    GpuReplay,
    NoGpu,
    /// AMD's revocation list in its document expires in three seconds.
    BriefList,
    /// It has no document to give.
    Silent,
}

/// Two servers with certificates for one name and different keys, behind one port.
pub struct Provider {
    pub layout: Layout,
    pub servers: [Server; 2],
    port: u16,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    fault: Mutex<Option<Fault>>,
    ports: Mutex<[u16; 2]>,
    /// The port to which new connections lead.
    current: AtomicU16,
}

impl Makers {
    pub fn generate() -> Arc<Self> {
        let (amd, intel, nvidia) = (Amd::generate(), Intel::generate(), Nvidia::generate());
        let service = service(&amd, &intel, &nvidia);
        Arc::new(Self { amd, intel, nvidia, service })
    }

    /// Another stand-in for their services.
    pub fn start_service(&self) -> Service {
        service(&self.amd, &self.intel, &self.nvidia)
    }

    /// Another address of their services, at which the first answer comes after `delay`.
    pub fn slow_url(&self, mut delay: Duration) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let address = self.service.url().replace("http://", "");
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                thread::sleep(std::mem::take(&mut delay));
                let far = TcpStream::connect(&address).unwrap();
                carry(&near, &far);
                carry(&far, &near);
            }
        });
        url
    }

    /// Has the project's commands ask no service but the stand-in, and keep a cache of their own.
    pub fn serve(&self, project: Project) -> Project {
        let services = [
            "ANCHORITE_AMD_KDS",
            "ANCHORITE_INTEL_PCS",
            "ANCHORITE_NVIDIA_RIM",
            "ANCHORITE_NVIDIA_OCSP",
        ];
        let cache = project.root.join("cache");
        let project = project.with_variable("XDG_CACHE_HOME", cache).with_variable("NO_PROXY", "*");
        services.into_iter().fold(project, |it, name| it.with_variable(name, self.service.url()))
    }

    /// Writes the roots of this layout's evidence, and gives the options that name them.
    pub fn roots(&self, project: &Project, layout: Layout) -> [&'static str; 4] {
        project.write("amd.pem", self.amd.root());
        project.write("intel.pem", self.intel.root());
        project.write("nvidia.pem", self.nvidia.root());
        let root = if layout == Layout::Tinfoil { "amd.pem" } else { "intel.pem" };
        ["--root", root, "--gpu-root", "nvidia.pem"]
    }

    /// The document of a server with this TLS `key`.
    pub fn document(
        &self,
        layout: Layout,
        nonce: Digest,
        key: Digest,
        fault: Option<Fault>,
    ) -> Value {
        let other = Hex([0x0B; 32]);
        let (signed_nonce, shown_nonce) = match fault {
            Some(Fault::Replay) => (other, other),
            Some(Fault::RelabelledReplay) => (other, nonce),
            _ => (nonce, nonce),
        };
        let (signed_key, shown_key) = match fault {
            Some(Fault::Relay) => (other, other),
            Some(Fault::RelabelledRelay) => (other, key),
            _ => (key, key),
        };
        let gpus = self.gpus(signed_nonce, fault);
        let software = [if fault == Some(Fault::Measurement) { 0xBA } else { 0x60 }; 48];
        let is_debuggable = fault == Some(Fault::Debug);
        let data = |left: Digest, right: Digest| [left.0, right.0].concat().try_into().unwrap();
        let quote = |data, rtmrs| {
            let usual = TdReport::default();
            let attributes = usual.attributes | u64::from(is_debuggable);
            self.intel.quote(&TdReport { attributes, mrtd: [0x7D; 48], rtmrs, data })
        };
        let zero = Digest::default();
        match layout {
            Layout::Tinfoil => {
                let uri = |name: &str| format!("https://tinfoil.sh/{name}");
                let keys = |key: Digest| {
                    let tls =
                        json!({ "id": "tls", "format": uri("key/spki-fp-sha256/v1"), "data": key });
                    json!({ "format": uri("crypto-material/v1"), "items": [tls] }).to_string()
                };
                let format = uri("format/nvidia-gpu-evidence/v1");
                let item =
                    |gpu| json!({ "id": "gpu0", "kind": "gpu", "format": format, "evidence": gpu });
                let items = Vec::from_iter(gpus.iter().map(item));
                let devices =
                    json!({ "format": uri("device-evidence/v1"), "items": items }).to_string();
                let algorithm = uri("report-data/v1");
                let [keys_hash, devices_hash] =
                    [&keys(signed_key), &devices].map(|section| hash(&[section.as_bytes()]).0);
                let bound =
                    hash(&[algorithm.as_bytes(), &signed_nonce.0, &keys_hash, &devices_hash]);
                let usual = SnpReport::default();
                let report = self.amd.report(&SnpReport {
                    data: data(bound, zero),
                    measurement: software,
                    policy: usual.policy | u64::from(is_debuggable) << 19,
                    ..usual
                });
                let vcek = BASE64_STANDARD.encode(self.amd.vcek());
                let mut dates = Dates::current();
                if fault == Some(Fault::BriefList) {
                    dates.until = SystemTime::now() + Duration::from_secs(3);
                }
                let crl = BASE64_STANDARD.encode(self.amd.crl(dates, false));
                json!({
                    "format": uri("predicate/attestation/v3"),
                    "challenge": { "nonce": shown_nonce, "report_data_algorithm": algorithm },
                    "cpu_evidence": {
                        "format": uri("format/sev-snp-report/v1"),
                        "report_base64": BASE64_STANDARD.encode(report),
                    },
                    "crypto_material": BASE64_STANDARD.encode(keys(shown_key)),
                    "device_evidence": BASE64_STANDARD.encode(devices),
                    "collateral": [
                        { "data": { "vcek_der_base64": vcek, "cert_chain_pem": self.amd.chain() } },
                        { "data": { "crl_der_base64": crl } },
                        // This makes it as large as a real document with eight GPUs.
                        { "data": { "sigstore_bundle": "A".repeat(200 << 10) } },
                    ],
                })
            }
            Layout::EarlierTinfoil => {
                let gpu = json!({ "evidences": gpus });
                let gpu_hash = hash(&[gpu.to_string().as_bytes()]);
                let bound = hash(&[&signed_key.0, &other.0, &signed_nonce.0, &gpu_hash.0]);
                let quote = quote(data(bound, zero), [[1; 48], [2; 48], software, [0; 48]]);
                json!({
                    "format": "https://tinfoil.sh/predicate/attestation/v3",
                    "report_data": {
                        "tls_key_fp": shown_key, "hpke_key": other, "nonce": shown_nonce,
                        "gpu_evidence_hash": gpu_hash,
                    },
                    "cpu": { "platform": "tdx", "report": BASE64_STANDARD.encode(quote) },
                    "gpu": gpu,
                })
            }
            Layout::Near => {
                let (events, rtmr3) = dstack_events(&software[..32]);
                let keys = hash(&[&other.0, &signed_key.0]);
                let quote = quote(data(keys, signed_nonce), [[0; 48], [0; 48], [0; 48], rtmr3]);
                json!({
                    "request_nonce": shown_nonce,
                    "signing_address": other,
                    "tls_cert_fingerprint": shown_key,
                    "intel_quote": hex::encode(quote),
                    "event_log": events,
                    "nvidia_payload": json!({ "evidence_list": gpus }).to_string(),
                    "info": { "app_name": "stand-in" },
                })
            }
        }
    }

    fn gpus(&self, nonce: Digest, fault: Option<Fault>) -> Vec<Value> {
        let mut report = GpuReport::answering(nonce.0);
        match fault {
            Some(Fault::NoGpu) => return Vec::new(),
            Some(Fault::GpuReplay) => report.nonce[0] ^= 1,
            Some(Fault::GpuFirmware) => report.measurements.fill([0xBA; 48]),
            _ => {}
        }
        let mut evidence = self.nvidia.evidence(&report);
        if fault == Some(Fault::GpuReport) {
            let mut signed = self.nvidia.report(&report);
            signed[60] ^= 1;
            evidence["evidence"] = BASE64_STANDARD.encode(signed).into();
        }
        vec![evidence]
    }
}

impl Layout {
    /// What a project gives as `attested`.
    pub fn kind(self) -> &'static str {
        if self == Self::Near { "near" } else { "tinfoil" }
    }
}

impl Provider {
    /// `answer` gives the message with which the model answers a request.
    pub fn start(
        makers: &Arc<Makers>,
        authority: &Authority,
        layout: Layout,
        answer: fn(&Value) -> Value,
    ) -> Self {
        let state = Arc::new(State::default());
        let servers = [0, 1].map(|number| {
            let identity = authority.issue();
            let certificate = CertificateDer::from_pem_file(&identity.certificate).unwrap();
            let key = anchorite_tls::key_hash(&certificate).unwrap();
            let (makers, state) = (makers.clone(), state.clone());
            Server::start(&identity, move |request, reply| {
                if request.method == "POST" {
                    let message = answer(&request.json());
                    let end = if message["tool_calls"].is_null() { "stop" } else { "tool_calls" };
                    let choice = json!({ "index": 0, "message": message, "finish_reason": end });
                    return reply
                        .json(&json!({ "choices": [choice], "usage": { "total_tokens": 9 } }));
                }
                let fault = *state.fault.lock().unwrap();
                match (nonce_in(layout, request), fault) {
                    (None, _) | (_, Some(Fault::Silent)) => reply.send(404, &[], ""),
                    (Some(nonce), _) => {
                        if fault == Some(Fault::Swap) {
                            state.lead_to(1 - number);
                        }
                        reply.json(&makers.document(layout, nonce, key, fault));
                    }
                }
            })
        });
        *state.ports.lock().unwrap() = servers.each_ref().map(|server| server.port);
        state.lead_to(0);
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let front = state.clone();
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let port = front.current.load(Ordering::SeqCst);
                let far = TcpStream::connect(("127.0.0.1", port)).unwrap();
                carry(&near, &far);
                carry(&far, &near);
            }
        });
        Self { layout, servers, port, state }
    }

    pub fn url(&self) -> String {
        format!("https://localhost:{}/v1", self.port)
    }

    pub fn commit(&self, fault: Option<Fault>) {
        *self.state.fault.lock().unwrap() = fault;
    }

    /// New connections lead to this one of its servers. Open ones stay where they are.
    pub fn lead_to(&self, server: usize) {
        self.state.lead_to(server);
    }

    /// The prompts that have reached either server since the last time.
    pub fn prompts(&self) -> Vec<Request> {
        let requests = self.servers.iter().flat_map(Server::take);
        requests.filter(|request| request.method == "POST").collect()
    }
}

impl State {
    fn lead_to(&self, server: usize) {
        self.current.store(self.ports.lock().unwrap()[server], Ordering::SeqCst);
    }
}

fn service(amd: &Amd, intel: &Intel, nvidia: &Nvidia) -> Service {
    let crl = amd.crl(Dates::current(), false);
    let all = [amd.documents(crl), intel.documents(&Collateral::default()), nvidia.documents()];
    Service::start(all.concat()).unwrap()
}

fn nonce_in(layout: Layout, request: &Request) -> Option<Digest> {
    let (path, query) = request.target.split_once('?')?;
    let is_asked = match layout {
        Layout::Near => {
            path == "/v1/attestation/report" && query.contains("include_tls_fingerprint=true")
        }
        _ => path == "/.well-known/tinfoil-attestation",
    };
    query.split('&').find_map(|it| it.strip_prefix("nonce=")).filter(|_| is_asked)?.parse().ok()
}

/// The events with which dstack extends RTMR3, and the value that they lead to.
fn dstack_events(compose_hash: &[u8]) -> (Vec<Value>, [u8; 48]) {
    const RUNTIME: u32 = 0x0800_0001;
    let events: [(&str, &[u8]); 4] = [
        ("app-id", &[0xA9; 20]),
        ("compose-hash", compose_hash),
        ("instance-id", &fastrand::u64(..).to_le_bytes()),
        ("key-provider", br#"{"name":"kms"}"#),
    ];
    let mut register = [0; 48];
    let logged = events.map(|(name, payload)| {
        let digest = Sha384::digest(
            [&RUNTIME.to_le_bytes(), &b":"[..], name.as_bytes(), b":", payload].concat(),
        );
        register = Sha384::new_with_prefix(register).chain_update(digest).finalize().into();
        json!({
            "imr": 3, "event_type": RUNTIME, "digest": hex::encode(digest), "event": name,
            "event_payload": hex::encode(payload),
        })
    });
    (logged.into(), register)
}

fn carry(from: &TcpStream, to: &TcpStream) {
    _ = to.set_nodelay(true);
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    thread::spawn(move || {
        _ = io::copy(&mut from, &mut to);
        _ = to.shutdown(Shutdown::Write);
    });
}
