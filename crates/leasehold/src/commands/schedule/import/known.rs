//! The schedules that earlier imports have made.
//!
//! The default prefix is a file's name, which `db/crontab` and `web/crontab` share. So a schedule that has
//! it also records its file, and an import leaves those of other files alone.

use std::collections::BTreeMap;

use futures_util::{StreamExt, TryStreamExt, stream};
use leasehold_client::{Client, Schedule, ScheduleName, ScheduleSpec, TaskSpec, Timestamp, code};
use leasehold_record::schedule::Definition;
use leasehold_record::stored::decode_spec;

use crate::commands::schedule::all;
use crate::exit::Failure;

/// In the `meta` of a schedule's task: the path of its crontab.
pub const SOURCE: &str = "cron_file";
const REQUESTS_AT_ONCE: usize = 16;

/// By name, the schedules of a tenant that have a prefix.
pub struct Known(BTreeMap<String, Schedule>);

impl Known {
    pub async fn fetch(client: &Client, tenant: &str, prefix: &str) -> Result<Self, Failure> {
        let names = all(client, Some(tenant)).await?.into_iter().map(|schedule| schedule.name);
        let fetch = async |name: String| match client.schedule(ScheduleName::new(&name).tenant(tenant)).await
        {
            Err(error) if error.code() == Some(code::NOT_FOUND) => Ok(None),
            found => found.map(|schedule| Some((name, schedule))),
        };
        let found = stream::iter(names.filter(|name| name.starts_with(prefix))).map(fetch);
        let found: Vec<_> = found.buffer_unordered(REQUESTS_AT_ONCE).try_collect().await?;
        Ok(Self(found.into_iter().flatten().collect()))
    }

    /// Each name, with the file that it came from if that is recorded.
    pub fn sources(&self) -> impl Iterator<Item = (&String, Option<String>)> {
        self.0
            .iter()
            .map(|(name, schedule)| (name, task_of(schedule).and_then(|mut task| task.meta.remove(SOURCE))))
    }

    /// What setting a schedule would do.
    pub fn change(&self, name: &str, spec: &ScheduleSpec) -> &'static str {
        let Some(known) = self.0.get(name) else { return "add" };
        let stored = Definition::new(spec.clone(), &known.tenant, name).map(|it| it.view(Timestamp::now()));
        let essence =
            |it: &Schedule| (it.cron.clone(), it.timezone.clone(), it.overlap, it.missed, task_of(it));
        if stored.is_ok_and(|stored| essence(&stored) == essence(known)) { "unchanged" } else { "update" }
    }
}

fn task_of(schedule: &Schedule) -> Option<TaskSpec> {
    decode_spec(schedule.task.as_ref()?.as_str().as_bytes()).ok()
}
