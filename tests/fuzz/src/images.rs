//! What a launcher or a verifier is handed as an image: firmware, a boot file, and their OCI layout.

use std::fs;

use anchorite_image::{Layout, boot_file, policy_of};
use anchorite_measurement::digest::{Digest, sha384};
use anchorite_measurement::predict::tdx::{PageOrder, mrtd};
use anchorite_measurement::predict::{authenticode, ovmf, snp};
use anchorite_model::measured_part;
use serde_json::json;
use tempfile::TempDir;
use uuid::{Uuid, uuid};

use crate::Target;
use crate::input::{JSON, joined, json, layout, text_parts, words};

pub const TARGETS: &[Target] = &[
    Target { name: "ovmf", share: 1, run: firmware, seeds: || vec![tables()], syntax: "" },
    Target { name: "guest-elf", share: 1, run: guest, seeds: || vec![elf()], syntax: "" },
    Target {
        name: "boot-file",
        share: 2,
        run: pe,
        seeds: || vec![boot_file(&elf(), POLICY).unwrap()],
        syntax: "",
    },
    Target { name: "oci", share: 2, run: oci, seeds: layouts, syntax: JSON },
];

const PAGE: usize = 4096;
const POLICY: &[u8] = b"a policy";

/// The input ends a firmware of two pages. Its sections are whole pages, and the two orders of
/// adding them differ just where a section has several that are both added and measured.
fn firmware(input: &[u8]) -> Option<()> {
    let file = layout(2 * PAGE, &[((2 * PAGE).checked_sub(input.len())?, input)]);
    let is_small = |size| size <= 16 * PAGE;
    let for_snp = ovmf::SnpLayout::read(&file).ok().and_then(|layout| {
        let sizes = || layout.sections.iter().map(|it| it.size as usize);
        assert!(sizes().all(|size| size % PAGE == 0));
        let table = snp::HashTable::for_boot_file(Digest::of(b""));
        sizes()
            .all(is_small)
            .then(|| snp::with_sections(Default::default(), &layout, &table).ok())?
    });
    let sections =
        ovmf::tdx_sections(&file).ok().filter(|all| all.iter().all(|it| is_small(it.size)));
    let for_tdx = sections.map(|all| {
        assert!(all.iter().all(|it| it.extended.is_none_or(|bytes| bytes.len() == it.size)));
        let differs = all.iter().any(|it| it.added && it.extended.is_some() && it.size > PAGE);
        assert_eq!(mrtd(&all, PageOrder::OnePass) != mrtd(&all, PageOrder::TwoPass), differs);
    });
    for_snp.and(for_tdx)
}

fn tables() -> Vec<u8> {
    let entry = |data: &[u8], guid: Uuid| {
        [data, &u16::try_from(data.len() + 18).unwrap().to_le_bytes(), &guid.to_bytes_le()].concat()
    };
    let entries = [
        entry(&words(&[0x81_0C00, 0x400]), uuid!("7255371f-3a3b-4b04-927b-1da6efa8d454")),
        entry(&words(&[0x80_B004]), uuid!("00f771de-1a7e-4fcb-890e-68c77e2fb44e")),
        entry(&words(&[220]), uuid!("dc886566-984a-4798-a75e-5585a7bf67cc")),
        entry(&words(&[300]), uuid!("e47a6535-984a-4798-865e-4685a7bf8ec2")),
    ];
    let table = entry(&entries.concat(), uuid!("96b582de-1fb2-45f7-baea-a366c55a082d"));
    let tdx =
        [80, 1, 2, 0, 0x2000, 0xFFFF_E000, 0, 0x2000, 0, 0, 1, 0, 9, 0x80_0000, 0, 4096, 0, 1, 0];
    let snp =
        [64, 1, 4, 0x80_0000, 4096, 1, 0x80_D000, 4096, 2, 0x80_E000, 4096, 3, 0x81_0000, 4096, 16];
    layout(
        300,
        &[
            (0, b"TDVF"),
            (4, &words(&tdx)),
            (80, b"ASEV"),
            (84, &words(&snp)),
            (268 - table.len(), &table),
        ],
    )
}

