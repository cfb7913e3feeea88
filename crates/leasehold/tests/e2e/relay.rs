//! `leasehold relay`, between a real PostgreSQL and a real server.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};

use leasehold_model::Task;
use leasehold_testkit::{Api, Cluster, PgBouncer, Postgres, Process, Proxy, Signal, wait_until};
use serde_json::{Value, json};

use crate::{cluster, output, secured};

const WAITING: &str = "cannot submit, so the rows wait";
const HELD: &str = "are held, and will be tried again";

/// A database with the table, and a cluster to relay to.
struct Outbox<'a> {
    cluster: Cluster,
    postgres: &'a Postgres,
    url: String,
}

impl<'a> Outbox<'a> {
    fn new(postgres: &'a Postgres) -> Self {
        let outbox = Self { cluster: cluster(), postgres, url: postgres.create_database() };
        outbox.make_table(&[]);
        outbox
    }

    fn make_table(&self, options: &[&str]) {
        let printed = self.cluster.command(&["relay", "--schema"]).args(options).output().unwrap();
        self.sql(&String::from_utf8(printed.stdout).unwrap());
    }

    fn sql(&self, sql: &str) -> String {
        self.postgres.sql(&self.url, sql).trim().into()
    }

    /// Adds rows whose keys are `PREFIX1` and so on. `fields` is SQL, in which `n` is the row's number.
    fn add(&self, prefix: &str, count: u32, fields: &str) {
        self.sql(&format!(
            "INSERT INTO leasehold_outbox (key, task) SELECT '{prefix}' || n,
            json_build_object('kind', 'k', {fields}) FROM generate_series(1, {count}) AS n"
        ));
    }

    fn count(&self, filter: &str) -> u32 {
        self.sql(&format!("SELECT count(*) FROM leasehold_outbox WHERE {filter}")).parse().unwrap()
    }

    #[track_caller]
    fn wait_until_drained(&self) {
        wait_until("the rows to be relayed", || self.count("error IS NULL") == 0);
    }

    fn relay(&self, server: &str, options: &[&str]) -> Process {
        let mut command = self.cluster.command(&["relay", "--server", server]);
        command.env("LEASEHOLD_DATABASE", &self.url).args(options);
        self.cluster.spawn("relay", command)
    }

    /// Runs SQL in a transaction that stays open until it is given to [`end`].
    fn begin(&self, sql: &str) -> Child {
        let mut psql = self.postgres.program("psql");
        psql.args(["-XAtq", "-v", "ON_ERROR_STOP=1", "-d", &self.url]);
        let mut session = psql.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        writeln!(session.stdin.as_mut().unwrap(), "BEGIN; {sql}; SELECT 'done';").unwrap();
        let mut lines = BufReader::new(session.stdout.as_mut().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap() == "done"));
        session
    }

    /// How many of the relay's sessions are as described.
    fn sessions(&self, filter: &str) -> String {
        self.sql(&format!(
            "SELECT count(*) FROM pg_stat_activity
            WHERE datname = current_database() AND application_name = 'leasehold' AND {filter}"
        ))
    }
}

fn end(mut session: Child, how: &str) {
    writeln!(session.stdin.take().unwrap(), "{how};").unwrap();
    assert!(session.wait().unwrap().success());
}

/// All tasks, in the order in which they were submitted.
fn tasks(api: &Api) -> Vec<Task> {
    api.list("/v1/tasks?limit=1000").into_iter().rev().collect()
}

fn keys(api: &Api) -> Vec<String> {
    tasks(api).into_iter().map(|task| task.spec.key.unwrap()).collect()
}

fn numbered(prefix: &str, count: u32) -> Vec<String> {
    (1..=count).map(|number| format!("{prefix}{number}")).collect()
}

