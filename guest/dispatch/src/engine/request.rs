//! An agent's call, as the server hands it to the engine, and the reply.

use std::rc::Rc;

use anchorite_audit::receipt::Receipt;
use anchorite_audit::record::End;
use anchorite_wire::fixed::{Digest, Id, hash};
use tokio::sync::Notify;

use super::relay::Relay;
use crate::compose::ModelRoute;
use crate::gate::{ReplyHeaders, ResultForm};
use crate::memory::MemoryLease;

/// A call from an agent.
pub struct CallRequest<'a> {
    /// The cell whose virtual key the agent has proved.
    pub cell: Id,
    /// The name of the tool or model.
    pub tool: &'a str,
    /// JSON text, which the tool gets as it is.
    pub arguments: &'a str,
    /// A text under which the call is carried out at most once.
    pub idempotency_key: Option<&'a str>,
    /// Is told the intent's id each time that the call starts to wait for an approver.
    pub waiting: &'a dyn Fn(Id),
    /// Ends the call early when it is notified.
    pub cancel: &'a Notify,
    /// Where the call came in.
    pub endpoint: CallEndpoint<'a>,
    /// How its client follows a call that waits for a person.
    pub following: Following,
}

/// What a client asks for besides the call. By default, it is told when its call has become pending.
#[derive(Clone, Copy, Default)]
pub struct Following {
    /// Whether it waits for the call's end, however long that takes.
    pub waits: bool,
    /// The kept call that the request repeats. It is then never run as a new one.
    pub handle: Option<Id>,
}

/// The endpoint that a call came to.
#[derive(Clone, Copy)]
pub enum CallEndpoint<'a> {
    /// MCP, which serves every tool.
    Tools,
    /// One of the routes that serve only models. With a relay, the reply is streamed.
    Models(&'a Rc<ModelRoute>, Option<&'a Rc<Relay>>),
}

/// The reply to a call whose record is durable.
pub struct CallReply {
    /// How the call ended.
    pub end: End,
    /// The result, or the reason why there is none.
    pub text: String,
    /// What kind of text that is.
    pub form: ResultForm,
    /// The headers that go with a model's own reply.
    pub headers: ReplyHeaders,
    /// The handle of the kept call that it tells of: that it is pending, or how it ended.
    pub handle: Option<Id>,
    /// The proof that the call is in the log.
    pub receipt: Receipt,
    /// The memory for the text and its JSON form. Keep it until they have been sent.
    pub lease: Option<MemoryLease>,
}

impl<'a> CallRequest<'a> {
    pub(super) fn relay(&self) -> Option<&'a Rc<Relay>> {
        match self.endpoint {
            CallEndpoint::Tools => None,
            CallEndpoint::Models(_, relay) => relay,
        }
    }

    pub(super) fn model_route(&self) -> Option<&'a Rc<ModelRoute>> {
        match self.endpoint {
            CallEndpoint::Tools => None,
            CallEndpoint::Models(route, _) => Some(route),
        }
    }

    /// Tells a repeat of this request from another request with the same idempotency key.
    pub(super) fn digest(&self) -> Digest {
        let endpoint = match self.endpoint {
            CallEndpoint::Models(_, None) => 0,
            CallEndpoint::Tools => 1,
            CallEndpoint::Models(_, Some(_)) => 2,
        };
        let route = self
            .model_route()
            .map(|it| format!("{}\n{}\n{}\n", it.dialect.path(), it.version, it.betas));
        let callee = hash(&[route.unwrap_or_default().as_bytes(), self.tool.as_bytes()]);
        hash(&[&[endpoint], &callee.0, self.arguments.as_bytes()])
    }
}
