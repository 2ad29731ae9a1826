//! The per-user store of the edk2 source and of firmware built from it.

use std::fs::{self, File};
use std::io::{BufReader, ErrorKind, Write as _};
use std::os::unix::fs::MetadataExt as _;
use std::path::{Path, PathBuf};

use anchorite_files::building::{self, Shipped};
use anchorite_measurement::digest::Digest;

use crate::provenance::{Records, VERSION};
use crate::{FirmwareError, Progress, Provenance, SOURCE_NAME, Variant};
use crate::{at, recipe, recipe_digest, source, tool};

pub struct Cache {
    root: PathBuf,
}

/// Both firmwares of one build. Their hashes were checked against the record as they were read.
pub struct Firmware {
    pub provenance: Provenance,
    folder: PathBuf,
    files: [Vec<u8>; 2],
}

const RECORD: &str = "provenance.json";

impl Cache {
    /// The cache in `$XDG_CACHE_HOME/anchorite`, or else `~/.cache/anchorite`.
    pub fn for_user() -> Result<Self, FirmwareError> {
        Ok(Self { root: building::cache_folder().ok_or(FirmwareError::NoCache)?.join("firmware") })
    }

    /// The firmware of this program's recipe, if it has been built.
    pub fn find(&self) -> Result<Option<Firmware>, FirmwareError> {
        Firmware::read(self.folder(), None)
    }

    /// The cached firmware, which is built first if it is missing or damaged.
    ///
    /// `archive` is the edk2 source, for a machine that cannot fetch it.
    pub fn build(
        &self,
        archive: Option<&Path>,
        progress: Progress<'_>,
    ) -> Result<Firmware, FirmwareError> {
        let given = archive.map(source::read).transpose()?;
        if let Ok(Some(firmware)) = self.find() {
            return Ok(firmware);
        }
        let _lock = self.lock(progress)?;
        // Whoever held the lock may have built it.
        if let Ok(Some(firmware)) = self.find() {
            return Ok(firmware);
        }
        let firmware = self.compile(given, progress)?;
        firmware.provenance.check_against(&Provenance::known())?;

        for variant in Variant::ALL {
            replace(&firmware.path(variant), firmware.bytes(variant))?;
        }
        // The record comes last, so an interrupted build leaves nothing that looks finished.
        let records = Records { version: VERSION, builds: vec![firmware.provenance.clone()] };
        let text = serde_json::to_string_pretty(&records).expect("a record holds only strings");
        replace(&firmware.folder.join(RECORD), (text + "\n").as_bytes())?;
        Ok(firmware)
    }

    /// Builds afresh, to check somebody else's build. The result is in memory only.
    pub fn rebuild(
        &self,
        archive: Option<&Path>,
        progress: Progress<'_>,
    ) -> Result<Firmware, FirmwareError> {
        let given = archive.map(source::read).transpose()?;
        let _lock = self.lock(progress)?;
        self.compile(given, progress)
    }

    /// Where a build leaves the edk2 archive.
    pub fn source(&self) -> PathBuf {
        self.root.join(SOURCE_NAME)
    }

    fn compile(
        &self,
        given: Option<Vec<u8>>,
        progress: Progress<'_>,
    ) -> Result<Firmware, FirmwareError> {
        let toolchain = tool::toolchain()?;
        let kept = self.source();
        let archive = match given.or_else(|| source::read(&kept).ok()) {
            Some(archive) => archive,
            None => {
                progress(&format!("fetching {SOURCE_NAME}"));
                source::fetch()?
            }
        };
        replace(&kept, &archive)?;

        let files = recipe::run(&archive, &self.root.join("build.log"), progress)?;
        let [snp, tdx] = files.each_ref().map(|bytes| Digest::of(bytes));
        let (source, recipe) = (Digest::of(&archive), recipe_digest());
        let provenance = Provenance { source, recipe, toolchain, snp, tdx };
        Ok(Firmware { provenance, folder: self.folder(), files })
    }

