//! Looks inside a call, for the host's commands that make layers and try tools. The guest has none of it.

use wasmi::Val;

use crate::compiled::Compiled;
use crate::run::Run;

impl Compiled {
    /// The same code, of which a call runs the export `entry` in place of `_start`.
    #[must_use]
    pub fn entered_at(&self, entry: &'static str) -> Self {
        Self { entry, ..self.clone() }
    }
}

impl Run {
    /// The tool's memory as it is now.
    pub fn memory(&self) -> &[u8] {
        self.store.data().memory.map_or(&[], |memory| memory.data(&self.store))
    }

    /// The bits of a number that the module exports as a global.
    pub fn global(&self, name: &str) -> Option<u64> {
        match self.store.data().instance?.get_global(&self.store, name)?.get(&self.store) {
            Val::I32(value) => Some(value.cast_unsigned().into()),
            Val::I64(value) => Some(value.cast_unsigned()),
            Val::F32(value) => Some(value.to_bits().into()),
            Val::F64(value) => Some(value.to_bits()),
            _ => None,
        }
    }

    /// Keeps at least the last `bytes` of standard error, and so of [`Self::prints`].
    pub fn keep_prints(&mut self, bytes: usize) {
        let kept = &mut self.store.data_mut().error_bytes;
        *kept = bytes.max(*kept);
    }

    /// What is kept of standard error.
    pub fn prints(&self) -> &[u8] {
        &self.store.data().errors
    }
}
