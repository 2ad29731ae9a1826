//! Signatures, the trust root, static effects and the four levels.

use anchorite_dispatch::admission::{ToolBody, admit, check_expiry};
use anchorite_dispatch::model_check;
use anchorite_project::Project;
use anchorite_project::tools::sign;
use anchorite_tests::assert_has;
use anchorite_wire::effect::Capability;
use anchorite_wire::fixed::Hex;
use anchorite_wire::manifest::{BUNDLE_FILES, Level, Manifest, Package};
use anchorite_wire::policy::{Flavour, Policy, Preapproval};
use serde_json::json;

use crate::policy::{SIGNER, key, manifest, policy, signed};

#[track_caller]
fn refused(change: impl FnOnce(&mut Policy), parts: &[&str]) {
    let mut policy = policy();
    change(&mut policy);
    assert_has(&admit(&policy).err().expect("it was admitted").to_string(), parts);
}

/// Changes the first tool's manifest, and signs it again.
fn resigned(level: Level, change: impl FnOnce(&mut Manifest)) -> impl FnOnce(&mut Policy) {
    move |policy| {
        change(&mut policy.tools[0].manifest);
        policy.tools[0] = signed(policy.tools[0].manifest.clone(), level);
    }
}

fn author(policy: &mut Policy) -> &mut anchorite_wire::policy::Signer {
    policy.signers.get_mut("author").unwrap()
}

