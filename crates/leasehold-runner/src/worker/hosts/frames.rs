//! What a worker and a host say to each other. docs/hosts.md is the description for those who write a host.
//!
//! A frame is a length, a line of JSON called its head, and a body. Users' values are only ever in a body, so one
//! that the other end cannot read fails its own call or attempt, and no other.

use std::io;

use leasehold_client::Json;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::context::REQUEST_BYTES;

/// It rises when a host must behave differently. A worker goes on serving every earlier version.
pub const VERSION: u32 = 1;

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum ToHost<'a> {
    /// The first frame.
    Welcome {
        version: u32,
        process: u32,
        connection: &'a Json,
    },
    /// The body is a line that describes the task, and then its input.
    Start {
        attempt: u64,
        kind: &'a str,
        /// Whether the attempt is stopped if its end comes late.
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        timed: bool,
    },
    /// The body is a [`Reply`](crate::context::Reply).
    Reply {
        attempt: u64,
        call: u64,
    },
    Stop {
        attempt: u64,
        cause: Cause,
    },
    /// The last frame.
    Exit,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// By a cancel, a timeout, a hand-back that does not wait for a save, or the loss of the lease.
    Stopped,
    Suspended,
    Postponed,
    HandedBack,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum FromHost {
    /// The first frame.
    Ready {
        version: u32,
        kinds: Vec<String>,
        #[serde(default)]
        queues: Vec<String>,
    },
    /// The body is a [`Verb`](crate::context::Verb).
    Call {
        attempt: u64,
        call: u64,
    },
    Withdraw {
        attempt: u64,
        call: u64,
    },
    /// The body is any bytes.
    Log {
        attempt: u64,
    },
    /// The handler has been told of a stop.
    Stopping {
        attempt: u64,
    },
    /// The body is the output.
    Succeeded {
        attempt: u64,
    },
    /// The body is a message, as is that of the next.
    Failed {
        attempt: u64,
        code: String,
        retry: bool,
    },
    Postponed {
        attempt: u64,
        after_ms: u64,
    },
    Stopped {
        attempt: u64,
    },
}

pub struct Frame {
    pub head: FromHost,
    /// Of a body that is too long, only the beginning.
    pub body: Vec<u8>,
    /// The length of the whole body.
    pub body_bytes: usize,
}

impl Frame {
    pub fn is_cut(&self) -> bool {
        self.body.len() < self.body_bytes
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }
}

/// Adds a frame to `out`. `body` adds its body.
pub fn write(out: &mut Vec<u8>, head: &ToHost<'_>, body: impl FnOnce(&mut Vec<u8>)) {
    const LENGTH_BYTES: usize = size_of::<u32>();
    let start = out.len();
    out.extend([0; LENGTH_BYTES]);
    write_line(out, head);
    body(out);
    let length =
        u32::try_from(out.len() - start - LENGTH_BYTES).expect("every body has a bound far below this");
    out[start..start + LENGTH_BYTES].copy_from_slice(&length.to_be_bytes());
}

/// Adds a value as one line, though it may hold users' JSON that has several.
pub fn write_line(out: &mut Vec<u8>, value: &impl Serialize) {
    let start = out.len();
    serde_json::to_writer(&mut *out, value).expect("what a worker says has a JSON form");
    out[start..].iter_mut().filter(|byte| **byte == b'\n').for_each(|byte| *byte = b' ');
    out.push(b'\n');
}

/// Fails with `InvalidData` for what is no frame. It is not cancel-safe.
pub async fn read(socket: &mut (impl AsyncRead + Unpin)) -> io::Result<Frame> {
    let length = socket.read_u32().await? as usize;
    let mut body = vec![0; length.min(REQUEST_BYTES)];
    socket.read_exact(&mut body).await?;
    let head_bytes = body.iter().position(|byte| *byte == b'\n').map_or(body.len(), |at| at + 1);
    let head = serde_json::from_slice(&body[..head_bytes])
        .map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?;
    if length > body.len() {
        tokio::io::copy(&mut socket.take((length - body.len()) as u64), &mut tokio::io::sink()).await?;
    }
    body.drain(..head_bytes);
    Ok(Frame { head, body, body_bytes: length - head_bytes })
}
