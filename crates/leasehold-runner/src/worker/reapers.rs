//! The worker's reapers. One is started when an attempt finds none idle, so there is at most one a slot.

use std::ffi::OsString;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, mpsc};

use super::supervisor::Request;
use crate::channel::{CarriedLink, Link};
use crate::mark::Mark;
use crate::processes::{kill_all, marked};
use crate::protocol::ToReaper;

/// A request for a reaper is lost if the keeper dies just then.
const START_TRIES: usize = 3;

/// Dropping this makes the reaper kill what it runs, and exit.
pub struct Reaper {
    pub link: Link,
    mark: Mark,
    /// Whether it is of an earlier build, and so gets no other command.
    is_inherited: bool,
}

#[derive(Serialize, Deserialize)]
pub struct CarriedReaper {
    link: CarriedLink,
    mark: Mark,
}

impl CarriedReaper {
    pub fn copy(&self) -> io::Result<Self> {
        let link = CarriedLink {
            socket: crate::Descriptor::of(&self.link.socket.0)?,
            received: self.link.received.clone(),
        };
        Ok(Self { link, mark: self.mark })
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct CarriedReapers {
    started: u64,
    home: Option<OsString>,
    open_files: Option<u64>,
}

impl Reaper {
    pub fn carry(&self) -> io::Result<CarriedReaper> {
        Ok(CarriedReaper { link: self.link.carry()?, mark: self.mark })
    }

    pub fn take_over(CarriedReaper { link, mark }: CarriedReaper) -> io::Result<Self> {
        Ok(Self { link: Link::take_over(link)?, mark, is_inherited: true })
    }

    /// Ends what a dead reaper has left. Its keeper does so too, but may have died before it.
    pub async fn bury(self) {
        self.kill().await;
    }

    /// Ends it, with all that it runs.
    pub async fn kill(&self) {
        let mark = self.mark;
        let _ = tokio::task::spawn_blocking(move || kill_all(|| marked(mark))).await;
    }
}

pub struct Reapers {
    idle: Mutex<Vec<Reaper>>,
    started: AtomicU64,
    ready: AtomicU64,
    mark: Mark,
    home: Option<OsString>,
    /// The soft limit that the worker was started with.
    open_files: Option<u64>,
    keeper: mpsc::Sender<Request>,
    keeper_stalled: Arc<Notify>,
}

impl Reapers {
    pub fn new(
        mark: Mark,
        keeper: mpsc::Sender<Request>,
        keeper_stalled: Arc<Notify>,
        carried: Option<CarriedReapers>,
    ) -> Self {
        // A slot takes three descriptors. Commands get the old limit back, since `select` needs a low one.
        let limit = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
        let home = std::env::current_dir().ok().map(Into::into);
        let CarriedReapers { started, home, open_files } =
            carried.unwrap_or(CarriedReapers { started: 0, home, open_files: limit.current });
        Self {
            idle: Mutex::default(),
            started: started.into(),
            mark,
            open_files,
            keeper,
            keeper_stalled,
            ready: 0.into(),
            home,
        }
    }

    pub fn carry(&self) -> CarriedReapers {
        CarriedReapers {
            started: self.started.load(Relaxed),
            home: self.home.clone(),
            open_files: self.open_files,
        }
    }

    /// How many reapers the keeper has got ready so far.
    pub fn ready(&self) -> u64 {
        self.ready.load(Relaxed)
    }

    /// Has the keeper killed and another started. It does nothing while that is under way.
    pub fn replace_keeper(&self) {
        self.keeper_stalled.notify_waiters();
    }

    pub fn take_idle(&self) -> Option<Reaper> {
        self.idle().pop()
    }

    pub fn put_back(&self, reaper: Reaper) {
        if !reaper.is_inherited {
            self.idle().push(reaper);
        }
    }

    pub async fn start(&self) -> io::Result<Reaper> {
        for _ in 1..START_TRIES {
            if let Ok(reaper) = self.try_start().await {
                return Ok(reaper);
            }
        }
        self.try_start().await
    }

    async fn try_start(&self) -> io::Result<Reaper> {
        let (mut link, socket) = Link::pair()?;
        let mark = self.mark.of_reaper(self.started.fetch_add(1, Relaxed));
        link.send(&ToReaper::Begin { mark, open_files: self.open_files, home: self.home.clone() }, &[])
            .await?;
        let asked = self.keeper.send(Request::StartReaper(socket)).await;
        asked.map_err(|_| io::Error::other("it has no keeper"))?;
        link.receive::<()>().await?;
        self.ready.fetch_add(1, Relaxed);
        Ok(Reaper { link, mark, is_inherited: false })
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Reaper>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
