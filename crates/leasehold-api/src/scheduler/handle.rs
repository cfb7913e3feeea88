//! How handlers talk to the loop, and how the loop talks to workers' streams.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_channel::mpsc as light;
use leasehold_engine::{Caller, Closure, Grant, Identity, Input, Reply, Request, Role, SessionId, Vitals};
use leasehold_model::{Refusal, TaskId, code};
use leasehold_record::TaskRecord;
use leasehold_wire::{FromWorker, Offer, ToWorker};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot, watch};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::changes::{Changes, Subject, Watcher};
use super::lanes::Lane;
use super::question::{self, Question};
use crate::needs_cache::Passed;
use crate::shares::Party;

/// A worker that leaves this many turns' messages unread is taken to have hung up.
const UNREAD_TURNS: usize = 16_384;
/// The most bytes of results that may await their commit.
const UNCOMMITTED_RESULT_BYTES: usize = 64 << 20;
/// A worker with a backlog sends more than this at once, so smaller messages need not be counted.
const UNCOUNTED_RESULT_BYTES: usize = 64 << 10;

/// A grant, with its task if that was submitted recently enough to be at hand.
pub(crate) struct Granted {
    pub grant: Grant,
    pub record: Option<TaskRecord>,
    /// Of needs that are this grant's alone: nothing until they have been read ahead, and nothing within if they were
    /// too large for that.
    pub needs: Option<Option<Arc<Passed>>>,
}

impl Granted {
    pub(crate) fn new(grant: Grant, record: Option<TaskRecord>) -> Self {
        Self { grant, record, needs: None }
    }
}

pub(super) enum Event {
    Request(Caller, Request, oneshot::Sender<Result<Reply, Refusal>>),
    Opened(SessionId, Outlet),
    Messages(SessionId, Vec<FromWorker>),
    Input(Input),
    Inspect(oneshot::Sender<Vitals>),
}

/// The loop's end of a worker's stream.
pub(super) struct Outlet {
    gathered: Vec<ToWorker<Granted>>,
    /// A channel of tokio's would take a kilobyte more, for each worker.
    messages: light::Sender<Vec<ToWorker<Granted>>>,
    heartbeats: watch::Sender<u64>,
    end: oneshot::Sender<Refusal>,
}

/// The other end. Answers to heartbeats come apart, so that they do not wait behind large grants.
pub(crate) struct Outbound {
    pub messages: light::Receiver<Vec<ToWorker<Granted>>>,
    pub heartbeats: watch::Receiver<u64>,
    /// Why the server has ended the session.
    pub end: oneshot::Receiver<Refusal>,
}

impl Outlet {
    fn new() -> (Self, Outbound) {
        let (messages, heartbeats, end) =
            (light::channel(UNREAD_TURNS), watch::channel(0), oneshot::channel());
        let outlet =
            Self { gathered: Vec::new(), messages: messages.0, heartbeats: heartbeats.0, end: end.0 };
        (outlet, Outbound { messages: messages.1, heartbeats: heartbeats.1, end: end.1 })
    }

    /// Gathers a message, and says whether the outlet has thereby come to need a flush.
    pub(super) fn push(&mut self, message: ToWorker<Granted>) -> bool {
        if let ToWorker::HeartbeatAck(number) = message {
            self.heartbeats.send_replace(number);
            return false;
        }
        self.gathered.push(message);
        self.gathered.len() == 1
    }

    /// Sends what is gathered. A stream whose reader has gone is not clogged: its end is reported anyway.
    pub(super) fn is_clogged_on_flush(&mut self) -> bool {
        self.messages.try_send(std::mem::take(&mut self.gathered)).is_err_and(|error| error.is_full())
    }

    pub(super) fn close(mut self, refusal: Refusal) {
        self.is_clogged_on_flush();
        let _ = self.end.send(refusal);
    }
}

/// The way to the engine.
pub(crate) struct Scheduler {
    inlets: Inlets,
    last_id: AtomicU64,
    result_room: Arc<Semaphore>,
}

/// The outer ends of what the loop listens to, and of what it makes known.
pub(super) struct Inlets {
    pub urgent: mpsc::Sender<Event>,
    pub ordinary: mpsc::Sender<(Lane, Event)>,
    pub role: watch::Receiver<Role>,
    pub failure: watch::Receiver<Option<String>>,
    pub commit_began: watch::Receiver<Option<Instant>>,
    pub changes: Arc<Changes>,
}

