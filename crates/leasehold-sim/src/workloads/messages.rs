//! Sends messages: early, to tasks that wait for them, and too late.

use leasehold_engine::{Request, RequestId, Sent};
use leasehold_model::Json;
use leasehold_record::RequestKey;

use super::Workload;
use super::specs::request_id;
use crate::env::Env;
use crate::programs::TOPICS;
use crate::store::{Store, TaskRow};

pub struct Messages;

/// The value is the request's name, so no two messages are alike.
fn send(row: &TaskRow, topic: &str, id: RequestId) -> Request {
    Request::Send(row.id(), topic.into(), Json::from_value(&*id.key.id).ok(), Some(id))
}

fn awaited(row: &TaskRow) -> &[String] {
    row.progress.course.suspension.as_ref().map_or(&[], |suspension| &suspension.topics)
}

impl Workload for Messages {
    fn most_requests(&self) -> u32 {
        80
    }

    fn next(&mut self, env: &mut Env, store: &Store) -> Option<Request> {
        let dice = &mut env.dice;
        let row = match dice.roll(0..=9) {
            0 => dice.choose(store.tasks.values()),
            1..=3 => dice.choose(store.live()),
            4..=6 => dice.choose(store.open_attempts().map(|(row, _)| row)),
            _ => dice.choose(store.live().filter(|row| !awaited(row).is_empty())),
        }?;
        Some(send(row, dice.pick(&TOPICS), request_id(env)?))
    }

    /// A task whose message is in its mailbox gets no other, which would hide that it was not woken.
    fn wind_down(&self, store: &Store) -> Option<Request> {
        let row =
            store.live().find(|row| !awaited(row).is_empty() && !store.has_mail(row.id(), awaited(row)))?;
        let count = store.context(row.id().seq()).map_or(0, |context| context.totals.last_message);
        let key = RequestKey { tenant: "default".into(), id: format!("{}+{count}", row.id()).into() };
        Some(send(row, &awaited(row)[0], RequestId { key, digest: 0, sent: Sent::Unknown }))
    }
}
