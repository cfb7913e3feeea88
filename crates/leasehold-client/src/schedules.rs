//! Calls about schedules.

use std::borrow::Borrow;
use std::collections::BTreeMap;

use http::Method;
use leasehold_model::{
    BackfillSpec, NewParams, Page, Schedule, ScheduleChanges, ScheduleEvent, ScheduleSpec, SchedulesChanged,
    code,
};
use serde::de::IgnoredAny;

use crate::fleet::named;
use crate::link::{Effect, Fault};
use crate::request::Request;
use crate::submit::request_id;
use crate::{Client, Error};

/// Names a schedule. A plain string converts to one of the tenant `default`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct ScheduleName {
    name: String,
    tenant: Option<String>,
}

impl ScheduleName {
    /// The schedule of this name.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), tenant: None }
    }

    /// The one of this tenant.
    pub fn tenant(self, tenant: impl Into<String>) -> Self {
        Self { tenant: Some(tenant.into()), ..self }
    }

    fn request(&self, method: Method, action: Option<&str>) -> Result<Request, Error> {
        let segments: Vec<&str> = ["schedules", named(&self.name)?].into_iter().chain(action).collect();
        Ok(Request::new(method, &segments).query("tenant", self.tenant.as_ref()))
    }
}

impl From<&str> for ScheduleName {
    fn from(name: &str) -> Self {
        Self::new(name)
    }
}

impl From<String> for ScheduleName {
    fn from(name: String) -> Self {
        Self::new(name)
    }
}

impl From<&Schedule> for ScheduleName {
    fn from(schedule: &Schedule) -> Self {
        Self::new(&schedule.name).tenant(&schedule.tenant)
    }
}

/// Which schedules [`Client::schedules`] lists. By default, all.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ScheduleQuery {
    tenant: Option<String>,
    limit: Option<u32>,
    cursor: Option<String>,
}

impl ScheduleQuery {
    /// Only those of this tenant.
    pub fn tenant(self, tenant: impl Into<String>) -> Self {
        Self { tenant: Some(tenant.into()), ..self }
    }

    /// At most this many in a page, up to 1,000.
    pub fn limit(self, limit: u32) -> Self {
        Self { limit: Some(limit), ..self }
    }

    /// Goes on after the page that had this `next`.
    pub fn cursor(self, cursor: impl Into<String>) -> Self {
        Self { cursor: Some(cursor.into()), ..self }
    }
}

impl Client {
    /// Adds a schedule, or updates the one of this name. If `name` has no tenant, that of the task or
    /// job counts. Setting it just as it is changes nothing, so a program may do this at every start.
    ///
    /// ```no_run
    /// # use leasehold_client::{Client, Overlap, ScheduleSpec, TaskSpec};
    /// # async fn example(client: Client) -> Result<(), leasehold_client::Error> {
    /// let report = ScheduleSpec::cron("30 6 * * mon-fri")
    ///     .timezone("Europe/Berlin")
    ///     .overlap(Overlap::Queue)
    ///     .task(TaskSpec::shell("./report.sh"));
    /// println!("next at {:?}", client.set_schedule("report", report).await?.next);
    /// # Ok(()) }
    /// ```
    pub async fn set_schedule(
        &self,
        name: impl Into<ScheduleName>,
        spec: impl Borrow<ScheduleSpec>,
    ) -> Result<Schedule, Error> {
        name.into().request(Method::PUT, None)?.body(spec.borrow())?.send(&self.link).await
    }

    /// Sets and removes up to 10,000 schedules of one tenant, by default `default`: all of them or none.
    pub async fn change_schedules(
        &self,
        tenant: Option<&str>,
        changes: impl Borrow<ScheduleChanges>,
    ) -> Result<SchedulesChanged, Error> {
        Request::post(&["schedules"]).query("tenant", tenant).body(changes.borrow())?.send(&self.link).await
    }

    /// A schedule, with its next times and its recent history.
    pub async fn schedule(&self, name: impl Into<ScheduleName>) -> Result<Schedule, Error> {
        name.into().request(Method::GET, None)?.send(&self.link).await
    }

    /// A page of schedules, by tenant and name.
    pub async fn schedules(&self, query: &ScheduleQuery) -> Result<Page<Schedule>, Error> {
        let request = Request::get(&["schedules"]).query("tenant", query.tenant.as_ref());
        request.query("limit", query.limit).query("cursor", query.cursor.as_ref()).send(&self.link).await
    }

    /// Keeps a schedule from firing. Its runs go on.
    pub async fn pause_schedule(&self, name: impl Into<ScheduleName>) -> Result<Schedule, Error> {
        name.into().request(Method::POST, Some("pause"))?.send(&self.link).await
    }

    /// Lets a paused schedule fire again, from its next instant on.
    pub async fn resume_schedule(&self, name: impl Into<ScheduleName>) -> Result<Schedule, Error> {
        name.into().request(Method::POST, Some("resume"))?.send(&self.link).await
    }

    /// Runs a schedule now, even if it is paused. While a run is going its overlap policy applies: the
    /// new one is then `queued`, or is refused as a `conflict`.
    pub async fn trigger_schedule(&self, name: impl Into<ScheduleName>) -> Result<ScheduleEvent, Error> {
        let request = name.into().request(Method::POST, Some("trigger"))?.in_trace(self.trace);
        request.idempotency_key(request_id()).send(&self.link).await
    }

    /// As [`Client::trigger_schedule`], and that one run has these values for some of its job's parameters.
    pub async fn trigger_schedule_with(
        &self,
        name: impl Into<ScheduleName>,
        params: &BTreeMap<String, String>,
    ) -> Result<ScheduleEvent, Error> {
        let request = name
            .into()
            .request(Method::POST, Some("trigger"))?
            .in_trace(self.trace)
            .body(&NewParams { params: params.clone() })?;
        request.idempotency_key(request_id()).send(&self.link).await
    }

    /// Has the server run a schedule's past instants, each once, beside its regular runs.
    /// [`Schedule::backfill`] tells how far that has come.
    pub async fn backfill_schedule(
        &self,
        name: impl Into<ScheduleName>,
        spec: BackfillSpec,
    ) -> Result<Schedule, Error> {
        let request = name.into().request(Method::POST, Some("backfill"))?.body(&spec)?;
        request.idempotency_key(request_id()).send(&self.link).await
    }

    /// Has a schedule's backfill start no more runs. Those that are going go on.
    pub async fn stop_backfill(&self, name: impl Into<ScheduleName>) -> Result<Schedule, Error> {
        name.into().request(Method::DELETE, Some("backfill"))?.send(&self.link).await
    }

    /// Removes a schedule. Its runs go on.
    pub async fn remove_schedule(&self, name: impl Into<ScheduleName>) -> Result<(), Error> {
        let request = &name.into().request(Method::DELETE, None)?;
        let attempt = |transport, again| async move {
            match request.send_once::<IgnoredAny>(transport).await {
                // An earlier try removed it, and its answer was lost.
                Err(Fault::Final(Error::Refused(refusal))) if again && refusal.code == code::NOT_FOUND => {
                    Ok(())
                }
                result => result.map(drop),
            }
        };
        self.link.call(Effect::Write, attempt).await
    }
}
