//! What is particular to PostgreSQL: sharing a database, reaching it, and outliving its faults.

use futures_util::future::join_all;
use leasehold_record::Seat;
use leasehold_store::{StoreError, open};
use leasehold_testkit::{PgBouncer, Postgres};

use crate::fixtures::*;
use crate::place::{Active, URL, eventually, unavailable, unusable};

pub async fn observe(url: &str) -> Result<Seat, StoreError> {
    open(url).await?.observe(URL).await
}

#[tokio::test]
async fn servers_that_start_together_make_one_schema_and_leave_other_tables_alone() {
    let Some(server) = Postgres::shared() else { return };
    let url = server.create_database();
    server.sql(&url, "CREATE TABLE jobs (seq text); INSERT INTO jobs VALUES ('theirs')");
    for seat in join_all((0..6).map(|_| observe(&url))).await {
        assert_eq!(seat, Ok(Seat::default()));
    }
    assert_eq!(Active::open(&url).await.job(job_id(1)).await, Ok(None));
    assert_eq!(server.sql(&url, "SELECT * FROM jobs"), "theirs");
    assert_eq!(server.sql(&url, "SELECT tablename FROM pg_tables WHERE schemaname = 'public'"), "jobs");
}

#[tokio::test]
async fn a_user_needs_only_a_schema_of_its_own() {
    let Some(server) = Postgres::shared() else { return };
    let admin = server.create_database();
    server.sql(&admin, &format!("CREATE USER modest PASSWORD '{}'", server.password()));
    let url = admin.replace("tester", "modest");
    assert!(unusable(observe(&url).await).contains("Grant the user CREATE"));
    server.sql(&admin, "CREATE SCHEMA leasehold AUTHORIZATION modest");
    Active::open(&url).await.write(tasks([create(plain(1), ready())])).await;
}

#[tokio::test]
async fn a_wrong_password_database_or_encoding_is_named() {
    let Some(server) = Postgres::shared() else { return };
    server.sql(&server.url(), "CREATE DATABASE postgres_latin TEMPLATE template0 ENCODING LATIN1");
    for (url, cause) in [
        (server.url().replace('@', "x@"), "password authentication failed"),
        (server.url() + "_missing", "does not exist"),
        (server.url() + "_latin", "UTF8"),
    ] {
        let message = unusable(observe(&url).await);
        assert!(message.contains(cause) && !message.contains(server.password()), "{message}");
    }
}

/// A replica of a later release has migrated the database, and ours looks again or restarts.
#[tokio::test]
async fn a_newer_schema_is_refused_untouched() {
    let Some(server) = Postgres::shared() else { return };
    let url = server.create_database();
    let standby = open(&url).await.unwrap();
    standby.observe(URL).await.unwrap();
    server.sql(&url, "UPDATE leasehold.schema_version SET version = 999");
    let before = crate::samples::dump(server, &url, &[]);
    assert!(unusable(standby.observe("http://127.0.0.1:2").await).contains("upgrade Leasehold"));
    assert_eq!(crate::samples::dump(server, &url, &[]), before);
    server.sql(&url, "DROP FUNCTION leasehold.observe");
    assert!(unusable(observe(&url).await).contains("version 999"));
}

/// The database is down at the start, then read-only for a while, and then it crashes. Left to itself
/// it would acknowledge commits long before it wrote them.
#[tokio::test]
async fn one_store_outlives_outages_and_loses_no_commit() {
    let Some(server) = Postgres::start() else { return };
    server.set("synchronous_commit", "off");
    server.set("wal_writer_delay", "10s");
    server.stop();
    let store = open(&server.url()).await.unwrap();
    let message = unavailable(store.observe(URL).await);
    assert!(message.contains("cannot connect") && !message.contains(server.password()), "{message}");
    server.resume();
    let epoch = store.register(&store.observe(URL).await.unwrap(), URL).await.unwrap();
    let submit = |seq| store.commit(epoch, tasks([create(plain(seq), ready())]));
    submit(1).await.unwrap();

    server.set_read_only(true);
    assert!(unavailable(submit(2).await).contains("read-only"));
    assert!(unavailable(store.beat(epoch).await).contains("read-only"));
    assert!(unavailable(store.observe(URL).await).contains("read-only"));
    server.set_read_only(false);
    eventually(|| store.beat(epoch)).await;
    submit(2).await.unwrap();

    server.crash();
    unavailable(submit(3).await);
    unavailable(store.beat(epoch).await);
    unavailable(store.recover().await);
    server.resume();
    assert_eq!(eventually(|| store.recover()).await.last_task, 2);
    submit(3).await.unwrap();
}

