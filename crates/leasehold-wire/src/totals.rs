//! How much a task keeps, and the rules for adding to it.
//!
//! The engine applies these rules, and so does a worker before it accepts a note. A note that a worker has accepted
//! during an outage is therefore not refused afterwards.

use leasehold_model::limits::{
    CHILDREN, EVENT_BYTES, MAILBOX_BYTES, MAILBOX_MESSAGES, SAVED_BYTES, SAVED_NAMES, TASK_EVENT_BYTES,
    TASK_EVENTS,
};
use leasehold_model::{Json, Refusal, Saved, SavedKind, code};
use serde::{Deserialize, Serialize};

/// The counts of one task's saved values, messages and events.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Totals {
    /// The names that are saved.
    pub names: u32,
    /// The bytes of their values.
    pub bytes: u64,
    /// How many of them are children.
    pub children: u32,
    /// The highest number that a name has had.
    pub last_name: u32,
    /// The messages in the mailbox.
    pub messages: u32,
    /// The bytes of their values.
    pub message_bytes: u64,
    /// The highest number that a message has had.
    pub last_message: u64,
    /// The events, which is also the cursor of the last.
    pub events: u64,
    /// The bytes of their values.
    pub event_bytes: u64,
    /// The attempt that last wrote numbered notes, and the sequence number of its last.
    pub last_note: (u32, u64),
    /// The [`Note::digest`](crate::Note::digest) of that last one.
    pub last_digest: u32,
}

fn too_large(message: String) -> Refusal {
    Refusal::new(code::TOO_LARGE, message)
}

/// The refusal of a verb whose name another verb has used.
pub fn name_taken(old: &Saved, wanted: SavedKind) -> Refusal {
    let (name, had, wants) = (&old.name, old.kind.verb(), wanted.verb());
    let message = format!(
        "{name:?} was saved by `{had}`, so `{wants}` cannot use that name: choose another, or retry the task with --forget"
    );
    Refusal::new(code::CONFLICT, message)
}

impl Totals {
    /// Counts a value in, in place of the one that has its name, and gives it its number.
    ///
    /// It gives false, and counts nothing, if the old one is to stay: the first result of a step stands.
    pub fn save(&mut self, new: &mut Saved, old: Option<&Saved>) -> Result<bool, Refusal> {
        use SavedKind::{Child, Message, Receiving, Timeout, Value};
        match old.map(|old| (old, old.kind, new.kind)) {
            None | Some((_, Value, Value) | (_, Receiving, Message | Timeout)) => {}
            Some((_, had, wanted)) if had.verb() == wanted.verb() => return Ok(false),
            Some((old, _, wanted)) => return Err(name_taken(old, wanted)),
        }
        let name = &new.name;
        let bytes = self.bytes.saturating_sub(old.map_or(0, |old| old.bytes.into())) + u64::from(new.bytes);
        if old.is_none() && self.names >= SAVED_NAMES {
            return Err(too_large(format!(
                "{name:?} would pass the limit of {SAVED_NAMES} saved names for one task: \
                 keep a checkpoint under one name with `save`, or go on in a new task"
            )));
        }
        if bytes > SAVED_BYTES {
            return Err(too_large(format!(
                "{name:?} would pass the limit of {} MiB of saved values for one task: \
                 save large data as files, with `ctx save NAME --files PATH`",
                SAVED_BYTES >> 20
            )));
        }
        if new.kind == Child && self.children >= CHILDREN {
            return Err(too_large(format!(
                "{name:?} would pass the limit of {CHILDREN} children for one task: give each child more to do"
            )));
        }
        if old.is_none() {
            (self.names, self.last_name) = (self.names + 1, self.last_name.saturating_add(1));
        }
        new.number = old.map_or(self.last_name, |old| old.number);
        self.bytes = bytes;
        self.children += u32::from(new.kind == Child);
        Ok(true)
    }

    /// Counts a name out.
    pub fn forget(&mut self, old: &Saved) {
        self.names = self.names.saturating_sub(1);
        self.bytes = self.bytes.saturating_sub(old.bytes.into());
        self.children = self.children.saturating_sub((old.kind == SavedKind::Child).into());
    }

    /// Counts all names out. Messages and events stay.
    pub fn forget_all(&mut self) {
        (self.names, self.bytes, self.children) = (0, 0, 0);
    }

