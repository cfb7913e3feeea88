//! The model's check of lists and counts.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use leasehold_model::{Counts, JobState, TaskState};
use leasehold_record::{JobProgress, JobRecord, JobSummary, TaskDetail};
use leasehold_store::{JobFilter, LISTED_ATTEMPTS, QueueCounts, QueueFilter, Store, TaskFilter};

use crate::fixtures::{every_job, every_task};
use crate::model::{Model, job_of};

/// The task as a list has it.
fn listed(task: &TaskDetail) -> TaskDetail {
    let mut task = task.clone();
    let spec = Arc::make_mut(&mut task.record.spec);
    (spec.input, spec.env) = Default::default();
    task.archived.drain(..task.archived.len().saturating_sub(LISTED_ATTEMPTS));
    task.output = None;
    task.record.origin.item.take_if(|item| item.as_str().len() > 7500);
    task
}

impl Model {
    pub async fn check_lists(&self, store: &dyn Store) {
        let names = |name: fn(&TaskDetail) -> &str| -> Vec<Option<String>> {
            let known: BTreeSet<_> = self.tasks.values().map(name).collect();
            known
                .into_iter()
                .take(2)
                .chain(["no\0body"])
                .map(|name| Some(name.into()))
                .chain([None])
                .collect()
        };
        let tenants = names(|task| task.record.spec.tenant_or_default());
        let queues = names(|task| task.record.spec.queue_or_default());
        let jobs: Vec<_> = self.jobs.values().take(2).map(|(record, _)| Some(record.id)).collect();
        let mut filters = vec![every_task()];
        for (turn, state) in TaskState::ALL.iter().copied().map(Some).chain([None]).enumerate() {
            let before = (turn % 2 == 0).then_some(self.last_task * 2 / 3);
            let base =
                TaskFilter { states: Vec::from_iter(state), before, limit: 1 + 5 * turn, ..every_task() };
            for (tenant, queue) in
                tenants.iter().flat_map(|tenant| queues.iter().map(move |queue| (tenant, queue)))
            {
                filters.push(TaskFilter { tenant: tenant.clone(), queue: queue.clone(), ..base.clone() });
            }
            for &job in &jobs {
                filters.push(TaskFilter { job, before: None, ..base.clone() });
                filters.push(TaskFilter {
                    job,
                    queue: queues[0].clone(),
                    tenant: tenants[0].clone(),
                    ..base.clone()
                });
            }
        }
        for filter in filters {
            let expected = self.tasks.values().rev().filter(|task| {
                let spec = &task.record.spec;
                (filter.states.is_empty() || filter.states.contains(&task.progress.state))
                    && filter.queue.as_ref().is_none_or(|queue| queue == spec.queue_or_default())
                    && filter.tenant.as_ref().is_none_or(|tenant| tenant == spec.tenant_or_default())
                    && filter.job.is_none_or(|job| job_of(task) == Some(job))
                    && filter.before.is_none_or(|before| task.record.id.seq() < before)
            });
            let expected: Vec<_> = expected.take(filter.limit).map(listed).collect();
            assert_eq!(store.tasks(filter.clone()).await.unwrap().items, expected, "{filter:?}");
        }
        for tenant in tenants {
            let mut queues = BTreeMap::<&str, Counts>::new();
            for TaskDetail { record, progress, .. } in self.tasks.values() {
                if tenant.as_ref().is_none_or(|tenant| tenant == record.spec.tenant_or_default()) {
                    queues.entry(record.spec.queue_or_default()).or_default()[progress.state] += 1;
                }
            }
            let expected =
                queues.into_iter().map(|(queue, counts)| QueueCounts { queue: queue.into(), counts });
            let (mut counted, mut after) = (Vec::new(), None);
            loop {
                let page =
                    store.counts(QueueFilter { tenant: tenant.clone(), after, limit: 2 }).await.unwrap();
                counted.extend(page.items);
                let Some(next) = page.next else { break };
                after = Some(next);
            }
            assert_eq!(counted, expected.collect::<Vec<_>>());
            let mut totals = Counts::default();
            counted
                .iter()
                .flat_map(|queue| queue.counts.iter())
                .for_each(|(state, count)| totals[state] += count);
            assert_eq!(store.totals(tenant).await, Ok(totals));
        }
    }

    pub async fn check_jobs(&self, store: &dyn Store) {
        let summary = |(record, progress): &(JobRecord, JobProgress)| {
            let mut counts = Counts::default();
            self.members(record.id).for_each(|task| counts[task.progress.state] += 1);
            let JobRecord { id, firing, submitted_at, .. } = record.clone();
            let plan = self.plans.range((id.seq(), 0)..).next().unwrap().1;
            let (name, tenant, key, meta) =
                (plan.name.clone(), plan.tenant().into(), plan.key.clone(), plan.meta.clone());
            let (params, serial) = (
                plan.params.clone(),
                plan.outline.policy.series.as_ref().map(|(value, _)| value.to_string()),
            );
            JobSummary {
                id,
                name,
                tenant,
                key,
                meta,
                params,
                serial,
                firing,
                submitted_at,
                progress: *progress,
                counts,
            }
        };
        let all: Vec<_> = self.jobs.values().rev().map(summary).collect();
        for job in all.iter().take(5) {
            assert_eq!(store.job(job.id).await.unwrap().as_ref(), Some(job));
        }
        for state in JobState::ALL.iter().copied().map(Some).chain([None]) {
            let some_tenant = all.first().map(|job| job.tenant.clone());
            for (tenant, before, limit) in [(None, None, 1000), (some_tenant, Some(self.last_job), 3)] {
                let expected = all.iter().filter(|job| {
                    state.is_none_or(|state| state == job.progress.state)
                        && tenant.as_ref().is_none_or(|tenant| *tenant == job.tenant)
                        && before.is_none_or(|before| job.id.seq() < before)
                });
                let expected: Vec<_> = expected.take(limit).cloned().collect();
                assert_eq!(
                    store
                        .jobs(JobFilter {
                            states: Vec::from_iter(state),
                            tenant,
                            before,
                            limit,
                            ..every_job()
                        })
                        .await
                        .unwrap()
                        .items,
                    expected
                );
            }
        }
    }
}
