//! The server's command, and what it is told of this machine.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::Command;

/// In an argument or a variable's value, this stands for a folder that only one session has.
pub const SESSION_FOLDER: &str = "{session}";

/// The variables that a server gets unasked: what a program needs to run, to be found and to reach its
/// package index. The rest of an owner's shell can hold the keys of a broker or a cloud.
const INHERITED: &str = "HOME LANG LANGUAGE LOGNAME PATH SHELL TERM TZ USER VIRTUAL_ENV \
    XDG_CACHE_HOME XDG_CONFIG_HOME XDG_DATA_HOME XDG_RUNTIME_DIR DOCKER_HOST \
    HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY \
    SSL_CERT_DIR SSL_CERT_FILE NODE_EXTRA_CA_CERTS REQUESTS_CA_BUNDLE \
    NPM_CONFIG_REGISTRY PIP_INDEX_URL UV_DEFAULT_INDEX UV_INDEX_URL";

/// How to start the server.
pub struct Program {
    /// The program, and then its arguments.
    pub command: Vec<OsString>,
    /// The variables that the operator gave it.
    pub variables: Vec<(OsString, OsString)>,
}

impl Program {
    /// The command for the session that has `folder`.
    pub(crate) fn command(&self, folder: &Path) -> Command {
        let filled = |word: &OsStr| match word.to_str() {
            Some(word) => word.replace(SESSION_FOLDER, &folder.to_string_lossy()).into(),
            None => word.to_owned(),
        };
        let mut words = self.command.iter().map(|word| filled(word));
        let mut command = Command::new(words.next().unwrap_or_default());
        command.args(words).env_clear().envs(env::vars_os().filter(|(name, _)| is_inherited(name)));
        // MCP's own memory server would otherwise keep every cell's notes in one file.
        command.env("TMPDIR", folder).env("MEMORY_FILE_PATH", folder.join("memory.jsonl"));
        command.envs(self.variables.iter().map(|(name, value)| (name, filled(value))));
        command
    }
}

fn is_inherited(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b"LC_")
        || INHERITED.split(' ').any(|known| name.eq_ignore_ascii_case(known))
}
