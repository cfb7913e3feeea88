//! A caller's role and tenant, and the rules that they are held against.

use std::collections::BTreeMap;
use std::sync::Arc;

use leasehold_model::{Json, Refusal, TokenRole, WorkerId, code};
use serde_json::Value;
use sha2::{Digest, Sha256};
use tokio_util::sync::CancellationToken;

use crate::shares::Party;

/// Stands for a value of `env` that the caller may not see.
const HIDDEN: &str = "(hidden)";

/// Who may use an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// No token is needed.
    Anyone,
    /// `read`, `submit` and `admin`. A tenant is shown only what is its own.
    Look,
    /// The same roles, without a tenant: for what tells of all tenants at once.
    Monitor,
    /// `submit` and `admin`.
    Submit,
    /// `worker` and `admin`.
    Work,
    /// `admin` without a tenant: for what bears on all tenants.
    Operate,
}

impl Rule {
    /// The roles that meet it.
    pub fn roles(self) -> &'static [TokenRole] {
        use TokenRole::{Admin, Read, Submit, Worker};
        match self {
            Self::Anyone => TokenRole::ALL,
            Self::Look | Self::Monitor => &[Read, Submit, Admin],
            Self::Submit => &[Submit, Admin],
            Self::Work => &[Worker, Admin],
            Self::Operate => &[Admin],
        }
    }

    /// Whether a token that is confined to a tenant can meet it.
    pub fn admits_tenants(self) -> bool {
        !matches!(self, Self::Monitor | Self::Operate)
    }
}

/// Who is calling. Without authentication everyone is an admin.
#[derive(Clone, Debug)]
pub struct Principal {
    /// Absent for a stranger.
    role: Option<TokenRole>,
    party: Party,
    /// Absent unless it has a stored token.
    revoked: Option<CancellationToken>,
}

impl Principal {
    pub(super) const ADMIN: Self = Self { role: Some(TokenRole::Admin), party: Party::Admin, revoked: None };

    /// Someone whose token has not been asked for.
    pub const STRANGER: Self = Self { role: None, party: Party::Strangers, revoked: None };

    /// The server itself, where it looks at the cluster on nobody's behalf.
    pub const OBSERVER: Self = Self { role: Some(TokenRole::Read), party: Party::Server, revoked: None };

    pub(super) fn of_token(name: &str, role: TokenRole, tenant: Option<&str>) -> Self {
        let party = tenant.map_or_else(|| Party::Token(name.into()), |tenant| Party::Tenant(tenant.into()));
        Self { role: Some(role), party, revoked: Some(CancellationToken::new()) }
    }

    /// Whose share it uses.
    pub fn party(&self) -> &Party {
        &self.party
    }

    /// What it may do.
    pub fn role(&self) -> Option<TokenRole> {
        self.role
    }

    /// The tenant that it is confined to.
    pub fn tenant(&self) -> Option<&Arc<str>> {
        if let Party::Tenant(tenant) = &self.party { Some(tenant) } else { None }
    }

    pub(super) fn revoke(&self) {
        if let Some(revoked) = &self.revoked {
            revoked.cancel();
        }
    }

    /// The refusal for what it has open, if its token has been revoked.
    pub fn revocation(&self) -> Option<Refusal> {
        self.revoked.as_ref().is_some_and(CancellationToken::is_cancelled).then(revoked_refusal)
    }

    /// Waits until its token is revoked.
    pub fn revoked(&self) -> impl Future<Output = Refusal> + use<> {
        let revoked = self.revoked.clone();
        async {
            match revoked {
                Some(revoked) => revoked.cancelled().await,
                None => std::future::pending().await,
            }
            revoked_refusal()
        }
    }

    /// Refuses it unless it meets the rule.
    pub fn check(&self, rule: Rule) -> Result<(), Refusal> {
        let Some(role) = self.role else {
            let needs_token = || Refusal::new(code::UNAUTHENTICATED, "this needs a token");
            return if rule == Rule::Anyone { Ok(()) } else { Err(needs_token()) };
        };
        if !rule.roles().contains(&role) {
            let roles: Vec<_> = rule.roles().iter().map(|role| format!("`{role}`")).collect();
            let message = format!("this needs the role {}, and the token has `{role}`", roles.join(" or "));
            return Err(Refusal::new(code::FORBIDDEN, message));
        }
        if self.tenant().is_some() && !rule.admits_tenants() {
            return Err(Refusal::new(
                code::FORBIDDEN,
                "this concerns all tenants, so it needs a token without one",
            ));
        }
        Ok(())
    }

    /// Whether what belongs to this tenant exists for the caller.
    pub(crate) fn sees(&self, tenant: &str) -> bool {
        self.tenant().is_none_or(|own| **own == *tenant)
    }

    /// The tenant to filter by or to act as, given the one that the request names.
    pub(crate) fn narrow(&self, named: Option<String>) -> Result<Option<String>, Refusal> {
        match (self.tenant().map(|own| &**own), named) {
            (Some(own), None) => Ok(Some(own.to_owned())),
            (Some(own), Some(named)) if own != named => Err(Refusal::new(
                code::FORBIDDEN,
                format!("the token is confined to the tenant {own:?}, and the request names {named:?}"),
            )),
            (_, named) => Ok(named),
        }
    }

    /// The id by which the engine knows a worker. Each tenant's are apart from all others, so that its
    /// workers cannot speak for any but each other, and nothing has to be stored for that.
    pub(crate) fn worker_id(&self, given: WorkerId) -> WorkerId {
        let Some(tenant) = self.tenant() else { return given };
        let hash = Sha256::new().chain_update(given.to_bytes()).chain_update(tenant.as_bytes()).finalize();
        WorkerId::from_bytes(std::array::from_fn(|byte| hash[byte]))
    }

    /// As [`hide_env`](Self::hide_env), for the JSON of a task or of a job.
    pub(crate) fn hide_env_in(&self, fields: &mut Option<Json>) {
        fn hide(spec: &mut Value) {
            if let Some(Value::Object(env)) = spec.get_mut("env") {
                env.values_mut().for_each(|value| *value = HIDDEN.into());
            }
            for part in ["defaults", "commit", "cleanup", "on_failure"] {
                if let Some(part) = spec.get_mut(part) {
                    hide(part);
                }
            }
            if let Some(Value::Object(steps)) = spec.get_mut("tasks") {
                steps.values_mut().for_each(hide);
            }
        }
        if self.role == Some(TokenRole::Read) {
            *fields = fields.take().and_then(|json| {
                let mut spec = json.parse().ok()?;
                hide(&mut spec);
                Json::from_value(&spec).ok()
            });
        }
    }

    /// Replaces the values of an `env`, unless the caller may see them.
    pub(crate) fn hide_env(&self, env: &mut BTreeMap<String, String>) {
        if self.role == Some(TokenRole::Read) {
            env.values_mut().for_each(|value| *value = HIDDEN.into());
        }
    }
}

fn revoked_refusal() -> Refusal {
    Refusal::new(code::UNAUTHENTICATED, "the token has been revoked")
}
