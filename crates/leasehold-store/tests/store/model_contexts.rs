//! The model's check of contexts and children.

use std::collections::BTreeSet;

use leasehold_model::{TaskId, TaskState};
use leasehold_record::{ContextQuestion, Lookup};
use leasehold_store::{Store, Stretch, TaskFilter, TaskOutcome};

use crate::fixtures::{SALT, every_task, key, task_id};
use crate::kept::ODD_NAMES;
use crate::model::Model;
use crate::simulated::EngineCalls;

impl Model {
    pub async fn check_answers(&self, store: &(impl EngineCalls + ?Sized)) {
        let seqs: Vec<u64> = self.contexts.keys().copied().chain([self.last_task + 1]).collect();
        // The simulator's store has room for only one value in a lookup.
        for (turn, seqs) in seqs.chunks(4).enumerate() {
            let names = |step| ODD_NAMES.iter().skip(turn % 3).step_by(step).map(|&it| it.into()).collect();
            let question = |&task| ContextQuestion {
                task,
                names: names(1),
                topics: names(2),
                wants_value: task == seqs[0],
            };
            let contexts: Vec<_> = seqs.iter().map(question).collect();
            let answer = |it: &ContextQuestion| self.kept(it.task).answer(it);
            let expected: Vec<_> = contexts.iter().map(answer).collect();
            let mut found = store.lookup(Lookup { contexts, ..Lookup::default() }).await.unwrap().contexts;
            found.iter_mut().for_each(|found| found.saved.sort_by(|a, b| a.name.cmp(&b.name)));
            assert_eq!(found, expected);
        }
    }

    pub async fn check_contexts(&self, store: &dyn Store) {
        for (&seq, kept) in self.contexts.iter().step_by(self.contexts.len() / 12 + 1) {
            let most_bytes = if seq % 2 == 0 { 0 } else { usize::MAX };
            kept.check(store, task_id(seq), Stretch { after: 0, limit: 3, most_bytes }).await;
        }
    }

    pub async fn check_families(&self, store: &dyn Store) {
        let parents: BTreeSet<_> = self.tasks.values().filter_map(|task| task.record.origin.parent).collect();
        for &parent in parents.iter().step_by(parents.len() / 6 + 1) {
            for state in [None, Some(TaskState::Succeeded)] {
                let mut filter = TaskFilter {
                    parent: Some(parent),
                    states: Vec::from_iter(state),
                    limit: 2,
                    ..every_task()
                };
                let mut listed = Vec::new();
                loop {
                    let page = store.tasks(filter.clone()).await.unwrap();
                    listed.extend(page.items.iter().map(|task| task.record.id));
                    let Some(next) = page.next else { break };
                    filter.before = Some(next);
                }
                let children = self.tasks.values().rev().filter(|task| {
                    task.record.origin.parent == Some(parent)
                        && state.is_none_or(|state| state == task.progress.state)
                });
                assert_eq!(listed, children.map(|task| task.record.id).collect::<Vec<_>>());
            }
        }

        let some = || self.tasks.values().rev().step_by(3);
        let unknown = [TaskId::new(self.last_task, SALT + 1), task_id(self.last_task + 1)];
        let ids = some().map(|task| task.record.id).chain(unknown).collect();
        let outcomes = some().map(|task| TaskOutcome {
            parent: task.record.origin.parent,
            state: task.progress.state,
            output: task.output.clone().filter(|_| task.progress.state == TaskState::Succeeded),
            error: task.progress.error.as_deref().cloned(),
        });
        let expected = outcomes.map(Some).chain([None, None]).collect();
        assert_eq!(store.outcomes(ids, usize::MAX).await, Ok(Some(expected)));

        for record in some().map(|task| &task.record).take(30) {
            let name = record.spec.key.as_deref();
            let found = store.task_by_key(key(record.spec.tenant_or_default(), name.unwrap_or("none"))).await;
            assert_eq!(found, Ok(name.map(|_| record.id)));
        }
    }
}
