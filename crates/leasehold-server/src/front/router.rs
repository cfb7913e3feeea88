//! Mounting the HTTP routes and the dashboard's, each behind the front.

use std::sync::Arc;

use axum::Router;
use axum::extract::{DefaultBodyLimit, State};
use axum::middleware::from_fn_with_state;
use axum::response::IntoResponse;
use axum::routing::{MethodFilter, MethodRouter, on};
use bytes::Bytes;
use http::Request;
use http::request::Parts;
use leasehold_api::Api;
use leasehold_api::policy::Policy;
use leasehold_dashboard::Dashboard;

use super::Front;
use leasehold_http::{Refused, no_route, wrong_method};

pub(super) fn router(front: &Arc<Front>) -> Router {
    let dashboard = Dashboard::start(front.api.clone(), front.prefix.clone());
    let api = leasehold_http::routes().into_iter().map(|route| (route.path, route.policy, route.handler));
    let pages = leasehold_dashboard::routes().into_iter();
    let pages = pages.map(|route| (route.path, route.policy, handler(route, &dashboard)));
    let mount = |router: Router<Api>, (path, policy, handler): (&str, Policy, MethodRouter<Api>)| {
        router.route(path, handler.route_layer(from_fn_with_state((front.clone(), policy), Front::http)))
    };
    let prefix = front.prefix.clone();
    let stray = |request: Parts| async move {
        match leasehold_dashboard::redirect_stray(&prefix, &request) {
            Some(redirect) => redirect,
            None => no_route(request.uri).await.into_response(),
        }
    };
    (api.chain(pages).fold(Router::new(), mount))
        .fallback(stray)
        .method_not_allowed_fallback(wrong_method)
        // The front has applied the limit, with a refusal that names it.
        .layer(DefaultBodyLimit::disable())
        .with_state(front.api.clone())
}

fn handler(route: leasehold_dashboard::Route, dashboard: &Arc<Dashboard>) -> MethodRouter<Api> {
    let method = MethodFilter::try_from(route.method.clone()).expect("the dashboard has standard methods");
    let answer = |State(dashboard), parts: Parts, body: Bytes| async move {
        route.answer(dashboard, Request::from_parts(parts, body)).await.map_err(Refused)
    };
    on(method, answer).with_state(dashboard.clone())
}

#[cfg(test)]
mod tests {
    use leasehold_api::Rule;

    #[test]
    fn only_these_routes_need_no_token() {
        let api = leasehold_http::routes().into_iter().map(|route| (route.path, route.policy));
        let pages = leasehold_dashboard::routes().into_iter().map(|route| (route.path, route.policy));
        let open = api.chain(pages).filter(|(_, policy)| policy.rule == Rule::Anyone);
        let open: Vec<_> = open.map(|(path, _)| path).collect();
        assert_eq!(open, ["/healthz", "/readyz", "/login", "/logout", "/assets/{version}/{name}"]);
    }
}
