//! Changed evidence is refused by name, and no input makes the verifier panic.

use anchorite_measurement::evidence::{Collateral, Exhibit, saved};
use anchorite_measurement::hardware::Der;
use anchorite_model::vendor::{Amd, Dates, Intel, SnpReport, TdReport};
use anchorite_wire::policy::Tee;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::Value;

use crate::{Case, Scratch, flipped, live, unproven};

#[test]
#[ignore = "needs ANCHORITE_VECTORS"]
fn a_flipped_bit_in_each_signed_part_of_snp_evidence_is_named() {
    let scratch = Scratch::new();
    let case = Case::named("snp/genoa-v3-cert-table");
    let flip =
        |option, file, offset| scratch.check_with(&case, option, flipped(case.read(file), offset));
    // Report data, measurement, a reserved byte, and each half of the signature with its padding.
    for offset in [0x50, 0x90, 0x290, 0x2A0, 0x2D0, 0x2E8, 0x49F] {
        unproven(flip("report", "report.bin", offset), "signature", "does not hold");
    }
    unproven(flip("report", "report.bin", 1), "format", "version 259");
    unproven(flip("report", "report.bin", 0x186), "key", "another TCB");
    unproven(flip("report", "report.bin", 0x1A0), "key", "another chip");
    unproven(flip("vek", "vcek.der", 420), "chain", "on the VCEK does not hold");
    unproven(flip("crl", "crl.der", 800), "revocation", "no valid signature");
    for (index, name) in ["SEV-Genoa", "ARK-Genoa"].into_iter().enumerate() {
        let mut chain = Vec::from_iter(
            saved::certificates(&case.read("chain.pem")).unwrap().into_iter().map(|it| it.0),
        );
        chain[index][600] ^= 1;
        unproven(
            scratch.check_with(&case, "chain", chain.concat()),
            "root",
            &format!("\"{name}\" is not signed by AMD's root"),
        );
    }
}

#[test]
#[ignore = "needs ANCHORITE_VECTORS"]
fn a_flipped_bit_in_each_signed_part_of_tdx_evidence_is_named() {
    let scratch = Scratch::new();
    let case = Case::named("tdx/v4-uptodate");
    let quote = case.read("quote.bin");
    let flip = |offset| scratch.check_with(&case, "quote", flipped(quote.clone(), offset));
    // User data, MRTD, report data, the signature, and the attestation key.
    for offset in [30, 184, 568, 640, 704] {
        unproven(flip(offset), "signature", "does not hold");
    }
    unproven(flip(1), "format", "version 260");
    unproven(flip(4), "format", "not for TDX");
    unproven(flip(770 + 64), "chain", "quoting enclave's report does not hold");
    unproven(flip(770 + 384), "chain", "quoting enclave's report does not hold");
    unproven(flip(770 + 384 + 64 + 2), "chain", "did not vouch for the key");

    // One letter of base64, in the signature of each certificate.
    let altered = |text: &[u8], index: usize| {
        let ends = text.windows(8).enumerate().filter(|(_, it)| it == b"-----END");
        let mut text = text.to_vec();
        let place = ends.map(|(at, _)| at).nth(index).unwrap() - 30;
        let place = (0..place).rfind(|at| (b'b'..=b'y').contains(&text[*at])).unwrap();
        text[place] ^= 1;
        text
    };
    let with = |index| scratch.check_with(&case, "quote", altered(&quote, index));
    unproven(with(0), "chain", "signature or issuer is wrong");
    unproven(with(1), "root", "\"Intel SGX PCK Platform CA\" is not signed by Intel's root");
    unproven(with(2), "root", "\"Intel SGX Root CA\" is not signed by Intel's root");

    let edit = |name: &str, change: &dyn Fn(&str) -> String| {
        let mut collateral: Value = serde_json::from_slice(&case.read("collateral.json")).unwrap();
        collateral[name] = change(collateral[name].as_str().unwrap()).into();
        scratch.check_with(&case, "collateral", collateral.to_string())
    };
    let near_end =
        |text: &str| hex::encode(flipped(hex::decode(text).unwrap(), text.len() / 2 - 5));
    let number = |text: &str| text.replace("Number\":17", "Number\":16");
    let signer = |text: &str| String::from_utf8(altered(text.as_bytes(), 0)).unwrap();
    for (name, what) in [("tcb_info", "TCB info"), ("qe_identity", "QE identity")] {
        let words = format!("the signature on the {what} does not hold");
        unproven(edit(name, &number), "collateral", &words);
        unproven(edit(&format!("{name}_signature"), &near_end), "collateral", &words);
        unproven(
            edit(&format!("{name}_issuer_chain"), &signer),
            "root",
            "TCB Signing\" is not signed",
        );
    }
    for name in ["root_ca_crl", "pck_crl"] {
        unproven(edit(name, &near_end), "revocation", "no revocation list with a valid signature");
    }
}

