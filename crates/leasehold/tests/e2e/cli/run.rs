//! `leasehold run`.

use std::os::unix::process::CommandExt;

use leasehold_client::DEFAULT_SERVER;
use leasehold_testkit::{Api, Cluster, Port, Signal, in_own_network, wait_for, wait_until};
use serde_json::json;

use super::{User, closed_pipe, finish};

#[test]
fn a_job_runs_with_nothing_else_running_in_its_files_folder_and_on_every_queue() {
    let user = User::alone();
    user.write("jobs/inner/text", "inner");
    user.write("jobs/text", "outer");
    let tasks = json!({
        "first": {"run": "cat text > $LEASEHOLD_OUTPUT", "queue": "other"},
        "second": {"needs": "first", "workdir": "inner", "run": "cat text $LEASEHOLD_INPUT > ../seen"},
    });
    user.write("jobs/job.json", json!({"tasks": tasks}));

    let ended =
        user.run(&["run", "jobs/job.json"]).exits(0).says("serves ./.leasehold").says("first succeeded");
    assert_eq!([ended.row("first")[0], ended.row("second")[0]], ["succeeded"; 2]);
    assert!(user.read("jobs/seen").starts_with("inner") && user.read("jobs/seen").contains("outer"));
    assert!(!(ended.stdout + &ended.stderr).contains('\x1b'));
    assert_eq!(user.read(".leasehold/.gitignore"), "*\n");
}

#[test]
fn a_failure_shows_the_end_of_its_log_and_the_command_that_resumes() {
    let user = User::alone();
    user.write("my job.yaml", "tasks:\n  bad: {run: 'seq 1000; exit 3'}\n  next: {needs: bad, run: 'true'}");
    let ended =
        user.run(&["run", "my job.yaml"]).exits(1).says("| 1000\n").says("run 'my job.yaml' --resume");
    assert_eq!([ended.row("bad")[0], ended.row("next")[0]], ["failed", "skipped"]);
    assert!(!ended.stderr.contains("| 900\n"));
}

#[test]
fn a_large_fan_out_is_one_row_and_its_first_failures() {
    let user = User::alone();
    let part = json!({"each": (0..120).collect::<Vec<_>>(), "run": "test $LEASEHOLD_ITEM -ge 7"});
    user.write("job.json", json!({"tasks": {"part": part}}));
    let ended = user.run(&["run", "job.json"]).exits(1).prints("113 succeeded, 7 failed");
    assert_eq!([ended.row("part[0..119]")[0], ended.row("part[4]")[0]], ["failed"; 2]);
    assert!(ended.says("part[0] failed").says("2 more failed").stdout.lines().count() < 11);
}

#[test]
fn a_bad_file_starts_nothing() {
    let user = User::alone();
    user.write("job.yaml", "tasks:\n  a:\n    run: 'true'\n    retrys: 1\n");
    user.run(&["run", "job.yaml"]).exits(2).says("job.yaml:4").says("retries");
    user.run(&["run", "make"]).exits(2).says("put `--` before it");
    user.run(&["run"]).exits(2).says("nothing to run");
    assert!(!user.cluster.dir().join(".leasehold").exists());
}

#[test]
fn one_command_gives_its_output_and_its_status() {
    let user = User::alone();
    let script = "echo \"$1\"; exit 7";
    assert_eq!(user.run(&["run", "--", "sh", "-c", script, "sh", "a  $b"]).exits(7).stdout, "a  $b\n");
    user.run(&["run", "--", "no-such-program"]).exits(127).says("no-such-program");
    user.run(&["run", "--timeout", "50ms", "--", "sleep", "600"]).exits(1).says("failed");

    let script = "echo try $LEASEHOLD_ATTEMPT; test $LEASEHOLD_ATTEMPT = 2";
    let twice = user.run(&["run", "--retries", "1", "--backoff", "0", "--run", script]).exits(0);
    assert_eq!(twice.stdout, "try 1\ntry 2\n");
    assert_eq!(
        user.run(&["run", "--json", "--", "echo", "hi"]).exits(0).says("hi").json()["state"],
        "succeeded"
    );
}

