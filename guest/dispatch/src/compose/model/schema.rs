//! What a request to a model may hold, in each dialect.
//!
//! A provider's label covers what it is sent, and no more. So a request may not have it keep data or read what
//! it has kept, pick another model or server, run a tool, or fetch a link. Fields, tools and kinds of content
//! pass only if they are listed here.

use anchorite_audit::record::Rule;
use anchorite_schema::Schema;
use anchorite_wire::dialect::Dialect;
use anchorite_wire::policy::Model;
use serde_json::{Map, Value, json};

use super::{ModelRoute, dialect_of};
use crate::refusal::Refusal;

/// The fields that go to the provider as they are, in any dialect. It refuses or ignores those that it does not
/// know. They are OpenAI's and Anthropic's, and then those of compatible servers.
const PLAIN: &str = "temperature top_p top_k stop stop_sequences seed presence_penalty frequency_penalty \
    logit_bias logprobs top_logprobs response_format text output_config output_format \
    parallel_tool_calls max_tool_calls functions function_call reasoning_effort thinking verbosity include \
    truncation context_management compaction prediction modalities audio moderation service_tier speed \
    server_timeout_minutes safeguards user safety_identifier metadata client_metadata diagnostics cache_control \
    prompt_cache_key prompt_cache_options prompt_cache_retention dimensions encoding_format \
    min_p top_a typical_p repetition_penalty repeat_penalty length_penalty do_sample random_seed min_tokens \
    stop_token_ids allowed_token_ids bad_words ignore_eos include_stop_str_in_output skip_special_tokens \
    spaces_between_special_tokens add_special_tokens add_generation_prompt continue_final_message \
    truncate_prompt_tokens return_token_ids structured_outputs guided_json guided_regex guided_choice \
    guided_grammar grammar json_schema cache_prompt cache_salt timings_per_token priority session_id usage \
    transforms include_reasoning reasoning_format enable_thinking thinking_budget thinking_token_budget \
    tool_stream safe_prompt prompt_mode input_type task truncate output_dimension output_dtype \
    think reasoning_split separate_reasoning stream_reasoning disable_reasoning clear_thinking repeat_last_n";

/// The fields of which only some uses pass, unless the project lists them. In order: reasoning that the provider
/// keeps; the choice of a hosted tool; a template of the client's own; OpenRouter's choice of who serves; and
/// Gemini's stored content.
const LIMITED: &str = r##"{
"reasoning":{"properties":{"experimental":{"$ref":"#/$defs/unset"}}},
"tool_choice":{"$ref":"#/$defs/tool_choice"},
"chat_template_kwargs":{"type":["object","null"],"properties":{"chat_template":false}},
"provider":{"type":["object","null"],"additionalProperties":{"$ref":"#/$defs/unset"},"properties":{
  "require_parameters":true,"sort":true,"ignore":true,"quantizations":true,"max_price":true,
  "allow_fallbacks":{"enum":[false]},"zdr":{"enum":[true]},"data_collection":{"enum":["deny"]}}},
"extra_body":{"type":["object","null"],"additionalProperties":false,"properties":{
  "google":{"type":"object","additionalProperties":false,
    "properties":{"thinking_config":true,"thought_tag_marker":true,"safety_settings":true}}}}}"##;

/// The fields that every dialect has.
const SHARED: &str = r#"{"model":{"type":"string"},"stream":{"type":["boolean","null"]},
"stream_options":{"type":["object","null"]},"store":{"enum":[false,null]}}"#;

const CHAT: &str = r##"{
"max_tokens":{"$ref":"#/$defs/limit"},"max_completion_tokens":{"$ref":"#/$defs/limit"},
"n":{"type":["integer","null"],"minimum":1,"maximum":128},
"tools":{"$ref":"#/$defs/chat_tools"},
"messages":{"type":"array","items":{"type":"object","properties":{
  "content":{"$ref":"#/$defs/content"},"images":{"$ref":"#/$defs/media_list"},
  "audio":{"$ref":"#/$defs/unset"},"tools":{"$ref":"#/$defs/chat_tools"}}}}}"##;

