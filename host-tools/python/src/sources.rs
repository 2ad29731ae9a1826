//! The user's files that go into a tool: the modules that it imports, and two folders of data.
//!
//! Nothing else beside the source can be read, since keys and confidential data may lie there too.

use std::path::{Component, Path, PathBuf};

use anchorite_wire::limits::PAYLOAD_BYTES;

use crate::Error;
use crate::archive::{self, Files};

/// Where the source's folder is within the sandbox.
const ROOT: &str = "/tool";
/// Its files are taken byte for byte.
const RESOURCES: &str = "resources";
/// Its files are text, like source, and do not depend on the editor that saved them.
const TEMPLATES: &str = "templates";
const DATA_FOLDERS: [&str; 2] = [RESOURCES, TEMPLATES];
const DATA_BYTES: usize = 16 << 20;

pub struct Sources {
    /// The name of the file that has the tools.
    pub main: String,
    pub files: Files,
    /// Where those were read from, and where a module was looked for in vain.
    pub inputs: Vec<PathBuf>,
    folder: PathBuf,
}

impl Sources {
    pub fn open(source: &Path) -> Result<Self, Error> {
        let main = source.file_name().and_then(|name| name.to_str());
        let mut sources = Self {
            main: main.ok_or_else(|| Error::FileName(source.into()))?.into(),
            files: Files::new(),
            inputs: Vec::new(),
            folder: source.parent().unwrap_or(source).into(),
        };
        sources.add(&sources.main.clone())?;
        for name in DATA_FOLDERS {
            let folder = own_path(&sources.folder, name)?;
            if folder.is_dir() {
                let paths = archive::walk(&folder)?;
                let root = format!("{ROOT}/{name}");
                for (path, bytes) in archive::read(&paths, &root, &folder, DATA_BYTES)? {
                    let text = anchorite_files::text(&folder, bytes.clone()).ok();
                    let text = text.filter(|text| name == TEMPLATES && !text.contains('\0'));
                    sources.files.insert(path, text.map_or(bytes, String::into_bytes));
                }
                sources.inputs.extend(paths.into_values());
            }
        }
        Ok(sources)
    }

    /// The text of the module at `path` within the source's folder, if there is one. It is taken in.
    pub fn module(&mut self, path: &str) -> Result<Option<Vec<u8>>, Error> {
        if let Some(text) = self.files.get(&format!("{ROOT}/{path}")) {
            return Ok(Some(text.clone()));
        }
        let is_within =
            Path::new(path).components().all(|part| matches!(part, Component::Normal(_)));
        if !is_within || !path.ends_with(".py") {
            return Ok(None);
        }
        let file = self.folder.join(path);
        if file.is_file() {
            return self.add(path).map(Some);
        }
        if !self.inputs.contains(&file) {
            self.inputs.push(file);
        }
        Ok(None)
    }

    /// Puts the paths that the user knows into a message from the sandbox.
    pub fn with_real_paths(&self, message: &str) -> String {
        let inside = format!("{ROOT}/");
        let outside = self.folder.join("").display().to_string();
        let message = message.replace(&format!("\"{inside}"), &format!("\"{outside}"));
        message.strip_prefix(&inside).map_or_else(|| message.clone(), |rest| outside.clone() + rest)
    }

    fn add(&mut self, name: &str) -> Result<Vec<u8>, Error> {
        let path = own_path(&self.folder, name)?;
        let bytes = anchorite_files::read(&path, PAYLOAD_BYTES).map_err(Error::file)?;
        let text = anchorite_files::text(&path, bytes).map_err(Error::file)?.into_bytes();
        self.files.insert(format!("{ROOT}/{name}"), text.clone());
        self.inputs.push(path);
        Ok(text)
    }
}

/// The folders beside `source` whose files a build takes in. They need not exist.
pub fn data_folders(source: &Path) -> [PathBuf; 2] {
    DATA_FOLDERS.map(|name| source.with_file_name(name))
}

/// The files that a build would now take in from those.
pub fn data_files(source: &Path) -> Result<Vec<PathBuf>, Error> {
    let mut files = Vec::new();
    for name in DATA_FOLDERS {
        let folder = own_path(source.parent().unwrap_or(source), name)?;
        if folder.is_dir() {
            files.extend(archive::walk(&folder)?.into_values());
        }
    }
    Ok(files)
}

/// The path of `name` within `folder`, unless a link lies on the way, which could lead to any file.
pub fn own_path(folder: &Path, name: &str) -> Result<PathBuf, Error> {
    let mut path = folder.to_owned();
    for part in Path::new(name) {
        path.push(part);
        if path.is_symlink() {
            return Err(Error::Link(path));
        }
    }
    Ok(path)
}
