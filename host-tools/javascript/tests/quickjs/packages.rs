//! Popular packages from npm, unchanged.

use anchorite_wire::effect::Answer;
use serde_json::{Value, json};

use crate::{Call, Folder, IMPORT, assert_has};

/// What a tool imports, an expression, and its value as JSON.
const USES: &[(&str, &str, &str)] = &[
    (
        "_, { chunk } from 'lodash'",
        "[chunk([1, 2, 3], 2), _.template('<%= a %>')({ a: 1 })]",
        r#"[[[1,2],[3]],"1"]"#,
    ),
    ("{ camelCase } from 'lodash-es'", "camelCase('a b')", r#""aB""#),
    (
        "{ addMonths, format } from 'date-fns'",
        "format(addMonths(new Date(2024, 0, 31), 1), 'do MMMM')",
        r#""29th February""#,
    ),
    (
        "dayjs from 'dayjs'; import utc from 'dayjs/plugin/utc'",
        "dayjs.extend(utc).utc('2024-02-29').add(1, 'year').format()",
        r#""2025-02-28T00:00:00Z""#,
    ),
    ("{ v4, validate } from 'uuid'", "validate(v4())", "true"),
    ("{ nanoid } from 'nanoid'", "nanoid().length", "21"),
    ("{ marked } from 'marked'", "marked('# a *b*')", r#""<h1>a <em>b</em></h1>\n""#),
    ("{ load } from 'js-yaml'", "load('a: [1, {b: c}]')", r#"{"a":[1,{"b":"c"}]}"#),
    (
        "Papa from 'papaparse'",
        r#"Papa.parse('a;b\n"1;";2', { header: true }).data"#,
        r#"[{"a":"1;","b":"2"}]"#,
    ),
    ("Decimal from 'decimal.js'", "new Decimal('0.1').plus('0.2')", r#""0.3""#),
    ("Handlebars from 'handlebars'", "Handlebars.compile('{{a}}')({ a: '<' })", r#""&lt;""#),
    ("Ajv from 'ajv'", "new Ajv().compile({ type: 'integer' })(1.5)", "false"),
    ("{ load } from 'cheerio'", "load('<p>a &amp; <b>b')('p').text()", r#""a & b""#),
    (
        "{ XMLParser } from 'fast-xml-parser'",
        "new XMLParser().parse('<a><b>1</b></a>')",
        r#"{"a":{"b":1}}"#,
    ),
    (
        "{ sha256 } from '@noble/hashes/sha2.js'",
        "sha256(new Uint8Array()).toHex().slice(0, 8)",
        r#""e3b0c442""#,
    ),
    ("ky from 'ky'", "await ky.post('https://api.test/v1', { json: [1] }).json()", "[1]"),
    ("axios from 'axios'", "(await axios.post('https://api.test/v1', [1])).data", "[1]"),
];

/// Each library's way to say that `n` is a number, and 2 unless it is given.
const SCHEMAS: &[(&str, &str)] = &[
    ("{ type } from 'arktype'", "type({ n: 'number = 2' })"),
    (
        "* as v from 'valibot'; import { toStandardJsonSchema } from '@valibot/to-json-schema'",
        "toStandardJsonSchema(v.object({ n: v.optional(v.number(), 2) }))",
    ),
];

#[test]
#[ignore = "slow"]
fn slow_popular_packages_work_or_are_refused_by_name() {
    let folder = Folder::with_packages("tests/packages");
    let build = |import: &str, members: &str| {
        let tool = format!("export default tool({{ description: 'a', {members} }});");
        let source = format!("{IMPORT}\nimport {import};\n{tool}");
        folder.try_build("main.ts", source).map(|mut built| built.functions.remove(0))
    };
    for (import, expression, value) in USES {
        let function = build(import, &format!("run: async () => [{expression}]")).unwrap();
        let call = Call::with(&function, &json!({}), 0, |effect| {
            let request: Value = serde_json::from_slice(&effect.payload).unwrap();
            let reply =
                json!({ "status": 200, "headers": request["headers"], "body": request["body"] });
            Answer::Done(reply.to_string().into())
        });
        // It stays loaded, although it reads the clock.
        assert!(!import.contains("lodash") || call.fuel < 5_000_000, "{}", call.fuel);
        assert_eq!(call.json()[0], serde_json::from_str::<Value>(value).unwrap(), "{import}");
    }
    for (import, schema) in SCHEMAS {
        let function = build(import, &format!("input: {schema}, run: ({{ n }}) => n")).unwrap();
        assert_has(function.account.schema.get(), &[r#""n":{"type":"number""#]);
        assert_eq!(Call::of(&function, &json!({})).json(), 2);
    }
    for (import, members, reason) in [
        ("a from 'express'", "run: a", "the package express needs modules of Node.js"),
        ("a from 'bcrypt'", "run: a", "the package bcrypt has native code"),
        ("{ z } from 'zod/v3'", "input: z.object({}), run() {}", "gives no JSON Schema"),
        ("{ z } from 'zod'", "input: z.object({ a: z.date() }), run() {}", "Date cannot be"),
    ] {
        assert_has(&build(import, members).err().unwrap(), &[reason]);
    }
}

/// mathjs seeds a generator from the clock, and takes seconds to load.
#[test]
#[ignore = "slow"]
fn slow_a_package_that_no_call_could_load_is_refused_until_it_may_load_once() {
    let folder = Folder::with_packages("tests/packages");
    let source = format!(
        "{IMPORT} import {{ evaluate }} from 'mathjs';
         export default tool({{ description: 'a', run: () => `${{evaluate('2 inch to cm')}}` }});"
    );
    let refusal = folder.try_build("main.ts", &source).err().unwrap();
    assert_has(&refusal, &["too slow: the package mathjs", r#"{"loadOnce": ["mathjs"]}"#]);
    folder.write("package.json", r#"{"anchorite": {"loadOnce": ["mathjs"]}}"#);
    let call = Call::of(&folder.build("main.ts", &source)[0], &json!({}));
    assert_eq!(call.result.unwrap(), "5.08 cm");
}
