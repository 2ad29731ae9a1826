//! A module that has been checked and compiled, and the layers on it.

use std::sync::Arc;

use anchorite_wire::layer::{DEPTH, Layer};
use wasmi::{CompilationMode, Config, CustomFuelCosts, Engine, ExternType, Module, OperatorCost};

use crate::failure::LoadError;
use crate::footprint::{CALL_DEPTH, InstanceSize, PAGE_BYTES, VALUE_STACK_BYTES};
use crate::host::BYTES_PER_FUEL;
use crate::imports::Import;
use crate::prepare::prepare;

/// A tool's code, before its limits are applied. A clone shares all that is large.
#[derive(Clone)]
pub struct Compiled {
    pub(crate) module: Module,
    pub(crate) imports: Vec<Import>,
    /// The export that a call runs.
    pub(crate) entry: &'static str,
    pub(crate) size: InstanceSize,
    /// The lowest comes first.
    pub(crate) layers: Vec<Arc<Layer>>,
}

impl Compiled {
    /// Checks a module and compiles all of it.
    pub fn module(wasm: &[u8]) -> Result<Self, LoadError> {
        let (metered, size) = prepare(wasm)?;
        let module = Module::new(&engine(), metered).map_err(LoadError::invalid)?;
        let imports: Vec<_> =
            module.imports().map(|import| Import::resolve(&import)).collect::<Result<_, _>>()?;
        check_exports(&module)?;
        Ok(Self { module, imports, entry: "_start", size, layers: Vec::new() })
    }

    /// The same code with one more layer. [`Program::new`](crate::Program::new) checks that its runs fit.
    pub fn with(mut self, layer: Layer) -> Result<Self, LoadError> {
        let before = self.starting_bytes();
        self.layers.push(Arc::new(layer));
        if self.layers.len() > DEPTH {
            Err(LoadError::TooManyLayers)
        } else if self.starting_bytes() < before {
            Err(LoadError::DamagedLayer)
        } else {
            Ok(self)
        }
    }

    /// The size of the memory when a call begins.
    pub(crate) fn starting_bytes(&self) -> usize {
        let of_layer = |layer: &Arc<Layer>| (layer.pages as usize).saturating_mul(PAGE_BYTES);
        self.layers.last().map_or(self.size.memory.initial, of_layer)
    }

    /// Copies the layers into a fresh memory. It gives `None` if a run does not fit.
    pub(crate) fn lay(&self, memory: &mut [u8]) -> Option<()> {
        for layer in &self.layers {
            let mut bytes = layer.bytes.as_slice();
            for &(address, length) in &layer.runs {
                let run = bytes.split_off(..length as usize)?;
                memory.get_mut(address as usize..)?.get_mut(..run.len())?.copy_from_slice(run);
            }
        }
        Some(())
    }
}

/// Each module has an engine of its own, because an engine never frees compiled code.
fn engine() -> Engine {
    let mut config = Config::default();
    config
        .compilation_mode(CompilationMode::Eager)
        .allow_start_fn(false)
        .consume_fuel(true)
        .fuel_cost(CustomFuelCosts {
            bytes_copied_per_fuel: BYTES_PER_FUEL,
            fuel_per_bytes_translated: 0,
            fuel_per_bytes_validated: 0,
        })
        // These leave the interpreter's fast path even when they touch no bytes.
        .operator_cost(OperatorCost {
            call: 8,
            call_indirect: 12,
            return_call: 8,
            return_call_indirect: 12,
            memory_copy: 16,
            memory_fill: 16,
            memory_init: 16,
            memory_grow: 64,
            table_copy: 16,
            table_fill: 16,
            table_init: 16,
            table_grow: 64,
            ..OperatorCost::default()
        })
        .set_max_recursion_depth(CALL_DEPTH)
        .set_max_stack_height(VALUE_STACK_BYTES)
        .set_min_stack_height(VALUE_STACK_BYTES)
        .set_max_cached_stacks(0);
    Engine::new(&config)
}

fn check_exports(module: &Module) -> Result<(), LoadError> {
    match module.get_export("_start") {
        Some(ExternType::Func(ty)) if ty.params().is_empty() && ty.results().is_empty() => {}
        _ => return Err(LoadError::NoStart),
    }
    match module.get_export("memory") {
        Some(ExternType::Memory(_)) => Ok(()),
        _ => Err(LoadError::NoMemory),
    }
}
