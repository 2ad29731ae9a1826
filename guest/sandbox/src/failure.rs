//! Why a module was refused, and why a call failed.

use anchorite_wire::effect::Op;
use anchorite_wire::fixed::Digest;
use anchorite_wire::layer::DEPTH;
use anchorite_wire::limits::{MODULE_BYTES, PAYLOAD_BYTES};

/// Why a file cannot be a tool. Each message says what to do.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum LoadError {
    #[error(
        "the module has {0} bytes, over the limit of {limit} MiB; strip its debug information or \
         optimise it for size",
        limit = MODULE_BYTES >> 20
    )]
    TooLarge(usize),
    #[error("this is {found}, not a wasm module; {help}")]
    NotWasm { found: &'static str, help: &'static str },
    #[error("this is a wasm component, not a core module; `anchorite tool add` makes one of it")]
    Component,
    #[error(
        "the module is damaged or uses a wasm feature that is not supported: {0}; build it without \
         SIMD, threads, exceptions, garbage collection and 64-bit or multiple memories"
    )]
    Invalid(String),
    #[error(
        "the module has a start section, which cannot be paused; run that code from `_start` \
         (in AssemblyScript, with --exportStart _start)"
    )]
    StartSection,
    #[error("the module imports {name:?} from {module:?}, which does not exist; {help}")]
    UnknownImport { module: String, name: String, help: String },
    #[error("the module imports {name:?} as {found}; declare it as {expected}")]
    WrongSignature { name: String, found: String, expected: String },
    #[error(
        "the module imports the {kind} {name:?}, and only functions can be imported; define it in \
         the module (link a whole program: without -c, -shared, --import-memory and --import-table)"
    )]
    NotAFunction { kind: &'static str, name: String },
    #[error(
        "the module does not export a function `_start` with no parameters or results; build a \
         command with a `main`, not a library (in Rust, use the SDK of `anchorite tool new`, or the \
         target wasm32-wasip1)"
    )]
    NoStart,
    #[error("the module does not export its memory as `memory`; link it with --export-memory")]
    NoMemory,
    #[error(
        "the module starts with {needed_mib} MiB of memory, over its limit of {limit_mib} MiB; \
         raise memory_mib in the tool's limits"
    )]
    MemoryOverLimit { needed_mib: usize, limit_mib: u32 },
    #[error("the module has more than {limit} {what}; split it into smaller tools")]
    TooMany { what: &'static str, limit: usize },
    #[error("the module cannot be set up: {0}; check its data and element segments")]
    Setup(String),
    #[error("a layer of the tool is damaged; add the tool again from its source")]
    DamagedLayer,
    #[error(
        "a layer of the tool has {0} bytes, over the limit of {limit} MiB; load less at the top \
         level of its source, and keep data in a collection",
        limit = MODULE_BYTES >> 20
    )]
    LayerTooLarge(usize),
    #[error("the tool has more than {DEPTH} layers; add it again from its source")]
    TooManyLayers,
    #[error(
        "the tool lies on the file {0}, which is missing or has changed; restore it, or add the \
         tool again from its source"
    )]
    NoBase(Digest),
}

/// Why a call ended without a result. `said` is the end of what the tool printed, so a failure is
/// as secret as a result.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum Failure {
    #[error(
        "the tool ran out of fuel (its limit is {limit}, about one for each instruction)\n  \
         help: raise fuel {WHERE_LIMITS_ARE}"
    )]
    OutOfFuel { limit: u64 },
    #[error(
        "the tool needed more than its memory limit of {}\n  help: raise memory_mib {WHERE_LIMITS_ARE}",
        size(*limit_bytes)
    )]
    MemoryLimit { limit_bytes: usize },
    #[error(
        "the tool needed more than its memory limit of {}, which is the module's own maximum\n  \
         help: link it with a higher --max-memory, or with none, and add it again",
        size(*limit_bytes)
    )]
    MemoryMaximum { limit_bytes: usize },
    #[error("the tool overflowed its call stack")]
    StackOverflow,
    #[error("the tool trapped ({kind}){}", quote(said))]
    Trap { kind: &'static str, said: String },
    #[error("the tool exited with status {status}{}", quote(said))]
    Exit { status: i32, said: String },
    #[error("the tool's output is over the limit of {}", size(PAYLOAD_BYTES))]
    OutputTooLarge,
    #[error("the tool gave {import} a pointer outside its memory")]
    BadPointer { import: &'static str },
    #[error("the tool gave {import} a {argument} that is over the limit of {limit} bytes")]
    TooLong { import: &'static str, argument: &'static str, limit: usize },
    #[error("the tool gave {import} a {argument} that is not UTF-8")]
    NotUtf8 { import: &'static str, argument: &'static str },
    #[error("the tool gave sink_pay an amount that is not above zero")]
    BadAmount,
    #[error(
        "the tool used {import}, and its manifest does not declare {capability}\n  \
         help: add it again with --replace --allow {capability}=TARGET",
        import = .0.import(), capability = .0.capability()
    )]
    Withheld(Op),
    /// The sandbox itself failed, through no fault of the tool.
    #[error("the sandbox could not run the tool: {0}")]
    Sandbox(String),
}

const WHERE_LIMITS_ARE: &str = "under [limits] in tools/NAME.toml, then `anchorite tool sign NAME`";

impl From<wasmi::Error> for Failure {
    fn from(error: wasmi::Error) -> Self {
        Self::Sandbox(error.to_string())
    }
}

impl From<wasmparser::BinaryReaderError> for LoadError {
    fn from(error: wasmparser::BinaryReaderError) -> Self {
        Self::invalid(error)
    }
}

impl LoadError {
    pub(crate) fn invalid(error: impl ToString) -> Self {
        // A validator's message can quote a name from the module.
        Self::Invalid(excerpt(&error.to_string()).replace(char::is_control, " "))
    }
}

/// The start of a text that came from a module.
pub(crate) fn excerpt(text: &str) -> String {
    text.chars().take(160).collect()
}

fn size(bytes: usize) -> String {
    const MIB: usize = 1 << 20;
    match bytes % MIB {
        0 => format!("{} MiB", bytes >> 20),
        _ => format!("{} KiB", bytes >> 10),
    }
}

fn quote(said: &str) -> String {
    if said.is_empty() { String::new() } else { format!(": {said}") }
}
