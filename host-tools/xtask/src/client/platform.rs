//! The platforms of the client, under the names that Rust, Python and npm give them.

use anyhow::{Context as _, Result};

use crate::shell::PLATFORM;

pub struct Platform {
    pub target: &'static str,
    /// A wheel's platform tag, with the oldest system that the program starts on.
    pub wheel: &'static str,
    pub os: &'static str,
    pub cpu: &'static str,
}

/// The one build for Windows that Linux can link.
pub const MINGW: &str = "x86_64-pc-windows-gnu";
pub const APPLE_SILICON: &str = "aarch64-apple-darwin";

static PLATFORMS: [Platform; 5] = [
    Platform { target: PLATFORM, wheel: "manylinux_2_34_x86_64", os: "linux", cpu: "x64" },
    Platform { target: APPLE_SILICON, wheel: "macosx_11_0_arm64", os: "darwin", cpu: "arm64" },
    Platform {
        target: "x86_64-apple-darwin",
        wheel: "macosx_10_12_x86_64",
        os: "darwin",
        cpu: "x64",
    },
    Platform { target: "x86_64-pc-windows-msvc", wheel: "win_amd64", os: "win32", cpu: "x64" },
    Platform { target: MINGW, wheel: "win_amd64", os: "win32", cpu: "x64" },
];

impl Platform {
    pub fn of(target: &str) -> Result<&'static Self> {
        PLATFORMS.iter().find(|it| it.target == target).with_context(|| {
            let known = PLATFORMS.each_ref().map(|it| it.target).join(", ");
            format!("the client has no packages for {target}\n  help: it has them for {known}")
        })
    }

    pub fn program(&self) -> &'static str {
        if self.os == "win32" { "anchorite.exe" } else { "anchorite" }
    }

    /// Whether the header of `program` names this system's format and this processor.
    pub fn runs(&self, program: &[u8]) -> bool {
        let has = |at: usize, bytes| program.get(at..).is_some_and(|it| it.starts_with(bytes));
        match (self.os, self.cpu) {
            ("linux", _) => has(0, b"\x7fELF") && has(18, b"\x3e\0"),
            ("darwin", "arm64") => has(0, b"\xcf\xfa\xed\xfe\x0c\0\0\x01"),
            ("darwin", _) => has(0, b"\xcf\xfa\xed\xfe\x07\0\0\x01"),
            _ => {
                let header = program.get(0x3c..).and_then(<[u8]>::first_chunk);
                let header = header.map(|at| u32::from_le_bytes(*at) as usize);
                has(0, b"MZ") && header.is_some_and(|at| has(at, b"PE\0\0\x64\x86"))
            }
        }
    }
}
