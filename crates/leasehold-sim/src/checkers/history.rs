//! What several checkers need to remember.
//!
//! A batch shows only where its decisions ended up. A cancel, a retry or a change of settings in the middle
//! of one can make a sound decision look wrong, so checkers ask here whether such a request is under way.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use leasehold_engine::{Caller, Input, Request, Settings};
use leasehold_model::{JobId, Overlap, TaskId};
use leasehold_record::Epoch;

use crate::clock::at_most;
use crate::cluster::Cluster;
use crate::facts::Fact;
use crate::store::{Store, TaskRow};

/// A job with all its tasks, or a task that is in none.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unit {
    Task(TaskId),
    Job(JobId),
}

impl Unit {
    pub fn of(row: &TaskRow) -> Self {
        row.job().map_or(Self::Task(row.id()), Self::Job)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Intent {
    Cancel(Unit),
    Retry(Unit),
    Pause,
    Drain,
    SetLimit,
    ChangeSchedule,
}

impl Intent {
    fn of(store: &Store, request: &Request) -> Option<Self> {
        Some(match *request {
            Request::Cancel(id) => Self::Cancel(Unit::of(store.task(id)?)),
            Request::Retry(id) | Request::RetryForgetting(id, _) => Self::Retry(Unit::of(store.task(id)?)),
            Request::CancelJob(id) => Self::Cancel(Unit::Job(id)),
            Request::RetryJob(id, _) | Request::RetryMembers(id, _) | Request::RetryJobAfresh(id, _) => {
                Self::Retry(Unit::Job(id))
            }
            Request::Pause(..) => Self::Pause,
            Request::Drain(..) => Self::Drain,
            Request::SetLimit(..) => Self::SetLimit,
            Request::SetSchedule(..) | Request::PauseSchedule(..) => Self::ChangeSchedule,
            _ => return None,
        })
    }
}

#[derive(Default)]
pub struct History {
    /// The latest epoch that has been served, and its server's settings.
    pub epoch: Epoch,
    pub settings: Settings,
    /// When that server began to serve, or last resumed.
    pub serving_since: Duration,
    /// Since when it has had every task in memory.
    pub reloaded_at: Option<Duration>,
    pub last_commit: Duration,
    /// None of the last commit's decisions was made before this.
    pub last_decided: Duration,
    /// Until when each worker may be resting, by its name.
    pub rests_until: BTreeMap<String, Duration>,
    under_way: BTreeMap<Caller, (Epoch, Intent)>,
    /// When each last stopped being under way.
    ended: BTreeMap<Intent, Duration>,
    /// The schedules that have ever been asked to replace their runs.
    replacing: BTreeSet<String>,
    /// Their runs, which may be cancelled at any instant.
    replaceable: BTreeSet<Unit>,
}

impl History {
    pub fn note(&mut self, cluster: &Cluster, fact: &Fact) {
        let now = cluster.now();
        match fact {
            Fact::Serving(epoch, settings) if *epoch >= self.epoch => {
                (self.epoch, self.settings, self.serving_since) = (*epoch, settings.clone(), now);
                self.reloaded_at = None;
                self.ended.extend(self.under_way.values().map(|&(_, intent)| (intent, now)));
                self.under_way.retain(|_, (heard_in, _)| heard_in == epoch);
            }
            Fact::Rests(_, _, name, length) => {
                _ = self.rests_until.insert(name.clone(), now + at_most(*length))
            }
            Fact::Reloaded(epoch) if *epoch == self.epoch => self.reloaded_at = Some(now),
            Fact::Heard(epoch, Input::Request(caller, request)) => {
                self.under_way.extend(Intent::of(cluster.store(), request).map(|it| (*caller, (*epoch, it))));
                if let Request::SetSchedule(key, definition) = request
                    && definition.overlap() == Overlap::Replace
                {
                    self.replacing.insert(key.name.to_string());
                }
            }
            Fact::Answered(_, asked, _) => {
                self.ended.extend(self.under_way.remove(&asked.caller).map(|(_, intent)| (intent, now)));
            }
            Fact::Committed(commit) => {
                self.last_commit = now;
                self.last_decided = commit.provenance.decided_after;
                for row in commit.tasks.iter().filter_map(|(seq, _)| cluster.store().tasks.get(seq)) {
                    if row
                        .record
                        .origin
                        .firing
                        .as_ref()
                        .is_some_and(|it| self.replacing.contains(&it.schedule))
                    {
                        self.replaceable.insert(Unit::of(row));
                    }
                }
            }
            _ => {}
        }
    }

    /// Whether a server has such a request, and has not answered it.
    pub fn is_under_way(&self, intent: Intent) -> bool {
        self.under_way.values().any(|&(_, other)| other == intent)
            || matches!(intent, Intent::Cancel(unit) if self.replaceable.contains(&unit))
    }

    pub fn has_retry_under_way(&self) -> bool {
        self.under_way.values().any(|(_, intent)| matches!(intent, Intent::Retry(_)))
    }

    pub fn was_under_way_since(&self, intent: Intent, since: Duration) -> bool {
        self.is_under_way(intent) || self.ended.get(&intent).is_some_and(|&at| at >= since)
    }

    pub fn was_ever_retried(&self, row: &TaskRow) -> bool {
        self.was_under_way_since(Intent::Retry(Unit::of(row)), Duration::ZERO)
    }
}
