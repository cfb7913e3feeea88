//! Searches give the same answers before the index has come to their tasks, and after.

use leasehold_model::{Outcome, TaskState};
use leasehold_record::{AttemptRecord, Progress, TaskWrite};
use leasehold_store::{Criteria, TaskFilter};
use serde_json::json;

use crate::fixtures::*;
use crate::place::{Active, Place};

on_both_databases!(the_index_changes_no_answer_even_of_a_task_that_has_run_again);

async fn found(store: &Active, criteria: Criteria) -> Vec<u64> {
    let (mut filter, mut seqs) = (TaskFilter { criteria, ..every_task() }, Vec::new());
    loop {
        let page = store.tasks(filter.clone()).await.unwrap();
        seqs.extend(page.items.iter().map(|task| task.record.id.seq()));
        filter.before = page.next;
        if page.next.is_none() {
            return seqs;
        }
    }
}

async fn index(store: &Active) {
    while store.index(store.epoch).await.unwrap() {}
}

fn on_worker(name: &str) -> Criteria {
    Criteria { worker: Some(name.into()), ..Criteria::default() }
}

fn ended_on(worker: &str, number: u32) -> Progress {
    let attempt = AttemptRecord { worker: worker.into(), ..attempt(number, Some(Outcome::Succeeded)) };
    Progress { attempts: [attempt].into(), ..succeeded(5) }
}

/// Two blocks of 4,096 tasks are whole, and the third is not.
async fn the_index_changes_no_answer_even_of_a_task_that_has_run_again(place: &Place) {
    let store = place.activate().await;
    let task = |seq: u64| {
        let spec = json!({"kind": "k", "name": format!("n{}", seq % 4000), "meta": {"m": seq.to_string()}});
        record(seq, &spec.to_string())
    };
    let progress = |seq| if seq == 70 { ready() } else { ended_on("old", 1) };
    store.write(tasks((1..9000).map(|seq| create(task(seq), progress(seq))))).await;

    let named = |name: &str| Criteria { name: Some(name.into()), ..Criteria::default() };
    for _ in ["without the index", "with it"] {
        assert_eq!(found(&store, named("n7")).await, [8007, 4007, 7]);
        assert_eq!(found(&store, named("n4000")).await, [0; 0]);
        let meta = vec![("m".into(), "4007".into())];
        assert_eq!(found(&store, Criteria { meta, ..named("n7") }).await, [4007]);
        assert_eq!(found(&store, on_worker("new")).await, [0; 0]);
        index(&store).await;
    }

    // One was unfinished when it was indexed, and the other is retried.
    let (first, again) =
        (ended_on("old", 1), Progress { attempts: [].into(), ..Progress::new(TaskState::Ready) });
    let retried =
        TaskWrite { archived: first.attempts.to_vec(), ..change(&task(5000), &first, again.clone()) };
    store.write(tasks([retried])).await;
    let ends =
        [change(&task(70), &ready(), ended_on("new", 1)), change(&task(5000), &again, ended_on("new", 2))];
    store.write(tasks(ends)).await;
    for _ in ["before the index has caught up", "after"] {
        assert_eq!(found(&store, on_worker("new")).await, [5000, 70]);
        assert_eq!(
            found(&store, Criteria { name: Some("n1000".into()), ..on_worker("old") }).await,
            [5000, 1000]
        );
        index(&store).await;
    }
}
