//! WIT's value types, reduced to the few forms that JSON and the canonical ABI tell apart.

use std::collections::HashMap;

use serde_json::Value;
use wasmparser::PrimitiveValType;
use wasmparser::component_types::{
    ComponentAnyTypeId, ComponentDefinedType, ComponentDefinedTypeId, ComponentEntityType,
    ComponentFuncType, ComponentValType,
};

use crate::docs::comment;
use crate::outline::Outline;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Type {
    pub form: Form,
    /// Its fields, cases or flags, or a list's one kind of item.
    pub members: Vec<Member>,
    pub docs: Option<String>,
}

/// A number's size is in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Form {
    Bool,
    Unsigned(u32),
    Signed(u32),
    Float(u32),
    Char,
    String,
    List,
    FixedList(u32),
    Tuple,
    Record,
    /// Also an enum.
    Variant,
    /// A variant with the cases `ok` and `err`.
    Result,
    /// A variant with the cases `none` and `some`.
    Option,
    Flags,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Member {
    pub name: String,
    pub ty: Option<Type>,
    pub docs: Option<String>,
}

pub(crate) struct Signature {
    /// A record for an export, and a tuple for an import.
    pub parameters: Type,
    pub result: Option<Type>,
}

/// Which side of the component a function is on. Only an import may pass resources.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Side {
    Import,
    Export,
}

/// What a signature holds that is not a value, such as "a resource".
pub(crate) struct NotAValue(pub &'static str);

/// Reads signatures out of the validator's types.
pub(crate) struct Reader<'a> {
    outline: &'a Outline<'a>,
    side: Side,
    docs: HashMap<ComponentDefinedTypeId, &'a Value>,
}

impl Type {
    /// The types of its members, where they have one.
    pub(crate) fn parts(&self) -> impl Iterator<Item = &Type> {
        self.members.iter().filter_map(|member| member.ty.as_ref())
    }

    fn new(form: Form, members: Vec<Member>) -> Self {
        Self { form, members, docs: None }
    }
}

impl Member {
    fn new(name: &str, ty: Option<Type>) -> Self {
        Self { name: name.into(), ty, docs: None }
    }
}

impl<'a> Reader<'a> {
    pub(crate) fn new(outline: &'a Outline<'a>, side: Side) -> Self {
        let imports = outline.imports.iter().filter_map(|it| Some((*it, outline.import(it)?)));
        let exports = outline.exports.iter().filter_map(|it| Some((*it, outline.export(it)?)));
        let mut docs = HashMap::new();
        for (path, ty) in imports.chain(exports).flat_map(|(name, ty)| outline.items(name, ty)) {
            if let ComponentEntityType::Type { created: ComponentAnyTypeId::Defined(id), .. } = ty
                && let Some(entry) = outline.docs.of_type(path)
            {
                docs.insert(id, entry);
            }
        }
        Self { outline, side, docs }
    }

    pub(crate) fn signature(&self, function: &ComponentFuncType) -> Result<Signature, NotAValue> {
        let form = if self.side == Side::Export { Form::Record } else { Form::Tuple };
        let parameters = function.params.iter().map(|(name, ty)| (name.as_str(), Some(*ty)));
        Ok(Signature {
            parameters: self.compound(form, parameters)?,
            result: function.result.map(|ty| self.value(ty)).transpose()?,
        })
    }

    fn value(&self, ty: ComponentValType) -> Result<Type, NotAValue> {
        let id = match ty {
            ComponentValType::Primitive(primitive) => return scalar(primitive),
            ComponentValType::Type(id) => id,
        };
        let types = &self.outline.types;
        let mut ty = self.defined(&types[id])?;
        let mut aliases = std::iter::successors(Some(id), |id| types.peel_alias(*id));
        if let Some(entry) = aliases.find_map(|id| self.docs.get(&id)) {
            ty.docs = comment(entry);
            for member in &mut ty.members {
                member.docs = comment(&entry["items"][&member.name]);
            }
        }
        Ok(ty)
    }

