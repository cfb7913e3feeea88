//! Stores that the released server wrote, taken over by this one while their work runs.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use leasehold_model::{Job, JobState, Limit, Schedule, ServerRole, Task, TaskId, TaskState};
use leasehold_testkit::{Api, Cluster, Gate, Ledger, Server, wait_for, wait_until};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::released;
use crate::{PROGRAM, assert_succeeded_first_time, output, patient};

/// The place of the program: at first the released one.
struct Installation(TempDir);

impl Installation {
    fn new() -> Self {
        let this = Self(tempfile::tempdir().unwrap());
        std::os::unix::fs::symlink(released("debug/leasehold"), this.program()).unwrap();
        this
    }

    fn program(&self) -> PathBuf {
        self.0.path().join("leasehold")
    }

    /// Processes that are running stay what they are.
    fn upgrade(&self) {
        fs::remove_file(self.program()).unwrap();
        std::os::unix::fs::symlink(PROGRAM, self.program()).unwrap();
    }
}

/// Work at every stage. Its commands keep their own record of what ran, in files of the workers' folder.
struct Work {
    dir: PathBuf,
    finished: Task,
    delayed: Task,
    /// Each has one run that began before the upgrade.
    gates: [Gate; 4],
    running: [TaskId; 2],
    ledger: Ledger,
    signers: Vec<TaskId>,
    committing: Job,
    failing: Job,
    failed: Job,
}

fn lines(path: &Path) -> Vec<String> {
    fs::read_to_string(path).unwrap_or_default().lines().map(String::from).collect()
}

