use leasehold_model::{Json, TaskProgress, code};
use leasehold_wire::{BYTES_PER_WRITE, Call, NOTES_PER_WRITE, Verb, Wait};

use super::*;

pub(super) fn tell_call(Call { number, verb, .. }: Call) -> String {
    match verb {
        Verb::Write { first: Some(first), notes } => format!("#{number} write {}", span(first, &notes)),
        Verb::Receive { name, .. } => format!("#{number} receive {name}"),
        Verb::Spawn { name, .. } => format!("#{number} spawn {name}"),
        other => format!("#{number} {other:?}"),
    }
}

pub(super) fn tell_context(action: ContextAction) -> String {
    match action {
        ContextAction::Journal { first, notes } => format!("journal {}", span(first, &notes)),
        ContextAction::Trim(u64::MAX) => "trim all".into(),
        ContextAction::Trim(last) => format!("trim {last}"),
        ContextAction::Confirm { confirmed, stored } if confirmed == stored => format!("stored {stored}"),
        ContextAction::Confirm { confirmed, .. } => format!("confirmed {confirmed}"),
        ContextAction::Refuse(refusal) => format!("refused as {}", refusal.code),
        ContextAction::SendFiles(call, _) => format!("send files for #{call}"),
        ContextAction::Answer(call, Ok(_)) => format!("answer {call}"),
        ContextAction::Answer(call, Err(refusal)) => format!("answer {call} with {}", refusal.code),
    }
}

fn span(first: u64, notes: &[Note]) -> String {
    format!("{first}-{}", first + notes.len() as u64 - 1)
}

fn note(bytes: usize) -> Note {
    Note::Emit(Json::from_value(&"x".repeat(bytes)).unwrap())
}

fn receive(name: &str) -> Verb {
    Verb::Receive { name: name.into(), topics: vec![name.into()], timeout: None, wait_ms: 0 }
}

fn spawn(name: u64) -> Verb {
    Verb::Spawn { name: name.to_string(), task: Json::default() }
}

fn awaiting(topic: &str) -> Ending {
    Ending::Suspended(Box::new(Wait { topics: vec![topic.into()], ..Wait::default() }))
}

impl Story {
    /// A worker that runs task 1 for a server with the ability `context`.
    fn with_attempt(config: HolderConfig) -> Self {
        let mut story = Self::begin(config);
        story.connect();
        story.welcome_able();
        story.grant(terms(1));
        story
    }

    fn welcome_able(&mut self) -> String {
        let abilities = [Abilities::CONTEXT].into_iter().collect();
        self.hear(ToWorker::Welcome { ttl: TTL, grace: GRACE, abilities })
    }

    fn next_session(&mut self) -> String {
        self.close();
        self.reconnect();
        self.welcome_able()
    }

    fn note(&mut self) -> String {
        self.step(|holder, now, _| holder.handle_note(now, token(1), note(1)))
    }

    fn journaled(&mut self, succeeded: bool) -> String {
        self.step(|holder, now, _| holder.handle_journaled(now, token(1), succeeded))
    }

    fn call(&mut self, call: u64, verb: Verb) -> String {
        self.step(|holder, _, _| holder.handle_call(token(1), call, verb))
    }

    fn answer(&mut self, number: u64) -> String {
        self.hear(ToWorker::Answer(number, Ok(Box::new(Answer::Written))))
    }

    fn deny(&mut self, number: u64, code: &str) -> String {
        self.hear(ToWorker::Answer(number, Err(Refusal::new(code, "no"))))
    }
}

#[test]
fn notes_go_one_write_at_a_time_and_a_prompt_server_spares_the_disk() {
    let mut story = Story::with_attempt(config());
    assert_eq!(story.note(), "#1 write 1-1");
    assert_eq!(story.note() + &story.note() + &story.wait(50), "");
    assert_eq!(story.answer(1), "stored 1, #2 write 2-3");
    assert_eq!(story.answer(2), "stored 3");
    assert_eq!(story.answer(2) + &story.wait(1000), "");
}

#[test]
fn only_the_first_note_waits_for_a_silent_server() {
    let mut story = Story::with_attempt(config());
    story.note();
    assert_eq!(story.wait(100), "journal 1-1");
    assert_eq!(story.journaled(true), "confirmed 1");
    assert_eq!(story.note(), "journal 2-2");
    assert_eq!(story.journaled(true), "confirmed 2");
    assert_eq!(story.answer(1), "confirmed 2, trim 1, #2 write 2-2");
    assert_eq!(story.answer(2), "stored 2, trim 2");
    assert_eq!(story.note(), "#3 write 3-3");
}

#[test]
fn a_note_that_the_disk_refuses_is_not_confirmed() {
    let mut story = Story::with_attempt(config());
    story.close();
    assert!(story.note().starts_with("journal 1-1"));
    assert_eq!(story.journaled(false) + &story.note(), "");
    assert_eq!(story.outage(1000), "journal 1-2");
    assert_eq!(story.journaled(true), "confirmed 2");
}

#[test]
fn a_worker_without_a_folder_gives_the_server_longer_and_then_goes_on() {
    let mut story = Story::with_attempt(HolderConfig { saves: false, ..config() });
    story.note();
    assert_eq!(story.wait(749), "");
    assert_eq!(story.wait(1), "confirmed 1");
    story.close();
    assert_eq!(story.note(), "confirmed 2");
}

