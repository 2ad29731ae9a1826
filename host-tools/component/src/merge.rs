//! Merges instances of core modules into one module with one memory.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use wasm_encoder::reencode::{Reencode, RoundtripReencoder};
use wasm_encoder::{
    CodeSection, ConstExpr, DataCountSection, DataSection, ElementSection, Elements, EntityType,
    ExportKind, ExportSection, Function, FunctionSection, GlobalSection, GlobalType, ImportSection,
    MemorySection, MemoryType, TableSection, TypeSection, ValType,
};
use wasmparser::{DataKind, FuncType, TypeRef};

use crate::error::{Error, at};
use crate::module::Module;
use crate::rewrite::{Constant, Half, Rewriter};
use crate::table::word;

pub(crate) const PAGE_BYTES: u32 = 1 << 16;

/// An instance's exports, as indices in the merged module.
pub(crate) type Exports<'a> = BTreeMap<&'a str, u32>;

#[derive(Default)]
pub(crate) struct Merger {
    types: Vec<FuncType>,
    type_indices: HashMap<FuncType, u32>,
    imports: ImportSection,
    /// The type of every function, with the imported ones first.
    function_types: Vec<u32>,
    bodies: BTreeMap<u32, Function>,
    tables: TableSection,
    globals: GlobalSection,
    /// What each global starts as.
    constants: Vec<Constant>,
    elements: ElementSection,
    /// The functions that code takes references to, which a module must declare.
    referenced: BTreeSet<u32>,
    passive_data: Vec<Vec<u8>>,
    /// What the active data segments leave in memory.
    image: Vec<u8>,
    /// The instances' start functions, in order.
    pub starts: Vec<u32>,
}

impl Merger {
    /// Every import must come before the first [`Self::declare`].
    pub(crate) fn import(&mut self, module: &str, name: &str, ty: &FuncType) -> u32 {
        let type_index = self.type_index(ty);
        self.imports.import(module, name, EntityType::Function(type_index));
        self.declare(ty)
    }

    /// Gives an index to a function that [`Self::define`] will give a body.
    pub(crate) fn declare(&mut self, ty: &FuncType) -> u32 {
        let type_index = self.type_index(ty);
        self.function_types.push(type_index);
        word(self.function_types.len() - 1)
    }

    pub(crate) fn define(&mut self, function: u32, body: Function) {
        self.bodies.insert(function, body);
    }

    pub(crate) fn add_function(&mut self, ty: &FuncType, body: Function) -> u32 {
        let function = self.declare(ty);
        self.define(function, body);
        function
    }

    pub(crate) fn type_of(&self, function: u32) -> Result<&FuncType, Error> {
        at(&self.types, *at(&self.function_types, function)?)
    }

    pub(crate) fn add_variable(&mut self, initial: i32) -> u32 {
        let ty = GlobalType { val_type: ValType::I32, mutable: true, shared: false };
        self.globals.global(ty, &ConstExpr::i32_const(initial));
        self.constants.push(Constant::default());
        self.globals.len() - 1
    }

