use super::*;

#[test]
fn a_result_that_is_acknowledged_promptly_never_touches_the_disk() {
    let mut story = Story::working(config());
    story.grant(terms(1));
    assert_eq!(story.end(1, DONE), "report 1 done");
    assert_eq!(story.wait(99), "");
    assert_eq!(story.ack(1), "forget 1");
    assert_eq!(story.wait(1000), "");
}

#[test]
fn a_result_that_waits_is_saved_until_it_is_acknowledged() {
    let mut story = Story::working(config());
    story.grant(terms(1));
    story.end(1, DONE);
    assert_eq!(story.wait(100), "save 1");
    assert_eq!(story.saved(1, false), "");
    assert_eq!(story.wait(1000), "save 1");
    story.saved(1, true);
    assert_eq!(story.ack(1), "erase 1");
}

#[test]
fn results_of_an_outage_are_saved_at_once_and_repeated_in_every_session() {
    let mut story = Story::working(config());
    story.grant(terms(1));
    story.grant(terms(2));
    story.end(1, DONE);
    assert_eq!(story.close(), "hang up, save 1");
    assert_eq!(story.end(2, DONE), "save 2");
    assert_eq!(story.outage(45_000), "");
    for _ in 0..2 {
        assert_eq!(story.reconnect(), "hello [] [1, 2]");
        assert_eq!(story.welcome(), "report 1 done, report 2 done");
        story.close();
    }
}

#[test]
fn a_report_waits_for_its_log() {
    let mut story = Story::working(config());
    story.grant(terms(1));
    assert_eq!(story.step(|holder, now, _| holder.handle_ended(now, token(1), DONE, true)), "");
    assert_eq!(story.wait(100), "save 1");
    assert_eq!(story.step(|holder, _, _| holder.handle_log_sent(token(1))), "report 1 done");
}

#[test]
fn the_next_incarnation_delivers_what_the_last_one_saved() {
    let mut story = Story::begin(config());
    story.holder.restore(Report { token: token(1), ending: DONE, usage: None }, false);
    story.holder.restore(Report { token: token(2), ending: DONE, usage: None }, true);
    assert_eq!(story.connect(), "hello [] [1, 2]");
    assert_eq!(story.welcome(), "report 1 done");
    assert_eq!(story.ack(1), "erase 1");
    assert_eq!(story.step(|holder, _, _| holder.handle_log_sent(token(2))), "report 2 done");
}
