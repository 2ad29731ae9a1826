//! `data export`: writes a collection as it was at one moment, in a form that `data import` reads back.

use std::io::{self, IsTerminal as _};
use std::path::PathBuf;

use anchorite_project::files;
use anchorite_rows::export;
use anchorite_sql::layout;
use anyhow::{Result, ensure};
use serde_json::json;

use super::counted;
use crate::output::{Output, note};
use crate::target::AsPrincipal;

#[derive(clap::Args)]
pub struct Export {
    collection: String,
    /// Write to this file, which only you can read and git ignores [default: standard output]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

impl Export {
    pub async fn run(self, principal: &AsPrincipal, output: Output) -> Result<()> {
        let Self { collection, out } = self;
        let objects = principal.connect().await?.export(&collection).await?.objects;
        let is_database = objects.get(layout::HEADER_KEY).is_some_and(|it| layout::is_database(it));
        // A tool can write any key, and must not be able to prevent an export that way.
        let copies = objects.iter().map(|(key, value)| (key.clone(), value.clone()));
        let joined = if is_database { layout::join(copies) } else { Ok(None) };
        let database = joined.unwrap_or_else(|_| {
            note(format_args!(
                "\"{collection}\" is not exactly one SQL database that this release reads, so its \
                 objects are exported as JSON Lines"
            ));
            None
        });
        let (bytes, mut fields, what) = if let Some(bytes) = database {
            ensure!(
                out.is_some() || !(output.json || io::stdout().is_terminal()),
                "\"{collection}\" holds a SQL database, which is not text\n  help: name a file with --out"
            );
            let fields = json!({ "bytes": bytes.len() });
            (bytes, fields, "a SQLite database".into())
        } else {
            let rows = objects.len();
            let lines = objects.into_iter().map(|(key, value)| export::line(&key, &value));
            (String::from_iter(lines).into_bytes(), json!({ "rows": rows }), counted(rows, "row"))
        };
        if let Some(out) = out {
            files::write_secret(&out, bytes)?;
            return output.report(fields, format!("Wrote {what} to {}", out.display()));
        }
        let with_text = || {
            fields["export"] = String::from_utf8_lossy(&bytes).into();
            fields
        };
        output.data(with_text, &bytes, "")
    }
}
