//! A backlog whose tail is cold behaves as one that is not.

use std::sync::Arc;

use leasehold_model::{TaskId, Timestamp, WaitReason, code};
use leasehold_record::{Progress, Recovery, ReloadPage, TaskHead, Unit};
use rand::rngs::ChaCha12Rng;
use rand::{RngExt, SeedableRng};

use super::{Engine, Rig, offer, task};
use crate::{RareEvents, Reply, Request, Settings};

fn keeping_warm(warm_tasks: usize) -> Settings {
    Settings { warm_tasks, ..Settings::default() }
}

#[test]
fn tasks_start_in_the_same_order_however_few_are_warm() {
    for seed in 0..10 {
        let orders = [1, 7, usize::MAX].map(|warm| {
            let (mut rig, mut rng) = (Rig::new(keeping_warm(warm)), ChaCha12Rng::seed_from_u64(seed));
            let (mut ids, mut order) = (Vec::new(), Vec::new());
            rig.connect(offer(2));
            for _ in 0..6 {
                let mut draw =
                    |_| task().tenant(["a", "b"][rng.random_range(0..2)]).priority(rng.random_range(0..2));
                ids.extend(rig.submit((0..150).map(&mut draw)).unwrap());
                for id in [(); 10].map(|()| ids[rng.random_range(0..ids.len())]) {
                    rig.engine.request(crate::Caller(0), Request::Cancel(id));
                }
                order.extend((0..60).map(|_| rig.finish_one()));
                assert_eq!(rig.engine.check(), Ok(()));
            }
            assert_eq!(rig.engine.tasks.len() < 100, warm < 100);
            while !rig.granted.is_empty() {
                order.push(rig.finish_one());
            }
            assert_eq!((rig.engine.check(), rig.engine.ledger.total()), (Ok(()), Default::default()));
            order
        });
        assert!(orders[0] == orders[2] && orders[1] == orders[2], "seed {seed}");
    }
}

#[test]
fn a_cold_task_is_explained_counted_and_charged() {
    let mut rig = Rig::new(Settings { max_unfinished: 5000, ..Settings::default() });
    let last = *rig.submit(vec![task(); 5000]).unwrap().last().unwrap();
    rig.connect(offer(1));
    assert_eq!(rig.engine.tasks.len(), 1001);
    let why = rig.engine.why(last, None);
    assert!(
        why.reason == WaitReason::NoCapacity.as_str() && why.message.ends_with("at least 1000 tasks"),
        "{why:?}"
    );
    assert_eq!(rig.engine.why(TaskId::new(last.seq(), last.salt() ^ 1), None).reason, "final");
    assert_eq!(rig.ask(Request::Startable(vec!["default".into()], None)), Ok(Reply::Counts(vec![4999])));
    assert_eq!(rig.submit([task()]).unwrap_err().code, code::OVERLOADED);
    assert_eq!(rig.ask(Request::Retry(last)).unwrap_err().code, code::CONFLICT);
    assert_eq!(rig.engine.check(), Ok(()));
}

#[test]
fn what_a_reload_brings_goes_cold_and_goes_before_what_was_submitted_meanwhile() {
    let (mut rig, recovery) =
        (Rig::new(Settings::default()), Recovery { last_task: 900, ..Recovery::default() });
    let (rng, wall) = (ChaCha12Rng::seed_from_u64(0), Timestamp::default());
    rig.engine = Engine::new(keeping_warm(5), rng, RareEvents::default(), wall, recovery);
    rig.engine.reloaded(ReloadPage::default());
    rig.submit(vec![task(); 100]).unwrap();
    let unit = |seq| {
        let id = TaskId::new(seq, 7);
        let head = TaskHead { id, member: None, parent: None, firing: None, submitted_at: wall, weight: 0 };
        Unit::Task(head, Arc::new(task()), Progress::new(leasehold_model::TaskState::Ready))
    };
    rig.engine.reloaded(ReloadPage { units: (1..=900).map(unit).collect(), next: None });
    assert_eq!((rig.engine.check(), rig.engine.tasks.len()), (Ok(()), 10));
    rig.connect(offer(1));
    assert!((0..1000).map(|_| rig.finish_one().seq()).eq(1..=1000));
}
