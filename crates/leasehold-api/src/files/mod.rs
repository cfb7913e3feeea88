//! The server's side of files: taking and giving blobs, and vouching for trees.
//!
//! All of it runs beside the commit loop. The engine hears of a tree only once [`Files::vouch`] has found it whole,
//! and [`Custody`] has the argument for why it then stays so.

mod room;
mod staging;
mod trees;

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use leasehold_blobs::{Area, BlobError, Blobs, Name, Space, Stretch};
use leasehold_engine::{Custody, Hold};
use leasehold_model::wording::size;
use leasehold_model::{Digest, Refusal, Token, code};
use tokio::time::Instant;

use self::room::Reservations;
use self::staging::{Staged, Staging};
pub(crate) use self::trees::Vouched;
use crate::measures::FileMeasures;
use crate::shares::blocking;

/// What a blob is charged at the least, so that their number is bounded too.
pub(crate) const LEAST_BLOB_BYTES: u64 = 4096;
/// Past this many, what is known of blobs is forgotten.
const MOST_KNOWN: usize = 1_000_000;
/// How long a lease that was found good is taken to be, so that not every parcel waits for a commit.
const BEARER_LASTS: Duration = Duration::from_secs(1);

/// Where a server keeps files, and how much of them.
pub struct FileSettings {
    /// Without a place, it takes no work that has files.
    pub blobs: Option<Blobs>,
    /// The most bytes of one tenant's blobs.
    pub tenant_bytes: u64,
}

pub(crate) struct Files {
    pub(crate) settings: FileSettings,
    state: Mutex<State>,
}

#[derive(Default)]
pub(crate) struct State {
    pub(crate) custody: Custody<u128>,
    /// The sizes of blobs that have been spared and found in this round.
    sizes: HashMap<u128, u64>,
    /// The trees of which all blobs have been.
    whole: HashMap<u128, trees::Extent>,
    staging: Staging,
    /// What the last sweep has counted for each tenant, with what has come since.
    pub(crate) usage: HashMap<Space, u64>,
    reservations: Reservations,
    bearers: HashMap<Token, (Instant, Arc<str>)>,
    pub(crate) measures: FileMeasures,
}

impl State {
    pub(crate) fn forget_blobs(&mut self) {
        (self.sizes, self.whole) = Default::default();
    }
}

/// A [`Hold`] that is released when this is dropped.
pub(crate) struct Held {
    files: Arc<Files>,
    hold: Option<Hold>,
}

impl Drop for Held {
    fn drop(&mut self) {
        self.hold.take().into_iter().for_each(|hold| self.files.state().custody.release(hold));
    }
}

impl Held {
    /// Notes something that has been found under this hold, if that is still of use.
    fn learn(&self, note: impl FnOnce(&mut State)) {
        let mut state = self.files.state();
        if state.sizes.len() + state.whole.len() > MOST_KNOWN {
            state.forget_blobs();
        }
        if self.hold.as_ref().is_some_and(|hold| state.custody.is_current(hold)) {
            note(&mut state);
        }
    }

    /// Spares a blob, and gives its size if it is stored.
    async fn size_of(&self, name: Name) -> Result<Option<u64>, Refusal> {
        let key = name.key();
        {
            let mut state = self.files.state();
            if let Some(&size) = state.sizes.get(&key) {
                return Ok(Some(size));
            }
            if !state.custody.spare(key) {
                return Ok(None);
            }
        }
        let size = self.files.blobs()?.size(name).await.map_err(refusal)?;
        self.learn(|state| state.sizes.extend(size.map(|size| (key, size))));
        Ok(size)
    }
}

pub(crate) fn refusal(error: BlobError) -> Refusal {
    match error {
        BlobError::Full => {
            Refusal::new(code::NO_ROOM, format!("{error}: free some of it, or shorten --retain"))
        }
        BlobError::Failed(cause) => {
            tracing::warn!("cannot use --blobs: {cause}");
            Refusal::new(
                code::UNAVAILABLE,
                "the server cannot use its --blobs just now; its log has the cause",
            )
        }
    }
}

/// Hashing a whole blob takes too long for a thread that serves requests.
async fn digest_of(bytes: &Bytes) -> Digest {
    const HASHED_IN_PLACE: usize = 64 << 10;
    if bytes.len() <= HASHED_IN_PLACE {
        return Digest::of(bytes);
    }
    let bytes = bytes.clone();
    blocking(move || Digest::of(&bytes)).await
}

