//! A small engine is fetched from a mirror, compiled, cached and made again.

use std::error::Error as _;
use std::io::{BufRead as _, BufReader, Write as _};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;
use std::{env, fs, thread};

use anchorite_engine::Error;
use anchorite_engine::recipe::{BuildError, Recipe, Upstream, cached, used_by};
use anchorite_wire::fixed::hash;
use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::json;

const PACKAGE: &str = "[package]\nname = \"theirs\"\nversion = \"1.0.0\"\n";
const THEIRS: &str = "#include \"../ours.h\"\nconst char *theirs(void) { return WORD __FILE__; }\n";
const GLUE: &str =
    "#include <stdio.h>\nconst char *theirs(void);\nint main(void) { puts(theirs()); }\n";

/// The cache and Cargo are found through the environment, so this is the only test of its process.
#[test]
fn an_engine_is_built_once_and_is_the_same_on_every_build() {
    let scratch = tempfile::Builder::new().prefix("un dépôt ").tempdir().unwrap();
    let (cache, cargo) = (scratch.path().join("cache"), scratch.path().join("cargo"));
    set("XDG_CACHE_HOME", &cache);
    set("CARGO_HOME", &cargo);
    let engines = cache.join("anchorite/engines");
    callers_that_come_together_make_it_once();
    only_what_was_asked_for_is_listed_and_damage_is_mended();

    let recipe = Recipe {
        name: "small",
        files: &[("glue.c", GLUE), ("ours.h", "#define WORD \"first \"\n")],
        upstream: Some(publish_on_a_mirror(&cargo)),
        compile: &["glue.c", "upstream/theirs.c"],
        flags: &["--target=wasm32-wasi", "-O2", "-g"],
        link: &["clang", "--target=wasm32-wasi"],
    };
    let engine = recipe.get(false).unwrap();
    assert!(holds(&engine, "first upstream/theirs.c") && !holds(&engine, "dépôt"));
    assert_eq!(count(&engines.join("objects")), 2);
    assert!(recipe.get(true).unwrap() == engine);

    // Their object serves again beside new glue, but not after a change to a header that it reads.
    let other_glue = vec![("glue.c", &*GLUE.replace("puts", "perror").leak()), recipe.files[1]];
    assert!(Recipe { files: other_glue.leak(), ..recipe }.get(false).unwrap() != engine);
    assert_eq!(count(&engines.join("objects")), 3);
    let files = &[("glue.c", GLUE), ("ours.h", "#define WORD \"second \"\n")];
    assert!(holds(&Recipe { files, ..recipe }.get(false).unwrap(), "second upstream/theirs.c"));

    let files = &[("glue.c", "const char *when = __TIME__;"), ("ours.h", "#define WORD")];
    let said = Recipe { files, ..recipe }.get(false).unwrap_err().source().unwrap().to_string();
    assert!(said.contains("glue.c:1") && said.contains("date or time"), "{said}");

    let upstream = recipe.upstream.map(|it| Upstream { sha256: "00", ..it });
    let wrong = Recipe { upstream, ..recipe }.get(false);
    assert!(matches!(wrong, Err(Error::Build(BuildError::WrongSource { .. }))));

    set("PATH", scratch.path());
    assert!(recipe.get(false).unwrap() == engine);
    let said =
        Recipe { name: "other", ..recipe }.get(false).unwrap_err().source().unwrap().to_string();
    assert!(said.contains("apt-get install clang lld wasi-libc libclang-rt-dev-wasm32"), "{said}");
}

fn callers_that_come_together_make_it_once() {
    let builds = AtomicUsize::new(0);
    let get = |key: &[&[u8]], afresh| {
        let make = || {
            thread::sleep(Duration::from_millis(100));
            Ok::<_, Error>(builds.fetch_add(1, SeqCst).to_string().into_bytes())
        };
        cached("counted", key, afresh, make).unwrap()
    };
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| assert_eq!(get(&[b"a", b"b"], false), b"0"));
        }
    });
    assert_eq!(get(&[b"ab", b""], false), b"1");
    // What is made afresh neither comes from the cache nor goes into it.
    assert_eq!([true, true, false].map(|afresh| get(&[b"a", b"b"], afresh)), [b"2", b"2", b"0"]);
}

fn only_what_was_asked_for_is_listed_and_damage_is_mended() {
    let inner = || cached("inner", &[], false, || Ok::<_, Error>(b"engine".into()));
    let (_, kept) = used_by(|| cached("outer", &[], false, inner).unwrap());
    let [outer] = &kept[..] else { panic!("{} were listed", kept.len()) };
    assert_eq!((&*outer.name, outer.digest), ("outer", hash(&[b"engine"])));
    fs::write(&outer.files[0], "damage").unwrap();
    assert_eq!(cached("outer", &[], false, inner).unwrap(), b"engine");
}

/// Serves a crate as a registry would, and sets Cargo up to take that for its usual one.
fn publish_on_a_mirror(cargo_home: &Path) -> Upstream {
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    for (name, text) in [("Cargo.toml", PACKAGE), ("src/lib.rs", ""), ("theirs.c", THEIRS)] {
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        header.set_mode(0o644);
        archive.append_data(&mut header, format!("theirs-1.0.0/{name}"), text.as_bytes()).unwrap();
    }
    let archive = archive.into_inner().unwrap().finish().unwrap();
    let sha256: &str = hash(&[&archive]).to_string().leak();

    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let settings = format!(
        "[source.crates-io]\nreplace-with = 'mirror'\n[source.mirror]\nregistry = 'sparse+{url}/'\n\
         [http]\nproxy = ''\n[net]\noffline = false\n"
    );
    fs::create_dir_all(cargo_home).unwrap();
    fs::write(cargo_home.join("config.toml"), settings).unwrap();
    let entry =
        json!({ "name": "theirs", "vers": "1.0.0", "deps": [], "features": {}, "cksum": sha256 });
    thread::spawn(move || {
        for mut stream in listener.incoming().map(Result::unwrap) {
            let lines = BufReader::new(&stream).lines().map(Result::unwrap);
            let request = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
            let body = match request.first().and_then(|line| line.split(' ').nth(1)) {
                Some("/config.json") => json!({ "dl": url }).to_string().into_bytes(),
                Some("/th/ei/theirs") => entry.to_string().into_bytes(),
                _ => archive.clone(),
            };
            let length = body.len();
            let head =
                format!("HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n");
            _ = stream.write_all(&[head.as_bytes(), &body].concat());
        }
    });
    Upstream { package: "theirs", version: "1.0.0", sha256 }
}

fn holds(engine: &[u8], text: &str) -> bool {
    engine.windows(text.len()).any(|window| window == text.as_bytes())
}

fn count(folder: &Path) -> usize {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path: &PathBuf| path.extension().is_some_and(|it| it == "bin")).count()
}

#[allow(unsafe_code, reason = "std has no safe way to set a variable")]
fn set(name: &str, value: &Path) {
    // SAFETY: this process has one test, and its only other thread that lasts reads no variable.
    unsafe { env::set_var(name, value) };
}
