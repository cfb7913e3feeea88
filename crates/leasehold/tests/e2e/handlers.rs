//! Workers written with the Rust library, against a real server.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use leasehold_client::{Client, Context, Control, HandlerError, Kind, Worker, WorkerBuilder, WorkerError};
use leasehold_model::limits::{LOG_HALF_BYTES, VALUE_BYTES};
use leasehold_model::{Job, Outcome, Page, Task, TaskState, code};
use leasehold_testkit::{Proxy, wait_until};
use serde_json::{Value, json};
use tokio::runtime::Runtime;
use tokio::sync::watch;
use tokio::task::JoinHandle;

use crate::{
    SHORT_LEASES, assert_history, assert_succeeded_first_time, cluster, error_code, let_lease_lengths_pass,
    output, patient,
};

pub(crate) const WORK: Kind<Value, Value> = Kind::new("work");

pub(crate) fn builder(url: &str) -> WorkerBuilder {
    Worker::builder(&Client::new(url).unwrap()).name("library")
}

/// A program that runs a worker, on a runtime with one thread.
pub(crate) struct Program {
    runtime: Runtime,
    control: Control,
    running: JoinHandle<Result<(), WorkerError>>,
}

impl Program {
    pub(crate) fn start(builder: WorkerBuilder) -> Self {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let worker = builder.build().unwrap();
        Self { control: worker.control(), running: runtime.spawn(worker.run()), runtime }
    }

    fn end(self) -> Result<(), WorkerError> {
        wait_until("the worker to end", || self.running.is_finished());
        self.runtime.block_on(self.running).unwrap()
    }
}

/// Counts a handler's starts and ends, and holds it until it is opened.
#[derive(Default)]
struct Latch {
    started: AtomicUsize,
    dropped: AtomicUsize,
    open: watch::Sender<bool>,
}

struct Passage(Arc<Latch>);

impl Drop for Passage {
    fn drop(&mut self) {
        self.0.dropped.fetch_add(1, SeqCst);
    }
}

impl Latch {
    fn enter(self: &Arc<Self>) -> Passage {
        self.started.fetch_add(1, SeqCst);
        Passage(self.clone())
    }

    /// Handles `work` by waiting to be opened, with no regard for being stopped. Then it logs its input.
    fn guard(self: &Arc<Self>, builder: WorkerBuilder) -> WorkerBuilder {
        let latch = self.clone();
        builder.handle(WORK, move |context, input| {
            let passage = latch.enter();
            async move {
                passage.0.open.subscribe().wait_for(|open| *open).await?;
                context.log(&input);
                Ok(input)
            }
        })
    }

    fn wait_for_starts(&self, count: usize) {
        wait_until("a handler to start", || self.started.load(SeqCst) == count);
    }
}

#[test]
fn each_way_for_a_handler_to_fail_is_named_and_harms_no_other_task() {
    const DO: Kind<String, String> = Kind::new("do");
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let _program = Program::start(builder(&server.url()).handle(DO, |_, what| async move {
        match what.as_str() {
            "fail" => Ok("x".parse::<u8>()?.to_string()),
            "give up" => Err(HandlerError::permanent("no such account")),
            "panic" => panic!("out of cheese"),
            "overflow" => Ok("x".repeat(VALUE_BYTES - 1)),
            _ => Ok("x".repeat(VALUE_BYTES - 2)),
        }
    }));
    let api = server.api();
    let run = |input: Value| {
        api.finished(api.submit(json!({"kind": "do", "input": input, "retries": 1, "backoff": 0})))
    };
    for (input, code, words, attempts) in [
        (json!("fail"), code::HANDLER_ERROR, "invalid digit", 2),
        (json!("give up"), code::HANDLER_ERROR, "no such account", 1),
        (json!("panic"), code::PANIC, "out of cheese", 2),
        (json!("overflow"), code::TOO_LARGE, "the limit is", 1),
        (json!(7), code::BAD_INPUT, "expected a string", 1),
    ] {
        let task = run(input);
        assert_eq!(
            (task.state, error_code(&task, 1), task.attempts.len()),
            (TaskState::Failed, code, attempts)
        );
        assert!(task.error.as_ref().unwrap().message.contains(words), "{:?}", task.error);
    }
    assert_eq!(output(&run(json!("fill"))).len(), VALUE_BYTES);
}

