//! Schedules: turning instants into runs, each once.
//!
//! A schedule is two entries. Its definition changes only when its user changes it. Its [`State`] is
//! written in the same batch as the run that it starts, and in the same batch as the end of that run.
//! So a new server knows what has fired and what is still going before it has reloaded any task.

mod edit;
mod fire;
mod runs;
mod state;
mod view;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use leasehold_model::record::{Entry, EntryKind, EntryWrite};
use leasehold_model::schedule::{Definition, Timing};
use leasehold_model::{Refusal, Timestamp, code};

pub(super) use self::runs::Run;
pub(super) use self::state::RunId;
use self::state::State;
use super::Engine;
use super::timers::Alarm;
use crate::ScheduleKey;

struct Schedule {
    definition: Arc<Definition>,
    state: State,
    /// When its alarm is set for. An idle schedule costs nothing but that alarm.
    alarm: Option<Timestamp>,
}

impl Schedule {
    fn timing(&self) -> Option<Timing> {
        self.definition.timing(self.state.origin).ok()
    }

    /// The first instant that it has not dealt with, unless it is paused.
    fn next(&self) -> Option<Timestamp> {
        self.timing().filter(|_| !self.state.paused)?.next(self.state.position)
    }
}

#[derive(Default)]
pub(super) struct Schedules {
    all: BTreeMap<ScheduleKey, Box<Schedule>>,
    /// The entries that have changed since the last batch was sealed.
    unsaved: BTreeSet<(ScheduleKey, EntryKind)>,
}

impl ScheduleKey {
    /// No name has a control character, so a tab can part the two.
    fn entry_name(&self) -> String {
        format!("{}\t{}", self.tenant, self.name)
    }
}

impl Schedules {
    pub(super) fn take_writes(&mut self) -> impl Iterator<Item = EntryWrite> {
        std::mem::take(&mut self.unsaved).into_iter().map(|(key, kind)| {
            let body = self.all.get(&key).map(|schedule| match kind {
                EntryKind::Schedule => schedule.definition.encode(),
                _ => schedule.state.encode(),
            });
            EntryWrite { kind, name: key.entry_name(), body }
        })
    }

    fn get(&self, key: &ScheduleKey) -> &Schedule {
        self.all.get(key).expect("only a schedule that exists is worked on")
    }

    /// The schedule that someone outside has named.
    fn find(&self, key: &ScheduleKey) -> Result<&Schedule, Refusal> {
        self.all.get(key).map(Box::as_ref).ok_or_else(|| {
            let ScheduleKey { tenant, name } = key;
            Refusal::new(code::NOT_FOUND, format!("tenant {tenant:?} has no schedule named {name:?}"))
        })
    }

    /// The only way to change a schedule's state, so that no change goes unsaved.
    fn edit(&mut self, key: &ScheduleKey) -> &mut State {
        self.unsaved.insert((key.clone(), EntryKind::ScheduleState));
        &mut self.all.get_mut(key).expect("only a schedule that exists is changed").state
    }
}

impl Engine {
    pub(super) fn load_schedules(&mut self, entries: &[Entry]) {
        let of_kind = |kind| entries.iter().filter(move |entry| entry.kind == kind);
        let states: foldhash::HashMap<&str, &str> =
            of_kind(EntryKind::ScheduleState).map(|entry| (&*entry.name, &*entry.body)).collect();
        for entry in of_kind(EntryKind::Schedule) {
            let Some((tenant, name)) = entry.name.split_once('\t') else { continue };
            let key = ScheduleKey::new(tenant, name);
            // Starting from now is the one choice that can fire nothing twice.
            let state = states.get(&*entry.name).and_then(|body| State::decode(body));
            let state = state.unwrap_or_else(|| State::new(self.wall));
            let definition = Arc::new(Definition::decode(&entry.body));
            self.schedules.all.insert(key.clone(), Box::new(Schedule { definition, state, alarm: None }));
            self.wake_schedule(&key);
        }
    }

    /// Sets a schedule's alarm for its next instant, or for at once if an instant waits for its turn.
    fn wake_schedule(&mut self, key: &ScheduleKey) {
        let schedule = self.schedules.get(key);
        let at = if schedule.state.waiting.is_empty() { schedule.next() } else { Some(Timestamp::default()) };
        self.set_schedule_alarm(key, at);
    }

    fn set_schedule_alarm(&mut self, key: &ScheduleKey, at: Option<Timestamp>) {
        let schedule = self.schedules.all.get_mut(key).expect("only a schedule that exists has an alarm");
        std::mem::replace(&mut schedule.alarm, at)
            .map(|before| self.alarms.remove(&(before, Alarm::Schedule(key.clone()))));
        self.alarms.extend(at.map(|at| (at, Alarm::Schedule(key.clone()))));
    }
}
