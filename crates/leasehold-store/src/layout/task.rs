//! The stored forms of a task's head, progress and attempts: Protocol Buffers, which are small, quick
//! to write, and can gain fields. What is rare is nested as the model's JSON.

use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use leasehold_model::{JobId, Json, MAX_DURATION, TaskId, Timestamp, Usage, WorkerId};
use leasehold_record::{
    AttemptEnd, AttemptRecord, Course, Grantee, Member, Parent, PollId, Progress, TaskHead,
};
use leasehold_wire::Dial;
use prost::Message;

use super::course::StoredCourse;
use super::tally::{state_code, state_of};
use super::{from_json, to_json};
use crate::Result;
use crate::database::unreadable;

#[derive(Message)]
struct StoredHead {
    #[prost(fixed32, tag = 1)]
    salt: u32,
    #[prost(int64, tag = 2)]
    submitted_at: i64,
    /// 0 for none.
    #[prost(uint64, tag = 3)]
    job: u64,
    #[prost(fixed32, tag = 4)]
    job_salt: u32,
    #[prost(uint32, tag = 5)]
    step: u32,
    #[prost(uint32, optional, tag = 6)]
    index: Option<u32>,
    #[prost(bytes = "vec", optional, tag = 7)]
    firing: Option<Vec<u8>>,
    #[prost(uint32, tag = 8)]
    weight: u32,
    /// 0 for none.
    #[prost(uint64, tag = 9)]
    parent: u64,
    #[prost(fixed32, tag = 10)]
    parent_salt: u32,
    #[prost(uint32, tag = 11)]
    depth: u32,
}

#[derive(Message)]
struct StoredProgress {
    #[prost(uint32, tag = 1)]
    state: u32,
    #[prost(int64, optional, tag = 2)]
    not_before: Option<i64>,
    #[prost(uint32, tag = 3)]
    failures: u32,
    #[prost(uint32, tag = 4)]
    losses: u32,
    #[prost(message, repeated, tag = 5)]
    attempts: Vec<StoredAttempt>,
    #[prost(bytes = "vec", optional, tag = 6)]
    error: Option<Vec<u8>>,
    #[prost(int64, optional, tag = 7)]
    finished_at: Option<i64>,
    #[prost(uint32, tag = 8)]
    output_weight: u32,
    /// Absent for a plain task.
    #[prost(message, optional, boxed, tag = 9)]
    course: Option<Box<StoredCourse>>,
}

#[derive(Message)]
struct StoredArchive {
    #[prost(message, repeated, tag = 1)]
    attempts: Vec<StoredAttempt>,
}

#[derive(Message)]
struct StoredAttempt {
    #[prost(uint32, tag = 1)]
    number: u32,
    #[prost(bytes = "vec", tag = 2)]
    secret: Vec<u8>,
    #[prost(string, tag = 3)]
    worker: String,
    #[prost(bytes = "vec", optional, tag = 4)]
    grantee: Option<Vec<u8>>,
    #[prost(uint64, tag = 5)]
    incarnation: u64,
    #[prost(uint64, tag = 6)]
    dial: u64,
    #[prost(uint64, tag = 7)]
    ttl_ms: u64,
    #[prost(bytes = "vec", optional, tag = 8)]
    devices: Option<Vec<u8>>,
    #[prost(int64, tag = 9)]
    started_at: i64,
    #[prost(string, optional, tag = 10)]
    stopping: Option<String>,
    /// The next four fields count only if this one is present.
    #[prost(string, optional, tag = 11)]
    outcome: Option<String>,
    #[prost(sint64, tag = 12)]
    lasted_ms: i64,
    #[prost(sint32, optional, tag = 13)]
    exit_code: Option<i32>,
    #[prost(bytes = "vec", optional, tag = 14)]
    error: Option<Vec<u8>>,
    #[prost(bool, tag = 15)]
    admitted: bool,
    /// The identity of a worker on the HTTP routes. The number of its poll is then in `dial`.
    #[prost(bytes = "vec", optional, tag = 16)]
    poller: Option<Vec<u8>>,
    /// The usage, which is known if the first is present.
    #[prost(uint64, optional, tag = 17)]
    cpu_ms: Option<u64>,
    #[prost(uint64, tag = 18)]
    peak_memory: u64,
    #[prost(bool, tag = 19)]
    is_ahead: bool,
}

