//! The schedules that earlier imports have made.
//!
//! The default prefix is a file's name, which `db/crontab` and `web/crontab` share. So a schedule that has
//! it also records its file, and an import leaves those of other files alone.

use std::collections::BTreeMap;

use leasehold_client::{Client, Schedule, ScheduleSpec, TaskSpec, Timestamp};
use leasehold_record::schedule::Definition;
use leasehold_record::stored::decode_spec;

use crate::commands::schedule::in_full;
use crate::exit::Failure;

/// In the `meta` of a schedule's task: the path of its crontab.
pub const SOURCE: &str = "cron_file";

/// By name, the schedules of a tenant that have a prefix.
pub struct Known(BTreeMap<String, Schedule>);

impl Known {
    pub async fn fetch(client: &Client, tenant: Option<&str>, prefix: &str) -> Result<Self, Failure> {
        in_full(client, tenant, prefix).await.map(Self)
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
