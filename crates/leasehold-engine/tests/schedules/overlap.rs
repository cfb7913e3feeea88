//! Instants that come while a run is going.

use leasehold_engine::{Reply, Request};
use leasehold_model::ScheduleOutcome::{Cancelled, Failed, Queued, Running, Skipped, Succeeded};
use leasehold_model::{Refusal, ScheduleOutcome, TaskState, code};
use leasehold_record::Receipt;
use leasehold_wire::Ending;
use serde_json::{Value, json};

use crate::rig::{Rig, key, time};
use crate::{last_reason, recorded};

fn job() -> Value {
    json!({"tasks": {"work": {"kind": "k"}}, "cleanup": {"kind": "k"}})
}

fn trigger(rig: &mut Rig) -> Result<ScheduleOutcome, Refusal> {
    let Reply::Receipt(Receipt::Trigger(event)) =
        rig.ask(Request::Trigger(key(), Default::default(), None, None))?
    else {
        panic!()
    };
    Ok(event.outcome)
}

#[test]
fn skip_records_what_it_skips_and_for_which_run() {
    let mut rig = Rig::with(json!({"every": 10}));
    rig.run_until(45);
    let view = rig.view();
    assert_eq!(recorded(&view, Skipped), [(20, 40, 3)]);
    assert_eq!(last_reason(&view), format!("task {} has not ended", rig.store.tasks[&1].0.head.id));
    rig.succeed();
    rig.run_until(50);
    assert_eq!(rig.fired(), [10, 50]);
}

#[test]
fn queue_holds_one_instant_across_a_restart() {
    let mut rig = Rig::with(json!({"every": 10, "overlap": "queue"}));
    rig.run_until(45);
    rig.restart_at(46);
    assert_eq!((rig.fired(), rig.view().queued), (vec![10], 1));
    rig.succeed();
    assert_eq!((rig.fired(), recorded(&rig.view(), Skipped)), (vec![10, 20], vec![(30, 40, 2)]));
}

#[test]
fn allow_stops_at_a_thousand_runs() {
    let mut rig = Rig::with(json!({"every": 1, "overlap": "allow"}));
    rig.run_until(1005);
    let view = rig.view();
    assert_eq!(
        (view.running, view.history.len(), recorded(&view, Skipped)),
        (1000, 11, vec![(1001, 1005, 5)])
    );
}

#[test]
fn replace_starts_the_newest_instant_once_the_old_run_has_stopped() {
    let mut rig = Rig::with(json!({"every": 10, "overlap": "replace"}));
    rig.run_until(10);
    let token = rig.lease().unwrap();
    rig.run_until(30);
    assert_eq!((rig.fired(), rig.store.tasks[&1].1.state), (vec![10], TaskState::Cancelled));
    rig.report(token, Ending::Released { started: true });
    let view = rig.view();
    assert_eq!((rig.fired(), recorded(&view, Skipped)), (vec![10, 30], vec![(20, 20, 1)]));
    assert_eq!(view.last.unwrap().outcome, Cancelled);
}

#[test]
fn a_job_is_going_until_its_cleanup_has_ended() {
    let mut rig = Rig::with(json!({"every": 10, "overlap": "replace", "job": job()}));
    rig.run_until(25);
    assert_eq!(rig.fired(), [10]);
    rig.succeed();
    assert_eq!((rig.fired(), rig.view().last.unwrap().outcome), (vec![10, 20], Cancelled));
}

/// The run waits for a worker, so a new server does not have it in memory when the next instant comes.
#[test]
fn a_run_that_is_not_reloaded_yet_is_still_going() {
    for (field, work) in [("task", json!({"kind": "k"})), ("job", json!({"tasks": {"a": {"kind": "k"}}}))] {
        for (overlap, after_reload) in [("skip", vec![10]), ("replace", vec![10, 20])] {
            let mut rig = Rig::with(json!({"every": 10, "overlap": overlap, field: work}));
            rig.run_until(10);
            rig.take_over_at(20);
            assert_eq!(rig.fired(), [10], "{field} {overlap}");
            rig.finish_reload();
            assert_eq!(rig.fired(), after_reload, "{field} {overlap}");
        }
    }
}

