//! Schedules: turning instants into runs, each once.
//!
//! A schedule is two entries. Its definition changes only when its user changes it. Its [`State`] is
//! written in the same batch as the run that it starts, and in the same batch as the end of that run.
//! So a new server knows what has fired and what is still going before it has reloaded any task.

mod backfill;
mod edit;
mod fire;
mod runs;
mod state;
mod stuck;
mod view;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, LazyLock};

use leasehold_model::schedule::Timing;
use leasehold_model::{Refusal, Timestamp, code};
use leasehold_record::schedule::Definition;
use leasehold_record::{Entry, EntryKind, EntryWrite};

pub(super) use self::runs::Run;
pub(super) use self::state::RunId;
use self::state::State;
use super::Engine;
use super::clocks::Alarm;
use super::ledger::{Ledger, Usage};
use crate::invariant::{Checked, ensure};
use crate::{Incident, ScheduleKey};

/// Earlier than any reading of the clock.
const AT_ONCE: Timestamp = Timestamp::EPOCH;

/// What its user is told of a schedule whose state was unreadable.
const STATE_WAS_LOST: &str = "its stored state could not be read, so it is paused and its history is lost: \
    see that no run of it is going, and then resume it";

/// A schedule that is read from its entries when it is first used.
struct Slot {
    schedule: Box<LazyLock<Schedule, Box<dyn FnOnce() -> Schedule + Send>>>,
    /// What its tenant is charged for it.
    usage: Usage,
}

impl Slot {
    fn new(usage: Usage, read: impl FnOnce() -> Schedule + Send + 'static) -> Self {
        Self { schedule: Box::new(LazyLock::new(Box::new(read))), usage }
    }
}

impl Deref for Slot {
    type Target = Schedule;

    fn deref(&self) -> &Schedule {
        &self.schedule
    }
}

impl DerefMut for Slot {
    fn deref_mut(&mut self) -> &mut Schedule {
        &mut self.schedule
    }
}

/// What a schedule is charged whose stored definition has this many bytes: that text, what it is read as,
/// and the state.
fn usage_of(text_bytes: usize) -> Usage {
    Usage::bytes(1024 + 4 * text_bytes)
}

struct Schedule {
    definition: Arc<Definition>,
    state: State,
    /// When its alarm is set for. An idle schedule costs nothing but that alarm.
    alarm: Option<Timestamp>,
    /// Whether it has come from the store, and has not yet been looked over for what is unreadable.
    is_unchecked: bool,
}

impl Schedule {
    fn timing(&self) -> Option<Timing> {
        self.definition.timing(self.state.origin).ok()
    }

    /// Why it does not fire, unless that is its user's wish.
    fn problem(&self) -> Option<String> {
        let lost = self.state.was_lost.then(|| STATE_WAS_LOST.into());
        self.definition.list_view().problem.or(lost)
    }

    /// When to review it if nothing else happens: at its next instant, or to see whether its run is stuck.
    fn next_review(&self, now: Timestamp) -> Option<Timestamp> {
        self.next().into_iter().chain(self.state.runs.first().map(|_| now + stuck::LOOK_EVERY)).min()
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

    /// Charges a ledger as the engine's has been.
    pub(super) fn charge_to(&self, ledger: &mut Ledger) {
        self.all.iter().for_each(|(key, slot)| ledger.charge(&key.tenant, slot.usage));
    }

    /// Compares the alarms that are set with those that the schedules believe they have.
    pub(super) fn check_alarms(&self, set: &BTreeSet<(Timestamp, &ScheduleKey)>) -> Checked {
        let believed: BTreeSet<_> =
            self.all.iter().filter_map(|(key, slot)| Some((slot.alarm?, key))).collect();
        ensure!(believed == *set, "the schedules' alarms are {set:?}, not {believed:?}");
        for (key, schedule) in &self.all {
            let is_timely = |next| schedule.alarm.is_some_and(|alarm| alarm <= next);
            ensure!(schedule.next().is_none_or(is_timely), "{key:?} would sleep through its next instant");
        }
        Ok(())
    }

    fn get(&self, key: &ScheduleKey) -> &Schedule {
        self.all.get(key).expect("only a schedule that exists is worked on")
    }

    /// The schedule that someone outside has named.
    fn find(&self, key: &ScheduleKey) -> Result<&Schedule, Refusal> {
        self.all.get(key).map(|slot| &**slot).ok_or_else(|| {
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
        let now = self.clocks.wall();
        for Entry { name, body, .. } in definitions {
            let Some(key) = name.split_once('\t').map(|(tenant, name)| ScheduleKey::new(tenant, name)) else {
                let consequence = "its name has no tenant, so it does not fire: add it again".into();
                self.draft.log(Incident::Unreadable { what: format!("schedule {name:?}"), consequence });
                continue;
            };
            let (usage, state) = (usage_of(body.len()), states.remove(&name));
            let read = move || Schedule {
                definition: Arc::new(Definition::decode(&body)),
                state: state.and_then(|body| State::decode(&body)).unwrap_or_else(|| State::lost(now)),
                alarm: Some(AT_ONCE),
                is_unchecked: true,
            };
            self.ledger.charge(&key.tenant, usage);
            self.clocks.move_alarm(Alarm::Schedule(Box::new(key.clone())), None, Some(AT_ONCE));
            self.schedules.all.insert(key, Slot::new(usage, read));
        }
    }

    /// Tells the operator, once in an epoch, if a stored schedule could not be read.
    fn report_unreadable(&mut self, key: &ScheduleKey) {
        let schedule = self.schedules.all.get_mut(key).expect("only a schedule that exists is looked over");
        if std::mem::take(&mut schedule.is_unchecked)
            && let Some(consequence) = schedule.problem()
        {
            let what = format!("schedule {:?} of tenant {:?}", key.name, key.tenant);
            self.draft.log(Incident::Unreadable { what, consequence });
        }
    }

    /// Sets a schedule's alarm for its next instant, or for at once if an instant waits for its turn.
    fn wake_schedule(&mut self, key: &ScheduleKey) {
        let schedule = self.schedules.get(key);
        let has_work = !schedule.state.waiting.is_empty()
            || schedule.state.backfill.as_ref().is_some_and(|it| it.has_room());
        let at = if has_work { Some(AT_ONCE) } else { schedule.next_review(self.clocks.wall()) };
        self.set_schedule_alarm(key, at);
    }

    fn set_schedule_alarm(&mut self, key: &ScheduleKey, at: Option<Timestamp>) {
        let schedule = self.schedules.all.get_mut(key).expect("only a schedule that exists has an alarm");
        self.clocks.move_alarm(
            Alarm::Schedule(Box::new(key.clone())),
            std::mem::replace(&mut schedule.alarm, at),
            at,
        );
    }
}
