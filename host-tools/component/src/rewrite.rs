//! Rewrites one instance's code for its place in the merged module.

use std::collections::BTreeSet;
use std::ops::Range;

use wasm_encoder::reencode::{self, Reencode};
use wasm_encoder::{ConstExpr, Encode, Function, Instruction, ValType};
use wasmparser::{FunctionBody, Operator};

use crate::error::{Error, at};

/// Which half of the memory an instance has, as `shim/memory.c` divides it.
#[derive(Clone, Copy)]
pub(crate) enum Half {
    /// The bottom. It calls the shim's functions `size` and `grow` to measure and enlarge that.
    Component { initial_bytes: u32, size: u32, grow: u32 },
    /// The top, which moves. The global `base` is added to each of its addresses.
    Shim { initial_base: u32, base: u32 },
}

/// The value of a constant expression. A mutable global has the default, which is no value.
#[derive(Clone, Default)]
pub(crate) struct Constant {
    /// Instructions that read no global.
    code: Vec<u8>,
    /// Their result, if it is an i32.
    pub number: Option<i32>,
}

/// Each list gives the merged index for each of the instance's own.
pub(crate) struct Rewriter {
    pub half: Half,
    pub types: Vec<u32>,
    pub functions: Vec<u32>,
    pub tables: Vec<u32>,
    pub globals: Vec<(u32, Constant)>,
    pub data: Vec<u32>,
    first_element: u32,
    /// The functions that it takes references to.
    pub referenced: BTreeSet<u32>,
}

impl Half {
    /// The addresses that its data segments may fill.
    pub(crate) fn initial_bytes(self) -> Range<usize> {
        match self {
            Self::Component { initial_bytes, .. } => 0..initial_bytes as usize,
            Self::Shim { initial_base, .. } => initial_base as usize..usize::MAX,
        }
    }
}

impl Constant {
    pub(crate) fn expression(&self) -> ConstExpr {
        self.number.map_or_else(|| ConstExpr::raw(self.code.clone()), ConstExpr::i32_const)
    }
}

impl Rewriter {
    pub(crate) fn new(half: Half, first_element: u32) -> Self {
        Self {
            half,
            types: Vec::new(),
            functions: Vec::new(),
            tables: Vec::new(),
            globals: Vec::new(),
            data: Vec::new(),
            first_element,
            referenced: BTreeSet::new(),
        }
    }

    /// A constant expression may read only imported globals, and the merged module imports none.
    pub(crate) fn evaluate(
        &mut self,
        expression: &wasmparser::ConstExpr,
    ) -> Result<Constant, Error> {
        let mut code = Vec::new();
        let mut stack = Vec::<Option<i32>>::new();
        let mut reader = expression.get_operators_reader();
        while !reader.is_end_then_eof() {
            let operator = reader.read()?;
            let mut apply = |operation: fn(i32, i32) -> i32| {
                let right = stack.pop()??;
                Some(operation(stack.pop()??, right))
            };
            let number = match operator {
                Operator::GlobalGet { global_index } => {
                    let constant = &at(&self.globals, global_index)?.1;
                    code.extend(&constant.code);
                    if code.len() > MOST_CONSTANT_BYTES {
                        return Err(Error::Unsupported("a very long constant expression"));
                    }
                    stack.push(constant.number);
                    continue;
                }
                Operator::I32Const { value } => Some(value),
                Operator::I32Add => apply(i32::wrapping_add),
                Operator::I32Sub => apply(i32::wrapping_sub),
                Operator::I32Mul => apply(i32::wrapping_mul),
                _ => None,
            };
            stack.push(number);
            self.instruction(operator)?.encode(&mut code);
        }
        Ok(Constant { code, number: stack.pop().flatten() })
    }

    pub(crate) fn body(&mut self, body: &FunctionBody, parameters: u32) -> Result<Function, Error> {
        let mut locals = Vec::new();
        let mut first_scratch = parameters;
        for group in body.get_locals_reader()? {
            let (count, ty) = group?;
            first_scratch = first_scratch.saturating_add(count);
            locals.push((count, self.val_type(ty)?));
        }
        if let Half::Shim { .. } = self.half {
            locals.extend(SCRATCH.map(|ty| (1, ty)));
        }
        let mut function = Function::new(locals);
        let mut reader = body.get_operators_reader()?;
        while !reader.eof() {
            if let Half::Shim { base, .. } = self.half {
                let opcode = reader.get_binary_reader().read_u8()?;
                let operator = reader.read()?;
                add_base(&mut function, opcode, &operator, base, first_scratch);
                function.instruction(&self.instruction(operator)?);
            } else {
                function.instruction(&self.instruction(reader.read()?)?);
            }
        }
        Ok(function)
    }
}

