//! Turns the changes to a task's context into rows.

use leasehold_record::ContextWrite;

use crate::database::{Step, Write, values};
use crate::layout::context::{encode_event, encode_message, encode_saved, encode_totals, encode_value};
use crate::weight::{self, CONTEXT_ITEM};

/// Roughly the bytes that it writes.
pub(super) fn weight(context: &ContextWrite) -> usize {
    let saved = context.saved.iter().map(|saved| saved.value.as_ref());
    let sent = context.sent.iter().map(|message| message.value.as_ref());
    let events = context.events.iter().map(|event| Some(&event.value));
    saved.chain(sent).chain(events).map(|value| CONTEXT_ITEM + weight::of_json(value)).sum()
}

pub(super) fn add(context: &ContextWrite, write: &mut Write) {
    let ContextWrite { task, forgets_all, forgotten, saved, taken, sent, events, totals } = context;
    let seq = task.seq();
    if *forgets_all {
        write.push(Step::ForgetAll, values![seq]);
    }
    for name in forgotten {
        write.push(Step::DropSaved, values![seq, name.as_bytes()]);
    }
    for saved in saved {
        let value = encode_value(seq, saved.number.into(), saved.value.as_ref());
        write.push(
            Step::PutSaved,
            values![seq, saved.name.as_bytes(), saved.number, encode_saved(seq, saved), value],
        );
    }
    for &number in taken {
        write.push(Step::DropMessages, values![seq, number, number]);
    }
    for message in sent {
        let (head, value) =
            (encode_message(seq, message), encode_value(seq, message.number, message.value.as_ref()));
        write.push(Step::AddMessage, values![seq, message.number, message.topic.as_bytes(), head, value]);
    }
    for event in events {
        write.push(Step::AddEvent, values![seq, event.cursor, encode_event(seq, event)]);
    }
    if let Some(totals) = *totals {
        write.push(
            Step::PutContext,
            values![seq, task.salt(), totals.last_name, encode_totals(*task, totals)],
        );
    }
}