/// The run ended while no server was active, and its worker says so only after the next instant is noticed.
#[test]
fn a_run_that_ended_during_an_outage_is_neither_in_the_way_nor_replaced() {
    for (field, work) in [("task", json!({"kind": "k"})), ("job", json!({"tasks": {"a": {"kind": "k"}}}))] {
        for overlap in ["skip", "replace"] {
            let mut rig = Rig::with(json!({"every": 100, "overlap": overlap, field: work}));
            rig.run_until(100);
            let token = rig.lease().unwrap();
            rig.restart_at(250);
            rig.listen_for(1);
            rig.report(token, Ending::Succeeded { output: None, exit_code: None });
            assert_eq!((rig.fired(), rig.view().last.unwrap().outcome), (vec![100, 200], Succeeded));
        }
    }
}

#[test]
fn a_run_that_outlasts_an_outage_is_in_the_way() {
    let mut rig = Rig::with(json!({"every": 100}));
    rig.run_until(100);
    let token = rig.lease().unwrap();
    rig.restart_at(250);
    rig.listen_for(5);
    rig.report(token, Ending::Succeeded { output: None, exit_code: None });
    assert_eq!((rig.fired(), recorded(&rig.view(), Skipped)), (vec![100], vec![(200, 200, 1)]));
}

#[test]
fn a_run_that_was_deleted_from_the_store_blocks_nothing() {
    let mut rig = Rig::with(json!({"every": 10}));
    rig.run_until(10);
    rig.store.tasks.clear();
    rig.restart_at(15);
    rig.run_until(20);
    assert_eq!(rig.fired(), [20]);
}

#[test]
fn the_last_result_follows_a_retry_across_restarts() {
    for work in [json!({"task": {"kind": "k"}}), json!({"job": {"tasks": {"a": {"kind": "k"}}}})] {
        let mut fields = work.clone();
        fields["every"] = json!(10);
        let mut rig = Rig::with(fields);
        rig.run_until(10);
        let failed = rig.fail().task;
        rig.restart_at(11);
        assert_eq!(rig.view().last.unwrap().outcome, Failed);
        rig.ask(Request::Retry(failed)).unwrap();
        rig.restart_at(20);
        assert_eq!((rig.fired(), rig.view().running), (vec![10], 1), "{work}");
        rig.succeed();
        rig.restart_at(21);
        let last = rig.view().last.unwrap();
        assert_eq!((last.outcome, last.at), (Succeeded, time(10)));
    }
}

#[test]
fn a_trigger_obeys_the_overlap_policy_and_moves_no_instant() {
    let mut rig = Rig::with(json!({"every": 10}));
    rig.run_until(3);
    assert_eq!(trigger(&mut rig), Ok(Running));
    assert_eq!(trigger(&mut rig).unwrap_err().code, code::CONFLICT);
    rig.set(json!({"every": 10, "overlap": "queue"})).unwrap();
    rig.run_until(4);
    assert_eq!(trigger(&mut rig), Ok(Queued));
    rig.succeed();
    rig.succeed();
    rig.run_until(10);
    assert_eq!(rig.fired(), [3, 4, 10]);
}

#[test]
fn the_limit_on_unfinished_tasks_applies() {
    let mut rig = Rig::with(json!({"every": 10, "overlap": "allow"}));
    rig.settings.max_unfinished = 2;
    rig.restart_at(0);
    rig.run_until(40);
    assert_eq!(trigger(&mut rig).unwrap_err().code, code::OVERLOADED);
    assert!(last_reason(&rig.view()).contains("--max-unfinished"));
    rig.succeed();
    rig.run_until(50);
    assert_eq!((rig.fired(), rig.view().counts.skipped), (vec![10, 20, 50], 2));
}
