//! Keeps a project's tools built and signed while its files are being edited.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anchorite_engine::Language;
use anchorite_project::{CONFIG, Project, tools};
use anchorite_sdk::TEMPLATES;
use anyhow::Result;

use super::stamps::Stamps;
use crate::commands::tool::Signer;
use crate::commands::tool::add::Add;
use crate::commands::tool::added::Added;
use crate::commands::tool::sources::Source;
use crate::output::note;

/// The most files that are looked at beside a source that does not build.
const NEIGHBOURS: usize = 2000;
/// The files that are not source, and in which a failed build can be mended.
const SETTINGS: [&str; 3] = ["requirements.txt", "package.json", "tsconfig.json"];

#[derive(Default)]
pub struct Watcher {
    key: Option<PathBuf>,
    stamps: Stamps,
    /// The files that have changed since all was last built and signed.
    changed: BTreeSet<PathBuf>,
    /// What each source's latest build read, outside the project too.
    read: BTreeMap<String, Vec<PathBuf>>,
}

impl Watcher {
    /// `key` is the signer's, if it is not the project's usual one.
    pub fn new(key: Option<PathBuf>) -> Self {
        Self { key, ..Self::default() }
    }

    pub async fn wait_for_change(&mut self) {
        let changed = self.stamps.next_change().await;
        self.changed.extend(changed);
    }

    /// Builds and signs what has changed. That is done on another thread, so that a signal can end it.
    pub async fn update(&mut self) -> Result<Project> {
        let mut watcher = std::mem::take(self);
        let work = move || (watcher.update_here(), watcher);
        let project;
        (project, *self) = tokio::task::spawn_blocking(work).await?;
        project
    }

    fn update_here(&mut self) -> Result<Project> {
        self.stamps.watch([CONFIG.into()]);
        let project = Project::here()?;
        let sources = Source::all(&project);
        // Files are stamped before they are read, so that an edit during a build leads to another.
        self.stamps.watch(self.files_of(&project, &sources));

        for source in &sources {
            let name = &source.origin.name;
            let Some(file) = source.file().filter(|file| file.exists()) else { continue };
            let read = self.read.get(name).into_iter().flatten().cloned();
            let is_touched = source.inputs().chain(read).any(|path| self.changed.contains(&path));
            if is_touched || source.is_stale(&project)? {
                self.build(name, &file).inspect_err(|_| self.watch_around(name, &file))?;
            }
        }
        for name in project.tool_names() {
            if let Some(module) =
                compiled(&name).find(|it| self.changed.contains(it) && it.exists())
            {
                self.build(&name, &module)?;
            }
        }
        let project = Project::here()?;
        for name in project.tool_names() {
            if own_files(&name).iter().any(|path| self.changed.contains(path)) {
                self.sign_again(&project, &name)?;
            }
        }
        self.changed.clear();
        self.stamps.watch_only(self.files_of(&project, &Source::all(&project)));
        Ok(project)
    }

    fn build(&mut self, name: &str, file: &Path) -> Result<()> {
        note(format_args!("Building {name} from {}.", file.display()));
        let project = Project::here()?;
        let mut add = Add::again(name, file);
        add.signer.key.clone_from(&self.key);
        let draft = add.draft(&project)?;
        self.stamps.watch(draft.inputs.clone());
        // What is written here is no reason to build again, but an edit during the build is.
        let names = draft.tools.iter().map(|tool| &tool.package.manifest.name).chain(&draft.gone);
        let mut written = Vec::from_iter(names.flat_map(|name| own_files(name)));
        written.push(CONFIG.into());
        written.retain(|path| !self.stamps.has_changed(path));
        add.save(&project, &draft)?;
        written.into_iter().for_each(|path| self.stamps.accept(path));
        // A new tool has no targets yet, and an agent may have been calling one that is gone.
        if Project::here()?.tool_names() != project.tool_names() {
            note(Added::of(&project.root, &draft).text());
        }
        self.read.insert(name.into(), draft.inputs);
        Ok(())
    }

    /// Signs a tool whose manifest or module is no longer what was signed, at the level that it had.
    fn sign_again(&mut self, project: &Project, name: &str) -> Result<()> {
        let package = tools::read(&project.root, name)?;
        let Some(signed) = package.voucher.as_ref().map(|signed| &signed.statement) else {
            return Ok(());
        };
        if *signed != package.voucher_for(signed.signer, signed.level) {
            let key = Signer { key: self.key.clone() }.read(project)?;
            let (level, policy) = (signed.level, project.policy_around(&package)?);
            tools::write_signature(&project.root, &tools::sign(&policy, package, &key, level)?)?;
            self.stamps.accept(tools::path(&project.root, name, "sig"));
            note(format_args!("Signed {name} at level {level}."));
        }
        Ok(())
    }

