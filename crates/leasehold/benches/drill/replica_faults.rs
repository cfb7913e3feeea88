//! Replicas on PostgreSQL lose their active server, or the database, with tasks running and 500 ready.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::sleep;
use std::time::{Duration, Instant};

use leasehold_client::{Client, TaskSpec};
use leasehold_model::{ServerRole, Stats, TaskId, TaskState};
use leasehold_testkit::{Cluster, Gate, Ledger, Postgres, Server, Signal, Worker, wait_for, wait_until};

use crate::{Drill, Figure, cluster};

pub const DRILLS: &[Drill] = &[
    Drill { name: "active replica gets SIGTERM", run: terminated },
    Drill { name: "active replica killed", run: killed },
    Drill { name: "active replica frozen", run: frozen },
    Drill { name: "PostgreSQL under replicas crashes, and is back 20 s later", run: database_crashed },
    Drill { name: "three replicas restarted in turn, under load", run: rolling_restart },
];

const RUNNING: usize = 6;
const READY: usize = 500;

/// The fields are dropped in order, and the cluster must go last.
struct Scene {
    workers: Vec<Worker>,
    /// The first is active.
    servers: [Server; 3],
    running: Vec<(Gate, TaskId)>,
    ledger: Ledger,
    /// The tasks that sign the ledger.
    ready: Vec<TaskId>,
    cluster: Cluster,
    postgres: Postgres,
}

impl Scene {
    /// The running tasks take every slot, so the others stay ready.
    fn new() -> Self {
        let postgres = Postgres::start().expect("PostgreSQL to be installed");
        let cluster = cluster().with_store(postgres.url());
        let (servers, ledger) = ([(); 3].map(|()| cluster.server(&[])), cluster.ledger());
        let mut scene = Self {
            workers: Vec::new(),
            servers,
            running: Vec::new(),
            ledger,
            ready: Vec::new(),
            cluster,
            postgres,
        };
        for name in ["a", "b", "c"] {
            scene.add_worker(name, RUNNING / 3);
        }
        let api = scene.servers[0].api();
        for _ in 0..RUNNING {
            let gate = scene.cluster.gate();
            let id = api.submit(gate.task());
            gate.wait_for_run(1);
            scene.running.push((gate, id));
        }
        scene.ready = api.submit_all((0..READY).map(|_| scene.ledger.task()));
        scene
    }

    fn urls(&self) -> String {
        self.servers.each_ref().map(Server::url).join(",")
    }

    fn add_worker(&mut self, name: &str, slots: usize) {
        self.workers.push(self.cluster.spawn_worker(&self.urls(), name, &["--slots", &slots.to_string()]));
    }

    /// From just before the signal until a standby is active and has stored a task. Half the running
    /// tasks end meanwhile.
    fn time_to_take_over(&mut self, signal: Signal, most: Duration) -> Figure {
        let began = Instant::now();
        self.servers[0].signal(signal);
        self.running.iter().step_by(2).for_each(|(gate, _)| gate.open());
        let is_active = |server: &&Server| server.api().role() == Some(ServerRole::Active);
        let successor = wait_for("a takeover", || self.servers[1..].iter().find(is_active));
        self.ready.push(successor.api().submit(self.ledger.task()));
        Figure::time("a standby accepts submits", began.elapsed(), most)
    }

    /// An idle worker joins, which would be given any task whose lease had been harmed.
    fn finish(mut self, figure: Figure) -> Vec<Figure> {
        self.add_worker("idle", RUNNING);
        let api = self.servers[1].api();
        wait_until("the ready tasks to run", || self.ledger.runs().len() >= self.ready.len());
        sleep(Duration::from_secs(12));
        self.running.iter().for_each(|(gate, _)| gate.open());
        wait_until("every task to finish", || api.get::<Stats>("/v1/stats").tasks.unfinished() == 0);

        let (runs, counts) = (self.ledger.runs(), api.get::<Stats>("/v1/stats").tasks);
        let reruns = self
            .running
            .iter()
            .map(|(gate, _)| gate.runs().len())
            .chain(runs.values().copied())
            .map(|runs| runs - 1);
        let is_lost =
            |(_, id): &&(Gate, TaskId)| api.task(*id).output.is_none_or(|output| output.as_str() != "1");
        let lost = self.running.iter().filter(is_lost).count()
            + (counts.total() - counts[TaskState::Succeeded]) as usize;
        let once = self.ready.iter().filter(|id| runs.get(id) == Some(&1)).count();
        vec![
            figure,
            Figure::count("reruns", reruns.sum(), 0),
            Figure::count("results lost", lost, 0),
            Figure::count("ready tasks that ran once", once, self.ready.len()),
            Figure::count("tasks that nobody submitted", runs.len() - self.ready.len(), 0),
        ]
    }
}

