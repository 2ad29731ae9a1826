//! The programs that a build runs, and their versions.

use std::collections::BTreeMap;

use anchorite_files::building::isolated;

use crate::FirmwareError;

/// Checks that everything a build needs is here, and names the versions that shape its result.
pub fn toolchain() -> Result<BTreeMap<String, String>, FirmwareError> {
    for program in ["make", "patch", "python3", "tar", "xz"] {
        version(program)?;
    }
    let versions = ["gcc", "ld", "nasm"].map(|name| Ok((name.to_owned(), version(name)?)));
    let versions = versions.into_iter().collect::<Result<_, _>>()?;
    let header = ["-E", "-include", "uuid/uuid.h", "-x", "c", "/dev/null"];
    first_line("gcc", &header).ok_or(FirmwareError::MissingTool("the headers of libuuid"))?;
    Ok(versions)
}

fn version(program: &'static str) -> Result<String, FirmwareError> {
    first_line(program, &["--version"]).ok_or(FirmwareError::MissingTool(program))
}

fn first_line(program: &str, arguments: &[&str]) -> Option<String> {
    let output = isolated(program).args(arguments).output().ok()?;
    let line = String::from_utf8_lossy(&output.stdout).lines().next()?.to_owned();
    output.status.success().then_some(line)
}