/// An item that has no type, and is no whole message, would name a stored one.
const RESPONSES: &str = r##"{
"max_output_tokens":{"$ref":"#/$defs/limit"},"background":{"enum":[false,null]},
"instructions":{"type":["string","null"]},
"tools":{"type":["array","null"],"items":{
  "if":{"required":["type","external_web_access"],
    "properties":{"type":{"const":"web_search"},"external_web_access":{"const":false}}},
  "else":{"$ref":"#/$defs/response_tool"}}},
"input":{"type":["string","array"],"items":{"type":"object",
  "if":{"required":["role","content"],"properties":{"content":{"type":["string","array"]}}},"else":{"required":["type"]},
  "properties":{
    "type":{"enum":["message","agent_message","reasoning","compaction","compaction_trigger","function_call",
      "function_call_output","custom_tool_call","custom_tool_call_output","computer_call","computer_call_output",
      "local_shell_call","local_shell_call_output","shell_call","shell_call_output","apply_patch_call",
      "apply_patch_call_output","tool_search_call","tool_search_output","additional_tools"]},
    "content":{"$ref":"#/$defs/content"},"environment":{"$ref":"#/$defs/local"},
    "tools":{"type":["array","null"],"items":{"$ref":"#/$defs/response_tool"}}},
  "allOf":[{"if":{"required":["type"],"properties":{"type":{"const":"shell_call_output"}}},
    "else":{"properties":{"output":{"$ref":"#/$defs/content"}}}}]}}}"##;

const EMBEDDINGS: &str = r#"{"input":{"type":["string","array"],
"items":{"type":["string","integer","array"],"items":{"type":"integer"}}}}"#;

/// A limit of zero only fills Anthropic's cache.
const MESSAGES: &str = r##"{
"max_tokens":{"type":["integer","null"],"minimum":0},"system":{"$ref":"#/$defs/content"},
"tools":{"type":["array","null"],"items":{"$ref":"#/$defs/message_tool"}},
"messages":{"type":"array","items":{"type":"object","properties":{"content":{"$ref":"#/$defs/content"},
  "tools":{"type":["array","null"],"items":{"$ref":"#/$defs/message_tool"}}}}}}"##;

/// `unset` allows only a null, which is not sent.
const BASIC_DEFINITIONS: &str = r##"{
"unset":{"if":{"type":"null"},"else":false},"limit":{"type":["integer","null"],"minimum":1},
"tool_choice":{"properties":{"tools":{"items":{"$ref":"#/$defs/tool_choice"}},
  "allowed_tools":{"$ref":"#/$defs/tool_choice"},
  "type":{"enum":["auto","any","none","required","tool","allowed_tools","function","custom","namespace",
    "tool_search","shell","local_shell","apply_patch","computer","computer_use","computer_use_preview"]}}}}"##;

/// The tools that the client runs itself, and searches among those.
const TOOL_DEFINITIONS: &str = r##"{
"chat_tools":{"type":["array","null"],"items":{"type":"object","required":["type"],"additionalProperties":false,
  "properties":{"type":{"enum":["function","custom"]},"function":true,"custom":true,"cache_control":true,
    "strict":true,"defer_loading":true,"eager_input_streaming":true}}},
"response_tool":{"type":"object","required":["type"],"properties":{
  "type":{"enum":["function","custom","namespace","tool_search","shell","local_shell","apply_patch","computer",
    "computer_use_preview"]},
  "tools":{"type":"array","items":{"$ref":"#/$defs/response_tool"}},"environment":{"$ref":"#/$defs/local"}}},
"local":{"type":["string","object","null"],"required":["type"],"properties":{"type":{"enum":["local"]}}},
"message_tool":{"type":"object",
  "if":{"required":["type"],"properties":{"type":{"type":"string"}}},"else":{"required":["name"]},
  "properties":{"type":{"type":["string","null"],"pattern":
    "^(custom|(bash|text_editor|memory|computer|computer_toolset|browser_toolset)_[0-9]+|tool_search_tool_[a-z0-9_]+)$"}}}}"##;

