//! Adding, changing, pausing and removing schedules.
//!
//! Each change first deals with the instants up to now as the schedule was, so that it bears on the
//! future alone.

use std::sync::Arc;

use leasehold_model::limits::SCHEDULES;
use leasehold_model::schedule::Timing;
use leasehold_model::{Refusal, SchedulesChanged, code};
use leasehold_record::EntryKind;
use leasehold_record::schedule::Definition;

use super::state::State;
use super::{Schedule, slot};
use crate::engine::Engine;
use crate::{Reply, ScheduleKey};

impl Engine {
    pub(in crate::engine) fn set_schedule(
        &mut self,
        key: ScheduleKey,
        definition: Arc<Definition>,
    ) -> Result<Reply, Refusal> {
        self.change_schedules(vec![(key.clone(), Some(definition))])?;
        self.show_schedule(&key)
    }

    pub(in crate::engine) fn change_schedules(
        &mut self,
        changes: Vec<(ScheduleKey, Option<Arc<Definition>>)>,
    ) -> Result<SchedulesChanged, Refusal> {
        self.check_changes(&changes)?;
        let mut changed = SchedulesChanged::default();
        for (key, definition) in changes {
            let names = match (self.schedules.all.get(&key), definition) {
                (None, None) => continue,
                (None, Some(definition)) => {
                    self.add_schedule(&key, definition);
                    &mut changed.added
                }
                (Some(known), Some(definition)) if is_repeat(known, &definition) => &mut changed.unchanged,
                (Some(_), Some(definition)) => {
                    self.update_schedule(&key, definition);
                    &mut changed.updated
                }
                (Some(_), None) => {
                    self.remove_schedule(&key)?;
                    &mut changed.removed
                }
            };
            names.push(key.name.to_string());
        }
        Ok(changed)
    }

    fn check_changes(&self, changes: &[(ScheduleKey, Option<Arc<Definition>>)]) -> Result<(), Refusal> {
        let mut count = self.schedules.all.len();
        for (key, definition) in changes {
            let known = self.schedules.all.get(key);
            count = count + usize::from(definition.is_some()) - usize::from(known.is_some());
            // A deploy script may go on adding a schedule whose one instant has passed.
            let is_new =
                |new: &&Arc<Definition>| known.is_none_or(|known| !known.definition.is_timed_like(new));
            let Some(Ok(timing)) = definition.as_ref().filter(is_new).map(|new| new.timing(self.wall)) else {
                continue;
            };
            let from = known.map_or(self.wall, |known| known.state.position.max(self.wall));
            if timing.next(from).is_none() {
                let cause = match timing {
                    Timing::At(at) => format!("{at} has passed; choose a time after {from}"),
                    _ => "the clocks skip every time that it matches; choose another hour".into(),
                };
                let message = format!("schedule {:?} can never fire: {cause}", key.name);
                return Err(Refusal::new(code::INVALID, message));
            }
        }
        if count > SCHEDULES {
            let message =
                format!("this would make {count} schedules, and the limit is {SCHEDULES}: remove some");
            return Err(Refusal::new(code::TOO_LARGE, message));
        }
        Ok(())
    }

    fn add_schedule(&mut self, key: &ScheduleKey, definition: Arc<Definition>) {
        let schedule = Schedule { definition, state: State::new(self.wall), alarm: None };
        self.schedules.all.insert(key.clone(), slot(|| schedule));
        self.save_whole(key);
        self.wake_schedule(key);
    }

    fn update_schedule(&mut self, key: &ScheduleKey, definition: Arc<Definition>) {
        self.review_schedule(key);
        let schedule = self.schedules.all.get_mut(key).expect("only a schedule that exists is updated");
        if !schedule.definition.is_timed_like(&definition) {
            schedule.state.origin = self.wall;
        }
        schedule.definition = definition;
        schedule.state.position = schedule.state.position.max(self.wall);
        schedule.state.skip_waiting("the schedule was changed");
        self.save_whole(key);
        self.wake_schedule(key);
    }

    /// Its runs go on.
    pub(in crate::engine) fn remove_schedule(&mut self, key: &ScheduleKey) -> Result<(), Refusal> {
        self.schedules.find(key)?;
        self.set_schedule_alarm(key, None);
        self.schedules.all.remove(key);
        self.save_whole(key);
        Ok(())
    }

    pub(in crate::engine) fn pause_schedule(
        &mut self,
        key: &ScheduleKey,
        paused: bool,
    ) -> Result<Reply, Refusal> {
        if self.schedules.find(key)?.state.paused != paused {
            self.review_schedule(key);
            let state = self.schedules.edit(key);
            (state.paused, state.position) = (paused, state.position.max(self.wall));
            if paused {
                state.skip_waiting("the schedule was paused");
            }
            self.wake_schedule(key);
        }
        self.show_schedule(key)
    }

    fn save_whole(&mut self, key: &ScheduleKey) {
        let entries = [EntryKind::Schedule, EntryKind::ScheduleState].map(|kind| (key.clone(), kind));
        self.schedules.unsaved.extend(entries);
    }
}

/// One that had a problem here is taken anew, since the problem has evidently been put right.
fn is_repeat(known: &Schedule, definition: &Definition) -> bool {
    *known.definition == *definition && known.timing().is_some()
}
