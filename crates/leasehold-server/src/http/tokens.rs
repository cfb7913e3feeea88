//! `/v1/tokens`.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use bytes::Bytes;
use leasehold_model::{ApiToken, Page, TokenRole, check_name, read_json};
use schemars::JsonSchema;
use serde::Deserialize;

use super::extract::Named;
use super::{Answer, Done};
use crate::app::App;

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

pub(super) async fn list(State(app): State<Arc<App>>) -> Answer<Page<ApiToken>> {
    Ok(Json(Page::new(app.keyring.list().await?, None)))
}

pub(super) async fn create(State(app): State<Arc<App>>, body: Bytes) -> Answer<ApiToken> {
    let NewToken { name, role, tenant } = read_json(&body)?;
    check_name("name", &name)?;
    tenant.iter().try_for_each(|tenant| check_name("tenant", tenant))?;
    let token =
        to_its_end(async move { app.keyring.create(&app.scheduler, name, role, tenant).await }).await?;
    tracing::info!(name = ?token.name, %role, tenant = ?token.tenant, "created a token");
    Ok(Json(token))
}

pub(super) async fn revoke(State(app): State<Arc<App>>, Named(name): Named<String>) -> Answer<Done> {
    to_its_end(async move {
        app.keyring.revoke(&app.scheduler, &name).await.inspect(|()| tracing::info!(?name, "revoked a token"))
    })
    .await?;
    Ok(Json(Done {}))
}

/// A client that hangs up must not leave the store changed and the keyring not.
async fn to_its_end<T: Send + 'static>(change: impl Future<Output = T> + Send + 'static) -> T {
    match tokio::spawn(change).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down.
        Err(Err(_)) => std::future::pending().await,
    }
}
