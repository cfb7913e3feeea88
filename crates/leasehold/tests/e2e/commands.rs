//! What a command is given, and what becomes of what it gives.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use leasehold_model::{Outcome, Task, TaskState, code};
use leasehold_testkit::{Api, Cluster, wait_for, wait_until};
use serde_json::{Value, json};

use crate::{PROGRAM, assert_history, assert_succeeded_first_time, cluster, output, patient};

fn run(api: &Api, task: Value) -> Task {
    api.finished(api.submit(task))
}

/// What the script prints, less its last newline.
#[track_caller]
fn printed(api: &Api, script: &str, mut fields: Value) -> String {
    fields["run"] = json!(format!(r#"{{ printf :; {script}; }} > "$LEASEHOLD_OUTPUT""#));
    let task = run(api, fields);
    assert_succeeded_first_time(&task);
    task.output.unwrap().parse::<String>().unwrap()[1..].to_owned()
}

/// The worker has secrets, and was itself started by a task.
#[test]
fn a_command_gets_its_own_variables_and_none_of_the_workers_secrets() {
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let mut command = cluster.command(&["worker", "--server", &server.url()]);
    command.envs([("LEASEHOLD_NAME", "w"), ("LEASEHOLD_DEVICE", "gpu=a,b"), ("INHERITED", "yes")]);
    let withheld = ["TOKEN_FOR_TEST", "ADMIN_TOKEN", "STORE", "ITEM", "JOB_ID", "DEVICE_FPGA", "ATTEMPT"];
    command
        .envs(withheld.map(|name| (format!("LEASEHOLD_{name}"), "withheld")))
        .env("TRACEPARENT", "withheld");
    let _worker = cluster.spawn("worker", command);

    let fields = json!({"env": {"OWN": "$(é) 'x'"}, "resources": {"gpu": 2}});
    let text = printed(&server.api(), "echo; env", fields);

    let variables: Vec<&str> = text.lines().collect();
    for wanted in [
        "OWN=$(é) 'x'",
        "INHERITED=yes",
        "LEASEHOLD_ATTEMPT=1",
        "LEASEHOLD_WORKER_NAME=w",
        "LEASEHOLD_DEVICE_GPU=a,b",
        "CUDA_VISIBLE_DEVICES=a,b",
    ] {
        assert!(variables.contains(&wanted), "{wanted} is missing");
    }
    assert!(text.contains("\nLEASEHOLD_TASK_ID=t"));
    assert!(!text.contains("=withheld") && !text.contains("LEASEHOLD_NAME="));
}

/// Once with a `workdir` and once without, since the two are started in different ways.
#[test]
fn a_program_is_the_first_in_its_own_path_that_can_run_and_its_variables_replace_the_workers() {
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let _worker = cluster.worker(&server, "w", &[]);
    let folders = ["folder", "text", "first", "second"].map(|name| cluster.dir().join(name));
    folders.iter().for_each(|folder| fs::create_dir(folder).unwrap());
    fs::create_dir(folders[0].join("tool")).unwrap();
    fs::write(folders[1].join("tool"), "not executable").unwrap();
    std::os::unix::fs::symlink("/bin/sh", folders[2].join("tool")).unwrap();
    std::os::unix::fs::symlink("/bin/false", folders[3].join("tool")).unwrap();
    let path = std::env::join_paths(&folders).unwrap().into_string().unwrap();
    let script = r#"printf '%s %s' "$0" "$(/bin/grep -zc ^PATH= /proc/$$/environ)" > "$LEASEHOLD_OUTPUT""#;

    for workdir in [Value::Null, json!("/")] {
        let task = json!({"run": ["tool", "-c", script], "env": {"PATH": path}, "workdir": workdir});
        assert_eq!(output(&run(&server.api(), task)), r#""tool 1""#);
    }
}

/// The worker is started as `nohup` or a careless script would: with signals ignored, and a stray descriptor.
#[test]
fn a_command_starts_clean_however_the_worker_was_started() {
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let api = server.api();
    let mut careless = Command::new("sh");
    careless.args(["-c", r#"trap '' HUP INT QUIT USR1 ALRM; ulimit -Sn 200; exec "$@" 7< /dev/null"#, "sh"]);
    careless.args([PROGRAM, "worker", "--dir", "careless", "--server", &server.url()]);
    careless.current_dir(cluster.dir());
    let _worker = cluster.spawn("worker", careless);
    let log_of = |command: Value| {
        let id = run(&api, json!({"run": command})).id;
        wait_for("a log", || Some(api.log(id)).filter(|log| log.ends_with('\n')))
    };

    for mask in log_of(json!(["grep", "-E", "^Sig(Ign|Blk)", "/proc/self/status"])).lines() {
        // The C library keeps the signals above 31 for itself.
        assert_eq!(u64::from_str_radix(&mask[8..], 16).unwrap() & 0x7fff_ffff, 0, "{mask}");
    }
    // The last is the listing's own.
    assert_eq!(log_of(json!(["ls", "/proc/self/fd"])), "0\n1\n2\n3\n");
    assert_eq!(log_of(json!(["readlink", "/proc/self/fd/0"])), "/dev/null\n");
    assert_eq!(log_of(json!("ulimit -Sn")), "200\n");
}

/// A job passes an output to the tasks of an `each`, which a `--handler` runs.
#[test]
fn a_handler_reads_its_input_item_and_needs() {
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let api = server.api();
    let echo = r#"echo=printf '{"file": %s, "item": "%s"}' "$(cat "$LEASEHOLD_INPUT")" "$LEASEHOLD_ITEM" > "$LEASEHOLD_OUTPUT""#;
    let _worker = cluster.worker(&server, "worker", &["--handler", echo]);
    let seen = |task: &Task| serde_json::from_str::<Value>(output(task)).unwrap();

    let alone = run(&api, json!({"kind": "echo"}));
    assert_eq!(seen(&alone), json!({"file": {"input": null, "item": null, "needs": {}}, "item": ""}));

    let job: Value = api.post(
        "/v1/jobs",
        &json!({"tasks": {
            "first": {"run": r#"echo text > "$LEASEHOLD_OUTPUT""#},
            "second": {"kind": "echo", "input": [1], "needs": ["first"], "each": ["a b"], "when": "always"},
        }}),
    );
    let job = job["id"].as_str().unwrap();
    wait_until("the job", || api.get::<Value>(&format!("/v1/jobs/{job}"))["state"] != "running");
    let tasks: leasehold_model::Page<Task> = api.get(&format!("/v1/tasks?job={job}"));
    let second = tasks.items.iter().find(|task| task.name.as_deref() == Some("second[0]")).unwrap();
    let file =
        json!({"input": [1], "item": "a b", "needs": {"first": "text"}, "states": {"first": "succeeded"}});
    assert_eq!(seen(&api.task(second.id)), json!({"file": file, "item": "a b"}));
}

/// Arguments are not touched by a shell, and the command runs in its `workdir`.
#[test]
fn a_list_of_arguments_runs_as_it_is() {
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let _worker = cluster.worker(&server, "worker", &[]);
    fs::create_dir(cluster.dir().join("sub")).unwrap();

    let task = run(&server.api(), json!({"run": ["touch", "$HOME *", "é;"], "workdir": "sub"}));

    assert_succeeded_first_time(&task);
    assert_eq!((output(&task), task.attempts[0].exit_code), ("null", Some(0)));
    assert!(["sub/$HOME *", "sub/é;"].iter().all(|file| cluster.dir().join(file).exists()));
}

/// Commands fail in every way that there is to start, to end, and to give an output.
#[test]
fn a_failure_names_its_cause() {
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let api = server.api();
    let _worker = cluster.worker(&server, "worker", &[]);
    for (name, text, mode) in [("plain", "", 0o644), ("windows", "#!/bin/sh\r\n", 0o755)] {
        fs::write(cluster.dir().join(name), text).unwrap();
        fs::set_permissions(cluster.dir().join(name), fs::Permissions::from_mode(mode)).unwrap();
    }
    let digits = |count: usize| format!(r#"head -c {count} /dev/zero | tr '\0' 1 > "$LEASEHOLD_OUTPUT""#);

    for (task, code, cause) in [
        (json!({"run": "echo out; echo bad >&2; exit 3"}), code::EXIT_STATUS, "exited with status 3: bad"),
        (json!({"run": "kill -KILL $$"}), code::SIGNAL, "killed by signal 9 (SIGKILL)"),
        (json!({"run": "kill 0"}), code::SIGNAL, "SIGTERM"),
        (json!({"run": "no-such-program"}), code::EXIT_STATUS, "no-such-program"),
        (
            json!({"run": ["no-such-program"]}),
            code::SPAWN_FAILED,
            r#""no-such-program": there is no such program"#,
        ),
        (json!({"run": ["./missing"]}), code::SPAWN_FAILED, "there is no such file"),
        (json!({"run": ["./plain"]}), code::SPAWN_FAILED, "chmod +x"),
        (json!({"run": ["./windows"]}), code::SPAWN_FAILED, "#! line"),
        (
            json!({"run": "true", "workdir": "missing"}),
            code::SPAWN_FAILED,
            r#"workdir "missing" does not exist"#,
        ),
        (json!({"run": "true", "workdir": "plain"}), code::SPAWN_FAILED, "is not a folder"),
        (json!({"run": digits((1 << 20) + 1)}), code::TOO_LARGE, "1048577 bytes, and the limit is 1 MiB"),
        (json!({"run": r#"mkfifo "$LEASEHOLD_OUTPUT""#}), code::BAD_OUTPUT, "not a regular file"),
        (json!({"run": r#"mkdir "$LEASEHOLD_OUTPUT""#}), code::BAD_OUTPUT, "not a regular file"),
        (json!({"run": r#"ln -s /dev/zero "$LEASEHOLD_OUTPUT""#}), code::BAD_OUTPUT, "not a regular file"),
    ] {
        let task = run(&api, task);
        assert_history(&task, TaskState::Failed, &[Outcome::Failed]);
        let error = task.error.unwrap();
        assert!(error.code == code && error.message.contains(cause), "{error:?} does not say {cause:?}");
    }
    assert_eq!(output(&run(&api, json!({"run": digits(1 << 20)}))).len(), 1 << 20);
}

fn bytes_under(path: &Path) -> u64 {
    match path.read_dir() {
        Ok(entries) => entries.flatten().map(|entry| bytes_under(&entry.path())).sum(),
        Err(_) => path.symlink_metadata().map_or(0, |file| file.len()),
    }
}

/// A command prints 1 GiB with no newline, then NUL and bytes that are not UTF-8, and fails. Leases are on
/// their default timing, and another worker stands by.
fn a_flood_of_output_is_survived(cluster: Cluster) {
    const MIB: u64 = 1 << 20;
    let server = cluster.server(&[]);
    let api = server.api();
    let workers = ["one", "two"].map(|name| cluster.worker(&server, name, &[]));
    let flood = r"printf start; head -c 1073741824 /dev/zero; printf 'a\0b\377 the end' >&2; exit 1";

    let id = api.submit(json!({"run": flood}));

    // A busy machine can need minutes, which is beyond the harness's patience.
    let mut waits = (0..20).map(|_| api.get::<Task>(&format!("/v1/tasks/{id}?wait=30s")));
    let task = waits.find(|task| task.state.is_final()).unwrap();
    assert_history(&task, TaskState::Failed, &[Outcome::Failed]);
    assert!(task.error.unwrap().message.ends_with("b\u{fffd} the end"));
    let log =
        wait_for("the end of the log", || Some(api.log(task.id)).filter(|log| log.contains(" the end")));
    assert!(log.starts_with("start") && (log.len() as u64) < 17 * MIB);
    for process in [server.pid(), workers[0].pid(), workers[1].pid()] {
        assert!(process.peak_memory() < 400 * MIB, "{} MiB", process.peak_memory() / MIB);
    }
    assert!(bytes_under(cluster.dir()) < 200 * MIB);
}

#[test]
fn a_flood_of_output_is_survived_on_sqlite() {
    a_flood_of_output_is_survived(Cluster::on_sqlite(PROGRAM));
}

#[test]
fn a_flood_of_output_is_survived_on_postgres() {
    if let Some(cluster) = Cluster::on_postgres(PROGRAM) {
        a_flood_of_output_is_survived(cluster);
    }
}
