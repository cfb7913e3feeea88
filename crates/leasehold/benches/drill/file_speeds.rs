//! How fast files travel and how soon the cache answers, each beside a tool that does the same on one machine.

use std::fmt::Write as _;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant, SystemTime};

use leasehold_model::{Job, JobState, Task, TaskState};
use leasehold_testkit::{Cluster, Server, Worker, tool};
use serde_json::{Map, Value, json};

use crate::{Drill, Figure, cluster};

pub const DRILLS: &[Drill] = &[
    Drill { name: "speed of files: 2 GiB from one worker's task to another's", run: large },
    Drill { name: "speed of files: a tree of 20,000 small ones", run: small },
    Drill { name: "speed of files: a graph of 1,000 cached tasks", run: cached },
];

const ROUNDS: usize = 5;
const SETTLE: &str = "sync; sleep 5";

/// The fields are dropped in order, and the cluster must go last.
struct Scene {
    server: Server,
    cluster: Cluster,
}

fn median(measure: impl FnMut() -> Duration) -> Duration {
    let mut times = Vec::from_iter(std::iter::repeat_with(measure).take(ROUNDS));
    times.sort();
    times[ROUNDS / 2]
}

/// How long a command takes, and what it prints.
fn timed(command: &mut Command) -> (Duration, String) {
    let (began, output) = (Instant::now(), command.output().unwrap());
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    (began.elapsed(), String::from_utf8_lossy(&output.stdout).trim().into())
}

impl Scene {
    fn new() -> Self {
        let cluster = cluster();
        Self { server: cluster.server(&["--blobs", "blobs"]), cluster }
    }

    fn worker(&self, queue: &str) -> Worker {
        self.cluster.worker(&self.server, queue, &["--queue", queue])
    }

    fn shell(&self, script: &str) -> Duration {
        timed(Command::new("sh").args(["-ec", script]).current_dir(self.cluster.dir())).0
    }

    fn leasehold(&self, arguments: &[&str]) -> (Duration, String) {
        timed(self.cluster.command(arguments).env("LEASEHOLD_SERVER", self.server.url()))
    }

    fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        let path = self.cluster.dir().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    /// The time that `date +%s.%N` has written to a file, since 1970.
    fn stamp(&self, name: &str) -> Duration {
        Duration::from_secs_f64(
            fs::read_to_string(self.cluster.dir().join(name)).unwrap().trim().parse().unwrap(),
        )
    }