/// Each run of this is in one process and at one time, so it also tries what the verifier remembers.
#[test]
#[ignore = "needs ANCHORITE_VECTORS"]
fn no_flipped_bit_in_real_evidence_is_authentic() {
    let snp = Case::named("snp/milan-v5-crl");
    let tdx = Case::named("tdx/v5-body4");
    let certificates =
        [saved::certificates(&snp.read("vcek.der")), saved::certificates(&snp.read("chain.pem"))];
    let mut parts = vec![snp.read("report.bin"), snp.read("crl.der")];
    parts.extend(certificates.into_iter().flat_map(Result::unwrap).map(|it| it.0));
    each_flip(parts, 3, |parts| {
        let [report, crl, certificates @ ..] = parts else { unreachable!() };
        let certificates = certificates.iter().cloned().map(Der).collect();
        let collateral =
            Collateral::Snp(saved::SnpCollateral { certificates, crl: Some(Der(crl.clone())) });
        is_authentic(
            Tee::Snp,
            report,
            Some(&collateral),
            None,
            saved::time(snp.text("valid_at")).unwrap(),
        )
    });

    // Up to the end of the quoting enclave's data, but for the kind and size of that part, which nothing signs.
    let quote = tdx.read("quote.bin");
    let collateral = saved::tdx_collateral(&tdx.read("collateral.json")).unwrap();
    let key_end = 939 + 4 + 128;
    let enclave = 939 + 4 + 134;
    let end = 939 + 4 + 134 + 448 + 34;
    each_flip(
        vec![quote[..939].into(), quote[943..key_end].into(), quote[enclave..end].into()],
        2,
        |parts| {
            let quote = [
                &parts[0],
                &quote[939..943],
                &parts[1],
                &quote[key_end..enclave],
                &parts[2],
                &quote[end..],
            ]
            .concat();
            is_authentic(
                Tee::Tdx,
                &quote,
                Some(&collateral),
                None,
                saved::time(tdx.text("valid_at")).unwrap(),
            )
        },
    );
}

#[test]
fn no_damage_makes_the_verifier_panic_or_changes_what_it_accepts() {
    let amd = Amd::generate();
    let intel = Intel::generate();
    let report = amd.report(&SnpReport::default());
    let table = amd.table(&amd.crl(Dates::current(), false));
    let collateral = live::intel_collateral(&intel, &Default::default());
    let roots = [amd.root(), intel.root()].map(|root| saved::root(root.as_bytes()).unwrap());
    let samples = [
        report,
        table,
        intel.quote(&TdReport::default()),
        collateral.encode(),
        live::event_log(&[[1; 48], [2; 48]]),
    ];
    let now = anchorite_measurement::evidence::now();

    let edits = prop::collection::vec(
        (any::<Index>(), prop_oneof![any::<u8>(), Just(0), Just(0xFF), Just(0x82)]),
        1..4,
    );
    let damage = (0..samples.len(), edits, prop::option::weighted(0.2, any::<Index>()));
    let config = Config {
        rng_seed: RngSeed::Fixed(5),
        failure_persistence: None,
        cases: 1500,
        ..Config::default()
    };
    let verdicts = |[report, table, quote, collateral, log]: &[Vec<u8>; 5]| {
        _ = (
            saved::event_log(log),
            saved::crl(table),
            saved::root(table),
            saved::tdx_collateral(collateral),
        );
        _ = (saved::snp_report(report), saved::tdx_quote(quote));
        let table = saved::snp_collateral(table).ok().map(Collateral::Snp);
        [
            is_authentic(Tee::Snp, report, table.as_ref(), Some(&roots[0]), now),
            is_authentic(
                Tee::Tdx,
                quote,
                Collateral::decode(collateral).as_ref(),
                Some(&roots[1]),
                now,
            ),
        ]
    };
    assert_eq!(verdicts(&samples), [true; 2]);
    let outcome = TestRunner::new(config).run(&damage, |(which, edits, cut)| {
        let mut damaged = samples.clone();
        let bytes = &mut damaged[which];
        edits.iter().for_each(|(place, value)| *place.get_mut(bytes) = *value);
        bytes.truncate(cut.map_or(usize::MAX, |cut| cut.index(bytes.len())));
        let [snp, tdx] = verdicts(&damaged);
        prop_assert!(!snp || damaged[0] == samples[0]);
        prop_assert!(!tdx || damaged[2][..632] == samples[2][..632]);
        Ok(())
    });
    outcome.unwrap();
}

/// Flips one bit in every `step`th byte, or with `ANCHORITE_FULL` in up to 16 times as many.
pub fn each_flip(mut parts: Vec<Vec<u8>>, step: usize, is_authentic: impl Fn(&[Vec<u8>]) -> bool) {
    let step = if std::env::var_os("ANCHORITE_FULL").is_some() { step.div_ceil(16) } else { step };
    for part in 0..parts.len() {
        assert!(is_authentic(&parts));
        for offset in (0..parts[part].len()).step_by(step) {
            let bit = 1 << (offset / step % 8);
            parts[part][offset] ^= bit;
            assert!(!is_authentic(&parts), "part {part}, byte {offset}");
            parts[part][offset] ^= bit;
        }
    }
}

fn is_authentic(
    tee: Tee,
    report: &[u8],
    collateral: Option<&Collateral>,
    root: Option<&Der>,
    at: u64,
) -> bool {
    let exhibit = Exhibit { root, needs_crl: false, ..Exhibit::saved(tee, report.into()) };
    exhibit.appraise(collateral, at).authentic()
}
