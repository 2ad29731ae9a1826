//! The APIs in which a model can be asked. A request goes to the provider in the one that it came in.

/// One API of a model's provider.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Dialect {
    /// OpenAI's chat completions.
    #[default]
    Chat,
    /// OpenAI's Responses API, without its stored state.
    Responses,
    /// OpenAI's embeddings.
    Embeddings,
    /// Anthropic's Messages API.
    Messages,
    /// Anthropic's count of the tokens in a request for a message.
    CountTokens,
}

impl Dialect {
    /// Every dialect.
    pub const ALL: [Self; 5] =
        [Self::Chat, Self::Responses, Self::Embeddings, Self::Messages, Self::CountTokens];

    /// The path at which the VM serves it.
    pub fn path(self) -> &'static str {
        match self {
            Self::Chat => "/v1/chat/completions",
            Self::Responses => "/v1/responses",
            Self::Embeddings => "/v1/embeddings",
            Self::Messages => "/v1/messages",
            Self::CountTokens => "/v1/messages/count_tokens",
        }
    }

    /// Its name in the log and for tools, which is also its path below a provider's base URL.
    pub fn name(self) -> &'static str {
        self.path().trim_start_matches("/v1/")
    }

    /// The dialect that the VM serves at `path`.
    pub fn at(path: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|dialect| dialect.path() == path)
    }

    /// The dialect with this [`name`](Self::name).
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|dialect| dialect.name() == name)
    }

    /// Whether it has Anthropic's headers and errors, and not OpenAI's.
    pub fn is_anthropic(self) -> bool {
        matches!(self, Self::Messages | Self::CountTokens)
    }

    /// Whether the model writes an answer, which then has a limit and can be streamed.
    pub fn generates(self) -> bool {
        matches!(self, Self::Chat | Self::Responses | Self::Messages)
    }

    /// Whether an event of this `type` tells a client that its stream is whole. A chat's says `[DONE]` instead.
    pub fn is_closed_by(self, event_type: &str) -> bool {
        match self {
            Self::Responses => matches!(event_type, "response.completed" | "response.incomplete"),
            Self::Messages => event_type == "message_stop",
            Self::Chat | Self::Embeddings | Self::CountTokens => false,
        }
    }
}
