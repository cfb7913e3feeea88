//! `/v1/hooks`.

use axum::Json;
use bytes::Bytes;
use leasehold_model::{Hook, Page};

use crate::extract::{Call, Named, Params};
use crate::reply::{Answer, Done};

pub(crate) async fn list(Call { api, principal }: Call, params: Params) -> Answer<Page<Hook>> {
    // There are few enough for one page.
    params.long_paging()?;
    Ok(Json(api.list_hooks(&principal).await?))
}

pub(crate) async fn add(call: Call, body: Bytes) -> Answer<Hook> {
    Ok(Json(call.api.add_hook(&call.principal, call.read(body).await?).await?))
}

pub(crate) async fn test(Call { api, principal }: Call, Named(name): Named<String>) -> Answer<Done> {
    api.test_hook(&principal, name).await?;
    Ok(Json(Done {}))
}

pub(crate) async fn remove(Call { api, principal }: Call, Named(name): Named<String>) -> Answer<Done> {
    api.remove_hook(&principal, name).await?;
    Ok(Json(Done {}))
}
