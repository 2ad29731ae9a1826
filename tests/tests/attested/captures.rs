//! Documents that real providers sent. CONTRIBUTING.md says where they are from.

use std::fs;
use std::path::{Path, PathBuf};

use anchorite_tests::{Project, Ran, assert_has};
use anchorite_wire::fixed::hash;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::value::RawValue;
use serde_json::{Value, json};

/// One provider's answer, and what is needed to check it offline.
struct Capture {
    project: Project,
    document: String,
    nonce: String,
    options: Vec<String>,
}

#[test]
#[ignore = "needs ANCHORITE_CAPTURES"]
fn near_ais_report_with_eight_gpus_verifies() {
    let (capture, key) = Capture::recorded("neardirect_qwen_qwen3.5-122b-a10b_20260629_020637");
    let found = capture.verifies("TDX:evaluation=19", &key);
    assert_eq!(found["gpus"], 8);
    let compose = "66007399f064f058af68771c552bcae150c9f88622305631b5141da1aa2f7b7e";
    assert_eq!(found["release"]["compose_hash"], compose);
    assert_has(found["release"]["mr_config_id"].as_str().unwrap(), &[&format!("01{compose}")]);
    capture.changed(&key, &flipped(&key)).fails(1, &["binding: "]);
    capture.changed(&quoted(compose), &quoted(&flipped(compose))).fails(1, &["RTMR3"]);
    // This is within the first measurement of each GPU's report.
    let (_, report) = capture.document.split_once("ABFgAABAwA0A").unwrap();
    let (old, rest) = (&report[..40], &report[21..40]);
    let new = format!("{}{}{rest}", &old[..20], if &old[20..21] == "A" { "B" } else { "A" });
    capture.changed(old, &new).fails(1, &["for GPU 1, signature"]);
}

#[test]
#[ignore = "needs ANCHORITE_CAPTURES"]
fn tinfoils_earlier_layout_verifies_with_a_gpu_and_without() {
    let (capture, key) = Capture::recorded("tinfoil_v3_direct_gemma4-31b_20260629_021304");
    let found = capture.verifies("TDX:evaluation=19", &key);
    assert_eq!(found["gpus"], 1);
    assert!(found["release"]["mrtd"].as_str().unwrap().starts_with("7357a10d2e2724df"));
    capture.changed(&key, &flipped(&key)).fails(1, &["binding: "]);
    capture.changed("HOPPER", "hopper").fails(1, &["binding: "]);

    let (router, key) = Capture::recorded("tinfoil_v3_cloud_llama3-3-70b_20260629_021249");
    assert_eq!(router.verifies(OLD_GENOA, &key)["gpus"], 0);
}

#[test]
#[ignore = "needs ANCHORITE_CAPTURES"]
fn tinfoils_current_layout_verifies_with_its_own_collateral() {
    let vector = read(&folder().join("real-sev-inference-tinfoil.json"));
    let document = BASE64_STANDARD.decode(vector["input"]["document_b64"].as_str().unwrap());
    let capture = Capture {
        project: Project::starter(),
        document: String::from_utf8(document.unwrap()).unwrap(),
        nonce: "7f31a89205a4636f21bebbd1622163c4ce66ee4ba9d83aba6a6f8ab3d9b69c63".into(),
        options: vec!["--at=2026-08-20".into()],
    };
    let key = "198c3340b8b007efdb5aa9b2bff68eb6776c4710f0731121f195c65e6410c232";
    let found = capture.verifies(OLD_GENOA, key);
    assert!(
        found["checks"]
            .as_array()
            .unwrap()
            .iter()
            .all(|it| it["name"] != "revocation" || it["result"] == "passed")
    );

    let keys = serde_json::from_str::<Value>(&capture.document).unwrap()["crypto_material"].clone();
    let keys = keys.as_str().unwrap();
    let other = String::from_utf8(BASE64_STANDARD.decode(keys).unwrap()).unwrap();
    let other = BASE64_STANDARD.encode(other.replace(key, &flipped(key)));
    capture.changed(keys, &other).fails(1, &["binding: "]);
}

/// The firmware of the router's machine.
const OLD_GENOA: &str = "Genoa:snp=23,microcode=84,mitigations=0";

