//! Files through outages, deaths, slow links and full disks.

use leasehold_model::{Outcome, TaskId, TaskState, code};
use leasehold_testkit::{Proxy, Server, Worker, small_disk, wait_until};
use serde_json::json;

use super::User;
use crate::{assert_history, assert_succeeded_first_time, error_code, output};

/// A task saves one checkpoint before an outage, and in it saves another and ends.
fn end_in_an_outage() -> (User, Server, Worker, TaskId) {
    let (user, mut server) = User::with_files(&[]);
    let (worker, gate) = (user.cluster.worker(&server, "worker", &[]), user.cluster.gate());
    let mut task = gate.task_with(
        json!({"keep": ["large", "small"], "run": "echo 1 > small; leasehold ctx save a --files small"}),
    );
    let rest = "; echo 2 > small; leasehold ctx save b --files small; seq 2000000 > large";
    task["run"] = json!(format!("{}{rest}", task["run"].as_str().unwrap()));
    let id = server.api().submit(task);
    gate.wait_for_run(1);
    server.kill();
    gate.open();
    let names = || std::fs::read_dir(worker.dir().join("results")).unwrap().flatten().map(|file| file.path());
    wait_until("the result to be saved", || {
        names().any(|path| path.extension().is_some_and(|it| it == "results"))
    });
    (user, server, worker, id)
}

#[track_caller]
fn assert_delivered(user: &User, server: &Server, id: TaskId) {
    assert_succeeded_first_time(&server.api().finished(id));
    user.run(&["get", &id.to_string(), "out"]).exits(0);
    user.shell("seq 2000000 | cmp - out/large; grep 2 out/small");
    assert!(server.api().get::<serde_json::Value>(&format!("/v1/tasks/{id}/saved/b"))["files"].is_string());
}

#[test]
fn a_task_that_ends_in_an_outage_delivers_its_files_afterwards() {
    let (user, mut server, worker, id) = end_in_an_outage();
    server.restart();
    assert_delivered(&user, &server, id);
    let is_empty = |name| std::fs::read_dir(worker.dir().join("files").join(name)).unwrap().count() == 0;
    wait_until("the worker to tidy up", || is_empty("outbox") && is_empty("work"));
}

#[test]
fn the_next_start_of_a_dead_worker_delivers_its_files() {
    let (user, mut server, mut worker, id) = end_in_an_outage();
    worker.kill_with_keeper();
    server.restart();
    worker.start_again();
    assert_delivered(&user, &server, id);
}

#[test]
fn the_keeper_of_a_dead_worker_delivers_its_files() {
    let (user, mut server, mut worker, id) = end_in_an_outage();
    let keeper = worker.keeper();
    worker.kill();
    server.restart();
    assert_delivered(&user, &server, id);
    keeper.wait_until_gone();
}

#[test]
fn a_success_whose_files_are_damaged_in_the_outbox_is_run_again() {
    let (user, mut server, worker, id) = end_in_an_outage();
    user.shell(&format!(
        "echo damage | dd conv=notrunc of=$(ls {}/files/outbox/*/*.file)",
        worker.dir().display()
    ));
    server.restart();
    let task = server.api().finished(id);
    assert_history(&task, TaskState::Succeeded, &[Outcome::Lost, Outcome::Succeeded]);
    assert_eq!(error_code(&task, 1), code::FILES_MISSING);
}

#[test]
fn a_task_whose_machine_dies_goes_on_elsewhere_from_its_last_checkpoint() {
    let (user, server) = User::with_files(&["--disconnect-grace", "1s"]);
    let (mut first, gate) = (user.cluster.worker(&server, "first", &[]), user.cluster.gate());
    let script = "leasehold ctx load model || { head -c 20000000 /dev/urandom > weights; leasehold ctx save model --files weights; }";
    let mut task = gate.task_with(json!({"keep": "weights", "run": script}));
    task["run"] = json!(format!("{}; leasehold ctx load model", task["run"].as_str().unwrap()));
    let id = server.api().submit(task);
    gate.wait_for_run(1);
    let sum = user.shell(&format!("cat {}/files/work/*/weights | cksum", first.dir().display()));
    first.kill_with_descendants(9);
    std::fs::remove_dir_all(first.dir()).unwrap();
    let _second = user.cluster.worker(&server, "second", &[]);
    gate.open();
    assert_history(&server.api().finished(id), TaskState::Succeeded, &[Outcome::Lost, Outcome::Succeeded]);
    user.run(&["get", &id.to_string()]).exits(0);
    assert_eq!(user.shell("cksum < weights"), sum);
}

/// The `exclusive` task is stopped unless heartbeats are answered in time. Each way takes twice the ttl.
#[test]
fn files_cross_a_slow_link_that_breaks_and_delay_no_heartbeat() {
    let (user, server) = User::with_files(&["--lease-ttl", "4s"]);
    let (api, gate, proxy) = (server.api(), user.cluster.gate(), Proxy::to(server.address()));
    proxy.throttle(125_000);
    let worker = user.cluster.spawn_worker(&proxy.url(), "distant", &["--slots", "2"]);
    let fenced = api.submit(gate.task_with(json!({"exclusive": true})));
    gate.wait_for_run(1);
    user.shell("head -c 1000000 /dev/urandom > in");
    let id = user.submit(&["--files", "in", "--keep", "out", "--run", "tr a b < in > out"]).parse().unwrap();
    let is_under_way = |task: &leasehold_model::Task| {
        task.progress.as_ref().is_some_and(|it| it.text.contains("fetching its files"))
    };
    api.wait_for_task(id, "the fetch to show", is_under_way);
    assert!(!worker.log().contains("no session"), "{}", worker.log());
    proxy.reset();
    assert_succeeded_first_time(&api.finished(id));
    gate.open();
    assert_succeeded_first_time(&api.finished(fenced));
    assert_eq!(worker.log().matches("no session").count(), 1, "{}", worker.log());
    user.run(&["get", &id.to_string()]).exits(0);
    user.shell("tr a b < in | cmp - out");
}

