//! The job files in `examples/`.

use std::collections::BTreeMap;

use super::{Ended, User};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

fn run(user: &User, name: &str, options: &[&str]) -> Ended {
    user.run(&[&["run", &format!("{ROOT}/examples/{name}.yaml")], options].concat())
}

#[test]
fn the_word_count_agrees_with_a_count_made_here() {
    let text = std::fs::read_to_string(format!("{ROOT}/LICENSE-APACHE")).unwrap().to_lowercase();
    let mut counts = BTreeMap::<&str, usize>::new();
    for word in text.split(|c: char| !c.is_ascii_alphabetic()).filter(|word| !word.is_empty()) {
        *counts.entry(word).or_default() += 1;
    }
    let mut counts: Vec<_> = counts.into_iter().collect();
    counts.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    let top: String = counts[..5].iter().map(|(word, count)| format!("  {count} {word}\n")).collect();

    let files = || std::fs::read_dir(format!("{ROOT}/examples")).unwrap().count();
    let before = files();
    run(&User::alone(), "word-count", &[]).exits(0).prints(&top).prints("6 succeeded");
    assert_eq!(files(), before);
}

#[test]
fn the_levels_are_compared_in_order() {
    let ended = run(&User::alone(), "compare-levels", &[]).exits(0);
    let levels = ended.stdout.lines().filter_map(|line| line.strip_prefix("  level ")?.split(':').next());
    assert_eq!(levels.collect::<Vec<_>>(), ["1", "3", "6", "9"]);
}

#[test]
fn the_checks_are_reported_even_if_one_fails() {
    let user = User::alone();
    run(&user, "checks", &[]).exits(0).prints("2 of 2 checks passed");
    let failed = run(&user, "checks", &["--env", "WIDTH=40"]).exits(1).says("is too long");
    user.run(&["logs", failed.row("report")[2]]).exits(0).prints("1 of 2 checks passed");
}

#[test]
fn publishing_is_all_or_nothing() {
    let user = User::alone();
    let out = user.cluster.dir().join("out");
    let options = ["--env", &format!("OUT={}", out.display())];
    run(&user, "publish", &options).exits(0);
    assert_eq!(out.read_dir().unwrap().count(), 2);

    assert_eq!(
        run(&user, "publish", &options).exits(1).says("exists already").row("cleanup")[0],
        "succeeded"
    );
    assert!(!out.with_extension("staging").exists());
}

#[test]
fn resources_and_limits_let_every_task_run() {
    run(&User::alone(), "shared-machine", &[]).exits(0).prints("5 succeeded");
}

#[test]
fn the_agent_pays_for_each_step_once() {
    let user = User::alone();
    let ended = run(&user, "agent", &["--slots", "1", "--env", "PATIENCE=10ms"]).exits(0).prints("declined");
    let steps = user.run(&["show", ended.row("agent")[2]]).exits(0);
    assert_eq!((&steps.row("plan")[..2], &steps.row("draft")[..2]), (&["step", "1"][..], &["step", "2"][..]));
}

#[test]
fn the_nightly_pipeline_tolerates_one_region_and_stops_at_two() {
    let user = User::alone();
    let sales = |param: &str| run(&user, "nightly/sales", &["--param", param]);
    sales("MODE=full").exits(0).prints("13 succeeded");
    sales("MODE=dry").exits(0).prints("4 skipped");
    let tolerated =
        sales("DOWN=apac").exits(0).prints(r#""download[2]":"failed""#).says("as `may_fail` allows");
    assert_eq!(tolerated.row("load[3]")[0], "succeeded");
    assert!(!tolerated.stdout.contains("cleanup"), "{tolerated:?}");
    assert_eq!(sales("DOWN=eu,us").exits(1).says("was stopped").row("cleanup")[0], "succeeded");
}

#[test]
fn the_sweep_has_a_row_for_each_level() {
    let user = User::alone();
    let (program, own) = (std::path::Path::new(crate::PROGRAM), user.command(&[]));
    let path = format!("{}:{}", program.parent().unwrap().display(), std::env::var("PATH").unwrap());
    let mut script = std::process::Command::new(format!("{ROOT}/examples/sweep.sh"));
    script.envs(own.get_envs().filter_map(|(name, value)| Some((name, value?)))).env("PATH", path);
    user.write("text", include_str!("../../../LICENSE-APACHE"));
    let ended = super::finish(script.current_dir(user.cluster.dir()).arg("text")).exits(0);
    let size = |level| ended.row(level).last().unwrap().parse::<u32>().unwrap();
    assert!(size("9") < size("1"), "{ended:?}");
}

#[test]
fn the_c_program_is_built_on_one_worker_and_tested_on_another_and_only_what_has_changed_runs_again() {
    let (user, server) = User::with_files(&[]);
    let _workers = [("builder", "default"), ("tester", "test")]
        .map(|(name, queue)| user.cluster.worker(&server, name, &["--queue", queue]));
    let mut copy = std::process::Command::new("cp");
    assert!(
        copy.args(["-R", &format!("{ROOT}/examples/c-program")])
            .arg(user.cluster.dir())
            .status()
            .unwrap()
            .success()
    );
    let run = |options: &[&str]| {
        let ended =
            user.run(&[&["run", "c-program/job.yaml"], options].concat()).exits(0).prints("all cases passed");
        let is_cached =
            ["compile-main", "compile-roman", "link", "test"].map(|task| ended.row(task).contains(&"cached"));
        (is_cached, ended)
    };
    let (is_cached, first) = run(&[]);
    assert_eq!(
        (is_cached, &user.show(first.row("test")[2])["attempts"][0]["worker"]),
        ([false; 4], &"tester".into())
    );
    assert_eq!(run(&[]).0, [true; 4]);

    user.write("c-program/main.c", user.read("c-program/main.c").replace("usage", "Usage"));
    let (is_cached, edited) = run(&[]);
    assert_eq!(is_cached, [false, true, false, false]);
    user.run(&["show", edited.row("compile-main")[2]]).prints("its files changed since task");
    user.run(&["why", edited.row("link")[2]]).prints("its needs' files changed since task");
    assert_eq!(run(&["--no-cache"]).0, [false; 4]);

    user.run(&["get", edited.row("Job")[0], "out"]).exits(0).says("Fetched 3 files");
    let printed = std::process::Command::new(user.cluster.dir().join("out/link/roman")).arg("2026").output();
    assert_eq!(printed.unwrap().stdout, b"MMXXVI\n");
}

#[test]
fn the_job_files_run_on_a_worker_that_shares_nothing() {
    let (user, server) = User::with_files(&[]);
    let _worker = user.cluster.worker(&server, "apart", &[]);
    for name in ["word-count", "compare-levels", "checks", "shared-machine"] {
        run(&user, name, &[]).exits(0);
    }
    run(&user, "publish", &["--env", &format!("OUT={}/out", user.cluster.dir().display())]).exits(0);
}
