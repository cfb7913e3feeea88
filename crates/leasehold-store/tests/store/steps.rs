//! A job summed up step by step, and the end of a log: what the dashboard reads.

use leasehold_model::{Counts, JobId, JobState, TaskState};
use leasehold_record::{Batch, Member, Progress};
use leasehold_store::{StepAttempt, StepSummary};
use serde_json::json;

use crate::fixtures::*;
use crate::place::Place;

on_every_database!(steps_are_counted_exactly_whatever_their_sizes, a_log_says_where_it_ends);

/// Steps lie in another order than the plan's, begin and end within pages, and have other tasks between them.
async fn steps_are_counted_exactly_whatever_their_sizes(place: &Place) {
    let store = place.activate().await;
    let layout = [(0, 1), (4, 3000), (1, 1), (5, 2), (2, 6000), (6, 70)];
    let steps: serde_json::Map<_, _> =
        (0..7).map(|step| (format!("s{step}"), json!({"run": "true"}))).collect();
    let record = NewJob::new(1, plan(&json!({"tasks": steps})));
    let (mut writes, mut seq) = (Vec::new(), 1);
    let mut expected = vec![(0..0, Counts::default()); 7];
    for (step, size) in layout {
        expected[step as usize].0 = seq..seq + size;
        for index in 0..size {
            let mut task = plain(seq + index);
            task.origin.member = Some(Member { job: job_id(1), step, index: Some(index as u32) });
            let progress = match index % 7 {
                0..4 => succeeded(5),
                4 => running(),
                _ => Progress::new(TaskState::Waiting),
            };
            expected[step as usize].1[progress.state] += 1;
            writes.push(create(task, progress));
        }
        let strangers = u64::from(step) * 31;
        writes.extend((0..strangers).map(|nth| create(plain(seq + size + nth), ready())));
        seq += size + strangers;
    }
    let jobs = vec![create_job(record.clone(), job_progress(JobState::Running, 0))];
    store.write(Batch { jobs, ..tasks(writes) }).await;

    let found = store.job_steps(job_id(1), 7).await.unwrap().unwrap();
    assert_eq!(found.outline, Some(record.record.outline));
    let steps = found.steps;
    assert_eq!(steps.iter().map(|step| (step.tasks.clone(), step.counts)).collect::<Vec<_>>(), expected);
    assert_eq!(steps[3], StepSummary::default());
    let attempt = StepAttempt { number: 1, started_at: at(2), ended_at: Some(at(3)) };
    assert_eq!((&steps[0].attempts[..], steps[0].sampled), (&[attempt][..], false));
    assert!(steps[2].sampled, "a large fan-out was read whole");
    for step in steps.iter().filter(|step| !step.tasks.is_empty()) {
        assert!((1..=StepSummary::FIRST_TASKS).contains(&step.first.len()));
        assert!(step.first.iter().map(|task| task.id.seq()).eq(step.tasks.clone().take(step.first.len())));
    }

    let found = store.job_steps(job_id(1), 6).await.unwrap().unwrap();
    assert_eq!((found.count, found.outline, found.steps), (Some(7), None, Vec::new()));
    assert_eq!(store.job_steps(JobId::new(1, SALT + 1), 7).await, Ok(None));
}

async fn a_log_says_where_it_ends(place: &Place) {
    let store = place.activate().await;
    store.append_log(task_id(1), 1, Some(100_000), vec![b'x'; 70_000]).await.unwrap();
    assert_eq!(store.log_end(task_id(1), 1).await, Ok(170_000));
    assert_eq!(store.log_end(task_id(1), 2).await, Ok(0));
}