fn terminated() -> Vec<Figure> {
    let mut scene = Scene::new();
    let figure = scene.time_to_take_over(Signal::TERM, Duration::from_secs(1));
    scene.finish(figure)
}

fn killed() -> Vec<Figure> {
    let mut scene = Scene::new();
    let figure = scene.time_to_take_over(Signal::KILL, Duration::from_secs(5));
    scene.finish(figure)
}

fn frozen() -> Vec<Figure> {
    let mut scene = Scene::new();
    let figure = scene.time_to_take_over(Signal::STOP, Duration::from_secs(5));
    sleep(Duration::from_secs(5));
    scene.servers[0].pid().thaw();
    scene.finish(figure)
}

fn database_crashed() -> Vec<Figure> {
    let mut scene = Scene::new();
    scene.postgres.crash();
    scene.running.iter().step_by(2).for_each(|(gate, _)| gate.open());
    sleep(Duration::from_secs(20));
    scene.postgres.resume();
    let back = Instant::now();
    wait_until("a ready task to run", || !scene.ledger.runs().is_empty());
    let figure =
        Figure::time("work resumes, after the database's return", back.elapsed(), Duration::from_secs(10));
    wait_until("a replica to be ready", || scene.servers[1].api().is_ready());
    scene.ready.push(scene.servers[1].api().submit(scene.ledger.task()));
    scene.finish(figure)
}

/// Rust clients that know all three URLs submit and wait. A plain HTTP client, which never tries again, does
/// the same behind a load balancer: a replica is taken out of its rotation before it is stopped.
fn rolling_restart() -> Vec<Figure> {
    let mut scene = Scene::new();
    scene.add_worker("spare", 4);
    let (task, urls, apis) = (scene.ledger.task(), scene.urls(), scene.servers.each_ref().map(Server::api));
    let (done, in_rotation) = (AtomicBool::new(false), [(); 3].map(|()| std::sync::RwLock::new(())));

    let rust_client = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime");
        let spec: TaskSpec = serde_json::from_str(&task.to_string()).expect("a task");
        let client = Client::new(&urls).expect("URLs");
        let call = async || {
            let id = client.submit(spec.clone()).await?.id;
            client.wait(id).await.map(|_| id)
        };
        std::iter::from_fn(|| (!done.load(SeqCst)).then(|| runtime.block_on(call()).ok())).collect::<Vec<_>>()
    };
    let http_client = || {
        let call = |turn: usize| {
            let _in_use = in_rotation[turn % 3].try_read().ok()?;
            let ask = |method, path: &str, body| {
                apis[turn % 3].request(method, path, &[], body).ok().filter(|reply| reply.status == 200)
            };
            let id =
                ask("POST", "/v1/tasks", Some(&task)).map(|reply| reply.parse::<leasehold_model::Task>().id);
            Some(id.filter(|id| ask("GET", &format!("/v1/tasks/{id}?wait=1s"), None).is_some()))
        };
        (0..).take_while(|_| !done.load(SeqCst)).filter_map(call).collect::<Vec<_>>()
    };

    let outcomes: Vec<Option<TaskId>> = std::thread::scope(|threads| {
        let clients = [
            threads.spawn(rust_client),
            threads.spawn(rust_client),
            threads.spawn(http_client),
            threads.spawn(http_client),
        ];
        for turn in 0..6 {
            sleep(Duration::from_secs(1));
            let _out_of_rotation = in_rotation[turn % 3].write();
            scene.servers[turn % 3].terminate();
            scene.servers[turn % 3].restart();
        }
        done.store(true, SeqCst);
        clients.into_iter().flat_map(|client| client.join().expect("no panic")).collect()
    });
    scene.ready.extend(outcomes.iter().flatten());
    let errors = outcomes.iter().filter(|outcome| outcome.is_none()).count();
    scene.finish(Figure::count("errors that clients saw", errors, 0))
}
