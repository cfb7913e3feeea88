//! A command's end of the socket: one request at a time, and no runtime.

use std::io;
use std::time::Duration;

use leasehold_client::{Refusal, code};

use super::{Address, CONTEXT_VARIABLE, REQUEST_BYTES, Reply, Request, Response, VERSION, Verb};
use crate::channel::{Channel, encode, is_hang_up};

/// A worker's death closes its socket a moment before its commands are killed. A script must not use that moment
/// to run on past its wait, so the failure is held back for this long.
const TIME_TO_BE_KILLED: Duration = Duration::from_secs(5);

/// Why a verb was not done.
#[derive(Debug, thiserror::Error)]
pub enum CallError {
    /// This process belongs to no attempt.
    #[error(
        "{CONTEXT_VARIABLE} does not name an attempt: `leasehold ctx` works only in a task's command, so try \
         `leasehold run -- ./script.sh`. Within a task, `sudo` and `env -i` drop that variable"
    )]
    NoAttempt,
    /// The worker cannot be reached.
    #[error(
        "cannot reach the worker through {CONTEXT_VARIABLE}: {0}. It must be running, as this user and in this \
         network namespace"
    )]
    NoWorker(io::Error),
    /// The worker or its server said no.
    #[error(transparent)]
    Refused(Refusal),
}

/// A connection to the worker of the attempt that this process belongs to.
pub struct Caller {
    channel: Channel,
    attempt: String,
    last_id: u64,
}

impl Caller {
    /// Connects to the socket that [`CONTEXT_VARIABLE`] names.
    pub fn connect() -> Result<Self, CallError> {
        let context = std::env::var(CONTEXT_VARIABLE).map_err(|_| CallError::NoAttempt)?;
        let (address, attempt) = context.rsplit_once('#').ok_or(CallError::NoAttempt)?;
        let socket = Address(address.into()).connect().map_err(no_worker)?;
        Ok(Self { channel: Channel::over(socket), attempt: attempt.into(), last_id: 0 })
    }

    /// Waits for the reply, which is never [`Reply::Refused`].
    pub fn call(&mut self, verb: Verb) -> Result<Reply, CallError> {
        self.last_id += 1;
        let request = Request { version: VERSION, id: self.last_id, attempt: self.attempt.clone(), verb };
        let frame = encode(&request).map_err(CallError::NoWorker)?;
        if frame.len() > REQUEST_BYTES {
            let (bytes, most) = (frame.len(), REQUEST_BYTES >> 20);
            let message = format!("the call has {bytes} bytes, and the limit is {most} MiB");
            return Err(CallError::Refused(Refusal::new(code::TOO_LARGE, message)));
        }
        self.channel.send_frame(&frame).map_err(no_worker)?;
        match self.channel.receive::<Response>().map_err(no_worker)?.reply {
            Reply::Refused(refusal) => Err(CallError::Refused(refusal)),
            reply => Ok(reply),
        }
    }

    /// The id of the last request, by which a step that it began is known.
    pub fn last_id(&self) -> u64 {
        self.last_id
    }
}

fn no_worker(error: io::Error) -> CallError {
    if is_hang_up(&error) || error.kind() == io::ErrorKind::ConnectionRefused {
        std::thread::sleep(TIME_TO_BE_KILLED);
    }
    CallError::NoWorker(error)
}
