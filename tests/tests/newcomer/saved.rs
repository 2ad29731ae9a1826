//! However a file was saved, it means the same.

use std::fs;
use std::process::Command;

use anchorite_project::{keys, tools};
use anchorite_tests::{Project, Ran};
use anchorite_wire::manifest::Level;

use crate::{digest, furnished, with_firmware};

const CONFIG: &str = "anchorite.toml";
const MANIFEST: &str = "tools/read_record.toml";
const SIGNATURE: &str = "tools/read_record.sig";

#[test]
fn line_endings_and_a_byte_order_mark_leave_the_image_as_it_is() {
    let project = furnished();
    let clean = digest(&project);
    for file in [CONFIG, MANIFEST, SIGNATURE, "scheme.json", "ca.pem", ".anchorite/keys/signer.key"]
    {
        save_on_windows(&project, file);
    }
    assert_eq!(digest(&project), clean);
    project.anchorite(&["tool", "sign", "read_record"]).ok();
    assert_eq!(digest(&project), clean);
}

#[test]
fn letter_case_leaves_the_image_as_it_is() {
    let project = furnished();
    let clean = digest(&project);
    for (file, old, new) in [
        (CONFIG, "tee = \"none\"", "tee = \"None\""),
        (CONFIG, "\"enclaved\"", "\"ENCLAVED\""),
        (CONFIG, "\"cells\", \"data\"", "\"Data\", \"CELLS\""),
        (CONFIG, "\"formal\"", "\"Formal\""),
        (CONFIG, "label = \"PUBLIC\"", "label = \"Open\""),
        (CONFIG, "\"SCI//LEGAL\"", "\"sci // legal\""),
        (CONFIG, "\"allow\"", "\"Allow\""),
        (CONFIG, "\"ask\"", "\"ASK\""),
        (CONFIG, "\"block\"", "\"Block\""),
        (MANIFEST, "CONFIDENTIAL//LEGAL", "Confidential // legal"),
        ("scheme.json", "\"CONFIDENTIAL\"", "\"Confidential\""),
        ("scheme.json", "\"NORTH\", \"SOUTH\"", "\"south\", \"north\""),
    ] {
        project.edit(file, old, new);
    }
    [CONFIG, SIGNATURE].into_iter().for_each(|file| capitalise_hex(&project, file));
    assert_eq!(digest(&project), clean);
}

#[test]
fn a_signature_on_a_clearance_as_it_was_spelt_holds() {
    let project = furnished();
    project.edit(MANIFEST, "CONFIDENTIAL//LEGAL", "confidential//legal");
    let (root, mut package) = (&project.root, tools::read(&project.root, "read_record").unwrap());
    package.manifest.clearance = Some("confidential//legal".into());
    let key = keys::read(&keys::path(root, "signer")).unwrap();
    package.voucher = Some(key.sign(package.voucher_for(key.public(), Level::Tested)));
    tools::write_signature(root, &package).unwrap();
    project.anchorite(&["tool", "check"]).ok();

    project.edit(MANIFEST, "confidential//legal", "sci//legal");
    project.anchorite(&["tool", "check"]).fails(1, &["manifest has changed"]);
}

#[test]
fn der_and_the_names_of_files_leave_the_image_as_it_is() {
    let project = furnished();
    let clean = digest(&project);
    fs::create_dir(project.root.join("mes clés")).unwrap();
    for (kind, from, to) in [
        ("x509", "ca.pem", "mes clés/autorité 1.cer"),
        ("pkey", ".anchorite/keys/signer.key", "mes clés/signataire.der"),
    ] {
        let mut openssl = Command::new("openssl");
        openssl.args([kind, "-in", from, "-outform", "DER", "-out", to]).current_dir(&project.root);
        Ran::of(openssl, b"").ok();
    }
    fs::rename(project.root.join("scheme.json"), project.root.join("Schéma été.JSON")).unwrap();
    project.edit(CONFIG, "ca.pem", "mes clés/autorité 1.cer");
    project.edit(CONFIG, "scheme.json", "Schéma été.JSON");
    project.anchorite(&["tool", "sign", "read_record", "--key", "mes clés/signataire.der"]).ok();
    assert_eq!(digest(&project), clean);
}

#[test]
fn pins_are_read_as_the_clean_ones() {
    with_firmware();
    let (project, file) = (Project::starter(), "épingles 1.json");
    let add =
        |cpu, file| project.json(&["measure", "--tee", "snp", "--cpu", cpu, "--add-to", file]);
    add("EPYC-Milan", "clean.json");
    project.write(file, project.read("clean.json"));
    project.edit(file, "\"tee\": \"snp\"", "\"tee\": \"SNP\"");
    project.edit(file, "EPYC-Milan", "epyc-milan");
    capitalise_hex(&project, file);
    save_on_windows(&project, file);

    add("EPYC-Turin", "clean.json");
    add("EPYC-Turin", file);
    assert_eq!(project.read(file), project.read("clean.json"));
    assert!(project.read(file).contains("EPYC-Milan"));
}

fn save_on_windows(project: &Project, file: &str) {
    project.write(file, format!("\u{feff}{}", project.read(file).replace('\n', "\r\n")));
}

/// Each string that ends in a hash, a key or a signature.
fn capitalise_hex(project: &Project, file: &str) {
    let text = project.read(file);
    let is_hex = |part: &str| part.bytes().rev().take_while(u8::is_ascii_hexdigit).count() >= 64;
    let parts =
        text.split('"').map(|part| if is_hex(part) { part.to_uppercase() } else { part.into() });
    let changed = Vec::from_iter(parts).join("\"");
    assert_ne!(changed, text);
    project.write(file, changed);
}
