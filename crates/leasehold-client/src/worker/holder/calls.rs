//! The calls of attempts, which are repeated until they are answered, and their word of how far they have come.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use leasehold_model::{Failure, Refusal, TaskProgress, Token, code};
use leasehold_wire::{Abilities, Answer, Call, Ending, FromWorker, Note, Verb};

use super::notes::Notes;
use super::{Action, ContextAction, Grant, Holder};

/// The pause after a server has asked for a call to be made again. It doubles from the first to the second.
const PAUSES: [Duration; 2] = [Duration::from_millis(50), Duration::from_secs(1)];
const PROGRESS_INTERVAL: Duration = Duration::from_millis(500);
/// The spawns of one attempt that are under way at once. The engine takes them one at a time.
const SPAWNS_AT_ONCE: usize = 16;

/// What is kept for an attempt that has used a verb.
#[derive(Debug, Default)]
pub(super) struct Context {
    pub notes: Notes,
    /// The numbers of its calls, by the attempt's own numbers for them.
    asked: BTreeMap<u64, u64>,
    /// Its calls that have gone out, or will with the next session.
    open: BTreeSet<u64>,
    /// Its calls that have not, each with the note that must be stored first.
    held: VecDeque<(u64, u64)>,
    open_spawns: usize,
    /// Whether a `receive` may take or have taken a message that the attempt has not heard of.
    may_miss_message: bool,
    progress: Option<TaskProgress>,
    is_progress_unsent: bool,
    /// Whether a [`Timer::Progress`] is set, before which no more is sent.
    is_progress_paused: bool,
}

#[derive(Debug)]
pub(super) struct Asked {
    token: Token,
    purpose: Purpose,
    verb: Verb,
    /// Whether the open session has been given it, and has not answered.
    is_sent: bool,
    pause: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    Write,
    /// The attempt's own number for it.
    Attempt(u64),
    /// Nobody waits for its answer, and it is not repeated.
    Withdrawn,
}

/// One that is for a call or an attempt that is gone does nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Timer {
    Journal(Token),
    Progress(Token),
    AskAgain(u64),
}

/// What a verb gets from a server without the ability `context`.
pub(in crate::worker) fn unsupported() -> Refusal {
    Refusal::new("unsupported", "the server is of a release that keeps no progress for tasks: upgrade it")
}

/// Whether a call that got this is to be made again.
pub(in crate::worker) fn is_in_doubt(refusal: &Refusal) -> bool {
    [code::UNAVAILABLE, code::OVERLOADED].contains(&refusal.code.as_str())
}

impl<G: Grant> Holder<G> {
    /// A running attempt makes a call other than a `Write`, under a number of its own that it uses only once.
    /// A [`ContextAction::Answer`] follows, unless the attempt withdraws the call or ends.
    pub fn handle_call(&mut self, token: Token, call: u64, verb: Verb) {
        if !self.running.contains_key(&token) {
            return;
        }
        if !self.has_context() {
            return self.answer(token, call, Err(unsupported()));
        }
        let number = self.add_call(token, Purpose::Attempt(call), verb);
        let context = self.contexts.entry(token).or_default();
        context.asked.insert(call, number);
        if let Verb::Load { .. } = self.calls[&number].verb {
            self.open_call(token, number);
        } else {
            context.held.push_back((number, context.notes.last()));
            self.release_calls(token);
        }
    }

    /// The attempt no longer waits for this call. If it has gone out, it may still be carried out.
    pub fn withdraw_call(&mut self, token: Token, call: u64) {
        let number = self.contexts.get_mut(&token).and_then(|context| context.asked.remove(&call));
        let Some((number, asked)) = number.and_then(|it| Some((it, self.calls.get_mut(&it)?))) else {
            return;
        };
        asked.purpose = Purpose::Withdrawn;
        if !asked.is_sent {
            self.close_call(number);
            self.release_calls(token);
        }
    }

    /// A running attempt says how far it has come. The latest word is sent at most twice a second.
    pub fn handle_progress(&mut self, now: Duration, token: Token, progress: TaskProgress) {
        if self.running.contains_key(&token) {
            let context = self.contexts.entry(token).or_default();
            (context.progress, context.is_progress_unsent) = (Some(progress), true);
            self.send_progress(now, token);
        }
    }

    /// A [`ContextAction::SendFiles`] has ended. If the files cannot be sent, their notes are given up.
    pub fn handle_files_sent(&mut self, now: Duration, call: u64, sent: Result<(), Refusal>) {
        let Some(token) = self.calls.get(&call).map(|asked| asked.token) else { return };
        match sent {
            Ok(()) => self.send_call(call),
            Err(refusal) => {
                self.close_call(call);
                self.written(now, token, Err(refusal));
            }
        }
    }

