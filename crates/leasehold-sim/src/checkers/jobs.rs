//! A job runs in the order of its needs, fans out over the right list, commits or cleans up, and ends as
//! its tasks did.

use leasehold_engine::Settings;
use leasehold_model::{JobState, Outcome, TaskState, code};
use leasehold_record::Turn;
use leasehold_record::outline::{FanOut, Trigger};

use super::graph::Graph;
use super::history::{Intent, Unit};
use super::{Checker, Verdict, View};
use crate::facts::{Commit, Fact};
use crate::marks::{Mark, Marks};
use crate::store::TaskRow;

pub struct Jobs;

fn check_start(graph: Graph, position: u32, row: &TaskRow, marks: &mut Marks) -> Verdict {
    let (id, step) = (row.id(), graph.step(position));
    let called_for = graph.is_called_for(position);
    ensure!(
        called_for == Some(true),
        "{id} started, and whether its step is called for is {called_for:?}{graph}"
    );
    ensure!(graph.item_lets_go(position, row) == Some(true), "{id} started out of its item's order{graph}");
    let mut earlier = step.rules.follows.into_iter().flat_map(|earlier| graph.tasks(earlier));
    marks.hit_if(earlier.any(|row| !row.progress.state.is_final()), Mark::ItemWentAhead);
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
    // So does a list that a retry has changed since its chain began.
    let expected = expected.filter(|_| !graph.tasks(position).any(|row| row.has_failed_with(code::CONFLICT)));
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
    ensure!(
        progress.state == expected,
        "{id} is {}, and its tasks make it {expected}{graph}",
        progress.state
    );
    for cleanup in graph
        .with(|trigger| trigger == Trigger::Cleanup)
        .filter(|_| expected != JobState::Succeeded && progress.turn == Turn::Has)
    {
        let was_due =
            graph.tasks(cleanup).any(|row| row.progress.state != TaskState::Skipped || row.is_left_out());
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
                    || graph.is_stopped()
                    || graph.has_too_many_failures()
                    || (row.is_left_out() && row.spec().condition.is_some())
                    || graph.item_lets_go(position, row) == Some(false)
                    || row.has_failed_with(code::OVERLAP)
                    || graph.is_called_for(position) == Some(false);
                ensure!(is_sound, "{} was skipped for no reason{graph}", row.id());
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
        let follows = graph.step(position).rules.follows.filter(|earlier| !needs.contains(earlier));
        let count = needs.len() + usize::from(follows.is_some());
        ensure!(count == told.len(), "{token:?} was told of {} needs, not {count}", told.len());
        if let Some((earlier, told)) =
            follows.zip(told.last()).filter(|_| !view.history.was_ever_retried(row))
        {
            let tasks = graph
                .tasks(earlier)
                .filter(|before| before.index() == row.index() && before.output.is_some());
            ensure!(
                tasks.map(|row| row.id().seq()).eq(told.tasks.clone()),
                "{token:?} was told {told:?} of its item"
            );
        }
        for (&need, told) in needs.iter().zip(told).filter(|_| !view.history.was_ever_retried(row)) {
            let tasks = graph.tasks(need).map(|row| row.id().seq());
            let is_right = told.name == graph.step(need).name && tasks.eq(told.tasks.clone());
            ensure!(is_right, "{token:?} was told {told:?}");
        }
        Ok(())
    }
}
