//! Whether the worker can start commands: noticing that it cannot, and finding out when it can again.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::reapers::Reapers;
use super::starting::{NotBegun, begin, new_reaper, unstartable};
use crate::protocol::{FromReaper, Input, Invocation};

/// The pause before a trial doubles from the first of these to the second while problems keep coming back.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// Why the worker cannot start commands, while it cannot.
#[derive(Clone, Default)]
pub struct Fitness(watch::Sender<Option<String>>);

impl Fitness {
    pub fn problem(&self) -> watch::Receiver<Option<String>> {
        self.0.subscribe()
    }

    /// The first account of a problem stands until it is over.
    pub fn fail(&self, problem: String) {
        self.0.send_if_modified(|known| {
            let is_new = known.is_none();
            if is_new {
                tracing::error!("taking no tasks until commands can start again: {problem}");
                *known = Some(problem);
            }
            is_new
        });
    }

    /// Whenever there is a problem, tries a command of its own until that starts. It never ends.
    pub async fn restore(self, reapers: Arc<Reapers>) {
        let (mut problem, mut pause) = (self.problem(), SHORTEST_PAUSE);
        loop {
            let fit_since = Instant::now();
            let _ = problem.wait_for(Option::is_some).await;
            if fit_since.elapsed() > LONGEST_PAUSE {
                pause = SHORTEST_PAUSE;
            }
            sleep(pause).await;
            while trial(&reapers).await.is_err() {
                sleep(SHORTEST_PAUSE).await;
            }
            pause = (pause * 2).min(LONGEST_PAUSE);
            tracing::info!("commands can start again");
            self.0.send_replace(None);
        }
    }
}

/// Takes every step that a task's command takes. How it ends does not matter: a machine may have no shell.
async fn trial(reapers: &Reapers) -> Result<(), String> {
    // An idle reaper would hide a frozen keeper. One makes way, in case processes are what is short.
    if let Some(idle) = reapers.take_idle() {
        idle.bury().await;
    }
    reapers.put_back(new_reaper(reapers, std::future::pending()).await?);
    let invocation = Invocation {
        name: "trial".into(),
        program: "/bin/sh".into(),
        args: vec!["-c".into(), ":".into()],
        script: None,
        env: BTreeMap::new(),
        own_program: None,
        workdir: None,
        input: Input::of_trial(),
        fence: None,
        stop_grace: Duration::ZERO,
        memory_limit: None,
    };
    let pipe = || std::io::pipe().map_err(unstartable);
    let ((_stdout, stdout), (_stderr, stderr)) = (pipe()?, pipe()?);
    let mut reaper =
        match begin(reapers, invocation, [stdout.into(), stderr.into()], std::future::pending()).await {
            Ok(reaper) => reaper,
            Err(NotBegun::Unfit(problem)) => return Err(problem),
            Err(NotBegun::Refused(verdict)) => return verdict.unfitness().map_or(Ok(()), Err),
        };
    let word = tokio::time::timeout(LONGEST_PAUSE, reaper.link.receive()).await;
    let Ok(Ok(FromReaper::Finished(finished))) = word else {
        reaper.bury().await;
        return Err("the trial did not end".into());
    };
    reapers.put_back(reaper);
    finished.verdict.unfitness().map_or(Ok(()), Err)
}
