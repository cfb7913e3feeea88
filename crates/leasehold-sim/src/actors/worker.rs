//! A worker's machine: the real lease logic, with a folder, a keeper and a connection.

use std::collections::BTreeMap;
use std::time::Duration;

use leasehold_client::internal::{Action, ContextAction, Holder, HolderConfig};
use leasehold_engine::{Grant, Request};
use leasehold_model::{Token, WorkerId};
use leasehold_wire::{Ending, Report, Terms, ToWorker};

use super::errands::Errands;
use super::keeper::{Folder, Keeper};
use crate::clock::Clock;
use crate::env::{Alarm, Cue, Env, Party, trace};
use crate::facts::Fact;
use crate::marks::Mark;
use crate::network::{End, Packet};
use crate::programs::Act;

/// How a worker's process ends unasked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Death {
    Killed,
    /// Its commands run on until its next incarnation starts.
    KilledWithKeeper,
    /// Everything stops, and nobody is told.
    PowerLost,
}

struct Leased(Grant);

impl leasehold_client::internal::Grant for Leased {
    fn terms(&self) -> Terms {
        self.0.terms
    }
}

pub struct Worker {
    number: usize,
    clock: Clock,
    pub id: WorkerId,
    incarnation: u64,
    pub folder: Folder,
    pub disk_full_until: Duration,
    /// Until when it cannot start commands.
    pub broken_until: Duration,
    /// The next grant never reaches the lease logic.
    pub mislays_grant: bool,
    process: Option<Process>,
    keeper: Option<Keeper>,
}

struct Process {
    life: u64,
    holder: Holder<Leased>,
    alarm: Alarm,
    /// Its end of the connection, and the number of the dial.
    connection: Option<(End, u64)>,
    dialled_at: Duration,
    /// Where its list of servers begins.
    first_server: usize,
    /// Asks for leave to write each unsent log, as a server does before it takes one, and offers kept files.
    logs: Errands,
    /// The results that it has asked to have saved, and has not since forgotten.
    saving: Vec<Token>,
    /// How far each attempt's notes have been trimmed. A trim that overtakes an append applies to it too.
    trimmed: BTreeMap<Token, u64>,
    signalled: bool,
    /// When its drain is cut short, on its own clock.
    hands_back_at: Option<Duration>,
    /// When it last had a session or no result, in true time.
    unhindered_at: Duration,
    is_unfit: bool,
}

impl Worker {
    pub fn new(env: &mut Env, number: usize) -> Self {
        Self {
            number,
            clock: Clock::draw(&mut env.dice, env.scene.drift),
            id: WorkerId::from_bytes(env.dice.bytes()),
            incarnation: 0,
            folder: Folder::default(),
            disk_full_until: Duration::ZERO,
            broken_until: Duration::ZERO,
            mislays_grant: false,
            process: None,
            keeper: None,
        }
    }

    fn party(&self) -> Party {
        Party::Worker(self.number)
    }

    /// Whether it has a session and takes work.
    pub fn is_working(&self) -> bool {
        self.process.as_ref().is_some_and(|process| {
            !process.signalled
                && !process.is_unfit
                && !process.holder.is_upgrading()
                && process.holder.session().is_some()
        })
    }

    /// When its present session began.
    pub fn session_since(&self) -> Option<Duration> {
        self.process
            .as_ref()
            .filter(|process| process.holder.session().is_some())
            .map(|process| process.dialled_at)
    }

    pub fn holds_results(&self) -> bool {
        !self.folder.is_empty() || self.process.as_ref().is_some_and(|it| it.holder.results_at_risk() > 0)
    }

    pub fn die(&mut self, env: &mut Env, death: Death, downtime: Duration) {
        if self.process.take().is_none() {
            return;
        }
        let has_keeper = env.scene.workers[self.number].has_keeper;
        env.close_all(self.party());
        env.orphan_runs(self.party(), !has_keeper || death != Death::KilledWithKeeper);
        env.close_all(Party::Keeper(self.number));
        self.keeper = (has_keeper && death == Death::Killed)
            .then(|| Keeper::new(env, self.number, (self.id, self.incarnation), &self.folder));
        env.cue(self.party(), downtime, Cue::Start);
    }

