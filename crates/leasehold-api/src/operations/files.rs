//! Sending and fetching blobs, keeping an attempt's files, and reading what a task has kept.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use leasehold_blobs::{Name, Space};
use leasehold_model::limits::TREES_PER_REQUEST;
use leasehold_model::tree::{Entry, Extent, Listing};
use leasehold_model::{DEFAULT_NAME, Digest, Kept, Page, Refusal, TaskId, TaskProgress, Token, code};

use crate::access::{Principal, Rule};
use crate::api::{Api, Scope};
use crate::page::Paging;
use crate::scheduler::question;

/// A cursor is the number of a part times this, and the number of an entry in it. No part has as many.
const ENTRIES_PER_PART: u64 = 1_000_000;

/// Whose blobs a request is about.
pub enum Owner {
    /// Those of this tenant, or by default the caller's own. It is for a client.
    Tenant(Option<String>),
    /// Those of the tenant of this lease's task. It is for a worker, which reaches no others.
    Lease(Token),
}

/// Some bytes of a blob, on their way to a server.
pub struct Upload {
    /// The hash of the whole blob.
    pub digest: Digest,
    /// Where they start.
    pub offset: usize,
    /// The size of the whole blob.
    pub size: usize,
    /// The bytes.
    pub bytes: Bytes,
}

impl Api {
    /// `rule` is what a client must meet.
    async fn enter_for(
        &self,
        principal: &Principal,
        owner: &Owner,
        rule: Rule,
    ) -> Result<(Scope, Arc<str>), Refusal> {
        match owner {
            Owner::Tenant(named) => {
                let scope = self.enter(principal, rule)?;
                let tenant = scope.tenant(named.clone())?;
                Ok((scope, tenant.as_deref().unwrap_or(DEFAULT_NAME).into()))
            }
            Owner::Lease(token) => {
                let scope = self.enter(principal, Rule::Work)?;
                let tenant = scope.tenant_of_lease(*token).await?;
                Ok((scope, tenant))
            }
        }
    }

    /// Some of the blobs that the server lacks of these trees, or none if they are whole.
    pub async fn missing_blobs(
        &self,
        principal: &Principal,
        owner: Owner,
        trees: Vec<Digest>,
    ) -> Result<Vec<Digest>, Refusal> {
        let (scope, tenant) = self.enter_for(principal, &owner, Rule::Submit).await?;
        if trees.len() > TREES_PER_REQUEST {
            let message = format!("trees: one request has at most {TREES_PER_REQUEST}; split it");
            return Err(Refusal::new(code::TOO_LARGE, message));
        }
        showing_the_wait(&scope, owner, scope.files().missing(&tenant, trees).await).await
    }

    /// Takes a blob or a piece of one, and gives the offset to go on from.
    pub async fn write_blob(
        &self,
        principal: &Principal,
        owner: Owner,
        upload: Upload,
    ) -> Result<usize, Refusal> {
        let (scope, tenant) = self.enter_for(principal, &owner, Rule::Submit).await?;
        let Upload { digest, offset, size, bytes } = upload;
        let received = scope.files().receive(&tenant, digest, (offset, size), bytes).await;
        showing_the_wait(&scope, owner, received).await
    }

    /// Some of a blob, with its whole size. With no range it gives all, and checks the hash first.
    pub async fn read_blob(
        &self,
        principal: &Principal,
        owner: Owner,
        digest: Digest,
        range: Option<Range<u64>>,
    ) -> Result<(Bytes, u64), Refusal> {
        let (scope, tenant) = self.enter_for(principal, &owner, Rule::Look).await?;
        let _turn = scope.turn_to_read_blob().await;
        scope.files().send(Name { space: Space::of(&tenant), digest }, range).await
    }

    /// Notes that an attempt has stored this tree. It becomes its task's with its report.
    pub async fn keep_files(
        &self,
        principal: &Principal,
        token: Token,
        tree: Digest,
    ) -> Result<Kept, Refusal> {
        let (scope, tenant) = self.enter_for(principal, &Owner::Lease(token), Rule::Work).await?;
        let (kept, vouched) = scope.files().vouch_for_tree(&tenant, tree).await?;
        scope.ask_naming(vouched, question::keep(token, kept)).await.map(|()| kept)
    }

