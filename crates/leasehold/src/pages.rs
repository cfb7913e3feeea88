//! Reading a list to a given length. A server may end a page early, to bound its bytes.

use leasehold_client::{Client, Error, Job, JobQuery, Page, Saved, SavedQuery, Task, TaskId, TaskQuery};

/// The largest page that a server gives.
pub const PAGE: u32 = 1000;

/// The first `count` tasks, or all if there are fewer, with the cursor for the rest.
pub async fn tasks(client: &Client, query: TaskQuery, count: u32) -> Result<Page<Task>, Error> {
    first(count, async |limit, cursor| {
        client.tasks(&cursor.into_iter().fold(query.clone().limit(limit), TaskQuery::cursor)).await
    })
    .await
}

/// Shows `see` each task that a query finds, the newest first.
pub async fn visit_tasks(client: &Client, query: TaskQuery, mut see: impl FnMut(Task)) -> Result<(), Error> {
    let mut query = query.limit(PAGE);
    loop {
        let page = client.tasks(&query).await?;
        page.items.into_iter().for_each(&mut see);
        match page.next {
            Some(next) => query = query.cursor(next),
            None => return Ok(()),
        }
    }
}

/// As [`tasks`], for what a task has saved.
pub async fn saved(client: &Client, id: TaskId, query: SavedQuery, count: u32) -> Result<Page<Saved>, Error> {
    first(count, async |limit, cursor| {
        client.saved(id, &cursor.into_iter().fold(query.clone().limit(limit), SavedQuery::cursor)).await
    })
    .await
}

/// As [`tasks`].
pub async fn jobs(client: &Client, query: JobQuery, count: u32) -> Result<Page<Job>, Error> {
    first(count, async |limit, cursor| {
        client.jobs(&cursor.into_iter().fold(query.clone().limit(limit), JobQuery::cursor)).await
    })
    .await
}

async fn first<T>(
    count: u32,
    page: impl AsyncFn(u32, Option<String>) -> Result<Page<T>, Error>,
) -> Result<Page<T>, Error> {
    let mut found = Page::new(Vec::new(), None);
    while let left @ 1.. = count.saturating_sub(found.items.len() as u32) {
        let more = page(left.min(PAGE), found.next).await?;
        found.items.extend(more.items);
        found.next = more.next;
        if found.next.is_none() {
            break;
        }
    }
    Ok(found)
}
