//! A job runs in the order of its needs, fans out over the right list, commits or cleans up, and ends as
//! its tasks did.

use leasehold_engine::Settings;
use leasehold_model::{JobState, Json, Outcome, TaskState, When, code};
use leasehold_record::outline::{FanOut, Step, Trigger};

use super::history::{Intent, Unit};
use super::{Checker, Verdict, View};
use crate::facts::{Commit, Fact};
use crate::marks::{Mark, Marks};
use crate::store::{JobRow, Store, TaskRow};

pub struct Jobs;

/// A job, read from the store.
#[derive(Clone, Copy)]
struct Graph<'a>(&'a Store, &'a JobRow);

impl<'a> Graph<'a> {
    /// The job of a task, and the position of its step.
    fn of(store: &'a Store, row: &TaskRow) -> Option<(Self, u32)> {
        let member = row.record.origin.member?;
        Some((Self(store, store.job(member.job)?), member.step))
    }

    fn step(self, position: u32) -> &'a Step {
        &self.1.record.outline.steps[position as usize]
    }

    fn with(self, wanted: impl Fn(Trigger) -> bool) -> impl Iterator<Item = u32> {
        (0..self.1.record.outline.steps.len() as u32)
            .filter(move |&position| wanted(self.step(position).trigger))
    }

    fn tasks(self, position: u32) -> impl Iterator<Item = &'a TaskRow> {
        self.0
            .members(self.1)
            .filter(move |row| row.record.origin.member.is_some_and(|it| it.step == position))
    }

    /// The list that a step gives, if it is one.
    fn list(self, source: u32) -> Option<Vec<Json>> {
        let mut outputs = self.tasks(source).map(|row| row.output.clone().unwrap_or_default());
        if self.step(source).each.is_some() { Some(outputs.collect()) } else { outputs.next()?.parse().ok() }
    }

    /// Whether a step has succeeded, once it has ended.
    fn verdict(self, position: u32) -> Option<bool> {
        if self.tasks(position).next().is_some() {
            let ended = self.tasks(position).all(|row| row.progress.state.is_final());
            return ended.then(|| self.tasks(position).all(|row| row.progress.state == TaskState::Succeeded));
        }
        let step = self.step(position);
        match (self.is_called_for(position)?, &step.each) {
            (true, Some(FanOut::Items { .. })) => Some(true),
            (true, &Some(FanOut::From(source))) if self.list(source).is_some_and(|it| it.is_empty()) => {
                Some(true)
            }
            (true, _) => self.is_halted().then_some(false),
            (false, _) => Some(false),
        }
    }

    fn all_succeeded(self, positions: impl Iterator<Item = u32>) -> Option<bool> {
        positions
            .map(|position| self.verdict(position))
            .collect::<Option<Vec<_>>>()
            .map(|all| !all.contains(&false))
    }

    /// Whether a step is to run, once all that it waits for has ended.
    fn is_called_for(self, position: u32) -> Option<bool> {
        let step = self.step(position);
        match step.trigger {
            Trigger::Needs(When::Always) => {
                self.all_succeeded(step.waits_for())?;
                step.source().map_or(Some(true), |source| self.verdict(source))
            }
            Trigger::Needs(_) => self.all_succeeded(step.waits_for()),
            Trigger::Commit => self.all_succeeded(self.with(|it| matches!(it, Trigger::Needs(_)))),
            Trigger::Cleanup => Some(!self.has_succeeded()?),
        }
    }

    /// A cancel that comes once the commit has succeeded is too late.
    fn has_succeeded(self) -> Option<bool> {
        let succeeded = self.all_succeeded(self.with(|trigger| trigger != Trigger::Cleanup))?;
        let commits = self.with(|trigger| trigger == Trigger::Commit).next().is_some();
        Some(succeeded && (commits || !self.is_halted()))
    }

    fn is_halted(self) -> bool {
        self.1.progress.cancelled || self.1.progress.expired
    }

    fn open_attempts(self) -> usize {
        self.0.members(self.1).flat_map(|row| row.progress.open_attempts()).count()
    }
}

fn check_start(graph: Graph, position: u32, row: &TaskRow, marks: &mut Marks) -> Verdict {
    let (id, step) = (row.id(), graph.step(position));
    let called_for = graph.is_called_for(position);
    ensure!(called_for == Some(true), "{id} started, and whether its step is called for is {called_for:?}");
    match step.trigger {
        Trigger::Needs(_) => {
            marks.hit_if(
                graph.all_succeeded(step.needs.iter().copied()) == Some(false),
                Mark::RanAfterFailedNeed,
            );
        }
        trigger => {
            let others = graph.open_attempts() - row.progress.open_attempts().count();
            ensure!(others == 0, "{id} started as {trigger:?} before the job's other attempts had stopped");
            marks.hit(if trigger == Trigger::Commit { Mark::JobCommitted } else { Mark::JobCleanedUp });
        }
    }
    Ok(())
}

