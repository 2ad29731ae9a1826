//! Loads tools that share modules and layers, each of which is compiled or decoded once.

use std::collections::BTreeMap;

use anchorite_wire::fixed::{Digest, hash};
use anchorite_wire::layer::{Bases, DEPTH, Layer};
use anchorite_wire::limits::MODULE_BYTES;
use anchorite_wire::manifest::Manifest;

use crate::compiled::Compiled;
use crate::failure::LoadError;
use crate::program::Program;

/// What has been loaded so far, by the hash of its file.
#[derive(Default)]
pub struct Loader(BTreeMap<Digest, Compiled>);

impl Loader {
    /// Loads a tool's file, which is a module, or a layer on one of `bases`. Returns its hash too.
    pub fn load(
        &mut self,
        file: &[u8],
        bases: &Bases,
        manifest: &Manifest,
    ) -> Result<(Program, Digest), LoadError> {
        let digest = hash(&[file]);
        let compiled = self.compile(digest, file, bases, DEPTH)?;
        let is_declared = |capability| manifest.capabilities.contains_key(&capability);
        Ok((Program::new(compiled, manifest.limits, is_declared)?, digest))
    }

    /// `digest` is the hash of `file`, which may have at most `depth` layers.
    fn compile(
        &mut self,
        digest: Digest,
        file: &[u8],
        bases: &Bases,
        depth: usize,
    ) -> Result<Compiled, LoadError> {
        if let Some(compiled) = self.0.get(&digest) {
            return Ok(compiled.clone());
        }
        let compiled = match Layer::decode(file).map_err(|_| LoadError::DamagedLayer)? {
            None => Compiled::module(file)?,
            Some(_) if file.len() > MODULE_BYTES => {
                return Err(LoadError::LayerTooLarge(file.len()));
            }
            Some(layer) => {
                let depth = depth.checked_sub(1).ok_or(LoadError::TooManyLayers)?;
                let is_base =
                    |base: &[u8]| self.0.contains_key(&layer.base) || hash(&[base]) == layer.base;
                let base = bases.get(&layer.base).filter(|base| is_base(base));
                let base = base.ok_or(LoadError::NoBase(layer.base))?;
                self.compile(layer.base, base, bases, depth)?.with(layer)?
            }
        };
        self.0.insert(digest, compiled.clone());
        Ok(compiled)
    }
}
