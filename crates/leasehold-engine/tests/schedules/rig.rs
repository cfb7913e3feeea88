//! One node over a store in memory, with a wall clock that moves only when a test moves it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use leasehold_engine::{
    Action, Call, Caller, Incident, Input, Node, Now, Reply, Request, ScheduleKey, Settings, StoreCall,
    StoreReply,
};
use leasehold_model::{Failure, Refusal, Schedule, ScheduleSpec, Timestamp, Token};
use leasehold_record::schedule::Definition;
use leasehold_record::{
    Batch, Entry, EntryKind, Epoch, Found, JobProgress, JobRecord, NewTask, Progress, Recovery, ReloadPage,
    Seat, Source, Unit,
};
use leasehold_wire::{Ending, Offer, Report};
use serde_json::{Value, json};

/// A midnight. Tests count time in seconds from it.
const START: i64 = 20_000 * 86_400;

pub fn time(second: i64) -> Timestamp {
    Timestamp::from_millis((START + second) * 1000)
}

pub fn key() -> ScheduleKey {
    ScheduleKey::new("default", "s")
}

#[derive(Default)]
pub struct Store {
    pub tasks: BTreeMap<u64, (NewTask, Progress)>,
    jobs: BTreeMap<u64, (JobRecord, JobProgress)>,
    pub entries: BTreeMap<(EntryKind, String), String>,
    pub batches: Vec<Batch>,
}

impl Store {
    fn commit(&mut self, batch: Batch) {
        self.batches.push(batch.clone());
        for write in batch.tasks {
            let record = write.created.unwrap_or_else(|| self.tasks[&write.id.seq()].0.clone());
            self.tasks.insert(write.id.seq(), (record, write.progress));
        }
        for write in batch.jobs {
            let record = write.created.unwrap_or_else(|| self.jobs[&write.id.seq()].0.clone());
            self.jobs.insert(write.id.seq(), (record, write.progress));
        }
        for write in batch.entries {
            self.entries.remove(&(write.kind, write.name.clone()));
            self.entries.extend(write.body.map(|body| ((write.kind, write.name), body)));
        }
    }

    /// The tasks that are wanted, each without its job.
    fn alone(&self, wanted: impl Fn(&(NewTask, Progress)) -> bool) -> Vec<Unit> {
        let unit = |(task, progress): &(NewTask, Progress)| {
            let spec = match (&task.source, task.head.member) {
                (Source::Own(spec), _) => spec.without_content(),
                (_, member) => {
                    let outline = &self.jobs[&member.unwrap().job.seq()].0.outline;
                    outline.brief(outline.steps[member.unwrap().step as usize].brief)
                }
            };
            Unit::Task(task.head.clone(), Arc::new(spec), progress.clone())
        };
        self.tasks.values().filter(|row| wanted(row)).map(unit).collect()
    }

    fn whole_jobs(&self, wanted: impl Fn(&(JobRecord, JobProgress)) -> bool) -> Vec<Unit> {
        let unit = |(job, progress): &(JobRecord, JobProgress)| {
            let tasks =
                self.tasks.values().filter(|(task, _)| task.head.member.is_some_and(|it| it.job == job.id));
            Unit::Job(
                job.clone(),
                *progress,
                tasks.map(|(task, it)| (task.head.clone(), it.clone())).collect(),
            )
        };
        self.jobs.values().filter(|row| wanted(row)).map(unit).collect()
    }

    fn answer(&mut self, call: StoreCall) -> StoreReply {
        let page = |units| StoreReply::Page(ReloadPage { units, next: None });
        match call {
            StoreCall::Observe => StoreReply::Seat(Seat::default()),
            StoreCall::Register(_) => StoreReply::Registered(Epoch(1)),
            StoreCall::Beat(_) | StoreCall::Resign(_) => StoreReply::Done,
            StoreCall::Prune(..) => StoreReply::Pruned(false),
            StoreCall::Recover => StoreReply::Recovery(Recovery {
                last_task: self.tasks.keys().last().copied().unwrap_or(0),
                last_job: self.jobs.len() as u64,
                last_event: 0,
                claimed: self.alone(|(_, progress)| progress.standing().claimed),
                entries: (self.entries.clone().into_iter())
                    .map(|((kind, name), body)| Entry { kind, name, body })
                    .collect(),
                overtakers: Vec::new(),
            }),
            StoreCall::ReloadJobs { .. } => page(self.whole_jobs(|(_, it)| !it.state.is_final())),
            StoreCall::ReloadTasks { .. } => {
                page(self.alone(|(task, it)| !it.state.is_final() && task.head.member.is_none()))
            }
            StoreCall::Lookup(lookup) => {
                let members =
                    lookup.tasks_with_jobs.iter().filter_map(|id| self.tasks[&id.seq()].0.head.member);
                let jobs: Vec<_> = members.map(|member| member.job).chain(lookup.jobs).collect();
                let tasks = [lookup.tasks, lookup.tasks_with_jobs].concat();
                let mut units = self.alone(|(task, _)| tasks.contains(&task.head.id));
                units.extend(self.whole_jobs(|(job, _)| jobs.contains(&job.id)));
                StoreReply::Found(Found { units, ..Found::default() })
            }
            StoreCall::Commit(_, batch) => {
                self.commit(batch);
                StoreReply::Done
            }
        }
    }
}

pub struct Rig {
    pub store: Store,
    pub settings: Settings,
    pub incidents: Vec<Incident>,
    node: Node,
    second: i64,
    mono: Duration,
    /// Present while reads for the reload go unanswered.
    held: Option<Vec<(Call, StoreCall)>>,
    callers: u64,
}

