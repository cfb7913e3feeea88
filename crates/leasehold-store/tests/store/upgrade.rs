//! What schema 1 stored, and what a server of that schema still writes after another has migrated.

use leasehold_model::JobState;
use leasehold_record::outline::{FanOut, Trigger};
use leasehold_record::{Batch, JobWrite, Lookup, Source, TaskWrite, Unit};
use serde_json::json;

use crate::fixtures::*;
use crate::place::{Active, Place};

on_both_databases!(
    a_job_of_schema_1_gets_further_tasks_and_an_edit,
    tasks_are_read_from_a_plan_of_schema_1_that_was_never_converted,
);

fn hex(text: &str) -> String {
    text.bytes().map(|byte| format!("{byte:02x}")).collect()
}

/// A job with one task so far, whose spec is its own. It gives the same job as this release would make it.
async fn old_job(place: &Place, store: &Active) -> NewJob {
    let job = NewJob::new(
        1,
        plan(&json!({
            "defaults": {"run": "old", "env": {"A": "1"}, "input": [1], "resources": {"cpu": 0.1}},
            "tasks": {"list": {}, "later": {"each": {"from": "list"}, "when": "always"}},
            "cleanup": {"queue": "q"},
        })),
    );
    let spec = |step| serde_json::to_value(job.plan.spec(step)).unwrap();
    let old = json!({"name": null, "tenant": "default", "key": null, "meta": {}, "steps": [
        {"spec": spec(0), "trigger": {"needs": "succeeded"}},
        {"spec": spec(1), "trigger": {"needs": "always"}, "each": {"from": 0}},
        {"spec": spec(2), "needs": [0, 1], "trigger": "cleanup"},
    ]});
    let mut batch = job.batch(1, &ready());
    batch.tasks[0].created.as_mut().unwrap().source = Source::Own(job.plan.spec(0).into());
    store.write(batch).await;
    place.sql("DELETE FROM @plan_packs");
    place.sql("DELETE FROM @outlines");
    place.sql(&format!("INSERT INTO @plans VALUES (1, x'{}')", hex(&old.to_string())));
    job
}

async fn make_late_tasks(store: &Active, job: &NewJob) {
    let late = [job.task(2, 1, Some(0)), job.task(3, 2, None)];
    let mut batch = tasks(late.clone().map(|task| create(task, running())));
    batch.tasks.iter_mut().for_each(|write| write.created.as_mut().unwrap().source = Source::Plan(0));
    store.write(batch).await;
    assert_eq!(store.records(vec![2, 3], usize::MAX).await.unwrap().found, late);
    assert_eq!(store.recover().await.unwrap().claimed.len(), 2);
}

async fn a_job_of_schema_1_gets_further_tasks_and_an_edit(place: &Place) {
    let store = place.activate().await;
    let job = old_job(place, &store).await;
    let units = store.reload_jobs(0, 1).await.unwrap().units;
    let [Unit::Job(record, ..)] = &units[..] else { panic!("{units:?}") };
    let steps = &record.outline.steps;
    assert_eq!(
        (record.revision, steps[1].each, steps[2].trigger),
        (0, Some(FanOut::From(0)), Trigger::Cleanup)
    );

    // From here on the old plan is not read again.
    place.sql("UPDATE @plans SET plan = x'00'");
    assert_eq!(store.reload_jobs(0, 1).await.unwrap().units, units);
    make_late_tasks(&store, &job).await;

    let edited = NewJob::new(
        1,
        plan(&json!({
            "defaults": {"run": "new"},
            "tasks": {"list": {}, "later": {"each": {"from": "list"}, "when": "always"}},
            "cleanup": {"queue": "q"},
        })),
    );
    let (progress, plans) = (job_progress(JobState::Running, 0), vec![(1, edited.plan.clone())]);
    let revised = TaskWrite { revised: Some(1), ..change(&job.task(1, 0, None), &ready(), ready()) };
    let jobs = vec![JobWrite { id: job_id(1), created: None, progress, plans }];
    store.write(Batch { jobs, ..tasks([revised]) }).await;
    // The input that the task had of its own is gone with its spec.
    let expected = [edited.task(1, 0, None), job.task(2, 1, Some(0))];
    assert_eq!(store.records(vec![1, 2], usize::MAX).await.unwrap().found, expected);
    let found = store.lookup(Lookup { jobs: vec![job_id(1)], ..Lookup::default() }).await.unwrap();
    assert!(matches!(&found.units[..], [Unit::Job(record, ..)] if *record == edited.record));
}

async fn tasks_are_read_from_a_plan_of_schema_1_that_was_never_converted(place: &Place) {
    let store = place.activate().await;
    let job = old_job(place, &store).await;
    make_late_tasks(&store, &job).await;
    assert_eq!(store.job_steps(job_id(1), 9).await.unwrap().unwrap().steps.len(), 3);
}

/// The reader of users' input takes 100,000 variables, and schema 1 stored a job's and a task's together.
#[tokio::test]
async fn a_spec_of_schema_1_that_is_past_the_bounds_on_input_is_read() {
    let place = Place::sqlite().unwrap();
    let store = place.activate().await;
    store.write(job(1, "default", None).batch(1, &running())).await;
    let env: Vec<_> = (0..100_002).map(|nth| format!(r#""V{nth}":"""#)).collect();
    let spec = format!(r#"{{"run":"true","name":"step","env":{{{}}}}}"#, env.join(","));
    let mut pack = Vec::new();
    prost::encoding::encode_varint(spec.len() as u64 + 1, &mut pack);
    pack.extend(spec.bytes());
    let old =
        format!(r#"{{"tenant":"default","steps":[{{"spec":{spec},"trigger":{{"needs":"succeeded"}}}}]}}"#);
    let file = rusqlite::Connection::open(std::path::Path::new(&place.location).join("state.db")).unwrap();
    file.execute_batch("DELETE FROM plan_packs; DELETE FROM outlines").unwrap();
    file.execute("UPDATE packs SET data = ?1 WHERE part = 1", [pack]).unwrap();
    file.execute("INSERT INTO plans VALUES (1, ?1)", [old.into_bytes()]).unwrap();

    assert_eq!(store.recover().await.unwrap().claimed.len(), 1);
    assert_eq!(store.reload_jobs(0, 1).await.unwrap().units.len(), 1);
    assert_eq!(store.tasks(every_task()).await.unwrap().items.len(), 1);
    assert_eq!(store.records(vec![1], 0).await.unwrap().found[0].spec.env.len(), 100_002);
}
