//! `leasehold ctx step`, `save` and `load`: what a command's task keeps through faults and retries.

use leasehold_model::{Outcome, Page, Saved, TaskId, TaskState};
use leasehold_testkit::{Api, Proxy, Signal, wait_until};
use serde_json::json;

use super::User;
use crate::{assert_history, assert_succeeded_first_time, output};

/// Runs a step for each word of the file `plan`. A step signs `paid`, and then waits while a file `hold-NAME` exists.
const AGENT: &str = r#"
    set -e
    for name in $(cat plan); do
        leasehold ctx step "$name" -- sh -c 'echo $0 >> paid; while [ -e hold-$0 ]; do sleep 0.02; done; echo $0' "$name"
    done > answers
    tr -d '\n' < answers > "$LEASEHOLD_OUTPUT"
"#;

impl User {
    fn start_agent(&self, api: &Api, plan: &str, holds: &[&str]) -> TaskId {
        self.write("plan", plan);
        holds.iter().for_each(|name| self.write(&format!("hold-{name}"), ""));
        api.submit(json!({"run": AGENT, "workdir": self.cluster.dir()}))
    }

    fn paid(&self) -> String {
        self.read("paid").replace('\n', "")
    }

    #[track_caller]
    fn wait_until_paid(&self, names: &str) {
        wait_until(&format!("the steps {names} to begin"), || self.paid() == names);
    }

    fn release(&self, name: &str) {
        std::fs::remove_file(self.cluster.dir().join(format!("hold-{name}"))).unwrap();
    }
}