/// Ends a long poll when it is dropped, so that a caller who has gone is not given a lease.
struct Poll<'a> {
    scheduler: &'a Scheduler,
    caller: Caller,
    /// The way that the poll went, so that its end cannot overtake it.
    lane: Option<Lane>,
}

impl Drop for Poll<'_> {
    fn drop(&mut self) {
        let (inlets, event) = (&self.scheduler.inlets, Event::Input(Input::Abandoned(self.caller)));
        match self.lane.take() {
            Some(lane) => _ = inlets.ordinary.try_send((lane, event)),
            None => _ = inlets.urgent.try_send(event),
        }
    }
}

/// The lane in which a request waits, unless it is urgent. What takes or keeps a lease is, but a tenant's
/// workers could then hold up everyone's heartbeats, so they have a lane like its clients.
fn lane_for(lane: Lane, request: &Request) -> Option<Lane> {
    let is_urgent =
        matches!(request, Request::Lease(..) | Request::Renew(_) | Request::Report(_) | Request::Death(..));
    (!is_urgent || matches!(lane.party, Party::Tenant(_))).then_some(lane)
}

impl Scheduler {
    pub(super) fn new(inlets: Inlets) -> Self {
        Self {
            inlets,
            last_id: AtomicU64::new(0),
            result_room: Arc::new(Semaphore::new(UNCOMMITTED_RESULT_BYTES)),
        }
    }

    /// One that refuses everything, for a server that only reads its store.
    pub(crate) fn absent() -> Self {
        Self::new(Inlets {
            urgent: mpsc::channel(1).0,
            ordinary: mpsc::channel(1).0,
            role: watch::channel(Role::Stopped).1,
            failure: watch::channel(None).1,
            commit_began: watch::channel(None).1,
            changes: Arc::default(),
        })
    }

    fn next_id(&self) -> u64 {
        self.last_id.fetch_add(1, Ordering::Relaxed)
    }

    /// The answer, which comes once all that it rests on is stored.
    pub(crate) async fn ask<T>(&self, lane: Lane, question: Question<T>) -> Result<T, Refusal> {
        self.ask_as(Caller(self.next_id()), lane_for(lane, &question.request), question).await
    }

    /// Waits for leases, but no longer than until `enough`.
    pub(crate) async fn poll(
        &self,
        lane: Lane,
        offer: Offer,
        wait: Duration,
        identity: Option<Identity>,
        enough: &CancellationToken,
    ) -> Result<Vec<Grant>, Refusal> {
        let (caller, question) = (Caller(self.next_id()), question::lease(offer, wait, identity));
        let lane = lane_for(lane, &question.request);
        let poll = Poll { scheduler: self, caller, lane: lane.clone() };
        let mut reply = std::pin::pin!(self.ask_as(caller, lane, question));
        if let Some(reply) = enough.run_until_cancelled(&mut reply).await {
            return reply;
        }
        // A lease may be on its way, so the reply is hastened and not dropped.
        drop(poll);
        reply.await
    }

    async fn ask_as<T>(
        &self,
        caller: Caller,
        lane: Option<Lane>,
        question: Question<T>,
    ) -> Result<T, Refusal> {
        let Question { request, answer } = question;
        answer.of(self.reply_to(caller, lane, request).await?)
    }

    /// The part of asking that is the same for every type of answer, and so is compiled once.
    async fn reply_to(&self, caller: Caller, lane: Option<Lane>, request: Request) -> Result<Reply, Refusal> {
        let inner = if let Request::Confined(_, inner) = &request { inner } else { &request };
        let _room = if let Request::Report(report) = inner {
            self.room_for_results(report.weight()).await
        } else {
            None
        };
        let (sender, reply) = oneshot::channel();
        let event = Event::Request(caller, request, sender);
        match lane {
            Some(lane) => self.inlets.ordinary.send((lane, event)).await.map_err(|_| stopped())?,
            None => self.inlets.urgent.send(event).await.map_err(|_| stopped())?,
        }
        reply.await.map_err(|_| stopped())?
    }

    pub(crate) async fn open_session(&self) -> Result<(SessionId, Outbound), Refusal> {
        let session = SessionId(self.next_id());
        let (outlet, outbound) = Outlet::new();
        self.inlets.urgent.send(Event::Opened(session, outlet)).await.map_err(|_| stopped())?;
        Ok((session, outbound))
    }

