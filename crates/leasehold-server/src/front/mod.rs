//! The way in. Every request, gRPC or HTTP, passes here in this order:
//!
//! ```text
//! listen, places  a connection, with TLS, within the bound on connections
//! guard           not from another site's page
//! authorize       a token that meets the route's rule
//! capacity        room for the request and its body
//! relay           served here, or forwarded to the active server
//! replies         room for the reply, for as long as the client goes on reading it
//! ```

mod bodies;
mod capacity;
mod forward;
mod guard;
mod listen;
mod outgoing;
mod places;
mod pulses;
mod relay;
mod replies;
mod router;
mod tls;

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use http::header::AUTHORIZATION;
use http::request::Parts;
use http::{HeaderMap, Method, Request};
use leasehold_api::policy::{Policy, Reply};
use leasehold_api::{Api, Principal, Rule, Secret};
use leasehold_dashboard::Prefix;
use leasehold_model::{Refusal, code};
use leasehold_proto::status_from_refusal;
use tokio_util::task::TaskTracker;
use tower::ServiceExt;

use self::capacity::{Capacity, Load};
use self::forward::{Forwarder, RESTRICTED};
use self::guard::Guard;
use self::listen::Protocols;
use self::places::Place;
use self::replies::{Kind, Recipient};
pub(crate) use self::tls::Tls;
use crate::config::{Bounds, Config};
use crate::grpc::{self, Grpc};
use crate::headers::FORWARDED;
use leasehold_http::Refused;

pub(crate) struct Front {
    api: Api,
    tls: Arc<Tls>,
    guard: Guard,
    prefix: Prefix,
    bounds: Bounds,
    protocols: Protocols,
    capacity: Capacity,
    forwarder: Forwarder,
    grpc: Grpc,
    read_only: bool,
    under_way: TaskTracker,
}

/// What answers a request on this server.
#[derive(Clone)]
enum Handler {
    Http(Next),
    Grpc,
}

impl Front {
    pub(crate) fn new(api: Api, config: &Config, tls: Arc<Tls>) -> Self {
        Self {
            guard: Guard::new(api.url(), config),
            prefix: config.prefix.clone(),
            bounds: config.bounds.clone(),
            protocols: Protocols::new(&config.bounds),
            capacity: Capacity::new(&config.bounds),
            forwarder: Forwarder::new(tls.clone(), config.names.clone(), api.stopping().clone()),
            grpc: Grpc::new(api.clone()),
            api,
            tls,
            read_only: config.read_only,
            under_way: TaskTracker::new(),
        }
    }

    /// Waits until no request awaits the start of its answer.
    pub(crate) async fn idle(&self) {
        self.under_way.close();
        self.under_way.wait().await;
    }

    async fn handle(&self, router: Option<Router>, mut request: Request<Body>) -> Response {
        self.prefix.strip(request.uri_mut());
        let _under_way = self.under_way.token();
        let is_grpc = grpc::is_grpc(request.headers());
        let answer = async {
            let needs_tls = || Refusal::new(code::INVALID, "this server speaks TLS: use https:// in its URL");
            let router = router.ok_or_else(needs_tls)?;
            self.guard.check_site(request.uri(), request.headers())?;
            if !is_grpc {
                return Ok(router.oneshot(request).await.into_response());
            }
            match grpc::policy(request.uri().path()) {
                Some(policy) => self.pass(policy, request, Handler::Grpc).await,
                None => Ok(tonic::Status::unimplemented("there is no such method").into_http()),
            }
        };
        answer.await.unwrap_or_else(|refusal| match is_grpc {
            true => status_from_refusal(refusal).into_http(),
            false => Refused(refusal).into_response(),
        })
    }

    /// Stands before the handler of every HTTP route.
    async fn http(
        State((front, policy)): State<(Arc<Self>, Policy)>,
        request: Request<Body>,
        handler: Next,
    ) -> Response {
        let page = (policy.reply == Reply::Page).then(|| request.uri().path_and_query().cloned()).flatten();
        let is_browser = leasehold_dashboard::wants_page(request.headers());
        match (front.pass(policy, request, Handler::Http(handler)).await, page) {
            (Ok(response), _) => response,
            (Err(refusal), Some(page)) if refusal.code == code::UNAUTHENTICATED => {
                leasehold_dashboard::login_page(&front.prefix, page.as_str())
            }
            (Err(refusal), Some(_)) if is_browser => {
                leasehold_dashboard::refusal_page(&front.prefix, &refusal)
            }
            (Err(refusal), _) => Refused(refusal).into_response(),
        }
    }