#[test]
fn a_tenant_past_its_space_is_refused_and_its_workers_wait() {
    let (user, mut server) = User::with_files(&["--blob-space", "1MiB"]);
    let (api, _worker) = (server.api(), user.cluster.worker(&server, "worker", &["--slots", "2"]));
    user.shell("seq 500000 > large");
    user.run(&["submit", "--files", "large", "--", "true"]).exits(1).says("raise the server's --blob-space");
    let [waits, cancelled] =
        [(); 2].map(|()| api.submit(json!({"run": "seq 500000 > large", "keep": "large"})));
    for id in [waits, cancelled] {
        api.wait_for_task(id, "the wait to show", |task| {
            task.progress.as_ref().is_some_and(|it| it.text.contains("--blob-space"))
        });
    }
    api.cancel(cancelled);
    assert_eq!(api.stopped(cancelled).kept, None);
    server.kill();
    let address = server.address().to_string();
    let _roomy =
        user.start(&["server", "--store", user.cluster.store(), "--listen", &address, "--blobs", "blobs"]);
    assert_succeeded_first_time(&api.finished(waits));
}

#[test]
fn a_full_disk_is_a_clear_error_on_a_worker_a_client_and_a_server() {
    let Some(disk) = small_disk(8) else { return };
    let small = |name: &str| disk.join(name).display().to_string();
    // PostgreSQL cannot be started in the namespace that has the small disk.
    let (user, server) =
        User::served(leasehold_testkit::Cluster::on_sqlite(crate::PROGRAM), &["--blobs", "blobs"]);
    user.shell("head -c 12000000 /dev/urandom > large");
    let mut cramped = user.start(&["worker", "--dir", &small("worker"), "--queue", "cramped"]);
    let copy = format!(
        "yes | head -c 3000000 | tee a | tr y n > b; cp {}/large c || true",
        user.cluster.dir().display()
    );
    for (options, cause) in [
        (["--files", "large", "--run", "true"], "cannot give it its files"),
        (["--keep", "[ab]", "--run", &copy], "cannot keep its files"),
    ] {
        let id = user.submit(&[&options[..], &["--queue", "cramped", "--lost-retries", "1"]].concat());
        let task = server.api().finished(id.parse().unwrap());
        let message = &task.attempts[0].error.as_ref().unwrap().message;
        assert!(
            task.state == TaskState::Failed && message.contains(cause) && message.contains("No space left"),
            "{task:#?}"
        );
    }
    let fits = server
        .api()
        .submit(json!({"run": "touch a; echo 1 > $LEASEHOLD_OUTPUT", "keep": "a", "queue": "cramped"}));
    assert_eq!(output(&server.api().finished(fits)), "1");
    cramped.terminate();

    let _worker = user.cluster.worker(&server, "roomy", &[]);
    let task =
        user.run(&["run", "--json", "--files", "large", "--keep", "large", "--", "true"]).exits(0).json();
    user.run(&["get", task["id"].as_str().unwrap(), &small("out")]).exits(1).says("free some room");
    assert!(!disk.join("out/large").exists());
    std::fs::remove_dir_all(disk.join("out")).unwrap();

    let (other, _full) =
        User::served(leasehold_testkit::Cluster::on_sqlite(crate::PROGRAM), &["--blobs", &small("blobs")]);
    other.shell("head -c 12000000 /dev/urandom > large");
    other.run(&["submit", "--files", "large", "--", "true"]).exits(1).says("free some of it");
}

#[test]
fn files_that_cannot_fit_take_no_room_from_those_that_can() {
    let (user, server) = User::with_files(&["--blob-space", "10MiB"]);
    let (api, _worker) = (server.api(), user.cluster.worker(&server, "worker", &["--slots", "2"]));
    let large = api.submit(json!({"run": "head -c 30000000 /dev/urandom > f", "keep": "f"}));
    api.wait_for_task(large, "the wait to show", |task| {
        task.progress.as_ref().is_some_and(|it| it.text.contains("--blob-space"))
    });
    let small = api.submit(json!({"run": "head -c 9000000 /dev/urandom > f", "keep": "f"}));
    assert_succeeded_first_time(&api.finished(small));
    api.cancel(large);
}

#[test]
fn an_attempt_that_has_failed_or_timed_out_does_not_wait_for_room() {
    let (user, server) = User::with_files(&["--blob-space", "1MiB"]);
    let (api, _worker) = (server.api(), user.cluster.worker(&server, "worker", &["--slots", "2"]));
    let saves =
        json!({"run": "seq 500000 > f; leasehold ctx save a --files f", "keep": "f", "timeout": "1s"});
    let fails = json!({"run": "seq 500000 > f; false", "keep": "f"});
    let [saves, fails] = [saves, fails].map(|task| api.submit(task));
    assert_history(&api.finished(saves), TaskState::Failed, &[Outcome::TimedOut]);
    assert_history(&api.finished(fails), TaskState::Failed, &[Outcome::Failed]);
}
