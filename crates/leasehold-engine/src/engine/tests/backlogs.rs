//! What a start costs does not depend on how many tasks cannot start. The cost is counted in tries, not timed.

use leasehold_model::{Amount, LimitSpec, TaskSpec};
use leasehold_wire::Offer;

use super::{Rig, offer, success, task};
use crate::{Caller, Reply, Request, Settings};

const BACKLOG: usize = 3000;
const GIB: u64 = 1 << 30;

fn with_memory(slots: u32, bytes: u64) -> Offer {
    Offer { resources: [("memory".into(), Amount::from(bytes))].into(), ..offer(slots) }
}

/// The tries for each start, once every lane has been tried for the first time.
fn tries_per_start(rig: &mut Rig) -> u64 {
    (0..50).for_each(|_| _ = rig.finish_one());
    let before = rig.engine.meters.tries;
    (0..200).for_each(|_| _ = rig.finish_one());
    assert_eq!(rig.engine.check(), Ok(()));
    (rig.engine.meters.tries - before).div_ceil(200)
}

/// Runs a backlog on the workers that serve everyone, and on those of its own tenant.
#[track_caller]
fn assert_cheap(most_tries: u64, worker: &Offer, nth_task: impl Fn(usize) -> TaskSpec) {
    for tenant in [None, Some("default".into())] {
        let mut rig = Rig::new(Settings::default());
        rig.submit((0..BACKLOG).map(&nth_task)).unwrap();
        rig.connect(Offer { tenant, ..worker.clone() });
        let tries = tries_per_start(&mut rig);
        assert!(tries <= most_tries, "a start takes {tries} tries");
    }
}

#[test]
fn tasks_that_share_one_limit_and_differ_in_another_are_passed_over_together() {
    assert_cheap(2, &offer(4), |n| task().limit("db").limit(format!("customer-{n}")));
    assert_cheap(3, &offer(4), |n| task().limit(format!("customer-{n}")).limit("db"));
    assert_cheap(3, &offer(4), |n| task().limit(format!("customer-{}", n % 100)).limit("db"));
}

#[test]
fn they_still_start_in_order_of_priority_and_submission() {
    let mut rig = Rig::new(Settings::default());
    let ids = rig.submit((0..100).map(|n| task().limit("db").limit(format!("customer-{n}")))).unwrap();
    rig.connect(offer(4));
    let urgent = rig.submit([task().limit("db").limit("other").priority(1)]).unwrap();
    let order: Vec<_> = (0..101).map(|_| rig.finish_one()).collect();
    assert_eq!(order, [&ids[..1], &urgent, &ids[1..]].concat());
}

#[test]
fn demands_that_do_not_fit_cost_nothing_to_the_small_tasks_behind_them() {
    let nth_task = |n: usize| match n {
        0 => task().resource("memory", 3 * GIB).limit("never").priority(2),
        n if n < BACKLOG / 2 => task().resource("memory", 4 * GIB + n as u64 * 1000).priority(1),
        _ => task(),
    };
    assert_cheap(1, &with_memory(2, 4 * GIB), nth_task);

    // Here they would fit, but for one long task.
    let mut rig = Rig::new(Settings::default());
    rig.connect(with_memory(3, 4 * GIB));
    rig.submit([task().resource("memory", 3 * GIB)]).unwrap();
    rig.granted.clear();
    rig.submit((0..BACKLOG).map(|n| task().resource("memory", GIB + 1 + n as u64 * 100_000))).unwrap();
    rig.submit((0..BACKLOG).map(|_| task())).unwrap();
    let tries = tries_per_start(&mut rig);
    assert!(tries <= 4, "a start takes {tries} tries");
}

#[test]
fn many_sizes_that_compete_for_one_resource_cost_a_few_tries_each() {
    let size = |n: usize| GIB / 4 + (n as u64).wrapping_mul(0x9e37_79b9) % (2 * GIB);
    assert_cheap(40, &with_memory(100, 4 * GIB), |n| task().resource("memory", size(n)));
}

