//! What must hold. A checker judges from the store, from the runs as they really are, and from what
//! servers hear and say. None looks inside the engine, which checks its own indexes.

/// Fails the check, with a message, unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)*) => {
        if !$condition {
            return Err(format!($($message)*));
        }
    };
}

mod acknowledged;
mod admission;
mod ahead;
mod backfills;
mod bars;
mod cancels;
mod capacity;
mod chains;
mod children;
mod deadlines;
mod exclusive;
mod feed;
mod files;
mod finishing;
mod graph;
mod hedging;
mod history;
mod hooks;
mod idleness;
mod indexes;
mod job_turns;
mod jobs;
mod lease_times;
mod leftovers;
mod limits;
mod messages;
mod on_failure;
mod one_result;
mod order;
mod outages;
mod overlap;
mod pauses;
mod readiness;
mod reasons;
mod recalls;
mod retention;
mod retries;
mod saves;
mod schedules;
mod serial;
mod submits;
mod traces;
mod wakeups;

use std::collections::BTreeSet;
use std::time::Duration;

use self::history::History;
use crate::cluster::Cluster;
use crate::env::Party;
use crate::facts::{Commit, Fact};
use crate::marks::Marks;
use crate::simulation::Violation;

type Verdict = Result<(), String>;

/// Allows for the latency of a healthy network and store.
const SLACK: Duration = Duration::from_secs(1);

/// What a checker may look at.
struct View<'a> {
    cluster: &'a Cluster,
    history: &'a History,
}

impl std::ops::Deref for View<'_> {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        self.cluster
    }
}

impl View<'_> {
    /// Since when one server has been serving with nothing wrong with it or the store. It may be in the future.
    fn steady_since(&self) -> Duration {
        let serving_since = if self.is_serving() { self.history.serving_since } else { self.now() };
        serving_since.max(self.troubles.scheduler)
    }

    /// From when this worker must be in session with a steady server, if it is running. It has had time
    /// to notice silence, and to wait out a dial that hangs.
    fn in_touch_from(&self, worker: Party) -> Duration {
        let longest_ttl = self.env.scene.settings.iter().map(|settings| settings.lease_ttl).max();
        let disturbed_until = self.steady_since().max(self.troubles.disturbed_until(worker));
        disturbed_until + longest_ttl.unwrap_or_default() + Duration::from_secs(5)
    }

    /// Whether a worker has had one session with a steady server from before a time until now, with nothing wrong with it.
    fn has_sound_session(&self, worker: Party, since: Duration) -> bool {
        let Party::Worker(number) = worker else { return false };
        let disturbed_until = self.steady_since().max(self.troubles.disturbed_until(worker));
        self.workers[number].session_since().is_some_and(|began| {
            began < since && (disturbed_until < began || self.in_touch_from(worker) < since)
        }) && self.env.network.slow.busy_until(worker) < since
    }

    /// How many attempts a worker holds, by the store's account or by its own.
    fn busy_slots(&self, number: usize) -> usize {
        let name = &self.env.scene.workers[number].offer.name;
        let leased = self.store().open_attempts().filter(|(_, attempt)| *attempt.worker == *name);
        let running = self.env.runs.alive().filter(|run| run.party == Party::Worker(number));
        let tokens = leased.map(|(row, attempt)| row.token(attempt)).chain(running.map(|run| run.token()));
        BTreeSet::from_iter(tokens).len()
    }

    /// Whether the times that servers record can be compared.
    fn wall_clocks_agree(&self) -> bool {
        self.env.scene.wall_skew == 0
    }
}

trait Checker {
    /// Called for each batch as it lands.
    fn committed(&mut self, _view: &View, _commit: &Commit, _marks: &mut Marks) -> Verdict {
        Ok(())
    }

    /// Called for every other fact.
    fn observe(&mut self, _view: &View, _fact: &Fact, _marks: &mut Marks) -> Verdict {
        Ok(())
    }

    /// Called twice a second, for what should have happened by now.
    fn inspect(&mut self, _view: &View, _marks: &mut Marks) -> Verdict {
        Ok(())
    }
}

