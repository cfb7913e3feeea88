use super::*;

#[test]
fn a_draining_worker_finishes_what_it_has_and_turns_down_the_rest() {
    let mut story = Story::working(config());
    story.grant(terms(1));
    assert_eq!(story.drain(), "drain");
    assert_eq!(story.grant(terms(2)), "report 2 Released { started: false }");
    story.ack(2);
    story.end(1, DONE);
    assert_eq!(story.ack(1), "forget 1, goodbye");
    assert_eq!(story.grant(terms(3)), "");
    assert_eq!(story.close(), "hang up, exit");
}

#[test]
fn at_the_drain_timeout_the_rest_is_handed_back() {
    let mut story = Story::working(HolderConfig { drain_timeout: Some(Duration::from_secs(1)), ..config() });
    story.grant(terms(1));
    story.drain();
    assert_eq!(story.wait(1000), "stop 1");
    assert_eq!(story.end(1, STOPPED), "report 1 Released { started: true }");
    assert_eq!(story.ack(1), "forget 1, goodbye");
    assert_eq!(story.wait(1000), "hang up, exit");
}

#[test]
fn every_server_learns_of_a_drain_whenever_it_began() {
    let mut story = Story::working(config());
    story.grant(terms(1));
    story.close();
    assert_eq!(story.reconnect(), "hello [1] []");
    assert_eq!(story.drain(), "");
    assert_eq!(story.welcome(), "drain");
    story.close();
    assert_eq!(story.reconnect(), "hello [1] [] draining");
    assert_eq!(story.welcome(), "");
}

#[test]
fn with_no_server_a_drained_worker_waits_to_deliver_its_results() {
    let mut story = Story::working(config());
    story.grant(terms(1));
    story.drain();
    story.close();
    assert_eq!(story.end(1, DONE), "save 1");
    story.saved(1, true);
    assert_eq!(story.outage(60_000), "");
    assert_eq!(story.reconnect(), "hello [] [1] draining");
    assert!(story.welcome().starts_with("report 1 done"));
    assert_eq!(story.ack(1), "erase 1, goodbye");
}

#[test]
fn at_the_drain_timeout_results_are_left_in_the_folder() {
    let mut story = Story::working(HolderConfig { drain_timeout: Some(Duration::from_secs(8)), ..config() });
    story.grant(terms(1));
    story.drain();
    story.outage(1000);
    assert_eq!(story.end(1, DONE), "save 1");
    assert_eq!(story.saved(1, false), "");
    assert_eq!(story.outage(1000), "save 1");
    story.saved(1, true);
    assert_eq!(story.outage(5999), "");
    assert_eq!(story.outage(1), "exit");
    assert_eq!((story.holder.results_saved(), story.holder.results_at_risk()), (1, 0));
}

#[test]
fn with_no_server_and_no_folder_a_drained_worker_stays_until_it_is_stopped() {
    let mut story = Story::working(HolderConfig { saves: false, ..config() });
    story.grant(terms(1));
    story.drain();
    story.close();
    assert_eq!(story.end(1, DONE), "");
    assert_eq!(story.outage(60_000), "");
    assert!(story.hand_back().ends_with("exit"));
    assert_eq!(story.holder.results_at_risk(), 1);
}

#[test]
fn an_idle_worker_tries_each_server_once_before_it_leaves_unheard() {
    let mut story = Story::begin(HolderConfig { servers: 2, ..config() });
    assert_eq!(story.drain(), "");
    assert_eq!(story.close(), "hang up, dial 1");
    assert_eq!(story.close(), "hang up, exit");
}
