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
    } else {
        made_for(module, name).into()
    };
    LoadError::UnknownImport { module: excerpt(module), name: excerpt(name), help }
}

/// What to do about an import, by the toolchain that it betrays.
fn made_for(module: &str, name: &str) -> &'static str {
    let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
    match module {
        _ if module.starts_with("wasi:") => {
            "it belongs to WASI preview 2; build for preview 1 (wasm32-wasip1)"
        }
        "gojs" | "go" => "it is meant for JavaScript; build with GOOS=wasip1, not GOOS=js",
        _ if module.contains("wbindgen") || starts(&["__wbindgen", "__wbg_"]) => {
            "it is meant for JavaScript; remove wasm-bindgen, and the features such as \"js\" that \
             bring it in (`cargo tree -i wasm-bindgen`), or build for wasm32-wasip1"
        }
        "env" if matches!(name, "abort" | "trace" | "seed" | "console.log" | "Date.now") => {
            "AssemblyScript expects it from JavaScript; build with @assemblyscript/wasi-shim, as \
             `anchorite tool new NAME --language typescript` does"
        }
        // At -O3, Emscripten shortens the module's name to this.
        "a" if name.len() <= 2 => EMSCRIPTEN,
        "env" if name.contains("emscripten") || starts(&["__syscall_", "invoke_"]) => EMSCRIPTEN,
        "env" if name.ends_with("_js") || name.ends_with("TempRet0") => EMSCRIPTEN,
        _ => {
            "a tool can import only from \"wasi_snapshot_preview1\" and \"anchorite\", so link in the rest"
        }
    }
}

const EMSCRIPTEN: &str =
    "it comes from Emscripten's JavaScript; build with clang --target=wasm32-wasi in place of emcc";

fn describe(ty: &FuncType) -> String {
    let list = |types: &[ValType]| {
        types.iter().map(|ty| format!("{ty:?}").to_lowercase()).collect::<Vec<_>>().join(", ")
    };
    format!("({}) -> ({})", list(ty.params()), list(ty.results()))
}
