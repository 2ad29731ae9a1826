//! The disk and the enclave image that `build` writes, read by tools that we did not write.

use std::fs;
use std::path::Path;
use std::process::Command;

use anchorite_image::{Blob, Disk, Layout, enclave_image};
use anchorite_measurement::digest::Digest;
use anchorite_measurement::predict::eif::Sections;
use anchorite_tests::{Project, Ran, assert_has, repository};
use serde_json::{Value, json};

use crate::layout::{registry, skopeo_copy};
use crate::signature::{Publisher, SIGNED};
use crate::{blob_path, patiently, read_json, text, tool};

const GCP: &[&str] = &["--tee", "tdx", "--cloud", "gcp"];
const NITRO: &[&str] = &["--tee", "nitro"];
const HINTS: [&str; 4] = ["--broker", "tls://broker.example:7443", "--instance", "shop"];

/// The EFI partition, as mtools names it.
const PARTITION: &str = "disk.raw@@1M";
const BOOT_FILE: &str = "::EFI/BOOT/BOOTX64.EFI";

fn run(project: &Project, command: &str, target: &[&str]) -> Value {
    project.json(&[&[command], target].concat())
}

/// Unpacks `archive` with GNU tar, has fdisk and dosfstools check it, and returns its partition table.
fn unpack_and_check(folder: &Path, archive: &str) -> Value {
    assert_eq!(tool("tar", folder, &["-xvzf", archive]).ok().trim(), "disk.raw");
    assert_eq!(fs::metadata(folder.join("disk.raw")).unwrap().len(), 1 << 30);
    let verified = tool("/usr/sbin/sfdisk", folder, &["--verify", "disk.raw"]);
    assert_eq!(verified.err, "");
    assert_has(&verified.ok(), &["No errors detected"]);

    // It has no option for an offset. Nothing is stored beyond the first 32 MiB here.
    let cut =
        "dd if=disk.raw of=partition bs=1M skip=1 count=32 && truncate --size=1022M partition";
    tool("sh", folder, &["-c", cut]).ok();
    let checked = tool("/usr/sbin/fsck.fat", folder, &["-n", "partition"]).ok();
    assert_eq!(checked.lines().count(), 2, "{checked}");
    let table = tool("/usr/sbin/sfdisk", folder, &["--json", "disk.raw"]).ok();
    serde_json::from_str::<Value>(&table).unwrap()["partitiontable"].take()
}

fn file_on_disk(folder: &Path, name: &str) -> Vec<u8> {
    tool("mcopy", folder, &["-n", "-i", PARTITION, name, "copied"]).ok();
    fs::read(folder.join("copied")).unwrap()
}

#[test]
fn the_disk_holds_the_boot_file_and_its_hints_change_no_measured_byte() {
    let project = Project::starter();
    let folder = &project.root;
    let built = run(&project, "build", GCP);
    let boot_file = fs::read(text(&built, "image")).unwrap();
    let table = unpack_and_check(folder, text(&built, "disk"));
    let [partition] = &table["partitions"].as_array().unwrap()[..] else { panic!("{table}") };
    assert_eq!(partition["type"], "C12A7328-F81F-11D2-BA4B-00A0C93EC93B");
    assert!(file_on_disk(folder, BOOT_FILE) == boot_file);

    let pinned =
        [text(&built, "layout"), "--digest", text(&built, "digest"), "--out", "shop.tar.gz"];
    let written = run(&project, "disk", &[&pinned[..], &HINTS].concat());
    assert_eq!(unpack_and_check(folder, text(&written, "disk")), table);
    assert!(file_on_disk(folder, BOOT_FILE) == boot_file);
    assert_eq!(
        serde_json::from_slice::<Value>(&file_on_disk(folder, "::HINTS.TXT")).unwrap(),
        json!({ "broker": "broker.example:7443", "instance": "shop" })
    );
}

#[test]
fn files_of_any_length_come_back_from_the_disk() {
    let scratch = tempfile::tempdir().unwrap();
    let folder = scratch.path();
    let mut random = fastrand::Rng::with_seed(17);
    let around_a_cluster = [(1, 0), (4095, 4096), (4096, 4097), (8193, 1)];
    let drawn = [(); 2].map(|()| (random.usize(1..3 << 20), random.usize(..9000)));
    for (boot_length, hints_length) in around_a_cluster.into_iter().chain(drawn) {
        let [boot_file, hints] = [boot_length, hints_length].map(|length| {
            let mut bytes = vec![0; length];
            random.fill(&mut bytes);
            bytes
        });
        let disk = Disk::new(&boot_file, Some(&hints)).unwrap();
        fs::write(folder.join("disk.tar.gz"), disk.archive()).unwrap();
        unpack_and_check(folder, "disk.tar.gz");
        assert!(file_on_disk(folder, BOOT_FILE) == boot_file, "{boot_length}");
        assert!(file_on_disk(folder, "::HINTS.TXT") == hints, "{hints_length}");
    }
}

/// `disk` writes the table afresh, so a new one would break the pins of every published image.
#[test]
fn the_partition_table_never_changes() {
    let measured = run(&Project::starter(), "measure", GCP);
    assert_eq!(
        measured["pins"]["releases"][0]["expect"]["tdx_disk"]["gpt"],
        "1aeea56fc6e67683b95d6e5fb227503d0585dc3c6e945cac02ef2cccea7a45e5236cf9e6f3debb356a1ddd09ef2b8b06"
    );
}