#[test]
fn a_killed_worker_costs_one_step_and_new_code_may_insert_another() {
    let (user, server) = User::with_server();
    let (api, mut first) = (server.api(), user.cluster.worker(&server, "first", &[]));
    let id = user.start_agent(&api, "a b c d", &["c"]);
    user.wait_until_paid("abc");
    user.write("plan", "a X b c d");
    first.kill();
    api.wait_for_task(id, "the loss", |task| task.state == TaskState::Ready);
    user.release("c");
    let _second = user.cluster.worker(&server, "second", &[]);

    let task = api.finished(id);
    assert_history(&task, TaskState::Succeeded, &[Outcome::Lost, Outcome::Succeeded]);
    assert_eq!((user.paid().as_str(), output(&task)), ("abcXcd", r#""aXbcd""#));
    let shown = user.run(&["show", &id.to_string()]).exits(0);
    assert_eq!((&shown.row("b")[..2], &shown.row("X")[..2]), (&["step", "1"][..], &["step", "2"][..]));
    user.run(&["show", &id.to_string(), "--value", "b"]).exits(0).prints(r#""b""#);
}

#[test]
fn steps_go_on_while_the_server_is_away() {
    let (user, mut server) = User::with_server();
    let (api, _worker) = (server.api(), user.cluster.worker(&server, "w", &[]));
    let id = user.start_agent(&api, "a b c d", &["a", "d"]);
    user.wait_until_paid("a");
    server.kill();
    user.release("a");
    user.wait_until_paid("abcd");
    server.restart();
    user.release("d");

    assert_succeeded_first_time(&api.finished(id));
    let saved: Page<Saved> = api.get(&format!("/v1/tasks/{id}/saved"));
    assert_eq!(saved.items.iter().map(|saved| saved.name.as_str()).collect::<String>(), "abcd");
}

/// The saves are then only in the worker's folder.
#[test]
fn steps_of_an_outage_outlive_their_worker() {
    for has_keeper in [true, false] {
        let (user, mut server) = User::with_server();
        let (api, mut worker) = (server.api(), user.cluster.worker(&server, "w", &[]));
        let id = user.start_agent(&api, "a b c d", &["a", "d"]);
        user.wait_until_paid("a");
        server.kill();
        user.release("a");
        user.wait_until_paid("abcd");
        if has_keeper {
            worker.kill()
        } else {
            worker.kill_with_keeper()
        }
        server.restart();
        if has_keeper {
            api.wait_for_task(id, "the keeper's word", |task| task.state == TaskState::Ready);
        }
        worker.start_again();
        user.wait_until_paid("abcdd");
        user.release("d");
        assert_eq!((output(&api.finished(id)), user.paid().as_str()), (r#""abcd""#, "abcdd"));
    }
}

#[test]
fn a_drain_hands_a_task_back_at_its_next_save() {
    let (user, server) = User::with_server();
    let (api, mut old) = (server.api(), user.cluster.worker(&server, "old", &["--hand-back-at-save"]));
    let id = user.start_agent(&api, "a b c", &["b"]);
    user.wait_until_paid("ab");
    old.signal(Signal::TERM);
    wait_until("the drain", || api.workers()[0].state == leasehold_model::WorkerState::Draining);
    old.wait_for_log("handing each back at its next save");
    user.release("b");
    assert!(old.wait().success());
    assert_eq!(user.paid(), "ab");

    let _new = user.cluster.worker(&server, "new", &[]);
    assert_history(&api.finished(id), TaskState::Succeeded, &[Outcome::Released, Outcome::Succeeded]);
    assert_eq!(user.paid(), "abc");
}

#[test]
fn a_retry_keeps_what_is_saved_unless_it_is_told_to_forget() {
    let (user, server) = User::with_server();
    let _worker = user.cluster.worker(&server, "w", &[]);
    let script = "for name in a b; do leasehold ctx step $name -- sh -c \"echo $name >> paid\"; done; false";
    let id = server.api().submit(json!({"run": script, "workdir": user.cluster.dir()}));
    server.api().stopped(id);
    for (options, paid) in [(&[][..], "ab"), (&["--forget", "b"], "abb"), (&["--fresh"], "abbab")] {
        user.run(&[&["retry", &id.to_string()], options].concat()).exits(0);
        server.api().stopped(id);
        assert_eq!(user.paid(), paid, "{options:?}");
    }
    user.run(&["retry", &id.to_string(), "--forget", "c"]).exits(1).says("has saved nothing under \"c\"");
}

#[test]
fn each_mistake_has_a_status_and_a_message_and_loses_nothing() {
    let script = r#"
        ctx() { leasehold ctx "$@" 2>> errors; echo "$1: $?"; }
        printf 'a\0\377' | leasehold ctx save bytes
        ctx sync
        ctx load nothing
        ctx step flaky -- sh -c 'exit 7'
        ctx step flaky -- true
        ctx step flaky -- true
        ctx save flaky 1
        head -c 2000000 /dev/zero | tr '\0' x | ctx save bytes
        ctx join t1-000000
        leasehold ctx load bytes | od -An -tx1
    "#;
    let statuses =
        "sync: 0\nload: 1\nstep: 7\nstep: 0\nstep: 125\nsave: 125\nsave: 125\njoin: 125\n 61 00 ff\n";
    let user = User::alone();
    user.run(&["run", "--run", script]).exits(0).prints(statuses);
    for cause in ["a name of its own", "was saved by `step`", "1 MiB", "has no child"] {
        assert!(user.read("errors").contains(cause), "{}", user.read("errors"));
    }
    user.run(&["run", "--hedge-after", "1h", "--run", "leasehold ctx save a 1"])
        .exits(125)
        .prints("hedge_after");
    user.run(&["ctx", "load", "a"]).exits(2).says("LEASEHOLD_CONTEXT");
}

#[test]
fn an_attempts_context_is_of_no_use_once_it_has_ended() {
    let (user, server) = User::with_server();
    let (api, _worker) = (server.api(), user.cluster.worker(&server, "w", &[]));
    let id = api.submit(json!({"run": r#"printf %s "$LEASEHOLD_CONTEXT" > "$LEASEHOLD_OUTPUT""#}));
    let context: String = api.finished(id).output.unwrap().parse().unwrap();
    super::finish(user.command(&["ctx", "save", "late", "1"]).env("LEASEHOLD_CONTEXT", context)).exits(125);
    assert_eq!(api.get::<Page<Saved>>(&format!("/v1/tasks/{id}/saved")).items, []);
}

#[test]
fn large_values_cross_a_slow_link_both_ways_and_cost_no_lease() {
    let cluster = crate::cluster();
    let server = cluster.server(&crate::patient(&crate::SHORT_LEASES));
    let proxy = Proxy::to(server.address());
    proxy.throttle(500_000);
    let _worker = cluster.spawn_worker(&proxy.url(), "far", &[]);
    let script = r#"
        for name in a b; do leasehold ctx step $name -- sh -c 'head -c 750000 /dev/urandom | base64 -w0'; done | cksum >> sums
        [ "$LEASEHOLD_ATTEMPT" = 2 ]
    "#;
    let id =
        server.api().submit(json!({"run": script, "workdir": cluster.dir(), "retries": 1, "backoff": 0}));
    assert_history(&server.api().finished(id), TaskState::Succeeded, &[Outcome::Failed, Outcome::Succeeded]);
    let sums = std::fs::read_to_string(cluster.dir().join("sums")).unwrap();
    let (first, second) = sums.trim().split_once('\n').unwrap();
    assert!(first == second && first.ends_with(" 2000000"), "{sums}");
}
