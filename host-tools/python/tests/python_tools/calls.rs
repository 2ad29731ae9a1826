//! What tools say of themselves, are given, and return.

use anchorite_wire::effect::{Answer, Op};
use anchorite_wire::limits::PAYLOAD_BYTES;
use proptest::prelude::any;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::{Value, json};

use crate::{assert_has, call, call_with, function, sample};

#[test]
fn hints_give_schemas_and_arguments_arrive_as_their_types() {
    let built = sample("hints.py");
    let account = |name| serde_json::to_value(&function(&built, name).account).unwrap();
    let show = account("show");
    assert_eq!(show["annotations"], json!({ "title": "Show", "readOnlyHint": true }));
    let properties = &show["schema"]["properties"];
    let size = json!({
        "type": "integer", "minimum": 1, "maximum": 9, "default": 3, "description": "How big.",
    });
    assert_eq!(properties["size"], size);
    assert_eq!(properties["ratio"]["description"], "A part of the whole.");
    assert_eq!(properties["colour"]["enum"], json!(["red", "blue"]));
    assert_eq!(properties["note"]["maxLength"], 5);
    let total = account("total");
    assert_eq!(total["description"], "Adds lines up.");
    let lines = &total["schema"]["properties"]["lines"];
    assert_eq!(lines["description"], "What was ordered.");
    assert_eq!(lines["items"]["required"], json!(["price", "due"]));
    assert_eq!(lines["items"]["properties"]["price"]["description"], "For one item.");
    assert_eq!(total["output_schema"]["required"], json!(["amount", "by_day", "colour"]));

    for (name, given, arrived) in [
        ("size", "2.0", "2"),
        ("ratio", "1", "1.0"),
        ("colour", r#""blue""#, "<Colour.BLUE: 'blue'>"),
        ("either", "4", "4"),
        ("either", r#"{"city":"Oslo"}"#, "{'city': 'Oslo'}"),
        (
            "either",
            r#"{"price":0.10,"due":"2030-01-02"}"#,
            "Line(price=Decimal('0.10'), due=datetime.date(2030, 1, 2), count=1)",
        ),
        ("pair", r#"[1,"a"]"#, "(1, 'a')"),
        ("tags", r#"["a","a"]"#, "frozenset({'a'})"),
        ("counts", r#"{"-1":2}"#, "{-1: 2.0}"),
        ("moment", r#""2030-01-02T03:04""#, "datetime.datetime(2030, 1, 2, 3, 4)"),
        ("data", r#""aGk=""#, "b'hi'"),
        (
            "tree",
            r#"{"name":"a","children":[{"name":"b"}]}"#,
            "Tree(name='a', children=[Tree(name='b', children=[])])",
        ),
        ("free", "[1.5,null]", "[1.5, None]"),
        ("either", "1e23", "100000000000000000000000"),
        ("point", "[1,2]", "Point(x=1, y=2)"),
        ("span", r#"{"start":"2030-01-02"}"#, "Span(year=2030)"),
    ] {
        assert_eq!(call(&built, "show", &format!(r#"{{"{name}":{given}}}"#)).json()[name], arrived);
    }

    let summed =
        call(&built, "total", r#"{"lines":[{"price":0.10,"due":"2030-01-02","count":3}]}"#);
    let sum = json!({ "amount": "0.30", "by_day": { "2030-01-02": 3 }, "colour": "blue" });
    assert_eq!(summed.json(), sum);
    let refused = call(&built, "total", r#"{"lines":[{"price":1,"due":"2030-13-02"}]}"#);
    assert_has(&refused.result.unwrap_err(), &["lines/0/due must be a date"]);
    let refused = call(&built, "show", r#"{"days":{"a":[1,"2030-13-02"]}}"#);
    assert_has(&refused.result.unwrap_err(), &["days/a/1 must be an integer, or a date"]);

    assert_eq!(account("draw")["whole_result"], true);
    let image = json!({ "type": "image", "data": "iVBORw==", "mimeType": "image/png" });
    let config = Config { cases: 24, rng_seed: RngSeed::Fixed(1), ..Config::default() };
    let comes_back = |caption: String| {
        let drawn = call(&built, "draw", &json!({ "caption": caption }).to_string()).json();
        assert_eq!(drawn, json!({ "content": [image, { "type": "text", "text": caption }] }));
        Ok(())
    };
    TestRunner::new(config).run(&any::<String>(), comes_back).unwrap();
}

#[test]
fn a_union_takes_the_first_branch_whose_bounds_hold() {
    let built = sample("unions.py");
    for (name, given, arrived) in [
        ("item", r#"{"id":"o-1"}"#, "Order("),
        ("item", r#"{"id":"o-1","kind":"other"}"#, "Other("),
        ("item", r#"{"id":"x-1"}"#, "Other("),
        // Python's own patterns would judge each of these the other way.
        ("item", r#"{"id":"o-1\n"}"#, "Other("),
        ("item", r#"{"id":"o-\u0661"}"#, "Other("),
        ("item", r#"{"id":"o-1 \u2028 "}"#, "Other("),
        ("item", r#"{"id":"o-1\ufeffa\ufeff"}"#, "Order("),
        ("box", r#"{"size":1,"inner":{"size":null}}"#, "Small(size=1, inner=Small("),
        ("box", r#"{"size":1,"inner":{"size":10}}"#, "Small(size=1, inner=Large("),
        ("price", "19.99", "Decimal('19.99')"),
        ("price", "19.995", "19.995"),
        ("price", "0", "0.0"),
        ("few", "[1]", "(1,)"),
        ("few", "[1,2]", "[1, 2]"),
        ("table", r#"{"7":1}"#, "{7: 1}"),
        ("table", r#"{"007":1}"#, "{'007': 1}"),
        ("name", r#""é""#, "'é'"),
    ] {
        let shown = call(&built, "show", &format!(r#"{{"{name}":{given}}}"#)).json();
        assert!(shown[name].as_str().unwrap().starts_with(arrived), "{given}: {}", shown[name]);
    }
    // The schema takes it for a date, since a format is not checked.
    let refused = call(&built, "show", r#"{"day":"never"}"#).result.unwrap_err();
    assert_has(&refused, &["day must be a date", "maxLength 3"]);
}

#[test]
fn the_interpreter_works_from_its_snapshot() {
    let built = sample("behaviour.py");
    let draw = |seed| call_with(function(&built, "draw"), "{}", seed, |_| Answer::Missing).json();
    let (first, second) = (draw(1), draw(2));
    let is_fresh = Vec::from_iter((0..8).map(|index| first[index] != second[index]));
    assert_eq!(is_fresh, [true, true, true, true, true, true, false, false]);
    assert_ne!(first[0], first[1]);

    let late = json!(["2025-03-03", "e980", "93fa967b", "xn--bcher-kva.example", 42, 1]);
    assert_eq!(call(&built, "late", "{}").json(), late);
    let noisy = call(&built, "noisy", "{}");
    assert_eq!((noisy.result.unwrap(), noisy.prints), ("quiet".into(), "one\ntwo\nthree\n".into()));
    assert!(noisy.fuel < 1_000_000, "{}", noisy.fuel);
    assert_eq!(call(&built, "together", "{}").json(), json!([10, 20, 30]));

    let source = include_str!("sources/behaviour.py");
    let line = source.lines().position(|line| line.ends_with("1 / by")).unwrap() + 1;
    let place = format!("File \"behaviour.py\", line {line}");
    for (name, arguments) in [("divide", r#"{"by":0}"#), ("group", "{}")] {
        let failed = call(&built, name, arguments).result.unwrap_err();
        assert_has(&failed, &[&place, "ZeroDivisionError"]);
    }
    assert_has(&call(&built, "recurse", "{}").result.unwrap_err(), &["RecursionError"]);
}

#[test]
fn the_sdk_asks_for_every_effect() {
    let fields = |fields: &[&str]| {
        let field = |text: &&str| {
            [&u32::try_from(text.len()).unwrap().to_le_bytes(), text.as_bytes()].concat()
        };
        Answer::Done(fields.iter().flat_map(field).collect())
    };
    let mut asked = Vec::new();
    let called = call_with(&sample("effects.py").functions[0], "{}", 1, |effect| {
        let payload = String::from_utf8_lossy(&effect.payload);
        asked.push((effect.op, format!("{} {} {payload}", effect.target, effect.key)));
        match (effect.op, effect.key.as_str()) {
            (Op::Get, _) => Answer::Missing,
            (Op::List, _) => Answer::Done(br#"["k"]"#.into()),
            (Op::Scan, "a") => fields(&["m", "a", "1", "b", ""]),
            (Op::Scan, _) => fields(&["", "m", "3"]),
            (Op::Fetch, _) => Answer::Done(br#"{"status":201,"headers":{},"body":"[7]"}"#.into()),
            (Op::Pay, _) => Answer::Failed(format!("{} is too much", effect.amount)),
            _ => Answer::Done(b"done".into()),
        }
    });
    let scanned = json!([["a", "1"], ["b", ""], ["m", "3"]]);
    let unpaid = "sink_pay: 5000000000 is too much";
    assert_eq!(called.json(), json!([null, ["k"], scanned, [201, [7]], "done", "done", unpaid]));
    let expected = [
        (Op::Put, "notes k é"),
        (Op::Delete, "notes k "),
        (Op::Overwrite, "notes k \u{fffd}"),
        (Op::Erase, "notes k "),
        (Op::Release, "notes k public"),
        (Op::Create, "case-1  "),
        (Op::Drop, "case-1  "),
        (Op::Spawn, r#"other  {"n":1}"#),
        (Op::Fetch, r#"api  {"method":"POST","path":"/v1?q=a%26b","headers":{},"body":{"n":2}}"#),
        (Op::Get, "notes missing "),
        (Op::List, "notes  "),
        (Op::Scan, "notes a z"),
        (Op::Scan, "notes m z"),
        (Op::Invoke, r#"other  {"n":3}"#),
        (Op::Publish, "feed  news"),
        (Op::Pay, "bank  rent"),
    ];
    assert_eq!(asked, expected.map(|(op, text)| (op, text.to_owned())));
    assert!(Op::ALL.iter().all(|op| asked.iter().any(|(seen, _)| seen == op)));
}

#[test]
fn the_default_limits_suit_the_largest_arguments() {
    let built = sample("work.py");
    let row = |id: usize| {
        let name = format!("name{:06}", id * 7919 % 1_000_000);
        (id, format!("{name}@example.com"), name, format!("{}.25", id % 1000))
    };
    let line = |id| {
        let (id, email, name, amount) = row(id);
        format!("{id},{name},{email},{amount}\n")
    };
    let object = |id| {
        let (id, email, name, amount) = row(id);
        json!({ "id": id, "name": name, "email": email, "amount": amount.parse::<f64>().unwrap() })
    };
    for (name, count, arguments) in [
        ("table", 43_000, json!({ "text": String::from_iter((0..43_000).map(line)) })),
        ("rows", 25_000, json!({ "rows": Value::from_iter((0..25_000).map(object)) })),
    ] {
        let arguments = arguments.to_string();
        assert!((PAYLOAD_BYTES * 9 / 10..PAYLOAD_BYTES).contains(&arguments.len()));
        let called = call(&built, name, &arguments);
        println!("{name}: {} fuel", called.fuel);
        assert!(called.fuel < function(&built, name).limits.fuel / 2, "{name}: {}", called.fuel);
        assert_eq!(called.json().as_array().unwrap().len(), count);
    }
}
