//! Short descriptions for the trace.

use std::fmt::Write as _;

use leasehold_engine::{Change, Grant, Reply, Request};
use leasehold_model::{Refusal, TaskSpec};
use leasehold_record::AttemptRecord;
use leasehold_wire::{Ending, FromWorker, ToWorker};

use crate::facts::Commit;
use crate::store::Store;

pub fn ending(ending: &Ending) -> String {
    match ending {
        Ending::Succeeded { .. } => "succeeded".into(),
        Ending::Failed { retry, .. } => if *retry { "failed" } else { "failed for good" }.into(),
        Ending::TimedOut => "timed out".into(),
        Ending::Released { started } => if *started { "stopped" } else { "never started" }.into(),
        Ending::Fenced => "fenced".into(),
        Ending::Suspended(wait) => format!("suspended: {wait:?}"),
        Ending::Postponed { after, .. } => format!("postponed by {after:?}"),
        Ending::Lost { .. } => "lost".into(),
    }
}

pub fn from_worker(message: &FromWorker) -> String {
    match message {
        FromWorker::Hello(hello) => {
            let (dial, draining) = (hello.dial, if hello.draining { ", draining" } else { "" });
            format!("hello {}.{}, {:?}{draining}", dial.incarnation, dial.number, hello.holdings)
        }
        FromWorker::Report(report) => format!("{:?} {}", report.token, ending(&report.ending)),
        message => format!("{message:?}"),
    }
}

pub fn to_worker(message: &ToWorker<Grant>) -> String {
    format!("{:?}", message.clone().map_grant(|grant| grant.terms.token))
}

fn spec(spec: &TaskSpec) -> String {
    serde_json::to_string(spec).unwrap_or_default().replace('"', "")
}

pub fn request(request: &Request) -> String {
    let copy = |id: &Option<leasehold_engine::RequestId>| {
        id.as_ref().map(|id| format!(" as {} ({:?})", id.key.id, id.sent)).unwrap_or_default()
    };
    match request {
        Request::Submit(tasks, _, id) => format!("submit {} tasks{}", tasks.len(), copy(id)),
        Request::SubmitJob(plan, _, id) => {
            format!("submit job {}{}", plan.name.as_deref().unwrap_or(""), copy(id))
        }
        Request::SetSchedule(key, definition) => format!("set {} to {}", key.name, definition.encode()),
        Request::RetryJob(job, edited) => format!("RetryJob({job}, edited: {})", edited.is_some()),
        Request::RetryJobAfresh(job, edited) => {
            format!("RetryJobAfresh({job}, edited: {})", edited.is_some())
        }
        Request::Send(task, topic, _, id) => format!("send {topic} to {task}{}", copy(id)),
        Request::Change(token, change) => match &**change {
            Change::Write { first, notes } => {
                format!("{token:?} writes {} notes from {first:?}", notes.len())
            }
            Change::Spawn { name, .. } => format!("{token:?} spawns {name}"),
            receive => format!("{token:?} {receive:?}"),
        },
        Request::Lease(offer, wait, _) => format!("lease {} within {wait:?}", offer.slots),
        Request::Report(report) => format!("{:?} {}", report.token, ending(&report.ending)),
        request => format!("{request:?}"),
    }
}

pub fn reply(reply: &Result<Reply, Refusal>) -> String {
    match reply {
        Ok(Reply::Grants(grants)) => {
            format!("Grants({:?})", grants.iter().map(|grant| grant.terms.token).collect::<Vec<_>>())
        }
        Ok(reply) => format!("{reply:?}"),
        Err(refusal) => format!("{}: {refusal}", refusal.code),
    }
}

fn attempt(attempt: &AttemptRecord) -> String {
    let standing = match (&attempt.end, attempt.stopping) {
        (Some(end), _) => match &end.error {
            Some(error) if error.code != end.outcome.as_str() => format!("{} ({})", end.outcome, error.code),
            _ => end.outcome.to_string(),
        },
        (None, Some(reason)) => format!("stopping ({reason})"),
        (None, None) => "open".into(),
    };
    format!("#{} on {} {standing}", attempt.number, attempt.worker)
}

/// A line for each job, task and context that was written.
pub fn commit(store: &Store, commit: &Commit) -> String {
    let mut text = String::new();
    for (row, before) in commit.jobs.iter().filter_map(|(seq, before)| Some((store.jobs.get(seq)?, before))) {
        let cancelled = if row.progress.cancelled { ", cancelled" } else { "" };
        let _ = write!(text, "\n{:22}{} {}{cancelled}", "", row.record.id, row.progress.state);
        for (number, step) in row.record.outline.steps.iter().enumerate().filter(|_| before.is_none()) {
            let (trigger, needs, each) = (step.trigger, &step.needs, &step.each);
            let _ = write!(text, "\n{:24}step {number}: {trigger:?} {needs:?}, each {each:?}", "");
        }
    }
    for (seq, before) in &commit.tasks {
        let row = &store.tasks[seq];
        let _ = write!(text, "\n{:22}{} {}", "", row.id(), row.progress.state);
        if let Some(wait) = &row.progress.course.suspension {
            let _ = write!(text, " for {wait:?} until {:?}", row.progress.not_before);
        }
        if let Some(error) = &row.progress.error {
            let _ = write!(text, " ({})", error.code);
        }
        for new in row.attempts() {
            if before.as_ref().and_then(|before| before.attempt(new.number)) != Some(new) {
                let _ = write!(text, ", {}", attempt(new));
            }
        }
        if before.is_none() {
            let member =
                row.record.origin.member.map(|member| format!(" {} step {}", member.job, member.step));
            let firing =
                row.record.origin.firing.as_ref().map(|it| format!(" by {} for {}", it.schedule, it.at));
            let _ = write!(
                text,
                ", new{}{} {}",
                member.unwrap_or_default(),
                firing.unwrap_or_default(),
                spec(row.spec())
            );
        }
    }
    for (write, _) in &commit.contexts {
        let saved: Vec<_> = write.saved.iter().map(|it| format!("{} ({})", it.name, it.kind)).collect();
        let (sent, events) = (write.sent.len(), write.events.len());
        let _ = write!(
            text,
            "\n{:22}{} saves {saved:?}, takes {:?}, gets {sent}, emits {events}",
            "", write.task, write.taken
        );
        if write.forgets_all || !write.forgotten.is_empty() {
            let _ = write!(text, ", forgets {:?}", write.forgotten);
        }
    }
    text
}
