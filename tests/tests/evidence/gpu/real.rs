//! What a real H100 and a real GB100 signed, under NVIDIA's own roots.

use serde_json::Value;

use crate::{Case, Scratch, accepted, refused, unproven};

#[test]
#[ignore = "needs ANCHORITE_VECTORS"]
fn every_real_report_gives_its_expected_values() {
    let scratch = Scratch::new();
    for case in Case::all("nvidia") {
        let found = accepted(scratch.check(&case, &[("nonce", case.text("nonce"))]));
        let expected = &case.expected;
        for name in [
            "authentic",
            "device",
            "nonce",
            "driver_version",
            "vbios_version",
            "fwid",
            "measurements",
        ] {
            assert_eq!(found[name], expected[name], "{name}");
        }
        for rim in ["driver", "vbios"] {
            for name in ["version", "active_indexes", "mismatched_indexes"] {
                assert_eq!(found["rims"][rim][name], expected["rims"][rim][name], "{rim} {name}");
            }
        }
        assert_eq!(found["measurements_judged"], expected["rims"]["driver"].is_object());
        // The ids are the names of the files from which the RIMs were copied.
        for (file, id) in [("driver_rim.xml", "driver_rim_id"), ("vbios_rim.xml", "vbios_rim_id")] {
            let sources = expected["sources"].as_array().unwrap().iter();
            for source in sources.filter(|source| source["file"] == file) {
                let name = format!("/{}.xml", found[id].as_str().unwrap());
                assert!(source["path"].as_str().unwrap().ends_with(&name), "{name}");
            }
        }
        refused(scratch.check(&case, &[("nonce", &"00".repeat(32))]), "nonce", "not 0000");
    }
    assert_eq!(scratch.service.requests(), [""; 0]);
}

#[test]
#[ignore = "needs ANCHORITE_VECTORS"]
fn real_evidence_holds_only_in_date_with_its_own_chain_roots_and_rims() {
    let scratch = Scratch::new();
    let [hopper, blackwell] = ["nvidia/h100-with-rims", "nvidia/gb100"].map(Case::named);
    let with = |option, value: &str| scratch.check(&hopper, &[(option, value)]);

    let date = |rim: &str, end: &str| Value::as_str(&hopper.expected["rims"][rim][end]).unwrap();
    accepted(with("at", date("driver", "signer_not_before")));
    accepted(with("at", date("vbios", "signer_not_after")));
    unproven(with("at", "2024-06-01"), "driver RIM", "is not valid before");
    unproven(with("at", "2026-02-23"), "VBIOS RIM", "expired at");
    unproven(with("at", "2021-12-01"), "dates", "is not valid before");

    let [root, rim_root] = ["root.pem", "rim_root.pem"].map(|file| hopper.path(file));
    accepted(scratch.check(&hopper, &[("root", &root), ("rim-root", &rim_root)]));
    unproven(with("root", &rim_root), "root", "do not end at the given root");
    unproven(with("rim-root", &root), "driver RIM", "do not end at the given root");
    unproven(with("chain", &blackwell.path("chain.pem")), "signature", "does not hold");

    let rim = hopper.path("driver_rim.xml");
    refused(with("vbios-rim", &rim), "VBIOS RIM", "it is for version \"550.90.07\"");
    let other_product = scratch.check(&blackwell, &[("driver-rim", &rim)]);
    refused(other_product, "driver RIM", "the GPU is a Blackwell");
}
