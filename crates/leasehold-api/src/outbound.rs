//! What the server's own requests have in common, to hooks and to a collector of spans.

use std::error::Error as _;
use std::net::IpAddr;
use std::time::Duration;

use reqwest::header::RETRY_AFTER;
use reqwest::redirect::Policy;
use reqwest::{Client, ClientBuilder, Response, Url};

/// The settings of a client for one URL. Building it reads the system's certificates, and so blocks.
pub(crate) fn client_for(url: &Url, timeout: Duration) -> ClientBuilder {
    // It fails only if there is one already.
    #[allow(deprecated, reason = "ring builds with a C compiler alone")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let mut builder = Client::builder().redirect(Policy::none()).timeout(timeout).user_agent("leasehold");
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    if host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback()) {
        builder = builder.no_proxy();
    }
    if url.scheme() == "http" {
        // A machine without certificates can still post in the clear.
        builder = builder.tls_certs_only([]);
    }
    builder
}

/// Why a request has failed, without its URL, which may hold a secret.
pub(crate) fn root_cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    let root = std::iter::successors(error.source(), |&cause| cause.source()).last();
    root.map_or_else(|| error.to_string(), ToString::to_string)
}

/// The pause that an answer asks for in seconds, or else none.
pub(crate) fn retry_after(answer: &Response) -> Duration {
    let seconds = answer.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
    Duration::from_secs(seconds.unwrap_or(0))
}
