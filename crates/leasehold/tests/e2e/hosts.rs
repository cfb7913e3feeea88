//! The worker's side of the host protocol, against a host that does whatever a task tells it to.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use leasehold_model::{Outcome, TaskId, TaskState, WorkerState, code};
use leasehold_testkit::{Api, Cluster, Pid, Server, Signal, Worker, wait_for, wait_until};
use serde_json::{Value, json};

use crate::{
    SHORT_LEASES, assert_history, assert_succeeded_first_time, cluster, error_code, output, patient,
};

const HOST: &str = concat!("exec python3 '", env!("CARGO_MANIFEST_DIR"), "/tests/e2e/host.py'");
/// Its first attempt logs the host's process and stays. The next succeeds.
const STAYS_ONCE: &str = "say('log', b'%d' % os.getpid()) if task['attempt'] == 1 else succeed(None)";

struct Scene {
    worker: Worker,
    api: Api,
    server: Server,
    cluster: Cluster,
}

impl Scene {
    fn new(server_options: &[&str], worker_options: &[&str]) -> Self {
        let cluster = cluster();
        let server = cluster.server(&patient(server_options));
        let options = [&["--no-commands", "--slots", "8", "--host", HOST], worker_options].concat();
        Self { worker: cluster.worker(&server, "w", &options), api: server.api(), server, cluster }
    }

    fn submit(&self, script: &str, mut fields: Value) -> TaskId {
        (fields["kind"], fields["input"]) = ("script".into(), script.into());
        self.api.submit(fields)
    }

    /// Starts [`STAYS_ONCE`], and gives its host too.
    fn stay(&self, fields: Value) -> (TaskId, Pid) {
        let id = self.submit(STAYS_ONCE, fields);
        (id, Pid::of(wait_for("the handler", || self.api.log(id).trim().parse().ok())))
    }
}

#[test]
fn a_handler_gets_its_task_and_the_verbs_and_is_suspended_in_a_wait() {
    let scene = Scene::new(&[], &["--token", "secret"]);
    let script = "
say('log', b'\\xff begun\\n')
if call({'step': {'name': 'a'}}) == 'run':
    say('withdraw', call=1)
    assert call({'step': {'name': 'a'}}) == 'run'
    call({'finish': {'step': 2, 'value': 10 ** 30}})
message = call({'receive': {'name': 'go'}})['message']['value']
succeed([call({'load': {'name': 'a'}})['value'], message, task['attempt'], task['meta'], welcome['connection']['token']])";
    let id = scene.submit(script, json!({"meta": {"user": "ann"}}));
    scene.api.wait_for_task(id, "the suspension", |task| task.state == TaskState::Waiting);
    scene.api.post::<Value>(&format!("/v1/tasks/{id}/messages"), &json!({"topic": "go", "value": "yes"}));
    let task = scene.api.finished(id);
    assert_history(&task, TaskState::Succeeded, &[Outcome::Released, Outcome::Succeeded]);
    let expected = r#"[1000000000000000000000000000000,"yes",2,{"user":"ann"},"secret"]"#;
    assert_eq!(output(&task).replace(' ', ""), expected);
    assert!(scene.api.log(id).ends_with(" begun\n"));
}

