//! `files`, `keep`, `cache` and `get`, when nothing goes wrong but the input.

use leasehold_client::{Client, Context, TaskSpec};
use serde_json::{Value, json};

use super::User;
use crate::handlers::{Program, WORK, builder};

/// A project with every sort of entry.
const PROJECT: &str = r#"
    mkdir -p project/src/empty project/.git; cd project
    echo secret > .git/config; echo '*.tmp' > .gitignore; echo no > src/left.tmp
    printf '#!/bin/sh\necho ran\n' > src/tool; chmod +x src/tool; ln -s ../src/tool src/link
    : > src/nothing; echo odd > "$(printf 'src/new\nline \377*')"; head -c 9000000 /dev/urandom > src/large"#;

#[test]
fn a_job_behaves_the_same_with_and_without_a_server() {
    let (served, server) = User::with_files(&[]);
    let _worker = served.cluster.worker(&server, "apart", &[]);
    for user in [&served, &User::alone()] {
        user.shell(PROJECT);
        let job = json!({"tasks": {
            "copy": {"files": ".", "run": "test ! -e .git && ! test -e ../../../../job.yaml && src/link && mv src moved", "keep": "moved"},
            "each": {"each": ["a", "b"], "files": "job.yaml", "workdir": ".", "run": "echo same > same; echo > $LEASEHOLD_ITEM", "keep": ["same", "[ab]"]},
            "last": {"needs": ["copy", "each"], "run": "test $PWD = $LEASEHOLD_FILES && LC_ALL=C ls | xargs > $LEASEHOLD_OUTPUT"},
        }});
        user.write("project/job.yaml", job);
        let ended = user.run(&["run", "project/job.yaml"]).exits(0).prints("a b moved same");
        user.run(&["get", ended.row("copy")[2], "out"]).exits(0).says("Fetched 6 files");
        user.shell("rm project/src/left.tmp; diff -r --no-dereference project/src out/moved; out/moved/tool");
        user.run(&["get", ended.row("Job")[0], "--list"])
            .exits(0)
            .prints("each[1]/b")
            .prints("copy/moved/link -> ../src/tool");
        user.run(&["get", ended.row("last")[2]]).exits(1).says("has kept no files");
        assert_eq!(user.shell("ls project"), "job.yaml\nsrc\n");
    }
}

#[test]
fn with_no_server_a_task_without_files_still_runs_beside_its_job_file() {
    let user = User::alone();
    let tasks = json!({"plain": {"run": "test -e job.yaml"}, "fresh": {"run": "test ! -e job.yaml; touch f", "keep": "f"}});
    user.write("in/job.yaml", json!({"tasks": tasks, "commit": {"run": "test -e f"}}));
    user.run(&["run", "in/job.yaml"]).exits(0).prints("3 succeeded");
}

#[test]
fn no_other_user_can_reach_stored_files_even_in_a_folder_that_is_open_to_all() {
    for (before, private) in [("true", ".leasehold"), ("mkdir -m 755 .leasehold", ".leasehold/blobs")] {
        let user = User::alone();
        user.shell(&format!("echo secret > f; {before}"));
        user.run(&["run", "--files", "f", "--", "cat", "f"]).exits(0);
        assert_eq!(user.shell(&format!("stat -c %a {private}")), "700\n", "{private}");
    }
}

#[test]
fn what_names_nothing_is_refused_with_its_line() {
    let (user, _server) = User::with_files(&[]);
    user.shell("touch here; ln -s /etc out");
    for (entry, cause) in [
        ("missing.c", "there is no \"missing.c\""),
        ("src/*.c", "matches nothing"),
        ("../x", "leaves the folder"),
        ("out", "may leave the folder"),
    ] {
        user.write(
            "job.yaml",
            format!("tasks:\n  a:\n    run: 'true'\n    files:\n      - here\n      - {entry}\n"),
        );
        for command in ["check", "submit", "run"] {
            user.run(&[command, "job.yaml"]).exits(2).says("job.yaml:6:").says(cause);
        }
    }
    user.run(&["submit", "--files", "gone", "--", "true"]).exits(2).says("files[0]: there is no \"gone\"");
    assert_eq!(user.run(&["list", "--json"]).json()["items"], json!([]));
}

