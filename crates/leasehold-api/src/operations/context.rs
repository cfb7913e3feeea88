//! Reading what a task has saved, been sent and emitted.

use std::time::Duration;

use leasehold_model::{Message, Page, Refusal, Saved, TaskEvent, TaskId, code};
use leasehold_store::{ContextPage, Stretch};

use crate::access::{Principal, Rule};
use crate::api::{Api, Scope};
use crate::page::Paging;
use crate::vigil::Vigil;

/// The order of a list of saved names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// As they were first saved.
    OldestFirst,
    /// The reverse.
    NewestFirst,
}

/// The stores hold numbers as signed integers.
const LAST_NUMBER: u64 = 1 << 60;

fn stretch(paging: &Paging) -> Result<Stretch, Refusal> {
    Ok(Stretch::new(paging.number()?.unwrap_or(0).min(LAST_NUMBER), paging.limit))
}

fn page<T>(found: ContextPage<T>) -> Page<T> {
    Page::new(found.items, found.next.map(|next| next.to_string()))
}

impl Api {
    /// A task's steps, values, waits and children, without the values.
    pub async fn list_saved(
        &self,
        principal: &Principal,
        id: TaskId,
        order: Order,
        paging: Paging,
    ) -> Result<Page<Saved>, Refusal> {
        let scope = self.enter(principal, Rule::Look)?;
        scope.task_progress(id).await?;
        match order {
            Order::OldestFirst => saved_heads(&scope, id, stretch(&paging)?).await.map(page),
            Order::NewestFirst => latest_saved(&scope, id, paging).await,
        }
    }

    /// What a task has saved under one name, with the value.
    pub async fn show_saved(
        &self,
        principal: &Principal,
        id: TaskId,
        name: String,
    ) -> Result<Saved, Refusal> {
        let scope = self.enter(principal, Rule::Look)?;
        scope.task_progress(id).await?;
        let missing = Refusal::new(code::NOT_FOUND, format!("task {id} has saved nothing under {name:?}"));
        scope.read(async move |store| store.saved_by_name(id, name).await).await?.ok_or(missing)
    }

    /// The messages that a task has not received, oldest first, without their values.
    pub async fn list_messages(
        &self,
        principal: &Principal,
        id: TaskId,
        paging: Paging,
    ) -> Result<Page<Message>, Refusal> {
        let (scope, stretch) = (self.enter(principal, Rule::Look)?, stretch(&paging)?);
        scope.task_progress(id).await?;
        scope.read(async move |store| store.messages(id, stretch).await).await.map(page)
    }

    /// A task's events after a cursor. With a `wait` it answers once there is one or the time is up, and the page
    /// has a `next` for as long as more may come.
    pub async fn list_events(
        &self,
        principal: &Principal,
        id: TaskId,
        paging: Paging,
        wait: Option<Duration>,
    ) -> Result<Page<TaskEvent>, Refusal> {
        let (scope, stretch) = (self.enter(principal, Rule::Look)?, stretch(&paging)?);
        let mut vigil = Vigil::begin(&scope, id, wait.unwrap_or_default());
        loop {
            // In this order, a task that is read as stopped has all its events.
            let is_live = scope.task_progress(id).await?.progress.standing().is_live();
            let mut found = scope.read(async move |store| store.events(id, stretch).await).await?;
            if is_live && wait.is_some() && found.next.is_none() {
                if found.items.is_empty() && vigil.news_or(None).await? {
                    continue;
                }
                found.next = Some(found.totals.events.max(stretch.after));
            }
            return Ok(page(found));
        }
    }
}

pub(super) async fn saved_heads(
    scope: &Scope,
    id: TaskId,
    stretch: Stretch,
) -> Result<ContextPage<Saved>, Refusal> {
    scope.read(async move |store| store.saved(id, stretch, false).await).await
}

/// The store reads only forwards. Names are numbered without gaps but for those that a retry has forgotten, so a
/// page is a window of numbers, and may be short.
async fn latest_saved(scope: &Scope, id: TaskId, paging: Paging) -> Result<Page<Saved>, Refusal> {
    let start = saved_heads(scope, id, Stretch::new(0, 1)).await?;
    let lowest = start.items.first().map(|first| first.number.into()).or(start.next);
    let Some(lowest) = lowest else { return Ok(Page::new(Vec::new(), None)) };
    let before = paging.number()?.unwrap_or(u64::MAX).min(u64::from(start.totals.last_name) + 1);
    let from = before.saturating_sub(paging.limit as u64).max(lowest);
    let mut items = saved_heads(scope, id, Stretch::new(from.saturating_sub(1), paging.limit)).await?.items;
    items.retain(|saved| u64::from(saved.number) < before);
    items.reverse();
    Ok(Page::new(items, (from > lowest).then(|| from.to_string())))
}