    /// A machine that is down comes back as another, with an empty folder.
    pub fn replace(&mut self, env: &mut Env) {
        if self.process.is_none() {
            (self.id, self.incarnation) = (WorkerId::from_bytes(env.dice.bytes()), 0);
            self.folder = Folder::default();
        }
    }

    pub fn handle_for_keeper(&mut self, env: &mut Env, cue: Cue) {
        let is_needed = self.process.is_none() && !self.folder.is_empty();
        if let Some(keeper) = &mut self.keeper {
            keeper.handle(env, cue, &mut self.folder, is_needed);
        }
    }

    pub fn handle(&mut self, env: &mut Env, cue: Cue) {
        if self.process.is_none() && matches!(cue, Cue::Start) {
            self.start(env);
        }
        let (party, now) = (self.party(), self.clock.read(env.now));
        let Some(process) = &mut self.process else { return };
        let holder = &mut process.holder;
        if process.is_unfit && env.now >= self.broken_until {
            process.is_unfit = false;
            holder.set_problem(now, None);
        }
        match (cue, process.connection) {
            (Cue::Packet(end, packet), Some((open, dial))) if end == open => match packet {
                Packet::Accepted => holder.handle_connected(now, dial),
                Packet::Taken | Packet::Piece(_) | Packet::Receipt => holder.handle_traffic(now, dial),
                Packet::Down(ToWorker::Grant(grant)) if std::mem::take(&mut self.mislays_grant) => {
                    trace!(env, party, "mislays {:?}", grant.terms.token);
                    env.facts.push(Fact::Mislaid(grant.terms.token, party));
                }
                Packet::Down(message) => holder.handle_message(now, dial, message.map_grant(Leased)),
                Packet::Closed(refusal) => holder.handle_closed(now, dial, refusal),
                _ => unreachable!("a server sends nothing else on a session"),
            },
            (Cue::Ended(run), _) if !env.runs[run].orphaned => {
                let (token, ending) = (env.runs[run].token(), env.runs[run].ending.clone());
                let report = Report { token, ending: ending.expect("it has ended"), usage: None };
                let log = env.dice.percent(25).then_some(Request::CheckLease(token));
                let unsent = env.keep_before(&report).or(log);
                holder.handle_ended(now, token, report.ending, unsent.is_some());
                unsent.into_iter().for_each(|request| process.logs.start(env, request));
            }
            (Cue::Saved { life, report }, _) if life == process.life => {
                let (token, succeeded) = (report.token, env.now >= self.disk_full_until);
                if succeeded && process.saving.contains(&token) {
                    trace!(env, party, "has saved {token:?}");
                    self.folder.results.insert(token, report);
                }
                holder.handle_saved(now, token, succeeded);
            }
            (Cue::Proceed(run), _) => match (env.runs[run].token(), env.proceed(run)) {
                (token, Some(Act::Note(_, note))) => holder.handle_note(now, token, note),
                (token, Some(Act::Call(call, verb))) => holder.handle_call(token, call, verb),
                (_, None) => {}
            },
            (Cue::Journaled { life, token, first, notes }, _) if life == process.life => {
                let succeeded = env.now >= self.disk_full_until;
                if succeeded {
                    trace!(env, party, "has {} notes of {token:?} from {first} in its journal", notes.len());
                    self.folder.journal.append(token, first, notes);
                    self.folder.journal.trim(token, process.trimmed.get(&token).copied().unwrap_or(0));
                }
                holder.handle_journaled(now, token, succeeded);
            }
            (Cue::FilesSent { life, call }, _) if life == process.life => {
                holder.handle_files_sent(now, call, Ok(()))
            }
            (Cue::Upgrade, _) => holder.set_upgrading(now, true),
            (Cue::Terminate, _) if process.signalled => {
                process.hands_back_at = Some(now);
                holder.hand_back(now);
            }
            (Cue::Terminate, _) => {
                process.signalled = true;
                process.hands_back_at =
                    env.scene.workers[self.number].drain_timeout.map(|timeout| now + timeout);
                holder.drain(now);
            }
            (cue, _) => {
                if let Some((Request::CheckLease(token) | Request::Keep(token, _), _)) =
                    process.logs.handle(env, cue)
                {
                    holder.handle_log_sent(token);
                }
            }
        }
        holder.handle_time(now);
        if holder.session().is_some() || holder.results_saved() == 0 {
            let waited = env.now - std::mem::replace(&mut process.unhindered_at, env.now);
            let has_outlasted =
                process.signalled && holder.results_saved() > 0 && waited > Duration::from_secs(5);
            env.marks.hit_if(has_outlasted, Mark::DrainOutlastedOutage);
        }
        self.perform(env);
        self.upgrade_if_ready(env);
    }

