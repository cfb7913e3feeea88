//! What the loop tells the operator. Another thread writes it, since a write to stderr may block.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use leasehold_engine::{Incident, Role};
use tokio::sync::mpsc;

/// How many notices may wait to be written. It covers the loss of a fleet of the largest size at once.
const WAITING: usize = 65_536;
/// The last places are kept for notices about the server itself, which a storm must not hide.
const KEPT_PLACES: usize = 1024;

pub(super) enum Notice {
    Role(Role),
    Incident(Incident),
}

/// Takes notices without ever waiting.
pub(super) struct Notices {
    waiting: mpsc::Sender<Notice>,
    left_out: Arc<AtomicU64>,
}

impl Notices {
    pub(super) fn start() -> Self {
        let (notices, mut waiting) = Self::new();
        let left_out = notices.left_out.clone();
        tokio::spawn(async move {
            let mut batch = Vec::new();
            while waiting.recv_many(&mut batch, KEPT_PLACES).await > 0 {
                let (batch, left_out) = (std::mem::take(&mut batch), left_out.swap(0, Ordering::Relaxed));
                let _ = tokio::task::spawn_blocking(move || write_all(batch, left_out)).await;
            }
        });
        notices
    }

    fn new() -> (Self, mpsc::Receiver<Notice>) {
        let (waiting, receiver) = mpsc::channel(WAITING);
        (Self { waiting, left_out: Arc::default() }, receiver)
    }

    pub(super) fn tell(&self, notice: Notice) {
        let comes_in_storms =
            matches!(notice, Notice::Incident(Incident::AttemptLost { .. } | Incident::WorkerLost { .. }));
        let is_crowded = comes_in_storms && self.waiting.capacity() <= KEPT_PLACES;
        if is_crowded || self.waiting.try_send(notice).is_err() {
            self.left_out.fetch_add(1, Ordering::Relaxed);
        }
    }
}

fn write_all(batch: Vec<Notice>, left_out: u64) {
    for notice in batch {
        match notice {
            Notice::Role(role) => write_role(&role),
            Notice::Incident(incident) => write_incident(&incident),
        }
    }
    if left_out > 0 {
        tracing::warn!(
            count = left_out,
            "incidents came faster than the log took them, and some are left out"
        );
    }
}

fn write_role(role: &Role) {
    match role {
        Role::Active(epoch) => tracing::info!(epoch = epoch.0, "this server is active"),
        Role::Standby(epoch, active) => tracing::info!(epoch = epoch.0, %active, "this server is a standby"),
        Role::StoreDown(reason) => tracing::warn!(%reason, "the store is unavailable; trying again"),
        Role::Between | Role::Stopped => {}
    }
}

/// Text that a user may have written is given as a string, which the log quotes and escapes.
fn write_incident(incident: &Incident) {
    match incident {
        Incident::AttemptLost { task, attempt, worker, error } => {
            let (worker, code, cause) = (&**worker, &*error.code, &*error.message);
            tracing::warn!(%task, attempt, worker, code, cause, "an attempt is lost");
        }
        Incident::WorkerLost { id, name, attempts, cause } => {
            tracing::warn!(worker = &**name, %id, attempts, cause, "a worker is lost");
        }
        Incident::WorkerRests { id, name, length } => {
            let length = leasehold_model::format_duration(*length);
            tracing::warn!(worker = &**name, %id, length, "a worker rests, having failed what others then succeeded at");
        }
        Incident::Stalled { epoch, cause } => {
            tracing::warn!(
                epoch = epoch.0,
                cause,
                "this server pauses until it has confirmed that it is active"
            );
        }
        Incident::RoleLost { epoch, cause } => {
            tracing::warn!(epoch = epoch.0, cause, "this server is no longer active");
        }
        Incident::Unreadable { what, consequence } => {
            tracing::error!(what, consequence, "a stored setting cannot be read");
        }
    }
}

#[cfg(test)]
mod tests {
    use leasehold_model::{Failure, TaskId};

    use super::*;

    #[test]
    fn a_storm_that_nobody_writes_is_counted_and_hides_no_change_of_role() {
        let (notices, mut waiting) = Notices::new();
        for attempt in 0..100_000 {
            let (task, worker, error) = (TaskId::new(1, 1), "w".into(), Failure::new("code", "cause"));
            notices.tell(Notice::Incident(Incident::AttemptLost { task, attempt, worker, error }));
        }
        notices.tell(Notice::Role(Role::Between));
        let kept: Vec<Notice> = std::iter::from_fn(|| waiting.try_recv().ok()).collect();
        assert!(kept.len() <= WAITING && matches!(kept.last(), Some(Notice::Role(_))));
        assert_eq!(kept.len() as u64 + notices.left_out.load(Ordering::Relaxed), 100_001);
    }
}
