//! What idle schedules cost, and how promptly a due one starts among them.

use std::time::{Duration, Instant};

use leasehold_model::{Schedule, Task, TaskState, Timestamp};
use leasehold_testkit::{Api, Pid, wait_for};
use serde_json::{Value, json};

use crate::figure::Figure;
use crate::{Drill, cluster};

pub const DRILLS: &[Drill] =
    &[Drill { name: "100,000 schedules are idle, and one is due", run: idle_and_due }];

const WATCHED_FOR: Duration = Duration::from_secs(10);
const FIRINGS: usize = 40;

fn idle_and_due() -> Vec<Figure> {
    let cluster = cluster();
    let mut server = cluster.server(&[]);
    let api = server.api();
    let without = idle_cpu(server.pid());
    add_idle_schedules(&api);
    let with = idle_cpu(server.pid());

    server.kill();
    let began = Instant::now();
    server.restart();
    let restart = began.elapsed();

    // A new server reads its schedules in the background, and is not idle until it has.
    std::thread::sleep(Duration::from_secs(3));
    let _worker = cluster.worker(&server, "worker", &[]);
    let late = lateness(&api);
    let millis = Duration::from_millis;
    vec![
        Figure::time("CPU time that they add in 10 s", with.saturating_sub(without), millis(10)),
        Figure::time("from a restart until the server is ready", restart, millis(2000)),
        Figure::time("from an instant until its command runs, median", late[FIRINGS / 2], millis(50)),
        Figure::time("the same, worst of 40", late[FIRINGS - 1], millis(50)),
    ]
}

/// Their times are spread over a day that is months away, in several zones.
fn add_idle_schedules(api: &Api) {
    let month: u32 = Timestamp::now().to_string()[5..7].parse().expect("a month");
    let zones = ["UTC", "Europe/Berlin", "America/New_York", "Asia/Tokyo"];
    for batch in 0..10 {
        let schedule = |n: usize| {
            let cron = format!("{} {} 15 {} *", n % 60, n / 60 % 24, (month + 5) % 12 + 1);
            (
                format!("idle-{batch}-{n}"),
                json!({"cron": cron, "timezone": zones[n % 4], "task": {"run": "true"}}),
            )
        };
        let changed: Value =
            api.post("/v1/schedules", &json!({"set": Value::from_iter((0..10_000).map(schedule))}));
        assert_eq!(changed["added"].as_array().map(Vec::len), Some(10_000));
    }
}

fn idle_cpu(server: Pid) -> Duration {
    // The store tidies up for a moment after a start or a large write.
    std::thread::sleep(Duration::from_secs(3));
    let before = cpu_time(server);
    std::thread::sleep(WATCHED_FOR);
    cpu_time(server) - before
}

/// By all its threads, ended ones too, which Linux counts in hundredths of a second.
fn cpu_time(process: Pid) -> Duration {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", process.number())).expect("a process");
    let fields = stat.rsplit(") ").next().unwrap_or_default().split(' ');
    let ticks: u64 = fields.skip(11).take(2).map(|field| field.parse::<u64>().expect("a number")).sum();
    Duration::from_millis(ticks * 10)
}

/// How long after its instant each run read the clock, least first.
fn lateness(api: &Api) -> Vec<Duration> {
    let due =
        json!({"every": "250ms", "overlap": "allow", "task": {"run": "date +%s%3N > \"$LEASEHOLD_OUTPUT\""}});
    api.request("PUT", "/v1/schedules/due", &[], Some(&due)).expect("an answer").parse::<Schedule>();
    // Asking meanwhile would keep the server from being idle.
    std::thread::sleep(Duration::from_millis(250) * (FIRINGS as u32 + 1));
    let runs = wait_for("the runs to end", || {
        let runs = api.list::<Task>("/v1/tasks?limit=1000").into_iter().rev().take(FIRINGS);
        let ended: Vec<Task> = runs.filter(|task| task.state == TaskState::Succeeded).collect();
        (ended.len() == FIRINGS).then_some(ended)
    });
    let late = |task: Task| {
        let output = api.task(task.id).output.unwrap_or_default();
        let ran = Timestamp::from_millis(output.parse().expect("a time"));
        ran.since(task.scheduled_at.expect("an instant"))
    };
    let mut late: Vec<Duration> = runs.into_iter().map(late).collect();
    late.sort();
    late
}
