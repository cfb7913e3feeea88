//! Upgrades a worker under its running tasks, on SIGHUP.
//!
//! 1. The build at the worker's path is asked whether it can take over. If it does not say so, nothing more happens.
//! 2. New hosts are started, and the old ones finish what they have.
//! 3. The server is told to give the worker no more work, and to hold its leases.
//! 4. The runner comes to rest, and the worker halts once the server has all its results and saves. If that takes too long,
//!    both go on, and it is tried again.
//! 5. The process executes the new build. Its pid, its lock, its sockets and its pipes stay, so no command notices, and a
//!    closed socket still means the worker's death.

mod program;
mod state;

use std::convert::Infallible;
use std::io::{self, IsTerminal};
use std::time::Duration;

use futures_util::FutureExt;
use leasehold_client::Control;
use leasehold_client::internal::{Folder, Halted, Handover, Hindrance, Upgrader};
use leasehold_runner::{Heritage, Hosts, Runner};
use nix::sys::signal::{SigSet, Signal};
use tokio::signal::unix::{self, SignalKind, signal};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

use self::program::{Edition, Program};
use self::state::{Home, State};
use crate::exit::Failure;

/// The version of the state, and of what is said to a reaper whose command runs.
const VERSION: u32 = 1;
/// What a build prints that can take over.
const ABLE: &str = "this build can take over";
/// For how long the worker takes no tasks while it tries, and then takes them again before the next tries.
const SPELL: Duration = Duration::from_secs(30);
/// The pause between two tries, and between two looks within one.
const TRY_PAUSE: Duration = Duration::from_millis(50);
const LOOK_PAUSE: Duration = Duration::from_millis(2);

/// What the worker's last build was running.
pub struct Inheritance {
    pub runner: Heritage,
    pub worker: Handover,
}

/// What a build starts with that takes over from another.
pub struct Takeover {
    pub folder: Folder,
    pub inheritance: Inheritance,
    pub ends_at: Option<Duration>,
}

/// A worker at work.
pub struct Running<'a> {
    pub control: &'a Control,
    pub upgrader: Upgrader,
    pub runner: &'a Runner,
    pub hosts: Option<&'a Hosts>,
}

/// Answers the question of the build that is running.
pub fn answer(version: u32) -> Result<&'static str, Failure> {
    let refusal = || {
        Failure::failed(format!(
            "this build reads version {VERSION} of a worker's state, and not {version}: restart the worker"
        ))
    };
    (version == VERSION).then_some(ABLE).ok_or_else(refusal)
}

/// Catches SIGHUP, from the start of the worker on.
pub struct Hangups {
    signal: Mutex<unix::Signal>,
    program: Program,
    had_terminal: bool,
}

impl Hangups {
    /// With the descriptor of a state, it also reads that.
    pub fn catch(state: Option<i32>) -> Result<(Self, Option<Takeover>), Failure> {
        let catch = || -> io::Result<_> {
            let (program, takeover) = match state.map(State::read).transpose()? {
                None => (Program::find()?, None),
                Some(State { program, home, ends_at, runner, worker }) => {
                    let takeover = Takeover {
                        folder: home.into_folder(),
                        inheritance: Inheritance { runner, worker },
                        ends_at,
                    };
                    (Program::at(program)?, Some(takeover))
                }
            };
            Ok((
                Self {
                    signal: signal(SignalKind::hangup())?.into(),
                    program,
                    had_terminal: io::stderr().is_terminal(),
                },
                takeover,
            ))
        };
        catch().map_err(|error| Failure::failed(format!("cannot begin as a worker: {error}")))
    }

    pub fn upgrade(self, folder: &Folder, ends_at: Option<Duration>) -> Result<Upgrades, Failure> {
        Ok(Upgrades { hangups: self, home: Home::of(folder).map_err(Failure::failed)?, ends_at })
    }
}

pub struct Upgrades {
    hangups: Hangups,
    home: Home,
    ends_at: Option<Duration>,
}

/// Why one try has not come to its end.
enum Setback {
    Hindered(Hindrance),
    Failed(String),
}

/// Between an `exec` and the moment that the new build catches them, these would kill it.
fn held_signals() -> SigSet {
    SigSet::from_iter([Signal::SIGHUP, Signal::SIGINT, Signal::SIGTERM])
}