#[test]
fn a_failure_keeps_what_there_is_and_a_success_must_leave_what_it_names() {
    let user = User::alone();
    let job = json!({"defaults": {"keep": ["report", "other"]}, "tasks": {
        "fails": {"run": "echo why > report; exit 3"},
        "slow": {"run": "echo late > other; sleep 600", "timeout": "3s"},
        "forgets": {"run": "touch report"},
        "sees": {"needs": "fails", "when": "always", "run": "grep why report", "keep": "report"},
        "one": {"run": "echo 1 > x", "keep": "x"}, "two": {"run": "echo 2 > x", "keep": "x"},
        "clash": {"needs": ["one", "two"], "run": "true", "retries": 3},
    }});
    user.write("job.yaml", job);
    let ended = user
        .run(&["run", "job.yaml", "--slots", "8"])
        .exits(1)
        .says(r#"keep[1]: there is no "other" in the task's folder"#);
    let ended = ended.says(r#""one" and "two" have kept "x" with different contents"#);
    assert_eq!(
        (ended.row("sees")[0], user.show(ended.row("clash")[2])["attempts"].as_array().unwrap().len()),
        ("succeeded", 1)
    );
    for task in ["fails", "slow"] {
        user.run(&["get", ended.row(task)[2]]).exits(0);
    }
    assert_eq!(user.read("report") + &user.read("other"), "why\nlate\n");
}

#[test]
fn only_what_is_missing_travels_and_a_task_cannot_spoil_the_cache() {
    let (user, server) = User::with_files(&[]);
    let _workers = ["one", "two"].map(|name| user.cluster.worker(&server, name, &[]));
    user.shell("head -c 5000000 /dev/zero > data");
    let run = || {
        let script = "cksum data > $LEASEHOLD_OUTPUT; echo spoiled | dd of=data conv=notrunc";
        let task = user.run(&["run", "--json", "--files", "data", "--run", script]).exits(0).json();
        let metrics = server.api().request("GET", "/metrics", &[], None).unwrap().text();
        let travelled = metrics.lines().filter(|line| line.starts_with("leasehold_blob_bytes_total"));
        (
            task["output"].clone(),
            task["attempts"][0]["worker"].clone(),
            Vec::from_iter(travelled.map(String::from)),
        )
    };
    let first = run();
    assert!(first.2.iter().filter(|line| line.contains(" 5000")).count() == 2, "{first:?}");
    (0..3).for_each(|_| assert_eq!(run(), first));
}

#[test]
fn the_key_has_every_part_and_says_which_has_changed() {
    let user = User::alone();
    let run = |options: &[&str]| {
        let script = [
            "run",
            "--json",
            "--cache",
            "--files",
            "in",
            "--keep",
            "out",
            "--run",
            "cp in out; echo $$ > $LEASEHOLD_OUTPUT",
        ];
        user.run(&[&script, options].concat()).exits(0).json()
    };
    user.write("in", "one");
    let (first, again) = (run(&[]), run(&["--retries", "2"]));
    assert_eq!((&again["cached"], &again["attempts"]), (&json!(true), &json!([])));
    assert_eq!((&again["output"], &again["kept"]), (&first["output"], &first["kept"]));
    for (options, note) in [
        (&["-e", "A=1"][..], "its variables changed"),
        (&["--input", "1"], "its input changed"),
        (&["--label", "os=linux"], "its labels changed"),
        (&["--tenant", "other"], "no earlier success"),
        (&["--no-cache"], "a run was forced"),
    ] {
        let changed = run(options);
        assert!(
            changed["cache_note"].as_str().unwrap().contains(note) && changed["cached"].is_null(),
            "{changed}"
        );
        assert_eq!(run(&[])["cached"], true);
    }
    assert_ne!(run(&[])["output"], first["output"], "a forced run replaces the result");
    user.write("in", "two");
    user.run(&["show", run(&[])["id"].as_str().unwrap()]).prints("its files changed");
}

#[test]
fn a_checkpoint_outlives_a_suspension_and_children_get_the_files() {
    let user = User::alone();
    user.write("child.sh", "cat extra > $LEASEHOLD_OUTPUT");
    let script = r#"set -e
        if ! epoch=$(leasehold ctx load model); then
            mkdir -p sub/weights; cd sub; echo trained > weights/w; leasehold ctx save model 7 --files weights
            leasehold ctx retry-after 0
        fi
        cp sub/weights/w extra
        leasehold ctx join "$(leasehold ctx spawn child --files extra -- sh child.sh)"; echo "$epoch""#;
    user.run(&["run", "--files", "child.sh", "--run", script]).exits(0).prints("[\"trained\"]\n7\n");
    user.run(&["run", "--run", "leasehold ctx save a --files none"])
        .exits(125)
        .prints("there is no \"none\"");
}

#[test]
fn a_handler_finds_its_files_and_does_not_start_among_them() {
    let (user, server) = User::with_files(&[]);
    let handler = "copy=test ! -e in && cp $LEASEHOLD_FILES/in $LEASEHOLD_FILES/out";
    let _worker = user.cluster.worker(&server, "confined", &["--no-commands", "--handler", handler]);
    let work = async |context: Context, _: Value| {
        let folder = context.files().unwrap();
        if context.load_files::<u32>("state").await?.is_none() {
            std::fs::copy(folder.join("in"), folder.join("out"))?;
            context.save_files("state", &1, ["out"]).await?;
            return Err("it fails once".into());
        }
        Ok(Value::Null)
    };
    let _program = Program::start(builder(&server.url()).handle(WORK, work));
    user.write("from/in", "content");
    let (client, folder) = (Client::new(&server.url()).unwrap(), user.cluster.dir());
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        for kind in ["copy", "work"] {
            let mut task =
                TaskSpec::handler(kind).files(["in"]).keep(["out"]).retries(1).backoff(Default::default());
            assert!(
                client
                    .submit(&task)
                    .await
                    .unwrap_err()
                    .to_string()
                    .contains("a server reads no files of yours")
            );
            client.send_files(&mut task, folder.join("from")).await.unwrap();
            let id = client.submit(task).await.unwrap().id;
            client.wait(id).await.unwrap();
            assert_eq!(client.kept_files(id, None).await.unwrap().items[0].path, "out");
            assert_eq!(client.get_files(id, folder.join(kind)).await.unwrap().unwrap().bytes, 7);
            assert_eq!(user.read(&format!("{kind}/out")), "content");
        }
    });
}