/// Any guest that is taken gives a boot file that holds the policy, and that firmware can measure.
fn guest(input: &[u8]) -> Option<()> {
    let file = boot_file(input, POLICY).ok()?;
    assert_eq!(policy_of(&file).unwrap(), POLICY);
    assert_eq!(authenticode(&file).unwrap(), sha384(&[&measured_part(&file)]));
    Some(())
}

/// Four segments that each hold the whole file, and one relocation.
fn elf() -> Vec<u8> {
    let segment = |(flags, page): (u32, u32)| {
        words(&[1, flags, 0, 0, page << 12, 0, page << 12, 0, 512, 0, 512, 0, 4096, 0])
    };
    layout(
        512,
        &[
            (0, b"\x7fELF\x02\x01\x01"),
            (
                16,
                &words(&[
                    0x3E_0003, 1, 0x1000, 0, 64, 0, 320, 0, 0, 0x38_0040, 0x40_0004, 0x2_0003,
                ]),
            ),
            (64, &[(5, 1), (4, 2), (6, 3), (4, 4)].map(segment).concat()),
            (288, &words(&[0x3008, 0, 8, 0, 0x1000, 0])),
            (384, &words(&[0, 4, 2, 0, 0x4000, 0, 288, 0, 24, 0, 0, 0, 8, 0, 24, 0])),
            (448, &words(&[0, 3, 0, 0, 0, 0, 312, 0, 1, 0])),
        ],
    )
}

/// The hash is the one that the model of the firmware computes, and it covers the policy.
fn pe(input: &[u8]) -> Option<()> {
    let policy = policy_of(input);
    let ours = authenticode(input).ok()?;
    let measured = measured_part(input);
    assert_eq!(ours, sha384(&[&measured]));
    policy.ok().map(|policy| assert!(policy.len() <= measured.len()))
}

/// The parts are an index, a manifest and a configuration, in which `@` stands for the next one's
/// digest and size. What loads is what the index names, and it is written out to the same image.
fn oci(input: &[u8]) -> Option<()> {
    thread_local!(static FOLDER: TempDir = tempfile::tempdir().unwrap());
    let ([index, manifest, config], folder) =
        (text_parts(input)?, FOLDER.with(|it| it.path().join("layout")));
    _ = fs::remove_dir_all(&folder);
    fs::create_dir_all(folder.join("blobs/sha256")).unwrap();
    let store = |blob: &str| {
        let digest = Digest::of(blob.as_bytes());
        fs::write(folder.join(format!("blobs/sha256/{}", digest.0)), blob).unwrap();
        format!(r#""digest":"{digest}","size":{}"#, blob.len())
    };
    let manifest = manifest.replace('@', &store(config));
    fs::write(folder.join("index.json"), index.replace('@', &store(&manifest))).unwrap();

    let image = Layout::open(&folder).ok()?.load().ok()?;
    assert_eq!(image.manifest().bytes(), manifest.as_bytes());
    if let Some(config) = json(config).filter(|it| it.is_object()) {
        assert_eq!(config["memory_mib"], image.description.memory_mib);
    }
    image.write(&folder).unwrap();
    assert_eq!(Layout::open(&folder).unwrap().load().unwrap().digest(), image.digest());
    Some(())
}

fn layouts() -> Vec<Vec<u8>> {
    let index = r#"{"manifests":[{"mediaType":"a",@},{"mediaType":"a","artifactType":"b",@}]}"#;
    let manifest = r#"{"config":{"mediaType":"application/vnd.anchorite.launch.v1+json",@},"layers":[
        {"mediaType":"application/vnd.anchorite.boot-file.v1",@},{"mediaType":"application/vnd.cyclonedx+json",@}]}"#;
    let launch =
        json!({ "tee": "snp", "cpu": "EPYC-Genoa", "vcpus": 1, "features": 1, "policy": 0x30000 });
    let config = json!({ "version": 1, "launch": launch, "memory_mib": 64, "hosts": ["a:1"], "anchorite": "0", "rustc": "1" });
    vec![joined(&[index.as_bytes(), manifest.as_bytes(), config.to_string().as_bytes()])]
}
