//! What an attempt does with its task's context, and what a client does to one.

use leasehold_engine::{Change, Forget, Request};
use leasehold_model::{Json, Saved, SavedKind, Timestamp, parse_duration, read_task};
use leasehold_wire::{Ending, Note, Wait};

use crate::clients::Asker;
use crate::fields::Fields;
use crate::servers::BEGINNING_MILLIS;
use crate::world::World;

fn json(text: &str) -> Json {
    Json::from_text(text.into()).unwrap()
}

/// A saved name as `name=value`, or with the child that it stands for.
pub fn describe_saved(saved: &Saved) -> String {
    match (&saved.value, saved.child) {
        (_, Some(child)) => format!("{}=task {}", saved.name, child.seq()),
        (Some(value), _) => format!("{}={}", saved.name, String::from(value.clone())),
        (None, None) => format!("{} is in the store", saved.name),
    }
}

impl World {
    /// A worker needs `abilities=context` to get a task that has saved. It acts with its latest lease of the task.
    ///
    /// - `W saves T NAME VALUE`, `W receives T NAME [topics=] [timeout=D]`, `W spawns T NAME [a task's fields]`.
    /// - `W begins T NAME` saves the start of a receive whose time, by the worker's clock, has long run out.
    /// - `W suspends T [for=D] [topics=] [children=]`, `W postpones T D`.
    /// - `send T TOPIC [VALUE]`, `retry T fresh`, `retry T forgetting NAME`; `context T` reads the store.
    pub fn verb_command(&mut self, words: &[&str]) -> Option<()> {
        match *words {
            ["send", task, topic, ref value @ ..] => {
                let value = value.first().copied().map(json);
                self.ask(Asker::Client, Request::Send(self.task_named(task)?, topic.into(), value, None));
            }
            ["retry", task, "fresh"] => {
                self.ask(Asker::Client, Request::RetryForgetting(self.task_named(task)?, Forget::All));
            }
            ["retry", task, "forgetting", name] => {
                let forget = Forget::Names(vec![name.into()]);
                self.ask(Asker::Client, Request::RetryForgetting(self.task_named(task)?, forget));
            }
            ["context", task] => self.show_context(task)?,
            [worker, "suspends", task, ref fields @ ..] => {
                let ending = Ending::Suspended(Box::new(self.wait_for(Fields::new(fields))));
                self.report(worker, self.latest_lease(worker, task), ending);
            }
            [worker, "postpones", task, after] => {
                let ending =
                    Ending::Postponed { after: parse_duration(after).unwrap(), message: "busy".into() };
                self.report(worker, self.latest_lease(worker, task), ending);
            }
            [worker, verb @ ("saves" | "begins" | "receives" | "spawns"), task, name, ref rest @ ..] => {
                let token = self.latest_lease(worker, task);
                let change = change(verb, token.attempt, name.into(), rest)?;
                self.ask(Asker::Worker(worker.into()), Request::Change(token, Box::new(change)));
            }
            _ => return None,
        }
        Some(())
    }

    fn wait_for(&self, mut fields: Fields) -> Wait {
        let now = Timestamp::from_millis(BEGINNING_MILLIS) + self.now;
        let children = fields.list("children").unwrap_or_default();
        let wait = Wait {
            until: fields.duration("for").map(|length| now + length),
            topics: fields.list("topics").unwrap_or_default(),
            children: children.iter().map(|name| self.task_named(name).expect("a known child")).collect(),
            spare: 0,
        };
        fields.finish();
        wait
    }

    fn show_context(&mut self, task: &str) -> Option<()> {
        let context = self.store.context(self.task_named(task)?.seq());
        let saved = context.iter().flat_map(|context| context.saved.values()).map(describe_saved);
        let mail = context.iter().flat_map(|context| context.mailbox.values());
        let lines: Vec<String> =
            saved.chain(mail.map(|message| format!("mail for {}", message.topic))).collect();
        self.say(if lines.is_empty() { "nothing".into() } else { lines.join(", ") });
        Some(())
    }
}

fn change(verb: &str, attempt: u32, name: String, rest: &[&str]) -> Option<Change> {
    Some(match (verb, rest) {
        ("saves", [value]) => {
            let saved = Saved::new(name, SavedKind::Value, attempt, Timestamp::EPOCH);
            Change::Write { first: None, notes: vec![Note::Save(saved.with_value(Some(json(value))))] }
        }
        ("begins", []) => {
            let mut saved = Saved::new(name, SavedKind::Receiving, attempt, Timestamp::EPOCH);
            saved.until = Some(Timestamp::EPOCH);
            Change::Write { first: None, notes: vec![Note::Save(saved)] }
        }
        ("receives", fields) => {
            let mut fields = Fields::new(fields);
            let topics = fields.list("topics").unwrap_or_else(|| vec![name.clone()]);
            let timeout = fields.duration("timeout");
            fields.finish();
            Change::Receive { name, topics, timeout }
        }
        ("spawns", fields) => {
            let mut fields = Fields::new(fields);
            fields.0["run"] = "work".into();
            let spec = read_task(fields.0.to_string().as_bytes()).unwrap().name(name.clone());
            Change::Spawn { name, spec }
        }
        _ => return None,
    })
}
