//! What a call keeps outside the tool's memory, and the bridge from wasmi to the imports.

use std::ops::Range;

use anchorite_wire::effect::Effect;
use chacha20::ChaCha20Rng;
use wasmi::errors::LimiterError;
use wasmi::{Caller, Error, Memory, ResourceLimiter, Val};

use crate::footprint::{TABLE_ELEMENTS, TABLES};
use crate::imports::Function;
use crate::{Failure, World, abi};

/// Copying costs one unit of fuel for this many bytes.
pub(crate) const BYTES_PER_FUEL: u32 = 16;

pub(crate) struct Host {
    pub memory: Option<Memory>,
    pub growth: Growth,
    pub fuel: Fuel,
    pub world: World,
    pub slept_nanos: u64,
    pub random: Option<Box<ChaCha20Rng>>,
    /// What `random_get` has yet to fill in later slices.
    pub unfilled: Range<usize>,
    pub input: Vec<u8>,
    pub input_read: usize,
    pub output: Vec<u8>,
    /// The end of standard error.
    pub errors: Vec<u8>,
    pub answer: Vec<u8>,
    /// Why an import last stopped the tool.
    pub stop: Option<Stop>,
}

/// Why an import did not simply return.
pub(crate) enum Stop {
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

pub(crate) struct Growth {
    pub limit_bytes: usize,
    pub refused: bool,
}

/// One call of an import.
pub(crate) struct Call<'a> {
    pub import: &'static str,
    pub host: &'a mut Host,
    pub memory: &'a mut [u8],
    arguments: &'a [Val],
}

impl Host {
    pub fn new(input: Vec<u8>, world: World, fuel: u64, memory_limit: usize) -> Self {
        Self {
            memory: None,
            growth: Growth { limit_bytes: memory_limit, refused: false },
            fuel: Fuel { limit: fuel, used: 0, slice: 0 },
            world,
            slept_nanos: 0,
            random: None,
            unfilled: 0..0,
            input,
            input_read: 0,
            output: Vec::new(),
            errors: Vec::new(),
            answer: Vec::new(),
            stop: None,
        }
    }
}

impl Fuel {
    pub fn left(&self) -> u64 {
        self.limit - self.used
    }

    /// Books what wasmi has counted down.
    pub fn settle(&mut self, slice: u64) {
        self.used += self.slice - slice;
        self.slice = slice;
    }

    /// Books work done for the tool. It may overdraw the slice, but not the limit.
    pub fn charge(&mut self, cost: usize) -> Result<(), Failure> {
        let cost = cost as u64;
        if cost > self.left() {
            return Err(self.exhaust());
        }
        self.used += cost;
        self.slice = self.slice.saturating_sub(cost);
        Ok(())
    }

    pub fn exhaust(&mut self) -> Failure {
        (self.used, self.slice) = (self.limit, 0);
        Failure::OutOfFuel { limit: self.limit }
    }
}

/// Runs an import for wasmi. An error only makes wasmi return; the reason is in [`Host::stop`].
pub(crate) fn dispatch(
    import: &'static str,
    function: Function,
    mut caller: Caller<'_, Host>,
    arguments: &[Val],
    results: &mut [Val],
) -> Result<(), Error> {
    let slice = caller.get_fuel()?;
    let memory = caller.data().memory.ok_or_else(|| Error::new("the memory is not set up"))?;
    let (memory, host) = memory.data_and_store_mut(&mut caller);
    host.fuel.settle(slice);
    let outcome = Call { import, host, memory, arguments }.run(function);
    let slice = host.fuel.slice;
    caller.set_fuel(slice)?;
    caller.data_mut().stop = match outcome {
        Ok(value) if slice > 0 => {
            results.fill(Val::I32(value));
            return Ok(());
        }
        // wasmi looks at fuel only between blocks, and one block can call many imports.
        Ok(value) => Some(Stop::Pause(value)),
        Err(stop) => Some(stop),
    };
    Err(Error::i32_exit(0))
}

const IMPORT_FUEL: usize = 100;

impl Call<'_> {
    fn run(&mut self, function: Function) -> Result<i32, Stop> {
        self.host.fuel.charge(IMPORT_FUEL)?;
        match function {
            Function::Local(handler) => handler(self),
            Function::Effect(op) => Err(Stop::Effect(abi::effect(self, op)?)),
        }
    }

    /// A signed argument. The import's signature was checked at load.
    pub fn signed(&self, index: usize) -> i64 {
        match self.arguments.get(index) {
            Some(Val::I32(value)) => (*value).into(),
            Some(Val::I64(value)) => *value,
            _ => 0,
        }
    }

    /// A pointer, length or other 32-bit argument. Sums of a few of these cannot overflow.
    pub fn unsigned(&self, index: usize) -> usize {
        self.arguments.get(index).and_then(Val::i32).map_or(0, |v| v.cast_unsigned() as usize)
    }

    pub fn read(&self, pointer: usize, length: usize) -> Result<&[u8], Failure> {
        let import = self.import;
        self.memory.get(pointer..pointer + length).ok_or(Failure::BadPointer { import })
    }

    pub fn read_array<const N: usize>(&self, pointer: usize) -> Result<[u8; N], Failure> {
        let bytes = self.memory.get(pointer..).and_then(<[u8]>::first_chunk);
        bytes.copied().ok_or(Failure::BadPointer { import: self.import })
    }

    pub fn write(&mut self, pointer: usize, bytes: &[u8]) -> Result<(), Failure> {
        let (place, _) = self.place(pointer, bytes.len())?;
        place.copy_from_slice(bytes);
        Ok(())
    }

    /// A range of the tool's memory, paid for, beside the state that is copied to or from it.
    pub fn place(
        &mut self,
        pointer: usize,
        length: usize,
    ) -> Result<(&mut [u8], &mut Host), Failure> {
        let import = self.import;
        let place =
            self.memory.get_mut(pointer..pointer + length).ok_or(Failure::BadPointer { import })?;
        self.host.fuel.charge(length / BYTES_PER_FUEL as usize)?;
        Ok((place, self.host))
    }
}

impl From<Failure> for Stop {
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
