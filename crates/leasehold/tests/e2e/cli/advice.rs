//! Warnings about work that is valid, but seldom does what its author means.

use super::User;

#[test]
fn check_and_run_warn_of_a_script_that_goes_on_after_a_failure() {
    let user = User::alone();
    let tasks = "tasks:\n  build:\n    run: |\n      false\n      true\n";
    user.write("job.yaml", tasks);
    for command in ["check", "run"] {
        user.run(&[command, "job.yaml"]).exits(0).says("tasks.build: a script of several lines goes on");
    }
    user.write("job.yaml", format!("defaults: {{shell: bash -euo pipefail}}\n{tasks}"));
    user.run(&["run", "job.yaml"]).exits(1).never_says("warning");
}

#[test]
fn values_that_will_not_be_what_they_seem_are_pointed_out() {
    let user = User::alone();
    user.write(
        "job.yaml",
        "defaults: {run: 'true', resources: {memory: 512}}
env: {PATH: '/opt/x:$PATH'}
tasks:
  list: {run: 'echo [] > $LEASEHOLD_OUTPUT', env: {DATE: fixed}}
  tidy: {each: {from: list}, when: always}
  exact: {run: [/bin/true], shell: bash}",
    );
    let ended = user.run(&["run", "job.yaml", "-e", "DATE=day1"]).exits(0).never_says("/opt/x");
    (ended.says("defaults: memory=512 is 512 bytes").says("env: the value of PATH is passed as it stands"))
        .says("tasks.list: its own `env` sets DATE, so -e DATE does not reach it")
        .says("tasks.tidy: `when: always` changes nothing")
        .says("tasks.exact: `shell` changes nothing");
    user.run(&["run", "--resource", "memory=512", "--", "true"]).exits(0).says("512 bytes");
}

#[test]
fn the_examples_get_no_warning() {
    let user = User::alone();
    let examples = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples")).unwrap();
    let files: Vec<_> = examples.map(|entry| entry.unwrap().path().display().to_string()).collect();
    let files = files.iter().map(String::as_str).filter(|file| file.ends_with(".yaml"));
    user.run(&["check"].into_iter().chain(files).collect::<Vec<_>>()).exits(0).never_says("warning");
}