/// The parts of a message. Media must be inline, since a link would have the provider send a request to
/// whichever host it names. Some servers go by a part's members and not by its type, so each member is judged
/// whatever the type. One that is not listed may hold anything but a colon, without which there is no link.
const CONTENT_DEFINITIONS: &str = r##"{
"content":{"if":{"type":"array"},"then":{"items":{"$ref":"#/$defs/part"}},"else":{"$ref":"#/$defs/part"}},
"part":{"type":["string","object","null"],"required":["type"],
  "additionalProperties":{"$ref":"#/$defs/no_link"},
  "properties":{
    "type":{"enum":["text","input_text","output_text","summary_text","refusal","thinking","redacted_thinking",
      "reasoning","reasoning_text","encrypted_content","compaction","reference","search_result","image",
      "image_url","input_image","computer_screenshot","input_audio","audio_url","input_video","video_url","file",
      "input_file","document","document_url","tool_call","function_call","tool_use","tool_result",
      "server_tool_use","tool_reference","tool_search_tool_result","tool_search_tool_search_result",
      "tool_search_tool_result_error","tool_addition","tool_removal","browser_state"]},
    "text":true,"refusal":true,"reasoning":true,"summary":true,"encrypted_content":true,"signature":true,
    "id":true,"call_id":true,"tool_use_id":true,"name":true,"tool_name":true,"input":true,"args":true,
    "arguments":true,"title":true,"context":true,"filename":true,"document_name":true,"citations":true,
    "annotations":true,"logprobs":true,"error_message":true,"parsed":true,"parsed_output":true,
    "partial_json":true,"tabs":true,"state_changes":true,"tool_changes":{"$ref":"#/$defs/content"},
    "content":{"$ref":"#/$defs/content"},"thinking":{"$ref":"#/$defs/content"},
    "data":true,"file_data":{"$ref":"#/$defs/encoded"},
    "url":{"$ref":"#/$defs/media"},"image":{"$ref":"#/$defs/media"},"image_url":{"$ref":"#/$defs/media"},
    "audio":{"$ref":"#/$defs/media"},"input_audio":{"$ref":"#/$defs/media"},"audio_url":{"$ref":"#/$defs/media"},
    "video":{"$ref":"#/$defs/media"},"input_video":{"$ref":"#/$defs/media"},"video_url":{"$ref":"#/$defs/media"},
    "file":{"$ref":"#/$defs/media"},"file_url":{"$ref":"#/$defs/media"},"document_url":{"$ref":"#/$defs/media"},
    "file_id":{"$ref":"#/$defs/unset"},"uuid":{"$ref":"#/$defs/unset"},"source_type":{"enum":["base64","text"]},
    "source":true,
    "tool":{"type":"object","required":["type"],"additionalProperties":false,"properties":{
      "type":{"enum":["tool_reference","tool_definition"]},"name":true,
      "definition":{"$ref":"#/$defs/message_tool"}}}},
  "allOf":[{"if":{"properties":{"type":{"const":"redacted_thinking"}}},
    "else":{"properties":{"data":{"$ref":"#/$defs/encoded"}}}}],
  "if":{"properties":{"type":{"const":"search_result"},"source":{"type":"string"}}},
  "else":{"properties":{"source":{"$ref":"#/$defs/source"}}}},
"source":{"type":"object","required":["type"],"additionalProperties":false,
  "properties":{"type":{"enum":["base64","text","content"]},"media_type":true,"data":true,
    "content":{"$ref":"#/$defs/content"}},
  "if":{"properties":{"type":{"const":"text"}}},"else":{"properties":{"data":{"$ref":"#/$defs/encoded"}}}},
"media":{"type":["string","object","null"],"pattern":"^data:",
  "additionalProperties":{"$ref":"#/$defs/no_link"},
  "properties":{"url":{"$ref":"#/$defs/media"},"data":{"$ref":"#/$defs/encoded"},
    "file_data":{"$ref":"#/$defs/encoded"},"filename":true,"file_id":{"$ref":"#/$defs/unset"},
    "id":{"$ref":"#/$defs/unset"}}},
"media_list":{"type":["array","null"],
  "items":{"if":{"type":"object"},"then":{"$ref":"#/$defs/part"},"else":{"$ref":"#/$defs/encoded"}}},