#[test]
fn a_poll_does_not_try_the_tasks_whose_labels_nobody_has() {
    let mut rig = Rig::new(Settings::default());
    let ids = rig.submit((0..BACKLOG).map(|n| task().label("host", n.to_string()))).unwrap();
    assert_eq!(rig.poll(offer(1)), []);
    let before = rig.engine.meters.tries;
    assert_eq!(rig.poll(offer(1)), []);
    let wanted = rig.poll(Offer { labels: [("host".into(), "77".into())].into(), ..offer(2) });
    assert_eq!((wanted[0].task, rig.engine.meters.tries - before), (ids[77], 1));
}

/// The two limits are used up in turn, by tasks of another queue, so that they never have room together.
#[test]
fn lanes_do_not_go_back_and_forth_between_two_limits() {
    for tenants in [1, BACKLOG] {
        let mut rig = Rig::new(Settings::default());
        let other = Offer { queues: vec!["other".into()], ..offer(1) };
        let take = |rig: &mut Rig, name: &str| {
            rig.submit([task().queue("other").limit(name)]).unwrap();
            rig.poll(other.clone())[0]
        };
        let mut held = take(&mut rig, "a");
        let nth_task =
            |n| task().tenant(format!("t{}", n % tenants)).limit("a").limit("b").limit(format!("c{n}"));
        rig.submit((0..BACKLOG).map(nth_task)).unwrap();
        rig.connect(offer(1));
        let mut tries = Vec::new();
        for name in ["b", "a"].repeat(4) {
            let (before, next) = (rig.engine.meters.tries, take(&mut rig, name));
            rig.ask(Request::Report(success(std::mem::replace(&mut held, next), None))).unwrap();
            tries.push(rig.engine.meters.tries - before);
        }
        assert!(rig.granted.is_empty() && tries[3..].iter().all(|tries| *tries <= 3), "{tries:?}");
    }
}

#[test]
fn one_free_place_under_a_limit_wakes_one_tenant() {
    let mut rig = Rig::new(Settings::default());
    let ids = rig.submit((0..BACKLOG).map(|n| task().tenant(format!("t{n}")).limit("db"))).unwrap();
    rig.connect(offer(4));
    assert_eq!(tries_per_start(&mut rig), 2);
    assert_eq!(rig.finish_one(), ids[250]);
}

#[test]
fn dispatch_breaks_off_in_a_long_first_look_and_a_poll_waits_for_its_end() {
    let mut rig = Rig::new(Settings::default());
    let mut closed = LimitSpec::default();
    closed.concurrency = Some(0);
    rig.ask(Request::SetLimit("db".into(), Some(closed))).unwrap();
    rig.submit((0..BACKLOG).map(|n| task().limit("db").limit(format!("customer-{n}")))).unwrap();
    let last = rig.submit([task()]).unwrap();
    rig.engine.request(Caller(0), Request::Lease(Box::new(offer(1)), Default::default(), None));
    rig.engine.decide();
    assert_eq!((rig.engine.meters.tries, rig.engine.next_timer()), (2000, Some(Default::default())));
    assert_eq!(rig.engine.check(), Ok(()));
    let Some(Ok(Reply::Grants(grants))) = rig.rest() else { panic!("the poll is not answered") };
    assert_eq!(grants[0].terms.token.task, last[0]);
}

#[test]
fn why_counts_only_so_far() {
    let mut rig = Rig::new(Settings::default());
    rig.connect(offer(1));
    let plain = rig.submit((0..BACKLOG).map(|_| task())).unwrap();
    let serial = rig.submit((0..BACKLOG).map(|_| task().serial("s"))).unwrap();
    for (id, place) in [
        (plain[500], "it is behind 499 tasks"),
        (plain[BACKLOG - 1], "it is behind at least 1000 tasks"),
        (serial[BACKLOG - 1], "it is behind at least 1001 tasks with serial"),
    ] {
        let Ok(Reply::Why(why)) = rig.ask(Request::Why(id)) else { panic!("no reason") };
        assert!(why.message.replace(',', "").contains(place), "{}", why.message);
    }
}
