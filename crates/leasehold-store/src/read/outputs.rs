//! Reads the outputs of ranges of tasks, within a budget.

use std::collections::BTreeMap;
use std::ops::Range;

use leasehold_model::Json;

use super::tasks::{Packs, Wanted};
use crate::Result;
use crate::database::{Snapshot, values};
use crate::layout::pack::{Part, seqs};

/// About the most bytes that are fetched between two checks of the budget.
const FETCH_BYTES: u64 = 2 << 20;

pub(crate) fn outputs(
    snapshot: &dyn Snapshot,
    ranges: &[Range<u64>],
    most_bytes: usize,
) -> Result<Option<Vec<Vec<Option<Json>>>>> {
    let wanted = Wanted::seqs(ranges.iter().cloned().flatten());
    let sql =
        "SELECT page, mask & ?2, length(data) FROM packs WHERE page = ?1 AND part = ?3 AND (mask & ?2) <> 0";
    let sets = wanted.0.iter().map(|(&page, mask)| values![page, mask.cast_signed(), Part::Output as u64]);
    let mut sizes = snapshot.query_each(sql, sets)?.into_iter().peekable();

    let (mut outputs, mut bytes) = (BTreeMap::new(), 0);
    while sizes.peek().is_some() {
        let (mut chosen, mut stored) = (Vec::new(), 0);
        while stored < FETCH_BYTES
            && let Some(mut row) = sizes.next()
        {
            chosen.extend(seqs(row.int()?, row.bits()?).filter(|seq| !outputs.contains_key(seq)));
            stored += row.bits()?;
        }
        Packs::read(snapshot, &Wanted::seqs(chosen), &[Part::Output])?.visit(|values| {
            bytes += values.get(Part::Output).map_or(0, <[u8]>::len);
            if bytes <= most_bytes {
                outputs.insert(values.seq, values.json(Part::Output)?);
            }
            Ok(())
        })?;
        if bytes > most_bytes {
            return Ok(None);
        }
    }
    let of_range =
        |range: &Range<u64>| range.clone().map(|seq| outputs.get(&seq).cloned().flatten()).collect();
    Ok(Some(ranges.iter().map(of_range).collect()))
}
