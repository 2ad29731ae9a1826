//! One call of a tool, a slice of fuel at a time.

use std::mem;

use anchorite_wire::effect::{Answer, Capability, Effect};
use anchorite_wire::limits::Limits;
use anchorite_wire::owner::Bindings;
use wasmi::{
    Error, Extern, Func, Instance, ResumableCall, ResumableCallHostTrap, ResumableCallOutOfFuel,
    Store, TrapCode, Val,
};

use crate::abi;
use crate::compiled::Compiled;
use crate::failure::{Failure, LoadError};
use crate::footprint::PAGE_BYTES;
use crate::host::{ERROR_BYTES, Environment, Growth, Host, Interruption};
use crate::imports::{Import, dispatch};
use crate::program::Program;
use crate::wasi::fill_random;

/// How a step ended.
#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    /// The slice is spent. Let others run, then step again.
    Yield,
    /// The tool waits for [`Run::answer`]. To refuse, drop the run.
    Effect(Effect),
    /// The tool's standard output, if it exited with status 0.
    Done(Result<Vec<u8>, Failure>),
}

/// A call in progress. It does not borrow its [`Program`].
pub struct Run {
    pub(crate) store: Store<Host>,
    stage: RunState,
}

impl Program {
    /// Checks a module that has no layers, and compiles all of it.
    pub fn load(wasm: &[u8], limits: Limits) -> Result<Self, LoadError> {
        Self::new(Compiled::module(wasm)?, limits, |_| true)
    }

    /// Links `code`. If it has layers, it gets only the effects that it needs or that are declared.
    pub fn new(
        code: Compiled,
        limits: Limits,
        is_declared: impl Fn(Capability) -> bool,
    ) -> Result<Self, LoadError> {
        let program = Self::link(code, limits, is_declared)?;
        // A segment that does not fit would fail every call, so a trial call finds it now.
        match program.start(Vec::new(), Environment { unix_millis: 0, seed: [0; 32] }, 0).stage {
            RunState::Failed(Failure::Sandbox(cause)) => Err(LoadError::Setup(cause)),
            _ => Ok(program),
        }
    }

    /// Sets up a call with fresh memory. No code of the tool runs before [`Run::step`].
    pub fn start(&self, input: Vec<u8>, environment: Environment, fuel: u64) -> Run {
        Run::new(self, input, environment, fuel)
    }
}

impl Run {
    /// Gives the tool its cell's bindings, as its only environment variables. Do so before the first step.
    pub fn bind(&mut self, bindings: &Bindings) {
        let variable = |(name, value): (&String, &String)| {
            format!("ANCHORITE_BINDING_{}={value}\0", name.to_ascii_uppercase())
        };
        self.store.data_mut().variables = bindings.iter().map(variable).collect();
    }

    /// Runs until the slice is spent, or the tool asks for an effect or ends.
    ///
    /// A slice lasts across effects, so a tool that does nothing but ask for them still yields.
    pub fn step(&mut self) -> Step {
        self.advance().unwrap_or_else(|failure| Step::Done(Err(failure)))
    }

    /// Gives the answer to the effect that the last step returned.
    pub fn answer(&mut self, answer: Answer) {
        self.stage = match mem::replace(&mut self.stage, RunState::Over) {
            RunState::Asking(call) => match abi::keep_answer(self.store.data_mut(), answer) {
                Ok(value) => RunState::Returning(call, value),
                Err(failure) => RunState::Failed(failure),
            },
            _ => RunState::Failed(Failure::Sandbox("it was answered without having asked".into())),
        };
    }

    /// The fuel used so far. It is the same for equal inputs, environment, bindings and answers,
    /// and never above the limit.
    pub fn fuel_used(&self) -> u64 {
        self.store.data().fuel.used
    }

    /// An upper bound on the heap that the call holds now, with its input. `program` is the one
    /// that started it.
    pub fn held(&self, program: &Program) -> usize {
        let host = self.store.data();
        let memory = host.memory.map_or(0, |memory| memory.data_size(&self.store));
        let buffers = [&host.input, &host.output, &host.answer].map(Vec::capacity);
        program.reservation().now(memory, buffers.iter().sum())
    }

    fn new(program: &Program, input: Vec<u8>, environment: Environment, fuel: u64) -> Self {
        let mut host = Host::new(input, environment, fuel, program.memory_limit);
        host.fuel.slice = fuel.min(SLICE);
        host.growth.is_maximum = program.memory_limit == program.code.size.memory.maximum;
        let mut store = Store::new(program.code.module.engine(), host);
        store.limiter(|host| &mut host.growth);
        let stage = match instantiate(&program.code, &mut store) {
            Ok(start) => RunState::New(start),
            Err(error) => RunState::Failed(error.into()),
        };
        Self { store, stage }
    }

