//! What a request needs to know of a context.

use std::collections::BTreeMap;

use leasehold_model::TaskId;
use leasehold_record::ContextQuestion;
use leasehold_wire::{Ending, Note, Report};

use crate::{Change, Forget, Request};

/// A request's question about one context. It always gets the totals.
pub(in crate::engine) struct Asks<'a> {
    pub task: TaskId,
    pub names: Vec<&'a str>,
    /// A lookup finds one message for each task, so it takes only one request that has topics.
    pub topics: &'a [String],
    pub wants_value: bool,
}

impl<'a> Asks<'a> {
    /// Nothing, if the request has no need of a context.
    pub(in crate::engine) fn of(request: &'a Request) -> Option<Self> {
        let about = |task| Self { task, names: Vec::new(), topics: &[], wants_value: false };
        Some(match request {
            Request::Confined(_, request) => return Self::of(request),
            Request::Report(report) => return Self::of_report(report),
            Request::Send(task, ..) => about(*task),
            Request::RetryForgetting(task, Forget::Names(names)) => {
                Self { names: names.iter().map(String::as_str).collect(), ..about(*task) }
            }
            Request::Change(token, change) => match &**change {
                Change::Write { notes, .. } => {
                    let name =
                        |note: &'a Note| if let Note::Save(saved) = note { Some(&*saved.name) } else { None };
                    Self { names: notes.iter().filter_map(name).collect(), ..about(token.task) }
                }
                Change::Receive { name, topics, .. } => {
                    Self { task: token.task, names: vec![name], topics, wants_value: true }
                }
                Change::Spawn { name, .. } => Self { names: vec![name], ..about(token.task) },
            },
            _ => return None,
        })
    }

    /// A task is suspended for a message only in a commit that has found none in its mailbox.
    pub(in crate::engine) fn of_report(report: &'a Report) -> Option<Self> {
        let Ending::Suspended(wait) = &report.ending else { return None };
        let asks =
            Self { task: report.token.task, names: Vec::new(), topics: &wait.topics, wants_value: false };
        Some(asks).filter(|asks| !asks.topics.is_empty())
    }
}

/// The questions of one lookup, one for each task.
#[derive(Default)]
pub(in crate::engine) struct Questions(BTreeMap<u64, ContextQuestion>);

impl Questions {
    pub(in crate::engine) fn add(&mut self, asks: Asks<'_>) {
        let task = asks.task.seq();
        let question = self.0.entry(task).or_insert_with(|| ContextQuestion { task, ..Default::default() });
        question.names.extend(asks.names.into_iter().map(String::from));
        if !asks.topics.is_empty() {
            (question.topics, question.wants_value) = (asks.topics.to_vec(), asks.wants_value);
        }
    }

    pub(in crate::engine) fn finish(self) -> Vec<ContextQuestion> {
        let distinct = |mut question: ContextQuestion| {
            for texts in [&mut question.names, &mut question.topics] {
                texts.sort_unstable();
                texts.dedup();
            }
            question
        };
        self.0.into_values().map(distinct).collect()
    }
}
