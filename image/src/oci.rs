//! An image as an OCI layout: a folder that any registry client can push and pull.

use std::fs::{self, File};
use std::io::{self, Read as _};
use std::path::{Path, PathBuf};

use anchorite_measurement::digest::Digest;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::release::{Description, Image, VERSION};

/// Bytes, with their hash.
#[derive(Clone, PartialEq)]
pub struct Blob {
    bytes: Vec<u8>,
    digest: Digest,
}

/// A layout whose index has been read, so that its digest can be checked before its contents.
pub struct Layout {
    folder: PathBuf,
    manifest: Descriptor,
}

#[derive(Debug, thiserror::Error)]
pub enum LayoutError {
    #[error("{}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("not the OCI layout of an Anchorite image: {0}")]
    Malformed(String),
    #[error("the {part} in this layout is not the one that was built: it should be {expected}")]
    Tampered { part: &'static str, expected: Digest },
}

const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const CONFIG: &str = "application/vnd.anchorite.launch.v1+json";
const BOOT_FILE: &str = "application/vnd.anchorite.boot-file.v1";
const FIRMWARE: &str = "application/vnd.anchorite.firmware.v1";
const SBOM: &str = "application/vnd.cyclonedx+json";

/// The limits for an index, manifest or configuration, and for a layer.
const LARGEST_DOCUMENT: u64 = 1 << 20;
const LARGEST_LAYER: u64 = 512 << 20;

impl Blob {
    pub fn new(bytes: Vec<u8>) -> Self {
        Self { digest: Digest::of(&bytes), bytes }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn digest(&self) -> Digest {
        self.digest
    }

    /// Makes the file at `path` a copy of it.
    pub fn save(&self, path: &Path) -> Result<(), LayoutError> {
        write_if_changed(path, &self.bytes)
    }

    /// Where it lies in the layout at `folder`.
    pub fn path(&self, folder: &Path) -> PathBuf {
        blob_path(folder, self.digest)
    }

    fn descriptor(&self, media_type: &str, annotations: serde_json::Value) -> serde_json::Value {
        let (digest, size) = (self.digest, self.bytes.len());
        json!({ "mediaType": media_type, "digest": digest, "size": size, "annotations": annotations })
    }
}

impl Image {
    /// The manifest, which is the file to give to `cosign sign-blob`.
    pub fn manifest(&self) -> &Blob {
        &self.manifest
    }

    /// Makes `folder` the layout of this image. Blobs of an earlier image are removed.
    pub fn write(&self, folder: &Path) -> Result<(), LayoutError> {
        let store = folder.join(BLOBS);
        fs::create_dir_all(&store).map_err(at(&store))?;
        let blobs = [&self.boot_file, &self.sbom, &self.config, &self.manifest];
        let blobs: Vec<_> = blobs.into_iter().chain(&self.firmware).collect();
        for blob in &blobs {
            blob.save(&blob.path(folder))?;
        }
        let tag = json!({ "org.opencontainers.image.ref.name": "latest" });
        let index =
            json!({ "schemaVersion": 2, "manifests": [self.manifest.descriptor(MANIFEST, tag)] });
        write_if_changed(&folder.join("oci-layout"), br#"{"imageLayoutVersion":"1.0.0"}"#)?;
        write_if_changed(&folder.join("index.json"), &canonical(index))?;

        for entry in fs::read_dir(&store).map_err(at(&store))? {
            let path = entry.map_err(at(&store))?.path();
            // A name with an extension is the draft of another process.
            if path.extension().is_none() && blobs.iter().all(|blob| blob.path(folder) != path) {
                fs::remove_file(&path).ok();
            }
        }
        Ok(())
    }
}

impl Layout {
    pub fn open(folder: &Path) -> Result<Self, LayoutError> {
        #[derive(Deserialize)]
        struct Index {
            manifests: Vec<Descriptor>,
        }

        let index = read_at_most(&folder.join("index.json"), LARGEST_DOCUMENT)?;
        let Index { mut manifests } = parse("index", &index)?;
        // Signatures and attestations that were copied along have an artifact type of their own.
        manifests.retain(|entry| entry.artifact_type.as_ref().is_none_or(|kind| kind == CONFIG));
        manifests.sort_by_key(|entry| entry.digest);
        manifests.dedup_by_key(|entry| entry.digest);
        match <[_; 1]>::try_from(manifests) {
            Ok([manifest]) => Ok(Self { folder: folder.to_owned(), manifest }),
            Err(all) => Err(LayoutError::Malformed(format!(
                "it holds {} images; copy the one that you mean to a folder of its own",
                all.len()
            ))),
        }
    }

    /// The digest of the manifest.
    pub fn digest(&self) -> Digest {
        self.manifest.digest
    }

    /// Reads the image with that digest, checking the hash of every blob.
    pub fn load(&self) -> Result<Image, LayoutError> {
        #[derive(Deserialize)]
        struct Manifest {
            config: Descriptor,
            layers: Vec<Descriptor>,
        }
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }

