//! A caller's role and tenant, and the rules that they are held against.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::FromRequestParts;
use http::request::Parts;
use leasehold_engine::Request;
use leasehold_model::{Json, Refusal, TokenRole, WorkerId, code};
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::http::Refused;

/// Stands for a value of `env` that the caller may not see.
const HIDDEN: &str = "(hidden)";

/// Who may use a route or a gRPC method. The front checks it before the handler runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rule {
    /// No token is needed, and the handler gets no [`Principal`].
    Anyone,
    /// `read`, `submit` and `admin`. The handler shows a tenant only what is its own.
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
    pub(crate) fn roles(self) -> &'static [TokenRole] {
        use TokenRole::{Admin, Read, Submit, Worker};
        match self {
            Self::Anyone => TokenRole::ALL,
            Self::Look | Self::Monitor => &[Read, Submit, Admin],
            Self::Submit => &[Submit, Admin],
            Self::Work => &[Worker, Admin],
            Self::Operate => &[Admin],
        }
    }

    pub(crate) fn admits_tenants(self) -> bool {
        !matches!(self, Self::Monitor | Self::Operate)
    }
}

/// The caller of a request that has passed its rule. Without authentication everyone is an admin.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Principal {
    pub role: TokenRole,
    /// The tenant that it is confined to.
    pub tenant: Option<Arc<str>>,
}

impl Principal {
    pub(crate) const ADMIN: Self = Self { role: TokenRole::Admin, tenant: None };

    pub(crate) fn check(&self, rule: Rule) -> Result<(), Refusal> {
        if !rule.roles().contains(&self.role) {
            let roles: Vec<_> = rule.roles().iter().map(|role| format!("`{role}`")).collect();
            let message =
                format!("this needs the role {}, and the token has `{}`", roles.join(" or "), self.role);
            return Err(Refusal::new(code::FORBIDDEN, message));
        }
        if self.tenant.is_some() && !rule.admits_tenants() {
            return Err(Refusal::new(
                code::FORBIDDEN,
                "this concerns all tenants, so it needs a token without one",
            ));
        }
        Ok(())
    }

    /// Whether what belongs to this tenant exists for the caller.
    pub(crate) fn sees(&self, tenant: &str) -> bool {
        self.tenant.as_deref().is_none_or(|own| own == tenant)
    }

    /// The tenant to filter by or to act as, given the one that the request names.
    pub(crate) fn scope(&self, named: Option<String>) -> Result<Option<String>, Refusal> {
        match (self.tenant.as_deref(), named) {
            (Some(own), None) => Ok(Some(own.to_owned())),
            (Some(own), Some(named)) if own != named => Err(Refusal::new(
                code::FORBIDDEN,
                format!("the token is confined to the tenant {own:?}, and the request names {named:?}"),
            )),
            (_, named) => Ok(named),
        }
    }

    /// Makes a task or a job the caller's tenant's.
    pub(crate) fn claim(&self, tenant: &mut Option<String>) -> Result<(), Refusal> {
        self.scope(tenant.take()).map(|scoped| *tenant = scoped)
    }

    /// A request that the engine answers with nothing of other tenants.
    pub(crate) fn confine(&self, request: Request) -> Request {
        match &self.tenant {
            Some(tenant) => Request::Confined(tenant.clone(), Box::new(request)),
            None => request,
        }
    }

    /// The id by which the engine knows a worker. Each tenant's are apart from all others, so that its
    /// workers cannot speak for any but each other, and nothing has to be stored for that.
    pub(crate) fn worker_id(&self, claimed: WorkerId) -> WorkerId {
        let Some(tenant) = &self.tenant else { return claimed };
        let hash = Sha256::new().chain_update(claimed.to_bytes()).chain_update(tenant.as_bytes()).finalize();
        WorkerId::from_bytes(std::array::from_fn(|byte| hash[byte]))
    }

    /// As [`hide_env`](Self::hide_env), for the JSON of a task or of a job.
    pub(crate) fn hide_env_in(&self, fields: &mut Option<Json>) {
        fn hide(spec: &mut Value) {
            if let Some(Value::Object(env)) = spec.get_mut("env") {
                env.values_mut().for_each(|value| *value = HIDDEN.into());
            }
            for part in ["defaults", "commit", "cleanup"] {
                spec.get_mut(part).map(hide);
            }
            if let Some(Value::Object(steps)) = spec.get_mut("tasks") {
                steps.values_mut().for_each(hide);
            }
        }
        if self.role == TokenRole::Read {
            *fields = fields.take().and_then(|json| {
                let mut spec = json.parse().ok()?;
                hide(&mut spec);
                Json::from_value(&spec).ok()
            });
        }
    }

    /// Replaces the values of an `env`, unless the caller may see them.
    pub(crate) fn hide_env(&self, env: &mut BTreeMap<String, String>) {
        if self.role == TokenRole::Read {
            env.values_mut().for_each(|value| *value = HIDDEN.into());
        }
    }
}

impl<S: Send + Sync> FromRequestParts<S> for Principal {
    type Rejection = Refused;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Refused> {
        let no_caller = || Refusal::new(code::FORBIDDEN, "this route does not authenticate its callers");
        Ok(parts.extensions.get().cloned().ok_or_else(no_caller)?)
    }
}
