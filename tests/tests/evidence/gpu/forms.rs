//! The forms in which a GPU's evidence and collateral are saved and sent.

use anchorite_measurement::gpu::saved;
use anchorite_model::vendor::{Dates, Nvidia};
use anchorite_tests::assert_has;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::{Value, json};

use super::{NONCE, Rig, honest};
use crate::{accepted, refused};

fn spellings(bytes: &[u8]) -> [Vec<u8>; 4] {
    let hex = format!("0x{}\r\n", hex::encode_upper(bytes));
    let lines = String::from_iter(bytes.chunks(57).map(|it| BASE64_STANDARD.encode(it) + "\n"));
    [bytes.into(), hex.into(), lines.into(), format!("\u{feff}{}", hex::encode(bytes)).into()]
}

#[test]
fn each_file_may_be_raw_or_in_hex_or_base64() {
    let nvidia = Nvidia::generate();
    let report = nvidia.report(&honest());
    let chain = saved::chain(nvidia.chain().as_bytes()).unwrap();
    assert_eq!(chain.len(), 5);
    let der = Vec::from_iter(chain.iter().flat_map(|it| it.0.clone()));
    let [rim, _] = nvidia.rims();
    let reply = nvidia.ocsp_documents(Dates::current(), None).remove(0).body;

    spellings(&report).iter().for_each(|it| assert_eq!(saved::report(it).unwrap(), report));
    for file in [spellings(&der), spellings(nvidia.chain().as_bytes())].concat() {
        assert_eq!(saved::chain(&file).unwrap(), chain);
    }
    let served = nvidia.rim_documents([rim.clone(), rim.clone()]).remove(0).body;
    for file in spellings(rim.as_bytes()).into_iter().chain([served]) {
        assert_eq!(saved::rim(&file).unwrap(), rim);
    }
    spellings(&reply).iter().for_each(|it| assert_eq!(saved::ocsp(it).unwrap().0, reply));
}

#[test]
fn the_gpus_are_found_in_the_json_of_nvidias_tools_and_of_providers() {
    let gpus = [(); 2].map(|()| Nvidia::generate().evidence(&honest()));
    let read = |document: Value| saved::evidence(document.to_string().as_bytes());
    let both = Vec::from_iter(gpus.iter().flat_map(|gpu| read(gpu.clone()).unwrap()));
    assert_eq!(both.len(), 2);

    let payload = json!({ "nonce": "00", "arch": "HOPPER", "evidence_list": gpus });
    let near = json!({ "intel_quote": "00", "nvidia_payload": payload.to_string() });
    let switch = json!({ "arch": "LS10", "evidence": "AA==", "certificate": "AA==" });
    let items =
        [&gpus[0], &switch, &gpus[1]].map(|it| json!({ "vendor": "nvidia", "evidence": it }));
    let section = BASE64_STANDARD.encode(json!({ "items": items }).to_string());
    for document in [
        json!(gpus),
        json!({ "result_code": 0, "evidences": gpus }),
        json!({ "model_attestations": [near], "all_attestations": [near] }),
        json!({ "certificate": "of the TLS key", "device_evidence": section }),
        json!({ "certificate": "of the TLS key", "gpu": { "evidences": gpus } }),
        json!({ "evidence": [{ "quote": "AA==", "gpu_evidence": gpus }] }),
        payload,
        near,
    ] {
        assert_eq!(read(document).unwrap(), both);
    }

    let nested = (0..20).fold(json!(gpus), |inner, _| json!([inner]));
    for (document, words) in [
        (json!({ "evidence_list": [gpus[0], { "arch": "HOPPER" }] }), "field \"evidence\""),
        (json!([gpus[0], { "evidence": gpus[1]["evidence"] }]), "field \"certificate\""),
        (json!({ "evidence_list": [] }), "no GPU's evidence"),
        (json!([switch]), "no GPU's evidence"),
        (nested, "nested too deeply"),
    ] {
        assert_has(&read(document).unwrap_err().to_string(), &[words]);
    }
}

#[test]
fn one_bad_gpu_among_several_refuses_them_all_whatever_nonce_the_json_claims() {
    let rig = Rig::new();
    let nonce = format!("0x{}", hex::encode(NONCE));
    let judge = |second: Value| {
        let [first, third] = [(); 2].map(|()| rig.nvidia.evidence(&honest()));
        rig.scratch.write("report", json!({ "evidence_list": [first, second, third] }).to_string());
        rig.run(&["--json", "--report", "report", "--nonce", &nonce])
    };
    assert_eq!(
        accepted(judge(rig.nvidia.evidence(&honest())))["gpus"].as_array().unwrap().len(),
        3
    );

    let mut replayed = honest();
    replayed.nonce = [8; 32];
    let mut replayed = rig.nvidia.evidence(&replayed);
    replayed["nonce"] = hex::encode(NONCE).into();
    let ran = judge(replayed);
    let found = ran.json();
    assert_eq!([0, 1, 2].map(|n| &found["gpus"][n]["accepted"]), [true, false, true]);
    assert_has(found["error"].as_str().unwrap(), &["GPU 2 of 3: nonce"]);
    refused(ran, "nonce", "the report answers 0808");
}

#[test]
fn a_file_of_the_wrong_kind_is_bad_input_and_is_named() {
    let rig = Rig::new();
    let report = rig.nvidia.report(&honest());
    rig.scratch.write("padded", [&report[..], &[0; 100]].concat());
    rig.scratch.write("longer", [&report[..], &[0, 1]].concat());
    rig.scratch.write("short", &report[..report.len() - 1]);
    rig.scratch.write("chain", rig.nvidia.chain());
    rig.scratch.write("json", rig.nvidia.evidence(&honest()).to_string());
    accepted(rig.run(&["--json", "--report", "padded", "--chain", "chain"]));

    let fails = |options: &str, words: &[&str]| {
        let options = Vec::from_iter(["--json", "--report"].into_iter().chain(options.split(' ')));
        assert_eq!(rig.run(&options).fails(2, words).json()["accepted"], false);
    };
    fails("short --chain chain", &["short: the GPU's report is cut short", "help:"]);
    fails("longer --chain chain", &["has data after its signature"]);
    fails("chain --chain chain", &["chain: it is not a GPU's report"]);
    fails("padded", &["help: give the GPU's with --chain"]);
    fails("json --chain chain", &["help: leave out --chain"]);
    fails("json --driver-rim chain", &["chain: its XML is malformed"]);
    fails("json --ocsp chain", &["chain: it is not a usable OCSP reply"]);
    rig.run(&["--report", "json", "--nonce", "07"]).fails(2, &["64 hexadecimal digits"]);
}
