//! The state that a call keeps outside the tool's memory, and checked access to that memory.

use std::ops::Range;

use anchorite_wire::effect::Effect;
use chacha20::ChaCha20Rng;
use wasmi::errors::LimiterError;
use wasmi::{Instance, Memory, ResourceLimiter, Val};

use crate::failure::Failure;
use crate::footprint::{TABLE_ELEMENTS, TABLES};

/// Copying costs one unit of fuel for this many bytes.
pub(crate) const BYTES_PER_FUEL: u32 = 16;

/// How much of standard error a failure quotes.
pub(crate) const ERROR_BYTES: usize = 4096;

/// All that a tool can learn of the machine without an effect.
#[derive(Clone, Copy)]
pub struct Environment {
    /// Where its calendar clock starts.
    pub unix_millis: u64,
    /// The key of its random bytes. Give each call a new one.
    pub seed: [u8; 32],
}

/// The state of one call, outside the tool's memory.
pub(crate) struct Host {
    pub instance: Option<Instance>,
    pub memory: Option<Memory>,
    pub growth: Growth,
    pub fuel: Fuel,
    pub environment: Environment,
    /// The environment variables, each as `NAME=VALUE` and a NUL.
    pub variables: Vec<String>,
    /// How far sleeps have moved the tool's clocks.
    pub slept_nanos: u64,
    pub random: Option<Box<ChaCha20Rng>>,
    /// What `random_get` has yet to fill in later slices.
    pub unfilled: Range<usize>,
    pub input: Vec<u8>,
    /// How much of `input` the tool has read.
    pub input_read: usize,
    pub output: Vec<u8>,
    /// The end of standard error.
    pub errors: Vec<u8>,
    /// How much of it is kept, at least.
    pub error_bytes: usize,
    /// The answer to the last effect, for `answer_read`.
    pub answer: Vec<u8>,
    /// Why an import last stopped the tool.
    pub stop: Option<Interruption>,
}

/// Why an import did not simply return.
pub(crate) enum Interruption {
    /// The slice is spent. The import's result is this value.
    Pause(i32),
    Effect(Effect),
    Exit(i32),
    Fail(Failure),
}

/// The account of a call's fuel. While the tool runs, wasmi counts down a copy of `slice`.
pub(crate) struct Fuel {
    pub limit: u64,
    pub used: u64,
    /// What is left of the current slice.
    pub slice: u64,
}

/// The limit on the tool's memory, and whether the tool has run into it.
pub(crate) struct Growth {
    pub limit_bytes: usize,
    /// Whether that is the module's own maximum, which no manifest can raise.
    pub is_maximum: bool,
    pub refused: bool,
}

/// What runs for an import that needs no capability.
pub(crate) type Handler = fn(&mut ImportCall) -> Result<i32, Interruption>;

/// One call of an import.
pub(crate) struct ImportCall<'a> {
    pub import: &'static str,
    pub host: &'a mut Host,
    pub memory: &'a mut [u8],
    pub arguments: &'a [Val],
}

impl Host {
    pub(crate) fn new(
        input: Vec<u8>,
        environment: Environment,
        fuel: u64,
        memory_limit: usize,
    ) -> Self {
        Self {
            instance: None,
            memory: None,
            growth: Growth { limit_bytes: memory_limit, is_maximum: false, refused: false },
            fuel: Fuel { limit: fuel, used: 0, slice: 0 },
            environment,
            variables: Vec::new(),
            slept_nanos: 0,
            random: None,
            unfilled: 0..0,
            input,
            input_read: 0,
            output: Vec::new(),
            errors: Vec::new(),
            error_bytes: ERROR_BYTES,
            answer: Vec::new(),
            stop: None,
        }
    }
}

impl Fuel {
    pub(crate) fn left(&self) -> u64 {
        self.limit.saturating_sub(self.used)
    }

    /// Adds what wasmi has counted down to the fuel used. `slice` is what it has left.
    pub(crate) fn settle(&mut self, slice: u64) {
        self.used = self.used.saturating_add(self.slice.saturating_sub(slice));
        self.slice = slice;
    }

    /// Charges for work done on the tool's behalf. The cost may exceed the slice, but not the
    /// limit.
    pub(crate) fn charge(&mut self, cost: usize) -> Result<(), Failure> {
        let cost = cost as u64;
        if cost > self.left() {
            return Err(self.exhaust());
        }
        self.used = self.used.saturating_add(cost);
        self.slice = self.slice.saturating_sub(cost);
        Ok(())
    }

    /// Uses up all the fuel, and returns the failure that ends the call.
    pub(crate) fn exhaust(&mut self) -> Failure {
        self.used = self.limit;
        self.slice = 0;
        Failure::OutOfFuel { limit: self.limit }
    }
}

impl ImportCall<'_> {
    /// A signed argument. The import's signature was checked at load.
    pub(crate) fn signed(&self, index: usize) -> i64 {
        match self.arguments.get(index) {
            Some(Val::I32(value)) => (*value).into(),
            Some(Val::I64(value)) => *value,
            _ => 0,
        }
    }

    /// A pointer, length or other 32-bit argument.
    pub(crate) fn unsigned(&self, index: usize) -> usize {
        self.arguments.get(index).and_then(Val::i32).map_or(0, |v| v.cast_unsigned() as usize)
    }

    /// A range of the tool's memory.
    pub(crate) fn read(&self, pointer: usize, length: usize) -> Result<&[u8], Failure> {
        let import = self.import;
        self.memory
            .get(pointer..pointer.saturating_add(length))
            .ok_or(Failure::BadPointer { import })
    }

    pub(crate) fn read_array<const N: usize>(&self, pointer: usize) -> Result<[u8; N], Failure> {
        let bytes = self.memory.get(pointer..).and_then(<[u8]>::first_chunk);
        bytes.copied().ok_or(Failure::BadPointer { import: self.import })
    }

    pub(crate) fn write(&mut self, pointer: usize, bytes: &[u8]) -> Result<(), Failure> {
        let (place, _) = self.place(pointer, bytes.len())?;
        place.copy_from_slice(bytes);
        Ok(())
    }

    /// Charges for copying a range of the tool's memory, and returns that range. It returns the
    /// host's state too, so that the caller can copy between them.
    pub(crate) fn place(
        &mut self,
        pointer: usize,
        length: usize,
    ) -> Result<(&mut [u8], &mut Host), Failure> {
        let import = self.import;
        let place = self
            .memory
            .get_mut(pointer..pointer.saturating_add(length))
            .ok_or(Failure::BadPointer { import })?;
        const DIVISOR: usize = BYTES_PER_FUEL as usize;
        self.host.fuel.charge(length / DIVISOR)?;
        Ok((place, self.host))
    }
}

impl From<Failure> for Interruption {
    fn from(failure: Failure) -> Self {
        Self::Fail(failure)
    }
}

impl ResourceLimiter for Growth {
    fn memory_growing(
        &mut self,
        _current: usize,
        desired: usize,
        _maximum: Option<usize>,
    ) -> Result<bool, LimiterError> {
        self.refused |= desired > self.limit_bytes;
        Ok(desired <= self.limit_bytes)
    }

    fn table_growing(
        &mut self,
        _current: usize,
        desired: usize,
        _maximum: Option<usize>,
    ) -> Result<bool, LimiterError> {
        Ok(desired <= TABLE_ELEMENTS)
    }

    fn instances(&self) -> usize {
        1
    }

    fn tables(&self) -> usize {
        TABLES
    }

    fn memories(&self) -> usize {
        1
    }
}
