//! Finding out whether trees are whole.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use leasehold_blobs::{Name, Space};
use leasehold_model::mistake::quote;
use leasehold_model::tree::{Listing, check_size};
use leasehold_model::{Digest, FileSource, Kept, Refusal, TaskSpec, code};

use super::{Files, Held, LEAST_BLOB_BYTES};
use crate::shares::blocking;

/// How many trees or parts, and how many blobs of each, are looked at side by side.
const LISTINGS_AT_ONCE: usize = 4;
const BLOBS_AT_ONCE: usize = 16;
/// An answer names no more missing blobs than about this.
const MOST_MISSING: usize = 10_000;

/// How much a tree has.
#[derive(Clone, Copy, Default)]
pub(super) struct Extent {
    entries: u64,
    bytes: u64,
    has_parts: bool,
}

/// What has been found of a tree or a part. It is whole if nothing is missing.
#[derive(Default)]
struct Survey {
    extent: Extent,
    /// Each with the least that it will be charged.
    missing: Vec<(Digest, u64)>,
}

/// Proof that some trees are whole. Keep it until the engine has answered the request that names them.
#[derive(Default)]
pub(crate) struct Vouched(Option<Held>);

impl Vouched {
    pub(crate) const fn holds_any(&self) -> bool {
        self.0.is_some()
    }
}

impl Files {
    /// Reads a tree or a part, unless it is missing.
    pub(crate) async fn listing(&self, name: Name, is_part: bool) -> Result<Option<Listing>, Refusal> {
        const READ_IN_PLACE: usize = 16 << 10;
        let Some(bytes) = self.read_checked(name).await? else { return Ok(None) };
        let is_small = bytes.len() <= READ_IN_PLACE;
        let read = move || Listing::read(name.digest, &bytes, is_part).map(Some);
        if is_small { read() } else { blocking(read).await }
    }

    /// Some of the blobs that these trees lack. Asking also keeps sweeps from those that they have, for a while.
    /// It refuses if the tenant has no room for them all.
    pub(crate) async fn missing(
        self: &Arc<Self>,
        tenant: &str,
        trees: Vec<Digest>,
    ) -> Result<Vec<Digest>, Refusal> {
        let (held, space) = (self.hold(), Space::of(tenant));
        let upload = Digest::of(Vec::from_iter(trees.iter().map(Digest::to_string)).concat().as_bytes());
        let surveys = stream::iter(trees).map(|digest| held.survey_tree(Name { space, digest }));
        let Survey { missing, .. } = gather(surveys.buffered(LISTINGS_AT_ONCE), |_| Ok(())).await?;
        let (mut state, lacking) = (self.state(), missing.iter().map(|(_, bytes)| bytes).sum());
        let free = self.free_bytes(&state, space);
        if !state.reservations.admit(space, upload, lacking, free) {
            return Err(self.no_room(tenant));
        }
        Ok(missing.into_iter().map(|(digest, _)| digest).collect())
    }

    /// Says how much a tree has, if it is whole.
    pub(crate) async fn vouch_for_tree(
        self: &Arc<Self>,
        tenant: &str,
        tree: Digest,
    ) -> Result<(Kept, Vouched), Refusal> {
        let held = self.hold();
        let Extent { entries, bytes, .. } = held.require(tenant, tree).await?;
        Ok((Kept::new(tree, entries, bytes), Vouched(Some(held))))
    }

    /// Refuses specs whose files are not all here, or could not be kept. `owner` is the tenant of all, if they may
    /// name none. It costs nothing for those that have no files.
    pub(crate) async fn vouch<'a>(
        self: &Arc<Self>,
        owner: Option<&'a str>,
        specs: impl Iterator<Item = &'a TaskSpec>,
    ) -> Result<Vouched, Refusal> {
        let mut trees = BTreeSet::new();
        for spec in specs.filter(|spec| spec.has_folder()) {
            self.blobs()?;
            if let Some(path) = spec.files.iter().find_map(FileSource::path) {
                let message = format!(
                    "files: {} is a path, and a server reads no files of yours: submit with `leasehold` or an SDK, \
                     call the Rust client's `send_files` first, or write what `leasehold put` prints",
                    quote(path)
                );
                return Err(Refusal::new(code::INVALID, message));
            }
            trees.extend(spec.trees().map(|tree| (owner.unwrap_or(spec.tenant_or_default()), tree)));
        }
        self.vouch_for_all(trees).await
    }

    /// The same for these trees, each with its tenant.
    pub(crate) async fn vouch_for_all(
        self: &Arc<Self>,
        trees: BTreeSet<(&str, Digest)>,
    ) -> Result<Vouched, Refusal> {
        if trees.is_empty() {
            return Ok(Vouched::default());
        }
        let held = self.hold();
        let checks = Vec::from_iter(trees.into_iter().map(|(tenant, tree)| held.require(tenant, tree)));
        stream::iter(checks).buffer_unordered(LISTINGS_AT_ONCE).try_collect::<Vec<_>>().await?;
        Ok(Vouched(Some(held)))
    }
}

