//! Sees to it that the worker always has a keeper.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use tokio::process::{Child, Command};
use tokio::sync::{Notify, mpsc};

use super::Error;
use super::heritage::Part;
use super::invocation::is_withheld;
use super::pause::Member;
use crate::channel::Link;
use crate::mark::Mark;
use crate::protocol::{Identity, ToKeeper};

/// A wait for the last incarnation's keeper is explained once it has lasted this long.
const QUIET_WAIT: Duration = Duration::from_secs(2);
/// The pauses between tries to replace a keeper.
const RESTART_PAUSES: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(1)];

pub enum Request {
    StartReaper(OwnedFd),
    Leave,
}

pub struct Keeper {
    process: Child,
    link: Link,
}

pub struct Supervisor {
    pub dir: PathBuf,
    pub identity: Identity,
    pub mark: Mark,
    /// Rings when the keeper has stopped answering.
    pub stalled: Arc<Notify>,
    pub member: Member,
}

impl Supervisor {
    pub async fn start_keeper(&self, first: bool) -> Result<Keeper, Error> {
        self.try_start(first).await.map_err(|cause| Error { dir: self.dir.clone(), cause })
    }

    async fn try_start(&self, first: bool) -> io::Result<Keeper> {
        let (mut link, socket) = Link::pair()?;
        let mut command = Command::from(crate::this_program(crate::KEEPER, &self.dir)?);
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_withheld)) {
            command.env_remove(name);
        }
        let process = command.stdin(socket).spawn()?;
        // It holds a copy of the keeper's end, which would hide the keeper's death.
        drop(command);

        link.send(&ToKeeper::Begin { identity: self.identity.clone(), mark: self.mark, first }, &[]).await?;
        let answer: Result<(), String> = match tokio::time::timeout(QUIET_WAIT, link.receive()).await {
            Ok(answer) => answer?,
            Err(_) => {
                tracing::warn!("waiting for the processes of this worker's last run to end");
                link.receive().await?
            }
        };
        answer.map_err(io::Error::other)?;
        Ok(Keeper { process, link })
    }

    /// Running attempts are not disturbed by a change of keeper: their reapers talk to the worker directly.
    pub async fn run(self, mut keeper: Keeper, mut requests: mpsc::Receiver<Request>) -> Result<(), Error> {
        loop {
            let pid = keeper.process.id();
            let fate = tokio::select! {
                biased;
                _ = keeper.process.wait() => "has died",
                () = self.stalled.notified() => "does not answer",
                served = serve(&mut keeper.link, &mut requests) => match served {
                    Ok(()) => break,
                    Err(_) => "has died",
                },
                // It goes on starting reapers meanwhile, for the attempts that have yet to come to rest.
                never = offer_keeper(&self.member, pid) => match never {},
            };
            // A live keeper would take the closing of its socket for the worker's death.
            let _ = keeper.process.kill().await;
            tracing::warn!("the keeper {fate}; starting another");
            keeper = self.replace_keeper().await?;
        }
        // A keeper that has been stopped by a signal would keep the worker from exiting.
        if let Some(pid) = keeper.process.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            let _ = kill_process(pid, Signal::CONT);
        }
        if keeper.link.send(&ToKeeper::Leave, &[]).await.is_ok() {
            let _ = keeper.process.wait().await;
        }
        Ok(())
    }

    async fn replace_keeper(&self) -> Result<Keeper, Error> {
        for pause in RESTART_PAUSES {
            if let Ok(keeper) = self.start_keeper(false).await {
                return Ok(keeper);
            }
            tokio::time::sleep(pause).await;
        }
        self.start_keeper(false).await
    }
}

async fn offer_keeper(member: &Member, pid: Option<u32>) -> std::convert::Infallible {
    loop {
        member.asked().await;
        member.rest(pid.map(Part::Keeper).ok_or(io::ErrorKind::NotFound.into())).await;
    }
}

/// Passes requests on until the worker leaves.
async fn serve(keeper: &mut Link, requests: &mut mpsc::Receiver<Request>) -> io::Result<()> {
    while let Some(Request::StartReaper(socket)) = requests.recv().await {
        keeper.send(&ToKeeper::StartReaper, &[socket.as_fd()]).await?;
    }
    Ok(())
}
