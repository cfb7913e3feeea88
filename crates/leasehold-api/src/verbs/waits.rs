//! The verbs that wait in place: for a message, for children, or for a time.
//!
//! Each begins to watch its task before it first asks, and the engine's notice follows the commit of what it tells
//! of. So whatever comes after an answer wakes the wait, and whatever came before is in that answer.

use std::time::Duration;

use leasehold_model::limits::NEEDS_BYTES;
use leasehold_model::{Refusal, Saved, SavedKind, TaskId, Timestamp, Token, code};
use leasehold_store::TaskOutcome;
use leasehold_wire::{Answer, Joined, Note};

use crate::api::Scope;
use crate::scheduler::question;
use crate::vigil::Vigil;

/// After a child has ended, a join asks about this many, and about all only if those are final. Otherwise the
/// ends of its children would cost the commit loop the square of their number.
const SAMPLED_CHILDREN: usize = 64;

/// What a task has saved under a name that the engine has just answered for.
async fn saved_under(scope: &Scope, task: TaskId, name: String) -> Result<Saved, Refusal> {
    let saved = scope.read(async move |store| store.saved_by_name(task, name).await).await?;
    // Only a retry forgets, and the repeat of the call will hear that the attempt is over.
    saved.ok_or_else(|| Refusal::new(code::UNAVAILABLE, "the task was retried during the call"))
}

/// What a `receive` that is held open does when a message may have come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum OnNews {
    /// It takes the message, if there is one.
    Look,
    /// It answers that it is pending, and its worker asks again. The attempt may have given the call up meanwhile,
    /// and the message is then for its next `receive`.
    Answer,
}

pub(super) async fn receive(
    scope: &Scope,
    token: Token,
    name: String,
    topics: Vec<String>,
    timeout: Option<Duration>,
    wait: Duration,
    on_news: OnNews,
) -> Result<Answer, Refusal> {
    let mut vigil = Vigil::begin(scope, token.task, wait);
    loop {
        match scope.ask(question::receive(token, name.clone(), topics.clone(), timeout)).await? {
            // An earlier copy of the call has taken the message.
            Answer::Saved(saved) if saved.bytes > 0 && saved.value.is_none() => {
                return saved_under(scope, token.task, name).await.map(Answer::Saved);
            }
            pending @ Answer::Pending { until, .. } => {
                if !vigil.news_or(until).await? || on_news == OnNews::Answer {
                    return Ok(pending);
                }
            }
            answer => return Ok(answer),
        }
    }
}

/// Gives the time at which the sleep ends, and whether that has come.
pub(crate) async fn sleep(
    scope: &Scope,
    token: Token,
    name: String,
    duration: Duration,
    wait: Duration,
) -> Result<(Timestamp, bool), Refusal> {
    let (mut vigil, now) = (Vigil::begin(scope, token.task, wait), Timestamp::now());
    let mut saved = Saved::new(name.clone(), SavedKind::Sleep, token.attempt, now);
    saved.until = Some(now + duration);
    // The first time that is saved under the name stands.
    scope.ask(question::write(token, None, super::check::notes(None, vec![Note::Save(saved)])?)).await?;
    let until = saved_under(scope, token.task, name).await?.until.unwrap_or(now);
    while Timestamp::now() < until {
        if !vigil.news_or(Some(until)).await? {
            return Ok((until, false));
        }
        scope.ask(question::check_lease(token)).await?;
    }
    Ok((until, true))
}

pub(super) async fn join(
    scope: &Scope,
    token: Token,
    children: Vec<TaskId>,
    wait: Duration,
) -> Result<Answer, Refusal> {
    let mut vigil = Vigil::begin(scope, token.task, wait);
    scope.revivals().until_done(token.task).await;
    let mut unfinished = children.clone();
    loop {
        unfinished = scope.ask(question::unfinished(token, unfinished)).await?;
        if unfinished.is_empty() {
            let joined = outcomes(scope, token.task, &children).await?;
            // One may have been retried since.
            unfinished.extend(joined.iter().filter(|child| !child.state.is_final()).map(|child| child.id));
            if unfinished.is_empty() {
                return Ok(Answer::Joined(joined));
            }
        }
        if vigil.is_over() {
            return Ok(Answer::Pending { until: None, children: unfinished });
        }
        while vigil.news_or(None).await? && unfinished.len() > SAMPLED_CHILDREN {
            // The last to be spawned tend to be the last to end.
            let sample = unfinished[unfinished.len() - SAMPLED_CHILDREN..].to_vec();
            if scope.ask(question::unfinished(token, sample)).await?.is_empty() {
                break;
            }
        }
    }
}

async fn outcomes(scope: &Scope, parent: TaskId, children: &[TaskId]) -> Result<Vec<Joined>, Refusal> {
    let ids = children.to_vec();
    let Some(found) = scope.read(async move |store| store.outcomes(ids, NEEDS_BYTES).await).await? else {
        let message = format!(
            "the children's outputs are past the limit of {} MiB for one join: join fewer at a time, or pass paths instead of data",
            NEEDS_BYTES >> 20
        );
        return Err(Refusal::new(code::TOO_LARGE, message));
    };
    let joined = |(&id, outcome): (&TaskId, Option<TaskOutcome>)| match outcome {
        Some(TaskOutcome { parent: Some(own), state, output, error }) if own == parent => {
            Ok(Joined { id, state, output, error })
        }
        _ => {
            let message = format!(
                "task {parent} has no child {id}: join only the ids that its `spawn` gave, and if that child was deleted, retry with `--fresh`"
            );
            Err(Refusal::new(code::NOT_FOUND, message))
        }
    };
    children.iter().zip(found).map(joined).collect()
}
