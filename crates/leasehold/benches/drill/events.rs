//! How soon a hook hears of a failure, and how fast an action by a filter is.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use leasehold_model::Acted;
use leasehold_testkit::{Api, Receiver};
use serde_json::{Value, json};

use crate::figure::Figure;
use crate::{Drill, cluster};

pub const DRILLS: &[Drill] = &[
    Drill { name: "events: a task fails, and a hook is told", run: told },
    Drill { name: "events: the server is killed before a hook has accepted", run: server_killed },
    Drill { name: "events: a hook's receiver is down for a minute", run: receiver_down },
    Drill { name: "events: 100,000 tasks are cancelled by a filter", run: cancel_many },
];

fn add_hook(api: &Api) -> Receiver {
    let receiver = Receiver::start();
    api.post::<Value>("/v1/hooks", &json!({"name": "drill", "url": receiver.url()}));
    receiver
}

fn doomed() -> Value {
    json!({"run": "false", "name": "doomed"})
}

/// Ten failures are one burst, so none waits for the pace of a storm.
fn told() -> Vec<Figure> {
    let cluster = cluster();
    let server = cluster.server(&[]);
    let (_worker, receiver) = (cluster.worker(&server, "worker", &[]), add_hook(&server.api()));
    let times = (0..10).map(|_| {
        let began = Instant::now();
        server.api().submit(doomed());
        receiver.delivery().answer("200 OK");
        began.elapsed()
    });
    let slowest = times.max().unwrap_or_default();
    vec![Figure::time("from the submit to the message, slowest of 10", slowest, Duration::from_secs(1))]
}

fn server_killed() -> Vec<Figure> {
    let cluster = cluster();
    let mut server = cluster.server(&[]);
    let (_worker, receiver) = (cluster.worker(&server, "worker", &[]), add_hook(&server.api()));
    server.api().submit(doomed());
    let _unanswered = receiver.delivery();
    server.kill();
    let began = Instant::now();
    server.restart();
    let message = receiver.delivery().answer("200 OK");
    vec![
        Figure::time("from the restart to the message", began.elapsed(), Duration::from_secs(2)),
        Figure::count("failures in it", message.names().len(), 1),
    ]
}

fn receiver_down() -> Vec<Figure> {
    let cluster = cluster();
    let server = cluster.server(&[]);
    let (_worker, receiver) = (cluster.worker(&server, "worker", &[]), add_hook(&server.api()));
    server.api().submit(doomed());
    let back = Instant::now() + Duration::from_secs(60);
    while Instant::now() < back {
        drop(receiver.try_delivery());
        std::thread::sleep(Duration::from_millis(10));
    }
    let message = receiver.delivery().answer("200 OK");
    vec![
        Figure::time("from its return to the message", back.elapsed(), Duration::from_secs(31)),
        Figure::count("failures in it", message.names().len(), 1),
    ]
}

fn cancel_many() -> Vec<Figure> {
    let cluster = cluster();
    let server = cluster.server(&[]);
    for _ in 0..10 {
        server.api().submit_all(vec![json!({"kind": "k", "meta": {"release": "bad"}}); 10_000]);
    }
    let is_done = AtomicBool::new(false);
    let (count, time, longest) = std::thread::scope(|scope| {
        let api = server.api();
        let bystander = scope.spawn(|| longest_submit(api, &is_done));
        let began = Instant::now();
        let count = cancel_all(&server.api(), "meta=release=bad");
        let time = began.elapsed();
        is_done.store(true, Ordering::Relaxed);
        (count, time, bystander.join().expect("its submits succeed"))
    });
    vec![
        Figure::count("tasks cancelled", count, 100_000),
        Figure::time("that takes", time, Duration::from_secs(3)),
        Figure::time("the longest wait of a submit meanwhile", longest, Duration::from_millis(500)),
    ]
}

fn cancel_all(api: &Api, filter: &str) -> usize {
    let (mut count, mut cursor) = (0, String::new());
    loop {
        let piece: Acted = api.post(&format!("/v1/tasks/cancel?{filter}{cursor}"), &json!({}));
        count += piece.count as usize;
        let Some(next) = piece.next else { return count };
        cursor = format!("&cursor={next}");
    }
}

fn longest_submit(api: Api, is_done: &AtomicBool) -> Duration {
    let mut longest = Duration::ZERO;
    while !is_done.load(Ordering::Relaxed) {
        let began = Instant::now();
        api.submit(json!({"kind": "k"}));
        longest = longest.max(began.elapsed());
        std::thread::sleep(Duration::from_millis(10));
    }
    longest
}
