//! Schedules: what a user says about one, what the API returns, and its instants.

mod backfill;
mod spec;
#[cfg(feature = "schedules")]
mod timing;
mod view;

pub use backfill::{Backfill, BackfillSpec};
pub use spec::{Missed, Overlap, ScheduleChanges, ScheduleSpec, Timetable};
#[cfg(feature = "schedules")]
pub use timing::Timing;
pub use view::{Schedule, ScheduleCounts, ScheduleEvent, ScheduleOutcome, SchedulesChanged};
