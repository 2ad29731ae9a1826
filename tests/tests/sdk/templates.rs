//! From an empty folder to calls in the booted guest, by the commands that `tool new` prints.

use std::fs;

use anchorite_sandbox::Program;
use anchorite_tests::https::{Authority, Server};
use anchorite_tests::office::{Office, PUBLIC};
use anchorite_tests::toolchains::run;
use anchorite_tests::{Project, repository};
use serde_json::{Value, json};

use crate::{block, effects};

/// Each language, its probe, and a line that reads a record.
const LANGUAGES: [(&str, &str, &str); 4] = [
    ("rust", "examples/probe.rs", ""),
    ("c", "probe.c", r#"anchorite_store_get("records", 7, "1", 1);"#),
    ("typescript", "probe.ts", r#"store.get("records", "1");"#),
    ("go", "probe/main.go", r#"anchorite.Get("records", "1")"#),
];

/// A folder that `tool new` wrote.
struct Source<'a> {
    project: &'a Project,
    language: &'static str,
    file: String,
    module: String,
    build: String,
    call: String,
}

#[test]
fn every_template_is_built_as_printed_and_runs_in_the_guest() {
    let office = Office { project: Project::starter(), authority: Authority::default() };
    let project = &office.project;
    fs::remove_dir_all(&project.root).unwrap();
    fs::create_dir(&project.root).unwrap();
    let sources = LANGUAGES.map(|(language, ..)| Source::follow_instructions(project, language));

    let api = Server::start(&office.authority.issue(), |request, reply| {
        reply.send(201, &[("ETag", &request.headers["accept"])], &request.body)
    });
    project.write("ca.pem", office.authority.pem());
    let route = format!("capability = 'net.egress'\nmethods = ['POST']\n{PUBLIC}");
    office.declare("destinations.api", &api.url("/v1"), &route);
    for (source, (_, probe, read)) in sources.iter().zip(LANGUAGES) {
        effects::check_template(source.language, source.program(), &source.manifest(""));
        source.imports_only_what_it_uses(read);
        source.becomes_the_probe(probe);
        effects::check_probe(source.language, source.program(), &source.manifest("_probe"));
    }
    let plain = repository().join("host-tools/sdk/go/plain/main.go");
    project.write("plain.go", fs::read(plain).unwrap());
    let add = "GOOS=wasip1 GOARCH=wasm go build -trimpath -o plain.wasm plain.go\n\
               anchorite tool add plain plain.wasm";
    run(&project.root, add);

    let _booted = project.boot();
    for source in &sources {
        source.greets();
        source.reaches_the_store_and_a_server(&office);
    }
    let counted = project.call("agent", "plain", json!({ "texts": ["a b c", "", "d e"] })).ok();
    assert_eq!(counted.trim(), r#"{"minutes":63,"words":[2,0,3]}"#);
    let read = project.call("reader", "rust_reader", json!({ "id": "1" })).ok();
    assert_eq!(read.trim(), project.read("data/records/1").trim());
}

impl<'a> Source<'a> {
    fn follow_instructions(project: &'a Project, language: &'static str) -> Self {
        let printed = project.anchorite(&["tool", "new", language, "--language", language]).ok();
        let commands = Vec::from_iter(printed.lines().filter_map(|line| line.strip_prefix("  ")));
        let [ref before @ .., build, add, "anchorite run", call] = commands[..] else {
            panic!("{printed}")
        };
        run(&project.root, &[before, &[build, add]].concat().join("\n"));
        let file = printed.strip_prefix("Wrote ").unwrap().split_once(',').unwrap().0.into();
        let module = add.rsplit_once(' ').unwrap().1.into();
        Self { project, language, file, module, build: build.into(), call: call.into() }
    }

    fn imports_only_what_it_uses(&self, read: &str) {
        assert_eq!(self.add("_probe", &[])["capabilities"], json!({}));
        let template = self.project.read(&self.file);
        let edited = if read.is_empty() {
            block(include_str!("../../../docs/guides/tools.md"), "rust").into()
        } else {
            let check = template.lines().find(|line| line.trim().starts_with("if ")).unwrap();
            let template = template.replace("{ tool }", "{ store, tool }");
            template.replace(check, &format!("{read}\n{check}"))
        };
        self.rebuild(&edited);
        let added = self.add("_reader", &["--allow", "fs.read=records"]);
        assert_eq!(added["capabilities"], json!({ "fs.read": ["records"] }), "{}", self.language);
        if !read.is_empty() {
            let listed = format!(r#", "{}_reader""#, self.language);
            self.project.edit("anchorite.toml", &listed, "");
        }
    }

    /// The manifest was written for the template, and has to follow the new code.
    fn becomes_the_probe(&self, probe: &str) {
        let probe = repository().join("host-tools/sdk").join(self.language).join(probe);
        self.rebuild(&fs::read_to_string(probe).unwrap());
        let grants = "fs.read=notes fs.write.rev=notes fs.write.irrev=notes mutate.schema=notes \
                      net.egress=api tool.invoke=echo spawn.proc=echo";
        let grants = grants.split(' ').flat_map(|grant| ["--allow", grant]);
        let manifest = format!("tools/{}_probe.toml", self.language);
        self.project.edit(&manifest, "[capabilities]", "[capabilities]\npublish = []\npay = []");
        let added = self.add("_probe", &Vec::from_iter(grants.chain(["--replace"])));
        assert_eq!(added["kept"], json!([]));
    }

    fn greets(&self) {
        let Self { project, language, .. } = self;
        assert_eq!(run(&project.root, &self.call).trim(), r#"{"greeting":"Hello, world!"}"#);
        project.call("agent", language, json!({ "name": "" })).fails(1, &["the name is empty"]);
        project.call("agent", language, json!({ "name": "a", "wrod": "b" })).fails(1, &["wrod"]);
    }

    fn reaches_the_store_and_a_server(&self, office: &Office) {
        let (project, tool) = (self.project, format!("{}_probe", self.language));
        let value = format!("é \"{}\" 😀", self.language);
        let ask =
            |op, target, key| json!({ "op": op, "target": target, "key": key, "value": value });
        let call = |op, key| project.call("agent", &tool, ask(op, "notes", key)).ok();
        let said = [("get", "k"), ("put", "k"), ("get", "k"), ("list", ""), ("delete", "k")]
            .map(|(op, key)| call(op, key).trim().to_owned());
        assert_eq!(said, ["missing", "done", &value, "k", "done"]);

        let fetch = ask("fetch", "api", "/v1/a").to_string();
        let fetching = project.start(&["call", &tool, &fetch, "--cell", "agent"]);
        office.decide("approve");
        assert_eq!(fetching.finish().ok().trim(), format!("201 text/plain {value}"));
    }

    fn rebuild(&self, source: &str) {
        self.project.write(&self.file, source);
        // A script is its own module, and its command only installs packages.
        if self.module != self.file {
            run(&self.project.root, &self.build);
        }
    }

    fn add(&self, suffix: &str, options: &[&str]) -> Value {
        let name = format!("{}{suffix}", self.language);
        self.project.json(&[&["tool", "add", &name, &self.module], options].concat())
    }

    fn program(&self) -> Program {
        let module = self.project.root.join(&self.module);
        let limits = self.manifest("").limits;
        if self.module == self.file {
            let built = anchorite_javascript::build(&module, &Default::default()).unwrap();
            built.functions[0].stack.program(limits).unwrap()
        } else {
            Program::load(&fs::read(module).unwrap(), limits).unwrap()
        }
    }

    fn manifest(&self, suffix: &str) -> anchorite_wire::manifest::Manifest {
        let name = format!("{}{suffix}", self.language);
        anchorite_project::tools::read(&self.project.root, &name).unwrap().manifest
    }
}
