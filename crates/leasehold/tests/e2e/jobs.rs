//! Jobs on a server and its workers: what flows between their tasks, and what a crash does to them.

use std::collections::BTreeSet;
use std::fs;

use leasehold_client::{Client, HandlerError, JobBuilder, Kind, Step, Worker};
use leasehold_model::{Job, JobId, JobState, Page, Task, TaskState, Why, code};
use leasehold_testkit::{Api, Gate, Server, wait_for};
use serde_json::{Value, json};

use crate::{assert_succeeded_first_time, cluster, output, patient};

fn submit(api: &Api, job: Value) -> JobId {
    api.post::<Job>("/v1/jobs", &job).id
}

fn finished(api: &Api, id: JobId) -> Job {
    wait_for("a job to finish", || {
        Some(api.get::<Job>(&format!("/v1/jobs/{id}"))).filter(|job| job.state.is_final())
    })
}

fn tasks(api: &Api, job: JobId) -> Vec<Task> {
    api.get::<Page<Task>>(&format!("/v1/tasks?job={job}&limit=1000")).items
}

fn task(api: &Api, job: JobId, name: &str) -> Task {
    api.task(tasks(api, job).iter().find(|task| task.name.as_deref() == Some(name)).expect(name).id)
}

/// A command whose output is its input file.
const ECHO: &str = r#"cp "$LEASEHOLD_INPUT" "$LEASEHOLD_OUTPUT""#;

fn echoed(api: &Api, job: JobId, name: &str) -> Value {
    serde_json::from_str(output(&task(api, job, name))).unwrap()
}

