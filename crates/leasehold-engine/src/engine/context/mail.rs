//! Messages: sending one, receiving one, and the approval whose output one becomes.

use std::time::Duration;

use leasehold_model::{Failure, Json, Message, Refusal, Saved, SavedKind, TaskId, TaskState, Token, code};
use leasehold_record::Receipt;
use leasehold_wire::name_taken;

use crate::Reply;
use crate::engine::Engine;

fn conflict(message: String) -> Refusal {
    Refusal::new(code::CONFLICT, message)
}

impl Engine {
    pub(in crate::engine) fn send(
        &mut self,
        id: TaskId,
        topic: String,
        value: Option<Json>,
    ) -> Result<Receipt, Refusal> {
        let task = self.find_task(id).ok_or_else(|| Refusal::no_such("task", id))?;
        let (state, approval) = (task.state(), task.profile.receive.clone());
        if state.is_final() {
            let remedy = if state == TaskState::Succeeded { "" } else { ": retry it first" };
            return Err(conflict(format!("task {id} is final ({state}), so it takes no message{remedy}")));
        }
        if let Some(own) = approval.as_deref().filter(|own| **own != *topic) {
            return Err(conflict(format!("task {id} is an approval for the topic {own:?}, not {topic:?}")));
        }
        if approval.is_none() && task.profile.hedge_after.is_some() {
            return Err(conflict(format!("task {id} has `hedge_after`, so it cannot receive a message")));
        }
        let is_awaited = task.suspension().is_some_and(|wait| wait.topics.binary_search(&topic).is_ok());
        let (is_open, has_attempt) = (self.is_open_approval(task), task.has_open_attempt());

        self.drop_outdated_message(id);
        let mut totals = self.contexts.known(id)?.totals;
        if approval.is_some() && totals.messages > 0 {
            return Err(conflict(format!("task {id} is an approval that has had its message already")));
        }
        let mut message = Message::new(0, topic, value, self.clocks.wall());
        message.number = totals.send(message.bytes)?;
        let receipt = Receipt::Message { task: id, number: message.number };
        self.meters.messages += 1;
        self.draft.add_weight(message.topic.len() + message.bytes as usize);
        if is_open {
            totals.take(message.bytes);
            self.edit_context(id, totals);
            self.approve(id.seq(), message);
            return Ok(receipt);
        }
        self.edit_context(id, totals).write.sent.push(message);
        if has_attempt {
            self.notify(id);
        } else if is_awaited && approval.is_none() {
            self.wake(id.seq());
        }
        Ok(receipt)
    }

    /// A message leaves the mailbox in the commit that saves it, so it is neither lost nor taken twice.
    pub(super) fn receive(
        &mut self,
        token: Token,
        name: String,
        timeout: Option<Duration>,
    ) -> Result<Reply, Refusal> {
        let (now, known) = (self.clocks.wall(), self.contexts.known(token.task)?);
        let old = known.saved.get(&name);
        match old.map(|old| (old, old.kind)) {
            None | Some((_, SavedKind::Receiving)) => {}
            Some((old, SavedKind::Message | SavedKind::Timeout)) => {
                return Ok(Reply::Saved(Box::new(old.clone())));
            }
            Some((old, _)) => return Err(name_taken(old, SavedKind::Message)),
        }
        let until = old.map_or(timeout.map(|timeout| now + timeout), |old| old.until);
        // A message that came too late stays, however long the task then waited for a worker.
        let message = known.message.take_if(|message| until.is_none_or(|until| message.sent_at <= until));
        let kind = match until {
            _ if message.is_some() => SavedKind::Message,
            Some(until) if until <= now => SavedKind::Timeout,
            Some(_) if old.is_none() => SavedKind::Receiving,
            _ => return Ok(Reply::Pending(until)),
        };
        let (mut totals, mut saved) = (known.totals, Saved::new(name, kind, token.attempt, now));
        (saved.until, saved.started_at) = (until, old.map_or(now, |old| old.started_at));
        let taken = message.map(|Message { number, topic, value, bytes, .. }| {
            (saved.topic, saved.value, saved.bytes) = (Some(topic), value, bytes);
            (number, bytes)
        });
        totals.save(&mut saved, old)?;
        if let Some((number, bytes)) = taken {
            totals.take(bytes);
            self.contexts.unsaved(token.task).write.taken.push(number);
        }
        self.keep(token, totals, [saved.clone()].into_iter());
        self.keep_out_of_cache(token.task.seq());
        Ok(if kind == SavedKind::Receiving { Reply::Pending(until) } else { Reply::Saved(Box::new(saved)) })
    }

    /// Gives an approval the message that came before its turn, if the lookup has found one.
    pub(in crate::engine) fn take_early_message(&mut self, id: TaskId) {
        self.drop_outdated_message(id);
        if !self.find_task(id).is_some_and(|task| self.is_open_approval(task)) {
            return;
        }
        if self.contexts.lacks_value(id.seq()) {
            return self.lookups.ask_for_message(id);
        }
        let known = match self.contexts.known(id) {
            Ok(known) => known,
            Err(Refusal { code, message, .. }) => {
                return self.finish(id.seq(), TaskState::Failed, Some(Failure::new(code, message)));
            }
        };
        let (mut totals, Some(message)) = (known.totals, known.message.take()) else { return };
        totals.take(message.bytes);
        self.draft.add_weight(message.bytes as usize);
        self.edit_context(id, totals).write.taken.push(message.number);
        self.approve(id.seq(), message);
    }

    /// Has an approval drop its early message, if it has one. What was approved may not be what a retry makes.
    pub(in crate::engine) fn outdate_approval(&mut self, seq: u64) {
        let task = self.task(seq);
        if task.profile.receive.is_some() && task.progress().course.has_context {
            self.lookups.ask_for_message(task.id);
            self.edit(seq).0.course.has_outdated_message = true;
        }
    }

    /// Empties the mailbox of an approval that has been retried. It has one message at most.
    fn drop_outdated_message(&mut self, id: TaskId) {
        if !self.find_task(id).is_some_and(|task| task.progress().course.has_outdated_message) {
            return;
        }
        let Ok(known) = self.contexts.known(id) else { return };
        let mut totals = known.totals;
        known.message = None;
        if totals.messages > 0 {
            (totals.messages, totals.message_bytes) = (0, 0);
            let write = &mut self.edit_context(id, totals).write;
            if write.sent.pop().is_none() {
                write.taken.push(totals.last_message);
            }
        }
        self.edit(id.seq()).0.course.has_outdated_message = false;
    }

    fn approve(&mut self, seq: u64, message: Message) {
        let (progress, unsaved) = self.edit(seq);
        (progress.output_weight, unsaved.output) = (message.bytes, message.value);
        self.finish(seq, TaskState::Succeeded, None);
    }
}
