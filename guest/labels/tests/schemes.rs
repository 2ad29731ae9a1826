//! Scheme files, good and bad, and changes from one scheme to another.

use anchorite_labels::{Scheme, SchemeError, SchemeSpec};
use serde_json::{Value, json};

/// Levels are given lowest first, each as its name and aliases with `=` between.
fn file(levels: &[&str], more: Value) -> String {
    let level = |(rank, names): (usize, &&str)| {
        let names: Vec<_> = names.split('=').collect();
        json!({"rank": rank, "canonicalName": names[0], "aliases": names[1..]})
    };
    let mut file =
        json!({"id": "test", "levels": Vec::from_iter(levels.iter().enumerate().map(level))});
    file.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    serde_json::to_string_pretty(&file).unwrap()
}

fn scheme(levels: &[&str], more: Value) -> Scheme {
    Scheme::new(&SchemeSpec::from_json(&file(levels, more)).unwrap()).unwrap()
}

#[track_caller]
fn assert_refused(text: &str, words: &str) {
    let error = SchemeSpec::from_json(text).unwrap_err().to_string();
    assert!(error.contains(words), "{error}");
}

fn with_ranks(ranks: Value) -> String {
    let ranks = ranks.as_array().unwrap().iter().zip('A'..);
    let levels: Vec<_> =
        ranks.map(|(rank, name)| json!({"rank": rank, "canonicalName": name})).collect();
    json!({"id": "test", "levels": levels}).to_string()
}

#[test]
fn a_scheme_is_the_same_however_it_was_saved() {
    let clean = file(&["LOW=L=OPEN", "VERY HIGH"], json!({"validCompartments": ["A", "B"]}));
    let untidy = "\u{feff}{\"validCompartments\": [\"b\", \" a\"], \"validReleasability\": null,\r\n\
        \"description\": \"x\", \"levels\": [{\"canonicalName\": \" very  High\", \"rank\": 1},\r\n\
        {\"rank\": 0, \"canonicalName\": \"low\", \"aliases\": [\"open\", \"l\"]}], \"id\": \"test\"}\r\n";
    assert_eq!(SchemeSpec::from_json(untidy).unwrap(), SchemeSpec::from_json(&clean).unwrap());
}

#[test]
fn only_rel_to_entries_and_groups_are_audiences() {
    let caveats = ["VENDOR_ONLY", "rel to fra, deu", "REL TO EU", "FVEY", "RELIDO", "BENELUX"];
    let groups = json!([{"name": "benelux", "members": ["BEL", "NLD", "LUX"]}]);
    let more = json!({"validReleasability": caveats, "audienceGroups": groups});
    let spec = SchemeSpec::from_json(&file(&["L"], more)).unwrap();
    assert_eq!(spec.restrictions, ["RELIDO", "VENDOR_ONLY"]);
    assert_eq!(spec.audiences.join(" "), "AUS BEL CAN DEU EU FRA GBR LUX NLD NZL USA");
    assert_eq!(Vec::from_iter(spec.groups.iter().map(|group| &group.name)), ["BENELUX", "FVEY"]);
    assert_eq!(postcard::from_bytes(&postcard::to_stdvec(&spec).unwrap()), Ok(spec));
}

#[test]
fn prototype_and_constructor_keys_change_nothing() {
    for key in ["__proto__", "constructor", "$schema", "version"] {
        let odd = file(&["L"], json!({ key: {"levels": [], "prototype": {"id": "other"}} }));
        assert_eq!(SchemeSpec::from_json(&odd).unwrap(), *scheme(&["L"], json!({})).spec());
    }
}

