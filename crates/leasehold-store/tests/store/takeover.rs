//! One server replaces another.

use std::sync::Arc;

use futures_util::future::join_all;
use leasehold_record::{Epoch, Seat};
use leasehold_store::{StoreError, open};
use leasehold_testkit::{PgBouncer, Postgres};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use crate::fixtures::*;
use crate::place::{Active, Place, URL, eventually, unavailable};

const RIVAL: &str = "http://127.0.0.1:2";
/// The bytes of the message that ends a statement. PgBouncer passes nothing on while it has only a part.
const SYNC: usize = 5;
const PART_OF_SYNC: usize = 2;

on_every_database!(no_commit_lands_after_a_successor_has_registered);

/// The old server commits without a pause while the new one registers and loads.
async fn no_commit_lands_after_a_successor_has_registered(place: &Place) {
    let Active { store, mut epoch } = place.activate().await;
    let mut loaded = 0;
    for _ in 0..20 {
        let old = async {
            let mut acknowledged = loaded;
            while store.commit(epoch, tasks([create(plain(acknowledged + 1), ready())])).await.is_ok() {
                acknowledged += 1;
            }
            acknowledged
        };
        let new = async {
            let epoch = store.register(&store.observe(URL).await.unwrap(), URL).await.unwrap();
            (epoch, store.recover().await.unwrap().last_task)
        };
        let acknowledged;
        (acknowledged, (epoch, loaded)) = tokio::join!(old, new);
        assert!(acknowledged <= loaded);
        assert_eq!(store.recover().await.unwrap().last_task, loaded);
    }
}

#[tokio::test]
async fn the_seat_passes_only_as_it_was_seen_and_to_one_rival() {
    let Some(place) = Place::postgres() else { return };
    let (active, standby) = (place.activate().await, open(&place.location).await.unwrap());
    let seen = standby.observe(RIVAL).await.unwrap();
    assert_eq!((seen.epoch, seen.url.as_deref()), (Epoch(1), Some(URL)));
    active.beat(active.epoch).await.unwrap();
    assert!(standby.observe(RIVAL).await.unwrap().beat > seen.beat);
    assert_eq!(standby.register(&seen, RIVAL).await, Err(StoreError::Deposed));
    assert_eq!(standby.servers().await.unwrap(), [URL, RIVAL]);

    let seen = standby.observe(RIVAL).await.unwrap();
    let rivals = (0..4).map(|_| async { open(&place.location).await?.register(&seen, RIVAL).await });
    assert_eq!(join_all(rivals).await.into_iter().flatten().collect::<Vec<_>>(), [Epoch(2)]);

    active.resign(Some(active.epoch), URL).await.unwrap();
    assert_eq!(standby.observe(RIVAL).await.unwrap().url.as_deref(), Some(RIVAL));
    assert_eq!(standby.servers().await.unwrap(), [RIVAL]);
    standby.resign(Some(Epoch(2)), RIVAL).await.unwrap();
    assert!(matches!(active.observe(URL).await, Ok(Seat { epoch: Epoch(2), url: None, .. })));
}

/// Passes connections on to `url`, but holds back the last `hold` bytes of any message that has `marker`,
/// until it is told to thaw. Returns the URL that leads through it.
async fn freezing_proxy(url: &str, marker: &'static str, hold: usize) -> (String, watch::Sender<bool>) {
    let address = url.split(['@', '/']).nth(3).unwrap().to_owned();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let through = url.replace(&address, &listener.local_addr().unwrap().to_string());
    let (thaw, thawed) = watch::channel(false);
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let (mut from_client, mut to_client) = client.into_split();
            let (mut from_server, mut to_server) = TcpStream::connect(&address).await.unwrap().into_split();
            tokio::spawn(async move { tokio::io::copy(&mut from_server, &mut to_client).await });
            let mut thawed = thawed.clone();
            tokio::spawn(async move {
                let mut buffer = vec![0; 1 << 16];
                while let len @ 1.. = from_client.read(&mut buffer).await? {
                    let held =
                        if String::from_utf8_lossy(&buffer[..len]).contains(marker) { hold } else { 0 };
                    to_server.write_all(&buffer[..len - held]).await?;
                    if held > 0 && thawed.wait_for(|&thawed| thawed).await.is_ok() {
                        to_server.write_all(&buffer[len - held..len]).await?;
                    }
                }
                std::io::Result::Ok(())
            });
        }
    });
    (through, thaw)
}

/// Waits until a session has run its statement, and sits with its locks waiting for the rest.
async fn until_frozen(server: &Postgres, url: &str, marker: &str) {
    let sql = format!(
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND backend_xid IS NOT NULL
         AND wait_event = 'ClientRead' AND query LIKE '%{marker}%'"
    );
    let frozen =
        || (server.sql(url, &sql) == "1").then_some(()).ok_or(StoreError::Unavailable("not frozen".into()));
    eventually(|| std::future::ready(frozen())).await;
}

/// The active server freezes with a commit all but sent. It is replaced, and then it continues.
async fn replace_a_server_frozen_in_mid_commit(server: &Postgres, url: &str, hold: usize) {
    let (through, thaw) = freezing_proxy(url, "SELECT leasehold.fence", hold).await;
    let old = Active::open(&through).await;
    let (store, epoch) = (Arc::clone(&old.store), old.epoch);
    let commit = tokio::spawn(async move { store.commit(epoch, tasks([create(plain(1), running())])).await });
    until_frozen(server, url, "leasehold.fence").await;
    old.beat(old.epoch).await.unwrap();

    let new = Active::open(url).await;
    thaw.send_replace(true);
    unavailable(commit.await.unwrap());
    assert_eq!(old.beat(old.epoch).await, Err(StoreError::Deposed));
    assert_eq!(new.recover().await.unwrap().last_task, 0);
    new.write(tasks([create(plain(1), ready())])).await;
}

#[tokio::test]
async fn a_server_frozen_in_mid_commit_neither_blocks_its_successor_nor_writes() {
    let Some(server) = Postgres::shared() else { return };
    replace_a_server_frozen_in_mid_commit(server, &server.create_database(), PART_OF_SYNC).await;
}

#[tokio::test]
async fn a_server_frozen_in_mid_commit_is_replaced_through_pgbouncer_too() {
    let Some(server) = Postgres::shared() else { return };
    let Some(bouncer) = PgBouncer::start(server) else { return };
    replace_a_server_frozen_in_mid_commit(server, &bouncer.url(&server.create_database()), SYNC).await;
}

#[tokio::test]
async fn a_rival_frozen_in_mid_registration_blocks_nobody() {
    let Some(server) = Postgres::shared() else { return };
    let url = server.create_database();
    let (through, thaw) = freezing_proxy(&url, "SELECT leasehold.register", PART_OF_SYNC).await;
    let rival = open(&through).await.unwrap();
    let seen = rival.observe(RIVAL).await.unwrap();
    let registration = tokio::spawn(async move { rival.register(&seen, RIVAL).await });
    until_frozen(server, &url, "leasehold.register").await;

    assert_eq!(Active::open(&url).await.epoch, Epoch(1));
    thaw.send_replace(true);
    unavailable(registration.await.unwrap());
}
