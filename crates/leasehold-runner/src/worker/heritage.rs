//! What a runner passes to the worker's next build: its sockets and pipes, with all that it knows of what is behind them.
//!
//! Later releases read all this, so a field that is added needs a default.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, PoisonError};

use futures_util::future::BoxFuture;
use leasehold_client::internal::{Ending, Execution, Executor};
use leasehold_client::{Failure, code};
use leasehold_model::Token;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use serde::{Deserialize, Serialize};

use super::attempt::{self, CarriedCommand, Commands};
use super::hosts::{self, CarriedBerth, CarriedHost, Host, Offer};
use super::reapers::CarriedReapers;
use super::session::CarriedSession;
use super::socket::CarriedListener;
use super::{Hosts, Runner};
use crate::own_program::OwnProgram;

/// What one member of a pause lays down.
pub enum Part {
    /// Its pid.
    Keeper(u32),
    Listener(CarriedListener),
    Session(CarriedSession),
    Command(Box<CarriedCommand>),
    Berth(Box<CarriedBerth>),
    /// What is unsent to it is added last, since its attempts may yet reply.
    Host(Box<CarriedHost>, Arc<Host>),
}

/// All that a runner passes on.
#[derive(Serialize, Deserialize)]
pub struct Heritage {
    pub(super) keeper: u32,
    pub(super) own_program: Option<OwnProgram>,
    pub(super) reapers: CarriedReapers,
    pub(super) listener: CarriedListener,
    pub(super) sessions: Vec<CarriedSession>,
    pub(super) commands: Vec<CarriedCommand>,
    pub(super) berths: Vec<CarriedBerth>,
    pub(super) hosts: Vec<CarriedHost>,
    pub(super) hosts_offer: Option<Offer>,
}

impl Heritage {
    /// Kills the keeper, which would take the closing of its socket for the worker's death. Whichever build goes on
    /// starts another.
    pub fn dismiss_keeper(&self) {
        if let Some(pid) = Pid::from_raw(self.keeper as i32) {
            let _ = kill_process(pid, Signal::KILL);
            let wait = || waitid(WaitId::Pid(pid), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT);
            let _ = rustix::io::retry_on_intr(wait);
        }
    }

    pub(super) fn bury_keeper(&self) {
        if let Some(pid) = Pid::from_raw(self.keeper as i32) {
            let _ = waitid(WaitId::Pid(pid), WaitIdOptions::EXITED | WaitIdOptions::NOHANG);
        }
    }
}

/// While this lives, the runner comes to rest and stays so. Its commands run on, until their pipes are full.
///
/// It is for a runtime with one thread, where nothing can happen between [`Self::heritage`] and the `exec`.
pub struct Standstill<'a>(&'a Runner);

impl<'a> Standstill<'a> {
    pub(super) fn begin(runner: &'a Runner) -> Self {
        runner.commands.pause.begin();
        Self(runner)
    }

    /// The attempts that stand still, once all do.
    pub fn attempts(&self) -> Option<BTreeSet<Token>> {
        let token = |part: &Part| match part {
            Part::Command(command) => Some(command.token),
            Part::Berth(berth) => Some(berth.token),
            _ => None,
        };
        self.0.commands.pause.with_parts(|parts| Some(parts.values().filter_map(token).collect()))
    }

    /// What the next build needs, if all still stands still. It can be had only once.
    pub fn heritage(&self, running_hosts: Option<&Hosts>) -> Option<Heritage> {
        let Commands { pause, reapers, own_program, .. } = &self.0.commands;
        let (mut keeper, mut listener) = (None, None);
        let (mut sessions, mut commands, mut berths, mut hosts) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for part in pause.with_parts(|parts| Some(std::mem::take(parts)))?.into_values() {
            match part {
                Part::Keeper(pid) => keeper = Some(pid),
                Part::Listener(carried) => listener = Some(carried),
                Part::Session(session) => sessions.push(session),
                Part::Command(command) => commands.push(*command),
                Part::Berth(berth) => berths.push(*berth),
                Part::Host(carried, host) => hosts.push(carried.completed(&host)?),
            }
        }
        let has_host = |berth: &CarriedBerth| hosts.iter().any(|host: &CarriedHost| host.id == berth.host);
        berths.iter().all(has_host).then_some(())?;
        Some(Heritage {
            keeper: keeper?,
            own_program: own_program.clone(),
            reapers: reapers.carry(),
            listener: listener?,
            sessions,
            commands,
            berths,
            hosts,
            hosts_offer: running_hosts.map(Hosts::offer),
        })
    }
}

impl Drop for Standstill<'_> {
    fn drop(&mut self) {
        self.0.commands.pause.end();
    }
}

pub enum Heir {
    Command(Box<CarriedCommand>),
    Berth(Box<CarriedBerth>, Arc<Host>),
}

/// Goes on with the attempts of the last build.
pub struct Heirs {
    pub commands: Commands,
    pub unclaimed: Arc<Mutex<HashMap<Token, Heir>>>,
}

impl Executor for Heirs {
    fn execute(&self, execution: Execution) -> BoxFuture<'static, Ending> {
        let mut unclaimed = self.unclaimed.lock().unwrap_or_else(PoisonError::into_inner);
        let going_on = match unclaimed.remove(&execution.assignment.terms.token) {
            Some(Heir::Command(carried)) => attempt::take_over(self.commands.clone(), *carried, execution),
            Some(Heir::Berth(carried, host)) => hosts::take_over_attempt(host, *carried, execution),
            None => {
                let error =
                    Failure::new(code::WORKER_FAULT, "its process was not passed on in the worker's upgrade");
                Box::pin(std::future::ready(Ending::Lost { error }))
            }
        };
        self.commands.pause.set_unclaimed(unclaimed.len());
        going_on
    }
}
