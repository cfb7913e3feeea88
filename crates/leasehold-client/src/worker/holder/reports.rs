//! Ended attempts, which are kept, repeated and saved until a server acknowledges them.

use std::time::Duration;

use leasehold_model::Token;
use leasehold_wire::{FromWorker, Report};

use super::{Action, Grant, Holder, in_order};

/// A healthy server acknowledges sooner than this, and then the disk is never touched.
const SAVE_AFTER: Duration = Duration::from_millis(100);
const SAVE_AGAIN_AFTER: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct Ended {
    report: Report,
    /// Unknown for the result of an earlier incarnation.
    pub ttl: Option<Duration>,
    /// A server takes no log and no files for an attempt whose report it has.
    log_unsent: bool,
    pub disk: Disk,
}

/// Where a result stands with the worker's folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Disk {
    /// The worker has no folder.
    Never,
    Due(Duration),
    /// It is due, but whoever found it there would report it without the notes that are not yet in the journal.
    AfterNotes,
    Saving,
    /// Saving failed, and is due again.
    Failed(Duration),
    Saved,
}

impl<G: Grant> Holder<G> {
    /// Takes on a result that an earlier incarnation saved. Call it before the first dial.
    pub fn restore(&mut self, report: Report, log_unsent: bool) {
        self.ended.insert(report.token, Ended { report, ttl: None, log_unsent, disk: Disk::Saved });
    }

    /// The log and the files of an ended attempt have been delivered, or given up.
    pub fn handle_log_sent(&mut self, token: Token) {
        if let Some(ended) = self.ended.get_mut(&token)
            && std::mem::take(&mut ended.log_unsent)
        {
            self.send_report(token);
        }
    }

    /// Sends an attempt's report, if it has one that waits for nothing. A server takes no note after it.
    pub(super) fn send_report(&mut self, token: Token) {
        if let Some(ended) = self.ended.get(&token)
            && self.link.is_open()
            && !ended.log_unsent
            && self.contexts.get(&token).is_none_or(|context| context.notes.is_delivered())
        {
            let ending = &ended.report.ending;
            let ending = self.substitute(token, ending).unwrap_or_else(|| ending.clone());
            self.send(FromWorker::Report(Report { token, ending, usage: ended.report.usage }));
        }
    }

    /// An [`Action::Save`] has ended.
    pub fn handle_saved(&mut self, now: Duration, token: Token, succeeded: bool) {
        let Some(ended) = self.ended.get_mut(&token).filter(|ended| ended.disk == Disk::Saving) else {
            return;
        };
        if succeeded {
            ended.disk = Disk::Saved;
        } else {
            ended.disk = Disk::Failed(now + SAVE_AGAIN_AFTER);
            self.save_times.insert((now + SAVE_AGAIN_AFTER, token));
        }
        self.leave_if_done(now);
    }

    pub(super) fn keep(&mut self, now: Duration, report: Report, ttl: Duration, log_unsent: bool) {
        let token = report.token;
        let disk = if !self.config.saves {
            Disk::Never
        } else if self.link.is_open() {
            self.save_times.insert((now + SAVE_AFTER, token));
            Disk::Due(now + SAVE_AFTER)
        } else {
            Disk::AfterNotes
        };
        self.ended.insert(token, Ended { report, ttl: Some(ttl), log_unsent, disk });
        self.send_report(token);
        self.save_after_notes(token);
    }

    /// Saves a result that is due, if its attempt's notes are safe.
    pub(super) fn save_after_notes(&mut self, token: Token) {
        if let Some(ended) = self.ended.get_mut(&token).filter(|ended| ended.disk == Disk::AfterNotes)
            && self.contexts.get(&token).is_none_or(|context| context.notes.is_confirmed())
        {
            ended.disk = Disk::Saving;
            self.actions.push_back(Action::Save(ended.report.clone()));
        }
    }

    pub(super) fn forget(&mut self, token: Token) {
        let Some(ended) = self.ended.remove(&token) else { return };
        self.forget_context(token);
        if let Disk::Due(at) | Disk::Failed(at) = ended.disk {
            self.save_times.remove(&(at, token));
        }
        let saved = matches!(ended.disk, Disk::Saving | Disk::Saved);
        self.actions.push_back(Action::Forget { token, saved });
    }

    pub(super) fn repeat_reports(&mut self) {
        for token in in_order(self.ended.keys()) {
            self.send_report(token);
        }
    }

    pub(super) fn save_all(&mut self) {
        self.save_overdue(Duration::MAX);
    }

    pub(super) fn save_overdue(&mut self, now: Duration) {
        while let Some(&(at, token)) = self.save_times.first()
            && at <= now
        {
            self.save_times.pop_first();
            let ended = self.ended.get_mut(&token).expect("a save time goes with its result");
            ended.disk = Disk::AfterNotes;
            self.save_after_notes(token);
        }
    }
}
