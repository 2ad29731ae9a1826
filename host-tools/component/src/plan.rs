//! Follows a component's instantiation, to find its core instances and how they are wired.

use std::collections::BTreeMap;
use std::rc::Rc;

use wasmparser::{
    CanonicalFunction, Chunk, ComponentExternalKind as Kind, ComponentInstance, ComponentType,
    ComponentTypeRef, ExternalKind, Instance, Parser, Payload,
};

use crate::error::{Error, at, missing};
use crate::outline::FunctionPath;
use crate::scope::{ASYNC, CoreItem, Item, Items, Lifted, Namespace, Scope};

/// What instantiating a component would do.
#[derive(Default)]
pub(crate) struct Plan<'a> {
    /// In the order in which they start.
    pub instances: Vec<CoreInstance<'a>>,
    /// The component's imports that its core code can call.
    pub lowered: Vec<Lowered<'a>>,
    exports: Items<'a>,
    components_made: usize,
}

pub(crate) struct CoreInstance<'a> {
    pub module: &'a [u8],
    /// What satisfies its imports, by their module's name.
    pub arguments: BTreeMap<&'a str, Namespace<'a>>,
}

pub(crate) struct Lowered<'a> {
    pub path: FunctionPath<'a>,
    pub reallocator: Option<CoreItem<'a>>,
}

impl<'a> Plan<'a> {
    /// `wasm` has been validated.
    pub(crate) fn make(wasm: &'a [u8]) -> Result<Self, Error> {
        let mut plan = Self::default();
        plan.exports = plan.instantiate(wasm, None, None)?;
        Ok(plan)
    }

    /// The core function behind an export.
    pub(crate) fn lifted(&self, path: &FunctionPath) -> Result<&Lifted<'a>, Error> {
        let items = match path.interface.and_then(|name| self.exports.get(name)) {
            Some(Item::Instance(items)) => &**items,
            _ => &self.exports,
        };
        match items.get(path.function) {
            Some(Item::Lifted(lifted)) => Ok(lifted),
            _ => Err(Error::Unsupported("an export that is one of its own imports")),
        }
    }
}

/// Nested components can multiply each other's instances without end.
const MOST_INSTANCES: usize = 200;

