//! Several servers on one PostgreSQL: forwarding, takeover, and the loss of the database.

use std::io::{BufRead, BufReader};
use std::net::{Ipv4Addr, SocketAddr};
use std::process::Stdio;

use leasehold_model::{LeaseState, Outcome, Page, ServerRole, Stats, TaskId, TaskState};
use leasehold_testkit::{
    Api, Cluster, Ledger, PgBouncer, Postgres, Proxy, Server, Signal, wait_for, wait_until,
};
use serde_json::{Value, json};

use crate::{assert_history, assert_succeeded_first_time, cluster, patient};

fn on(store: String) -> Cluster {
    cluster().with_store(store)
}

fn on_shared_postgres() -> Option<Cluster> {
    Some(on(Postgres::shared()?.create_database()))
}

fn urls(servers: &[&Server]) -> String {
    servers.iter().map(|server| server.url()).collect::<Vec<_>>().join(",")
}

#[track_caller]
fn wait_for_role(server: &Server, role: ServerRole) {
    wait_until(&format!("a server to be {role}"), || server.api().role() == Some(role));
}

/// Waits until all tasks are final, and checks that these, and no others, have each run once.
#[track_caller]
fn assert_each_ran_once(api: &Api, ledger: &Ledger, ids: &[TaskId]) {
    wait_until("every task to finish", || api.get::<Stats>("/v1/stats").tasks.unfinished() == 0);
    assert_eq!(ledger.runs(), ids.iter().map(|id| (*id, 1)).collect());
}

#[track_caller]
fn wait_until_unready(server: &Server) -> String {
    wait_for("/readyz to blame the store", || {
        let reply = server.api().request("GET", "/readyz", &[], None).ok()?;
        Some(reply.text()).filter(|text| reply.status == 503 && text.contains("the store is unavailable"))
    })
}

#[test]
fn servers_that_start_at_once_on_an_empty_database_agree_on_one_active() {
    let Some(cluster) = on_shared_postgres() else { return };
    let mut servers = [(); 3].map(|()| cluster.spawn_server(cluster.store(), &[]));
    servers.iter_mut().for_each(Server::wait_until_ready);
    let listed = wait_for("all three to be listed", || {
        Some(servers[0].api().get::<Page<leasehold_model::Server>>("/v1/servers").items)
            .filter(|all| all.len() == 3)
    });
    assert_eq!(listed.iter().filter(|server| server.role == ServerRole::Active).count(), 1);

    let table = cluster.command(&["servers", "--server", &servers[2].url()]).output().unwrap();
    let table = String::from_utf8(table.stdout).unwrap();
    assert!(servers.iter().all(|server| table.contains(&server.url())), "{table}");
    assert_eq!((table.matches("active").count(), table.matches("standby").count()), (1, 2), "{table}");
}

/// Client and worker know only the standby. The log is followed through it while the task still runs.
#[test]
fn a_standby_forwards_requests_worker_streams_and_followed_logs() {
    let Some(cluster) = on_shared_postgres() else { return };
    let (_active, standby) = (cluster.server(&[]), cluster.server(&[]));
    let (api, gate) = (standby.api(), cluster.gate());
    let _worker = cluster.worker(&standby, "w", &[]);
    let id = api.submit(gate.task_with(json!({"run": "echo early"})));

    let mut follow = cluster.command(&["logs", "-f", &id.to_string(), "--server", &standby.url()]);
    let mut follow = follow.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(follow.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.next().as_deref(), Some("early"));
    gate.open();
    assert_eq!(lines.collect::<Vec<_>>(), ["passed"]);
    assert!(follow.wait().unwrap().success());
    assert_succeeded_first_time(&api.finished(id));
    assert_eq!(api.log(id), "early\npassed\n");
}

