//! Carrying out the verbs by which an attempt keeps its progress, however they have reached the server.
//!
//! Every verb may be repeated, so a refusal as `unavailable` or `overloaded` only asks for that. Such a refusal is
//! all that a server gives which has stepped down or is busy, and `overloaded` also says that nothing was done.

mod check;
mod in_flight;
mod waits;

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use leasehold_model::{Refusal, Token, check_name, read_task};
use leasehold_store::Stretch;
use leasehold_wire::{Answer, Note, Verb};

pub use self::check::wait as check_wait;
pub(crate) use self::in_flight::{Answers, Calls, in_flight};
use self::waits::OnNews;
pub(crate) use self::waits::sleep;
use crate::api::Scope;
use crate::files::Vouched;
use crate::scheduler::question;
use crate::shares::{Turn, Turns};

/// An answer up to this size is bounded by the count of calls alone.
const SMALL_ANSWER_BYTES: usize = 4 << 10;
/// A page of what is saved has about this many bytes, so that other attempts' answers can go between two.
const LOADED_BYTES: usize = 1 << 20;

/// The answer to a verb.
pub struct Answered {
    /// What it says.
    pub answer: Answer,
    /// The room for a large one, which is to be kept until it has been sent.
    pub room: Vec<Turn>,
}

/// Carries out a verb. A large answer takes room of its party's, and of its session's if it has one.
pub(crate) async fn answer(
    scope: &Scope,
    token: Token,
    verb: Verb,
    session: Option<&Arc<Turns>>,
) -> Result<Answered, Refusal> {
    let room_for = |bytes| async move {
        let mut room = Vec::new();
        if let Some(session) = session {
            room.push(session.take(scope.principal().party(), bytes).await);
        }
        room.push(scope.room_for_answer(bytes).await);
        room
    };
    let on_news = if session.is_some() { OnNews::Answer } else { OnNews::Look };
    let again = without_wait(&verb);
    let mut answer = carry_out(scope, token, verb, on_news).await?;
    let (mut room, mut room_bytes) = (Vec::new(), SMALL_ANSWER_BYTES);
    while let Some(again) = again.as_ref().filter(|_| answer.weight() > room_bytes) {
        room.clear();
        room_bytes = answer.weight();
        let mut waiting = std::pin::pin!(room_for(room_bytes));
        if let Some(room) = (&mut waiting).now_or_never() {
            return Ok(Answered { answer, room });
        }
        // Those who wait must hold nothing large, or the room would bound nothing.
        drop(answer);
        room = waiting.await;
        answer = carry_out(scope, token, again.clone(), on_news).await?;
    }
    Ok(Answered { answer, room })
}

/// The verb that reads an answer once more, if that can be large.
fn without_wait(verb: &Verb) -> Option<Verb> {
    let mut again = match verb {
        Verb::Write { .. } | Verb::Spawn { .. } => return None,
        Verb::Load { .. } | Verb::Receive { .. } | Verb::Join { .. } => verb.clone(),
    };
    if let Verb::Receive { wait_ms, .. } | Verb::Join { wait_ms, .. } = &mut again {
        *wait_ms = 0;
    }
    Some(again)
}

async fn carry_out(scope: &Scope, token: Token, verb: Verb, on_news: OnNews) -> Result<Answer, Refusal> {
    match verb {
        Verb::Load { after } => load(scope, token, after).await,
        Verb::Write { first, notes } => {
            let notes = check::notes(first, notes)?;
            let vouched = vouch_for_notes(scope, token, &notes).await?;
            scope.ask_naming(vouched, question::write(token, first, notes)).await
        }
        Verb::Receive { name, topics, timeout, wait_ms } => {
            check::receive(&name, &topics)?;
            let wait = Duration::from_millis(wait_ms.into());
            waits::receive(scope, token, name, topics, timeout, wait, on_news).await
        }
        Verb::Spawn { name, task } => {
            check_name("the name", &name)?;
            let spec = scope.parse(task.as_str().len(), move || read_task(task.as_str().as_bytes())).await?;
            let tenant = if spec.has_folder() { Some(scope.tenant_of_lease(token).await?) } else { None };
            let vouched = Box::pin(scope.files().vouch(tenant.as_deref(), [&spec].into_iter())).await?;
            scope.ask_naming(vouched, question::spawn(token, name, spec)).await.map(Answer::Saved)
        }
        Verb::Join { children, wait_ms } => {
            check::children(&children)?;
            waits::join(scope, token, children, Duration::from_millis(wait_ms.into())).await
        }
    }
}

async fn vouch_for_notes(scope: &Scope, token: Token, notes: &[Note]) -> Result<Vouched, Refusal> {
    if notes.iter().all(|note| note.tree().is_none()) {
        return Ok(Vouched::default());
    }
    let tenant = scope.tenant_of_lease(token).await?;
    let trees = notes.iter().filter_map(|note| Some((&*tenant, note.tree()?))).collect();
    Box::pin(scope.files().vouch_for_all(trees)).await
}

async fn load(scope: &Scope, token: Token, after: u32) -> Result<Answer, Refusal> {
    // The reply follows the commit of all that came before it, so the read misses nothing.
    scope.ask(question::check_lease(token)).await?;
    let stretch = Stretch { after: after.into(), limit: usize::MAX, most_bytes: LOADED_BYTES };
    let page = scope.read(async move |store| store.saved(token.task, stretch, true).await).await?;
    let next = page.next.map(|next| next.try_into().unwrap_or(u32::MAX));
    Ok(Answer::Loaded { saved: page.items, next, totals: page.totals })
}