impl Capture {
    /// One of teep's folders, and the TLS key that teep saw on the connection.
    fn recorded(name: &str) -> (Self, String) {
        let folder = folder().join(name);
        let manifest = read(&folder.join("manifest.json"));
        let response = |part: &str| {
            let files =
                fs::read_dir(folder.join("responses")).unwrap().map(|it| it.unwrap().path());
            let mut bodies = files.filter(|path| path.extension().is_some_and(|it| it == "body"));
            bodies.find(|path| path.file_name().unwrap().to_str().unwrap().contains(part))
        };
        let project = Project::starter();
        let collateral = match response("genoa_1af1") {
            Some(vcek) => fs::read(vcek).unwrap(),
            None => intel_collateral(|part| response(part).unwrap()).to_string().into(),
        };
        project.write("collateral", collateral);
        let document = response("attestation.body").or(response("attestation_report")).unwrap();
        let key = read(&document.with_extension("json"))["peer_spki_der_base64"].clone();
        let key = hash(&[&BASE64_STANDARD.decode(key.as_str().unwrap()).unwrap()]);
        let at = format!("--at={}", manifest["captured_at"].as_str().unwrap());
        let capture = Self {
            project,
            document: fs::read_to_string(document).unwrap(),
            nonce: manifest["nonce_hex"].as_str().unwrap().into(),
            options: vec![at, "--collateral=collateral".into()],
        };
        (capture, key.to_string())
    }

    /// It passes for `key` once its firmware is allowed, and under its own pins, and not under others.
    /// Returns what the command has found.
    fn verifies(&self, firmware: &str, key: &str) -> Value {
        self.check(&self.document, &self.nonce, &[]).fails(1, &["minimum TCB", "give --min-tcb"]);
        let ran = self.check(&self.document, &self.nonce, &["--min-tcb", firmware, "--json"]);
        let found = ran.json();
        ran.ok();
        assert_eq!(found["tls_key"], key);

        let mut pins = found["pins"].clone();
        for (name, value) in found["release"].as_object().unwrap() {
            pins["releases"][0][name] = flipped(value.as_str().unwrap()).into();
            self.project.write("pins.json", pins.to_string());
            self.changed("", "").fails(1, &[&format!("{name} is {}", value.as_str().unwrap())]);
            pins["releases"][0][name] = value.clone();
        }
        self.project.write("pins.json", pins.to_string());
        self.changed("", "").ok();
        let other = flipped(&self.nonce);
        self.check(&self.document, &other, &["--pins=pins.json"]).fails(1, &["another nonce"]);
        let relabelled = self.document.replace(&quoted(&self.nonce), &quoted(&other));
        self.check(&relabelled, &other, &["--pins=pins.json"]).fails(1, &["binding: "]);
        found
    }

    /// Checks it against its pins, with `new` in place of `old`.
    fn changed(&self, old: &str, new: &str) -> Ran {
        assert!(self.document.contains(old));
        self.check(&self.document.replace(old, new), &self.nonce, &["--pins=pins.json"])
    }

    fn check(&self, document: &str, nonce: &str, more: &[&str]) -> Ran {
        self.project.write("document.json", document);
        let mut arguments =
            vec!["evidence", "provider", "--document=document.json", "--nonce", nonce];
        arguments.extend(self.options.iter().map(String::as_str).chain(more.iter().copied()));
        self.project.anchorite(&arguments)
    }
}

/// Intel's recorded answers, in the layout of `dcap-qvl`.
fn intel_collateral(response: impl Fn(&str) -> PathBuf) -> Value {
    let crl = |part| hex::encode(fs::read(response(part)).unwrap());
    let mut collateral = json!({ "root_ca_crl": crl("intelsgxrootca"), "pck_crl": crl("pckcrl") });
    for (name, part, member, header) in [
        ("tcb_info", "v4_tcb", "tcbInfo", "Tcb-Info-Issuer-Chain"),
        ("qe_identity", "qe_identity", "enclaveIdentity", "Sgx-Enclave-Identity-Issuer-Chain"),
    ] {
        let body = fs::read_to_string(response(part)).unwrap();
        let body: std::collections::BTreeMap<&str, &RawValue> =
            serde_json::from_str(&body).unwrap();
        let chain = &read(&response(part).with_extension("json"))["headers"][header][0];
        let chain = chain.as_str().unwrap().replace('+', "%2B");
        let (chain, _) = url::form_urlencoded::parse(chain.replace('=', "%3D").as_bytes())
            .into_owned()
            .next()
            .unwrap();
        collateral[name] = body[member].get().into();
        collateral[format!("{name}_signature")] = body["signature"].get().trim_matches('"').into();
        collateral[format!("{name}_issuer_chain")] = chain.into();
    }
    collateral
}

fn folder() -> PathBuf {
    std::env::var_os("ANCHORITE_CAPTURES").expect("set ANCHORITE_CAPTURES to their folder").into()
}

fn read(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// As a whole string in JSON, and so not within a quote that is in hex.
fn quoted(text: &str) -> String {
    json!(text).to_string()
}

/// Hex with another first digit.
fn flipped(hex: &str) -> String {
    format!("{}{}", if hex.starts_with('0') { '1' } else { '0' }, &hex[1..])
}
