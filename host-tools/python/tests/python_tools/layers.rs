//! What goes into a tool: the user's other files, and packages. Also what tools share.

use std::collections::BTreeSet;
use std::fs;

use anchorite_engine::{Built, Context, Language, Origin};
use anchorite_wire::fixed::hash;
use anchorite_wire::layer::Bases;

use crate::{TOOL, assert_has, build, call, folder};

/// The file of the first tool. Its bases are added to `bases`.
fn code(built: &Built, bases: &mut Bases) -> Vec<u8> {
    let function = &built.functions[0];
    let origin = Origin {
        anchorite: String::new(),
        language: Language::Python,
        name: String::new(),
        source: None,
        digest: hash(&[]),
        inputs: Default::default(),
        context: Context::default(),
        function: String::new(),
        account: function.account.clone(),
    };
    function.stack.finish(BTreeSet::new(), &origin, bases).unwrap()
}

#[test]
fn a_tool_takes_in_its_modules_and_data_and_nothing_else() {
    let main = format!(
        "import os\ndef g():\n    from parts import words\n    \
         return words.read(), [sorted(os.listdir(path)) for path in ('.', 'templates/../resources')]\n{TOOL}"
    );
    let files = [
        ("my tool.py", main.as_str()),
        (
            "parts/words.py",
            "from .more import NAME\ndef read():\n    return open(NAME, 'rb').read()\n",
        ),
        ("parts/more.py", "NAME = 'templates/é.txt'\n"),
        ("templates/é.txt", "one\ntwo\n"),
        ("resources/a/b", ""),
        ("resources/a/c", ""),
        ("resources/a.b", ""),
        ("resources/.hidden", ""),
        ("unused.py", ""),
        ("secret.key", ""),
    ];
    let here = folder(&files);
    let clean = build(&here, "my tool.py").unwrap();
    let listed =
        r"(b'one\ntwo\n', [['my tool.py', 'parts', 'resources', 'templates'], ['a', 'a.b']])";
    assert_eq!(call(&clean, "f", "{}").result.unwrap(), listed);
    assert_eq!(clean.inputs.iter().filter(|path| path.exists()).count(), 7);

    let saved = files.map(|(_, text)| format!("\u{feff}{}", text.replace('\n', "\r\n")));
    let saved = files.iter().zip(&saved).map(|(&(name, text), saved)| {
        (name, if name.starts_with("resources") { text } else { saved.as_str() })
    });
    let elsewhere = folder(&Vec::from_iter(saved));
    let again = build(&elsewhere, "my tool.py").unwrap();
    assert!(code(&again, &mut Bases::new()) == code(&clean, &mut Bases::new()));

    for name in ["parts/more.py", "parts", "my tool.py", "requirements.txt"] {
        let linked = folder(&[&files[..], &[("requirements.txt", "")]].concat());
        fs::rename(linked.path().join(name), linked.path().join("moved")).unwrap();
        std::os::unix::fs::symlink(linked.path().join("moved"), linked.path().join(name)).unwrap();
        assert_has(&build(&linked, "my tool.py").err().unwrap(), &[&format!("{name} is a link")]);
    }
    let link = elsewhere.path().join("resources/link");
    std::os::unix::fs::symlink("../secret.key", link).unwrap();
    assert_has(&build(&elsewhere, "my tool.py").err().unwrap(), &["resources/link is a link"]);
}

#[test]
fn packages_are_pinned_and_shared() {
    let first = "from jinja2 import Environment, FileSystemLoader\nfrom dateutil import parser\n\
                 pages = Environment(loader=FileSystemLoader('templates'), autoescape=True)\n\
                 g = lambda: pages.get_template('a').render(x='<', day=parser.parse('3 May 30'))\n";
    let second =
        "import dateutil.parser, jinja2, csv\ng = lambda: jinja2.Template('{{ a.b }}').render()\n";
    let requirements = "\u{feff}# Ours\rJinja2==3.1.6  # pages\r\n\r\n\
                        python-dateutil; python_version == '3.14'\r\n";
    let folder = folder(&[
        ("requirements.txt", requirements),
        ("templates/a", "{{ x }} {{ day.date() }}"),
        ("first.py", &format!("{first}{TOOL}")),
        ("second.py", &format!("{second}{TOOL}")),
    ]);
    let [first, second] = ["first.py", "second.py"].map(|name| build(&folder, name).unwrap());
    assert_eq!(call(&first, "f", "{}").result.unwrap(), "&lt; 2030-05-03");
    let failed = call(&second, "f", "{}").result.unwrap_err();
    assert_has(&failed, &["\"second.py\", line 2", "'a' is undefined"]);

    let size = |bases: &Bases| bases.values().map(|base| base.len()).sum::<usize>();
    let mut bases = Bases::new();
    let tool = code(&first, &mut bases);
    let one = size(&bases);
    code(&second, &mut bases);
    println!("one file: {one} bytes; one more: {}; a tool: {}", size(&bases) - one, tool.len());
    assert!(size(&bases) - one < one / 40 && tool.len() < 20_000);

    let path = folder.path().join("requirements.lock");
    let lock = fs::read_to_string(&path).unwrap();
    assert_has(&lock, &["\njinja2==3.1.6 --hash=sha256:85ece445", "\nmarkupsafe=="]);
    assert!(!lock.contains("://"));
    fs::write(&path, lock.replace("sha256:85ece445", "sha256:00000000")).unwrap();
    assert_has(&build(&folder, "first.py").err().unwrap(), &["DO NOT MATCH THE HASHES"]);

    fs::remove_file(&path).unwrap();
    let afresh = Context { afresh: true, ..Context::default() };
    let refused = anchorite_python::build(&folder.path().join("first.py"), &afresh).err().unwrap();
    assert_has(&refused.to_string(), &["requirements.lock is missing"]);
}