#[test]
fn a_rollback_submits_nothing_and_a_commit_after_a_later_id_is_not_missed() {
    let Some(outbox) = Postgres::shared().map(Outbox::new) else { return };
    let server = outbox.cluster.server(&[]);
    let mut relay = outbox.relay(&server.url(), &[]);
    let insert =
        |key| format!(r#"INSERT INTO leasehold_outbox (key, task) VALUES ('{key}', '{{"kind": "k"}}')"#);
    let (undone, late) = (outbox.begin(&insert("undone")), outbox.begin(&insert("late")));
    outbox.sql(&insert("early"));
    outbox.wait_until_drained();
    assert_eq!(keys(&server.api()), ["early"]);

    end(undone, "ROLLBACK");
    end(late, "COMMIT");
    outbox.sql(&insert("early"));
    outbox.wait_until_drained();
    assert_eq!(keys(&server.api()), ["early", "late"]);
    assert!(relay.terminate().success());
    assert!(!relay.log().contains("WARN") && !relay.log().contains(outbox.postgres.password()));
}

#[test]
fn the_manuals_sql_runs_a_task_that_does_not_inherit_the_url() {
    let Some(outbox) = Postgres::shared().map(Outbox::new) else { return };
    let server = outbox.cluster.server(&[]);
    let _relay = outbox.relay(&server.url(), &[]);
    let mut worker = outbox.cluster.command(&["worker", "--server", &server.url()]);
    worker.env("LEASEHOLD_DATABASE", &outbox.url);
    let _worker = outbox.cluster.spawn("worker", worker);
    let block = include_str!("../../../../docs/outbox.md").split("```sql\n").nth(1).unwrap();
    outbox.sql("CREATE TABLE orders (id int, paid boolean)");
    outbox.sql(block.split("```").next().unwrap());
    outbox.sql(
        r#"INSERT INTO leasehold_outbox (task)
        VALUES ('{"key": "own", "run": "echo ${LEASEHOLD_DATABASE-withheld} > $LEASEHOLD_OUTPUT"}')"#,
    );
    outbox.wait_until_drained();
    let found = keys(&server.api());
    assert!(found.len() == 2 && found[0].starts_with("outbox/") && found[1] == "own", "{found:?}");
    assert_eq!(output(&server.api().finished(tasks(&server.api())[1].id)), "\"withheld\"");
}

#[test]
fn rows_that_were_submitted_but_not_deleted_make_no_second_task_whatever_is_killed() {
    let Some(postgres) = Postgres::start() else { return };
    let outbox = Outbox::new(&postgres);
    let mut server = outbox.cluster.server(&[]);
    let mut relay = outbox.relay(&server.url(), &[]);
    relay.wait_for_log("relaying the table");
    // While the table `gate` has a row, the relay stops between a submit and its commit.
    outbox.sql(
        "CREATE TABLE gate (); CREATE FUNCTION pause() RETURNS trigger LANGUAGE plpgsql AS
        'BEGIN WHILE EXISTS (SELECT FROM gate) LOOP PERFORM pg_sleep(0.01); END LOOP; RETURN NULL; END';
        CREATE TRIGGER pause AFTER DELETE ON leasehold_outbox EXECUTE FUNCTION pause()",
    );
    let mut expected = Vec::new();
    for victim in ["relay", "database", "all"] {
        outbox.sql("INSERT INTO gate DEFAULT VALUES");
        outbox.add(victim, 20, "'serial', 's'");
        expected.extend(numbered(victim, 20));
        wait_until("the relay to be at the gate", || outbox.sessions("wait_event = 'PgSleep'") == "1");
        assert_eq!(keys(&server.api()), expected);
        if victim != "database" {
            relay.kill();
        }
        if victim == "all" {
            server.kill();
            server.restart();
        }
        if victim != "relay" {
            postgres.crash();
            postgres.resume();
        }
        assert_eq!(outbox.count("true"), 20);
        outbox.sql("DELETE FROM gate");
        if victim != "database" {
            relay.start_again();
        }
        outbox.wait_until_drained();
        assert_eq!(keys(&server.api()), expected);
    }
}

#[test]
fn several_relays_behind_pgbouncer_submit_a_series_once_and_in_order_through_kills() {
    let Some(outbox) = Postgres::shared().map(Outbox::new) else { return };
    let Some(bouncer) = PgBouncer::start(outbox.postgres) else { return };
    let mut server = outbox.cluster.server(&[]);
    let url = bouncer.url(&outbox.url);
    let mut relays = [(); 3].map(|()| outbox.relay(&server.url(), &["--database", &url]));
    outbox.add("k", 5000, "'serial', CASE WHEN n % 2 = 0 THEN 's' END");
    wait_until("a first batch", || outbox.count("true") < 5000);
    relays[0].kill();
    server.kill();
    server.restart();
    relays[0].start_again();
    outbox.wait_until_drained();

    let mut numbers: Vec<u32> = keys(&server.api()).iter().map(|key| key[1..].parse().unwrap()).collect();
    assert!(numbers.iter().filter(|number| *number % 2 == 0).is_sorted());
    numbers.sort_unstable();
    assert_eq!(numbers, Vec::from_iter(1..=5000));
    assert!(relays.iter().all(|relay| !relay.log().contains("the database")));
}

#[test]
fn a_series_does_not_overtake_a_row_that_is_locked_elsewhere() {
    let Some(outbox) = Postgres::shared().map(Outbox::new) else { return };
    let server = outbox.cluster.server(&[]);
    outbox.add("s", 3, "'serial', 's'");
    outbox.add("free", 1, "'input', n");
    let other = outbox.begin("SELECT FROM leasehold_outbox WHERE key = 's2' FOR UPDATE");
    let _relay = outbox.relay(&server.url(), &[]);
    wait_until("the rows that need not wait", || outbox.count("true") <= 2);
    assert_eq!(keys(&server.api()), ["s1", "free1"]);
    end(other, "ROLLBACK");
    outbox.wait_until_drained();
    assert_eq!(keys(&server.api()), ["s1", "free1", "s2", "s3"]);
}

#[test]
fn bad_rows_are_set_aside_and_can_be_put_back_while_odd_ones_pass_unchanged() {
    let Some(outbox) = Postgres::shared().map(Outbox::new) else { return };
    let server = outbox.cluster.server(&[]);
    let input = r#"["a\u0000é", 123456789012345678901234567890, 1.10, 1e400]"#;
    outbox.sql(&format!(
        r#"INSERT INTO leasehold_outbox (key, task) VALUES
        ('typo', '{{"kind": "k", "retrys": 1}}'), ('nul', '{{"\u0000": 1}}'), ('list', '[]'),
        ('odd', '{{"kind": "k", "input": {input}}}'), ('mine', '{{"kind": "k", "key": "other"}}'),
        ('', '{{"kind": "k"}}'), ('large', json_build_object('kind', 'k', 'input', repeat('x', 1100000))),
        ('huge', json_build_object('kind', 'k', 'input', repeat('x', 34000000))),
        ('last', '{{"kind": "k"}}')"#
    ));
    let _relay = outbox.relay(&server.url(), &[]);
    outbox.wait_until_drained();
    assert_eq!(keys(&server.api()), ["odd", "last"]);
    let path = format!("/v1/tasks/{}", tasks(&server.api())[0].id);
    let odd = server.api().request("GET", &path, &[], None).unwrap().text();
    assert!(odd.contains(input), "{odd}");
    for (key, reason) in [
        ("typo", "did you mean `retries`"),
        ("nul", "unknown field"),
        ("list", "a list"),
        ("mine", "make them the same"),
        ("", "the row's key"),
        ("large", "1 MiB"),
        ("huge", "32 MiB"),
    ] {
        let error = outbox.sql(&format!("SELECT error FROM leasehold_outbox WHERE key = '{key}'"));
        assert!(error.contains(reason), "{key}: {error}");
    }

    outbox.sql("UPDATE leasehold_outbox SET key = 'other', error = NULL WHERE key = 'mine'");
    outbox.wait_until_drained();
    assert_eq!(keys(&server.api()), ["odd", "last", "other"]);
}

#[test]
fn a_tenant_that_has_no_room_starves_no_other_and_keeps_its_order() {
    let Some(outbox) = Postgres::shared().map(Outbox::new) else { return };
    let mut server = outbox.cluster.server(&["--max-unfinished", "20", "--tenant-share", "50"]);
    outbox.add("s", 1200, "'tenant', 'full', 'serial', 's'");
    outbox.add("plain", 30, "'tenant', 'full'");
    outbox.add("other", 3, "'tenant', 'other', 'serial', 's'");
    let mut relay = outbox.relay(&server.url(), &[]);
    wait_until("the rest to be held", || outbox.count("held IS NULL") == 0);
    assert_eq!(keys(&server.api()), [numbered("s", 10), numbered("other", 3)].concat());
    assert_eq!((outbox.count("true"), outbox.count("error IS NOT NULL")), (1220, 0));

    // The same relay finds room that is made, and a newer row of the series does not take it.
    outbox.sql("DELETE FROM leasehold_outbox WHERE key LIKE 'plain%'");
    outbox.add("newer", 1, "'tenant', 'full', 'serial', 's'");
    server.api().cancel(tasks(&server.api())[0].id);
    wait_until("a held row to be relayed", || outbox.count("key = 's11'") == 0);
    assert_eq!(relay.log().matches(HELD).count(), 1, "{}", relay.log());

    assert!(relay.terminate().success() && server.terminate().success());
    let server = outbox.cluster.server(&[]);
    let _relay = outbox.relay(&server.url(), &[]);
    outbox.wait_until_drained();
    let mut found = keys(&server.api());
    found.retain(|key| !key.starts_with("other"));
    assert_eq!(found, [numbered("s", 1200), numbered("newer", 1)].concat());
}

#[test]
fn a_bad_token_sets_nothing_aside_and_is_said_once() {
    let Some(outbox) = Postgres::shared().map(Outbox::new) else { return };
    let server = outbox.cluster.server(&["--admin-token", "admin-s3cret"]);
    let api = server.api().with_token("admin-s3cret");
    let reader: Value = api.post("/v1/tokens", &json!({"name": "reader", "role": "read"}));
    let file = outbox.cluster.dir().join("token");
    std::fs::write(&file, "wrong").unwrap();
    outbox.add("k", 3, "'input', n");
    let mut relay = outbox.relay(&server.url(), &["--token-file", "token"]);
    relay.wait_for_log(WAITING);
    assert_eq!(outbox.count("error IS NULL AND held IS NULL"), 3);

    std::fs::write(&file, reader["token"].as_str().unwrap()).unwrap();
    relay.wait_for_log(HELD);
    assert_eq!(outbox.count("error IS NULL"), 3);

    std::fs::write(&file, "admin-s3cret").unwrap();
    api.request("DELETE", "/v1/tokens/reader", &[], None).unwrap();
    outbox.wait_until_drained();
    assert_eq!(keys(&api), numbered("k", 3));
    assert_eq!([WAITING, HELD].map(|text| relay.log().matches(text).count()), [1, 1], "{}", relay.log());
}

#[test]
fn rows_reach_a_server_over_tls() {
    let Some(outbox) = Postgres::shared().map(Outbox::new) else { return };
    secured::make_certificate(&outbox.cluster);
    let server = secured::start(&outbox.cluster, &secured::TLS);
    outbox.add("k", 3, "'input', n");
    let (url, access) = (secured::https(&server), ["--token", secured::ADMIN, "--tls-ca", "trusted.pem"]);
    let _relay = outbox.relay(&url, &access);
    outbox.wait_until_drained();
    let found = outbox.cluster.command(&["list", "--server", &url]).args(access).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&found.stdout).matches("ready").count(), 3, "{found:?}");
}

