//! Values of random WIT types go through the conversions, and are compared with the layouts that
//! wit-parser computes.

use fastrand::Rng;
use serde_json::{Map, Value, json};
use wit_parser::{Int, Resolve, SizeAlign, Type, TypeDefKind, WorldItem};

use crate::making::world;
use crate::relay::{MEMORY, core_types, from_wat};
use crate::{build, call, parse};

const TYPES: usize = 200;
/// What lies between fields, which no conversion may read.
const PADDING: u8 = 0xa5;

/// For each type, `stored` returns a value that the test laid out, `echo` returns its argument,
/// which is passed in memory, and `flat` returns its core parameters.
#[test]
fn values_of_random_types_are_lifted_and_lowered_as_the_canonical_abi_says() {
    let mut random = Rng::with_seed(18);
    let mut wit = String::new();
    for n in 0..TYPES {
        let ty = random_type(&mut random, 3, &mut wit);
        wit += &format!(
            "export stored{n}: func() -> tuple<{ty}, u8>;
             export echo{n}: func(value: {ty}, end: u8, padding: option<padding>) -> tuple<{ty}, u8>;
             export flat{n}: func(value: {ty}) -> list<u64>;"
        );
    }
    let wit =
        format!("package a:b; world w {{ type padding = tuple<{}>; {wit} }}", "u8,".repeat(16));
    let (resolve, id) = world(&[&wit]);
    let mut sizes = SizeAlign::default();
    sizes.fill(&resolve, id).unwrap();
    let mut encoder = Encoder { resolve: &resolve, sizes, random, memory: vec![0; 256] };

    let mut module = MEMORY.to_owned();
    let mut cases = Vec::new();
    let flats = resolve.worlds[id].exports.values().filter_map(|item| match item {
        WorldItem::Function(function) if function.name.starts_with("flat") => Some(function),
        _ => None,
    });
    for flat in flats {
        let n = &flat.name["flat".len()..];
        let ty = flat.params[0].ty;
        let at = encoder.allocate(encoder.size(&ty) + 1);
        let (value, slots) = encoder.value(&ty, at);
        encoder.store(at + encoder.size(&ty), 1, 7);
        let [parameters, _] = core_types(&resolve, id, flat);
        let stores = parameters.iter().enumerate().map(|(slot, ty)| {
            format!("({ty}.store (i32.const {}) (local.get {slot}))", 8 + 8 * slot)
        });
        module += &format!(
            r#"(func (export "stored{n}") (result i32) (i32.const {at}))
               (func (export "echo{n}") (param i32) (result i32) (local.get 0))
               (func (export "flat{n}") (param {}) (result i32) {}
                   (i32.store (i32.const 0) (i32.const 8)) (i32.store (i32.const 4) (i32.const {})) (i32.const 0))"#,
            parameters.join(" "),
            String::from_iter(stores),
            parameters.len(),
        );
        cases.push((n, value, (slots.len() == parameters.len()).then_some(slots)));
    }
    let data = String::from_iter(encoder.memory.iter().map(|byte| format!("\\{byte:02x}")));
    let built = build(&from_wat(&wit, &format!(r#"{module} (data (i32.const 0) "{data}")"#)));

    assert!(cases.iter().filter(|(.., slots)| slots.is_some()).count() > TYPES / 2);
    for (n, value, slots) in cases {
        assert_eq!(parse(call(&built, &format!("stored{n}"), "{}")), json!([value, 7]), "{n}");
        let echoed = call(&built, &format!("echo{n}"), json!({ "value": value, "end": 9 }));
        assert_eq!(parse(echoed), json!([value, 9]), "{n}");
        let seen = parse(call(&built, &format!("flat{n}"), json!({ "value": value })));
        for (slot, expected) in slots.into_iter().flatten().enumerate() {
            assert!(
                expected.is_none_or(|bits| seen[slot] == integer(bits.into())),
                "{n}: {value} {seen}"
            );
        }
    }
}

/// Returns a type's spelling, and adds any definitions that it needs to `wit`.
fn random_type(random: &mut Rng, depth: u32, wit: &mut String) -> String {
    const SCALARS: [&str; 13] = [
        "bool", "u8", "s8", "u16", "s16", "u32", "s32", "u64", "s64", "f32", "f64", "char",
        "string",
    ];
    if depth == 0 || random.u8(..5) == 0 {
        return random.choice(SCALARS).unwrap().into();
    }
    let parts = Vec::from_iter((0..random.u8(2..5)).map(|_| random_type(random, depth - 1, wit)));
    let names = |count| String::from_iter((0..count).map(|n| format!("name-n{n},")));
    let members = parts.iter().enumerate();
    let (keyword, body) = match random.u8(..12) {
        0 => return format!("list<{}>", parts[0]),
        1 => return format!("option<{}>", parts[0]),
        2 => return format!("option<option<{}>>", parts[0]),
        3 => return format!("tuple<{}>", parts.join(",")),
        4 => return format!("result<{}, {}>", parts[0], parts[1]),
        5 => return format!("result<_, {}>", parts[0]),
        6 => return format!("list<{}, 2>", parts[0]),
        7 => return format!("map<string, {}>", parts[0]),
        8 => ("enum", names(random.choice([1, 3, 256, 257]).unwrap())),
        9 => ("flags", names(random.choice([1, 8, 9, 16, 17, 32]).unwrap())),
        10 => ("record", members.map(|(n, ty)| format!("field-n{n}: {ty},")).collect()),
        _ => (
            "variant",
            names(1) + &String::from_iter(members.map(|(n, ty)| format!("case{n}({ty}),"))),
        ),
    };
    let name = format!("t{}", wit.len());
    *wit += &format!("{keyword} {name} {{ {body} }}");
    name
}

fn integer(number: i128) -> Value {
    if number.abs() < 1 << 53 {
        json!(i64::try_from(number).unwrap())
    } else {
        json!(number.to_string())
    }
}

/// Lays out random values in what becomes the component's first page.
struct Encoder<'a> {
    resolve: &'a Resolve,
    sizes: SizeAlign,
    random: Rng,
    memory: Vec<u8>,
}

/// A value as JSON, and as core parameters, of which pointers are unknown.
type Encoded = (Value, Vec<Option<u64>>);

impl Encoder<'_> {
    fn size(&self, ty: &Type) -> usize {
        self.sizes.size(ty).size_wasm32()
    }

    fn allocate(&mut self, size: usize) -> usize {
        let at = self.memory.len().next_multiple_of(8);
        self.memory.resize(at + size, PADDING);
        at
    }

    fn store(&mut self, at: usize, size: usize, bits: u64) {
        self.memory[at..at + size].copy_from_slice(&bits.to_le_bytes()[..size]);
    }

    fn character(&mut self) -> char {
        let any = self.random.char(..);
        self.random
            .choice(['"', '\\', '\n', '\0', '\u{1f}', 'a', 'b', 'c', 'é', '€', '😀', any])
            .unwrap()
    }

    fn value(&mut self, ty: &Type, at: usize) -> Encoded {
        let size = self.size(ty);
        let bits = self.random.u64(..) >> self.random.choice([0, 0, 10, 11, 40]).unwrap();
        let spare = 64 - 8 * size.min(8);
        let (json, bits) = match ty {
            Type::Bool => (json!(bits % 2 == 1), bits % 2),
            Type::U8 | Type::U16 | Type::U32 | Type::U64 => {
                (integer((bits >> spare).into()), bits >> spare)
            }
            Type::S8 | Type::S16 | Type::S32 | Type::S64 => {
                let number = bits.cast_signed() >> spare;
                (integer(number.into()), number.cast_unsigned())
            }
            Type::F32 | Type::F64 => {
                let text = format!("{}.{}5", self.random.i16(-999..999), self.random.u8(..10));
                let narrow = text.parse::<f32>().unwrap().to_bits().into();
                let wide = text.parse::<f64>().unwrap().to_bits();
                (text.parse().unwrap(), if size == 4 { narrow } else { wide })
            }
            Type::Char => {
                let character = self.character();
                (json!(character), character.into())
            }
            Type::String => {
                let text = String::from_iter((0..self.random.u8(..20)).map(|_| self.character()));
                let start = self.allocate(0);
                self.memory.extend(text.bytes());
                return (json!(text), self.point(at, start, text.len()));
            }
            Type::Id(id) => return self.compound(&self.resolve.types[*id].kind, size, at),
            Type::ErrorContext => unreachable!(),
        };
        self.store(at, size, bits);
        (json, vec![Some(if size == 8 { bits } else { bits & 0xffff_ffff })])
    }

    fn point(&mut self, at: usize, start: usize, length: usize) -> Vec<Option<u64>> {
        self.store(at, 8, (length << 32 | start) as u64);
        vec![None, Some(length as u64)]
    }

    fn compound(&mut self, kind: &TypeDefKind, size: usize, at: usize) -> Encoded {
        match kind {
            TypeDefKind::List(item) => self.list(&[*item], at, |mut one| one[0].take()),
            TypeDefKind::Map(key, value) => self.list(&[*key, *value], at, |pair| pair),
            TypeDefKind::FixedLengthList(item, _) => self.tuple(&[*item; 2], at),
            TypeDefKind::Tuple(tuple) => self.tuple(&tuple.types, at),
            TypeDefKind::Record(record) => {
                let (mut values, slots) =
                    self.tuple(&Vec::from_iter(record.fields.iter().map(|it| it.ty)), at);
                let fields = record
                    .fields
                    .iter()
                    .enumerate()
                    .map(|(n, it)| (it.name.clone(), values[n].take()));
                (Map::from_iter(fields).into(), slots)
            }
            TypeDefKind::Flags(flags) => {
                let bits = self.random.u64(..1 << flags.flags.len());
                self.store(at, size, bits);
                let set = flags.flags.iter().enumerate().filter(|(n, _)| bits >> n & 1 == 1);
                (set.map(|(_, flag)| &*flag.name).collect(), vec![Some(bits)])
            }
            TypeDefKind::Enum(it) => {
                self.case(it.tag(), it.cases.iter().map(|it| (&*it.name, None)), at)
            }
            TypeDefKind::Variant(it) => {
                self.case(it.tag(), it.cases.iter().map(|it| (&*it.name, it.ty)), at)
            }
            TypeDefKind::Result(it) => self.case(Int::U8, [("ok", it.ok), ("err", it.err)], at),
            TypeDefKind::Option(inner) => {
                let (json, slots) =
                    self.case(Int::U8, [("none", None), ("some", Some(*inner))], at);
                let is_nested = matches!(inner, Type::Id(id) if matches!(self.resolve.types[*id].kind, TypeDefKind::Option(_)));
                (if is_nested && json.is_object() { json } else { json["some"].clone() }, slots)
            }
            _ => unreachable!(),
        }
    }

    fn list(&mut self, item: &[Type], at: usize, shape: fn(Value) -> Value) -> Encoded {
        let size = self.sizes.record(item).size.size_wasm32();
        let length = self.random.usize(..4);
        let start = self.allocate(length * size);
        let items = (0..length).map(|n| shape(self.tuple(item, start + n * size).0)).collect();
        (items, self.point(at, start, length))
    }

    fn tuple(&mut self, types: &[Type], at: usize) -> Encoded {
        let fields = self.sizes.field_offsets(types).into_iter();
        let (values, slots): (Vec<_>, Vec<_>) =
            fields.map(|(offset, ty)| self.value(ty, at + offset.size_wasm32())).unzip();
        (values.into(), slots.concat())
    }

    fn case<'n>(
        &mut self,
        tag: Int,
        cases: impl IntoIterator<Item = (&'n str, Option<Type>)>,
        at: usize,
    ) -> Encoded {
        let cases = Vec::from_iter(cases);
        let chosen = self.random.usize(..cases.len());
        self.store(at, if tag == Int::U8 { 1 } else { 2 }, chosen as u64);
        let offset = self.sizes.payload_offset(tag, cases.iter().map(|case| case.1.as_ref()));
        // A case is as wide as the widest, so each is encoded somewhere to be measured.
        let widths = cases.iter().filter_map(|case| case.1).map(|ty| {
            let end = self.memory.len();
            let scratch = self.allocate(self.size(&ty));
            let width = self.value(&ty, scratch).1.len();
            self.memory.truncate(end);
            width
        });
        let width = widths.max().unwrap_or(0);
        let (json, mut slots) = match cases[chosen] {
            (name, None) => (json!(name), Vec::new()),
            (name, Some(ty)) => {
                let (payload, slots) = self.value(&ty, at + offset.size_wasm32());
                (json!({ name: payload }), slots)
            }
        };
        slots.resize(width, Some(0));
        slots.insert(0, Some(chosen as u64));
        (json, slots)
    }
}
