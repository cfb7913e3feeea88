//! Bringing stored work into memory: the claimed tasks before serving, and the rest in the background.
//!
//! A claimed task comes without its job, which may have 100,000 others. Until the job follows, the task's
//! attempts are renewed, stopped and ended as usual, but no new one starts. The task then stays in memory
//! whatever becomes of it, and when the job comes it counts for more than the job's own copy of it.

use std::collections::BTreeMap;

use foldhash::HashSet;
use leasehold_model::Timestamp;
use leasehold_record::{EntryKind, Progress, Recovery, ReloadPage, TaskHead, Unit};
use rand::RngExt;
use rand::rngs::ChaCha12Rng;

use super::clocks::Clocks;
use super::ids::Ids;
use super::repeats::Requests;
use super::schedules::Run;
use super::task::Scheduling;
use super::{Chore, Engine, UnitKey};
use crate::placement::Limits;
use crate::{Incident, RareEvents, Settings, StoreCall};

/// The one reload of an epoch. It ends with the engine, so a newer one cancels it.
pub(super) struct Reload {
    /// The last job that it covers, until all jobs are read.
    last_job: Option<u64>,
    /// The last task that it covers. Later ones were made in memory.
    last_task: u64,
    /// What has finished since the page that is under way was asked for.
    pub evicted: HashSet<UnitKey>,
    /// The tasks that were loaded ahead of their jobs.
    ahead: Vec<u64>,
}

impl UnitKey {
    pub(super) fn of(unit: &Unit) -> Self {
        match unit {
            Unit::Task(head, ..) => Self::Task(head.id.seq()),
            Unit::Job(record, ..) => Self::Job(record.id.seq()),
        }
    }

    /// Its own key, and that of its job if it is a task in one. It leaves memory with either.
    pub(super) fn covering(unit: &Unit) -> impl Iterator<Item = Self> {
        let member = if let Unit::Task(head, ..) = unit { head.member } else { None };
        member.map(|member| Self::Job(member.job.seq())).into_iter().chain([Self::of(unit)])
    }
}

impl Engine {
    pub(crate) fn new(
        settings: Settings,
        mut rng: ChaCha12Rng,
        rare_events: RareEvents,
        wall: Timestamp,
        recovery: Recovery,
    ) -> Self {
        let Recovery { last_task, last_job, last_event, claimed, entries, overtakers } = recovery;
        let mut engine = Self {
            ids: Ids::new(rng.random(), last_task, last_job),
            settings,
            rng,
            clocks: Clocks::new(wall),
            rare_events,
            meters: Default::default(),
            tasks: Default::default(),
            tails: Default::default(),
            jobs: Default::default(),
            schedules: Default::default(),
            ledger: Default::default(),
            fan_outs: Default::default(),
            unjudged: BTreeMap::new(),
            tickets: BTreeMap::new(),
            families: Default::default(),
            waits: Default::default(),
            contexts: Default::default(),
            fleet: Default::default(),
            pollers: Default::default(),
            roster: Default::default(),
            records: Default::default(),
            retries: Default::default(),
            leases: Default::default(),
            ahead: Default::default(),
            lines: Default::default(),
            limits: Default::default(),
            serials: Default::default(),
            job_series: Default::default(),
            reload: Some(Reload {
                last_job: Some(last_job),
                last_task,
                evicted: HashSet::default(),
                ahead: Vec::new(),
            }),
            lookups: Default::default(),
            requests: Requests::new(overtakers),
            tokens: Default::default(),
            hooks: Default::default(),
            sealed_events: last_event,
            expiries: Default::default(),
            chores: Default::default(),
            draft: Default::default(),
        };
        let (mut schedules, mut starts) = (Vec::new(), Vec::new());
        for entry in entries {
            match entry.kind {
                EntryKind::Pause => engine.lines.load_pause(entry.name.into()),
                EntryKind::Token => engine.tokens.load(entry.name),
                EntryKind::Hook => {
                    if !engine.hooks.load(&entry.name, &entry.body) {
                        let (what, consequence) =
                            (format!("hook {:?}", entry.name), "it gets no events: add it again".into());
                        engine.draft.log(Incident::Unreadable { what, consequence });
                    }
                }
                EntryKind::Limit => {
                    if !engine.limits.load(&entry.name, &entry.body, wall) {
                        let (what, consequence) =
                            (format!("limit {:?}", entry.name), Limits::UNREADABLE.into());
                        engine.draft.log(Incident::Unreadable { what, consequence });
                    }
                }
                EntryKind::Drain | EntryKind::Departure => engine.roster.load(entry),
                EntryKind::LimitStarts => starts.push(entry),
                EntryKind::Schedule | EntryKind::ScheduleState => schedules.push(entry),
            }
        }
        starts.iter().for_each(|entry| engine.limits.load_starts(&entry.name, &entry.body, wall));
        engine.load_schedules(schedules);
        for unit in claimed {
            engine.load(unit);
        }
        engine.ask_for_page(0);
        engine.schedule_sweep();
        engine
    }