/// Expressions that read each other twice would otherwise double at each step.
const MOST_CONSTANT_BYTES: usize = 4096;

/// Locals that hold an instruction's other operands while the base is added to its address.
const SCRATCH: [ValType; 5] =
    [ValType::I32, ValType::I32, ValType::I64, ValType::F32, ValType::F64];

/// Adds the base to each address that the next instruction takes from the stack.
fn add_base(function: &mut Function, opcode: u8, operator: &Operator, base: u32, scratch: u32) {
    const LOADS: Range<u8> = 0x28..0x36;
    let mut code = function.instructions();
    let operands: &[u32] = match operator {
        Operator::I32Store { .. } | Operator::I32Store8 { .. } | Operator::I32Store16 { .. } => {
            &[0]
        }
        Operator::I64Store { .. }
        | Operator::I64Store8 { .. }
        | Operator::I64Store16 { .. }
        | Operator::I64Store32 { .. } => &[2],
        Operator::F32Store { .. } => &[3],
        Operator::F64Store { .. } => &[4],
        Operator::MemoryFill { .. } | Operator::MemoryInit { .. } => &[0, 1],
        Operator::MemoryCopy { .. } => {
            code.local_set(scratch).global_get(base).i32_add().local_get(scratch);
            &[0, 1]
        }
        _ if LOADS.contains(&opcode) => &[],
        _ => return,
    };
    for local in operands.iter().rev() {
        code.local_set(scratch + local);
    }
    code.global_get(base).i32_add();
    for local in operands {
        code.local_get(scratch + local);
    }
}

type Reencoded<T> = Result<T, reencode::Error<Error>>;

fn look_up(space: &[u32], index: u32) -> Reencoded<u32> {
    at(space, index).copied().map_err(reencode::Error::UserError)
}

impl Reencode for Rewriter {
    type Error = Error;

    fn type_index(&mut self, index: u32) -> Reencoded<u32> {
        look_up(&self.types, index)
    }

    fn function_index(&mut self, index: u32) -> Reencoded<u32> {
        look_up(&self.functions, index)
    }

    fn table_index(&mut self, index: u32) -> Reencoded<u32> {
        look_up(&self.tables, index)
    }

    fn global_index(&mut self, index: u32) -> Reencoded<u32> {
        Ok(at(&self.globals, index).map_err(reencode::Error::UserError)?.0)
    }

    fn data_index(&mut self, index: u32) -> Reencoded<u32> {
        look_up(&self.data, index)
    }

    fn element_index(&mut self, index: u32) -> Reencoded<u32> {
        Ok(self.first_element.saturating_add(index))
    }

    fn memory_index(&mut self, _: u32) -> Reencoded<u32> {
        Ok(0)
    }

    fn const_expr(&mut self, expression: wasmparser::ConstExpr) -> Reencoded<ConstExpr> {
        Ok(self.evaluate(&expression).map_err(reencode::Error::UserError)?.expression())
    }

    fn instruction<'a>(&mut self, operator: Operator<'a>) -> Reencoded<Instruction<'a>> {
        match (&operator, self.half) {
            (Operator::MemorySize { .. }, Half::Component { size, .. }) => {
                return Ok(Instruction::Call(size));
            }
            (Operator::MemoryGrow { .. }, Half::Component { grow, .. }) => {
                return Ok(Instruction::Call(grow));
            }
            // Shared libraries read their addresses from globals, and a constant is quicker.
            (Operator::GlobalGet { global_index }, _) => {
                let global = self.globals.get(*global_index as usize);
                if let Some(number) = global.and_then(|(_, constant)| constant.number) {
                    return Ok(Instruction::I32Const(number));
                }
            }
            (Operator::RefFunc { function_index }, _) => {
                self.referenced.insert(look_up(&self.functions, *function_index)?);
            }
            _ => {}
        }
        reencode::utils::instruction(self, operator)
    }
}
