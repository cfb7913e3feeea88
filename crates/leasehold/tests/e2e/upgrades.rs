//! A worker becomes another build under its running tasks.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use leasehold_model::{Outcome, TaskState};
use leasehold_testkit::{Api, Cluster, Process, Server, Signal, wait_until};
use serde_json::{Value, json};

use crate::{PROGRAM, assert_history, assert_succeeded_first_time, cluster, error_code, output, patient};

const HOST: &str = concat!("exec python3 '", env!("CARGO_MANIFEST_DIR"), "/tests/e2e/host.py'");

/// A worker that was started through a link, as a deploy would have it.
struct Scene {
    worker: Process,
    link: PathBuf,
    upgrades: usize,
    api: Api,
    server: Server,
    cluster: Cluster,
}

impl Scene {
    fn new(server_options: &[&str], options: &[&str]) -> Self {
        let cluster = cluster();
        let server = cluster.server(&patient(&[&["--blobs", "blobs"], server_options].concat()));
        let link = cluster.dir().join("leasehold");
        symlink(PROGRAM, &link).unwrap();
        fs::create_dir(cluster.dir().join("secrets")).unwrap();
        fs::write(cluster.dir().join("secrets/KEY"), "hunter2").unwrap();
        let mut command = Command::new(&link);
        command.args(["worker", "--server", &server.url(), "--name", "w", "--dir", "w", "--slots", "8"]);
        command.args(["--secrets", "secrets"]).args(options);
        command.env("PATH", format!("{}:{}", cluster.dir().display(), std::env::var("PATH").unwrap()));
        command.current_dir(cluster.dir()).process_group(0);
        let worker = cluster.spawn("w", command);
        server.wait_for_worker("w");
        Self { worker, link, upgrades: 0, api: server.api(), server, cluster }
    }

    fn deploy(&self, build: &Path) {
        let next = self.link.with_extension("next");
        symlink(build, &next).unwrap();
        fs::rename(next, &self.link).unwrap();
    }

