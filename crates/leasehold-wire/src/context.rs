//! The verbs by which an attempt keeps its progress, and their answers.
//!
//! A worker makes each [`Call`] again, in every session, until it is answered. So every verb does its work once
//! however often it comes: [`Verb::Write`] by its sequence numbers, and the others by their names.
//!
//! Verbs and answers travel as the JSON that is derived here, and notes are kept so in a worker's folder.

use std::collections::BTreeMap;
use std::time::Duration;

use leasehold_model::{Digest, Failure, Json, Saved, TaskId, TaskState, Timestamp, Token, optional_duration};
use serde::{Deserialize, Serialize};

use crate::Totals;

/// The most notes in one [`Verb::Write`].
pub const NOTES_PER_WRITE: usize = 1000;

/// The most bytes in the notes of one [`Verb::Write`], unless it has only one.
pub const BYTES_PER_WRITE: usize = 256 << 10;

/// What an attempt writes without needing an answer, so that it can go on through an outage.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Note {
    /// A step, a value, the end of a sleep or the timeout of a receive. The server sets its `number`, `bytes`
    /// and `attempt`.
    Save(Saved),
    /// An event.
    Emit(Json),
}

impl Note {
    /// Roughly its bytes on the wire.
    pub fn weight(&self) -> usize {
        match self {
            Self::Save(saved) => saved_weight(saved),
            Self::Emit(value) => 16 + value.as_str().len(),
        }
    }

    /// The tree that it saves, if it is a checkpoint of files.
    pub const fn tree(&self) -> Option<Digest> {
        if let Self::Save(saved) = self { saved.files } else { None }
    }

    /// Tells the repeat of a note from another note with the same sequence number. It is stored.
    pub fn digest(&self) -> u32 {
        let (name, value) = match self {
            Self::Save(saved) => (&*saved.name, saved.value.as_ref()),
            Self::Emit(value) => ("", Some(value)),
        };
        let mut hasher = crc32fast::Hasher::new();
        [name, "\n", value.map_or("", Json::as_str)].iter().for_each(|part| hasher.update(part.as_bytes()));
        self.tree().into_iter().for_each(|tree| hasher.update(tree.as_ref()));
        hasher.finalize()
    }
}

fn saved_weight(saved: &Saved) -> usize {
    160 + saved.name.len() + saved.value.as_ref().map_or(0, |value| value.as_str().len())
}

/// What an attempt asks of a server. Each says which [`Answer`] it gets.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verb {
    /// Reads a page of what the task has saved, with the values. Gets `Loaded`.
    Load {
        /// The `number` to go on after. It is 0 at first.
        after: u32,
    },
    /// Stores notes in order, all or none. Gets `Written`.
    Write {
        /// The sequence number of the first. An attempt counts its notes from 1, and those that the server has
        /// had are passed over. Without it all are stored, so a late copy of a `save` could undo a later one.
        first: Option<u64>,
        /// The notes.
        notes: Vec<Note>,
    },
    /// Takes the oldest message of these topics and saves it under the name, or saves that the time is up.
    /// Gets `Saved`, with the value, or `Pending`.
    Receive {
        /// The name.
        name: String,
        /// The topics.
        topics: Vec<String>,
        /// How long until it gives up, unless a time for that is saved under the name already.
        #[serde(default, with = "optional_duration")]
        timeout: Option<Duration>,
        /// How long the server may keep the call open for a message to come, in milliseconds.
        wait_ms: u32,
    },
    /// Submits a child, unless one is saved under the name. Gets `Saved`.
    Spawn {
        /// The name.
        name: String,
        /// The child's fields, as for a submit.
        task: Json,
    },
    /// Gets `Joined` once these children of the task are final, and until then `Pending`.
    Join {
        /// The children.
        children: Vec<TaskId>,
        /// How long the server may keep the call open for them to end, in milliseconds.
        wait_ms: u32,
    },
}

/// A verb of one attempt.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    /// Comes back with the answer. A worker uses none twice.
    pub number: u64,
    /// The attempt's lease.
    pub token: Token,
    /// What it asks.
    pub verb: Verb,
}

