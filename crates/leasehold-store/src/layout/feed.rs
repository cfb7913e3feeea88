//! The stored form of the feed's events: Protocol Buffers, in which neighbours share a tenant and an error.

use std::sync::Arc;

use leasehold_model::{EventType, Failure, JobId, TaskId, Timestamp, WorkerId};
use leasehold_record::{About, EventRecord, Interests};
use prost::Message;

use super::seal::Seal;
use crate::Result;
use crate::database::unreadable;

/// A row ends after so many events, or bytes of their texts.
const ROW_EVENTS: usize = 400;
const ROW_TEXT_BYTES: usize = 64 << 10;

#[derive(Message)]
struct StoredRow {
    #[prost(message, repeated, tag = 1)]
    events: Vec<StoredEvent>,
}

/// `at`, `seq` and `salt` are differences from those of the event before.
#[derive(Message)]
struct StoredEvent {
    #[prost(uint32, tag = 1)]
    kind: u32,
    #[prost(sint64, tag = 2)]
    at: i64,
    #[prost(sint64, tag = 3)]
    seq: i64,
    #[prost(sint64, tag = 4)]
    salt: i64,
    /// Absent if it is that of the event before, and empty for none.
    #[prost(string, optional, tag = 5)]
    tenant: Option<String>,
    #[prost(string, optional, tag = 6)]
    code: Option<String>,
    #[prost(string, tag = 7)]
    message: String,
    /// Whether its error is that of the event before.
    #[prost(bool, tag = 8)]
    repeats_error: bool,
    /// Of a task's job, or 0.
    #[prost(uint64, tag = 9)]
    job_seq: u64,
    #[prost(uint32, tag = 10)]
    job_salt: u32,
    #[prost(uint32, tag = 11)]
    attempt: u32,
    /// Of a schedule or a worker.
    #[prost(string, tag = 12)]
    name: String,
    #[prost(bytes = "vec", tag = 13)]
    worker_id: Vec<u8>,
}

/// A row of `feed`.
pub(crate) struct FeedRow {
    pub oldest: u64,
    pub newest: u64,
    pub at: Timestamp,
    pub interests: Interests,
    pub data: Vec<u8>,
}

/// The rows for the events that follow a cursor.
pub(crate) fn encode(mut after: u64, mut events: &[EventRecord]) -> Vec<FeedRow> {
    let mut rows = Vec::new();
    while let Some(first) = events.first() {
        let (mut stored, mut text_bytes, mut interests) = (Vec::new(), 0, 0);
        let (mut before, mut numbers) = (None::<&EventRecord>, [0; 3]);
        for event in events.iter().take(ROW_EVENTS) {
            let one = store(event, before, &mut numbers);
            text_bytes += one.message.len() + one.name.len() + one.tenant.as_ref().map_or(0, String::len);
            stored.push(one);
            (before, interests) = (Some(event), interests | event.interests().0);
            if text_bytes >= ROW_TEXT_BYTES {
                break;
            }
        }
        let (oldest, newest) = (after + 1, after + stored.len() as u64);
        (after, events) = (newest, &events[stored.len()..]);
        let data = Seal::of_numbered(oldest, newest).close(&StoredRow { events: stored }.encode_to_vec());
        rows.push(FeedRow {
            oldest,
            newest,
            at: before.unwrap_or(first).at,
            interests: Interests(interests),
            data,
        });
    }
    rows
}

/// `numbers` has the time, the sequence number and the salt of the event before.
fn store(event: &EventRecord, before: Option<&EventRecord>, numbers: &mut [i64; 3]) -> StoredEvent {
    let mut stored = StoredEvent { kind: EventRecord::code_of(event.kind), ..StoredEvent::default() };
    let (seq, salt, job) = match &event.about {
        About::Task(id, job) => (id.seq(), id.salt(), *job),
        About::Attempt(id, job, number, worker) => {
            (stored.attempt, stored.name) = (*number, worker.to_string());
            (id.seq(), id.salt(), *job)
        }
        About::Job(id) => (id.seq(), id.salt(), None),
        About::Schedule(name) => {
            stored.name = name.to_string();
            (0, 0, None)
        }
        About::Worker(id, name) => {
            (stored.worker_id, stored.name) = (id.to_bytes().into(), name.to_string());
            (0, 0, None)
        }
    };
    (stored.job_seq, stored.job_salt) = job.map_or((0, 0), |job| (job.seq(), job.salt()));
    let own = [event.at.as_millis(), seq.cast_signed(), salt.into()];
    [stored.at, stored.seq, stored.salt] = std::array::from_fn(|at| own[at].wrapping_sub(numbers[at]));
    *numbers = own;
    if before.is_none_or(|before| before.tenant != event.tenant) {
        stored.tenant = Some(event.tenant.as_deref().unwrap_or_default().into());
    }
    match &event.error {
        Some(_) if before.is_some_and(|before| before.error == event.error) => stored.repeats_error = true,
        Some(error) => (stored.code, stored.message) = (Some(error.code.clone()), error.message.clone()),
        None => {}
    }
    stored
}

/// The events of a row, in order.
pub(crate) fn decode(oldest: u64, newest: u64, data: &[u8]) -> Result<Vec<EventRecord>> {
    let row = StoredRow::decode(Seal::of_numbered(oldest, newest).require(data)?).map_err(unreadable)?;
    let (mut events, mut numbers) = (Vec::<EventRecord>::with_capacity(row.events.len()), [0_i64; 3]);
    for stored in row.events {
        let differences = [stored.at, stored.seq, stored.salt];
        numbers = std::array::from_fn(|at| numbers[at].wrapping_add(differences[at]));
        let (seq, salt) = (numbers[1].cast_unsigned(), numbers[2] as u32);
        let kind =
            EventRecord::type_of(stored.kind).ok_or_else(|| unreadable("a type of event is unknown"))?;
        let job = (stored.job_seq != 0).then_some(JobId::new(stored.job_seq, stored.job_salt));
        let about = match kind {
            EventType::AttemptFailed | EventType::AttemptLost => {
                About::Attempt(TaskId::new(seq, salt), job, stored.attempt, stored.name.into())
            }
            EventType::JobSucceeded
            | EventType::JobFailed
            | EventType::JobCancelled
            | EventType::JobRetried => About::Job(JobId::new(seq, salt)),
            EventType::ScheduleMissed | EventType::ScheduleStuck => About::Schedule(stored.name.into()),
            EventType::WorkerDied => {
                let id = stored.worker_id.try_into().map_err(|_| unreadable("a worker's id is malformed"))?;
                About::Worker(WorkerId::from_bytes(id), stored.name.into())
            }
            _ => About::Task(TaskId::new(seq, salt), job),
        };
        let tenant = match stored.tenant {
            Some(tenant) => (!tenant.is_empty()).then(|| Arc::from(tenant)),
            None => events.last().and_then(|before| before.tenant.clone()),
        };
        let error = match stored.code {
            Some(code) => Some(Box::new(Failure::new(code, stored.message))),
            None => events.last().filter(|_| stored.repeats_error).and_then(|before| before.error.clone()),
        };
        events.push(EventRecord { kind, at: Timestamp::from_millis(numbers[0]), tenant, about, error });
    }
    Ok(events)
}
