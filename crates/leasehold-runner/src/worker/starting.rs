//! Handing a command to a reaper, so that the worker knows for certain whether it may have started.
//!
//! A reaper says [`FromReaper::Launching`] before it starts the command. One that is silent is killed, and then
//! its socket is read to the end. If that word is not in it, the command never ran.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::pin::pin;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::reapers::{Reaper, Reapers};
use crate::protocol::{FromReaper, Invocation, ToReaper, Verdict};

/// How long the keeper may start no reaper, and a reaper may take to come to its command.
const PATIENCE: Duration = Duration::from_secs(5);
/// The same for an attempt that has been told to stop.
const LAST_PATIENCE: Duration = Duration::from_secs(1);
/// How long the socket of a reaper that has been killed is read.
const LAST_WORDS: Duration = Duration::from_millis(100);

/// Why a command has certainly not started.
pub enum NotBegun {
    /// The worker has this problem.
    Unfit(String),
    /// Its reaper has turned it down.
    Refused(Verdict),
}

pub fn unstartable(error: io::Error) -> String {
    format!("the worker cannot start another process: {error}")
}

/// Sleeps in steps, so that a freeze of the whole worker is not held against one of its processes.
async fn wait_awake(length: Duration) {
    const STEPS: u32 = 10;
    for _ in 0..STEPS {
        sleep(length / STEPS).await;
    }
}

/// Gives a reaper that may have started the command. `stopped` cuts the wait for one short.
pub async fn begin(
    reapers: &Reapers,
    invocation: Invocation,
    streams: [OwnedFd; 2],
    stopped: impl Future<Output = ()>,
) -> Result<Reaper, NotBegun> {
    let (message, streams) = (ToReaper::Start(Box::new(invocation)), streams.each_ref().map(AsFd::as_fd));
    let mut too_late = pin!(async {
        stopped.await;
        wait_awake(LAST_PATIENCE).await;
    });
    loop {
        let (mut reaper, is_new) = match reapers.take_idle() {
            Some(reaper) => (reaper, false),
            None => (new_reaper(reapers, &mut too_late).await.map_err(NotBegun::Unfit)?, true),
        };
        let handing = async {
            reaper.link.send(&message, &streams).await?;
            reaper.link.receive().await
        };
        let answer = tokio::select! {
            biased;
            answer = handing => Some(answer),
            () = wait_awake(PATIENCE) => None,
            () = &mut too_late => None,
        };
        return match answer {
            Some(Ok(FromReaper::Finished(finished))) => {
                reapers.put_back(reaper);
                Err(NotBegun::Refused(finished.verdict))
            }
            Some(Ok(_)) => Ok(reaper),
            // One that has died while idle is passed over.
            Some(Err(_)) if !is_new => continue,
            Some(Err(error)) => Err(NotBegun::Unfit(unstartable(error))),
            None => {
                reaper.kill().await;
                match timeout(LAST_WORDS, reaper.link.receive()).await {
                    Ok(Ok(FromReaper::Launching)) => Ok(reaper),
                    _ => Err(NotBegun::Unfit(
                        "the worker's process that starts commands does not answer".into(),
                    )),
                }
            }
        };
    }
}

pub async fn new_reaper(reapers: &Reapers, too_late: impl Future<Output = ()>) -> Result<Reaper, String> {
    // A thousand slots may ask at once, so only a keeper that serves none of them is given up.
    let stalled = async {
        loop {
            let before = reapers.ready();
            wait_awake(PATIENCE).await;
            if reapers.ready() == before {
                break;
            }
        }
    };
    tokio::select! {
        biased;
        reaper = reapers.start() => return reaper.map_err(unstartable),
        () = stalled => reapers.replace_keeper(),
        () = too_late => {}
    }
    Err("the worker's keeper does not answer".into())
}
