//! Jobs whose values are large, and a race that a story cannot stage.

use std::sync::Arc;

use leasehold_model::{Failure, Json};
use leasehold_wire::{Abilities, Ending, Offer, Report};

use super::{Rig, offer, plan, success, task};
use crate::{Caller, Request, Settings};

/// A task runs after its need has failed, and is cancelled. Both are retried before it has stopped.
#[test]
fn a_retried_task_waits_for_its_retried_need_though_its_last_attempt_was_still_stopping() {
    let mut rig = Rig::new(Settings::default());
    rig.ask(Request::SubmitJob(plan("tasks: {build: {}, report: {needs: build, when: always}}"), None, None))
        .unwrap();
    let build = rig.poll(offer(2))[0];
    let ending = Ending::Failed { error: Failure::new("no", "no"), exit_code: None, retry: true };
    rig.ask(Request::Report(Report { token: build, ending, usage: None })).unwrap();
    let report = rig.poll(offer(2))[0];
    for request in [Request::Cancel(report.task), Request::Retry(report.task), Request::Retry(build.task)] {
        rig.ask(request).unwrap();
    }
    rig.ask(Request::Report(Report {
        token: report,
        ending: Ending::Released { started: true },
        usage: None,
    }))
    .unwrap();
    let started: Vec<_> = rig.poll(offer(2)).iter().map(|token| token.task).collect();
    assert_eq!(started, [build.task]);
}

#[test]
fn a_plan_is_let_go_with_the_batch_that_stores_it() {
    let steps: String = (0..100).map(|n| format!("t{n}: {{}}, ")).collect();
    let plan = plan(&format!("env: {{BIG: {}}}\ntasks: {{{steps}}}\ncleanup: {{}}", "x".repeat(1_000_000)));
    let mut rig = Rig::new(Settings::default());
    rig.ask(Request::SubmitJob(plan.clone(), None, None)).unwrap();
    assert_eq!((rig.last_batch.tasks.len(), rig.last_batch.jobs[0].plans.len()), (100, 1));
    rig.rest();
    assert_eq!(Arc::strong_count(&plan), 1);
    assert!(rig.engine.unfinished_bytes() < 100_000);
}

#[test]
fn a_poll_gets_fewer_leases_if_the_tasks_or_their_needs_are_large() {
    let megabyte = "x".repeat(1_000_000);
    let mut rig = Rig::new(Settings::default());
    rig.submit((0..30).map(|_| task().input(&megabyte).unwrap())).unwrap();
    assert_eq!([rig.poll(offer(200)).len(), rig.poll(offer(200)).len()], [17, 13]);

    let job = format!("tasks: {{make: {{each: {:?}}}, use: {{needs: make, each: {:?}}}}}", [0; 10], [0; 200]);
    rig.ask(Request::SubmitJob(plan(&job), None, None)).unwrap();
    for token in rig.poll(offer(200)) {
        rig.ask(Request::Report(success(token, Json::from_value(&megabyte).ok()))).unwrap();
    }
    assert_eq!(rig.poll(offer(200)).len(), 2);
}

#[test]
fn a_small_submit_goes_into_a_batch_that_has_no_room_for_another_large_one() {
    let mut rig = Rig::new(Settings::default());
    let large = Arc::new(task().input(&"x".repeat(1_000_000)).unwrap());
    for (caller, specs) in (0..).zip([vec![large.clone(); 20], vec![large; 20], vec![task().into()]]) {
        rig.engine.request(Caller(caller), Request::Submit(specs, None, None));
    }
    rig.rest();
    assert_eq!(rig.last_batch.tasks.len(), 21);
}

#[test]
fn keyed_submits_that_meet_a_heavy_batch_go_before_the_next() {
    let mut rig = Rig::new(Settings::default());
    let one = Arc::new(task().input(&"x".repeat(1_000_000)).unwrap());
    let large = vec![one; 20];
    let keyed = |key: &str| vec![Arc::new(task().key(key))];
    for specs in [large.clone(), large, keyed("before its commit")] {
        rig.engine.request(Caller(0), Request::Submit(specs, None, None));
    }
    rig.rest();
    let mut batches = vec![rig.last_batch.tasks.len()];
    rig.engine.request(Caller(0), Request::Submit(keyed("during its commit"), None, None));
    for _ in 0..3 {
        rig.engine.found(Default::default());
        rig.rest();
        batches.push(rig.last_batch.tasks.len());
    }
    assert_eq!(batches, [20, 1, 1, 20]);
}

#[test]
fn a_task_goes_only_to_a_worker_that_has_the_abilities_that_it_needs() {
    let mut rig = Rig::new(Settings::default());
    let job = "tasks: {a: {run: '#!/bin/bash'}, b: {run: x, shell: bash}, c: {stop_grace: 1m}, \
        d: {run: '#!/bin/sh'}, e: {run: [x], shell: bash}, f: {shell: bash}}";
    rig.ask(Request::SubmitJob(plan(job), None, None)).unwrap();
    let old = Offer { commands: true, ..offer(9) };
    let new = Offer { abilities: Abilities::of_workers(), ..old.clone() };
    let mut seqs = |offer| {
        rig.poll(offer).iter().map(|token| token.task.seq()).collect::<std::collections::BTreeSet<_>>()
    };
    assert_eq!([seqs(old), seqs(new)], [[4, 5, 6].into(), [1, 2, 3].into()]);
}

#[test]
fn heavy_batches_of_small_submits_keep_no_large_one_out() {
    let mut rig = Rig::new(Settings::default());
    let small = Arc::new(task().input(&"x".repeat(100_000)).unwrap());
    let mut batches = Vec::new();
    for round in 0..3 {
        for _ in 0..200 {
            rig.engine.request(Caller(0), Request::Submit(vec![small.clone()], None, None));
        }
        if round == 0 {
            rig.engine.request(Caller(1), Request::Submit(vec![small.clone(); 7], None, None));
        }
        rig.rest();
        rig.engine.found(Default::default());
        rig.rest();
        batches.push(rig.last_batch.tasks.len());
    }
    assert_eq!(batches, [0, 0, 7]);
}
