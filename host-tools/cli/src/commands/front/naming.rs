//! Names a server after its command.

use std::ffi::OsString;
use std::path::Path;

use anchorite_wire::name::check_name;

/// Words that say how a server is run, and not which it is.
const RUNNERS: &str =
    "bash bun bunx deno dlx docker env exec node npm npx pipx pnpm podman run sh tool uv uvx yarn";
/// What most servers have in their names.
const COMMON: [&str; 2] = ["mcp", "server"];

/// `npx -y @modelcontextprotocol/server-memory@1.2` gives `memory`.
pub fn from_command(command: &[OsString]) -> Option<String> {
    let words = command.iter().map(|word| word.to_string_lossy());
    let mut programs = words.filter(|word| !word.starts_with('-')).filter_map(|word| {
        // A variable's value can be a key with a slash in it, and the name is no secret.
        let file = Path::new(word.split('=').next()?).file_name()?.to_str()?;
        let stem = file.split(['.', '@', ':', ' ']).next()?;
        let runs = stem.starts_with("python") || RUNNERS.split(' ').any(|runner| runner == stem);
        // A word in capitals is a variable, as in `docker run -e TOKEN IMAGE`.
        (!runs && stem.contains(char::is_lowercase)).then(|| stem.to_owned())
    });
    let program = programs.next()?;
    let own = Vec::from_iter(program.split(['-', '_']).filter(|part| !COMMON.contains(part)));
    let name = if own.is_empty() { program.clone() } else { own.join("-") };
    check_name("upstream", &name).is_ok().then_some(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_commands_give_short_names() {
        for (command, name) in [
            ("npx -y @modelcontextprotocol/server-filesystem@1.2 /srv", Some("filesystem")),
            ("uvx mcp-server-time==1.0 --local-timezone UTC", Some("time")),
            ("/usr/bin/python3.11 -m mcp_server_git", Some("git")),
            ("docker run -i --rm -e TOKEN ghcr.io/github/github-mcp-server:1", Some("github")),
            ("env KEY=wJa/K7M/bPxRfi DATABASE=postgres:///books mcp-notes", Some("notes")),
            ("uv run ./server.py", Some("server")),
            ("node", None),
        ] {
            let words = Vec::from_iter(command.split(' ').map(OsString::from));
            assert_eq!(from_command(&words).as_deref(), name, "{command}");
        }
    }
}
