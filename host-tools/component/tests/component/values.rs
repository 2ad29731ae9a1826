//! Arguments, results, schemas and descriptions.

use serde_json::{Value, json};
use wit_parser::PackageMetadata;

use crate::making::world;
use crate::relay::{THRIFTY_MEMORY, from_wat};
use crate::{assert_has, build, call, function, parse};

/// A component whose `echo` returns its argument, which is passed in memory.
fn echo(ty: &str, result: &str) -> anchorite_engine::Built {
    let wit = format!(
        "package a:b; world w {{ record row {{ id: u32, name: string, price: f64 }}
         export echo: func(value: {ty}, padding: option<list<u8, 16>>) -> {result}; }}"
    );
    let echo = r#"(func (export "echo") (param i32) (result i32) (local.get 0))"#;
    build(&from_wat(&wit, &format!("{THRIFTY_MEMORY} {echo}")))
}

#[test]
fn large_integers_are_strings_and_are_exact() {
    let built = echo("tuple<u64, s64>", "tuple<u64, s64>");
    let run = |pair: &str| call(&built, "echo", format!(r#"{{"value": {pair}}}"#));
    for same in [
        "[9007199254740991,-9007199254740991]",
        r#"["9007199254740992","-9007199254740992"]"#,
        r#"["18446744073709551615","-9223372036854775808"]"#,
    ] {
        assert_eq!(run(same).unwrap(), same);
    }
    assert_eq!(run(r#"[ 1e3 , "-7" ]"#).unwrap(), "[1000,-7]");
    assert_eq!(run("[2.0,-0]").unwrap(), "[2,0]");
    for beyond in [r#"["18446744073709551616",0]"#, r#"[0,"9223372036854775808"]"#] {
        assert_has(&run(beyond).unwrap_err(), "outside the range of its type");
    }
    for refused in ["[-1,0]", "[0.5,0]", r#"["-1",0]"#, r#"["",0]"#, "[9007199254740993,0]", "[1]"]
    {
        assert_has(&run(refused).unwrap_err(), "refused");
    }
}

#[test]
fn every_finite_float_is_read_and_written_exactly() {
    let mut random = fastrand::Rng::with_seed(53);
    let any = Vec::from_iter((0..400).map(|_| random.u64(..)));
    let usual = Vec::from_iter(
        (0..4000).map(|_| (random.f64() * 10_f64.powi(random.i32(-7..18))).to_bits()),
    );
    let edges =
        [0.0, -0.0, 0.1, 1e15, 1e16, 9007199254740994.0, 5e-324, f64::MAX].map(f64::to_bits);
    let bits =
        any.into_iter().chain(usual).chain(edges).filter(|it| f64::from_bits(*it).is_finite());
    let bits = Vec::from_iter(bits);
    let text = Vec::from_iter(bits.iter().map(|it| spelt(f64::from_bits(*it))));

    let written =
        call(&echo("list<u64>", "list<f64>"), "echo", json!({ "value": strings(&bits) })).unwrap();
    crate::check("{}", &written).unwrap();
    let read_back =
        written.trim_matches(['[', ']']).split(',').map(|it| it.parse::<f64>().unwrap().to_bits());
    assert_eq!(Vec::from_iter(read_back), bits);

    let read = call(
        &echo("list<f64>", "list<u64>"),
        "echo",
        format!(r#"{{"value":[{}]}}"#, text.join(",")),
    );
    assert_eq!(read.unwrap().replace('"', ""), json!(bits).to_string());
}

/// The gate takes a large number only with an exponent.
fn spelt(number: f64) -> String {
    if number.abs() < 9e15 { format!("{number:?}") } else { format!("{number:e}") }
}

fn strings(numbers: &[u64]) -> Vec<String> {
    numbers.iter().map(u64::to_string).collect()
}

#[test]
fn floats_that_json_or_the_type_cannot_hold_are_named() {
    let bits = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY].map(f64::to_bits);
    let written = call(&echo("list<u64>", "list<f64>"), "echo", json!({ "value": strings(&bits) }));
    assert_eq!(parse(written), json!(["NaN", "Infinity", "-Infinity"]));
    let narrow = echo("list<f32>", "list<f32>");
    assert_eq!(call(&narrow, "echo", r#"{"value":[0.1,1.5e-20]}"#).unwrap(), "[0.1,1.5e-20]");
    assert_has(
        &call(&narrow, "echo", r#"{"value":[1e39]}"#).unwrap_err(),
        "range of its type: 1e39",
    );
}

#[test]
fn an_err_fails_the_call_a_string_is_text_and_a_record_is_structured() {
    let text = echo("result<string, string>", "result<string, string>");
    let given = r#"{"value": {"ok": "a\"\u00e9\ud83d\ude00\/\n"}}"#;
    assert_eq!(call(&text, "echo", given).unwrap(), "a\"é😀/\n");
    let failure = call(&text, "echo", json!({ "value": { "err": "no such city" } })).unwrap_err();
    assert!(failure.ends_with(": no such city"), "{failure}");
    assert!(text.functions[0].account.output_schema.is_none());

    let record = echo("result<row, list<u16>>", "result<row, list<u16>>");
    let row = json!({ "id": 1, "name": "a", "price": 2.5 });
    assert_eq!(parse(call(&record, "echo", json!({ "value": { "ok": row } }))), row);
    assert_has(
        &call(&record, "echo", json!({ "value": { "err": [4, 2] } })).unwrap_err(),
        ": [4,2]",
    );
    assert_has(record.functions[0].account.output_schema.as_ref().unwrap().get(), "price");
}

#[test]
fn the_largest_arguments_fit_the_default_limits() {
    let row = |id| json!({ "id": id, "name": "Müller, \"Jo\"", "price": f64::from(id) + 0.25 });
    let rows = Value::from_iter((0..36_000).map(row));
    assert!(rows.to_string().len() > 1_900_000);
    assert_eq!(
        parse(call(&echo("list<row>", "list<row>"), "echo", json!({ "value": rows }))),
        rows
    );
}

#[test]
fn the_largest_list_of_measurements_takes_little_of_the_default_fuel() {
    let mut random = fastrand::Rng::with_seed(1);
    let numbers = Vec::from_iter((0..100_000).map(|_| (1.0 + random.f64()).to_string())).join(",");
    let mut built = echo("list<f64>", "list<f64>");
    built.functions[0].limits.fuel /= 10;
    let written = call(&built, "echo", format!(r#"{{"value":[{numbers}]}}"#)).unwrap();
    assert!(written.len().abs_diff(numbers.len()) < 100);
}

#[test]
fn descriptions_come_from_the_docs_and_a_shared_name_takes_its_interface() {
    let wit = "package shop:tools@1.0.0;
        interface orders {
            /// How soon.
            enum speed {
                /// By air.
                fast,
                slow,
            }
            record filter {
                /// In cents.
                least-total: u32,
                speed: option<speed>,
            }
            /// Counts orders.
            /// Cancelled ones too.
            count: func(filter: filter) -> u32;
        }
        world shop {
            export orders;
            /// Counts everything.
            export count: func() -> u32;
            export get-HTTP-status: func();
        }";
    let mut component = from_wat(
        wit,
        r#"(func (export "shop:tools/orders@1.0.0#count") (param i32 i32 i32) (result i32) (local.get 0))
           (func (export "count") (result i32) (i32.const 7))
           (func (export "get-HTTP-status"))"#,
    );
    let (resolve, id) = world(&[wit]);
    let data =
        PackageMetadata::extract(&resolve, resolve.worlds[id].package.unwrap()).encode().unwrap();
    let section = wasm_encoder::CustomSection {
        name: PackageMetadata::SECTION_NAME.into(),
        data: data.into(),
    };
    wasm_encoder::Section::append_to(&section, &mut component);

    let built = build(&component);
    let orders = &function(&built, "orders_count").account;
    assert_eq!(orders.description, "Counts orders.\nCancelled ones too.");
    let filter = &parse(Ok(orders.schema.get().into()))["properties"]["filter"];
    assert_eq!(filter["required"], json!(["least-total"]));
    assert_eq!(filter["properties"]["least-total"]["description"], "In cents.");
    assert_eq!(
        filter["properties"]["speed"]["anyOf"][0]["description"],
        "How soon.\nfast: By air."
    );
    assert_eq!(function(&built, "count").account.description, "Counts everything.");
    assert_eq!(
        call(&built, "orders_count", json!({ "filter": { "least-total": 5 } })).unwrap(),
        "5"
    );
    assert_eq!(call(&built, "count", "{}").unwrap(), "7");
    assert_eq!(call(&built, "get_http_status", "{}").unwrap(), "");
    assert_has(&call(&built, "count", json!({ "extra": 1 })).unwrap_err(), "refused");
}
