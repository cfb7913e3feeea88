//! The server, or the way to it, fails under twelve running tasks, while an idle worker stands by.

use std::thread::sleep;
use std::time::Duration;

use leasehold_model::{TaskId, TaskState};
use leasehold_testkit::{Cluster, Gate, Proxy, Server, Worker};

use crate::{Drill, Figure, cluster};

pub const DRILLS: &[Drill] = &[
    Drill { name: "server killed and away for 45 s, while 4 of 12 tasks finish", run: away },
    Drill { name: "server frozen for 25 s", run: frozen },
    Drill { name: "connections reset", run: reset },
];

const TASKS: usize = 12;
/// The tasks run on for longer than a lease after the fault, so that any harm to their leases shows.
const AFTERMATH: Duration = Duration::from_secs(12);

/// The fields are dropped in order, and the cluster must go last.
struct Scene {
    _workers: Vec<Worker>,
    proxy: Proxy,
    server: Server,
    tasks: Vec<(Gate, TaskId)>,
    _cluster: Cluster,
}

impl Scene {
    fn new() -> Self {
        let cluster = cluster();
        let server = cluster.server(&[]);
        let proxy = Proxy::to(server.address());
        let slots = (TASKS / 3).to_string();
        let busy = ["a", "b", "c"].map(|name| cluster.spawn_worker(&proxy.url(), name, &["--slots", &slots]));
        let start = |_| {
            let gate = cluster.gate();
            let id = server.api().submit(gate.task());
            gate.wait_for_run(1);
            (gate, id)
        };
        let tasks = (0..TASKS).map(start).collect();
        let idle = cluster.worker(&server, "idle", &["--slots", &TASKS.to_string()]);
        Self { _workers: busy.into_iter().chain([idle]).collect(), proxy, server, tasks, _cluster: cluster }
    }

    fn finish(self) -> Vec<Figure> {
        sleep(AFTERMATH);
        self.tasks.iter().for_each(|(gate, _)| gate.open());
        let is_first_result = |id| {
            let task = self.server.api().finished(id);
            task.state == TaskState::Succeeded && task.output.is_some_and(|output| output.as_str() == "1")
        };
        let kept = self.tasks.iter().filter(|(_, id)| is_first_result(*id)).count();
        let reruns = self.tasks.iter().map(|(gate, _)| gate.runs().len() - 1).sum();
        vec![Figure::count("reruns", reruns, 0), Figure::count("results kept", kept, TASKS)]
    }
}

fn away() -> Vec<Figure> {
    let mut scene = Scene::new();
    scene.server.kill();
    sleep(Duration::from_secs(5));
    scene.tasks.iter().step_by(3).for_each(|(gate, _)| gate.open());
    sleep(Duration::from_secs(40));
    scene.server.restart();
    scene.finish()
}

fn frozen() -> Vec<Figure> {
    let scene = Scene::new();
    scene.server.pid().freeze();
    sleep(Duration::from_secs(25));
    scene.server.pid().thaw();
    scene.finish()
}

fn reset() -> Vec<Figure> {
    let scene = Scene::new();
    scene.proxy.reset();
    scene.finish()
}
