//! What a server has measured, for metrics and charts.

use leasehold_engine::{Role, Vitals};
use leasehold_model::{Counts, Refusal, Worker};

use crate::access::{Principal, Rule};
use crate::api::{Api, Scope};
use crate::scheduler::question;

/// All that one replica reports.
#[derive(Debug)]
pub struct Measures {
    /// What it does.
    pub role: Role,
    /// What it has done.
    pub vitals: Vitals,
    /// Only the active server reports this, so that sums over replicas hold.
    pub cluster: Option<ClusterMeasures>,
}

/// What is true of the whole cluster.
#[derive(Debug)]
pub struct ClusterMeasures {
    /// The retained tasks of each queue.
    pub queues: Vec<(String, Counts)>,
    /// The workers.
    pub workers: Vec<Worker>,
}

impl Api {
    /// What this replica has done since it started.
    pub async fn vitals(&self, principal: &Principal) -> Result<Vitals, Refusal> {
        self.enter(principal, Rule::Monitor)?.scheduler().vitals().await
    }

    /// All that this replica reports.
    pub async fn measure(&self, principal: &Principal) -> Result<Measures, Refusal> {
        let scope = self.enter(principal, Rule::Monitor)?;
        let vitals = scope.scheduler().vitals().await?;
        let role = self.role().borrow().clone();
        let cluster = if matches!(role, Role::Active(_)) { read_cluster(&scope).await } else { None };
        Ok(Measures { role, vitals, cluster })
    }
}

/// Nothing if the store fails: that is when the rest of the metrics are needed most.
async fn read_cluster(scope: &Scope) -> Option<ClusterMeasures> {
    let counted = scope.scan(async |store| store.counts(None).await).await.ok()?;
    let workers = scope.ask(question::workers()).await.ok()?;
    Some(ClusterMeasures {
        queues: counted.into_iter().map(|queue| (queue.queue, queue.counts)).collect(),
        workers,
    })
}