/// Each server hands over, or is killed, as soon as it has become active, so some never finish their reload.
#[test]
fn takeovers_in_quick_succession_queue_each_ready_task_once() {
    let Some(cluster) = on_shared_postgres() else { return };
    let mut servers = [(); 2].map(|()| cluster.server(&patient(&[])));
    let (gate, ledger) = (cluster.gate(), cluster.ledger());
    let _holder = cluster.spawn_worker(&urls(&[&servers[0], &servers[1]]), "holder", &["--slots", "1"]);
    let held = servers[0].api().submit(gate.task());
    gate.wait_for_run(1);
    let ready = servers[0].api().submit_all((0..200).map(|_| ledger.task()));

    for signal in [Signal::TERM, Signal::TERM, Signal::KILL, Signal::TERM, Signal::TERM] {
        let active = wait_for("an active server", || {
            servers.iter().position(|server| server.api().role() == Some(ServerRole::Active))
        });
        servers[active].signal(signal);
        servers[active].wait();
        servers[active].start_again();
    }

    servers.iter_mut().for_each(Server::wait_until_ready);
    let _other = cluster.worker(&servers[1], "other", &[]);
    gate.open();
    assert_each_ran_once(&servers[0].api(), &ledger, &ready);
    assert_succeeded_first_time(&servers[0].api().task(held));
}

/// The rows of the ready tasks are unreadable, and are then put right.
#[test]
fn tasks_that_a_reload_has_set_aside_run_once_their_rows_are_repaired() {
    let Some(cluster) = on_shared_postgres() else { return };
    let sql = |sql| Postgres::shared().unwrap().sql(cluster.store(), sql);
    let (mut server, ledger) = (cluster.server(&[]), cluster.ledger());
    let ready = server.api().submit_all((0..10).map(|_| ledger.task()));
    server.terminate();

    sql(r"CREATE TABLE saved AS SELECT * FROM leasehold.packs; UPDATE leasehold.packs SET data = '\xff'");
    server.restart();
    server.wait_for_log("is set aside");
    server.terminate();

    sql(
        "UPDATE leasehold.packs p SET data = s.data FROM saved s WHERE (p.id, p.page, p.part) = (s.id, s.page, s.part)",
    );
    server.restart();
    let _worker = cluster.worker(&server, "w", &[]);
    assert_each_ran_once(&server.api(), &ledger, &ready);
}

/// The submit is made, with no idempotency key, just after the active server has frozen under load.
#[test]
fn a_frozen_server_is_replaced_and_comes_back_as_a_standby_that_grants_nothing() {
    let Some(cluster) = on_shared_postgres() else { return };
    let (old, new) = (cluster.server(&[]), cluster.server(&[]));
    let (gate, ledger) = (cluster.gate(), cluster.ledger());
    let _workers = ["a", "b"].map(|name| cluster.spawn_worker(&urls(&[&old, &new]), name, &["--slots", "2"]));
    let held = old.api().submit(gate.task());
    gate.wait_for_run(1);
    let mut ids = old.api().submit_all((0..200).map(|_| ledger.task()));
    wait_until("the load to begin", || !ledger.runs().is_empty());

    old.pid().freeze();
    ids.push(new.api().submit(ledger.task()));
    wait_for_role(&new, ServerRole::Active);
    old.pid().thaw();
    wait_for_role(&old, ServerRole::Standby);

    ids.push(old.api().submit(ledger.task()));
    gate.open();
    assert_each_ran_once(&old.api(), &ledger, &ids);
    assert_succeeded_first_time(&new.api().task(held));
    assert_eq!(new.api().role(), Some(ServerRole::Active));
}

