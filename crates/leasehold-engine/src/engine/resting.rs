//! Resting a worker that keeps failing what others then succeed at.
//!
//! A failure alone says nothing against a worker, since the task may fail everywhere. It becomes a **strike** when the task
//! succeeds on another worker, unless one of these shows that the fault may have been elsewhere:
//!
//! - The worker has succeeded at something since.
//! - The other worker was failing everything at about that time too, as all do while a database is down.
//!
//! Three strikes begin a rest. None of this is stored, so a new server gives every worker a fresh start.

use std::collections::BTreeMap;
use std::time::Duration;

use leasehold_model::{Timestamp, WorkerId};

use super::Engine;
use super::clocks::Timer;
use crate::Incident;
use crate::placement::Worker;

/// So many strikes begin a rest, and so many failures with no success between them are a streak.
const STRIKES: u32 = 3;
/// In times `retry_patience`: the first rest, the longest, and how long a worker that has not failed is remembered.
const FIRST_REST: u32 = 2;
const LONGEST_REST: u32 = 60;
const MEMORY: u32 = 120;

/// What is known of the workers that have failed lately.
#[derive(Default)]
pub(super) struct Records {
    all: BTreeMap<WorkerId, Record>,
    /// The last number that was given to a spell.
    spells: u64,
}

#[derive(Default)]
struct Record {
    /// Names the time since it last succeeded or rested, of which the next two are counts.
    spell: u64,
    failures: u32,
    strikes: u32,
    /// When it last failed or rested, and when it last failed in a streak.
    troubled_at: Duration,
    streak_at: Option<Duration>,
    /// How many rests it has had.
    rests: u32,
    rest: Option<Rest>,
}

#[derive(Clone, Copy)]
struct Rest {
    until: Duration,
    timer: Duration,
}

/// One failure of a task.
#[derive(Clone, Copy)]
pub(super) struct Lapse {
    pub worker: WorkerId,
    spell: u64,
    at: Duration,
}

impl Records {
    fn begin_spell(&mut self, worker: WorkerId) {
        if let Some(record) = self.all.get_mut(&worker) {
            self.spells += 1;
            (record.spell, record.failures, record.strikes) = (self.spells, 0, 0);
        }
    }

    pub(super) fn timers(&self) -> impl Iterator<Item = (Duration, Timer)> {
        self.all.iter().filter_map(|(&id, record)| Some((record.rest?.timer, Timer::Rest(id))))
    }
}

impl Engine {
    pub(super) fn note_lapse(&mut self, worker: WorkerId) -> Lapse {
        let (now, Records { all, spells }) = (self.clocks.now(), &mut self.records);
        let record = all.entry(worker).or_insert_with(|| {
            *spells += 1;
            Record { spell: *spells, ..Record::default() }
        });
        (record.failures, record.troubled_at) = (record.failures.saturating_add(1), now);
        record.streak_at = (record.failures >= STRIKES).then_some(now).or(record.streak_at);
        Lapse { worker, spell: record.spell, at: now }
    }

    /// An attempt of a task has just succeeded on this worker.
    pub(super) fn note_success(&mut self, seq: u64, worker: WorkerId) {
        if self.records.all.is_empty() {
            return;
        }
        self.records.begin_spell(worker);
        let own_streak = self.records.all.get(&worker).and_then(|record| record.streak_at);
        for lapse in self.forget_failures(seq) {
            let was_sound = own_streak.is_none_or(|at| at + self.settings.retry_patience < lapse.at);
            // A tenant's own worker is no witness against one that others share.
            let is_witness = [None, self.tenant_of(lapse.worker)].contains(&self.tenant_of(worker));
            let Some(record) = self.records.all.get_mut(&lapse.worker) else { continue };
            if was_sound && is_witness && record.spell == lapse.spell && record.rest.is_none() {
                record.strikes += 1;
                if record.strikes >= STRIKES {
                    self.begin_rest(lapse.worker);
                }
            }
        }
    }

    pub(super) fn fails_everything(&self, worker: WorkerId) -> bool {
        self.records
            .all
            .get(&worker)
            .is_some_and(|record| record.failures >= STRIKES || record.rest.is_some())
    }

