//! Whatever a spec holds, its stored form reads back.

use leasehold_model::{Amount, JobSpec, ScheduleSpec, TaskSpec, read_job_file, read_task};
use leasehold_record::plan::Plan;
use leasehold_record::schedule::{Definition, Work};
use leasehold_record::stored::{SpecForm, decode_spec};

/// Fails when a spec gains a field that the stored form lacks.
#[test]
fn every_field_of_a_spec_is_stored() {
    let command = r#"{"run": ["a", "b"], "input": {"n": 1.10}, "env": {"A": "1"}, "workdir": "w", "name": "n",
        "queue": "q", "tenant": "t", "priority": -1, "delay": "1s", "timeout": "1h1ms", "retries": 2,
        "backoff": "3s", "lost_retries": 4, "exclusive": true, "key": "k", "serial": "s", "meta": {"m": "v"},
        "resources": {"cpu": 0.25, "memory": "4GiB"}, "labels": {"l": ""}, "limits": ["x"],
        "shell": "bash -e", "stop_grace": "1m", "idle_timeout": "9m", "secrets": ["KEY"], "deadline": "2d", "overlap": "skip",
        "files": ["src"], "keep": ["out"], "cache": true,
        "on_failure": {"run": "notify"}, "retain": "40d"}"#;
    let handler = r#"{"kind": "k", "at": "2031-01-01T00:00:00Z", "hedge_after": "5s"}"#;
    let [command, handler, approval] =
        [command, handler, r#"{"receive": "go"}"#].map(|text| read_task(text.as_bytes()).unwrap());
    // Only a task of a job may have an `if`.
    let specs = [command.condition("test -e x"), handler, approval];
    for spec in &specs {
        assert_eq!(decode_spec(&SpecForm::of(spec).encode()).unwrap(), *spec);
        // Schema 1 stored the public form.
        assert_eq!(decode_spec(&serde_json::to_vec(spec).unwrap()).unwrap(), *spec);
    }
    // Only the plan of a job sets these, so they have no public form.
    let mut planned = TaskSpec::shell("true");
    (planned.inherits_files, planned.declines_keep) = (true, true);
    assert_eq!(decode_spec(&SpecForm::of(&planned).encode()).unwrap(), planned);
    let described = Vec::from_iter(specs.iter().chain([&planned]).map(|spec| format!("{spec:#?}")));
    for (one, other) in
        format!("{:#?}", TaskSpec::default()).lines().skip(1).zip(std::iter::repeat(&described))
    {
        let is_set = other.iter().any(|spec| !spec.lines().any(|line| line == one));
        assert!(is_set || one == "}", "no spec of this test sets {one}");
    }
}

#[test]
fn the_stored_form_has_none_of_the_bounds_on_users_input() {
    let mut spec = TaskSpec::shell("true");
    spec.env.extend((0..100_002).map(|n| (format!("V{n}"), String::new())));
    for thousandths in [1, 10, 1001, 8_999_999_999_999_999_999, u64::MAX] {
        spec.resources.insert(format!("r{thousandths}"), Amount::from_thousandths(thousandths));
    }
    let stored = SpecForm::of(&spec).encode();
    assert!(read_task(&stored).is_err());
    assert_eq!(decode_spec(&stored).unwrap(), spec);
    assert_eq!(decode_spec(br#"{"kind": "k", "of_a_later_release": [1]}"#).unwrap(), TaskSpec::handler("k"));
}

#[test]
fn a_schedules_job_reads_back_as_the_same_plan() {
    let file = "
name: nightly
tenant: acme
meta: {team: data}
env: {A: 1}
defaults: {run: x, resources: {cpu: 0.5}}
tasks:
  second: {needs: first, when: always, each: {from: first}}
  first: {each: [1.10, null, {a: []}], input: 1e400}
commit: {kind: publish}
cleanup: {run: [rm, tmp]}";
    let job: JobSpec = read_job_file("job.yaml", file.as_bytes()).unwrap();
    let stored =
        Definition::new(ScheduleSpec::cron("@daily").job(job.clone()), "acme", "n").unwrap().encode();
    let Ok(Work::Job(plan)) = Definition::decode(&stored).work() else { panic!("{stored}") };
    assert_eq!(*plan, Plan::of(&job).unwrap());
}