#[test]
fn a_signature_covers_the_code_and_every_field_of_the_manifest() {
    let changes: [fn(&mut Manifest); 11] = [
        |manifest| manifest.name = "renamed".into(),
        |manifest| manifest.description.push('!'),
        |manifest| manifest.schema = r#"{"type":"object"}"#.into(),
        |manifest| manifest.clearance = Some("PUBLIC".into()),
        |manifest| _ = manifest.capabilities.insert(Capability::Read, ["secret".into()].into()),
        |manifest| manifest.limits.fuel += 1,
        |manifest| manifest.cases.clear(),
        |manifest| _ = manifest.cases[0].bindings.insert("customer".into(), "4711".into()),
        |manifest| manifest.presentation.output_schema = Some(r#"{"type":"object"}"#.into()),
        |manifest| manifest.presentation.whole_result = true,
        |manifest| manifest.presentation.annotations.idempotent_hint = Some(true),
    ];
    for (change, flavour) in
        changes.into_iter().zip([Flavour::Enclaved, Flavour::Open].into_iter().cycle())
    {
        let tamper = |policy: &mut Policy| {
            policy.flavour = flavour;
            policy.tools.push(signed(manifest("extra"), Level::Declared));
            change(&mut policy.tools[3].manifest);
        };
        refused(tamper, &["manifest has changed"]);
    }
    refused(
        |policy| policy.tools[0].code.extend([0, 2, 1, b'x']),
        &["tool \"puppet\"", "code has changed"],
    );
}

#[test]
fn a_forged_signature_is_refused_in_both_flavours() {
    let voucher = |policy: &Policy| policy.tools[0].voucher.clone().unwrap();
    for flavour in [Flavour::Enclaved, Flavour::Open] {
        let forged = |forge: &dyn Fn(&Policy) -> _, part| {
            refused(
                |policy| {
                    policy.flavour = flavour;
                    policy.tools[0].voucher = Some(forge(policy));
                },
                &[part],
            )
        };
        forged(
            &|policy| key(9).sign(policy.tools[0].voucher_for(key(9).public(), Level::Declared)),
            "not among the project's signers",
        );
        forged(&|policy| key(9).sign(voucher(policy).statement), "not one that \"author\" made");
        forged(
            &|policy| anchorite_wire::keys::Signed { signature: Hex([0; 64]), ..voucher(policy) },
            "not one that \"author\" made",
        );
        forged(&|policy| policy.tools[1].voucher.clone().unwrap(), "manifest has changed");
    }
    refused(
        |policy| policy.tools[0].voucher.as_mut().unwrap().statement.level = Level::Tested,
        &["not one that \"author\" made"],
    );
}

#[test]
fn an_unsigned_tool_loads_only_in_the_open_flavour_and_as_unverified() {
    refused(|policy| policy.tools[0].voucher = None, &["not signed", "anchorite tool sign puppet"]);
    let mut open = policy();
    open.flavour = Flavour::Open;
    open.tools[0].voucher = None;
    let rules = admit(&open).unwrap().rules;
    assert_eq!(rules.tools[rules.tool_index("puppet").unwrap()].level, Level::Unverified);
}

#[test]
fn a_signer_vouches_only_within_its_clearance_level_and_time() {
    let too_high = |policy: &mut Policy| {
        author(policy).clearance = "INTERNAL".into();
        resigned(Level::Declared, |manifest| manifest.clearance = Some("CONFIDENTIAL".into()))(
            policy,
        );
    };
    refused(too_high, &["claims clearance CONFIDENTIAL", "approved for INTERNAL"]);
    let too_sure = |policy: &mut Policy| {
        author(policy).level = Level::Declared;
        resigned(Level::Tested, |_| ())(policy);
    };
    refused(too_sure, &["claims level tested", "declared at most"]);

    let mut expiring = policy();
    author(&mut expiring).expires = Some(1000);
    assert_eq!(check_expiry(&expiring, 999), Ok(()));
    assert_has(
        &check_expiry(&expiring, 1000).unwrap_err().to_string(),
        &["\"author\" has expired"],
    );
    crate::world::test_with(expiring, async |world| {
        let cell = world.cell("agent").await;
        world.outside.time.set(1000);
        assert_has(&world.call(cell, "puppet", "say hi").await.text, &["has expired"]);
    });
}

#[test]
fn an_expired_signers_tool_cannot_be_started_by_another_either() {
    let mut policy = policy();
    let expiring = anchorite_wire::policy::Signer {
        key: key(9).public(),
        expires: Some(1000),
        ..author(&mut policy).clone()
    };
    policy.signers.insert("temporary".into(), expiring);
    policy.tools[0].voucher =
        Some(key(9).sign(policy.tools[0].voucher_for(key(9).public(), Level::Declared)));
    crate::world::test_with(policy, async |world| {
        let cell = world.cell("agent").await;
        world.outside.time.set(1000);
        assert_has(
            &world.call(cell, "trusted", "invoke puppet say,hi").await.text,
            &["has expired"],
        );
    });
}

#[test]
fn imports_must_lie_within_the_manifest() {
    for capability in Capability::ALL {
        let line = format!("add the line \"{capability}\" = [");
        refused(
            resigned(Level::Declared, |manifest| _ = manifest.capabilities.remove(&capability)),
            &["it imports anchorite.", &line],
        );
    }
}

#[test]
fn targets_names_and_labels_are_plain_data_that_must_exist() {
    let with = |capability, target: &str| {
        let target = target.to_owned();
        resigned(Level::Declared, move |manifest| {
            _ = manifest.capabilities.insert(capability, [target].into())
        })
    };
    for (capability, target) in [
        (Capability::Read, "*"),
        (Capability::Read, "../secret"),
        (Capability::Egress, "bank"),
        (Capability::Invoke, "$(reboot)"),
    ] {
        refused(with(capability, target), &["the project has no such"]);
    }
    refused(
        resigned(Level::Declared, |manifest| manifest.clearance = Some("process.exit(1)".into())),
        &["puppet"],
    );
    refused(
        resigned(Level::Declared, |manifest| manifest.name = "../x".into()),
        &["not a valid tool name"],
    );
    refused(
        resigned(Level::Declared, |manifest| manifest.schema = r#"{"type":"array"}"#.into()),
        &["\"object\""],
    );
    refused(|policy| policy.tools.push(policy.tools[0].clone()), &["listed twice"]);
    refused(
        |policy| {
            _ = policy.collections.insert("case-1".into(), policy.collections["public"].clone())
        },
        &["overlaps \"case-*\""],
    );
    refused(
        |policy| policy.collections.get_mut("public").unwrap().label = "PUBLIC//BOGUS".into(),
        &["BOGUS"],
    );
}

#[test]
fn a_tested_tool_has_cases_and_they_pass() {
    refused(resigned(Level::Tested, |manifest| manifest.cases.clear()), &["at least one"]);
    refused(
        resigned(Level::Tested, |manifest| manifest.cases[0].result = Some("bye\n".into())),
        &["case \"speaks\" fails", "hi"],
    );
    refused(
        resigned(Level::Tested, |manifest| manifest.cases[0].result = None),
        &["either a result or an error"],
    );
    let sneaks = |manifest: &mut Manifest| {
        manifest.cases[0].arguments = r#"{"script":"say hi;erase public k"}"#.into()
    };
    refused(
        resigned(Level::Tested, sneaks),
        &["store_erase", "not the next of the case's effects"],
    );
}

#[test]
fn a_case_can_expect_what_a_caller_gets_of_a_whole_result() {
    let expecting = |printed: &str, result: Option<&str>, error: Option<&str>| {
        let mut manifest = manifest("puppet");
        manifest.presentation.whole_result = true;
        let case = &mut manifest.cases[0];
        case.arguments = r#"{"script":"get public k"}"#.into();
        let fixture = json!({ "op": "get", "target": "public", "answer": printed });
        case.effects = vec![serde_json::from_value(fixture).unwrap()];
        case.result = result.map(String::from);
        case.error = error.map(String::from);
        let mut policy = policy();
        policy.tools[0] = signed(manifest, Level::Tested);
        admit(&policy).err().map(|rejection| rejection.to_string())
    };
    let (fine, failing) = (r#"{"content":[]}"#, r#"{"content":["no such row"],"isError":true}"#);
    assert_eq!(expecting(fine, Some("{\"content\":[]}\n"), None), None);
    assert_eq!(expecting(fine, Some(r#"{"content":[],"isError":false}"#), None), None);
    assert_eq!(expecting(failing, None, Some("no such row")), None);
    assert_has(&expecting(failing, None, Some("other")).unwrap(), &["its result is an error"]);
    assert_has(&expecting(fine, None, Some("content")).unwrap(), &["the tool printed"]);
    assert_has(&expecting("text", Some("text\n"), None).unwrap(), &["not an MCP result"]);
}

#[test]
fn an_output_that_breaks_its_schema_fails_the_call_and_drops_its_writes() {
    let mut policy = policy();
    resigned(Level::Declared, |manifest| {
        manifest.presentation.output_schema = Some(r#"{"type":"object"}"#.into());
    })(&mut policy);
    crate::world::test_with(policy, async |world| {
        let cell = world.cell("agent").await;
        let broken = world.call(cell, "puppet", "put public a 1;say []").await;
        assert_has(&broken.text, &["does not fit its output schema"]);
        assert_eq!(world.call(cell, "puppet", "put public b 1;say {}").await.text, "{}");
        assert_has(&world.call(cell, "trusted", "scan public").await.text, &["[b=1,]"]);
    });
}

fn preapproval(capability: Capability, target: &str, cap: Option<u64>) -> Vec<Preapproval> {
    vec![Preapproval { cap, ..Preapproval::new("puppet", capability, target) }]
}

#[test]
fn what_can_be_pre_approved_depends_on_the_level() {
    refused(
        |policy| policy.preapprovals = preapproval(Capability::Egress, "web", None),
        &["from level tested up"],
    );
    let mut tested = policy();
    resigned(Level::Tested, |_| ())(&mut tested);
    tested.preapprovals = preapproval(Capability::Egress, "web", None);
    admit(&tested).unwrap();
    for (capability, target, cap) in [
        (Capability::Pay, "bank", Some(1)),
        (Capability::Spawn, "puppet", None),
        (Capability::MutateSchema, "tmp-*", None),
    ] {
        refused(
            |policy| {
                *policy =
                    Policy { preapprovals: preapproval(capability, target, cap), ..tested.clone() }
            },
            &["from level formal up"],
        );
    }
    refused(
        |policy| {
            *policy = Policy {
                preapprovals: preapproval(Capability::Egress, "*", None),
                ..tested.clone()
            }
        },
        &["does not declare"],
    );
}

#[test]
fn a_formal_bundle_is_canonical_and_any_drift_is_refused() {
    let mut formal = policy();
    formal.tools[0] = sign(&formal, formal.tools[0].clone(), &key(SIGNER), Level::Formal).unwrap();
    formal.preapprovals = preapproval(Capability::Pay, "bank", Some(5));
    admit(&formal).unwrap();
    let changed = |change: &dyn Fn(&mut Package), parts: &[&str]| {
        let tamper = |policy: &mut Policy| {
            *policy = formal.clone();
            change(&mut policy.tools[0]);
        };
        refused(tamper, parts);
    };

    for (index, file) in formal.tools[0].bundle.iter().flatten().enumerate() {
        let value: serde_json::Value = serde_json::from_str(file).unwrap();
        assert_eq!(serde_json_canonicalizer::to_string(&value).unwrap(), *file);
        changed(
            &|tool| tool.bundle.as_mut().unwrap()[index] = file.replacen('{', "{\"a\":1,", 1),
            &[BUNDLE_FILES[index]],
        );
    }
    changed(&|tool| tool.bundle = None, &["no evidence"]);
    changed(&|tool| tool.bundle.as_mut().unwrap()[3] = "{}".into(), &["not its signer's"]);
    // The version is signed, so a bundle cannot pass for one of another version.
    for (version, part) in
        [("1", "not its signer's"), ("3", "version 3, which needs a later release")]
    {
        let relabel = |tool: &mut Package| {
            let file = &mut tool.bundle.as_mut().unwrap()[3];
            *file = file.replace("\"schemaVersion\":2", &format!("\"schemaVersion\":{version}"));
        };
        changed(&relabel, &[part]);
    }
    let another = |tool: &mut Package| {
        let manifest = Manifest { description: "Another.".into(), ..tool.manifest.clone() };
        *tool = Package { bundle: tool.bundle.clone(), ..signed(manifest, Level::Formal) };
    };
    changed(&another, &["not its signer's for this tool"]);
    refused(
        |policy| {
            *policy = Policy {
                preapprovals: preapproval(Capability::Pay, "bank", None),
                ..formal.clone()
            }
        },
        &["must have a cap"],
    );
}

#[test]
fn a_formal_bundle_reports_what_the_search_explored() {
    let policy = policy();
    let tool = sign(&policy, policy.tools[0].clone(), &key(SIGNER), Level::Formal).unwrap();
    let report: serde_json::Value = serde_json::from_str(&tool.bundle.unwrap()[2]).unwrap();
    let explored = model_check::check(&Capability::ALL.into()).unwrap();
    let figures =
        report.as_object().unwrap().iter().filter_map(|(name, it)| Some((&**name, it.as_u64()?)));
    let model_check::Explored { moves, states, transitions, depth } = explored;
    let measured =
        [("depth", depth), ("moves", moves), ("states", states), ("transitions", transitions)];
    assert_eq!(Vec::from_iter(figures), measured.map(|(name, count)| (name, count as u64)));
}

#[test]
fn bundles_of_version_1_stay_valid_and_still_cannot_be_changed() {
    let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("stored/formal");
    let stored = Project::load(&folder).unwrap().policy().unwrap();
    assert!(admit(&stored).unwrap().rules.tools.iter().all(|tool| tool.level == Level::Formal));
    anchorite_project::formal::check(&stored.tools).unwrap();

    assert_has(&stored.tools[0].bundle.as_ref().unwrap()[3], &["\"schemaVersion\":1"]);
    for (index, name) in BUNDLE_FILES.into_iter().enumerate() {
        let tamper = |policy: &mut Policy| {
            *policy = stored.clone();
            policy.tools[0].bundle.as_mut().unwrap()[index].insert_str(1, "\"a\":1,");
        };
        refused(tamper, &[name]);
    }
}

#[test]
fn tools_with_one_module_share_its_compiled_code_and_keep_their_own_limits() {
    let tool = |number: u8, suffix: &[u8]| {
        let mut package = signed(manifest(&format!("t{number}")), Level::Declared);
        package.manifest.limits.memory_mib += u32::from(number);
        package.code.extend(suffix);
        let voucher = package.voucher_for(key(SIGNER).public(), Level::Declared);
        Package { voucher: Some(key(SIGNER).sign(voucher)), ..package }
    };
    let admit_also = |tools: Vec<Package>| {
        let mut policy = policy();
        policy.tools.extend(tools);
        let mut admitted = None;
        let heap = allocation_counter::measure(|| admitted = admit(&policy).ok()).bytes_current;
        (admitted.unwrap(), heap)
    };
    let (_, none) = admit_also(Vec::new());
    let (admitted, twins) = admit_also(vec![tool(1, b""), tool(2, b"")]);
    let (_, others) = admit_also(vec![tool(1, b"\0\x02\x01x"), tool(2, b"\0\x02\x01y")]);
    assert!(3 * (twins - none) < others - none, "{none} {twins} {others}");

    let bound = |name| match &admitted.code[admitted.rules.tool_index(name).unwrap()] {
        ToolBody::Local(code) => code.program.reservation().held,
        ToolBody::Remote(_) | ToolBody::Model(_) => panic!("{name} is remote"),
    };
    assert!(bound("t1") < bound("t2"));
}