    /// The next build takes the leases over. Its runs go on, and for a moment nothing hears of them.
    fn upgrade_if_ready(&mut self, env: &mut Env) {
        let (party, now) = (self.party(), self.clock.read(env.now));
        // A real worker begins the calls of its attempts again, and finds its journal. Here it waits until it has neither.
        let is_ready = |it: &Process| {
            it.holder.is_upgrading() && it.holder.hindrance(now).is_none() && !it.holder.has_open_calls()
        };
        if !self.process.as_ref().is_some_and(is_ready) || !self.folder.is_empty() {
            return;
        }
        let config = self.config(env);
        let process = self.process.as_mut().expect("it is ready");
        trace!(env, party, "becomes its next build");
        let is_exclusive = process.holder.shortest_exclusive_ttl().is_some();
        process.holder = Holder::take_over(config, now, process.holder.carry());
        (process.connection, process.is_unfit) = (None, false);
        process.logs = Errands::new(env, party);
        env.close_all(party);
        // That is longer than any disconnect grace, unless a fence would come first.
        let start_up = env.dice.span(1..=if is_exclusive { 500 } else { 6000 });
        let frozen_until = env.frozen_until.entry(party).or_default();
        *frozen_until = (*frozen_until).max(env.now + start_up);
        env.cue(party, start_up, Cue::Alarm);
        env.facts.push(Fact::Upgraded(party));
    }

    fn config(&self, env: &mut Env) -> HolderConfig {
        let scene = &env.scene.workers[self.number];
        HolderConfig {
            worker: self.id,
            incarnation: self.incarnation,
            offer: scene.offer.clone(),
            servers: env.scene.servers,
            drain_timeout: scene.drain_timeout,
            saves: scene.has_folder,
            seed: u64::from_le_bytes(env.dice.bytes()),
        }
    }

    fn start(&mut self, env: &mut Env) {
        if !env.scene.workers[self.number].has_folder {
            self.replace(env);
        }
        self.incarnation += 1;
        trace!(env, self.party(), "starts incarnation {} of {}", self.incarnation, self.id);
        env.orphan_runs(self.party(), true);
        let config = self.config(env);
        let mut holder = Holder::new(config, self.clock.read(env.now));
        let keeps = Vec::from_iter(self.folder.results.values().filter_map(|report| {
            let keep = env.keep_before(report);
            holder.restore(report.clone(), keep.is_some());
            keep
        }));
        self.folder
            .journal
            .entries()
            .for_each(|(token, first, notes)| holder.restore_notes(token, first, notes));
        env.marks.hit_if(!self.folder.results.is_empty(), Mark::ResultInherited);
        env.marks.hit_if(!self.folder.journal.is_empty(), Mark::NotesInherited);
        let process = self.process.insert(Process {
            life: env.fresh_id(),
            holder,
            alarm: Alarm::default(),
            connection: None,
            dialled_at: env.now,
            first_server: env.dice.index(env.scene.servers),
            logs: Errands::new(env, self.party()),
            saving: Vec::new(),
            trimmed: BTreeMap::new(),
            signalled: false,
            hands_back_at: None,
            unhindered_at: env.now,
            is_unfit: false,
        });
        keeps.into_iter().for_each(|keep| process.logs.start(env, keep));
    }

