//! Links CPython's shared library into the system module, as a dynamic linker would, but once for all.
//!
//! The result's functions are the system's own imports, the system's functions, the library's, and one
//! that reads the standard library. Every global but the stack pointer becomes a constant.

use std::borrow::Cow;

use wasm_encoder::reencode::Reencode as _;
use wasm_encoder::{
    CodeSection, ConstExpr, DataCountSection, DataSection, ElementSection, Elements, EntityType,
    ExportKind, ExportSection, Function, FunctionSection, GlobalSection, GlobalType, ImportSection,
    MemorySection, MemoryType, Module, RefType, TableSection, TableType, TypeSection, ValType,
};
use wasmparser::Import;

use super::error::LinkError;
use super::parts::Parts;
use super::placed::{Placed, count};

/// All of the engine but the contents of its memory.
pub struct Linked {
    /// The memory before anything has run.
    pub memory: Vec<u8>,
    types: TypeSection,
    imports: ImportSection,
    functions: FunctionSection,
    code: CodeSection,
    /// The function in each slot of the table, from the first that is not null.
    table: Vec<u32>,
    stack_top: u32,
    entries: [u32; 2],
}

const ENTRIES: [&str; 2] = ["_start", "_prepare"];
const PAGE_BYTES: usize = 1 << 16;
/// The size of `python_data` in `system/start.c`.
const STATIC_BYTES: u32 = 3_200_000;
/// Memory is written in whole blocks, since every segment costs each call some time.
const BLOCK_BYTES: usize = 4096;

impl Linked {
    pub fn new(system: &[u8], python: &[u8]) -> Result<Self, LinkError> {
        let (system, python) = (Parts::of(system)?, Parts::of(python)?);
        if python.static_bytes > STATIC_BYTES {
            return Err(LinkError::NoRoom);
        }
        let is_outer = |import: &Import| !matches!(import.module, "python" | "linker");
        let mut imports = ImportSection::new();
        for (import, ty) in system.imported_functions.iter().filter(|(import, _)| is_outer(import))
        {
            imports.import(import.module, import.name, EntityType::Function(*ty));
        }
        let mut ours = Placed::new(&system, 0, imports.len());
        let mut theirs = Placed::new(&python, count(&system.types), ours.end());
        let read_library = theirs.end();

        let mut outer = 0..;
        for (import, _) in &system.imported_functions {
            ours.imported_functions.push(match import.module {
                "python" => theirs.function(import.name)?,
                "linker" => read_library,
                _ => outer.next().unwrap_or_default(),
            });
        }
        for (import, _) in &python.imported_functions {
            theirs.imported_functions.push(ours.function(import.name)?);
        }

        // The system module's first global is the stack pointer.
        ours.evaluate_globals()?;
        let stack_top =
            ours.globals[0].take().ok_or(LinkError::Unsupported("the stack pointer"))?;
        let mut table = ours.elements();
        let table_base = count(&table) + 1;
        table.extend(theirs.elements());
        theirs.resolve_globals(&ours, table_base, &mut table)?;

        let mut linked = Self {
            memory: vec![0; usize::try_from(system.pages).unwrap_or_default() * PAGE_BYTES],
            types: TypeSection::new(),
            imports,
            functions: FunctionSection::new(),
            code: CodeSection::new(),
            table,
            stack_top,
            entries: [ours.function(ENTRIES[0])?, ours.function(ENTRIES[1])?],
        };
        linked.add(ours)?;
        linked.add(theirs)?;
        linked.add_read_library();
        Ok(linked)
    }

    /// The engine, which starts with `memory`, and has the archive `library` as a passive segment.
    pub fn module(&self, memory: &[u8], library: &[u8]) -> Vec<u8> {
        let slots = self.table.len() as u64 + 1;
        let table = TableType {
            element_type: RefType::FUNCREF,
            table64: false,
            minimum: slots,
            maximum: Some(slots),
            shared: false,
        };
        let memory_type = MemoryType {
            minimum: (memory.len() / PAGE_BYTES) as u64,
            maximum: None,
            memory64: false,
            shared: false,
            page_size_log2: None,
        };
        let stack_pointer = GlobalType { val_type: ValType::I32, mutable: true, shared: false };
        let mut exports = ExportSection::new();
        exports.export("memory", ExportKind::Memory, 0);
        for (name, function) in ENTRIES.into_iter().zip(self.entries) {
            exports.export(name, ExportKind::Func, function);
        }
        let elements = Elements::Functions(Cow::Borrowed(&self.table));
        let data = data(memory, library);

        let mut module = Module::new();
        module.section(&self.types).section(&self.imports).section(&self.functions);
        module.section(TableSection::new().table(table));
        module.section(MemorySection::new().memory(memory_type));
        module.section(GlobalSection::new().global(stack_pointer, &constant(self.stack_top)));
        module.section(&exports).section(ElementSection::new().active(
            None,
            &constant(1),
            elements,
        ));
        module.section(&DataCountSection { count: data.len() }).section(&self.code).section(&data);
        module.finish()
    }

    fn add(&mut self, mut placed: Placed) -> Result<(), LinkError> {
        let parts = placed.parts;
        for ty in &parts.types {
            self.types.ty().func_type(&placed.func_type(ty.clone())?);
        }
        for (ty, body) in parts.functions.iter().zip(&parts.bodies) {
            self.functions.function(placed.first_type + ty);
            placed.parse_function_body(&mut self.code, body.clone())?;
        }
        for (offset, bytes) in &parts.data {
            let offset = placed.evaluate(offset)? as usize;
            let place = self.memory.get_mut(offset..offset + bytes.len());
            place.ok_or(LinkError::NoRoom)?.copy_from_slice(bytes);
        }
        Ok(())
    }

    /// `read_library(to, offset, length)`, which C cannot express.
    fn add_read_library(&mut self) {
        self.functions.function(self.types.len());
        self.types.ty().function([ValType::I32; 3], []);
        let mut function = Function::new([]);
        function.instructions().local_get(0).local_get(1).local_get(2).memory_init(0, 0).end();
        self.code.function(&function);
    }
}

/// The passive segment, and one for each run of blocks that are not all zero.
fn data(memory: &[u8], library: &[u8]) -> DataSection {
    let mut data = DataSection::new();
    data.passive(library.iter().copied());
    let used = Vec::from_iter(memory.chunks(BLOCK_BYTES).map(|block| block != [0; BLOCK_BYTES]));
    let mut start = 0;
    for run in used.chunk_by(bool::eq) {
        let end = start + run.len() * BLOCK_BYTES;
        if run[0] {
            data.active(0, &constant(count(&memory[..start])), memory[start..end].iter().copied());
        }
        start = end;
    }
    data
}

fn constant(value: u32) -> ConstExpr {
    ConstExpr::i32_const(value.cast_signed())
}
