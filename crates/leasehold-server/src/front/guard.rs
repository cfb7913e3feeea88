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

use super::authority_of;

pub(super) struct Guard {
    advertised: Option<Authority>,
}

impl Guard {
    pub(super) fn new(url: &str) -> Self {
        Self { advertised: authority_of(url) }
    }

    pub(super) fn check_site(&self, uri: &Uri, headers: &HeaderMap) -> Result<(), Refusal> {
        let named = match headers.get(HOST) {
            Some(host) => Authority::try_from(host.as_bytes()).ok(),
            None => uri.authority().cloned(),
        };
        let Some(named) = named.filter(|named| self.is_own(named.host())) else {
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
            || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
            || self.advertised.as_ref().is_some_and(|advertised| advertised.host().eq_ignore_ascii_case(host))
    }
}

/// A form can post only a few media types, and JSON is not among them.
pub(super) fn check_media_type(parts: &Parts, body: &[u8]) -> Result<(), Refusal> {
    let is_json = |value: &[u8]| {
        let essence = value.split(|byte| *byte == b';').next().unwrap_or_default();
        essence.trim_ascii().eq_ignore_ascii_case(b"application/json")
    };
    let declared = parts.headers.get(CONTENT_TYPE).map_or(body.is_empty(), |value| is_json(value.as_bytes()));
    if declared || !matches!(parts.method, Method::POST | Method::PUT) {
        return Ok(());
    }
    Err(Refusal::new(
        code::UNSUPPORTED_MEDIA_TYPE,
        "the body must be JSON, sent with `Content-Type: application/json`",
    ))
}
