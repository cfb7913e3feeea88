//! The workers of the Compose file and of the systemd unit, as plain processes with the same arguments.

use leasehold_testkit::{Cluster, Process, Server, Signal, wait_until};

use crate::{assert_succeeded_first_time, cluster, patient};

const COMPOSE: &str = include_str!("../../../../deploy/compose.yaml");
const UNIT: &str = include_str!("../../../../deploy/leasehold-worker.service");

/// The rest of the first line that begins with `name`.
#[track_caller]
fn setting<'a>(text: &'a str, name: &str) -> &'a str {
    text.lines().find_map(|line| line.trim().strip_prefix(name)).expect(name)
}

/// Only what is under /var/lib outlives it. Its default folder is new, as under a new host name.
fn start(cluster: &Cluster, server: &Server, host: &str, arguments: &str) -> Process {
    let arguments = arguments.replace("/var/lib/", "volume/");
    let mut command = cluster.command(&arguments.split(' ').collect::<Vec<_>>());
    command.env("LEASEHOLD_SERVER", server.url()).env("XDG_STATE_HOME", cluster.dir().join(host));
    cluster.spawn(host, command)
}

#[test]
fn a_recreated_container_delivers_what_the_last_one_finished() {
    let service = COMPOSE.split_once("\n  worker:\n").unwrap().1;
    let arguments = setting(service, "command: ").trim_matches(['[', ']']).replace(',', "");
    let cluster = cluster();
    let (mut server, gate) = (cluster.server(&patient(&[])), cluster.gate());
    let mut first = start(&cluster, &server, "first", &arguments);
    let id = server.api().submit(gate.task());
    gate.wait_for_run(1);
    server.kill();
    gate.open();
    let log = first.log();
    let folder = setting(log.split_once("this worker's").unwrap().1, "folder is ");
    let results = cluster.dir().join(folder).join("results");
    wait_until("the result to be saved", || {
        results
            .read_dir()
            .unwrap()
            .flatten()
            .any(|file| file.path().extension().is_none_or(|it| it != "unfinished"))
    });
    first.kill_with_descendants(2);

    server.restart();
    let _second = start(&cluster, &server, "second", &arguments);
    assert_succeeded_first_time(&server.api().finished(id));
    assert_eq!(gate.runs().len(), 1);
    assert!(
        arguments.contains("--dir /var/lib/leasehold/")
            && setting(service, "volumes: ").contains(":/var/lib/leasehold\"")
    );
    assert_eq!(setting(service, "depends_on: "), "[server-a, server-b]");
}

#[test]
fn the_unit_lets_tasks_finish_however_long_they_take() {
    let arguments = setting(UNIT, "ExecStart=/usr/local/bin/leasehold ");
    assert!(!arguments.contains("--drain-timeout"));
    assert_eq!([setting(UNIT, "TimeoutStopSec="), setting(UNIT, "KillMode=")], ["infinity", "mixed"]);
    let cluster = cluster();
    let (server, gate) = (cluster.server(&patient(&[])), cluster.gate());
    let mut worker = start(&cluster, &server, "unit", arguments);
    let id = server.api().submit(gate.task());
    gate.wait_for_run(1);
    worker.signal(Signal::TERM);
    wait_until("the drain", || server.api().workers()[0].state == leasehold_model::WorkerState::Draining);
    gate.open();
    assert!(worker.wait().success());
    assert_succeeded_first_time(&server.api().task(id));
}
