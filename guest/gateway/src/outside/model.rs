//! Asks a provider for a chat completion, and learns what it cost.

use anchorite_dispatch::engine::Relay;
use anchorite_dispatch::gate::{Delivery, Form};
use anchorite_egress::{Error, Events, Response};
use anchorite_mcp::object;
use anchorite_wire::effect::Answer;
use anchorite_wire::fixed::Hex;
use anchorite_wire::policy::Model;
use anchorite_wire::text::clip;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use sha2::{Digest as _, Sha256};

use super::dam::Dam;
use super::{Trip, failed};
use crate::routes::JSON;

const REPLY_BYTES: usize = 1 << 20;
const EVENT_BYTES: usize = 128 << 10;
/// How much of a stream's text is screened.
const SCREENED_BYTES: usize = 256 << 10;

/// A completion, or one event of it.
#[derive(Default, Deserialize)]
struct Completion<'a> {
    #[serde(borrow)]
    usage: Option<&'a RawValue>,
    #[serde(borrow)]
    choices: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Usage<'a> {
    #[serde(borrow)]
    total_tokens: &'a RawValue,
}

#[derive(Deserialize)]
struct Choice {
    delta: Option<Delta>,
}

#[derive(Deserialize)]
struct Delta {
    content: Option<String>,
    #[serde(default, deserialize_with = "if_it_fits")]
    refusal: Option<String>,
    #[serde(default, deserialize_with = "if_it_fits")]
    reasoning: Option<String>,
    #[serde(default, deserialize_with = "if_it_fits")]
    reasoning_content: Option<String>,
    #[serde(default, deserialize_with = "if_it_fits")]
    tool_calls: Option<Vec<ToolCall>>,
}

#[derive(Deserialize)]
struct ToolCall {
    function: Option<Function>,
}

#[derive(Deserialize)]
struct Function {
    arguments: Option<String>,
}

impl Trip<'_> {
    pub(super) async fn to_model(
        &self,
        model: &Model,
        relay: Option<&Relay>,
    ) -> Result<Delivery, Error> {
        let body = &self.request.effect().payload;
        let mut response = self.send("POST", &model.path, &[("content-type", JSON)], body).await?;
        let status = response.status;
        if let Some(relay) = relay.filter(|_| status == 200) {
            let mut text = String::new();
            let delivery = self.stream(response, relay, &mut text).await.unwrap_or_else(failed);
            return Ok(Delivery {
                findings: self.server.screen.inbound(text.as_bytes()),
                ..delivery
            });
        }
        let body = self.scrub(response.read(REPLY_BYTES).await?);
        let json =
            str::from_utf8(&body).ok().and_then(|text| Some((text, Completion::parse(text)?)));
        // From 500 up, the provider may have failed after the model had run.
        let tokens = (300..500).contains(&status).then_some(0);
        let (answer, tokens) = match (status, json) {
            (200, Some((text, completion))) => (Answer::Done(text.into()), completion.tokens()),
            // 401 to 403 are about the gateway's key, and would pass for verdicts on the client's.
            (400 | 404.., Some((text, _))) => (Answer::Failed(text.into()), tokens),
            _ => return Ok(Delivery { tokens, ..self.complaint(status, &body) }),
        };
        Ok(Delivery { tokens, form: Form::Completion(status), ..self.answered(&body, answer) })
    }

    /// The answer is the hash of what was passed on, which is what the call's receipt then covers.
    async fn stream(
        &self,
        mut response: Response<'_>,
        relay: &Relay,
        text: &mut String,
    ) -> Result<Delivery, Error> {
        if !Events::are_in(&response) {
            return Err(Error::Unknown("the reply is not a stream".into()));
        }
        let (mut events, mut passed, mut tokens) = (Events::new(EVENT_BYTES), Sha256::new(), None);
        let (mut dam, mut done) = (Dam::new(self.scrubber.as_ref()), false);
        while !done {
            let whole = events.next(&mut response).await?;
            // Some providers end with the count of tokens, and no closing event.
            done = whole.is_empty();
            if done && tokens.is_none() {
                return Err(Error::Unknown("the stream ended early".into()));
            }
            for event in whole.into_iter().map(|event| self.scrub(event)) {
                let event = String::from_utf8_lossy(&event);
                done = event.trim() == "[DONE]";
                if done {
                    break;
                }
                let completion = Completion::parse(&event).unwrap_or_default();
                tokens = completion.tokens().or(tokens);
                let choices = completion.choices.and_then(|it| serde_json::from_str(it.get()).ok());
                let choices: Vec<Choice> = choices.unwrap_or_default();
                let only_usage = completion.usage.is_some() && choices.is_empty();
                if only_usage && !relay.wants_usage {
                    continue;
                }
                let mut pieces = <[String; 5]>::default();
                for delta in choices.into_iter().filter_map(|choice| choice.delta) {
                    pieces.iter_mut().zip(delta.pieces()).for_each(|(all, it)| all.extend(it));
                }
                text.push_str(clip(&pieces[0], SCREENED_BYTES - text.len()));
                dam.push(&event, &pieces)?;
            }
            if done {
                dam.open()?;
            }
            let batch = std::mem::take(&mut dam.free);
            passed.update(&batch);
            relay.pass(batch).await;
        }
        response.finish().await;
        let hash = format!("sha256:{}", Hex::<32>(passed.finalize().into()));
        Ok(Delivery { tokens, ..Delivery::answered(Answer::Done(hash.into())) })
    }
}

/// Providers give some of these names to other kinds of value, which must not hide the content.
fn if_it_fits<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    field: D,
) -> Result<Option<T>, D::Error> {
    Ok(serde_json::from_str(<&RawValue>::deserialize(field)?.get()).ok())
}

impl Delta {
    /// What it adds to each text that a client joins, the content first.
    fn pieces(self) -> [Option<String>; 5] {
        let calls = self.tool_calls.into_iter().flatten();
        let arguments = calls.filter_map(|call| call.function?.arguments).collect();
        [self.content, self.refusal, self.reasoning, self.reasoning_content, Some(arguments)]
    }
}

impl<'a> Completion<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        object(text.trim_start()).ok()
    }

    /// No request costs nothing, so zero is a provider that does not count.
    fn tokens(&self) -> Option<u64> {
        let Usage { total_tokens } = object(self.usage?.get()).ok()?;
        total_tokens.get().parse().ok().filter(|&tokens| tokens > 0)
    }
}