/// The database is down at the start, crashes later, and is then read-only. A task ends during each fault.
#[test]
fn work_resumes_unaided_after_each_fault_of_the_database() {
    let Some(postgres) = Postgres::start() else { return };
    let cluster = on(postgres.url());
    postgres.stop();
    let mut server = cluster.spawn_server(cluster.store(), &[]);
    let mut complaints = wait_until_unready(&server);
    postgres.resume();
    server.wait_until_ready();
    let _workers = ["a", "b"].map(|name| cluster.worker(&server, name, &[]));

    let set_down = |postgres: &Postgres, down| if down { postgres.crash() } else { postgres.resume() };
    for set_fault in [set_down, Postgres::set_read_only] {
        let gates = [(); 2].map(|()| cluster.gate());
        let ids = gates.each_ref().map(|gate| server.api().submit(gate.task()));
        let [ending, _] = gates.each_ref().map(|gate| gate.wait_for_run(1));
        set_fault(&postgres, true);
        gates[0].open();
        ending.pid.wait_until_gone();
        complaints += &wait_until_unready(&server);
        let refused = server.api().request("POST", "/v1/tasks", &[], Some(&json!({"run": "true"}))).unwrap();
        assert_eq!(refused.status, 503, "{}", refused.text());

        set_fault(&postgres, false);
        assert_succeeded_first_time(&server.api().finished(ids[0]));
        gates[1].open();
        assert_succeeded_first_time(&server.api().finished(ids[1]));
        assert_eq!(gates.map(|gate| gate.runs().len()), [1, 1]);
    }
    assert!(!(complaints + &server.log()).contains(postgres.password()));
}

#[test]
fn a_job_and_a_takeover_work_behind_pgbouncer() {
    let Some(postgres) = Postgres::shared() else { return };
    let Some(bouncer) = PgBouncer::start(postgres) else { return };
    let cluster = on(bouncer.url(&postgres.create_database()));
    let (mut first, second) = (cluster.server(&[]), cluster.server(&[]));
    let _worker = cluster.spawn_worker(&urls(&[&first, &second]), "w", &[]);
    let gate = cluster.gate();
    let fan = json!({"needs": "held", "each": [1, 2, 3], "run": "echo $LEASEHOLD_ITEM"});
    let job: Value =
        second.api().post("/v1/jobs", &json!({"key": "k", "tasks": {"held": gate.task(), "fan": fan}}));
    gate.wait_for_run(1);

    first.kill();
    gate.open();
    let ended: Value = second.api().get(&format!("/v1/jobs/{}?wait=80s", job["id"].as_str().unwrap()));
    assert_eq!((&ended["state"], &ended["counts"]["succeeded"]), (&json!("succeeded"), &json!(4)), "{ended}");
    assert_eq!(gate.runs().len(), 1);
}

#[test]
fn a_store_of_a_newer_version_is_refused_untouched() {
    let Some(cluster) = on_shared_postgres() else { return };
    let sql = |sql| Postgres::shared().unwrap().sql(cluster.store(), sql);
    let mut server = cluster.server(&[]);
    server.terminate();
    sql("UPDATE leasehold.schema_version SET version = 999");
    let look = "SELECT (SELECT version FROM leasehold.schema_version), * FROM leasehold.seat";
    let before = sql(look);

    server.start_again();
    assert_eq!(server.wait().code(), Some(1));
    assert!(server.log().contains("999") && server.log().contains("upgrade Leasehold"), "{}", server.log());
    assert_eq!(sql(look), before);
}

