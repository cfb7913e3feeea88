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
use std::sync::{Arc, LazyLock};

use leasehold_model::schedule::Timing;
use leasehold_model::{Refusal, Timestamp, code};
use leasehold_record::schedule::Definition;
use leasehold_record::{Entry, EntryKind, EntryWrite};

pub(super) use self::runs::Run;
pub(super) use self::state::RunId;
use self::state::State;
use super::Engine;
use super::timers::Alarm;
use crate::ScheduleKey;

/// Earlier than any reading of the clock.
const AT_ONCE: Timestamp = Timestamp::EPOCH;

/// A schedule that is read from its entries when it is first used.
type Slot = Box<LazyLock<Schedule, Box<dyn FnOnce() -> Schedule + Send>>>;

fn slot(read: impl FnOnce() -> Schedule + Send + 'static) -> Slot {
    Box::new(LazyLock::new(Box::new(read)))
}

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
    all: BTreeMap<ScheduleKey, Slot>,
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
        self.all.get(key).map(|slot| &***slot).ok_or_else(|| {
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
    /// Takes in the entries of schedules, and sets each one's alarm for at once. They are read as the alarms
    /// ring, a part at a time: a server that read them all here could miss enough beats to be replaced.
    pub(super) fn load_schedules(&mut self, entries: Vec<Entry>) {
        if !self.settings.loads_schedules {
            return;
        }
        let (states, definitions): (Vec<_>, Vec<_>) =
            entries.into_iter().partition(|entry| entry.kind == EntryKind::ScheduleState);
        let mut states: foldhash::HashMap<_, _> =
            states.into_iter().map(|entry| (entry.name, entry.body)).collect();
        let now = self.wall;
        let unread = |Entry { name, body, .. }| {
            let key = name.split_once('\t').map(|(tenant, name)| ScheduleKey::new(tenant, name))?;
            let state = states.remove(&name);
            let read = move || Schedule {
                definition: Arc::new(Definition::decode(&body)),
                // Starting from now is the one choice that can fire nothing twice.
                state: state.and_then(|body| State::decode(&body)).unwrap_or_else(|| State::new(now)),
                alarm: Some(AT_ONCE),
            };
            Some((key, slot(read)))
        };
        self.schedules.all = definitions.into_iter().filter_map(unread).collect();
        let alarms = self.schedules.all.keys().map(|key| (AT_ONCE, Alarm::Schedule(key.clone())));
        self.alarms.append(&mut alarms.collect());
    }

    /// Sets a schedule's alarm for its next instant, or for at once if an instant waits for its turn.
    fn wake_schedule(&mut self, key: &ScheduleKey) {
        let schedule = self.schedules.get(key);
        let at = if schedule.state.waiting.is_empty() { schedule.next() } else { Some(AT_ONCE) };
        self.set_schedule_alarm(key, at);
    }

    fn set_schedule_alarm(&mut self, key: &ScheduleKey, at: Option<Timestamp>) {
        let schedule = self.schedules.all.get_mut(key).expect("only a schedule that exists has an alarm");
        std::mem::replace(&mut schedule.alarm, at)
            .map(|before| self.alarms.remove(&(before, Alarm::Schedule(key.clone()))));
        self.alarms.extend(at.map(|at| (at, Alarm::Schedule(key.clone()))));
    }
}
