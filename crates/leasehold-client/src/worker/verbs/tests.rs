//! The verbs against a scripted driver. Each future is polled by hand, so nothing depends on speed.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use leasehold_model::limits::{SAVED_NAMES, VALUE_BYTES, WAIT_TOPICS};
use leasehold_model::{Json, TaskId};
use leasehold_wire::{Answer, Note, Verb, Wait};
use tokio::runtime::Builder;

use super::*;

const HOUR: Duration = Duration::from_secs(3600);
const STOPPED: Ending = Ending::Released { started: true };

/// Runs a story with an attempt whose worker has a session.
fn story(situation: Situation, tell: impl FnOnce(&Verbs)) {
    story_with_timeout(situation, None, tell);
}

fn story_with_timeout(situation: Situation, timeout: Option<Duration>, tell: impl FnOnce(&Verbs)) {
    let runtime = Builder::new_multi_thread().worker_threads(1).enable_time().build().unwrap();
    let (_timers, folder) = (runtime.enter(), tempfile::tempdir().unwrap());
    let worker = Arc::new(Surroundings {
        events: Events::default(),
        depot: Depot::new(
            &crate::Client::new("127.0.0.1:1").unwrap(),
            leasehold_model::WorkerId::from_bytes([0; 16]),
            None,
            Default::default(),
        ),
        spill_in: folder.path().into(),
        hands_back_at_save: false,
        has_session: true.into(),
        backlog: 0.into(),
    });
    let token = Token { task: TaskId::new(1, 0), attempt: 1, secret: [0; 16] };
    let terms = Terms { token, ttl: Duration::from_secs(10), timeout, exclusive: false, is_ahead: false };
    tell(&Verbs::new(terms, "default", situation, true, CancellationToken::new(), worker.clone()));
    assert_eq!(Arc::into_inner(worker).unwrap().backlog.into_inner(), 0);
}

fn poll<F: Future>(future: &mut Pin<Box<F>>) -> Poll<F::Output> {
    future.as_mut().poll(&mut Context::from_waker(Waker::noop()))
}

#[track_caller]
fn at_once<F: Future>(future: F) -> F::Output {
    let Poll::Ready(output) = poll(&mut Box::pin(future)) else { panic!("it waits") };
    output
}

#[track_caller]
fn waiting<F: Future>(future: F) -> Pin<Box<F>> {
    let mut future = Box::pin(future);
    assert!(poll(&mut future).is_pending());
    future
}

fn text(bytes: usize) -> Json {
    Json::from_value(&"x".repeat(bytes - 2)).unwrap()
}

impl Verbs {
    #[track_caller]
    fn run(&self, name: &str) -> StepGuard {
        let Begun::Run(step) = at_once(self.begin_step(name)).unwrap() else { panic!("{name} is saved") };
        step
    }

    fn store_all(&self) {
        let last = self.state().last_note;
        self.handle_confirmed(last, last);
    }

    /// Begins a verb, and has its note stored.
    #[track_caller]
    fn stored<F: Future>(&self, future: F) -> Pin<Box<F>> {
        let future = waiting(future);
        self.store_all();
        future
    }

    fn sent(&self) -> Vec<Event> {
        let mut events = Vec::new();
        self.0.worker.events.take(usize::MAX, &mut events);
        events
    }

    /// Answers each open call with `Pending`.
    fn nothing_yet(&self) {
        for event in self.sent() {
            if let Event::Call(_, call, verb) = event {
                let children = if let Verb::Join { children, .. } = *verb { children } else { Vec::new() };
                self.handle_answer(call, Ok(Answer::Pending { until: None, children }));
            }
        }
    }

    /// Lets two seconds pass with nothing done, and says whether that suspends it.
    fn rest(&self) -> bool {
        let mut state = self.state();
        state.active_at = Some(Instant::now() - Duration::from_secs(2));
        self.suspend_if_due(&mut state);
        state.verdict.is_some()
    }
}

