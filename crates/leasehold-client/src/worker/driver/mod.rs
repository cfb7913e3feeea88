//! Carries out the holder's actions, and tells it what comes of them.
//!
//! The driver has a thread and a runtime to itself, on which no handler runs and no file is written. So
//! heartbeats flow, and attempts are asked to stop in time, whatever the program's own threads are doing.

mod idleness;
mod upgrading;

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use leasehold_model::wording::plural;
use leasehold_model::{Failure, SeqMap, TaskProgress, Token};
use leasehold_wire::{Assignment, Ending, StopReason, ToWorker};
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use self::idleness::Idleness;
pub(super) use self::idleness::Quiet;
use super::clock::boot_time;
use super::connection::Connection;
use super::depot::Depot;
use super::depot::deliveries::Deliveries;
use super::error::WorkerError;
use super::event::{Event, Events};
use super::executor::{Execution, Fence};
use super::handover::{Handover, UpgradeRequest};
use super::holder::{Action, ContextAction, Fatal, Holder};
use super::journal::{Journal, Run};
use super::launch::Launcher;
use super::log::{LogWriter, Logs};
use super::results::Saved;
use super::saver::Saver;
use super::shipping::Shipping;
use super::verbs::{Surroundings, Verbs};
use super::{Control, Worker};
use crate::Client;

/// Events taken at once, before the connection has its turn.
const EVENTS_AT_ONCE: usize = 1024;
/// Timers stand still while the machine is suspended, so the lease clock is read at least this often.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);
/// How often a worker that cannot reach a server says so.
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(30);

/// Runs a worker to its end on this thread. Its attempts run on `program`.
pub(super) fn run(worker: Worker, program: Handle) -> Result<(), WorkerError> {
    let Worker {
        client,
        config,
        executors,
        folder,
        files,
        control,
        hands_back_at_save,
        problem,
        events,
        exit_when_idle,
        inherited,
    } = worker;
    let (handover, heirs_executor) = inherited.unzip();
    let (leases, carried) = handover.map(|Handover { leases, attempts }| (leases, attempts)).unzip();
    let carried = carried.unwrap_or_default();
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(WorkerError::System)?;
    let depot = Depot::new(&client, config.worker, folder.as_ref().map(|folder| folder.path()), files);
    let surroundings = Arc::new(Surroundings {
        events: events.clone(),
        depot: depot.clone(),
        spill_in: folder.as_ref().map_or_else(std::env::temp_dir, |folder| folder.path().into()),
        has_session: false.into(),
        hands_back_at_save,
        backlog: 0.into(),
    });
    let journal = folder.as_ref().map(|folder| Journal::start(folder, events.clone()));
    let (journal, inherited_notes) = journal.transpose().map_err(WorkerError::System)?.unzip();
    let saver = folder.map(|folder| Saver::start(folder, events.clone()));
    let (saver, inherited) = saver.transpose().map_err(WorkerError::System)?.unzip();
    let (inherited, inherited_notes) = (inherited.unwrap_or_default(), inherited_notes.unwrap_or_default());
    let heirs =
        inherited.iter().map(|saved| saved.report.token).chain(inherited_notes.iter().map(|run| run.token));
    let within_runtime = runtime.enter();
    let in_use = Vec::from_iter(carried.iter().filter_map(|attempt| attempt.verbs.folder()));
    let deliveries = Deliveries::new(depot.clone(), events.clone(), &Vec::from_iter(heirs), &in_use);
    runtime.spawn(forward(control, events.clone()));
    if let Some(problem) = &problem {
        runtime.spawn(ring_at_changes(problem.clone(), events.clone()));
    }
    let mut driver = Driver {
        problem,
        surroundings,
        is_leaving_at_save: false,
        idleness: Idleness { exit_after: exit_when_idle, began: boot_time(), ..Idleness::default() },
        upgrade_requests: Vec::new(),
        name: config.offer.name.as_str().into(),
        holder: match leases.clone() {
            Some(leases) => Holder::take_over(config, boot_time(), leases),
            None => Holder::new(config, boot_time()),
        },
        logs: Logs::new(events.clone()),
        shipping: Shipping::new(client.clone(), events.clone()),
        attempts: SeqMap::default(),
        deliveries,
        connection: None,
        session: None,
        complained_at: None,
        client,
        launcher: Launcher::new(executors, program, events.clone()),
        saver,
        journal,
        events,
    };
    if let Some((leases, executor)) = leases.zip(heirs_executor) {
        carried.into_iter().for_each(|attempt| driver.take_over(attempt, &leases, executor.clone()));
    }
    inherited.into_iter().for_each(|saved| driver.inherit(saved));
    for Run { token, first, notes } in inherited_notes {
        driver.holder.restore_notes(token, first, notes);
    }
    drop(within_runtime);
    let ended = runtime.block_on(driver.drive());
    depot.leave();
    if let lost @ 1.. = driver.holder.results_at_risk() {
        tracing::warn!("leaving with {lost} results that are neither delivered nor saved");
    }
    if let saved @ 1.. = driver.holder.results_saved() {
        tracing::warn!(
            "leaving {} that no server has taken in this worker's folder: start it again there soon, or their \
             tasks will be run again",
            plural(saved as u64, "result")
        );
    }
    // The saver unlocks the folder.
    driver.journal.take().into_iter().for_each(Journal::finish);
    driver.saver.take().into_iter().for_each(Saver::finish);
    // A name lookup may be stuck on one of its threads.
    runtime.shutdown_background();
    ended.map_err(|fatal| match fatal {
        Fatal::Refused(refusal) => WorkerError::Refused(refusal),
        Fatal::Duplicate => WorkerError::Duplicate,
    })
}