#[test]
fn a_misspelt_or_repeated_key_is_refused() {
    let misspelt = file(&["L"], json!({"valid_compartment": ["A"]}));
    assert_refused(&misspelt, "at line 10\n  help: did you mean `validCompartments`?");
    assert_refused(&file(&["L"], json!({})).replace("aliases", "alias"), "`aliases`?");
    assert_refused(r#"{"id": "a", "id": "b"}"#, "duplicate field `id`");
}

#[test]
fn names_equal_after_normalising_are_refused() {
    for levels in [["Secret", " SECRET "], ["A=x y", "B=XY"], ["A=a", "B"]] {
        assert_refused(&file(&levels, json!({})), "used twice");
    }
    let both = json!({"validCompartments": ["nda"], "validReleasability": ["NDA"]});
    assert_refused(&file(&["L"], both), "\"NDA\" is used twice");
}

#[test]
fn a_gap_or_repeat_in_ranks_is_refused() {
    assert_refused(&with_ranks(json!([0, 2])), "\"B\" has rank 2, not 1");
    assert_refused(&with_ranks(json!([0, 0])), "\"B\" has rank 0, not 1");
    assert_refused(&with_ranks(json!([1])), "\"A\" has rank 1, not 0");
}

#[test]
fn a_negative_or_fractional_rank_is_refused() {
    assert_refused(&with_ranks(json!([-1, 0])), "\"A\" has rank -1");
    assert_refused(&with_ranks(json!([0, 0.5])), "floating point");
}

#[test]
fn a_scheme_without_levels_is_refused() {
    assert_eq!(SchemeSpec::from_json(&file(&[], json!({}))), Err(SchemeError::NoLevels));
    assert_refused(r#"{"id": "a"}"#, "missing field `levels`");
}

#[test]
fn a_name_that_is_not_a_string_is_refused() {
    assert_refused(&with_ranks(json!([0])).replace("\"A\"", "7"), "expected a string");
}

#[test]
fn a_scheme_without_an_id_is_refused() {
    assert_refused(&file(&["L"], json!({})).replace("\"id\": \"test\",", ""), "missing field `id`");
    assert_refused(&file(&["L"], json!({"id": " "})), "id is empty");
}

#[test]
fn a_scheme_that_is_not_an_object_is_refused() {
    for text in ["null", "7", "\"default\"", r#"["a", [[0, "L", []]]]"#] {
        assert_refused(text, "expected an object");
    }
}

#[test]
fn malformed_json_is_refused_with_its_place() {
    assert_refused("{\n\"id\": }", "line 2 column 7");
}

#[test]
fn deep_nesting_does_not_overflow_the_stack() {
    assert_refused(&format!("{{\"x\": {}", "[".repeat(100_000)), "recursion limit");
}

#[test]
fn code_shaped_names_are_plain_text() {
    let scheme = scheme(&["function(){return 1}", "$(id)"], json!({}));
    assert_eq!(scheme.banner(scheme.parse("$(ID)").unwrap()), "$(ID)");
    assert!(scheme.parse("require('fs')").is_err());
}

#[test]
fn a_name_that_would_garble_a_banner_is_refused() {
    for level in ["", "A/", "/A", "A///B", "A\u{1b}[0m", "A\u{200b}", "A\u{202e}B", &"A".repeat(65)]
    {
        assert_refused(&file(&[level], json!({})), "the name");
    }
    for compartment in ["A/B", "A,B", "REL TO X", "nobody"] {
        assert_refused(&file(&["L"], json!({"validCompartments": [compartment]})), "the name");
    }
    for level in ["L//NOFORN", "L//FVEY", "L//REL TO USA", "L//NDA/ORCON"] {
        assert_refused(&file(&["L", level], json!({})), "could also be read as \"L\"");
    }
}

#[test]
fn a_scheme_may_reach_each_limit_but_not_pass_it() {
    for (key, prefix, limit) in [
        ("validCompartments", "C", 128),
        ("validReleasability", "R", 32),
        ("validReleasability", "REL TO A", 63),
    ] {
        let names =
            |count| json!({ key: Vec::from_iter((0..count).map(|n| format!("{prefix}{n}"))) });
        let full = scheme(&["L"], names(limit));
        assert_eq!(full.parse(&full.banner(full.top())), Ok(full.top()));
        assert_refused(&file(&["L"], names(limit + 1)), &format!("more than {limit}"));
    }
    let everyone_named: Vec<_> = (0..63).map(|n| format!("A{n}")).collect();
    let list = format!("REL TO {}", everyone_named.join(","));
    let full = scheme(&["L"], json!({"validReleasability": [list]}));
    assert_ne!(full.parse(&format!("L//{list}")).unwrap(), full.parse("L").unwrap());
}

#[test]
fn a_change_that_opens_a_flow_is_explained() {
    let more = |members: &[&str], caveat: &str| {
        let groups = json!([{"name": "EU", "members": members}]);
        json!({"audienceGroups": groups, "validReleasability": ["REL TO A, B, C", caveat]})
    };
    let usual = || more(&["A", "B"], "FVEY");
    let old = scheme(&["LOW", "HIGH=H", "HIGH//X"], usual());
    let mut fvey_as_compartment = more(&["A", "B"], "NDA");
    fvey_as_compartment["validCompartments"] = json!(["FVEY"]);
    let cases = [
        (scheme(&["HIGH", "LOW"], usual()), "HIGH was above LOW, and would be below it"),
        (scheme(&["LOW=HIGH"], usual()), "would be the same level as it"),
        (scheme(&["LOW=H", "HIGH"], usual()), "H was above LOW"),
        (scheme(&["LOW"], more(&["A", "B", "C"], "FVEY")), "EU was [A, B], and would be [A, B, C]"),
        (scheme(&["LOW"], more(&["A"], "FVEY")), "would be [A]"),
        (scheme(&["HIGH"], more(&["A", "B"], "X")), "HIGH//X is a level in one scheme"),
        (scheme(&["LOW"], fvey_as_compartment), "FVEY is an audience in only one"),
    ];
    for (new, words) in cases {
        let reason = new.lowers(&old).unwrap();
        assert!(reason.contains(words), "{reason}");
    }
}

#[test]
fn adding_renaming_and_removing_open_no_flow() {
    let old = scheme(&["LOW", "HIGH", "GONE"], json!({"validCompartments": ["B"]}));
    let more =
        json!({"validCompartments": ["A"], "validReleasability": ["B", "FVEY", "REL TO ABW"]});
    assert_eq!(scheme(&["OPEN", "LOW", "MID", "TOP=HIGH"], more).lowers(&old), None);
    assert_eq!(old.lowers(&old), None);
}
