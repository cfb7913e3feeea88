//! Schedules as the API returns them.

use std::ops::Bound;

use leasehold_model::{Refusal, Schedule as View};

use super::Schedule;
use crate::engine::Engine;
use crate::{Reply, ScheduleFilter, ScheduleKey};

const UPCOMING: usize = 5;

impl Schedule {
    /// Adds its state to what its definition says of it.
    fn describe(&self, key: &ScheduleKey, mut view: View) -> View {
        let state = &self.state;
        (view.name, view.tenant) = (key.name.to_string(), key.tenant.to_string());
        view.problem = self.problem();
        (view.paused, view.next) = (state.paused, self.next());
        (view.running, view.queued) = (state.runs.len() as u32, state.waiting.len() as u32);
        (view.last, view.counts) = (state.last.clone(), state.counts);
        (view.succeeded_at, view.stuck) = (state.succeeded_at, state.stuck.clone());
        view.backfill = state.backfill.as_ref().map(|backfill| backfill.view());
        view
    }
}

impl Engine {
    pub(in crate::engine) fn show_schedule(&self, key: &ScheduleKey) -> Result<Reply, Refusal> {
        let schedule = self.schedules.find(key)?;
        let mut view = schedule.describe(key, schedule.definition.view(self.clocks.wall()));
        view.history = schedule.state.history.iter().rev().cloned().collect();
        if let Some(timing) = schedule.timing().filter(|_| !schedule.state.paused) {
            view.upcoming = timing.after(schedule.state.position).take(UPCOMING).collect();
        }
        Ok(Reply::Schedules(vec![view]))
    }

    pub(in crate::engine) fn list_schedules(&self, filter: &ScheduleFilter) -> Reply {
        let first = ScheduleKey::new(filter.tenant.as_deref().unwrap_or_default(), "");
        let start = filter.after.as_ref().filter(|after| **after > first).unwrap_or(&first);
        let views = (self.schedules.all.range((Bound::Excluded(start), Bound::Unbounded)))
            .take_while(|(key, _)| filter.tenant.is_none() || key.tenant == first.tenant)
            .take(filter.limit)
            .map(|(key, schedule)| schedule.describe(key, schedule.definition.list_view()));
        Reply::Schedules(views.collect())
    }
}
