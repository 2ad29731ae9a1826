//! Renumbers one module's types, functions and globals for their place in the linked engine.

use std::convert::Infallible;

use wasm_encoder::Instruction;
use wasm_encoder::reencode::{self, Reencode};
use wasmparser::{Import, Operator};

use super::error::LinkError;
use super::parts::Parts;

/// One module, and where its types, functions and globals are in the result.
pub struct Placed<'a> {
    pub parts: &'a Parts<'a>,
    pub first_type: u32,
    first_function: u32,
    pub imported_functions: Vec<u32>,
    /// The value of each global, or nothing for the stack pointer.
    pub globals: Vec<Option<u32>>,
}

impl<'a> Placed<'a> {
    pub fn new(parts: &'a Parts<'a>, first_type: u32, first_function: u32) -> Self {
        Self {
            parts,
            first_type,
            first_function,
            imported_functions: Vec::new(),
            globals: Vec::new(),
        }
    }

    pub fn end(&self) -> u32 {
        self.first_function + count(&self.parts.functions)
    }

    fn renumber(&self, function: u32) -> u32 {
        match function.checked_sub(count(&self.parts.imported_functions)) {
            Some(defined) => self.first_function + defined,
            None => self.imported_functions[function as usize],
        }
    }

    pub fn function(&self, name: &str) -> Result<u32, LinkError> {
        let index = self.parts.named_functions.get(name);
        Ok(self.renumber(*index.ok_or_else(|| LinkError::Missing(name.into()))?))
    }

    /// The address of exported data, which in a shared library counts from the start of its own.
    fn address(&self, name: &str) -> Result<u32, LinkError> {
        let missing = || LinkError::Missing(name.into());
        let index = *self.parts.exported_globals.get(name).ok_or_else(missing)? as usize;
        let defined = index.checked_sub(self.parts.imported_globals.len());
        self.evaluate(defined.and_then(|index| self.parts.globals.get(index)).ok_or_else(missing)?)
    }

    /// LLVM gives each module one segment, which starts at its first slot.
    pub fn elements(&self) -> Vec<u32> {
        self.parts.elements.iter().flatten().map(|function| self.renumber(*function)).collect()
    }

    /// Gives the library the addresses that it imports. A function has one slot, so pointers compare.
    pub fn resolve_globals(
        &mut self,
        system: &Placed,
        table_base: u32,
        table: &mut Vec<u32>,
    ) -> Result<(), LinkError> {
        let memory_base = system.address("python_data")?;
        for &Import { module, name, .. } in &self.parts.imported_globals {
            self.globals.push(match (module, name) {
                ("env", "__stack_pointer") => None,
                ("env", "__memory_base") => Some(memory_base),
                ("env", "__table_base") => Some(table_base),
                ("GOT.mem", _) => {
                    let own = self.address(name).map(|offset| memory_base + offset);
                    Some(system.address(name).or(own)?)
                }
                ("GOT.func", _) => {
                    Some(slot(table, system.function(name).or(self.function(name))?))
                }
                _ => return Err(LinkError::Missing(name.into())),
            });
        }
        self.evaluate_globals()
    }

    pub fn evaluate_globals(&mut self) -> Result<(), LinkError> {
        for expression in &self.parts.globals {
            self.globals.push(Some(self.evaluate(expression)?));
        }
        Ok(())
    }

    /// LLVM writes a constant, a base, or the sum of the two.
    pub fn evaluate(&self, expression: &wasmparser::ConstExpr) -> Result<u32, LinkError> {
        let mut sum = 0u32;
        for operator in expression.get_operators_reader() {
            let term = match operator? {
                Operator::I32Const { value } => Some(value.cast_unsigned()),
                Operator::GlobalGet { global_index } => self.value(global_index),
                Operator::I32Add | Operator::End => Some(0),
                _ => None,
            };
            sum = sum.wrapping_add(term.ok_or(LinkError::Unsupported("a constant expression"))?);
        }
        Ok(sum)
    }

    fn value(&self, global: u32) -> Option<u32> {
        *self.globals.get(global as usize)?
    }
}

impl Reencode for Placed<'_> {
    type Error = Infallible;

    fn type_index(&mut self, ty: u32) -> Result<u32, reencode::Error> {
        Ok(self.first_type + ty)
    }

    fn function_index(&mut self, function: u32) -> Result<u32, reencode::Error> {
        Ok(self.renumber(function))
    }

    /// Only the stack pointer is left. Code that set any other would not validate.
    fn global_index(&mut self, global: u32) -> Result<u32, reencode::Error> {
        Ok(self.value(global).is_some().into())
    }

    fn instruction<'a>(
        &mut self,
        operator: Operator<'a>,
    ) -> Result<Instruction<'a>, reencode::Error> {
        if let Operator::GlobalGet { global_index } = operator
            && let Some(value) = self.value(global_index)
        {
            return Ok(Instruction::I32Const(value.cast_signed()));
        }
        reencode::utils::instruction(self, operator)
    }
}

/// The slot of `function`, which is added if it has none.
fn slot(table: &mut Vec<u32>, function: u32) -> u32 {
    if !table.contains(&function) {
        table.push(function);
    }
    (1..).zip(table.iter()).find(|(_, held)| **held == function).map_or(0, |(slot, _)| slot)
}

pub fn count<T>(items: &[T]) -> u32 {
    u32::try_from(items.len()).expect("a module's parts are counted in 32 bits")
}
