//! What `launch` will not start, and what it says when QEMU will not.

use std::fs;
use std::net::TcpListener;
use std::path::Path;

use anchorite_image::Layout;
use anchorite_tests::{Project, assert_has};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::json;

use crate::{Built, tool};

const BROKER: &str = "tls://localhost:1";

fn launch(built: &Built, options: &[&str]) -> anchorite_tests::Ran {
    built.launch(BROKER, &[&["--listen", "127.0.0.1:0"], options].concat())
}

#[test]
fn only_the_pinned_and_intact_image_gets_as_far_as_qemu() {
    let built = Built::for_tee("snp");
    let pinned = ["--digest", &built.digest];
    assert!(!launch(&built, &pinned).fails(3, &["QEMU has stopped"]).err.contains("warning"));
    launch(&built, &[]).fails(3, &["nothing vouches for", "QEMU has stopped"]);
    let other = format!("sha256:{}", "0".repeat(64));
    launch(&built, &["--digest", &other]).fails(1, &[&built.digest, &other]);

    let layout = Path::new(&built.layout);
    let image = Layout::open(layout).unwrap().load().unwrap();
    for (part, blob) in [("boot file", &image.boot_file), ("firmware", &image.firmware.unwrap())] {
        let mut changed = blob.bytes().to_vec();
        changed[5000] ^= 1;
        fs::write(blob.path(layout), changed).unwrap();
        launch(&built, &pinned).fails(1, &[part, "not the one that was built"]);
        blob.save(&blob.path(layout)).unwrap();
    }
}

#[test]
fn a_bundle_must_be_by_the_key_given() {
    let built = Built::for_tee("snp");
    let path = |name: &str| built.project.root.join(name).to_str().unwrap().to_owned();
    for name in ["owner", "other"] {
        let key = path(name);
        let public = path(&format!("{name}.pub"));
        tool("openssl", &["ecparam", "-genkey", "-name", "prime256v1", "-out", &key], "").ok();
        tool("openssl", &["ec", "-in", &key, "-pubout", "-out", &public], "").ok();
    }
    let [key, signature, manifest] = ["owner", "sig", "build/snp-genoa/manifest.json"].map(path);
    tool("openssl", &["dgst", "-sha256", "-sign", &key, "-out", &signature, &manifest], "").ok();
    let digest = BASE64_STANDARD.encode(hex::decode(&built.digest["sha256:".len()..]).unwrap());
    let bundle = json!({
        "mediaType": "application/vnd.dev.sigstore.bundle.v0.3+json",
        "verificationMaterial": { "publicKey": { "hint": "" } },
        "messageSignature": {
            "messageDigest": { "algorithm": "SHA2_256", "digest": digest },
            "signature": BASE64_STANDARD.encode(fs::read(signature).unwrap()),
        },
    });
    built.project.write("bundle.json", bundle.to_string());
    let by = |key| launch(&built, &["--bundle", "bundle.json", "--key", key]);
    by("owner.pub").fails(3, &["QEMU has stopped"]);
    by("other.pub").fails(1, &["the signature is refused"]);
    built.project.edit("bundle.json", "SHA2_256", "SHA2_384");
    by("owner.pub").fails(1, &["over a SHA-384 hash", "P-256"]);
}

#[test]
fn a_failure_of_qemu_comes_with_what_the_host_lacks() {
    let failed = launch(&Built::for_tee("snp"), &["--json"]).fails(3, &[]).json();
    assert_has(failed["error"].as_str().unwrap(), &["MISSING", "has no sev-snp-guest", "9.1"]);
    assert_eq!(failed["checks"].as_array().unwrap().last().unwrap()["name"], "QEMU");
}

#[test]
fn bad_input_is_named() {
    launch(&Built::for_tee("none"), &[]).fails(2, &["no TEE", "anchorite run"]);
    let built = Built::for_tee("tdx");
    built.launch("https://localhost:1", &[]).fails(2, &["tls://HOST:PORT"]);
    launch(&built, &["--quoting", "qgs.socket"]).fails(2, &["unix:/PATH"]);
    launch(&built, &["--memory", "16"]).fails(2, &["too little"]);
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = taken.local_addr().unwrap().to_string();
    launch(&built, &["--metrics", &taken]).fails(2, &[&taken, "another port"]);
    built.launch(BROKER, &["--listen", &taken]).fails(2, &[&taken, "another port"]);
}

#[test]
fn a_test_boot_that_its_own_broker_refuses_is_told_how_to_start_afresh() {
    let project = Project::starter();
    project.edit("anchorite.toml", "generation = 1", "generation = 2");
    project.boot().stop();
    project.edit("anchorite.toml", "generation = 2", "generation = 1");
    project.anchorite(&["run", "--port", "0"]).fails(1, &["generation 2", "--fresh"]);
}
