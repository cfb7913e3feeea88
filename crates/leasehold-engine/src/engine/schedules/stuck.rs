//! Noticing a schedule whose run no worker could take. Left alone, it would skip every instant for ever.

use std::time::Duration;

use leasehold_model::{EventType, Failure, WaitReason};
use leasehold_record::About;

use super::RunId;
use super::runs::NEWS_WITHIN;
use crate::ScheduleKey;
use crate::engine::Engine;

/// A run that is going is looked at this often, and at each instant.
pub(super) const LOOK_EVERY: Duration = Duration::from_secs(300);

impl Engine {
    /// Tells of a schedule once, when it has become stuck.
    pub(super) fn look_for_stuck_run(&mut self, key: &ScheduleKey) {
        let (schedule, now) = (self.schedules.get(key), self.clocks.wall());
        let Some(&(run, at)) = schedule.state.runs.first() else { return };
        let is_time = now.since(at) >= LOOK_EVERY || schedule.next().is_some_and(|next| next <= now);
        // The workers of a new server may still be dialling.
        if !is_time || self.is_reloading() || self.clocks.since_outage() < NEWS_WITHIN {
            return;
        }
        let lack = match run {
            RunId::Task(id) => self.find_task(id).and_then(|task| self.lack_of_worker(task)),
            RunId::Job(id) => self.find_job(id).and_then(|job| self.job_lacks_worker(id, job)),
        };
        if lack.is_some() == schedule.state.stuck.is_some() {
            return;
        }
        let error = lack
            .map(|lack| Failure::new(WaitReason::NoWorker.as_str(), format!("{run} cannot start: {lack}")));
        self.schedules.edit(key).stuck = error.as_ref().map(|error| error.message.clone());
        if error.is_some() {
            self.announce(
                EventType::ScheduleStuck,
                Some(key.tenant.clone()),
                About::Schedule(key.name.clone()),
                error,
            );
        }
    }
}
