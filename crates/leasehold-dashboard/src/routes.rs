//! The dashboard's routes, for the front to mount.

use std::pin::Pin;
use std::sync::Arc;

use axum::response::Response;
use bytes::Bytes;
use http::{Method, Request};
use leasehold_api::policy::{Answerer, Policy, Repeat, Reply};
use leasehold_api::{Principal, Rule};
use leasehold_model::{Refusal, code};

use crate::visit::Dashboard;
use crate::{assets, live, log, login, pages};

/// A route of the dashboard. None is a promise to programs.
#[derive(Clone)]
pub struct Route {
    /// Its method.
    pub method: Method,
    /// Its path, with variable segments in braces.
    pub path: &'static str,
    /// How the front treats it.
    pub policy: Policy,
    serves: Serves,
}

#[derive(Clone, Copy)]
enum Serves {
    Page,
    Find,
    Updates,
    Version,
    Log,
    Asset,
    SignIn,
    SignOut,
    LeadOn,
}

/// Every route.
pub fn routes() -> Vec<Route> {
    let get = |path, serves, rule, reply| {
        let policy = Policy {
            rule,
            repeat: Repeat::Harmless,
            answerer: Answerer::Active,
            reply,
            takes_other_media: false,
        };
        Route { method: Method::GET, path, policy, serves }
    };
    let form = |path, serves| {
        let mut route = get(path, serves, Rule::Anyone, Reply::Whole);
        (route.method, route.policy.answerer, route.policy.takes_other_media) =
            (Method::POST, Answerer::EachReplica, true);
        route
    };
    let others = [
        get("/ui/find", Serves::Find, Rule::Look, Reply::Page),
        get("/ui/updates", Serves::Updates, Rule::Look, Reply::Awaited),
        get("/ui/events", Serves::Version, Rule::Look, Reply::Whole),
        get("/ui/tasks/{id}/logs", Serves::Log, Rule::Look, Reply::Whole),
        get("/login", Serves::LeadOn, Rule::Look, Reply::Page),
        get("/logout", Serves::LeadOn, Rule::Look, Reply::Page),
        form("/login", Serves::SignIn),
        form("/logout", Serves::SignOut),
        // They come from the server that made the page, which may be of another version than this one.
        get("/assets/{version}/{name}", Serves::Asset, Rule::Anyone, Reply::Whole),
    ];
    pages::PATHS.iter().map(|path| get(path, Serves::Page, Rule::Look, Reply::Page)).chain(others).collect()
}

impl Route {
    /// Answers a request, which has its [`Principal`] among its extensions unless anyone may make it.
    ///
    /// With the box, the pages are compiled with this crate.
    pub fn answer(
        &self,
        dashboard: Arc<Dashboard>,
        request: Request<Bytes>,
    ) -> Pin<Box<dyn Future<Output = Result<Response, Refusal>> + Send + '_>> {
        Box::pin(self.serve(dashboard, request))
    }

    async fn serve(&self, dashboard: Arc<Dashboard>, request: Request<Bytes>) -> Result<Response, Refusal> {
        let uri = request.uri();
        let segment = |place: usize| uri.path().split('/').nth(place).unwrap_or_default();
        match (self.serves, request.extensions().get::<Principal>()) {
            (Serves::Asset, _) => assets::serve(segment(2), segment(3)),
            (Serves::SignIn, _) => Ok(login::sign_in(&dashboard.api, &dashboard.prefix, &request).await),
            (Serves::SignOut, _) => Ok(login::sign_out(&dashboard.prefix)),
            (Serves::LeadOn, _) => Ok(login::lead_on(&dashboard.prefix, uri)),
            (Serves::Version, _) => Ok(live::announce_version()),
            (_, None) => Err(Refusal::new(code::FORBIDDEN, "this route does not authenticate its callers")),
            (Serves::Page, Some(principal)) => Ok(crate::serve::page(&dashboard, principal, uri).await),
            (Serves::Find, Some(principal)) => Ok(crate::serve::find(&dashboard, principal, uri).await),
            (Serves::Updates, Some(principal)) => live::update(&dashboard, principal, uri).await,
            (Serves::Log, Some(principal)) => log::update(&dashboard.api, principal, segment(3), uri).await,
        }
    }
}