#[test]
fn an_ending_is_neither_saved_nor_reported_ahead_of_its_notes() {
    let mut story = Story::with_attempt(config());
    story.note();
    assert_eq!(story.close(), "hang up, journal 1-1");
    assert_eq!(story.note() + &story.end(1, DONE), "");
    assert_eq!(story.journaled(true), "confirmed 1, journal 2-2");
    assert_eq!(story.journaled(true), "confirmed 2, save 1");
    for _ in 0..2 {
        assert_eq!(story.next_session(), "#1 write 1-1");
    }
    assert_eq!(story.answer(1), "confirmed 2, trim 1, #2 write 2-2");
    assert_eq!(story.answer(2), "stored 2, trim 2, report 1 done");
    assert_eq!(story.ack(1), "erase 1");
    assert!(story.holder.contexts.is_empty() && story.holder.calls.is_empty());
}

#[test]
fn a_worker_that_is_stopped_in_an_outage_leaves_only_when_its_notes_are_on_disk() {
    let mut story = Story::with_attempt(config());
    story.close();
    story.note();
    story.hand_back();
    assert_eq!(story.end(1, STOPPED) + &story.outage(3000), "");
    assert_eq!(story.journaled(true), "confirmed 1, save 1");
    assert!(story.saved(1, true).ends_with("exit"));
}

#[test]
fn the_next_incarnation_holds_a_lease_until_it_has_delivered_the_notes() {
    let mut story = Story::begin(config());
    story.holder.restore(Report { token: token(2), ending: DONE, usage: None }, false);
    story.holder.restore_notes(token(1), 5, vec![note(1), note(1)]);
    story.holder.restore_notes(token(2), 1, vec![note(1)]);
    assert_eq!(story.connect(), "hello [] [1, 2]");
    assert_eq!(story.welcome_able(), "#1 write 5-6, #2 write 1-1");
    assert_eq!(story.answer(2), "stored 1, trim 1, report 2 done");
    assert!(story.answer(1).starts_with("stored 6, trim 6, report 1 Lost"));
}

#[test]
fn a_write_is_bounded_in_notes_and_in_bytes() {
    let mut story = Story::begin(config());
    let mut notes = vec![note(1); NOTES_PER_WRITE + 1];
    notes.extend([note(4 * BYTES_PER_WRITE), note(1)]);
    story.holder.restore_notes(token(1), 1, notes);
    story.connect();
    assert_eq!(story.welcome_able(), "#1 write 1-1000");
    for (number, next) in [(1, "1001-1001"), (2, "1002-1002"), (3, "1003-1003")] {
        assert!(story.answer(number).ends_with(next));
    }
}

#[test]
fn a_call_follows_the_notes_before_it_and_is_repeated_until_it_is_answered() {
    let mut story = Story::with_attempt(config());
    story.note();
    assert_eq!(story.call(7, spawn(1)), "");
    assert_eq!(story.answer(1), "stored 1, #2 spawn 1");
    assert_eq!(story.deny(2, code::OVERLOADED), "");
    assert_eq!(story.wait(50), "#2 spawn 1");
    assert_eq!(story.next_session(), "#2 spawn 1");
    assert_eq!(story.answer(2), "answer 7");
    assert_eq!(story.next_session(), "");
}

#[test]
fn a_thousand_spawns_go_a_few_at_a_time_and_in_order() {
    let mut story = Story::with_attempt(config());
    let sent = (1..=1000).filter(|&call| !story.call(call, spawn(call)).is_empty()).count();
    assert_eq!(sent, 16);
    story.step(|holder, _, _| holder.withdraw_call(token(1), 17));
    assert_eq!(story.answer(3), "answer 3, #18 spawn 18");
}

#[test]
fn a_lost_lease_stops_the_attempt_and_frees_its_notes() {
    let mut story = Story::with_attempt(config());
    story.note();
    story.call(7, receive("a"));
    story.wait(100);
    story.journaled(true);
    assert_eq!(
        story.deny(1, code::LEASE_LOST),
        "stop 1, trim all, refused as lease_lost, answer 7 with lease_lost"
    );
    assert_eq!(story.note(), "");
    assert_eq!(story.end(1, awaiting("a")), format!("report 1 {STOPPED:?}"));
}

#[test]
fn a_suspension_that_may_have_crossed_with_a_message_waits_for_nothing() {
    let suspend_after = |events: fn(&mut Story) -> String| {
        let mut story = Story::with_attempt(config());
        story.call(7, receive("a"));
        events(&mut story);
        story.end(1, awaiting("a"))
    };
    let at_once = format!("report 1 {:?}", Ending::Suspended(Box::default()));
    assert_eq!(suspend_after(|story| story.answer(1)), format!("report 1 {:?}", awaiting("a")));
    assert_eq!(suspend_after(|_| String::new()), at_once);
    assert_eq!(suspend_after(|story| story.next_session() + &story.answer(1)), at_once);
}

#[test]
fn a_server_without_the_ability_is_sent_nothing_that_it_cannot_read() {
    let mut story = Story::with_attempt(HolderConfig { saves: false, ..config() });
    story.call(7, receive("a"));
    story.note();
    story.close();
    story.reconnect();
    assert_eq!(story.welcome(), "answer 7 with unsupported, refused as unsupported");
    assert_eq!(story.call(8, spawn(1)), "answer 8 with unsupported");
    let told = story.end(1, Ending::Postponed { after: TTL, message: "busy".into() });
    assert!(told.starts_with("report 1 Failed") && told.contains("tried again later: busy"), "{told}");
}

#[test]
fn only_the_latest_progress_is_sent_and_each_new_server_hears_it() {
    let mut story = Story::with_attempt(config());
    let mut say = |fraction| {
        let progress = TaskProgress::new(fraction, "").unwrap();
        story.step(|holder, now, _| holder.handle_progress(now, token(1), progress))
    };
    assert_eq!([say(0.1), say(0.2), say(0.3)], ["progress 0.1", "", ""]);
    assert_eq!(story.wait(1000).trim_end_matches(", "), "progress 0.3");
    assert_eq!(story.next_session(), "progress 0.3");
}
