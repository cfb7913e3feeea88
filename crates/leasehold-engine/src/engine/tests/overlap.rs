//! Replacing more tasks than a step looks at.

use leasehold_model::{Overlap, TaskState};

use super::{Rig, offer, task};
use crate::Settings;
use crate::engine::overlap::REPLACED_PER_STEP;

#[test]
fn a_long_series_is_replaced_a_part_at_a_time_and_what_comes_meanwhile_stays() {
    let mut rig = Rig::new(Settings::default());
    let member = || task().serial("s");
    let long = 3 * REPLACED_PER_STEP + 1;
    (0..long)
        .step_by(1000)
        .for_each(|from| _ = rig.submit((from..long).take(1000).map(|_| member())).unwrap());
    let replaced = |rig: &Rig| rig.engine.meters.finished[TaskState::Cancelled] as usize;
    let replacing = || member().overlap(Overlap::Replace);
    rig.submit([replacing(), replacing(), member()]).unwrap();
    assert!(replaced(&rig) < long, "one step has replaced them all");
    while rig.engine.next_timer() == Some(std::time::Duration::ZERO) {
        rig.rest();
        assert_eq!(rig.engine.check(), Ok(()));
    }
    assert_eq!(replaced(&rig), long + 1);
}

#[test]
fn of_a_full_batch_in_which_each_replaces_the_one_before_only_the_last_is_left() {
    let mut rig = Rig::new(Settings::default());
    let ids = rig.submit((0..10_000).map(|_| task().serial("s").overlap(Overlap::Replace))).unwrap();
    assert_eq!(rig.engine.meters.finished[TaskState::Cancelled], 9_999);
    assert_eq!(rig.engine.check(), Ok(()));
    let granted: Vec<_> = rig.poll(offer(10)).iter().map(|token| token.task).collect();
    assert_eq!(granted, ids[9_999..]);
}
