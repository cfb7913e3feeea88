//! What a store should hold of one task's context, with the engine's way of changing it.

use std::collections::BTreeMap;

use leasehold_model::{Json, Message, Saved, SavedKind, TaskEvent, TaskId};
use leasehold_record::{Batch, ContextQuestion, ContextWrite, FoundContext};
use leasehold_store::{ContextPage, Result, Store, Stretch};
use leasehold_wire::Totals;

use crate::fixtures::{SALT, at};

/// Names and topics that a database might confuse or refuse.
pub const ODD_NAMES: [&str; 8] = ["a", "A", "a ", "a\0", "a\u{ffff}", "%_'\"\\", "ü🦀", "{a,b}"];

#[derive(Clone, Default)]
pub struct Kept {
    pub totals: Totals,
    pub saved: BTreeMap<String, Saved>,
    pub mailbox: BTreeMap<u64, Message>,
    pub events: Vec<TaskEvent>,
}

/// Gathers the changes of one commit. A name may be saved only once in it, and forgetting comes first.
pub struct Edit {
    pub kept: Kept,
    write: ContextWrite,
}

impl Edit {
    pub fn new(task: TaskId, kept: Kept) -> Self {
        Self { kept, write: ContextWrite::new(task) }
    }

    pub fn forget_all(&mut self) {
        self.kept.saved.clear();
        self.kept.totals.forget_all();
        self.write.forgets_all = true;
    }

    pub fn forget(&mut self, name: &str) {
        if let Some(old) = self.kept.saved.remove(name) {
            self.kept.totals.forget(&old);
            self.write.forgotten.push(old.name);
        }
    }

    /// It does nothing if the engine would keep what the name has.
    pub fn save(&mut self, mut saved: Saved) {
        let old = self.kept.saved.get(&saved.name);
        if self.kept.totals.save(&mut saved, old) == Ok(true) {
            self.kept.saved.insert(saved.name.clone(), saved.clone());
            self.write.saved.push(saved);
        }
    }

    pub fn save_value(&mut self, name: &str, value: Json) {
        self.save(Saved::new(name.into(), SavedKind::Value, 1, at(4)).with_value(Some(value)));
    }

    pub fn take(&mut self, number: u64) {
        self.kept.totals.take(self.kept.mailbox.remove(&number).unwrap().bytes);
        self.write.taken.push(number);
    }

    pub fn send(&mut self, topic: &str, value: Option<Json>) {
        let mut message = Message::new(0, topic.into(), value, at(5));
        message.number = self.kept.totals.send(message.bytes).unwrap();
        self.kept.mailbox.insert(message.number, message.clone());
        self.write.sent.push(message);
    }

    pub fn emit(&mut self, value: Json) {
        let event = TaskEvent::new(self.kept.totals.emit(&value).unwrap(), 2, at(6), value);
        self.kept.events.push(event.clone());
        self.write.events.push(event);
    }

    /// The changes so far. The next ones go into another commit.
    pub fn take_write(&mut self) -> ContextWrite {
        let next = ContextWrite::new(self.write.task);
        let mut write = std::mem::replace(&mut self.write, next.clone());
        if write != (ContextWrite { forgets_all: true, ..next }) {
            write.totals = Some(self.kept.totals);
        }
        write
    }

    pub fn batch(&mut self) -> Batch {
        Batch { contexts: vec![self.take_write()], ..Batch::default() }
    }
}

/// Every page of a list, each of which must have these totals.
pub async fn pages<T>(
    totals: Totals,
    first: Stretch,
    read: impl AsyncFn(Stretch) -> Result<ContextPage<T>>,
) -> Vec<Vec<T>> {
    let (mut pages, mut next) = (Vec::new(), Some(first.after));
    while let Some(after) = next {
        let page = read(Stretch { after, ..first }).await.unwrap();
        assert!(page.totals == totals && page.items.len() <= first.limit && page.next != next);
        pages.push(page.items);
        next = page.next;
    }
    pages
}

fn bare(saved: &Saved) -> Saved {
    let mut saved = saved.clone();
    saved.value = None;
    saved
}

impl Kept {
    pub fn apply(&mut self, write: &ContextWrite) {
        if write.forgets_all {
            self.saved.clear();
            self.totals.forget_all();
        }
        self.totals = write.totals.unwrap_or(self.totals);
        write.forgotten.iter().for_each(|name| _ = self.saved.remove(name));
        write.taken.iter().for_each(|number| _ = self.mailbox.remove(number));
        for saved in &write.saved {
            self.saved.insert(saved.name.clone(), saved.clone());
        }
        for message in &write.sent {
            self.mailbox.insert(message.number, message.clone());
        }
        self.events.extend_from_slice(&write.events);
    }

    pub fn answer(&self, question: &ContextQuestion) -> FoundContext {
        let mut message = self.mailbox.values().find(|it| question.topics.contains(&it.topic)).cloned();
        if let Some(message) = message.as_mut().filter(|_| !question.wants_value) {
            message.value = None;
        }
        let saved = self.saved.values().filter(|saved| question.names.contains(&saved.name));
        FoundContext { task: question.task, totals: self.totals, saved: saved.map(bare).collect(), message }
    }

    /// Reads the context in every way that a client can, in pages of this size, and compares.
    pub async fn check(&self, store: &dyn Store, id: TaskId, first: Stretch) {
        let mut saved: Vec<_> = self.saved.values().cloned().collect();
        saved.sort_by_key(|saved| saved.number);
        let read = pages(self.totals, first, async |stretch| store.saved(id, stretch, true).await).await;
        assert!(read.concat() == saved, "what {id} has saved");
        let read = pages(self.totals, first, async |stretch| store.saved(id, stretch, false).await).await;
        assert_eq!(read.concat(), saved.iter().map(bare).collect::<Vec<_>>());
        for name in ODD_NAMES {
            assert!(store.saved_by_name(id, name.into()).await.unwrap().as_ref() == self.saved.get(name));
        }
        let mut mailbox: Vec<_> = self.mailbox.values().cloned().collect();
        mailbox.iter_mut().for_each(|message| message.value = None);
        let read = pages(self.totals, first, async |stretch| store.messages(id, stretch).await).await;
        assert_eq!(read.concat(), mailbox);
        let read = pages(self.totals, first, async |stretch| store.events(id, stretch).await).await;
        assert!(read.concat() == self.events, "the events of {id}");

        let guessed = store.saved(TaskId::new(id.seq(), SALT + 1), first, true).await;
        assert_eq!(guessed, Ok(ContextPage { items: Vec::new(), next: None, totals: Totals::default() }));
    }
}
