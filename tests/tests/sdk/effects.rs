//! Runs each language's tools in the guest's sandbox, to see exactly what they read and ask for.

use anchorite_sandbox::{Environment, Program, Step};
use anchorite_wire::effect::{Answer, Effect, Op};
use anchorite_wire::fields;
use anchorite_wire::manifest::Manifest;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

const VALUE: &str = "é \"a\\b\"\0\n😀";
const BINDINGS: [(&str, &str); 2] = [("customer", "007"), ("note_2", "é = \"😀\"")];

struct Tool {
    program: Program,
    fuel: u64,
}

/// Any spelling of the arguments is read alike, and large ones fit the limits that `tool add` wrote.
pub fn check_template(language: &str, program: Program, manifest: &Manifest) {
    let schema: Value = serde_json::from_str(&manifest.schema).unwrap();
    assert_eq!(manifest.description, "Greets someone by name.");
    assert_eq!(
        schema["properties"]["name"],
        json!({ "type": "string", "description": "Who to greet." })
    );
    assert_eq!(schema["required"], json!(["name"]));

    let tool = Tool { program, fuel: manifest.limits.fuel };
    let greeting = |input: &str| {
        let printed = tool.call(input, 0, Answer::Missing).0;
        let printed = printed.unwrap_or_else(|failure| panic!("{language}: {failure}"));
        serde_json::from_str::<Value>(&printed).unwrap()["greeting"].take()
    };
    let escaped = |text: &str| {
        format!("\"{}\"", String::from_iter(text.encode_utf16().map(|it| format!("\\u{it:04X}"))))
    };
    let config = Config {
        cases: 24,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    let text = r#"(?s)(.|["\\/{}:,\x00\x08\x0c\r\n\t]){1,24}"#;
    proptest!(config, |(name in text, word in text)| {
        let expected = json!(format!("{word}, {name}!"));
        let [a, b, c, d] = ["word", &word, "name", &name].map(escaped);
        for input in [
            json!({ "name": name, "word": word }).to_string().replace('/', "\\/"),
            format!(" {{\r\n\t{a} : {b} ,\n{c}\t:{d} }}\n"),
        ] {
            prop_assert_eq!(&greeting(&input), &expected, "{}: {}", language, input);
        }
    });

    let name = "x".repeat(2_000_000);
    let greeted = greeting(&json!({ "name": name }).to_string());
    assert!(greeted == format!("Hello, {name}!"), "{language}");
}

/// Every operation reaches the gate as it was meant, and so does every kind of answer the tool.
pub fn check_probe(language: &str, program: Program, manifest: &Manifest) {
    assert_eq!(manifest.description, "Asks for one effect.");
    let tool = Tool { program, fuel: manifest.limits.fuel };
    assert_eq!(tool.program.operations().len(), Op::ALL.len());
    let arguments = |op: Value| {
        json!({ "op": op, "target": "t", "key": "/k", "value": VALUE, "amount": 4_000_000_000_u32 })
            .to_string()
    };
    for op in Op::ALL {
        let (answer, printed) = match op {
            Op::Get | Op::Invoke | Op::Publish | Op::Pay => (VALUE.into(), VALUE.into()),
            Op::List => (json!(["a", VALUE]).to_string().into(), format!("a {VALUE}")),
            Op::Scan => {
                let objects = [("a", &b""[..]), ("b", VALUE.as_bytes())];
                (fields::page(objects.into_iter()).0, format!("a=;b={VALUE};"))
            }
            Op::Fetch => (
                json!({ "status": 404, "headers": { "a": "}", "etag": "\"7\"" }, "body": VALUE })
                    .to_string()
                    .into(),
                format!("404 \"7\" {VALUE}"),
            ),
            _ => (Vec::new(), "done".into()),
        };
        let call = |answer| tool.call(&arguments(json!(op)), 0, answer);
        let (result, effects) = call(Answer::Done(answer));
        assert_eq!(result, Ok(printed), "{language}: {op:?}");
        assert_eq!(
            Vec::from_iter(effects.into_iter().map(canonical)),
            [expected(op)],
            "{language}"
        );
        let failed = call(Answer::Failed("it is füll".into())).0.unwrap_err();
        // An exception also has a type before its message, and its places after it.
        let reason = if language == "typescript" { "" } else { "status 1" };
        let first_line = failed.lines().next().unwrap();
        assert!(first_line.ends_with(&format!("{reason}: it is füll")), "{language}: {failed}");
        match call(Answer::Missing).0 {
            Ok(printed) => assert_eq!((op, &*printed), (Op::Get, "missing")),
            Err(failed) => assert!(failed.contains("no such object"), "{language}: {failed}"),
        }
    }

    let world = |seed| tool.call(&arguments(json!("world")), seed, Answer::Missing).0.unwrap();
    assert!(world(1).starts_with("1700000000 ") && world(1) != world(2), "{}", world(1));
    for (name, value) in BINDINGS.into_iter().chain([("note", "missing")]) {
        let asked = arguments(json!("binding")).replace("/k", name);
        assert_eq!(tool.call(&asked, 0, Answer::Missing).0, Ok(value.into()), "{language}");
    }
    let panicked = tool.call(&arguments(json!("other")), 0, Answer::Missing).0.unwrap_err();
    assert!(panicked.contains("no such op"), "{language}: {panicked}");

    // JSON Schema counts this as an integer. It is read rightly or refused, and never misread.
    let spelt = arguments(json!("pay")).replace("4000000000", "0.25e3");
    for effect in tool.call(&spelt, 0, Answer::Missing).1 {
        assert_eq!(effect.amount, 250, "{language}");
    }
    if language == "go" {
        check_shapes(&serde_json::from_str(&manifest.schema).unwrap());
    }
}

fn check_shapes(schema: &Value) {
    assert_eq!(schema["required"], json!(["key", "op", "target", "value"]));
    assert_eq!(
        schema["properties"]["shapes"]["anyOf"][0]["properties"],
        json!({
            "Flag": { "type": "boolean" },
            "small": { "type": "integer", "minimum": 0, "maximum": 9 },
            "quoted": { "type": "string" },
            "pair": { "type": "array", "items": { "type": "number" }, "minItems": 2, "maxItems": 2 },
            "bytes": { "type": "string", "contentEncoding": "base64" },
            "counts": { "type": "object", "additionalProperties": { "type": "integer" } },
            "when": { "type": "string", "format": "date-time" },
            "raw": {},
            "more": { "type": "array", "items": {} },
        })
    );
}

fn expected(op: Op) -> Effect {
    let payload = match op {
        Op::Put | Op::Overwrite | Op::Release | Op::Publish | Op::Pay => VALUE.into(),
        Op::Scan => "~".into(),
        Op::Invoke | Op::Spawn => json!({ "text": VALUE }).to_string(),
        Op::Fetch => {
            let headers = json!({ "accept": "text/plain" });
            json!({ "method": "POST", "path": "/k", "headers": headers, "body": VALUE }).to_string()
        }
        _ => String::new(),
    };
    canonical(Effect {
        key: if op.import().starts_with("store_") { "/k" } else { "" }.into(),
        payload: payload.into(),
        amount: if op == Op::Pay { 4_000_000_000 } else { 0 },
        ..Effect::new(op, "t")
    })
}

fn canonical(mut effect: Effect) -> Effect {
    if let Ok(json) = serde_json::from_slice::<Value>(&effect.payload) {
        effect.payload = serde_json_canonicalizer::to_vec(&json).unwrap();
    }
    effect
}

impl Tool {
    fn call(&self, input: &str, seed: u8, answer: Answer) -> (Result<String, String>, Vec<Effect>) {
        let world = Environment { unix_millis: 1_700_000_000_000, seed: [seed; 32] };
        let (mut run, mut effects) = (self.program.start(input.into(), world, self.fuel), vec![]);
        run.bind(&BINDINGS.map(|(name, value)| (name.into(), value.into())).into());
        loop {
            match run.step() {
                Step::Yield => {}
                Step::Effect(effect) => {
                    effects.push(effect);
                    run.answer(answer.clone());
                }
                Step::Done(result) => {
                    let text = result.map(|output| String::from_utf8(output).unwrap());
                    return (text.map_err(|failure| failure.to_string()), effects);
                }
            }
        }
    }
}
