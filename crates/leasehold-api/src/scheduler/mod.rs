//! The one task that owns the node: it gathers inputs, lets the node decide, and carries out its actions.
//!
//! Nothing here waits for a timer to fill a batch. Whatever arrives during one commit goes into the next.

mod calls;
mod changes;
mod handle;
pub(crate) mod question;
mod recent;

use std::sync::Arc;

use foldhash::HashMap;
use leasehold_engine::{
    Action, Caller, Closure, Grant, Input, Node, Now, Reply, Request, Role, SessionId, StoreCall,
};
use leasehold_model::{Refusal, Timestamp};
use leasehold_store::Store;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use self::calls::Calls;
use self::changes::Changes;
pub(crate) use self::changes::{Subject, Watcher};
use self::handle::{Event, Outlet};
pub(crate) use self::handle::{Granted, Outbound, Scheduler};
pub(crate) use self::question::Question;
use self::recent::Recent;

/// How many events may wait on each of the two channels.
const CHANNEL_EVENTS: usize = 4096;
/// After this many submitted tasks the loop sees to its workers again.
const TASKS_PER_TURN: usize = 5000;

struct Loop {
    node: Node,
    origin: Instant,
    calls: Calls,
    recent: Recent,
    callers: HashMap<Caller, oneshot::Sender<Result<Reply, Refusal>>>,
    outlets: HashMap<SessionId, Outlet>,
    /// The sessions that have messages gathered in this turn.
    written: Vec<SessionId>,
    role: watch::Sender<Role>,
}

/// Starts the loop. It runs until the node has stopped, or until `halt`.
pub(crate) fn spawn(node: Node, store: Arc<dyn Store>, url: String, halt: CancellationToken) -> Scheduler {
    let (urgent, urgent_events) = mpsc::channel(CHANNEL_EVENTS);
    let (ordinary, ordinary_events) = mpsc::channel(CHANNEL_EVENTS);
    let (role, role_receiver) = watch::channel(node.role());
    let (failure, failure_receiver) = watch::channel(None);
    let changes = Arc::new(Changes::default());
    let calls = Calls {
        store,
        url: url.into(),
        changes: changes.clone(),
        answers: urgent.clone(),
        failure: failure.clone(),
    };
    let (callers, outlets) = Default::default();
    let state = Loop {
        node,
        origin: Instant::now(),
        calls,
        recent: Recent::default(),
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
    Scheduler::new(urgent, ordinary, role_receiver, failure_receiver, changes)
}

impl Loop {
    /// `urgent` has what workers and the store say, so that heartbeats never wait behind submits.
    async fn run(mut self, mut urgent: mpsc::Receiver<Event>, mut ordinary: mpsc::Receiver<Event>) {
        let timer = tokio::time::sleep_until(self.origin);
        tokio::pin!(timer);
        while *self.role.borrow() != Role::Stopped {
            let first = tokio::select! {
                biased;
                Some(event) = urgent.recv() => Some(event),
                Some(event) = ordinary.recv() => Some(event),
                () = &mut timer, if self.node.deadline().is_some() => None,
            };
            let now = self.now();
            let mut tasks = first.map_or(0, |event| self.apply(now, event));
            for _ in 0..urgent.len() {
                urgent.try_recv().map(|event| self.apply(now, event)).ok();
            }
            while tasks < TASKS_PER_TURN
                && let Ok(event) = ordinary.try_recv()
            {
                tasks += self.apply(now, event);
            }
            self.act();
            // A timer that is merely early does no harm, and moving it for every turn is not free.
            let deadline = self.node.deadline().map(|deadline| self.origin + deadline);
            if let Some(deadline) =
                deadline.filter(|deadline| *deadline < timer.deadline() || timer.is_elapsed())
            {
                timer.as_mut().reset(deadline);
            }
            // The task that this turn woke last, often the commit, can run only on this thread.
            if !(urgent.is_empty() && ordinary.is_empty()) {
                tokio::task::yield_now().await;
            }
        }
    }

    fn now(&self) -> Now {
        Now { mono: self.origin.elapsed(), wall: Timestamp::now() }
    }

    /// Gives an event to the node, and returns roughly how much work it was.
    fn apply(&mut self, now: Now, event: Event) -> usize {
        match event {
            Event::Request(caller, request, reply) => {
                let work = if let Request::Submit(specs, _) = &request { specs.len().max(1) } else { 1 };
                self.callers.insert(caller, reply);
                self.node.handle(now, Input::Request(caller, request));
                return work;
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
        1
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
        let role = self.node.role();
        if *self.role.borrow() != role {
            log_role(&role);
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
            Action::Reply(caller, reply) => _ = self.callers.remove(&caller).map(|sender| sender.send(reply)),
            Action::Log(incident) => tracing::warn!(?incident),
            Action::DropAll(refusal) => {
                self.recent = Recent::default();
                self.callers.drain().for_each(|(_, sender)| _ = sender.send(Err(refusal.clone())));
                self.outlets.drain().for_each(|(_, outlet)| outlet.close(refusal.clone()));
            }
        }
    }

    fn with_record(&mut self, grant: Grant) -> Granted {
        Granted { record: self.recent.take(grant.terms.token.task.seq()), grant }
    }

    /// Sends each session what this turn has gathered, and returns those that have stopped reading.
    fn flush_sessions(&mut self) -> Vec<SessionId> {
        let mut written = std::mem::take(&mut self.written);
        written.retain(|session| self.outlets.get_mut(session).is_some_and(Outlet::is_clogged_on_flush));
        written
    }
}

fn log_role(role: &Role) {
    match role {
        Role::Active(epoch) => tracing::info!(epoch = epoch.0, "this server is active"),
        Role::Standby(epoch, active) => tracing::info!(epoch = epoch.0, %active, "this server is a standby"),
        Role::StoreDown(reason) => tracing::warn!(%reason, "the store is unavailable; trying again"),
        Role::Between | Role::Stopped => {}
    }
}
