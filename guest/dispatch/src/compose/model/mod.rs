//! Bounds a request to a model, so that its cost can be reserved before it is sent.
//!
//! `schema` says what a request may hold, and `limit` how long its answer may be. But for what `stateless`
//! takes out, a request is otherwise sent as it was written, in the dialect that it came in.

mod limit;
mod pictures;
mod schema;
mod stateless;

use std::num::NonZeroU64;

use anchorite_audit::record::Rule;
use anchorite_mcp::models::{BETA_HEADER, VERSION_HEADER};
use anchorite_mcp::{is_true, object};
use anchorite_wire::dialect::Dialect;
use anchorite_wire::policy::Model;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use self::limit::OutputLimit;
pub use self::schema::ModelSchemas;
pub(crate) use self::schema::members_schema;
use super::http::{is_header_value, members};
use crate::refusal::Refusal;

/// The longest value of a client's header that is sent on.
pub const HEADER_VALUE_BYTES: usize = 2 << 10;
/// The revision of Anthropic's API for a client that names none.
const ANTHROPIC_VERSION: &str = "2023-06-01";
/// Room for the members that the gateway adds to a body.
const ADDED_BYTES: usize = 256;

/// What an agent has said of its request outside the body.
#[derive(Clone, Default)]
pub struct ModelRoute {
    /// The dialect of the path that it came to.
    pub dialect: Dialect,
    /// The value of `anthropic-version`, or nothing.
    pub version: String,
    /// The value of `anthropic-beta`, or nothing.
    pub betas: String,
}

/// What the composer has settled about a request, by which its reply is judged.
#[derive(Clone, Copy, Default)]
pub struct ModelTerms {
    /// The dialect of the request and its reply.
    pub dialect: Dialect,
    /// The part of the reservation that is for the prompt.
    pub prompt_tokens: u64,
    /// How many answers are asked for.
    pub choices: u64,
    /// The limit that is sent, if it is not the client's own.
    pub imposed_limit: Option<u64>,
    /// Whether the gateway asks for a stream's usage though the client did not.
    pub adds_usage: bool,
}

/// The parts of a composed request to a model: lines of headers and a blank one, if it has any, and then JSON.
pub struct ComposedModelRequest<'a> {
    /// Each header's name and value.
    pub headers: Vec<(&'a str, &'a str)>,
    /// The JSON.
    pub body: &'a [u8],
}

/// A request that cannot cost more than is known.
pub(super) struct Bounded {
    pub payload: Vec<u8>,
    /// The most tokens that the request can use.
    pub tokens: u64,
    pub terms: ModelTerms,
}

/// Composes requests to one model, in one dialect.
pub(super) struct Bounder<'a> {
    pub model: &'a Model,
    pub dialect: Dialect,
    pub streams: bool,
    pub tokens_left: u64,
}

impl<'a> ComposedModelRequest<'a> {
    /// Takes apart what the composer wrote.
    pub fn parse(payload: &'a [u8]) -> Option<Self> {
        let start = match payload.first()? {
            b'{' => 0,
            _ => payload.windows(3).position(|it| it == b"\n\n{")?.checked_add(2)?,
        };
        let (head, body) = payload.split_at_checked(start)?;
        let lines = str::from_utf8(head).ok()?.lines().filter(|line| !line.is_empty());
        Some(Self { headers: lines.map(|it| it.split_once(": ")).collect::<Option<_>>()?, body })
    }
}

/// The dialect of a request. One that came to no route, as a tool's does, names it in the member `api`.
pub(crate) fn dialect_of(route: Option<&ModelRoute>, request: &str) -> Result<Dialect, Refusal> {
    #[derive(Deserialize)]
    struct Named<'a> {
        #[serde(borrow)]
        api: Option<&'a RawValue>,
    }

    if let Some(route) = route {
        return Ok(route.dialect);
    }
    let Ok(Named { api: Some(name) }) = object(request.trim_start()) else {
        return Ok(Dialect::Chat);
    };
    Dialect::named(name.get().trim_matches('"')).ok_or_else(|| {
        let names = Dialect::ALL.map(Dialect::name).join(", ");
        Refusal::new(Rule::Arguments, format!("api is one of {names}"))
    })
}

/// The lines of the headers that go with a request, and a blank one if there are any. A version among the
/// project's `fixed` headers takes the place of the client's.
pub(super) fn head(
    dialect: Dialect,
    route: Option<&ModelRoute>,
    fixed: &[(String, String)],
) -> Result<String, Refusal> {
    if !dialect.is_anthropic() {
        return Ok(String::new());
    }
    let (version, betas) = route.map_or(("", ""), |it| (it.version.trim(), it.betas.trim()));
    let version = match version {
        _ if fixed.iter().any(|(name, _)| name == VERSION_HEADER) => "",
        "" => ANTHROPIC_VERSION,
        given => given,
    };
    let mut head = String::new();
    for (name, value) in [(VERSION_HEADER, version), (BETA_HEADER, betas)] {
        if value.len() > HEADER_VALUE_BYTES || !is_header_value(value) {
            let message =
                format!("{name} is printable ASCII of at most {HEADER_VALUE_BYTES} bytes");
            return Err(Refusal::new(Rule::Arguments, message));
        } else if !value.is_empty() {
            head.extend([name, ": ", value, "\n"]);
        }
    }
    if !head.is_empty() {
        head.push('\n');
    }
    Ok(head)
}