/// Adds surveys up, until enough is missing or `check` refuses the sum.
async fn gather(
    surveys: impl futures_util::Stream<Item = Result<Survey, Refusal>>,
    check: impl Fn(Extent) -> Result<(), Refusal>,
) -> Result<Survey, Refusal> {
    let (mut surveys, mut sum) = (std::pin::pin!(surveys), Survey::default());
    while sum.missing.len() < MOST_MISSING
        && let Some(Survey { extent, missing }) = surveys.try_next().await?
    {
        sum.extent.entries += extent.entries;
        sum.extent.bytes += extent.bytes;
        sum.missing.extend(missing);
        check(sum.extent)?;
    }
    sum.missing.sort_unstable();
    sum.missing.dedup_by_key(|(digest, _)| *digest);
    Ok(sum)
}

impl Held {
    async fn require(&self, tenant: &str, tree: Digest) -> Result<Extent, Refusal> {
        let Survey { extent, missing } =
            self.survey_tree(Name { space: Space::of(tenant), digest: tree }).await?;
        let message = || {
            format!("the server lacks files of the tree {tree} for the tenant {tenant:?}: send them again")
        };
        missing.is_empty().then_some(extent).ok_or_else(|| Refusal::new(code::FILES_MISSING, message()))
    }

    async fn survey_tree(&self, name: Name) -> Result<Survey, Refusal> {
        let (survey, parts) = self.survey_listing(name, false).await?;
        if parts.is_empty() {
            return Ok(survey);
        }
        let of_part = |digest| async move { Ok(self.survey_listing(Name { digest, ..name }, true).await?.0) };
        let surveys = stream::iter(parts).map(of_part).buffered(LISTINGS_AT_ONCE);
        let mut sum = gather(surveys, |sum| check_size(sum.entries, sum.bytes)).await?;
        sum.extent.has_parts = true;
        self.note(name, &sum);
        Ok(sum)
    }

    /// Looks for a listing and for the blobs of its own entries. It gives its parts too, unless they are known to be whole.
    async fn survey_listing(&self, name: Name, is_part: bool) -> Result<(Survey, Vec<Digest>), Refusal> {
        let known = self.files.state().whole.get(&name.key()).copied();
        if let Some(extent) = known.filter(|extent| !(is_part && extent.has_parts)) {
            return Ok((Survey { extent, missing: Vec::new() }, Vec::new()));
        }
        let listing = match self.size_of(name).await? {
            Some(_) => self.files.listing(name, is_part).await?,
            None => None,
        };
        let Some(Listing { entries, parts }) = listing else {
            return Ok((
                Survey { missing: vec![(name.digest, LEAST_BLOB_BYTES)], ..Survey::default() },
                Vec::new(),
            ));
        };
        let bytes = entries.iter().map(|entry| entry.size).sum();
        let extent = Extent { entries: entries.len() as u64, bytes, has_parts: false };
        check_size(extent.entries, extent.bytes)?;
        let mut ends = BTreeMap::new();
        for extent in entries.iter().flat_map(|entry| entry.extents()) {
            let end = ends.entry(extent.blob).or_insert(0);
            *end = extent.range.end.max(*end);
        }
        drop(entries);
        let lacking = |(digest, end): (Digest, usize)| async move {
            let blob = Name { digest, ..name };
            match self.size_of(blob).await? {
                Some(size) if size >= end as u64 => Ok(None),
                // One that has been cut short is dropped here, and is then missing.
                Some(_) if self.files.read_checked(blob).await?.is_some() => {
                    let message =
                        format!("the tree {} has a file that ends past its blob {digest}", name.digest);
                    Err(Refusal::new(code::INVALID, message))
                }
                _ => Ok(Some((digest, LEAST_BLOB_BYTES.max(end as u64)))),
            }
        };
        let found =
            stream::iter(ends).map(lacking).buffer_unordered(BLOBS_AT_ONCE).try_collect::<Vec<_>>().await?;
        let survey = Survey { extent, missing: found.into_iter().flatten().collect() };
        if parts.is_empty() {
            self.note(name, &survey);
        }
        Ok((survey, parts))
    }

    fn note(&self, name: Name, survey: &Survey) {
        if survey.missing.is_empty() {
            self.learn(|state| _ = state.whole.insert(name.key(), survey.extent));
        }
    }
}