#[test]
fn a_folder_that_is_named_arrives_though_all_in_it_is_ignored() {
    let user = User::alone();
    user.shell("mkdir .git dist; echo 'dist/*' > .gitignore; touch dist/a.js");
    user.run(&["run", "--files", "dist/", "--", "test", "-e", "dist/a.js"]).exits(0);
}

#[test]
fn hooks_take_no_keep_from_the_defaults_and_get_follows_no_link() {
    let user = User::alone();
    let (tasks, commit) = (json!({"a": {"run": "touch f"}}), json!({"run": "rm f"}));
    user.write("job.json", json!({"defaults": {"keep": "f"}, "tasks": tasks, "commit": commit}));
    let ended = user.run(&["run", "job.json"]).exits(0);
    user.shell("mkdir out other; echo precious > other/f; ln -s ../other out/a");
    user.run(&["get", ended.row("Job")[0], "out"]).exits(1).says("is a link");
    assert_eq!(user.read("other/f"), "precious\n");
}

#[test]
fn files_of_two_needs_that_differ_in_their_execute_bit_are_a_conflict() {
    let user = User::alone();
    let tasks = json!({
        "a": {"run": "echo true > t; chmod +x t", "keep": "t"},
        "b": {"run": "echo true > t", "keep": "t"},
        "c": {"needs": ["a", "b"], "run": "true"},
    });
    user.write("job.json", json!({"tasks": tasks}));
    user.run(&["run", "job.json"]).exits(1).prints("execute bits");
}

#[test]
fn a_result_that_rests_on_a_message_is_not_cached() {
    let (user, server) = User::with_files(&[]);
    let _worker = user.cluster.worker(&server, "worker", &[]);
    for answer in ["1", "2"] {
        let id = user.submit(&["--cache", "--run", "leasehold ctx receive go > $LEASEHOLD_OUTPUT"]);
        user.run(&["send", &id, "go", answer]).exits(0);
        user.run(&["wait", &id]).exits(0);
        assert_eq!(user.show(&id)["output"].to_string(), answer);
    }
}

#[test]
fn a_resume_with_mended_files_keeps_what_was_saved_unless_the_result_is_cached() {
    for cache in [false, true] {
        let user = User::alone();
        let run = "set -e; leasehold ctx load epoch || { echo from the start; leasehold ctx save epoch 7; }; sh train.sh";
        user.write("job.json", json!({"tasks": {"a": {"files": "train.sh", "run": run, "cache": cache}}}));
        user.write("train.sh", "false");
        user.run(&["run", "job.json"]).exits(1);
        user.write("train.sh", "true");
        let ended = user.run(&["run", "job.json", "--resume"]).exits(0);
        let log = user.run(&["logs", ended.row("a")[2], "--attempt", "2"]).exits(0).stdout;
        assert_eq!(log.contains("from the start"), cache, "{log}");
    }
}