#[test]
fn a_handler_is_told_of_its_job_its_item_its_needs_and_its_devices() {
    async fn describe(context: Context, _: Value) -> Result<Value, HandlerError> {
        Ok(json!({
            "task": context.task_id(), "attempt": context.attempt(), "job": context.job(),
            "tenant": context.tenant(), "gpu": context.devices("gpu"), "states": context.states(),
            "item": context.item::<u32>().ok(), "first": context.need::<Value>("first").is_ok(),
            "typo": context.need::<Value>("frist").unwrap_err().to_string(),
        }))
    }
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let _program = Program::start(builder(&server.url()).device("gpu", ["3"]).handle(WORK, describe));
    let api = server.api();
    let second = json!({
        "kind": "work", "needs": "first", "when": "always", "each": [7],
        "resources": {"gpu": 1, "cpu": 1, "memory": "1MiB"}, "labels": {"os": "linux"},
    });
    let job: Job = api
        .post("/v1/jobs", &json!({"tenant": "red", "tasks": {"first": {"kind": "work"}, "second": second}}));
    let id = api.get::<Page<Task>>(&format!("/v1/tasks?job={}", job.id)).items[0].id;
    let expected = json!({
        "task": id, "attempt": 1, "job": job.id, "tenant": "red", "gpu": ["3"], "states": {"first": "succeeded"},
        "item": 7, "first": true, "typo": r#"the task has no need named "frist": its needs are ["first"]"#,
    });
    assert_eq!(output(&api.finished(id)), expected.to_string());
}

/// The program's only thread is blocked for several lease lengths, and the lease is renewed all the same.
#[test]
fn a_handler_that_blocks_the_runtime_keeps_its_lease() {
    let cluster = cluster();
    let server = cluster.server(&patient(&SHORT_LEASES));
    let _program = Program::start(builder(&server.url()).handle(WORK, |_, input| async move {
        let_lease_lengths_pass(2);
        Ok(input)
    }));
    assert_succeeded_first_time(&server.api().finished(server.api().submit(json!({"kind": "work"}))));
}

/// Both start in one turn. The first to run ends at once, and the other then holds the only thread.
#[test]
fn a_handler_that_blocks_the_runtime_does_not_keep_back_an_earlier_result() {
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let (api, starts) = (server.api(), AtomicUsize::new(0));
    let ids = api.submit_all([json!({"kind": "work"}), json!({"kind": "work"})]);
    let _program = Program::start(builder(&server.url()).slots(2).handle(WORK, move |context, input| {
        if starts.fetch_add(1, SeqCst) == 1 {
            wait_until("to be stopped", || context.is_stopped());
        }
        std::future::ready(Ok(input))
    }));

    wait_until("one to succeed", || ids.iter().any(|&id| api.task(id).state == TaskState::Succeeded));
    let blocker = *ids.iter().find(|&&id| api.task(id).state == TaskState::Running).unwrap();
    api.cancel(blocker);
    wait_until("the other to stop", || api.task(blocker).attempts[0].outcome == Some(Outcome::Cancelled));
}

/// One handler returns `Ok` as soon as it is asked to stop, and one pays no attention. Neither succeeds.
#[test]
fn a_handler_that_outlasts_its_timeout_is_asked_to_stop_and_then_dropped() {
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let latch = Arc::<Latch>::default();
    let polite = builder(&server.url()).handle(Kind::new("polite"), |context, ()| async move {
        context.stopped().await;
        Ok(())
    });
    let _program = Program::start(latch.guard(polite.slots(2)));
    let api = server.api();
    for id in api.submit_all(["polite", "work"].map(|kind| json!({"kind": kind, "timeout": "1s"}))) {
        assert_history(&api.finished(id), TaskState::Failed, &[Outcome::TimedOut]);
    }
    assert_eq!(latch.dropped.load(SeqCst), latch.started.load(SeqCst));
}

#[test]
fn a_stopped_worker_hands_its_task_back_and_a_drained_one_finishes_it() {
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let api = server.api();
    let id = api.submit(json!({"kind": "work"}));
    let first = Program::start(builder(&server.url()).handle(WORK, |context, _| async move {
        context.stopped().await;
        Err("interrupted".into())
    }));
    api.wait_for_task(id, "the first attempt", |task| task.state == TaskState::Running);
    first.control.stop();
    first.end().unwrap();

    let latch = Arc::<Latch>::default();
    let second = Program::start(latch.guard(builder(&server.url())));
    latch.wait_for_starts(1);
    second.control.drain();
    latch.open.send_replace(true);
    second.end().unwrap();
    assert_history(&api.task(id), TaskState::Succeeded, &[Outcome::Released, Outcome::Succeeded]);
    wait_until("the workers to leave the list", || api.workers().is_empty());
}