    /// Whether the last server to welcome this worker answers calls.
    pub fn has_context(&self) -> bool {
        self.server_abilities.has(Abilities::CONTEXT)
    }

    fn send_progress(&mut self, now: Duration, token: Token) {
        let can_send = self.link.is_open() && self.has_context() && self.running.contains_key(&token);
        if let Some(context) = self.contexts.get_mut(&token)
            && can_send
            && !context.is_progress_paused
            && std::mem::take(&mut context.is_progress_unsent)
            && let Some(progress) = context.progress.clone()
        {
            context.is_progress_paused = true;
            self.context_times.insert((now + PROGRESS_INTERVAL, Timer::Progress(token)));
            self.send(FromWorker::Progress(token, progress));
        }
    }

    fn add_call(&mut self, token: Token, purpose: Purpose, verb: Verb) -> u64 {
        self.last_call += 1;
        self.calls.insert(self.last_call, Asked { token, purpose, verb, is_sent: false, pause: PAUSES[0] });
        self.last_call
    }

    pub(super) fn begin_call(&mut self, token: Token, purpose: Purpose, verb: Verb) {
        let number = self.add_call(token, purpose, verb);
        self.open_call(token, number);
    }

    /// Lets the calls go that no longer wait for notes, or fails them if those were refused.
    pub(super) fn release_calls(&mut self, token: Token) {
        while let Some(context) = self.contexts.get_mut(&token)
            && let Some(&(number, after_note)) = context.held.front()
        {
            let Some(asked) = self.calls.get(&number) else {
                context.held.pop_front();
                continue;
            };
            let is_crowded =
                matches!(asked.verb, Verb::Spawn { .. }) && context.open_spawns >= SPAWNS_AT_ONCE;
            let refusal = context.notes.refusal.clone();
            if refusal.is_none() && (context.notes.stored < after_note || is_crowded) {
                return;
            }
            context.held.pop_front();
            match (refusal, asked.purpose) {
                (Some(refusal), Purpose::Attempt(call)) => {
                    self.close_call(number);
                    self.answer(token, call, Err(refusal));
                }
                _ => self.open_call(token, number),
            }
        }
    }

    fn open_call(&mut self, token: Token, number: u64) {
        let context = self.contexts.entry(token).or_default();
        context.open.insert(number);
        context.open_spawns += usize::from(matches!(self.calls[&number].verb, Verb::Spawn { .. }));
        self.send_call(number);
    }

    fn send_call(&mut self, number: u64) {
        if let Some(asked) = self.calls.get_mut(&number).filter(|asked| !asked.is_sent && self.link.is_open())
        {
            asked.is_sent = true;
            let call = Call { number, token: asked.token, verb: asked.verb.clone() };
            self.send(FromWorker::Call(Box::new(call)));
        }
    }

    fn close_call(&mut self, number: u64) -> Option<Asked> {
        let asked = self.calls.remove(&number)?;
        let context = self.contexts.get_mut(&asked.token)?;
        if context.open.remove(&number) && matches!(asked.verb, Verb::Spawn { .. }) {
            context.open_spawns -= 1;
        }
        if let Purpose::Attempt(call) = asked.purpose {
            context.asked.remove(&call);
        }
        Some(asked)
    }

    fn answer(&mut self, token: Token, call: u64, answer: Result<Box<Answer>, Refusal>) {
        self.actions.push_back(Action::Context(token, ContextAction::Answer(call, answer)));
    }

    pub(super) fn answered(&mut self, now: Duration, number: u64, answer: Result<Box<Answer>, Refusal>) {
        let Some(asked) = self.calls.get_mut(&number) else { return };
        let (token, code) = (asked.token, answer.as_ref().err().map(|refusal| refusal.code.as_str()));
        let has_taken =
            asked.purpose == Purpose::Withdrawn && matches!(answer.as_deref(), Ok(Answer::Saved(_)));
        if matches!(asked.verb, Verb::Receive { .. }) && (has_taken || code == Some(code::UNAVAILABLE)) {
            self.contexts.entry(token).or_default().may_miss_message = true;
        }
        if answer.as_ref().is_err_and(is_in_doubt) && asked.purpose != Purpose::Withdrawn {
            self.context_times.insert((now + asked.pause, Timer::AskAgain(number)));
            (asked.is_sent, asked.pause) = (false, (asked.pause * 2).min(PAUSES[1]));
            return;
        }
        if let (Verb::Write { notes, .. }, Some(code::FILES_MISSING)) = (&asked.verb, code) {
            asked.is_sent = false;
            let trees = notes.iter().filter_map(Note::tree).collect();
            return self.actions.push_back(Action::Context(token, ContextAction::SendFiles(number, trees)));
        }
        if code == Some(code::LEASE_LOST) {
            self.stop_revoked(token);
        }
        match self.close_call(number).map(|asked| asked.purpose) {
            Some(Purpose::Write) => return self.written(now, token, answer),
            Some(Purpose::Attempt(call)) => self.answer(token, call, answer),
            _ => {}
        }
        self.release_calls(token);
    }