pub struct Checkers {
    history: History,
    all: Vec<(&'static str, Box<dyn Checker>)>,
}

impl Default for Checkers {
    fn default() -> Self {
        let all: Vec<(_, Box<dyn Checker>)> = vec![
            ("indexes", Box::new(indexes::Indexes)),
            ("acknowledged", Box::<acknowledged::Acknowledged>::default()),
            ("submits", Box::<submits::Submits>::default()),
            ("one_result", Box::new(one_result::OneResult)),
            ("outages", Box::new(outages::Outages)),
            ("lease_times", Box::<lease_times::LeaseTimes>::default()),
            ("leftovers", Box::<leftovers::Leftovers>::default()),
            ("reasons", Box::new(reasons::Reasons)),
            ("readiness", Box::<readiness::Readiness>::default()),
            ("saves", Box::new(saves::Saves)),
            ("files", Box::new(files::Files)),
            ("feed", Box::<feed::Feed>::default()),
            ("hooks", Box::<hooks::Hooks>::default()),
            ("on_failure", Box::new(on_failure::OnFailure)),
            ("retention", Box::<retention::Retention>::default()),
            ("traces", Box::<traces::Traces>::default()),
            ("messages", Box::<messages::Messages>::default()),
            ("wakeups", Box::<wakeups::Wakeups>::default()),
            ("children", Box::new(children::Children)),
            ("deadlines", Box::new(deadlines::Deadlines)),
            ("overlap", Box::new(overlap::Overlaps)),
            ("idleness", Box::<idleness::Idleness>::default()),
            ("exclusive", Box::<exclusive::Exclusive>::default()),
            ("retries", Box::<retries::Retries>::default()),
            ("cancels", Box::new(cancels::Cancels)),
            ("jobs", Box::new(jobs::Jobs)),
            ("chains", Box::new(chains::Chains)),
            ("job_turns", Box::new(job_turns::JobTurns)),
            ("backfills", Box::<backfills::Backfills>::default()),
            ("schedules", Box::<schedules::Schedules>::default()),
            ("ahead", Box::<ahead::Ahead>::default()),
            ("recalls", Box::<recalls::Recalls>::default()),
            ("order", Box::<order::Order>::default()),
            ("serial", Box::new(serial::Serial)),
            ("capacity", Box::new(capacity::Capacity)),
            ("limits", Box::<limits::Limits>::default()),
            ("pauses", Box::new(pauses::Pauses)),
            ("bars", Box::<bars::Bars>::default()),
            ("hedging", Box::new(hedging::Hedging)),
            ("admission", Box::new(admission::Admission)),
            ("finishing", Box::new(finishing::Finishing)),
        ];
        Self { history: History::default(), all }
    }
}

impl Checkers {
    /// Judges the facts that have gathered.
    pub fn observe(&mut self, cluster: &mut Cluster) -> Result<(), Violation> {
        for fact in std::mem::take(&mut cluster.env.facts) {
            self.history.note(cluster, &fact);
            self.each(cluster, |checker, view, marks| match &fact {
                Fact::Committed(commit) => checker.committed(view, commit, marks),
                fact => checker.observe(view, fact, marks),
            })?;
        }
        Ok(())
    }

    /// Looks for what is overdue, and says whether everything has finished.
    pub fn inspect(&mut self, cluster: &mut Cluster) -> Result<bool, Violation> {
        self.each(cluster, |checker, view, marks| checker.inspect(view, marks))?;
        Ok(finishing::unfinished(cluster).is_none())
    }

    fn each(
        &mut self,
        cluster: &mut Cluster,
        check: impl Fn(&mut dyn Checker, &View, &mut Marks) -> Verdict,
    ) -> Result<(), Violation> {
        let mut marks = std::mem::take(&mut cluster.env.marks);
        let view = View { cluster, history: &self.history };
        let verdict = self.all.iter_mut().try_for_each(|(name, checker)| {
            check(&mut **checker, &view, &mut marks).map_err(|message| Violation { checker: name, message })
        });
        cluster.env.marks = marks;
        verdict
    }
}
