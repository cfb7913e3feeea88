//! Reads the outputs of ranges of tasks, or how the children of a join have ended, within a budget.

use std::collections::BTreeMap;
use std::ops::Range;

use leasehold_model::{Json, TaskId, TaskState};

use super::View;
use super::packs::{Packs, Wanted};
use super::tasks::Tasks;
use crate::aside::Record;
use crate::layout::PAGE_TASKS;
use crate::layout::pack::{Part, bit};
use crate::layout::task::decode_json;
use crate::weight::{self, Budget};
use crate::{LIST_BYTES, Result, TaskOutcome};

/// A large pack is longer than its value by at most this.
const PACK_OVERHEAD: usize = 100;
/// The most tasks whose packs [`outcomes`] has in memory at once.
const TASKS_AT_ONCE: usize = 1024;

pub(crate) fn outputs(
    view: View,
    ranges: &[Range<u64>],
    most_bytes: usize,
) -> Result<Option<Vec<Vec<Option<Json>>>>> {
    let wanted = Wanted::seqs(ranges.iter().cloned().flatten());
    let mut packs = Packs::of_tasks(view.snapshot, &wanted, &[Part::Output])?;
    let seqs: Vec<u64> = packs.present.iter().collect();
    let large = seqs.iter().map(|&seq| packs.large_bytes(seq, &[Part::Output]).saturating_sub(PACK_OVERHEAD));
    if large.sum::<usize>() > most_bytes {
        return Ok(None);
    }
    let (mut outputs, mut bytes) = (BTreeMap::new(), 0);
    for seq in seqs {
        let output =
            view.aside.explain(Record::Task(seq), packs.require(seq, Part::Output).and_then(decode_json))?;
        bytes += weight::of_json(output.as_ref());
        if bytes > most_bytes {
            return Ok(None);
        }
        outputs.insert(seq, output);
    }
    let of_range =
        |range: &Range<u64>| range.clone().map(|seq| outputs.get(&seq).cloned().flatten()).collect();
    Ok(Some(ranges.iter().map(of_range).collect()))
}

pub(crate) fn outcomes(
    view: View,
    ids: &[TaskId],
    most_bytes: usize,
) -> Result<Option<Vec<Option<TaskOutcome>>>> {
    let mut order: Vec<(TaskId, usize)> = ids.iter().copied().zip(0..).collect();
    order.sort_unstable_by_key(|(id, _)| id.seq());
    let (mut outcomes, mut bytes, mut messages) = (vec![None; ids.len()], 0, Budget::new(LIST_BYTES));
    for chosen in order.chunks(TASKS_AT_ONCE) {
        let wanted = Wanted::seqs(chosen.iter().map(|(id, _)| id.seq()));
        let mut tasks = Tasks::find(view, &wanted, &[&[Part::Progress, Part::Output]])?;
        for &(id, position) in chosen {
            let outcome = view.aside.explain(Record::Task(id.seq()), outcome(&mut tasks, id))?;
            let Some(mut outcome) = outcome else { continue };
            bytes += weight::of_json(outcome.output.as_ref());
            if bytes > most_bytes {
                return Ok(None);
            }
            if let Some(error) = &mut outcome.error
                && !messages.take(error.message.len())
            {
                error.message = String::new();
            }
            outcomes[position] = Some(outcome);
        }
    }
    Ok(Some(outcomes))
}

fn outcome(tasks: &mut Tasks, id: TaskId) -> Result<Option<TaskOutcome>> {
    let seq = id.seq();
    if tasks.packs.present.mask(seq / PAGE_TASKS) & bit(seq) == 0 {
        return Ok(None);
    }
    let head = tasks.head(seq)?;
    if head.id != id {
        return Ok(None);
    }
    let progress = tasks.progress(seq)?;
    let output = if progress.state == TaskState::Succeeded { tasks.json(seq, Part::Output)? } else { None };
    let parent = head.parent.map(|parent| parent.id);
    Ok(Some(TaskOutcome { parent, state: progress.state, output, error: progress.error.map(|error| *error) }))
}
