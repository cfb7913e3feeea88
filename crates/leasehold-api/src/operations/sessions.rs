//! A worker's session, as two halves that are used side by side.

use std::collections::VecDeque;
use std::time::Duration;

use leasehold_engine::{Closure, SessionId};
use leasehold_model::{Refusal, code};
use leasehold_wire::{Assignment, FromWorker, ToWorker};
use tokio::sync::watch;

use super::leases::within_limits;
use crate::access::{Principal, Rule};
use crate::api::{Api, Scope};
use crate::assignment::{Assembled, SMALL_BYTES, assemble, read_ahead};
use crate::refusals::invalid;
use crate::scheduler::{Granted, Outbound};
use crate::shares::Turn;
use crate::verbs::{Answers, Calls, in_flight};

/// Roughly the bytes of a message that is no grant.
const PLAIN_BYTES: usize = 48;
/// How much is kept of a worker's account of its problem.
const PROBLEM_CHARS: usize = 500;

/// Takes what the worker says. Whoever has it must [`close`](Self::close) it.
pub struct SessionInput {
    scope: Scope,
    session: SessionId,
    /// The messages that opened the session, until they are passed on.
    first: Vec<FromWorker>,
    calls: Calls,
}

/// Gives what the worker is to be told, in order.
pub struct SessionOutput {
    scope: Scope,
    outbound: Outbound,
    pending: VecDeque<ToWorker<Granted>>,
    /// The room for the large grant that was last given out.
    room: Option<Turn>,
    answers: Answers,
    /// Whether the last batch was the scheduler's. Answers have the next, so that neither can keep the other waiting.
    owes_answers: bool,
}

/// Why a session has nothing more to say.
pub enum SessionEnd {
    /// The scheduler has ended it.
    Closed(Refusal),
    /// This server cannot put a grant together. The worker will come back without that lease, and the task
    /// is then ready again.
    Fault(Refusal),
}

impl Api {
    /// Opens a session with a worker's first messages, which begin with its hello.
    pub async fn open_session(
        &self,
        principal: &Principal,
        first: Vec<FromWorker>,
    ) -> Result<(SessionInput, SessionOutput), Refusal> {
        let scope = self.enter(principal, Rule::Work)?;
        let first = checked(&scope, first)?;
        if !matches!(first.first(), Some(FromWorker::Hello(_))) {
            return Err(invalid("a session begins with a hello"));
        }
        if first.iter().any(|message| matches!(message, FromWorker::Call(_))) {
            return Err(invalid("a call waits for the welcome"));
        }
        let (session, outbound) = scope.scheduler().open_session().await?;
        let ((calls, answers), pending) = (in_flight(&scope), VecDeque::new());
        let output = SessionOutput {
            scope: scope.clone(),
            room: None,
            outbound,
            pending,
            answers,
            owes_answers: false,
        };
        Ok((SessionInput { scope, session, first, calls }, output))
    }
}

fn checked(scope: &Scope, messages: Vec<FromWorker>) -> Result<Vec<FromWorker>, Refusal> {
    let check = |message| match message {
        FromWorker::Hello(mut hello) => {
            hello.worker = scope.principal().worker_id(hello.worker);
            hello.offer.tenant = scope.tenant(None)?;
            hello.offer.validate()?;
            Ok(FromWorker::Hello(hello))
        }
        FromWorker::Report(report) => Ok(FromWorker::Report(within_limits(report))),
        FromWorker::Readiness(Some(problem)) => {
            Ok(FromWorker::Readiness(Some(problem.chars().take(PROBLEM_CHARS).collect())))
        }
        other => Ok(other),
    };
    messages.into_iter().map(check).collect()
}

impl SessionInput {
    /// Passes on the first messages. It is apart from the opening, which a caller who hangs up may cut short.
    pub async fn begin(&mut self) {
        self.scope.scheduler().deliver(self.session, std::mem::take(&mut self.first)).await;
    }

    /// Passes on later messages. Calls are answered here, and never reach the scheduler as messages.
    pub async fn deliver(&mut self, messages: Vec<FromWorker>) -> Result<(), Refusal> {
        let mut messages = checked(&self.scope, messages)?;
        for message in messages.extract_if(.., |message| matches!(message, FromWorker::Call(_))) {
            if let FromWorker::Call(call) = message {
                self.calls.begin(call.number, Ok(*call))?;
            }
        }
        if !messages.is_empty() {
            self.scope.scheduler().deliver(self.session, messages).await;
        }
        Ok(())
    }