    fn advance(&mut self) -> Result<Step, Failure> {
        let stage = mem::replace(&mut self.stage, RunState::Over);
        if let (RunState::Returning(..), Some(memory)) = (&stage, self.store.data().memory) {
            let (memory, host) = memory.data_and_store_mut(&mut self.store);
            fill_random(host, memory)?;
            if host.fuel.slice == 0 && host.fuel.left() > 0 {
                return self.pause(stage, 0);
            }
        }
        let store = &mut self.store;
        store.set_fuel(store.data().fuel.slice)?;
        let outcome = match stage {
            RunState::New(start) => start.call_resumable(&mut *store, &[], &mut []),
            RunState::Sliced(call) => call.resume(&mut *store, &mut []),
            RunState::Returning(call, value) => {
                call.resume(&mut *store, &[Val::I32(value)], &mut [])
            }
            RunState::Failed(failure) => return Err(failure),
            RunState::Asking(_) => return Err(Failure::Sandbox("its effect got no answer".into())),
            RunState::Over => return Err(Failure::Sandbox("it has already ended".into())),
        };
        let slice = store.get_fuel()?;
        let host = store.data_mut();
        host.fuel.settle(slice);
        match (host.stop.take(), outcome) {
            (Some(Interruption::Fail(failure)), _) => Err(failure),
            (Some(Interruption::Exit(0)), _) | (None, Ok(ResumableCall::Finished)) => {
                Ok(Step::Done(Ok(mem::take(&mut host.output))))
            }
            (Some(Interruption::Exit(status)), _) => {
                Err(blame_memory(host)
                    .unwrap_or_else(|| Failure::Exit { status, said: said(host) }))
            }
            (Some(Interruption::Effect(effect)), Ok(ResumableCall::HostTrap(call))) => {
                self.stage = RunState::Asking(call);
                Ok(Step::Effect(effect))
            }
            (Some(Interruption::Pause(value)), Ok(ResumableCall::HostTrap(call))) => {
                self.pause(RunState::Returning(call, value), 0)
            }
            (_, Ok(ResumableCall::OutOfFuel(call))) => {
                let required = call.required_fuel();
                self.pause(RunState::Sliced(call), required)
            }
            (_, Ok(_)) => Err(Failure::Sandbox("an import stopped it without a reason".into())),
            (_, Err(error)) => Err(blame_memory(host).unwrap_or_else(|| trap(host, error))),
        }
    }

    /// Readies the next slice, made larger if one operation needs more than a slice holds.
    fn pause(&mut self, stage: RunState, required: u64) -> Result<Step, Failure> {
        let fuel = &mut self.store.data_mut().fuel;
        if required > fuel.left() {
            return Err(fuel.exhaust());
        }
        fuel.slice = SLICE.max(required).min(fuel.left());
        self.stage = stage;
        Ok(Step::Yield)
    }
}

/// The fuel of one step. It is small enough that a spinning tool delays others by milliseconds,
/// even under emulation.
const SLICE: u64 = 100_000;

/// Where a call stands between two steps.
enum RunState {
    /// The tool has not begun.
    New(Func),
    /// The tool ran out of its slice.
    Sliced(ResumableCallOutOfFuel),
    /// The tool waits for the answer to an effect.
    Asking(ResumableCallHostTrap),
    /// The tool is inside an import, which will return this value.
    Returning(ResumableCallHostTrap, i32),
    Failed(Failure),
    Over,
}

/// Makes a fresh instance with its layers, and returns the tool's `_start`.
fn instantiate(code: &Compiled, store: &mut Store<Host>) -> Result<Func, Error> {
    let link = |&Import { name, ref ty, function }| {
        Extern::Func(Func::new(&mut *store, ty.clone(), move |caller, arguments, results| {
            dispatch(name, function, caller, arguments, results)
        }))
    };
    let imports: Vec<_> = code.imports.iter().map(link).collect();
    let instance = Instance::new(&mut *store, &code.module, &imports)?;
    let memory = instance.get_memory(&*store, "memory");
    let memory = memory.ok_or_else(|| Error::new("it has no memory"))?;
    let pages = code.starting_bytes().saturating_sub(memory.data_size(&*store)) / PAGE_BYTES;
    memory.grow(&mut *store, pages as u64)?;
    code.lay(memory.data_mut(&mut *store)).ok_or_else(|| Error::new("a layer does not fit"))?;
    store.data_mut().memory = Some(memory);
    store.data_mut().instance = Some(instance);
    instance.get_func(&*store, code.entry).ok_or_else(|| Error::new("it has nothing to run"))
}

/// The failure to report if the tool was refused memory. Allocators then abort or exit, which would
/// hide the cause.
fn blame_memory(host: &Host) -> Option<Failure> {
    let Growth { limit_bytes, is_maximum, refused } = host.growth;
    let failure = if is_maximum {
        Failure::MemoryMaximum { limit_bytes }
    } else {
        Failure::MemoryLimit { limit_bytes }
    };
    refused.then_some(failure)
}

fn trap(host: &Host, error: Error) -> Failure {
    let kind = match error.as_trap_code() {
        Some(TrapCode::StackOverflow) => return Failure::StackOverflow,
        Some(TrapCode::UnreachableCodeReached) => "it aborted or reached `unreachable`",
        Some(TrapCode::IndirectCallToNull) => "call through a null function pointer",
        Some(TrapCode::OutOfSystemMemory) | None => return error.into(),
        Some(code) => code.trap_message(),
    };
    Failure::Trap { kind, said: said(host) }
}

/// The end of standard error, or of standard output if that is empty.
fn said(host: &Host) -> String {
    let stream = if host.errors.trim_ascii().is_empty() { &host.output } else { &host.errors };
    let end = stream.rchunks(ERROR_BYTES).next().unwrap_or_default();
    String::from_utf8_lossy(end.trim_ascii()).into_owned()
}
