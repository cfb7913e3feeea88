//! What a job's stored tasks say of its steps, worked out apart from the engine.

use std::collections::BTreeSet;
use std::fmt;

use leasehold_model::{Json, TaskState, When, code};
use leasehold_record::Cause;
use leasehold_record::outline::{FanOut, Step, Trigger};

use crate::store::{JobRow, Store, TaskRow};

/// A job, read from the store.
#[derive(Clone, Copy)]
pub struct Graph<'a>(pub &'a Store, pub &'a JobRow);

impl<'a> Graph<'a> {
    /// The job of a task, and the position of its step.
    pub fn of(store: &'a Store, row: &TaskRow) -> Option<(Self, u32)> {
        let member = row.record.origin.member?;
        Some((Self(store, store.job(member.job)?), member.step))
    }

    pub fn step(self, position: u32) -> &'a Step {
        &self.1.record.outline.steps[position as usize]
    }

    pub fn with(self, wanted: impl Fn(Trigger) -> bool) -> impl Iterator<Item = u32> {
        (0..self.1.record.outline.steps.len() as u32)
            .filter(move |&position| wanted(self.step(position).trigger))
    }

    pub fn tasks(self, position: u32) -> impl Iterator<Item = &'a TaskRow> {
        self.0
            .members(self.1)
            .filter(move |row| row.record.origin.member.is_some_and(|it| it.step == position))
    }

    /// The list that a step gives, if it is one.
    pub fn list(self, source: u32) -> Option<Vec<Json>> {
        let given = self.tasks(source).filter(|row| row.progress.state == TaskState::Succeeded);
        let outputs = Vec::from_iter(given.map(|row| row.output.clone().unwrap_or_default()));
        match outputs.first() {
            Some(output) if self.step(source).each.is_none() => output.parse().ok(),
            _ => Some(outputs),
        }
    }

    /// The first step of a step's chain.
    pub fn head(self, position: u32) -> u32 {
        self.step(position).rules.follows.map_or(position, |earlier| self.head(earlier))
    }

    /// The tasks of the chain that this step begins, but for one that stands for an unusable list.
    pub fn chain(self, head: u32) -> impl Iterator<Item = &'a TaskRow> {
        let steps = self.with(|_| true).filter(move |&position| self.head(position) == head);
        steps.flat_map(move |position| self.items(position))
    }

    fn items(self, position: u32) -> impl Iterator<Item = &'a TaskRow> {
        self.tasks(position).filter(move |row| row.index().is_some() || self.step(position).each.is_none())
    }

    /// Whether a task's item lets it run, once that is settled.
    pub fn item_lets_go(self, position: u32, row: &TaskRow) -> Option<bool> {
        let step = self.step(position);
        let Some(earlier) = step.rules.follows else { return Some(true) };
        let Some(before) = self.items(earlier).find(|before| before.index() == row.index()) else {
            return Some(false);
        };
        // It may tear down what any earlier stage of its item is using.
        let mut stages = std::iter::successors(Some(earlier), |&position| self.step(position).rules.follows);
        let is_unfinished = |position| {
            self.items(position).any(|other| other.index() == row.index() && !other.progress.state.is_final())
        };
        if step.trigger == Trigger::Needs(When::Always) && stages.any(is_unfinished) {
            return None;
        }
        before
            .progress
            .state
            .is_final()
            .then(|| before.has_passed() || step.trigger == Trigger::Needs(When::Always))
    }

    fn allowance(self, position: u32) -> usize {
        let head = self.head(position);
        self.step(head)
            .rules
            .may_fail
            .map_or(0, |may_fail| may_fail.of(self.tasks(head).count() as u64) as usize)
    }

    /// Whether more items of a step's chain have failed than may.
    pub fn is_past_allowance(self, position: u32) -> bool {
        let failed = self.chain(self.head(position)).filter(|row| row.progress.state == TaskState::Failed);
        BTreeSet::from_iter(failed.map(TaskRow::index)).len() > self.allowance(position)
    }

    /// Whether what needs a step may go on, once it has ended.
    pub fn verdict(self, position: u32) -> Option<bool> {
        if self.tasks(position).next().is_some() {
            let ended = self.tasks(position).all(|row| row.progress.state.is_final());
            let has_fallen = |row: &&TaskRow| {
                row.progress.state == TaskState::Failed || row.has_failed_with(code::ITEM_FAILED)
            };
            let allowed = self.items(position).filter(has_fallen).count();
            let lapsed = self.tasks(position).filter(|row| !row.has_passed()).count();
            return ended.then(|| lapsed == allowed && allowed <= self.allowance(position));
        }
        let step = self.step(position);
        if let Some(earlier) = step.rules.follows.filter(|&earlier| self.items(earlier).next().is_none())
            && self.verdict(earlier) == Some(false)
        {
            return Some(false);
        }
        match (self.is_called_for(position)?, &step.each) {
            (true, Some(FanOut::Items { .. })) => Some(true),
            (true, &Some(FanOut::From(source))) if self.list(source).is_some_and(|it| it.is_empty()) => {
                Some(true)
            }
            (true, _) => {
                (self.is_halted() || self.is_stopped() || self.has_too_many_failures()).then_some(false)
            }
            (false, _) => Some(false),
        }
    }

    pub fn all_succeeded(self, positions: impl Iterator<Item = u32>) -> Option<bool> {
        positions
            .map(|position| self.verdict(position))
            .collect::<Option<Vec<_>>>()
            .map(|all| !all.contains(&false))
    }

    /// Whether a step is to run, once all that it waits for has ended.
    pub fn is_called_for(self, position: u32) -> Option<bool> {
        let step = self.step(position);
        match step.trigger {
            Trigger::Needs(When::Always) => {
                self.all_succeeded(step.waits_for())?;
                step.source().map_or(Some(true), |source| self.verdict(source))
            }
            Trigger::Needs(_) => self.all_succeeded(step.waits_for()),
            Trigger::Commit => self.has_done_its_work(),
            Trigger::Cleanup => Some(!self.has_succeeded()?),
        }
    }

    /// Branches of a chain may each be within its allowance, and past it together. What needs one is skipped only
    /// if that has happened by then.
    pub fn has_too_many_failures(self) -> bool {
        self.with(|_| true)
            .any(|position| self.step(position).rules.may_fail.is_some() && self.is_past_allowance(position))
    }

    fn has_done_its_work(self) -> Option<bool> {
        let steps = || self.with(|it| matches!(it, Trigger::Needs(_)));
        Some(self.all_succeeded(steps())? && !steps().any(|position| self.is_past_allowance(position)))
    }

    /// A cancel that comes once the commit has succeeded is too late.
    pub fn has_succeeded(self) -> Option<bool> {
        let succeeded = self.all_succeeded(self.with(|trigger| trigger != Trigger::Cleanup))?
            && self.has_done_its_work()?;
        let commits = self.with(|trigger| trigger == Trigger::Commit).next().is_some();
        Some(succeeded && (commits || !self.is_halted()))
    }

    pub fn is_stopped(self) -> bool {
        matches!(self.1.progress.cause, Some(Cause::Failure(_)))
    }

    pub fn is_halted(self) -> bool {
        self.1.progress.cancelled || self.1.progress.expired
    }

    pub fn open_attempts(self) -> usize {
        self.0.members(self.1).flat_map(|row| row.progress.open_attempts()).count()
    }
}

/// A line for each step, to follow a complaint.
impl fmt::Display for Graph<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\n  {:?}", self.1.progress)?;
        for position in self.with(|_| true) {
            let Step { needs, trigger, each, rules, .. } = self.step(position);
            let each = each.map(|each| {
                if let FanOut::From(source) = each { format!(" from {source}") } else { " listed".into() }
            });
            write!(
                f,
                "\n  {position}: {trigger:?} {needs:?}{} {rules:?} gives {:?}:",
                each.unwrap_or_default(),
                self.verdict(position)
            )?;
            for row in self.tasks(position) {
                let code = row.progress.error.as_ref().map_or("", |error| &error.code);
                write!(f, " {} {} {code},", row.id(), row.progress.state)?;
            }
        }
        Ok(())
    }
}
