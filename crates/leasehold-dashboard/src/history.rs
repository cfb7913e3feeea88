//! The last day of throughput and backlog, sampled for the charts. It lives in memory, and begins when
//! this server becomes the active one.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use leasehold_api::{Api, Principal, Role};
use leasehold_model::{TaskState, Timestamp};

/// Seconds between samples.
const PERIOD: i64 = 5;
/// A day's samples, which take 1 MiB.
const SAMPLES: usize = 24 * 3600 / PERIOD as usize;
/// A tenant's backlog is sampled once someone has looked at it, for the tenants last looked at.
const TENANTS: usize = 16;

pub(super) const FINISHED: [TaskState; 3] = [TaskState::Succeeded, TaskState::Failed, TaskState::Cancelled];
pub(super) const BACKLOG: [TaskState; 3] = [TaskState::Running, TaskState::Ready, TaskState::Waiting];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Reading {
    /// For each of [`FINISHED`], the tasks that came to it: so far in a sample, and in its time in a bucket.
    pub finished: [u64; 3],
    /// The tasks in each of [`BACKLOG`]. A bucket has its peak.
    pub backlog: [u64; 3],
}

/// Samples, each with its time in seconds. One stands until the next, so idle time takes no room.
#[derive(Default)]
struct Ring {
    samples: VecDeque<(i64, Reading)>,
    looked_at: i64,
}

impl Ring {
    fn push(&mut self, at: i64, reading: Reading) {
        // The clock may have been set back.
        self.samples.truncate(self.samples.partition_point(|(earlier, _)| *earlier < at));
        if self.samples.back().is_none_or(|(_, last)| *last != reading) {
            if self.samples.len() == SAMPLES {
                self.samples.pop_front();
            }
            self.samples.push_back((at, reading));
        }
    }

    /// What happened after `start`, up to and including `end`.
    fn bucket(&self, start: i64, end: i64) -> Option<Reading> {
        let upto = |time: i64| self.samples.partition_point(|(at, _)| *at <= time);
        let last = upto(end).checked_sub(1)?;
        let (before, after) = (self.samples[upto(start).saturating_sub(1)].1, self.samples[last].1);
        let standing = self.samples.range(upto(start + PERIOD).saturating_sub(1)..=last);
        Some(Reading {
            finished: std::array::from_fn(|state| {
                after.finished[state].saturating_sub(before.finished[state])
            }),
            backlog: standing
                .map(|(_, sample)| sample.backlog)
                .max_by_key(|tasks| tasks.iter().sum::<u64>())?,
        })
    }
}

/// A ring for all tenants together, under `None`, and for some single ones.
#[derive(Default)]
pub(super) struct History(Mutex<BTreeMap<Option<String>, Ring>>);

/// A stretch of history that ends now.
pub(super) struct Series {
    /// When the first bucket begins.
    pub start: Timestamp,
    pub width: Duration,
    /// When sampling began, if that is later.
    pub begins: Option<Timestamp>,
    /// Absent for the time before sampling began.
    pub buckets: Vec<Option<Reading>>,
}

impl History {
    fn rings(&self) -> MutexGuard<'_, BTreeMap<Option<String>, Ring>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// How far back the samples go.
    pub(super) fn age(&self, tenant: &Option<String>, now: Timestamp) -> Duration {
        let first = self.rings().get(tenant).and_then(|ring| ring.samples.front().map(|(at, _)| *at));
        first.map_or(Duration::ZERO, |at| now.since(Timestamp::from_millis(at * 1000)))
    }

    /// Buckets lie on multiples of their width, so that only the last one changes.
    pub(super) fn series(
        &self,
        tenant: &Option<String>,
        now: Timestamp,
        width: Duration,
        count: i64,
    ) -> Series {
        let mut rings = self.rings();
        let (now, seconds) = (now.as_millis() / 1000, width.as_secs().cast_signed());
        let ring = rings.entry(tenant.clone()).or_default();
        ring.looked_at = now;
        let last_sample = now / PERIOD * PERIOD;
        let start = ((last_sample - 1) / seconds + 1 - count) * seconds;
        let buckets =
            (0..count).map(|nth| ring.bucket(start + nth * seconds, start + (nth + 1) * seconds)).collect();
        let begins = ring.samples.front().map(|(at, _)| *at).filter(|at| *at > start);

        let tenants = rings.iter().filter(|(tenant, _)| tenant.is_some());
        if tenants.clone().count() > TENANTS
            && let Some(stalest) =
                tenants.min_by_key(|(_, ring)| ring.looked_at).map(|(tenant, _)| tenant.clone())
        {
            rings.remove(&stalest);
        }
        let time = |seconds: i64| Timestamp::from_millis(seconds * 1000);
        Series { start: time(start), width, begins: begins.map(time), buckets }
    }
}