/// Only the way from the active server to the database is cut, so it is that server which must send its
/// workers away.
#[test]
fn the_workers_of_a_server_that_has_lost_the_store_find_its_successor() {
    let Some(cluster) = on_shared_postgres() else { return };
    let port = Postgres::shared().unwrap().port();
    let proxy = Proxy::to(SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
    let through_proxy =
        cluster.store().replace(&format!(":{port}/"), &format!(":{}/", proxy.address().port()));
    let mut old = cluster.spawn_server(&through_proxy, &patient(&[]));
    old.wait_until_ready();
    // The successor is not up yet, so the worker's stream goes to the old server.
    let mut new = cluster.server(&patient(&[]));
    new.terminate();
    let _holder = cluster.spawn_worker(&urls(&[&old, &new]), "holder", &[]);
    let gate = cluster.gate();
    let id = old.api().submit(gate.task());
    gate.wait_for_run(1);
    new.restart();
    let _idle = cluster.worker(&new, "idle", &[]);

    proxy.cut();
    wait_for_role(&new, ServerRole::Active);
    new.wait_for_worker("holder");
    wait_until_unready(&old);
    gate.open();
    assert_succeeded_first_time(&new.api().finished(id));

    proxy.heal();
    wait_for_role(&old, ServerRole::Standby);
    assert_eq!(gate.runs().len(), 1);
}

/// With no disconnect grace at all, the lease survives only if the server knows that the worker did not hang up.
#[test]
fn a_worker_whose_standby_goes_away_gets_the_reconnect_grace() {
    let Some(cluster) = on_shared_postgres() else { return };
    let active = cluster.server(&patient(&["--disconnect-grace", "0s"]));
    let mut standby = cluster.server(&patient(&[]));
    let (api, gate) = (active.api(), cluster.gate());
    let _holder = cluster.worker(&standby, "holder", &[]);
    let id = api.submit(gate.task());
    gate.wait_for_run(1);
    let _idle = cluster.worker(&active, "idle", &[]);

    let lease_is = |lease| move |task: &leasehold_model::Task| task.attempts[0].lease == Some(lease);
    for signal in [Signal::KILL, Signal::TERM] {
        standby.signal(signal);
        standby.wait();
        api.wait_for_task(id, "a reservation", lease_is(LeaseState::Reconnecting));
        standby.restart();
        api.wait_for_task(id, "the holder's return", lease_is(LeaseState::Held));
    }
    gate.open();
    assert_succeeded_first_time(&api.finished(id));
}

#[test]
fn a_worker_that_dies_behind_a_standby_gets_only_the_disconnect_grace() {
    let Some(cluster) = on_shared_postgres() else { return };
    let active = cluster.server(&patient(&["--disconnect-grace", "100ms"]));
    let (standby, gate) = (cluster.server(&patient(&[])), cluster.gate());
    let mut holder = cluster.worker(&standby, "holder", &[]);
    let id = active.api().submit(gate.task());
    gate.wait_for_run(1);
    let _other = cluster.worker(&active, "other", &[]);

    holder.kill_with_keeper();
    gate.wait_for_run(2);
    gate.open();
    assert_history(&active.api().finished(id), TaskState::Succeeded, &[Outcome::Lost, Outcome::Succeeded]);
}

/// The active server hears nothing for more than a lease length, but can tell that the worker is not to blame.
#[test]
fn a_frozen_standby_costs_no_lease_of_a_worker_that_knows_no_other_way() {
    let Some(cluster) = on_shared_postgres() else { return };
    let options = patient(&["--lease-ttl", "6s"]);
    let [active, standby] = [(); 2].map(|()| cluster.server(&options));
    let (api, gate) = (active.api(), cluster.gate());
    let holder = cluster.worker(&standby, "holder", &["--slots", "2", "--label", "is=holder"]);
    let id = api.submit(gate.task());
    gate.wait_for_run(1);
    let _idle = cluster.worker(&active, "idle", &[]);
    let wait_for_lease =
        |lease| api.wait_for_task(id, "the lease", |task| task.attempts[0].lease == Some(lease));

    standby.pid().freeze();
    wait_for_lease(LeaseState::Reconnecting);
    crate::let_lease_lengths_pass(2);
    standby.pid().thaw();
    wait_for_lease(LeaseState::Held);
    // The reservation stands until the worker has shown that it was welcomed, and only then is it given a task.
    api.finished(api.submit(json!({"run": "true", "labels": {"is": "holder"}})));
    assert_eq!(gate.runs().len(), 1);

    // A frozen worker behind a sound standby has no such excuse.
    holder.pid().freeze();
    assert_eq!(gate.wait_for_run(2).worker, "idle");
}
