//! Chains: steps through which each item goes by itself, with a bound on how many are under way and on how many fail.
//!
//! Every step of a chain has a task for each item, at the item's index. Such a task waits for its step to open, for
//! the same item's task in the step that it follows, and under `parallel` for the item to have a **place**. That is
//! a mark on the item's first task, and the only thing about a chain that is stored:
//!
//! 1. With `parallel: 2`, items 0 and 1 get places when the first step opens.
//! 2. Item 0 fails. Its later tasks are skipped, and in the same commit its mark passes to item 2.
//! 3. A user retries item 0. It has no mark, so it waits until item 1 or 2 has reached its end.

use std::collections::{BTreeSet, VecDeque};

use leasehold_model::{Failure, TaskState, WaitReason, When, Why, code};
use leasehold_record::Member;
use leasehold_record::outline::Trigger;

use super::{Job, Phase};
use crate::engine::task::Task;
use crate::engine::why::some_of;
use crate::engine::{Chore, Engine};

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Chain {
    /// The positions of its steps, in order.
    pub steps: Vec<u32>,
    /// The items that have a place.
    pub placed: BTreeSet<u32>,
    /// Every item before this one has a place or has ended.
    pub next: u32,
    /// How many items have a task that failed.
    pub failed: u32,
}

impl Job {
    /// The chain that a step is in, unless it is a step by itself with nothing to count.
    pub(super) fn chain(&self, position: u32) -> Option<&Chain> {
        self.steps[self.steps[position as usize].head as usize].chain.as_deref()
    }

    fn chain_mut(&mut self, position: u32) -> &mut Chain {
        let head = self.steps[position as usize].head;
        self.steps[head as usize].chain.as_deref_mut().expect("only a step of a chain changes it")
    }

    /// How many items of a step's chain may fail.
    pub(super) fn allowance(&self, position: u32) -> u64 {
        let (step, run) = self.step(self.steps[position as usize].head);
        step.rules.may_fail.map_or(0, |may_fail| may_fail.of(run.tasks.end - run.tasks.start))
    }

    /// Whether more items of a step's chain have failed than may. Branches of one chain may each be within that.
    pub(super) fn is_past_allowance(&self, position: u32) -> bool {
        self.chain(position).is_some_and(|chain| u64::from(chain.failed) > self.allowance(position))
    }

    /// The tasks of some of the items that have a place, in the chains that are under way.
    pub(in crate::engine) fn tasks_with_places(&self) -> impl Iterator<Item = u64> {
        const ITEMS: usize = 100;
        self.under_way.iter().flat_map(|&position| {
            let tasks = self.steps[position as usize].tasks.clone();
            let placed = self.chain(position).into_iter().flat_map(|chain| chain.placed.iter().take(ITEMS));
            placed.filter_map(move |&index| tasks.clone().nth(index as usize))
        })
    }
}

impl Engine {
    /// Whether a task stands for a fan-out whose list was unusable. That list can never change.
    pub(super) fn carries_only_an_error(&self, task: &Task) -> bool {
        let fans_out = |member: Member| self.job(member.job.seq()).step(member.step).0.each.is_some();
        task.member().is_some_and(|member| member.index.is_none() && fans_out(member))
    }

    /// A step's task for an item. A step that does not fan out has the one item 0.
    pub(super) fn task_of_item(&self, job: &Job, position: u32, index: u32) -> Option<&Task> {
        let seq = job.step(position).1.tasks.clone().nth(index as usize)?;
        Some(self.task(seq)).filter(|task| !self.carries_only_an_error(task))
    }

    /// How many items a step has tasks for.
    pub(super) fn item_count(&self, job: &Job, position: u32) -> u32 {
        let tasks = &job.step(position).1.tasks;
        self.task_of_item(job, position, 0).map_or(0, |_| (tasks.end - tasks.start) as u32)
    }

    /// The earlier task of its item that keeps this one from starting. It is `None` within if there is no such task.
    fn awaited_predecessor(&self, job: &Job, member: Member) -> Option<Option<&Task>> {
        let (step, index) = (job.step(member.step).0, member.index?);
        let follows = step.rules.follows?;
        let Some(earlier) = self.task_of_item(job, follows, index) else { return Some(None) };
        if step.trigger != Trigger::Needs(When::Always) {
            return (!earlier.has_passed()).then_some(Some(earlier));
        }
        // The stage before it may have been skipped while one before that still runs.
        std::iter::successors(Some(follows), |&position| job.step(position).0.rules.follows)
            .filter_map(|position| self.task_of_item(job, position, index))
            .find(|task| !task.state().is_final() || task.has_open_attempt())
            .map(Some)
    }

