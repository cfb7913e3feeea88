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
    let ended =
        super::finish(script.current_dir(user.cluster.dir()).arg(format!("{ROOT}/LICENSE-APACHE"))).exits(0);
    let size = |level| ended.row(level).last().unwrap().parse::<u32>().unwrap();
    assert!(size("9") < size("1"), "{ended:?}");
}
