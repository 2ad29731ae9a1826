//! The template and SDK of each language, as `anchorite tool new` writes them.
//!
//! Each folder beside this crate builds as it stands. Its probe, which only tests use, is left out.

/// A tool's source in one language, with the SDK beside it.
pub struct Template {
    /// As `--language` spells it.
    pub language: &'static str,
    /// What must be installed to build it.
    pub needs: &'static str,
    /// Each file's path in the tool's folder, and its text. The first is the one to edit.
    pub files: &'static [(&'static str, &'static str)],
    /// Shell commands, where `@` stands for the tool's folder.
    build: &'static [&'static str],
    module: &'static str,
}

macro_rules! files {
    ($folder:literal: $($path:literal),* $(,)?) => {
        &[$(($path, include_str!(concat!("../", $folder, "/", $path)))),*]
    };
}

/// The Python template. The engine has its SDK built in.
pub const PYTHON: &[(&str, &str)] = files!("python":
    "main.py", "requirements.txt", ".gitignore",
    "anchorite/__init__.py", "anchorite/_abi.py", "anchorite/_json.py", "anchorite/net.py",
    "anchorite/sink.py", "anchorite/store.py", "anchorite/tools.py",
);

pub static TEMPLATES: &[Template] = &[
    Template {
        language: "python",
        needs: "Python 3 with pip for any packages and, unless this command came in a release \
                archive, pip, clang and wasi-libc to build the engine once",
        files: PYTHON,
        build: &[],
        module: "main.py",
    },
    Template {
        language: "rust",
        needs: "Rust 1.85 or later, after `rustup target add wasm32-unknown-unknown`",
        files: files!("rust":
            "src/main.rs", "Cargo.toml", "Cargo.lock", "build.rs", ".gitignore",
            "anchorite/Cargo.toml", "anchorite/src/lib.rs", "anchorite/src/abi.rs",
            "anchorite/src/net.rs", "anchorite/src/sink.rs", "anchorite/src/store.rs",
            "anchorite/src/tool.rs", "anchorite/src/wasi.rs",
        ),
        build: &[
            "cargo build --release --target wasm32-unknown-unknown --manifest-path @/Cargo.toml",
        ],
        module: "target/wasm32-unknown-unknown/release/tool.wasm",
    },
    Template {
        language: "c",
        needs: "clang and wasi-libc (in Debian: clang lld wasi-libc libclang-rt-dev-wasm32)",
        files: files!("c": "main.c", "anchorite.h", ".gitignore"),
        build: &["clang --target=wasm32-wasi -O2 -Wall -s @/main.c -o @/tool.wasm"],
        module: "tool.wasm",
    },
    Template {
        language: "typescript",
        needs: "Node.js 20 or later, with npm",
        files: files!("typescript":
            "main.ts", "anchorite.d.ts", "package.json", "package-lock.json", "tsconfig.json",
            ".npmrc", ".gitignore",
        ),
        build: &["npm ci --prefix @"],
        module: "main.ts",
    },
    Template {
        language: "go",
        needs: "Go 1.24 or later",
        files: files!("go":
            "main.go", "go.mod", ".gitignore",
            "anchorite/abi.go", "anchorite/effects.go", "anchorite/run.go", "anchorite/schema.go",
        ),
        build: &[
            "env GOOS=wasip1 GOARCH=wasm go build -C @ -trimpath -buildvcs=false -ldflags=-s -o tool.wasm",
        ],
        module: "tool.wasm",
    },
    Template {
        language: "sql",
        needs: "a collection of the same name in anchorite.toml, or another in --allow",
        files: files!("sql": "tools.sql"),
        build: &[],
        module: "tools.sql",
    },
];

/// Arguments that every template but SQL's takes.
pub const ARGUMENTS: &str = r#"{"name": "world"}"#;

impl Template {
    /// The commands that build the tool in `folder`, which must need no quoting.
    pub fn build(&self, folder: &str) -> impl Iterator<Item = String> {
        self.build.iter().map(move |command| command.replace('@', folder))
    }

    /// What `tool add` and then `call` are given for the tool `name`, whose source is in `folder`.
    pub fn usage(&self, name: &str, folder: &str) -> (String, String) {
        let add = format!("{name} {}", self.module(folder));
        match self.language {
            "sql" => (format!("{add} --allow fs.read={name}"), format!("{name}_schema '{{}}'")),
            _ => (add, format!("{name} '{ARGUMENTS}'")),
        }
    }

    /// Where they leave the module.
    pub fn module(&self, folder: &str) -> String {
        format!("{folder}/{}", self.module)
    }
}