#[test]
fn a_name_serves_one_step_in_an_attempt_unless_that_failed() {
    story(Situation::default(), |verbs| {
        let refusal = |name| at_once(verbs.begin_step(name)).err().unwrap();
        let failing = verbs.run("a");
        assert!(refusal("a").message.contains(r#"has used "a" for a `step` already"#));
        drop(failing);
        at_once(verbs.stored(verbs.run("a").finish(text(5)))).unwrap();
        assert_eq!(refusal("a").code, code::CONFLICT);
        assert!(at_once(verbs.save("a", text(5))).unwrap_err().message.contains("was saved by `step`"));
        assert_eq!(at_once(verbs.load("a")), Ok(Some(text(5))));
        assert_eq!(refusal("").code, code::INVALID);
    });
}

#[test]
fn a_step_that_is_dropped_while_it_is_saved_does_not_run_again() {
    story(Situation::default(), |verbs| {
        drop(waiting(verbs.run("a").finish(text(5))));
        let again = at_once(verbs.stored(verbs.begin_step("a")));
        assert!(matches!(again, Ok(Begun::Saved(result)) if result == text(5)));
    });
}

#[test]
fn a_hedged_task_can_use_no_verb() {
    story(Situation { is_hedged: true, ..Situation::default() }, |verbs| {
        let refusals = [
            at_once(verbs.begin_step("a")).err(),
            at_once(verbs.save("a", text(2))).err(),
            at_once(verbs.load("a")).err(),
            at_once(verbs.sleep("a", HOUR)).err(),
            at_once(verbs.receive("a", &[], None)).err(),
            at_once(verbs.spawn("a", text(2), ".".as_ref())).err(),
            at_once(verbs.join(&[])).err(),
            at_once(verbs.emit(text(2))).err(),
            at_once(verbs.sync()).err(),
            verbs.progress(0.5, "").err(),
        ];
        assert!(refusals.into_iter().all(|refusal| refusal.unwrap().message.contains("`hedge_after`")));
        assert!(verbs.sent().is_empty());
    });
}

#[test]
fn past_a_limit_nothing_is_sent_and_no_step_runs() {
    story(Situation::default(), |verbs| {
        assert_eq!(at_once(verbs.save("a", text(VALUE_BYTES + 1))).unwrap_err().code, code::TOO_LARGE);
        let topics: Vec<_> = (0..=WAIT_TOPICS).map(|topic| topic.to_string()).collect();
        assert!(at_once(verbs.receive("a", &topics, None)).unwrap_err().message.contains("256"));
        verbs.memory().totals.names = SAVED_NAMES;
        assert!(
            at_once(verbs.begin_step("a")).err().unwrap().message.contains("limit of 200000 saved names")
        );
        assert!(verbs.sent().is_empty());
    });
}

#[test]
fn saves_go_on_without_a_server_until_the_backlog_is_full() {
    story(Situation::default(), |verbs| {
        let large = text(VALUE_BYTES);
        for note in 1..=64 {
            let save = waiting(verbs.save("checkpoint", large.clone()));
            verbs.handle_confirmed(note, 0);
            at_once(save).unwrap();
            assert!(matches!(&verbs.sent()[..], [Event::Note(_, note)] if matches!(**note, Note::Save(_))));
        }
        let (step, mut sync) = (waiting(verbs.begin_step("a")), waiting(verbs.sync()));
        verbs.handle_confirmed(64, 1);
        assert!(matches!(at_once(step), Ok(Begun::Run(_))) && poll(&mut sync).is_pending());
        verbs.store_all();
        at_once(sync).unwrap();
    });
}

#[test]
fn values_past_a_few_mebibytes_come_back_from_the_disk() {
    story(Situation::default(), |verbs| {
        let value = |number: usize| text(VALUE_BYTES - number);
        for number in 0..8 {
            at_once(verbs.stored(verbs.save(&number.to_string(), value(number)))).unwrap();
        }
        assert!(verbs.memory().held_bytes <= 4 * VALUE_BYTES);
        assert!((0..8).all(|number| at_once(verbs.load(&number.to_string())) == Ok(Some(value(number)))));
    });
}

#[test]
fn a_step_under_way_or_an_absent_server_keeps_a_wait_in_place() {
    story(Situation::default(), |verbs| {
        let step = verbs.run("a");
        let _sleep = waiting(verbs.stored(verbs.sleep("b", HOUR)));
        assert!(!verbs.rest());
        let saving = waiting(step.finish(text(2)));
        verbs.handle_confirmed(2, 1);
        at_once(saving).unwrap();
        assert!(!verbs.rest());
        verbs.store_all();
        assert!(verbs.rest());
        let Ending::Suspended(wait) = verbs.conclude(STOPPED) else { panic!("it is not suspended") };
        assert!((HOUR / 2..HOUR * 2).contains(&wait.until.unwrap().since(verbs.now())));
    });
}

#[test]
fn a_suspension_waits_for_open_calls_and_names_all_that_is_awaited() {
    story(Situation::default(), |verbs| {
        let (children, topics) = ([2, 3, 4].map(|seq| TaskId::new(seq, 0)), ["y".into(), "x".into()]);
        let mut joins = [waiting(verbs.join(&children[..2])), waiting(verbs.join(&children[2..]))];
        let mut receive = waiting(verbs.receive("a", &topics, None));
        assert!(!verbs.rest());
        verbs.nothing_yet();
        assert!(poll(&mut receive).is_pending() && joins.iter_mut().all(|join| poll(join).is_pending()));
        assert_eq!(verbs.stop_cause(), Some(StopCause::Suspended));
        let wait =
            Wait { until: None, topics: vec!["x".into(), "y".into()], children: children.into(), spare: 2 };
        assert_eq!(verbs.conclude(STOPPED), Ending::Suspended(Box::new(wait)));
    });
}

#[test]
fn a_wait_near_the_timeout_is_suspended_before_it_and_names_its_topic() {
    story_with_timeout(Situation::default(), Some(Duration::from_millis(100)), |verbs| {
        let mut receive = waiting(verbs.receive("go", &[], None));
        verbs.nothing_yet();
        assert!(poll(&mut receive).is_pending());
        let wait = Wait { topics: vec!["go".into()], ..Wait::default() };
        assert_eq!(verbs.stop_cause(), Some(StopCause::Suspended));
        assert_eq!(verbs.conclude(STOPPED), Ending::Suspended(Box::new(wait)));
    });
}

#[test]
fn a_hand_back_lets_the_steps_under_way_end_and_begins_no_other() {
    story(Situation::default(), |verbs| {
        let (first, second) = (verbs.run("a"), verbs.run("b"));
        verbs.leave_at_save();
        at_once(verbs.stored(first.finish(text(2)))).unwrap();
        let mut next = waiting(verbs.begin_step("c"));
        assert!(matches!(at_once(verbs.begin_inner_step("b/1")), Ok(Begun::Run(_))));
        let last = verbs.stored(second.finish(text(2)));
        assert_eq!(verbs.stop_cause(), None);
        let _last = waiting(last);
        assert!(verbs.stop_cause() == Some(StopCause::HandedBack) && poll(&mut next).is_pending());
        assert_eq!(verbs.conclude(STOPPED), STOPPED);
        assert!(at_once(next).is_err());
    });
}

#[test]
fn a_task_that_a_hand_back_would_fail_runs_on() {
    story(Situation { is_at_most_once: true, ..Situation::default() }, |verbs| {
        verbs.leave_at_save();
        at_once(verbs.stored(verbs.run("a").finish(text(2)))).unwrap();
        assert_eq!(verbs.stop_cause(), None);
    });
}

#[test]
fn an_attempt_that_is_told_to_stop_saves_the_step_that_it_is_in_and_begins_no_other() {
    story(Situation::default(), |verbs| {
        let step = verbs.run("a");
        verbs.stop();
        at_once(verbs.stored(step.finish(text(2)))).unwrap();
        assert_eq!(at_once(verbs.begin_step("b")).err().unwrap().code, code::LEASE_LOST);
    });
}
