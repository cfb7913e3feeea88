//! What a server has measured, for metrics and charts. None of it waits long for the store.

use std::cmp::Reverse;

use leasehold_engine::{Role, ScheduleFilter, Vitals};
use leasehold_model::{Refusal, WorkerState};
use leasehold_store::QueueFilter;

use crate::access::{Principal, Rule};
use crate::api::{Api, Scope};
use crate::measures::{FleetMeasures, Measures, QueueMeasures};
use crate::scheduler::question;

/// How many queues are measured one by one.
const NAMED_QUEUES: usize = 100;
/// And how many schedules.
const NAMED_SCHEDULES: usize = 1000;
const QUEUES_PER_READ: usize = 10_000;

impl Api {
    /// What this replica has done since it started.
    pub async fn vitals(&self, principal: &Principal) -> Result<Vitals, Refusal> {
        self.enter(principal, Rule::Monitor)?.scheduler().vitals().await
    }

    /// All that this replica reports.
    pub async fn measure(&self, principal: &Principal) -> Result<Measures, Refusal> {
        let scope = self.enter(principal, Rule::Monitor)?;
        let (mut queues, mut fleet) = (None, None);
        if matches!(*self.role().borrow(), Role::Active(_)) {
            // The readings serve all callers, so they wait behind no caller's requests.
            let own = self.enter(&Principal::OBSERVER, Rule::Monitor)?;
            let readings = scope.readings();
            (queues, fleet) = tokio::join!(
                readings.queues.get(read_queues(own.clone())),
                readings.fleet.get(read_fleet(own))
            );
        }
        let (vitals, reads) = (scope.scheduler().vitals().await?, scope.reads_so_far());
        let (role, commit_pending) = (self.role().borrow().clone(), scope.scheduler().commit_pending());
        Ok(Measures {
            role,
            vitals,
            commit_pending,
            set_aside: scope.set_aside(),
            dropped_spans: self.dropped_spans(),
            reads,
            files: scope.files().measures(),
            queues,
            fleet,
        })
    }
}

async fn read_queues(scope: Scope) -> Option<QueueMeasures> {
    let (mut measures, mut after) = (QueueMeasures::default(), None);
    loop {
        let filter = QueueFilter { tenant: None, after, limit: QUEUES_PER_READ };
        let counted = scope.scan(async move |store| store.counts(filter).await).await.ok()?;
        measures.busiest.extend(counted.items.into_iter().map(|queue| (queue.queue, queue.counts)));
        measures.busiest.sort_by_key(|(_, counts)| Reverse((counts.unfinished(), counts.total())));
        for (_, counts) in measures.busiest.drain(NAMED_QUEUES.min(measures.busiest.len())..) {
            let others = measures.others.get_or_insert_default();
            counts.iter().for_each(|(state, count)| others[state] += count);
        }
        after = counted.next;
        if after.is_none() {
            let names = measures.busiest.iter().map(|(name, _)| name.clone()).collect();
            measures.startable = scope.ask(question::startable(names, None)).await.ok()?;
            return Some(measures);
        }
    }
}

async fn read_fleet(scope: Scope) -> Option<FleetMeasures> {
    let workers = scope.ask(question::workers()).await.ok()?;
    let count = |state| workers.iter().filter(|worker| worker.state == state).count();
    let first_schedules = ScheduleFilter { limit: NAMED_SCHEDULES, ..ScheduleFilter::default() };
    Some(FleetMeasures {
        schedules: scope.ask(question::schedules(first_schedules)).await.ok()?,
        workers: WorkerState::ALL.iter().map(|&state| (state, count(state))).collect(),
        slots: workers.iter().map(|worker| u64::from(worker.slots)).sum(),
        resting: workers.iter().filter(|worker| worker.resting_until.is_some()).count(),
    })
}
