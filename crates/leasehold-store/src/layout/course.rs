//! The stored form of what a deadline, a wait, a context, children, files or a trace add to a task's progress.

use std::sync::Arc;

use leasehold_model::Timestamp;
use leasehold_record::{Course, Suspension, Trace};
use prost::Message;

use super::{from_json, to_json};
use crate::Result;
use crate::database::unreadable;

#[derive(Message)]
pub(super) struct StoredCourse {
    #[prost(int64, optional, tag = 1)]
    deadline: Option<i64>,
    #[prost(message, optional, tag = 2)]
    suspension: Option<StoredSuspension>,
    #[prost(uint32, tag = 3)]
    suspensions: u32,
    #[prost(uint32, tag = 4)]
    last_suspended: u32,
    #[prost(bool, tag = 5)]
    has_context: bool,
    #[prost(bool, tag = 6)]
    has_saved: bool,
    #[prost(bool, tag = 7)]
    has_children: bool,
    #[prost(bool, tag = 8)]
    passes_down: bool,
    #[prost(bool, tag = 9)]
    keeps_turn: bool,
    #[prost(bool, tag = 10)]
    is_unjudged: bool,
    #[prost(bool, tag = 11)]
    has_outdated_message: bool,
    #[prost(bool, tag = 12)]
    has_place: bool,
    /// As JSON.
    #[prost(bytes = "vec", optional, tag = 13)]
    filed: Option<Vec<u8>>,
    #[prost(message, optional, tag = 14)]
    trace: Option<StoredTrace>,
}

#[derive(Message)]
struct StoredTrace {
    #[prost(fixed64, tag = 1)]
    id_high: u64,
    #[prost(fixed64, tag = 2)]
    id_low: u64,
    #[prost(fixed64, tag = 3)]
    parent: u64,
    #[prost(uint32, tag = 4)]
    flags: u32,
    #[prost(int64, tag = 5)]
    began: i64,
    #[prost(int64, tag = 6)]
    waits_since: i64,
}

#[derive(Message)]
struct StoredSuspension {
    #[prost(string, repeated, tag = 1)]
    topics: Vec<String>,
    /// Each as its distance from the one before, which mostly takes one byte.
    #[prost(uint64, repeated, tag = 2)]
    children: Vec<u64>,
    #[prost(uint32, tag = 3)]
    spare: u32,
    #[prost(bool, tag = 4)]
    is_postponed: bool,
}

impl From<&Course> for StoredCourse {
    fn from(course: &Course) -> Self {
        // Naming every field makes a new one a compile error here.
        let &Course {
            deadline,
            ref suspension,
            suspensions,
            last_suspended,
            has_context,
            has_saved,
            has_children,
            passes_down,
            keeps_turn,
            is_unjudged,
            has_outdated_message,
            has_place,
            ref filed,
            ref trace,
        } = course;
        Self {
            deadline: deadline.map(Timestamp::as_millis),
            suspension: suspension.as_deref().map(StoredSuspension::from),
            suspensions,
            last_suspended,
            has_context,
            has_saved,
            has_children,
            passes_down,
            keeps_turn,
            is_unjudged,
            has_outdated_message,
            has_place,
            filed: filed.as_ref().map(to_json),
            trace: trace.as_deref().map(StoredTrace::from),
        }
    }
}

impl StoredCourse {
    pub fn into_course(self) -> Result<Course> {
        Ok(Course {
            deadline: self.deadline.map(Timestamp::from_millis),
            suspension: self.suspension.map(StoredSuspension::into_suspension).transpose()?.map(Arc::new),
            suspensions: self.suspensions,
            last_suspended: self.last_suspended,
            has_context: self.has_context,
            has_saved: self.has_saved,
            has_children: self.has_children,
            passes_down: self.passes_down,
            keeps_turn: self.keeps_turn,
            is_unjudged: self.is_unjudged,
            has_outdated_message: self.has_outdated_message,
            has_place: self.has_place,
            filed: self.filed.as_deref().map(from_json).transpose()?,
            trace: self.trace.map(|trace| Arc::new(trace.into_trace())),
        })
    }
}

impl From<&Suspension> for StoredSuspension {
    fn from(Suspension { topics, children, spare, is_postponed }: &Suspension) -> Self {
        let before = [0].iter().chain(children);
        Self {
            topics: topics.clone(),
            children: children
                .iter()
                .zip(before)
                .map(|(child, before)| child.wrapping_sub(*before))
                .collect(),
            spare: *spare,
            is_postponed: *is_postponed,
        }
    }
}

impl StoredSuspension {
    fn into_suspension(self) -> Result<Suspension> {
        let Self { mut topics, mut children, spare, is_postponed } = self;
        let mut seq = 0_u64;
        for child in &mut children {
            seq = seq.checked_add(*child).ok_or_else(|| unreadable("its children are out of order"))?;
            *child = seq;
        }
        // The engine may keep a million of these.
        topics.shrink_to_fit();
        children.shrink_to_fit();
        Ok(Suspension { topics, children, spare, is_postponed })
    }
}

impl From<&Trace> for StoredTrace {
    fn from(&Trace { id, parent, flags, began, waits_since }: &Trace) -> Self {
        let (began, waits_since) = (began.as_millis(), waits_since.as_millis());
        Self {
            id_high: (id >> 64) as u64,
            id_low: id as u64,
            parent,
            flags: flags.into(),
            began,
            waits_since,
        }
    }
}

impl StoredTrace {
    fn into_trace(self) -> Trace {
        Trace {
            id: u128::from(self.id_high) << 64 | u128::from(self.id_low),
            parent: self.parent,
            flags: self.flags as u8,
            began: Timestamp::from_millis(self.began),
            waits_since: Timestamp::from_millis(self.waits_since),
        }
    }
}
