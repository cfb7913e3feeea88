//! Schedules, from a node's inputs to what its store holds.

mod batches;
mod changes;
mod missed;
mod overlap;
mod rig;

use leasehold_model::{Schedule, ScheduleOutcome};

use crate::rig::time;

/// The entries of a schedule's history with this outcome, newest first: their first and last seconds, and count.
fn recorded(schedule: &Schedule, outcome: ScheduleOutcome) -> Vec<(u64, u64, u64)> {
    let second = |at: leasehold_model::Timestamp| at.since(time(0)).as_secs();
    let events = schedule.history.iter().filter(|event| event.outcome == outcome);
    events.map(|event| (second(event.at), second(event.until.unwrap_or(event.at)), event.count)).collect()
}

fn last_reason(schedule: &Schedule) -> &str {
    schedule.history.iter().find_map(|event| event.reason.as_deref()).unwrap_or_default()
}
