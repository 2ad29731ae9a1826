//! A tool reads the bindings of each call's cell.

use anchorite_sandbox::{Environment, Step};

use crate::{TOOL, build, folder};

#[test]
fn each_call_reads_its_own_bindings() {
    let source = "from anchorite import binding\ndef g(): return [binding('id'), binding('id_2')]";
    let built = build(&folder(&[("main.py", &format!("{source}\n{TOOL}"))]), "main.py").unwrap();
    let tool = &built.functions[0];
    let program = tool.stack.program(tool.limits).unwrap();
    for (bindings, expected) in [
        (&[("id", "007"), ("id_2", "é = a")][..], "['007', 'é = a']"),
        (&[("id_2", "42")], "[None, '42']"),
        (&[], "[None, None]"),
    ] {
        let environment = Environment { unix_millis: 0, seed: [0; 32] };
        let mut run = program.start("{}".into(), environment, tool.limits.fuel);
        run.bind(&bindings.iter().map(|&(name, value)| (name.into(), value.into())).collect());
        let end = std::iter::repeat_with(|| run.step()).find(|step| *step != Step::Yield);
        assert_eq!(end, Some(Step::Done(Ok(expected.into()))));
    }
}