/// A command that adds this text to the record.
fn noting(text: &str) -> String {
    format!(r#"echo "{text}" >> record"#)
}

#[track_caller]
fn put(api: &Api, path: &str, body: Value) {
    api.request("PUT", path, &[], Some(&body)).unwrap().parse::<Value>();
}

#[track_caller]
fn ended(api: &Api, job: &Job) -> Job {
    wait_for("a job to end", || Some(api.get::<Job>(&format!("/v1/jobs/{}", job.id))).filter(Job::is_final))
}

/// The same request each time, which makes one task.
fn submit_once(api: &Api) -> TaskId {
    let task = json!({"run": "echo logged; echo 42 > $LEASEHOLD_OUTPUT", "input": [1], "env": {"A": "a"}});
    api.request("POST", "/v1/tasks", &[("idempotency-key", "once")], Some(&task)).unwrap().parse::<Task>().id
}

/// Whether a server has failed. Only a released standby may, once the store has a schema that it could not serve.
#[track_caller]
fn has_given_way(server: &mut Server) -> bool {
    let has_failed = server.status().is_some_and(|status| !status.success());
    if has_failed {
        let log = server.log();
        assert!(log.contains("upgrade Leasehold") && !log.contains("this server is active"), "{log}");
    }
    has_failed
}

impl Work {
    fn start(cluster: &Cluster, api: &Api) -> Self {
        let (gates, ledger) = ([(); 4].map(|()| cluster.gate()), cluster.ledger());
        let finished = api.finished(submit_once(api));
        let delayed = api.task(api.submit(json!({"kind": "k", "delay": "1h", "key": "key", "input": 1})));
        let running = [0, 1].map(|gate| api.submit(gates[gate].task_with(json!({"run": "echo early"}))));

        put(api, "/v1/limits/db", json!({"concurrency": 3}));
        api.post::<Value>("/v1/queues/paused/pause", &json!({}));
        let mut held = ledger.task();
        (held["queue"], held["limits"]) = (json!("paused"), json!(["db"]));
        let signers = api.submit_all(vec![held; 30]);

        let item = "$WHO $LEASEHOLD_ITEM $(grep -o shared $LEASEHOLD_INPUT)";
        let committing = json!({
            "env": {"WHO": "job"},
            "defaults": {"input": "shared"},
            "tasks": {
                "list": {"run": "echo '[1, 2]' > $LEASEHOLD_OUTPUT"},
                "gate": gates[2].task_with(json!({"needs": "list"})),
                "made": {"needs": "gate", "each": {"from": "list"}, "run": noting(&format!("made {item}"))},
                "given": {"needs": "gate", "each": ["x"], "run": noting(&format!("given {item}"))},
                "again": {"needs": "gate", "run": "echo '[3]' > $LEASEHOLD_OUTPUT"},
                "late": {"each": {"from": "again"}, "run": noting(&format!("late {item}"))},
            },
            "commit": {"run": noting("commit $WHO")},
            "cleanup": {"run": noting("a cleanup that must not run")},
        });
        let failing = json!({
            "tasks": {"gate": gates[3].task(), "bad": {"needs": "gate", "run": "false"}},
            "cleanup": {"run": noting("cleanup $(grep -o failed $LEASEHOLD_INPUT)")},
        });
        let failed = json!({"tasks": {"kept": {"run": noting("kept")}, "bad": {"run": "test -e mended"}}});
        let [committing, failing, failed] =
            [committing, failing, failed].map(|job| api.post("/v1/jobs", &job));
        let failed = ended(api, &failed);

        let tick = json!({"run": "echo $LEASEHOLD_SCHEDULED_AT >> ticks"});
        put(api, "/v1/schedules/tick", json!({"every": "200ms", "overlap": "allow", "task": tick}));
        put(
            api,
            "/v1/schedules/idle",
            json!({"every": "1h", "job": {"tasks": {"a": {"run": noting("idle")}}}}),
        );
        api.post::<Schedule>("/v1/schedules/idle/pause", &json!({}));

        for gate in &gates {
            gate.wait_for_run(1);
        }
        let dir = cluster.dir().to_owned();
        let work =
            Self { dir, finished, delayed, gates, running, ledger, signers, committing, failing, failed };
        work.wait_for_a_tick();
        work
    }

    fn wait_for_a_tick(&self) {
        let before = lines(&self.dir.join("ticks")).len();
        wait_until("the schedule to fire", || lines(&self.dir.join("ticks")).len() > before + 1);
    }

    /// Ends one of the running tasks, without a word to any server.
    fn end_a_task(&self) {
        self.gates[0].open();
        self.gates[0].wait_for_run(1).pid.wait_until_gone();
    }

    /// Shows that a server takes work, unless it has given way to `upgraded`, and that the work is done.
    fn add_a_task(&mut self, server: &mut Server, upgraded: &Api) {
        let key = format!("added-{}", self.signers.len());
        let id = wait_for("a submit to be taken", || {
            let api = if has_given_way(server) { upgraded.clone() } else { server.api() };
            let reply =
                api.request("POST", "/v1/tasks", &[("idempotency-key", &key)], Some(&self.ledger.task()));
            Some(reply.ok().filter(|reply| reply.status != 503)?.parse::<Task>().id)
        });
        assert_succeeded_first_time(&upgraded.finished(id));
        self.signers.push(id);
    }

    fn check_what_was_stored(&self, api: &Api) {
        assert_eq!(api.task(self.finished.id), self.finished);
        assert_eq!(api.log(self.finished.id), "logged\n");
        assert_eq!(submit_once(api), self.finished.id);
        assert_eq!(api.task(self.delayed.id), self.delayed);
        assert_eq!(api.submit(json!({"kind": "k", "key": "key"})), self.delayed.id);
        assert_eq!(ended(api, &self.failed), self.failed);
        assert_eq!(api.task(self.signers[0]).state, TaskState::Ready, "the queue is still paused");
        assert_eq!(api.list::<Limit>("/v1/limits")[0].concurrency, Some(3));
        assert!(api.get::<Schedule>("/v1/schedules/idle").paused);
    }

    /// Lets everything end, and checks that each command has run once.
    fn finish(self, api: &Api) {
        self.check_what_was_stored(api);
        self.gates.iter().for_each(Gate::open);
        api.post::<Value>("/v1/queues/paused/resume", &json!({}));
        fs::write(self.dir.join("mended"), "").unwrap();
        api.request("POST", &format!("/v1/jobs/{}/retry", self.failed.id), &[], None).unwrap().parse::<Job>();
        api.post::<Schedule>("/v1/schedules/idle/resume", &json!({}));
        api.post::<Value>("/v1/schedules/idle/trigger", &json!({}));

        for id in self.running {
            let task = api.finished(id);
            assert_succeeded_first_time(&task);
            assert_eq!((output(&task), api.log(id).as_str()), ("1", "early\npassed\n"));
        }
        let states = [&self.committing, &self.failing, &self.failed].map(|job| ended(api, job).state);
        assert_eq!(states, [JobState::Succeeded, JobState::Failed, JobState::Succeeded]);
        self.signers.iter().for_each(|&id| assert_succeeded_first_time(&api.finished(id)));
        wait_until("the triggered job", || api.get::<Schedule>("/v1/schedules/idle").last.is_some());
        self.wait_for_a_tick();

        assert_eq!(self.gates.each_ref().map(|gate| gate.runs().len()), [1; 4]);
        assert_eq!(self.ledger.runs(), self.signers.iter().map(|&id| (id, 1)).collect());
        let mut record = lines(&self.dir.join("record"));
        record.sort();
        let fanned_out =
            ["given job x shared", "late job 3 shared", "made job 1 shared", "made job 2 shared"];
        let mut expected = [&["cleanup failed", "commit job", "idle", "kept"][..], &fanned_out].concat();
        expected.sort_unstable();
        assert_eq!(record, expected);
        let ticks = lines(&self.dir.join("ticks"));
        assert_eq!(
            ticks.iter().collect::<BTreeSet<_>>().len(),
            ticks.len(),
            "an instant ran twice: {ticks:?}"
        );
    }
}

const WORKER: [&str; 4] = ["--slots", "8", "--queue", "default,paused"];

#[test]
#[ignore = "needs the released programs"]
fn a_sqlite_store_is_upgraded_under_running_work_and_then_its_worker() {
    for crashes in [false, true] {
        let installation = Installation::new();
        let cluster = Cluster::on_sqlite(installation.program());
        let mut server = cluster.server(&patient(&[]));
        let mut worker = cluster.worker(&server, "w", &WORKER);
        let api = server.api();
        let mut work = Work::start(&cluster, &api);

        installation.upgrade();
        if crashes {
            server.kill();
        } else {
            assert!(server.terminate().success());
        }
        work.end_a_task();
        server.restart();
        work.add_a_task(&mut server, &api);
        // The second start reads what the first has migrated.
        server.kill();
        server.restart();
        work.finish(&api);

        let id = api.workers()[0].id;
        assert!(worker.terminate().success());
        worker.start_again();
        assert_succeeded_first_time(&api.finished(api.submit(json!({"run": "true"}))));
        assert_eq!(api.workers()[0].id, id, "the worker keeps the identity in its folder");
    }
}

/// `order` has the replicas' numbers, of which 0 is the active one at first.
fn upgrade_replicas(order: [usize; 3]) {
    let installation = Installation::new();
    let Some(cluster) = Cluster::on_postgres(installation.program()) else { return };
    let mut servers = [(); 3].map(|()| cluster.server(&patient(&[])));
    assert_eq!(servers[0].api().role(), Some(ServerRole::Active));
    let _worker = cluster.spawn_worker(&servers.each_ref().map(Server::url).join(","), "w", &WORKER);
    let mut work = Work::start(&cluster, &servers[0].api());

    installation.upgrade();
    for (step, number) in order.into_iter().enumerate() {
        assert!(servers[number].terminate().success() || has_given_way(&mut servers[number]));
        if step == 1 {
            work.end_a_task();
        }
        servers[number].restart();
        // Clients reach old and new replicas alike, for as long as both run.
        let upgraded = servers[number].api();
        for server in &mut servers {
            work.add_a_task(server, &upgraded);
        }
        work.wait_for_a_tick();
    }
    work.finish(&servers[0].api());
}

#[test]
#[ignore = "needs the released programs"]
fn replicas_are_upgraded_one_by_one_with_the_active_one_first() {
    upgrade_replicas([0, 1, 2]);
}

#[test]
#[ignore = "needs the released programs"]
fn replicas_are_upgraded_one_by_one_with_the_active_one_last() {
    upgrade_replicas([2, 1, 0]);
}
