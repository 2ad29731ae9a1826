//! Rewrites a function so that it pays only for the code that it reaches.
//!
//! wasmi charges for a whole function, `loop` or `if` on entry, with every `block` inside it.
//! Compilers make a `switch` out of blocks, so an interpreter would pay for all its cases at each
//! turn. Here, the code after a point where control can leave is put in a `loop` that nothing
//! branches to, which wasmi charges for when it is reached.
//!
//! wasmi validates the result again, so containment does not rest on this file.

use wasmparser::{
    BinaryReaderError, BlockType, FuncValidator, FunctionBody, Operator, ValType,
    ValidatorResources, WasmModuleResources,
};

use crate::footprint::Footprint;

/// Validates one function and leaves its new body in `out`.
pub(crate) fn rewrite(
    body: &FunctionBody,
    validator: &mut FuncValidator<ValidatorResources>,
    footprint: &mut Footprint,
    out: &mut Vec<u8>,
) -> Result<(), BinaryReaderError> {
    let source = |from: usize, to: usize| {
        let base = body.range().start;
        body.as_bytes().get(from - base..to - base).unwrap_or_default()
    };
    let mut reader = body.get_binary_reader();
    validator.read_locals(&mut reader)?;
    out.clear();
    out.extend_from_slice(source(body.range().start, reader.original_position()));
    let mut nesting = Nesting { frames: vec![Frame { label: 0, added: 0 }] };
    let mut may_be_skipped = false;
    while !reader.eof() {
        let offset = reader.original_position();
        let operator = reader.read_operator()?;
        let closes = matches!(operator, Operator::End | Operator::Else);
        let free = closes || matches!(operator, Operator::Loop { .. } | Operator::Br { .. });
        if may_be_skipped
            && !free
            && let Some(result) = type_of_rest(validator)
        {
            out.extend([LOOP, result]);
            nesting.add_loop();
            may_be_skipped = false;
        }
        validator.op(offset, &operator)?;
        if closes {
            out.resize(out.len() + nesting.close_loops(), END);
        }
        match &operator {
            Operator::Br { relative_depth } => nesting.branch(out, &[BR], *relative_depth),
            Operator::BrIf { relative_depth } => nesting.branch(out, &[BR_IF], *relative_depth),
            Operator::BrTable { targets } => {
                out.push(BR_TABLE);
                push_leb128(out, targets.len() as usize);
                for depth in targets.targets().chain([Ok(targets.default())]) {
                    nesting.branch(out, &[], depth?);
                }
            }
            _ => out.extend_from_slice(source(offset, reader.original_position())),
        }
        match operator {
            Operator::Block { .. } => nesting.enter(),
            Operator::Loop { .. } | Operator::If { .. } => {
                nesting.enter();
                may_be_skipped = false;
            }
            Operator::Else => may_be_skipped = false,
            Operator::End => {
                nesting.frames.pop();
                may_be_skipped = true;
            }
            Operator::BrIf { .. } => may_be_skipped = true,
            Operator::MemoryGrow { .. } => footprint.memory_grows = true,
            Operator::TableGrow { .. } => footprint.tables_grow = true,
            _ => {}
        }
    }
    validator.finish(reader.original_position())
}

pub(crate) fn push_leb128(out: &mut Vec<u8>, mut value: usize) {
    while value >= 0x80 {
        out.push(value.to_le_bytes()[0] | 0x80);
        value >>= 7;
    }
    out.push(value.to_le_bytes()[0]);
}

const LOOP: u8 = 0x03;
const END: u8 = 0x0b;
const BR: u8 = 0x0c;
const BR_IF: u8 = 0x0d;
const BR_TABLE: u8 = 0x0e;

/// The open blocks of the source, outermost first.
struct Nesting {
    frames: Vec<Frame>,
}

struct Frame {
    /// How many labels of the output enclose this block.
    label: usize,
    /// The loops that were added directly inside it, which end where it ends.
    added: usize,
}

impl Nesting {
    fn innermost(&self) -> usize {
        self.frames.last().map_or(0, |frame| frame.label + frame.added)
    }

    fn enter(&mut self) {
        self.frames.push(Frame { label: self.innermost() + 1, added: 0 });
    }

    fn add_loop(&mut self) {
        if let Some(frame) = self.frames.last_mut() {
            frame.added += 1;
        }
    }

    fn close_loops(&mut self) -> usize {
        self.frames.last_mut().map_or(0, |frame| std::mem::take(&mut frame.added))
    }

    /// Writes a branch to the block that is `depth` levels out in the source.
    fn branch(&self, out: &mut Vec<u8>, opcode: &[u8], depth: u32) {
        let target = self.frames.iter().rev().nth(depth as usize).map_or(0, |frame| frame.label);
        out.extend_from_slice(opcode);
        push_leb128(out, self.innermost() - target);
    }
}

/// The encoded type of a loop around the rest of the current block, if one byte can express it:
/// the block has no operands pending and at most one result.
fn type_of_rest(validator: &FuncValidator<ValidatorResources>) -> Option<u8> {
    let frame = validator.get_control_frame(0)?;
    if frame.unreachable || frame.height != validator.operand_stack_height() as usize {
        return None;
    }
    let results = match &frame.block_type {
        BlockType::Empty => &[],
        BlockType::Type(result) => std::slice::from_ref(result),
        BlockType::FuncType(index) => {
            validator.resources().sub_type_at(*index)?.unwrap_func().results()
        }
    };
    match results {
        [] => Some(0x40),
        [ValType::I32] => Some(0x7f),
        [ValType::I64] => Some(0x7e),
        [ValType::F32] => Some(0x7d),
        [ValType::F64] => Some(0x7c),
        _ => None,
    }
}
