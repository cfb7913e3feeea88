//! Pausing, editing and removing.

use std::sync::Arc;
use std::time::Duration;

use leasehold_engine::{Incident, Request, ScheduleKey};
use leasehold_model::ScheduleOutcome::Skipped;
use leasehold_model::{ScheduleSpec, TaskSpec};
use leasehold_record::EntryKind;
use leasehold_record::schedule::Definition;
use serde_json::json;

use crate::rig::{Rig, key, time};
use crate::{last_reason, recorded};

/// It is paused with one instant queued, and stays so over three more and a restart.
#[test]
fn nothing_runs_between_a_resume_and_the_next_instant() {
    let mut rig = Rig::with(json!({"every": 10, "missed": "all", "overlap": "queue"}));
    rig.run_until(25);
    rig.ask(Request::PauseSchedule(key(), true)).unwrap();
    rig.succeed();
    rig.restart_at(55);
    rig.ask(Request::PauseSchedule(key(), false)).unwrap();
    rig.run_until(60);
    let view = rig.view();
    assert_eq!((rig.fired(), recorded(&view, Skipped)), (vec![10, 60], vec![(20, 50, 4)]));
    assert_eq!(last_reason(&view), "the schedule was paused");
}

/// The new expression has instants between the last firing and the edit.
#[test]
fn nothing_runs_between_an_edit_and_the_next_instant() {
    let mut rig = Rig::with(json!({"cron": "@hourly", "missed": "all"}));
    rig.run_until(150);
    rig.set(json!({"cron": "* * * * *", "missed": "all"})).unwrap();
    rig.run_until(180);
    assert_eq!(rig.fired(), [180]);
}

#[test]
fn an_interval_keeps_its_phase_until_the_interval_itself_is_changed() {
    let mut rig = Rig::with(json!({"every": 10, "overlap": "allow"}));
    for second in [3, 6, 9, 12, 15] {
        rig.restart_at(second);
        let writes = rig.store.batches.len();
        rig.set(json!({"every": "10s", "overlap": "allow", "timezone": "utc"})).unwrap();
        assert_eq!(rig.store.batches.len(), writes);
    }
    rig.set(json!({"every": 10, "overlap": "allow", "task": {"kind": "other"}})).unwrap();
    rig.run_until(23);
    rig.set(json!({"every": 5, "overlap": "allow"})).unwrap();
    rig.run_until(30);
    assert_eq!(rig.fired(), [10, 20, 28]);
}

#[test]
fn a_time_that_has_passed_is_refused_unless_it_is_the_schedules_own() {
    let mut rig = Rig::with(json!({"at": time(10), "overlap": "allow"}));
    rig.run_until(20);
    rig.set(json!({"at": time(10), "overlap": "allow"})).unwrap();
    assert!(rig.set(json!({"at": time(15)})).unwrap_err().message.contains("has passed"));
    let always_skipped = json!({"cron": "* 2 8-14 3 */7", "timezone": "America/New_York"});
    assert!(rig.set(always_skipped).unwrap_err().message.contains("never fire"));
    rig.run_until(30);
    assert_eq!(rig.fired(), [10]);
}

#[test]
fn changes_are_made_all_or_none() {
    let mut rig = Rig::with(json!({"every": 10}));
    let set = |name, spec: ScheduleSpec| {
        let definition = Definition::new(spec.task(TaskSpec::handler("k")), "default", name).unwrap();
        (ScheduleKey::new("default", name), Some(Arc::new(definition)))
    };
    let good = vec![(key(), None), set("a", ScheduleSpec::every(Duration::from_secs(7)))];
    let before = rig.store.entries.clone();
    rig.ask(Request::ChangeSchedules([&good[..], &[set("b", ScheduleSpec::at(time(-1)))]].concat()))
        .unwrap_err();
    assert_eq!(rig.store.entries, before);
    rig.ask(Request::ChangeSchedules(good)).unwrap();
    rig.run_until(10);
    assert_eq!(rig.fired(), [7]);
}

#[test]
fn a_removed_schedule_leaves_its_run_and_nothing_else() {
    let mut rig = Rig::with(json!({"every": 10, "task": {"kind": "k", "delay": 4}}));
    rig.run_until(10);
    rig.ask(Request::RemoveSchedule(key())).unwrap();
    assert_eq!(rig.lease(), None);
    rig.run_until(30);
    rig.succeed();
    assert_eq!((rig.fired(), rig.store.entries.len()), (vec![10], 0));
}

#[test]
fn a_schedule_whose_state_cannot_be_read_is_paused_and_says_so() {
    let damages: [fn(&str) -> String; 3] =
        [|_| "\u{fffd}".into(), |_| "{}".into(), |body| body.replace("paused", "pauzed")];
    for damage in damages {
        let mut rig = Rig::with(json!({"every": 10}));
        rig.ask(Request::PauseSchedule(key(), true)).unwrap();
        let state = rig.store.entries.iter_mut().find(|((kind, _), _)| *kind == EntryKind::ScheduleState);
        let state = state.unwrap().1;
        *state = damage(state);
        for second in [1, 35] {
            rig.restart_at(second);
            rig.run_until(second + 30);
            let view = rig.view();
            assert!(view.paused && view.problem.unwrap().contains("could not be read"));
        }
        assert!(
            matches!(&rig.incidents[..], [Incident::Unreadable { what, .. }, _] if what.contains("\"s\""))
        );
        rig.ask(Request::PauseSchedule(key(), false)).unwrap();
        rig.run_until(76);
        assert_eq!((rig.fired(), rig.view().problem), (vec![75], None));
    }
}
