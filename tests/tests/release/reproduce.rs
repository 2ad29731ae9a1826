//! A stranger with the source and a project's public files gets the published image.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anchorite_image::{Contents, GuestBinary, Image, RUSTC, first_difference};
use anchorite_measurement::launch::Cpu;
use anchorite_tests::{Project, anchorite, repository};
use serde_json::json;

use crate::signature::Publisher;
use crate::{patiently, text};

/// A command as another person's shell would run it.
pub fn elsewhere(project: &Project, arguments: &[&str]) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", "umask 077 && exec \"$0\" \"$@\""]).arg(anchorite()).args(arguments);
    command.current_dir(&project.root).env("TZ", "Pacific/Kiritimati").env("LC_ALL", "C");
    command
}

fn copy_source(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let name = entry.file_name();
        if entry.file_type().unwrap().is_file() {
            fs::copy(entry.path(), to.join(name)).unwrap();
        } else if !["target", ".git", "node_modules"].iter().any(|made| name == *made) {
            copy_source(&entry.path(), &to.join(name));
        }
    }
}

/// A Cargo home that shares this one's downloads, and unpacks them in a place of its own.
fn new_cargo_home(folder: &Path) {
    let default = || std::env::home_dir().unwrap().join(".cargo");
    let ours = std::env::var_os("CARGO_HOME").map_or_else(default, PathBuf::from);
    fs::create_dir_all(folder.join("registry")).unwrap();
    for shared in ["config.toml", "registry/cache", "registry/index"] {
        symlink(ours.join(shared), folder.join(shared)).unwrap();
    }
}

fn image_of(project: &Project, elf: &[u8], rustc: &str, memory_mib: u32) -> Image {
    let policy = anchorite_project::Project::load(&project.root).unwrap().policy().unwrap();
    let contents = Contents::new(GuestBinary { elf: elf.to_vec().into(), rustc }, &policy).unwrap();
    Image::build(contents, Cpu::default(), None, memory_mib, None).unwrap()
}

/// One test, since each of its steps would otherwise compile the guest again.
#[test]
#[ignore = "slow"]
fn slow_another_folder_cargo_home_time_zone_and_umask_give_the_same_guest_and_image() {
    let (project, scratch) = (Project::starter(), tempfile::tempdir().unwrap());
    let [checkout, home, target] =
        ["other source", "cargo", "objects"].map(|name| scratch.path().join(name));
    copy_source(repository(), &checkout);
    new_cargo_home(&home);
    let reproduce = |what: &[&str]| {
        let mut command = elsewhere(&project, &[&["reproduce", "--json"], what].concat());
        command.arg("--checkout").arg(&checkout).arg("--target-dir").arg(&target);
        patiently(command.env("CARGO_HOME", &home).env("CARGO_NET_OFFLINE", "true"))
    };

    let built = project.json(&["build"]);
    let (layout, digest) = (text(&built, "layout"), text(&built, "digest"));
    fs::remove_dir_all(project.root.join(".anchorite")).unwrap();
    let why = "it came as a module, with no record of its source";
    let tools = ["echo", "post_note", "read_record"].map(|tool| {
        let code = json!({ "result": "not_rebuilt", "why": why });
        json!({ "tool": tool, "language": null, "engine": null, "code": code })
    });
    let same = json!({
        "reproduced": true, "signed": false, "digest": digest, "published": digest, "tools": tools,
    });
    assert_eq!(reproduce(&[layout]).fails(0, &[]).json(), same);
    assert_eq!(reproduce(&["--digest", digest]).json(), same);

    for cloud in [&["--tee", "tdx", "--cloud", "gcp"][..], &["--tee", "nitro"]] {
        let built = project.json(&[&["build"], cloud].concat());
        assert_eq!(reproduce(&[text(&built, "layout")]).json()["digest"], built["digest"]);
        reproduce(&[&["--digest", text(&built, "digest")], cloud].concat()).ok();
    }

    // Nothing that is kept, or built into the command, stands in for source that has changed.
    for (file, refusal) in
        [("image/guest/build.rs", "cargo"), ("firmware/recipe/build.sh", "build.sh differs")]
    {
        let path = checkout.join(file);
        let (original, time) =
            (fs::read(&path).unwrap(), fs::metadata(&path).unwrap().modified().unwrap());
        fs::write(&path, "not what was published").unwrap();
        fs::File::open(&path).unwrap().set_modified(time).unwrap();
        reproduce(&[layout]).fails(2, &[refusal]);
        fs::write(&path, original).unwrap();
        fs::File::open(&path).unwrap().set_modified(time).unwrap();
    }

    // The project changes, in a way that also stops `build`.
    project.edit("anchorite.toml", "tee = \"none\"", "tee = \"none\"\nmemory_mib = 256");
    project.edit("anchorite.toml", "level = \"", "expires = 2020-01-01\nlevel = \"");
    project.anchorite(&["build"]).fails(1, &["has expired"]);
    assert_eq!(reproduce(&[layout]).fails(1, &["anchorite.toml"]).json()["differs"], "policy");
    assert_eq!(reproduce(&["--digest", digest]).fails(1, &[]).json()["reproduced"], false);

    // This is the image that `build` made of it while the signer was current.
    image_of(&project, anchorite_guest::ELF, RUSTC, 256).write(&project.root.join("old")).unwrap();
    reproduce(&["old"]).ok();
}

