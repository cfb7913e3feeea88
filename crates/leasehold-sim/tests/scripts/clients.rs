//! Requests, and their replies.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use leasehold_engine::{Caller, Input, Reply, Request, RequestId, Sent};
use leasehold_model::{Refusal, read_job_file, read_task};
use leasehold_record::plan::Plan;
use leasehold_record::{Receipt, RequestKey};
use leasehold_wire::ToWorker;

use crate::fields::Fields;
use crate::verbs::describe_saved;
use crate::world::World;

/// Who gets a reply.
pub enum Asker {
    Client,
    Keeper,
    Worker(String),
}

/// Takes `request=ID` and `sent=first` or `sent=again` out of a submit's fields.
fn request_id(fields: &mut Fields, body: &str) -> Option<RequestId> {
    let key = RequestKey { tenant: "default".into(), id: fields.text("request")?.into() };
    let sent = fields
        .text("sent")
        .map_or(Sent::Unknown, |sent| if sent == "first" { Sent::First } else { Sent::Again });
    let mut hasher = DefaultHasher::new();
    body.hash(&mut hasher);
    Some(RequestId { key, digest: hasher.finish(), sent })
}

fn submit(names: &str, mut fields: Fields) -> Request {
    let id = request_id(&mut fields, names);
    if fields.0.get("kind").is_none() {
        fields.0["run"] = "work".into();
    }
    let names = names.split(',').flat_map(|name| match name.split_once('*') {
        Some((stem, count)) => {
            (1..=count.parse().unwrap()).map(|number: u32| format!("{stem}{number}")).collect()
        }
        None => vec![name.to_owned()],
    });
    let spec = read_task(fields.0.to_string().as_bytes()).unwrap();
    Request::Submit(names.map(|name| Arc::new(spec.clone().name(name))).collect(), None, id)
}

fn plan(name: &str, file: &str) -> Arc<Plan> {
    let file = format!("name: {name}\ndefaults: {{run: work}}\n{file}");
    Arc::new(Plan::of(&read_job_file("job.yaml", file.as_bytes()).unwrap()).unwrap())
}

impl World {
    /// - `submit NAMES [a task's fields] [request=ID] [sent=first|again]` is one batch. `a,b*2` is `a`, `b1`, `b2`.
    /// - `job NAME [request=ID]` and `resume NAME` take a job file, in which `run` may be left out.
    /// - `cancel`, `retry`, `why` and `show` take the name of a task or a job. `show` reads the store.
    /// - `pause Q`, `unpause Q`, `limit NAME [concurrency=N] [rate=N/D]`, `unlimit NAME`, `limits`, `workers`.
    pub fn client_command(&mut self, words: &[&str], file: &str) -> Option<()> {
        let request = match *words {
            ["submit", names, ref fields @ ..] => submit(names, Fields::new(fields)),
            ["job", name, ref fields @ ..] => {
                Request::SubmitJob(plan(name, file), None, request_id(&mut Fields::new(fields), file))
            }
            ["resume", name] => Request::RetryJob(self.job_named(name)?, Some(plan(name, file))),
            ["show", name] => {
                self.show(name)?.into_iter().for_each(|line| self.say(line));
                return Some(());
            }
            [verb @ ("pause" | "unpause"), queue] => Request::Pause(queue.into(), verb == "pause"),
            ["limit", name, ref fields @ ..] => {
                Request::SetLimit(name.into(), Some(serde_json::from_value(Fields::new(fields).0).unwrap()))
            }
            ["unlimit", name] => Request::SetLimit(name.into(), None),
            ["limits"] => Request::Limits,
            ["workers"] => Request::Workers,
            ["workers", "all"] => Request::KnownWorkers,
            [verb @ ("drain" | "undrain"), name] => Request::Drain(name.into(), verb == "drain"),
            ["startable", queue] => Request::Startable(vec![queue.into()], None),
            [verb, name] => match (verb, self.job_named(name), self.task_named(name)) {
                ("cancel", Some(job), _) => Request::CancelJob(job),
                ("retry", Some(job), _) => Request::RetryJob(job, None),
                ("why", Some(job), _) => Request::WhyJob(job),
                ("cancel", _, task) => Request::Cancel(task?),
                ("retry", _, task) => Request::Retry(task?),
                ("why", _, task) => Request::Why(task?),
                _ => return None,
            },
            _ => return None,
        };
        self.ask(Asker::Client, request);
        Some(())
    }