#[test]
fn a_command_whose_reader_has_left_is_cancelled() {
    let user = User::alone();
    let mut command = user.command(&["run", "--run", "echo start; sleep 600"]);
    let status = command.stdout(closed_pipe()).stderr(closed_pipe()).status().unwrap();
    assert_eq!(status.code(), Some(141));
    assert_eq!(user.run(&["list", "--json"]).json()["items"][0]["state"], "cancelled");
}

/// The terminal sends the signal to the whole foreground group, the keeper included.
#[test]
fn ctrl_c_cancels_the_job_and_waits_for_its_cleanup() {
    let user = User::alone();
    let [work, cleanup] = [user.cluster.gate(), user.cluster.gate()];
    user.write("job.json", json!({"tasks": {"work": work.task()}, "cleanup": cleanup.task()}));
    let mut command = user.command(&["run", "job.json"]);
    command.process_group(0);
    let mut run = user.cluster.spawn("run", command);
    let task = work.wait_for_run(1).pid;

    let group = rustix::process::Pid::from_raw(run.pid().number()).unwrap();
    rustix::process::kill_process_group(group, Signal::INT).unwrap();
    cleanup.wait_for_run(1);
    assert!(!task.is_alive() && run.status().is_none());
    cleanup.open();
    assert_eq!(run.wait().code(), Some(130));
    assert!(run.log().contains("cancelled after") && run.log().contains("--resume"), "{}", run.log());
}

#[test]
fn a_second_interrupt_leaves_at_once_and_leaves_no_process() {
    let user = User::alone();
    let [work, cleanup] = [user.cluster.gate(), user.cluster.gate()];
    user.write("job.json", json!({"tasks": {"work": work.task()}, "cleanup": cleanup.task()}));
    let mut run = user.start(&["run", "job.json"]);
    work.wait_for_run(1);
    run.signal(Signal::TERM);
    let cleaner = cleanup.wait_for_run(1).pid;
    assert_eq!(run.terminate().code(), Some(143));
    cleaner.wait_until_gone();

    work.open();
    cleanup.open();
    user.run(&["run", "job.json", "--resume"]).exits(0).says("Running the cleanup");
}

#[test]
fn a_run_says_why_nothing_starts_and_lets_a_worker_join() {
    let user = User::alone();
    user.write("job.yaml", "tasks: {train: {run: 'true', labels: {gpu: large}}}");
    let mut run = user.start(&["run", "job.yaml"]);
    run.wait_for_log("train is waiting (no_worker)");
    let hint = wait_for("a hint", || {
        Some(run.log().split_once("fits: leasehold ")?.1.split_once('\n')?.0.to_owned())
    });
    let arguments: Vec<&str> = hint.split(' ').chain(["--label", "gpu=large"]).collect();
    let _worker = user.cluster.spawn("gpu", user.command(&arguments));
    assert!(run.wait().success());
}

#[test]
fn a_second_run_is_refused_while_other_commands_reach_the_first() {
    let user = User::alone();
    let gate = user.cluster.gate();
    user.write("job.json", json!({"tasks": {"work": gate.task()}}));
    let mut run = user.start(&["run", "job.json"]);
    gate.wait_for_run(1);

    user.run(&["run", "--", "true"]).exits(1).says("another `leasehold run` is using");
    let task = user.run(&["list", "--json"]).exits(0).json()["items"][0].clone();
    user.run(&["why", task["id"].as_str().unwrap()]).exits(0).prints("running");
    user.run(&["cancel", task["job"].as_str().unwrap()]).exits(0);
    assert_eq!(run.wait().code(), Some(1));
}

#[test]
fn with_a_server_its_workers_do_the_work_through_a_restart() {
    let (user, mut server) = User::with_server();
    let _worker = user.cluster.worker(&server, "remote", &[]);
    let gate = user.cluster.gate();
    user.write("job.json", json!({"tasks": {"work": gate.task()}}));
    let mut run = user.start(&["run", "job.json"]);
    assert_eq!(gate.wait_for_run(1).worker, "remote");

    server.kill();
    server.restart();
    gate.open();
    assert!(run.wait().success());
    assert_eq!(gate.runs().len(), 1);
    assert!(!user.cluster.dir().join(".leasehold").exists());
}

