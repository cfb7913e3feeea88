//! Fanning a step out over the output of another.
//!
//! Its tasks are admitted like any others. If there is no room for them, the step drops its list, waits, and
//! reads the list again when there is.
//!
//! Jobs that wait like this keep the room that they have, so between them they may have all of it. When
//! nothing is left that could make room, the oldest of them goes past the bound. No other follows until the
//! rest are within it again, so it is passed by one job at most. Jobs in line for a `serial` value are not among
//! the rest: they may wait for the very job that needs the room.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use leasehold_model::limits::{EXPANDED_JOB_BYTES, JOB_TASKS, NEEDS_BYTES};
use leasehold_model::wording::plural;
use leasehold_model::{Failure, Json, TaskState, WaitReason, Why, code};

use super::{Expansion, Job, Phase, outline_usage};
use crate::engine::Engine;
use crate::engine::ledger::Usage;
use crate::engine::task::MEMBER_BYTES;

/// A step by its number of items, its job and its position.
type FanOut = (u32, u64, u32);

/// By tenant, the steps that have found no room for their tasks.
#[derive(Debug, Default, PartialEq, Eq)]
pub(in crate::engine) struct FanOuts(BTreeMap<Arc<str>, BTreeSet<FanOut>>);

impl FanOuts {
    pub(super) fn insert(&mut self, tenant: &Arc<str>, step: FanOut) {
        self.0.entry(tenant.clone()).or_default().insert(step);
    }

    pub(super) fn remove(&mut self, tenant: &str, step: FanOut) {
        let steps = self.0.get_mut(tenant).expect("a step is removed as it was inserted");
        steps.remove(&step);
        if steps.is_empty() {
            self.0.remove(tenant);
        }
    }
}

impl Job {
    fn usage_of_items(&self, position: u32, items: u32) -> Usage {
        self.scheduling(position).usage(true).times(items as usize)
    }

    /// What it is charged for until a step has ended, whatever else ends: all but the count of the tasks
    /// that do not wait for that step.
    fn usage_until(&self, position: u32) -> Usage {
        let (mut usage, mut waits) = (outline_usage(&self.record.outline), vec![false; self.steps.len()]);
        for at in 0..self.steps.len() as u32 {
            let (step, run) = self.step(at);
            // Under `parallel`, the other items of its chain wait for places that the first keep until it has run.
            let waits_for_place = step.rules.parallel.is_some() && run.head == self.step(position).1.head;
            waits[at as usize] =
                at == position || waits_for_place || step.comes_after().any(|need| waits[need as usize]);
            usage.bytes += self.usage_of_items(at, (run.tasks.end - run.tasks.start) as u32).bytes;
            usage.tasks += if waits[at as usize] { u64::from(run.unfinished) } else { 0 };
        }
        usage
    }
}

impl Engine {
    /// What the jobs that wait for their turn use: those of all tenants, and those of this one.
    fn usage_in_line(&self, tenant: &str) -> (Usage, Usage) {
        let (mut all, mut own) = (Usage::default(), Usage::default());
        for job in self.jobs.values().filter(|job| job.is_held()) {
            let mut usage = outline_usage(&job.record.outline);
            for (at, run) in (0..).zip(&job.steps) {
                usage.bytes += job.usage_of_items(at, (run.tasks.end - run.tasks.start) as u32).bytes;
                usage.tasks += u64::from(run.unfinished);
            }
            all = all + usage;
            if &**job.tenant() == tenant {
                own = own + usage;
            }
        }
        (all, own)
    }

    /// Whether no other job has gone past the bounds. One that has may do so again for its next fan-out,
    /// since the bytes of its tasks come free only when it ends.
    fn may_overdraw(&self, job: &Job, (all_in_line, own_in_line): (Usage, Usage)) -> bool {
        let members = Usage::bytes(job.task_count * MEMBER_BYTES);
        self.is_within_bounds(job.tenant(), all_in_line + members, own_in_line + members)
    }

    pub(super) fn read_list(&mut self, seq: u64, position: u32, items: Option<u32>) {
        self.set_phase(seq, position, Phase::Expanding(Expansion { is_reading: true, items }));
        self.lookups.ask_for_items(seq, position);
    }

