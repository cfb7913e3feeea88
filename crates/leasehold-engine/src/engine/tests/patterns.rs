//! One setting for more names than a step looks at.

use std::sync::Arc;
use std::time::Duration;

use leasehold_model::limits::RATED_NAMES;
use leasehold_model::{LimitSpec, Timestamp};
use leasehold_record::EntryKind;

use super::{Rig, offer, task};
use crate::placement::Limits;
use crate::{Request, Settings};

const USERS: usize = 2500;

fn spec(concurrency: Option<u32>, rate: Option<&str>) -> Option<LimitSpec> {
    let mut spec = LimitSpec::default();
    (spec.concurrency, spec.rate) = (concurrency, rate.map(|rate| rate.parse().unwrap()));
    Some(spec)
}

fn names_in_memory(rig: &Rig) -> usize {
    rig.engine.limits.views("").count()
}

#[test]
fn a_changed_pattern_reaches_every_waiting_name_a_part_at_a_time() {
    let mut rig = Rig::new(Settings::default());
    rig.submit((0..2 * USERS).map(|n| task().limit(format!("user:{}", n / 2)))).unwrap();
    rig.connect(offer(2 * USERS as u32));
    assert_eq!(rig.granted.len(), USERS);

    rig.ask(Request::SetLimit("user:*".into(), spec(Some(2), None))).unwrap();
    assert!((USERS + 1..2 * USERS).contains(&rig.granted.len()));
    assert_eq!((rig.engine.next_timer(), rig.engine.check()), (Some(Duration::ZERO), Ok(())));
    rig.rest();
    assert_eq!(rig.granted.len(), 2 * USERS);
    assert_ne!(rig.engine.next_timer(), Some(Duration::ZERO));
}

#[test]
fn tasks_that_a_closed_pattern_holds_back_leave_no_name_behind() {
    let mut rig = Rig::new(Settings::default());
    rig.ask(Request::SetLimit("user:*".into(), spec(Some(0), None))).unwrap();
    rig.connect(offer(1));
    for id in rig.submit((0..10).map(|n| task().limit(format!("user:{n}")))).unwrap() {
        rig.ask(Request::Cancel(id)).unwrap();
    }
    assert_eq!((rig.granted.len(), names_in_memory(&rig)), (0, 1));
}

#[test]
fn the_starts_of_idle_names_leave_memory_and_the_store_with_their_period() {
    let mut rig = Rig::new(Settings::default());
    rig.ask(Request::SetLimit("user:*".into(), spec(None, Some("5/1s")))).unwrap();
    rig.submit((0..USERS).map(|n| task().limit(format!("user:{n}")))).unwrap();
    rig.connect(offer(1));
    (0..USERS).for_each(|_| _ = rig.finish_one());
    assert_eq!((names_in_memory(&rig), rig.engine.next_timer()), (USERS + 1, Some(Duration::from_secs(1))));

    rig.engine.clocks.advance(Duration::ZERO, Timestamp::default() + Duration::from_secs(1));
    let mut removed = 0;
    while rig.engine.next_timer() == Some(Duration::ZERO) {
        rig.rest();
        let entries = &rig.last_batch.entries;
        assert!(entries.iter().all(|entry| entry.kind == EntryKind::LimitStarts && entry.body.is_none()));
        removed += entries.len();
    }
    assert_eq!((removed, names_in_memory(&rig), rig.engine.check()), (USERS, 1, Ok(())));
}

#[test]
fn past_the_bound_the_starts_that_end_soonest_are_forgotten() {
    let (mut limits, at) = (Limits::default(), |nth: usize| Timestamp::from_millis(nth as i64));
    limits.set(&"*".into(), spec(None, Some("1/1h")));
    let names: Vec<Arc<str>> = (0..=RATED_NAMES).map(|nth| nth.to_string().into()).collect();
    names.iter().enumerate().for_each(|(nth, name)| limits.count_start(name, at(nth)));
    assert_eq!(limits.exhausted(&names, at(RATED_NAMES)).map(|(name, _)| &**name), Some("1"));
}

#[test]
fn a_name_that_the_first_release_set_is_no_pattern_until_it_is_set_again() {
    let (mut limits, now, name) = (Limits::default(), Timestamp::default(), Arc::from("db*"));
    assert!(limits.load(&name, r#"{"concurrency":9,"rate":"5/1s","starts":[]}"#, now));
    limits.count_start(&name, now);
    let rewritten = limits.take_writes().next().unwrap().body.unwrap();
    assert!(limits.load(&name, &rewritten, now));
    assert_eq!((limits.view("db*").concurrency, limits.view("db1").concurrency), (Some(9), Some(1)));
    limits.set(&name, spec(Some(9), None));
    assert_eq!(limits.view("db1").concurrency, Some(9));
}
