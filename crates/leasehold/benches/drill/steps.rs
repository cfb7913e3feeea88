//! A task of paid steps meets a killed worker, new code, deploys and an outage; and a suspended task is woken.

use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};

use leasehold_model::{TaskId, TaskState};
use leasehold_testkit::{Cluster, Server, Worker, wait_until};
use serde_json::{Value, json};

use crate::{Drill, Figure, cluster};

pub const DRILLS: &[Drill] = &[
    Drill { name: "20 steps, and kill -9 of the worker, at 40 moments", run: killed },
    Drill { name: "the same, with a step inserted in the new code", run: inserted },
    Drill { name: "20 steps, and three deploys", run: deployed },
    Drill { name: "steps while the server is away for 45 s", run: away },
    Drill { name: "from send until a suspended task runs again", run: woken },
];

const STEPS: usize = 20;
/// Each step notes when it was paid for, and then works for `$PAUSE` seconds.
const AGENT: &str = r#"
    set -e
    for name in $(cat plan); do
        leasehold ctx step "$name" -- sh -c 'date +%s.%N >> paid; sleep $PAUSE'
    done
"#;

/// The fields are dropped in order, and the cluster must go last.
struct Scene {
    server: Server,
    cluster: Cluster,
}

impl Scene {
    fn new() -> Self {
        let cluster = cluster();
        Self { server: cluster.server(&[]), cluster }
    }

    fn worker(&self, options: &[&str]) -> Worker {
        self.cluster.worker(&self.server, "worker", options)
    }

    fn plan(&self, first: &str, steps: usize) {
        let names: Vec<_> = (0..steps).map(|step| step.to_string()).collect();
        std::fs::write(self.cluster.dir().join("plan"), format!("{first} {}", names.join(" "))).unwrap();
    }

    fn start(&self, steps: usize, pause: &str) -> TaskId {
        self.plan("", steps);
        std::fs::write(self.cluster.dir().join("paid"), "").unwrap();
        self.server
            .api()
            .submit(json!({"run": AGENT, "workdir": self.cluster.dir(), "env": {"PAUSE": pause}}))
    }

    /// The times in a file to which commands add them, in seconds since 1970.
    fn times(&self, file: &str) -> Vec<f64> {
        let text = std::fs::read_to_string(self.cluster.dir().join(file)).unwrap_or_default();
        text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')?.parse().ok()).collect()
    }

    fn wait_until_paid(&self, steps: usize) {
        wait_until("a step", || self.times("paid").len() >= steps);
    }

    fn succeeds(&self, id: TaskId) -> usize {
        (self.server.api().finished(id).state == TaskState::Succeeded).into()
    }
}

fn killed() -> Vec<Figure> {
    const MOMENTS: usize = 40;
    let (scene, mut most, mut succeeded) = (Scene::new(), 0, 0);
    let mut worker = scene.worker(&[]);
    for moment in 0..MOMENTS {
        let id = scene.start(STEPS, "0.02");
        scene.wait_until_paid(1 + moment % (STEPS - 2));
        // Together these fall on every part of a step and of its save.
        sleep(Duration::from_millis(moment as u64));
        worker.kill();
        worker = scene.cluster.spawn_worker(&scene.server.url(), "worker", &[]);
        succeeded += scene.succeeds(id);
        most = most.max(scene.times("paid").len());
    }
    vec![
        Figure::at_most("steps paid, in the worst run", most, STEPS + 1),
        Figure::count("runs that succeeded", succeeded, MOMENTS),
    ]
}

fn inserted() -> Vec<Figure> {
    let scene = Scene::new();
    let (mut worker, id) = (scene.worker(&[]), scene.start(STEPS, "0.2"));
    scene.wait_until_paid(15);
    scene.plan("inserted", STEPS);
    worker.kill();
    let _worker = scene.cluster.spawn_worker(&scene.server.url(), "next", &[]);
    let succeeded = Figure::count("runs that succeeded", scene.succeeds(id), 1);
    vec![succeeded, Figure::at_most("steps paid, with the new one", scene.times("paid").len(), STEPS + 2)]
}

fn deployed() -> Vec<Figure> {
    let scene = Scene::new();
    let (mut worker, id) = (scene.worker(&["--hand-back-at-save"]), scene.start(STEPS, "0.5"));
    let mut longest = Duration::ZERO;
    for paid in [5, 10, 15] {
        scene.wait_until_paid(paid);
        let mut old = std::mem::replace(&mut worker, scene.worker(&["--hand-back-at-save"]));
        let began = Instant::now();
        old.terminate();
        longest = longest.max(began.elapsed());
    }
    vec![
        Figure::count("runs that succeeded", scene.succeeds(id), 1),
        Figure::count("steps paid", scene.times("paid").len(), STEPS),
        Figure::time("the longest drain, with steps of 0.5 s", longest, Duration::from_secs(2)),
    ]
}

fn away() -> Vec<Figure> {
    const MANY: usize = 110;
    const PAUSE: f64 = 0.5;
    let mut scene = Scene::new();
    let (_worker, id) = (scene.worker(&[]), scene.start(MANY, &PAUSE.to_string()));
    scene.wait_until_paid(5);
    // A frozen server is the harder case: nothing tells the worker that no answer will come.
    scene.server.pid().freeze();
    sleep(Duration::from_secs(15));
    scene.server.kill();
    sleep(Duration::from_secs(30));
    scene.server.restart();
    let (succeeded, paid) = (scene.succeeds(id), scene.times("paid"));
    let longest = paid.windows(2).map(|pair| pair[1] - pair[0] - PAUSE).fold(0.0, f64::max);
    vec![
        Figure::count("runs that succeeded", succeeded, 1),
        Figure::time(
            "the longest wait between two steps",
            Duration::from_secs_f64(longest),
            Duration::from_secs(1),
        ),
        Figure::count("steps repeated", paid.len().saturating_sub(MANY), 0),
    ]
}

fn woken() -> Vec<Figure> {
    const TASKS: usize = 51;
    let scene = Scene::new();
    let (api, _worker) = (scene.server.api(), scene.worker(&["--slots", &TASKS.to_string()]));
    let task =
        json!({"run": "leasehold ctx receive go; date +%s.%N >> woke", "workdir": scene.cluster.dir()});
    let ids = api.submit_all(vec![task; TASKS]);
    ids.iter().for_each(|&id| drop(api.wait_for_task(id, "a suspension", |task| task.waits_for.is_some())));
    let wake = |(nth, &id): (usize, &TaskId)| {
        let sent = SystemTime::UNIX_EPOCH.elapsed().unwrap();
        api.post::<Value>(&format!("/v1/tasks/{id}/messages"), &json!({"topic": "go"}));
        api.finished(id);
        Duration::from_secs_f64(scene.times("woke")[nth]).saturating_sub(sent)
    };
    let mut times: Vec<_> = ids.iter().enumerate().map(wake).collect();
    times.sort();
    vec![Figure::time(
        "until its command is past the receive, median",
        times[TASKS / 2],
        Duration::from_millis(20),
    )]
}
