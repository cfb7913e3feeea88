//! The stored contexts of tasks.

use std::collections::BTreeMap;

use leasehold_model::{Message, Saved, TaskEvent, TaskId};
use leasehold_record::{ContextQuestion, ContextWrite, FoundContext};
use leasehold_wire::Totals;

use super::Store;

#[derive(Clone, Default)]
pub struct ContextRow {
    pub totals: Totals,
    pub saved: BTreeMap<String, Saved>,
    pub mailbox: BTreeMap<u64, Message>,
    pub events: Vec<TaskEvent>,
}

impl ContextRow {
    /// Whether its totals count what it has.
    fn adds_up(&self) -> bool {
        let Totals { names, bytes, messages, message_bytes, events, .. } = self.totals;
        let saved_bytes: u64 = self.saved.values().map(|saved| u64::from(saved.bytes)).sum();
        let mail_bytes: u64 = self.mailbox.values().map(|message| u64::from(message.bytes)).sum();
        (names as usize, bytes, messages as usize, message_bytes)
            == (self.saved.len(), saved_bytes, self.mailbox.len(), mail_bytes)
            && self.events.iter().map(|event| event.cursor).eq(1..=events)
    }
}

impl Store {
    pub fn context(&self, seq: u64) -> Option<&ContextRow> {
        self.contexts.get(&seq)
    }

    /// Whether a task's mailbox has a message with one of these topics.
    pub fn has_mail(&self, id: TaskId, topics: &[String]) -> bool {
        self.context(id.seq())
            .is_some_and(|row| row.mailbox.values().any(|message| topics.contains(&message.topic)))
    }

    pub(super) fn write_context(&mut self, write: &ContextWrite) -> Result<(), &'static str> {
        if !self.task(write.task).is_some_and(|row| row.progress.course.has_context) {
            return Err("has a context, and is not stored as having one");
        }
        let row = self.contexts.entry(write.task.seq()).or_default();
        if write.forgets_all {
            row.saved.clear();
            row.totals.forget_all();
        }
        row.saved.retain(|name, _| !write.forgotten.contains(name));
        row.saved.extend(write.saved.iter().map(|saved| (saved.name.clone(), saved.clone())));
        for number in &write.taken {
            row.mailbox.remove(number).ok_or("has a message taken that is not in its mailbox")?;
        }
        row.mailbox.extend(write.sent.iter().map(|message| (message.number, message.clone())));
        row.events.extend(write.events.iter().cloned());
        row.totals = write.totals.unwrap_or(row.totals);
        row.adds_up().then_some(()).ok_or("has totals that do not count its context")
    }

    /// It has room for the value of only one message, so that the others must be asked for again.
    pub(super) fn find_contexts(&self, questions: Vec<ContextQuestion>) -> Vec<FoundContext> {
        let mut has_room = true;
        let find = |ContextQuestion { task, names, topics, wants_value }| {
            let Some(row) = self.context(task) else {
                return FoundContext { task, ..FoundContext::default() };
            };
            let mut saved: Vec<Saved> =
                names.iter().filter_map(|name| row.saved.get(name)).cloned().collect();
            saved.iter_mut().for_each(|saved| saved.value = None);
            let mut message = row.mailbox.values().find(|message| topics.contains(&message.topic)).cloned();
            if let Some(message) = &mut message
                && !(wants_value && std::mem::take(&mut has_room))
            {
                message.value = None;
            }
            FoundContext { task, totals: row.totals, saved, message }
        };
        questions.into_iter().map(find).collect()
    }
}
