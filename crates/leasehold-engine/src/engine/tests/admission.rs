//! The bound in bytes, which the stories and the simulator have too little work to reach.

use leasehold_model::{Failure, ScheduleSpec, TaskSpec, code};
use leasehold_record::schedule::Definition;
use leasehold_wire::{Ending, Report};

use super::{Rig, offer, plan, task};
use crate::{Request, ScheduleKey, Settings};

fn with_a_mebibyte() -> Rig {
    Rig::new(Settings { max_unfinished_bytes: 1 << 20, ..Settings::default() })
}

#[test]
fn whatever_takes_memory_is_bounded_and_leaves_room_for_other_tenants() {
    let sorts: [fn(usize) -> TaskSpec; 5] = [
        |n| task().queue(format!("q{n}")),
        |n| task().label("host", n.to_string()),
        |n| task().limit(format!("customer-{n}")),
        |n| task().serial(n.to_string()),
        |n| task().priority(n as i32),
    ];
    for nth_task in sorts {
        let mut rig = with_a_mebibyte();
        let mut batches =
            (0..1000).map(|batch| (0..10).map(move |n| nth_task(batch * 10 + n).tenant("loud")));
        let refusal = batches.find_map(|batch| rig.submit(batch).err()).expect("it is refused in the end");
        assert_eq!(refusal.code, code::OVERLOADED);
        assert!(refusal.message.contains("--max-unfinished-bytes or --tenant-share"), "{refusal}");
        assert!(rig.engine.unfinished_bytes() <= 768 << 10);
        rig.submit([task().tenant("quiet")]).unwrap();
        assert_eq!(rig.engine.check(), Ok(()));
    }
}

#[test]
fn the_number_of_tenants_is_bounded_and_a_refused_batch_leaves_nothing() {
    let mut rig = with_a_mebibyte();
    let refusal = rig.submit((0..1000).map(|n| task().tenant(format!("t{n}")))).unwrap_err();
    assert!(refusal.message.contains("past the limit of 1024 KiB"), "{refusal}");
    assert_eq!((rig.engine.tasks.len(), rig.engine.unfinished_bytes()), (0, 0));
}

#[test]
fn plain_tasks_and_inputs_count_for_nothing_and_what_ends_makes_room() {
    let mut rig = with_a_mebibyte();
    rig.submit((0..5000).map(|_| task())).unwrap();
    let used = rig.engine.unfinished_bytes();
    rig.submit([task().input(&"x".repeat(1_000_000)).unwrap()]).unwrap();
    assert_eq!(rig.engine.unfinished_bytes(), used);

    let job = || {
        Request::SubmitJob(plan(&format!("tasks: {{a: {{each: {:?}, priority: 1}}}}", [0; 1500])), None, None)
    };
    rig.ask(job()).unwrap();
    assert_eq!(rig.ask(job()).unwrap_err().code, code::OVERLOADED);
    rig.connect(offer(1));
    (0..1500).for_each(|_| _ = rig.finish_one());
    rig.ask(job()).unwrap();
}

#[test]
fn schedules_count_by_their_size() {
    let mut rig = with_a_mebibyte();
    let mut set = |name: &str| {
        let spec = ScheduleSpec::cron("@daily").task(task().input(&"x".repeat(200_000)).unwrap());
        let definition = Definition::new(spec, "default", name).unwrap();
        rig.ask(Request::SetSchedule(ScheduleKey::new("default", name), definition.into())).map(drop)
    };
    assert_eq!((set("a"), set("a")), (Ok(()), Ok(())));
    assert_eq!(set("b").unwrap_err().code, code::OVERLOADED);
    rig.ask(Request::RemoveSchedule(ScheduleKey::new("default", "a"))).unwrap();
    assert_eq!(rig.engine.unfinished_bytes(), 0);
}

#[test]
fn the_errors_of_a_running_jobs_tasks_hold_back_its_own_tenant_alone() {
    let mut rig = with_a_mebibyte();
    rig.ask(Request::SubmitJob(plan(&format!("tasks: {{a: {{each: {:?}}}}}", [0; 201])), None, None))
        .unwrap();
    let ending = Ending::Failed { error: Failure::new("no", "x".repeat(4000)), exit_code: None, retry: true };
    for token in rig.poll(offer(200)) {
        rig.ask(Request::Report(Report { token, ending: ending.clone(), usage: None })).unwrap();
    }
    assert_eq!(rig.submit([task()]).unwrap_err().code, code::OVERLOADED);
    let other = rig.submit([task().tenant("other").queue("other")]).unwrap();
    rig.ask(Request::Cancel(other[0])).unwrap();
    let last = rig.poll(offer(1))[0];
    rig.ask(Request::Report(Report { token: last, ending, usage: None })).unwrap();
    assert_eq!(rig.engine.unfinished_bytes(), 0);
}