        let manifest = self.blob("manifest", &self.manifest, LARGEST_DOCUMENT)?;
        let Manifest { config, layers } = parse("manifest", &manifest.bytes)?;
        let kinds: Vec<_> = [&config].into_iter().chain(&layers).map(|d| &*d.media_type).collect();
        let (boot_file, sbom, firmware) = match (&kinds[..], &layers[..]) {
            ([CONFIG, BOOT_FILE, SBOM], [boot_file, sbom]) => (boot_file, sbom, None),
            ([CONFIG, BOOT_FILE, SBOM, FIRMWARE], [boot_file, sbom, firmware]) => {
                (boot_file, sbom, Some(firmware))
            }
            _ => return Err(LayoutError::Malformed("its manifest lists other parts".into())),
        };

        let config = self.blob("launch description", &config, LARGEST_DOCUMENT)?;
        let Versioned { version } = parse("launch description", &config.bytes)?;
        if version != VERSION {
            let why = format!("it has version {version}, and this program reads version {VERSION}");
            return Err(LayoutError::Malformed(why));
        }
        let description: Description = parse("launch description", &config.bytes)?;
        Ok(Image {
            description,
            boot_file: self.blob("boot file", boot_file, LARGEST_LAYER)?,
            firmware: firmware
                .map(|entry| self.blob("firmware", entry, LARGEST_LAYER))
                .transpose()?,
            sbom: self.blob("SBOM", sbom, LARGEST_LAYER)?,
            config,
            manifest,
        })
    }

    fn blob(
        &self,
        part: &'static str,
        entry: &Descriptor,
        limit: u64,
    ) -> Result<Blob, LayoutError> {
        if entry.size > limit {
            return Err(LayoutError::Malformed(format!("its {part} is over {} MiB", limit >> 20)));
        }
        let bytes = read_at_most(&blob_path(&self.folder, entry.digest), entry.size + 1)?;
        let blob = Blob::new(bytes);
        if blob.digest != entry.digest || blob.bytes.len() as u64 != entry.size {
            return Err(LayoutError::Tampered { part, expected: entry.digest });
        }
        Ok(blob)
    }
}

pub(crate) fn manifest(
    config: &Blob,
    boot_file: &Blob,
    firmware: Option<&Blob>,
    sbom: &Blob,
) -> Blob {
    let title = |name| json!({ "org.opencontainers.image.title": name });
    let mut layers = vec![
        boot_file.descriptor(BOOT_FILE, title("boot.efi")),
        sbom.descriptor(SBOM, title("sbom.cdx.json")),
    ];
    layers.extend(firmware.map(|firmware| firmware.descriptor(FIRMWARE, title("firmware.fd"))));
    let about = match firmware {
        Some(_) => "An Anchorite image for a confidential VM",
        None => "An Anchorite image for a test boot: no TEE, no firmware, and nothing confidential",
    };
    Blob::new(canonical(json!({
        "schemaVersion": 2,
        "mediaType": MANIFEST,
        "config": config.descriptor(CONFIG, title("launch.json")),
        "layers": layers,
        "annotations": { "org.opencontainers.image.description": about },
    })))
}

/// JSON with sorted keys, whichever features of `serde_json` the rest of the program turns on.
pub(crate) fn canonical(document: impl Serialize) -> Vec<u8> {
    let mut value = serde_json::to_value(document).expect("every key here is a string");
    value.sort_all_objects();
    serde_json::to_vec(&value).expect("a JSON value can be written")
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Descriptor {
    media_type: String,
    artifact_type: Option<String>,
    digest: Digest,
    size: u64,
}

const BLOBS: &str = "blobs/sha256";

fn blob_path(folder: &Path, digest: Digest) -> PathBuf {
    folder.join(BLOBS).join(digest.0.to_string())
}

fn parse<T: DeserializeOwned>(part: &str, bytes: &[u8]) -> Result<T, LayoutError> {
    serde_json::from_slice(bytes).map_err(|error| {
        let why = anchorite_wire::text::quoted(&error.to_string());
        LayoutError::Malformed(format!("its {part} cannot be read: {why}"))
    })
}

fn read_at_most(path: &Path, limit: u64) -> Result<Vec<u8>, LayoutError> {
    let read = || {
        // Opening a pipe that somebody put in the layout would wait for ever.
        let metadata = fs::metadata(path)?;
        if !metadata.is_file() {
            return Err(io::Error::other("not a regular file"));
        }
        let mut bytes = Vec::with_capacity(metadata.len().min(limit).try_into().unwrap_or(0));
        File::open(path)?.take(limit).read_to_end(&mut bytes).map(|_| bytes)
    };
    read().map_err(at(path))
}

/// Replaces a file in one step, since a VM may be starting from it.
fn write_if_changed(path: &Path, bytes: &[u8]) -> Result<(), LayoutError> {
    if read_at_most(path, bytes.len() as u64 + 1).is_ok_and(|old| old == bytes) {
        return Ok(());
    }
    let draft = path.with_extension(std::process::id().to_string());
    fs::write(&draft, bytes).and_then(|()| fs::rename(&draft, path)).map_err(at(path))
}

fn at(path: &Path) -> impl Fn(io::Error) -> LayoutError {
    move |cause| LayoutError::Io { path: path.to_owned(), cause }
}
