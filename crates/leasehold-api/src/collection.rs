//! Sweeps, which mark the blobs that the store names and take the others. Only the active server makes them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use futures_util::{StreamExt, TryStreamExt, stream};
use leasehold_blobs::{Area, Blobs, Listed, Name, Space};
use leasehold_engine::Role;
use leasehold_model::{Refusal, Timestamp, code};
use leasehold_store::TreeCursor;
use serde::{Deserialize, Serialize};

use crate::api::Scope;
use crate::files::{Files, LEAST_BLOB_BYTES, refusal};
use crate::scheduler::question;
use crate::shares::to_its_end;

/// How many listings are read side by side.
const LISTINGS_AT_ONCE: usize = 8;
/// How many blobs are taken on one word that this server is active.
const TAKEN_AT_ONCE: usize = 16;

/// What a sweep leaves beside the blobs, so that a server that is restarted often neither sweeps at every start nor never.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Marker {
    swept_at: Timestamp,
    /// The bytes of each tenant's space.
    usage: BTreeMap<String, u64>,
}

/// Sweeps for as long as the server runs. A blob that nothing names is left alone for at least one period.
pub(crate) async fn collect(scope: Scope, retain: Duration) {
    let Some(blobs) = &scope.files().settings.blobs else { return };
    let period = (retain / 10).clamp(Duration::from_secs(1), Duration::from_secs(3600));
    let mut role = scope.scheduler().role();
    while role.wait_for(|role| matches!(role, Role::Active(_))).await.is_ok() {
        // Another server may have swept meanwhile.
        scope.files().state().forget_blobs();
        tokio::select! {
            () = sweep_while_active(&scope, blobs, period) => {}
            _ = role.changed() => {}
        }
    }
}

async fn sweep_while_active(scope: &Scope, blobs: &Blobs, period: Duration) {
    let marker = blobs.read_marker().await.map_err(refusal).ok().flatten();
    let Marker { swept_at, usage } =
        marker.and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default();
    for (space, bytes) in usage.into_iter().filter_map(|(space, bytes)| Some((space.parse().ok()?, bytes))) {
        scope
            .files()
            .state()
            .usage
            .entry(space)
            .and_modify(|known| *known = bytes.max(*known))
            .or_insert(bytes);
    }
    let mut pause = period.saturating_sub(Timestamp::now().since(swept_at));
    loop {
        tokio::time::sleep(std::mem::replace(&mut pause, period)).await;
        if let Err(refusal) = sweep(scope, blobs, period).await {
            tracing::warn!("unused files are left for the next sweep: {refusal}");
        }
    }
}

async fn sweep(scope: &Scope, blobs: &Blobs, period: Duration) -> Result<(), Refusal> {
    let (files, began) = (scope.files(), Timestamp::now());
    let usage_before = {
        let mut state = files.state();
        if !state.custody.begin_sweep() {
            return Ok(());
        }
        state.forget_blobs();
        state.usage.clone()
    };
    let is_empty =
        async |area| Ok::<_, Refusal>(blobs.list(area).try_next().await.map_err(refusal)?.is_none());
    if usage_before.is_empty() && is_empty(Area::Live).await? && is_empty(Area::Trash).await? {
        return Ok(());
    }
    scope.ask(question::barrier()).await?;
    let named = mark(scope).await?;

    let mut trash = blobs.list(Area::Trash).map_err(refusal).try_chunks(TAKEN_AT_ONCE);
    while let Some(listed) = trash.try_next().await.map_err(|error| error.1)? {
        let (wanted, unnamed): (Vec<_>, _) =
            listed.into_iter().partition(|blob| named.contains(&blob.name.key()));
        for blob in wanted {
            blobs.transfer(blob.name, Area::Trash, Area::Live).await.map_err(refusal)?;
        }
        take(scope, Area::Trash, unnamed).await?;
    }

    let (mut usage, mut unnamed) = (HashMap::<Space, u64>::default(), Vec::new());
    let mut live = blobs.list(Area::Live).map_err(refusal);
    loop {
        let next = live.try_next().await?;
        let mut staying = Vec::new();
        match next {
            Some(blob) if named.contains(&blob.name.key()) || began.since(blob.written_at) < period => {
                staying.push(blob)
            }
            blob => unnamed.extend(blob),
        }
        if unnamed.len() == TAKEN_AT_ONCE || next.is_none() {
            staying.extend(take(scope, Area::Live, std::mem::take(&mut unnamed)).await?);
        }
        // What has come since the start is counted below.
        for blob in staying.iter().filter(|blob| blob.written_at < began) {
            *usage.entry(blob.name.space).or_default() += blob.bytes.max(LEAST_BLOB_BYTES);
        }
        if next.is_none() {
            break;
        }
    }
    let marker = {
        let mut state = files.state();
        for (space, now) in &state.usage {
            *usage.entry(*space).or_default() +=
                now.saturating_sub(usage_before.get(space).copied().unwrap_or(0));
        }
        usage.retain(|_, bytes| *bytes > 0);
        state.usage = usage;
        state.measures.sweeps += 1;
        Marker {
            swept_at: began,
            usage: state.usage.iter().map(|(space, bytes)| (space.to_string(), *bytes)).collect(),
        }
    };
    blobs.write_marker(serde_json::to_vec(&marker).expect("its keys are text")).await.map_err(refusal)
}