/// Takes samples until the server stops.
pub(crate) async fn sample(api: Api, history: Arc<History>) {
    let sampling = async {
        let (mut role, mut commits) = (api.role(), None);
        loop {
            // While another server is active, the work is not counted here.
            if matches!(*role.borrow(), Role::Standby(..)) {
                history.rings().clear();
            }
            if matches!(*role.borrow(), Role::Active(_)) {
                commits = take_samples(&api, &history, commits).await;
            }
            let period = PERIOD * 1000;
            let until_next = (period - Timestamp::now().as_millis() % period).cast_unsigned();
            let next = tokio::time::sleep(Duration::from_millis(until_next));
            tokio::select! {
                () = next => {}
                Ok(()) = role.changed() => {}
            }
        }
    };
    api.stopping().run_until_cancelled(sampling).await;
}

/// Returns how many commits the samples cover. Unless that has grown, the store has nothing new to say.
async fn take_samples(api: &Api, history: &History, covered: Option<u64>) -> Option<u64> {
    let at = Timestamp::now().as_millis() / 1000 / PERIOD * PERIOD;
    let meters = api.vitals(&Principal::OBSERVER).await.ok()?.meters;
    let commits = Some(meters.commits.buckets().map(|(_, count)| count).sum());
    let due: Vec<Option<String>> = {
        let mut rings = history.rings();
        rings.entry(None).or_default();
        rings.retain(|tenant, ring| tenant.is_none() || at - ring.looked_at < SAMPLES as i64 * PERIOD);
        let due = rings.iter().filter(|(_, ring)| commits != covered || ring.samples.is_empty());
        due.map(|(tenant, _)| tenant.clone()).collect()
    };
    for tenant in due {
        let counts = api.count_tasks(&Principal::OBSERVER, tenant.clone(), None).await.ok()?;
        // The meters do not tell tenants apart.
        let finished = FINISHED.map(|state| if tenant.is_none() { meters.finished[state] } else { 0 });
        if let Some(ring) = history.rings().get_mut(&tenant) {
            ring.push(at, Reading { finished, backlog: BACKLOG.map(|state| counts[state]) });
        }
    }
    commits
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reading(succeeded: u64, ready: u64) -> Reading {
        Reading { finished: [succeeded, 0, 0], backlog: [0, ready, 0] }
    }

    #[test]
    fn buckets_have_what_finished_in_them_and_their_peak_backlog() {
        let history = History::default();
        for (at, succeeded, ready) in
            [(1015, 7, 1), (1020, 8, 9), (1025, 10, 4), (1030, 15, 2), (1035, 15, 2)]
        {
            history.rings().entry(None).or_default().push(at, reading(succeeded, ready));
        }
        let series = history.series(&None, Timestamp::from_millis(1_047_000), Duration::from_secs(10), 5);
        assert_eq!(series.start, Timestamp::from_millis(1_000_000));
        assert_eq!(series.begins, Some(Timestamp::from_millis(1_015_000)));
        let later = history.series(&None, Timestamp::from_millis(1_077_000), Duration::from_secs(10), 5);
        assert_eq!(later.begins, None);
        let known = [reading(1, 9), reading(7, 4), reading(0, 2), reading(0, 2)].map(Some);
        assert_eq!(series.buckets, [&[None], &known[..]].concat());
        assert_eq!(history.rings()[&None].samples.len(), 4, "a sample that says nothing new was kept");
    }

    #[test]
    fn samples_and_tenants_are_bounded() {
        let mut ring = Ring::default();
        (0..SAMPLES as u64 + 9).for_each(|nth| ring.push(nth.cast_signed() * PERIOD, reading(nth, 0)));
        assert_eq!(ring.samples.len(), SAMPLES);
        ring.push(100 * PERIOD, reading(0, 0));
        assert!(ring.samples.iter().is_sorted_by_key(|(at, _)| at), "the clock was set back");

        let history = History::default();
        for nth in 0..99 {
            history.series(
                &Some(nth.to_string()),
                Timestamp::from_millis(nth * 1000),
                Duration::from_secs(5),
                1,
            );
        }
        assert_eq!(history.rings().len(), TENANTS);
        assert!(history.rings().contains_key(&Some("98".into())));
    }
}
