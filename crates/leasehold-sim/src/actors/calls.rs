//! A model of the operation that answers an attempt's calls: one request to the node, and then a read of the store.

use leasehold_engine::{Change, Reply, Request};
use leasehold_model::{Refusal, Saved, TaskId, Token};
use leasehold_wire::{Answer, Joined, Verb};

use crate::store::Store;

/// Few, so that a load takes several pages.
const PAGE: usize = 3;

pub fn request_for(token: Token, verb: Verb) -> Request {
    let change = match verb {
        Verb::Load { .. } => return Request::CheckLease(token),
        Verb::Join { children, .. } => return Request::Unfinished(token, children),
        Verb::Write { first, notes } => Change::Write { first, notes },
        Verb::Receive { name, topics, timeout, .. } => Change::Receive { name, topics, timeout },
        Verb::Spawn { name, task } => {
            Change::Spawn { name, spec: task.parse().expect("a child's spec is valid") }
        }
    };
    Request::Change(token, Box::new(change))
}

pub fn answer(
    store: &Store,
    token: Token,
    verb: &Verb,
    reply: Result<Reply, Refusal>,
) -> Result<Answer, Refusal> {
    let context = store.context(token.task.seq());
    Ok(match (verb, reply?) {
        (&Verb::Load { after }, _) => {
            let all = context.into_iter().flat_map(|context| context.saved.values());
            let mut saved: Vec<Saved> = all.filter(|saved| saved.number > after).cloned().collect();
            saved.sort_by_key(|saved| saved.number);
            let next = (saved.len() > PAGE).then(|| saved[PAGE - 1].number);
            saved.truncate(PAGE);
            Answer::Loaded { saved, next, totals: context.map(|context| context.totals).unwrap_or_default() }
        }
        (Verb::Join { children, .. }, Reply::Unfinished(unfinished)) if unfinished.is_empty() => {
            join(store, children)
        }
        (_, Reply::Unfinished(children)) => Answer::Pending { until: None, children },
        (_, Reply::Pending(until)) => Answer::Pending { until, children: Vec::new() },
        (_, Reply::Saved(saved)) => Answer::Saved(*saved),
        _ => Answer::Written,
    })
}

/// A child may have been retried since the node answered.
fn join(store: &Store, children: &[TaskId]) -> Answer {
    let rows = children.iter().map(|&id| store.task(id).expect("a child is stored"));
    let unfinished: Vec<TaskId> =
        rows.clone().filter(|row| !row.progress.state.is_final()).map(|row| row.id()).collect();
    if !unfinished.is_empty() {
        return Answer::Pending { until: None, children: unfinished };
    }
    let joined =
        rows.map(|row| Joined { id: row.id(), state: row.progress.state, output: None, error: None });
    Answer::Joined(joined.collect())
}
