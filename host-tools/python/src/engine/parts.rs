//! Reads a module into the parts that the linker needs.

use std::collections::BTreeMap;

use wasmparser::{
    ConstExpr, DataKind, Dylink0Subsection, ElementItems, ElementKind, ExternalKind, FuncType,
    FunctionBody, Import, KnownCustom, Name, Parser, Payload, TypeRef,
};

use super::error::LinkError;

#[derive(Default)]
pub struct Parts<'a> {
    pub types: Vec<FuncType>,
    /// Each with the index of its type.
    pub imported_functions: Vec<(Import<'a>, u32)>,
    pub imported_globals: Vec<Import<'a>>,
    /// The index of each defined function's type.
    pub functions: Vec<u32>,
    pub bodies: Vec<FunctionBody<'a>>,
    pub globals: Vec<ConstExpr<'a>>,
    /// The index of each function that is exported, or is in the section of names.
    pub named_functions: BTreeMap<&'a str, u32>,
    pub exported_globals: BTreeMap<&'a str, u32>,
    /// The functions of each segment.
    pub elements: Vec<Vec<u32>>,
    pub data: Vec<(ConstExpr<'a>, &'a [u8])>,
    /// The size of a program's memory, in pages.
    pub pages: u64,
    /// The size of a shared library's static data.
    pub static_bytes: u32,
}

impl<'a> Parts<'a> {
    pub fn of(module: &'a [u8]) -> Result<Self, LinkError> {
        let mut parts = Self::default();
        for payload in Parser::new(0).parse_all(module) {
            parts.add(payload?)?;
        }
        Ok(parts)
    }

    fn add(&mut self, payload: Payload<'a>) -> Result<(), LinkError> {
        match payload {
            Payload::TypeSection(types) => {
                self.types = types.into_iter_err_on_gc_types().collect::<Result<_, _>>()?;
            }
            Payload::ImportSection(imports) => {
                for import in imports.into_imports() {
                    let import = import?;
                    match import.ty {
                        TypeRef::Func(ty) => self.imported_functions.push((import, ty)),
                        TypeRef::Global(_) => self.imported_globals.push(import),
                        _ => {}
                    }
                }
            }
            Payload::FunctionSection(types) => {
                self.functions = types.into_iter().collect::<Result<_, _>>()?;
            }
            Payload::MemorySection(memories) => {
                for memory in memories {
                    self.pages = memory?.initial;
                }
            }
            Payload::GlobalSection(globals) => {
                for global in globals {
                    self.globals.push(global?.init_expr);
                }
            }
            Payload::ExportSection(exports) => {
                for export in exports {
                    let export = export?;
                    match export.kind {
                        ExternalKind::Func => {
                            self.named_functions.insert(export.name, export.index)
                        }
                        ExternalKind::Global => {
                            self.exported_globals.insert(export.name, export.index)
                        }
                        _ => None,
                    };
                }
            }
            Payload::ElementSection(segments) => {
                for segment in segments {
                    let segment = segment?;
                    let (ElementKind::Active { .. }, ElementItems::Functions(items)) =
                        (segment.kind, segment.items)
                    else {
                        return Err(LinkError::Unsupported("an element segment"));
                    };
                    self.elements.push(items.into_iter().collect::<Result<_, _>>()?);
                }
            }
            Payload::DataSection(segments) => {
                for segment in segments {
                    let segment = segment?;
                    let DataKind::Active { offset_expr, .. } = segment.kind else {
                        return Err(LinkError::Unsupported("a data segment"));
                    };
                    self.data.push((offset_expr, segment.data));
                }
            }
            Payload::CodeSectionEntry(body) => self.bodies.push(body),
            Payload::CustomSection(section) => self.add_custom(section.as_known())?,
            // The library's start function only zeroes its static data, which is zero already.
            _ => {}
        }
        Ok(())
    }

    fn add_custom(&mut self, section: KnownCustom<'a>) -> Result<(), LinkError> {
        match section {
            KnownCustom::Dylink0(subsections) => {
                for subsection in subsections {
                    if let Dylink0Subsection::MemInfo(needs) = subsection? {
                        self.static_bytes = needs.memory_size;
                    }
                }
            }
            KnownCustom::Name(subsections) => {
                for subsection in subsections {
                    let Name::Function(names) = subsection? else { continue };
                    for naming in names {
                        let naming = naming?;
                        if naming.index as usize >= self.imported_functions.len() {
                            self.named_functions.entry(naming.name).or_insert(naming.index);
                        }
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }
}
