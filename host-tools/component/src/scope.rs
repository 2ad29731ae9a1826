//! A component's index spaces, and what they hold.

use std::collections::BTreeMap;
use std::rc::Rc;

use wasmparser::{
    CanonicalOption, ComponentAlias, ComponentExternalKind as Kind, ComponentOuterAliasKind,
    ExternalKind,
};

use crate::error::{Error, at, missing};
use crate::outline::FunctionPath;

pub(crate) type Items<'a> = BTreeMap<&'a str, Item<'a>>;

/// An entry in one of a component's index spaces.
#[derive(Clone)]
pub(crate) enum Item<'a> {
    Module(&'a [u8]),
    /// With the scope in which it was defined.
    Component(&'a [u8], Rc<Scope<'a>>),
    Instance(Rc<Items<'a>>),
    ImportedInstance(&'a str),
    Lifted(Rc<Lifted<'a>>),
    Imported(FunctionPath<'a>),
    /// Of a type, only a resource's destructor matters.
    Type(Option<Rc<CoreItem<'a>>>),
}

/// One component's index spaces.
#[derive(Clone, Default)]
pub(crate) struct Scope<'a> {
    /// By [`Kind`].
    items: [Vec<Item<'a>>; 6],
    /// By [`ExternalKind`].
    core_items: [Vec<CoreItem<'a>>; 6],
    pub core_instances: Vec<Namespace<'a>>,
    outer: Option<Rc<Scope<'a>>>,
}

#[derive(Clone)]
pub(crate) enum Namespace<'a> {
    /// A position among the plan's instances.
    Instance(usize),
    Items(Rc<BTreeMap<&'a str, CoreItem<'a>>>),
}

/// A core function, table, memory or global.
#[derive(Clone, PartialEq)]
pub(crate) enum CoreItem<'a> {
    Export {
        instance: usize,
        name: &'a str,
    },
    /// A position among the plan's lowered imports.
    Lowered(usize),
    /// `resource.new` or `resource.rep`. A handle is its own representation.
    Identity,
    /// `resource.drop`, with the destructor to call.
    Drop(Option<Rc<CoreItem<'a>>>),
}

pub(crate) struct Lifted<'a> {
    pub function: CoreItem<'a>,
    pub reallocator: Option<CoreItem<'a>>,
}

impl<'a> Namespace<'a> {
    pub(crate) fn get(&self, name: &'a str) -> Result<CoreItem<'a>, Error> {
        match self {
            Self::Instance(instance) => Ok(CoreItem::Export { instance: *instance, name }),
            Self::Items(items) => items.get(name).cloned().ok_or_else(missing),
        }
    }
}

impl<'a> Scope<'a> {
    pub(crate) fn within(outer: Option<Rc<Self>>) -> Self {
        Self { outer, ..Self::default() }
    }

    pub(crate) fn push_core(&mut self, kind: ExternalKind, item: CoreItem<'a>) {
        self.core_items[kind as usize].push(item);
    }

    pub(crate) fn push(&mut self, kind: Kind, item: Item<'a>) {
        self.items[kind as usize].push(item);
    }

    pub(crate) fn get(&self, kind: Kind, index: u32) -> Result<Item<'a>, Error> {
        at(&self.items[kind as usize], index).cloned()
    }

    pub(crate) fn core(&self, kind: ExternalKind, index: u32) -> Result<CoreItem<'a>, Error> {
        at(&self.core_items[kind as usize], index).cloned()
    }

    pub(crate) fn alias(&mut self, alias: ComponentAlias<'a>) -> Result<(), Error> {
        match alias {
            ComponentAlias::CoreInstanceExport { kind, instance_index, name } => {
                let item = at(&self.core_instances, instance_index)?.get(name)?;
                self.push_core(kind, item);
            }
            ComponentAlias::InstanceExport { kind, instance_index, name } => {
                let item = match (self.get(Kind::Instance, instance_index)?, kind) {
                    (Item::Instance(items), _) => items.get(name).ok_or_else(missing)?.clone(),
                    (Item::ImportedInstance(interface), Kind::Func) => {
                        Item::Imported(FunctionPath { interface: Some(interface), function: name })
                    }
                    (_, Kind::Type) => Item::Type(None),
                    _ => return Err(Error::Unserved(vec![name.escape_debug().to_string()])),
                };
                self.push(kind, item);
            }
            ComponentAlias::Outer { kind, count, index } => {
                let kind = match kind {
                    ComponentOuterAliasKind::CoreModule => Kind::Module,
                    ComponentOuterAliasKind::Type => Kind::Type,
                    ComponentOuterAliasKind::Component => Kind::Component,
                    ComponentOuterAliasKind::CoreType => return Ok(()),
                };
                let mut scopes = std::iter::successors(Some(&*self), |it| it.outer.as_deref());
                let item = scopes.nth(count as usize).ok_or_else(missing)?.get(kind, index)?;
                self.push(kind, item);
            }
        }
        Ok(())
    }

    /// The allocator among a function's options, which are checked on the way.
    pub(crate) fn reallocator(
        &self,
        options: &[CanonicalOption],
    ) -> Result<Option<CoreItem<'a>>, Error> {
        use CanonicalOption::{CompactUTF16, Memory, PostReturn, Realloc, UTF8, UTF16};
        let mut found = None;
        for option in options {
            match option {
                Realloc(index) => found = Some(self.core(ExternalKind::Func, *index)?),
                UTF8 | Memory(_) | PostReturn(_) => {}
                UTF16 | CompactUTF16 => return Err(Error::Unsupported("strings in UTF-16")),
                _ => return Err(Error::Unsupported(ASYNC)),
            }
        }
        Ok(found)
    }
}

pub(crate) const ASYNC: &str = "asynchronous calls or threads, as in WASI 0.3";
