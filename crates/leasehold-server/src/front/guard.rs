//! Keeping web pages from using the server through a visitor's browser.
//!
//! A page on another site can send requests to loopback, and through DNS rebinding it can read the
//! answers too. Its requests give themselves away by their `Host`, their `Origin` or their media type.

use std::net::IpAddr;

use http::header::{CONTENT_TYPE, HOST, ORIGIN};
use http::request::Parts;
use http::uri::Authority;
use http::{HeaderMap, Method, Uri};
use leasehold_model::{Refusal, code};

use crate::config::{Config, authority_of};

/// How the server is kept from strangers, which decides the names that it answers to.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Protection {
    /// It listens on loopback only, so a request for any other name is a rebound page's.
    Loopback,
    /// A rebound page has no token, as cookies go by name. So any name will do, a load balancer's too.
    Tokens,
    /// Programs may use any name. A page may not, which keeps it from changing anything.
    Nothing,
}

pub(super) struct Guard {
    advertised: Option<Authority>,
    protection: Protection,
}

impl Guard {
    pub(super) fn new(url: &str, config: &Config) -> Self {
        let protection = match config.admin_token {
            Some(_) => Protection::Tokens,
            None if config.insecure => Protection::Nothing,
            None => Protection::Loopback,
        };
        Self { advertised: authority_of(url), protection }
    }

    pub(super) fn check_site(&self, uri: &Uri, headers: &HeaderMap) -> Result<(), Refusal> {
        let takes_any_name = match self.protection {
            Protection::Loopback => false,
            Protection::Tokens => true,
            Protection::Nothing => !headers.contains_key(ORIGIN),
        };
        // A load balancer's health check may name no host. A browser always does.
        let names_none = uri.authority().is_none() && headers.get(HOST).is_none_or(|host| host.is_empty());
        if names_none && !headers.contains_key(ORIGIN) {
            return Ok(());
        }
        let named = match headers.get(HOST) {
            Some(host) => Authority::try_from(host.as_bytes()).ok(),
            None => uri.authority().cloned(),
        };
        let Some(named) = named.filter(|named| takes_any_name || self.is_own(named.host())) else {
            let message = "the request's Host is not this server: use localhost, a loopback address, or the host of --advertise";
            return Err(Refusal::new(code::FORBIDDEN, message));
        };
        match headers.get(ORIGIN).map(|origin| origin.to_str().ok().and_then(authority_of)) {
            Some(origin) if origin.as_ref() != Some(&named) => {
                Err(Refusal::new(code::FORBIDDEN, "the request comes from a page of another origin"))
            }
            _ => Ok(()),
        }
    }

    fn is_own(&self, host: &str) -> bool {
        host.eq_ignore_ascii_case("localhost")
            || host
                .trim_matches(['[', ']'])
                .parse::<IpAddr>()
                .is_ok_and(|address| address.is_loopback() || self.protection == Protection::Nothing)
            || self.advertised.as_ref().is_some_and(|advertised| advertised.host().eq_ignore_ascii_case(host))
    }
}

/// What a form can post. JSON is not among them.
const FORM_TYPES: [&str; 3] = ["application/x-www-form-urlencoded", "multipart/form-data", "text/plain"];

/// A body must be declared as JSON. An empty one may have any label that a form could not have given it.
pub(super) fn check_media_type(parts: &Parts, body: &[u8]) -> Result<(), Refusal> {
    let label = parts.headers.get(CONTENT_TYPE).map(|value| value.as_bytes()).unwrap_or_default();
    let essence = label.split(|byte| *byte == b';').next().unwrap_or_default().trim_ascii();
    let is = |media: &str| essence.eq_ignore_ascii_case(media.as_bytes());
    let declared = is("application/json") || (body.is_empty() && !FORM_TYPES.into_iter().any(is));
    if declared || !matches!(parts.method, Method::POST | Method::PUT) {
        return Ok(());
    }
    Err(Refusal::new(
        code::UNSUPPORTED_MEDIA_TYPE,
        "the body must be JSON, sent with `Content-Type: application/json`",
    ))
}
