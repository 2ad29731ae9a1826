//! `data delete`: removes one object, or all of a collection's.

use anchorite_client::Error as ClientError;
use anchorite_wire::owner::{Reply, Request};
use anyhow::{Result, bail};
use serde_json::json;

use super::counted;
use super::import::refuse_part_of_database;
use crate::output::{Failure, Output, Status};
use crate::target::AsPrincipal;

#[derive(clap::Args)]
pub struct Delete {
    collection: String,
    #[arg(value_name = "KEY", required_unless_present = "all", conflicts_with = "all")]
    name: Option<String>,
    /// Delete every object of the collection, at one moment
    #[arg(long)]
    all: bool,
}

impl Delete {
    pub async fn run(self, principal: &AsPrincipal, output: Output) -> Result<()> {
        let Self { collection, name: key, .. } = self;
        let principal = &mut principal.connect().await?;
        if let Some(key) = &key {
            refuse_part_of_database(principal, &collection, key).await?;
        }
        let request = Request::Erase { collection: collection.clone(), key: key.clone() };
        let Reply::Erased(deleted) = principal.ask(&request).await? else {
            bail!(ClientError::unexpected());
        };
        if let Some(key) = key.filter(|_| deleted == 0) {
            let message = format!(
                "\"{collection}\" has no key {key:?}\n  any undo history of that key is now deleted"
            );
            bail!(Failure::new(Status::Refused, message));
        }
        let text = format!("Deleted {} from {collection}", counted(deleted.try_into()?, "object"));
        output.report(json!({ "deleted": deleted }), text)
    }
}
