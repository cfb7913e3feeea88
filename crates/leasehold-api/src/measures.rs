//! What a server reports about itself, and keeping the costly parts at hand.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use leasehold_engine::{Role, Vitals};
use leasehold_model::{Counts, Schedule, WorkerState};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

/// How long a reading is waited for, before the last one stands in.
const PATIENCE: Duration = Duration::from_secs(2);
/// A reading that took longer than that is followed by a rest of this many times as long.
const REST: u32 = 5;
/// A reading that is older than this stands in for nothing.
const OLDEST: Duration = Duration::from_secs(300);

/// All that one replica reports.
#[derive(Debug)]
pub struct Measures {
    /// What it does.
    pub role: Role,
    /// What it has done.
    pub vitals: Vitals,
    /// How long the commit that is under way has taken so far.
    pub commit_pending: Duration,
    /// The stored records that it has found unreadable.
    pub set_aside: u64,
    /// The spans that it could not send.
    pub dropped_spans: u64,
    /// The reads of the store that requests have caused.
    pub reads: Reads,
    /// What it has done with blobs.
    pub files: FileMeasures,
    /// Only the active server reports this, so that sums over replicas hold.
    pub queues: Option<QueueMeasures>,
    /// Likewise.
    pub fleet: Option<FleetMeasures>,
}

/// Counts of blobs' bytes, since the server started.
#[derive(Clone, Copy, Debug, Default)]
pub struct FileMeasures {
    /// From clients and workers.
    pub received_bytes: u64,
    /// To them.
    pub sent_bytes: u64,
    /// Deleted by sweeps.
    pub collected_bytes: u64,
    /// The sweeps that have come to their end.
    pub sweeps: u64,
    /// What all tenants have stored now, as far as it knows.
    pub stored_bytes: u64,
}

/// Counts of reads of the store.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reads {
    /// By a key, for clients.
    pub lookups: u64,
    /// For lists and counts.
    pub scans: u64,
    /// For what workers are sent.
    pub for_grants: u64,
}

/// The retained tasks.
#[derive(Clone, Debug, Default)]
pub struct QueueMeasures {
    /// Those of the queues that have the most unfinished ones.
    pub busiest: Vec<(String, Counts)>,
    /// For each of those, how many tasks a new worker could start.
    pub startable: Vec<u64>,
    /// Those of all other queues, if there are any.
    pub others: Option<Counts>,
}

/// The workers and the schedules.
#[derive(Clone, Debug)]
pub struct FleetMeasures {
    /// How many are in each state.
    pub workers: Vec<(WorkerState, usize)>,
    /// How many are resting after their failures.
    pub resting: usize,
    /// Their slots.
    pub slots: u64,
    /// The first schedules, by tenant and name.
    pub schedules: Vec<Schedule>,
}

/// A reading that may be costly, or may hang. One is taken at a time, whoever asks.
pub(crate) struct Reading<T>(Mutex<State<T>>);

struct State<T> {
    /// With when it was finished, and how long it took.
    last: Option<(T, Instant, Duration)>,
    /// When the one that is under way began, and what tells of its end.
    under_way: Option<(Instant, CancellationToken)>,
}

impl<T: Clone + Send + 'static> Reading<T> {
    pub(crate) fn new() -> Arc<Self> {
        Arc::new(Self(Mutex::new(State { last: None, under_way: None })))
    }

    fn state(&self) -> MutexGuard<'_, State<T>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A new reading if `take` gives it in time, and otherwise the last. Nothing if it fails.
    pub(crate) async fn get(
        self: &Arc<Self>,
        take: impl Future<Output = Option<T>> + Send + 'static,
    ) -> Option<T> {
        if let Some((began, ended)) = self.begin(take) {
            let _ = tokio::time::timeout_at(began + PATIENCE, ended.cancelled()).await;
        }
        self.state().last.as_ref().filter(|(_, at, _)| at.elapsed() < OLDEST).map(|(value, ..)| value.clone())
    }

    fn begin(
        self: &Arc<Self>,
        take: impl Future<Output = Option<T>> + Send + 'static,
    ) -> Option<(Instant, CancellationToken)> {
        let mut state = self.state();
        let rest =
            |took: Duration| if took > PATIENCE { (took * REST).min(OLDEST / 5) } else { Duration::ZERO };
        let is_resting = state.last.as_ref().is_some_and(|(_, at, took)| at.elapsed() < rest(*took));
        if state.under_way.is_none() && !is_resting {
            let (this, began, ended) = (self.clone(), Instant::now(), CancellationToken::new());
            state.under_way = Some((began, ended.clone()));
            tokio::spawn(async move {
                let last = take.await.map(|value| (value, Instant::now(), began.elapsed()));
                *this.state() = State { last, under_way: None };
                ended.cancel();
            });
        }
        state.under_way.clone()
    }
}