impl Bounder<'_> {
    /// Writes `request` after `head`, so that it names the project's model and limits its answer. `request` has
    /// passed [`ModelSchemas::check`].
    pub(super) fn bound(&self, head: String, request: &[u8]) -> Result<Bounded, Refusal> {
        let Self { model, dialect, streams, tokens_left } = *self;
        let malformed =
            || Refusal::new(Rule::Arguments, "n and limits on tokens are whole numbers, in digits");
        let fields = str::from_utf8(request).ok().and_then(members).ok_or_else(malformed)?;
        let given = |name: &str| fields.get(name).copied().filter(|value| value.get() != "null");
        let number = |name: &str| {
            given(name).map(|value| value.get().parse::<u64>().map_err(|_| malformed())).transpose()
        };

        let head_bytes = head.len();
        let mut text = head;
        text.reserve_exact(
            request.len().saturating_add(model.id.len()).saturating_add(ADDED_BYTES),
        );
        text += &format!(r#"{{"model":{}"#, Value::from(&*model.id));
        for (name, value) in fields.iter().filter(|(_, value)| value.get() != "null") {
            match &**name {
                "api" | "model" | "stream" | "stream_options" => {}
                "store" if dialect == Dialect::Responses => {}
                name if limit::fields(dialect).contains(&name) => {}
                "tools" | "input" if dialect == Dialect::Responses => {
                    add_member(&mut text, name, "");
                    stateless::write(value, &mut text);
                }
                name => add_member(&mut text, name, value.get()),
            }
        }
        // No token of text is shorter than a byte.
        let free_bytes = given(schema::prompt_field(dialect)).map_or(0, pictures::free_bytes);
        let prompt_tokens = text.len().saturating_sub(head_bytes).saturating_sub(free_bytes) as u64;
        let choices = number("n")?.and_then(NonZeroU64::new).unwrap_or(NonZeroU64::MIN);
        let mut terms =
            ModelTerms { dialect, prompt_tokens, choices: choices.get(), ..ModelTerms::default() };

        // Unless it is told otherwise, the provider keeps each response for later requests to read.
        if dialect == Dialect::Responses {
            add_member(&mut text, "store", "false");
        }
        if streams {
            let options = given("stream_options");
            terms.adds_usage =
                dialect == Dialect::Chat && model.stream_usage && !asks_for_usage(options);
            add_member(&mut text, "stream", "true");
            if terms.adds_usage {
                add_member(&mut text, "stream_options", r#"{"include_usage":true}"#);
            } else if let Some(options) = options {
                add_member(&mut text, "stream_options", options.get());
            }
        }
        let mut output_tokens = 0;
        if let Some(&usual_field) = limit::fields(dialect).first() {
            let mut asked = None::<u64>;
            for field in limit::fields(dialect) {
                asked = asked.into_iter().chain(number(field)?).min();
            }
            let affordable = tokens_left.saturating_sub(prompt_tokens) / choices;
            let limit = OutputLimit::choose(asked, model.max_tokens, affordable);
            if let OutputLimit::Sent(tokens) = limit {
                let own = limit::fields(dialect).iter().copied().find(|it| given(it).is_some());
                let set = model.max_tokens_field.as_deref().filter(|_| dialect == Dialect::Chat);
                add_member(&mut text, set.or(own).unwrap_or(usual_field), &tokens.to_string());
                terms.imposed_limit = Some(tokens).filter(|_| asked != Some(tokens));
            }
            output_tokens = limit.reserved().saturating_mul(choices.get());
        }
        text.push('}');
        let tokens = match dialect {
            // Counting is free, but a cell with no budget may send a model nothing.
            Dialect::CountTokens => 1,
            _ => prompt_tokens.saturating_add(output_tokens),
        };
        Ok(Bounded { payload: text.into(), tokens, terms })
    }
}

fn add_member(object: &mut String, name: &str, json: &str) {
    object.extend([",", &Value::from(name).to_string(), ":", json]);
}

fn asks_for_usage(stream_options: Option<&RawValue>) -> bool {
    #[derive(Deserialize)]
    struct Options<'a> {
        #[serde(borrow)]
        include_usage: Option<&'a RawValue>,
    }

    let options = stream_options.and_then(|options| object::<Options>(options.get()).ok());
    is_true(options.and_then(|options| options.include_usage))
}

/// The elements of a list, each as it was written.
fn elements(list: &RawValue) -> Option<Vec<&RawValue>> {
    // The error for a string would quote all of it.
    list.get().starts_with('[').then(|| serde_json::from_str(list.get()).ok())?
}
