//! Bringing stored work into memory: the claimed tasks before serving, and the rest in the background.

use std::time::Duration;

use foldhash::HashSet;
use leasehold_model::Timestamp;
use leasehold_record::{EntryKind, Progress, Recovery, ReloadPage, TaskRecord, Unit};
use rand::RngExt;
use rand::rngs::ChaCha12Rng;

use super::schedules::Run;
use super::task::Task;
use super::{Chore, Effect, Engine, UnitKey};
use crate::{Settings, StoreCall, Tally};

/// The one reload of an epoch. It ends with the engine, so a newer one cancels it.
pub(super) struct Reload {
    /// The last job that it covers, until all jobs are read.
    last_job: Option<u64>,
    /// The last task that it covers. Later ones were made in memory.
    last_task: u64,
    /// What has finished since the page that is under way was asked for.
    pub evicted: HashSet<UnitKey>,
}

impl UnitKey {
    pub(super) fn of(unit: &Unit) -> Self {
        match unit {
            Unit::Task(record, _) => Self::Task(record.id.seq()),
            Unit::Job(record, ..) => Self::Job(record.id.seq()),
        }
    }
}

impl Engine {
    pub(crate) fn new(
        settings: Settings,
        mut rng: ChaCha12Rng,
        tally: Tally,
        wall: Timestamp,
        recovery: Recovery,
    ) -> Self {
        let Recovery { last_task, last_job, claimed, entries, overtakers } = recovery;
        let mut engine = Self {
            salt: rng.random(),
            settings,
            rng,
            tally,
            meters: Default::default(),
            clock: Duration::ZERO,
            last_outage: Duration::ZERO,
            wall,
            timers: Default::default(),
            alarms: Default::default(),
            chores: Default::default(),
            last_task,
            last_job,
            tasks: Default::default(),
            jobs: Default::default(),
            unfinished: 0,
            profiles: Default::default(),
            schedules: Default::default(),
            overtakers: overtakers.into_iter().map(|record| (record.key.clone(), record)).collect(),
            leases: Default::default(),
            fleet: Default::default(),
            sessions: Default::default(),
            polls: Default::default(),
            ripe_polls: Default::default(),
            lines: Default::default(),
            stirred: Default::default(),
            paused: Default::default(),
            limits: Default::default(),
            tokens: Default::default(),
            changed_tokens: Default::default(),
            serials: Default::default(),
            reserving: Default::default(),
            grants: 0,
            lookups: Default::default(),
            reload: Some(Reload { last_job: Some(last_job), last_task, evicted: HashSet::default() }),
            changed_tasks: Vec::new(),
            changed_jobs: Vec::new(),
            unsealed_bytes: 0,
            passing: Vec::new(),
            new_requests: Default::default(),
            changed_pauses: Default::default(),
            effects: Vec::new(),
        };
        let mut schedules = Vec::new();
        for entry in entries {
            match entry.kind {
                EntryKind::Pause => _ = engine.paused.insert(entry.name.into()),
                EntryKind::Token => _ = engine.tokens.insert(entry.name),
                EntryKind::Limit => engine.limits.load(&entry.name, &entry.body, wall),
                EntryKind::Schedule | EntryKind::ScheduleState => schedules.push(entry),
            }
        }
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
        self.effects.push(Effect::Read(match reload.last_job {
            Some(last) => StoreCall::ReloadJobs { after, last },
            None => StoreCall::ReloadTasks { after, last: reload.last_task },
        }));
    }

    pub(crate) fn reloaded(&mut self, page: ReloadPage) {
        let reload = self.reload.as_mut().expect("a page comes only when it was asked for");
        let evicted = std::mem::take(&mut reload.evicted);
        let next = page.next.or_else(|| reload.last_job.take().map(|_| 0));
        for unit in page.units {
            if !evicted.contains(&UnitKey::of(&unit)) {
                self.load(unit);
            }
        }
        match next {
            Some(after) => self.ask_for_page(after),
            None => {
                self.reload = None;
                self.chores.extend(self.serials.complete().into_iter().map(Chore::Settle));
            }
        }
    }

    pub(super) fn has(&self, unit: UnitKey) -> bool {
        match unit {
            UnitKey::Task(seq) => self.tasks.contains_key(&seq),
            UnitKey::Job(seq) => self.jobs.contains_key(&seq),
        }
    }

    /// Takes a unit into memory, unless it is there: memory is never behind the store.
    pub(super) fn load(&mut self, unit: Unit) {
        if self.has(UnitKey::of(&unit)) {
            return;
        }
        if let Some(run) = Run::of(&unit) {
            self.run_loaded(&run);
        }
        match unit {
            Unit::Task(record, progress) => self.load_task(&record, progress),
            Unit::Job(record, progress, tasks) => self.load_job(record, progress, tasks),
        }
        self.follow_up();
    }

    pub(super) fn load_task(&mut self, record: &TaskRecord, progress: Progress) {
        let seq = record.id.seq();
        let open: Vec<u32> = progress.open_attempts().map(|attempt| attempt.number).collect();
        self.insert_task(record, progress);
        for attempt in open {
            self.restore_lease(seq, attempt);
        }
        self.settle(seq);
    }

    pub(super) fn insert_task(&mut self, record: &TaskRecord, progress: Progress) -> &mut Task {
        self.unfinished += u64::from(!progress.state.is_final());
        let task = Task::new(record, self.profiles.of(&record.spec), progress);
        self.tasks.entry(record.id.seq()).insert_entry(Box::new(task)).into_mut()
    }
}