fn check_fan_out(graph: Graph, position: u32, is_cramped: bool, marks: &mut Marks) -> Verdict {
    let expected = match &graph.step(position).each {
        None => None,
        Some(FanOut::Items { .. }) => Some(graph.1.plan().contents[position as usize].items.clone()),
        &Some(FanOut::From(source)) => {
            marks.hit(Mark::FannedOutFromOutput);
            graph.list(source)
        }
    };
    // A list that could never be admitted fails its step, as one that is no list does.
    let is_refused = |row: &TaskRow| row.progress.error.as_ref().is_some_and(|it| it.code == code::TOO_LARGE);
    let expected = expected.filter(|_| !(is_cramped && graph.tasks(position).any(is_refused)));
    // A step with no list has one task, with no item.
    let expected = expected.map_or(vec![None], |items| items.into_iter().map(Some).collect());
    let items: Vec<_> = graph.tasks(position).map(|row| row.record.origin.item.clone()).collect();
    ensure!(
        items == expected,
        "step {position} of {} has the items {items:?}, not {expected:?}",
        graph.1.record.id
    );
    Ok(())
}

fn check_end(graph: Graph) -> Verdict {
    let (id, progress) = (graph.1.record.id, graph.1.progress);
    let settled = graph.0.members(graph.1).all(|row| !row.progress.standing().is_live());
    ensure!(settled, "{id} is {} before all its tasks have ended and stopped", progress.state);
    let expected = match graph.has_succeeded() {
        Some(true) => JobState::Succeeded,
        Some(false) if progress.cancelled => JobState::Cancelled,
        Some(false) => JobState::Failed,
        None => JobState::Running,
    };
    ensure!(progress.state == expected, "{id} is {}, and its tasks make it {expected}", progress.state);
    for cleanup in
        graph.with(|trigger| trigger == Trigger::Cleanup).filter(|_| expected != JobState::Succeeded)
    {
        let was_due = graph.tasks(cleanup).any(|row| row.progress.state != TaskState::Skipped);
        ensure!(was_due, "{id} is {expected} with no cleanup");
    }
    Ok(())
}

impl Checker for Jobs {
    fn committed(&mut self, view: &View, commit: &Commit, marks: &mut Marks) -> Verdict {
        let store = view.store();
        let is_stable = |row: &TaskRow| {
            let unit = Unit::of(row);
            !view.history.is_under_way(Intent::Retry(unit))
                && !view.history.is_under_way(Intent::Cancel(unit))
        };
        for row in commit.granted.iter().map(|&token| store.lease(token).0).filter(|row| is_stable(row)) {
            // A hedge only joins an attempt that was sound when it started.
            let is_hedge = row.progress.attempts.len() > 1;
            // A retry of its need does not call back a task that has begun, so a lost attempt is made good.
            let last = row.archived.last().and_then(|attempt| attempt.outcome());
            let goes_on =
                matches!(last, Some(Outcome::Lost | Outcome::Released)) && view.history.was_ever_retried(row);
            if let Some((graph, position)) = Graph::of(store, row).filter(|_| !is_hedge && !goes_on) {
                check_start(graph, position, row, marks)?;
            }
        }
        for (seq, before) in &commit.tasks {
            let row = &store.tasks[seq];
            let Some((graph, position)) = Graph::of(store, row) else { continue };
            if before.is_none() {
                let is_cramped = view.history.settings.max_unfinished < Settings::default().max_unfinished;
                check_fan_out(graph, position, is_cramped, marks)?;
            }
            let was = before.as_ref().map(|before| before.progress.state);
            let is_approved = row.spec().receive.is_some() && row.progress.state == TaskState::Succeeded;
            if is_approved && was != Some(TaskState::Succeeded) && is_stable(row) {
                ensure!(
                    graph.is_called_for(position) == Some(true),
                    "{} was approved before its turn",
                    row.id()
                );
            }
            if row.progress.state == TaskState::Skipped && was != Some(TaskState::Skipped) && is_stable(row) {
                let is_sound = graph.is_halted()
                    || row.has_failed_with(code::OVERLAP)
                    || graph.is_called_for(position) == Some(false);
                ensure!(is_sound, "{} was skipped for no reason", row.id());
            }
        }
        let jobs = commit.jobs.iter().map(|(seq, _)| Graph(store, &store.jobs[seq]));
        jobs.filter(|graph| graph.1.progress.state.is_final()).try_for_each(check_end)
    }

    /// An attempt is told where the outputs of its needs are.
    fn observe(&mut self, view: &View, fact: &Fact, _: &mut Marks) -> Verdict {
        let &Fact::Started { run, .. } = fact else { return Ok(()) };
        let (token, told) = (view.env.runs[run].token(), &view.env.runs[run].grant.needs);
        let row = view.store().lease(token).0;
        let Some((graph, position)) = Graph::of(view.store(), row) else { return Ok(()) };
        let (needs, told) = (&graph.step(position).needs, told.as_deref().unwrap_or_default());
        ensure!(needs.len() == told.len(), "{token:?} was told of {} needs, not {}", told.len(), needs.len());
        for (&need, told) in needs.iter().zip(told).filter(|_| !view.history.was_ever_retried(row)) {
            let tasks = graph.tasks(need).map(|row| row.id().seq());
            let is_right = told.name == graph.step(need).name && tasks.eq(told.tasks.clone());
            ensure!(is_right, "{token:?} was told {told:?}");
        }
        Ok(())
    }
}
