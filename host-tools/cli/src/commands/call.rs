//! `call`: one call, with its receipt checked.

use anchorite_audit::record::{End, Event, Rule};
use anchorite_client::Called;
use anchorite_project::files;
use anchorite_wire::limits::PAYLOAD_BYTES;
use anyhow::{Context as _, Result, bail};
use serde_json::json;

use crate::output::{Failure, Output, Status, note};
use crate::target::AsAgent;

#[derive(clap::Args)]
pub struct Call {
    tool: String,
    /// The arguments; - reads them from standard input
    #[arg(value_name = "JSON", default_value = "{}")]
    arguments: String,
    /// Refuse the call if this cell has already made one with the same key
    #[arg(long, value_name = "TEXT")]
    idempotency_key: Option<String>,
    #[command(flatten)]
    agent: AsAgent,
}

impl Call {
    pub async fn run(self, output: Output) -> Result<()> {
        let arguments = &read_arguments(self.arguments)?;
        let mut last = String::new();
        let progress = |message: &str| {
            if std::mem::replace(&mut last, message.into()) != message {
                note(message);
            }
        };
        let agent = self.agent.connect().await?;
        let Called { end, mut text, receipt } =
            agent.call(&self.tool, arguments, self.idempotency_key.as_deref(), progress).await?;
        if let Event::Call { call: 0, end: End::Refused(Rule::Unknown), .. } = receipt.record.event
            && let Ok(tools) = agent.tools().await
        {
            text += &format!("\n  help: it has {}", tools.join(", "));
        }
        if end != End::Succeeded {
            bail!(Failure::new(Status::Refused, text).with(json!({ "receipt": receipt })));
        }
        let ending = if text.ends_with('\n') { "" } else { "\n" };
        output.data(|| json!({ "result": text, "receipt": receipt }), text.as_bytes(), ending)
    }
}

/// The JSON that was given on the command line, or with `-` on standard input.
pub fn read_arguments(given: String) -> Result<String> {
    let arguments = if given == "-" {
        let bytes = files::read_from(std::io::stdin(), PAYLOAD_BYTES)
            .context("cannot read the arguments")?;
        String::from_utf8(bytes).context("the arguments are not UTF-8")?
    } else {
        given
    };
    let arguments = arguments.trim_start_matches('\u{feff}');
    serde_json::from_str::<&serde_json::value::RawValue>(arguments)
        .context("the arguments are not JSON")?;
    Ok(arguments.into())
}