    pub(super) fn tend_contexts(&mut self, now: Duration) {
        while let Some(&(at, timer)) = self.context_times.first()
            && at <= now
        {
            self.context_times.pop_first();
            match timer {
                Timer::Journal(token) => self.journal(token),
                Timer::AskAgain(number) => self.send_call(number),
                Timer::Progress(token) => {
                    if let Some(context) = self.contexts.get_mut(&token) {
                        context.is_progress_paused = false;
                    }
                    self.send_progress(now, token);
                }
            }
        }
    }

    /// A session has begun. A new server knows nothing of any progress.
    pub(super) fn repeat_calls(&mut self, now: Duration) {
        for token in self.contexts.keys().copied().collect::<Vec<_>>() {
            let context = self.contexts.entry(token).or_default();
            context.is_progress_unsent = true;
            for number in context.open.clone() {
                if self.has_context() {
                    self.send_call(number);
                } else if let Some(Purpose::Attempt(call)) = self.close_call(number).map(|it| it.purpose) {
                    self.answer(token, call, Err(unsupported()));
                }
            }
            if !self.has_context() {
                self.refuse_notes(token, unsupported());
            }
            self.tend_notes(now, token);
            self.release_calls(token);
            self.send_progress(now, token);
        }
    }

    /// The session has ended, and its server may yet carry out what it was sent.
    pub(super) fn interrupt_calls(&mut self, now: Duration) {
        let mut withdrawn = Vec::new();
        for (&number, asked) in &mut self.calls {
            if std::mem::take(&mut asked.is_sent) && matches!(asked.verb, Verb::Receive { .. }) {
                self.contexts.entry(asked.token).or_default().may_miss_message = true;
            }
            if asked.purpose == Purpose::Withdrawn {
                withdrawn.push(number);
            }
        }
        withdrawn.into_iter().for_each(|number| drop(self.close_call(number)));
        for token in self.contexts.keys().copied().collect::<Vec<_>>() {
            self.tend_notes(now, token);
        }
    }

    /// Drops the calls of an attempt that has ended, and gives the ending to report.
    ///
    /// If a message may have been taken behind the attempt's back, the task would wait for it for ever. To wake early
    /// is harmless, so such a suspension waits for nothing.
    pub(super) fn end_calls(&mut self, token: Token, ending: Ending) -> Ending {
        let Some(context) = self.contexts.get_mut(&token) else { return ending };
        let mut may_miss_message = context.may_miss_message;
        let held = context.held.drain(..).map(|(number, _)| number);
        for number in held.chain(context.open.iter().copied()).collect::<Vec<_>>() {
            if let Some(asked) = self.calls.get(&number).filter(|asked| asked.purpose != Purpose::Write) {
                may_miss_message |= asked.is_sent && matches!(asked.verb, Verb::Receive { .. });
                self.close_call(number);
            }
        }
        match ending {
            Ending::Suspended(wait) if may_miss_message && !wait.topics.is_empty() => {
                Ending::Suspended(Box::default())
            }
            ending => ending,
        }
    }

    /// What the server of this session is told in place of an ending that it cannot be given.
    pub(super) fn substitute(&self, token: Token, ending: &Ending) -> Option<Ending> {
        let refusal = || self.contexts.get(&token).and_then(|context| context.notes.refusal.clone());
        let error = match ending {
            Ending::Postponed { message, .. } if !self.has_context() => postponement_as_failure(message),
            // What it waits for may not be saved, so it would begin the same wait again and again.
            Ending::Suspended(_) => {
                let refusal = if self.has_context() { refusal()? } else { unsupported() };
                if refusal.code == code::LEASE_LOST {
                    return Some(Ending::Released { started: true });
                }
                Failure::new(refusal.code, refusal.message)
            }
            _ => return None,
        };
        Some(Ending::Failed { error, exit_code: None, retry: true })
    }

    pub(super) fn forget_context(&mut self, token: Token) {
        self.drop_notes(token);
        for number in self.contexts.remove(&token).into_iter().flat_map(|context| context.open) {
            self.calls.remove(&number);
        }
    }
}

/// How a release that knows no `retry_after` is told of one.
fn postponement_as_failure(message: &str) -> Failure {
    let colon = if message.is_empty() { "" } else { ": " };
    Failure::new(code::RETRY_AFTER, format!("the attempt asked to be tried again later{colon}{message}"))
}