    /// The step whose output this one is reading, to fan out over it.
    fn awaited_source(&self, seq: u64, position: u32) -> Option<u32> {
        let (step, run) = self.jobs.get(&seq)?.step(position);
        step.source().filter(|_| matches!(run.phase, Phase::Expanding(Expansion { is_reading: true, .. })))
    }

    /// The tasks whose outputs a step waits for, and the bytes of those, unless it no longer does.
    pub(in crate::engine) fn items_source(&self, seq: u64, position: u32) -> Option<(Range<u64>, u64)> {
        let source = self.awaited_source(seq, position)?;
        let run = self.job(seq).step(source).1;
        Some((run.tasks.clone(), run.output_weight))
    }

    pub(in crate::engine) fn expand(&mut self, seq: u64, position: u32, outputs: Option<Vec<Option<Json>>>) {
        let Some(source) = self.awaited_source(seq, position) else { return };
        let items = match self.items(seq, position, source, outputs) {
            Ok(items) => items,
            Err(error) => return self.fail_expansion(seq, position, error),
        };
        let (job, count) = (self.job(seq), items.len() as u32);
        let usage = job.usage_of_items(position, count);
        let has_waited =
            matches!(job.step(position).1.phase, Phase::Expanding(Expansion { items: Some(_), .. }));
        let may_go = match self.has_room(job.tenant(), usage) {
            Ok(()) => true,
            Err(excess) => {
                count == 0
                    || (has_waited
                        && self.is_at_a_standstill(&excess)
                        && self.may_overdraw(job, self.usage_in_line(job.tenant())))
            }
        };
        if may_go {
            let may_be_blocked = self.hands_items_on(job, position);
            self.make_tasks(seq, position, Some(items));
            if may_be_blocked {
                self.stop_late_tasks(seq, position);
                self.open_step(seq, position);
            } else {
                self.let_run(seq, position);
            }
        } else if let Err(excess) = self.could_have_room(job.tenant(), job.usage_until(position), usage) {
            let (name, bound) = (&job.step(source).0.name, excess.bound());
            let message = format!(
                "the {count} items of {name} could never be within {bound}, and submit the job again"
            );
            self.fail_expansion(seq, position, Failure::new(code::TOO_LARGE, message));
        } else {
            self.set_phase(
                seq,
                position,
                Phase::Expanding(Expansion { is_reading: false, items: Some(count) }),
            );
        }
    }

    /// The step gets one task, which never runs, to carry the error.
    fn fail_expansion(&mut self, seq: u64, position: u32, error: Failure) {
        self.make_tasks(seq, position, None);
        self.finish(self.ids.last_task(), TaskState::Failed, Some(error));
        self.let_run(seq, position);
    }

    /// Reads the list again for each tenant's smallest fan-out that waits, if there is room for it now.
    pub(in crate::engine) fn resume_fan_outs(&mut self) {
        let is_any_read = self.lookups.expansions().next().is_some();
        let next = |steps: &BTreeSet<FanOut>| {
            let &(items, seq, position) = steps.first()?;
            let job = self.job(seq);
            match self.has_room(job.tenant(), job.usage_of_items(position, items)) {
                Ok(()) if self.awaited_source(seq, position).is_none() => steps.first().copied(),
                Err(excess) if !is_any_read && self.is_at_a_standstill(&excess) => {
                    let in_line = self.usage_in_line(job.tenant());
                    steps
                        .iter()
                        .copied()
                        .filter(|&(_, seq, _)| self.may_overdraw(self.job(seq), in_line))
                        .min_by_key(|&(_, seq, _)| seq)
                }
                _ => None,
            }
        };
        let mut resumed: Vec<FanOut> = self.fan_outs.0.values().filter_map(next).collect();
        resumed.sort_unstable_by_key(|&(_, seq, _)| seq);
        for (items, seq, position) in resumed {
            self.read_list(seq, position, Some(items));
        }
    }

