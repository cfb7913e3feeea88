//! Brings all that serves the worker's processes to a standstill, each part at a point from which the next build can go on.
//!
//! Whatever reads from such a process is a member. When a pause is asked for, a member comes to rest between two
//! messages and lays down a description of itself. One that is starting or ending just goes on, until it can rest or is gone.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::watch;

use super::heritage::Part;

#[derive(Clone, Default)]
pub struct Pause(Arc<Shared>);

#[derive(Default)]
struct Shared {
    /// It rises at the start and the end of each pause, and so is odd during one.
    round: watch::Sender<u64>,
    members: Mutex<Members>,
    /// How many attempts of the last build have yet to be gone on with.
    unclaimed: watch::Sender<usize>,
}

#[derive(Default)]
struct Members {
    count: usize,
    last: u64,
    at_rest: BTreeMap<u64, Part>,
}

impl Pause {
    fn members(&self) -> MutexGuard<'_, Members> {
        self.0.members.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn join(&self) -> Member {
        let mut members = self.members();
        (members.count, members.last) = (members.count + 1, members.last + 1);
        Member { pause: self.clone(), number: members.last }
    }

    pub fn begin(&self) {
        self.0.round.send_modify(|round| *round |= 1);
    }

    pub fn end(&self) {
        self.members().at_rest.clear();
        self.0.round.send_modify(|round| *round += *round % 2);
    }

    /// Shows the parts to `read`, if every member is at rest.
    pub fn with_parts<T>(&self, read: impl FnOnce(&mut BTreeMap<u64, Part>) -> Option<T>) -> Option<T> {
        let mut members = self.members();
        if members.at_rest.len() == members.count { read(&mut members.at_rest) } else { None }
    }

    pub fn set_unclaimed(&self, attempts: usize) {
        self.0.unclaimed.send_replace(attempts);
    }

    /// Waits until every attempt of the last build is ready for what its processes say.
    pub async fn all_claimed(&self) {
        let _ = self.0.unclaimed.subscribe().wait_for(|attempts| *attempts == 0).await;
    }
}

pub struct Member {
    pause: Pause,
    number: u64,
}

impl Member {
    /// Ends when a pause is asked for.
    pub async fn asked(&self) {
        let _ = self.pause.0.round.subscribe().wait_for(|round| round % 2 == 1).await;
    }

    /// Rests until the pause is over. Without a part, or if this is dropped, the pause comes to nothing.
    pub async fn rest(&self, part: io::Result<Part>) {
        struct Resting<'a>(&'a Member);

        impl Drop for Resting<'_> {
            fn drop(&mut self) {
                self.0.pause.members().at_rest.remove(&self.0.number);
            }
        }

        let (mut rounds, _resting) = (self.pause.0.round.subscribe(), Resting(self));
        let round = *rounds.borrow();
        if round % 2 == 1 {
            let part = part.inspect_err(|error| tracing::warn!("cannot pass a descriptor on: {error}"));
            self.pause.members().at_rest.extend(part.ok().map(|part| (self.number, part)));
            let _ = rounds.wait_for(|later| *later != round).await;
        }
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.pause.members().count -= 1;
    }
}
