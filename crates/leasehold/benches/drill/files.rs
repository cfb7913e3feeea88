//! A task's files meet an outage, and a training loop's machine dies.

use std::thread::sleep;
use std::time::Duration;

use leasehold_model::TaskState;
use leasehold_testkit::wait_until;
use serde_json::json;

use crate::{Drill, Figure, cluster};

pub const DRILLS: &[Drill] = &[
    Drill { name: "a task that keeps 100 MB ends while the server is away for 45 s", run: away },
    Drill { name: "a training loop's machine dies, with its disk", run: training },
];

const BLOBS: [&str; 2] = ["--blobs", "blobs"];

fn away() -> Vec<Figure> {
    let cluster = cluster();
    let (mut server, gate) = (cluster.server(&BLOBS), cluster.gate());
    let _workers = ["one", "two"].map(|name| cluster.worker(&server, name, &[]));
    let task = gate.task_with(
        json!({"run": "head -c 100000000 /dev/urandom > data; cksum data > sum", "keep": ["data", "sum"]}),
    );
    let id = server.api().submit(task);
    gate.wait_for_run(1);
    server.kill();
    gate.open();
    sleep(Duration::from_secs(45));
    server.restart();
    let kept = server.api().finished(id).kept.expect("kept files");
    let check = server.api().submit(json!({"run": "cksum data | cmp - sum", "files": [{"tree": kept.tree}]}));
    let is_whole = server.api().finished(check).state == TaskState::Succeeded;
    vec![
        Figure::count("reruns", gate.runs().len() - 1, 0),
        Figure::count("deliveries that are whole", is_whole.into(), 1),
    ]
}

fn training() -> Vec<Figure> {
    const EPOCHS: usize = 20;
    /// Each epoch adds a line to weights of 50 MB, so their end tells whether any was lost or repeated.
    const LOOP: &str = r#"
        set -e
        done=$(leasehold ctx load model) || { done=0; head -c 50000000 /dev/urandom > weights; echo >> weights; }
        for epoch in $(seq $((done + 1)) "$EPOCHS"); do
            echo "$epoch" >> "$PAID"; sleep 0.2; echo "$epoch" >> weights
            leasehold ctx save model "$epoch" --files weights
        done
        test "$(tail -c +50000002 weights)" = "$(seq "$EPOCHS")"
    "#;
    let cluster = cluster();
    let (server, paid) = (cluster.server(&BLOBS), cluster.dir().join("paid"));
    let mut first = cluster.worker(&server, "first", &[]);
    let id = server
        .api()
        .submit(json!({"run": LOOP, "keep": "weights", "env": {"PAID": paid, "EPOCHS": EPOCHS.to_string()}}));
    let epochs_paid = || std::fs::read_to_string(&paid).unwrap_or_default().lines().count();
    wait_until("half of the epochs", || epochs_paid() > EPOCHS / 2);
    first.kill_with_descendants(9);
    std::fs::remove_dir_all(first.dir()).unwrap();
    let _second = cluster.worker(&server, "second", &[]);
    let has_succeeded = server.api().finished(id).state == TaskState::Succeeded;
    vec![
        Figure::count("runs that end with the right weights", has_succeeded.into(), 1),
        Figure::at_most("epochs paid, of 20", epochs_paid(), EPOCHS + 1),
    ]
}
