//! What every route must state about itself.

use std::sync::Arc;

use axum::handler::Handler;
use axum::routing::{MethodFilter, MethodRouter, on};
use http::Method;
use schemars::{JsonSchema, Schema, SchemaGenerator};

use crate::access::Rule;
use crate::app::App;

pub(crate) struct Route {
    pub method: Method,
    pub path: &'static str,
    pub handler: MethodRouter<Arc<App>>,
    pub policy: Policy,
    pub doc: Doc,
}

/// How the front treats the requests of a route or of a gRPC method.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Policy {
    pub rule: Rule,
    pub repeat: Repeat,
    pub answerer: Answerer,
    pub reply: Reply,
    /// Whether its body comes from an HTML form, and so is not JSON.
    pub takes_form: bool,
}

/// What it takes to make a request again, when a takeover has cut it off, without doing anything twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Repeat {
    Harmless,
    /// The handler honours an `Idempotency-Key`.
    WithKey,
    Never,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Answerer {
    /// A standby forwards the request.
    Active,
    EachReplica,
}

/// The kinds of reply that the front tells apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reply {
    Whole,
    /// It is whole, but the request may ask to wait for it.
    Awaited,
    /// It is for a person, who is sent to the login page if need be.
    Page,
    /// It may go on for as long as the client reads.
    Stream,
    /// The request streams too.
    Duplex,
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
    Json(fn(&mut SchemaGenerator) -> Schema),
    /// The fields of an HTML form.
    Form,
    /// A page of the dashboard.
    Html,
    /// A whole body of this media type.
    Media(&'static str),
    /// A body of this media type that comes bit by bit.
    Stream(&'static str),
}

pub(crate) fn json<T: JsonSchema>() -> Content {
    Content::Json(SchemaGenerator::subschema_for::<T>)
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
    /// For a route that takes `wait` in its body.
    pub(crate) fn awaited(mut self) -> Self {
        self.policy.reply = Reply::Awaited;
        self
    }
}

pub(crate) fn route<T: 'static>(
    method: Method,
    path: &'static str,
    handler: impl Handler<T, Arc<App>>,
    rule: Rule,
    repeat: Repeat,
    answerer: Answerer,
    doc: Doc,
) -> Route {
    let filter = MethodFilter::try_from(method.clone()).expect("the table has standard methods");
    let reply = match doc.gives {
        Content::Html => Reply::Page,
        Content::Stream(_) => Reply::Stream,
        _ if doc.query.iter().any(|(name, _)| *name == "wait") => Reply::Awaited,
        _ => Reply::Whole,
    };
    let takes_form = matches!(doc.takes, Content::Form);
    Route {
        method,
        path,
        handler: on(filter, handler),
        policy: Policy { rule, repeat, answerer, reply, takes_form },
        doc,
    }
}
