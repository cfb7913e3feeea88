//! `/v1/tokens`.

use axum::Json;
use bytes::Bytes;
use leasehold_model::{ApiToken, Page, TokenRole};
use schemars::JsonSchema;
use serde::Deserialize;

use super::extract::{Call, Named, Params};
use super::reply::{Answer, Done};

/// A token to create.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewToken {
    /// A name that no other token has.
    name: String,
    role: TokenRole,
    /// Confines it to this tenant.
    tenant: Option<String>,
}

pub(super) async fn list(Call { api, principal }: Call, params: Params) -> Answer<Page<ApiToken>> {
    Ok(Json(api.list_tokens(&principal, params.long_paging()?).await?))
}

pub(super) async fn create(call: Call, body: Bytes) -> Answer<ApiToken> {
    let NewToken { name, role, tenant } = call.read(body).await?;
    Ok(Json(call.api.create_token(&call.principal, name, role, tenant).await?))
}

pub(super) async fn revoke(Call { api, principal }: Call, Named(name): Named<String>) -> Answer<Done> {
    api.revoke_token(&principal, name).await?;
    Ok(Json(Done {}))
}