#[test]
fn no_transaction_stays_open_while_the_server_is_frozen_or_gone() {
    let Some(outbox) = Postgres::shared().map(Outbox::new) else { return };
    let server = outbox.cluster.server(&[]);
    let proxy = Proxy::to(server.address());
    let mut relay = outbox.relay(&proxy.url(), &[]);
    outbox.add("before", 1, "'input', n");
    outbox.wait_until_drained();

    server.signal(Signal::STOP);
    outbox.add("during", 2, "'input', n");
    relay.wait_for_log(WAITING);
    // Each new connection is another try at the server.
    let connections = proxy.connections();
    wait_until("the relay to try again", || {
        proxy.reset();
        assert_eq!(outbox.sessions("state <> 'idle'"), "0");
        proxy.connections() > connections + 3
    });
    server.signal(Signal::CONT);
    outbox.wait_until_drained();
    assert_eq!(keys(&server.api()), ["before1", "during1", "during2"]);
    assert_eq!(relay.log().matches(WAITING).count(), 1, "{}", relay.log());

    proxy.go_away();
    outbox.add("after", 1, "'input', n");
    wait_until("a batch to be in hand", || outbox.sessions("backend_xid IS NOT NULL") == "1");
    assert!(relay.terminate().success());
    assert_eq!(outbox.count("error IS NULL"), 1);
}

