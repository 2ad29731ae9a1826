//! Reads a JSON-RPC message from the VM, and checks the receipt in the answer to a call.

use std::borrow::Cow;

use anchorite_audit::receipt::Receipt;
use anchorite_audit::record::{End, Event};
use anchorite_mcp::ToolResult;
use anchorite_wire::keys::PublicKey;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::{Agent, Error};

/// A call that the VM has answered and logged.
pub struct Called<Text = String> {
    pub end: End,
    /// The result, or the reason why there is none.
    pub text: Text,
    /// It has been checked against the call, the text and the attested key.
    pub receipt: Receipt,
}

#[derive(Deserialize)]
pub(crate) struct Reply<'a> {
    #[serde(borrow)]
    pub id: Option<&'a RawValue>,
    params: Option<Progress>,
    #[serde(borrow)]
    result: Option<&'a RawValue>,
    error: Option<Failure>,
}

impl<'a> Reply<'a> {
    pub fn parse(message: &'a [u8]) -> Result<Self, Error> {
        serde_json::from_slice(message).map_err(|_| Error::unexpected())
    }

    pub fn progress(&self) -> Option<&str> {
        self.params.as_ref().map(|progress| progress.message.as_str())
    }

    pub fn is_result(&self) -> bool {
        self.result.is_some()
    }

    /// None for an error that came before there was a call to log. A result must have a receipt.
    pub fn called(
        self,
        agent: &Agent,
        audit_key: &PublicKey,
        tool: &str,
        arguments: &str,
    ) -> Result<Option<Called<Cow<'a, str>>>, Error> {
        let (text, receipt, failed) = match (self.result, self.error) {
            (Some(result), _) => {
                let Outcome { content, structured, meta, failed } =
                    serde_json::from_str(result.get()).map_err(Error::bad_receipt)?;
                let text = if meta.upstream {
                    ToolResult::parse(result.get()).ok_or_else(Error::unexpected)?.to_json().into()
                } else {
                    let [Content { text }] =
                        serde_json::from_str(content.get()).map_err(Error::bad_receipt)?;
                    if structured.is_some_and(|structured| structured.get() != text) {
                        return Err(Error::bad_receipt("its structured content is not its text"));
                    }
                    text
                };
                // An upstream server's `isError` is part of that text.
                (text, meta.receipt, Some(failed).filter(|_| !meta.upstream))
            }
            (
                None,
                Some(Failure { message, data: Some(Proof { receipt: receipt @ Some(_), .. }) }),
            ) => (message.into(), receipt, Some(true)),
            _ => return Ok(None),
        };
        let receipt = receipt.ok_or_else(|| Error::bad_receipt("there is none"))?;
        let end = match receipt.record.event {
            Event::Call { end, .. } if failed != Some(end == End::Succeeded) => end,
            _ => return Err(Error::bad_receipt("it is not for a call that ended this way")),
        };
        agent.accept(&receipt, audit_key, tool, arguments, &text)?;
        Ok(Some(Called { end, text, receipt }))
    }
}

impl Error {
    pub(crate) fn bad_receipt(problem: impl std::fmt::Display) -> Self {
        Self::Unverified(format!("the receipt is bad: {problem}"))
    }
}

#[derive(Deserialize)]
struct Progress {
    message: String,
}

#[derive(Deserialize)]
struct Outcome<'a> {
    #[serde(borrow)]
    content: &'a RawValue,
    #[serde(borrow, rename = "structuredContent")]
    structured: Option<&'a RawValue>,
    #[serde(default, rename = "isError")]
    failed: bool,
    #[serde(rename = "_meta")]
    meta: Proof,
}

#[derive(Deserialize)]
struct Content<'a> {
    #[serde(borrow)]
    text: Cow<'a, str>,
}

#[derive(Deserialize)]
struct Failure {
    message: String,
    data: Option<Proof>,
}

#[derive(Deserialize)]
struct Proof {
    #[serde(rename = "anchorite/receipt")]
    receipt: Option<Receipt>,
    #[serde(default, rename = "anchorite/upstream")]
    upstream: bool,
}
