//! Schedules through outages of real servers and workers.

use std::time::Duration;

use leasehold_model::{Outcome, Page, Schedule, ScheduleEvent, Task, TaskState, Timestamp};
use leasehold_testkit::{Api, Postgres, Server, wait_for, wait_until};
use serde_json::{Value, json};

use crate::{assert_history, cluster, patient};

#[track_caller]
fn set(api: &Api, path: &str, fields: &Value) -> Schedule {
    api.request("PUT", &format!("/v1/schedules/{path}"), &[], Some(fields)).unwrap().parse()
}

/// The tasks that schedules have started, oldest first.
fn runs(api: &Api) -> Vec<Task> {
    let (mut tasks, mut cursor) = (Vec::new(), Some(String::new()));
    while let Some(from) = cursor {
        let page: Page<Task> = api.get(&format!("/v1/tasks?limit=1000&cursor={from}"));
        tasks.extend(page.items);
        cursor = page.next;
    }
    tasks.reverse();
    tasks
}

const INTERVAL: Duration = Duration::from_millis(700);

fn owed_a_run_each() -> Value {
    json!({"every": "700ms", "missed": "all", "overlap": "allow", "task": {"kind": "tick"}})
}

/// Waits for a run whose instant is yet to come, and checks that each before it got exactly one.
#[track_caller]
fn assert_one_run_each(api: &Api, first: Timestamp) {
    let now = Timestamp::now();
    let instants = wait_for("the next run", || {
        let instants: Vec<_> = runs(api).iter().map(|task| task.scheduled_at.unwrap()).collect();
        (instants.last() > Some(&now)).then_some(instants)
    });
    let expected: Vec<_> = (0..instants.len() as u32).map(|nth| first + INTERVAL * nth).collect();
    assert_eq!(instants, expected);
}

/// The server is killed as soon as it is up, again and again, and a deploy adds the schedule each time.
#[test]
fn restarts_keep_an_intervals_phase_and_fire_each_instant_once() {
    let cluster = cluster();
    let mut server = cluster.server(&patient(&[]));
    let api = server.api();
    let first = set(&api, "tick", &owed_a_run_each()).next.unwrap();
    while Timestamp::now() < first + INTERVAL * 3 {
        server.kill();
        server.restart();
        set(&api, "tick", &owed_a_run_each());
    }
    assert_one_run_each(&api, first);
}

/// Of two replicas, whichever is active is killed and started again as the standby.
#[test]
fn replicas_that_are_killed_in_turn_fire_each_instant_once() {
    let Some(postgres) = Postgres::shared() else { return };
    let (cluster, store) = (cluster(), postgres.create_database());
    let mut servers = [(); 2].map(|()| {
        let mut server = cluster.spawn_server(&store, &patient(&[]));
        server.wait_until_ready();
        server
    });
    let first = set(&servers[1].api(), "tick", &owed_a_run_each()).next.unwrap();
    for _ in 0..2 {
        let [active, standby]: &mut [Server; 2] = &mut servers;
        active.kill();
        let takes_over = |it: &Value| it["url"] == standby.url() && it["role"] == "active";
        wait_until("the standby to take over", || {
            let reply = standby.api().request("GET", "/v1/servers", &[], None).unwrap();
            reply.status == 200 && reply.parse::<Page<Value>>().items.iter().any(takes_over)
        });
        active.restart();
        assert_one_run_each(&active.api(), first);
        servers.reverse();
    }
}

/// A run blocks its schedule, and then its worker is killed. No timing of the server could free the run.
#[test]
fn a_run_whose_worker_dies_is_recovered_and_blocks_no_later_one() {
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let (api, gate) = (server.api(), cluster.gate());
    let mut first = cluster.worker(&server, "first", &[]);
    set(&api, "report", &json!({"every": "200ms", "task": gate.task_with(json!({"timeout": "10h"}))}));
    gate.wait_for_run(1);
    let _second = cluster.worker(&server, "second", &[]);
    wait_until("an instant to be skipped", || api.get::<Schedule>("/v1/schedules/report").counts.skipped > 0);
    assert_eq!(runs(&api).len(), 1);

    first.kill();
    gate.wait_for_run(2);
    gate.open();
    let later = wait_for("a later run", || runs(&api).get(1).map(|task| task.id));
    assert_history(&runs(&api)[0], TaskState::Succeeded, &[Outcome::Lost, Outcome::Succeeded]);
    assert_history(&api.finished(later), TaskState::Succeeded, &[Outcome::Succeeded]);
}

#[test]
fn a_trigger_that_is_repeated_after_a_restart_starts_one_run() {
    let cluster = cluster();
    let mut server = cluster.server(&patient(&[]));
    let api = server.api();
    set(&api, "a", &json!({"every": "7d", "overlap": "allow", "task": {"kind": "k"}}));
    let trigger = || api.request("POST", "/v1/schedules/a/trigger", &[("idempotency-key", "once")], None);
    let event: ScheduleEvent = trigger().unwrap().parse();
    server.kill();
    server.restart();
    assert_eq!(trigger().unwrap().parse::<ScheduleEvent>(), event);
    assert_eq!(runs(&api).iter().map(|task| Some(task.id)).collect::<Vec<_>>(), [event.task]);
}

#[test]
fn names_are_per_tenant_and_lists_page_through_them() {
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let api = server.api();
    let weekly = json!({"every": "7d", "task": {"kind": "k", "env": {"SECRET": "1"}}});
    for path in ["b", "a%2F%C3%A9._%25", "b?tenant=acme", "c?tenant=zeta"] {
        set(&api, path, &weekly);
    }
    assert_eq!(
        set(&api, "c", &json!({"every": "7d", "task": {"kind": "k", "tenant": "acme"}})).tenant,
        "acme"
    );
    let list = |filter: &str| {
        let (mut names, mut cursor) = (Vec::new(), Some(String::new()));
        while let Some(from) = cursor {
            let page: Page<Schedule> = api.get(&format!("/v1/schedules?limit=1&cursor={from}&{filter}"));
            assert!(page.items.iter().all(|schedule| schedule.task.is_none()));
            names.extend(page.items.iter().map(|schedule| format!("{} {}", schedule.tenant, schedule.name)));
            cursor = page.next;
        }
        names
    };
    assert_eq!(list(""), ["acme b", "acme c", "default a/é._%", "default b", "zeta c"]);
    assert_eq!(list("tenant=default"), ["default a/é._%", "default b"]);

    let status = |method, path| api.request(method, path, &[], None).unwrap().status;
    assert_eq!(status("DELETE", "/v1/schedules/b?tenant=acme"), 200);
    assert_eq!(status("GET", "/v1/schedules/b?tenant=acme"), 404);
    assert_eq!(status("GET", "/v1/schedules/b"), 200);
    assert_eq!(status("GET", "/v1/schedules?cursor=nonsense"), 400);
}