/// The server is away when the task ends, and the worker is stopped before it returns.
#[test]
fn a_result_and_its_log_wait_in_the_folder_for_the_next_incarnation() {
    let cluster = cluster();
    let mut server = cluster.server(&patient(&[]));
    let (latch, dir, url) = (Arc::<Latch>::default(), cluster.dir().join("folder"), server.url());
    let worker = || latch.guard(builder(&url).dir(&dir));
    let first = Program::start(worker());
    assert!(matches!(worker().build(), Err(WorkerError::FolderInUse(_))));
    let id = server.api().submit(json!({"kind": "work", "input": 42}));
    latch.wait_for_starts(1);
    server.kill();
    latch.open.send_replace(true);
    wait_until("the result to be saved", || std::fs::read_dir(dir.join("results")).unwrap().count() > 0);
    first.control.stop();
    first.end().unwrap();

    server.restart();
    let second = Program::start(worker());
    let task = server.api().finished(id);
    assert_succeeded_first_time(&task);
    assert_eq!((output(&task), server.api().log(id).as_str(), latch.started.load(SeqCst)), ("42", "42\n", 1));
    second.control.drain();
    second.end().unwrap();
    assert_eq!(std::fs::read_dir(dir.join("results")).unwrap().count(), 0);
}

#[test]
fn a_long_log_has_its_start_and_its_end_by_the_time_that_the_task_is_final() {
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let _program = Program::start(builder(&server.url()).handle(WORK, |context, input| async move {
        context.log("start");
        (0..24).for_each(|_| context.log(".".repeat(1 << 20)));
        context.log("end");
        Ok(input)
    }));
    let api = server.api();
    let log = api.log(api.finished(api.submit(json!({"kind": "work"}))).id);
    assert!(log.starts_with("start\n") && log.ends_with("\nend\n"));
    assert!(log.len().abs_diff(2 * LOG_HALF_BYTES as usize) < 1000, "{}", log.len());
}

#[test]
fn an_exclusive_handler_that_is_cut_off_is_dropped_with_no_word_from_the_server() {
    let cluster = cluster();
    let server = cluster.server(&patient(&SHORT_LEASES));
    let (proxy, latch) = (Proxy::to(server.address()), Arc::<Latch>::default());
    let _program = Program::start(latch.guard(builder(&proxy.url())));
    let id = server.api().submit(json!({"kind": "work", "exclusive": true, "lost_retries": 0}));
    latch.wait_for_starts(1);
    proxy.cut();
    wait_until("the handler to be dropped", || latch.dropped.load(SeqCst) == 1);
    assert_history(&server.api().finished(id), TaskState::Failed, &[Outcome::Lost]);
}

#[test]
fn a_worker_that_the_server_cannot_accept_ends_with_the_reason() {
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let worker = Arc::<Latch>::default().guard(builder(&server.url()).queue("tab\there"));
    let error = Program::start(worker).end().unwrap_err().to_string();
    assert!(error.contains("queues") && error.contains("control character"), "{error}");
}

#[test]
fn of_two_workers_with_copies_of_one_folder_one_ends_and_says_why() {
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let worker =
        |name: &str| Arc::<Latch>::default().guard(builder(&server.url()).dir(cluster.dir().join(name)));
    drop((worker("original").build(), worker("copy").build()));
    let identity = |name: &str| cluster.dir().join(name).join("identity.json");
    std::fs::copy(identity("original"), identity("copy")).unwrap();

    let programs = ["original", "copy"].map(|name| Program::start(worker(name)));
    wait_until("one of the workers to end", || programs.iter().any(|program| program.running.is_finished()));
    let ended = programs.into_iter().find(|program| program.running.is_finished()).unwrap().end();
    assert!(matches!(ended, Err(WorkerError::Duplicate)), "{ended:?}");
}

/// The results are together larger than what may await one commit.
#[test]
fn large_results_that_come_all_at_once_are_all_stored() {
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let ids = server.api().submit_all((0..80).map(|_| json!({"kind": "work"})));
    let _program = Program::start(
        builder(&server.url()).slots(80).handle(WORK, async |_, _| Ok(json!("x".repeat(1_000_000)))),
    );
    for id in ids {
        let task = server.api().finished(id);
        assert_succeeded_first_time(&task);
        assert_eq!(output(&task).len(), 1_000_002);
    }
}
