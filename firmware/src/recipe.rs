//! Runs the recipe, which is built into this program.

use std::fs::{self, File};
use std::io::{BufRead as _, BufReader, Write as _};
use std::path::Path;
use std::process::Stdio;

use anchorite_files::building::isolated;
use anchorite_measurement::digest::Digest;

use crate::{FirmwareError, Progress, Variant, at};

macro_rules! recipe_files {
    ($($name:literal),* $(,)?) => { &[$(($name, include_str!(concat!("../recipe/", $name)))),*] };
}

const FILES: &[(&str, &str)] = recipe_files![
    "AnchoritePkg/Anchorite.dsc",
    "AnchoritePkg/Anchorite.fdf",
    "AnchoritePkg/Boot.c",
    "AnchoritePkg/Boot.h",
    "AnchoritePkg/Boot.inf",
    "AnchoritePkg/Debug.c",
    "AnchoritePkg/Entry.nasm",
    "AnchoritePkg/FwCfg.c",
    "AnchoritePkg/Host.c",
    "AnchoritePkg/Host.h",
    "AnchoritePkg/Host.inf",
    "AnchoritePkg/Pci.c",
    "AnchoritePkg/Ram.c",
    "AnchoritePkg/Ram.h",
    "AnchoritePkg/Sha2Lib.inf",
    "AnchoritePkg/Snp.c",
    "AnchoritePkg/Start.c",
    "AnchoritePkg/Start.inf",
    "AnchoritePkg/Tdx.c",
    "AnchoritePkg/Tee.h",
    "build.sh",
    "patches/clear-host-filled-pages.patch",
    "patches/measure-without-acpi.patch",
    "patches/no-build-path.patch",
    "patches/no-interrupts.patch",
    "patches/no-vc-handler.patch",
];

/// Names this version of the script, the patches and our package.
pub fn recipe_digest() -> Digest {
    let files =
        FILES.iter().map(|(name, text)| format!("{name} {}\n", Digest::of(text.as_bytes())));
    Digest::of(files.collect::<String>().as_bytes())
}

/// The first file of this program's recipe that differs in `folder`, a checkout's `firmware/recipe`.
pub fn recipe_differs(folder: &Path) -> Option<&'static str> {
    let same =
        |name, text: &str| fs::read_to_string(folder.join(name)).is_ok_and(|theirs| theirs == text);
    FILES.iter().find(|(name, text)| !same(name, text)).map(|(name, _)| *name)
}

/// Builds from the edk2 archive `source`, and returns the files in the order of [`Variant::ALL`].
pub fn run(
    source: &[u8],
    log: &Path,
    progress: Progress<'_>,
) -> Result<[Vec<u8>; 2], FirmwareError> {
    // edk2's makefiles cannot cope with a space in a path, which a cache folder may well have.
    let scratch = std::env::temp_dir();
    let scratch = tempfile::tempdir_in(&scratch).map_err(at(&scratch))?;
    let (recipe, archive, tree) =
        ["recipe", "edk2.tar.xz", "edk2"].map(|name| scratch.path().join(name)).into();
    for (name, text) in FILES {
        let path = recipe.join(name);
        fs::create_dir_all(path.parent().unwrap_or(&recipe)).map_err(at(&path))?;
        fs::write(&path, text).map_err(at(&path))?;
    }
    fs::write(&archive, source).map_err(at(&archive))?;
    fs::create_dir(&tree).map_err(at(&tree))?;

    let mut transcript = File::create(log).map_err(at(log))?;
    let mut shell = isolated("sh")
        .args([recipe.join("build.sh"), archive])
        .current_dir(&tree)
        .stdout(Stdio::piped())
        .stderr(transcript.try_clone().map_err(at(log))?)
        .spawn()
        .map_err(|_| FirmwareError::MissingTool("sh"))?;
    let output = shell.stdout.take().into_iter().flat_map(|pipe| BufReader::new(pipe).split(b'\n'));
    for line in output.map_while(Result::ok) {
        let line = String::from_utf8_lossy(&line);
        // A log that cannot be written is no reason to abandon the build.
        writeln!(transcript, "{line}").ok();
        if let Some(step) = line.strip_prefix("step: ") {
            progress(step);
        }
    }
    if !shell.wait().map_err(at(log))?.success() {
        return Err(FirmwareError::Build { tail: tail(log), log: log.to_owned() });
    }
    let [snp, tdx] = Variant::ALL.map(|variant| tree.join(variant.file_name()));
    Ok([fs::read(&snp).map_err(at(&snp))?, fs::read(&tdx).map_err(at(&tdx))?])
}

fn tail(log: &Path) -> String {
    let text = fs::read(log).unwrap_or_default();
    let text = String::from_utf8_lossy(&text);
    let lines: Vec<_> = text.lines().filter(|line| !line.trim().is_empty()).collect();
    lines.rchunks(12).next().unwrap_or_default().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_file_of_the_recipe_is_built_in() {
        let recipe = Path::new(env!("CARGO_MANIFEST_DIR")).join("recipe");
        let folders = ["", "AnchoritePkg", "patches"].map(|name| recipe.join(name));
        let entries = folders.iter().flat_map(|folder| fs::read_dir(folder).unwrap());
        let mut found: Vec<_> =
            entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_file()).collect();
        found.sort();
        assert_eq!(found, FILES.iter().map(|(name, _)| recipe.join(name)).collect::<Vec<_>>());
    }
}
