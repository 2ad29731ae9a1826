//! `tool new`: writes a tool's source and its SDK, and says how to get from there to a call.

use std::path::Path;

use anchorite_dispatch::rules::{PLAN_TOOL, RESULT_TOOL, STATUS_TOOL};
use anchorite_project::{CONFIG, files, tools};
use anchorite_sdk::{TEMPLATES, Template};
use anchorite_wire::name::check_name;
use anyhow::{Context as _, Error, Result, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde_json::json;

use crate::output::Output;

#[derive(clap::Args)]
pub struct New {
    name: String,
    /// What to write it in
    #[arg(long, ignore_case = true, value_parser = template())]
    language: &'static Template,
}

impl New {
    pub fn run(self, output: Output) -> Result<()> {
        let Self { name, language: template } = self;
        // A name that passes needs no quoting in the commands below.
        check_name("tool", &name).map_err(Error::msg)?;
        ensure!(
            ![STATUS_TOOL, PLAN_TOOL, RESULT_TOOL].contains(&name.as_str()),
            "{name} is the name of a built-in tool"
        );
        let folder = format!("tools/{name}");
        for taken in [Path::new(&folder), &tools::path(Path::new(""), &name, "toml")] {
            ensure!(
                taken.symlink_metadata().is_err(),
                "{} already exists\n  help: choose another name",
                taken.display()
            );
        }

        let module = template.module(&folder);
        let (add, call) = template.usage(&name, &folder);
        let add = format!("anchorite tool add {add}");
        let call = format!("anchorite call {call}");
        let build = Vec::from_iter(template.build(&folder));
        let readme = format!(
            "# {name}\n\nBuilding it needs {}. After each change, in the project's folder:\n\n\
             ```sh\n{}\n{add} --replace\n```\n\nThen restart `anchorite run`. When the code starts to \
             use a capability, add its targets to that command,\nas in `--allow fs.read=records`.\n",
            template.needs,
            build.join("\n"),
        );
        let sources = template.files.iter().copied().chain([("README.md", readme.as_str())]);
        for (path, text) in sources {
            files::write(&Path::new(&folder).join(path), text)?;
        }

        let init = (!Path::new(CONFIG).exists()).then(|| "anchorite init .".to_owned());
        let steps = Vec::from_iter(init.into_iter().chain(build).chain([add]));
        let source = format!("{folder}/{}", template.files[0].0);
        let others = if template.files.len() > 1 { ", and the SDK beside it" } else { "" };
        let text = format!(
            "Wrote {source}{others}.\nBuilding it needs {}.\nIn this folder:\n  {}\n  \
             anchorite run\nand, in another terminal:\n  {call}\n\
             {folder}/README.md says what to run after a change.",
            template.needs,
            steps.join("\n  "),
        );
        output.report(json!({ "source": source, "module": module, "commands": steps }), text)
    }
}

fn template() -> impl TypedValueParser<Value = &'static Template> {
    PossibleValuesParser::new(TEMPLATES.iter().map(|template| template.language)).try_map(|name| {
        let named = |template: &&Template| template.language.eq_ignore_ascii_case(&name);
        TEMPLATES.iter().find(named).context("there is no such template")
    })
}
