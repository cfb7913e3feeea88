//! The tokens with which clients and workers authenticate.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Timestamp;
use crate::state::{any_word, words};

words! {
    /// What a token may do.
    TokenRole {
        /// Anything.
        Admin = "admin",
        /// Look, submit, cancel, retry and schedule.
        Submit = "submit",
        /// Look, but not at the values of `env`.
        Read = "read",
        /// Take tasks and report on them, and nothing else.
        Worker = "worker",
    } else Unknown
}

/// A token for the API.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct ApiToken {
    /// The name by which it is listed and revoked.
    pub name: String,
    /// What it may do.
    #[serde(deserialize_with = "any_word")]
    pub role: TokenRole,
    /// The tenant that it is confined to.
    pub tenant: Option<String>,
    /// When it was created.
    pub created_at: Timestamp,
    /// The secret. Only the reply that creates the token has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
}

impl ApiToken {
    #[doc(hidden)]
    pub fn new(name: String, role: TokenRole, tenant: Option<String>, created_at: Timestamp) -> Self {
        Self { name, role, tenant, created_at, token: None }
    }
}

/// Leaves the secret out.
impl fmt::Debug for ApiToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ApiToken")
            .field("name", &self.name)
            .field("role", &self.role)
            .field("tenant", &self.tenant)
            .finish_non_exhaustive()
    }
}
