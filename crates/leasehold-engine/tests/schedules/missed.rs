//! Outages, and clocks that jump.

use leasehold_model::ScheduleOutcome::Missed;
use leasehold_record::EntryKind;
use serde_json::json;

use crate::rig::{Rig, time};
use crate::{last_reason, recorded};

/// No server is active for 150 minutes, and a half.
fn after_an_outage(policy: &str) -> Rig {
    let mut rig = Rig::with(json!({"cron": "* * * * *", "missed": policy}));
    rig.restart_at(9030);
    rig
}

#[test]
fn latest_runs_the_newest_missed_instant_and_the_miss_stays_visible() {
    let mut rig = after_an_outage("latest");
    for minute in 151..=180 {
        rig.succeed();
        rig.jump_to(minute * 60);
    }
    assert_eq!(rig.fired(), (150..=180).map(|minute| minute * 60).collect::<Vec<_>>());
    let view = rig.view();
    assert_eq!((recorded(&view, Missed), view.counts.missed), (vec![(60, 8940, 149)], 149));
    assert!(last_reason(&view).contains("`latest`"));
}

#[test]
fn skip_runs_no_missed_instant_but_rides_out_a_takeover() {
    let mut rig = after_an_outage("skip");
    assert_eq!((rig.fired(), recorded(&rig.view(), Missed)), (vec![], vec![(60, 9000, 150)]));
    rig.restart_at(9064);
    assert_eq!(rig.fired(), [9060]);
}

#[test]
fn all_runs_the_missed_instants_in_turn_across_a_restart() {
    let mut rig = after_an_outage("all");
    for done in 0..150 {
        assert_eq!(rig.fired().len(), done + 1);
        rig.succeed();
        if done == 70 {
            rig.restart_at(9031);
        }
    }
    rig.run_until(9060);
    assert_eq!(rig.fired(), (1..=151).map(|minute| minute * 60).collect::<Vec<_>>());
}

#[test]
fn all_keeps_the_newest_thousand_of_a_billion() {
    const GAP: i64 = 1_000_000_000;
    for (field, timing) in [("cron", "* * * * * *"), ("every", "1s")] {
        let mut rig = Rig::with(
            json!({field: timing, "timezone": "Europe/Berlin", "missed": "all", "overlap": "allow"}),
        );
        rig.restart_at(GAP);
        assert_eq!(rig.fired(), Vec::from_iter(GAP - 999..=GAP));
        assert_eq!(rig.view().counts.missed, GAP as u64 - 1000);
    }
}

#[test]
fn a_single_instant_is_made_up_for_once() {
    let mut rig = Rig::with(json!({"at": time(10)}));
    rig.restart_at(5000);
    rig.succeed();
    rig.restart_at(6000);
    assert_eq!((rig.fired(), rig.view().next), (vec![10], None));
}

/// The clock is set back by ten minutes; later a server whose clock is behind takes over.
#[test]
fn a_clock_that_goes_back_fires_no_instant_twice() {
    let mut rig = Rig::with(json!({"cron": "*/5 * * * *", "overlap": "allow"}));
    rig.run_until(610);
    rig.jump_to(10);
    rig.run_until(910);
    rig.restart_at(290);
    rig.set(json!({"cron": "0-59/5 * * * *", "overlap": "allow"})).unwrap();
    rig.run_until(1200);
    assert_eq!(rig.fired(), [300, 600, 900, 1200]);
}

#[test]
fn a_firing_is_one_batch_that_leaves_the_definition_alone() {
    let mut rig = Rig::with(json!({"every": 10, "job": {"tasks": {"a": {"kind": "k"}}}}));
    rig.store.batches.clear();
    rig.run_until(19);
    let [batch] = &rig.store.batches[..] else { panic!("{:?}", rig.store.batches) };
    let kinds: Vec<_> = batch.entries.iter().map(|entry| entry.kind).collect();
    assert_eq!((batch.jobs.len(), batch.tasks.len(), kinds), (1, 1, vec![EntryKind::ScheduleState]));
}

/// A replica that lacks the zone takes over, and later one that has it.
#[test]
fn an_unknown_zone_holds_up_only_its_schedule_and_loses_no_instant() {
    let mut rig = Rig::with(json!({"cron": "* * * * *", "timezone": "Asia/Tokyo"}));
    let rename =
        |rig: &mut Rig, from, to| rig.store.entries.values_mut().for_each(|it| *it = it.replace(from, to));
    rename(&mut rig, "Asia/Tokyo", "Moon/Base");
    rig.restart_at(100);
    let view = rig.view();
    assert!(view.problem.unwrap().contains("unknown time zone"));
    assert_eq!((rig.fired(), view.next), (vec![], None));
    rename(&mut rig, "Moon/Base", "Asia/Tokyo");
    rig.restart_at(110);
    assert_eq!(rig.fired(), [60]);
}
