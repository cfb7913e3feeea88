//! The states of tasks, attempts, leases and jobs.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize};

/// Defines an enum whose variants each have one word, used in JSON, in queries and for display.
///
/// An enum that comes in replies ends with `else Unknown`. No text parses or deserializes as that variant, so
/// requests and stores stay strict. A field of a reply asks for it with [`any_word`].
macro_rules! words {
    (
        $(#[$doc:meta])*
        $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $word:literal,)* } $(else $unknown:ident)?
    ) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$variant_doc])* #[serde(rename = $word)] $variant,)*
            $(
                /// A word of a later release. No server takes it in a request.
                #[serde(rename = "unknown", skip_deserializing)]
                #[cfg_attr(feature = "schema", schemars(skip))]
                $unknown,
            )?
        }

        $(impl $crate::state::Open for $name {
            fn of_word(word: &str) -> Self {
                word.parse().unwrap_or(Self::$unknown)
            }
        })?

        impl $name {
            /// Every value that this version knows.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The word that the API and the command line use.
            pub const fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $word,)*
                    $(Self::$unknown => "unknown",)?
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                match text {
                    $($word => Ok(Self::$variant),)*
                    _ => Err(format!("{text:?} is not one of {}", [$($word),*].join(", "))),
                }
            }
        }
    };
}
pub(crate) use words;

/// An enum to which later releases may add words.
pub(crate) trait Open {
    fn of_word(word: &str) -> Self;
}

/// For `#[serde(deserialize_with)]` in a reply.
pub(crate) fn any_word<'de, D: Deserializer<'de>, T: Open>(deserializer: D) -> Result<T, D::Error> {
    Ok(T::of_word(&String::deserialize(deserializer)?))
}

/// As [`any_word`], for a field that may be `null`.
pub(crate) fn any_word_or_none<'de, D: Deserializer<'de>, T: Open>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    Ok(Option::<String>::deserialize(deserializer)?.as_deref().map(T::of_word))
}

words! {
    /// Where a task stands.
    TaskState {
        /// It waits for its needs, its time, or the end of a backoff.
        Waiting = "waiting",
        /// It waits for a worker.
        Ready = "ready",
        /// A worker holds a lease on it.
        Running = "running",
        /// An attempt succeeded.
        Succeeded = "succeeded",
        /// It has no retries left.
        Failed = "failed",
        /// It was cancelled.
        Cancelled = "cancelled",
        /// A task that it needs did not succeed.
        Skipped = "skipped",
    } else Unknown
}

impl TaskState {
    /// Whether only a `retry` can change this state.
    ///
    /// For `Unknown` it is false: ask [`Task::is_final`](crate::Task::is_final).
    pub const fn is_final(self) -> bool {
        !matches!(self, Self::Waiting | Self::Ready | Self::Running | Self::Unknown)
    }
}

words! {
    /// How an attempt ended.
    Outcome {
        /// Its result was accepted.
        Succeeded = "succeeded",
        /// Its command or handler failed. Spends one of `retries`.
        Failed = "failed",
        /// It outlasted its `timeout`. Spends one of `retries`.
        TimedOut = "timed_out",
        /// Its worker died or fell silent. Spends one of `lost_retries`.
        Lost = "lost",
        /// Its worker handed it back. Spends nothing.
        Released = "released",
        /// Its task was cancelled.
        Cancelled = "cancelled",
        /// Another attempt succeeded first.
        Superseded = "superseded",
    } else Unknown
}

words! {
    /// Where the lease of an open attempt stands.
    LeaseState {
        /// Its worker is in touch.
        Held = "held",
        /// It is reserved for a worker that is expected back.
        Reconnecting = "reconnecting",
        /// Its worker has been told to stop, and has not yet confirmed.
        Stopping = "stopping",
    } else Unknown
}

words! {
    /// Where a job stands.
    JobState {
        /// Some of its tasks are unfinished, or its commit or cleanup is.
        Running = "running",
        /// All its tasks succeeded, and so did its commit.
        Succeeded = "succeeded",
        /// A task or its commit did not succeed.
        Failed = "failed",
        /// It was cancelled.
        Cancelled = "cancelled",
    } else Unknown
}

impl JobState {
    /// Whether only a `retry` can change this state.
    ///
    /// For `Unknown` it is false: ask [`Job::is_final`](crate::Job::is_final).
    pub const fn is_final(self) -> bool {
        !matches!(self, Self::Running | Self::Unknown)
    }
}

/// A number of tasks for each state. Index it with a [`TaskState`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts([u64; TaskState::Unknown as usize + 1]);

impl Counts {
    /// Each state with its count, zeros included. `Unknown` stands for all the states of later releases, and
    /// comes only if it has tasks.
    pub fn iter(&self) -> impl Iterator<Item = (TaskState, u64)> {
        let states = TaskState::ALL.iter().copied().chain([TaskState::Unknown]);
        states.zip(self.0).filter(|&counted| counted != (TaskState::Unknown, 0))
    }

    /// The tasks in all states.
    pub fn total(&self) -> u64 {
        self.0.iter().sum()
    }

    /// The tasks that are waiting, ready or running, or in a state that this version does not know.
    pub fn unfinished(&self) -> u64 {
        self.iter().filter(|(state, _)| !state.is_final()).map(|(_, count)| count).sum()
    }
}

impl std::ops::Index<TaskState> for Counts {
    type Output = u64;

    fn index(&self, state: TaskState) -> &u64 {
        &self.0[state as usize]
    }
}

impl std::ops::IndexMut<TaskState> for Counts {
    fn index_mut(&mut self, state: TaskState) -> &mut u64 {
        &mut self.0[state as usize]
    }
}

impl Serialize for Counts {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de> Deserialize<'de> for Counts {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut counts = Self::default();
        for (word, count) in std::collections::BTreeMap::<String, u64>::deserialize(deserializer)? {
            let state = TaskState::of_word(&word);
            counts[state] = counts[state].saturating_add(count);
        }
        Ok(counts)
    }
}