    async fn pass(
        &self,
        mut policy: Policy,
        request: Request<Body>,
        handler: Handler,
    ) -> Result<Response, Refusal> {
        let (mut parts, body) = request.into_parts();
        if policy.reply == Reply::AwaitedOrEvents {
            policy.reply =
                if leasehold_http::accepts_events(&parts.headers) { Reply::Stream } else { Reply::Awaited };
        }
        let principal = self.authorize(policy.rule, &mut parts).await?;
        let place = parts.extensions.remove::<Arc<Place>>().expect("every request comes on a connection");
        let (is_grpc, is_read) = (matches!(handler, Handler::Grpc), parts.method == Method::GET);
        let in_use = place.clone().admit(policy.rule, &principal, parts.headers.contains_key(FORWARDED))?;
        let charge = self.capacity.admit(principal.party(), Load::of(policy, &parts.uri), is_read)?;
        let recipient =
            Recipient { principal: &principal, place: &place, is_grpc, patience: self.bounds.unread };

        if policy.reply == Reply::Duplex {
            let answer = self.relay_stream(policy, Request::from_parts(parts, body), handler);
            return Ok(recipient.stream(unless_revoked(&principal, answer).await?, (in_use, charge)));
        }
        let framing = if is_grpc { grpc::FRAMING_BYTES } else { 0 };
        let body = bodies::receive(
            body,
            principal.party(),
            policy.rule,
            framing,
            &self.capacity,
            self.bounds.patience,
        );
        let body = unless_revoked(&principal, body).await?;
        if !is_grpc && !policy.takes_other_media {
            guard::check_media_type(&parts, &body.bytes)?;
        }
        let answer = self.relay(policy, parts, body.bytes.clone(), handler);
        let response = match policy.reply {
            // A change is left to finish, since it may be the one that revokes its own token.
            Reply::Whole if !is_read => answer.await?,
            _ => unless_revoked(&principal, answer).await?,
        };
        match policy.reply {
            Reply::Stream => Ok(recipient.stream(response, (in_use, charge))),
            _ if policy.rule == Rule::Work => recipient.whole(response, Kind::Workers, &self.capacity).await,
            _ if is_read => recipient.whole(response, Kind::Read, &self.capacity).await,
            _ => recipient.whole(response, Kind::Change, &self.capacity).await,
        }
    }

    /// Identifies the caller, and turns away one whom the operation would refuse, before any body is read.
    async fn authorize(&self, rule: Rule, parts: &mut Parts) -> Result<Principal, Refusal> {
        if rule == Rule::Anyone {
            return Ok(Principal::STRANGER);
        }
        if !self.api.needs_tokens() && parts.headers.get(FORWARDED).is_some_and(|value| value == RESTRICTED) {
            let message =
                "the active server has authentication off: give every replica the same --admin-token";
            return Err(Refusal::new(code::UNAVAILABLE, message));
        }
        let principal = self.api.identify(secret_in(&parts.headers).as_ref()).await?;
        principal.check(rule)?;
        parts.extensions.insert(principal.clone());
        Ok(principal)
    }

    async fn serve(&self, handler: Handler, request: Request<Body>) -> Response {
        match handler {
            Handler::Http(handler) => handler.run(request).await,
            Handler::Grpc => self.grpc.serve(request).await,
        }
    }
}

async fn unless_revoked<T>(
    principal: &Principal,
    work: impl Future<Output = Result<T, Refusal>>,
) -> Result<T, Refusal> {
    tokio::select! {
        biased;
        done = work => done,
        refusal = principal.revoked() => Err(refusal),
    }
}

/// The bearer token, or else the dashboard's cookie.
fn secret_in(headers: &HeaderMap) -> Option<Secret> {
    let Some(value) = headers.get(AUTHORIZATION) else {
        return leasehold_dashboard::secret_in_cookie(headers);
    };
    let (scheme, token) = value.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| Secret::new(token))
}
