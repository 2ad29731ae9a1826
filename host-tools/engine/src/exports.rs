//! Changes an engine's exports, so that the sandbox can show its globals.

use wasm_encoder::{ExportKind, ExportSection, Module, RawSection};
use wasmparser::{ExternalKind, Parser, Payload};

use crate::Error;

/// A copy of `engine` and the indices of its mutable globals, each of which the copy exports under its
/// index in decimal.
pub(crate) fn with_globals(engine: &[u8]) -> Result<(Vec<u8>, Vec<u32>), Error> {
    let mut module = Module::new();
    let mut globals = Vec::new();
    for payload in Parser::new(0).parse_all(engine) {
        let payload = payload?;
        if let Payload::GlobalSection(section) = &payload {
            // The sandbox refuses an imported global, so these are numbered from 0.
            for (index, global) in (0..).zip(section.clone()) {
                globals.extend(global?.ty.mutable.then_some(index));
            }
        }
        if let Payload::ExportSection(section) = &payload {
            let all: Vec<_> = section.clone().into_iter().collect::<Result<_, _>>()?;
            let mut exports = ExportSection::new();
            for name in ["_start", "_prepare"] {
                let found = all.iter().find(|it| it.name == name && it.kind == ExternalKind::Func);
                exports.export(name, ExportKind::Func, found.ok_or(Error::NoExport(name))?.index);
            }
            exports.export("memory", ExportKind::Memory, 0);
            for &index in &globals {
                exports.export(&index.to_string(), ExportKind::Global, index);
            }
            module.section(&exports);
        } else if let Some((id, range)) = payload.as_section() {
            let [start, end] =
                [range.start, range.end].map(|at| usize::try_from(at).expect("it is in memory"));
            module.section(&RawSection { id, data: &engine[start..end] });
        }
    }
    Ok((module.finish(), globals))
}
