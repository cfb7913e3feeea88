//! Reads an attempt's log.

use std::ops::Range;

use leasehold_model::TaskId;

use crate::database::{Snapshot, values};
use crate::layout::LOG_ROW_BYTES;
use crate::{LogChunk, Result};

/// A read takes no further row once it has this many bytes.
const READ_BYTES: u64 = 1 << 20;
/// The most rows in a read.
const READ_ROWS: u64 = 4096;

pub(crate) fn end(snapshot: &dyn Snapshot, task: TaskId, attempt: u32) -> Result<u64> {
    Ok(bounds(snapshot, task, attempt)?.end)
}

/// From where the log has not been dropped, and where it ends.
fn bounds(snapshot: &dyn Snapshot, task: TaskId, attempt: u32) -> Result<Range<u64>> {
    let sql = "SELECT coalesce((SELECT stop FROM dropped_logs WHERE seq = ?1 AND salt = ?2 AND attempt = ?3), 0),
        coalesce((SELECT stop FROM logs WHERE seq = ?1 AND salt = ?2 AND attempt = ?3 ORDER BY start DESC LIMIT 1), 0)";
    let Some(mut row) = snapshot.query(sql, &values![task.seq(), task.salt(), attempt])?.pop() else {
        return Ok(0..0);
    };
    let (kept, end) = (row.bits()?, row.bits()?);
    Ok(kept..end.max(kept))
}

pub(crate) fn read(
    snapshot: &dyn Snapshot,
    task: TaskId,
    attempt: u32,
    offset: u64,
    half: u64,
) -> Result<Vec<LogChunk>> {
    let query = |columns: &str, from: u64, after: u64, rows: u64| {
        let sql = format!(
            "SELECT {columns} FROM logs WHERE seq = ?1 AND salt = ?2 AND attempt = ?3 AND start >= ?4
             AND stop > ?5 ORDER BY start LIMIT ?6"
        );
        snapshot.query(&sql, &values![task.seq(), task.salt(), attempt, from, after, rows])
    };
    let Range { start: first_kept, end } = bounds(snapshot, task, attempt)?;
    if end <= offset {
        return Ok(Vec::new());
    }
    let (dropped, offset) = (offset < first_kept, offset.max(first_kept));
    // Rows are deleted whole, so the first one of the tail may begin in what has been cut.
    let tail = end.saturating_sub(half);
    let offset = if offset < half { offset } else { offset.max(tail) };
    let from = offset.saturating_sub(LOG_ROW_BYTES);

    let (mut rows, mut bytes) = (0, 0);
    for mut row in query("stop - start", from, offset, READ_ROWS)? {
        if bytes < READ_BYTES {
            bytes += row.bits()?.min(LOG_ROW_BYTES);
            rows += 1;
        }
    }
    let mut chunks = Vec::<LogChunk>::new();
    for mut row in query("start, data", from, offset, rows)? {
        let (start, data) = (row.bits()?, row.bytes()?);
        let kept = start.max(offset).max(if start < half { 0 } else { tail });
        let data = data.get((kept - start) as usize..).unwrap_or_default();
        match chunks.last_mut() {
            _ if data.is_empty() => {}
            Some(last) if last.offset + last.data.len() as u64 == kept => last.data.extend_from_slice(data),
            _ => chunks.push(LogChunk { offset: kept, data: data.to_vec(), dropped: false }),
        }
    }
    if dropped {
        if chunks.is_empty() {
            chunks.push(LogChunk { offset, data: Vec::new(), dropped });
        }
        chunks[0].dropped = true;
    }
    Ok(chunks)
}
