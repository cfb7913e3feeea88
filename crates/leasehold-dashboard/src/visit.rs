//! What a page is rendered from.

use std::sync::Arc;

use leasehold_api::{Api, Paging, Principal, Rule};
use leasehold_model::Timestamp;

use crate::address::Address;
use crate::assets;
use crate::history::{self, History};
use crate::prefix::Prefix;

/// What the dashboard keeps between requests.
pub struct Dashboard {
    pub(crate) api: Api,
    pub(crate) prefix: Prefix,
    pub(crate) history: Arc<History>,
}

impl Dashboard {
    /// Begins to take samples for the charts, until the server stops.
    pub fn start(api: Api, prefix: Prefix) -> Arc<Self> {
        let history = Arc::new(History::default());
        tokio::spawn(history::sample(api.clone(), history.clone()));
        Arc::new(Self { api, prefix, history })
    }
}

/// One rendering of a page for one reader.
pub(crate) struct Visit<'a> {
    pub api: &'a Api,
    pub history: &'a History,
    pub principal: &'a Principal,
    pub address: &'a Address,
    pub now: Timestamp,
    /// Whether the reader already has the page, and with it the log.
    pub is_update: bool,
}

impl<'a> Visit<'a> {
    pub(crate) fn new(dashboard: &'a Dashboard, principal: &'a Principal, address: &'a Address) -> Self {
        let Dashboard { api, history, .. } = dashboard;
        Self { api, history, principal, address, now: Timestamp::now(), is_update: false }
    }

    /// A hash of what goes into the frame, which no update changes. An open page that sees another one, as after
    /// an upgrade or a sign-in with another token, loads itself anew.
    pub(crate) fn edition(&self) -> String {
        let role = self.principal.role().filter(|_| self.api.needs_tokens()).map_or("", |role| role.as_str());
        assets::digest([assets::VERSION.as_str(), role, self.principal.tenant().map_or("", |tenant| tenant)])
    }

    /// Whether to offer the reader what takes this rule.
    pub(crate) fn may(&self, rule: Rule) -> bool {
        self.principal.check(rule).is_ok()
    }

    /// The tenant that the page's filter names.
    pub(crate) fn named_tenant(&self) -> Option<String> {
        self.address.text("tenant").map(Into::into)
    }

    /// The part of a list that the page's cursor asks for.
    pub(crate) fn paging(&self, rows: usize) -> Paging {
        Paging { cursor: self.address.text("cursor").map(Into::into), limit: rows }
    }
}
