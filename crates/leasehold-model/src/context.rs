//! What a task keeps from one attempt to the next: saved values, messages and events.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::limits::NAME_BYTES;
use crate::state::{any_word, words};
use crate::{Digest, Json, Refusal, TaskId, Timestamp, code};

words! {
    /// What was saved under a name.
    SavedKind {
        /// The result of a step, which is never replaced.
        Step = "step",
        /// A value that a later `save` replaces.
        Value = "value",
        /// The time at which a `sleep` ends.
        Sleep = "sleep",
        /// The time at which a `receive` gives up. Its message or its timeout replaces this.
        Receiving = "receiving",
        /// The message that a `receive` took.
        Message = "message",
        /// A `receive` that gave up.
        Timeout = "timeout",
        /// The child that a `spawn` made.
        Child = "child",
    } else Unknown
}

impl SavedKind {
    /// The verb that saves it.
    #[doc(hidden)]
    pub const fn verb(self) -> &'static str {
        match self {
            Self::Step => "step",
            Self::Value => "save",
            Self::Sleep => "sleep",
            Self::Receiving | Self::Message | Self::Timeout => "receive",
            Self::Child => "spawn",
            Self::Unknown => "a verb of a later release",
        }
    }
}

/// What a task has saved under one name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Saved {
    /// Its name.
    pub name: String,
    /// What it is.
    #[serde(deserialize_with = "any_word")]
    pub kind: SavedKind,
    /// Counts a task's names from 1, in the order in which they were first saved.
    #[serde(default)]
    pub number: u32,
    /// The result, the value or the message. It is absent if it is `null`, and lists leave it out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub value: Option<Json>,
    /// The bytes of the value, as JSON. It is 0 for `null`.
    #[serde(default)]
    pub bytes: u32,
    /// When a `sleep` ends, or a `receive` gives up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
    /// The topic of a message.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub topic: Option<String>,
    /// The child that a `spawn` made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub child: Option<TaskId>,
    /// The tree of a value that is files.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub files: Option<Digest>,
    /// The attempt that saved it.
    #[serde(default)]
    pub attempt: u32,
    /// When its step or its wait began.
    pub started_at: Timestamp,
    /// When it was saved.
    pub saved_at: Timestamp,
}

impl Saved {
    /// One that has no value, and that took no time.
    #[doc(hidden)]
    pub fn new(name: String, kind: SavedKind, attempt: u32, at: Timestamp) -> Self {
        let (value, until, topic, child) = (None, None, None, None);
        Self {
            name,
            kind,
            number: 0,
            value,
            bytes: 0,
            until,
            topic,
            child,
            files: None,
            attempt,
            started_at: at,
            saved_at: at,
        }
    }

    /// Sets its value, and with that its `bytes`.
    #[doc(hidden)]
    #[must_use]
    pub fn with_value(mut self, value: Option<Json>) -> Self {
        (self.value, self.bytes) = weigh(value);
        self
    }
}

fn weigh(value: Option<Json>) -> (Option<Json>, u32) {
    let value = value.filter(|value| value.as_str() != "null");
    let bytes = value.as_ref().map_or(0, |value| value.as_str().len());
    (value, bytes.try_into().unwrap_or(u32::MAX))
}

/// A message in a task's mailbox.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Message {
    /// Counts a task's messages from 1, in the order of their arrival.
    pub number: u64,
    /// What a `receive` names to take it.
    pub topic: String,
    /// What it says. It is absent if it is `null`, and lists leave it out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub value: Option<Json>,
    /// The bytes of the value, as JSON. It is 0 for `null`.
    pub bytes: u32,
    /// When it arrived.
    pub sent_at: Timestamp,
}

impl Message {
    #[doc(hidden)]
    pub fn new(number: u64, topic: String, value: Option<Json>, sent_at: Timestamp) -> Self {
        let (value, bytes) = weigh(value);
        Self { number, topic, value, bytes, sent_at }
    }
}

/// What an attempt has emitted for its end user.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct TaskEvent {
    /// Counts a task's events from 1. A reader goes on after the last one that it has seen.
    pub cursor: u64,
    /// The attempt that emitted it. An attempt starts from the top, so it may repeat an earlier one's events.
    pub attempt: u32,
    /// When it was stored.
    pub at: Timestamp,
    /// What it says.
    pub value: Json,
}

impl TaskEvent {
    #[doc(hidden)]
    pub fn new(cursor: u64, attempt: u32, at: Timestamp, value: Json) -> Self {
        Self { cursor, attempt, at, value }
    }
}

/// How far a running attempt says that it has come.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct TaskProgress {
    /// From 0 to 1.
    pub fraction: f64,
    /// For people. It may be empty.
    #[serde(default)]
    pub text: String,
}

/// No fraction is NaN: JSON has none, and [`TaskProgress::new`] refuses it.
impl Eq for TaskProgress {}

impl TaskProgress {
    /// Checks the fraction. The text is cut to one line of 255 bytes.
    #[doc(hidden)]
    pub fn new(fraction: f64, text: &str) -> Result<Self, Refusal> {
        if !(0.0..=1.0).contains(&fraction) {
            let message = format!("progress is a fraction from 0 to 1, not {fraction}: write a half as 0.5");
            return Err(Refusal::new(code::INVALID, message));
        }
        let end = (0..=text.len().min(NAME_BYTES)).rfind(|&at| text.is_char_boundary(at)).unwrap_or(0);
        Ok(Self { fraction, text: text[..end].replace(char::is_control, " ").trim().to_owned() })
    }
}

/// What a suspended task or an approval waits for. The first of these to come wakes it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct WaitsFor {
    /// The end of a `sleep`, the timeout of a `receive`, or the time at which it asked to be tried again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
    /// A message with one of these topics.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub topics: Vec<String>,
    /// The end of its children: how many of those that it joins were unfinished when it was suspended.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub children: u32,
}

pub(crate) fn is_zero(count: &u32) -> bool {
    *count == 0
}
