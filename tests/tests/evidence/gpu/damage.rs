//! Changed evidence of a GPU is not authentic, and no input makes its verifier panic.

use anchorite_measurement::evidence::{self, now};
use anchorite_measurement::gpu::{Appraisal, Collateral, Evidence, Exhibit, saved};
use anchorite_measurement::hardware::Der;
use anchorite_model::vendor::{Dates, Nvidia};
use anchorite_tests::assert_has;
use anchorite_wire::fixed::Hex;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::{NONCE, honest};
use crate::Case;
use crate::damage::each_flip;

/// A recorded GPU, with the time at which it holds.
fn recorded(case: &Case) -> (Evidence, u64) {
    let chain = saved::chain(&case.read("chain.pem")).unwrap();
    let at = evidence::saved::time(case.text("valid_at")).unwrap();
    (Evidence { report: case.read("report.bin"), chain }, at)
}

fn with_driver_rim(exhibit: &Exhibit<'_>, rim: &[u8], at: u64) -> Appraisal {
    let driver_rim = Some(String::from_utf8_lossy(rim).into());
    exhibit.appraise(&Collateral { driver_rim, ..Collateral::default() }, at)
}

#[test]
#[ignore = "needs ANCHORITE_VECTORS"]
fn no_flipped_bit_in_a_real_report_or_chain_is_authentic() {
    for case in Case::all("nvidia") {
        let (Evidence { report, chain }, at) = recorded(&case);
        let parts = [report].into_iter().chain(chain.into_iter().map(|it| it.0));
        each_flip(parts.collect(), 13, |parts| {
            let chain = parts[1..].iter().cloned().map(Der).collect();
            let evidence = Evidence { report: parts[0].clone(), chain };
            Exhibit::saved(&evidence).appraise(&Collateral::default(), at).authentic()
        });
    }
}

#[test]
#[ignore = "needs ANCHORITE_VECTORS"]
fn no_flipped_bit_in_a_real_rim_is_authentic() {
    let case = Case::named("nvidia/h100-with-rims");
    let (evidence, at) = recorded(&case);
    // In the driver's place the VBIOS's RIM is refused, but it is still authentic.
    for file in ["driver_rim.xml", "vbios_rim.xml"] {
        each_flip(vec![case.read(file)], 97, |parts| {
            with_driver_rim(&Exhibit::saved(&evidence), &parts[0], at).authentic()
        });
    }
}

#[test]
fn no_flipped_bit_in_a_reply_says_that_a_certificate_is_good() {
    let nvidia = Nvidia::generate();
    let root = evidence::saved::root(nvidia.root().as_bytes()).unwrap();
    let gpus = saved::evidence(nvidia.evidence(&honest()).to_string().as_bytes()).unwrap();
    let exhibit = Exhibit { needs_rims: false, ..Exhibit::live(&gpus[0], Hex(NONCE), Some(&root)) };
    let replies = nvidia.ocsp_documents(Dates::current(), None);
    each_flip(vec![replies[0].body.clone()], 7, |parts| {
        let ocsp = [&parts[0], &replies[1].body, &replies[2].body].map(|it| Der(it.clone())).into();
        exhibit.appraise(&Collateral { ocsp, ..Collateral::default() }, now()).authentic()
    });
}