impl Call {
    /// Roughly its bytes on the wire.
    pub fn weight(&self) -> usize {
        96 + match &self.verb {
            Verb::Load { .. } => 0,
            Verb::Write { notes, .. } => notes.iter().map(Note::weight).sum(),
            Verb::Receive { name, topics, .. } => name.len() + topics.iter().map(String::len).sum::<usize>(),
            Verb::Spawn { name, task } => name.len() + task.as_str().len(),
            Verb::Join { children, .. } => 20 * children.len(),
        }
    }
}

/// The answer to a [`Verb`]. Whatever it rests on is stored.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    /// A page of what the task has saved.
    Loaded {
        /// In order of their numbers.
        saved: Vec<Saved>,
        /// The number to go on after, if there may be more.
        next: Option<u32>,
        /// What the task had in all when the page was read.
        totals: Totals,
    },
    /// The notes are stored.
    Written,
    /// A note with a higher sequence number is stored, so these were passed over. To a worker that sends its notes
    /// in order, that is the same as `Written`.
    Overtaken,
    /// What is saved under the name.
    Saved(Saved),
    /// It has not come yet.
    Pending {
        /// When a receive gives up.
        until: Option<Timestamp>,
        /// The children that are unfinished.
        children: Vec<TaskId>,
    },
    /// The children, in the order of the call.
    Joined(Vec<Joined>),
}

impl Answer {
    /// Roughly its bytes on the wire.
    pub fn weight(&self) -> usize {
        48 + match self {
            Self::Loaded { saved, .. } => saved.iter().map(saved_weight).sum(),
            Self::Written | Self::Overtaken => 0,
            Self::Saved(saved) => saved_weight(saved),
            Self::Pending { children, .. } => 20 * children.len(),
            Self::Joined(children) => children.iter().map(Joined::weight).sum(),
        }
    }
}

/// A child that is final.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Joined {
    /// Its id.
    pub id: TaskId,
    /// How it ended.
    pub state: TaskState,
    /// Its output, unless that is `null`.
    pub output: Option<Json>,
    /// Why it did not succeed.
    pub error: Option<Failure>,
}

impl Joined {
    fn weight(&self) -> usize {
        let output = self.output.as_ref().map_or(0, |output| output.as_str().len());
        80 + output + self.error.as_ref().map_or(0, |error| error.message.len())
    }
}

/// What an attempt was waiting for when its worker ended it. The first of these to come wakes the task, and with
/// none it is ready at once. To wake early is harmless, since the next attempt only waits again.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Wait {
    /// This time, on the server's clock.
    pub until: Option<Timestamp>,
    /// A message with one of these topics.
    pub topics: Vec<String>,
    /// The end of these children.
    pub children: Vec<TaskId>,
    /// How many of them may still be unfinished. With several joins at once, `children` has those of all, and this
    /// is their number less that of the smallest join.
    pub spare: u32,
}

/// What the engine says of an attempt when it grants it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Situation {
    /// The server's wall clock. An attempt counts its sleeps from this, so its own clock may be wrong.
    pub now: Option<Timestamp>,
    /// Whether an earlier attempt may have saved or emitted anything. If not, there is nothing to load.
    pub has_saved: bool,
    /// Whether a failure of this attempt fails the task.
    pub is_last_try: bool,
    /// Whether the task has `hedge_after`, and so may use no verb.
    pub is_hedged: bool,
    /// Whether the task has `lost_retries: 0`, so that handing the attempt back would fail it.
    pub is_at_most_once: bool,
}

/// The fields of a task that only its handler reads.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct About {
    /// Its label.
    pub name: Option<String>,
    /// Its key.
    pub key: Option<String>,
    /// Its queue, unless that is `default`.
    pub queue: Option<String>,
    /// The schedule that started it or its job.
    pub schedule: Option<String>,
    /// The task that spawned it.
    pub parent: Option<TaskId>,
    /// The user's own strings.
    pub meta: BTreeMap<String, String>,
    /// The span under which the attempt is to put its own.
    pub traceparent: Option<String>,
}