    /// The room that a tenant's largest fan-out waits for.
    pub(in crate::engine) fn awaited_room(&self, tenant: &str) -> Usage {
        let largest = self.fan_outs.0.get(tenant).and_then(BTreeSet::last);
        largest.map_or_else(Usage::default, |&(items, seq, position)| {
            self.job(seq).usage_of_items(position, items)
        })
    }

    /// Why a job's fan-out has no tasks yet, if it waits for room.
    pub(in crate::engine) fn explain_fan_out(&self, job: &Job, viewer: Option<&str>) -> Option<Why> {
        const STEPS_LOOKED_AT: usize = 1000;
        job.under_way.iter().take(STEPS_LOOKED_AT).find_map(|&position| {
            let (step, run) = job.step(position);
            let Phase::Expanding(Expansion { items: Some(items), .. }) = run.phase else { return None };
            let cause = match self.has_room(job.tenant(), job.usage_of_items(position, items)) {
                Err(excess) if viewer.is_none() => excess.describe(),
                Err(excess) => format!("they would pass {}", excess.bound()),
                Ok(()) => "it is about to have it".into(),
            };
            let tasks = plural(items.into(), "task");
            Some(Why::new(
                WaitReason::NoRoom,
                format!("{}: it waits for room for {tasks}; {cause}", step.name),
            ))
        })
    }

    fn items(
        &self,
        seq: u64,
        position: u32,
        source: u32,
        outputs: Option<Vec<Option<Json>>>,
    ) -> Result<Vec<Json>, Failure> {
        let job = self.job(seq);
        let (step, (source, run)) = (job.step(position).0, job.step(source));
        let name = &source.name;
        let too_large = |message: String| Failure::new(code::TOO_LARGE, message);

        let outputs = outputs.ok_or_else(|| {
            // Outputs that schema 1 stored have no weight.
            if (1..=NEEDS_BYTES as u64).contains(&run.output_weight) {
                let message =
                    format!("an output of {name} cannot be read from the store: submit the job again");
                return Failure::new(code::UNREADABLE, message);
            }
            too_large(format!(
                "the outputs of {name} have more than {} MiB: pass paths instead of data",
                NEEDS_BYTES >> 20
            ))
        })?;
        // A task that was left out or allowed to fail has given nothing.
        let has_succeeded = |&(task, _): &(u64, _)| self.task(task).state() == TaskState::Succeeded;
        let given = run.tasks.clone().zip(outputs).filter(has_succeeded);
        let mut outputs = given.map(|(_, output)| output.unwrap_or_default()).peekable();
        let items: Vec<Json> = if source.each.is_some() || outputs.peek().is_none() {
            outputs.collect()
        } else {
            let output = outputs.next().unwrap_or_default();
            output.parse().map_err(|_| {
                let start: String = output.as_str().chars().take(80).collect();
                let message = format!(
                    "`each` needs a list, but the output of {name} is {start}: \
                     have it write a JSON array such as [\"a\", \"b\"], and submit the job again"
                );
                Failure::new(code::BAD_INPUT, message)
            })?
        };

        if step.rules.follows.is_some_and(|earlier| self.item_count(job, earlier) as usize != items.len()) {
            let message = format!(
                "a retry has changed the items of {name} since the chain began: submit the job again"
            );
            return Err(Failure::new(code::CONFLICT, message));
        }
        // A chain that could not reach its end must not begin.
        let steps =
            job.chain(position).filter(|_| step.rules.follows.is_none()).map_or(1, |chain| chain.steps.len());
        let total = job.task_count + items.len() * steps;
        if total > JOB_TASKS {
            let count = items.len();
            return Err(too_large(format!(
                "the {count} items of {name} would give the job {total} tasks; the limit is {JOB_TASKS}"
            )));
        }
        if job.record.outline.spec_weight(step).saturating_mul(items.len()) > EXPANDED_JOB_BYTES {
            let (count, most) = (items.len(), EXPANDED_JOB_BYTES >> 20);
            return Err(too_large(format!(
                "{count} copies of this task would take more than {most} MiB: make its input or env smaller"
            )));
        }
        Ok(items)
    }
}