#[test]
fn the_first_difference_is_the_cause_and_not_its_effects() {
    let (project, elf) = (Project::starter(), anchorite_guest::ELF);
    let published = image_of(&project, elf, RUSTC, 256);
    let difference = |elf: &[u8], rustc, memory_mib| {
        let rebuilt = image_of(&project, elf, rustc, memory_mib);
        first_difference(&published, &rebuilt, elf).map(|it| it.to_string()).unwrap_or_default()
    };
    let mut other = elf.to_vec();
    let message = elf.windows(15).position(|bytes| bytes == b"this image need").unwrap();
    other[message] = b'T';

    assert_eq!(difference(elf, RUSTC, 256), "");
    assert!(difference(elf, RUSTC, 512).starts_with("memory_mib differs"));
    project.edit("anchorite.toml", "\"echo\", ", "");
    assert_eq!(
        difference(elf, RUSTC, 512),
        "policy differs: the tool \"echo\" is not the published one"
    );
    assert!(difference(&other, RUSTC, 512).starts_with("guest differs"));
    let expected = format!("rustc differs: published with \"{RUSTC}\", rebuilt with \"rustc 2.0\"");
    assert_eq!(difference(&other, "rustc 2.0", 512), expected);
}

#[test]
fn a_bad_signature_stops_it_before_anything_is_compiled() {
    let publisher = Publisher::new();
    let (project, built) = (&publisher.project, publisher.project.json(&["build"]));
    publisher.sign(&["sign-blob", "anchorite.toml"]);
    let arguments =
        ["reproduce", text(&built, "layout"), "--bundle", "bundle.json", "--key", "cosign.pub"];
    let refused = project.anchorite(&arguments).fails(1, &["not for this digest"]);
    assert!(!refused.err.contains("compiling"));
    project
        .anchorite(&["reproduce", text(&built, "layout"), "--checkout", "."])
        .fails(2, &["--checkout"]);
}

#[test]
#[ignore = "slow"]
fn slow_a_signed_snp_image_is_reproduced_with_its_firmware() {
    let publisher = Publisher::new();
    let built = publisher.project.json(&["build", "--tee", "snp", "--cpu", "EPYC-Turin"]);
    publisher.sign(&["sign-blob", text(&built, "manifest")]);
    let signed = ["--bundle", "bundle.json", "--key", "cosign.pub"];
    let arguments = [&["reproduce", "--json", text(&built, "layout")][..], &signed].concat();
    let ran = patiently(&mut elsewhere(&publisher.project, &arguments));
    let outcome = ran.fails(0, &["compiling the snp firmware"]).json();
    assert_eq!((&outcome["digest"], &outcome["signed"]), (&built["digest"], &json!(true)));
}