    /// Counts an event in, and gives its cursor.
    pub fn emit(&mut self, value: &Json) -> Result<u64, Refusal> {
        let bytes = value.as_str().len();
        if bytes > EVENT_BYTES {
            return Err(too_large(format!(
                "the event has {bytes} bytes, and the limit is {} KiB: send it in parts",
                EVENT_BYTES >> 10
            )));
        }
        if self.events >= TASK_EVENTS || self.event_bytes + bytes as u64 > TASK_EVENT_BYTES {
            return Err(too_large(format!(
                "the event would pass the limit of {TASK_EVENTS} events or {} MiB for one task: write to the log instead",
                TASK_EVENT_BYTES >> 20
            )));
        }
        (self.events, self.event_bytes) = (self.events + 1, self.event_bytes + bytes as u64);
        Ok(self.events)
    }

    /// Counts a message of this many bytes in, and gives its number.
    pub fn send(&mut self, bytes: u32) -> Result<u64, Refusal> {
        if self.messages >= MAILBOX_MESSAGES || self.message_bytes + u64::from(bytes) > MAILBOX_BYTES {
            return Err(too_large(format!(
                "the task's mailbox is at its limit of {MAILBOX_MESSAGES} messages or {} MiB: \
                 wait until it has received some",
                MAILBOX_BYTES >> 20
            )));
        }
        (self.messages, self.message_bytes) = (self.messages + 1, self.message_bytes + u64::from(bytes));
        self.last_message += 1;
        Ok(self.last_message)
    }

    /// Counts a message of this many bytes out.
    pub fn take(&mut self, bytes: u32) {
        self.messages = self.messages.saturating_sub(1);
        self.message_bytes = self.message_bytes.saturating_sub(bytes.into());
    }
}

#[cfg(test)]
mod tests {
    use leasehold_model::Timestamp;

    use super::*;

    fn saved(kind: SavedKind, bytes: u32) -> Saved {
        let mut saved = Saved::new("name".into(), kind, 1, Timestamp::EPOCH);
        saved.bytes = bytes;
        saved
    }

    fn text(bytes: usize) -> Json {
        Json::from_value(&"x".repeat(bytes - 2)).unwrap()
    }

    /// From these totals there is room for one more, and the next is refused in these words and not counted.
    fn assert_last<T>(mut totals: Totals, words: &str, add: impl Fn(&mut Totals) -> Result<T, Refusal>) {
        assert!(add(&mut totals).is_ok(), "{words}");
        let full = totals;
        let refusal = add(&mut totals).err().expect(words);
        assert_eq!((&*refusal.code, totals), (code::TOO_LARGE, full));
        assert!(refusal.message.contains(words), "{refusal}");
    }

    #[test]
    fn each_bound_can_be_reached_and_not_passed() {
        let none = Totals::default();
        let save = |kind| move |totals: &mut Totals| totals.save(&mut saved(kind, 9), None);
        let (step, child) = (save(SavedKind::Step), save(SavedKind::Child));
        assert_last(Totals { names: SAVED_NAMES - 1, ..none }, "200000 saved names", step);
        assert_last(Totals { bytes: SAVED_BYTES - 9, ..none }, "512 MiB", step);
        assert_last(Totals { children: CHILDREN - 1, ..none }, "100000 children", child);
        let send = |totals: &mut Totals| totals.send(9);
        assert_last(Totals { messages: MAILBOX_MESSAGES - 1, ..none }, "100000 messages", send);
        assert_last(Totals { message_bytes: MAILBOX_BYTES - 9, ..none }, "256 MiB", send);
        let emit = |totals: &mut Totals| totals.emit(&text(9));
        assert_last(Totals { events: TASK_EVENTS - 1, ..none }, "1000000 events", emit);
        assert_last(Totals { event_bytes: TASK_EVENT_BYTES - 9, ..none }, "256 MiB", emit);
        let emit = |totals: &mut Totals| totals.emit(&text(EVENT_BYTES + totals.events as usize));
        assert_last(none, "16 KiB", emit);
    }

    #[test]
    fn a_full_task_can_still_overwrite_a_checkpoint_with_one_that_is_no_larger() {
        let mut totals = Totals { names: SAVED_NAMES, bytes: SAVED_BYTES, ..Totals::default() };
        let old = saved(SavedKind::Value, 9);
        assert!(totals.save(&mut saved(SavedKind::Value, 10), Some(&old)).is_err());
        assert_eq!(totals.save(&mut saved(SavedKind::Value, 9), Some(&old)), Ok(true));
    }
}
