//! `audit check`: tests arguments or a result that a client kept against a receipt.

use std::path::PathBuf;

use anchorite_audit::receipt::Receipt;
use anchorite_audit::record::Event;
use anchorite_auditor::narrator::Narrator;
use anchorite_auditor::receipt::{Claim, claim};
use anchorite_auditor::spelling::respellings;
use anchorite_auditor::verify::Checks;
use anchorite_client::accept;
use anchorite_client::receipts::Claims;
use anchorite_project::files;
use anchorite_wire::fixed::{Digest, Salt};
use anchorite_wire::limits::PAYLOAD_BYTES;
use anyhow::{Context as _, Result, bail, ensure};
use serde_json::json;

use super::open;
use super::verify::{failure, pins};
use crate::commands::call::read_arguments;
use crate::output::{Failure, Output, Status, date};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("kept").args(["arguments", "result"]).required(true).multiple(true))]
pub struct Check {
    /// A receipt, as `call --json` prints it, or a file of them from `connect`
    receipt: PathBuf,
    /// The arguments that the client kept; - reads them from standard input
    #[arg(value_name = "JSON")]
    arguments: Option<String>,
    /// A file that holds the result that the client kept
    #[arg(long, value_name = "FILE")]
    result: Option<PathBuf>,
    /// Require that this export holds the call, which shows that the receipt's key is the VM's
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
    /// What that log's boots must have been [default: the project's test boots]
    #[arg(long, value_name = "FILE", requires = "log")]
    pins: Option<PathBuf>,
}

/// What a client kept, and the other ways in which it may have been spelled.
struct Kept {
    /// `arguments` or `result`.
    name: &'static str,
    /// The first is the text as it was given.
    spellings: Vec<String>,
}

impl Check {
    pub fn run(self, output: Output) -> Result<()> {
        let receipts = self.receipts()?;
        let kept = self.kept()?;
        let found = receipts.iter().find_map(|receipt| {
            let spellings = kept.iter().map(|kept| kept.spelling_in(receipt));
            Some((receipt, spellings.collect::<Option<Vec<_>>>()?))
        });
        let Some((receipt, spellings)) = found else { bail!(mismatch(&receipts, &kept)) };
        let claim = claim(receipt)?;
        let told = Narrator::default().tell(0, claim.leaf, &receipt.record, false);
        let mut fields = json!({
            "matches": true, "time": told.time, "cell": told.facts.cell_id, "call": told.facts.call,
            "tool": told.facts.tool, "key": claim.key, "leaf": claim.leaf,
        });
        let mut lines =
            vec![format!("The receipt says that at {}, {}.", date(told.time), told.text)];
        for (Kept { name, spellings: given }, spelling) in kept.iter().zip(spellings) {
            let is_exact = *spelling == given[0];
            fields[name] = if is_exact { "exact" } else { "respelled" }.into();
            lines.push(if is_exact {
                format!("It matches the {name} exactly.")
            } else {
                fields[format!("{name}_spelling")] = spelling.as_str().into();
                format!("It matches the {name} in all but spelling. The call had: {spelling:?}")
            });
        }
        let index = self.index_in_log(claim)?;
        fields["index"] = json!(index);
        lines.push(match index {
            Some(index) => format!("The log verifies, and holds this call as record {index}."),
            None => format!(
                "It is signed by {}.\nUnproved: that this key is the VM's. Give an export with --log.",
                claim.key
            ),
        });
        output.report(fields, lines.join("\n"))
    }

    /// The receipts in the file, whose signatures hold.
    fn receipts(&self) -> Result<Vec<Receipt>> {
        let name = self.receipt.display();
        let mut receipts = Vec::new();
        Claims::read_each(open(&self.receipt)?, |receipt| receipts.push(receipt))
            .with_context(|| name.to_string())?;
        ensure!(!receipts.is_empty(), "{name} holds no receipt");
        Ok(receipts)
    }

    fn kept(&self) -> Result<Vec<Kept>> {
        let mut kept = Vec::new();
        if let Some(given) = &self.arguments {
            ensure!(
                given != "-" || self.receipt != *"-",
                "the receipt and the arguments cannot both come from standard input"
            );
            // Space around a JSON value is no part of it, and is never sent.
            kept.push(Kept::new("arguments", read_arguments(given.clone())?.trim()));
        }
        if let Some(path) = &self.result {
            let text = String::from_utf8(files::read(path, PAYLOAD_BYTES + 1)?)
                .with_context(|| format!("{} is not UTF-8", path.display()))?;
            let mut result = Kept::new("result", &text);
            // `call` ends what it prints with a line break.
            result.spellings.extend(text.strip_suffix('\n').map(Into::into));
            kept.push(result);
        }
        Ok(kept)
    }

    fn index_in_log(&self, claim: Claim) -> Result<Option<u64>> {
        let Some(log) = &self.log else { return Ok(None) };
        let pins = pins(self.pins.as_deref())?;
        let accept = |attestation: &_| accept(&pins, attestation).map(drop);
        let checks = Checks { receipts: &[claim], ..Checks::new(&pins.broker, &accept) };
        let verified = checks.verify(open(log)?);
        Ok(verified.map_err(|error| failure(log.display(), &pins, error))?.receipts.pop())
    }
}

impl Kept {
    fn new(name: &'static str, text: &str) -> Self {
        Self { name, spellings: [text.into()].into_iter().chain(respellings(text)).collect() }
    }

    /// The spelling that has the receipt's hash.
    fn spelling_in(&self, receipt: &Receipt) -> Option<&String> {
        let (salt, hash) = self.salt_and_hash(receipt)?;
        self.spellings.iter().find(|spelling| salt.hide(spelling.as_bytes()) == hash)
    }

    fn salt_and_hash(&self, Receipt { record, salts, .. }: &Receipt) -> Option<(Salt, Digest)> {
        let Event::Call { arguments, result, .. } = record.event else { return None };
        Some(if self.name == "result" {
            (salts.result, result)
        } else {
            (salts.arguments, arguments)
        })
    }
}

fn mismatch(receipts: &[Receipt], kept: &[Kept]) -> Failure {
    let is_in_none = |kept: &&Kept| receipts.iter().all(|it| kept.spelling_in(it).is_none());
    let differing = Vec::from_iter(kept.iter().filter(is_in_none).map(|kept| kept.name));
    let what = if differing.is_empty() {
        "both the arguments and the result".into()
    } else {
        format!("the {}", differing.join(" or the "))
    };
    let subject = match receipts.len() {
        1 => "the receipt does not match".into(),
        count => format!("none of the {count} receipts matches"),
    };
    let message = format!(
        "{subject} {what}\n  help: a receipt's hashes are of the exact bytes. Common spacings, escapes and \
         sorted keys were tried, but the same JSON with its keys in another order, or 1.0 for 1, fails too"
    );
    Failure::new(Status::Refused, message).with(json!({ "matches": false, "differs": differing }))
}
