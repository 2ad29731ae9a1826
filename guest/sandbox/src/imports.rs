//! The tool's imports: each is resolved to a known function when the module is loaded, and
//! dispatched to it when the tool calls.
//!
//! Wasm has no reflection, so a module can reach nothing but what it imports.

use anchorite_wire::effect::Op;
use wasmi::{Caller, Error, ExternType, FuncType, ImportType, Val, ValType};

use crate::failure::{Failure, LoadError, excerpt};
use crate::host::{Handler, Host, ImportCall, Interruption};
use crate::{abi, import_help, wasi};

/// One import, resolved when the module is loaded.
#[derive(Clone)]
pub(crate) struct Import {
    pub name: &'static str,
    pub ty: FuncType,
    pub function: Function,
}

#[derive(Clone, Copy)]
pub(crate) enum Function {
    /// A function that needs no capability.
    Local(Handler),
    /// A function that pauses the tool until the gate has ruled.
    Effect(Op),
    /// An effect that a shared module imports, and this tool may not use. It ends the call.
    Withheld(Op),
}

impl Import {
    /// Finds the function for an import, and checks its signature.
    pub(crate) fn resolve(import: &ImportType) -> Result<Self, LoadError> {
        let not_a_function = |kind| LoadError::NotAFunction { kind, name: excerpt(import.name()) };
        let found = match import.ty() {
            ExternType::Func(ty) => ty,
            ExternType::Memory(_) => return Err(not_a_function("memory")),
            ExternType::Table(_) => return Err(not_a_function("table")),
            ExternType::Global(_) => return Err(not_a_function("global")),
        };
        let known = Self::find(import.module(), import.name()).ok_or_else(|| unknown(import))?;
        if known.ty != *found {
            let found = excerpt(&describe(found));
            let expected = describe(&known.ty);
            return Err(LoadError::WrongSignature { name: known.name.into(), found, expected });
        }
        Ok(known)
    }

    fn find(module: &str, name: &str) -> Option<Self> {
        let (name, parameters, function) = match (module, name) {
            (WASI, _) => {
                let (name, parameters, handler) =
                    wasi::FUNCTIONS.iter().find(|(known, ..)| *known == name)?;
                (*name, *parameters, Function::Local(*handler))
            }
            (ANCHORITE, "answer_read") => ("answer_read", "ii", Function::Local(abi::answer_read)),
            (ANCHORITE, _) => {
                let op = Op::ALL.into_iter().find(|op| op.import() == name)?;
                (op.import(), abi::parameters(op), Function::Effect(op))
            }
            _ => return None,
        };
        let parameters =
            parameters.bytes().map(|p| if p == b'L' { ValType::I64 } else { ValType::I32 });
        let result = (name != "proc_exit").then_some(ValType::I32);
        Some(Self { name, ty: FuncType::new(parameters, result), function })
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
    let outcome = run(&mut ImportCall { import, host, memory, arguments }, function);
    let slice = host.fuel.slice;
    caller.set_fuel(slice)?;
    caller.data_mut().stop = match outcome {
        Ok(value) if slice > 0 => {
            results.fill(Val::I32(value));
            return Ok(());
        }
        // wasmi looks at fuel only between blocks, and one block can call many imports.
        Ok(value) => Some(Interruption::Pause(value)),
        Err(stop) => Some(stop),
    };
    Err(Error::i32_exit(0))
}

/// What any call of an import costs.
const IMPORT_FUEL: usize = 100;

fn run(call: &mut ImportCall, function: Function) -> Result<i32, Interruption> {
    call.host.fuel.charge(IMPORT_FUEL)?;
    match function {
        Function::Local(handler) => handler(call),
        Function::Effect(op) => Err(Interruption::Effect(abi::effect(call, op)?)),
        Function::Withheld(op) => Err(Failure::Withheld(op).into()),
    }
}

const WASI: &str = "wasi_snapshot_preview1";
const ANCHORITE: &str = "anchorite";

fn unknown(import: &ImportType) -> LoadError {
    let module = import.module();
    let name = import.name();
    let home = [ANCHORITE, WASI].into_iter().find(|home| Import::find(home, name).is_some());
    let help = if let Some(home) = home {
        format!("import it from {home:?}")
    } else if module == ANCHORITE {
        format!("that module has {} and answer_read", Op::ALL.map(Op::import).join(", "))
    } else {
        import_help::advice(module, name).into()
    };
    LoadError::UnknownImport { module: excerpt(module), name: excerpt(name), help }
}

fn describe(ty: &FuncType) -> String {
    let list = |types: &[ValType]| {
        types.iter().map(|ty| format!("{ty:?}").to_lowercase()).collect::<Vec<_>>().join(", ")
    };
    format!("({}) -> ({})", list(ty.params()), list(ty.results()))
}
