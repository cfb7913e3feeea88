//! Work stays in its trace through every takeover and retry, and its spans are true to the store.

use std::collections::BTreeMap;

use leasehold_engine::{Grant, Reply, Request};
use leasehold_model::TaskId;
use leasehold_record::{Receipt, Span, Spanned};
use leasehold_wire::ToWorker;

use super::{Checker, Verdict, View};
use crate::facts::{Commit, Fact};
use crate::marks::{Mark, Marks};
use crate::store::TaskRow;

#[derive(Default)]
pub struct Traces {
    /// The span that each attempt was told of.
    granted: BTreeMap<(TaskId, u32), u64>,
}

fn trace_of(row: &TaskRow) -> Option<u128> {
    row.progress.course.trace.as_ref().map(|trace| trace.id)
}

impl Traces {
    fn check(&self, view: &View, span: &Span) -> Verdict {
        let Spanned::Attempt(id, number) = span.of else { return Ok(()) };
        let Some(row) = view.store().task(id) else { return Ok(()) };
        let start = row.attempt(number).map(|attempt| attempt.started_at);
        ensure!(
            trace_of(row) == Some(span.context.trace_id) && start == Some(span.start),
            "the span of attempt {number} of {id} is not what is stored"
        );
        // A server that records nothing hands on the task's own parent.
        let parent =
            row.progress.course.trace.as_ref().map(|trace| trace.parent).filter(|parent| *parent != 0);
        ensure!(
            parent.is_some()
                || self.granted.get(&(id, number)).is_none_or(|told| *told == span.context.span_id),
            "attempt {number} of {id} was told of another span than its own"
        );
        Ok(())
    }
}

impl Checker for Traces {
    fn committed(&mut self, view: &View, commit: &Commit, _: &mut Marks) -> Verdict {
        let store = view.store();
        for (seq, before) in &commit.tasks {
            let row = &store.tasks[seq];
            let (id, trace) = (row.id(), trace_of(row));
            ensure!(
                before.as_ref().is_none_or(|before| trace_of(before) == trace),
                "{id} has left its trace"
            );
            let of_parent = row.parent.and_then(|parent| store.task(parent.id)).map(trace_of);
            let job = row.job().and_then(|job| store.jobs.get(&job.seq()));
            let above = of_parent.or(job.map(|job| job.progress.trace.map(|trace| trace.id)));
            ensure!(
                trace.is_none() || above.is_none_or(|above| above == trace),
                "{id} is in another trace than its parent or its job"
            );
        }
        Ok(())
    }

    fn observe(&mut self, view: &View, fact: &Fact, marks: &mut Marks) -> Verdict {
        match fact {
            Fact::Sent(_, _, ToWorker::Grant(Grant { terms, trace: Some(trace), .. })) => {
                self.granted.insert((terms.token.task, terms.token.attempt), trace.span_id);
                Ok(())
            }
            Fact::Answered(_, asked, Ok(Reply::Receipt(receipt))) => {
                let (Request::Submit(_, Some(given), _) | Request::SubmitJob(_, Some(given), _)) =
                    &asked.request
                else {
                    return Ok(());
                };
                let store = view.store();
                let new = receipt.tasks().filter(|(_, duplicate)| !duplicate);
                let mut traces = Vec::from_iter(new.map(|(id, _)| trace_of(&store.tasks[&id.seq()])));
                if let Receipt::Job { id, duplicate: false } = receipt {
                    traces.push(store.jobs[&id.seq()].progress.trace.map(|trace| trace.id));
                }
                ensure!(
                    traces.iter().all(|it| *it == Some(given.trace_id)),
                    "{receipt:?} is not in its submitter's trace"
                );
                marks.hit(Mark::SubmitterTraced);
                Ok(())
            }
            Fact::Exported(span) => self.check(view, span),
            _ => Ok(()),
        }
    }
}
