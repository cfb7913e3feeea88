//! What a worker passes to its next build, and the handle by which its program asks for that.
//!
//! The program announces the upgrade, brings its executors to a standstill, and calls [`Upgrader::halt`]. It then
//! either becomes the next build, which gives the [`Handover`] to its builder, or drops the [`Halted`] and goes on.

use std::collections::BTreeSet;
use std::sync::mpsc;
use std::time::Duration;

use leasehold_model::Token;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use super::driver::Quiet;
use super::event::{Event, Events};
use super::holder::{Hindrance, Leases};
use super::log::OpenLog;
use super::verbs::CarriedVerbs;

/// A worker's leases and running attempts. Later releases read it, so a field that is added needs a default.
#[derive(Serialize, Deserialize)]
pub struct Handover {
    pub(super) leases: Leases,
    pub(super) attempts: Vec<CarriedAttempt>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct CarriedAttempt {
    pub token: Token,
    pub verbs: CarriedVerbs,
    pub log: OpenLog,
    pub quiet: Option<Quiet>,
}

/// A worker that does nothing, not even renew its leases, until this is dropped.
pub struct Halted {
    /// What it had when it halted.
    pub handover: Handover,
    pub(super) _resume: mpsc::Sender<()>,
}

pub(super) enum UpgradeRequest {
    Announce(bool),
    Survey(oneshot::Sender<Result<Duration, Hindrance>>),
    Halt(BTreeSet<Token>, oneshot::Sender<Result<Halted, Hindrance>>),
}

/// Prepares a running [`Worker`](super::Worker) for its next build.
pub struct Upgrader(pub(super) Events);

impl Upgrader {
    /// Has the server give the worker no more work and hold its leases, or calls that off.
    pub fn announce(&self, is_upgrading: bool) {
        self.0.send(Event::Upgrade(Box::new(UpgradeRequest::Announce(is_upgrading))));
    }

    /// Says for how long the attempts may stand still, unless that would be of no use now.
    pub async fn survey(&self) -> Result<Duration, Hindrance> {
        self.ask(UpgradeRequest::Survey).await
    }

    /// Halts the worker, if these attempts, which stand still, are all that it has.
    pub async fn halt(&self, still: BTreeSet<Token>) -> Result<Halted, Hindrance> {
        self.ask(|answer| UpgradeRequest::Halt(still, answer)).await
    }

    async fn ask<T>(
        &self,
        request: impl FnOnce(oneshot::Sender<Result<T, Hindrance>>) -> UpgradeRequest,
    ) -> Result<T, Hindrance> {
        let (sender, answer) = oneshot::channel();
        self.0.send(Event::Upgrade(Box::new(request(sender))));
        answer.await.unwrap_or(Err(Hindrance::Leaving))
    }
}

/// For `serde`: bytes as one string, which is many times smaller than a list of numbers.
pub mod as_base64 {
    use base64::Engine;
    use base64::engine::general_purpose::STANDARD;
    use serde::{Deserialize, Deserializer, Serializer};

    /// Writes them.
    pub fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&STANDARD.encode(bytes))
    }

    /// Reads them.
    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
        STANDARD.decode(String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}

/// For `serde`: a path that need not be UTF-8.
pub mod as_any_path {
    use std::ffi::OsString;
    use std::path::{Path, PathBuf};

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    /// Writes it.
    pub fn serialize<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
        path.as_os_str().serialize(serializer)
    }

    /// Reads it.
    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
        OsString::deserialize(deserializer).map(Into::into)
    }
}