    pub fn ask(&mut self, asker: Asker, request: Request) {
        let (caller, server) = (Caller(self.fresh_number()), self.via.clone());
        self.send(&server, Input::Request(caller, request));
        self.callers.insert(caller, (server, asker));
    }

    pub fn answered(&mut self, caller: Caller, reply: Result<Reply, Refusal>) {
        let who = match self.callers.remove(&caller).expect("a request has one reply").1 {
            Asker::Keeper if reply.is_ok() => return,
            Asker::Keeper => "keeper".into(),
            Asker::Client => "client".into(),
            Asker::Worker(name) => name,
        };
        let text = match reply {
            Err(refusal) => format!("refused ({}): {}", refusal.code, refusal.message),
            Ok(Reply::Grants(grants)) if grants.is_empty() => "nothing to do".into(),
            Ok(Reply::Grants(grants)) => {
                return grants.into_iter().for_each(|grant| self.receive(&who, Ok(ToWorker::Grant(grant))));
            }
            Ok(Reply::Stops(stops)) if !stops.is_empty() => {
                return stops
                    .into_iter()
                    .for_each(|(token, why)| self.receive(&who, Ok(ToWorker::Stop(token, why))));
            }
            Ok(Reply::Done | Reply::Lease(_) | Reply::Stops(_)) => "ok".into(),
            Ok(Reply::Receipt(receipt)) => self.describe_receipt(&receipt),
            Ok(Reply::Saved(saved)) => describe_saved(&saved),
            Ok(Reply::Pending(_)) => "not yet".into(),
            Ok(Reply::Why(why)) => return self.say(format!("{}: {}", why.reason, why.message)),
            Ok(Reply::Workers(workers)) => {
                let each = workers.iter().map(|worker| {
                    let marks = [
                        worker.drained.then(|| " (drained)".into()),
                        worker.resting_until.map(|until| format!(" (rests until {until})")),
                        worker
                            .gone
                            .as_ref()
                            .map(|gone| format!(" (it {}, and lost {})", gone.cause, gone.lost)),
                    ];
                    let marks = String::from_iter(marks.into_iter().flatten());
                    format!("{} {} with {}{marks}", worker.name, worker.state, worker.running)
                });
                each.collect::<Vec<_>>().join(", ")
            }
            Ok(Reply::Limits(limits)) => {
                let each = limits.iter().map(|limit| {
                    let most = limit.concurrency.map(|most| format!(" of {most}")).unwrap_or_default();
                    let rate = limit.rate.map(|rate| format!(" at {rate}")).unwrap_or_default();
                    format!("{} runs {}{most}{rate}", limit.name, limit.running)
                });
                if limits.is_empty() { "none".into() } else { each.collect::<Vec<_>>().join(", ") }
            }
            Ok(other) => format!("{other:?}"),
        };
        self.say(format!("{who}: {text}"));
    }

    /// Gives sequence numbers too, since a task that was made twice would have one name.
    fn describe_receipt(&self, receipt: &Receipt) -> String {
        let mark = |duplicate| if duplicate { " (duplicate)" } else { "" };
        if let Receipt::Job { id, duplicate } = *receipt {
            assert!(self.store.job(id).is_some(), "a reply has left before its commit");
            return format!("job {}{}", id.seq(), mark(duplicate));
        }
        assert!(
            receipt.tasks().all(|(id, _)| self.store.task(id).is_some()),
            "a reply has left before its commit"
        );
        let tasks: Vec<String> =
            receipt.tasks().map(|(id, duplicate)| format!("{}{}", id.seq(), mark(duplicate))).collect();
        match &tasks[..] {
            [] => "ok".into(),
            [one] => format!("task {one}"),
            [first, _, _, _, .., last] => format!("tasks {first} to {last}"),
            _ => format!("tasks {}", tasks.join(", ")),
        }
    }
}