    pub(crate) fn is_reloading(&self) -> bool {
        self.reload.is_some()
    }

    fn ask_for_page(&mut self, after: u64) {
        let Some(reload) = &self.reload else { return };
        self.draft.read(match reload.last_job {
            Some(last) => StoreCall::ReloadJobs { after, last },
            None => StoreCall::ReloadTasks { after, last: reload.last_task },
        });
    }

    pub(crate) fn reloaded(&mut self, page: ReloadPage) {
        let reload = self.reload.as_mut().expect("a page comes only when it was asked for");
        let evicted = std::mem::take(&mut reload.evicted);
        let has_last_jobs = page.next.is_none() && reload.last_job.take().is_some();
        let next = page.next.or(has_last_jobs.then_some(0));
        for unit in page.units {
            let key = UnitKey::of(&unit);
            if !evicted.contains(&key)
                && self.load(unit)
                && let UnitKey::Task(seq) = key
            {
                self.cool(seq);
            }
        }
        if has_last_jobs {
            self.complete_job_series();
        }
        match next {
            Some(after) => self.ask_for_page(after),
            None => {
                let Reload { mut ahead, .. } = self.reload.take().expect("it was there just now");
                self.complete_families();
                ahead.retain(|seq| self.tasks.get(seq).is_some_and(|task| self.lacks_job(task)));
                self.chores.extend(ahead.into_iter().map(Chore::Settle));
                self.chores.extend(self.serials.complete().into_iter().map(Chore::Settle));
                // A suspended task has kept its turn so far, even if a task that it needs is being retried.
                let turns = self.serials.firsts().filter(|&seq| !self.needs_are_met(self.task(seq)));
                let mut turns: Vec<u64> = turns.collect();
                turns.sort_unstable();
                self.chores.extend(turns.into_iter().map(Chore::Settle));
            }
        }
    }

    pub(super) fn has(&self, unit: UnitKey) -> bool {
        match unit {
            UnitKey::Task(seq) => self.tasks.contains_key(&seq) || self.tails.has(seq),
            UnitKey::Job(seq) => self.jobs.contains_key(&seq),
        }
    }

    /// Takes a unit into memory, unless it is there: memory is never behind the store. Says whether it was taken.
    pub(super) fn load(&mut self, unit: Unit) -> bool {
        if self.has(UnitKey::of(&unit)) {
            return false;
        }
        if let Some(run) = Run::of(&unit) {
            self.run_loaded(&run);
        }
        match unit {
            Unit::Task(head, spec, progress) => {
                if let (Some(reload), Some(_)) = (&mut self.reload, head.member) {
                    reload.ahead.push(head.id.seq());
                }
                let scheduling = Scheduling::acquire(&spec, &mut self.ledger);
                self.load_task(&head, scheduling, progress);
            }
            Unit::Job(record, progress, tasks) => self.load_job(record, progress, tasks),
        }
        self.follow_up();
        true
    }

    pub(super) fn load_task(&mut self, head: &TaskHead, scheduling: Scheduling, progress: Progress) {
        let seq = head.id.seq();
        let open: Vec<u32> = progress.open_attempts().map(|attempt| attempt.number).collect();
        self.insert_task(head, scheduling, progress);
        for attempt in open {
            self.restore_lease(seq, attempt);
        }
        self.settle(seq);
    }
}
