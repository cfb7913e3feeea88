//! Who is calling, and what they may do.
//!
//! The front finds a request's [`Secret`], has the [`Keyring`] turn it into a [`Principal`], and holds
//! that against the [`Rule`] of the route. What a tenant may see is settled where a request names it:
//! the extractors of ids and of `tenant` in `http::extract`, and [`Principal::scope`] for bodies.

mod keyring;
pub(crate) mod login;
mod principal;
mod secret;

pub(crate) use self::keyring::{Keyring, Revocation};
pub(crate) use self::principal::{Principal, Rule};
pub(crate) use self::secret::Secret;
