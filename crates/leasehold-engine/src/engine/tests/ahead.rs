//! Granting ahead. The clock stands still unless a test moves it, so every command is short.

use std::time::Duration;

use leasehold_model::{Outcome, TaskId, TaskSpec, TaskState, Timestamp, Token, WorkerId};
use leasehold_wire::{Abilities, Ending, FromWorker, Offer, Report};

use super::{Rig, offer};
use crate::{Request, SessionId, Settings};

fn command() -> TaskSpec {
    TaskSpec::shell("true")
}

fn one_slot() -> Offer {
    Offer { commands: true, exclusive: true, abilities: Abilities::of_workers(), ..offer(1) }
}

/// A worker with one slot has finished eight commands, and the tasks that follow them are these.
fn after_a_streak(offer: Offer, rest: impl IntoIterator<Item = TaskSpec>) -> (Rig, SessionId, Vec<TaskId>) {
    let mut rig = Rig::new(Settings::default());
    let ids = rig.submit(std::iter::repeat_n(command(), 8).chain(rest)).unwrap();
    let session = rig.connect(offer);
    rig.say(session, FromWorker::Readiness(None));
    for _ in 0..8 {
        assert_eq!(rig.granted.len(), 1);
        rig.finish_one();
    }
    assert_eq!(rig.engine.check(), Ok(()));
    (rig, session, ids[8..].into())
}

fn give_back(rig: &mut Rig, session: SessionId, token: Token) {
    rig.granted.retain(|(_, other)| *other != token);
    rig.say(
        session,
        FromWorker::Report(Report { token, ending: Ending::Released { started: false }, usage: None }),
    );
    assert_eq!(rig.engine.check(), Ok(()));
}

#[test]
fn a_worker_gets_as_many_ahead_as_it_has_just_finished_and_none_after_a_long_command() {
    let (mut rig, _, ids) = after_a_streak(one_slot(), vec![command(); 30]);
    assert_eq!(Vec::from_iter(rig.granted.iter().map(|(_, token)| token.task)), ids[..9]);
    assert_eq!(rig.engine.workers()[0].running, 1);
    let second = Duration::from_secs(1);
    rig.engine.set_time(second, Timestamp::default() + second);
    rig.finish_one();
    assert_eq!(rig.granted.len(), 8);
}

#[test]
fn a_worker_of_the_first_release_gets_none() {
    let (rig, ..) =
        after_a_streak(Offer { abilities: Abilities::default(), ..one_slot() }, vec![command(); 30]);
    assert_eq!(rig.granted.len(), 1);
}

#[test]
fn no_task_goes_ahead_for_which_that_is_unsafe_and_none_passes_it() {
    let unsafe_ones = [
        command().limit("db"),
        command().exclusive(true),
        command().lost_retries(0),
        command().serial("a"),
        command().input(&"x".repeat(20_000)).unwrap(),
        command().hedge_after(Duration::from_secs(1)),
        super::task(),
    ];
    for task in unsafe_ones {
        let (mut rig, _, ids) = after_a_streak(one_slot(), [command(), command(), task, command()]);
        assert_eq!(rig.granted.len(), 2);
        assert_eq!([(); 3].map(|()| rig.finish_one()), ids[..3]);
    }
}

#[test]
fn a_free_worker_has_a_lease_recalled_and_runs_it_as_the_first_attempt() {
    let (mut rig, busy, ids) = after_a_streak(one_slot(), vec![command(); 4]);
    let free = rig.connect(one_slot());
    rig.say(free, FromWorker::Readiness(None));
    let [token] = rig.recalled[..] else { panic!("{:?}", rig.recalled) };
    give_back(&mut rig, busy, token);
    let &(session, again) = rig.granted.last().unwrap();
    assert_eq!((session, again.task, again.attempt), (free, ids[3], 1));
    assert_ne!(again.secret, token.secret);
    // The repeat of a report must not touch the attempt that has its number now.
    give_back(&mut rig, busy, token);
    assert!(rig.engine.open_attempt(again).is_some());
}

#[test]
fn a_task_of_a_higher_priority_has_the_waiting_leases_recalled_and_takes_the_next_slot() {
    let (mut rig, session, _) = after_a_streak(one_slot(), vec![command(); 4]);
    let urgent = rig.submit([command().priority(1)]).unwrap()[0];
    let recalled = std::mem::take(&mut rig.recalled);
    assert_eq!(recalled.len(), 3);
    recalled.into_iter().for_each(|token| give_back(&mut rig, session, token));
    rig.finish_one();
    assert_eq!(rig.finish_one(), urgent);
}

#[test]
fn a_pause_recalls_all_and_a_cancelled_task_is_left_with_no_attempt() {
    let (mut rig, session, ids) = after_a_streak(one_slot(), vec![command(); 3]);
    rig.ask(Request::Pause("default".into(), true)).unwrap();
    rig.ask(Request::Cancel(ids[2])).unwrap();
    for (token, state) in
        std::mem::take(&mut rig.recalled).into_iter().zip([TaskState::Ready, TaskState::Cancelled])
    {
        give_back(&mut rig, session, token);
        let progress = &rig.last_batch.tasks[0].progress;
        assert_eq!((progress.state, progress.last_number()), (state, 0));
    }
    assert_eq!(rig.granted.len(), 1);
}

#[test]
fn a_death_costs_only_the_attempts_that_are_known_to_have_started() {
    let (mut rig, session, _) = after_a_streak(one_slot(), vec![command(); 3]);
    rig.say(session, FromWorker::Started(rig.granted[1].1));
    rig.ask(Request::Death(WorkerId::from_bytes(1_u128.to_le_bytes()), 1)).unwrap();
    let ends = rig
        .last_batch
        .tasks
        .iter()
        .map(|write| (write.progress.attempts[0].outcome(), write.progress.losses));
    assert_eq!(Vec::from_iter(ends), [1, 1, 0].map(|losses| (Some(Outcome::Lost), losses)));
    // It may have run all the same, and its result is then worth more than another attempt.
    let report = super::success(rig.granted[2].1, None);
    rig.ask(Request::Report(report)).unwrap();
    assert_eq!(rig.last_batch.tasks[0].progress.state, TaskState::Succeeded);
}
