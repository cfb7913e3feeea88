//! The part of a spec that scheduling reads, shared between all the tasks that have it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use leasehold_model::{Amount, TaskSpec};
use leasehold_record::Progress;

use super::WorkerKey;

const DEFAULT_BACKOFF: Duration = Duration::from_secs(1);
const DEFAULT_LOST_RETRIES: u32 = 5;

/// What a task asks of a worker and of the fleet.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Demand {
    /// Absent for a command.
    pub kind: Option<String>,
    pub exclusive: bool,
    pub labels: BTreeMap<String, String>,
    pub resources: BTreeMap<String, Amount>,
    pub limits: Vec<Arc<str>>,
}

/// Everything that the engine needs of a task's spec, but its `serial` value.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Profile {
    pub tenant: Arc<str>,
    pub queue: Arc<str>,
    pub priority: i32,
    pub retries: u32,
    pub lost_retries: u32,
    pub backoff: Duration,
    pub timeout: Option<Duration>,
    pub hedge_after: Option<Duration>,
    pub demand: Arc<Demand>,
    /// Equal for equal demands.
    pub demand_id: u64,
}

impl Profile {
    pub(crate) fn caution(&self, progress: &Progress) -> Caution {
        match progress.losses {
            0 => Caution::None,
            losses if losses < self.lost_retries => Caution::Suspect,
            _ => Caution::LastChance,
        }
    }
}

/// Whether a task may be what killed a worker.
///
/// When a worker dies, nobody knows which of its tasks was to blame. So a task's last chance never
/// shares a worker with another suspect, and only the guilty one runs out of `lost_retries`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Caution {
    None,
    /// It has lost an attempt.
    Suspect,
    /// One more lost attempt fails it.
    LastChance,
}

/// Tasks of one queue and one shape can run in the same places.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Shape {
    pub demand_id: u64,
    pub caution: Caution,
    /// For a hedge, the worker that runs the first attempt.
    pub not_on: Option<WorkerKey>,
}

/// Keeps one copy of each profile and demand.
#[derive(Default)]
pub(crate) struct Profiles {
    profiles: HashSet<Arc<Profile>>,
    demands: HashMap<Arc<Demand>, u64>,
    last_demand_id: u64,
}

impl Profiles {
    pub(crate) fn of(&mut self, spec: &TaskSpec) -> Arc<Profile> {
        let (demand, demand_id) = self.share_demand(Demand {
            kind: spec.kind.clone(),
            exclusive: spec.exclusive.unwrap_or(false),
            labels: spec.labels.clone(),
            resources: spec.resources.clone(),
            limits: spec.limits.iter().map(|name| name.as_str().into()).collect(),
        });
        let profile = Profile {
            tenant: spec.tenant_or_default().into(),
            queue: spec.queue_or_default().into(),
            priority: spec.priority.unwrap_or(0),
            retries: spec.retries.unwrap_or(0),
            lost_retries: spec.lost_retries.unwrap_or(DEFAULT_LOST_RETRIES),
            backoff: spec.backoff.unwrap_or(DEFAULT_BACKOFF),
            timeout: spec.timeout,
            hedge_after: spec.hedge_after,
            demand,
            demand_id,
        };
        if let Some(known) = self.profiles.get(&profile) {
            return known.clone();
        }
        let profile = Arc::new(profile);
        self.profiles.insert(profile.clone());
        profile
    }

    fn share_demand(&mut self, demand: Demand) -> (Arc<Demand>, u64) {
        if let Some((known, id)) = self.demands.get_key_value(&demand) {
            return (known.clone(), *id);
        }
        let demand = Arc::new(demand);
        self.last_demand_id += 1;
        self.demands.insert(demand.clone(), self.last_demand_id);
        (demand, self.last_demand_id)
    }

    /// The limits that a tenant's tasks in memory name.
    pub(crate) fn limits_of(&self, tenant: &str) -> BTreeSet<Arc<str>> {
        let own = self
            .profiles
            .iter()
            .filter(|profile| *profile.tenant == *tenant && Arc::strong_count(profile) > 1);
        own.flat_map(|profile| profile.demand.limits.iter().cloned()).collect()
    }

    /// Forgets those that no task has.
    pub(crate) fn trim(&mut self) {
        self.profiles.retain(|profile| Arc::strong_count(profile) > 1);
        self.demands.retain(|demand, _| Arc::strong_count(demand) > 1);
    }
}
