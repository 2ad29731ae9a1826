//! A mistake in a file is named, with its place.

use anchorite_tests::Project;

use crate::{furnished, with_firmware};

#[test]
fn a_misspelt_key_or_word_gets_its_file_its_line_and_a_suggestion() {
    with_firmware();
    let project = furnished();
    let pins = project.json(&["measure", "--tee", "tdx", "--add-to", "pins.json"])["pins"].take();
    let cell = serde_json::json!({ "version": 1, "name": "a", "url": "", "pins": pins, "key": "" });
    project.write("cell.json", format!("{cell:#}"));
    for (file, before, right, wrong) in [
        ("anchorite.toml", "\n", "generation", "genration"),
        ("anchorite.toml", "\n", "tee", "TEE"),
        ("anchorite.toml", "\n", "label", "lable"),
        ("anchorite.toml", "\n", "key", "kye"),
        ("anchorite.toml", "\n[", "collections", "collection"),
        ("anchorite.toml", "\n", "accepts", "accept"),
        ("anchorite.toml", "[dlp.", "actions", "action"),
        ("anchorite.toml", "= \"", "enclaved", "enclave"),
        ("anchorite.toml", ", \"", "approve", "aprove"),
        ("tools/read_record.toml", "\n", "description", "descripton"),
        ("tools/read_record.toml", "\n\"", "fs.read", "fs.reed"),
        ("tools/read_record.toml", ", ", "answer", "anwser"),
        ("tools/read_record.sig", "\"", "signer", "singer"),
        ("scheme.json", "\"", "levels", "levles"),
        ("scheme.json", "\"", "canonicalName", "canonical_name"),
        ("scheme.json", "\"", "validCompartments", "compartments"),
        ("scheme.json", "\"", "members", "member"),
        ("pins.json", "\"", "releases", "relases"),
        ("pins.json", "\"", "mrtd_two_pass", "mrtd-two-pass"),
        ("cell.json", "\"", "url", "URL"),
    ] {
        let (original, old) = (project.read(file), format!("{before}{right}"));
        let line = original[..original.find(&old).unwrap() + old.len()].lines().count();
        project.edit(file, &old, &format!("{before}{wrong}"));
        let command: &[&str] = match file {
            "pins.json" => &["measure", "--tee", "tdx", "--add-to", file],
            "cell.json" => &["call", "echo", "{}", "--cell", file],
            _ => &["build"],
        };
        let parts = [file, &format!("line {line}"), wrong, &format!("did you mean `{right}`?")];
        project.anchorite(command).fails(2, &parts);
        project.write(file, original);
    }
}

#[test]
fn other_mistakes_are_named_and_nothing_unlike_is_suggested() {
    let project = Project::starter();
    let original = project.read("anchorite.toml");
    project.write("broken.json", "{\"id\":");
    for (old, new, parts) in [
        ("label = \"PUBLIC\"", "colour = \"PUBLIC\"", &["`colour`", "`size_mib`"][..]),
        ("label = \"PUBLIC\"", "label = \"PUBLIC//BOGUS\"", &["[collections.notes]", "BOGUS"]),
        ("\"default\"", "\"hipaa\"", &["healthcare-hipaa"]),
        ("\"default\"", "\"broken.json\"", &["broken.json", "line 1"]),
        ("\"echo\", ", "\"../echo\", ", &["not a valid tool name"]),
    ] {
        project.write("anchorite.toml", original.replace(old, new));
        assert!(!project.anchorite(&["build"]).fails(2, parts).err.contains("did you mean"));
    }
    let utf16 = format!("\u{feff}{original}");
    project
        .write("anchorite.toml", Vec::from_iter(utf16.encode_utf16().flat_map(u16::to_le_bytes)));
    project.anchorite(&["build"]).fails(2, &["anchorite.toml is not UTF-8"]);
}
