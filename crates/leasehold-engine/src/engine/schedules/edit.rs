//! Adding, changing, pausing and removing schedules.
//!
//! Each change first deals with the instants up to now as the schedule was, so that it bears on the
//! future alone.

use std::collections::BTreeMap;
use std::sync::Arc;

use leasehold_model::limits::SCHEDULES;
use leasehold_model::schedule::Timing;
use leasehold_model::{Digest, Refusal, SchedulesChanged, TaskSpec, code};
use leasehold_record::schedule::Definition;
use leasehold_record::{EntryKind, TreeUser};

use super::state::State;
use super::{Schedule, Slot, usage_of};
use crate::engine::Engine;
use crate::engine::ledger::Usage;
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
        self.admit_changes(&changes)?;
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
            let Some(Ok(timing)) =
                definition.as_ref().filter(is_new).map(|new| new.timing(self.clocks.wall()))
            else {
                continue;
            };
            let from = known.map_or(self.clocks.wall(), |known| known.state.position.max(self.clocks.wall()));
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

    /// Checks that there is room for what the changes add to each tenant's schedules.
    fn admit_changes(&self, changes: &[(ScheduleKey, Option<Arc<Definition>>)]) -> Result<(), Refusal> {
        let mut by_tenant = BTreeMap::<_, (u64, u64)>::new();
        for (key, definition) in changes {
            let (before, after) = by_tenant.entry(&key.tenant).or_default();
            let known = self.schedules.all.get(key);
            if !known.zip(definition.as_ref()).is_some_and(|(known, new)| is_repeat(known, new)) {
                *before += known.map_or(0, |known| known.usage.bytes);
                *after += definition.as_ref().map_or(0, |new| usage_of(new.weight()).bytes);
            }
        }
        let mut besides = Usage::default();
        for (tenant, (before, after)) in by_tenant.into_iter().filter(|(_, (before, after))| after > before) {
            let more = Usage::bytes((after - before) as usize);
            self.admits(tenant, more, besides)?;
            besides = besides + more;
        }
        Ok(())
    }

    fn add_schedule(&mut self, key: &ScheduleKey, definition: Arc<Definition>) {
        let (usage, state) = (usage_of(definition.weight()), State::new(self.clocks.wall()));
        self.name_trees(tree_user(key), &key.tenant, trees_of(&definition));
        let schedule = Schedule { definition, state, alarm: None, is_unchecked: false };
        self.ledger.charge(&key.tenant, usage);
        self.schedules.all.insert(key.clone(), Slot::new(usage, || schedule));
        self.save_whole(key);
        self.wake_schedule(key);
    }

    fn update_schedule(&mut self, key: &ScheduleKey, definition: Arc<Definition>) {
        self.review_schedule(key);
        self.draft.set_trees(tree_user(key), key.tenant.clone(), trees_of(&definition).collect());
        let schedule = self.schedules.all.get_mut(key).expect("only a schedule that exists is updated");
        if !schedule.definition.is_timed_like(&definition) {
            schedule.state.origin = self.clocks.wall();
        }
        let before = std::mem::replace(&mut schedule.usage, usage_of(definition.weight()));
        self.ledger.charge(&key.tenant, schedule.usage);
        self.ledger.refund(&key.tenant, before);
        schedule.definition = definition;
        schedule.state.position = schedule.state.position.max(self.clocks.wall());
        schedule.state.skip_waiting("the schedule was changed");
        self.recount_backfill(key);
        self.save_whole(key);
        self.wake_schedule(key);
    }

    /// Its runs go on.
    pub(in crate::engine) fn remove_schedule(&mut self, key: &ScheduleKey) -> Result<(), Refusal> {
        self.schedules.find(key)?;
        self.set_schedule_alarm(key, None);
        self.draft.set_trees(tree_user(key), key.tenant.clone(), Default::default());
        if let Some(removed) = self.schedules.all.remove(key) {
            self.ledger.refund(&key.tenant, removed.usage);
        }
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
            (state.paused, state.position) = (paused, state.position.max(self.clocks.wall()));
            state.was_lost = false;
            if paused {
                state.skip_waiting("the schedule was paused");
            }
            self.wake_schedule(key);
        }
        self.show_schedule(key)
    }

    fn save_whole(&mut self, key: &ScheduleKey) {
        self.draft.add_weight(self.schedules.all.get(key).map_or(0, |slot| slot.definition.weight()));
        let entries = [EntryKind::Schedule, EntryKind::ScheduleState].map(|kind| (key.clone(), kind));
        self.schedules.unsaved.extend(entries);
    }
}

fn tree_user(key: &ScheduleKey) -> TreeUser {
    TreeUser::Schedule(key.tenant.clone(), key.name.clone())
}

fn trees_of(definition: &Definition) -> impl Iterator<Item = Digest> {
    definition.specs_with_files().iter().flat_map(TaskSpec::trees)
}

/// One that had a problem here is taken anew, since the problem has evidently been put right.
fn is_repeat(known: &Schedule, definition: &Definition) -> bool {
    *known.definition == *definition && known.timing().is_some()
}
