//! Destinations, upstream servers and models, reached by the booted image. Every server is the test's
//! own, on loopback, and so is every address that a tool is refused.

mod api;
mod cancelling;
mod dialects;
mod front;
mod hosted;
mod models;
mod oauth;
mod oauth_login;
mod pinning;
mod projects;
mod short_replies;
mod sizes;
mod streams;
mod upstreams;
mod url_secrets;
