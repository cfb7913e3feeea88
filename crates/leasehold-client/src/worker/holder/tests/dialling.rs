use leasehold_model::code;

use super::*;

#[test]
fn a_broken_connection_is_redialled_at_once_with_the_same_leases() {
    let mut story = Story::working(HolderConfig { servers: 2, ..config() });
    story.grant(terms(1));
    assert_eq!(story.wait(2000), "heartbeat");
    story.answer_heartbeat();
    assert_eq!(story.close(), "hang up, dial 0");
    assert_eq!(story.connect(), "hello [1] []");
    assert_eq!(story.welcome(), "");
}

#[test]
fn dials_go_on_for_ever_at_uneven_times_at_most_a_second_apart() {
    let mut story = Story::begin(config());
    let mut gaps = BTreeSet::new();
    for _ in 0..1000 {
        assert_eq!(story.close(), "hang up");
        let gap = story.holder.next_deadline().unwrap() - story.now;
        story.now += gap;
        assert_eq!(story.wait(0), "dial 0");
        gaps.insert(gap);
    }
    assert!(gaps.len() > 900 && gaps.last() <= Some(&Duration::from_secs(1)));
}

#[test]
fn servers_that_refuse_or_hang_do_not_use_up_the_disconnect_grace() {
    let mut story = Story::working(HolderConfig { servers: 4, ..config() });
    story.wait(100);
    assert_eq!(story.close(), "hang up, dial 0");
    assert_eq!(story.close(), "hang up, dial 1");
    assert_eq!(story.wait(700), "hang up, dial 2");
    story.connect();
    assert_eq!(story.wait(700), "hang up, dial 3");
}

#[test]
fn a_server_that_is_merely_slow_is_waited_for_in_the_end() {
    let mut story = Story::working(config());
    story.wait(100);
    story.close();
    assert_eq!(story.wait(2100), "hang up, dial 0, hang up, dial 0");
    story.connect();
    assert_eq!(story.wait(4000), "");
    assert_eq!(story.welcome(), "heartbeat");
}

#[test]
fn a_silent_server_is_left_for_the_next() {
    let mut story = Story::working(HolderConfig { servers: 2, ..config() });
    assert_eq!(story.wait(5999), "heartbeat, heartbeat");
    assert_eq!(story.wait(1), "hang up, dial 1");
}

#[test]
fn a_large_message_on_its_way_is_not_silence() {
    let mut story = Story::working(config());
    for _ in 0..100 {
        assert_eq!(story.wait(2000), "heartbeat");
        story.step(|holder, now, dial| holder.handle_traffic(now, dial));
    }
}

#[test]
fn the_workers_own_freeze_is_not_the_servers_silence() {
    let mut story = Story::working(config());
    assert_eq!(story.wait(4000), "heartbeat, heartbeat");
    story.freeze(60_000);
    assert_eq!(story.step(|_, _, _| {}), "heartbeat");
    assert_eq!(story.wait(2000), "hang up, dial 0");
}

#[test]
fn heartbeats_suit_the_shortest_ttl_that_is_held() {
    let mut story = Story::working(config());
    story.grant(Terms { ttl: Duration::from_secs(1), ..terms(1) });
    assert_eq!(story.wait(400), "heartbeat, heartbeat");
    story.close();
    story.connect();
    story.welcome();
    assert_eq!(story.wait(400), "heartbeat, heartbeat");
}

#[test]
fn nothing_is_taken_from_an_earlier_session() {
    let mut story = Story::working(config());
    story.close();
    story.reconnect();
    story.welcome();
    story.dial -= 1;
    assert_eq!(story.grant(terms(1)), "");
    assert_eq!(story.close(), "");
}

#[test]
fn a_worker_that_keeps_being_replaced_stops_its_tasks_and_exits() {
    let mut story = Story::working(config());
    story.grant(terms(1));
    for _ in 0..4 {
        assert_eq!(story.refuse(code::CONFLICT), "hang up");
        assert_eq!(story.reconnect(), "hello [1] []");
        story.welcome();
    }
    assert_eq!(story.refuse(code::CONFLICT), "hang up, stop 1");
    assert_eq!(story.end(1, STOPPED), "save 1");
    assert_eq!(story.saved(1, true), "exit as a duplicate");
}

#[test]
fn a_hello_that_is_invalid_is_fatal_and_a_server_that_is_unavailable_is_not() {
    let mut story = Story::begin(config());
    story.connect();
    assert_eq!(story.refuse(code::UNAVAILABLE), "hang up");
    story.reconnect();
    assert_eq!(story.refuse(code::INVALID), "hang up, exit saying no");
    assert_eq!(story.holder.next_deadline(), None);
}

#[test]
fn a_servers_abilities_last_as_long_as_its_session() {
    let can_fly = |story: &Story| story.holder.server_abilities().map(|abilities| abilities.has("fly"));
    let mut story = Story::begin(config());
    story.connect();
    assert_eq!(can_fly(&story), None);
    story.hear(ToWorker::Welcome { ttl: TTL, grace: GRACE, abilities: ["fly"].into_iter().collect() });
    assert_eq!(can_fly(&story), Some(true));
    story.close();
    story.reconnect();
    assert_eq!(can_fly(&story), None);
    story.welcome();
    assert_eq!(can_fly(&story), Some(false));
}

#[test]
fn a_dial_whose_hello_has_been_taken_is_not_given_up() {
    let mut story = Story::begin(HolderConfig { servers: 2, ..config() });
    story.connect();
    story.step(|holder, now, dial| holder.handle_traffic(now, dial));
    assert_eq!(story.wait(4999), "");
    assert_eq!(story.wait(1), "hang up, dial 1");
}

#[test]
fn a_way_that_opens_within_the_servers_grace_is_dialled_within_it() {
    for (grace, away) in [(2000, 1000), (2000, 1850), (2000, 1970), (10_000, 9900)] {
        for seed in 0..20 {
            let mut story = Story::begin(HolderConfig { seed, ..config() });
            let grace = Duration::from_millis(grace);
            story.connect();
            story.hear(ToWorker::Welcome { ttl: TTL, grace, abilities: Default::default() });
            story.outage(away);
            story.reconnect();
            assert!(story.now < grace, "away for {away} ms, and dialled at {:?}", story.now);
        }
    }
}
