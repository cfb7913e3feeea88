//! Which trace new work joins, and the spans that it adds.
//!
//! A span is an effect, so none tells of something that was not stored. Work whose spans are not recorded hands on the
//! context that it was given, since a span that nobody exports would be a hole in the trace.

use std::sync::Arc;

use leasehold_model::{Failure, Timestamp, TraceParent};
use leasehold_record::{Span, SpanEnding, Spanned, Trace};
use rand::RngExt;

use super::Engine;
use crate::Action;
use crate::placement::LeaseKey;

/// The most characters of an error in a span.
const ERROR_CHARACTERS: usize = 200;

impl Engine {
    /// The trace of work that a client or a schedule makes: the submitter's, or a new one if that is to be recorded.
    pub(super) fn begin_trace(&mut self, submitter: Option<TraceParent>) -> Option<Trace> {
        let Some(sampling) = self.settings.sampling else { return self.trace_under(submitter) };
        if submitter.is_some() && sampling.follows_parent {
            return self.trace_under(submitter);
        }
        let mut context = submitter.unwrap_or_else(|| TraceParent {
            trace_id: self.rng.random::<u128>().max(1),
            span_id: 0,
            flags: 0,
        });
        // By the id, so that all the work of one trace is treated alike.
        let is_chosen = context.trace_id as u64 % 1_000_000 < sampling.per_million.into();
        context.flags = context.flags & !TraceParent::SAMPLED | u8::from(is_chosen);
        self.trace_under((is_chosen || submitter.is_some()).then_some(context))
    }

    pub(super) fn trace_under(&self, parent: Option<TraceParent>) -> Option<Trace> {
        Some(Trace::under(parent?, self.clocks.wall()))
    }

    fn records(&self, trace: &Trace) -> bool {
        self.settings.sampling.is_some() && trace.is_sampled()
    }

    /// What is handed to whatever hangs under one of the work's spans.
    pub(super) fn context_of(&self, trace: Option<&Trace>, of: Spanned) -> Option<TraceParent> {
        let trace = trace?;
        let span_id = if self.records(trace) { trace.span_id(of) } else { trace.parent };
        (span_id != 0).then_some(TraceParent { trace_id: trace.id, span_id, flags: trace.flags })
    }

    /// The same for a span of a task.
    pub(super) fn context_of_task(&self, seq: u64, of: Spanned) -> Option<TraceParent> {
        self.context_of(self.task(seq).progress().course.trace.as_deref(), of)
    }

    /// A task is about to start an attempt, or to become final.
    pub(super) fn span_wait(&mut self, seq: u64, is_for_attempt: bool) {
        let task = self.task(seq);
        let Some(trace) = task.progress().course.trace.as_deref() else { return };
        if !task.has_open_attempt() && (is_for_attempt || trace.waits_since < self.clocks.wall()) {
            let of = Spanned::Wait(task.id, task.progress().last_number());
            let (ending, tenant) =
                (SpanEnding::Wait(task.profile.queue.clone()), task.profile.tenant.clone());
            self.export((*trace, of, tenant), trace.waits_since, ending, None);
        }
    }

    /// An attempt has just ended.
    pub(super) fn span_attempt(&mut self, key: LeaseKey) {
        let task = self.task(key.seq);
        let Some(&trace) = task.progress().course.trace.as_deref() else { return };
        let attempt = task.attempt(key.attempt);
        let Some(end) = &attempt.end else { return };
        let (ending, error) = (SpanEnding::Attempt(attempt.worker.clone(), end.outcome), end.error.clone());
        let subject = (trace, Spanned::Attempt(task.id, key.attempt), task.profile.tenant.clone());
        self.export(subject, attempt.started_at, ending, error);
        self.edit(key.seq).0.course.trace =
            Some(Arc::new(Trace { waits_since: self.clocks.wall(), ..trace }));
    }

    /// A task has just become final.
    pub(super) fn span_task(&mut self, seq: u64) {
        let task = self.task(seq);
        let Some(&trace) = task.progress().course.trace.as_deref() else { return };
        let ending = SpanEnding::Task(task.profile.queue.clone(), task.state());
        let error = task.progress().error.as_deref().cloned();
        self.export((trace, Spanned::Task(task.id), task.profile.tenant.clone()), trace.began, ending, error);
    }

    /// A task is being retried, and gets a span for that. In a job, it hangs under the one that the job has now.
    pub(super) fn restart_trace(&mut self, seq: u64) {
        let task = self.task(seq);
        let Some(trace) = task.progress().course.trace.as_deref() else { return };
        let in_job = self.trace_under(task.job().and_then(|job| self.context_of_job(job)));
        let trace = in_job.unwrap_or(trace.anew(self.clocks.wall()));
        self.edit(seq).0.course.trace = Some(Arc::new(trace));
    }

    /// A task is to count as done though it has not run again, so it gets no span for this retry of its job.
    pub(super) fn leave_unspanned(&mut self, seq: u64) {
        if let Some(trace) = &mut self.edit(seq).0.course.trace {
            Arc::make_mut(trace).flags &= !TraceParent::SAMPLED;
        }
    }

    /// Gives out a span that ends now, if its trace is recorded.
    pub(super) fn export(
        &mut self,
        (trace, of, tenant): (Trace, Spanned, Arc<str>),
        start: Timestamp,
        ending: SpanEnding,
        error: Option<Failure>,
    ) {
        if !self.records(&trace) {
            return;
        }
        let parent = match of {
            Spanned::Job(_) | Spanned::Task(_) => trace.parent,
            Spanned::Wait(task, _) | Spanned::Attempt(task, _) => trace.span_id(Spanned::Task(task)),
        };
        let context = TraceParent { trace_id: trace.id, span_id: trace.span_id(of), flags: trace.flags };
        let error = error.map(|error| {
            Failure::new(&error.code, String::from_iter(error.headline().chars().take(ERROR_CHARACTERS)))
        });
        // An earlier server's clock may have been ahead.
        let end = self.clocks.wall().max(start);
        self.draft.act(Action::Export(Box::new(Span {
            context,
            parent,
            of,
            tenant,
            start,
            end,
            ending,
            error,
        })));
    }
}
