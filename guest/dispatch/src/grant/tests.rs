use super::*;

fn grant(grant: Value) -> Result<Grant, GrantProblem> {
    let members = json!({ "to": {}, "cc": {}, "amount": {}, "body": {}, "options": {} });
    let known =
        Members::of(&json!({ "properties": members, "required": ["to", "body"] }).to_string())
            .unwrap();
    let bindings = [("email", "ann@example.com"), ("customer", "4711"), ("padded", "007")];
    let bindings = bindings.map(|(name, value)| (name.into(), value.into())).into();
    Grant::new(&grant.to_string(), Some(&known), &bindings)
}

/// Checks which arguments fit a grant.
fn assert_fits(members: Value, fitting: &[&str], others: &[&str]) {
    let grant = grant(members).unwrap();
    for arguments in fitting {
        assert_eq!(grant.check(arguments), Ok(()), "{arguments}");
    }
    for arguments in others {
        assert!(grant.check(arguments).is_err(), "{arguments}");
    }
}

#[test]
fn a_bound_is_not_met_by_another_type_or_by_absence() {
    let others = [r#"{"amount":5001}"#, r#"{"amount":"9999"}"#, r#"{"amount":null}"#, "{}", "[]"];
    assert_fits(
        json!({ "amount": { "maximum": 5000 } }),
        &[r#"{"amount":5000,"body":1}"#],
        &others,
    );
    let nested = json!({ "options": { "properties": { "n": { "maximum": 1 } } } });
    let others = [r#"{"options":{}}"#, r#"{"options":"x"}"#, r#"{"options":{"n":[9]}}"#];
    assert_fits(nested, &[r#"{"options":{"n":1}}"#], &others);
}

#[test]
fn a_second_spelling_of_a_member_does_not_fit() {
    let others = [
        r#"{"to":"ann@example.com","to":"eve@example.com"}"#,
        r#"{"to":"ann@example.com","t\u006f":"eve@example.com"}"#,
        r#"{"to":"ann@example.com","To":"eve@example.com"}"#,
        r#"{"to":"ann@example.com","bcc":"eve@example.com"}"#,
        r#"{"to":"ann@example.com"} {"to":"eve@example.com"}"#,
    ];
    let members = json!({ "to": { "const": "$email" } });
    assert_fits(members, &[r#"{"t\u006f":"ann@example.com"}"#], &others);

    let open = Grant::new(r#"{"to":{"const":"ann"},"cc":false}"#, None, &Bindings::new()).unwrap();
    assert_eq!(open.check(r#"{"to":"ann","other":1}"#), Ok(()));
    assert!(open.check(r#"{"to":"ann","TO":"eve"}"#).is_err());
    assert!(open.check(r#"{"to":"ann","Cc":"eve"}"#).is_err());
}

#[test]
fn a_member_can_be_forbidden_or_left_optional() {
    assert_fits(json!({ "cc": false }), &["{}", r#"{"cc":null}"#], &[r#"{"cc":"eve"}"#]);
    let optional = json!({ "cc": { "type": ["array", "null"], "items": { "const": "$email" } } });
    let fitting = ["{}", r#"{"cc":null}"#, r#"{"cc":["ann@example.com"]}"#];
    assert_fits(optional, &fitting, &[r#"{"cc":["ann@example.com","eve"]}"#, r#"{"cc":"eve"}"#]);
}

#[test]
fn a_binding_stands_for_its_text_and_for_the_number_that_it_spells() {
    let to = |value| json!({ "to": { "const": value } });
    assert_fits(to("$customer"), &[r#"{"to":"4711"}"#, r#"{"to":4711}"#], &[r#"{"to":42}"#, "{}"]);
    assert_fits(to("$padded"), &[r#"{"to":"007"}"#], &[r#"{"to":7}"#, r#"{"to":"7"}"#]);
    assert_fits(to("$$email"), &[r#"{"to":"$email"}"#], &[r#"{"to":"ann@example.com"}"#]);
    let limited = json!({ "amount": { "maximum": "$customer" } });
    assert_fits(limited, &[r#"{"amount":4711}"#], &[r#"{"amount":4712}"#]);
}

#[test]
fn only_members_that_equal_a_binding_are_pinned() {
    let members = json!({ "to": { "const": "$email" }, "amount": { "maximum": "$customer" } });
    let refund = grant(members).unwrap();
    assert_eq!(Vec::from_iter(refund.pinned()), ["to"]);
    assert!(refund.pins(r#"{"to":"ann@example.com","amount":99999}"#));
    assert!(!refund.pins(r#"{"to":"eve@example.com","amount":1}"#));
    assert!(!grant(json!({ "to": { "const": "ann" } })).unwrap().pins(r#"{"to":"ann"}"#));
    // A choice between the binding and anything at all pins nothing.
    let loose = json!({ "to": { "anyOf": [{ "const": "$email" }, { "type": "string" }] } });
    assert!(!grant(loose).unwrap().pins(r#"{"to":"eve@example.com"}"#));
    let listed = json!({ "to": { "enum": ["$email", "eve@example.com"] } });
    assert!(!grant(listed).unwrap().pins(r#"{"to":"eve@example.com"}"#));
}

#[test]
fn a_pin_holds_only_for_a_call_that_names_the_binding_and_nobody_else() {
    let pinned = json!({ "to": { "const": "$email" }, "amount": { "maximum": 5 } });
    let with = |more: &str| format!(r#"{{"to":"ann@example.com","body":"x","amount":1{more}}}"#);
    assert_fits(pinned.clone(), &[&with(""), &with(r#","cc":null"#)], &[&with(r#","cc":"eve""#)]);
    assert!(!grant(pinned).unwrap().pins(&with(r#","cc":"eve""#)));
    assert_fits(
        json!({ "to": { "const": "$email" }, "amount": true, "cc": {} }),
        &[&with(r#","cc":"eve""#)],
        &[],
    );

    let own = json!({ "const": "$email" });
    assert_fits(
        json!({ "to": { "items": own } }),
        &[r#"{"to":["ann@example.com"]}"#],
        &[r#"{"to":[]}"#],
    );
    let loose = [
        json!({ "type": ["array", "null"], "items": own }),
        json!({ "items": own, "minItems": 0 }),
        json!({ "properties": { "address": own } }),
    ];
    for schema in loose {
        assert!(grant(json!({ "to": schema })).unwrap().pinned().is_empty(), "{schema}");
    }
    let closed = json!({ "properties": { "address": own }, "additionalProperties": false });
    assert_eq!(grant(json!({ "to": closed })).unwrap().pinned().len(), 1);
}

#[test]
fn a_pin_closes_a_schema_that_invites_other_members() {
    let schema = json!({ "properties": { "to": {}, "cc": {} }, "required": ["to"], "additionalProperties": true });
    let known = Members::of(&schema.to_string());
    let bindings = [("email".into(), "ann".into())].into();
    let grant = |text| Grant::new(text, known.as_ref(), &bindings).unwrap();
    let pinned = grant(r#"{"to":{"const":"$email"},"text":true}"#);
    assert_eq!(pinned.check(r#"{"to":"ann","text":"x"}"#), Ok(()));
    for arguments in [r#"{"to":"ann","cc":"eve"}"#, r#"{"to":"ann","bcc":"eve"}"#] {
        assert!(pinned.check(arguments).is_err() && !pinned.pins(arguments), "{arguments}");
        assert_eq!(grant(r#"{"to":{"const":"ann"}}"#).check(arguments), Ok(()));
    }
}

#[test]
fn a_call_keeps_its_pin_past_a_bound_at_any_depth() {
    let amount = json!({ "anyOf": [{ "maximum": 5 }, { "type": "null" }] });
    let options = json!({ "items": { "properties": { "n": { "maximum": 5 } } } });
    let grant = grant(json!({ "to": { "const": "$email" }, "amount": amount, "options": options }))
        .unwrap();
    let arguments = r#"{"to":"ann@example.com","amount":6,"options":[{"n":6}]}"#;
    assert!(grant.check(arguments).is_err() && grant.pins(arguments));
}

#[test]
fn a_grant_that_would_not_do_what_it_seems_to_is_refused() {
    let cases = [
        (json!({ "too": false }), "no argument \"too\"; it has amount, body"),
        (json!({ "to": "ann" }), "write {\"const\": \"ann\"}"),
        (json!({ "to": { "format": "email" } }), "\"format\" is not among"),
        (json!({ "to": { "not": { "const": "$email" } } }), "\"not\" is not among"),
        (json!({ "to": { "const": "$mail" } }), "no binding \"mail\""),
        (json!({ "amount": { "maximum": "$email" } }), "must be a number"),
        (json!({ "amount": { "maximum": "5000" } }), "must be a number"),
        (json!(["to"]), "a schema for each member"),
    ];
    for (members, expected) in cases {
        let problem = grant(members).err().unwrap().to_string();
        assert!(problem.contains(expected), "{problem}");
    }
}
