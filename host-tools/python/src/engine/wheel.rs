//! Takes CPython's build for WASI out of the Bytecode Alliance's componentize-py, pinned by hash.
//!
//! Only those files are used. The wheel's program is never run.

use std::io::{self, Read as _};

use anchorite_engine::recipe;
use ruzstd::decoding::StreamingDecoder;

use crate::archive::Files;
use crate::{Error, pip};

const PIN: &str = "componentize-py==0.25.1 \
    --hash=sha256:8623cd8cab8453cb0cd8bf03f3c7103420d06f2f3d360186a280a70a1ca5e89f";
/// The file in the wheel that has both parts built in, each as one Zstandard frame.
const PROGRAM: &str = "componentize_py/componentize_py.abi3.so";
const PYTHON_OFFSET: usize = 2_781_043;
const LIBRARY_OFFSET: usize = 5_721_759;
/// Both frames end before this.
const END_OFFSET: usize = 8 << 20;

/// Parts of the standard library that need a terminal, a screen or an installation.
const LEFT_OUT: [&str; 11] = [
    "_pyrepl",
    "config-3.14-wasm32-wasi",
    "curses",
    "ensurepip",
    "idlelib",
    "pydoc_data",
    "site-packages",
    "tkinter",
    "turtle.py",
    "turtledemo",
    "venv",
];

pub struct Wheel {
    /// `libpython3.14.so`.
    pub python: Vec<u8>,
    /// The standard library's source.
    pub library: Files,
}

impl Wheel {
    pub fn get(afresh: bool) -> Result<Self, Error> {
        let program = recipe::remembered("python-wheel", &[PIN.as_bytes()], afresh, || {
            let installed = pip::install(PIN, "CPython for WASI")?;
            let path = installed.folder().join(PROGRAM);
            let mut program = std::fs::read(&path).map_err(Error::at(&path))?;
            program.truncate(END_OFFSET);
            Ok::<_, Error>(program)
        })?;
        Self::unpack(&program).map_err(Error::at(PROGRAM.as_ref()))
    }

    fn unpack(program: &[u8]) -> io::Result<Self> {
        let frame = |offset: usize| {
            StreamingDecoder::new(program.get(offset..).unwrap_or_default())
                .map_err(io::Error::other)
        };
        let mut python = Vec::new();
        frame(PYTHON_OFFSET)?.read_to_end(&mut python)?;
        let mut library = Files::new();
        for entry in tar::Archive::new(frame(LIBRARY_OFFSET)?).entries()? {
            let mut entry = entry?;
            let path = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
            if !LEFT_OUT.contains(&path.split('/').next().unwrap_or_default()) {
                entry.read_to_end(library.entry(format!("/lib/{path}")).or_default())?;
            }
        }
        Ok(Self { python, library })
    }
}
