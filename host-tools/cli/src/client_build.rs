//! What the client says when it is asked for a part that only the full command has.

use anyhow::{Error, anyhow};
use clap::error::{ContextKind, ContextValue};

/// The commands of the feature `full`.
const LACKING: &[&str] = &[
    "attest",
    "broker",
    "build",
    "data",
    "disk",
    "doctor",
    "engine",
    "evidence",
    "explain",
    "firmware",
    "front",
    "init",
    "instance",
    "launch",
    "measure",
    "principal",
    "reproduce",
    "run",
    "secret",
    "tool",
    "upstream",
];

pub fn lacks(part: &str) -> Error {
    anyhow!(
        "this is Anchorite's client, which lacks {part}\n  \
         help: use the full command on x86-64 Linux, from a release's anchorite-{}-x86_64-linux.tar.gz",
        env!("CARGO_PKG_VERSION")
    )
}

/// A better error, if the command that is not known is one of the full command's.
pub fn explain(error: &clap::Error) -> Option<Error> {
    let ContextValue::String(name) = error.get(ContextKind::InvalidSubcommand)? else {
        return None;
    };
    // In `cell run`, for example, the name is merely wrong.
    let first = std::env::args_os().skip(1).find(|word| word != "--json" && word != "help")?;
    (first == **name && LACKING.contains(&name.as_str())).then(|| lacks(&format!("`{name}`")))
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory as _;

    use super::LACKING;

    #[test]
    fn the_full_command_has_each_that_the_client_lacks() {
        let command = crate::Arguments::command();
        for &name in LACKING {
            assert_eq!(command.find_subcommand(name).is_some(), cfg!(feature = "full"), "{name}");
        }
    }
}
