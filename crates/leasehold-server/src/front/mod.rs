//! The way in: connections, the guard, and the choice between serving a request and forwarding it.
//!
//! A request that comes while no server is active waits a little for one. One that is cut off by a
//! takeover is made again, if that is harmless, so that a client of any replica rides through it.

mod forward;
mod guard;
mod listen;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::{Request, StatusCode};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use leasehold_engine::Role;
use leasehold_model::limits::REQUEST_BYTES;
use leasehold_model::{Refusal, code};
use leasehold_proto::status_from_refusal;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::task::TaskTracker;
use tower::ServiceExt;

pub(crate) use self::forward::{FORWARDED, HUNG_UP, authority_of};
use self::forward::{Forwarder, Undelivered};
use self::guard::Guard;
use crate::access::Principal;
use crate::app::App;
use crate::grpc::Grpc;
use crate::http::route::{Answerer, Policy, Repeat};
use crate::http::{IDEMPOTENCY_KEY, Refused};

/// Long enough for a standby to replace a server that has frozen.
const WAIT_FOR_TAKEOVER: Duration = Duration::from_secs(8);
/// A store that has failed is seldom back soon, and the client should hear why.
const WAIT_FOR_STORE: Duration = Duration::from_secs(2);
const PAUSE_BETWEEN_TRIES: Duration = Duration::from_millis(50);

pub(crate) struct Front {
    app: Arc<App>,
    guard: Guard,
    forwarder: Forwarder,
    grpc: Grpc,
    read_only: bool,
    under_way: TaskTracker,
}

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
    pub(crate) fn new(app: Arc<App>, read_only: bool) -> Self {
        Self {
            guard: Guard::new(&app.url),
            forwarder: Forwarder::new(app.stopping.clone()),
            grpc: crate::grpc::service(app.clone()),
            app,
            read_only,
            under_way: TaskTracker::new(),
        }
    }

    /// Waits until no request awaits the start of its answer.
    pub(crate) async fn idle(&self) {
        self.under_way.close();
        self.under_way.wait().await;
    }

    async fn handle(&self, router: Router, request: Request<Body>) -> Response {
        let _under_way = self.under_way.token();
        if crate::grpc::is_grpc(request.headers()) {
            return self
                .grpc(request)
                .await
                .unwrap_or_else(|refusal| status_from_refusal(refusal).into_http());
        }
        match self.guard.check_site(request.uri(), request.headers()) {
            Ok(()) => router.oneshot(request).await.into_response(),
            Err(refusal) => Refused(refusal).into_response(),
        }
    }

    fn patience(&self, request: &Request<Body>) -> Patience {
        Patience {
            role: self.app.scheduler.role(),
            since: None,
            forwarded: request.headers().contains_key(FORWARDED),
        }
    }

    /// A gRPC client repeats its own calls, and their bodies stream, so each is passed on at most once.
    async fn grpc(&self, mut request: Request<Body>) -> Result<Response, Refusal> {
        self.guard.check_site(request.uri(), request.headers())?;
        let policy = crate::grpc::policy(request.uri().path())?;
        Principal::ADMIN.check(policy.rule)?;
        request.extensions_mut().insert(Principal::ADMIN);
        let mut patience = self.patience(&request);
        loop {
            let Way::Onward(url) = self.way(&mut patience).await? else {
                let Ok(response) = self.grpc.clone().oneshot(request).await;
                return Ok(response.map(Body::new));
            };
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
    }

    /// Stands before the handler of every HTTP route.
    pub(crate) async fn http(
        State((front, policy)): State<(Arc<Self>, Policy)>,
        request: Request<Body>,
        handler: Next,
    ) -> Result<Response, Refused> {
        Ok(front.answer(policy, request, handler).await?)
    }

    async fn answer(
        &self,
        mut policy: Policy,
        request: Request<Body>,
        handler: Next,
    ) -> Result<Response, Refusal> {
        let mut patience = self.patience(&request);
        let (mut parts, body) = request.into_parts();
        Principal::ADMIN.check(policy.rule)?;
        parts.extensions.insert(Principal::ADMIN);
        let body = read_body(body).await?;
        guard::check_media_type(&parts, &body)?;
        if policy.answerer == Answerer::EachReplica {
            return Ok(handler.run(Request::from_parts(parts, body.into())).await);
        }
        if policy.repeat == Repeat::WithKey && parts.headers.contains_key(IDEMPOTENCY_KEY) {
            policy.repeat = Repeat::Harmless;
        }
        loop {
            let way = self.way(&mut patience).await?;
            if matches!(way, Way::Onward(_)) && policy.repeat == Repeat::WithKey {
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
                Way::Here => Ok(handler.clone().run(request).await),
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
        if waited >= most || patience.forwarded || self.read_only || self.app.stopping.is_cancelled() {
            return false;
        }
        !matches!(tokio::time::timeout(PAUSE_BETWEEN_TRIES, patience.role.changed()).await, Ok(Err(_)))
    }
}

async fn read_body(body: Body) -> Result<Bytes, Refusal> {
    match Limited::new(body, REQUEST_BYTES).collect().await {
        Ok(body) => Ok(body.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => {
            let message =
                format!("the request has more than {} MiB: send it in smaller batches", REQUEST_BYTES >> 20);
            Err(Refusal::new(code::TOO_LARGE, message))
        }
        Err(error) => Err(Refusal::new(code::INVALID, format!("the request's body did not arrive: {error}"))),
    }
}
