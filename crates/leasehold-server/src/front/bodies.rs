//! Reading a request's body, within the bounds on bytes and time.

use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use http_body::Body as _;
use http_body_util::BodyExt;
use leasehold_api::{Charge, Party, Rule};
use leasehold_disk::Buffer;
use leasehold_model::limits::{BLOB_BYTES, REQUEST_BYTES, VALUE_BYTES};
use leasehold_model::{Refusal, code};
use tokio::time::Instant;

use super::capacity::Capacity;

/// A body up to this size is bounded by the count of requests alone.
const SMALL_BYTES: usize = 16 << 10;
/// The same for a worker, so that there is room for every report whose output is within the limit.
const SMALL_REPORT_BYTES: usize = 2 * VALUE_BYTES;
/// A body may take this many times as long as it may pause.
const PAUSES_PER_BODY: u32 = 30;

/// A request's body. Its bytes count against their bound until this is dropped.
pub(super) struct Received {
    pub bytes: Bytes,
    _charges: Vec<Charge>,
}

/// Bytes are charged as they arrive, so that a client holds no more of the bound than it has sent.
/// `framing` is what the encoding may add to the largest request.
pub(super) async fn receive(
    mut body: Body,
    party: &Party,
    rule: Rule,
    framing: usize,
    capacity: &Capacity,
    patience: Duration,
) -> Result<Received, Refusal> {
    let (most, mut covered, pool) = match rule {
        Rule::Anyone => (SMALL_BYTES, SMALL_BYTES, &capacity.client_bytes),
        // No count bounds a worker's requests, so a tenant's could otherwise hold any amount.
        Rule::Work if matches!(party, Party::Tenant(_)) => {
            (REQUEST_BYTES + framing, SMALL_BYTES, &capacity.worker_bytes)
        }
        Rule::Work => (REQUEST_BYTES + framing, SMALL_REPORT_BYTES, &capacity.worker_bytes),
        _ => (REQUEST_BYTES + framing, SMALL_BYTES, &capacity.client_bytes),
    };
    let (mut bytes, mut charges, mut length) = (Vec::new(), Vec::new(), 0);
    let mut full_blob = (body.size_hint().exact() == Some(Buffer::BYTES as u64)).then(Buffer::default);
    let deadline = Instant::now() + patience * PAUSES_PER_BODY;
    while !body.is_end_stream() {
        let frame = tokio::time::timeout_at(deadline.min(Instant::now() + patience), body.frame()).await;
        let too_slow =
            |_| Refusal::new(code::UNAVAILABLE, "the request's body did not arrive in time: try again");
        let Some(frame) = frame.map_err(too_slow)? else { break };
        let broken =
            |error| Refusal::new(code::INVALID, format!("the request's body did not arrive: {error}"));
        let Ok(data) = frame.map_err(broken)?.into_data() else { continue };
        length += data.len();
        if length > most {
            return Err(too_large(rule));
        }
        if length > covered {
            let more = (length - covered).max(SMALL_BYTES);
            charges.push(pool.take(party, more)?);
            covered += more;
        }
        if let Some(buffer) = &mut full_blob {
            if !buffer.append(&data) {
                return Err(Refusal::new(
                    code::INVALID,
                    "the request's body is longer than its Content-Length",
                ));
            }
            continue;
        }
        if bytes.is_empty() && body.is_end_stream() {
            return Ok(Received { bytes: data, _charges: charges });
        }
        if bytes.is_empty() {
            // Pages that are never written take no memory, so this holds no more than has been charged.
            bytes.reserve((length + body.size_hint().lower() as usize).min(BLOB_BYTES));
        }
        bytes.extend_from_slice(&data);
    }
    Ok(Received { bytes: full_blob.map_or_else(|| bytes.into(), Bytes::from), _charges: charges })
}

fn too_large(rule: Rule) -> Refusal {
    let message = match rule {
        Rule::Anyone => format!("this route takes at most {} KiB", SMALL_BYTES >> 10),
        _ => format!("the request has more than {} MiB: send it in smaller batches", REQUEST_BYTES >> 20),
    };
    Refusal::new(code::TOO_LARGE, message)
}
