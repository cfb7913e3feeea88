//! Answers the engine's questions about contexts, with at most four queries for all of them together.

use std::collections::BTreeMap;

use leasehold_model::Message;
use leasehold_record::{ContextQuestion, FoundContext};

use super::View;
use super::contexts::{Context, SAVED_BY_NAME, message_record, saved_record, totals_record};
use crate::Result;
use crate::database::values;
use crate::layout::context::{decode_message, decode_saved, decode_value};

/// The answers so far, by task. One that meets something unreadable is taken out.
type Answers = BTreeMap<u64, (Context, FoundContext)>;

pub(super) fn contexts(view: View, questions: &[ContextQuestion]) -> Result<Vec<FoundContext>> {
    let blank = |task| (task, (Context::default(), FoundContext { task, ..FoundContext::default() }));
    let mut answers: Answers = questions.iter().map(|question| blank(question.task)).collect();
    for (task, read) in Context::read_all(view, answers.keys().copied())? {
        match view.aside.skip(totals_record(task), read)? {
            Some(context) => answers.insert(
                task,
                (context, FoundContext { task, totals: context.totals, ..FoundContext::default() }),
            ),
            None => answers.remove(&task),
        };
    }
    add_saved(view, questions, &mut answers)?;
    add_messages(view, questions, &mut answers)?;
    add_values(view, questions, &mut answers)?;
    Ok(questions
        .iter()
        .filter_map(|question| answers.remove(&question.task))
        .map(|(_, found)| found)
        .collect())
}

fn add_saved(view: View, questions: &[ContextQuestion], answers: &mut Answers) -> Result<()> {
    let has_names = |task| answers.get(&task).is_some_and(|(context, _)| context.totals.names > 0);
    let sets = (questions.iter().filter(|question| has_names(question.task)))
        .flat_map(|question| question.names.iter().map(|name| values![question.task, name.as_bytes()]));
    for mut row in view.snapshot.query_each(SAVED_BY_NAME, sets)? {
        let (task, number, name) = (row.bits()?, row.bits()?, row.utf8()?);
        let Some((_, found)) = answers.get_mut(&task).filter(|(context, _)| number > context.forgotten)
        else {
            continue;
        };
        match view.aside.skip(saved_record(task, &name), decode_saved(task, number, &name, &row.bytes()?))? {
            Some(saved) => found.saved.push(saved),
            None => _ = answers.remove(&task),
        }
    }
    Ok(())
}

fn add_messages(view: View, questions: &[ContextQuestion], answers: &mut Answers) -> Result<()> {
    let sql = "SELECT task, number, topic, head FROM messages WHERE task = ?1 AND topic = ?2 ORDER BY number LIMIT 1";
    let has_mail = |task| answers.get(&task).is_some_and(|(context, _)| context.totals.messages > 0);
    let sets = (questions.iter().filter(|question| has_mail(question.task)))
        .flat_map(|question| question.topics.iter().map(|topic| values![question.task, topic.as_bytes()]));
    let mut firsts = BTreeMap::new();
    for mut row in view.snapshot.query_each(sql, sets)? {
        firsts.insert((row.bits()?, row.bits()?), row);
    }
    for ((task, number), mut row) in firsts {
        let Some((_, found)) = answers.get_mut(&task).filter(|(_, found)| found.message.is_none()) else {
            continue;
        };
        let read = decode_message(task, number, row.utf8()?, &row.bytes()?);
        found.message = view.aside.skip(message_record(task, number), read)?;
        if found.message.is_none() {
            answers.remove(&task);
        }
    }
    Ok(())
}

fn add_values(view: View, questions: &[ContextQuestion], answers: &mut Answers) -> Result<()> {
    let (mut wanted, mut total) = (BTreeMap::new(), 0);
    for question in questions.iter().filter(|question| question.wants_value) {
        let message = answers.get(&question.task).and_then(|(_, found)| found.message.as_ref());
        if let Some(&Message { number, bytes: bytes @ 1.., .. }) = message
            && total < FoundContext::VALUE_BYTES_PER_LOOKUP
        {
            wanted.insert(question.task, number);
            total += bytes as usize;
        }
    }
    // With `=` the order would say nothing, and PostgreSQL could take the other index.
    let sql = "SELECT task, number, value FROM messages WHERE task = ?1 AND number BETWEEN ?2 AND ?2
        ORDER BY number NULLS FIRST";
    let sets = wanted.iter().map(|(&task, &number)| values![task, number]);
    for mut row in view.snapshot.query_each(sql, sets)? {
        let (task, number) = (row.bits()?, row.bits()?);
        let value =
            view.aside.skip(message_record(task, number), decode_value(task, number, &row.bytes()?))?;
        match answers.get_mut(&task).and_then(|(_, found)| found.message.as_mut()) {
            Some(message) if value.is_some() => message.value = value,
            _ => _ = answers.remove(&task),
        }
    }
    Ok(())
}
