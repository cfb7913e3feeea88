//! `/v1/tokens`.

use axum::Json;
use bytes::Bytes;
use leasehold_model::{ApiToken, Page, TokenRole};
use serde::Deserialize;

use crate::extract::{Call, Named, Params};
use crate::reply::{Answer, Done};

/// A token to create.
#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct NewToken {
    /// A name that no other token has.
    name: String,
    role: TokenRole,
    /// Confines it to this tenant.
    tenant: Option<String>,
}

pub(crate) async fn list(Call { api, principal }: Call, params: Params) -> Answer<Page<ApiToken>> {
    Ok(Json(api.list_tokens(&principal, params.long_paging()?).await?))
}

pub(crate) async fn create(call: Call, body: Bytes) -> Answer<ApiToken> {
    let NewToken { name, role, tenant } = call.read(body).await?;
    Ok(Json(call.api.create_token(&call.principal, name, role, tenant).await?))
}

pub(crate) async fn revoke(Call { api, principal }: Call, Named(name): Named<String>) -> Answer<Done> {
    api.revoke_token(&principal, name).await?;
    Ok(Json(Done {}))
}
