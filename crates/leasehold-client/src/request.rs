//! A request to the HTTP/JSON routes.

use std::fmt::{Display, Write};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, Method, StatusCode};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::{Body as _, Incoming};
use leasehold_disk::Buffer;
use leasehold_model::{Refusal, TraceParent, code, limits};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tonic::body::Body;
use tower::ServiceExt;

use crate::Error;
use crate::error::root_cause;
use crate::link::{Effect, Fault, Link};
use crate::transport::Transport;

/// The most that is read of one answer.
const ANSWER_BYTES: usize = 256 << 20;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

pub(crate) struct Request {
    method: Method,
    target: String,
    body: Bytes,
    media_type: &'static str,
    headers: Vec<(&'static str, String)>,
}

impl Request {
    /// A request to `/v1/` and these segments, which may hold any text.
    pub(crate) fn new(method: Method, segments: &[&str]) -> Self {
        let mut target = String::from("/v1");
        for segment in segments {
            let _ = write!(target, "/{}", utf8_percent_encode(segment, ESCAPED));
        }
        Self { method, target, body: Bytes::new(), media_type: "application/json", headers: Vec::new() }
    }

    pub(crate) fn get(segments: &[&str]) -> Self {
        Self::new(Method::GET, segments)
    }

    pub(crate) fn post(segments: &[&str]) -> Self {
        Self::new(Method::POST, segments)
    }

    pub(crate) fn query(mut self, name: &str, value: Option<impl Display>) -> Self {
        if let Some(value) = value {
            let mark = if self.target.contains('?') { '&' } else { '?' };
            let _ = write!(self.target, "{mark}{name}={}", utf8_percent_encode(&value.to_string(), ESCAPED));
        }
        self
    }

    pub(crate) fn body(self, value: &impl Serialize) -> Result<Self, Error> {
        let body = encode(value)?;
        check_size(body.len())?;
        Ok(Self { body, ..self })
    }

    /// Gives it a body that is not JSON.
    pub(crate) fn bytes(self, body: Bytes) -> Self {
        Self { body, media_type: "application/octet-stream", ..self }
    }

    pub(crate) fn idempotency_key(self, key: String) -> Self {
        self.header("idempotency-key", key)
    }

    /// Has the work that it makes join a trace.
    pub(crate) fn in_trace(self, trace: Option<TraceParent>) -> Self {
        trace.into_iter().fold(self, |request, trace| request.header(TraceParent::HEADER, trace.to_string()))
    }

    pub(crate) fn header(mut self, name: &'static str, value: String) -> Self {
        self.headers.push((name, value));
        self
    }

    /// Sends it until it is answered, so repeating it must be harmless.
    pub(crate) async fn send<T: DeserializeOwned>(&self, link: &Link) -> Result<T, Error> {
        let (_, body) = self.until_answered(link).await?;
        serde_json::from_slice(&body).map_err(|error| Error::Protocol(error.to_string()))
    }

    /// It has a box for the same reason as [`exchange`](Self::exchange).
    fn until_answered<'a>(&'a self, link: &'a Link) -> BoxFuture<'a, Result<(HeaderMap, Bytes), Error>> {
        let effect = if self.method == Method::GET { Effect::Read } else { Effect::Write };
        Box::pin(link.call(effect, |transport, _| self.exchange(transport)))
    }

    pub(crate) async fn send_once<T: DeserializeOwned>(&self, transport: Transport) -> Result<T, Fault> {
        serde_json::from_slice(&self.exchange(transport).await?.1).map_err(unexpected)
    }

    /// Makes one try, and gives an answer that is a success.
    ///
    /// With the box it is compiled once, and not in every crate that makes a call.
    pub(crate) fn exchange(&self, transport: Transport) -> BoxFuture<'_, Result<(HeaderMap, Bytes), Fault>> {
        Box::pin(self.try_once(transport))
    }

    async fn try_once(&self, transport: Transport) -> Result<(HeaderMap, Bytes), Fault> {
        let mut request = http::Request::builder().method(&self.method).uri(&self.target);
        if self.method != Method::GET {
            request = request.header(CONTENT_TYPE, self.media_type);
        }
        for (name, value) in &self.headers {
            request = request.header(*name, value);
        }
        let request = (request.body(Body::new(Full::new(self.body.clone()))))
            .map_err(|error| Fault::Final(Error::Invalid(format!("cannot make the request: {error}"))))?;
        let answer = transport.oneshot(request).await.map_err(|error| Fault::Broken(root_cause(&error)))?;
        let (head, body) = answer.into_parts();
        if head.status.is_success() && body.size_hint().exact() == Some(Buffer::BYTES as u64) {
            return Ok((head.headers, read_full_blob(body).await?));
        }
        match Limited::new(body, ANSWER_BYTES).collect().await {
            Ok(body) if head.status.is_success() => Ok((head.headers, body.to_bytes())),
            Ok(body) => Err(fault(head.status, &body.to_bytes())),
            Err(error) if error.is::<LengthLimitError>() => Err(unexpected("it is over 256 MiB")),
            Err(error) => Err(Fault::Broken(root_cause(&*error))),
        }
    }
}

async fn read_full_blob(mut body: Incoming) -> Result<Bytes, Fault> {
    let mut buffer = Buffer::default();
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|error| Fault::Broken(root_cause(&error)))?;
        if !frame.data_ref().is_none_or(|data| buffer.append(data)) {
            return Err(unexpected("it is longer than it says"));
        }
    }
    Ok(buffer.into())
}

pub(crate) fn encode(value: &impl Serialize) -> Result<Bytes, Error> {
    serde_json::to_vec(value).map(Bytes::from).map_err(|error| Error::Invalid(error.to_string()))
}

/// Refuses here what the server would cut off in mid-upload, which would look like a broken connection.
pub(crate) fn check_size(bytes: usize) -> Result<(), Refusal> {
    if bytes <= limits::REQUEST_BYTES {
        return Ok(());
    }
    let most = limits::REQUEST_BYTES >> 20;
    Err(Refusal::new(code::TOO_LARGE, format!("the request has {bytes} bytes; the limit is {most} MiB")))
}

fn fault(status: StatusCode, body: &[u8]) -> Fault {
    #[derive(Deserialize)]
    struct Refused {
        error: Refusal,
    }
    match serde_json::from_slice::<Refused>(body) {
        Ok(refused) => refused.error.into(),
        // A load balancer that has no server to pass the request to.
        Err(_) if matches!(status.as_u16(), 502..=504) => Fault::Unavailable(status.to_string()),
        Err(_) => unexpected(status),
    }
}

fn unexpected(cause: impl Display) -> Fault {
    Fault::Final(Error::Protocol(cause.to_string()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_change_the_route() {
        let request = Request::post(&["queues", "../é?a=b", "pause"])
            .query("tenant", Some("a&b #"))
            .query("absent", None::<u32>)
            .query("limit", Some(5));
        assert_eq!(request.target, "/v1/queues/%2E%2E%2F%C3%A9%3Fa%3Db/pause?tenant=a%26b%20%23&limit=5");
    }
}
