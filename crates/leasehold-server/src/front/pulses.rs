//! A standby's signs of life, in the stream of a worker that it forwards.
//!
//! When such a stream falls silent, the active server must know whose fault that is: a frozen worker loses its
//! leases after the ttl, but one whose standby is frozen has lost its server. So while the worker says nothing,
//! the standby sends empty batches, which renew nothing.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use axum::body::Body;
use bytes::Bytes;
use http::{HeaderValue, Request};
use http_body::Frame;
use tokio::time::{Instant, Sleep, sleep};

use crate::headers::{PULSE_INTERVAL, PULSES};

/// A gRPC message begins with a flag and its length. With all of them zero it is an empty batch.
const PREFIX_BYTES: usize = 5;

/// Adds pulses to a request if it is a worker's session, and says so in its headers.
pub(super) fn add_pulses(mut request: Request<Body>) -> Request<Body> {
    if request.uri().path() != "/leasehold.v1.Scheduler/Work" {
        return request;
    }
    request.headers_mut().insert(PULSES, HeaderValue::from_static("1"));
    let due = Box::pin(sleep(PULSE_INTERVAL));
    request.map(|body| Body::new(Pulsed { body, place: Place::default(), due }))
}

struct Pulsed {
    body: Body,
    place: Place,
    due: Pin<Box<Sleep>>,
}

/// Where a stream of gRPC messages has got to.
#[derive(Default)]
struct Place {
    prefix: Vec<u8>,
    /// Of the message whose prefix has passed.
    bytes_left: usize,
    has_begun: bool,
}

impl Place {
    fn pass(&mut self, mut bytes: &[u8]) {
        loop {
            let skipped = self.bytes_left.min(bytes.len());
            self.bytes_left -= skipped;
            let Some((&byte, rest)) = bytes[skipped..].split_first() else { return };
            bytes = rest;
            self.prefix.push(byte);
            if let [_, a, b, c, d] = self.prefix[..] {
                (self.bytes_left, self.has_begun) = (u32::from_be_bytes([a, b, c, d]) as usize, true);
                self.prefix.clear();
            }
        }
    }

    /// The hello must come first.
    fn is_between_messages(&self) -> bool {
        self.has_begun && self.bytes_left == 0 && self.prefix.is_empty()
    }
}

impl http_body::Body for Pulsed {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let frame = match Pin::new(&mut self.body).poll_frame(cx) {
            Poll::Ready(frame) => frame,
            Poll::Pending if self.place.is_between_messages() => {
                ready!(self.due.as_mut().poll(cx));
                Some(Ok(Frame::data(Bytes::from_static(&[0; PREFIX_BYTES]))))
            }
            Poll::Pending => return Poll::Pending,
        };
        if let Some(data) = frame.as_ref().and_then(|frame| frame.as_ref().ok()?.data_ref()) {
            self.place.pass(data);
        }
        self.due.as_mut().reset(Instant::now() + PULSE_INTERVAL);
        Poll::Ready(frame)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pulse_fits_only_between_messages_however_the_stream_is_cut() {
        let stream = [0, 0, 0, 0, 2, 9, 9, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 9];
        for length in 0..=stream.len() {
            for cut in 0..=length {
                let mut place = Place::default();
                place.pass(&stream[..cut]);
                place.pass(&stream[cut..length]);
                assert_eq!(place.is_between_messages(), [7, 12, 18].contains(&length), "{cut}, {length}");
            }
        }
    }
}
