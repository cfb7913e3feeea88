//! The way from a worker to its server is slow, or is away for a moment.

use std::thread::sleep;
use std::time::{Duration, Instant};

use leasehold_testkit::Proxy;
use serde_json::json;

use crate::{Drill, Figure, cluster};

pub const DRILLS: &[Drill] = &[
    Drill { name: "worker on a link of 1 Mbit/s", run: slow },
    Drill { name: "proxy away for 1.85 s", run: proxy_away },
];

/// A megabyte takes 8 s to cross.
fn slow() -> Vec<Figure> {
    let cluster = cluster();
    let server = cluster.server(&[]);
    let (api, proxy) = (server.api(), Proxy::to(server.address()));
    proxy.throttle(125_000);
    let _worker = cluster.spawn_worker(&proxy.url(), "distant", &["--slots", "1"]);
    server.wait_for_worker("distant");

    let began = Instant::now();
    let large = api.submit(json!({"run": r#"printf '"%01000000d"' 0 > "$LEASEHOLD_OUTPUT""#}));
    let small = api.submit(json!({"run": "true"}));
    let attempts = [large, small].map(|id| api.finished(id).attempts.len());
    vec![
        Figure::time("a 1 MB output and a small one are stored", began.elapsed(), Duration::from_secs(9)),
        Figure::count("reruns", attempts.iter().sum::<usize>() - 2, 0),
    ]
}

/// Each task has a worker of its own, since each worker dials at times of its own.
fn proxy_away() -> Vec<Figure> {
    const TASKS: usize = 10;
    let cluster = cluster();
    let server = cluster.server(&[]);
    let (api, gate, proxy) = (server.api(), cluster.gate(), Proxy::to(server.address()));
    let _holders = [(); TASKS].map(|()| cluster.spawn_worker(&proxy.url(), "holder", &["--slots", "1"]));
    let ids = api.submit_all([(); TASKS].map(|()| gate.task()));
    gate.wait_for_run(TASKS);
    let _idle = cluster.worker(&server, "idle", &["--slots", &TASKS.to_string()]);

    for _ in 0..5 {
        proxy.go_away();
        sleep(Duration::from_millis(1850));
        proxy.heal();
        sleep(Duration::from_secs(2));
    }
    gate.open();
    ids.into_iter().for_each(|id| drop(api.finished(id)));
    vec![Figure::count("reruns of 10 tasks, after 5 absences", gate.runs().len() - TASKS, 0)]
}
