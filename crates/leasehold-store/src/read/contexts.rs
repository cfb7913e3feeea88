//! Reads a task's saved values, mailbox and events for a client or a worker.
//!
//! `NULLS FIRST` changes no order here. It is how a query picks its index on PostgreSQL.

use std::collections::BTreeMap;

use leasehold_model::{Message, Saved, TaskEvent, TaskId};
use leasehold_wire::Totals;

use super::View;
use crate::aside::Record;
use crate::database::{Row, values};
use crate::layout::context::{decode_event, decode_message, decode_saved, decode_totals, decode_value};
use crate::weight::{Budget, CONTEXT_ITEM};
use crate::{ContextPage, Result, Stretch};

pub(super) const SAVED_BY_NAME: &str =
    "SELECT task, number, name, head FROM saved WHERE task = ?1 AND name = ?2 ORDER BY revision DESC LIMIT 1";

pub(super) fn totals_record(task: u64) -> Record {
    Record::Other(format!("the context of task t{task}"))
}

pub(super) fn saved_record(task: u64, name: &str) -> Record {
    Record::Other(format!("what task t{task} has saved as {name:?}"))
}

pub(super) fn message_record(task: u64, number: u64) -> Record {
    Record::Other(format!("message {number} of task t{task}"))
}

/// A row of `contexts`. The default is that of a task without one.
#[derive(Clone, Copy, Default)]
pub(super) struct Context {
    salt: u32,
    pub totals: Totals,
    /// Saved values with a number up to this are gone, though their rows may still be there.
    pub forgotten: u64,
}

impl Context {
    /// Those of these tasks that have one.
    pub fn read_all(view: View, tasks: impl IntoIterator<Item = u64>) -> Result<Vec<(u64, Result<Self>)>> {
        let sql = "SELECT task, salt, forgotten, totals FROM contexts WHERE task = ?1 ORDER BY revision DESC LIMIT 1";
        let rows = view.snapshot.query_each(sql, tasks.into_iter().map(|task| values![task]))?;
        rows.into_iter().map(|mut row| row.bits().map(|task| (task, Self::decode(task, row)))).collect()
    }

    fn decode(task: u64, mut row: Row) -> Result<Self> {
        let (salt, forgotten) = (row.int()?, row.int()?);
        let mut totals = decode_totals(TaskId::new(task, salt), &row.bytes()?)?;
        // A commit that forgets everything reads nothing, and so leaves the totals as they were.
        if forgotten >= totals.last_name.into() {
            totals.forget_all();
        }
        Ok(Self { salt, totals, forgotten })
    }

    fn read(view: View, id: TaskId) -> Result<Self> {
        let read = Self::read_all(view, [id.seq()])?.pop().map(|(_, read)| read).transpose();
        let context = view.aside.explain(totals_record(id.seq()), read)?;
        Ok(context.filter(|context| context.salt == id.salt()).unwrap_or_default())
    }
}

/// Fills one page.
struct Pager<T> {
    page: ContextPage<T>,
    budget: Budget,
    /// The most rows that can fit.
    most: usize,
    /// The number of the last row that is on the page or was passed over.
    last: u64,
    rows: usize,
}

impl<T> Pager<T> {
    fn new(Stretch { after, limit, most_bytes }: Stretch, totals: Totals) -> Self {
        Self {
            page: ContextPage { items: Vec::new(), next: None, totals },
            budget: Budget::new(most_bytes),
            most: limit.min(most_bytes / CONTEXT_ITEM + 1),
            last: after,
            rows: 0,
        }
    }

    /// Runs a query for the next rows of a task, and one more that shows whether the list goes on.
    fn rows(&self, view: View, sql: &str, task: u64) -> Result<Vec<Row>> {
        if self.most == 0 {
            return Ok(Vec::new());
        }
        view.snapshot.query(sql, &values![task, self.last, self.most as u64 + 1])
    }

    /// Whether the row with this number and these bytes is on the page. If not, the page ends before it.
    fn admits(&mut self, number: u64, bytes: usize) -> bool {
        let fits = self.rows < self.most && self.budget.take(CONTEXT_ITEM + bytes);
        if fits {
            (self.last, self.rows) = (number, self.rows + 1);
        } else {
            self.page.next = Some(self.last);
        }
        fits
    }
}

