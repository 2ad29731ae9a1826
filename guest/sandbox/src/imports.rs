//! Static effect analysis: every import is a known function, or the module is refused.
//!
//! Wasm has no reflection, so a module can reach nothing but what it imports.

use anchorite_wire::effect::Op;
use wasmi::{ExternType, FuncType, ImportType, ValType};

use crate::failure::excerpt;
use crate::host::{Call, Stop};
use crate::{LoadError, abi, wasi};

/// One import, resolved when the module is loaded.
#[derive(Clone)]
pub(crate) struct Import {
    pub name: &'static str,
    pub ty: FuncType,
    pub function: Function,
}

#[derive(Clone, Copy)]
pub(crate) enum Function {
    /// It needs no capability.
    Local(Handler),
    Effect(Op),
}

pub(crate) type Handler = fn(&mut Call) -> Result<i32, Stop>;

impl Import {
    pub fn resolve(import: &ImportType) -> Result<Self, LoadError> {
        let not_a_function = |kind| LoadError::NotAFunction { kind, name: excerpt(import.name()) };
        let found = match import.ty() {
            ExternType::Func(ty) => ty,
            ExternType::Memory(_) => return Err(not_a_function("memory")),
            ExternType::Table(_) => return Err(not_a_function("table")),
            ExternType::Global(_) => return Err(not_a_function("global")),
        };
        let known = Self::find(import.module(), import.name()).ok_or_else(|| unknown(import))?;
        if known.ty != *found {
            let (found, expected) = (excerpt(&describe(found)), describe(&known.ty));
            return Err(LoadError::WrongSignature { name: known.name.into(), found, expected });
        }
        Ok(known)
    }

    fn find(module: &str, name: &str) -> Option<Self> {
        let (name, parameters, function) = match (module, name) {
            (WASI, _) => {
                let (name, parameters, handler) = wasi::FUNCTIONS.iter().find(|f| f.0 == name)?;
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

const WASI: &str = "wasi_snapshot_preview1";
const ANCHORITE: &str = "anchorite";

fn unknown(import: &ImportType) -> LoadError {
    let (module, name) = (import.module(), import.name());
    let home = [ANCHORITE, WASI].into_iter().find(|home| Import::find(home, name).is_some());
    let help = if let Some(home) = home {
        format!("import it from {home:?}")
    } else if module == ANCHORITE {
        format!("that module has {} and answer_read", Op::ALL.map(Op::import).join(", "))
    } else if module.contains("wbindgen") || module.contains("wbg") || module == "gojs" {
        "it is meant for JavaScript; build for WASI preview 1 (wasm32-wasip1)".into()
    } else {
        format!("a tool can import only from {WASI:?} and {ANCHORITE:?}, so link in the rest")
    };
    LoadError::UnknownImport { module: excerpt(module), name: excerpt(name), help }
}

fn describe(ty: &FuncType) -> String {
    let list = |types: &[ValType]| {
        types.iter().map(|ty| format!("{ty:?}").to_lowercase()).collect::<Vec<_>>().join(", ")
    };
    format!("({}) -> ({})", list(ty.params()), list(ty.results()))
}
