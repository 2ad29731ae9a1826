//! Joins a component's core instances and the shim in one module.

use std::collections::BTreeSet;

use anchorite_wire::effect::Op;
use wasmparser::{FuncType, TypeRef};

use crate::error::{Error, at, missing};
use crate::glue::{self, StubCalls};
use crate::merge::{Exports, Merger, PAGE_BYTES};
use crate::module::Module;
use crate::plan::Plan;
use crate::rewrite::Half;
use crate::scope::CoreItem;
use crate::services::Import;
use crate::table::word;

/// The component's core functions that the shim calls, which it knows by their positions here.
#[derive(Default)]
pub(crate) struct Callees<'a>(Vec<CoreItem<'a>>);

impl<'a> Callees<'a> {
    pub(crate) fn number(&mut self, function: &CoreItem<'a>) -> u32 {
        word(self.0.iter().position(|known| known == function).unwrap_or_else(|| {
            self.0.push(function.clone());
            self.0.len() - 1
        }))
    }
}

/// Returns the engine. Of the effects, it imports only `needs`.
pub(crate) fn fuse<'a>(
    plan: &Plan<'a>,
    shim: &'a [u8],
    imports: &[Import],
    needs: &BTreeSet<Op>,
    callees: &Callees,
) -> Result<Vec<u8>, Error> {
    let modules = plan.instances.iter().map(|instance| Module::parse(instance.module));
    let modules = modules.collect::<Result<Vec<_>, _>>()?;
    let shim = Module::parse(shim)?;
    let component_pages = initial_pages(&modules)?;
    let pages = component_pages + initial_pages(std::slice::from_ref(&shim))?;
    let initial_bytes = component_pages * PAGE_BYTES;

    let mut merger = Merger::default();
    let (shim, invoke) = add_shim(&mut merger, &shim, initial_bytes, needs)?;
    let mut linker = Linker { merger, shim, imports, instances: Vec::new() };
    let size = linker.shim_function("memory_size")?;
    let grow = linker.shim_function("memory_grow")?;
    for (instance, module) in plan.instances.iter().zip(&modules) {
        let mut resolved = Vec::new();
        for import in &module.imports {
            let item =
                instance.arguments.get(import.module).ok_or_else(missing)?.get(import.name)?;
            resolved.push(linker.resolve(&item, function_type(module, import)?)?);
        }
        let half = Half::Component { initial_bytes, size, grow };
        linker.instances.push(linker.merger.add(module, &resolved, half)?);
    }

    let mut functions = Vec::new();
    for callee in &callees.0 {
        let function = linker.resolve(callee, None)?;
        functions.push((function, linker.merger.type_of(function)?.clone()));
    }
    let run = linker.shim_function("run")?;
    let prepare = linker.shim_function("prepare")?;
    let mut merger = linker.merger;
    merger.define(invoke, glue::invoke(&functions));
    let start = glue::function(|code| {
        for &function in merger.starts.iter().chain([&run]) {
            code.call(function);
        }
    });
    let start = merger.add_function(&FuncType::new([], []), start);
    merger.finish(pages, &[("_start", start), ("_prepare", prepare)])
}

/// The size of the one memory among `modules`.
fn initial_pages(modules: &[Module]) -> Result<u32, Error> {
    const MOST_PAGES: u32 = (1 << 30) / PAGE_BYTES;
    match Vec::from_iter(modules.iter().flat_map(|module| &module.memories))[..] {
        [] => Ok(0),
        [memory] if memory.memory64 || memory.shared || memory.page_size_log2.is_some() => {
            Err(Error::Unsupported("a 64-bit or shared memory, or a page size of its own"))
        }
        [memory] => u32::try_from(memory.initial)
            .ok()
            .filter(|pages| *pages <= MOST_PAGES)
            .ok_or(Error::Unsupported("more than 1 GiB of memory from its start")),
        _ => Err(Error::Composed),
    }
}

fn function_type<'m>(
    module: &'m Module,
    import: &wasmparser::Import,
) -> Result<Option<&'m FuncType>, Error> {
    match import.ty {
        TypeRef::Func(ty) => at(&module.types, ty).map(Some),
        _ => Ok(None),
    }
}

/// Returns the shim's exports, and its import `invoke`, which has no body yet.
fn add_shim<'a>(
    merger: &mut Merger,
    shim: &Module<'a>,
    initial_base: u32,
    needs: &BTreeSet<Op>,
) -> Result<(Exports<'a>, u32), Error> {
    let is_unneeded = |name| Op::ALL.iter().any(|op| op.import() == name && !needs.contains(op));
    let mut resolved = Vec::new();
    let mut internal = Vec::new();
    for (position, import) in shim.imports.iter().enumerate() {
        let ty = function_type(shim, import)?.ok_or_else(missing)?;
        if import.module == "linker" || is_unneeded(import.name) {
            internal.push((position, import, ty));
        } else {
            resolved.push(merger.import(import.module, import.name, ty));
        }
    }
    let base = merger.add_variable(initial_base.cast_signed());
    let mut invoke = None;
    for (position, import, ty) in internal {
        let function = merger.declare(ty);
        resolved.insert(position, function);
        if import.name == "invoke" {
            invoke = Some(function);
        }
        let body = glue::linker_function(import.name, base);
        merger.define(
            function,
            body.unwrap_or_else(|| glue::function(|code| _ = code.unreachable())),
        );
    }
    let exports = merger.add(shim, &resolved, Half::Shim { initial_base, base })?;
    Ok((exports, invoke.ok_or_else(|| Error::Shim("invoke".into()))?))
}

/// Finds, or makes, what the component's core modules import.
struct Linker<'a, 'i> {
    merger: Merger,
    shim: Exports<'a>,
    imports: &'i [Import<'i>],
    instances: Vec<Exports<'a>>,
}

impl Linker<'_, '_> {
    /// `ty` is the type under which a module imports the item, if it is a function.
    fn resolve(&mut self, item: &CoreItem, ty: Option<&FuncType>) -> Result<u32, Error> {
        let (ty, body) = match (item, ty) {
            (CoreItem::Export { instance, name }, _) => {
                let exports = at(&self.instances, word(*instance))?;
                return exports.get(name).copied().ok_or_else(missing);
            }
            (_, None) => return Err(Error::Unsupported("a built-in function as one of its own")),
            (CoreItem::Lowered(import), Some(ty)) => {
                let import = word(*import);
                let calls = StubCalls {
                    pass: self.shim_function("pass")?,
                    begin: self.shim_function("begin")?,
                    handler: self.shim_function(at(self.imports, import)?.service.handler)?,
                    finish: self.shim_function("finish")?,
                };
                (ty, glue::stub(ty, import, &calls))
            }
            (CoreItem::Identity, Some(ty)) => (ty, glue::function(|code| _ = code.local_get(0))),
            (CoreItem::Drop(Some(destructor)), _) => return self.resolve(destructor, ty),
            // The shim's resources last as long as the call.
            (CoreItem::Drop(None), Some(ty)) => (ty, glue::function(|_| {})),
        };
        Ok(self.merger.add_function(ty, body))
    }

    fn shim_function(&self, name: &str) -> Result<u32, Error> {
        self.shim.get(name).copied().ok_or_else(|| Error::Shim(name.into()))
    }
}
