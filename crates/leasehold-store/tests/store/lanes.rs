//! Clients' reads hold up nothing else. A lock on a table makes them last for as long as the test likes.

use std::sync::Arc;

use leasehold_record::Lookup;
use leasehold_testkit::Postgres;
use tokio::task::JoinSet;

use crate::fixtures::*;
use crate::place::{Active, until};

#[tokio::test]
async fn the_engine_grants_and_retention_go_on_while_clients_reads_are_stuck() {
    let Some(server) = Postgres::shared() else { return };
    let url = server.create_database();
    let store = Active::open(&url).await;
    store.write(tasks([create(plain(1), running()), create(plain(2), succeeded(5))])).await;

    let (holder, connection) = tokio_postgres::connect(&url, tokio_postgres::NoTls).await.unwrap();
    let connection = tokio::spawn(connection);
    holder.batch_execute("BEGIN; LOCK TABLE leasehold.outlines").await.unwrap();
    let waiting = async |count: i64| {
        let sql =
            "SELECT count(*) FROM pg_locks WHERE NOT granted AND relation = 'leasehold.outlines'::regclass
            AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";
        holder.query_one(sql, &[]).await.unwrap().get::<_, i64>(0) == count
    };
    server.sql(&url, "INSERT INTO leasehold.jobs VALUES (1, 1, 'default', 'running', 0, -1, '{}')");
    let mut reads = JoinSet::new();
    for _ in 0..50 {
        let store = Arc::clone(&store.store);
        reads.spawn(async move { drop(store.job_steps(leasehold_model::JobId::new(1, 1), 10).await) });
    }
    until("the lists are stuck", async || waiting(2).await).await;
    assert!(store.task(task_id(1)).await.unwrap().is_some());
    store.append_log(task_id(1), 1, None, b"text".to_vec()).await.unwrap();

    assert_eq!(store.recover().await.unwrap().claimed.len(), 1);
    assert_eq!(store.reload_tasks(0, 9).await.unwrap().units.len(), 1);
    assert_eq!(store.lookup(Lookup { claimed: true, ..Lookup::default() }).await.unwrap().claimed.len(), 1);
    assert_eq!(store.records(vec![1], 0).await.unwrap().found.len(), 1);
    store.tour(&before(9)).await;
    store.write(tasks([create(plain(3), ready())])).await;
    assert_eq!(store.task(task_id(2)).await, Ok(None));
    assert!(waiting(2).await && reads.try_join_next().is_none());

    let others = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()";
    assert!(holder.query_one(others, &[]).await.unwrap().get::<_, i64>(0) <= 10);
    holder.batch_execute("COMMIT").await.unwrap();
    reads.join_all().await;
    connection.abort();
}
