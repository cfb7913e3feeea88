//! A call that is given up leaves no session waiting in the database.

use leasehold_record::Batch;
use leasehold_testkit::{PgBouncer, Postgres};

use crate::fixtures::*;
use crate::place::{Active, URL, eventually, unavailable, until};

/// Waits until this many sessions of a database wait for a lock or a standby.
async fn until_waiting(server: &Postgres, url: &str, sessions: &str) {
    let sql = "SELECT count(*) FROM pg_stat_activity
        WHERE datname = current_database() AND (wait_event_type = 'Lock' OR wait_event = 'SyncRep')";
    until(&format!("{sessions} sessions wait"), async || server.sql(url, sql) == sessions).await;
}

/// Repeats a call until it waits in the database, and then gives it up.
async fn give_up<T>(server: &Postgres, url: &str, call: impl AsyncFn() -> T) {
    tokio::select! {
        () = until_waiting(server, url, "1") => {}
        never = async { loop { call().await; } } => never,
    }
    until_waiting(server, url, "0").await;
}

async fn behind_a_lock(server: &Postgres, url: &str, through: &str) {
    let store = Active::open(through).await;
    let (other, driver) = tokio_postgres::connect(url, tokio_postgres::NoTls).await.unwrap();
    tokio::spawn(driver);
    other.batch_execute("BEGIN; LOCK leasehold.seat, leasehold.journal").await.unwrap();
    // More often than a pool has connections.
    for _ in 0..3 {
        give_up(server, url, async || store.commit(store.epoch, heavy(1, 2 << 20)).await).await;
    }
    give_up(server, url, async || store.recover().await).await;
    assert!(unavailable(store.beat(store.epoch).await).contains("has not answered"));
    until_waiting(server, url, "0").await;

    other.batch_execute("COMMIT").await.unwrap();
    assert_eq!(store.recover().await.unwrap().last_task, 0);
    store.write(heavy(1, 1)).await;
}

#[tokio::test]
async fn a_wait_for_a_lock_ends_with_its_call_over_tls() {
    let Some(server) = Postgres::start_with_tls() else { return };
    server.restart_with("host all all 127.0.0.1/32 trust", "");
    let url = server.url();
    behind_a_lock(&server, &url, &format!("{url}?sslmode=require")).await;
}

#[tokio::test]
async fn a_wait_for_a_lock_ends_through_pgbouncer_too() {
    let Some(server) = Postgres::shared() else { return };
    let Some(bouncer) = PgBouncer::start(server) else { return };
    let url = server.create_database();
    behind_a_lock(server, &url, &bouncer.url(&url)).await;
}

#[tokio::test]
async fn a_wait_for_an_absent_standby_ends_with_its_call() {
    let Some(server) = Postgres::start() else { return };
    let Some(bouncer) = PgBouncer::start(&server) else { return };
    let url = server.url();
    for through in [url.clone(), bouncer.url(&url)] {
        let store = Active::open(&through).await;
        server.set("synchronous_standby_names", "absent");
        let register = async || store.register(&store.observe(URL).await?, URL).await;
        give_up(&server, &url, async || store.commit(store.epoch, Batch::default()).await).await;
        for _ in 0..3 {
            give_up(&server, &url, register).await;
        }
        server.set("synchronous_standby_names", "");
        eventually(register).await;
    }
}
