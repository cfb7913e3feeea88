//! A task's context: what it has saved, its mailbox and its events.
//!
//! None of it stays in memory, so a million suspended tasks cost the same whatever they have saved. A request
//! that changes a context waits for a lookup, which reads the little that it needs. The answer cannot be out of
//! date, because **a context changes only on the answer to a lookup**, one lookup is under way at a time, and the
//! next is an effect of the batch that has those changes:
//!
//! 1. An attempt's `receive` and a user's message both wait, and one lookup asks for the task's totals, for what is
//!    saved under the name, and for the oldest message of the topic.
//! 2. The answer has no message. The `receive` is told so, and the message is added to the mailbox.
//! 3. The worker suspends the attempt. Its report waits for the next lookup, which sees the message.
//! 4. So the task is ready at once. Had the report come with the first lookup, it would have gone before the
//!    message, as all do, and the message would have woken the task.
//!
//! The one exception is a retry that forgets all that is saved. It needs no read, so it is noted, and laid over
//! the answer that is on its way.

mod mail;
mod questions;
mod saves;

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use leasehold_model::{Message, Refusal, Saved, TaskId, Token, code};
use leasehold_record::{ContextWrite, FoundContext};
use leasehold_wire::Totals;

pub(super) use self::questions::{Asks, Questions};
use super::Engine;
use super::outcome::lease_lost;
use crate::{Action, Change, Reply, Request};

/// What a lookup has found of one context, with the changes that have been made since.
struct Known {
    totals: Totals,
    /// Without their values.
    saved: HashMap<String, Saved>,
    message: Option<Message>,
}

/// The changes to one context since the last batch was sealed.
struct Unsaved {
    write: ContextWrite,
    saved: BTreeMap<String, Saved>,
}

#[derive(Default)]
pub(super) struct Contexts {
    /// Filled only while the answer to a lookup is acted on.
    known: HashMap<u64, Known>,
    unsaved: BTreeMap<u64, Unsaved>,
    /// The tasks that have forgotten all since the lookup under way was asked for.
    forgetful: HashSet<u64>,
}

impl Contexts {
    pub(super) fn note_lookup(&mut self) {
        self.forgetful.clear();
    }

    pub(super) fn open(&mut self, found: Vec<FoundContext>) {
        for FoundContext { task, mut totals, mut saved, message } in found {
            if self.forgetful.contains(&task) {
                totals.forget_all();
                saved.clear();
            }
            let saved = saved.into_iter().map(|saved| (saved.name.clone(), saved)).collect();
            self.known.insert(task, Known { totals, saved, message });
        }
    }

    pub(super) fn close(&mut self) {
        self.known.clear();
    }

    fn known(&mut self, id: TaskId) -> Result<&mut Known, Refusal> {
        self.known.get_mut(&id.seq()).ok_or_else(|| {
            let message = format!(
                "what task {id} has saved or been sent cannot be read from the store: submit it again"
            );
            Refusal::new(code::UNREADABLE, message)
        })
    }

    /// Whether the mailbox is known to have no message of the topics that were asked for.
    pub(super) fn has_no_mail(&self, seq: u64) -> bool {
        self.known.get(&seq).is_some_and(|known| known.message.is_none())
    }

    /// Whether the lookup had no room for the value of the message that it found.
    pub(super) fn lacks_value(&self, seq: u64) -> bool {
        let message = self.known.get(&seq).and_then(|known| known.message.as_ref());
        message.is_some_and(|message| message.bytes > 0 && message.value.is_none())
    }

    fn unsaved(&mut self, id: TaskId) -> &mut Unsaved {
        let fresh = || Unsaved { write: ContextWrite::new(id), saved: BTreeMap::new() };
        self.unsaved.entry(id.seq()).or_insert_with(fresh)
    }

    pub(super) fn take_writes(&mut self) -> Vec<ContextWrite> {
        let whole = |Unsaved { write, saved }| ContextWrite { saved: saved.into_values().collect(), ..write };
        std::mem::take(&mut self.unsaved).into_values().map(whole).collect()
    }
}

impl Engine {
    /// Carries out a request that an attempt makes under its lease.
    pub(super) fn answer_attempt(&mut self, request: Request) -> Result<Reply, Refusal> {
        match request {
            Request::Change(token, change) => self.change(token, *change),
            Request::Unfinished(token, ids) => {
                self.check_lease(token)?;
                Ok(Reply::Unfinished(self.unfinished_children(token.task.seq(), &ids).collect()))
            }
            Request::SetProgress(token, progress) => {
                self.check_lease(token)?;
                self.set_progress(token, progress);
                Ok(Reply::Done)
            }
            Request::Bearer(token) => self.show_bearer(token),
            Request::Keep(token, kept) => self.offer_files(token, kept).map(|()| Reply::Done),
            other => unreachable!("{other:?} is no request of an attempt"),
        }
    }

    fn change(&mut self, token: Token, change: Change) -> Result<Reply, Refusal> {
        self.reclaim(token, None);
        self.check_lease(token)?;
        let task = self.task(token.task.seq());
        if task.profile.hedge_after.is_some() {
            let message = "a task with `hedge_after` runs two attempts at once, so it cannot keep its progress: remove `hedge_after`";
            return Err(Refusal::new(code::CONFLICT, message));
        }
        let open = self.open_attempt(token);
        let goes_on = open.is_some_and(|attempt| attempt.stopping.is_none());
        // An attempt that is stopping may leave a checkpoint, until a retry begins the task anew.
        let is_outdated = open.is_some() && !goes_on && !task.state().is_final() && !task.is_running();
        match change {
            Change::Write { first, notes } if !is_outdated => self.write(token, first, notes),
            Change::Receive { name, topics: _, timeout } if goes_on => self.receive(token, name, timeout),
            Change::Spawn { name, spec } if goes_on => self.spawn(token, name, spec),
            _ => Err(lease_lost(token)),
        }
    }

    /// The only way to change a context that is known, so that no change goes unsaved.
    fn edit_context(&mut self, id: TaskId, totals: Totals) -> &mut Unsaved {
        if !self.task(id.seq()).progress().course.has_context {
            self.edit(id.seq()).0.course.has_context = true;
        }
        self.contexts.known.get_mut(&id.seq()).expect("only a known context is changed").totals = totals;
        let unsaved = self.contexts.unsaved(id);
        unsaved.write.totals = Some(totals);
        unsaved
    }

    /// Tells whoever waits in place, or follows the task's events.
    pub(super) fn notify(&mut self, id: TaskId) {
        self.draft.act(Action::Notify(id));
    }
}
