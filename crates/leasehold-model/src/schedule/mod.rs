//! Schedules: what a user says about one, what the API returns, and what the engine follows.

#[cfg(feature = "schedules")]
mod definition;
mod spec;
#[cfg(feature = "schedules")]
mod timing;
mod view;

#[cfg(feature = "schedules")]
pub use definition::{Change, Definition, Work};
pub use spec::{Missed, Overlap, ScheduleChanges, ScheduleSpec};
#[cfg(feature = "schedules")]
pub use timing::Timing;
pub use view::{Schedule, ScheduleCounts, ScheduleEvent, ScheduleOutcome, SchedulesChanged};
