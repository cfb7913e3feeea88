//! The tokens for the API.
//!
//! A change runs in a task of its own, since a client that hangs up must not leave the store changed
//! and the keyring not.

use leasehold_model::{ApiToken, Page, Refusal, TokenRole, check_name};

use crate::access::{Principal, Rule};
use crate::api::Api;
use crate::page::{Paging, cursor};
use crate::shares::to_its_end;

impl Api {
    /// The tokens, by name and without their secrets.
    pub async fn list_tokens(
        &self,
        principal: &Principal,
        paging: Paging,
    ) -> Result<Page<ApiToken>, Refusal> {
        let scope = self.enter(principal, Rule::Operate)?;
        let (after, tokens) = (paging.after()?, scope.keyring().list().await?);
        let rest =
            tokens.into_iter().skip_while(|token| after.as_ref().is_some_and(|[after]| token.name <= *after));
        Ok(paging.page(rest, None, |token| cursor([&token.name])))
    }

    /// Creates a token. Only this answer has its secret.
    pub async fn create_token(
        &self,
        principal: &Principal,
        name: String,
        role: TokenRole,
        tenant: Option<String>,
    ) -> Result<ApiToken, Refusal> {
        let scope = self.enter(principal, Rule::Operate)?;
        check_name("name", &name)?;
        tenant.iter().try_for_each(|tenant| check_name("tenant", tenant))?;
        to_its_end(async move {
            let token = scope.keyring().create(scope.scheduler(), name, role, tenant).await?;
            tracing::info!(name = ?token.name, %role, tenant = token.tenant.as_deref(), "created a token");
            Ok(token)
        })
        .await
    }

    /// Revokes a token, and ends what is open with it.
    pub async fn revoke_token(&self, principal: &Principal, name: String) -> Result<(), Refusal> {
        let scope = self.enter(principal, Rule::Operate)?;
        to_its_end(async move {
            scope.keyring().revoke(scope.scheduler(), &name).await?;
            tracing::info!(?name, "revoked a token");
            Ok(())
        })
        .await
    }
}
