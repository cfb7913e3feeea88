//! Queues, and the counts of their tasks.

use std::collections::BTreeMap;

use leasehold_model::{Counts, Queue, Refusal};

use crate::access::{Principal, Rule};
use crate::api::{Api, Scope};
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
        count(&scope, scope.tenant(tenant)?, queue).await
    }

    /// The queues that have retained tasks or are paused, by name.
    pub async fn all_queues(
        &self,
        principal: &Principal,
        tenant: Option<String>,
    ) -> Result<Vec<Queue>, Refusal> {
        let scope = self.enter(principal, Rule::Look)?;
        let tenant = scope.tenant(tenant)?;
        let mut queues = BTreeMap::<String, Queue>::new();
        for name in scope.ask(question::paused()).await? {
            queues.entry(name).or_default().paused = true;
        }
        for counted in scope.scan(async move |store| store.counts(tenant).await).await? {
            queues.entry(counted.queue).or_default().counts = counted.counts;
        }
        // A paused queue's name is no business of a tenant that has no task in it.
        queues.retain(|_, queue| principal.tenant().is_none() || queue.counts.total() > 0);
        queues.iter_mut().for_each(|(name, queue)| queue.name.clone_from(name));
        Ok(queues.into_values().collect())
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
        let mut queue = Queue::default();
        queue.counts = count(&scope, None, Some(&name)).await?;
        (queue.name, queue.paused) = (name, paused);
        Ok(queue)
    }
}

async fn count(scope: &Scope, tenant: Option<String>, queue: Option<&str>) -> Result<Counts, Refusal> {
    let mut total = Counts::default();
    for counted in scope.scan(async move |store| store.counts(tenant).await).await? {
        if queue.is_none_or(|queue| queue == counted.queue) {
            counted.counts.iter().for_each(|(state, count)| total[state] += count);
        }
    }
    Ok(total)
}
