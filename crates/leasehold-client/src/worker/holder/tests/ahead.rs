use super::*;

const UNSTARTED: &str = "Released { started: false }";

/// A worker whose one slot runs task 1, and on which these wait.
fn behind_one(waiting: std::ops::Range<u64>) -> Story {
    let mut story =
        Story::working(HolderConfig { offer: Offer { slots: 1, ..Offer::default() }, ..config() });
    assert_eq!(story.grant(terms(1)), "start 1");
    for task in waiting {
        assert_eq!(story.grant(Terms { is_ahead: true, ..terms(task) }), "");
    }
    story
}

#[test]
fn a_lease_starts_in_its_turn_when_a_slot_frees_and_its_timeout_counts_from_then() {
    let mut story = behind_one(2..3);
    story.grant(Terms { is_ahead: true, timeout: Some(Duration::from_millis(50)), ..terms(3) });
    assert_eq!(story.hear(ToWorker::Audit), "inventory [1, 2, 3] []");
    assert_eq!(story.end(1, DONE), "report 1 done, started 2, start 2");
    assert_eq!(story.wait(60), "");
    assert_eq!(story.end(2, DONE), "report 2 done, started 3, start 3");
    [1, 2].into_iter().for_each(|task| drop(story.ack(task)));
    assert_eq!(story.wait(49), "");
    assert_eq!(story.wait(1), "stop 3");
}

#[test]
fn it_is_given_back_behind_a_long_attempt_and_after_a_freeze() {
    let mut story = behind_one(2..3);
    assert_eq!(story.wait(99), "");
    assert_eq!(story.wait(1), format!("report 2 {UNSTARTED}"));

    let mut story = behind_one(2..3);
    story.freeze(500);
    assert_eq!(story.end(1, DONE), format!("report 1 done, report 2 {UNSTARTED}"));
}

#[test]
fn a_recall_a_stop_and_a_drain_give_back_only_what_has_not_started() {
    let mut story = behind_one(2..6);
    story.end(1, DONE);
    assert_eq!(story.hear(ToWorker::Recall(token(2))), "");
    assert_eq!(story.hear(ToWorker::Recall(token(4))), format!("report 4 {UNSTARTED}"));
    assert_eq!(story.revoke(3), format!("report 3 {UNSTARTED}"));
    assert_eq!(story.drain(), format!("drain, report 5 {UNSTARTED}"));
}

#[test]
fn nothing_starts_without_a_session_and_the_next_hello_lists_only_what_has() {
    let mut story = behind_one(2..4);
    story.end(1, DONE);
    story.close();
    assert_eq!(story.end(2, DONE), "save 2");
    assert_eq!(story.reconnect(), "hello [] [1, 2]");
}

#[test]
fn only_the_reports_of_short_attempts_are_gathered() {
    let mut story = behind_one(2..20);
    assert_eq!(story.end(1, DONE), "report 1 done, started 2, start 2");
    assert_eq!(story.end(2, DONE), "start 3");
    assert_eq!(story.end(3, DONE), "start 4");
    assert_eq!(story.wait(8), "report 2 done, started 3, report 3 done, started 4");
    assert_eq!(story.end(4, DONE), "start 5");
    assert!(story.hear(ToWorker::Audit).starts_with("report 4 done, started 5, inventory"));
}
