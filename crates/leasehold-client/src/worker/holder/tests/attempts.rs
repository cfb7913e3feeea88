use super::*;

fn exclusive(task: u64) -> Terms {
    Terms { exclusive: true, ..terms(task) }
}

#[test]
fn a_timeout_is_enforced_with_no_server_in_reach() {
    let mut story = Story::working(config());
    assert_eq!(story.grant(Terms { timeout: Some(Duration::from_secs(3)), ..terms(1) }), "start 1");
    assert_eq!(story.outage(2999), "");
    assert_eq!(story.outage(1), "stop 1");
    story.end(1, STOPPED);
    story.reconnect();
    assert_eq!(story.welcome(), "report 1 TimedOut");
}

#[test]
fn a_stop_is_confirmed_once_the_attempt_has_ended() {
    let mut story = Story::working(config());
    story.grant(Terms { timeout: Some(Duration::from_secs(1)), ..terms(1) });
    assert_eq!(story.revoke(1), "stop 1");
    assert_eq!(story.revoke(1), "");
    assert_eq!(story.wait(1500), "");
    assert_eq!(story.end(1, STOPPED), "report 1 Released { started: true }");
}

#[test]
fn an_attempt_that_ends_by_itself_as_it_is_stopped_reports_its_own_ending() {
    let mut story = Story::working(config());
    story.grant(terms(1));
    story.revoke(1);
    assert_eq!(story.end(1, DONE), "report 1 done");
    assert_eq!(story.revoke(1), "");
    assert_eq!(story.revoke(2), "");
}

#[test]
fn an_audit_is_answered_with_all_that_is_held() {
    let mut story = Story::working(config());
    story.grant(terms(1));
    story.grant(terms(2));
    story.end(2, DONE);
    assert_eq!(story.grant(terms(2)), "");
    assert_eq!(story.hear(ToWorker::Audit), "inventory [1] [2]");
}

#[test]
fn a_fence_counts_from_the_sending_of_the_last_answered_heartbeat() {
    let mut story = Story::working(config());
    story.wait(1000);
    assert_eq!(story.grant(exclusive(1)), "start 1 fenced at 8s to 9s");
    assert_eq!(story.wait(2500), "heartbeat");
    assert_eq!(story.answer_heartbeat(), "1 fenced at 10s to 11s");
    assert_eq!(story.outage(6499), "");
    assert_eq!(story.outage(1), "stop 1");
    story.end(1, STOPPED);
    story.reconnect();
    assert_eq!(story.welcome(), "report 1 Fenced");
}

#[test]
fn a_short_outage_leaves_an_exclusive_attempt_running() {
    let mut story = Story::working(config());
    story.grant(exclusive(1));
    story.wait(1000);
    story.close();
    story.connect();
    story.wait(500);
    assert_eq!(story.welcome(), "1 fenced at 9s to 10s");
}

#[test]
fn a_fence_that_was_reached_during_a_freeze_is_not_moved_by_a_late_answer() {
    let mut story = Story::working(config());
    story.grant(exclusive(1));
    story.wait(2000);
    story.freeze(6500);
    assert_eq!(story.answer_heartbeat(), "stop 1, heartbeat");
    assert_eq!(story.answer_heartbeat(), "");
}

#[test]
fn the_fence_of_a_lease_that_has_passed_on_stays_where_it_is() {
    let mut story = Story::working(config());
    story.grant(exclusive(1));
    story.revoke(1);
    story.wait(2000);
    assert_eq!(story.answer_heartbeat(), "");
    assert_eq!(story.end(1, Ending::Fenced), "report 1 Released { started: true }");
}

#[test]
fn the_fence_of_a_cancelled_attempt_moves_until_its_lease_has_passed_on() {
    let mut story = Story::working(config());
    story.grant(exclusive(1));
    assert_eq!(story.hear(ToWorker::Stop(token(1), StopReason::Cancelled)), "stop 1");
    story.wait(2000);
    assert_eq!(story.answer_heartbeat(), "1 fenced at 10s to 11s");
    story.revoke(1);
    story.wait(2000);
    assert_eq!(story.answer_heartbeat(), "");
}

#[test]
fn an_exclusive_grant_that_is_read_too_late_is_never_started() {
    let mut story = Story::working(config());
    story.freeze(8000);
    assert_eq!(story.grant(exclusive(1)), "report 1 Released { started: false }, heartbeat");
}

/// The keeper may have stopped it well within its timeout, while the worker was frozen.
#[test]
fn an_attempt_that_was_fenced_is_not_reported_as_timed_out() {
    let mut story = Story::working(config());
    story.grant(Terms { timeout: Some(Duration::from_secs(3)), ..exclusive(1) });
    assert_eq!(story.outage(3000), "stop 1");
    story.end(1, Ending::Fenced);
    story.reconnect();
    assert_eq!(story.welcome(), "report 1 Fenced");
}
