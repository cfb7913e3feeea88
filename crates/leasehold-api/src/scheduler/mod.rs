//! The one task that owns the node: it gathers inputs, lets the node decide, and carries out its actions.
//!
//! Nothing here waits for a timer to fill a batch. Whatever arrives during one commit goes into the next.

mod calls;
mod changes;
mod handle;
mod lanes;
mod notices;
pub(crate) mod question;
mod recent;

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use leasehold_engine::{
    Action, Caller, Closure, Grant, Input, Node, Now, Reply, Request, Role, SessionId, StoreCall,
};
use leasehold_model::{Refusal, Timestamp};
use leasehold_store::Store;
use leasehold_wire::FromWorker;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use self::calls::Calls;
use self::changes::Changes;
pub(crate) use self::changes::{Subject, Watcher};
use self::handle::{Event, Inlets, Outlet};
pub(crate) use self::handle::{Granted, Outbound, Scheduler};
pub(crate) use self::lanes::Lane;
use self::lanes::Lanes;
use self::notices::{Notice, Notices};
pub(crate) use self::question::Question;
use self::recent::Recent;
pub(crate) use self::recent::record_weight;
use crate::spans::SpanQueue;

/// How many events may wait on each of the two channels.
const CHANNEL_EVENTS: usize = 4096;
/// After this long on requests the loop sees to its workers again.
const TURN: Duration = Duration::from_millis(5);
/// A request that makes this many tasks takes about a turn by itself.
const BULKY_TASKS: usize = 2000;

fn is_bulky(event: &Event) -> bool {
    match event {
        Event::Request(_, Request::Submit(specs, _, _), _) => specs.len() >= BULKY_TASKS,
        Event::Request(_, Request::SubmitJob(plan, _, _), _) => plan.outline.initial_tasks() >= BULKY_TASKS,
        _ => false,
    }
}

/// Whether it changes something that people are shown, and that no commit will tell of.
fn is_unstored_news(event: &Event) -> bool {
    let is_news = |message: &FromWorker| {
        use FromWorker::*;
        matches!(message, Hello(_) | Readiness(_) | Progress(..) | Usage(..) | Upgrading | Drain | Goodbye)
    };
    match event {
        Event::Messages(_, messages) => messages.iter().any(is_news),
        Event::Input(Input::Closed(..)) | Event::Request(_, Request::SetProgress(..), _) => true,
        _ => false,
    }
}

struct Loop {
    node: Node,
    origin: Instant,
    calls: Calls,
    notices: Notices,
    recent: Recent,
    spans: Option<SpanQueue>,
    callers: HashMap<Caller, oneshot::Sender<Result<Reply, Refusal>>>,
    outlets: HashMap<SessionId, Outlet>,
    /// The sessions that have messages gathered in this turn.
    written: Vec<SessionId>,
    role: watch::Sender<Role>,
}

/// Starts the loop. It runs until the node has stopped, or until `halt`.
pub(crate) fn spawn(
    node: Node,
    store: Arc<dyn Store>,
    url: String,
    spans: Option<SpanQueue>,
    halt: CancellationToken,
) -> Scheduler {
    let (urgent, urgent_events) = mpsc::channel(CHANNEL_EVENTS);
    let (ordinary, ordinary_events) = mpsc::channel(CHANNEL_EVENTS);
    let (role, role_receiver) = watch::channel(node.role());
    let (failure, failure_receiver) = watch::channel(None);
    let (commit_began, commit_receiver) = watch::channel(None);
    let changes = Arc::new(Changes::default());
    let inlets = Inlets {
        urgent: urgent.clone(),
        ordinary,
        role: role_receiver,
        failure: failure_receiver,
        commit_began: commit_receiver,
        changes: changes.clone(),
    };
    let calls =
        Calls { store, url: url.into(), changes, answers: urgent, commit_began, failure: failure.clone() };
    let (callers, outlets) = Default::default();
    let state = Loop {
        node,
        origin: Instant::now(),
        calls,
        notices: Notices::start(),
        recent: Recent::default(),
        spans,
        callers,
        outlets,
        written: Vec::new(),
        role,
    };
    let running = tokio::spawn(halt.run_until_cancelled_owned(state.run(urgent_events, ordinary_events)));
    tokio::spawn(async move {
        if let Err(error) = running.await {
            failure.send_replace(Some(format!("the scheduler has a bug, and stopped: {error}")));
        }
    });
    Scheduler::new(inlets)
}

impl Loop {
    /// `urgent` has what workers and the store say, so that heartbeats never wait behind submits.
    async fn run(mut self, mut urgent: mpsc::Receiver<Event>, mut ordinary: mpsc::Receiver<(Lane, Event)>) {
        let timer = tokio::time::sleep_until(self.origin);
        tokio::pin!(timer);
        let mut lanes = Lanes::new();
        while *self.role.borrow() != Role::Stopped {
            let mut first = None;
            if lanes.is_empty() {
                tokio::select! {
                    biased;
                    Some(event) = urgent.recv() => first = Some(event),
                    Some((lane, event)) = ordinary.recv() => lanes.push(lane, event),
                    () = &mut timer, if self.node.deadline().is_some() => {}
                }
            }
            let now = self.now();
            let waiting = (0..urgent.len()).map_while(|_| urgent.try_recv().ok());
            for event in first.into_iter().chain(waiting) {
                self.apply(now, event);
            }
            for (lane, event) in (0..ordinary.len()).map_while(|_| ordinary.try_recv().ok()) {
                lanes.push(lane, event);
            }
            self.serve(now, &mut lanes).await;
            self.act();
            // A timer that is merely early does no harm, and moving it for every turn is not free.
            let deadline = self.node.deadline().map(|deadline| self.origin + deadline);
            if let Some(deadline) =
                deadline.filter(|deadline| *deadline < timer.deadline() || timer.is_elapsed())
            {
                timer.as_mut().reset(deadline);
            }
            // The task that this turn woke last, often the commit, can run only on this thread.
            if !(urgent.is_empty() && ordinary.is_empty() && lanes.is_empty()) {
                tokio::task::yield_now().await;
            }
        }
    }

