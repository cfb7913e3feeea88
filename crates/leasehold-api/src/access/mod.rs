//! Who is calling, and what they may do.
//!
//! The [`Keyring`] turns a request's [`Secret`] into a [`Principal`], which each operation holds against
//! its [`Rule`].

mod keyring;
mod principal;
mod secret;

pub(crate) use self::keyring::Keyring;
pub use self::principal::{Principal, Rule};
pub use self::secret::Secret;
