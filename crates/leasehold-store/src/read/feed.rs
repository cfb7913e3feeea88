//! Reads the feed, and adds to its events the names that their tasks and jobs have.

use std::collections::BTreeMap;

use leasehold_model::{Failure, FeedEvent};
use leasehold_record::{About, EventRecord, Interests};

use super::View;
use crate::aside::Record;
use crate::database::{Snapshot, values};
use crate::layout::feed::decode;
use crate::weight::Budget;
use crate::{FeedFilter, FeedPage, Names, Result};

/// The most rows that one read looks at, and the most bytes of them that it fetches.
const MOST_ROWS: u64 = 32_768;
const MOST_FETCHED_BYTES: usize = 8 << 20;
/// The rows of its first query. Each further one has four times as many.
const FIRST_ROWS: u64 = 32;
/// What an event is taken to weigh besides its error.
const EVENT_BYTES: usize = 250;

pub(crate) fn last_cursor(snapshot: &dyn Snapshot) -> Result<u64> {
    let row = snapshot.query("SELECT newest FROM feed ORDER BY newest DESC LIMIT 1", &[])?.pop();
    row.map_or(Ok(0), |mut row| row.bits())
}

/// A row of `feed`, without its data.
struct Listed {
    oldest: u64,
    newest: u64,
    is_wanted: bool,
    bytes: usize,
}

fn list(snapshot: &dyn Snapshot, after: u64, most: u64, interests: Interests) -> Result<Vec<Listed>> {
    let sql =
        "SELECT oldest, newest, interests, length(data) FROM feed WHERE newest > ?1 ORDER BY newest LIMIT ?2";
    let rows = snapshot.query(sql, &values![after, most])?.into_iter();
    rows.map(|mut row| {
        let (oldest, newest) = (row.bits()?, row.bits()?);
        Ok(Listed { oldest, newest, is_wanted: interests.meets(Interests(row.bits()?)), bytes: row.int()? })
    })
    .collect()
}

pub(crate) fn read(view: View, filter: &FeedFilter) -> Result<FeedPage> {
    let (after, end) = (filter.after.unwrap_or(0), last_cursor(view.snapshot)?);
    let mut rows = list(view.snapshot, after, FIRST_ROWS, filter.interests)?;
    let start = rows.first().map_or(after.min(end), |first| first.oldest.saturating_sub(1).max(after));
    let mut scan =
        Scan { view, filter, found: Vec::new(), upto: start, budget: Budget::new(filter.most_bytes) };
    if filter.after.is_none_or(|after| after == start) {
        let (mut at_once, mut fetched) = (FIRST_ROWS, Budget::new(MOST_FETCHED_BYTES));
        while !rows.is_empty() {
            let fitting = rows.iter().take_while(|row| !row.is_wanted || fetched.take(row.bytes)).count();
            at_once *= 4;
            if !scan.add(&rows[..fitting])? || fitting < rows.len() || at_once > MOST_ROWS || scan.upto >= end
            {
                break;
            }
            rows = list(view.snapshot, scan.upto, at_once, filter.interests)?;
        }
    }
    let names = if filter.with_names { Some(names_in(view, &scan.found)?) } else { None };
    let items =
        scan.found.into_iter().map(|(cursor, event)| describe(cursor, event, names.as_ref())).collect();
    Ok(FeedPage { items, start, upto: scan.upto, end })
}

struct Scan<'a> {
    view: View<'a>,
    filter: &'a FeedFilter,
    found: Vec<(u64, EventRecord)>,
    /// The cursor of the last event that has been looked at.
    upto: u64,
    budget: Budget,
}

impl Scan<'_> {
    /// Adds the events of these rows that match, and says whether there is room for more.
    fn add(&mut self, rows: &[Listed]) -> Result<bool> {
        let wanted = rows.iter().filter(|row| row.is_wanted).map(|row| values![row.newest]);
        let mut data = BTreeMap::new();
        for mut row in
            self.view.snapshot.query_each("SELECT newest, data FROM feed WHERE newest = ?1", wanted)?
        {
            data.insert(row.bits()?, row.bytes()?);
        }
        for &Listed { oldest, newest, .. } in rows {
            let read = data.remove(&newest).map_or(Ok(Vec::new()), |data| decode(oldest, newest, &data));
            let events = match read {
                Ok(events) => events,
                damaged => {
                    let record = Record::Other(format!("the row of the events {oldest} to {newest}"));
                    self.view.aside.skip(record, damaged)?.unwrap_or_default()
                }
            };
            for (cursor, event) in
                (oldest..).zip(events).skip((self.upto + 1).saturating_sub(oldest) as usize)
            {
                let is_theirs =
                    self.filter.tenant.as_deref().is_none_or(|own| event.tenant.as_deref() == Some(own));
                if is_theirs && self.filter.interests.meets(event.interests()) {
                    let bytes = EVENT_BYTES + event.error.as_ref().map_or(0, |error| error.message.len());
                    if self.found.len() >= self.filter.limit || !self.budget.take(bytes) {
                        return Ok(false);
                    }
                    self.found.push((cursor, event));
                }
                self.upto = cursor;
            }
            self.upto = newest;
        }
        Ok(self.found.len() < self.filter.limit)
    }
}

fn names_in(view: View, events: &[(u64, EventRecord)]) -> Result<Names> {
    let (mut tasks, mut jobs) = (Vec::new(), Vec::new());
    for (_, event) in events {
        match event.about {
            About::Task(id, _) | About::Attempt(id, ..) => tasks.push(id.seq()),
            About::Job(id) => jobs.push(id.seq()),
            About::Schedule(_) | About::Worker(..) => {}
        }
    }
    super::names::read(view, tasks, jobs)
}

fn describe(
    cursor: u64,
    EventRecord { kind, at, tenant, about, error }: EventRecord,
    names: Option<&Names>,
) -> FeedEvent {
    let mut event = FeedEvent::new(cursor, kind, at, String::new());
    (event.tenant, event.error) = (tenant.as_deref().map(Into::into), error.map(|error| *error));
    if let About::Attempt(_, _, number, worker) = &about {
        (event.attempt, event.worker) = (Some(*number), Some(worker.to_string()));
    }
    let named = match about {
        About::Task(id, job) | About::Attempt(id, job, ..) => {
            (event.id, event.job) = (id.to_string(), job);
            names.map(|names| names.tasks.get(&id))
        }
        About::Job(id) => {
            event.id = id.to_string();
            names.map(|names| names.jobs.get(&id))
        }
        About::Schedule(name) => {
            (event.id, event.name) = (name.to_string(), Some(name.to_string()));
            None
        }
        About::Worker(id, name) => {
            (event.id, event.name) = (id.to_string(), Some(name.to_string()));
            None
        }
    };
    match named {
        Some(Some(named)) => {
            let index = named.index.map(|index| format!("[{index}]")).unwrap_or_default();
            event.name = named.name.clone().map(|name| name + &index);
            event.schedule = named.firing.as_ref().map(|firing| firing.schedule.clone());
        }
        // A message can quote what the work has printed, which must not outlast its erasure.
        Some(None) => {
            event.error = event.error.map(|error| Failure::new(error.code, "the work has been deleted"))
        }
        None => {}
    }
    event
}
