//! An engine with layers on it, and the making of one more.

use std::collections::BTreeSet;
use std::sync::Arc;

use anchorite_sandbox::{Compiled, Environment, Failure, Program, Run, Step};
use anchorite_wire::effect::{Answer, Effect, Op};
use anchorite_wire::fixed::{Digest, hash};
use anchorite_wire::layer::{Bases, Layer};
use anchorite_wire::limits::Limits;

use crate::{Error, Origin, changes, exports};

/// An engine and the layers on it. A clone shares all that is large.
#[derive(Clone)]
pub struct Stack {
    engine: Arc<[u8]>,
    /// The lowest comes first.
    layers: Vec<Arc<Layer>>,
    /// The hash of the top layer's file, or of the engine.
    top: Digest,
    code: Compiled,
    globals: Arc<[u32]>,
}

/// What loading a source may use. The fuel is a minute or two of work.
const PREPARING: Limits = Limits { fuel: 100_000_000_000, memory_mib: 1024 };
/// A fixed clock and fixed random bytes make the same layer on every machine.
const ENVIRONMENT: Environment = Environment { unix_millis: 0, seed: [0; 32] };
const PAGE_BYTES: usize = 1 << 16;

impl Stack {
    /// Checks and compiles an engine.
    pub fn new(engine: Vec<u8>) -> Result<Self, Error> {
        let (module, globals) = exports::with_globals(&engine)?;
        Ok(Self {
            code: Compiled::module(&module)?,
            globals: globals.into(),
            top: hash(&[&engine]),
            engine: engine.into(),
            layers: Vec::new(),
        })
    }

    /// Runs `_prepare` on `input`. Returns the stack with what that changed as one more layer, and what
    /// it printed.
    pub fn prepare(&self, input: &[u8]) -> Result<(Self, Vec<u8>), Error> {
        self.prepare_or_refuse(input, |effect| Err(Error::Effect(effect.op)))
    }

    /// The same, where `answer` serves the effects that `_prepare` asks for.
    pub fn prepare_with(
        &self,
        input: &[u8],
        mut answer: impl FnMut(&Effect) -> Answer,
    ) -> Result<(Self, Vec<u8>), Error> {
        self.prepare_or_refuse(input, |effect| Ok(answer(effect)))
    }

    /// The tool as the guest would run it, but with all of the engine's effects.
    pub fn program(&self, limits: Limits) -> Result<Program, Error> {
        Ok(Program::new(self.code.clone(), limits, |_| true)?)
    }

    /// The whole memory, as a call finds it.
    pub fn memory(&self) -> Result<Vec<u8>, Error> {
        Ok(self.program(PREPARING)?.start(Vec::new(), ENVIRONMENT, 0).memory().to_vec())
    }

    /// The tool's own file. The engine and the lower layers are added to `bases`.
    pub fn finish(
        &self,
        needs: BTreeSet<Op>,
        origin: &Origin,
        bases: &mut Bases,
    ) -> Result<Vec<u8>, Error> {
        let top = self.layers.last().ok_or(Error::NoLayer)?;
        let mut beneath = None;
        for layer in &self.layers {
            let file = || beneath.map_or_else(|| self.engine.to_vec(), Layer::encode);
            bases.entry(layer.base).or_insert_with(|| file().into());
            beneath = Some(layer);
        }
        Ok(Layer { needs, origin: serde_json::to_string(origin)?, ..Layer::clone(top) }.encode())
    }

    fn prepare_or_refuse(
        &self,
        input: &[u8],
        mut answer: impl FnMut(&Effect) -> Result<Answer, Error>,
    ) -> Result<(Self, Vec<u8>), Error> {
        let program = Program::new(self.code.entered_at("_prepare"), PREPARING, |_| true)?;
        let mut run = program.start(input.to_vec(), ENVIRONMENT, PREPARING.fuel);
        let memory = run.memory().to_vec();
        let globals = self.globals(&run);
        let output = loop {
            match run.step() {
                Step::Yield => {}
                Step::Effect(effect) => run.answer(answer(&effect)?),
                Step::Done(Ok(output)) => break output,
                Step::Done(Err(Failure::Exit { said, .. })) => return Err(Error::Failed(said)),
                Step::Done(Err(Failure::OutOfFuel { .. })) => return Err(Error::Endless),
                Step::Done(Err(failure)) => return Err(Error::Stopped(failure)),
            }
        };
        if let Some(&(index, _)) = self.globals(&run).difference(&globals).next() {
            return Err(Error::GlobalChanged(index));
        }

        let (runs, bytes) = changes::between(&memory, run.memory());
        let layer = Layer {
            base: self.top,
            pages: u32::try_from(run.memory().len() / PAGE_BYTES).expect("the memory is limited"),
            runs,
            bytes: bytes.into(),
            needs: BTreeSet::new(),
            origin: String::new(),
        };
        let mut stack = self.clone();
        stack.top = hash(&[&layer.encode()]);
        stack.code = stack.code.with(layer.clone())?;
        stack.layers.push(layer.into());
        Ok((stack, output))
    }

    fn globals(&self, run: &Run) -> BTreeSet<(u32, Option<u64>)> {
        self.globals.iter().map(|&index| (index, run.global(&index.to_string()))).collect()
    }
}
