//! Metered code takes the same path as the code that it was made from.
//!
//! The input chooses a valid function, made of nothing but control flow, which hashes the path that it
//! takes into its exit status. It runs in the sandbox, and unchanged in plain wasmi.

use anchorite_sandbox::{Failure, Program};
use anchorite_wire::fixed::hash;
use anchorite_wire::limits::Limits;
use wasmi::{Error, Linker, Module, Store};

use crate::{Target, wasm};

pub const TARGETS: &[Target] = &[Target { name: "metering", share: 5, run, seeds, syntax: "" }];

fn run(input: &[u8]) -> Option<()> {
    let module = module(input.get(..input.len().min(300))?);
    let engine = wasm::eager();
    let (mut store, mut linker) = (Store::new(&engine, ()), Linker::new(&engine));
    let exit = |status: i32| Err::<(), _>(Error::i32_exit(status));
    linker.func_wrap("wasi_snapshot_preview1", "proc_exit", exit).unwrap();
    let plain = linker.instantiate_and_start(&mut store, &Module::new(&engine, &module).unwrap());
    let start = plain.unwrap().get_typed_func::<(), ()>(&store, "_start").unwrap();
    let expected = start.call(&mut store, ()).unwrap_err().i32_exit_status().unwrap();
    match wasm::call(&Program::load(&module, Limits::default()).unwrap()) {
        Err(Failure::OutOfFuel { .. }) => return None,
        Err(Failure::Exit { status, .. }) => assert_eq!(status, expected),
        other => assert_eq!((other, expected), (Ok(Vec::new()), 0)),
    }
    Some(())
}

fn seeds() -> Vec<Vec<u8>> {
    (0..8).map(|seed| [0, 1].map(|half| hash(&[&[seed, half]]).0).concat()).collect()
}

/// Function 1 is `_start`, and exits with the result of function 2. Global 0 is the hash.
fn module(choices: &[u8]) -> Vec<u8> {
    let mut code = Code { choices, out: vec![0], labels: vec![1] };
    code.statements(1);
    code.out.push(END);
    let sized = |bytes: &[u8]| {
        let [low, high] = u16::try_from(bytes.len()).unwrap().to_le_bytes();
        [&[low | 0x80, (high << 1 | low >> 7) | 0x80, high >> 6], bytes].concat()
    };
    let start = [0, CALL, 2, GET, 0, XOR, CALL, 0, END];
    let sections: [(u8, &[u8]); 7] = [
        // The types of `proc_exit`, of blocks with 0, 1 and 2 results, and of one with a parameter.
        (1, b"\x05\x60\x01\x7f\0\x60\0\0\x60\0\x01\x7f\x60\0\x02\x7f\x7f\x60\x01\x7f\x01\x7f"),
        (2, b"\x01\x16wasi_snapshot_preview1\x09proc_exit\0\0"),
        (3, b"\x02\x01\x02"),
        (5, b"\x01\0\0"),
        // Global 1 counts down the turns of loops.
        (6, b"\x02\x7f\x01\x41\x01\x0b\x7f\x01\x41\x14\x0b"),
        (7, b"\x02\x06_start\0\x01\x06memory\x02\0"),
        (10, &[&[2][..], &sized(&start), &sized(&code.out)].concat()),
    ];
    let sections = sections.map(|(id, bytes)| [&[id][..], &sized(bytes)].concat());
    [b"\0asm\x01\0\0\0", &sections.concat()[..]].concat()
}

const BLOCK: u8 = 0x02;
const LOOP: u8 = 0x03;
const IF: u8 = 0x04;
const ELSE: u8 = 0x05;
const END: u8 = 0x0b;
const BR: u8 = 0x0c;
const BR_IF: u8 = 0x0d;
const BR_TABLE: u8 = 0x0e;
const CALL: u8 = 0x10;
const GET: u8 = 0x23;
const SET: u8 = 0x24;
const CONST: u8 = 0x41;
const EQZ: u8 = 0x45;
const SUB: u8 = 0x6b;
const MUL: u8 = 0x6c;
const REM: u8 = 0x70;
const XOR: u8 = 0x73;

struct Code<'a> {
    choices: &'a [u8],
    out: Vec<u8>,
    /// How many values a branch to each open block carries, outermost first.
    labels: Vec<u8>,
}

impl Code<'_> {
    fn choose(&mut self, among: usize) -> u8 {
        let choice = self.choices.split_off_first().map_or(0, |byte| usize::from(*byte) % among);
        choice.try_into().unwrap()
    }

    /// Leaves `results` values.
    fn statements(&mut self, results: u8) {
        loop {
            match self.choose(12) {
                0..=1 => break,
                2 => self.mix(0),
                // A value that is pending while a block runs.
                3 => {
                    self.values(1);
                    self.block();
                    self.mix(1);
                }
                4..=7 => self.block(),
                _ => self.branch(),
            }
        }
        self.values(results);
    }

    fn block(&mut self) {
        if self.labels.len() > 12 {
            return;
        }
        let opcode = [BLOCK, BLOCK, LOOP, IF][usize::from(self.choose(4))];
        let shapes = [(0x40, 0, 0), (0x40, 0, 0), (0x7f, 0, 1), (2, 0, 1), (3, 0, 2), (4, 1, 1)];
        let (kind, parameters, results) = shapes[usize::from(self.choose(shapes.len()))];
        self.values(parameters);
        if opcode == IF {
            self.condition();
        }
        self.out.extend([opcode, kind]);
        self.labels.push(if opcode == LOOP { parameters } else { results });
        if opcode == LOOP {
            self.out.extend([GET, 1, CONST, 1, SUB, SET, 1]);
            self.out.extend([GET, 1, EQZ, IF, 0x40, GET, 0, CALL, 0, END]);
        }
        self.mix(parameters);
        self.statements(results);
        if opcode == IF && (parameters != results || self.choose(2) == 0) {
            self.out.push(ELSE);
            self.mix(parameters);
            self.statements(results);
        }
        self.labels.pop();
        self.out.push(END);
        self.mix(results);
    }

    fn branch(&mut self) {
        let depth = self.choose(self.labels.len());
        let carried = self.labels[self.labels.len() - 1 - usize::from(depth)];
        self.values(carried);
        match self.choose(6) {
            0 => self.out.extend([BR, depth]),
            1 => {
                let alike = (0..).zip(self.labels.iter().rev()).filter(|(_, it)| **it == carried);
                let alike = Vec::from_iter(alike.map(|(depth, _)| depth));
                let [first, second] =
                    [(); 2].map(|()| alike[usize::from(self.choose(alike.len()))]);
                self.condition();
                self.out.extend([BR_TABLE, 2, first, second, depth]);
            }
            _ => {
                self.condition();
                self.out.extend([BR_IF, depth]);
                self.mix(carried);
            }
        }
    }

    /// Leaves 0, 1 or 2.
    fn condition(&mut self) {
        let among = 1 + self.choose(3);
        self.out.extend([GET, 0, CONST, among, REM]);
    }

    fn values(&mut self, count: u8) {
        for _ in 0..count {
            let place = self.place();
            self.out.extend([CONST, place]);
        }
    }

    /// Takes `count` values into the hash, with the place that has been reached.
    fn mix(&mut self, count: u8) {
        self.values(1);
        (0..=count).for_each(|_| self.out.extend([GET, 0, CONST, 31, MUL, XOR, SET, 0]));
    }

    fn place(&self) -> u8 {
        (self.out.len() % 61).try_into().unwrap()
    }
}