async fn forward(control: Control, events: Events) {
    control.draining.cancelled().await;
    events.send(Event::Drain);
    control.stopping.cancelled().await;
    events.send(Event::HandBack);
}

async fn ring_at_changes(mut problem: watch::Receiver<Option<String>>, events: Events) {
    while problem.changed().await.is_ok() {
        events.ring();
    }
}

struct Driver {
    problem: Option<watch::Receiver<Option<String>>>,
    surroundings: Arc<Surroundings>,
    /// Whether a drain has begun that hands attempts back at their next save.
    is_leaving_at_save: bool,
    idleness: Idleness,
    /// Those that have come in this turn.
    upgrade_requests: Vec<UpgradeRequest>,
    name: Arc<str>,
    holder: Holder<Box<Assignment>>,
    client: Client,
    launcher: Launcher,
    events: Events,
    attempts: SeqMap<Token, Attempt>,
    connection: Option<Connection>,
    /// The session that `shipping` was last told of.
    session: Option<(u64, usize)>,
    logs: Arc<Logs>,
    shipping: Shipping,
    deliveries: Deliveries,
    saver: Option<Saver>,
    journal: Option<Journal>,
    complained_at: Option<Duration>,
}

/// What is kept for an attempt until its report is acknowledged.
struct Attempt {
    log: LogWriter,
    /// Absent for an attempt of an earlier incarnation.
    verbs: Option<Verbs>,
    fence: Option<watch::Sender<Fence>>,
    has_files: bool,
}

impl Driver {
    fn inherit(&mut self, Saved { report, log, kept }: Saved) {
        let token = report.token;
        let log = self.logs.restore(token, log);
        kept.into_iter().for_each(|tree| self.deliveries.keep(token, tree, None));
        self.holder.restore(report, log.is_sending() || kept.is_some());
        self.attempts.insert(token, Attempt { log, verbs: None, fence: None, has_files: false });
    }

    async fn drive(&mut self) -> Result<(), Fatal> {
        let mut events = Vec::with_capacity(EVENTS_AT_ONCE);
        let mut timer = pin!(sleep(Duration::ZERO));
        let mut timer_at = Duration::ZERO;
        loop {
            tokio::select! {
                biased;
                () = self.events.rung() => {}
                () = &mut timer => {}
            }
            self.events.take(EVENTS_AT_ONCE, &mut events);
            let (taken, now) = (events.len(), boot_time());
            // The server must hear of a problem before it hears of the slot that this has freed.
            if let Some(problem) =
                self.problem.as_mut().filter(|problem| problem.has_changed().unwrap_or(false))
            {
                self.holder.set_problem(now, problem.borrow_and_update().clone());
            }
            events.drain(..).for_each(|event| self.handle(now, event));
            if let Some(connection) = self.connection.as_ref().filter(|connection| connection.take_heard()) {
                self.holder.handle_traffic(now, connection.dial);
            }
            self.holder.handle_time(now);
            while let Some(action) = self.holder.poll_action() {
                if let Some(ended) = self.perform(now, action) {
                    return ended;
                }
            }
            self.launcher.launch();
            self.follow_session();
            self.watch_idleness(now);
            for request in std::mem::take(&mut self.upgrade_requests) {
                self.answer_upgrader(now, request);
            }
            if self.holder.is_handing_back() {
                self.deliveries.hurry();
            }
            // The deadline moves later with every task. A timer that is left alone merely fires early.
            let deadlines = self.holder.next_deadline().into_iter().chain(self.idleness.deadline());
            let deadline = deadlines.fold(now + LONGEST_SLEEP, Duration::min);
            if timer.is_elapsed() || deadline < timer_at {
                timer.as_mut().reset(Instant::now() + deadline.saturating_sub(boot_time()));
                timer_at = deadline;
            }
            if taken == EVENTS_AT_ONCE {
                tokio::task::yield_now().await;
            }
        }
    }