    /// Answers a call that could not be read. If that ended the session, the worker would repeat it in every other.
    pub fn refuse_call(&mut self, number: u64, refusal: Refusal) -> Result<(), Refusal> {
        self.calls.begin(number, Err(refusal))
    }

    /// Says who ended the session.
    pub async fn close(self, closure: Closure) {
        self.scope.scheduler().close_session(self.session, closure).await;
    }
}

impl SessionOutput {
    /// The number of the last heartbeat that is answered. It comes apart, so as not to wait behind large grants.
    pub fn heartbeats(&self) -> watch::Receiver<u64> {
        self.outbound.heartbeats.clone()
    }

    /// Waits for the next messages. Call it only once the last have been sent.
    pub async fn next(&mut self) -> Result<Vec<ToWorker<Box<Assignment>>>, SessionEnd> {
        self.room = None;
        self.answers.release();
        if std::mem::take(&mut self.owes_answers) {
            let answers = self.answers.take(SMALL_BYTES);
            if !answers.is_empty() {
                return Ok(answers);
            }
        }
        if self.pending.is_empty() {
            let messages = tokio::select! {
                biased;
                messages = self.outbound.messages.recv() => messages,
                () = self.answers.ready() => return Ok(self.answers.take(SMALL_BYTES)),
            };
            let Ok(messages) = messages else {
                let ended = |_| Refusal::new(code::UNAVAILABLE, "the session has ended");
                return Err(SessionEnd::Closed((&mut self.outbound.end).await.unwrap_or_else(ended)));
            };
            self.pending = messages.into();
        }
        self.owes_answers = true;
        // The box keeps this large future out of a session that is idle, and so does the empty list.
        let batch = Box::pin(self.assemble()).await;
        if self.pending.is_empty() {
            self.pending = VecDeque::new();
        }
        batch.map_err(|refusal| SessionEnd::Fault(Refusal::new(code::UNAVAILABLE, refusal.message)))
    }

    /// A batch ends once it is no longer small, so that an answer to a heartbeat can go between two.
    async fn assemble(&mut self) -> Result<Vec<ToWorker<Box<Assignment>>>, Refusal> {
        let (mut batch, mut total) = (Vec::new(), 0);
        while total < SMALL_BYTES && self.room.is_none() {
            if matches!(self.pending.front(), Some(ToWorker::Grant(_))) {
                read_ahead(&self.scope, self.pending.iter_mut().filter_map(as_grant)).await?;
            }
            let granted = match self.pending.pop_front().map(without_grant) {
                // A worker that does not hear this at once hangs up, and its grants begin anew.
                Some(Ok(welcome @ ToWorker::Welcome { .. })) => {
                    batch.push(welcome);
                    break;
                }
                Some(Ok(plain)) => {
                    total += PLAIN_BYTES;
                    batch.push(plain);
                    continue;
                }
                Some(Err(granted)) => *granted,
                None => break,
            };
            // A large grant goes alone, so that nothing which is ready waits for it. The worker's heartbeats
            // renew its lease for as long as it waits for room.
            let most_bytes = if batch.is_empty() { usize::MAX } else { SMALL_BYTES };
            match assemble(&self.scope, granted, most_bytes, Duration::MAX).await? {
                Assembled::Ready { assignment, bytes, room } => {
                    (total, self.room) = (total + bytes, room);
                    batch.push(ToWorker::Grant(assignment));
                }
                Assembled::Failed => {}
                Assembled::Later(granted) => {
                    self.pending.push_front(ToWorker::Grant(*granted));
                    break;
                }
            }
        }
        Ok(batch)
    }
}

fn as_grant(message: &mut ToWorker<Granted>) -> Option<&mut Granted> {
    if let ToWorker::Grant(granted) = message { Some(granted) } else { None }
}

/// A message as it goes to the worker, or else the grant that has yet to be assembled.
fn without_grant(message: ToWorker<Granted>) -> Result<ToWorker<Box<Assignment>>, Box<Granted>> {
    Ok(match message {
        ToWorker::Grant(granted) => return Err(Box::new(granted)),
        ToWorker::Welcome { ttl, grace, abilities } => ToWorker::Welcome { ttl, grace, abilities },
        ToWorker::HeartbeatAck(number) => ToWorker::HeartbeatAck(number),
        ToWorker::Ack(token) => ToWorker::Ack(token),
        ToWorker::Stop(token, reason) => ToWorker::Stop(token, reason),
        ToWorker::Recall(token) => ToWorker::Recall(token),
        ToWorker::Audit => ToWorker::Audit,
        ToWorker::Answer(number, answer) => ToWorker::Answer(number, answer),
    })
}
