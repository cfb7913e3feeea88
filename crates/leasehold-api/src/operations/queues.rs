//! Queues, and the counts of their tasks.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Included, Unbounded};

use leasehold_model::{Counts, Page, Queue, QueueDemand, Refusal, TaskState};
use leasehold_store::QueueFilter;

use crate::access::{Principal, Rule};
use crate::api::{Api, Scope};
use crate::page::Paging;
use crate::scheduler::question;

impl Api {
    /// The retained tasks in each state: of one tenant or of all, in one queue or in all.
    pub async fn count_tasks(
        &self,
        principal: &Principal,
        tenant: Option<String>,
        queue: Option<&str>,
    ) -> Result<Counts, Refusal> {
        let scope = self.enter(principal, Rule::Look)?;
        let tenant = scope.tenant(tenant)?;
        match queue {
            Some(queue) => count_one(&scope, tenant, queue).await,
            None => scope.scan(async move |store| store.totals(tenant).await).await,
        }
    }

    /// The queues that have retained tasks or are paused, and have `part` in their names, by name.
    pub async fn list_queues(
        &self,
        principal: &Principal,
        tenant: Option<String>,
        part: &str,
        paging: Paging,
    ) -> Result<Page<Queue>, Refusal> {
        let scope = self.enter(principal, Rule::Look)?;
        let tenant = scope.tenant(tenant)?;
        let paused: BTreeSet<String> = scope.ask(question::paused()).await?.into_iter().collect();
        let read = |after, limit| read(&scope, &paused, QueueFilter { tenant: tenant.clone(), after, limit });
        let mut page = paging.search(part, |queue: &Queue| &queue.name, read).await?;
        add_startable(&scope, tenant, &mut page.items).await?;
        Ok(page)
    }

    /// How much work a queue has for its workers, of one tenant or of all. One that has never had a task has none.
    pub async fn queue_demand(
        &self,
        principal: &Principal,
        tenant: Option<String>,
        queue: String,
    ) -> Result<QueueDemand, Refusal> {
        let scope = self.enter(principal, Rule::Look)?;
        let (tenant, mut demand) = (scope.tenant(tenant)?, QueueDemand::default());
        // In this order, a task that starts meanwhile counts twice, and is not missed.
        demand.startable =
            scope.ask(question::startable(vec![queue.clone()], tenant.clone())).await?.into_iter().sum();
        demand.running = count_one(&scope, tenant, &queue).await?[TaskState::Running];
        demand.slots = demand.startable + demand.running;
        Ok(demand)
    }

    /// Keeps a queue's tasks from starting, or lets them start again.
    pub async fn pause_queue(
        &self,
        principal: &Principal,
        name: String,
        paused: bool,
    ) -> Result<Queue, Refusal> {
        let scope = self.enter(principal, Rule::Operate)?;
        scope.ask(question::pause(name.clone(), paused)).await?;
        let counts = count_one(&scope, None, &name).await?;
        let mut queue = queue(name, paused, counts);
        add_startable(&scope, None, std::slice::from_mut(&mut queue)).await?;
        Ok(queue)
    }
}

async fn add_startable(scope: &Scope, tenant: Option<String>, queues: &mut [Queue]) -> Result<(), Refusal> {
    let counts =
        scope.ask(question::startable(queues.iter().map(|it| it.name.clone()).collect(), tenant)).await?;
    queues.iter_mut().zip(counts).for_each(|(queue, count)| queue.startable = count);
    Ok(())
}

fn queue(name: String, paused: bool, counts: Counts) -> Queue {
    let mut queue = Queue::default();
    (queue.name, queue.paused, queue.counts) = (name, paused, counts);
    queue
}

/// A stretch of the queues that have tasks, with the paused ones that lie among them, and whether more follow.
async fn read(
    scope: &Scope,
    paused: &BTreeSet<String>,
    filter: QueueFilter,
) -> Result<(Vec<Queue>, bool), Refusal> {
    let start = filter.after.clone().map_or(Unbounded, Excluded);
    let counted = scope.scan(async move |store| store.counts(filter).await).await?;
    let mut queues: BTreeMap<String, Counts> =
        counted.items.into_iter().map(|counted| (counted.queue, counted.counts)).collect();
    // A paused queue's name is no business of a tenant that has no task in it.
    if scope.principal().tenant().is_none() {
        for name in paused.range((start, counted.next.clone().map_or(Unbounded, Included))) {
            queues.entry(name.clone()).or_default();
        }
    }
    let view = |(name, counts): (String, Counts)| queue(name.clone(), paused.contains(&name), counts);
    Ok((queues.into_iter().map(view).collect(), counted.next.is_some()))
}

async fn count_one(scope: &Scope, tenant: Option<String>, queue: &str) -> Result<Counts, Refusal> {
    let mut after = Some(shortly_before(queue));
    while after.as_deref().is_some_and(|after| after < queue) {
        let filter = QueueFilter { tenant: tenant.clone(), after, limit: 16 };
        let counted = scope.scan(async move |store| store.counts(filter).await).await?;
        if let Some(found) = counted.items.into_iter().find(|counted| counted.queue == queue) {
            return Ok(found.counts);
        }
        after = counted.next;
    }
    Ok(Counts::default())
}

/// A text that sorts before this one, with hardly any name between the two.
fn shortly_before(name: &str) -> String {
    let mut before = name.to_owned();
    if let Some(lower) = before.pop().and_then(|last| ('\u{1}'..last).next_back()) {
        before.extend([lower, char::MAX]);
    }
    before
}