    fn now(&self) -> Now {
        Now { mono: self.origin.elapsed(), wall: Timestamp::now() }
    }

    /// Gives requests to the node until there are no more, or the turn is over.
    async fn serve(&mut self, mut now: Now, lanes: &mut Lanes<Event>) {
        let mut last = Instant::now();
        let end = last + TURN;
        while last < end
            && let Some(next) = lanes.peek()
        {
            // What has been decided so far is not to wait for it, nor for its commit.
            if is_bulky(next) {
                self.act();
                tokio::task::yield_now().await;
                (now, last) = (self.now(), Instant::now());
            }
            lanes.serve_next(|event| {
                // Nobody has been told that it was taken, so one whose caller has gone can be left undone.
                if !matches!(&event, Event::Request(_, _, reply) if reply.is_closed()) {
                    self.apply(now, event);
                }
                let began = std::mem::replace(&mut last, Instant::now());
                last - began
            });
        }
    }

    fn apply(&mut self, now: Now, event: Event) {
        // Whoever wakes asks this loop, and so is answered after the event.
        if is_unstored_news(&event) {
            self.calls.changes.announce([Subject::Anything]);
        }
        match event {
            Event::Request(caller, request, reply) => {
                self.callers.insert(caller, reply);
                self.node.handle(now, Input::Request(caller, request));
            }
            Event::Opened(session, outlet) => _ = self.outlets.insert(session, outlet),
            // A session that was dropped with an earlier epoch must not come back to life in this one.
            Event::Messages(session, messages) if self.outlets.contains_key(&session) => {
                for message in messages {
                    self.node.handle(now, Input::Message(session, message));
                }
            }
            Event::Messages(..) => {}
            Event::Inspect(sender) => _ = sender.send(self.node.vitals()),
            Event::Input(input) => {
                if let Input::Closed(session, _) = &input {
                    self.outlets.remove(session);
                }
                self.node.handle(now, input);
            }
        }
    }

    fn act(&mut self) {
        loop {
            for action in self.node.poll(self.now()) {
                self.carry_out(action);
            }
            let clogged = self.flush_sessions();
            if clogged.is_empty() {
                break;
            }
            for session in clogged {
                self.outlets.remove(&session);
                self.node.handle(self.now(), Input::Closed(session, Closure::Worker));
            }
        }
        if let Some(retired) = self.node.take_retired() {
            tokio::task::spawn_blocking(move || drop(retired));
        }
        let role = self.node.role();
        if *self.role.borrow() != role {
            self.notices.tell(Notice::Role(role.clone()));
            self.role.send_replace(role);
        }
    }

    fn carry_out(&mut self, action: Action) {
        match action {
            Action::Store(call, what) => {
                if let StoreCall::Commit(_, batch) = &what {
                    self.recent.note(batch);
                }
                self.calls.start(call, what);
            }
            Action::Send(session, message) => {
                let message = message.map_grant(|grant| self.with_record(grant));
                if self.outlets.get_mut(&session).is_some_and(|outlet| outlet.push(message)) {
                    self.written.push(session);
                }
            }
            Action::Close(session, refusal) => {
                if let Some(outlet) = self.outlets.remove(&session) {
                    outlet.close(refusal);
                }
            }
            Action::Reply(caller, reply) => {
                if let Some(sender) = self.callers.remove(&caller) {
                    let _ = sender.send(reply);
                }
            }
            Action::Notify(task) => self.calls.changes.announce([Subject::Context(task.seq())]),
            Action::Consult => self.calls.changes.announce([Subject::Cache]),
            Action::Export(span) => {
                if let Some(spans) = &self.spans {
                    spans.push(span);
                }
            }
            Action::Log(incident) => self.notices.tell(Notice::Incident(incident)),
            Action::DropAll(refusal) => {
                self.recent = Recent::default();
                self.callers.drain().for_each(|(_, sender)| _ = sender.send(Err(refusal.clone())));
                self.outlets.drain().for_each(|(_, outlet)| outlet.close(refusal.clone()));
            }
        }
    }

    fn with_record(&mut self, grant: Grant) -> Granted {
        let record = self.recent.take(grant.terms.token.task.seq());
        Granted::new(grant, record)
    }

    /// Sends each session what this turn has gathered, and returns those that have stopped reading.
    fn flush_sessions(&mut self) -> Vec<SessionId> {
        let mut written = std::mem::take(&mut self.written);
        written.retain(|session| self.outlets.get_mut(session).is_some_and(Outlet::is_clogged_on_flush));
        written
    }
}
