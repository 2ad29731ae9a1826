//! Banners as people write them, and the flows between them.

use anchorite_labels::{BannerError, Label, PRESETS, Scheme, SchemeSpec};

fn preset(name: &str) -> Scheme {
    Scheme::new(&SchemeSpec::preset(name).unwrap()).unwrap()
}

fn scheme() -> Scheme {
    let mut spec = SchemeSpec::preset("default").unwrap();
    spec.add_compartments(&["RD", "frd", "TK", "rd"].map(String::from));
    Scheme::new(&spec).unwrap()
}

fn label(banner: &str) -> Label {
    scheme().parse(banner).unwrap()
}

fn reprint(banner: &str) -> String {
    scheme().banner(label(banner))
}

#[test]
fn each_preset_has_its_levels_in_order() {
    let levels = [
        "PUBLIC,INTERNAL,CONFIDENTIAL,RESTRICTED,RESTRICTED-PLUS,SCI",
        "UNCLASSIFIED,CUI,CONFIDENTIAL,SECRET,TOP SECRET,TOP SECRET//SCI",
        "PUBLIC,INTERNAL,PHI,SENSITIVE-PHI,RESEARCH-EMBARGOED",
        "PUBLIC,INTERNAL,CONFIDENTIAL,MNPI,PRIVILEGED-COUNSEL",
        "PUBLIC,INTERNAL,RESTRICTED",
    ];
    for (name, levels) in PRESETS.into_iter().zip(levels) {
        let scheme = preset(&name.to_uppercase());
        for (level, rank) in levels.split(',').zip(0..) {
            let label = scheme.parse(level).unwrap();
            assert_eq!((label.rank(), scheme.banner(label).as_str()), (rank, level));
        }
        assert_eq!(scheme.parse("public"), Ok(Label::BOTTOM));
    }
    assert!(SchemeSpec::preset("nato").unwrap_err().to_string().contains("us-government"));
}

#[test]
fn a_banner_prints_in_one_form() {
    assert_eq!(reprint("SECRET//RD/FRD//NOFORN"), "RESTRICTED//FRD/RD//NOFORN");
    assert_eq!(
        reprint(" s / / rd //Fvey/nda\r\n"),
        "RESTRICTED//RD//NDA/REL TO AUS, CAN, GBR, NZL, USA"
    );
    assert_eq!(reprint("top\u{a0} secret//rel to usa,gbr"), "RESTRICTED-PLUS//REL TO GBR, USA");
}

#[test]
fn a_level_may_have_slashes_in_its_name() {
    assert_eq!(reprint("ts//sci//TK"), "SCI//TK");
    assert_eq!(reprint("ts//TK"), "RESTRICTED-PLUS//TK");
}

#[test]
fn a_name_may_be_both_a_level_and_a_compartment() {
    let health = preset("healthcare-hipaa");
    assert_eq!(health.banner(health.parse("SUD//SUD").unwrap()), "SENSITIVE-PHI//SUD");
}

#[test]
fn a_caveat_beside_a_compartment_stays_a_caveat() {
    assert_eq!(reprint("SECRET//RD/NOFORN"), "RESTRICTED//RD//NOFORN");
}

#[test]
fn a_compartment_that_would_be_read_as_part_of_a_level_is_refused() {
    let mut spec = SchemeSpec::preset("us-government").unwrap();
    spec.add_compartments(&["sci".into()]);
    let error = Scheme::new(&spec).unwrap_err().to_string();
    assert!(error.contains(r#""TOP SECRET//SCI" could also be read as "TOP SECRET""#), "{error}");
}

#[test]
fn an_unknown_compartment_or_caveat_is_refused_with_the_valid_ones() {
    let error = preset("healthcare-hipaa").parse("PHI//BOGUS").unwrap_err().to_string();
    assert!(["BOGUS", "GENETICS, HIV", "BAA-COVERED"].iter().all(|w| error.contains(w)), "{error}");
    let error = scheme().parse("S//REL TO USA, FRA").unwrap_err().to_string();
    assert!(error.contains("\"FRA\"") && error.contains("NZL, USA, FVEY"), "{error}");
}

#[test]
fn no_part_of_a_banner_is_dropped() {
    let parse = |banner| scheme().parse(banner);
    for banner in ["S//", "S////RD", "S//RD/", "S///RD"] {
        assert_eq!(parse(banner), Err(BannerError::EmptyMarking), "{banner}");
    }
    for banner in ["", "//S", "S/RD", "SECRETE", "S\u{200b}", "RD"] {
        assert!(matches!(parse(banner), Err(BannerError::UnknownLevel { .. })), "{banner}");
    }
    for banner in ["S//REL TO", "S//REL TO USA,", "S//REL TO USA, NOBODY", "S//TS", "S//RD,FRD"] {
        assert!(parse(banner).is_err(), "{banner}");
    }
    assert_eq!(parse("S//FVEY/REL TO USA"), Err(BannerError::TwoAudiences));
    assert!(scheme().parse(&"S".repeat(100_000)).unwrap_err().to_string().len() < 300);
}

#[test]
fn a_restriction_cannot_be_shed() {
    assert!(!label("SECRET").dominates(label("SECRET//NOFORN")));
    assert!(!label("SCI//RD").dominates(label("PUBLIC//NOFORN")));
    assert!(label("SECRET//NOFORN").dominates(label("SECRET")));
}

#[test]
fn restrictions_join_by_union_and_audiences_by_intersection() {
    let join = |a, b| scheme().banner(label(a).join(label(b)));
    assert_eq!(join("S//NOFORN", "C//FVEY"), "RESTRICTED//NOFORN/REL TO AUS, CAN, GBR, NZL, USA");
    assert_eq!(
        join("S//NOFORN/REL TO USA", "C//ORCON/FVEY"),
        "RESTRICTED//NOFORN/ORCON/REL TO USA"
    );
    assert_eq!(join("S//REL TO USA", "S//REL TO GBR"), "RESTRICTED//REL TO NOBODY");
}

#[test]
fn data_flows_only_to_a_narrower_audience() {
    let widening = ["S//REL TO NOBODY", "S//REL TO USA", "S//REL TO USA, GBR", "S//FVEY", "S"];
    for [narrow, wide] in widening.map(label).array_windows() {
        assert!(narrow.dominates(*wide) && !wide.dominates(*narrow));
    }
}

#[test]
fn the_clearance_names_of_manifests_parse() {
    for scheme in ["default", "us-government"].map(preset) {
        for name in ["q-cleared", "top-secret", "restricted-plus"] {
            assert_eq!(scheme.parse(name).unwrap().rank(), 4);
        }
    }
}
