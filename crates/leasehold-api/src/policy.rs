//! What each route and each gRPC method states about itself, for the front that stands before it.

use leasehold_model::{Refusal, code};

use crate::access::Rule;

/// How the front treats the requests of a route or of a gRPC method.
#[derive(Clone, Copy, Debug)]
pub struct Policy {
    /// The rule of its operation. A caller who fails it is turned away before a body is read or forwarded.
    pub rule: Rule,
    /// Whether it may be made again.
    pub repeat: Repeat,
    /// Which server answers it.
    pub answerer: Answerer,
    /// How its reply comes.
    pub reply: Reply,
    /// Whether its body is not JSON, but comes from an HTML form or is a blob.
    pub takes_other_media: bool,
}

/// What it takes to make a request again, when a takeover has cut it off, without doing anything twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Repeat {
    /// Nothing.
    Harmless,
    /// The handler honours an `Idempotency-Key`.
    WithKey,
    /// It cannot be done.
    Never,
}

/// Which server answers a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answerer {
    /// A standby forwards the request.
    Active,
    /// The one that it came to.
    EachReplica,
}

/// The kinds of reply that the front tells apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reply {
    /// It comes in one piece, as soon as possible.
    Whole,
    /// It is whole, but the request may ask to wait for it.
    Awaited,
    /// The same, unless the request accepts server-sent events, which are a stream.
    AwaitedOrEvents,
    /// It is for a person, who is sent to the login page if need be.
    Page,
    /// It may go on for as long as the client reads.
    Stream,
    /// The request streams too.
    Duplex,
}

/// The status with which a route or a page gives a refusal.
pub fn http_status(refusal: &Refusal) -> u16 {
    match refusal.code.as_str() {
        code::UNAUTHENTICATED => 401,
        code::FORBIDDEN => 403,
        code::NOT_FOUND => 404,
        code::CONFLICT | code::LEASE_LOST | code::FILES_MISSING => 409,
        code::UNREADABLE | code::CURSOR_EXPIRED => 410,
        code::TOO_LARGE => 413,
        code::UNSUPPORTED_MEDIA_TYPE => 415,
        code::OVERLOADED => 429,
        code::UNAVAILABLE => 503,
        code::NO_ROOM => 507,
        _ => 400,
    }
}