#[test]
fn a_batch_gets_through_a_link_too_slow_for_its_first_try() {
    let Some(outbox) = Postgres::shared().map(Outbox::new) else { return };
    let server = outbox.cluster.server(&[]);
    let proxy = Proxy::to(server.address());
    proxy.throttle(200_000);
    outbox.add("k", 24, "'serial', 's', 'input', repeat('x', 50000)");
    let _relay = outbox.relay(&proxy.url(), &[]);
    outbox.wait_until_drained();
    assert_eq!(keys(&server.api()), numbered("k", 24));
}

#[test]
fn a_batch_is_bounded_in_rows_and_in_bytes() {
    let Some(outbox) = Postgres::shared().map(Outbox::new) else { return };
    let server = outbox.cluster.server(&[]);
    outbox.sql(
        "CREATE TABLE batches (size bigint, bytes bigint);
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS
        'BEGIN INSERT INTO batches SELECT count(*), sum(bytes) FROM gone; RETURN NULL; END';
        CREATE TRIGGER note AFTER DELETE ON leasehold_outbox REFERENCING OLD TABLE AS gone
        EXECUTE FUNCTION note()",
    );
    outbox.add("small", 1100, "'input', n");
    outbox.add("large", 9, "'input', repeat('x', 1000000)");
    let _relay = outbox.relay(&server.url(), &[]);
    outbox.wait_until_drained();
    assert_eq!(outbox.sql("SELECT sum(size), max(size), max(bytes) <= 4 << 20 FROM batches"), "1109|1000|t");
}

#[test]
fn a_tables_name_stays_a_name_and_a_missing_table_is_explained() {
    let Some(outbox) = Postgres::shared().map(Outbox::new) else { return };
    let server = outbox.cluster.server(&[]);
    let options = ["--table", "My App.out\"; box"];
    let mut relay = outbox.relay(&server.url(), &options);
    assert_eq!(relay.wait().code(), Some(1));
    assert!(relay.log().contains("leasehold relay --schema --table 'My App.out\"; box'"), "{}", relay.log());
    assert!(!relay.log().contains(outbox.postgres.password()));

    outbox.sql(r#"CREATE SCHEMA "My App""#);
    outbox.make_table(&options);
    outbox.sql(r#"INSERT INTO "My App"."out""; box" (key, task) VALUES ('k', '{"kind": "k"}')"#);
    relay.start_again();
    wait_until("the task", || keys(&server.api()) == ["k"]);
    for options in [["--table", "a.b.c"], ["--database", "host=localhost"]] {
        assert_eq!(outbox.relay(&server.url(), &options).wait().code(), Some(2));
    }
}