    fn perform(&mut self, env: &mut Env) {
        let (party, now) = (self.party(), self.clock.read(env.now));
        let Some(process) = &mut self.process else { return };
        while let Some(action) = process.holder.poll_action() {
            match action {
                Action::Dial { dial, server } => {
                    let server = (process.first_server + server) % env.scene.servers;
                    trace!(env, party, "dials server{server}");
                    process.connection = Some((env.connect(party, server), dial));
                    process.dialled_at = env.now;
                }
                Action::HangUp => {
                    process.connection.take().into_iter().for_each(|(end, _)| env.close(end, None))
                }
                Action::Send(message) => {
                    let (end, _) = process.connection.expect("it sends only when it has a connection");
                    env.send(end, Packet::Up(message));
                }
                Action::Start { grant, .. } if env.now < self.broken_until => {
                    let token = grant.0.terms.token;
                    trace!(env, party, "cannot start {token:?}");
                    process.is_unfit = true;
                    process.holder.set_problem(now, Some("it is broken".into()));
                    process.holder.handle_ended(now, token, Ending::Released { started: false }, false);
                }
                Action::Start { grant, fence } => env.start_run(party, grant.0, self.clock, fence),
                Action::Stop(token) => env.stop_run(token),
                Action::MoveFence(token, fence) => env.move_fence(token, self.clock, fence),
                Action::Save(report) => {
                    process.saving.push(report.token);
                    let latency = env.dice.span(1..=50);
                    env.cue(party, latency, Cue::Saved { life: process.life, report });
                }
                Action::Forget { token, saved } => {
                    process.saving.retain(|&saving| saving != token);
                    if saved {
                        self.folder.results.remove(&token);
                    }
                }
                Action::Context(token, action) => match action {
                    ContextAction::Journal { first, notes } => {
                        let latency = env.dice.span(1..=50);
                        env.cue(party, latency, Cue::Journaled { life: process.life, token, first, notes });
                    }
                    ContextAction::Trim(last) => {
                        process.trimmed.insert(token, last);
                        self.folder.journal.trim(token, last);
                    }
                    ContextAction::Confirm { confirmed, stored } => {
                        env.marks.hit_if(confirmed > stored, Mark::StepWentOnWithoutServer);
                        env.confirm_notes(token, confirmed);
                    }
                    ContextAction::SendFiles(call, trees) => {
                        env.marks.hit(Mark::CheckpointSent);
                        env.blobs.upload(trees);
                        let latency = env.dice.span(1..=500);
                        env.cue(party, latency, Cue::FilesSent { life: process.life, call });
                    }
                    ContextAction::Refuse(refusal) => env.refuse_notes(token, refusal),
                    ContextAction::Answer(call, answer) => env.answer_call(token, call, answer.map(|it| *it)),
                },
                Action::Exit(ended) => {
                    assert_eq!(ended, Ok(()), "{party} has no reason to give up");
                    trace!(env, party, "exits");
                    let left = process.holder.results_saved() + process.holder.results_at_risk();
                    if left > 0 && process.hands_back_at.is_none_or(|at| now < at) {
                        env.facts.push(Fact::LeftEarly(party, left));
                    }
                    self.process = None;
                    env.close_all(party);
                    env.orphan_runs(party, false);
                    let downtime = env.dice.span(1..=20_000);
                    return env.cue(party, downtime, Cue::Start);
                }
            }
        }
        if let Some(deadline) = process.holder.next_deadline() {
            process.alarm.set(env, party, self.clock.when(deadline));
        }
    }
}