impl Files {
    pub(crate) fn new(settings: FileSettings) -> Arc<Self> {
        Arc::new(Self { settings, state: Mutex::default() })
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn blobs(&self) -> Result<&Blobs, Refusal> {
        self.settings.blobs.as_ref().ok_or_else(|| {
            let message = "this server has no place for files: start every replica with the same --blobs, \
                           which is s3://BUCKET/PREFIX or a folder that they share";
            Refusal::new(code::CONFLICT, message)
        })
    }

    fn hold(self: &Arc<Self>) -> Held {
        Held { files: self.clone(), hold: Some(self.state().custody.hold()) }
    }

    pub(crate) fn measures(&self) -> FileMeasures {
        let state = self.state();
        FileMeasures { stored_bytes: state.usage.values().sum(), ..state.measures }
    }

    /// The tenant of a lease that was good a moment ago.
    pub(crate) fn known_bearer(&self, token: Token) -> Option<Arc<str>> {
        let known = self.state().bearers.get(&token).cloned();
        known.filter(|(at, _)| at.elapsed() < BEARER_LASTS).map(|(_, tenant)| tenant)
    }

    pub(crate) fn note_bearer(&self, token: Token, tenant: Arc<str>) {
        let bearers = &mut self.state().bearers;
        if bearers.len() == bearers.capacity() {
            bearers.retain(|_, (at, _)| at.elapsed() < BEARER_LASTS);
        }
        bearers.insert(token, (Instant::now(), tenant));
    }

    /// Takes the bytes from `offset` on of a blob that has `size`, and says where to go on.
    pub(crate) async fn receive(
        self: &Arc<Self>,
        tenant: &str,
        digest: Digest,
        (offset, size): (usize, usize),
        bytes: Bytes,
    ) -> Result<usize, Refusal> {
        let (blobs, name) = (self.blobs()?, Name { space: Space::of(tenant), digest });
        let (held, charge) = (self.hold(), (size as u64).max(LEAST_BLOB_BYTES));
        let staged = {
            let mut state = self.state();
            state.measures.received_bytes += bytes.len() as u64;
            if state.sizes.contains_key(&name.key()) {
                return Ok(size);
            }
            if charge > self.free_bytes(&state, name.space) {
                return Err(self.no_room(tenant));
            }
            state.staging.add(name, offset, size, bytes)?
        };
        let bytes = match staged {
            Staged::Whole(bytes) => bytes,
            Staged::UpTo(received) => return Ok(received),
        };
        let found = digest_of(&bytes).await;
        if found != digest {
            return Err(Refusal::new(
                code::INVALID,
                format!("the BLAKE3 hash of these bytes is {found}, not {digest}"),
            ));
        }
        let is_spared = {
            // It is charged before it is written, so that blobs which come side by side cannot pass the limit.
            let mut state = self.state();
            if charge > self.free_bytes(&state, name.space) {
                return Err(self.no_room(tenant));
            }
            *state.usage.entry(name.space).or_default() += charge;
            state.custody.spare(name.key())
        };
        if let Err(error) = blobs.write(name, bytes).await {
            self.state().usage.entry(name.space).and_modify(|used| *used = used.saturating_sub(charge));
            return Err(refusal(error));
        }
        held.learn(|state| state.sizes.extend(is_spared.then_some((name.key(), size as u64))));
        Ok(size)
    }

    fn free_bytes(&self, state: &State, space: Space) -> u64 {
        self.settings.tenant_bytes.saturating_sub(state.usage.get(&space).copied().unwrap_or(0))
    }

    fn no_room(&self, tenant: &str) -> Refusal {
        let message = format!(
            "the files of the tenant {tenant:?} would pass its limit of {}: raise the server's --blob-space, or \
             wait until retention has freed some",
            size(self.settings.tenant_bytes)
        );
        Refusal::new(code::NO_ROOM, message)
    }

    /// A whole blob that has its hash. One that is damaged is deleted, so that it can be sent again.
    pub(crate) async fn read_checked(&self, name: Name) -> Result<Option<Bytes>, Refusal> {
        let blobs = self.blobs()?;
        if let Some(Stretch { bytes, .. }) = blobs.read(name, None).await.map_err(refusal)? {
            if digest_of(&bytes).await == name.digest {
                return Ok(Some(bytes));
            }
            tracing::error!(space = %name.space, hash = %name.digest, "deleting a blob that does not have its hash");
            blobs.delete(Area::Live, name).await.map_err(refusal)?;
        }
        self.note_loss(name);
        Ok(None)
    }

    /// Nobody knows which trees had it.
    fn note_loss(&self, name: Name) {
        let mut state = self.state();
        if state.sizes.contains_key(&name.key()) {
            state.forget_blobs();
        }
    }

    /// Gives some of a blob, or with no range all of it, checked. The second number is its whole size.
    pub(crate) async fn send(&self, name: Name, range: Option<Range<u64>>) -> Result<(Bytes, u64), Refusal> {
        let found = match range {
            None => self.read_checked(name).await?.map(|bytes| Stretch { size: bytes.len() as u64, bytes }),
            Some(range) => match self.blobs()?.read(name, Some(range.clone())).await {
                Err(_) if matches!(self.blobs()?.size(name).await, Ok(Some(size)) if size <= range.start) => {
                    // It may have been cut short, and is then dropped.
                    self.read_checked(name).await?;
                    return Err(Refusal::new(code::INVALID, "offset: it is past the end of the blob"));
                }
                read => read.map_err(refusal)?,
            },
        };
        let Some(Stretch { bytes, size }) = found else {
            self.note_loss(name);
            return Err(Refusal::new(code::NOT_FOUND, format!("the server has no blob {}", name.digest)));
        };
        self.state().measures.sent_bytes += bytes.len() as u64;
        Ok((bytes, size))
    }
}