impl Upgrades {
    pub async fn serve(mut self, running: Running<'_>) -> Infallible {
        loop {
            let _ = held_signals().thread_unblock();
            self.hangups.signal.get_mut().recv().await;
            if self.hangups.had_terminal && !io::stderr().is_terminal() {
                running.control.drain();
                continue;
            }
            let Err(cause) = self.upgrade(&running).await;
            running.upgrader.announce(false);
            tracing::error!("the worker is not upgraded, and goes on as it is: {cause}");
        }
    }

    async fn upgrade(&self, running: &Running<'_>) -> Result<Infallible, String> {
        let (program, leaving) = (&self.hangups.program, || "it is draining".to_owned());
        if running.control.is_draining() {
            return Err(leaving());
        }
        tracing::info!("upgrading to the build at {}", program.path.display());
        let ask =
            || async { program.ask().await.map_err(|cause| format!("{} {cause}", program.path.display())) };
        let mut edition = ask().await?;
        if let Some(hosts) = running.hosts {
            if let Err(cause) = hosts.renew().await {
                // They may need the new build.
                tracing::error!("the old hosts go on, since the new ones do not start: {cause}");
            }
            // Whatever has taken long may have outdated the answer.
            edition = ask().await?;
        }
        loop {
            running.upgrader.announce(true);
            let give_up_at = Instant::now() + SPELL;
            let cause = loop {
                let Err(setback) = self.try_once(running, &edition).await;
                match setback {
                    Setback::Failed(cause) => return Err(cause),
                    Setback::Hindered(Hindrance::Leaving) => return Err(leaving()),
                    Setback::Hindered(Hindrance::Lasting(cause) | Hindrance::Brief(cause))
                        if Instant::now() >= give_up_at =>
                    {
                        break cause;
                    }
                    Setback::Hindered(_) => sleep(TRY_PAUSE).await,
                }
            };
            tracing::warn!(
                "the upgrade waits, since {cause}; the worker takes tasks for {SPELL:?}, and then tries again"
            );
            running.upgrader.announce(false);
            sleep(SPELL).await;
            edition = ask().await?;
        }
    }

    async fn try_once(&self, running: &Running<'_>, edition: &Edition) -> Result<Infallible, Setback> {
        let give_up_at = Instant::now() + running.upgrader.survey().await.map_err(Setback::Hindered)?;
        let (standstill, unsettled) =
            (running.runner.stand_still(), Hindrance::Brief("an attempt is starting or ending"));
        let halted = loop {
            sleep(LOOK_PAUSE).await;
            let halted = match standstill.attempts() {
                Some(still) => running.upgrader.halt(still).await,
                None => Err(unsettled),
            };
            match halted {
                Err(Hindrance::Brief(_)) if Instant::now() < give_up_at => {}
                halted => break halted.map_err(Setback::Hindered)?,
            }
        };
        if running.control.is_draining() {
            return Err(Setback::Hindered(Hindrance::Leaving));
        }
        if self.hangups.program.edition().ok().as_ref() != Some(edition) {
            return Err(Setback::Failed(
                "its file has changed again since it was checked: send another SIGHUP".into(),
            ));
        }
        let heritage = standstill.heritage(running.hosts).ok_or(Setback::Hindered(unsettled))?;
        self.execute(heritage, &halted)
            .map_err(|error| Setback::Failed(format!("cannot execute the new build: {error}")))
    }

    /// Nothing is awaited here, so on the runtime's one thread nothing else happens meanwhile.
    fn execute(&self, runner: Heritage, halted: &Halted) -> io::Result<Infallible> {
        let program = &self.hangups.program;
        let state = State {
            program: program.path.clone(),
            home: self.home.copy()?,
            ends_at: self.ends_at,
            runner,
            worker: &halted.handover,
        };
        let file = state.write()?;
        let number = file.leave_open()?;
        held_signals().thread_block()?;
        // A SIGHUP that has come meanwhile may be for later handlers. It stays pending for the next build.
        if self.hangups.signal.try_lock().is_ok_and(|mut signal| signal.recv().now_or_never().is_some()) {
            nix::sys::signal::raise(Signal::SIGHUP)?;
        }
        state.runner.dismiss_keeper();
        program.execute(number)
    }
}
