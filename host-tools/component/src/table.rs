//! Writes the table of types and settings that the shim goes by, as `shim/call.c` and
//! `shim/shim.h` declare it: little-endian words, which refer to each other by their offsets.

use std::collections::HashMap;

use crate::exports::Export;
use crate::fuse::Callees;
use crate::outline::FunctionPath;
use crate::scope::{CoreItem, Lifted};
use crate::services::Import;
use crate::types::{Form, Signature, Type};

/// The table for one exported function. The core functions that it names are added to `callees`.
pub(crate) fn write<'a>(
    export: &Export,
    lifted: &Lifted<'a>,
    imports: &[Import<'a>],
    callees: &mut Callees<'a>,
) -> Vec<u8> {
    let mut header = vec![callees.number(&lifted.function)];
    header.extend([export.can_fail(), export.is_text(), export.is_command].map(u32::from));
    let header_bytes = 4 * (header.len() + FUNCTION_WORDS * (1 + imports.len()));
    let mut table = Table { bytes: vec![0; header_bytes], written: HashMap::new() };
    let mut number = |item: &Option<CoreItem<'a>>| item.as_ref().map_or(0, |it| callees.number(it));
    header.extend(table.function(export.path, &export.signature, number(&lifted.reallocator), ""));
    for import in imports {
        let reallocator = number(&import.reallocator);
        header.extend(table.function(
            import.path,
            &import.signature,
            reallocator,
            &import.service.setting,
        ));
    }
    table.bytes.splice(..header_bytes, header.into_iter().flat_map(u32::to_le_bytes));
    table.bytes
}

const FUNCTION_WORDS: usize = 7;

struct Table<'t> {
    bytes: Vec<u8>,
    written: HashMap<&'t Type, (u32, Layout)>,
}

/// How the canonical ABI lays out a type. The validator has bounded its size.
#[derive(Clone, Copy)]
struct Layout {
    size: u32,
    alignment: u32,
    /// How many core parameters it flattens to.
    slots: u32,
}

impl<'t> Table<'t> {
    fn function(
        &mut self,
        path: FunctionPath,
        signature: &'t Signature,
        reallocator: u32,
        setting: &str,
    ) -> [u32; FUNCTION_WORDS] {
        let parameters = self.add_type(&signature.parameters).0;
        let result = signature.result.as_ref().map_or(0, |ty| self.add_type(ty).0);
        let [name, name_length] = self.add_text(&path.to_string());
        let [setting, setting_length] = self.add_text(setting);
        [parameters, result, reallocator, name, name_length, setting, setting_length]
    }

    fn add_type(&mut self, ty: &'t Type) -> (u32, Layout) {
        if let Some(known) = self.written.get(ty) {
            return *known;
        }
        let members = ty.members.iter().map(|member| match &member.ty {
            Some(part) => self.add_type(part),
            None => (0, Layout { size: 0, alignment: 1, slots: 0 }),
        });
        let (references, parts): (Vec<_>, Vec<_>) = members.unzip();
        let (layout, offsets) = lay_out(ty.form, &parts);
        let Layout { size, alignment, slots } = layout;
        let count = if let Form::FixedList(length) = ty.form { length } else { word(parts.len()) };
        let mut words = vec![form_code(ty), size, alignment, slots, tag_size(parts.len()), count];
        for ((member, reference), offset) in ty.members.iter().zip(references).zip(offsets) {
            words.extend(self.add_text(&member.name));
            words.extend([reference, offset]);
        }
        let written = (self.add(words.into_iter().flat_map(u32::to_le_bytes)), layout);
        self.written.insert(ty, written);
        written
    }

    /// Returns its offset and its length.
    fn add_text(&mut self, text: &str) -> [u32; 2] {
        [self.add(text.bytes()), word(text.len())]
    }

    fn add(&mut self, bytes: impl Iterator<Item = u8>) -> u32 {
        let offset = self.bytes.len();
        self.bytes.extend(bytes);
        self.bytes.resize(self.bytes.len().next_multiple_of(4), 0);
        word(offset)
    }
}

/// A type's layout, and the offset of each member, from the layouts of its members.
fn lay_out(form: Form, parts: &[Layout]) -> (Layout, Vec<u32>) {
    let scalar = |size| Layout { size, alignment: size, slots: 1 };
    let most = |of: fn(&Layout) -> u32| parts.iter().map(of).max().unwrap_or(0);
    let alignment = most(|part| part.alignment).max(1);
    let mut offsets = vec![0; parts.len()];
    let layout = match form {
        Form::Bool => scalar(1),
        Form::Unsigned(size) | Form::Signed(size) | Form::Float(size) => scalar(size),
        Form::Char => scalar(4),
        Form::Flags => scalar(word(parts.len().div_ceil(8).next_power_of_two())),
        Form::String | Form::List => Layout { size: 8, alignment: 4, slots: 2 },
        Form::FixedList(length) => Layout {
            size: most(|part| part.size).saturating_mul(length),
            alignment,
            slots: most(|part| part.slots).saturating_mul(length),
        },
        Form::Tuple | Form::Record => {
            let mut size = 0_u32;
            for (part, offset) in parts.iter().zip(&mut offsets) {
                *offset = size.next_multiple_of(part.alignment);
                size = *offset + part.size;
            }
            let slots = parts.iter().map(|part| part.slots).sum();
            Layout { size: size.next_multiple_of(alignment), alignment, slots }
        }
        Form::Variant | Form::Result | Form::Option => {
            let alignment = alignment.max(tag_size(parts.len()));
            offsets.fill(alignment);
            let size = (alignment + most(|part| part.size)).next_multiple_of(alignment);
            Layout { size, alignment, slots: 1 + most(|part| part.slots) }
        }
    };
    (layout, offsets)
}

fn tag_size(cases: usize) -> u32 {
    match cases {
        ..=0x100 => 1,
        0x101..=0x1_0000 => 2,
        _ => 4,
    }
}

/// The number of a form in `shim/canonical.c`.
fn form_code(ty: &Type) -> u32 {
    match ty.form {
        Form::Bool => 0,
        Form::Unsigned(_) => 1,
        Form::Signed(_) => 2,
        Form::Float(_) => 3,
        Form::Char => 4,
        Form::String => 5,
        Form::List if ty.parts().all(|item| item.form == Form::Unsigned(1)) => 6,
        Form::List => 7,
        Form::FixedList(_) => 8,
        Form::Tuple => 9,
        Form::Record => 10,
        Form::Variant | Form::Result => 11,
        Form::Option => 12,
        Form::Flags => 13,
    }
}

/// A count that is far below 2^32, since the validator limits what a component can hold.
pub(crate) fn word(count: usize) -> u32 {
    u32::try_from(count).unwrap_or(u32::MAX)
}
