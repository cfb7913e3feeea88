//! What each end of a session can do, beyond what the first release could.

use std::collections::BTreeSet;

use leasehold_model::mistake::Within;
use leasehold_model::{Refusal, check};

/// The words by which a worker in its hello, or a server in its welcome, says what it can do.
///
/// Each end ignores the words that it does not know. One that sends none is taken for the first release.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Abilities(BTreeSet<String>);

impl Abilities {
    /// How many words one end may send. No release may raise this, since the earlier ones would refuse it.
    pub const MOST: usize = 256;

    /// It takes batches in pieces, and gives receipts.
    pub const PIECES: &str = "pieces";
    /// A worker answers a welcome with [`Readiness`](crate::FromWorker::Readiness), and a server heeds that.
    pub const READINESS: &str = "readiness";

    /// A worker runs a script with the program that its `#!` line or its task's `shell` names.
    pub const SHELL: &str = "shell";
    /// A worker gives an attempt its task's `stop_grace`.
    pub const STOP_GRACE: &str = "stop_grace";
    /// A worker gives its attempts the verbs that keep their progress, and a server answers those.
    pub const CONTEXT: &str = "context";
    /// A worker runs a task's `if` before its command.
    pub const CONDITION: &str = "if";
    /// A worker gives an attempt a fresh folder with its task's files, and stores what the task keeps.
    pub const FILES: &str = "files";
    /// A worker fails an attempt at its task's `idle_timeout`.
    pub const IDLE_TIMEOUT: &str = "idle_timeout";
    /// A server heeds [`Upgrading`](crate::FromWorker::Upgrading).
    pub const UPGRADE: &str = "upgrade";
    /// A worker keeps a lease that is granted ahead until it has a slot for it.
    pub const AHEAD: &str = "ahead";

    /// Those that a task may need of its worker.
    pub const FOR_TASKS: [&str; 6] =
        [Self::SHELL, Self::STOP_GRACE, Self::CONTEXT, Self::CONDITION, Self::FILES, Self::IDLE_TIMEOUT];

    /// What this release's workers can do.
    pub fn of_workers() -> Self {
        Self::of_sessions().iter().chain(Self::FOR_TASKS).chain([Self::AHEAD]).collect()
    }

    /// What this release's workers and servers can do in a session.
    pub fn of_sessions() -> Self {
        [Self::PIECES, Self::READINESS, Self::CONTEXT, Self::UPGRADE].into_iter().collect()
    }

    /// Takes the words that the other end has sent, if they are names and not too many.
    pub fn read(words: Vec<String>) -> Result<Self, Refusal> {
        check::names(&words, Self::MOST).within("abilities")?;
        Ok(words.into_iter().collect())
    }

    /// Whether this word is among them.
    pub fn has(&self, ability: &str) -> bool {
        self.0.contains(ability)
    }

    /// The words, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }
}

impl<Word: Into<String>> FromIterator<Word> for Abilities {
    fn from_iter<I: IntoIterator<Item = Word>>(words: I) -> Self {
        Self(words.into_iter().map(Into::into).collect())
    }
}