/// The keys of all the blobs that the store names, through its trees.
async fn mark(scope: &Scope) -> Result<HashSet<u128>, Refusal> {
    // A file may have the same bytes as a listing, so a blob that is named has not always been read.
    let (mut named, mut read) = (HashSet::default(), HashSet::default());
    let mut cursor = Some(TreeCursor::START);
    while let Some(after) = cursor {
        let page = scope.scan(async move |store| store.named_trees(after).await).await?;
        let mut unread = Vec::new();
        for user in page.items {
            let space = Space::of(&user.tenant);
            unread.extend(user.trees.into_iter().map(|digest| Name { space, digest }));
        }
        while !unread.is_empty() {
            unread.retain(|name| read.insert(name.key()));
            let listings = stream::iter(std::mem::take(&mut unread))
                .map(|name| async move { (name, scope.files().listing(name, false).await) });
            let mut listings = listings.buffer_unordered(LISTINGS_AT_ONCE);
            while let Some((name, listing)) = listings.next().await {
                named.insert(name.key());
                let Some(listing) = listing? else { continue };
                unread.extend(listing.parts.into_iter().map(|digest| Name { digest, ..name }));
                let mut blobs = Vec::from_iter(listing.entries.into_iter().flat_map(|entry| entry.blobs));
                blobs.dedup();
                named.extend(blobs.into_iter().map(|digest| Name { digest, ..name }.key()));
            }
        }
        cursor = page.next;
    }
    Ok(named)
}

/// Moves live blobs to the trash, or deletes those that are in it. Gives those that are spared.
async fn take(scope: &Scope, area: Area, unnamed: Vec<Listed>) -> Result<Vec<Listed>, Refusal> {
    if unnamed.is_empty() {
        return Ok(unnamed);
    }
    // Only a server that has checked its epoch a moment ago answers.
    scope.ask(question::barrier()).await?;
    if !matches!(*scope.scheduler().role().borrow(), Role::Active(_)) {
        return Err(Refusal::new(code::UNAVAILABLE, "this server is no longer active"));
    }
    let files = scope.files().clone();
    // It goes on if the sweep is dropped, so that no claim is left behind.
    to_its_end(async move {
        let (claimed, spared): (Vec<_>, _) = {
            let mut state = files.state();
            unnamed.into_iter().partition(|blob| state.custody.claim(blob.name.key()))
        };
        let taken =
            futures_util::future::join_all(claimed.into_iter().map(|blob| take_one(&files, area, blob)))
                .await;
        taken.into_iter().collect::<Result<(), _>>().map(|()| spared)
    })
    .await
}

async fn take_one(files: &Arc<Files>, area: Area, Listed { name, bytes, .. }: Listed) -> Result<(), Refusal> {
    let taken = match area {
        Area::Live => files.blobs()?.transfer(name, Area::Live, Area::Trash).await,
        Area::Trash => files.blobs()?.delete(Area::Trash, name).await,
    };
    let mut state = files.state();
    state.custody.unclaim(name.key());
    state.measures.collected_bytes += if area == Area::Trash && taken.is_ok() { bytes } else { 0 };
    taken.map_err(refusal)
}