impl<'a> Plan<'a> {
    /// Returns the component's exports. The outermost has no `arguments`.
    fn instantiate(
        &mut self,
        wasm: &'a [u8],
        outer: Option<Rc<Scope<'a>>>,
        arguments: Option<&Items<'a>>,
    ) -> Result<Items<'a>, Error> {
        self.components_made += 1;
        let mut scope = Scope::within(outer);
        let mut exports = Items::new();
        let mut parser = Parser::new(0);
        let mut rest = wasm;
        loop {
            if self.components_made.max(self.instances.len()) > MOST_INSTANCES {
                return Err(Error::Unsupported("more than 200 instances"));
            }
            let Chunk::Parsed { consumed, payload } = parser.parse(rest, true)? else {
                return Err(missing());
            };
            rest = rest.get(consumed..).unwrap_or_default();
            let mut nested = |range: std::ops::Range<u64>| {
                let length = usize::try_from(range.end - range.start).unwrap_or(usize::MAX);
                rest.split_off(..length).ok_or_else(missing)
            };
            match payload {
                Payload::ModuleSection { unchecked_range, .. } => {
                    scope.push(Kind::Module, Item::Module(nested(unchecked_range)?));
                }
                Payload::ComponentSection { unchecked_range, .. } => {
                    let item = Item::Component(nested(unchecked_range)?, Rc::new(scope.clone()));
                    scope.push(Kind::Component, item);
                }
                Payload::ComponentImportSection(section) => {
                    for import in section {
                        let import = import?;
                        let item = match arguments {
                            Some(given) => given.get(import.name.name).ok_or_else(missing)?.clone(),
                            None => imported(import.name.name, import.ty)?,
                        };
                        scope.push(import.ty.kind(), item);
                    }
                }
                Payload::ComponentExportSection(section) => {
                    for export in section {
                        let export = export?;
                        let item = scope.get(export.kind, export.index)?;
                        exports.insert(export.name.name, item.clone());
                        scope.push(export.kind, item);
                    }
                }
                Payload::End(_) => return Ok(exports),
                other => self.define(other, &mut scope)?,
            }
        }
    }

    fn define(&mut self, section: Payload<'a>, scope: &mut Scope<'a>) -> Result<(), Error> {
        match section {
            Payload::InstanceSection(section) => {
                section.into_iter().try_for_each(|it| self.core_instance(it?, scope))
            }
            Payload::ComponentInstanceSection(section) => {
                section.into_iter().try_for_each(|it| self.instance(it?, scope))
            }
            Payload::ComponentCanonicalSection(section) => {
                section.into_iter().try_for_each(|it| self.canonical(it?, scope))
            }
            Payload::ComponentAliasSection(section) => {
                section.into_iter().try_for_each(|it| scope.alias(it?))
            }
            Payload::ComponentTypeSection(section) => section.into_iter().try_for_each(|ty| {
                let destructor = match ty? {
                    ComponentType::Resource { dtor: Some(index), .. } => {
                        Some(Rc::new(scope.core(ExternalKind::Func, index)?))
                    }
                    _ => None,
                };
                scope.push(Kind::Type, Item::Type(destructor));
                Ok(())
            }),
            Payload::ComponentStartSection { .. } => Err(Error::Unsupported("a start function")),
            _ => Ok(()),
        }
    }

    fn core_instance(&mut self, given: Instance<'a>, scope: &mut Scope<'a>) -> Result<(), Error> {
        let namespace = match given {
            Instance::Instantiate { module_index, args } => {
                let Item::Module(module) = scope.get(Kind::Module, module_index)? else {
                    return Err(missing());
                };
                let mut arguments = BTreeMap::new();
                for argument in args {
                    let namespace = at(&scope.core_instances, argument.index)?;
                    arguments.insert(argument.name, namespace.clone());
                }
                self.instances.push(CoreInstance { module, arguments });
                Namespace::Instance(self.instances.len() - 1)
            }
            Instance::FromExports(exports) => {
                let items = exports.iter().map(|it| Ok((it.name, scope.core(it.kind, it.index)?)));
                Namespace::Items(Rc::new(items.collect::<Result<_, Error>>()?))
            }
        };
        scope.core_instances.push(namespace);
        Ok(())
    }

    fn instance(
        &mut self,
        given: ComponentInstance<'a>,
        scope: &mut Scope<'a>,
    ) -> Result<(), Error> {
        let items = match given {
            ComponentInstance::Instantiate { component_index, args } => {
                let Item::Component(wasm, outer) = scope.get(Kind::Component, component_index)?
                else {
                    return Err(missing());
                };
                let arguments = args.iter().map(|it| Ok((it.name, scope.get(it.kind, it.index)?)));
                let arguments = arguments.collect::<Result<Items, Error>>()?;
                self.instantiate(wasm, Some(outer), Some(&arguments))?
            }
            ComponentInstance::FromExports(exports) => {
                let items =
                    exports.iter().map(|it| Ok((it.name.name, scope.get(it.kind, it.index)?)));
                items.collect::<Result<Items, Error>>()?
            }
        };
        scope.push(Kind::Instance, Item::Instance(Rc::new(items)));
        Ok(())
    }

    fn canonical(&mut self, given: CanonicalFunction, scope: &mut Scope<'a>) -> Result<(), Error> {
        let core = match given {
            CanonicalFunction::Lift { core_func_index, options, .. } => {
                let function = scope.core(ExternalKind::Func, core_func_index)?;
                let lifted = Lifted { function, reallocator: scope.reallocator(&options)? };
                scope.push(Kind::Func, Item::Lifted(Rc::new(lifted)));
                return Ok(());
            }
            CanonicalFunction::Lower { func_index, options } => {
                let Item::Imported(path) = scope.get(Kind::Func, func_index)? else {
                    return Err(Error::Composed);
                };
                self.lowered.push(Lowered { path, reallocator: scope.reallocator(&options)? });
                CoreItem::Lowered(self.lowered.len() - 1)
            }
            CanonicalFunction::ResourceNew { .. } | CanonicalFunction::ResourceRep { .. } => {
                CoreItem::Identity
            }
            CanonicalFunction::ResourceDrop { resource } => {
                match scope.get(Kind::Type, resource)? {
                    Item::Type(destructor) => CoreItem::Drop(destructor),
                    _ => return Err(missing()),
                }
            }
            _ => return Err(Error::Unsupported(ASYNC)),
        };
        scope.push_core(ExternalKind::Func, core);
        Ok(())
    }
}

fn imported(name: &str, ty: ComponentTypeRef) -> Result<Item<'_>, Error> {
    match ty {
        ComponentTypeRef::Instance(_) => Ok(Item::ImportedInstance(name)),
        ComponentTypeRef::Func(_) => {
            Ok(Item::Imported(FunctionPath { interface: None, function: name }))
        }
        ComponentTypeRef::Type(_) => Ok(Item::Type(None)),
        _ => Err(Error::Unserved(vec![name.escape_debug().to_string()])),
    }
}
