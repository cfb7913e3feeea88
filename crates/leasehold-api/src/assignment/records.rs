//! Reading the tasks of grants.

use foldhash::HashMap;
use leasehold_model::{Failure, Refusal, TaskId, code};
use leasehold_record::TaskRecord;

use super::SMALL_BYTES;
use crate::api::Scope;
use crate::scheduler::{Granted, record_weight};

/// The most bytes of the coming grants' tasks that are kept at hand.
const BYTES_AHEAD: usize = 1 << 20;

/// Reads the tasks of as many grants as fit, all at once.
pub(super) async fn read_ahead(scope: &Scope, grants: Vec<&mut Granted>) -> Result<(), Refusal> {
    let (mut missing, mut room) = (Vec::new(), BYTES_AHEAD);
    for granted in grants {
        match granted.record.as_ref().map(record_weight) {
            Some(weight) if weight >= room => return Ok(()),
            Some(weight) => room -= weight,
            None => missing.push(granted),
        }
    }
    let seq = |granted: &Granted| granted.grant.terms.token.task.seq();
    let seqs = missing.iter().map(|granted| seq(granted)).collect();
    let found = scope.read(async move |store| store.records(seqs, room).await).await?.found;
    let found: HashMap<u64, TaskRecord> = found.into_iter().map(|record| (record.id.seq(), record)).collect();
    for (place, granted) in missing.into_iter().enumerate() {
        let is_wanted = |record: &&TaskRecord| place == 0 || record_weight(record) <= SMALL_BYTES;
        granted.record = found.get(&seq(granted)).filter(is_wanted).cloned();
    }
    Ok(())
}

/// A task, or why no attempt of it can run.
pub(super) async fn read_one(scope: &Scope, task: TaskId) -> Result<Result<TaskRecord, Failure>, Refusal> {
    let mut records = scope.read(async move |store| store.records(vec![task.seq()], 0).await).await?;
    match (records.found.pop(), records.unreadable.pop()) {
        (Some(record), _) => Ok(Ok(record)),
        (_, Some((_, message))) => Ok(Err(Failure::new(code::UNREADABLE, message))),
        _ => Err(Refusal::no_such("task", task)),
    }
}
