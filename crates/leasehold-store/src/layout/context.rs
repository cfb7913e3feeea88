//! The stored forms of a task's totals, saved values, messages and events.
//!
//! A saved value and a message have a head apart from their value, each with a checksum of its own. So the engine
//! can be told of one without a byte of its value being read.

use leasehold_model::{Json, Message, Saved, TaskEvent, TaskId, Timestamp};
use leasehold_wire::Totals;
use prost::Message as _;

use super::from_json;
use super::seal::Seal;
use crate::Result;
use crate::database::unreadable;

#[derive(prost::Message)]
struct StoredTotals {
    #[prost(uint32, tag = 1)]
    names: u32,
    #[prost(uint64, tag = 2)]
    bytes: u64,
    #[prost(uint32, tag = 3)]
    children: u32,
    #[prost(uint32, tag = 4)]
    last_name: u32,
    #[prost(uint32, tag = 5)]
    messages: u32,
    #[prost(uint64, tag = 6)]
    message_bytes: u64,
    #[prost(uint64, tag = 7)]
    last_message: u64,
    #[prost(uint64, tag = 8)]
    events: u64,
    #[prost(uint64, tag = 9)]
    event_bytes: u64,
    #[prost(uint32, tag = 10)]
    note_attempt: u32,
    #[prost(uint64, tag = 11)]
    note_number: u64,
    #[prost(fixed32, tag = 12)]
    last_digest: u32,
}

#[derive(prost::Message)]
struct SavedHead {
    #[prost(string, tag = 1)]
    kind: String,
    #[prost(uint32, tag = 2)]
    bytes: u32,
    #[prost(int64, optional, tag = 3)]
    until: Option<i64>,
    #[prost(string, optional, tag = 4)]
    topic: Option<String>,
    /// 0 for none.
    #[prost(uint64, tag = 5)]
    child: u64,
    #[prost(fixed32, tag = 6)]
    child_salt: u32,
    #[prost(uint32, tag = 7)]
    attempt: u32,
    #[prost(int64, tag = 8)]
    started_at: i64,
    #[prost(int64, tag = 9)]
    saved_at: i64,
    #[prost(string, optional, tag = 10)]
    files: Option<String>,
}

#[derive(prost::Message)]
struct MessageHead {
    #[prost(uint32, tag = 1)]
    bytes: u32,
    #[prost(int64, tag = 2)]
    sent_at: i64,
}

#[derive(prost::Message)]
struct StoredEvent {
    #[prost(uint32, tag = 1)]
    attempt: u32,
    #[prost(int64, tag = 2)]
    at: i64,
    #[prost(bytes = "vec", tag = 3)]
    value: Vec<u8>,
}

fn decode<T: prost::Message + Default>(seal: Seal, stored: &[u8]) -> Result<T> {
    T::decode(seal.require(stored)?).map_err(unreadable)
}

pub(crate) fn encode_totals(task: TaskId, totals: Totals) -> Vec<u8> {
    let Totals {
        names,
        bytes,
        children,
        last_name,
        messages,
        message_bytes,
        last_message,
        events,
        event_bytes,
        last_note: (note_attempt, note_number),
        last_digest,
    } = totals;
    let stored = StoredTotals {
        names,
        bytes,
        children,
        last_name,
        messages,
        message_bytes,
        last_message,
        events,
        event_bytes,
        note_attempt,
        note_number,
        last_digest,
    };
    Seal::of_numbered(task.seq(), task.salt().into()).close(&stored.encode_to_vec())
}

pub(crate) fn decode_totals(task: TaskId, stored: &[u8]) -> Result<Totals> {
    let stored: StoredTotals = decode(Seal::of_numbered(task.seq(), task.salt().into()), stored)?;
    Ok(Totals {
        names: stored.names,
        bytes: stored.bytes,
        children: stored.children,
        last_name: stored.last_name,
        messages: stored.messages,
        message_bytes: stored.message_bytes,
        last_message: stored.last_message,
        events: stored.events,
        event_bytes: stored.event_bytes,
        last_note: (stored.note_attempt, stored.note_number),
        last_digest: stored.last_digest,
    })
}

pub(crate) fn encode_saved(task: u64, saved: &Saved) -> Vec<u8> {
    let head = SavedHead {
        kind: saved.kind.as_str().to_owned(),
        bytes: saved.bytes,
        until: saved.until.map(Timestamp::as_millis),
        topic: saved.topic.clone(),
        child: saved.child.map_or(0, TaskId::seq),
        child_salt: saved.child.map_or(0, TaskId::salt),
        attempt: saved.attempt,
        started_at: saved.started_at.as_millis(),
        saved_at: saved.saved_at.as_millis(),
        files: saved.files.map(|tree| tree.to_string()),
    };
    Seal::of_numbered(task, saved.number.into()).text(&saved.name).close(&head.encode_to_vec())
}

/// It comes without its value.
pub(crate) fn decode_saved(task: u64, number: u64, name: &str, stored: &[u8]) -> Result<Saved> {
    let head: SavedHead = decode(Seal::of_numbered(task, number).text(name), stored)?;
    let (kind, saved_at) = (head.kind.parse().map_err(unreadable)?, Timestamp::from_millis(head.saved_at));
    let mut saved = Saved::new(name.to_owned(), kind, head.attempt, saved_at);
    saved.number = number.try_into().map_err(unreadable)?;
    saved.bytes = head.bytes;
    saved.until = head.until.map(Timestamp::from_millis);
    saved.topic = head.topic;
    saved.files = head.files.map(|tree| tree.parse()).transpose().map_err(unreadable)?;
    saved.child = (head.child != 0).then(|| TaskId::new(head.child, head.child_salt));
    saved.started_at = Timestamp::from_millis(head.started_at);
    Ok(saved)
}

pub(crate) fn encode_message(task: u64, message: &Message) -> Vec<u8> {
    let head = MessageHead { bytes: message.bytes, sent_at: message.sent_at.as_millis() };
    Seal::of_numbered(task, message.number).text(&message.topic).close(&head.encode_to_vec())
}

/// It comes without its value.
pub(crate) fn decode_message(task: u64, number: u64, topic: String, stored: &[u8]) -> Result<Message> {
    let head: MessageHead = decode(Seal::of_numbered(task, number).text(&topic), stored)?;
    let mut message = Message::new(number, topic, None, Timestamp::from_millis(head.sent_at));
    message.bytes = head.bytes;
    Ok(message)
}

/// The value of a saved name or of a message. No bytes stand for none, which the head says too.
pub(crate) fn encode_value(task: u64, number: u64, value: Option<&Json>) -> Vec<u8> {
    value.map_or_else(Vec::new, |value| Seal::of_numbered(task, number).close(value.as_str().as_bytes()))
}

/// For a value that its head says is there.
pub(crate) fn decode_value(task: u64, number: u64, stored: &[u8]) -> Result<Json> {
    from_json(Seal::of_numbered(task, number).require(stored)?)
}

pub(crate) fn encode_event(task: u64, event: &TaskEvent) -> Vec<u8> {
    let value = event.value.as_str().as_bytes().to_vec();
    let stored = StoredEvent { attempt: event.attempt, at: event.at.as_millis(), value };
    Seal::of_numbered(task, event.cursor).close(&stored.encode_to_vec())
}

pub(crate) fn decode_event(task: u64, cursor: u64, stored: &[u8]) -> Result<TaskEvent> {
    let StoredEvent { attempt, at, value } = decode(Seal::of_numbered(task, cursor), stored)?;
    Ok(TaskEvent::new(cursor, attempt, Timestamp::from_millis(at), from_json(&value)?))
}
