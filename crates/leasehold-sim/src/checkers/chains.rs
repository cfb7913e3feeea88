//! No more items are under way than `parallel` allows, and a job stops at the first failure that is not allowed, and at
//! no other.

use std::collections::BTreeSet;

use leasehold_model::{JobState, TaskState, When, code};
use leasehold_record::outline::Trigger;

use super::graph::Graph;
use super::{Checker, Verdict, View};
use crate::facts::Commit;
use crate::marks::{Mark, Marks};
use crate::store::TaskRow;

pub struct Chains;

fn check_places(view: &View, graph: Graph, head: u32, marks: &mut Marks) -> Verdict {
    let Some(most) = graph.step(head).rules.parallel else { return Ok(()) };
    let items = |is_wanted: &dyn Fn(&TaskRow) -> bool| {
        BTreeSet::from_iter(graph.chain(head).filter(|row| is_wanted(row)).map(TaskRow::index))
    };
    let mut under_way =
        items(&|row| row.progress.state == TaskState::Ready || row.progress.open_attempts().next().is_some());
    // An item that a retry has brought back has begun, and waits for a place again.
    let begun = items(&|row| row.progress.last_number() > 0 && !view.history.was_ever_retried(row));
    let unfinished = items(&|row| !row.progress.state.is_final());
    under_way.extend(begun.intersection(&unfinished));
    ensure!(
        under_way.len() <= most as usize,
        "{} has the items {under_way:?} under way, and room for {most}",
        graph.1.record.id
    );
    marks.hit_if(
        under_way.len() == most as usize && unfinished.len() > under_way.len(),
        Mark::ItemWaitedForPlace,
    );
    Ok(())
}

fn check_stop(view: &View, graph: Graph, marks: &mut Marks) -> Verdict {
    let (id, stops) = (graph.1.record.id, graph.1.record.outline.policy.stops_on_failure);
    let is_fatal = |position: u32| {
        let step = graph.step(position);
        let is_allowed = |row: &TaskRow| {
            let has_item = row.index().is_some() || step.each.is_none();
            step.rules.may_fail.is_some() && has_item && !graph.is_past_allowance(position)
        };
        graph.tasks(position).any(|row| row.progress.state == TaskState::Failed && !is_allowed(row))
    };
    let is_due = stops && graph.with(|it| matches!(it, Trigger::Needs(_))).any(is_fatal);
    ensure!(
        is_due || !graph.is_stopped() || view.history.has_retry_under_way(),
        "{id} was stopped for no failure"
    );
    let mut stoppable =
        graph.with(|it| it == Trigger::Needs(When::Succeeded)).flat_map(|position| graph.tasks(position));
    let unfinished = stoppable.find(|row| !row.progress.state.is_final()).filter(|_| is_due).map(TaskRow::id);
    ensure!(unfinished.is_none(), "{id} has failed, and {unfinished:?} goes on{graph}");
    let mut spared =
        graph.with(|it| it != Trigger::Needs(When::Succeeded)).flat_map(|position| graph.tasks(position));
    ensure!(
        !spared.any(|row| row.has_failed_with(code::STOPPED)),
        "{id} has stopped a task that is to run after a failure"
    );
    marks.hit_if(graph.is_stopped(), Mark::JobStopped);
    Ok(())
}

impl Checker for Chains {
    fn committed(&mut self, view: &View, commit: &Commit, marks: &mut Marks) -> Verdict {
        let store = view.store();
        let written = || commit.tasks.iter().map(|(seq, _)| &store.tasks[seq]);
        marks.hit_if(written().any(TaskRow::is_left_out), Mark::LeftOut);
        marks.hit_if(written().any(|row| row.has_failed_with(code::ITEM_FAILED)), Mark::ItemFailed);
        let jobs =
            written().filter_map(|row| Some(row.job()?.seq())).chain(commit.jobs.iter().map(|(seq, _)| *seq));
        for graph in BTreeSet::from_iter(jobs).iter().map(|seq| Graph(store, &store.jobs[seq])) {
            for head in graph.with(|_| true).filter(|&position| graph.head(position) == position) {
                check_places(view, graph, head, marks)?;
            }
            // A task that a worker holds can fail before its job has been reloaded.
            if commit.provenance.reloaded {
                check_stop(view, graph, marks)?;
            }
            let has_failure = store.members(graph.1).any(|row| row.progress.state == TaskState::Failed);
            marks.hit_if(has_failure && graph.1.progress.state == JobState::Succeeded, Mark::FailureAllowed);
        }
        Ok(())
    }
}