#[test]
fn a_signature_cannot_be_wrapped_around_other_measurements() {
    let nvidia = Nvidia::generate();
    let root = evidence::saved::root(nvidia.root().as_bytes()).unwrap();
    let mut report = honest();
    let signed_value = hex::encode(report.measurements[21]);
    report.measurements[21] = [0xEE; 48];
    let gpus = saved::evidence(nvidia.evidence(&report).to_string().as_bytes()).unwrap();
    let exhibit = Exhibit { root: Some(&root), rim_root: Some(&root), ..Exhibit::saved(&gpus[0]) };

    let mut manifests = nvidia.manifests();
    let [rim, _] = nvidia.sign_rims(&manifests);
    manifests[0].active.insert(21, vec![[0xEE; 48]]);
    let [wanted, _] = nvidia.sign_rims(&manifests);
    assert!(with_driver_rim(&exhibit, wanted.as_bytes(), now()).accepted());

    let part = |text: &str, name: &str| {
        let end = format!("</{name}>");
        let start =
            [' ', '>'].into_iter().filter_map(|it| text.find(&format!("<{name}{it}"))).min();
        text[start.unwrap()..text.find(&end).unwrap() + end.len()].to_string()
    };
    let before =
        |text: &str, mark: &str, new: &str| text.replacen(mark, &format!("{new}{mark}"), 1);
    let forged = rim.replace(&signed_value, &"ee".repeat(48));
    let payload = part(&forged, "Payload");
    let signature = part(&rim, "ds:Signature");
    let original = format!("<ds:Object>{}</ds:Object>", rim.replace(&signature, ""));
    let [info, digest] = ["ds:SignedInfo", "ds:DigestValue"].map(|name| part(&wanted, name));
    let entity = format!("<!DOCTYPE a [<!ENTITY b \"{signed_value}\">]>");
    let nested = "<a>".repeat(20) + &"</a>".repeat(20);
    let attributes =
        |name: &str, count| String::from_iter((0..count).map(|n| format!(" {name}{n}=\"b\"")));

    let changed = "has been changed since it was signed";
    let unread = "differs from the driver RIM at index 21";
    for (text, words) in [
        (forged.clone(), changed),
        (before(&forged, "</ds:Signature>", &original), changed),
        (before(&rim, "<Payload>", &payload), changed),
        (before(&rim, "</SoftwareIdentity>", &payload), changed),
        (before(&rim, "<ds:SignedInfo>", &payload), unread),
        (before(&rim, "</ds:KeyInfo>", &payload), unread),
        (before(&rim, "<Payload>", &format!("<!--{payload}-->")), unread),
        (before(&rim, "<Payload>", &signature), "2 elements Signature"),
        (before(&forged, "<ds:SignedInfo>", &info), "2 elements SignedInfo"),
        (before(&forged, "<ds:DigestValue>", &digest), "2 elements DigestValue"),
        (forged.replace(&part(&rim, "ds:DigestValue"), &digest), "on it does not hold"),
        (forged.replace(&signature, &format!("<a>{signature}</a>")), "0 elements Signature"),
        (format!("<a>{forged}{rim}</a>"), "0 elements SoftwareIdentity"),
        (format!("{rim}{forged}"), "XML is malformed"),
        (format!("{entity}{}", rim.replace(&signed_value, "&b;")), "XML is malformed"),
        (rim.replace("URI=\"\"", "URI=\"#a\""), "over the whole document"),
        (rim.replace("ecdsa-sha384", "hmac-sha384"), "is not ECDSA"),
        (rim.replace("/xmlenc#sha384", "/other"), "on it does not hold"),
        (before(&rim, "<ds:SignedInfo>", &nested), "XML is malformed"),
        (before(&rim, "<ds:SignedInfo>", &"<a/>".repeat(1024)), "over 1024 tags"),
        (before(&rim, " name=", &attributes("xmlns:a", 32)), "over 32 namespaces"),
        (before(&rim, " name=", &attributes("a", 4096)), "over 4096 attributes"),
        (before(&rim, "<ds:SignedInfo>", &" ".repeat(128 << 10)), "over 131072 bytes"),
        // These change no meaning, so the signature holds.
        (format!("<?xml version=\"1.0\"?>\n{}\n", rim.replace('\n', "\r\n")), unread),
        (rim.replace("size=\"48\" ", "size = '4&#56;'\t"), unread),
    ] {
        let found = with_driver_rim(&exhibit, text.as_bytes(), now());
        assert_has(&found.checks.failures(), &[words]);
        assert_eq!((found.accepted(), found.authentic()), (false, words == unread), "{words}");
    }
}

#[test]
fn no_damage_makes_the_verifier_of_gpus_panic_or_changes_what_it_accepts() {
    let nvidia = Nvidia::of_chip("GB100");
    let root = evidence::saved::root(nvidia.root().as_bytes()).unwrap();
    let chain = saved::chain(nvidia.chain().as_bytes()).unwrap();
    let [rim, _] = nvidia.rims();
    let samples = [
        nvidia.report(&honest()),
        chain[0].0.clone(),
        rim.into(),
        nvidia.ocsp_documents(Dates::current(), None).remove(0).body,
        nvidia.evidence(&honest()).to_string().into(),
    ];
    let appraise = |[report, leaf, rim, reply, json]: &[Vec<u8>; 5]| {
        _ = (saved::evidence(json), saved::ocsp(reply));
        let chain = [&[Der(leaf.clone())], &chain[1..]].concat();
        let evidence = Evidence { report: report.clone(), chain };
        let root = Some(&root);
        let exhibit = Exhibit { root, rim_root: root, ..Exhibit::saved(&evidence) };
        let found = with_driver_rim(&exhibit, rim, now());
        found.accepted().then(|| format!("{:?}", (found.claims, found.driver)))
    };
    let truth = appraise(&samples).unwrap();

    let syntax: Vec<&[u8]> = vec![
        b"",
        b"\0",
        b"\xFF\xFF",
        b"\x82",
        b"<",
        b">",
        b"/>",
        b"\"",
        b"[",
        b"&#0;",
        b"&#x110000;",
        b"<![CDATA[",
        b"<!--",
        b"<?a ?>",
        b" xmlns=\"\"",
        b" xmlns:ds=\"\"",
        b" xml:base=\"../\xC3\xA9\"",
    ];
    let bytes =
        prop_oneof![any::<u8>().prop_map(|it| vec![it]), select(syntax).prop_map(Vec::from)];
    let edits = prop::collection::vec((any::<Index>(), bytes, any::<bool>()), 1..4);
    let damage = (0..samples.len(), edits, prop::option::weighted(0.2, any::<Index>()));
    let config = Config {
        rng_seed: RngSeed::Fixed(9),
        failure_persistence: None,
        cases: if std::env::var_os("ANCHORITE_FULL").is_some() { 5000 } else { 400 },
        ..Config::default()
    };
    let outcome = TestRunner::new(config).run(&damage, |(which, edits, cut)| {
        let mut damaged = samples.clone();
        let bytes = &mut damaged[which];
        for (place, new, overwrites) in edits {
            let start = place.index(bytes.len());
            let end = if overwrites { bytes.len().min(start + new.len()) } else { start };
            bytes.splice(start..end, new);
        }
        bytes.truncate(cut.map_or(usize::MAX, |cut| cut.index(bytes.len())));
        prop_assert!(appraise(&damaged).is_none_or(|found| found == truth));
        Ok(())
    });
    outcome.unwrap();
}
