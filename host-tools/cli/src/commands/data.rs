//! `data`: a principal's access to collections.

mod delete;
mod erase;
mod export;
mod import;
mod progress;
pub mod seed;
mod table;

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt as _;
use std::path::PathBuf;

use anchorite_client::Error as ClientError;
use anchorite_project::test_state::TestState;
use anchorite_project::{Project, files};
use anchorite_wire::limits::PAYLOAD_BYTES;
use anchorite_wire::owner::{Move, Reply, Request};
use anyhow::{Context as _, Result, bail, ensure};
use serde_json::{Value, json};

use crate::output::{Failure, Output, Status, bytes_field};
use crate::target::AsPrincipal;

#[derive(clap::Args)]
pub struct Data {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    principal: AsPrincipal,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Store a value, byte for byte. No rollback undoes it
    Put {
        collection: String,
        #[arg(value_name = "KEY")]
        name: String,
        /// The value; - reads it from standard input
        #[arg(required_unless_present = "file", conflicts_with = "file")]
        value: Option<OsString>,
        /// Store this file
        #[arg(long)]
        file: Option<PathBuf>,
    },
    /// Print a value
    Get {
        collection: String,
        #[arg(value_name = "KEY")]
        name: String,
        /// Print what this cell first overwrote, even if a rollback cannot put it back
        #[arg(long, value_name = "CELL")]
        before: Option<String>,
    },
    /// Print the keys of a collection
    List { collection: String },
    /// Store each row of a CSV or JSON Lines file as a JSON object, or make a table of them: all, or none
    Import(import::Import),
    /// Write all of a collection, as it is at one moment, in a form that import reads back
    Export(export::Export),
    /// Delete an object, or all of them, with their undo history
    Delete(delete::Delete),
    /// Make a subject's data, or one object, unreadable in the VM, in storage and in later exports
    Erase(erase::Erase),
    /// Give cells below a collection's label their full allowance for writing to it again
    Renew { collection: String },
    /// Accept what cells have overwritten in a collection so far, so that its undo history has room again
    Settle { collection: String },
    /// Let the next image have the scheme and collections that this project has now, even if labels are lower
    Migrate {
        /// Give a stored collection or family the name that the project now declares
        #[arg(long = "move", value_name = "OLD=NEW", value_parser = parse_move)]
        moves: Vec<Move>,
        /// Delete a stored collection or family, with all that it holds
        #[arg(long = "drop", value_name = "OLD")]
        drops: Vec<String>,
    },
}

impl Data {
    pub async fn run(self, output: Output) -> Result<()> {
        match self.action {
            Action::Import(import) => import.run(&self.principal, output).await,
            Action::Export(export) => export.run(&self.principal, output).await,
            Action::Delete(delete) => delete.run(&self.principal, output).await,
            Action::Erase(erase) => erase.run(&self.principal, output).await,
            Action::Put { collection, name: key, value, file } => {
                let value = match (file, value.unwrap_or_default()) {
                    (Some(file), _) => files::read(&file, PAYLOAD_BYTES)?,
                    (None, value) if value == "-" => {
                        files::read_from(std::io::stdin(), PAYLOAD_BYTES)
                            .context("cannot read the value")?
                    }
                    (None, value) => value.into_vec(),
                };
                let (bytes, text) =
                    (value.len(), format!("Stored {} bytes as {collection}/{key}", value.len()));
                let principal = &mut self.principal.connect().await?;
                import::refuse_part_of_database(principal, &collection, &key).await?;
                principal.ask(&Request::Put { collection, key, value: value.into() }).await?;
                output.report(json!({ "bytes": bytes }), text)
            }
            Action::Get { collection, name: key, before } => {
                let (missing, request) = match before {
                    None => (
                        format!("\"{collection}\" has no key {key:?}"),
                        Request::Get { collection, key },
                    ),
                    Some(cell) => (
                        format!(
                            "\"{collection}\" keeps nothing that {cell} overwrote under {key:?}"
                        ),
                        Request::Overwritten { cell, collection, key },
                    ),
                };
                match self.principal.connect().await?.ask(&request).await? {
                    Reply::Value(Some(value)) => {
                        output.data(|| Value::from_iter([bytes_field("value", &value)]), &value, "")
                    }
                    Reply::Value(None) => bail!(Failure::new(Status::Refused, missing)),
                    _ => bail!(ClientError::unexpected()),
                }
            }
            Action::Renew { collection } => {
                let (fields, text) = (
                    json!({ "renewed": collection }),
                    format!("Lower cells may write to {collection} again."),
                );
                self.principal.connect().await?.ask(&Request::Renew { collection }).await?;
                output.report(fields, text)
            }
            Action::Settle { collection } => {
                let fields = json!({ "settled": collection });
                let text = format!(
                    "What cells have overwritten in {collection} is now kept only while there is room."
                );
                self.principal.connect().await?.ask(&Request::Settle { collection }).await?;
                output.report(fields, text)
            }
            Action::Migrate { moves, drops } => {
                let project = Project::here()?;
                let policy = project.policy()?;
                for to in moves.iter().flat_map(|it| &it.to) {
                    ensure!(
                        policy.collections.contains_key(to),
                        "the project declares no collection \"{to}\" to move data to"
                    );
                }
                let drops = drops.into_iter().map(|from| Move { from, to: None });
                let (labelling, moves) = (policy.labelling(), Vec::from_iter(drops.chain(moves)));
                let mut text = "An image with this project's scheme and labels may now take over the stored state.".to_owned();
                text.extend(moves.iter().map(|Move { from, to }| match to {
                    Some(to) => format!("\nIt will move {from} to {to}."),
                    None => format!("\nIt will delete {from}, with all that it holds."),
                }));
                let fields = json!({ "labelling": labelling, "moves": moves });
                self.principal.connect().await?.migrate(labelling, moves.clone()).await?;
                // A test boot must not plant a seed again over what has moved.
                let seeded = TestState::of(&project.root).path("seeded");
                for Move { from, to } in &moves {
                    if let Some(to) = to.as_ref().filter(|_| seeded.join(from).exists()) {
                        files::write_private(&seeded.join(to), "")?;
                    }
                }
                output.report(fields, text)
            }
            Action::List { collection } => {
                let (mut principal, mut keys) =
                    (self.principal.connect().await?, Vec::<String>::new());
                loop {
                    let request = Request::List {
                        collection: collection.clone(),
                        after: keys.last().cloned().unwrap_or_default(),
                    };
                    match principal.ask(&request).await? {
                        Reply::Keys(page) if page.is_empty() => break,
                        Reply::Keys(page) => keys.extend(page),
                        _ => bail!(ClientError::unexpected()),
                    }
                }
                // A tool chooses keys, and could hide a line's end in one.
                let lines: String =
                    keys.iter().map(|key| key.replace('\n', "\\n") + "\n").collect();
                output.data(|| json!({ "keys": keys }), lines.as_bytes(), "")
            }
        }
    }
}

fn parse_move(text: &str) -> Result<Move> {
    let (from, to) = text.split_once('=').context("expected OLD=NEW")?;
    Ok(Move { from: from.into(), to: Some(to.into()) })
}

/// Such as "1 row" and "2 rows".
fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
