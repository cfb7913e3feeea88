//! Sharing out what a server has only so much of, so that no tenant or token can take it all.
//!
//! What is held for long, such as a wait or a reply, comes from a [`Pool`], which refuses. What is held
//! only while the server works, such as a reader of the store, is taken in [`Turns`], which wait.

mod apart;
mod pool;
mod turns;

use std::sync::Arc;

pub(crate) use self::apart::{blocking, to_its_end};
pub use self::pool::{Charge, Pool};
pub use self::turns::Turn;
pub(crate) use self::turns::Turns;

/// Those who have one share between them. Without authentication, that is everyone.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Party {
    /// The tokens that are confined to this tenant.
    Tenant(Arc<str>),
    /// The token of this name, which is confined to none.
    Token(Arc<str>),
    /// Whoever has the admin's token, or needs none because authentication is off.
    Admin,
    /// Callers of the routes that take no token.
    Strangers,
    /// The server itself.
    Server,
}

impl Party {
    fn as_subject(&self) -> &'static str {
        match self {
            Self::Tenant(_) => "this tenant",
            Self::Token(_) => "this token",
            Self::Admin | Self::Strangers | Self::Server => "the server",
        }
    }
}
