//! Builds tools from TypeScript and JavaScript, and runs them in the guest's sandbox.

mod building;
mod fetching;
mod language;
mod packages;
mod web;

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use anchorite_engine::{Built, Context, Destination, Function};
use anchorite_sandbox::{Environment, Step};
use anchorite_wire::effect::{Answer, Effect};
use serde_json::{Value, json};
use tempfile::TempDir;

const IMPORT: &str = "import { tool } from \"anchorite\";";

/// A folder of source files, with a name that people's folders have.
struct Folder(TempDir);

/// What one call did.
struct Call {
    result: Result<String, String>,
    effects: Vec<Effect>,
    prints: String,
    fuel: u64,
}

impl Folder {
    fn new() -> Self {
        Self(TempDir::with_prefix("projet d'été, ").unwrap())
    }

    /// It has the packages that the lock file in `manifests` lists.
    fn with_packages(manifests: &str) -> Self {
        let folder = Self::new();
        for name in ["package.json", "package-lock.json", ".npmrc"] {
            let source = Path::new(env!("CARGO_MANIFEST_DIR")).join(manifests).join(name);
            folder.write(name, fs::read(source).unwrap());
        }
        let mut npm = Command::new("npm");
        npm.args(["ci", "--omit=dev", "--prefer-offline", "--no-audit", "--no-fund"]);
        let installed = npm.current_dir(folder.0.path()).output().unwrap();
        assert!(installed.status.success(), "{}", String::from_utf8_lossy(&installed.stderr));
        folder
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    fn link(&self, name: &str, target: &str) {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::os::unix::fs::symlink(self.0.path().join(target), path).unwrap();
    }

    fn try_build(&self, name: &str, source: impl AsRef<[u8]>) -> Result<Built, String> {
        self.write(name, source);
        let context = Context { destinations: destinations(), ..Context::default() };
        anchorite_javascript::build(&self.0.path().join(name), &context)
            .map_err(|it| it.to_string())
    }

    #[track_caller]
    fn build(&self, name: &str, source: impl AsRef<[u8]>) -> Vec<Function> {
        self.try_build(name, source).unwrap_or_else(|error| panic!("{error}")).functions
    }
}

impl Call {
    fn of(function: &Function, arguments: &Value) -> Self {
        Self::with(function, arguments, 0, |_| Answer::Missing)
    }

    /// `seed` also moves the clock, by seconds.
    fn with(
        function: &Function,
        arguments: &Value,
        seed: u8,
        mut answer: impl FnMut(&Effect) -> Answer,
    ) -> Self {
        let unix_millis = 1_700_000_000_000 + 1000 * u64::from(seed);
        let environment = Environment { unix_millis, seed: [seed; 32] };
        let program = function.stack.program(function.limits).unwrap();
        let mut run =
            program.start(arguments.to_string().into(), environment, function.limits.fuel);
        run.keep_prints(1 << 16);
        let mut effects = Vec::new();
        let result = loop {
            match run.step() {
                Step::Yield => {}
                Step::Effect(effect) => {
                    run.answer(answer(&effect));
                    effects.push(effect);
                }
                Step::Done(result) => break result,
            }
        };
        Self {
            result: result.map(|it| String::from_utf8(it).unwrap()).map_err(|it| it.to_string()),
            effects,
            prints: String::from_utf8(run.prints().into()).unwrap(),
            fuel: run.fuel_used(),
        }
    }

    #[track_caller]
    fn json(&self) -> Value {
        serde_json::from_str(self.result.as_ref().unwrap()).unwrap()
    }

    #[track_caller]
    fn fails(&self, parts: &[&str]) {
        assert_has(self.result.as_ref().unwrap_err(), parts);
    }
}

/// Runs the body of an async function that has the SDK as `sdk`. What it returns becomes JSON.
fn evaluate(body: &str, answer: impl FnMut(&Effect) -> Answer) -> Call {
    static EVALUATOR: LazyLock<Function> = LazyLock::new(|| {
        let source = r#"import * as sdk from "anchorite";
            const AsyncFunction = (async () => {}).constructor;
            export default sdk.tool({
              description: "Evaluates.",
              run: async ({ body }) => JSON.stringify(await AsyncFunction("sdk", body)(sdk)),
            });"#;
        Folder::new().build("lone.mjs", source).remove(0)
    });
    Call::with(&EVALUATOR, &json!({ "body": body }), 0, answer)
}

fn destinations() -> Vec<Destination> {
    let all = [
        ("reading", "https://api.test", "/v1", "GET"),
        ("writing", "https://api.test", "/v1", "POST"),
        ("files", "https://api.test", "/v1/files/", "GET"),
        ("one", "https://twice.test:8443", "/", "GET"),
        ("other", "https://twice.test:8443", "/", "GET"),
    ];
    let destination = |(name, url, path, method): (&str, &str, &str, &str)| Destination {
        name: name.into(),
        url: url.into(),
        paths: vec![path.into()],
        methods: vec![method.into()],
        secret_header: None,
    };
    all.map(destination).into()
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}