"encoded":{"type":["string","null"],"pattern":"^(data:|[A-Za-z0-9+/=_\\r\\n-]*$)"},
"no_link":{"if":{"type":"string","pattern":":"},"then":false,
  "items":{"$ref":"#/$defs/no_link"},"additionalProperties":{"$ref":"#/$defs/no_link"}}}"##;

/// The schemas that requests to one model must fit.
pub struct ModelSchemas([Schema; Dialect::ALL.len()]);

impl ModelSchemas {
    /// Returns `None` if the model's `fields` name one by which the gateway bounds a chat.
    pub(crate) fn new(model: &Model) -> Option<Self> {
        let bounding = bounding_fields(Dialect::Chat);
        if model.fields.iter().any(|field| bounding.contains_key(field)) {
            return None;
        }
        Some(Self(Dialect::ALL.map(|dialect| {
            let schema = Schema::compile(&schema(model, dialect).to_string());
            schema.expect("these schemas are valid").with_wide_integers()
        })))
    }

    /// Refuses a request that is malformed, or that would let data go further than the provider.
    pub fn check(&self, route: Option<&ModelRoute>, request: &str) -> Result<(), Refusal> {
        let dialect = dialect_of(route, request)?;
        let mut schemas = Dialect::ALL.iter().zip(&self.0);
        let (_, schema) = schemas.find(|(it, _)| **it == dialect).expect("each dialect has one");
        let check = if route.is_some() { Schema::check_long } else { Schema::check };
        check(schema, request).map_err(|violation| {
            Refusal::new(Rule::Arguments, format!("the request for {} is refused: {violation}", dialect.name()))
                .help(
                    "send the whole conversation, with media inline and only tools that the client runs; \
                     the owner can allow another field in the model's `fields`",
                )
        })
    }
}

/// A schema that lists the members of a request in any dialect, for grants to name.
pub(crate) fn members_schema(model: &Model) -> String {
    let all = Dialect::ALL.into_iter().flat_map(|dialect| fields(model, dialect));
    let all = Map::from_iter(all.map(|(name, _)| (name, true.into())));
    json!({ "properties": all, "required": ["messages", "input"] }).to_string()
}

/// The field that holds the prompt.
pub(super) fn prompt_field(dialect: Dialect) -> &'static str {
    if matches!(dialect, Dialect::Responses | Dialect::Embeddings) { "input" } else { "messages" }
}

fn schema(model: &Model, dialect: Dialect) -> Value {
    let definitions: &[&str] = match dialect {
        Dialect::Embeddings => &[],
        _ => &[TOOL_DEFINITIONS, CONTENT_DEFINITIONS],
    };
    let definitions = [BASIC_DEFINITIONS].iter().chain(definitions).flat_map(|json| parse(json));
    json!({
        "type": "object", "required": [prompt_field(dialect)], "properties": fields(model, dialect),
        "additionalProperties": { "$ref": "#/$defs/unset" }, "$defs": Map::from_iter(definitions),
    })
}

/// Each field that a request may have, with its schema.
fn fields(model: &Model, dialect: Dialect) -> Map<String, Value> {
    let mut fields = parse(LIMITED);
    let plain = PLAIN.split(' ').chain(model.fields.iter().map(String::as_str));
    fields.extend(plain.map(|name| (name.into(), true.into())));
    fields.extend(bounding_fields(dialect));
    fields
}

/// The fields whose schemas a project cannot lift.
fn bounding_fields(dialect: Dialect) -> Map<String, Value> {
    let mut fields = parse(match dialect {
        Dialect::Chat => CHAT,
        Dialect::Responses => RESPONSES,
        Dialect::Embeddings => EMBEDDINGS,
        Dialect::Messages | Dialect::CountTokens => MESSAGES,
    });
    fields.extend(parse(SHARED));
    fields.insert("api".into(), json!({ "enum": [dialect.name(), null] }));
    fields
}

fn parse(object: &str) -> Map<String, Value> {
    serde_json::from_str(object).expect("these schemas are JSON objects")
}
