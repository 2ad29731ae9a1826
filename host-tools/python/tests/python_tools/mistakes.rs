//! What a build refuses, and how it says where.

use crate::{TOOL, assert_has, build, folder};

#[test]
fn a_mistake_is_shown_with_its_file_and_line() {
    let tool = |rest: &str| format!("from anchorite import *\n@tool\ndef f{rest}\n");
    let after = |code: &str| format!("{code}\n{TOOL}");
    let stale = "would be the same in every call";
    let cases: [(String, &[&str]); 29] = [
        (after("\ndef g(:"), &["main.py\", line 2", "SyntaxError"]),
        (after("\nx = '\0'"), &["main.py:2: it has a NUL byte"]),
        (after("import broken"), &["broken.py\", line 2", "NameError"]),
        (after("\nimport yaml"), &["main.py\", line 2", "has yaml to requirements.txt"]),
        (after("def g():\n    import yaml"), &["main.py:2: No module named 'yaml'"]),
        (after("from fastmcp import FastMCP"), &["line 1", "use @tool, from anchorite"]),
        (after("open('broken.py')"), &["line 1", "only the files in its folders resources"]),
        (after("import ssl"), &["line 1", "the sandbox does not have"]),
        (after("import requests"), &["main.py:1: requests needs sockets", "anchorite.net"]),
        (after("import calendar"), &["main.py:1: your calendar.py has the name of another"]),
        (after("import secrets\nKEY = secrets.token_hex()"), &["line 2", stale]),
        (after("import uuid\nID = uuid.uuid4()"), &["line 2", stale]),
        (after("import random\nX = random.random()"), &["line 2", stale]),
        (after("import random\nX = list(map(random.randrange, [9]))"), &[stale]),
        (after("import time\nX = time.time()"), &["line 2", stale]),
        (
            after("import time\ntime.strftime('%Y', time.gmtime(0))\nX = time.strftime('%Y')"),
            &["line 3", stale],
        ),
        (after("from datetime import date\ndef g(on=date.today()): pass"), &["line 2", stale]),
        (after("from anchorite import store\nstore.get('a', 'b')"), &["line 2", "only a tool's"]),
        (after("from anchorite import binding\nX = binding('a')"), &["line 2", "there is no cell"]),
        ("x = 1\n".into(), &["it has no tool"]),
        (tool("(): pass"), &["main.py:2: f needs a docstring"]),
        (tool("(x): 'Does.'"), &["main.py:2: in f, x needs a type hint"]),
        (tool("(*x: int): 'Does.'"), &["x must be one argument"]),
        (tool("(x: list[complex]): 'Does.'"), &["x: complex has no JSON Schema"]),
        (tool("(x: int = Field(ge=1)): 'Does.'"), &["x: write it as Annotated"]),
        (
            "import typing\n".to_owned()
                + &tool("(x: typing.Annotated[bytes, Field(min_length=16)]): 'Does.'"),
            &["x: min_length=16 cannot bound this type"],
        ),
        (
            "import typing\n".to_owned()
                + &tool(r"(x: typing.Annotated[str, Field(pattern=r'\p{L}')] | bytes): 'Does.'"),
            &["x: the pattern", "cannot choose a union's branch"],
        ),
        (
            "import dataclasses\n@dataclasses.dataclass\nclass A:\n x: int\n def __init__(a, y): pass\n"
                .to_owned()
                + &tool("(a: A): 'Does.'"),
            &["a: A cannot be made from its fields"],
        ),
        (tool("(): 'Does.'").repeat(2), &["main.py:5: two tools are named f"]),
    ];
    for (source, parts) in cases {
        let folder =
            folder(&[("main.py", &source), ("broken.py", "\nx = y\n"), ("calendar.py", "")]);
        let said = build(&folder, "main.py").err().unwrap_or_else(|| panic!("{parts:?}"));
        assert_has(&said, parts);
        assert!(!said.contains("/tool/") && !said.contains("/_anchorite/"), "{said}");
    }

    let guarded = after("def g():\n    try: import yaml\n    except ImportError: pass");
    assert!(build(&folder(&[("main.py", &guarded)]), "main.py").is_ok());
}

#[test]
fn a_package_that_cannot_work_is_named() {
    let refusal = |requirements: &str| {
        let source = format!("import rpds\n{TOOL}");
        let folder = folder(&[("main.py", &source), ("requirements.txt", requirements)]);
        build(&folder, "main.py").err().unwrap()
    };
    assert_has(&refusal("rpds-py"), &["main.py\", line 1", "the package rpds needs native code"]);
    for line in ["-e .", "./mine", "mine @ file:///mine", "-r other.txt", "six --no-binary six"] {
        let said = refusal(&format!("six\n{line}"));
        assert_has(&said, &["requirements.txt:2: only packages from an index"]);
    }
}