    /// The files that a task has kept, in the order of their tree.
    pub async fn list_files(
        &self,
        principal: &Principal,
        id: TaskId,
        paging: Paging,
    ) -> Result<Page<Entry>, Refusal> {
        let scope = self.enter(principal, Rule::Look)?;
        let Some(tree) = KeptTree::of(&scope, id).await? else { return Ok(Page::new(Vec::new(), None)) };
        let start = paging.number()?.unwrap_or(0);
        let (mut part, mut skipped) =
            ((start / ENTRIES_PER_PART) as usize, (start % ENTRIES_PER_PART) as usize);
        let mut items = Vec::new();
        while let Some(entries) = tree.part(part).await? {
            let (count, before) = (entries.len(), items.len());
            let fitting =
                Paging::first(paging.limit - before)
                    .page(entries.into_iter().skip(skipped), None, |_| String::new());
            items.extend(fitting.items);
            skipped += items.len() - before;
            if skipped >= count {
                (part, skipped) = (part + 1, 0);
            }
            if skipped > 0 || items.len() == paging.limit {
                break;
            }
        }
        let next =
            (part < tree.part_count()).then(|| (part as u64 * ENTRIES_PER_PART + skipped as u64).to_string());
        Ok(Page::new(items, next))
    }

    /// One file that a task has kept, and its content. Each blob is checked before any of it is given.
    pub async fn read_file(
        &self,
        principal: &Principal,
        id: TaskId,
        path: &str,
    ) -> Result<(Entry, impl Stream<Item = Result<Bytes, Refusal>> + use<>), Refusal> {
        let scope = self.enter(principal, Rule::Look)?;
        let no_such = || Refusal::new(code::NOT_FOUND, format!("task {id} has kept no file {path:?}"));
        let tree = KeptTree::of(&scope, id).await?.ok_or_else(no_such)?;
        let mut part = 0;
        let entry = loop {
            let entries = tree.part(part).await?.ok_or_else(no_such)?;
            if let Some(entry) = entries.into_iter().find(|entry| entry.path == path && entry.is_file()) {
                break entry;
            }
            part += 1;
        };
        let space = tree.name.space;
        let content =
            stream::iter(Vec::from_iter(entry.extents())).then(move |Extent { blob, range, .. }| {
                let scope = scope.clone();
                async move {
                    let _turn = scope.turn_to_read_blob().await;
                    let (bytes, _) = scope.files().send(Name { space, digest: blob }, None).await?;
                    bytes.get(range).map(|stretch| bytes.slice_ref(stretch)).ok_or_else(|| gone(id))
                }
            });
        Ok((entry, content))
    }
}

/// A worker that is told of no room waits for it. That must show, and must not keep a cancelled attempt open.
async fn showing_the_wait<T>(scope: &Scope, owner: Owner, answer: Result<T, Refusal>) -> Result<T, Refusal> {
    if let (Err(refusal), Owner::Lease(token)) = (&answer, owner)
        && refusal.code == code::NO_ROOM
    {
        if scope.ask(question::bearer(token)).await?.1 {
            return Err(Refusal::new(code::LEASE_LOST, format!("the attempt is stopping, and {refusal}")));
        }
        let waits = TaskProgress::new(1.0, &format!("its files wait, because {refusal}"))?;
        scope.ask(question::set_progress(token, waits)).await?;
    }
    answer
}

fn gone(id: TaskId) -> Refusal {
    Refusal::new(
        code::FILES_MISSING,
        format!("the server's --blobs no longer has the files that task {id} has kept"),
    )
}

/// The tree that a task has kept. One without parts counts as its own only part.
struct KeptTree {
    scope: Scope,
    task: TaskId,
    name: Name,
    listing: Listing,
}

impl KeptTree {
    async fn of(scope: &Scope, task: TaskId) -> Result<Option<Self>, Refusal> {
        let found = scope.task_progress(task).await?;
        let Some(kept) = found.progress.kept() else { return Ok(None) };
        let name = Name { space: Space::of(&found.tenant), digest: kept.tree };
        let listing = scope.files().listing(name, false).await?.ok_or_else(|| gone(task))?;
        Ok(Some(Self { scope: scope.clone(), task, name, listing }))
    }

    fn part_count(&self) -> usize {
        self.listing.parts.len().max(1)
    }

    async fn part(&self, number: usize) -> Result<Option<Vec<Entry>>, Refusal> {
        let Some(&digest) = self.listing.parts.get(number) else {
            return Ok((number < self.part_count()).then(|| self.listing.entries.clone()));
        };
        let listing = self.scope.files().listing(Name { digest, ..self.name }, true).await?;
        Ok(Some(listing.ok_or_else(|| gone(self.task))?.entries))
    }
}
