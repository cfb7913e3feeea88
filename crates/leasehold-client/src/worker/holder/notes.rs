//! The notes of attempts, which are delivered in order, and kept on disk while no server takes them.
//!
//! An attempt's notes are numbered from 1. One `Write` of them is under way at a time, and is repeated in every
//! session. A note is *stored* once a server has committed it, and *confirmed* once it is stored or in the journal.
//! The journal always goes on from the last note that is confirmed, so a gap in it means that all before is stored.

use std::collections::VecDeque;
use std::time::Duration;

use leasehold_model::{Failure, Refusal, Token, code};
use leasehold_wire::{Answer, BYTES_PER_WRITE, Ending, NOTES_PER_WRITE, Note, Report, Verb};

use super::calls::{Purpose, Timer, unsupported};
use super::{Action, ContextAction, Grant, Holder};

/// A healthy server commits sooner than this, and then the disk is never touched.
const JOURNAL_AFTER: Duration = Duration::from_millis(100);
/// Takes its place in a worker without a folder, where a note that is confirmed so would die with the process.
const GO_ON_AFTER: Duration = Duration::from_millis(750);
const JOURNAL_AGAIN_AFTER: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(super) struct Notes {
    /// Those that are not stored, each with the time at which it came.
    backlog: VecDeque<(Duration, Note)>,
    pub stored: u64,
    confirmed: u64,
    /// The last note of the `Write` that is under way.
    writing: Option<u64>,
    journal: Journal,
    /// Whether the journal may hold any of them.
    is_journaled: bool,
    /// Why no more will be stored.
    pub refusal: Option<Refusal>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Journal {
    #[default]
    Idle,
    Due(Duration),
    /// Up to this note.
    Appending(u64),
    /// Appending failed, and is due again.
    Failed(Duration),
}

impl Notes {
    /// So many were stored under the worker's last build.
    pub fn go_on_after(&mut self, stored: u64) {
        (self.stored, self.confirmed) = (stored, stored);
    }

    pub fn last(&self) -> u64 {
        self.stored + self.backlog.len() as u64
    }

    pub fn is_delivered(&self) -> bool {
        self.backlog.is_empty()
    }

    pub fn is_confirmed(&self) -> bool {
        self.confirmed >= self.last()
    }

    pub fn is_appending(&self) -> bool {
        matches!(self.journal, Journal::Appending(_))
    }

    fn unconfirmed(&self) -> impl Iterator<Item = &(Duration, Note)> {
        self.backlog.range(((self.confirmed - self.stored) as usize).min(self.backlog.len())..)
    }
}

impl<G: Grant> Holder<G> {
    /// A running attempt has made its next note. [`ContextAction::Confirm`] or [`ContextAction::Refuse`] follows.
    pub fn handle_note(&mut self, now: Duration, token: Token, note: Note) {
        if !self.running.contains_key(&token) {
            return;
        }
        let notes = &mut self.contexts.entry(token).or_default().notes;
        if notes.refusal.is_some() {
            return;
        }
        notes.backlog.push_back((now, note));
        if self.has_context() {
            self.tend_notes(now, token);
        } else {
            self.refuse_notes(token, unsupported());
        }
    }

    /// A [`ContextAction::Journal`] has ended.
    pub fn handle_journaled(&mut self, now: Duration, token: Token, succeeded: bool) {
        let Some(notes) = self.notes(token) else { return };
        let Journal::Appending(last) = notes.journal else { return };
        notes.journal = Journal::Idle;
        if succeeded {
            self.confirm(token, last);
            self.tend_notes(now, token);
            self.save_after_notes(token);
        } else {
            self.set_journal(token, Journal::Failed(now + JOURNAL_AGAIN_AFTER));
        }
        self.leave_if_done(now);
    }

    /// Takes on the notes that an earlier incarnation left in the journal, from the number `first` on. Call it before
    /// the first dial, and after [`Self::restore`]. If the attempt left no result, it is reported lost once its notes
    /// are stored. Until then the hello holds its lease open.
    pub fn restore_notes(&mut self, token: Token, first: u64, notes: Vec<Note>) {
        // The worker's last build had them all stored, and had not yet trimmed its journal.
        if self.running.contains_key(&token) {
            let last = first.saturating_sub(1) + notes.len() as u64;
            return self.actions.push_back(Action::Context(token, ContextAction::Trim(last)));
        }
        if !self.ended.contains_key(&token) {
            let message = format!("worker {} died and was started again", self.config.offer.name);
            let ending = Ending::Lost { error: Failure::new(code::WORKER_DIED, message) };
            self.restore(Report { token, ending, usage: None }, false);
        }
        let stored = first.saturating_sub(1);
        self.contexts.entry(token).or_default().notes = Notes {
            confirmed: stored + notes.len() as u64,
            backlog: notes.into_iter().map(|note| (Duration::ZERO, note)).collect(),
            stored,
            is_journaled: true,
            ..Notes::default()
        };
    }

    fn notes(&mut self, token: Token) -> Option<&mut Notes> {
        self.contexts.get_mut(&token).map(|context| &mut context.notes)
    }

    /// Sends what can be sent, and sees to it that the rest is confirmed in time.
    pub(super) fn tend_notes(&mut self, now: Duration, token: Token) {
        self.write_notes(token);
        let (has_session, saves) = (self.link.is_open(), self.config.saves);
        let Some(notes) = self.notes(token) else { return };
        if !matches!(notes.journal, Journal::Idle | Journal::Due(_)) {
            return;
        }
        // Without a folder a confirmation is worth little, so each note gives the server its chance.
        let is_behind = saves && notes.confirmed > notes.stored;
        let oldest = notes.unconfirmed().next().map(|&(came_at, _)| came_at);
        match oldest.map(|came_at| came_at + if saves { JOURNAL_AFTER } else { GO_ON_AFTER }) {
            None => self.set_journal(token, Journal::Idle),
            Some(due) if has_session && !is_behind && now < due => self.set_journal(token, Journal::Due(due)),
            Some(_) => self.journal(token),
        }
    }

    fn write_notes(&mut self, token: Token) {
        let has_session = self.link.is_open();
        let Some(notes) = self.notes(token) else { return };
        if !has_session || notes.writing.is_some() || notes.backlog.is_empty() {
            return;
        }
        let backlog = || notes.backlog.iter().map(|(_, note)| note);
        let batch: Vec<Note> = backlog().take(fit_in_write(backlog())).cloned().collect();
        notes.writing = Some(notes.stored + batch.len() as u64);
        let verb = Verb::Write { first: Some(notes.stored + 1), notes: batch };
        self.begin_call(token, Purpose::Write, verb);
    }

    /// Has all of an attempt's notes confirmed without a server.
    pub(super) fn journal(&mut self, token: Token) {
        let saves = self.config.saves;
        let Some(notes) = self.notes(token).filter(|notes| !notes.is_appending()) else { return };
        let (first, last) = (notes.confirmed + 1, notes.last());
        if saves && first <= last {
            notes.is_journaled = true;
            let notes = notes.unconfirmed().map(|(_, note)| note.clone()).collect();
            self.set_journal(token, Journal::Appending(last));
            self.actions.push_back(Action::Context(token, ContextAction::Journal { first, notes }));
        } else {
            self.set_journal(token, Journal::Idle);
            self.confirm(token, last);
        }
    }

    fn set_journal(&mut self, token: Token, journal: Journal) {
        let Some(notes) = self.notes(token) else { return };
        if let Journal::Due(at) | Journal::Failed(at) = std::mem::replace(&mut notes.journal, journal) {
            self.context_times.remove(&(at, Timer::Journal(token)));
        }
        if let Journal::Due(at) | Journal::Failed(at) = journal {
            self.context_times.insert((at, Timer::Journal(token)));
        }
    }

    fn confirm(&mut self, token: Token, last: u64) {
        let Some(notes) = self.notes(token) else { return };
        if notes.confirmed < last && notes.refusal.is_none() {
            notes.confirmed = last;
            let confirm = ContextAction::Confirm { confirmed: last, stored: notes.stored };
            self.actions.push_back(Action::Context(token, confirm));
        }
    }

    /// The server has answered a `Write` for good.
    pub(super) fn written(&mut self, now: Duration, token: Token, answer: Result<Box<Answer>, Refusal>) {
        let Some(notes) = self.notes(token) else { return };
        let Some(stored) = notes.writing.take() else { return };
        if let Err(refusal) = answer {
            return self.refuse_notes(token, refusal);
        }
        notes.backlog.drain(..(stored - notes.stored) as usize);
        (notes.stored, notes.confirmed) = (stored, notes.confirmed.max(stored));
        let (confirmed, was_journaled) = (notes.confirmed, notes.is_journaled);
        notes.is_journaled &= confirmed > stored || notes.is_appending();
        self.actions.push_back(Action::Context(token, ContextAction::Confirm { confirmed, stored }));
        if was_journaled {
            self.actions.push_back(Action::Context(token, ContextAction::Trim(stored)));
        }
        self.tend_notes(now, token);
        self.release_calls(token);
        self.send_report(token);
        self.save_after_notes(token);
    }

    /// Gives up an attempt's notes, now and to come. To skip some would let a later attempt see a step without those
    /// before it.
    pub(super) fn refuse_notes(&mut self, token: Token, refusal: Refusal) {
        self.drop_notes(token);
        let Some(notes) = self.notes(token) else { return };
        notes.refusal = Some(refusal.clone());
        if refusal.code != code::LEASE_LOST {
            tracing::warn!("attempt {} of {} can save nothing more: {refusal}", token.attempt, token.task);
        }
        self.actions.push_back(Action::Context(token, ContextAction::Refuse(refusal)));
        self.release_calls(token);
        self.send_report(token);
        self.save_after_notes(token);
    }

    pub(super) fn drop_notes(&mut self, token: Token) {
        self.set_journal(token, Journal::Idle);
        let Some(notes) = self.notes(token) else { return };
        (notes.backlog, notes.writing) = (VecDeque::new(), None);
        if std::mem::take(&mut notes.is_journaled) {
            self.actions.push_back(Action::Context(token, ContextAction::Trim(u64::MAX)));
        }
    }
}

/// How many of these notes go in the next `Write`.
pub(in crate::worker) fn fit_in_write<'a>(notes: impl Iterator<Item = &'a Note>) -> usize {
    let mut bytes = 0;
    let fits = |&(index, note): &(usize, &Note)| {
        bytes += note.weight();
        index == 0 || bytes <= BYTES_PER_WRITE
    };
    notes.take(NOTES_PER_WRITE).enumerate().take_while(fits).count()
}