    /// Adds an instance of `module`. `imports` has an index for each of its imports.
    pub(crate) fn add<'a>(
        &mut self,
        module: &Module<'a>,
        imports: &[u32],
        half: Half,
    ) -> Result<Exports<'a>, Error> {
        let mut rewriter = Rewriter::new(half, self.elements.len());
        rewriter.types.extend(module.types.iter().map(|ty| self.type_index(ty)));
        for (import, &index) in module.imports.iter().zip(imports) {
            match import.ty {
                TypeRef::Func(_) | TypeRef::FuncExact(_) => rewriter.functions.push(index),
                TypeRef::Table(_) => rewriter.tables.push(index),
                TypeRef::Global(_) => {
                    rewriter.globals.push((index, at(&self.constants, index)?.clone()));
                }
                TypeRef::Memory(_) | TypeRef::Tag(_) => {}
            }
        }
        let first_function = word(self.function_types.len());
        for &ty in &module.functions {
            rewriter.functions.push(self.declare(at(&module.types, ty)?));
        }
        for table in &module.tables {
            rewriter.tables.push(self.tables.len());
            rewriter.parse_table(&mut self.tables, table.clone())?;
        }
        for global in &module.globals {
            let initial = rewriter.evaluate(&global.init_expr)?;
            let index = self.globals.len();
            self.globals.global(rewriter.global_type(global.ty)?, &initial.expression());
            let constant = if global.ty.mutable { Constant::default() } else { initial };
            self.constants.push(constant.clone());
            rewriter.globals.push((index, constant));
        }
        for element in &module.elements {
            rewriter.parse_element(&mut self.elements, element.clone())?;
        }
        self.add_data(module, &mut rewriter)?;
        for ((function, body), &ty) in (first_function..).zip(&module.bodies).zip(&module.functions)
        {
            let parameters = word(at(&module.types, ty)?.params().len());
            self.define(function, rewriter.body(body, parameters)?);
        }
        if let Some(start) = module.start {
            self.starts.push(rewriter.function_index(start)?);
        }
        let mut exports = Exports::new();
        for export in &module.exports {
            exports.insert(export.name, rewriter.external_index(export.kind, export.index)?);
        }
        self.referenced.append(&mut rewriter.referenced);
        Ok(exports)
    }

    /// Writes the module, with a memory of `pages` pages.
    pub(crate) fn finish(mut self, pages: u32, exported: &[(&str, u32)]) -> Result<Vec<u8>, Error> {
        let mut types = TypeSection::new();
        for ty in &self.types {
            let ty = RoundtripReencoder.func_type(ty.clone()).map_err(Error::invalid)?;
            types.ty().func_type(&ty);
        }
        let mut functions = FunctionSection::new();
        let mut code = CodeSection::new();
        for (&function, body) in &self.bodies {
            functions.function(*at(&self.function_types, function)?);
            code.function(body);
        }
        let mut memories = MemorySection::new();
        memories.memory(MemoryType {
            minimum: pages.into(),
            maximum: None,
            memory64: false,
            shared: false,
            page_size_log2: None,
        });
        let mut exports = ExportSection::new();
        exports.export("memory", ExportKind::Memory, 0);
        for &(name, function) in exported {
            exports.export(name, ExportKind::Func, function);
        }
        let referenced = Vec::from_iter(self.referenced.iter().copied());
        self.elements.declared(Elements::Functions(referenced.into()));
        let data = self.data_section();

        let mut module = wasm_encoder::Module::new();
        module.section(&types).section(&self.imports).section(&functions).section(&self.tables);
        module.section(&memories).section(&self.globals).section(&exports).section(&self.elements);
        module.section(&DataCountSection { count: data.len() }).section(&code).section(&data);
        Ok(module.finish())
    }

    fn type_index(&mut self, ty: &FuncType) -> u32 {
        *self.type_indices.entry(ty.clone()).or_insert_with(|| {
            self.types.push(ty.clone());
            word(self.types.len() - 1)
        })
    }

    fn add_data(&mut self, module: &Module, rewriter: &mut Rewriter) -> Result<(), Error> {
        for segment in &module.data {
            let DataKind::Active { offset_expr, .. } = &segment.kind else {
                self.passive_data.push(segment.data.into());
                rewriter.data.push(word(self.passive_data.len()));
                continue;
            };
            // An active segment is empty once it has been applied, as the first passive one is.
            rewriter.data.push(0);
            let room = rewriter.half.initial_bytes();
            let offset = rewriter.evaluate(offset_expr)?.number.unwrap_or(-1).cast_unsigned();
            let start = room.start + offset as usize;
            let end = start + segment.data.len();
            if end > room.end {
                return Err(Error::invalid("a data segment lies outside its memory"));
            }
            if self.image.len() < end {
                self.image.extend_from_slice(&vec![0; end - self.image.len()]);
            }
            self.image[start..end].copy_from_slice(segment.data);
        }
        Ok(())
    }

    /// A snapshot comes as many thousand small segments, and each would cost time in every call.
    fn data_section(&self) -> DataSection {
        const BLOCK_BYTES: usize = 4096;
        let mut section = DataSection::new();
        section.passive([]);
        for segment in &self.passive_data {
            section.passive(segment.iter().copied());
        }
        let blocks = self.image.chunks(BLOCK_BYTES);
        let is_blank = Vec::from_iter(blocks.map(|block| [0; BLOCK_BYTES].starts_with(block)));
        let mut start = 0;
        for run in is_blank.chunk_by(bool::eq) {
            let end = self.image.len().min(start + run.len() * BLOCK_BYTES);
            if run.contains(&false) {
                let offset = ConstExpr::i32_const(word(start).cast_signed());
                section.active(0, &offset, self.image[start..end].iter().copied());
            }
            start = end;
        }
        section
    }
}