#[tokio::test]
async fn a_database_that_never_answers_is_given_up() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("postgres://ann@{}", silent.local_addr().unwrap());
    assert!(unavailable(observe(&url).await).contains("has not answered"));
}

#[tokio::test]
async fn each_sslmode_checks_what_it_promises() {
    let Some(server) = Postgres::start_with_tls() else { return };
    let (right, wrong) = (server.root_certificate(), server.wrong_root_certificate());
    let (right, wrong) =
        (format!("sslrootcert={}", right.display()), format!("sslrootcert={}", wrong.display()));
    // The certificate names `localhost`, and not the address.
    for (host, parameters, refusal) in [
        ("127.0.0.1", String::new(), None),
        ("127.0.0.1", "sslmode=allow".into(), None),
        ("127.0.0.1", "sslmode=prefer".into(), None),
        ("127.0.0.1", "sslmode=require&channel_binding=require".into(), None),
        ("127.0.0.1", format!("sslmode=verify-ca&{right}"), None),
        ("localhost", format!("sslmode=verify-full&{right}"), None),
        ("127.0.0.1", "sslmode=disable".into(), Some("no encryption")),
        ("127.0.0.1", format!("sslmode=require&{wrong}"), Some("UnknownIssuer")),
        ("127.0.0.1", format!("sslmode=verify-ca&{wrong}"), Some("UnknownIssuer")),
        ("127.0.0.1", format!("sslmode=verify-full&{right}"), Some("not valid for name")),
        ("localhost", format!("sslmode=verify-full&{wrong}"), Some("UnknownIssuer")),
        ("localhost", "sslrootcert=system".into(), Some("UnknownIssuer")),
    ] {
        let url = format!("{}?hostaddr=127.0.0.1&{parameters}", server.url().replace("127.0.0.1", host));
        match (observe(&url).await, refusal) {
            (Ok(_), None) => {}
            (Err(error), Some(cause)) if error.to_string().contains(cause) => {}
            (other, _) => panic!("{host} with {parameters}: {other:?}"),
        }
    }
    let plain = Postgres::shared().unwrap().url();
    assert!(unavailable(observe(&format!("{plain}?sslmode=require")).await).contains("does not support TLS"));
}

/// Appends to one log take turns, and each must see the one before. A registration that has waited for
/// another must find the seat taken.
#[tokio::test]
async fn any_default_isolation_gives_the_same_answers() {
    let Some(server) = Postgres::shared() else { return };
    let Some(bouncer) = PgBouncer::start(server) else { return };
    for (level, is_pooled) in [("serializable", false), ("repeatable read", false), ("serializable", true)] {
        let url = server.create_database();
        let database = url.rsplit('/').next().unwrap();
        server.sql(&url, &format!("ALTER DATABASE {database} SET default_transaction_isolation = '{level}'"));
        let store = Active::open(&if is_pooled { bouncer.url(&url) } else { url }).await;
        let appends = (0..60).map(|_| store.append_log(task_id(1), 1, None, b"x".to_vec()));
        assert_eq!(join_all(appends).await.into_iter().find_map(Result::err), None);
        assert_eq!(store.log_end(task_id(1), 1).await, Ok(60));
        store.write(heavy(1, 1)).await;
        assert_eq!(store.recover().await.unwrap().last_task, 1);
        let seen = store.observe(URL).await.unwrap();
        let rivals = join_all([(); 2].map(|()| store.register(&seen, URL))).await;
        assert_eq!(rivals.into_iter().filter_map(Result::err).collect::<Vec<_>>(), [StoreError::Deposed]);
    }
}
