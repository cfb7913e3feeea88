//! What every route must state about itself.

#![cfg_attr(
    not(test),
    expect(dead_code, reason = "only the test that makes openapi.json reads the descriptions")
)]

use axum::handler::Handler;
use axum::routing::{MethodFilter, MethodRouter, on};
use http::Method;
use leasehold_api::policy::{Answerer, Policy, Repeat, Reply};
use leasehold_api::{Api, Rule};

/// One route, for the front to mount.
pub struct Route {
    pub(crate) method: Method,
    /// Its path, with any variable in braces.
    pub path: &'static str,
    /// What answers it.
    pub handler: MethodRouter<Api>,
    /// Who may call it, and how it is passed on.
    pub policy: Policy,
    pub(crate) doc: Doc,
}

/// A route's part of `/openapi.json`.
pub(crate) struct Doc {
    pub summary: &'static str,
    /// The parameters of the query, each with its description.
    pub query: &'static [(&'static str, &'static str)],
    pub takes: Content,
    pub gives: Content,
}

#[derive(Clone, Copy)]
pub(crate) enum Content {
    Nothing,
    Json(#[cfg(test)] fn(&mut schemars::SchemaGenerator) -> schemars::Schema),
    /// A whole body of this media type.
    Media(&'static str),
    /// A body of this media type that comes bit by bit.
    Stream(&'static str),
}

#[cfg(test)]
pub(crate) fn json<T: schemars::JsonSchema>() -> Content {
    Content::Json(schemars::SchemaGenerator::subschema_for::<T>)
}

#[cfg(not(test))]
#[expect(
    clippy::extra_unused_type_parameters,
    reason = "only the test that makes openapi.json needs the type"
)]
pub(crate) fn json<T>() -> Content {
    Content::Json()
}

pub(crate) fn doc(summary: &'static str, takes: Content, gives: Content) -> Doc {
    Doc { summary, query: &[], takes, gives }
}

impl Doc {
    pub(crate) fn query(self, query: &'static [(&'static str, &'static str)]) -> Self {
        Self { query, ..self }
    }
}

impl Route {
    /// For a route that can also answer with server-sent events.
    pub(crate) fn or_events(mut self) -> Self {
        self.policy.reply = Reply::AwaitedOrEvents;
        self
    }

    /// For a route that takes `wait` in its body.
    pub(crate) fn awaited(mut self) -> Self {
        self.policy.reply = Reply::Awaited;
        self
    }
}

pub(crate) fn route<T: 'static>(
    method: Method,
    path: &'static str,
    handler: impl Handler<T, Api>,
    rule: Rule,
    repeat: Repeat,
    answerer: Answerer,
    doc: Doc,
) -> Route {
    let filter = MethodFilter::try_from(method.clone()).expect("the table has standard methods");
    let reply = match doc.gives {
        Content::Stream(_) => Reply::Stream,
        _ if doc.query.iter().any(|(name, _)| *name == "wait") => Reply::Awaited,
        _ => Reply::Whole,
    };
    Route {
        method,
        path,
        handler: on(filter, handler),
        policy: Policy {
            rule,
            repeat,
            answerer,
            reply,
            takes_other_media: matches!(doc.takes, Content::Media(_)),
        },
        doc,
    }
}
