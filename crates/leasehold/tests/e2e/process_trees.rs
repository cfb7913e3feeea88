//! However an attempt ends, its processes end with it.

use std::fs;

use leasehold_model::{Outcome, TaskState};
use leasehold_testkit::{Cluster, Pid, wait_for, wait_until};
use serde_json::{Value, json};

use crate::{assert_history, assert_succeeded_first_time, cluster, output, patient};

/// Three shells deep. The last ignores SIGTERM, and so does an orphan with a session and an environment of its
/// own. Each writes its pid to the file in `$1`.
const TREE: &str = r#"
    echo $$ >> "$1"
    if [ "$2" != ... ]; then sh tree.sh "$1" "$2."; exit; fi
    trap '' TERM
    (setsid env -i /bin/sh -c 'echo $$ >> "$0"; exec /bin/sleep 300' "$1" &)
    exec sleep 300"#;

fn tree_task(cluster: &Cluster, file: &str) -> Value {
    let script = cluster.dir().join("tree.sh");
    if !script.exists() {
        fs::write(script, TREE).unwrap();
    }
    json!({"run": ["sh", "tree.sh", file, "."], "lost_retries": 0})
}

fn pids(cluster: &Cluster, file: &str) -> Vec<Pid> {
    let text = fs::read_to_string(cluster.dir().join(file)).unwrap_or_default();
    text.lines().map(|line| Pid::of(line.parse().unwrap())).collect()
}

fn whole_tree(cluster: &Cluster, file: &str) -> Vec<Pid> {
    wait_for("the whole tree", || Some(pids(cluster, file)).filter(|tree| tree.len() == 4))
}

#[track_caller]
fn assert_gone(tree: &[Pid]) {
    assert!(!tree.is_empty() && tree.iter().all(|process| !process.is_alive()), "{tree:?}");
}

/// One tree is cancelled and one times out. A third, on the same worker, is not touched.
#[test]
fn a_cancel_or_a_timeout_ends_every_descendant_of_that_attempt_alone() {
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let api = server.api();
    let _worker = cluster.worker(&server, "worker", &["--slots", "3"]);
    let [cancelled, mut timed, spared] =
        ["cancelled", "timed", "spared"].map(|file| tree_task(&cluster, file));
    timed["timeout"] = json!("2s");
    let ids = api.submit_all([cancelled, timed, spared]);
    let [cancelled, spared] = ["cancelled", "spared"].map(|file| whole_tree(&cluster, file));

    api.cancel(ids[0]);

    assert_history(&api.stopped(ids[0]), TaskState::Cancelled, &[Outcome::Cancelled]);
    assert_gone(&cancelled);
    assert_history(&api.stopped(ids[1]), TaskState::Failed, &[Outcome::TimedOut]);
    assert_gone(&pids(&cluster, "timed"));
    assert!(spared.iter().all(|process| process.is_alive()));
}

/// The shell dies of the SIGTERM at once. Its child gets one too, and the time to clean up.
#[test]
fn a_stopped_command_may_clean_up_first() {
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let api = server.api();
    let _worker = cluster.worker(&server, "worker", &[]);
    let child = r#"trap 'sleep 1; echo cleaned; exit' TERM; echo started; while :; do sleep 0.1; done"#;
    let id = api.submit(json!({"run": r#"sh -c "$CHILD" 2>/dev/null; :"#, "env": {"CHILD": child}}));
    wait_until("the start", || api.log(id) == "started\n");

    api.cancel(id);

    api.stopped(id);
    wait_until("the cleanup", || api.log(id) == "started\ncleaned\n");
}

/// The tree is gone before the server hears of the worker's death.
#[test]
fn kill_9_of_the_worker_ends_every_descendant() {
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let mut worker = cluster.worker(&server, "worker", &[]);
    let id = server.api().submit(tree_task(&cluster, "pids"));
    let tree = whole_tree(&cluster, "pids");

    worker.kill();

    assert_history(&server.api().stopped(id), TaskState::Failed, &[Outcome::Lost]);
    assert_gone(&tree);
}

/// Nothing is left to end the tree, until the worker starts again. Another worker's tree is not touched.
#[test]
fn the_next_incarnation_ends_what_a_worker_killed_with_its_keeper_left() {
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let api = server.api();
    let mut worker = cluster.worker(&server, "worker", &["--slots", "1"]);
    let id = api.submit(tree_task(&cluster, "left"));
    let left = whole_tree(&cluster, "left");
    let _other = cluster.worker(&server, "other", &[]);
    api.submit(tree_task(&cluster, "spared"));
    let spared = whole_tree(&cluster, "spared");

    worker.kill_with_keeper();
    assert!(left.iter().all(|process| process.is_alive()));
    worker.start_again();

    assert_history(&api.stopped(id), TaskState::Failed, &[Outcome::Lost]);
    assert_gone(&left);
    assert!(spared.iter().all(|process| process.is_alive()));
}

/// A command exits and leaves a child that holds its stdout, 500 times.
#[test]
fn leftovers_do_not_hold_up_a_task_or_pile_up() {
    const SLOTS: usize = 16;
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let api = server.api();
    let worker = cluster.worker(&server, "worker", &["--slots", &SLOTS.to_string()]);
    let keeper = worker.keeper();
    let open_at_first = [worker.pid().open_files(), keeper.open_files()];

    let task = json!({"run": r#"sleep 300 & echo $! > "$LEASEHOLD_OUTPUT"; echo done"#, "input": "a secret"});
    for id in api.submit_all(vec![task; 500]) {
        let task = api.stopped(id);
        assert_succeeded_first_time(&task);
        assert!(!Pid::of(output(&task).parse().unwrap()).is_alive());
    }

    let reapers = keeper.children();
    assert!(reapers.len() <= SLOTS);
    for reaper in &reapers {
        assert!(reaper.children().is_empty() && reaper.open_files() < 20);
    }
    // Each has a socket for each reaper, and the worker may have dialled a connection for logs.
    assert!(worker.pid().open_files() <= open_at_first[0] + SLOTS + 4);
    assert!(keeper.open_files() <= open_at_first[1] + SLOTS);
    // Each reaper keeps its input file, with nothing of an input left in it.
    let files = worker.dir().join("scratch").read_dir().unwrap();
    let sizes: Vec<u64> = files.map(|file| file.unwrap().metadata().unwrap().len()).collect();
    assert!(sizes.len() <= reapers.len() && sizes.iter().all(|size| *size == 1), "{sizes:?}");
}
