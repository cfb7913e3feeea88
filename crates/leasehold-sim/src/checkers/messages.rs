//! No message is lost or taken twice: each is stored once, and leaves its mailbox only to be saved or to be an output.

use std::collections::BTreeSet;

use leasehold_engine::{Reply, Request, Sent};
use leasehold_model::{Json, Message, SavedKind, TaskState};
use leasehold_record::{ContextWrite, Receipt};

use super::history::{Intent, Unit};
use super::{Checker, Verdict, View};
use crate::facts::{Commit, Fact};
use crate::marks::{Mark, Marks};
use crate::store::{ContextRow, TaskRow};

/// No two messages have the same value.
#[derive(Default)]
pub struct Messages {
    stored: BTreeSet<String>,
    /// The task and number of those that a retry may have dropped, or used up, in the commit that brought them.
    passing: BTreeSet<(u64, u64)>,
}

fn text(value: &Option<Json>) -> String {
    value.clone().map(String::from).unwrap_or_default()
}

impl Messages {
    fn arrived(&mut self, value: &Option<Json>) -> Verdict {
        ensure!(self.stored.insert(text(value)), "the message {} was stored twice", text(value));
        Ok(())
    }

    fn check_write(
        &mut self,
        row: &TaskRow,
        write: &ContextWrite,
        before: &ContextRow,
        may_be_outdated: bool,
        marks: &mut Marks,
    ) -> Verdict {
        let id = row.id();
        write.sent.iter().try_for_each(|message| self.arrived(&message.value))?;
        let taken = || write.taken.iter().map(|number| &before.mailbox[number]);
        for message in taken() {
            let is_older = |other: &&Message| {
                other.topic == message.topic
                    && other.number < message.number
                    && !write.taken.contains(&other.number)
            };
            let older = before.mailbox.values().find(is_older);
            ensure!(older.is_none(), "{id} took {message:?} before {older:?}");
        }
        // A retry drops the message that an approval had before it.
        if may_be_outdated {
            if row.progress.state != TaskState::Succeeded {
                return Ok(());
            }
            let is_used = taken().any(|message| message.value.is_some() && message.value == row.output);
            ensure!(!is_used, "{id} was approved by a message from before its retry");
            return self.arrived(&row.output);
        }
        let mut left: Vec<String> = taken().map(|message| text(&message.value)).collect();
        let saved = write.saved.iter().filter(|saved| saved.kind == SavedKind::Message);
        let mut kept: Vec<String> = saved.map(|saved| text(&saved.value)).collect();
        if row.spec().receive.is_some() && row.progress.state == TaskState::Succeeded {
            marks.hit_if(!left.is_empty(), Mark::ApprovedEarly);
            if left.is_empty() {
                return self.arrived(&row.output);
            }
            kept.push(text(&row.output));
        }
        left.sort_unstable();
        kept.sort_unstable();
        let forgets = write.forgets_all || !write.forgotten.is_empty();
        ensure!(left == kept || forgets, "{left:?} left the mailbox of {id}, and it kept {kept:?}");
        marks.hit_if(write.saved.iter().any(|saved| saved.kind == SavedKind::Timeout), Mark::ReceiveTimedOut);
        Ok(())
    }
}

impl Checker for Messages {
    fn committed(&mut self, view: &View, commit: &Commit, marks: &mut Marks) -> Verdict {
        for (write, before) in &commit.contexts {
            let row = &view.store().tasks[&write.task.seq()];
            let earlier = &commit.before(write.task.seq()).unwrap_or(row).progress;
            let was_final = earlier.state.is_final();
            let is_retried = view.history.is_under_way(Intent::Retry(Unit::of(row)));
            ensure!(
                write.sent.is_empty() || !was_final || is_retried,
                "{} took a message though it was final",
                row.id()
            );
            // One commit may hold a cancel, a retry, the loss of the message and an approval by the next.
            let is_output = |number: &u64| before.mailbox[number].value == row.output;
            let is_renewed = is_retried
                && !(row.progress.state == TaskState::Succeeded && write.taken.iter().any(is_output));
            let may_be_outdated = row.spec().receive.is_some()
                && (was_final || is_renewed || earlier.course.has_outdated_message);
            if let Some(totals) = write.totals.filter(|_| may_be_outdated && is_retried) {
                let numbers = before.totals.last_message + 1..=totals.last_message;
                self.passing.extend(numbers.map(|number| (write.task.seq(), number)));
            }
            self.check_write(row, write, before, may_be_outdated, marks)?;
        }
        Ok(())
    }

    fn observe(&mut self, _: &View, fact: &Fact, marks: &mut Marks) -> Verdict {
        let Fact::Answered(_, asked, Ok(Reply::Receipt(Receipt::Message { number, .. }))) = fact else {
            return Ok(());
        };
        let Request::Send(task, _, value, id) = &asked.request else { return Ok(()) };
        ensure!(
            self.stored.contains(&text(value)) || self.passing.contains(&(task.seq(), *number)),
            "{} to {task} was acknowledged, and is not stored",
            text(value)
        );
        marks.hit_if(id.as_ref().is_some_and(|id| id.sent == Sent::Again), Mark::MessageRepeated);
        Ok(())
    }
}
