//! Adding, listing, trying and removing hooks.

use futures_util::{StreamExt, TryStreamExt, stream};
use leasehold_model::{Hook, HookSpec, Page, Refusal, Timestamp, check_name, code};
use leasehold_record::{HookProgress, HookRecord, Interests};
use leasehold_store::FeedFilter;

use crate::access::{Principal, Rule};
use crate::api::{Api, Scope};
use crate::hooks::{self, Message, Poster, check_url, new_secret, without_password};
use crate::refusals::invalid;
use crate::scheduler::question;

/// A backlog is counted up to this.
const COUNTED_EVENTS: usize = 10_000;
/// The most types and families that a hook names.
const MOST_TYPES: usize = 64;

impl Api {
    /// Adds a hook, which gets the events from now on. Only this answer has its secret.
    pub async fn add_hook(&self, principal: &Principal, spec: HookSpec) -> Result<Hook, Refusal> {
        let scope = self.enter(principal, Rule::Operate)?;
        check_name("name", &spec.name)?;
        if matches!(&*spec.name, "." | "..") {
            return Err(invalid("name: it cannot stand in a URL; choose another"));
        }
        spec.tenant.iter().try_for_each(|tenant| check_name("tenant", tenant))?;
        check_url("url", &spec.url)?;
        spec.dashboard.iter().try_for_each(|url| check_url("dashboard", url))?;
        if spec.on.len() > MOST_TYPES {
            return Err(invalid(format!("on: give at most {MOST_TYPES} types, or a family like job.*")));
        }
        Interests::named(&spec.on, Interests::ALL).map_err(|cause| invalid(format!("on: {cause}")))?;
        let (id, secret, created_at) = (rand::random(), new_secret(), Timestamp::now());
        let hook = HookRecord { id, spec, secret, created_at, progress: HookProgress::default() };
        scope.ask(question::add_hook(hook.clone())).await?;
        tracing::info!(name = ?hook.spec.name, "added a hook");
        let mut view = view(&hook);
        view.secret = Some(hook.secret);
        Ok(view)
    }

    /// The hooks, by name and without their secrets.
    pub async fn list_hooks(&self, principal: &Principal) -> Result<Page<Hook>, Refusal> {
        let scope = self.enter(principal, Rule::Operate)?;
        let hooks = stream::iter(scope.ask(question::hooks()).await?);
        Ok(Page::new(hooks.then(|hook| with_backlog(&scope, hook)).try_collect().await?, None))
    }

    /// Posts a message to a hook at once, and is refused with the cause unless that is accepted.
    pub async fn test_hook(&self, principal: &Principal, name: String) -> Result<(), Refusal> {
        let scope = self.enter(principal, Rule::Operate)?;
        let hook = scope.ask(question::hooks()).await?.into_iter().find(|hook| hook.spec.name == name);
        let hook =
            hook.ok_or_else(|| Refusal::new(code::NOT_FOUND, format!("there is no hook named {name:?}")))?;
        let posted =
            async { Poster::new(&hook).await?.post(&Message::test(&hook, &self.dashboard_url())).await };
        posted.await.map_err(|fault| {
            Refusal::new(code::CONFLICT, format!("the test did not arrive: {}", fault.cause))
        })
    }

    /// Removes a hook, with whatever it has yet to deliver.
    pub async fn remove_hook(&self, principal: &Principal, name: String) -> Result<(), Refusal> {
        self.enter(principal, Rule::Operate)?.ask(question::remove_hook(name.clone())).await?;
        tracing::info!(?name, "removed a hook");
        Ok(())
    }
}

fn view(HookRecord { spec, created_at, progress, .. }: &HookRecord) -> Hook {
    let mut view = Hook::default();
    (view.name, view.url, view.on) = (spec.name.clone(), without_password(&spec.url), spec.on.clone());
    (view.tenant, view.dashboard, view.created_at) =
        (spec.tenant.clone(), spec.dashboard.clone(), *created_at);
    (view.delivered_at, view.last_error, view.expired) =
        (progress.delivered_at, progress.error.clone(), progress.expired);
    view
}

async fn with_backlog(scope: &Scope, hook: HookRecord) -> Result<Hook, Refusal> {
    let filter = FeedFilter {
        limit: COUNTED_EVENTS,
        most_bytes: 16 << 20,
        with_names: false,
        ..hooks::filter_of(&hook)
    };
    let mut view = view(&hook);
    view.backlog = scope.scan(async move |store| store.feed(filter).await).await?.items.len() as u64;
    Ok(view)
}