impl Rig {
    /// A server that has one schedule, with these fields.
    pub fn with(fields: Value) -> Self {
        let (settings, store) = (Settings::default(), Store::default());
        let node = Node::new(settings.clone(), "url".into(), [0; 32]);
        let mut rig = Self {
            store,
            settings,
            incidents: Vec::new(),
            node,
            second: 0,
            mono: Duration::ZERO,
            held: None,
            callers: 0,
        };
        rig.second = -5;
        rig.listen_for(5);
        rig.set(fields).unwrap();
        rig
    }

    /// Sets the schedule. Unless it has a job, each run is a task of the kind `k`.
    pub fn set(&mut self, mut fields: Value) -> Result<Reply, Refusal> {
        if fields.get("job").or(fields.get("task")).is_none() {
            fields["task"] = json!({"kind": "k"});
        }
        let spec: ScheduleSpec = serde_json::from_str(&fields.to_string()).unwrap();
        self.ask(Request::SetSchedule(key(), Arc::new(Definition::new(spec, "default", "s")?)))
    }

    /// Gives the node these calls' answers, and goes on until it has nothing to do. Returns its last reply.
    fn run(&mut self, calls: Vec<(Call, StoreCall)>) -> Option<Result<Reply, Refusal>> {
        let (now, mut reply) = (self.now(), None);
        let mut actions: VecDeque<_> =
            calls.into_iter().map(|(call, what)| Action::Store(call, what)).collect();
        loop {
            actions.extend(self.node.poll(now));
            assert_eq!(self.node.check(), Ok(()));
            match (actions.pop_front(), &mut self.held) {
                (Some(Action::Store(call, what @ StoreCall::ReloadJobs { .. })), Some(held)) => {
                    held.push((call, what))
                }
                (Some(Action::Store(call, what)), _) => {
                    self.node.handle(now, Input::Stored(call, Ok(self.store.answer(what))));
                }
                (Some(Action::Reply(_, answer)), _) => reply = Some(answer),
                (Some(Action::Log(incident)), _) => self.incidents.push(incident),
                (None, _) if self.node.deadline() > Some(now.mono) => return reply,
                _ => {}
            }
        }
    }

    fn now(&self) -> Now {
        Now { mono: self.mono, wall: time(self.second) }
    }

    pub fn ask(&mut self, request: Request) -> Result<Reply, Refusal> {
        self.callers += 1;
        self.node.handle(self.now(), Input::Request(Caller(self.callers), request));
        self.run(Vec::new()).expect("a reply")
    }

    pub fn jump_to(&mut self, second: i64) {
        self.second = second;
        self.run(Vec::new());
    }

    pub fn run_until(&mut self, second: i64) {
        (self.second + 1..=second).for_each(|second| self.jump_to(second));
    }

    /// Lets this much time pass on the clock that times leases, which otherwise stands still.
    pub fn listen_for(&mut self, seconds: i64) {
        for tenth in 1..=seconds * 10 {
            self.mono += Duration::from_millis(100);
            self.jump_to(self.second + i64::from(tenth % 10 == 0));
        }
    }

    /// The server dies now, and another serves from this second, but has reloaded nothing yet.
    pub fn take_over_at(&mut self, second: i64) {
        self.callers += 1;
        self.node = Node::new(self.settings.clone(), "url".into(), [self.callers as u8; 32]);
        self.held = Some(Vec::new());
        self.jump_to(second);
    }

    pub fn finish_reload(&mut self) {
        let held = self.held.take().unwrap_or_default();
        self.run(held);
    }

    pub fn restart_at(&mut self, second: i64) {
        self.take_over_at(second);
        self.finish_reload();
    }

    pub fn view(&mut self) -> Schedule {
        let Ok(Reply::Schedules(mut views)) = self.ask(Request::Schedule(key())) else {
            panic!("no schedule")
        };
        views.remove(0)
    }

    /// The instant of each stored run, in the order in which they were made.
    pub fn fired(&self) -> Vec<i64> {
        let tasks = self.store.tasks.values().map(|(task, _)| &task.head).filter(|it| it.member.is_none());
        let firings = tasks.map(|it| &it.firing).chain(self.store.jobs.values().map(|(job, _)| &job.firing));
        firings.flatten().map(|firing| firing.at.as_millis() / 1000 - START).collect()
    }

    /// Takes a lease on the first ready task.
    pub fn lease(&mut self) -> Option<Token> {
        let (queues, kinds) = (vec!["default".into()], vec!["k".into()]);
        let offer = Offer { name: "w".into(), slots: 1, queues, kinds, ..Offer::default() };
        let reply = self.ask(Request::Lease(Box::new(offer), Duration::ZERO, None));
        let Ok(Reply::Grants(grants)) = reply else { panic!("{reply:?}") };
        grants.first().map(|grant| grant.terms.token)
    }

    pub fn report(&mut self, token: Token, ending: Ending) {
        self.ask(Request::Report(Report { token, ending, usage: None })).unwrap();
    }

    /// Runs the first ready task, which succeeds.
    pub fn succeed(&mut self) {
        let token = self.lease().expect("a ready task");
        self.report(token, Ending::Succeeded { output: None, exit_code: None });
    }

    /// Runs the first ready task, which fails.
    pub fn fail(&mut self) -> Token {
        let token = self.lease().expect("a ready task");
        self.report(token, Ending::Failed { error: Failure::new("no", "no"), exit_code: None, retry: false });
        token
    }
}
