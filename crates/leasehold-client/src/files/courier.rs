//! Sending and fetching blobs.
//!
//! A blob travels in pieces as large as the link allows, so a transfer that breaks goes on from its last piece, and a
//! heartbeat or a ping never waits long behind one.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::Method;
use leasehold_model::limits::{BLOB_BYTES, TREES_PER_REQUEST};
use leasehold_model::{Digest, Kept, Refusal, Token, code};
use leasehold_wire::{LEASE_HEADER, Missing, Received, SIZE_HEADER};
use serde_json::json;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};

use super::{BLOBS_AT_ONCE, Stock, Supply, Tally, blocking};
use crate::link::{Effect, Fault, Link};
use crate::request::Request;
use crate::transport::Transport;
use crate::uplink::Uplink;
use crate::{Client, Error};

/// A server that lacks a blob after this many uploads will not keep it.
const MOST_UPLOADS: u32 = 5;
/// The pause after a server has asked for one.
const PAUSE: Duration = Duration::from_millis(500);
/// To ask for a tree keeps sweeps from what has arrived of it. During an upload that is done again after this many
/// times as long as it took, within these bounds.
const REMINDER_FACTOR: u32 = 50;
const REMINDER_PAUSES: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(600)];

/// Whose blobs are meant.
#[derive(Clone)]
pub(crate) enum Owner {
    /// By default, the tenant of the client's token.
    Tenant(Option<String>),
    Lease(Token),
}

/// What all the transfers of one client or worker share.
#[derive(Debug)]
pub(crate) struct Lanes {
    up: Uplink,
    down: Uplink,
    uploads: Semaphore,
}

impl Default for Lanes {
    fn default() -> Self {
        let lane = || Uplink::for_calls_up_to(BLOB_BYTES);
        Self { up: lane(), down: lane(), uploads: Semaphore::new(BLOBS_AT_ONCE) }
    }
}

#[derive(Clone)]
pub(crate) struct Courier {
    pub link: Arc<Link>,
    pub lanes: Arc<Lanes>,
    pub owner: Owner,
}

impl Courier {
    pub fn of_client(client: &Client, tenant: Option<String>) -> Self {
        Self { link: client.link.clone(), lanes: client.lanes.clone(), owner: Owner::Tenant(tenant) }
    }

    fn request(&self, method: Method, name: &str) -> Request {
        match &self.owner {
            Owner::Tenant(tenant) => Request::new(method, &["blobs", name]).query("tenant", tenant.as_ref()),
            Owner::Lease(token) => {
                Request::new(method, &["leases", "blobs", name]).header(LEASE_HEADER, token.to_string())
            }
        }
    }

    /// Every call here can be repeated without harm. A worker's access may come back, as it may for its session.
    async fn call<T, F: Future<Output = Result<T, Fault>>>(
        &self,
        attempt: impl Fn(Transport) -> F,
    ) -> Result<T, Error> {
        let began = Instant::now();
        loop {
            let answer = self.link.call(Effect::Read, |transport, _| attempt(transport)).await;
            let passes = match answer.as_ref().err().and_then(Error::code) {
                Some(code::OVERLOADED) => true,
                Some(code::UNAUTHENTICATED) => matches!(self.owner, Owner::Lease(_)),
                _ => false,
            };
            if !passes || began.elapsed() >= self.link.retry_for {
                return answer;
            }
            sleep(PAUSE).await;
        }
    }

    /// Returns once the server has all the blobs of these trees.
    pub async fn send(&self, trees: &[Digest], stock: Arc<dyn Stock>, tally: &Tally) -> Result<(), Error> {
        let mut uploads = HashMap::<Digest, u32>::new();
        for trees in trees.chunks(TREES_PER_REQUEST) {
            loop {
                let missing = self.missing(trees).await?;
                if missing.is_empty() {
                    break;
                }
                for &digest in &missing {
                    let count = uploads.entry(digest).and_modify(|count| *count += 1).or_insert(1);
                    match stock.size(digest) {
                        None => {
                            return Err(files_missing(format!(
                                "neither the server nor this machine has the blob {digest}"
                            )));
                        }
                        Some(_) if *count > MOST_UPLOADS => {
                            let message = format!(
                                "the server keeps losing the blob {digest}: check its --blobs and --retain"
                            );
                            return Err(files_missing(message));
                        }
                        Some(size) => tally.expect(size as u64),
                    }
                }
                let sending = stream::iter(missing).map(|digest| self.upload(digest, stock.clone(), tally));
                tokio::select! {
                    sent = sending.buffer_unordered(BLOBS_AT_ONCE).try_collect::<()>() => sent?,
                    never = self.remind(trees) => match never {},
                }
            }
        }
        Ok(())
    }