#[test]
fn the_default_address_is_used_once_a_server_is_there_unless_the_user_says_none() {
    in_own_network(|| {
        let user = User { cluster: Cluster::on_sqlite(crate::PROGRAM), server: None };
        let unnamed = |arguments: &[&str]| finish(user.command(arguments).env_remove("LEASEHOLD_SERVER"));
        unnamed(&["run", "--name", "here", "--", "true"]).exits(0).says("serves ./.leasehold");
        unnamed(&["list"]).exits(0).prints("here");
        unnamed(&["submit", "--", "true"]).exits(3).says("127.0.0.1:7411");

        let _server = user.start(&["server", "--store", "elsewhere"]);
        wait_until("the server", || Api::new(DEFAULT_SERVER).is_ready());
        let handler = ["--handler", "answer=echo 42 > $LEASEHOLD_OUTPUT"];
        let _worker = user.cluster.spawn_worker(DEFAULT_SERVER, "remote", &handler);
        assert_eq!(unnamed(&["run", "--kind", "answer"]).exits(0).says("Using the server").stdout, "42\n");
        assert!(!unnamed(&["list"]).exits(0).prints("answer").stdout.contains("here"));

        unnamed(&["run", "--server", "none", "--", "true"]).exits(0).says("serves ./.leasehold");
        unnamed(&["list", "--server", "none"]).exits(0).prints("here");
        unnamed(&["submit", "--server", "none", "--", "true"]).exits(3).says("is `none`");
    });
}

#[test]
fn a_named_server_is_never_replaced() {
    let nowhere = Port::reserve();
    User::alone().run(&["run", "--server", &nowhere.url(), "--", "true"]).exits(3);
}

#[test]
fn a_long_output_is_passed_on_whole() {
    let ended = User::alone().run(&["run", "--", "seq", "3000000"]).exits(0);
    assert!(ended.stdout.lines().map(|line| line.parse().ok()).eq((1..=3_000_000).map(Some)));
}

/// A reader that keeps up may miss nothing, so this one joins by the key when the command has ended.
#[test]
fn an_output_that_is_past_the_servers_limit_fails_the_run() {
    let cluster = crate::cluster();
    let server = cluster.server(&crate::patient(&["--log-limit", "128KiB"]));
    let _worker = cluster.worker(&server, "w", &[]);
    let user = User { cluster, server: Some(server.url()) };
    let id = user.submit(&["--key", "k", "--", "seq", "100000"]);
    user.run(&["wait", &id]).exits(0);

    let ended =
        user.run(&["run", "--key", "k", "--", "seq", "100000"]).exits(1).says("the server's --log-limit");
    assert!(ended.stdout.starts_with("1\n2\n") && ended.stdout.ends_with("\n100000\n"));
    assert!(ended.stdout.len().abs_diff(128 << 10) < 100, "{}", ended.stdout.len());
}

#[test]
fn local_runs_commands_here_though_a_server_has_this_folders_store() {
    let mut user = User::alone();
    let mut server = user.cluster.spawn_server(".leasehold", &[]);
    server.wait_until_ready();
    let _worker = user.cluster.worker(&server, "remote", &[]);
    user.server = Some(server.url());
    user.write("jobs/job.yaml", "tasks: {read: {run: cat text && test -e mended}}");
    user.write("jobs/text", "found");

    user.run(&["run", "jobs/job.yaml"])
        .exits(1)
        .says("--local runs them here")
        .says("read failed (on remote)");
    let failed = user.run(&["run", "--local", "jobs/job.yaml"]).exits(1).says("/jobs.\n").says("| found");
    let task = failed.row("read")[2];
    user.run(&["logs", task, "--local"]).exits(0).prints("found");
    user.write("jobs/mended", "");
    user.run(&failed.hint()).exits(0).says("resumed");
}
