//! What firings add to a commit.

use leasehold_engine::{Request, ScheduleKey};
use leasehold_model::ScheduleSpec;
use leasehold_record::schedule::Definition;
use serde_json::json;

use crate::rig::Rig;

/// Together the two would make a batch that a store could refuse for its size, after each recovery anew.
#[test]
fn large_jobs_that_are_due_together_are_committed_apart() {
    let step = json!({"kind": "k", "input": "x".repeat(1_000_000)});
    let steps: serde_json::Map<_, _> = (0..17).map(|n| (format!("large{n}"), step.clone())).collect();
    let fields = json!({"every": "60s", "job": {"tasks": steps}});
    let mut rig = Rig::with(fields.clone());
    let twin = serde_json::from_str::<ScheduleSpec>(&fields.to_string()).unwrap();
    let key = ScheduleKey::new("default", "twin");
    rig.ask(Request::SetSchedule(key, Definition::new(twin, "default", "twin").unwrap().into())).unwrap();
    rig.run_until(61);
    let jobs = rig.store.batches.iter().map(|batch| batch.jobs.len()).filter(|jobs| *jobs > 0);
    assert_eq!(jobs.collect::<Vec<_>>(), [1, 1]);
}
