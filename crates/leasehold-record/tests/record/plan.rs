use leasehold_model::limits::JOB_TASKS;
use leasehold_model::{Each, JobSpec, Json, StepSpec, TaskSpec, When, code, read_job_file};
use leasehold_record::outline::{FanOut, Trigger};
use leasehold_record::plan::Plan;

use crate::assert_has;

fn plan(yaml: &str) -> Plan {
    Plan::of(&read_job_file("job.yaml", yaml.as_bytes()).unwrap()).unwrap()
}

/// A job in which each task needs the one written after it.
fn chain(length: usize) -> JobSpec {
    let mut job = JobSpec::default();
    job.defaults = TaskSpec::shell("true");
    for index in 0..length {
        let mut step = StepSpec::default();
        step.needs.extend((index + 1 < length).then(|| format!("t{}", index + 1)));
        job.tasks.push((format!("t{index}"), step));
    }
    job
}

#[test]
fn steps_follow_their_needs_and_otherwise_keep_the_written_order() {
    let plan = plan(
        "
defaults: {run: x}
tasks:
  first:
  merge: {needs: [split, first, split], when: always}
  split: {each: {from: fetch}}
  fetch:
  last:
cleanup: {run: undo}
commit: {run: publish}",
    );
    let steps: Vec<_> =
        plan.outline.steps.iter().map(|step| (step.name.as_str(), &step.needs[..], step.trigger)).collect();
    let usual = Trigger::Needs(When::Succeeded);
    let expected: [(&str, &[u32], Trigger); 7] = [
        ("first", &[], usual),
        ("fetch", &[], usual),
        ("split", &[], usual),
        ("merge", &[2, 0], Trigger::Needs(When::Always)),
        ("last", &[], usual),
        ("commit", &[3, 4], Trigger::Commit),
        ("cleanup", &[0, 1, 2, 3, 4, 5], Trigger::Cleanup),
    ];
    assert_eq!(steps, expected);
    assert_eq!(plan.outline.steps[2].each, Some(FanOut::From(1)));
}

#[test]
fn a_fan_out_waits_for_its_source_once_and_needs_it_only_if_it_says_so() {
    let plan = plan(
        "
defaults: {run: x}
tasks: {list: {}, plain: {each: {from: list}}, asks: {each: {from: list}, needs: list}}",
    );
    for (step, needs) in plan.outline.steps[1..].iter().zip([&[][..], &[0]]) {
        assert_eq!((&step.needs[..], Vec::from_iter(step.waits_for())), (needs, vec![0]));
    }
}

#[test]
fn a_task_overrides_the_defaults_which_override_the_jobs_env() {
    let plan = plan(
        "
tenant: acme
env: {A: job, B: job, C: job}
defaults: {retries: 2, env: {A: defaults, B: defaults}}
tasks: {commit: {run: x, retries: 0, env: {A: task}}}
cleanup: {run: y}",
    );
    let shared = |task: TaskSpec| task.tenant("acme").env("B", "defaults").env("C", "job");
    assert_eq!(plan.spec(0), shared(TaskSpec::shell("x")).name("commit").retries(0).env("A", "task"));
    assert_eq!(plan.spec(1), shared(TaskSpec::shell("y")).name("cleanup").retries(2).env("A", "defaults"));
}

#[test]
fn the_longest_chain_is_ordered_and_the_longest_cycle_is_told_briefly() {
    let mut job = chain(JOB_TASKS);
    assert_eq!(Plan::of(&job).unwrap().outline.steps[JOB_TASKS - 1].name, "t0");
    job.tasks[JOB_TASKS - 1].1.needs.push("t0".into());
    assert_has(Plan::of(&job).unwrap_err(), &["cycle: t0 -> t1 -> ", "t19 -> (99980 more) -> t0"]);
}

#[test]
fn a_job_that_would_grow_past_a_limit_is_refused() {
    let mut many = chain(2);
    many.tasks[0].1.each = Some(Each::Items(vec![Json::default(); JOB_TASKS]));
    let mut heavy = chain(1000);
    heavy.env.insert("A".into(), "x".repeat(1 << 20));
    for (job, limit) in [(many, "100000 tasks"), (heavy, "256 MiB")] {
        let refusal = Plan::of(&job).unwrap_err();
        assert_has(&refusal, &[limit]);
        assert_eq!(refusal.code, code::TOO_LARGE);
    }
}

#[test]
fn a_job_built_in_code_cannot_have_a_name_twice() {
    let mut job = chain(1);
    job.tasks.push(job.tasks[0].clone());
    assert_has(Plan::of(&job).unwrap_err(), &["tasks.t0: duplicate name"]);
}

/// As text the job is a sixth of the limit. Stored, each of those characters takes six bytes.
#[test]
fn the_size_of_a_job_counts_what_escaping_adds() {
    let tasks: serde_json::Map<_, _> =
        (0..500).map(|n| (format!("t{n}"), serde_json::json!({"run": "true"}))).collect();
    let job = serde_json::json!({"env": {"BIG": "\u{1}".repeat(100_000)}, "tasks": tasks});
    let job: leasehold_model::JobSpec = serde_json::from_str(&job.to_string()).unwrap();
    assert_eq!(Plan::of(&job).unwrap_err().code, leasehold_model::code::TOO_LARGE);
}

#[test]
fn what_all_tasks_share_is_held_once_and_is_no_part_of_the_outline() {
    let mut job = chain(100);
    job.defaults = TaskSpec::handler("k").input(&"x".repeat(1_000_000)).unwrap();
    job.env.insert("SECRET".into(), "y".repeat(100_000));
    let plan = Plan::of(&job).unwrap();
    assert!(plan.weight() < 1_200_000, "{}", plan.weight());
    assert!(format!("{:?}", plan.outline).len() < 50_000);
    assert_eq!(plan.outline.briefs.len(), 1);
    assert_eq!((plan.spec(7).input, plan.spec(7).env), (job.defaults.input, job.env));
}

#[test]
fn an_edit_changes_the_digests_of_the_steps_that_it_bears_on() {
    let digests = |yaml| plan(yaml).outline.steps.iter().map(|step| step.digest).collect::<Vec<_>>();
    let before = digests("{env: {A: 1}, tasks: {a: {run: x}, b: {run: y}}}");
    let one_step = digests("{env: {A: 1}, tasks: {a: {run: x}, b: {run: z}}}");
    let all_steps = digests("{env: {A: 2}, tasks: {a: {run: x}, b: {run: y}}}");
    assert_eq!((before[0] == one_step[0], before[1] == one_step[1]), (true, false));
    assert!(before.iter().all(|digest| !all_steps.contains(digest)));
}