pub(crate) fn saved(
    view: View,
    id: TaskId,
    stretch: Stretch,
    with_values: bool,
) -> Result<ContextPage<Saved>> {
    let (task, context) = (id.seq(), Context::read(view, id)?);
    let mut pager =
        Pager::new(Stretch { after: stretch.after.max(context.forgotten), ..stretch }, context.totals);
    if context.totals.names == 0 {
        return Ok(pager.page);
    }
    let sql = "SELECT number, name, head FROM saved WHERE task = ?1 AND number > ?2 ORDER BY number NULLS FIRST LIMIT ?3";
    for mut row in pager.rows(view, sql, task)? {
        let (number, name) = (row.bits()?, row.utf8()?);
        let (record, read) = (saved_record(task, &name), decode_saved(task, number, &name, &row.bytes()?));
        // An attempt that was not told of a name would do its step again.
        let saved = if with_values {
            Some(view.aside.explain(record, read)?)
        } else {
            view.aside.skip(record, read)?
        };
        let bytes = saved.as_ref().map_or(0, |saved| {
            saved.topic.as_ref().map_or(0, String::len) + if with_values { saved.bytes as usize } else { 0 }
        });
        if !pager.admits(number, name.len() + bytes) {
            break;
        }
        pager.page.items.extend(saved);
    }
    if with_values {
        add_values(view, task, &mut pager.page.items)?;
    }
    Ok(pager.page)
}

pub(crate) fn saved_by_name(view: View, id: TaskId, name: &str) -> Result<Option<Saved>> {
    let (task, context) = (id.seq(), Context::read(view, id)?);
    if context.totals.names == 0 {
        return Ok(None);
    }
    let Some(mut row) = view.snapshot.query(SAVED_BY_NAME, &values![task, name.as_bytes()])?.pop() else {
        return Ok(None);
    };
    let (_, number, _) = (row.bits()?, row.bits()?, row.utf8()?);
    if number <= context.forgotten {
        return Ok(None);
    }
    let mut saved =
        view.aside.explain(saved_record(task, name), decode_saved(task, number, name, &row.bytes()?))?;
    add_values(view, task, std::slice::from_mut(&mut saved))?;
    Ok(Some(saved))
}

/// For saved values that follow one another.
fn add_values(view: View, task: u64, saved: &mut [Saved]) -> Result<()> {
    let mut numbers = saved.iter().filter(|saved| saved.bytes > 0).map(|saved| saved.number);
    let Some(first) = numbers.next() else { return Ok(()) };
    let sql = "SELECT number, value FROM saved WHERE task = ?1 AND number BETWEEN ?2 AND ?3 ORDER BY number NULLS FIRST";
    let mut stored = BTreeMap::new();
    for mut row in view.snapshot.query(sql, &values![task, first, numbers.next_back().unwrap_or(first)])? {
        stored.insert(row.bits()?, row.bytes()?);
    }
    for saved in saved.iter_mut().filter(|saved| saved.bytes > 0) {
        let number = saved.number.into();
        let read = decode_value(task, number, &stored.remove(&number).unwrap_or_default());
        saved.value = Some(view.aside.explain(saved_record(task, &saved.name), read)?);
    }
    Ok(())
}

pub(crate) fn messages(view: View, id: TaskId, stretch: Stretch) -> Result<ContextPage<Message>> {
    let (task, mut pager) = (id.seq(), Pager::new(stretch, Context::read(view, id)?.totals));
    if pager.page.totals.messages == 0 {
        return Ok(pager.page);
    }
    let sql = "SELECT number, topic, head FROM messages WHERE task = ?1 AND number > ?2 ORDER BY number NULLS FIRST LIMIT ?3";
    for mut row in pager.rows(view, sql, task)? {
        let (number, topic) = (row.bits()?, row.utf8()?);
        if !pager.admits(number, topic.len()) {
            break;
        }
        let read = decode_message(task, number, topic, &row.bytes()?);
        pager.page.items.extend(view.aside.skip(message_record(task, number), read)?);
    }
    Ok(pager.page)
}

pub(crate) fn events(view: View, id: TaskId, stretch: Stretch) -> Result<ContextPage<TaskEvent>> {
    let (task, mut pager) = (id.seq(), Pager::new(stretch, Context::read(view, id)?.totals));
    if pager.page.totals.events <= stretch.after {
        return Ok(pager.page);
    }
    let sql =
        "SELECT number, length(value) FROM events WHERE task = ?1 AND number > ?2 ORDER BY number LIMIT ?3";
    for mut row in pager.rows(view, sql, task)? {
        if !pager.admits(row.bits()?, row.int()?) {
            break;
        }
    }
    let sql =
        "SELECT number, value FROM events WHERE task = ?1 AND number > ?2 AND number <= ?3 ORDER BY number";
    for mut row in view.snapshot.query(sql, &values![task, stretch.after, pager.last])? {
        let cursor = row.bits()?;
        let record = Record::Other(format!("event {cursor} of task t{task}"));
        pager.page.items.extend(view.aside.skip(record, decode_event(task, cursor, &row.bytes()?))?);
    }
    Ok(pager.page)
}
