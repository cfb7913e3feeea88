//! What takes more tasks than a story can tell of, or a look inside the engine.

mod admission;
mod ahead;
mod backlogs;
mod jobs;
mod mixtures;
mod overlap;
mod patterns;
mod tails;

use std::sync::Arc;
use std::time::Duration;

use leasehold_model::{Json, Refusal, TaskId, TaskSpec, Timestamp, Token, WorkerId, read_job_file};
use leasehold_record::plan::Plan;
use leasehold_record::{Batch, Recovery, ReloadPage};
use leasehold_wire::{Dial, Ending, FromWorker, Hello, Offer, Report, ToWorker};
use rand::SeedableRng;

use super::{Effect, Engine};
use crate::{Action, Caller, RareEvents, Reply, Request, SessionId, Settings};

/// An engine with no store, whose every batch counts as committed at once.
struct Rig {
    engine: Engine,
    /// The leases that have been granted to sessions and not yet taken from here.
    granted: Vec<(SessionId, Token)>,
    recalled: Vec<Token>,
    last_batch: Batch,
    sessions: u64,
}

fn offer(slots: u32) -> Offer {
    Offer {
        name: "w".into(),
        slots,
        queues: vec!["default".into()],
        kinds: vec!["k".into()],
        ..Offer::default()
    }
}

fn task() -> TaskSpec {
    TaskSpec::handler("k")
}

fn plan(yaml: &str) -> Arc<Plan> {
    let job = read_job_file("job.yaml", format!("defaults: {{kind: k}}\n{yaml}").as_bytes());
    Arc::new(Plan::of(&job.unwrap()).unwrap())
}

fn success(token: Token, output: Option<Json>) -> Report {
    Report { token, ending: Ending::Succeeded { output, exit_code: None }, usage: None }
}

impl Rig {
    fn new(settings: Settings) -> Self {
        let (rng, wall) = (SeedableRng::seed_from_u64(0), Timestamp::default());
        let mut engine = Engine::new(settings, rng, RareEvents::default(), wall, Recovery::default());
        engine.reloaded(ReloadPage::default());
        engine.reloaded(ReloadPage::default());
        Self { engine, granted: Vec::new(), recalled: Vec::new(), last_batch: Batch::default(), sessions: 0 }
    }

    /// Lets the engine come to rest, and returns its last reply.
    fn rest(&mut self) -> Option<Result<Reply, Refusal>> {
        self.engine.follow_up();
        self.engine.decide();
        while self.engine.lines.is_behind() {
            self.engine.decide();
        }
        let (batch, effects) = self.engine.seal();
        self.last_batch = batch;
        let mut reply = None;
        for effect in effects {
            match effect {
                Effect::Act(Action::Reply(_, answer)) => reply = Some(answer),
                Effect::Act(Action::Send(session, ToWorker::Grant(grant))) => {
                    self.granted.push((session, grant.terms.token));
                }
                Effect::Act(Action::Send(_, ToWorker::Recall(token))) => self.recalled.push(token),
                _ => {}
            }
        }
        reply
    }

    fn ask(&mut self, request: Request) -> Result<Reply, Refusal> {
        self.engine.request(Caller(0), request);
        self.rest().expect("the request needs no lookup")
    }

    fn submit(&mut self, tasks: impl IntoIterator<Item = TaskSpec>) -> Result<Vec<TaskId>, Refusal> {
        let reply = self.ask(Request::Submit(tasks.into_iter().map(Arc::new).collect(), None, None))?;
        let Reply::Receipt(receipt) = reply else { panic!("{reply:?}") };
        Ok(receipt.tasks().map(|(id, _)| id).collect())
    }

    fn poll(&mut self, offer: Offer) -> Vec<Token> {
        let reply = self.ask(Request::Lease(Box::new(offer), Duration::ZERO, None));
        let Ok(Reply::Grants(grants)) = reply else { panic!("{reply:?}") };
        grants.iter().map(|grant| grant.terms.token).collect()
    }

    fn connect(&mut self, offer: Offer) -> SessionId {
        self.sessions += 1;
        let (session, worker) =
            (SessionId(self.sessions), WorkerId::from_bytes(u128::from(self.sessions).to_le_bytes()));
        let hello =
            Hello { worker, dial: Dial::default(), offer, draining: false, holdings: Default::default() };
        self.say(session, FromWorker::Hello(Box::new(hello)));
        session
    }

    fn say(&mut self, session: SessionId, message: FromWorker) {
        self.engine.message(session, message, &mut Vec::new());
        self.rest();
    }

    /// Has the attempt that was granted first succeed, and returns its task.
    fn finish_one(&mut self) -> TaskId {
        let (session, token) = self.granted.remove(0);
        self.say(session, FromWorker::Report(success(token, None)));
        token.task
    }
}