#[test]
fn outputs_flow_through_commands_and_handlers_on_different_workers() {
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let api = server.api();
    let square = r#"square=echo $((LEASEHOLD_ITEM * LEASEHOLD_ITEM)) > "$LEASEHOLD_OUTPUT""#;
    let _handlers = cluster.worker(&server, "handlers", &["--no-commands", "--handler", square]);
    let _commands = cluster.worker(&server, "commands", &[]);

    let job = json!({
        "tasks": {
            "list": {"run": r#"echo '[3, 1, 2]' > "$LEASEHOLD_OUTPUT""#},
            "square": {"each": {"from": "list"}, "kind": "square"},
            "spell": {"each": {"from": "square"}, "run": r#"echo "is $LEASEHOLD_ITEM" > "$LEASEHOLD_OUTPUT""#},
            "lean": {"each": {"from": "list"}, "run": ECHO},
            "full": {"each": {"from": "list"}, "needs": "list", "run": ECHO},
            "merge": {"needs": ["square", "spell"], "run": ECHO},
        },
        "commit": {"run": ECHO},
    });
    let job = submit(&api, job);

    assert_eq!(finished(&api, job).state, JobState::Succeeded);
    let merged = json!({"square": [9, 1, 4], "spell": ["is 9", "is 1", "is 4"]});
    assert_eq!(echoed(&api, job, "merge")["needs"], merged);
    let (lean, full) = (echoed(&api, job, "lean[0]"), echoed(&api, job, "full[0]"));
    assert_eq!((&lean["item"], &lean["needs"]["list"]), (&json!(3), &Value::Null));
    assert_eq!((&full["item"], &full["needs"]["list"]), (&json!(3), &json!([3, 1, 2])));
    let committed = echoed(&api, job, "commit");
    let names: BTreeSet<&str> = committed["needs"].as_object().unwrap().keys().map(String::as_str).collect();
    assert_eq!(names, ["full", "lean", "merge"].into());
}

#[test]
fn an_output_that_is_no_list_fails_the_fan_out_and_those_who_run_anyway_are_told() {
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let (api, _worker) = (server.api(), cluster.worker(&server, "worker", &[]));

    let job = json!({
        "tasks": {
            "list": {"run": r#"printf 'a\nb\n' > "$LEASEHOLD_OUTPUT""#},
            "part": {"each": {"from": "list"}, "run": "true"},
            "merge": {"needs": "part", "run": "true"},
            "report": {"needs": "merge", "when": "always", "run": ECHO},
        },
        "commit": {"run": "true"},
        "cleanup": {"run": ECHO},
    });
    let job = submit(&api, job);

    assert_eq!(finished(&api, job).state, JobState::Failed);
    let error = task(&api, job, "part").error.unwrap();
    assert!(error.code == code::BAD_INPUT && error.message.contains("JSON array"), "{error:?}");
    assert_eq!(echoed(&api, job, "report")["states"], json!({"merge": "skipped"}));
    let states = json!({
        "list": "succeeded", "part": "failed", "merge": "skipped", "report": "succeeded", "commit": "skipped",
    });
    assert_eq!(echoed(&api, job, "cleanup")["states"], states);
}

#[test]
fn needs_whose_outputs_are_too_large_together_fail_the_task_or_the_fan_out() {
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let (api, _worker) = (server.api(), cluster.worker(&server, "worker", &[]));
    let megabyte = r#"head -c 1000000 /dev/zero | tr '\0' x > "$LEASEHOLD_OUTPUT""#;

    let job = json!({"tasks": {
        "large": {"each": vec![0; 34], "run": megabyte},
        "merge": {"needs": "large", "run": "true"},
        "again": {"each": {"from": "large"}, "run": "true"},
    }});
    let job = submit(&api, job);

    assert_eq!(finished(&api, job).state, JobState::Failed);
    for name in ["merge", "again"] {
        let error = task(&api, job, name).error.unwrap();
        assert!(error.code == code::TOO_LARGE && error.message.contains("32 MiB"), "{name}: {error:?}");
    }
}

/// Three tasks want one of two GPUs. The server is killed while two run, and the third gets the one that frees.
#[test]
fn each_running_task_has_a_device_of_its_own_across_a_crash() {
    let cluster = cluster();
    let mut server = cluster.server(&patient(&[]));
    let (api, gates) = (server.api(), [(); 3].map(|()| cluster.gate()));
    let _worker = cluster.worker(&server, "worker", &["--slots", "8", "--device", "gpu=4,7"]);
    let run = r#"echo "$LEASEHOLD_DEVICE_GPU/$CUDA_VISIBLE_DEVICES""#;
    let ids =
        api.submit_all(gates.iter().map(|gate| gate.task_with(json!({"run": run, "resources": {"gpu": 1}}))));
    gates[..2].iter().for_each(|gate| _ = gate.wait_for_run(1));

    crash(&mut server);
    server.wait_for_worker("worker");
    wait_for("the third task to wait for a GPU", || {
        api.get::<Why>(&format!("/v1/tasks/{}/why", ids[2])).message.contains("1 gpu free").then_some(())
    });
    gates[1].open();
    gates[2].wait_for_run(1);
    gates.iter().for_each(Gate::open);

    for (id, device) in ids.into_iter().zip(["4/4", "7/7", "7/7"]) {
        assert_succeeded_first_time(&api.finished(id));
        let first_line = wait_for("a line of the log", || Some(api.log(id).split_once('\n')?.0.to_owned()));
        assert_eq!(first_line, device);
    }
}

fn crash(server: &mut Server) {
    server.kill();
    server.restart();
}

/// Kills the server while a gate's task runs, and lets that task end while there is none.
fn crash_during(server: &mut Server, gate: &Gate) {
    let run = gate.wait_for_run(1);
    server.kill();
    gate.open();
    run.pid.wait_until_gone();
    server.restart();
}

/// The server is killed during the first task, as soon as that one's list is stored, among the tasks made
/// from the list, during the commit, which fails, and during the cleanup.
#[test]
fn a_job_goes_on_after_kill_9_in_each_phase() {
    const ITEMS: usize = 30;
    let cluster = cluster();
    let mut server = cluster.server(&patient(&[]));
    let api = server.api();
    let _workers = ["one", "two"].map(|name| cluster.worker(&server, name, &["--slots", "2"]));
    let [list, middle, commit, cleanup] = [(); 4].map(|()| cluster.gate());
    let followed_by = |gate: &Gate, script: &str| {
        let mut task = gate.task();
        task["run"] = json!(format!("{}\n{script}", task["run"].as_str().unwrap()));
        task
    };
    let items: Vec<usize> = (0..ITEMS).collect();
    let mut part = middle.task();
    let gate = part["run"].take();
    let gated_once = format!("if [ $LEASEHOLD_ITEM = {} ]; then {}\nfi", ITEMS / 2, gate.as_str().unwrap());
    part["run"] = json!(format!("echo $LEASEHOLD_ITEM >> items; {gated_once}"));
    part["each"] = json!({"from": "list"});
    let job = json!({
        "tasks": {"list": followed_by(&list, &format!(r#"echo '{items:?}' > "$LEASEHOLD_OUTPUT""#)), "part": part},
        "commit": followed_by(&commit, "exit 1"),
        "cleanup": cleanup.task(),
    });
    let job = submit(&api, job);
    let first = task(&api, job, "list").id;

    crash_during(&mut server, &list);
    api.finished(first);
    crash(&mut server);
    for gate in [&middle, &commit, &cleanup] {
        crash_during(&mut server, gate);
    }

    let ended = finished(&api, job);
    assert_eq!(ended.state, JobState::Failed);
    assert_eq!(
        (ended.counts[TaskState::Succeeded], ended.counts.total()),
        (ITEMS as u64 + 2, ITEMS as u64 + 3)
    );
    assert_eq!([list, middle, commit, cleanup].map(|gate| gate.runs().len()), [1; 4]);
    let ran = fs::read_to_string(cluster.dir().join("items")).unwrap();
    let mut ran: Vec<usize> = ran.lines().map(|line| line.parse().unwrap()).collect();
    ran.sort_unstable();
    assert_eq!(ran, items);
}

/// One item fails the first time. The retry of the job runs that one alone, and then what waited for it.
#[tokio::test]
async fn a_typed_job_runs_on_a_rust_worker_and_is_retried() {
    type Pairs = Vec<(String, usize)>;
    const SPLIT: Kind<String, Vec<String>> = Kind::new("split");
    const WEIGH: Kind<(String, usize), usize> = Kind::new("weigh");
    const PAIR: Kind<(Vec<String>, Vec<usize>), Pairs> = Kind::new("pair");
    const PUBLISH: Kind<Pairs, String> = Kind::new("publish");
    const DISCARD: Kind<(), TaskState> = Kind::new("discard");
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let (api, client) = (server.api(), Client::new(&server.url()).unwrap());
    let worker = Worker::builder(&client)
        .handle(SPLIT, |_, text| async move { Ok(text.split(' ').map(String::from).collect()) })
        .handle(WEIGH, |context, (word, factor)| async move {
            if word == "or" && context.attempt() == 1 {
                return Err(HandlerError::permanent("not yet"));
            }
            Ok(word.len() * factor)
        })
        .handle(PAIR, |_, (words, weights)| async move { Ok(words.into_iter().zip(weights).collect()) })
        .handle(PUBLISH, |_, pairs| async move { Ok(format!("{pairs:?}")) })
        .handle(DISCARD, |context, ()| async move { Ok(context.states()["pair"]) })
        .build()
        .unwrap();
    let (control, working) = (worker.control(), tokio::spawn(worker.run()));

    let mut job = JobBuilder::new("weights");
    let words = job.task("split", SPLIT, "sink or swim");
    let weights = job.each_with("weigh", Step::new(WEIGH).with(|task| task.priority(1)), &words, &10);
    let pairs = job.task("pair", PAIR, (&words, &weights));
    job.commit(PUBLISH, &pairs).cleanup(DISCARD, &());
    let job = client.submit_job(job.build().unwrap()).await.unwrap().id;

    assert_eq!(client.wait_job(job).await.unwrap().state, JobState::Failed);
    assert_eq!(echoed(&api, job, "cleanup"), "skipped");
    client.retry_job(job).await.unwrap();
    assert_eq!(client.wait_job(job).await.unwrap().state, JobState::Succeeded);
    assert_eq!(echoed(&api, job, "commit"), r#"[("sink", 40), ("or", 20), ("swim", 40)]"#);
    let rerun =
        tasks(&api, job).into_iter().filter(|task| task.attempts.len() != 1).filter_map(|task| task.name);
    assert_eq!(rerun.collect::<Vec<_>>(), ["weigh[1]"]);
    control.drain();
    working.await.unwrap().unwrap();
}
