use std::collections::BTreeMap;

use leasehold_model::{Json, read_job_file};
use serde_json::{Value, json};

use super::*;
use crate::Kind;

const LIST: Kind<String, Vec<u32>> = Kind::new("list");
const SCALE: Kind<(u32, f64), f64> = Kind::new("scale");
const JOIN: Kind<(Vec<f64>, String, Vec<u32>), String> = Kind::new("join");
const SHOW: Kind<String, ()> = Kind::new("show");

fn pipeline() -> JobSpec {
    let mut job = JobBuilder::new("numbers");
    job.tenant("acme").key("k").meta("by", "test").defaults(TaskSpec::default().retries(1));
    let list = job.task("list", LIST, "dir");
    let scaled = job.each_with("scale", Step::new(SCALE).with(|task| task.priority(2)), &list, &1.5);
    let each = job.each("echo", Step::<u32, ()>::unchecked(TaskSpec::shell("echo")), &vec![1, 2]);
    job.task("notify", Step::new(SHOW).after(&each).always(), "done");
    let joined = job.task("join", JOIN, (&scaled, "title", &list));
    job.commit(SHOW, &joined).cleanup(SHOW, &"undo".to_owned());
    job.build().unwrap()
}

/// What the handler of a task with this input is called with.
fn argument(task: &TaskSpec, item: Value, needs: Value) -> Result<Value, String> {
    let [item, needs] = [item, needs].map(|value| Json::from_value(&value).unwrap());
    wiring::argument(task.input.clone().unwrap(), Some(&item), Some(&needs)).map(|json| json.parse().unwrap())
}

#[test]
fn a_built_job_can_have_a_deadline_and_an_approval() {
    let mut job = JobBuilder::new("release");
    let list = job.deadline(Duration::from_secs(7200)).task("list", LIST, "dir");
    job.task("approve", Step::<(), bool>::approval("go").after(&list), &());
    let file = "
name: release
deadline: 2h
tasks:
  list: {kind: list, input: dir}
  approve: {receive: go, needs: list}";
    assert_eq!(job.build().unwrap(), read_job_file("job.yaml", file.as_bytes()).unwrap());
}

/// This also pins the form of a recipe, which stored jobs hold.
#[test]
fn a_built_job_is_one_that_a_file_could_describe() {
    let file = "
name: numbers
tenant: acme
key: k
meta: {by: test}
defaults: {retries: 1}
tasks:
  list: {kind: list, input: dir}
  scale: {kind: scale, priority: 2, each: {from: list}, input: {$from: {all: [item, {value: 1.5}]}}}
  echo: {run: echo, each: [1, 2]}
  notify: {kind: show, input: done, needs: echo, when: always}
  join: {kind: join, needs: [scale, list], input: {$from: {all: [{need: scale}, {value: title}, {need: list}]}}}
commit: {kind: show, input: {$from: {need: join}}}
cleanup: {kind: show, input: undo}";
    assert_eq!(pipeline(), read_job_file("job.yaml", file.as_bytes()).unwrap());
}

#[test]
fn a_handler_gets_the_argument_that_the_builder_described() {
    let job = pipeline();
    let needs = json!({"list": [2, 4], "scale": [3.0, 6.0]});
    let of = |index: usize| argument(&job.tasks[index].1.task, json!(4), needs.clone());
    assert_eq!(of(0), Ok(json!("dir")));
    assert_eq!(of(1), Ok(json!([4, 1.5])));
    assert_eq!(of(4), Ok(json!([[3.0, 6.0], "title", [2, 4]])));
    assert!(argument(&job.commit.unwrap(), json!(null), needs).unwrap_err().contains("\"join\""));
}

#[test]
fn a_value_that_looks_like_a_recipe_stays_a_value() {
    for value in [json!({"$from": "item"}), json!(["item"]), json!({"$from": "monday"})] {
        let mut job = JobBuilder::new("lookalike");
        job.task("a", Kind::<Value, ()>::new("any"), &value);
        assert_eq!(argument(&job.build().unwrap().tasks[0].1.task, json!(1), json!({})), Ok(value));
    }
}

#[test]
fn a_recipe_cannot_multiply_a_need_without_bound() {
    let task = TaskSpec::default().input(&json!({"$from": {"all": vec![json!({"need": "a"}); 10_000]}}));
    let refused = argument(&task.unwrap(), json!(null), json!({"a": "x".repeat(1 << 20)}));
    assert!(refused.unwrap_err().contains("limit"));
}

#[test]
fn what_the_compiler_cannot_see_is_refused_by_build() {
    const COPY: Kind<String, String> = Kind::new("copy");
    type Mistake = fn(&mut JobBuilder, &Output<String>);
    let mistakes: [(Mistake, &str); 6] = [
        (|job, _| drop(job.task("first", SHOW, "x")), "tasks.first: duplicate name"),
        (|job, first| drop(job.task("b", Step::new(SHOW).always(), first)), "tasks.b: it runs `always`"),
        (|job, _| _ = job.commit(Step::new(SHOW).always(), "x"), "commit: it runs only after success"),
        (|job, first| drop(job.commit(SHOW, first).task("b", SHOW, first)), "\"first\" is not one of them"),
        (
            |job, _| drop(job.task("b", Step::<(u8, u8), ()>::unchecked(TaskSpec::shell("x")), (&1, &2))),
            "one value at most",
        ),
        (
            |job, _| drop(job.task("b", Kind::<BTreeMap<(), ()>, ()>::new("k"), &BTreeMap::from([((), ())]))),
            "tasks.b: its argument has no JSON form",
        ),
    ];
    for (mistake, message) in mistakes {
        let mut job = JobBuilder::new("mistaken");
        let first = job.task("first", COPY, "x");
        mistake(&mut job, &first);
        let refusal = job.build().unwrap_err();
        assert!(refusal.message.contains(message), "{refusal}");
    }
}

#[test]
fn a_built_job_can_have_all_that_a_pipeline_needs() {
    const GET: Kind<BTreeMap<String, String>, String> = Kind::new("get");
    let mut job = JobBuilder::new("etl");
    job.param("SOURCE", None).param("MODE", Some("full")).serial("etl", Overlap::Replace).stop_on_failure();
    let get = Step::new(GET).parallel(2).may_fail(leasehold_model::MayFail::items(1));
    let files = job.matrix("get", get, [("PY", ["3.9", "3.10"])]);
    job.then_each("show", SHOW, &files);
    let mut job = job.build().unwrap();

    let [get, show] = [0, 1].map(|step| job.tasks[step].1.task.clone());
    assert_eq!(argument(&get, json!({"PY": "3.10"}), json!({})), Ok(json!({"PY": "3.10"})));
    assert_eq!(argument(&show, json!({"PY": "3.10"}), json!({"get": "a file"})), Ok(json!("a file")));
    job.tasks.iter_mut().for_each(|(_, step)| step.task.input = None);
    let file = "
name: etl
params: {SOURCE: null, MODE: full}
serial: etl
overlap: replace
stop_on_failure: true
tasks:
  get: {kind: get, each: {matrix: {PY: [3.9, 3.10]}}, parallel: 2, may_fail: 1}
  show: {kind: show, each: {with: get}}";
    assert_eq!(job, read_job_file("job.yaml", file.as_bytes()).unwrap());
}
