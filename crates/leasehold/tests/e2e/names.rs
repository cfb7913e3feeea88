//! Name servers that are slow, or that stop answering. No test asks a real one.

use std::net::SocketAddr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use leasehold_client::internal::{Names, with_names};
use leasehold_client::{Client, Context, Kind, Worker};
use leasehold_server::{Config, Server};
use leasehold_testkit::{Api, Cluster};
use serde_json::{Value, json};

use crate::secured::Caller;
use crate::{PROGRAM, assert_succeeded_first_time, cluster, patient};

const NAMED: &str = "http://scheduler.test:7411";
const WORK: Kind<Value, Value> = Kind::new("work");

/// The first look-up takes this long, and later ones never end.
fn failing(first: Duration, address: SocketAddr) -> Names {
    let has_answered = AtomicBool::new(false);
    Names::resolved_by(move |host, _| {
        assert_eq!(host, "scheduler.test");
        std::thread::sleep(if has_answered.swap(true, SeqCst) { Duration::MAX } else { first });
        Ok(vec![address])
    })
}

#[test]
fn a_worker_and_a_client_connect_and_reconnect_though_a_look_up_outlasts_any_dial() {
    let cluster = cluster();
    let mut server = cluster.server(&patient(&["--advertise", NAMED]));
    let slow = || with_names(Client::builder(NAMED), failing(Duration::from_millis(5500), server.address()));
    let caller = Caller::new(slow());
    let worker = Worker::builder(&slow().build().unwrap()).name("w");
    let worker = worker.handle(WORK, |_: Context, input: Value| async move { Ok(input) });
    caller.run(async { drop(tokio::spawn(worker.build().unwrap().run())) });
    let work = || caller.finished(caller.submit(json!({"kind": "work", "input": 1})));
    assert_succeeded_first_time(&work());
    server.kill();
    server.restart();
    assert_succeeded_first_time(&work());
}

#[test]
fn a_standby_forwards_though_a_look_up_outlasts_its_dial() {
    let Some(cluster) = Cluster::on_postgres(PROGRAM) else { return };
    let active = cluster.server(&patient(&["--advertise", NAMED]));
    let mut config = Config::new(cluster.store());
    config.listen.set_port(0);
    config.names = failing(Duration::from_millis(1500), active.address());
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let standby = runtime.block_on(Server::start(config)).unwrap();
    runtime.block_on(standby.ready());

    let id = Api::new(standby.url()).submit(json!({"run": "true"}));
    // A worker's stream takes a new connection, for which there is only the earlier answer.
    let _worker = cluster.spawn_worker(standby.url(), "w", &[]);
    assert_succeeded_first_time(&active.api().finished(id));
}
