//! Compiles Python files for the layers that are being made, and asks for those layers.
//!
//! Each file is compiled in a call of its own. So a layer holds none of the compiler's litter, and is
//! the same whether or not the bytecode came from the cache.

use anchorite_engine::{Error as EngineError, Stack, recipe};
use anchorite_sandbox::{Environment, Program, Step};
use anchorite_wire::effect::{Answer, Effect, Op};
use anchorite_wire::fixed::{Digest, hash};
use anchorite_wire::limits::Limits;
use serde_json::{Value, json};

use crate::Error;

/// The name by which `runtime/_anchorite/bytecode.py` asks for the compiler.
const COMPILER: &str = "<compiler>";
const LIMITS: Limits = Limits { fuel: 100_000_000_000, memory_mib: 1024 };

pub struct Compiler {
    program: Program,
    /// What tells this compiler's results in the cache from another's.
    identity: Digest,
    afresh: bool,
}

/// One of the steps in `runtime/_anchorite/steps.py`.
pub struct Request<'a> {
    pub step: &'a str,
    pub arguments: Value,
    /// Files to add first, or nothing.
    pub archive: &'a [u8],
}

impl Compiler {
    /// `stack` is an engine whose interpreter has started, and `engine` is its module.
    pub fn new(stack: &Stack, engine: &[u8], afresh: bool) -> Result<Self, Error> {
        Ok(Self { program: stack.program(LIMITS)?, identity: hash(&[engine]), afresh })
    }

    /// The bytecode for a request, which is a path, a zero byte and the source.
    pub fn compile(&self, request: &[u8]) -> Result<Vec<u8>, EngineError> {
        recipe::remembered("python-bytecode", &[&self.identity.0, request], self.afresh, || {
            let environment = Environment { unix_millis: 0, seed: [0; 32] };
            let mut run = self.program.start(request.to_vec(), environment, LIMITS.fuel);
            loop {
                match run.step() {
                    Step::Yield => {}
                    Step::Effect(effect) => return Err(EngineError::Effect(effect.op)),
                    Step::Done(result) => return result.map_err(EngineError::Stopped),
                }
            }
        })
    }

    /// Takes a step on `stack`. Returns the stack with the step's layer, and the step's answer in JSON.
    pub fn take(&self, stack: &Stack, request: Request) -> Result<(Stack, Vec<u8>), EngineError> {
        self.take_with(stack, request, |_| {
            Answer::Failed("only a tool's function can have effects, and not its module".into())
        })
    }

    /// The same, where `other` answers whatever is not meant for the compiler.
    pub fn take_with(
        &self,
        stack: &Stack,
        Request { step, arguments, archive }: Request,
        mut other: impl FnMut(&Effect) -> Answer,
    ) -> Result<(Stack, Vec<u8>), EngineError> {
        let text = json!({ "archive": archive.len(), "arguments": arguments, "step": step });
        let text = text.to_string();
        let length = u32::try_from(text.len()).expect("a request only lists modules");
        let input = [length.to_le_bytes().as_slice(), text.as_bytes(), archive].concat();
        let mut trouble = None;
        let taken = stack.prepare_with(&input, |effect| {
            if effect.op != Op::Invoke || effect.target != COMPILER {
                return other(effect);
            }
            match self.compile(&effect.payload) {
                Ok(bytecode) => Answer::Done(bytecode),
                // The step then compiles the file itself, and so meets the mistake where it belongs.
                Err(EngineError::Stopped(_)) => Answer::Missing,
                // A layer must not depend on whether the cache could be used.
                Err(error) => {
                    trouble = Some(error);
                    Answer::Missing
                }
            }
        });
        trouble.map_or(taken, Err)
    }
}