    fn handle(&mut self, now: Duration, event: Event) {
        match event {
            Event::Connected { dial } => self.holder.handle_connected(now, dial),
            Event::Received { dial, messages } => {
                for message in messages {
                    // The report of an attempt that is taken for lost may yet count.
                    if let ToWorker::Stop(
                        token,
                        StopReason::Cancelled | StopReason::TimedOut | StopReason::Superseded,
                    ) = message
                    {
                        self.deliveries.stop(token);
                    }
                    self.holder.handle_message(now, dial, message);
                }
            }
            Event::Closed { dial, refusal, cause } => {
                if let Some(connection) = self.connection.as_mut().filter(|open| open.dial == dial) {
                    connection.broke = Some(cause);
                }
                self.holder.handle_closed(now, dial, refusal);
            }
            Event::Ended(token, ending) => {
                let ending = self.conclude(token, ending);
                if matches!(ending, Ending::Failed { .. }) {
                    self.deliveries.handle_failed(token);
                }
                self.holder.handle_ended(now, token, ending, self.has_unsent(token));
            }
            Event::LogWritten(token) => {
                if let Some(attempt) = self.attempts.get(&token) {
                    tokio::spawn(self.shipping.clone().ship(token, attempt.log.clone()));
                }
            }
            Event::LogSent(token) => self.report_if_sent(token),
            Event::Packed(token, packed) => self.deliveries.keep(token, packed.0, Some(packed.1)),
            Event::KeptSent(token) => {
                self.deliveries.handle_kept_sent(token);
                self.report_if_sent(token);
            }
            Event::SavedSent(call, sent) => self.holder.handle_files_sent(now, call, sent.map_err(|it| *it)),
            Event::Saved { tokens, succeeded } => {
                tokens.into_iter().for_each(|token| self.holder.handle_saved(now, token, succeeded));
            }
            Event::Journaled { tokens, succeeded } => {
                tokens.into_iter().for_each(|token| self.holder.handle_journaled(now, token, succeeded));
            }
            Event::Note(token, note) => self.holder.handle_note(now, token, *note),
            Event::Call(token, call, verb) => self.holder.handle_call(token, call, *verb),
            Event::Withdrawn(token, call) => self.holder.withdraw_call(token, call),
            Event::Progress(token) => {
                if let Some(progress) = self.verbs(token).and_then(Verbs::take_progress) {
                    let hidden = self.attempts[&token].log.hide_in(&progress.text);
                    let hidden = hidden.map(|text| {
                        TaskProgress::new(progress.fraction, &text)
                            .or_else(|_| TaskProgress::new(progress.fraction, ""))
                    });
                    if let Ok(progress) = hidden.unwrap_or(Ok(progress)) {
                        self.holder.handle_progress(now, token, progress);
                    }
                }
            }
            Event::Usage(token) => {
                if let Some(usage) = self.verbs(token).and_then(Verbs::usage) {
                    self.holder.handle_usage(token, usage, true);
                }
            }
            Event::Upgrade(request) => self.upgrade_requests.push(*request),
            Event::Drain => {
                self.holder.drain(now);
                self.is_leaving_at_save = self.surroundings.hands_back_at_save;
                if self.is_leaving_at_save {
                    self.attempts.values().flat_map(|attempt| &attempt.verbs).for_each(Verbs::leave_at_save);
                }
            }
            Event::HandBack => self.holder.hand_back(now),
        }
    }

    /// Closes an attempt whose executor has ended, and gives what to report.
    fn conclude(&mut self, token: Token, ending: Ending) -> Ending {
        let Some(Attempt { log, verbs: Some(verbs), .. }) = self.attempts.get(&token) else { return ending };
        log.close();
        verbs.usage().into_iter().for_each(|usage| self.holder.handle_usage(token, usage, false));
        let mut ending = verbs.conclude(ending);
        if let Ending::Failed { error: Failure { message, .. }, .. }
        | Ending::Lost { error: Failure { message, .. } }
        | Ending::Postponed { message, .. } = &mut ending
            && let Some(hidden) = log.hide_in(message)
        {
            *message = Failure::new("", hidden).message;
        }
        ending
    }

    /// Whether an attempt has some log or files on their way, which must arrive before its report.
    fn has_unsent(&self, token: Token) -> bool {
        self.attempts.get(&token).is_some_and(|attempt| attempt.log.is_sending())
            || self.deliveries.is_keeping(token)
    }

