//! The most heap that one call of a module can take, and what it holds between steps.

use anchorite_wire::limits::PAYLOAD_BYTES;
use wasmparser::{ElementItems, Payload};

use crate::failure::LoadError;

/// Locals and operands of all active functions. It is allocated whole and never moves.
pub(crate) const VALUE_STACK_BYTES: usize = 1 << 20;
pub(crate) const CALL_DEPTH: usize = 8192;
pub(crate) const PAGE_BYTES: usize = 1 << 16;
pub(crate) const TABLES: usize = 4;
pub(crate) const TABLE_ELEMENTS: usize = 1 << 17;

/// The heap for one call of a module. The input, which the caller has already allocated, is not counted.
#[derive(Clone, Copy, Debug)]
pub struct Reservation {
    /// The most that a call holds between steps, with its output, one effect and one answer.
    pub held: usize,
    /// The most that it takes on top of that within a step, while a buffer that has grown is
    /// copied.
    pub passing: usize,
    /// The part of `held` that is counted whatever the call does.
    fixed: usize,
    memory: Extent,
}

/// What a module declares, as far as it decides the size of an instance.
#[derive(Clone, Default)]
pub(crate) struct InstanceSize {
    /// The size of the memory, in bytes.
    pub memory: Extent,
    pub memory_grows: bool,
    pub tables_grow: bool,
    /// The size of each table, in elements.
    tables: Vec<Extent>,
    /// Functions, globals, exports, segments and the like, which wasmi makes anew for each instance.
    entities: usize,
    /// Export names, element lists and constant expressions.
    entity_bytes: usize,
}

/// The size that a memory or table starts with, and the most that the module lets it grow to.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Extent {
    pub initial: usize,
    pub maximum: usize,
}

impl InstanceSize {
    /// Takes in one section, which has been validated.
    #[expect(
        clippy::arithmetic_side_effects,
        reason = "each term is a small multiple of a count or length within a validated module of at most 64 MiB"
    )]
    pub(crate) fn add(&mut self, section: &Payload) -> Result<(), LoadError> {
        let (count, bytes) = match section {
            Payload::MemorySection(memories) => {
                for memory in memories.clone() {
                    let memory = memory?;
                    self.memory = Extent::new(memory.initial, memory.maximum, PAGE_BYTES as u64);
                }
                (0, 0)
            }
            Payload::TableSection(tables) => {
                for table in tables.clone() {
                    let table = table?.ty;
                    self.tables.push(Extent::new(table.initial, table.maximum, 1));
                }
                if self.tables.len() > TABLES {
                    return Err(LoadError::TooMany { what: "tables", limit: TABLES });
                }
                if self.tables.iter().any(|table| table.initial > TABLE_ELEMENTS) {
                    let what = "elements in a table";
                    return Err(LoadError::TooMany { what, limit: TABLE_ELEMENTS });
                }
                (0, 0)
            }
            Payload::ElementSection(segments) => {
                let mut items = 0;
                for segment in segments.clone() {
                    items += match segment?.items {
                        ElementItems::Functions(list) => list.count(),
                        ElementItems::Expressions(_, list) => list.count(),
                    } as usize;
                }
                (segments.count(), items * 4 * ELEMENT_BYTES + segments.range().len() * 8)
            }
            // An import also has a host function behind it.
            Payload::ImportSection(imports) => (imports.count() * 3, 0),
            Payload::FunctionSection(functions) => (functions.count(), 0),
            Payload::GlobalSection(globals) => (globals.count(), globals.range().len() * 24),
            Payload::ExportSection(exports) => (exports.count(), exports.range().len() * 2),
            Payload::DataSection(segments) => {
                let mut expressions = 0;
                for segment in segments.clone() {
                    let segment = segment?;
                    expressions += segment.range.len() - segment.data.len();
                }
                (segments.count(), expressions * 24)
            }
            _ => (0, 0),
        };
        self.entities += count as usize;
        self.entity_bytes += bytes;
        Ok(())
    }

    /// The bound, for a memory that may grow to `memory_limit` bytes.
    #[expect(
        clippy::arithmetic_side_effects,
        reason = "a memory has at most 4 GiB, and `add` bounds the other terms, so no sum nears 64 bits"
    )]
    pub(crate) fn reservation(&self, memory_limit: usize, has_effects: bool) -> Reservation {
        let table_limit = if self.tables_grow { TABLE_ELEMENTS } else { 0 };
        let tables = self.tables.iter().map(|table| table.capacity(table_limit) * ELEMENT_BYTES);
        let instance = self.entities * ENTITY_BYTES + self.entity_bytes + tables.sum::<usize>();
        let fixed = instance + VALUE_STACK_BYTES + CALL_DEPTH * FRAME_BYTES + FIXED_BYTES;
        // The output, and with effects a request and its answer.
        let payloads = if has_effects { 3 } else { 1 } * PAYLOAD_BYTES;
        let memory = self.memory.capacity(memory_limit);
        // One buffer moves at a time. Half the output is more than any table or list of frames.
        let moved = if memory > self.memory.initial { memory / 2 } else { 0 };
        let passing = moved.max(PAYLOAD_BYTES / 2);
        Reservation { held: fixed + memory + payloads, passing, fixed, memory: self.memory }
    }
}

impl Reservation {
    /// An upper bound on what a call holds now, given the sizes of its memory and of its buffers.
    pub(crate) fn now(&self, memory: usize, buffers: usize) -> usize {
        self.fixed.saturating_add(self.memory.capacity(memory)).saturating_add(buffers)
    }
}

// Upper bounds on the sizes of wasmi's private types, which the reservation tests check.
const FRAME_BYTES: usize = 32;
const ELEMENT_BYTES: usize = 4;
const ENTITY_BYTES: usize = 256;
/// The store, standard error, the bindings, the random generator and a failure's text.
const FIXED_BYTES: usize = 64 << 10;

impl Extent {
    fn new(initial: u64, maximum: Option<u64>, unit: u64) -> Self {
        let size = |count: u64| usize::try_from(count.saturating_mul(unit)).unwrap_or(usize::MAX);
        Self { initial: size(initial), maximum: size(maximum.unwrap_or(u64::MAX)) }
    }

    /// The largest buffer on the way to `limit`. wasmi grows a `Vec`, which at least doubles.
    fn capacity(self, limit: usize) -> usize {
        let largest = self.maximum.min(limit);
        let doubled = self.initial.saturating_mul(2);
        if largest <= self.initial {
            self.initial
        } else if largest <= doubled {
            doubled
        } else {
            largest.saturating_mul(2)
        }
    }
}
