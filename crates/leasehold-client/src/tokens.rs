//! Calls that manage the tokens of a cluster. They need an admin's token without a tenant.

use http::Method;
use leasehold_model::{ApiToken, TokenRole};
use serde::de::IgnoredAny;

use crate::fleet::named;
use crate::request::Request;
use crate::{Client, Error};

impl Client {
    /// Creates a token, confined to `tenant` if there is one. Only this reply has its secret.
    ///
    /// If an outage swallows the reply, the call is refused as a conflict: revoke the name and try again.
    pub async fn create_token(
        &self,
        name: &str,
        role: TokenRole,
        tenant: Option<&str>,
    ) -> Result<ApiToken, Error> {
        let body = serde_json::json!({"name": name, "role": role, "tenant": tenant});
        Request::post(&["tokens"]).body(&body)?.send(&self.link).await
    }

    /// The tokens, without their secrets.
    pub async fn tokens(&self) -> Result<Vec<ApiToken>, Error> {
        self.all("tokens").await
    }

    /// Revokes a token, and ends the streams and waits that are open with it.
    pub async fn revoke_token(&self, name: &str) -> Result<(), Error> {
        Request::new(Method::DELETE, &["tokens", named(name)?]).send::<IgnoredAny>(&self.link).await.map(drop)
    }
}
