//! The body of a worker's stream, in gRPC's framing.
//!
//! tonic keeps a buffer as large as the largest message for as long as a stream lasts. A session lasts for
//! days, so one fan-out with large needs would cost tens of megabytes for each worker from then on. Here
//! each message has a buffer of its own, which goes once it has been sent.

use std::sync::{Arc, Mutex, PoisonError};

use axum::body::Body;
use bytes::{BufMut, Bytes};
use futures_util::{Stream, StreamExt, stream};
use http::HeaderMap;
use http_body::Frame;
use http_body_util::StreamBody;
use leasehold_model::Refusal;
use leasehold_proto::status_from_refusal;
use prost::Message;
use tonic::Status;

/// A body that goes past tonic among a response's extensions, and then takes the place of tonic's own.
#[derive(Clone)]
pub(super) struct Framed(Arc<Mutex<Option<Body>>>);

impl Framed {
    /// The messages up to the first refusal, which becomes the call's status.
    pub(super) fn new(messages: impl Stream<Item = Result<impl Message, Refusal>> + Send + 'static) -> Self {
        let frames = stream::unfold(Some(Box::pin(messages)), |messages| async {
            let mut messages = messages?;
            Some(match messages.next().await {
                Some(Ok(message)) => (data(&message), Some(messages)),
                Some(Err(refusal)) => (trailers(&status_from_refusal(refusal)), None),
                None => (trailers(&Status::ok("")), None),
            })
        });
        Self(Arc::new(Mutex::new(Some(Body::new(StreamBody::new(frames))))))
    }

    pub(super) fn take(self) -> Option<Body> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).take()
    }
}

/// A byte for "not compressed", the length, and the message.
fn data(message: &impl Message) -> Result<Frame<Bytes>, axum::Error> {
    let length = message.encoded_len();
    let mut bytes = Vec::with_capacity(5 + length);
    bytes.put_u8(0);
    bytes.put_u32(length.try_into().map_err(axum::Error::new)?);
    message.encode(&mut bytes).map_err(axum::Error::new)?;
    Ok(Frame::data(bytes.into()))
}

fn trailers(status: &Status) -> Result<Frame<Bytes>, axum::Error> {
    let mut trailers = HeaderMap::new();
    status.add_header(&mut trailers).map_err(axum::Error::new)?;
    Ok(Frame::trailers(trailers))
}