    /// Large results wait for room, or those that a fleet delivers after an outage could make a batch too
    /// large to commit, again and again.
    async fn room_for_results(&self, bytes: usize) -> Option<OwnedSemaphorePermit> {
        if bytes < UNCOUNTED_RESULT_BYTES {
            return None;
        }
        self.result_room.clone().acquire_many_owned(bytes.min(UNCOMMITTED_RESULT_BYTES) as u32).await.ok()
    }

    pub(crate) async fn deliver(&self, session: SessionId, messages: Vec<FromWorker>) {
        let room = self.room_for_results(messages.iter().map(FromWorker::weight).sum()).await;
        let _ = self.inlets.urgent.send(Event::Messages(session, messages)).await;
        if let Some(room) = room {
            let (sender, stored) = oneshot::channel();
            let _ = self
                .inlets
                .urgent
                .send(Event::Request(Caller(self.next_id()), Request::Barrier, sender))
                .await;
            tokio::spawn(async move { drop((stored.await, room)) });
        }
    }

    pub(crate) async fn close_session(&self, session: SessionId, closure: Closure) {
        let _ = self.inlets.urgent.send(Event::Input(Input::Closed(session, closure))).await;
    }

    /// What the node has measured, whatever its role.
    pub(crate) async fn vitals(&self) -> Result<Vitals, Refusal> {
        let (sender, vitals) = oneshot::channel();
        self.inlets.urgent.send(Event::Inspect(sender)).await.map_err(|_| stopped())?;
        vitals.await.map_err(|_| stopped())
    }

    /// How long the commit that is under way has taken so far.
    pub(crate) fn commit_pending(&self) -> Duration {
        self.inlets.commit_began.borrow().map_or(Duration::ZERO, |began| began.elapsed())
    }

    /// Sees every change to the subject from now on.
    pub(crate) fn watch(&self, subject: Subject) -> Watcher {
        self.inlets.changes.watch(subject, self.role())
    }

    pub(crate) fn log_has_grown(&self, task: TaskId) {
        self.inlets.changes.announce([Subject::Log(task.seq())]);
    }

    pub(crate) fn role(&self) -> watch::Receiver<Role> {
        self.inlets.role.clone()
    }

    /// Waits until the loop has met something that trying again cannot cure.
    pub(crate) async fn failed(&self) -> String {
        let failure = self
            .inlets
            .failure
            .clone()
            .wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|failure| failure.clone());
        match failure {
            Some(failure) => failure,
            None => std::future::pending().await,
        }
    }

    /// Has the node commit and resign, and waits until it has.
    pub(crate) async fn shut_down(&self) {
        let _ = self.inlets.urgent.send(Event::Input(Input::Shutdown)).await;
        self.inlets.urgent.closed().await;
    }
}

fn stopped() -> Refusal {
    Refusal::new(
        code::UNAVAILABLE,
        "no server is scheduling on this store: start one with `leasehold server`",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_clogged_by_a_turn(outlet: &mut Outlet) -> bool {
        outlet.push(ToWorker::Audit);
        outlet.is_clogged_on_flush()
    }

    #[test]
    fn a_stream_is_clogged_only_by_turns_that_are_left_unread() {
        let (mut outlet, mut outbound) = Outlet::new();
        for _ in 0..2 * UNREAD_TURNS {
            assert!(!is_clogged_by_a_turn(&mut outlet));
            assert!(outbound.messages.try_recv().is_ok());
        }
        let taken = (0..2 * UNREAD_TURNS).take_while(|_| !is_clogged_by_a_turn(&mut outlet)).count();
        assert_eq!(taken, UNREAD_TURNS + 1);
        drop(outbound);
        assert!(!is_clogged_by_a_turn(&mut outlet));
    }

    #[test]
    fn what_was_gathered_comes_before_the_end() {
        let (mut outlet, mut outbound) = Outlet::new();
        outlet.push(ToWorker::Audit);
        outlet.close(stopped());
        assert!(matches!(outbound.messages.try_recv().as_deref(), Ok([ToWorker::Audit])));
        assert!(outbound.messages.try_recv().is_err_and(|error| error.is_closed()));
        assert_eq!(outbound.end.try_recv(), Ok(stopped()));
    }
}