    /// Held until the file is dropped or the process dies. Readers need none.
    fn lock(&self, progress: Progress<'_>) -> Result<File, FirmwareError> {
        let path = self.root.join("lock");
        let waiting = || progress("waiting for another build of the firmware");
        building::lock(&path, waiting).map_err(at(&path))
    }

    fn folder(&self) -> PathBuf {
        self.root.join(format!("{:.16}", recipe_digest().0))
    }
}

impl Firmware {
    /// The firmware that a release archive has beside this program, if it came in one. Others may be able to
    /// write there, so unless it is a known build, its record must belong to the program's owner.
    pub fn shipped() -> Result<Option<Self>, FirmwareError> {
        let Some(Shipped { folder, owner }) = Shipped::beside_this_program() else {
            return Ok(None);
        };
        Self::read(folder.join("firmware"), Some(owner))
    }

    /// Where it is kept.
    pub fn path(&self, variant: Variant) -> PathBuf {
        self.folder.join(variant.file_name())
    }

    pub fn bytes(&self, variant: Variant) -> &[u8] {
        let [snp, tdx] = &self.files;
        match variant {
            Variant::Snp => snp,
            Variant::Tdx => tdx,
        }
    }

    pub fn into_bytes(self, variant: Variant) -> Vec<u8> {
        let [snp, tdx] = self.files;
        match variant {
            Variant::Snp => snp,
            Variant::Tdx => tdx,
        }
    }

    fn read(folder: PathBuf, owner: Option<u32>) -> Result<Option<Self>, FirmwareError> {
        let record = folder.join(RECORD);
        let file = match File::open(&record) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            file => file.map_err(at(&record))?,
        };
        let author = file.metadata().map_err(at(&record))?.uid();
        let records = serde_json::from_reader::<_, Records>(BufReader::new(file)).ok();
        let provenance = records
            .filter(|records| records.version == VERSION)
            .and_then(|mut records| records.builds.pop())
            .filter(|build| build.recipe == recipe_digest())
            .ok_or(FirmwareError::Damaged(record))?;
        provenance.check_against(&Provenance::known())?;
        if owner.is_some_and(|owner| owner != author) && !provenance.is_known() {
            return Err(FirmwareError::Foreign(folder));
        }

        let [snp, tdx] = Variant::ALL.map(|variant| {
            let path = folder.join(variant.file_name());
            let bytes = fs::read(&path).ok();
            let intact = |bytes: &Vec<u8>| Digest::of(bytes) == provenance.digest(variant);
            bytes.filter(intact).ok_or(FirmwareError::Damaged(path))
        });
        Ok(Some(Self { files: [snp?, tdx?], provenance, folder }))
    }
}

/// Writes a file so that a reader sees all of it or none.
fn replace(path: &Path, bytes: &[u8]) -> Result<(), FirmwareError> {
    // The lock keeps other writers away from the draft.
    let draft = path.with_extension("draft");
    path.parent().map_or(Ok(()), fs::create_dir_all).map_err(at(path))?;
    let mut file = File::create(&draft).map_err(at(&draft))?;
    file.write_all(bytes).and_then(|()| file.sync_all()).map_err(at(&draft))?;
    fs::rename(&draft, path).map_err(at(path))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unknown_build_counts_only_if_its_record_has_the_right_owner() {
        let folder = tempfile::tempdir().unwrap();
        let (snp, tdx) = (Digest::of(b"snp"), Digest::of(b"tdx"));
        let (recipe, toolchain) = (recipe_digest(), Default::default());
        let builds = vec![Provenance { source: snp, recipe, toolchain, snp, tdx }];
        let record = serde_json::to_string(&Records { version: VERSION, builds }).unwrap();
        for (name, text) in [("snp.fd", "snp"), ("tdx.fd", "tdx"), (RECORD, &record)] {
            fs::write(folder.path().join(name), text).unwrap();
        }
        let read = |owner| Firmware::read(folder.path().into(), Some(owner));
        let us = fs::metadata(&folder).unwrap().uid();
        assert_eq!(read(us).unwrap().unwrap().bytes(Variant::Snp), b"snp");
        assert!(matches!(read(us + 1), Err(FirmwareError::Foreign(_))));
    }
}
