//! A worker dies or falls silent under a task with a ten-hour timeout, while another stands by.

use std::time::{Duration, Instant};

use leasehold_testkit::{Cluster, Gate, Pid, Proxy, Server, Signal, Worker, wait_until};
use serde_json::json;

use crate::{Drill, Figure, cluster};

pub const DRILLS: &[Drill] = &[
    Drill { name: "worker killed with kill -9", run: killed },
    Drill { name: "worker and keeper both killed", run: killed_with_keeper },
    Drill { name: "worker frozen", run: frozen },
    Drill { name: "worker cut off", run: cut_off },
];

const KILLS: usize = 10;
/// A redial, and the five seconds that any stop may take.
const STALE_RUN_ENDS_WITHIN: Duration = Duration::from_secs(7);

/// The fields are dropped in order, and the cluster must go last.
struct Scene {
    holder: Worker,
    _other: Worker,
    proxy: Proxy,
    _server: Server,
    gate: Gate,
    /// The first run's shell, and a child of it in a session of its own.
    processes: Vec<Pid>,
    _cluster: Cluster,
}

impl Scene {
    fn new() -> Self {
        let cluster = cluster();
        let server = cluster.server(&[]);
        let (gate, proxy) = (cluster.gate(), Proxy::to(server.address()));
        let holder = cluster.spawn_worker(&proxy.url(), "holder", &[]);
        let child = r#"setsid sleep 600 & echo $! > "child-$LEASEHOLD_ATTEMPT""#;
        server.api().submit(gate.task_with(json!({"run": child, "timeout": "10h"})));
        let shell = gate.wait_for_run(1).pid;
        let child = std::fs::read_to_string(cluster.dir().join("child-1")).expect("the command wrote it");
        let processes = vec![shell, Pid::of(child.trim().parse().expect("a pid"))];
        let other = cluster.worker(&server, "other", &[]);
        Self { holder, _other: other, proxy, _server: server, gate, processes, _cluster: cluster }
    }

    /// From just before the fault until the task's command is seen to run again.
    fn time_to_move(&mut self, fault: impl FnOnce(&mut Self)) -> Duration {
        let began = Instant::now();
        fault(self);
        self.gate.wait_for_run(2);
        began.elapsed()
    }

    /// From just before the worker's return until nothing of the first run is left.
    fn time_to_stop(&mut self, remedy: impl FnOnce(&mut Self)) -> Figure {
        let began = Instant::now();
        remedy(self);
        wait_until("the stale run to end", || self.processes_left() == 0);
        Figure::time("the stale run ends, after the worker's return", began.elapsed(), STALE_RUN_ENDS_WITHIN)
    }

    fn processes_left(&self) -> usize {
        self.processes.iter().filter(|process| process.is_alive()).count()
    }
}

fn killed() -> Vec<Figure> {
    let (mut slowest, mut left) = (Duration::ZERO, 0);
    for _ in 0..KILLS {
        let mut scene = Scene::new();
        slowest = slowest.max(scene.time_to_move(|scene| scene.holder.signal(Signal::KILL)));
        left += scene.processes_left();
    }
    vec![
        Figure::time("its task starts elsewhere (slowest of 10)", slowest, Duration::from_millis(500)),
        Figure::count("processes left by then", left, 0),
    ]
}

fn killed_with_keeper() -> Vec<Figure> {
    let mut scene = Scene::new();
    let moved = scene.time_to_move(|scene| scene.holder.kill_with_keeper());
    vec![
        Figure::time("its task starts elsewhere", moved, Duration::from_secs(3)),
        scene.time_to_stop(|scene| scene.holder.start_again()),
    ]
}

fn frozen() -> Vec<Figure> {
    silent(|scene| scene.holder.pid().freeze(), |scene| scene.holder.pid().thaw())
}

fn cut_off() -> Vec<Figure> {
    silent(|scene| scene.proxy.cut(), |scene| scene.proxy.heal())
}

fn silent(fault: fn(&mut Scene), remedy: fn(&mut Scene)) -> Vec<Figure> {
    let mut scene = Scene::new();
    let moved = scene.time_to_move(fault);
    vec![
        Figure::time("its task starts elsewhere", moved, Duration::from_secs(11)),
        scene.time_to_stop(remedy),
    ]
}