#[test]
fn a_cloud_needs_no_firmware_and_the_same_project_gives_the_same_bytes() {
    let project = Project::starter();
    for (target, field) in [(GCP, "disk"), (NITRO, "eif")] {
        let built = run(&project, "build", target);
        let package = fs::read(text(&built, field)).unwrap();
        let manifest = read_json(text(&built, "manifest"));
        assert_eq!(manifest["layers"][2]["digest"], json!(Digest::of(&package)));

        fs::remove_dir_all(project.root.join("build")).unwrap();
        let mut again = project.command(&[&["build", "--json"], target].concat());
        again.env("XDG_CACHE_HOME", project.root.join("cache")).env("PATH", &project.root);
        again.env("TZ", "Pacific/Kiritimati");
        assert_eq!(Ran::of(again, b"").json(), built);
        assert!(built["firmware"].is_null() && !fs::exists(project.root.join("cache")).unwrap());
    }
}

#[test]
fn the_signature_covers_the_package_through_a_registry() {
    let publisher = Publisher::new();
    let project = &publisher.project;
    let (_registry, address) = registry(project);
    for (target, field) in [(GCP, "disk"), (NITRO, "eif")] {
        let measured = run(project, "measure", target);
        publisher.sign(&["sign-blob", text(&measured, "manifest")]);
        let remote = format!("docker://{address}/anchorite:{field}");
        skopeo_copy(project, &format!("oci:{}", text(&measured, "layout")), &remote);
        skopeo_copy(project, &remote, &format!("oci:{field}:any"));
        assert_eq!(publisher.measure(field, &SIGNED).json()["pins"], measured["pins"]);

        let mut package = fs::read(text(&measured, field)).unwrap();
        let blob = project.root.join(blob_path(field, &Digest::of(&package).to_string()));
        package[5000] ^= 1;
        fs::write(blob, package).unwrap();
        publisher.measure(field, &SIGNED).fails(1, &["package"]);
    }
}

#[test]
fn an_enclave_image_that_could_start_another_kernel_gives_no_pins() {
    let project = Project::starter();
    let built = run(&project, "build", NITRO);
    let mut image = Layout::open(text(&built, "layout").as_ref()).unwrap().load().unwrap();
    image.pins().unwrap();
    let longer_boot_file = enclave_image(&[image.boot_file.bytes(), &[0]].concat());
    let whole = enclave_image(image.boot_file.bytes());
    let Sections { kernel, command_line, ramdisk, further_ramdisks } =
        Sections::read(&whole).unwrap();
    let changed = [kernel, command_line, ramdisk, further_ramdisks[0]].map(|section| {
        let mut changed = whole.clone();
        changed[section.as_ptr().addr() - whole.as_ptr().addr()] ^= 1;
        changed
    });
    for package in changed.into_iter().chain([longer_boot_file]) {
        image.package = Some(Blob::new(package));
        assert_has(&image.pins().unwrap_err().to_string(), &["another kernel"]);
    }
}

#[test]
fn an_enclave_image_that_is_cut_anywhere_is_refused() {
    let whole = enclave_image(b"a boot file");
    assert!(Sections::read(&whole).unwrap().further_ramdisks[0].ends_with(b"a boot file"));
    for length in 0..whole.len() {
        assert!(Sections::read(&whole[..length]).is_err(), "{length}");
    }
}

#[test]
fn a_disk_that_could_never_serve_is_not_written() {
    let project = Project::starter();
    let enclave = run(&project, "build", NITRO);
    let built = run(&project, "build", GCP);
    let layout = text(&built, "layout");
    let disk = |layout, broker, more: &[&str]| {
        let common = ["disk", layout, "--broker", broker, "--instance", "shop"];
        project.anchorite(&[&common, more].concat())
    };
    let out = ["--out", "shop.tar.gz"];
    for broker in ["tls://127.0.0.1:7443", "tls://LOCALHOST:7443", "tls://0.0.0.0:7443"] {
        disk(layout, broker, &out).fails(2, &["cannot reach"]);
    }
    disk(layout, "tls://[2001:db8::1]:7443", &out).fails(2, &["IPv4"]);
    disk(layout, HINTS[1], &["--out", "disk.raw"]).fails(2, &[".tar.gz"]);
    disk(text(&enclave, "layout"), HINTS[1], &out).fails(2, &["no disk", "--cloud gcp"]);
    let other = [&out[..], &["--digest", text(&enclave, "digest")]].concat();
    disk(layout, HINTS[1], &other).fails(1, &[text(&built, "digest")]);
    assert!(!fs::exists(project.root.join("shop.tar.gz")).unwrap());

    project.anchorite(&["build", "--tee", "snp", "--cloud", "gcp"]).fails(2, &["only for TDX"]);
    project.anchorite(&["build", "--tee", "tdx", "--cloud", "azure"]).fails(2, &["gcp or other"]);
}

#[test]
#[ignore = "slow"]
fn slow_the_reader_of_nitro_cli_finds_our_pcrs_and_checksum() {
    let project = Project::starter();
    let measured = run(&project, "measure", NITRO);
    let mut reader = Command::new(env!("CARGO"));
    reader.args(["run", "--locked", "--quiet", "--target-dir"]);
    reader.arg(repository().join("target/eif-reader")).args(["--", text(&measured, "eif")]);
    let found = patiently(reader.current_dir(repository().join("tests/eif-reader"))).ok();
    let found: Value = serde_json::from_str(&found).unwrap();

    assert_eq!((&found["version"], &found["checksum_holds"]), (&json!(4), &json!(true)));
    assert_eq!(found["metadata"]["ImageName"], "anchorite");
    for (theirs, ours) in [("PCR0", "pcr0"), ("PCR1", "pcr1"), ("PCR2", "pcr2")] {
        assert_eq!(found["pcrs"][theirs], text(&measured, ours));
    }
}
