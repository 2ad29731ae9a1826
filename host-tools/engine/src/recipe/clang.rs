//! Compiles and links a recipe with clang.

use std::fs;
use std::num::NonZeroUsize;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use anchorite_files::building::isolated;

use super::store::{Key, Store};
use super::{BuildError, Recipe, at, say};

/// The Debian packages that a build needs.
pub const PACKAGES: [&str; 4] = ["clang", "lld", "wasi-libc", "libclang-rt-dev-wasm32"];

/// With these, and only relative paths, an object does not depend on where or when it was compiled.
pub const FLAGS: &[&str] = &["-fdebug-compilation-dir=.", "-Werror=date-time"];

const ENGINE: &str = "engine.wasm";

/// One build, in a folder that holds its source.
struct Build<'a> {
    recipe: &'a Recipe,
    folder: &'a Path,
    /// Where objects are cached, unless the build is to use nothing from earlier ones.
    objects: Option<Store>,
    /// What clang says of its version.
    compiler: Vec<u8>,
}

pub fn build(recipe: &Recipe, afresh: bool) -> Result<Vec<u8>, BuildError> {
    let store = Store::for_user()?;
    let scratch = store.scratch()?;
    let folder = scratch.path();
    let compiler = check_toolchain(recipe.name, folder)?;
    if let Some(upstream) = &recipe.upstream {
        upstream.unpack(recipe.name, folder)?;
    }
    for (name, text) in recipe.files {
        let path = folder.join(name);
        fs::create_dir_all(path.parent().unwrap_or(folder)).map_err(at(&path))?;
        fs::write(&path, text).map_err(at(&path))?;
    }
    let objects = (!afresh).then(|| store.within("objects"));
    let build = Build { recipe, folder, objects, compiler };
    build.compile_all()?;
    build.link()
}

impl Build<'_> {
    /// Each processor takes the next file until none is left.
    fn compile_all(&self) -> Result<(), BuildError> {
        let next = AtomicUsize::new(0);
        let work = || loop {
            let number = next.fetch_add(1, Ordering::Relaxed);
            match self.recipe.compile.get(number) {
                Some(source) => self.compile(source, &object_name(number))?,
                None => return Ok(()),
            }
        };
        let processors = thread::available_parallelism().map_or(1, NonZeroUsize::get);
        thread::scope(|scope| {
            let workers = Vec::from_iter((0..processors).map(|_| scope.spawn(work)));
            workers.into_iter().try_for_each(|worker| {
                worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            })
        })
    }

    fn compile(&self, source: &str, object: &str) -> Result<(), BuildError> {
        let clang = |arguments: &[&str]| {
            let mut clang = isolated("clang");
            clang.args(FLAGS).args(self.recipe.flags).args(arguments).arg(source);
            self.run(&mut clang, &format!("compiling {source}"))
        };
        let path = self.folder.join(object);
        let make = || {
            say(self.recipe.name, format_args!("compiling {source}"));
            clang(&["-c", "-o", object])?;
            fs::read(&path).map_err(at(&path))
        };
        let Some(objects) = &self.objects else { return make().map(drop) };

        // The preprocessed text stands for every header, the C library's too. Our own code may
        // also take in a file of ours through the assembler.
        let text = clang(&["-E"])?;
        let mut parts = vec![self.compiler.as_slice(), &text];
        parts.extend(FLAGS.iter().chain(self.recipe.flags).map(|flag| flag.as_bytes()));
        if !source.starts_with("upstream/") {
            parts.extend(self.recipe.files.iter().map(|(_, text)| text.as_bytes()));
        }
        let found = objects.find_or_make(&Key::new(self.recipe.name, &parts), make)??;
        fs::write(&path, found.bytes).map_err(at(&path))
    }

    fn link(&self) -> Result<Vec<u8>, BuildError> {
        let (program, options) = self.recipe.link.split_first().expect("a recipe names its linker");
        let objects = (0..self.recipe.compile.len()).map(object_name);
        self.run(isolated(program).args(options).args(objects).args(["-o", ENGINE]), "linking")?;
        let path = self.folder.join(ENGINE);
        fs::read(&path).map_err(at(&path))
    }

    fn run(&self, command: &mut Command, step: &str) -> Result<Vec<u8>, BuildError> {
        output(command.current_dir(self.folder)).map_err(|said| BuildError::Compile {
            engine: self.recipe.name,
            step: step.into(),
            said,
        })
    }
}

fn object_name(number: usize) -> String {
    format!("{number}.o")
}

/// Builds the smallest program, so that what is missing is named before anything is fetched.
/// Returns clang's version.
fn check_toolchain(engine: &'static str, folder: &Path) -> Result<Vec<u8>, BuildError> {
    let needs = |missing, program, arguments: &[&str]| {
        output(isolated(program).args(arguments).current_dir(folder))
            .map_err(|_| BuildError::MissingTool { engine, missing })
    };
    let version = needs("clang", "clang", &["--version"])?;
    let probe = folder.join("probe.c");
    fs::write(&probe, "#include <wasi/api.h>\nint main(void) { return 0; }\n")
        .map_err(at(&probe))?;
    needs("wasi-libc", "clang", &["--target=wasm32-wasi", "-c", "probe.c"])?;
    needs("lld, and clang's runtime for wasm", "clang", &["--target=wasm32-wasi", "probe.o"])?;
    Ok(version)
}

/// What a command prints, or else the start of its complaint, where a compiler puts the cause.
fn output(command: &mut Command) -> Result<Vec<u8>, String> {
    match command.output() {
        Ok(output) if output.status.success() => Ok(output.stdout),
        Ok(output) => {
            let said = String::from_utf8_lossy(&output.stderr);
            Err(Vec::from_iter(said.lines().take(40)).join("\n"))
        }
        Err(error) => Err(format!("cannot run {}: {error}", command.get_program().display())),
    }
}
