//! One transaction: lock some rows, submit them, and record what became of each.

use std::cell::OnceCell;
use std::collections::{BTreeSet, HashSet};
use std::time::{Duration, Instant};

use leasehold_client::{Client, Error, Refusal};

use super::delivery::{Entry, Verdict, deliver};
use super::pace::Pace;
use super::row::{line, storable};
use super::table::{Changes, Source, Table};

/// What a committed batch has done.
#[derive(Default)]
pub struct Outcome {
    pub changes: Changes,
    /// The last line that has had its turn, if it had any held rows.
    pub last_line: Option<String>,
    /// For each row that was refused for now, its tenant and the refusal.
    pub refusals: Vec<(String, Refusal)>,
    /// How long it waited for the server, if it had anything to submit.
    pub waited: Option<Duration>,
    /// Why some of its rows got no answer. They are left as they were.
    pub failure: Option<Error>,
}

impl Outcome {
    pub fn has_changed_rows(&self) -> bool {
        let Changes { stored, held, set_aside } = &self.changes;
        !(stored.is_empty() && held.is_empty() && set_aside.is_empty())
    }
}

/// The last line of a batch may have had room for only a few of its rows, so it has another turn unless it was alone.
fn last_whole_line<'a>(mut lines: impl DoubleEndedIterator<Item = &'a str>) -> Option<&'a str> {
    let last = lines.next_back()?;
    lines.rfind(|line| *line != last).or(Some(last))
}

pub async fn relay(
    session: &tokio_postgres::Client,
    table: &Table,
    source: Source<'_>,
    client: &Client,
    pace: Pace,
) -> Result<Outcome, tokio_postgres::Error> {
    let rows = table.claim(session, source, pace).await?;
    let last_line = last_whole_line(rows.iter().filter_map(|row| row.held.as_deref()));
    let mut outcome = Outcome { last_line: last_line.map(Into::into), ..Outcome::default() };
    let ids: Vec<_> = rows.iter().map(|row| row.id).collect();
    let (mut entries, mut held_already) = (Vec::new(), HashSet::new());
    for row in rows {
        match row.read() {
            Ok(task) => entries.push(Entry { id: row.id, task, verdict: OnceCell::new() }),
            Err(reason) => outcome.changes.set_aside.push((row.id, storable(&reason))),
        }
        if row.held.is_some() {
            held_already.insert(row.id);
        }
    }
    outcome.changes.held = keep_series_in_order(session, table, source, &ids, &mut entries).await?;

    if !entries.is_empty() {
        let began = Instant::now();
        let delivery = deliver(&entries, async |entries| submit(client, entries).await);
        let silent = |_| Err(Error::Unreachable(format!("no answer in {} s", pace.patience.as_secs())));
        outcome.failure = tokio::time::timeout(pace.patience, delivery).await.unwrap_or_else(silent).err();
        outcome.waited = Some(began.elapsed());
    }
    for Entry { id, task, verdict } in entries {
        match verdict.into_inner() {
            Some(Verdict::Stored) => outcome.changes.stored.push(id),
            Some(Verdict::Never(refusal)) => outcome.changes.set_aside.push((id, storable(&refusal.message))),
            Some(Verdict::NotNow(refusal)) => {
                outcome.changes.held.push((id, line(&task)));
                outcome.refusals.push((task.tenant_or_default().into(), refusal));
            }
            None => {}
        }
    }
    outcome.changes.held.retain(|(id, _)| !held_already.contains(id));
    table.commit(session, &outcome.changes).await?;
    Ok(outcome)
}

/// Takes out the entries with a `serial` value that could overtake a row outside the batch, and gives those
/// of them that must join a line of held rows.
///
/// An older new row outside the batch is locked by another relay, or by a lost connection of this one, and
/// may be of any series. What comes after it is left for a later batch. New rows are looked at before held
/// ones, so a row that another relay is just holding is seen as the one or the other.
async fn keep_series_in_order(
    session: &tokio_postgres::Client,
    table: &Table,
    source: Source<'_>,
    ids: &[i64],
    entries: &mut Vec<Entry>,
) -> Result<Vec<(i64, String)>, tokio_postgres::Error> {
    let series = |entry: &Entry| entry.task.serial.is_some().then(|| line(&entry.task));
    let lines: BTreeSet<_> = entries.iter().filter_map(series).collect();
    if lines.is_empty() {
        return Ok(Vec::new());
    }
    if let Source::New = source
        && let Some(first) = table.first_new_besides(session, ids).await?
    {
        entries.retain(|entry| entry.task.serial.is_none() || entry.id < first);
    }
    let lines: Vec<_> = lines.iter().map(String::as_str).collect();
    let heads = table.first_held_besides(session, &lines, ids).await?;
    let mut behind = Vec::new();
    entries.retain(|entry| match series(entry) {
        Some(line) if heads.get(&line).is_some_and(|head| *head < entry.id) => {
            behind.push((entry.id, line));
            false
        }
        _ => true,
    });
    Ok(behind)
}

async fn submit(client: &Client, entries: &[&Entry]) -> Result<(), Error> {
    match entries {
        // The client gathers single submits into few calls, each submit with an answer of its own.
        [only] => client.submit(&only.task).await.map(drop),
        _ => client.submit_batch(entries.iter().map(|entry| &entry.task)).await.map(drop),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_line_that_follows_another_in_a_batch_gets_a_batch_that_it_begins() {
        let after = |lines: &[&'static str]| super::last_whole_line(lines.iter().copied());
        assert_eq!(after(&["a", "b", "b", "c", "c"]), Some("b"));
        assert_eq!(after(&["c", "c"]), Some("c"));
        assert_eq!(after(&[]), None);
    }
}
