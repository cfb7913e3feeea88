//! Reads the outputs of ranges of tasks, within a budget.

use std::collections::BTreeMap;
use std::ops::Range;

use leasehold_model::Json;

use super::View;
use super::packs::{Packs, Wanted};
use crate::aside::Record;
use crate::layout::pack::Part;
use crate::layout::task::decode_json;
use crate::{Result, weight};

/// A large pack is longer than its value by at most this.
const PACK_OVERHEAD: usize = 100;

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
