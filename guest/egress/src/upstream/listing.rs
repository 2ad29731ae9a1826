//! Lists a server's tools. A listing carries nothing of a cell's, so it also serves to find out whether a
//! session still lives, and which revision opens a new one.

use std::borrow::Cow;

use anchorite_machine::timeout;
use anchorite_mcp::{STATELESS_REVISION, for_each_item, object};
use anchorite_wire::fixed::hash;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::exchange::RpcRequest;
use super::reply::McpReply;
use super::{McpClient, McpSession};
use crate::error::{BadReply, NotSent, SendError};

/// The most pages in a list of tools.
const PAGES: usize = 1024;
/// The largest page. Most servers put all their tools on one.
const PAGE_BYTES: usize = 4 << 20;
/// The longest cursor, as JSON.
const CURSOR_BYTES: usize = 64 << 10;

/// A function that is shown the name and the JSON of each tool.
pub type ToolVisitor<'a> = &'a mut dyn FnMut(&str, &str);

/// How a server took a request that another session might still serve.
enum Attempt {
    Worked,
    Declined { status: u16, mentions_session: bool },
}

/// The result of `tools/list`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ToolPage<'a> {
    /// Go writes an empty list as `null`.
    #[serde(borrow, deserialize_with = "Option::deserialize")]
    tools: Option<&'a RawValue>,
    #[serde(borrow)]
    next_cursor: Option<&'a RawValue>,
    #[serde(borrow)]
    result_type: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct ListedTool<'a> {
    #[serde(borrow)]
    name: Cow<'a, str>,
}

impl McpClient<'_> {
    /// Shows `visit` each tool, perhaps several times.
    ///
    /// It tries the existing session, then the stateless revision, and then a handshake. A server may keep
    /// state in a session, so one is given up only for another that works.
    pub async fn list(&mut self, visit: ToolVisitor<'_>) -> Result<(), SendError> {
        if self.session.revision.is_some() && self.list_in_session(visit).await? {
            return Ok(());
        }
        let McpSession { toggles_slash, requests, .. } = self.session;
        let session = McpSession { toggles_slash, requests, ..McpSession::default() };
        let mut fresh = McpClient { session, ..*self };
        match fresh.open(self.session.may_need_handshake, visit).await? {
            Attempt::Worked => self.session = fresh.session,
            Attempt::Declined { status, .. } => return Err(self.no_list(status)),
        }
        Ok(())
    }

    /// Whether the server turns a listing in this session away with `status` too. If so, that status
    /// is about the session, and no tool chose it.
    pub async fn rejects_a_listing_with(&mut self, status: u16) -> bool {
        self.request_page_once("").await.is_ok_and(|it| it.status == status && it.is_rejection())
    }

    /// Returns false if the session seems dead. Servers say that in every possible way, so anything counts
    /// but a sign that the server itself is in trouble, and so does that when it comes again.
    async fn list_in_session(&mut self, visit: ToolVisitor<'_>) -> Result<bool, SendError> {
        // This is set first, since the caller may give up while the server is silent.
        let was_doubted = std::mem::replace(&mut self.session.is_doubted, true);
        let patience = if was_doubted { self.time_limit.checked_div(2) } else { None };
        let (runtime, patience) = (self.runtime, patience.unwrap_or(self.time_limit));
        let attempt = timeout(runtime, patience, self.try_list(visit)).await;
        match attempt.unwrap_or(Err(BadReply::Late.into())) {
            Ok(Attempt::Worked) => {
                self.session.is_doubted = false;
                Ok(true)
            }
            Ok(Attempt::Declined { status: 429, .. }) => {
                self.session.is_doubted = was_doubted;
                Err(self.no_list(429))
            }
            Ok(Attempt::Declined { status: status @ (408 | 500..), mentions_session: false })
                if !was_doubted =>
            {
                Err(self.no_list(status))
            }
            Ok(Attempt::Declined { .. }) => Ok(false),
            Err(SendError::Unknown(_)) if was_doubted => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Opens a session, and lists the tools in it.
    async fn open(
        &mut self,
        wants_handshake: bool,
        visit: ToolVisitor<'_>,
    ) -> Result<Attempt, SendError> {
        if !wants_handshake {
            match self.try_stateless(visit).await {
                // An older server may do anything with a request that comes before `initialize`.
                Err(SendError::Unknown(BadReply::Broken(_))) => {}
                Ok(Attempt::Declined { status, .. }) if status != 429 => {}
                outcome => return outcome,
            }
        }
        match self.initialize().await?.map_err(|reply| declined(&reply)) {
            Ok(()) => self.try_list(visit).await,
            Err(_) if wants_handshake => self.try_stateless(visit).await,
            Err(attempt) => Ok(attempt),
        }
    }

    async fn try_stateless(&mut self, visit: ToolVisitor<'_>) -> Result<Attempt, SendError> {
        self.session.revision = Some(STATELESS_REVISION);
        self.try_list(visit).await
    }

    async fn try_list(&mut self, visit: ToolVisitor<'_>) -> Result<Attempt, SendError> {
        let mut cursor = String::new();
        let mut followed = Vec::new();
        while followed.len() < PAGES {
            let reply = match self.request_page(&cursor).await {
                // A stream that ends with no answer has the status 200.
                Err(SendError::Unknown(BadReply::Missing)) => McpReply::empty(200),
                reply => reply?,
            };
            let mut visit_tool = |tool: &str| {
                if let Ok(ListedTool { name }) = object(tool) {
                    visit(&name, tool);
                }
            };
            let page = reply.result_as::<ToolPage>().filter(|page| {
                page.tools.is_none_or(|tools| for_each_item(tools.get(), &mut visit_tool))
            });
            let Some(page) = page else {
                // An empty cursor may be a real one, but many servers mean by it that there is no more.
                let had_ended = cursor == r#""cursor":"""# && reply.status != 429;
                return Ok(if had_ended { Attempt::Worked } else { declined(&reply) });
            };
            self.session.may_need_handshake =
                self.session.is_stateless() && page.result_type.is_none();
            let Some(next) = page.next_cursor.map(RawValue::get) else {
                return Ok(Attempt::Worked);
            };
            let digest = hash(&[next.as_bytes()]).id();
            if followed.contains(&digest) {
                return Ok(Attempt::Worked);
            } else if next.len() > CURSOR_BYTES {
                return Err(BadReply::TooLarge { limit: CURSOR_BYTES }.into());
            }
            followed.push(digest);
            cursor = [r#""cursor":"#, next].concat();
        }
        Err(NotSent::TooManyPages { server: self.endpoint.to_string(), limit: PAGES }.into())
    }

    /// Starlette and others redirect `/mcp` to `/mcp/`, or the reverse. That alone is followed, and always
    /// on the same server.
    async fn request_page(&mut self, cursor: &str) -> Result<McpReply, SendError> {
        let reply = self.request_page_once(cursor).await?;
        if !reply.redirects_to_slash {
            return Ok(reply);
        }
        // A call has room for one page.
        drop(reply);
        self.session.toggles_slash ^= true;
        self.request_page_once(cursor).await
    }

    async fn request_page_once(&mut self, cursor: &str) -> Result<McpReply, SendError> {
        let params = [cursor];
        self.request(RpcRequest { limit: PAGE_BYTES, ..RpcRequest::new("tools/list", &params) })
            .await
    }

    fn no_list(&self, status: u16) -> SendError {
        NotSent::NoToolList { server: self.endpoint.to_string(), status }.into()
    }
}

fn declined(reply: &McpReply) -> Attempt {
    Attempt::Declined { status: reply.status, mentions_session: reply.mentions("session") }
}
