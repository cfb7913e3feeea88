//! Waking those who wait for a task, a job or a log to change.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use foldhash::HashMap;
use leasehold_engine::Role;
use leasehold_model::EventType;
use leasehold_record::Interests;
use tokio::sync::watch;

/// A change that another server made brings no wake-up, so while this one is not active a watcher
/// looks again this often.
const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(1);

/// What can be watched, by sequence number.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Subject {
    /// Any change to a task.
    Task(u64),
    /// A task's becoming final.
    TaskEnd(u64),
    /// A job's becoming final.
    JobEnd(u64),
    /// A new message or event of a task, or the end of its child while it runs.
    Context(u64),
    /// The logs of a task.
    Log(u64),
    /// Some task waits to be looked up in the cache.
    Cache,
    /// Any new event of the feed.
    Feed,
    /// A new event other than a task's success, so that most readers sleep through most commits.
    RareEvent,
    /// A hook has been added, removed or moved on.
    Hooks,
    /// A step of retention has ended.
    Pruned,
    /// Any commit that writes a task.
    AnyTask,
    /// Anything that a person could be shown: any commit, and a worker's coming, going or progress.
    Anything,
}

impl Subject {
    /// What to watch for the events of these sorts.
    pub(crate) fn of_events(interests: Interests) -> Self {
        if interests.meets(Interests::of(EventType::TaskSucceeded)) { Self::Feed } else { Self::RareEvent }
    }
}

#[derive(Default)]
pub(crate) struct Changes {
    watched: Mutex<HashMap<Subject, watch::Sender<()>>>,
}

/// Sees every change that is announced after it was made. So: watch, then read, then wait.
pub(crate) struct Watcher {
    changes: Arc<Changes>,
    subject: Subject,
    receiver: watch::Receiver<()>,
    role: watch::Receiver<Role>,
}

impl Changes {
    fn watched(&self) -> MutexGuard<'_, HashMap<Subject, watch::Sender<()>>> {
        self.watched.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn watch(self: &Arc<Self>, subject: Subject, mut role: watch::Receiver<Role>) -> Watcher {
        role.mark_unchanged();
        let receiver = self.watched().entry(subject).or_default().subscribe();
        Watcher { changes: self.clone(), subject, receiver, role }
    }

    /// Wakes the watchers of what has just been stored.
    pub(crate) fn announce(&self, subjects: impl IntoIterator<Item = Subject>) {
        let watched = self.watched();
        if !watched.is_empty() {
            subjects
                .into_iter()
                .filter_map(|subject| watched.get(&subject))
                .for_each(|sender| sender.send_replace(()));
        }
    }
}

impl Watcher {
    /// Waits until the subject may have changed.
    pub(crate) async fn changed(&mut self) {
        let is_active = matches!(*self.role.borrow(), Role::Active(_));
        tokio::select! {
            _ = self.receiver.changed() => {}
            // A commit that seemed to fail may have landed, and another server may have been active since.
            Ok(()) = self.role.changed() => {}
            () = tokio::time::sleep(LOOK_AGAIN_AFTER), if !is_active => {}
        }
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        let mut watched = self.changes.watched();
        // Giving up the receiver under the lock keeps two last watchers from each leaving it to the other.
        self.receiver = watch::channel(()).1;
        if watched.get(&self.subject).is_some_and(watch::Sender::is_closed) {
            watched.remove(&self.subject);
        }
    }
}