    fn defined(&self, ty: &ComponentDefinedType) -> Result<Type, NotAValue> {
        use ComponentDefinedType as Defined;
        match ty {
            Defined::Primitive(primitive) => scalar(*primitive),
            Defined::Record(record) => {
                let fields = record.fields.iter().map(|(name, ty)| (name.as_str(), Some(*ty)));
                self.compound(Form::Record, fields)
            }
            Defined::Variant(variant) => {
                let cases = variant.cases.iter().map(|(name, case)| (name.as_str(), case.ty));
                self.compound(Form::Variant, cases)
            }
            Defined::Enum(names) => {
                self.compound(Form::Variant, names.iter().map(|name| (name.as_str(), None)))
            }
            Defined::Flags(names) => {
                self.compound(Form::Flags, names.iter().map(|name| (name.as_str(), None)))
            }
            Defined::Tuple(tuple) => {
                self.compound(Form::Tuple, tuple.types.iter().map(|ty| ("", Some(*ty))))
            }
            Defined::List { element, .. } => self.compound(Form::List, [("", Some(*element))]),
            Defined::FixedLengthList { element, length, .. } => {
                self.compound(Form::FixedList(*length), [("", Some(*element))])
            }
            Defined::Map { key, value, .. } => {
                let pair = self.compound(Form::Tuple, [("", Some(*key)), ("", Some(*value))])?;
                Ok(Type::new(Form::List, vec![Member::new("", Some(pair))]))
            }
            Defined::Option { ty, .. } => Ok(option(self.value(*ty)?)),
            Defined::Result { ok, err, .. } => {
                self.compound(Form::Result, [("ok", *ok), ("err", *err)])
            }
            Defined::Own(_) | Defined::Borrow(_) if self.side == Side::Import => {
                scalar(PrimitiveValType::U32)
            }
            Defined::Own(_) | Defined::Borrow(_) => Err(NotAValue("a resource")),
            Defined::Future { .. } => Err(NotAValue("a future")),
            Defined::Stream { .. } => Err(NotAValue("a stream")),
        }
    }

    fn compound<'n>(
        &self,
        form: Form,
        members: impl IntoIterator<Item = (&'n str, Option<ComponentValType>)>,
    ) -> Result<Type, NotAValue> {
        let mut read = Vec::new();
        for (name, ty) in members {
            read.push(Member::new(name, ty.map(|ty| self.value(ty)).transpose()?));
        }
        Ok(Type::new(form, read))
    }
}

/// One `null` cannot stand for two kinds of nothing, so an inner option goes in a record, which
/// has the same layout.
fn option(mut inner: Type) -> Type {
    if inner.form == Form::Option {
        inner = Type::new(Form::Record, vec![Member::new("some", Some(inner))]);
    }
    Type::new(Form::Option, vec![Member::new("none", None), Member::new("some", Some(inner))])
}

fn scalar(primitive: PrimitiveValType) -> Result<Type, NotAValue> {
    let form = match primitive {
        PrimitiveValType::Bool => Form::Bool,
        PrimitiveValType::U8 => Form::Unsigned(1),
        PrimitiveValType::U16 => Form::Unsigned(2),
        PrimitiveValType::U32 => Form::Unsigned(4),
        PrimitiveValType::U64 => Form::Unsigned(8),
        PrimitiveValType::S8 => Form::Signed(1),
        PrimitiveValType::S16 => Form::Signed(2),
        PrimitiveValType::S32 => Form::Signed(4),
        PrimitiveValType::S64 => Form::Signed(8),
        PrimitiveValType::F32 => Form::Float(4),
        PrimitiveValType::F64 => Form::Float(8),
        PrimitiveValType::Char => Form::Char,
        PrimitiveValType::String => Form::String,
        PrimitiveValType::ErrorContext => return Err(NotAValue("an error context")),
    };
    Ok(Type::new(form, Vec::new()))
}
