//! Schedules. Each is named within a tenant: the one that is given, or the caller's, or else `default`.

use std::sync::Arc;

use bytes::Bytes;
use leasehold_engine::{ScheduleFilter, ScheduleKey};
use leasehold_model::{
    BackfillSpec, DEFAULT_NAME, NewParams, Page, Refusal, Schedule, ScheduleChanges, ScheduleEvent,
    ScheduleOutcome, ScheduleSpec, SchedulesChanged, TraceParent, read_json,
};
use leasehold_record::schedule::Definition;

use super::request_name::RequestName;
use crate::access::{Principal, Rule};
use crate::api::{Api, Scope};
use crate::page::{Paging, cursor};
use crate::scheduler::question;

fn key(scope: &Scope, tenant: Option<String>, name: &str) -> Result<ScheduleKey, Refusal> {
    Ok(ScheduleKey::new(scope.tenant(tenant)?.as_deref().unwrap_or(DEFAULT_NAME), name))
}

impl Api {
    /// Schedules, by tenant and name.
    pub async fn list_schedules(
        &self,
        principal: &Principal,
        tenant: Option<String>,
        paging: Paging,
    ) -> Result<Page<Schedule>, Refusal> {
        let scope = self.enter(principal, Rule::Look)?;
        let after = paging.after()?.map(|[tenant, name]| ScheduleKey::new(&tenant, &name));
        // One more than fits shows whether there is another page.
        let filter = ScheduleFilter { tenant: scope.tenant(tenant)?, after, limit: paging.limit + 1 };
        let schedules = scope.ask(question::schedules(filter)).await?;
        Ok(paging.page(schedules, None, |schedule| cursor([&schedule.tenant, &schedule.name])))
    }

    /// A schedule, with what it runs, its next times and its history.
    pub async fn show_schedule(
        &self,
        principal: &Principal,
        tenant: Option<String>,
        name: &str,
    ) -> Result<Schedule, Refusal> {
        let scope = self.enter(principal, Rule::Look)?;
        let mut schedule = scope.ask(question::schedule(key(&scope, tenant, name)?)).await?;
        let bytes = schedule.task.iter().chain(&schedule.job).map(|json| json.as_str().len()).sum();
        self.parse(principal, bytes, move || {
            scope.principal().hide_env_in(&mut schedule.task);
            scope.principal().hide_env_in(&mut schedule.job);
            Ok(schedule)
        })
        .await
    }

    /// The runs in a schedule's history that have not ended, oldest first.
    pub async fn open_runs(
        &self,
        principal: &Principal,
        tenant: Option<String>,
        name: &str,
    ) -> Result<Vec<ScheduleEvent>, Refusal> {
        let scope = self.enter(principal, Rule::Look)?;
        let history = scope.ask(question::schedule(key(&scope, tenant, name)?)).await?.history;
        Ok(history.into_iter().rev().filter(|event| event.outcome == ScheduleOutcome::Running).collect())
    }

    /// Adds the schedule that this JSON describes, or updates it.
    pub async fn set_schedule(
        &self,
        principal: &Principal,
        tenant: Option<String>,
        name: String,
        json: Bytes,
    ) -> Result<Schedule, Refusal> {
        let scope = self.enter(principal, Rule::Submit)?;
        let (tenant, owner) = (scope.tenant(tenant)?, scope.clone());
        // A small job can resolve to a large plan, so no schedule is read in place.
        let read = self.parse(principal, usize::MAX, move || {
            let spec = read_json::<ScheduleSpec>(&json)?;
            owner.tenant(spec.tenant().map(Into::into))?;
            let key = ScheduleKey::new(spec.tenant_or(tenant.as_deref()), &name);
            let definition = Definition::new(spec, &key.tenant, &name)?;
            Ok((key, Arc::new(definition)))
        });
        let (key, definition) = read.await?;
        let vouched = scope.files().vouch(Some(&key.tenant), definition.specs_with_files().iter()).await?;
        scope.ask_naming(vouched, question::set_schedule(key, definition)).await
    }

    /// Sets and removes the schedules that this JSON names, all or none.
    pub async fn change_schedules(
        &self,
        principal: &Principal,
        tenant: Option<String>,
        json: Bytes,
    ) -> Result<SchedulesChanged, Refusal> {
        let scope = self.enter(principal, Rule::Submit)?;
        let tenant = scope.tenant(tenant)?.unwrap_or_else(|| DEFAULT_NAME.into());
        let owner = tenant.clone();
        let changes = self.parse(principal, usize::MAX, move || {
            let changes = Definition::changes(read_json::<ScheduleChanges>(&json)?, &tenant)?;
            Ok(changes.into_iter().map(|(name, change)| (ScheduleKey::new(&tenant, &name), change)).collect())
        });
        let changes: Vec<(ScheduleKey, Option<Arc<Definition>>)> = changes.await?;
        let specs =
            Vec::from_iter(changes.iter().flat_map(|(_, set)| set).flat_map(|set| set.specs_with_files()));
        let vouched = scope.files().vouch(Some(&owner), specs.into_iter()).await?;
        scope.ask_naming(vouched, question::change_schedules(changes)).await
    }

    /// Removes a schedule that exists.
    pub async fn remove_schedule(
        &self,
        principal: &Principal,
        tenant: Option<String>,
        name: &str,
    ) -> Result<(), Refusal> {
        let scope = self.enter(principal, Rule::Submit)?;
        scope.ask(question::remove_schedule(key(&scope, tenant, name)?)).await
    }

    /// Pauses a schedule, or resumes it.
    pub async fn pause_schedule(
        &self,
        principal: &Principal,
        tenant: Option<String>,
        name: &str,
        paused: bool,
    ) -> Result<Schedule, Refusal> {
        let scope = self.enter(principal, Rule::Submit)?;
        scope.ask(question::pause_schedule(key(&scope, tenant, name)?, paused)).await
    }

    /// Begins to run a schedule's past instants, and gives the schedule.
    pub async fn backfill_schedule(
        &self,
        principal: &Principal,
        tenant: Option<String>,
        name: &str,
        spec: BackfillSpec,
        request: Option<RequestName>,
    ) -> Result<Schedule, Refusal> {
        let scope = self.enter(principal, Rule::Submit)?;
        let key = key(&scope, tenant, name)?;
        let request = request.map(|request| request.for_tenant(&key.tenant));
        scope.ask(question::backfill(key.clone(), spec, request)).await?;
        scope.ask(question::schedule(key)).await
    }

    /// Has a schedule's backfill start no more runs.
    pub async fn stop_backfill(
        &self,
        principal: &Principal,
        tenant: Option<String>,
        name: &str,
    ) -> Result<Schedule, Refusal> {
        let scope = self.enter(principal, Rule::Submit)?;
        scope.ask(question::stop_backfill(key(&scope, tenant, name)?)).await
    }

    /// Runs a schedule now.
    pub async fn trigger_schedule(
        &self,
        principal: &Principal,
        tenant: Option<String>,
        name: &str,
        given: NewParams,
        trace: Option<TraceParent>,
        request: Option<RequestName>,
    ) -> Result<ScheduleEvent, Refusal> {
        let scope = self.enter(principal, Rule::Submit)?;
        let key = key(&scope, tenant, name)?;
        let request = request.map(|request| request.for_tenant(&key.tenant));
        scope.ask(question::trigger(key, given.params, trace, request)).await
    }
}