    pub(super) fn rests_until(&self, worker: WorkerId) -> Option<Timestamp> {
        let rest = self.records.all.get(&worker)?.rest?;
        Some(self.clocks.wall() + rest.until.saturating_sub(self.clocks.now()))
    }

    fn begin_rest(&mut self, id: WorkerId) {
        let Some(name) = self.known_worker(id).map(|worker| worker.name.clone()) else { return };
        // If it is spared, the fleet is not counted again at each further strike.
        self.records.all.entry(id).and_modify(|record| record.strikes = 0);
        if !self.has_stand_in(id) {
            return;
        }
        let tenant = self.tenant_of(id);
        let connected = self.fleet.iter().map(|(_, worker)| worker).filter(|it| it.grantee.is_some());
        let all = connected.chain(self.present_pollers().map(|(_, worker, _)| worker));
        let peers = all.filter(|it| [None, tenant].contains(&it.offer().tenant.as_deref())).count();
        let resting = self.records.all.iter().filter(|(other, record)| {
            record.rest.is_some() && [None, tenant].contains(&self.tenant_of(**other))
        });
        // Whatever has gone wrong, half of the fleet goes on.
        if 2 * (resting.count() + 1) > peers {
            return;
        }
        let record = self.records.all.get_mut(&id).expect("it has strikes");
        let length = self.settings.retry_patience * (FIRST_REST << record.rests.min(8)).min(LONGEST_REST);
        record.rests += 1;
        self.draft.log(Incident::WorkerRests { id, name, length });
        self.set_rest(id, Some(self.clocks.now() + length));
    }

    /// A rest ends early once the others have gone.
    pub(super) fn rest_timer(&mut self, id: WorkerId) {
        let until = self.records.all[&id].rest.map(|rest| rest.until);
        let is_needed = self.known_worker(id).is_some() && !self.has_stand_in(id);
        self.set_rest(id, until.filter(|until| *until > self.clocks.now() && !is_needed));
    }

    /// An operator says that the worker is sound.
    pub(super) fn pardon(&mut self, id: WorkerId) {
        if self.records.all.contains_key(&id) {
            self.set_rest(id, None);
            self.records.all.remove(&id);
        }
    }

    fn set_rest(&mut self, id: WorkerId, until: Option<Duration>) {
        let (now, record) =
            (self.clocks.now(), self.records.all.get_mut(&id).expect("only a known worker rests"));
        let rest = until.map(|until| Rest { until, timer: until.min(now + self.settings.retry_patience) });
        let before = std::mem::replace(&mut record.rest, rest);
        record.troubled_at = now;
        self.clocks.move_timer(Timer::Rest(id), before.map(|it| it.timer), rest.map(|it| it.timer));
        if before.is_some() != rest.is_some() {
            self.records.begin_spell(id);
            self.review_bars(|worker| worker.id() == Some(id));
        }
    }

    fn known_worker(&self, id: WorkerId) -> Option<&Worker> {
        let polling = || self.present_pollers().find(|(other, ..)| *other == id).map(|(_, worker, _)| worker);
        self.fleet.find(id).map(|key| &self.fleet[key]).or_else(polling)
    }

    /// The tenant that a worker is confined to.
    fn tenant_of(&self, id: WorkerId) -> Option<&str> {
        self.known_worker(id)?.offer().tenant.as_deref()
    }

    /// Whether each of its queues has another worker that takes work from it, for the same tenants.
    fn has_stand_in(&self, id: WorkerId) -> bool {
        let Some(offer) = self.known_worker(id).map(Worker::offer) else { return false };
        offer.queues.iter().all(|queue| {
            let mut crews =
                self.fleet.crew(queue, offer.tenant.as_deref()).chain(self.fleet.crew(queue, None));
            let stands_in = |(other, worker, _): (WorkerId, &Worker, bool)| {
                other != id
                    && [&None, &offer.tenant].contains(&&worker.offer().tenant)
                    && worker.preference(queue).is_some()
                    && self.rests_until(other).is_none()
            };
            crews.any(|key| self.fleet[key].id() != Some(id)) || self.present_pollers().any(stands_in)
        })
    }

    pub(super) fn forget_old_records(&mut self) {
        let (now, memory) = (self.clocks.now(), self.settings.retry_patience * MEMORY);
        self.records.all.retain(|_, record| record.rest.is_some() || now < record.troubled_at + memory);
    }
}