    fn lacks_place(job: &Job, member: Member) -> bool {
        let has_place = |index| job.chain(member.step).is_some_and(|chain| chain.placed.contains(&index));
        job.step(member.step).0.rules.parallel.is_some() && !member.index.is_none_or(has_place)
    }

    /// Whether a task of an open step may start, as far as its item goes.
    pub(super) fn item_may_go(&self, job: &Job, member: Member) -> bool {
        !Self::lacks_place(job, member) && self.awaited_predecessor(job, member).is_none()
    }

    pub(super) fn explain_item(&self, job: &Job, member: Member) -> Option<Why> {
        if let Some(Some(earlier)) = self.awaited_predecessor(job, member) {
            let message = format!("it waits for {}, which is {}", self.label(earlier), earlier.state());
            return Some(Why::new(WaitReason::Needs, message));
        }
        let (most, chain) = (job.step(member.step).0.rules.parallel?, job.chain(member.step)?);
        let items = some_of(chain.placed.iter().map(u32::to_string), chain.placed.len());
        let name = &job.step(chain.steps[0]).0.name;
        let message = format!(
            "{name} has `parallel: {most}`, and these items have not reached the end of their chain: {items}"
        );
        Some(Why::new(WaitReason::Parallel, message))
    }

    /// Skips a waiting task whose item can come no further.
    pub(super) fn skip_if_item_is_lost(&mut self, seq: u64) {
        let task = self.task(seq);
        let Some(member) = task.member().filter(|_| task.state() == TaskState::Waiting) else { return };
        let job = self.job(member.job.seq());
        let always = job.step(member.step).0.trigger == Trigger::Needs(When::Always);
        let error = match self.awaited_predecessor(job, member) {
            Some(None) => Failure::new(code::NEED_FAILED, "its item is missing earlier in its chain"),
            Some(Some(earlier)) if earlier.state().is_final() && !always => Failure::new(
                if earlier.has_fallen() { code::ITEM_FAILED } else { code::NEED_FAILED },
                format!("it follows {}, which did not succeed", self.label(earlier)),
            ),
            _ => return,
        };
        self.finish(seq, TaskState::Skipped, Some(error));
    }

    /// Whether nothing more of an item runs or is to run. A step may have yet to get its tasks.
    pub(super) fn has_item_ended(&self, job: &Job, chain: &Chain, index: u32) -> bool {
        chain.steps.iter().all(|&position| match self.task_of_item(job, position, index) {
            Some(task) => task.state().is_final() && !task.has_open_attempt(),
            None => {
                let run = job.step(position).1;
                !run.tasks.is_empty() || matches!(run.phase, Phase::Done(_))
            }
        })
    }

    fn failures_of_item(&self, job: &Job, steps: &[u32], index: u32) -> usize {
        let tasks = steps.iter().filter_map(|&position| self.task_of_item(job, position, index));
        tasks.filter(|task| task.state() == TaskState::Failed).count()
    }

    /// A chain as its tasks have it, if there is anything to count. `steps` are its positions.
    pub(super) fn read_chain(&self, job: &Job, steps: Vec<u32>) -> Option<Chain> {
        let (head, rules) = (*steps.first()?, job.step(steps[0]).0.rules);
        if steps.len() == 1 && rules.parallel.is_none() && rules.may_fail.is_none() {
            return None;
        }
        let items = 0..self.item_count(job, head);
        let is_marked = |&index: &u32| {
            self.task_of_item(job, head, index).is_some_and(|it| it.progress().course.has_place)
        };
        Some(Chain {
            placed: items.clone().filter(|_| rules.parallel.is_some()).filter(is_marked).collect(),
            next: 0,
            failed: items.filter(|&index| self.failures_of_item(job, &steps, index) > 0).count() as u32,
            steps,
        })
    }

    pub(super) fn work_out_chains(&mut self, seq: u64) {
        let job = self.job(seq);
        let mut steps = vec![Vec::new(); job.steps.len()];
        for (position, run) in (0..).zip(&job.steps) {
            steps[run.head as usize].push(position);
        }
        let chains: Vec<_> =
            steps.into_iter().map(|steps| self.read_chain(job, steps).map(Box::new)).collect();
        self.job_mut(seq).steps.iter_mut().zip(chains).for_each(|(run, chain)| run.chain = chain);
    }