    fn report_if_sent(&mut self, token: Token) {
        if !self.has_unsent(token) {
            self.holder.handle_log_sent(token);
        }
    }

    /// Gives something only when the worker is done.
    fn perform(&mut self, now: Duration, action: Action<Box<Assignment>>) -> Option<Result<(), Fatal>> {
        match action {
            Action::Dial { dial, server } => {
                self.connection = Some(Connection::open(&self.client, dial, server, &self.events));
            }
            Action::HangUp => {
                let connection = self.connection.take()?;
                self.complain(now, &connection);
            }
            Action::Send(message) => self.connection.as_ref()?.send(message),
            Action::Start { grant, fence } => self.start(now, grant, fence),
            Action::Stop(token) => {
                self.verbs(token)?.stop();
                self.deliveries.handle_stopping(token);
            }
            Action::MoveFence(token, fence) => {
                self.attempts.get(&token)?.fence.as_ref()?.send_replace(fence);
            }
            Action::Save(report) => {
                let log = self.attempts.get(&report.token).map(|attempt| attempt.log.chunks());
                let kept = self.deliveries.kept(report.token);
                self.saver.as_ref()?.save(Saved { report, log: log.unwrap_or_default(), kept });
            }
            Action::Forget { token, saved } => {
                self.attempts.remove(&token);
                self.deliveries.forget(token);
                self.saver.as_ref().filter(|_| saved)?.forget(token);
            }
            Action::Context(token, action) => self.perform_for_verbs(token, action)?,
            Action::Exit(ended) => return Some(ended),
        }
        None
    }

    fn perform_for_verbs(&mut self, token: Token, action: ContextAction) -> Option<()> {
        match action {
            ContextAction::Journal { first, notes } => {
                self.journal.as_ref()?.append(Run { token, first, notes })
            }
            ContextAction::Trim(last) => self.journal.as_ref()?.trim(token, last),
            ContextAction::Confirm { confirmed, stored } => {
                self.verbs(token)?.handle_confirmed(confirmed, stored)
            }
            ContextAction::Refuse(refusal) => self.verbs(token)?.handle_refused(refusal),
            ContextAction::SendFiles(call, trees) => {
                let outboxes = self.verbs(token).map(Verbs::checkpoints).unwrap_or_default();
                self.deliveries.save(token, call, trees, outboxes);
            }
            ContextAction::Answer(call, answer) => {
                self.verbs(token)?.handle_answer(call, answer.map(|it| *it))
            }
        }
        Some(())
    }

    fn verbs(&self, token: Token) -> Option<&Verbs> {
        self.attempts.get(&token)?.verbs.as_ref()
    }

    fn start(&mut self, now: Duration, assignment: Box<Assignment>, fence: Option<Fence>) {
        let token = assignment.terms.token;
        let (log, stop) = (self.logs.open(token, assignment.log_half), CancellationToken::new());
        let (mover, fence) = fence.map(watch::channel).unzip();
        let (situation, is_supported) = (assignment.situation, self.holder.has_context());
        let context = Verbs::new(
            assignment.terms,
            &assignment.tenant,
            situation,
            is_supported,
            stop.clone(),
            self.surroundings.clone(),
        );
        // The grant and the drain may have come in one turn.
        if self.is_leaving_at_save {
            context.leave_at_save();
        }
        assignment
            .idle_timeout
            .into_iter()
            .for_each(|limit| self.idleness.watch(token, Quiet::new(limit, now)));
        let has_files = assignment.files.is_some();
        self.attempts.insert(
            token,
            Attempt { log: log.clone(), verbs: Some(context.clone()), fence: mover, has_files },
        );
        let (worker_name, secrets) = (self.name.clone(), Default::default());
        self.launcher.add(Execution { assignment, worker_name, log, stop, context, fence, secrets });
    }

    fn follow_session(&mut self) {
        let session = self.holder.session();
        if session == std::mem::replace(&mut self.session, session) {
            return;
        }
        self.surroundings.has_session.store(session.is_some(), Relaxed);
        self.shipping.follow(session.map(|(_, server)| server));
        let Some((_, server)) = session else { return self.deliveries.sync_all() };
        self.complained_at = None;
        tracing::info!("connected to {}", self.client.addresses().url(server));
    }

    fn complain(&mut self, now: Duration, connection: &Connection) {
        if connection.said_goodbye() || self.complained_at.is_some_and(|at| now < at + COMPLAINT_INTERVAL) {
            return;
        }
        self.complained_at = Some(now);
        let url = self.client.addresses().url(connection.server);
        let cause = connection.broke.as_deref().unwrap_or("it does not answer");
        tracing::warn!("no session with {url}: {cause}; running tasks go on meanwhile");
    }
}