#[test]
fn what_cannot_be_stored_fails_its_own_task_or_call_and_not_the_host() {
    let scene = Scene::new(&[], &[]);
    let (_, host) = scene.stay(json!({}));
    for (script, code) in [
        ("say('succeeded', b'NaN')", code::BAD_OUTPUT),
        ("say('succeeded', b'\"\\xff\"')", code::BAD_OUTPUT),
        ("succeed('x' * (1 << 20))", code::TOO_LARGE),
        ("succeed('x' * (20 << 20))", code::TOO_LARGE),
        ("say('failed', b'x' * (20 << 20), code='own', retry=False)", "own"),
        ("say('failed', b'', code='', retry=False)", code::HANDLER_ERROR),
    ] {
        let task = scene.api.finished(scene.submit(script, json!({"retries": 3})));
        assert_history(&task, TaskState::Failed, &[Outcome::Failed]);
        assert_eq!(error_code(&task, 1), code, "{script}");
    }
    let script = "succeed([call(verb)['refused']['code'] for verb in \
                  ['fly', {'save': {'name': 'a', 'value': float('nan')}}, {'emit': {'value': 'x' * (20 << 20)}}]])";
    let task = scene.api.finished(scene.submit(script, json!({})));
    assert_eq!(output(&task).replace(' ', ""), r#"["invalid","invalid","too_large"]"#);
    assert!(host.is_alive());
}

#[test]
fn a_handler_that_ignores_a_cancel_is_killed_and_its_neighbour_spends_nothing() {
    let scene = Scene::new(&[], &[]);
    let (stubborn, host) = scene.stay(json!({"stop_grace": "1ms"}));
    let (neighbour, _) = scene.stay(json!({"retries": 0, "lost_retries": 1}));
    scene.api.cancel(stubborn);
    assert_eq!(scene.api.stopped(stubborn).state, TaskState::Cancelled);
    assert!(!host.is_alive() && scene.api.log(stubborn).contains("`stop_grace`"));
    let task = scene.api.finished(neighbour);
    let mut outcomes: Vec<_> = task.attempts.iter().map(|attempt| attempt.outcome).collect();
    outcomes.dedup();
    assert_eq!(outcomes, [Some(Outcome::Released), Some(Outcome::Succeeded)]);
}

#[test]
fn a_host_that_is_blocked_is_not_killed_for_a_suspension_until_that_is_ignored() {
    let scene = Scene::new(&[], &[]);
    let (_, host) = scene.stay(json!({}));
    let script = "
with loop:
    say('call', b'{\"receive\": {\"name\": \"go\"}}', call=1)
    while not os.path.exists('unblocked'): threading.Event().wait(0.01)
while hear(): say('stopping')";
    let id = scene.submit(script, json!({"stop_grace": "1ms"}));
    scene.api.wait_for_task(id, "the suspension", |task| task.state == TaskState::Waiting);
    assert!(host.is_alive());
    fs::write(scene.cluster.dir().join("unblocked"), "").unwrap();
    host.wait_until_gone();
}

#[test]
fn a_host_that_is_blocked_just_after_it_has_heard_of_a_suspension_is_not_killed() {
    let scene = Scene::new(&[], &[]);
    let (_, host) = scene.stay(json!({}));
    let script = "
say('call', b'{\"receive\": {\"name\": \"go\"}}', call=1)
hear()
with loop:
    say('stopping')
    while not os.path.exists('unblocked'): threading.Event().wait(0.01)
say('stopped')";
    let id = scene.submit(script, json!({"stop_grace": "1ms"}));
    scene.api.wait_for_task(id, "the suspension", |task| task.state == TaskState::Waiting);
    fs::write(scene.cluster.dir().join("unblocked"), "").unwrap();
    assert_succeeded_first_time(&scene.api.finished(scene.submit("succeed(None)", json!({}))));
    assert!(host.is_alive());
}

#[test]
fn a_host_that_crashes_loses_its_attempts_with_its_last_words_and_is_replaced() {
    let scene = Scene::new(&[], &[]);
    for (crash, words) in [
        ("os.write(2, b'no memory'); os._exit(3)", "its host exited with status 3: no memory"),
        ("os.kill(os.getpid(), 9)", "its host was killed by signal 9"),
        ("say('dance')", "its host sent a frame that the worker cannot read"),
    ] {
        let script = format!("if task['attempt'] > 1: succeed(None)\nelse: {crash}");
        let task = scene.api.finished(scene.submit(&script, json!({})));
        assert_eq!((task.state, error_code(&task, 1)), (TaskState::Succeeded, code::WORKER_FAULT));
        let message = &task.attempts[0].error.as_ref().unwrap().message;
        assert!(message.starts_with(words), "{message}");
    }
    assert_succeeded_first_time(&scene.api.finished(scene.submit("succeed(1); os._exit(0)", json!({}))));
}

#[test]
fn a_worker_whose_host_cannot_start_takes_nothing_and_says_why() {
    let scene = Scene::new(&[], &[]);
    let (broken, (id, host)) = (scene.cluster.dir().join("broken"), scene.stay(json!({})));
    fs::write(&broken, "").unwrap();
    let mut new = scene.cluster.spawn_worker(&scene.server.url(), "new", &["--host", HOST]);
    assert_eq!(new.wait().code(), Some(1));
    assert!(
        new.log().contains("the model is missing") && new.log().contains("the host exited with status 1")
    );

    host.signal(Signal::KILL);
    wait_until("the problem", || {
        scene.api.get::<Value>("/v1/workers").to_string().contains("the last exited with status 1")
    });
    assert!(!scene.api.task(id).state.is_final());
    fs::remove_file(broken).unwrap();
    assert_eq!(scene.api.finished(id).state, TaskState::Succeeded);
}

#[test]
fn attempts_are_spread_over_the_hosts_and_none_outlives_a_killed_worker() {
    let mut scene = Scene::new(&[], &["--processes", "2"]);
    let ((id, first), (_, second)) = (scene.stay(json!({})), scene.stay(json!({})));
    assert_ne!(first.number(), second.number());
    scene.worker.kill();
    [first, second].into_iter().for_each(Pid::wait_until_gone);
    let task = scene.api.wait_for_task(id, "the loss", |task| task.state == TaskState::Ready);
    assert_eq!(error_code(&task, 1), code::WORKER_DIED);
}

#[test]
fn an_exclusive_handler_is_killed_at_its_fence_though_the_worker_is_frozen() {
    let scene = Scene::new(&SHORT_LEASES, &[]);
    let (_, host) = scene.stay(json!({"exclusive": true}));
    scene.worker.pid().freeze();
    host.wait_until_gone();
    scene.worker.pid().thaw();
}

#[test]
fn a_fence_ends_with_its_attempt() {
    let scene = Scene::new(&SHORT_LEASES, &[]);
    let (_, host) = scene.stay(json!({}));
    scene.api.finished(scene.submit("succeed(None)", json!({"exclusive": true})));
    crate::let_lease_lengths_pass(2);
    assert!(host.is_alive());
}

#[test]
fn a_drain_lets_a_handler_finish_and_then_the_hooks_of_its_host() {
    let mut scene = Scene::new(&[], &[]);
    let script = "while not os.path.exists('done'): threading.Event().wait(0.01)\nsucceed(None)";
    let id = scene.submit(script, json!({}));
    scene.api.wait_for_task(id, "the start", |task| task.state == TaskState::Running);
    scene.worker.signal(Signal::TERM);
    wait_until("the drain", || scene.api.workers()[0].state == WorkerState::Draining);
    fs::write(scene.cluster.dir().join("done"), "").unwrap();
    assert!(scene.worker.wait().success() && scene.worker.log().contains("the hooks have run"));
    assert_succeeded_first_time(&scene.api.finished(id));
}

#[test]
fn a_local_store_is_served_on_the_queues_of_its_host_until_stdin_closes() {
    let cluster = Cluster::on_sqlite(crate::PROGRAM);
    let start = || {
        let mut command = cluster.command(&["local", "--host", &format!("{HOST} own")]);
        let mut process =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let line = BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        (process, serde_json::from_str::<Value>(&line).unwrap())
    };
    let api =
        |said: &Value| Api::new(said["server"].as_str().unwrap()).with_token(said["token"].as_str().unwrap());
    let (mut first, said) = start();
    let script =
        "succeed(None) if task['attempt'] > 1 else say('log', b'begun') or hear() and say('stopped')";
    let id = api(&said).submit(json!({"kind": "script", "queue": "own", "input": script}));
    wait_until("the handler", || api(&said).log(id) == "begun");

    let (mut second, joined) = start();
    assert!(second.wait().unwrap().success());
    assert_eq!((&joined["server"], &joined["joined"]), (&said["server"], &json!(true)));

    // Waiting closes its stdin.
    assert!(first.wait().unwrap().success());
    let (mut third, said) = start();
    assert_history(&api(&said).finished(id), TaskState::Succeeded, &[Outcome::Released, Outcome::Succeeded]);
    assert!(third.wait().unwrap().success());
}

#[test]
fn a_receive_that_is_withdrawn_leaves_a_later_message_in_the_mailbox() {
    let scene = Scene::new(&[], &[]);
    // The server holds the receive by the time that it has answered the saves, and has woken it when it answers the last.
    let script = r#"
say('call', b'{"receive": {"name": "first", "topics": ["go"]}}', call=0)
for round in range(3): call({'save': {'name': 'a', 'value': round}})
say('withdraw', call=0)
call('sync')
say('log', b'withdrawn')
while not os.path.exists('sent'): threading.Event().wait(0.01)
call({'save': {'name': 'a', 'value': 3}})
succeed(call({'receive': {'name': 'second', 'topics': ['go'], 'timeout_ms': 0}}))"#;
    let id = scene.submit(script, json!({}));
    wait_until("the withdrawal", || scene.api.log(id) == "withdrawn");
    scene.api.post::<Value>(&format!("/v1/tasks/{id}/messages"), &json!({"topic": "go", "value": 7}));
    fs::write(scene.cluster.dir().join("sent"), "").unwrap();
    assert_eq!(output(&scene.api.finished(id)).replace(' ', ""), r#"{"message":{"topic":"go","value":7}}"#);
}

#[test]
fn a_suspended_handler_that_alone_can_be_blocking_its_host_is_killed_with_it() {
    let scene = Scene::new(&[], &[]);
    let script = r#"
say('log', b'%d' % os.getpid())
loop.acquire()
say('call', b'{"receive": {"name": "go"}}', call=1)"#;
    let id = scene.submit(script, json!({"stop_grace": "1ms"}));
    let host = Pid::of(wait_for("the handler", || scene.api.log(id).trim().parse().ok()));
    scene.api.wait_for_task(id, "the suspension", |task| task.state == TaskState::Waiting);
    let later = scene.submit("succeed(None)", json!({}));
    host.wait_until_gone();
    assert_eq!(scene.api.finished(later).state, TaskState::Succeeded);
}

#[test]
fn calls_wait_while_a_host_leaves_much_unread_and_are_all_answered_afterwards() {
    let scene = Scene::new(&[], &[]);
    let script = r#"
call({'save': {'name': 'large', 'value': 'x' * 1000000}})
with loop:
    for number in range(100, 160): say('call', b'{"load": {"name": "large"}}', call=number)
    say('call', b'{"emit": {"value": 1}}', call=160)
    say('log', b'asked')
    while not os.path.exists('unblocked'): threading.Event().wait(0.01)
succeed(sorted(hear()[0]['call'] for _ in range(61)) == list(range(100, 161)))"#;
    let id = scene.submit(script, json!({}));
    wait_until("the calls", || scene.api.log(id) == "asked");
    crate::let_lease_lengths_pass(1);
    assert!(scene.api.get::<Value>(&format!("/v1/tasks/{id}/events"))["items"] == json!([]));
    fs::write(scene.cluster.dir().join("unblocked"), "").unwrap();
    assert_eq!(output(&scene.api.finished(id)), "true");
}