    /// Counts a task that has just become final, and has its item looked at.
    pub(super) fn count_in_chain(&mut self, member: Member, task: u64) {
        let job = self.job(member.job.seq());
        let Some(chain) = job.chain(member.step) else { return };
        let is_first_failure = self.task(task).state() == TaskState::Failed
            && !self.carries_only_an_error(self.task(task))
            && self.failures_of_item(job, &chain.steps, member.index.unwrap_or(0)) == 1;
        self.job_mut(member.job.seq()).chain_mut(member.step).failed += u32::from(is_first_failure);
        self.chores.push_back(Chore::ReviewItem(task));
    }

    /// Moves an item on past a task that has ended or stopped.
    pub(in crate::engine) fn review_item(&mut self, task: u64) {
        let Some(Member { job, step, index }) = self.task(task).member() else { return };
        let (seq, job) = (job.seq(), &self.jobs[&job.seq()]);
        let may_close = job.progress.cause.is_some() && job.step(step).1.unfinished == 0;
        self.chores.extend(may_close.then_some(Chore::CloseStep(seq, step)));
        let Some(index) = index.filter(|_| job.chain(step).is_some()) else { return };
        for follower in self.next_tasks_of_item(job, step, index) {
            self.skip_if_item_is_lost(follower);
            self.settle(follower);
        }
        self.free_place_if_ended(seq, step, index);
        self.fill_places(seq, step);
    }

    pub(in crate::engine) fn review_chain(&mut self, seq: u64, head: u32) {
        let placed = self.job(seq).chain(head).map(|chain| chain.placed.clone());
        for index in placed.into_iter().flatten() {
            self.free_place_if_ended(seq, head, index);
        }
        self.fill_places(seq, head);
    }

    fn tasks_of_item(&self, job: &Job, steps: &[u32], index: u32) -> Vec<u64> {
        steps.iter().filter_map(|&position| Some(self.task_of_item(job, position, index)?.id.seq())).collect()
    }

    /// The first unfinished task of an item in each branch that follows a step.
    fn next_tasks_of_item(&self, job: &Job, position: u32, index: u32) -> Vec<u64> {
        let (mut next, mut unseen) = (Vec::new(), VecDeque::from([position]));
        while let Some(earlier) = unseen.pop_front() {
            for &follower in job.step(earlier).1.followers.iter() {
                match self.task_of_item(job, follower, index) {
                    Some(task) if !task.state().is_final() => next.push(task.id.seq()),
                    Some(_) if job.step(follower).1.leads_to_always => unseen.push_back(follower),
                    _ => {}
                }
            }
        }
        next
    }

    fn free_place_if_ended(&mut self, seq: u64, position: u32, index: u32) {
        let job = self.job(seq);
        if job
            .chain(position)
            .is_some_and(|chain| chain.placed.contains(&index) && self.has_item_ended(job, chain, index))
        {
            self.set_place(seq, position, index, false);
        }
    }

    /// Gives the free places to the first items that wait for one.
    fn fill_places(&mut self, seq: u64, position: u32) {
        loop {
            let job = self.job(seq);
            let (Some(most), Some(chain)) = (job.step(position).0.rules.parallel, job.chain(position)) else {
                return;
            };
            let (head, index) = (chain.steps[0], chain.next);
            if !job.step(head).1.phase.has_opened()
                || chain.placed.len() >= most as usize
                || index >= self.item_count(job, head)
            {
                return;
            }
            let waits = !chain.placed.contains(&index) && !self.has_item_ended(job, chain, index);
            let tasks = if waits { self.tasks_of_item(job, &chain.steps, index) } else { Vec::new() };
            self.job_mut(seq).chain_mut(position).next += 1;
            if waits {
                self.set_place(seq, position, index, true);
            }
            tasks.into_iter().for_each(|task| self.settle(task));
        }
    }

    fn set_place(&mut self, seq: u64, position: u32, index: u32, has_place: bool) {
        let job = self.job_mut(seq);
        let chain = job.chain_mut(position);
        let head = chain.steps[0];
        if has_place {
            chain.placed.insert(index)
        } else {
            chain.placed.remove(&index)
        };
        let first = job.step(head).1.tasks.start + u64::from(index);
        self.edit(first).0.course.has_place = has_place;
    }
}
