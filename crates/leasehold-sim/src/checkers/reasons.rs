//! Every wait has a reason: what `why` says of a task is the first reason that the store bears out.

use leasehold_engine::{Reply, Request};
use leasehold_model::{TaskState, WaitReason};
use leasehold_record::Turn;

use super::{Checker, Verdict, View, serial};
use crate::facts::Fact;
use crate::marks::{Mark, Marks};
use crate::store::{Store, TaskRow};

pub struct Reasons;

/// The store does not know who is connected, so it may leave several reasons open.
fn possible(store: &Store, row: &TaskRow) -> Vec<WaitReason> {
    use WaitReason::*;
    let (progress, spec) = (&row.progress, row.spec());
    let mut reasons = Vec::new();
    if progress.state.is_final() {
        return vec![Final];
    } else if progress.open_attempts().any(|attempt| attempt.stopping.is_some()) {
        return vec![Stopping];
    } else if progress.open_attempts().next().is_some() {
        return vec![Reconnecting, Running];
    }
    if progress.state == TaskState::Waiting {
        reasons.extend(row.job().map(|_| Needs));
        reasons.extend(store.step_of(row).and_then(|step| step.rules.parallel).map(|_| Parallel));
        let job = row.job().and_then(|job| store.job(job));
        reasons.extend(job.filter(|job| job.progress.turn != Turn::Has).map(|_| Serial));
        reasons.extend(match (progress.course.suspension.as_deref(), progress.not_before) {
            (Some(wait), _) if wait.is_postponed => Some(Backoff),
            (Some(wait), _) if !wait.children.is_empty() => Some(Children),
            (Some(wait), _) => Some(if wait.topics.is_empty() { Sleeping } else { Receiving }),
            (None, Some(_)) => Some(if progress.failures > 0 { Backoff } else { Delayed }),
            (None, None) => serial::rivals(store, row).next().map(|_| Serial),
        });
        return reasons;
    }
    reasons.extend(serial::rivals(store, row).next().map(|_| Serial));
    reasons.extend(row.awaits_cache().then_some(Cache));
    let is_full = |name: &String| store.limit(name).0.is_some_and(|most| store.holders_of(name) >= most);
    if store.is_paused(spec.queue_or_default()) {
        reasons.push(Paused);
    } else if spec.limits.iter().any(is_full) {
        reasons.push(Limit);
    } else {
        reasons.extend(spec.limits.iter().any(|name| store.limit(name).1.is_some()).then_some(Limit));
        reasons.extend([NoWorker, NoCapacity, Resting]);
        reasons.extend((progress.last_number() > 0).then_some(OtherWorker));
    }
    reasons
}

impl Checker for Reasons {
    fn observe(&mut self, view: &View, fact: &Fact, marks: &mut Marks) -> Verdict {
        let Fact::Answered(epoch, asked, Ok(Reply::Why(why))) = fact else { return Ok(()) };
        let store = view.store();
        ensure!(!why.message.is_empty(), "{:?} got a reason and no message", asked.request);
        // With no commit since the question, the server's memory was then as the store is now.
        if *epoch != store.seat.epoch || view.history.last_commit >= asked.at {
            return Ok(());
        }
        let mut reasons = match asked.request {
            Request::Why(id) => possible(store, &store.tasks[&id.seq()]),
            Request::WhyJob(id) if store.jobs[&id.seq()].progress.state.is_final() => vec![WaitReason::Final],
            _ => WaitReason::ALL.iter().copied().filter(|&reason| reason != WaitReason::Final).collect(),
        };
        reasons.extend(asked.while_reloading.then_some(WaitReason::Recovering));
        let fits = reasons.iter().any(|reason| reason.as_str() == why.reason);
        ensure!(fits, "{:?} got {why:?}, and the store allows only {reasons:?}", asked.request);
        marks.hit(Mark::WaitExplained);
        Ok(())
    }
}