    /// `LEASEHOLD_TEST_OTHER_BUILD`, or a copy of this build that differs by a byte at its end.
    fn other_build(&self) -> PathBuf {
        std::env::var_os("LEASEHOLD_TEST_OTHER_BUILD").map(PathBuf::from).unwrap_or_else(|| {
            // A shell writes it, so that no process forked by another test holds it open for writing.
            let (copy, script) = (self.cluster.dir().join("other"), r#"cp "$0" "$1" && echo >> "$1""#);
            assert!(Command::new("sh").args(["-c", script, PROGRAM]).arg(&copy).status().unwrap().success());
            copy
        })
    }

    fn upgrade(&mut self) {
        self.worker.signal(Signal::HUP);
        self.wait_for_upgrade();
    }

    fn wait_for_upgrade(&mut self) {
        self.upgrades += 1;
        wait_until("the upgrade", || self.worker.log().matches("upgraded: this is").count() == self.upgrades);
    }

    fn wait_for_log(&self, id: leasehold_model::TaskId, text: &str) {
        wait_until(text, || self.api.log(id).contains(text));
    }
}

#[test]
fn twenty_upgrades_under_load_lose_no_attempt_and_no_byte_of_a_log() {
    let mut scene = Scene::new(&["--lease-ttl", "20s"], &["--device", "gpu=0"]);
    let (dir, other) = (scene.cluster.dir().to_owned(), scene.other_build());
    let task = |run: &str, mut fields: Value| {
        let looping =
            format!(r#"n=0; while [ ! -e "$DIR/stop" ] && [ -d "$DIR" ]; do n=$((n+1)); {run}; done"#);
        fields["run"] = format!(r#"{looping}; echo $n > kept; echo $n > "$LEASEHOLD_OUTPUT""#).into();
        (fields["env"], fields["lost_retries"]) = (json!({"DIR": dir}), 0.into());
        scene.api.submit(fields)
    };
    let talker = task(r#"echo "$n $KEY"; sleep 0.01"#, json!({"secrets": ["KEY"], "keep": ["kept"]}));
    let stepper = task("leasehold ctx step s$n -- echo $n || exit; sleep 0.2", json!({}));
    let (gate, rival) = (scene.cluster.gate(), scene.cluster.gate());
    let exclusive = scene.api.submit(gate.task_with(json!({"exclusive": true, "resources": {"gpu": 1}})));
    gate.wait_for_run(1);
    let second = scene.api.submit(rival.task_with(json!({"resources": {"gpu": 1}})));

    let (mut short, mut open_files) = (Vec::new(), Vec::new());
    for round in 0..20 {
        let build = [&*other, Path::new(PROGRAM)][round % 2];
        scene.deploy(build);
        short.extend(scene.api.submit_all((0..10).map(|_| json!({"run": "echo done", "lost_retries": 0}))));
        scene.upgrade();
        let running = fs::read_link(format!("/proc/{}/exe", scene.worker.pid().number())).unwrap();
        assert_eq!(running, build.canonicalize().unwrap());
        short.iter().rev().take(10).for_each(|&id| drop(scene.api.finished(id)));
        open_files.push(scene.worker.pid().open_files());
    }
    let least = |counts: &[usize]| *counts.iter().min().unwrap();
    assert!(least(&open_files[15..]) < least(&open_files[..5]) + 10, "descriptors leak: {open_files:?}");
    assert!(rival.runs().is_empty(), "the device was given out twice");
    fs::write(dir.join("stop"), "").unwrap();
    gate.open();
    rival.open();

    for id in short {
        let task = scene.api.finished(id);
        // A grant that crosses an upgrade is taken back unstarted.
        assert!(
            task.attempts.iter().all(|it| matches!(it.outcome, Some(Outcome::Succeeded | Outcome::Released)))
        );
        assert_eq!((task.state, scene.api.log(id).as_str()), (TaskState::Succeeded, "done\n"));
    }
    for id in [talker, stepper, exclusive, second] {
        assert_succeeded_first_time(&scene.api.finished(id));
    }
    let lines = |id, tail: &str| {
        let count: u32 = output(&scene.api.task(id)).parse().unwrap();
        String::from_iter((1..=count).map(|n| format!("{n}{tail}\n")))
    };
    assert_eq!(scene.api.log(talker), lines(talker, " ***"));
    assert_eq!(scene.api.log(stepper), lines(stepper, ""));
    assert_eq!((gate.runs().len(), scene.api.workers().len()), (1, 1));
    assert!(scene.worker.terminate().success());
}

#[test]
fn a_build_that_does_not_start_leaves_the_old_one_running() {
    let mut scene = Scene::new(&[], &[]);
    let gate = scene.cluster.gate();
    let id = scene.api.submit(gate.task());
    gate.wait_for_run(1);
    let torn = scene.cluster.dir().join("torn");
    fs::write(&torn, b"\x7fELF").unwrap();
    fs::set_permissions(&torn, fs::Permissions::from_mode(0o755)).unwrap();
    for (count, build) in
        (1..).zip([&*torn, "/bin/false".as_ref(), "/bin/true".as_ref(), "/missing".as_ref()])
    {
        scene.deploy(build);
        scene.worker.signal(Signal::HUP);
        wait_until("the refusal", || scene.worker.log().matches("is not upgraded").count() == count);
        assert_succeeded_first_time(&scene.api.finished(scene.api.submit(json!({"run": "true"}))));
    }
    scene.deploy(PROGRAM.as_ref());
    scene.upgrade();
    gate.open();
    assert_succeeded_first_time(&scene.api.finished(id));
}

#[test]
fn an_inherited_command_is_still_cancelled_timed_out_and_killed_with_its_worker() {
    let mut scene = Scene::new(&[], &[]);
    let gates = [(); 3].map(|()| scene.cluster.gate());
    let fields = [json!({}), json!({"timeout": "4s"}), json!({})];
    let ids = Vec::from_iter(gates.iter().zip(fields).map(|(gate, it)| scene.api.submit(gate.task_with(it))));
    let runs = gates.each_ref().map(|gate| gate.wait_for_run(1));
    scene.upgrade();
    scene.api.cancel(ids[0]);
    runs[0].pid.wait_until_gone();
    assert_eq!(error_code(&scene.api.finished(ids[1]), 1), "timed_out");
    scene.worker.kill();
    runs[2].pid.wait_until_gone();
    let lost = scene.api.wait_for_task(ids[2], "the keeper's word", |task| task.state == TaskState::Ready);
    assert_history(&lost, TaskState::Ready, &[Outcome::Lost]);
}

#[test]
fn an_upgrade_waits_for_a_server_and_a_result_is_not_lost_meanwhile() {
    let mut scene = Scene::new(&[], &[]);
    let (ends, stays) = (scene.cluster.gate(), scene.cluster.gate());
    let ids = [&ends, &stays].map(|gate| scene.api.submit(gate.task()));
    let (run, _) = (ends.wait_for_run(1), stays.wait_for_run(1));
    scene.server.kill();
    scene.worker.signal(Signal::HUP);
    scene.worker.wait_for_log("upgrading to");
    ends.open();
    run.pid.wait_until_gone();
    scene.server.restart();
    scene.wait_for_upgrade();
    stays.open();
    for id in ids {
        assert_succeeded_first_time(&scene.api.finished(id));
        assert_eq!(scene.api.log(id), "passed\n");
    }
}

#[test]
fn a_handler_finishes_in_its_old_host_while_a_new_one_takes_the_next_tasks() {
    let mut scene = Scene::new(&[], &["--host", HOST]);
    let submit = |scene: &Scene, script: &str| scene.api.submit(json!({"kind": "script", "input": script}));
    let script = "
import time
say('log', b'before\\n')
while not os.path.exists('stop'):
    call({'load': {'name': 'a'}})
    time.sleep(0.01)
say('log', b'after\\n')
succeed(os.getpid())";
    let old = submit(&scene, script);
    scene.wait_for_log(old, "before");
    scene.upgrade();
    scene.upgrade();
    let new = scene.api.finished(submit(&scene, "succeed(os.getpid())"));
    fs::write(scene.cluster.dir().join("stop"), "").unwrap();
    let old = scene.api.finished(old);
    assert_succeeded_first_time(&old);
    assert_eq!(scene.api.log(old.id), "before\nafter\n");
    assert_ne!(output(&old), output(&new));
    leasehold_testkit::Pid::of(output(&old).parse().unwrap()).wait_until_gone();
}

/// What the new hosts wait for gives the test time to change things in the middle of an upgrade.
#[test]
fn a_second_sighup_is_not_lost_and_hosts_with_a_bad_offer_are_turned_down() {
    let host =
        format!("touch begun; while [ -e hold ]; do sleep 0.05; done; {HOST} $(cat queue 2>/dev/null)");
    let mut scene = Scene::new(&[], &["--host", &host]);
    let (dir, gate) = (scene.cluster.dir().to_owned(), scene.cluster.gate());
    let id = scene.api.submit(gate.task());
    gate.wait_for_run(1);
    fs::remove_file(dir.join("begun")).unwrap();
    fs::write(dir.join("hold"), "").unwrap();
    fs::write(dir.join("queue"), "q".repeat(300)).unwrap();
    scene.worker.signal(Signal::HUP);
    wait_until("a new host", || dir.join("begun").exists());
    scene.worker.signal(Signal::HUP);
    fs::remove_file(dir.join("hold")).unwrap();
    scene.upgrades += 1;
    scene.wait_for_upgrade();
    assert_eq!(scene.worker.log().matches("the old hosts go on").count(), 2);
    gate.open();
    assert_succeeded_first_time(&scene.api.finished(id));
    let handled = scene.api.submit(json!({"kind": "script", "input": "succeed(None)"}));
    assert_succeeded_first_time(&scene.api.finished(handled));
}