    fn bytes_received(&self) -> usize {
        let metrics = self.server.api().request("GET", "/metrics", &[], None).unwrap().text();
        let value = metrics
            .lines()
            .find_map(|line| line.strip_prefix(r#"leasehold_blob_bytes_total{way="received"} "#));
        value.unwrap().parse().unwrap()
    }
}

/// A virtual machine may give its free memory back within seconds, and then writes to it several times more slowly. So
/// the copy and the transfer each begin after the same pause. The best case of `cp`, which a transfer that leaves
/// several copies cannot have, is to write into what it has only just freed.
fn large() -> Vec<Figure> {
    let home = Scene::new();
    home.shell("head -c 2147483648 /dev/urandom > data; sync");
    let (mut copies, mut most_memory) = (Vec::new(), [0; 3]);
    let took = median(|| {
        home.shell(SETTLE);
        copies.push(home.shell("cp data copy; sync"));
        home.shell("rm copy");
        let (took, memory) = transfer(&home.cluster.dir().join("data"));
        most_memory = std::array::from_fn(|at| most_memory[at].max(memory[at]));
        took
    });
    let best_case = median(|| {
        let copying = home.shell("cp data copy; sync");
        home.shell("rm copy; sync");
        copying
    });
    vec![
        Figure::ratio("against cp and sync", took, median(|| copies.pop().unwrap()), 3.0),
        Figure::ratio("against cp into memory that it has just freed", took, best_case, 3.0),
        Figure::at_most("more memory in the server, MiB", most_memory[0], 99),
        Figure::at_most("in the worker that sends", most_memory[1], 99),
        Figure::at_most("in the worker that fetches", most_memory[2], 99),
    ]
}

/// The time from the end of one command to the start of the next, and the MiB that the server and each worker grow by.
fn transfer(data: &Path) -> (Duration, [usize; 3]) {
    let scene = Scene::new();
    let workers = [scene.worker("from"), scene.worker("to")];
    let processes = [scene.server.pid(), workers[0].pid(), workers[1].pid()];
    let before = processes.map(|process| process.memory());
    let make = format!(r#"cp "$DATA" data; {SETTLE}; date +%s.%N > "$HERE/ended""#);
    let job = json!({"env": {"HERE": scene.cluster.dir(), "DATA": data}, "tasks": {
        "make": {"queue": "from", "run": make, "keep": "data"},
        "use": {"queue": "to", "needs": "make", "run": r#"date +%s.%N > "$HERE/began"; cmp data "$DATA""#},
    }});
    scene.write("job.json", job.to_string());
    scene.leasehold(&["run", "job.json"]);
    let more = |at: usize| (processes[at].peak_memory().saturating_sub(before[at]) >> 20) as usize;
    (scene.stamp("began") - scene.stamp("ended"), std::array::from_fn(more))
}

fn small() -> Vec<Figure> {
    let scene = Scene::new();
    let mut round = 0;
    // Each round has new content, so that nothing of it is on the server or the worker.
    let mut fill = || {
        round += 1;
        for number in 0..20_000 {
            scene.write(
                &format!("tree/{}/{number}.txt", number % 200),
                format!("{round} {number}\n").repeat(50 + number % 500),
            );
        }
        scene.shell("sync");
    };
    fill();
    let mut copies = 0;
    let tar = median(|| {
        copies += 1;
        scene.shell("sync");
        scene.shell(&format!("mkdir copy{copies}; tar -cf - tree | tar -xf - -C copy{copies}"))
    });
    let here = format!("HERE={}", scene.cluster.dir().display());
    let task = [
        "--files",
        "tree",
        "--env",
        &here,
        "--run",
        r#"date +%s.%N > "$HERE/began"; mv tree "$HERE/got-$LEASEHOLD_TASK_ID""#,
    ];
    let cold = median(|| {
        fill();
        let _worker = scene.worker("default");
        let submitted_at = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap();
        let id = scene.leasehold(&[&["submit"], &task[..]].concat()).1.parse().unwrap();
        assert_eq!(scene.server.api().finished(id).state, TaskState::Succeeded);
        scene.stamp("began") - submitted_at
    });

    // Neither git nor Leasehold trusts the times of a file that has only just been written.
    scene.shell("sleep 2; cd tree; git init -q; git add .; git -c user.name=a -c user.email=a@a -c gc.auto=0 commit -qm all; sync");
    let status =
        median(|| timed(Command::new("git").arg("status").current_dir(scene.cluster.dir().join("tree"))).0);
    let submit = || scene.leasehold(&[&["submit", "--queue", "unserved"], &task[..]].concat()).0;
    let received = scene.bytes_received();
    submit();
    let again = median(submit);
    vec![
        Figure::ratio("submit to a cold worker, against tar", cold, tar, 3.0),
        Figure::ratio("submitted again, against git status", again, status, 3.0),
        Figure::count("bytes uploaded then", scene.bytes_received() - received, 0),
    ]
}

/// Each of 900 tasks turns a source into an object, each of 99 joins some of those, and the last joins them all.
fn cached() -> Vec<Figure> {
    const SOURCES: usize = 900;
    const GROUPS: usize = 99;
    let scene = Scene::new();
    let _worker = scene.worker("default");
    let (mut tasks, mut snakefile) = (Map::new(), String::new());
    let mut add = |name: String, source: Option<String>, needs: Vec<String>| {
        let inputs = Vec::from_iter(source.iter().chain(&needs));
        let run =
            format!("cat {} > {name}", inputs.iter().map(|it| it.as_str()).collect::<Vec<_>>().join(" "));
        let _ =
            writeln!(snakefile, "rule {name}:\n  input: {inputs:?}\n  output: {name:?}\n  shell: {run:?}");
        tasks.insert(name.clone(), json!({"run": run, "files": source, "needs": needs, "keep": name}));
    };
    add("all".into(), None, (0..GROUPS).map(|group| format!("g{group}")).collect());
    for group in 0..GROUPS {
        add(
            format!("g{group}"),
            None,
            (group..SOURCES).step_by(GROUPS).map(|source| format!("o{source}")).collect(),
        );
    }
    for source in 0..SOURCES {
        scene.write(&format!("graph/src/{source}"), format!("{source}\n"));
        add(format!("o{source}"), Some(format!("src/{source}")), Vec::new());
    }
    scene.write(
        "graph/job.json",
        json!({"defaults": {"cache": true}, "tasks": Value::Object(tasks)}).to_string(),
    );
    scene.write("graph/Snakefile", snakefile);
    let run = || {
        let (took, printed) = scene.leasehold(&["run", "--json", "graph/job.json"]);
        let job: Job = serde_json::from_str(&printed).unwrap();
        assert_eq!(job.state, JobState::Succeeded);
        (
            took,
            scene
                .server
                .api()
                .list::<Task>(&format!("/v1/tasks?job={}", job.id))
                .iter()
                .filter(|task| !task.cached)
                .count(),
        )
    };
    run();
    let (mut ran, mut figures) = (0, Vec::new());
    let took = median(|| {
        let (took, count) = run();
        ran += count;
        took
    });
    figures.push(Figure::count("tasks run when nothing has changed", ran, 0));
    if let Some(program) = tool("snakemake") {
        let snakemake = || {
            timed(
                Command::new(&program).args(["--cores", "2"]).current_dir(scene.cluster.dir().join("graph")),
            )
            .0
        };
        snakemake();
        figures.push(Figure::ratio("that run, against Snakemake's", took, median(snakemake), 1.0));
    }
    scene.write("graph/src/7", "changed\n");
    figures.push(Figure::count("tasks run after one source has changed", run().1, 3));
    figures
}