/// Replaces what is in `out`.
fn encode(message: &impl Message, out: &mut Vec<u8>) {
    out.clear();
    message.encode(out).expect("a vector grows as needed");
}

pub(crate) fn encode_head(head: &TaskHead, out: &mut Vec<u8>) {
    let TaskHead { id, member, parent, firing, submitted_at, weight } = head;
    let head = StoredHead {
        salt: id.salt(),
        submitted_at: submitted_at.as_millis(),
        job: member.map_or(0, |member| member.job.seq()),
        job_salt: member.map_or(0, |member| member.job.salt()),
        step: member.map_or(0, |member| member.step),
        index: member.and_then(|member| member.index),
        firing: firing.as_ref().map(to_json),
        weight: *weight,
        parent: parent.map_or(0, |parent| parent.id.seq()),
        parent_salt: parent.map_or(0, |parent| parent.id.salt()),
        depth: parent.map_or(0, |parent| parent.depth),
    };
    encode(&head, out);
}

pub(crate) fn decode_head(seq: u64, bytes: &[u8]) -> Result<TaskHead> {
    let StoredHead {
        salt,
        submitted_at,
        job,
        job_salt,
        step,
        index,
        firing,
        weight,
        parent,
        parent_salt,
        depth,
    } = StoredHead::decode(bytes).map_err(unreadable)?;
    Ok(TaskHead {
        id: TaskId::new(seq, salt),
        member: (job != 0).then(|| Member { job: JobId::new(job, job_salt), step, index }),
        parent: (parent != 0).then(|| Parent { id: TaskId::new(parent, parent_salt), depth }),
        firing: firing.as_deref().map(from_json).transpose()?,
        submitted_at: Timestamp::from_millis(submitted_at),
        weight,
    })
}

/// Reads an input, an item or an output.
pub(crate) fn decode_json(bytes: &[u8]) -> Result<Option<Json>> {
    (!bytes.is_empty()).then(|| from_json(bytes)).transpose()
}

pub(crate) fn encode_progress(progress: &Progress, out: &mut Vec<u8>) {
    let Progress { state, not_before, failures, losses, attempts, error, output_weight, finished_at, course } =
        progress;
    let stored = StoredProgress {
        state: state_code(*state) as u32,
        not_before: not_before.map(Timestamp::as_millis),
        failures: *failures,
        losses: *losses,
        attempts: attempts.iter().map(StoredAttempt::from).collect(),
        error: error.as_ref().map(to_json),
        finished_at: finished_at.map(Timestamp::as_millis),
        output_weight: *output_weight,
        course: (*course != Course::PLAIN).then(|| Box::new(course.into())),
    };
    encode(&stored, out);
}

pub(crate) fn decode_progress(bytes: &[u8]) -> Result<Progress> {
    let stored = StoredProgress::decode(bytes).map_err(unreadable)?;
    let course = stored.course.map_or(Ok(Course::PLAIN), |course| course.into_course())?;
    let numbers = || stored.attempts.iter().map(|attempt| attempt.number);
    // The engine counts on from these, and finds an attempt by its number.
    let is_count = |count: u32| count < u32::MAX / 2;
    if !numbers().is_sorted_by(|a, b| a < b)
        || !numbers()
            .chain([stored.failures, stored.losses, course.suspensions, course.last_suspended])
            .all(is_count)
    {
        return Err(unreadable("its attempts are miscounted"));
    }
    Ok(Progress {
        state: state_of(stored.state as usize)?,
        not_before: stored.not_before.map(Timestamp::from_millis),
        failures: stored.failures,
        losses: stored.losses,
        attempts: stored.attempts.into_iter().map(StoredAttempt::into_record).collect::<Result<_>>()?,
        error: stored.error.as_deref().map(from_json).transpose()?,
        output_weight: stored.output_weight,
        finished_at: stored.finished_at.map(Timestamp::from_millis),
        course,
    })
}

