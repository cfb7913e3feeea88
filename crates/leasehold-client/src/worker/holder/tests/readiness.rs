use super::*;

const UNSTARTED: Ending = Ending::Released { started: false };

impl Story {
    fn problem(&mut self, problem: Option<&str>) -> String {
        self.step(|holder, now, _| holder.set_problem(now, problem.map(Into::into)))
    }

    fn welcome_by_this_release(&mut self) -> String {
        self.hear(ToWorker::Welcome { ttl: TTL, grace: GRACE, abilities: Abilities::of_sessions() })
    }
}

#[test]
fn a_worker_says_at_each_welcome_and_each_change_whether_it_can_start_attempts() {
    let mut story = Story::begin(config());
    story.connect();
    assert_eq!(story.welcome_by_this_release(), "ready");
    assert_eq!(story.problem(Some("no disk")), "no disk");
    assert_eq!(story.grant(terms(1)), "report 1 Released { started: false }");
    story.ack(1);
    story.close();
    story.reconnect();
    assert_eq!(story.welcome_by_this_release(), "no disk");
    assert_eq!(story.problem(None), "ready");
    assert_eq!(story.grant(terms(2)), "start 2");
}

#[test]
fn to_a_server_of_the_first_release_a_problem_is_a_drain_that_a_new_hello_ends() {
    let mut story = Story::working(config());
    story.wait(100);
    assert_eq!(story.problem(Some("no disk")), "drain");
    assert_eq!(story.problem(None), "hang up, dial 0");
    assert_eq!(story.connect(), "hello [] []");
    assert_eq!(story.welcome(), "");
}

#[test]
fn an_attempt_that_never_started_times_out_only_on_a_sound_worker() {
    for (problem, report) in
        [(None, "report 1 TimedOut"), (Some("frozen"), "report 1 Released { started: false }")]
    {
        let mut story = Story::working(config());
        story.grant(Terms { timeout: Some(Duration::from_secs(1)), ..terms(1) });
        assert_eq!(story.wait(1000), "stop 1");
        story.problem(problem);
        assert_eq!(story.end(1, UNSTARTED), report);
    }
}
