//! Workers, servers and limits.

use leasehold_engine::Role;
use leasehold_model::{Limit, LimitSpec, Page, Refusal, Server, ServerRole, Worker};

use crate::access::{Principal, Rule};
use crate::api::Api;
use crate::page::{Paging, cursor};
use crate::refusals::invalid;
use crate::scheduler::question;

impl Api {
    /// The workers, by name. A tenant sees only those that are confined to it.
    pub async fn all_workers(&self, principal: &Principal) -> Result<Vec<Worker>, Refusal> {
        self.enter(principal, Rule::Look)?.ask(question::workers()).await
    }

    /// The same, with those that have gone without a goodbye in the last day, and those that are drained and absent.
    pub async fn known_workers(&self, principal: &Principal) -> Result<Vec<Worker>, Refusal> {
        self.enter(principal, Rule::Look)?.ask(question::known_workers()).await
    }

    /// Gives the workers of a name no more tasks, or gives them tasks again.
    pub async fn drain_workers(
        &self,
        principal: &Principal,
        name: String,
        is_drained: bool,
    ) -> Result<Vec<Worker>, Refusal> {
        self.enter(principal, Rule::Operate)?.ask(question::drain(name, is_drained)).await
    }

    /// A page of the workers, which has those that are gone if `has_gone`.
    pub async fn list_workers(
        &self,
        principal: &Principal,
        has_gone: bool,
        paging: Paging,
    ) -> Result<Page<Worker>, Refusal> {
        let key = |worker: &Worker| [worker.name.clone(), worker.id.to_string()];
        let after = paging.after()?;
        let mut workers =
            if has_gone { self.known_workers(principal).await } else { self.all_workers(principal).await }?;
        workers.retain(|worker| after.as_ref().is_none_or(|after| key(worker) > *after));
        workers.sort_by_cached_key(key);
        Ok(paging.page(workers, None, |worker| cursor([&worker.name, &worker.id.to_string()])))
    }

    /// The replicas, the active one first.
    pub async fn list_servers(&self, principal: &Principal) -> Result<Vec<Server>, Refusal> {
        let scope = self.enter(principal, Rule::Look)?;
        let Role::Active(epoch) = *self.role().borrow() else { return Ok(Vec::new()) };
        let urls = scope.read(async |store| store.servers().await).await?;
        let standbys = urls.into_iter().filter(|url| url != self.url());
        let standbys = standbys.map(|url| Server::new(url, ServerRole::Standby, epoch.0));
        Ok([Server::new(self.url().into(), ServerRole::Active, epoch.0)]
            .into_iter()
            .chain(standbys)
            .collect())
    }

    /// The limits that are set or in use, and have `part` in their names, by name. A tenant sees only those
    /// that its tasks use.
    pub async fn list_limits(
        &self,
        principal: &Principal,
        part: &str,
        paging: Paging,
    ) -> Result<Page<Limit>, Refusal> {
        let scope = &self.enter(principal, Rule::Look)?;
        let read = |after, most: usize| async move {
            let mut limits = scope.ask(question::limits(after, most + 1)).await?;
            let has_more = limits.len() > most;
            limits.truncate(most);
            Ok((limits, has_more))
        };
        paging.search(part, |limit: &Limit| &limit.name, read).await
    }

    /// Sets a limit.
    pub async fn set_limit(
        &self,
        principal: &Principal,
        name: String,
        spec: LimitSpec,
    ) -> Result<Limit, Refusal> {
        let scope = self.enter(principal, Rule::Operate)?;
        if spec == LimitSpec::default() {
            return Err(invalid("a limit needs a `concurrency`, a `rate` or both"));
        }
        scope.ask(question::set_limit(name, Some(spec))).await
    }

    /// Removes a limit's setting.
    pub async fn remove_limit(&self, principal: &Principal, name: String) -> Result<(), Refusal> {
        self.enter(principal, Rule::Operate)?.ask(question::set_limit(name, None)).await.map(drop)
    }
}