    async fn missing(&self, trees: &[Digest]) -> Result<Vec<Digest>, Error> {
        let request = self.request(Method::POST, "missing").body(&json!({"trees": trees}))?;
        match self.call(|transport| request.send_once::<Missing>(transport)).await {
            Err(error) if error.code() == Some(code::NOT_FOUND) && matches!(self.owner, Owner::Tenant(_)) => {
                Err(Refusal::new(
                    code::NOT_FOUND,
                    "the server is of a release that takes no files: upgrade it",
                )
                .into())
            }
            answer => Ok(answer?.missing),
        }
    }

    async fn remind(&self, trees: &[Digest]) -> std::convert::Infallible {
        let mut took = Duration::ZERO;
        loop {
            sleep((took * REMINDER_FACTOR).clamp(REMINDER_PAUSES[0], REMINDER_PAUSES[1])).await;
            let began = Instant::now();
            // Whatever is wrong, the uploads meet it too.
            let _ = self.missing(trees).await;
            took = began.elapsed();
        }
    }

    async fn upload(&self, digest: Digest, stock: Arc<dyn Stock>, tally: &Tally) -> Result<(), Error> {
        let _turn = self.lanes.uploads.acquire().await;
        let bytes = blocking(move || stock.read(digest)).await?;
        let (mut offset, mut furthest) = (0, 0);
        while offset < bytes.len() {
            offset = self.call(|transport| self.upload_piece(transport, digest, &bytes, offset)).await?;
            tally.advance(offset.min(bytes.len()).saturating_sub(furthest) as u64);
            furthest = furthest.max(offset);
        }
        Ok(())
    }

    /// Gives the offset to go on from.
    async fn upload_piece(
        &self,
        transport: Transport,
        digest: Digest,
        blob: &Bytes,
        offset: usize,
    ) -> Result<usize, Fault> {
        let (length, passage) = self.lanes.up.admit_up_to(blob.len() - offset).await;
        let request = (self.request(Method::PUT, &digest.to_string()))
            .query("offset", Some(offset))
            .query("size", Some(blob.len()))
            .bytes(blob.slice(offset..offset + length));
        let Received { received } = request.send_once(transport).await?;
        passage.arrived();
        Ok(received)
    }

    /// Tells the server that the attempt with this lease has kept a tree, which has been sent.
    pub async fn keep(&self, token: Token, tree: Digest) -> Result<Kept, Error> {
        let request =
            Request::post(&["leases", "keep"]).body(&json!({"token": token.to_string(), "tree": tree}))?;
        self.call(|transport| request.send_once(transport)).await
    }

    async fn fetch(&self, digest: Digest) -> Result<Bytes, Error> {
        let (mut bytes, size) = self.call(|transport| self.fetch_piece(transport, digest, 0)).await?;
        if bytes.len() < size {
            let mut whole = Vec::with_capacity(size);
            whole.extend_from_slice(&bytes);
            while whole.len() < size {
                let offset = whole.len();
                whole.extend_from_slice(
                    &self.call(|transport| self.fetch_piece(transport, digest, offset)).await?.0,
                );
            }
            bytes = whole.into();
        }
        if let Some(bytes) = checked(bytes, digest).await {
            return Ok(bytes);
        }
        // Asked for all of it, the server checks its own copy, and drops one that is damaged.
        let request = self.request(Method::GET, &digest.to_string());
        let (_, bytes) = self.call(|transport| request.exchange(transport)).await?;
        checked(bytes, digest)
            .await
            .ok_or_else(|| files_missing(format!("the blob {digest} arrives damaged")))
    }

    /// Gives some bytes, and the size of the whole blob.
    async fn fetch_piece(
        &self,
        transport: Transport,
        digest: Digest,
        offset: usize,
    ) -> Result<(Bytes, usize), Fault> {
        let (length, passage) = self.lanes.down.admit_up_to(BLOB_BYTES - offset).await;
        let request = self
            .request(Method::GET, &digest.to_string())
            .query("offset", Some(offset))
            .query("length", Some(length));
        let (headers, bytes) = request.exchange(transport).await?;
        passage.brought(bytes.len());
        let size = headers.get(SIZE_HEADER).and_then(|size| size.to_str().ok()?.parse().ok());
        match size.filter(|size| *size <= BLOB_BYTES && !bytes.is_empty()) {
            Some(size) => Ok((bytes, size)),
            None => Err(Fault::Final(Error::Protocol(format!("the blob {digest} comes without its size")))),
        }
    }
}

impl Supply for Courier {
    fn blob(&self, digest: Digest) -> BoxFuture<'_, Result<Bytes, Error>> {
        Box::pin(async move {
            self.fetch(digest).await.map_err(|error| match error.code() {
                Some(code::NOT_FOUND | code::INVALID) => files_missing(format!(
                    "the server's --blobs has lost the blob {digest}: submit the work again, with --no-cache if it was cached"
                )),
                _ => error,
            })
        })
    }
}

async fn checked(bytes: Bytes, digest: Digest) -> Option<Bytes> {
    blocking(move || (Digest::of(&bytes) == digest).then_some(bytes)).await
}

fn files_missing(message: String) -> Error {
    Refusal::new(code::FILES_MISSING, message).into()
}