    fn files_of(&self, project: &Project, sources: &[Source]) -> BTreeSet<PathBuf> {
        let mut files = BTreeSet::from([CONFIG.into()]);
        for name in project.tool_names() {
            files.extend(own_files(&name).into_iter().chain(compiled(&name)));
        }
        files.extend(sources.iter().flat_map(Source::inputs));
        files.extend(sources.iter().flat_map(Source::data_folders).flat_map(with_contents));
        files.extend(self.read.values().flatten().cloned());
        files
    }

    /// A build that fails does not say what it read, and the fault may be in a file that is new. So until
    /// one succeeds, a change to any source or folder beside this one counts.
    fn watch_around(&mut self, name: &str, file: &Path) {
        let mut unread = Vec::from_iter(file.parent().map(|folder| Path::new(".").join(folder)));
        let mut found = Vec::new();
        while let Some(folder) = unread.pop().filter(|_| found.len() < NEIGHBOURS) {
            for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
                let (path, name) = (entry.path(), entry.file_name());
                let is_made = ["node_modules", "target", "build"].iter().any(|made| name == *made);
                if Language::of(&path, &[]).is_some() || SETTINGS.iter().any(|it| name == *it) {
                    found.push(path);
                } else if path.is_dir() && !is_made && !name.as_encoded_bytes().starts_with(b".") {
                    unread.push(path);
                }
            }
            // The build itself may have made files in it.
            self.stamps.accept(folder.clone());
            found.push(folder);
        }
        self.stamps.watch(found.clone());
        let read = self.read.entry(name.into()).or_default();
        read.retain(|path| !found.contains(path));
        read.extend(found);
    }
}

/// `path`, and all under it that is not hidden. A folder's stamp shows that a file has come or gone.
fn with_contents(path: PathBuf) -> Vec<PathBuf> {
    let entries = (!path.is_symlink()).then(|| fs::read_dir(&path).ok()).flatten();
    let entries = entries.into_iter().flatten().flatten();
    let shown = entries.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    shown.flat_map(|entry| with_contents(entry.path())).chain([path]).collect()
}

fn own_files(name: &str) -> [PathBuf; 3] {
    ["toml", "wasm", "sig"].map(|extension| tools::path(Path::new(""), name, extension))
}

/// Where the commands that `tool new` gives leave a compiled tool's module.
fn compiled(name: &str) -> impl Iterator<Item = PathBuf> + use<> {
    let folder = format!("tools/{name}");
    let modules = TEMPLATES.iter().map(move |template| PathBuf::from(template.module(&folder)));
    modules.filter(|path| path.extension().is_some_and(|extension| extension == "wasm"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_comes_or_goes_beside_a_python_tool_is_a_change() {
        let folder = tempfile::tempdir().unwrap();
        anchorite_project::starter::init(folder.path()).unwrap();
        let path = |name: &str| folder.path().join("tools/letter").join(name);
        let (_, template) = anchorite_sdk::PYTHON[0];
        let main = format!("{template}\ntry: import extra\nexcept ImportError: pass\n");
        fs::create_dir_all(path("resources/empty")).unwrap();
        fs::write(path("main.py"), main).unwrap();
        fs::write(path("resources/old"), "").unwrap();
        let project = Project::load(folder.path()).unwrap();
        let add = Add::again("letter", &path("main.py"));
        add.save(&project, &add.draft(&project).unwrap()).unwrap();

        let project = Project::load(folder.path()).unwrap();
        let sources = Source::all(&project);
        let is_stale = || sources.iter().any(|source| source.is_stale(&project).unwrap());
        for name in ["templates/a", "resources/empty/a", "requirements.txt", "extra.py"] {
            assert!(!is_stale(), "before {name}");
            let mut watcher = Watcher::default();
            let watched = watcher.files_of(&project, &sources);
            watcher.stamps.watch(watched.clone());
            anchorite_project::files::write(&path(name), "six").unwrap();
            assert!(is_stale(), "{name}");
            assert!(watched.iter().any(|path| watcher.stamps.has_changed(path)), "{name}");
            fs::remove_file(path(name)).unwrap();
        }
        fs::write(path("resources/.old.swp"), "").unwrap();
        assert!(!is_stale());
        fs::remove_file(path("resources/old")).unwrap();
        assert!(is_stale());
    }

    #[test]
    fn after_a_failed_build_the_list_of_packages_is_watched() {
        let folder = tempfile::tempdir().unwrap();
        let requirements = folder.path().join("requirements.txt");
        fs::write(&requirements, "").unwrap();
        let mut watcher = Watcher::default();
        watcher.watch_around("letter", &folder.path().join("main.py"));
        fs::write(&requirements, "jinja2\n").unwrap();
        assert!(watcher.stamps.has_changed(&requirements));
        assert!(watcher.read["letter"].contains(&requirements));
    }
}
