//! The choice between serving a request and forwarding it.
//!
//! A request that comes while no server is active waits a little for one. One that is cut off by a
//! takeover is made again, if that is harmless, so that a client of any replica rides through it.

use std::time::Duration;

use axum::body::Body;
use axum::response::Response;
use bytes::Bytes;
use http::request::Parts;
use http::{HeaderMap, Request, StatusCode};
use leasehold_api::Role;
use leasehold_api::policy::{Answerer, Policy, Repeat};
use leasehold_http::IDEMPOTENCY_KEY;
use leasehold_model::{Refusal, code};
use tokio::sync::watch;
use tokio::time::Instant;

use super::forward::Undelivered;
use super::{Front, Handler};
use crate::headers::FORWARDED;

/// Long enough for a standby to replace a server that has frozen.
const WAIT_FOR_TAKEOVER: Duration = Duration::from_secs(8);
/// A store that has failed is seldom back soon, and the client should hear why.
const WAIT_FOR_STORE: Duration = Duration::from_secs(2);
const PAUSE_BETWEEN_TRIES: Duration = Duration::from_millis(50);

/// Where a request goes now.
enum Way {
    Here,
    /// To the active server, at this URL.
    Onward(String),
}

/// A request's wait for an active server.
struct Patience {
    role: watch::Receiver<Role>,
    /// When it first had to wait.
    since: Option<Instant>,
    /// A forwarded request neither waits nor goes further: the server that sent it does that.
    forwarded: bool,
}

impl Front {
    fn patience(&self, headers: &HeaderMap) -> Patience {
        Patience { role: self.api.role(), since: None, forwarded: headers.contains_key(FORWARDED) }
    }

    /// A request whose body streams is passed on at most once.
    pub(super) async fn relay_stream(
        &self,
        policy: Policy,
        mut request: Request<Body>,
        handler: Handler,
    ) -> Result<Response, Refusal> {
        let mut patience = self.patience(request.headers());
        while policy.answerer == Answerer::Active
            && let Way::Onward(url) = self.way(&mut patience).await?
        {
            match self.forwarder.send(&url, request, policy, patience.role.clone()).await {
                Ok(response) => return Ok(response),
                Err(Undelivered::Unsent(unsent, reason)) => {
                    if !self.pause(&mut patience).await {
                        return Err(Refusal::new(code::UNAVAILABLE, reason));
                    }
                    request = *unsent;
                }
                Err(cut) => return Err(cut.refusal()),
            }
        }
        Ok(self.serve(handler, request).await)
    }

    pub(super) async fn relay(
        &self,
        mut policy: Policy,
        mut parts: Parts,
        body: Bytes,
        handler: Handler,
    ) -> Result<Response, Refusal> {
        if policy.answerer == Answerer::EachReplica {
            return Ok(self.serve(handler, Request::from_parts(parts, body.into())).await);
        }
        let mut patience = self.patience(&parts.headers);
        if policy.repeat == Repeat::WithKey && parts.headers.contains_key(IDEMPOTENCY_KEY) {
            policy.repeat = Repeat::Harmless;
        }
        loop {
            let way = self.way(&mut patience).await?;
            if matches!(way, Way::Here) && policy.repeat != Repeat::Harmless {
                return Ok(self.serve(handler, Request::from_parts(parts, body.into())).await);
            }
            if policy.repeat == Repeat::WithKey {
                policy.repeat = Repeat::Harmless;
                let key = format!(
                    "{:012x}{:016x}",
                    leasehold_model::Timestamp::now().as_millis(),
                    rand::random::<u64>()
                );
                parts.headers.insert(IDEMPOTENCY_KEY, key.try_into().expect("hex digits are a header value"));
            }
            let request = Request::from_parts(parts.clone(), body.clone().into());
            let outcome = match way {
                Way::Here => Ok(self.serve(handler.clone(), request).await),
                Way::Onward(url) => self.forwarder.send(&url, request, policy, patience.role.clone()).await,
            };
            let worth_repeating = match &outcome {
                Ok(response) if response.status() != StatusCode::SERVICE_UNAVAILABLE => false,
                Err(Undelivered::Unsent(..)) => true,
                _ => policy.repeat == Repeat::Harmless,
            };
            if !worth_repeating || !self.pause(&mut patience).await {
                return outcome.map_err(Undelivered::refusal);
            }
        }
    }

    async fn way(&self, patience: &mut Patience) -> Result<Way, Refusal> {
        loop {
            match &*patience.role.borrow_and_update() {
                Role::Active(_) => return Ok(Way::Here),
                _ if self.read_only => return Ok(Way::Here),
                Role::Standby(_, url) if !patience.forwarded => return Ok(Way::Onward(url.clone())),
                _ => {}
            }
            if !self.pause(patience).await {
                // The store may still be readable, as when its disk is full. A write says why it fails.
                let is_down = matches!(*patience.role.borrow(), Role::StoreDown(_)) && !patience.forwarded;
                let no_server = || Refusal::new(code::UNAVAILABLE, "no server is active just now: try again");
                return is_down.then_some(Way::Here).ok_or_else(no_server);
            }
        }
    }

    /// Waits a moment for things to change, and says whether the request should still be tried.
    async fn pause(&self, patience: &mut Patience) -> bool {
        let most = if matches!(*patience.role.borrow(), Role::StoreDown(_)) {
            WAIT_FOR_STORE
        } else {
            WAIT_FOR_TAKEOVER
        };
        let waited = patience.since.get_or_insert_with(Instant::now).elapsed();
        if waited >= most || patience.forwarded || self.read_only || self.api.stopping().is_cancelled() {
            return false;
        }
        !matches!(tokio::time::timeout(PAUSE_BETWEEN_TRIES, patience.role.changed()).await, Ok(Err(_)))
    }
}