pub(crate) fn encode_archive<'a>(attempts: impl IntoIterator<Item = &'a AttemptRecord>, out: &mut Vec<u8>) {
    encode(&StoredArchive { attempts: attempts.into_iter().map(StoredAttempt::from).collect() }, out);
}

pub(crate) fn decode_archive(bytes: &[u8]) -> Result<Vec<AttemptRecord>> {
    let stored = StoredArchive::decode(bytes).map_err(unreadable)?;
    stored.attempts.into_iter().map(StoredAttempt::into_record).collect()
}

impl From<&AttemptRecord> for StoredAttempt {
    fn from(attempt: &AttemptRecord) -> Self {
        // Naming every field makes a new one a compile error here.
        let AttemptRecord {
            number,
            secret,
            worker,
            grantee,
            poll,
            ttl,
            devices,
            started_at,
            is_ahead,
            stopping,
            end,
        } = attempt;
        let dial = grantee.map(|grantee| grantee.dial).unwrap_or_default();
        let end = end.as_ref();
        let usage = end.and_then(|end| end.usage.as_deref());
        Self {
            number: *number,
            secret: secret.to_vec(),
            worker: worker.as_ref().to_owned(),
            grantee: grantee.map(|grantee| grantee.worker.to_bytes().to_vec()),
            incarnation: dial.incarnation,
            dial: poll.map_or(dial.number, |poll| poll.number),
            poller: poll.map(|poll| poll.worker.to_bytes().to_vec()),
            ttl_ms: ttl.as_millis().try_into().unwrap_or(u64::MAX),
            devices: (!devices.is_empty()).then(|| to_json(devices)),
            started_at: started_at.as_millis(),
            is_ahead: *is_ahead,
            stopping: stopping.map(|reason| reason.as_str().to_owned()),
            outcome: end.map(|end| end.outcome.as_str().to_owned()),
            lasted_ms: end.map_or(0, |end| end.at.as_millis() - started_at.as_millis()),
            exit_code: end.and_then(|end| end.exit_code),
            error: end.and_then(|end| end.error.as_ref()).map(to_json),
            admitted: end.is_some_and(|end| end.admitted),
            cpu_ms: usage.map(|usage| usage.cpu_ms),
            peak_memory: usage.map_or(0, |usage| usage.peak_memory),
        }
    }
}

impl StoredAttempt {
    fn into_record(self) -> Result<AttemptRecord> {
        fn word<T: FromStr<Err = String>>(text: Option<String>) -> Result<Option<T>> {
            text.map(|text| text.parse().map_err(unreadable)).transpose()
        }
        let sixteen =
            |bytes: Vec<u8>| <[u8; 16]>::try_from(bytes).map_err(|_| unreadable("an id is cut short"));
        let dial = Dial { incarnation: self.incarnation, number: self.dial };
        let error = self.error.as_deref().map(from_json).transpose()?;
        Ok(AttemptRecord {
            number: self.number,
            secret: sixteen(self.secret)?,
            worker: Arc::from(self.worker),
            grantee: (self.grantee.map(sixteen).transpose()?)
                .map(|id| Grantee { worker: WorkerId::from_bytes(id), dial }),
            poll: (self.poller.map(sixteen).transpose()?)
                .map(|id| PollId { worker: WorkerId::from_bytes(id), number: self.dial }),
            ttl: Duration::from_millis(self.ttl_ms).min(MAX_DURATION),
            devices: self.devices.as_deref().map(from_json).transpose()?.unwrap_or_default(),
            started_at: Timestamp::from_millis(self.started_at),
            is_ahead: self.is_ahead,
            stopping: word(self.stopping)?,
            end: word(self.outcome)?.map(|outcome| AttemptEnd {
                outcome,
                at: Timestamp::from_millis(self.started_at.saturating_add(self.lasted_ms)),
                exit_code: self.exit_code,
                error,
                admitted: self.admitted,
                usage: self.cpu_ms.map(|cpu_ms| Box::new(Usage::new(cpu_ms, self.peak_memory))),
            }),
        })
    }
}
