//! The tenant that asks for too much. To be refused for a limit is a fine outcome for it, and is noted.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use leasehold_client::{Client, Control, Worker, WorkerBuilder};
use leasehold_testkit::{Api, Server};
use serde_json::{Value, json};

use crate::Result;

/// The most tasks that a batch may have.
const BATCH: usize = 10_000;
/// The most tasks that a job may have.
pub const JOB_TASKS: usize = 100_000;
pub const MB: usize = 1_000_000;
/// The kind of tasks that no worker takes.
pub const UNSERVED: &str = "unserved";

pub struct Loud {
    pub token: String,
    /// What its workers use: by default the same, which confines them to the tenant.
    pub worker_token: String,
    url: String,
    api: Api,
    patience: Duration,
    notes: Mutex<Vec<String>>,
    /// By code: how many there were, and the first one's message.
    refusals: Mutex<BTreeMap<String, (usize, String)>>,
}

/// A worker of the loud tenant, which hands back its tasks when this is dropped.
pub struct Working(Control);

impl Drop for Working {
    fn drop(&mut self) {
        self.0.stop();
    }
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no panic under the lock")
}

/// The text in a field of a reply.
pub fn text<'a>(reply: &'a Value, field: &str) -> &'a str {
    reply[field].as_str().unwrap_or_default()
}

impl Loud {
    pub fn new(server: &Server, token: &str, patience: Duration) -> Self {
        let (notes, refusals) = Default::default();
        Self {
            token: token.into(),
            worker_token: token.into(),
            url: server.url(),
            api: server.api().with_token(token),
            patience,
            notes,
            refusals,
        }
    }

    /// Goes on with another token.
    pub fn use_token(&mut self, token: String) {
        self.api = self.api.clone().with_token(&token);
        self.token = token;
    }

    /// Adds a line to the case's row.
    pub fn note(&self, note: String) {
        locked(&self.notes).push(note);
    }

    pub fn notes(&self) -> Vec<String> {
        let mut notes = locked(&self.notes).clone();
        for (code, (count, message)) in locked(&self.refusals).iter() {
            notes.push(format!("refused, {count} times: {code}: {message}"));
        }
        notes
    }

    /// The reply, or `None` if the request was refused for a limit.
    pub fn call(&self, method: &str, path: &str, body: Option<&Value>) -> Result<Option<Value>> {
        let reply = self.api.request(method, path, &[], body).map_err(|error| format!("{path}: {error}"))?;
        match reply.status {
            200 => Ok(Some(serde_json::from_slice(&reply.body)?)),
            413 | 429 => {
                let error = &serde_json::from_slice::<Value>(&reply.body)?["error"];
                let first = (0, text(error, "message").to_owned());
                locked(&self.refusals).entry(text(error, "code").into()).or_insert(first).0 += 1;
                Ok(None)
            }
            status => Err(format!("{path} got {status}: {}", reply.text()).into()),
        }
    }

    pub fn get(&self, path: &str) -> Result<Option<Value>> {
        self.call("GET", path, None)
    }

    pub fn post(&self, path: &str, body: &Value) -> Result<Option<Value>> {
        self.call("POST", path, Some(body))
    }

    /// A request that a server has no cause to refuse.
    pub fn insist(&self, method: &str, path: &str, body: Option<&Value>) -> Result<Value> {
        Ok(self.call(method, path, body)?.ok_or_else(|| format!("{path} was refused"))?)
    }

    /// Takes `count` steps on some threads, or as many as it has the time for. Notes and returns how many were
    /// accepted, which is what a step returns.
    pub fn repeat(
        &self,
        what: &str,
        count: usize,
        threads: usize,
        step: impl Fn(usize) -> Result<bool> + Sync,
    ) -> Result<usize> {
        let (began, next, accepted) = (Instant::now(), AtomicUsize::new(0), AtomicUsize::new(0));
        let work = || {
            while began.elapsed() < self.patience {
                let number = next.fetch_add(1, Relaxed);
                if number >= count {
                    break;
                }
                accepted.fetch_add(step(number)?.into(), Relaxed);
            }
            Result::Ok(())
        };
        std::thread::scope(|scope| {
            let threads: Vec<_> = (0..threads).map(|_| scope.spawn(work)).collect();
            threads.into_iter().try_for_each(|thread| thread.join().expect("no panic in a step"))
        })?;
        let (tried, accepted) = (next.into_inner(), accepted.into_inner());
        let cut = if tried < count { format!(", with time for only {tried}") } else { String::new() };
        self.note(format!("{what}: {accepted} of {count} accepted{cut}"));
        Ok(accepted)
    }

    /// Submits copies of a job, and returns the ids of those that were accepted.
    pub fn jobs(&self, count: usize, job: &Value) -> Result<Vec<String>> {
        let ids = Mutex::new(Vec::new());
        self.repeat("jobs", count, 2, |_| {
            let Some(job) = self.post("/v1/jobs", job)? else { return Ok(false) };
            locked(&ids).push(text(&job, "id").to_owned());
            Ok(true)
        })?;
        Ok(ids.into_inner()?)
    }

    /// Submits tasks by their numbers in full batches, and returns how many were accepted.
    pub fn fill(&self, count: usize, task: impl Fn(usize) -> Value + Sync) -> Result<usize> {
        let stored = AtomicUsize::new(0);
        let size = BATCH.min(count).max(1);
        self.repeat(&format!("batches of {size} tasks"), count.div_ceil(size), 2, |batch| {
            let numbers = batch * size..count.min((batch + 1) * size);
            let mut body = json!({});
            body["tasks"] = numbers.clone().map(&task).collect();
            let accepted = self.post("/v1/tasks/batch", &body)?.is_some();
            if accepted {
                stored.fetch_add(numbers.len(), Relaxed);
            }
            Ok(accepted)
        })?;
        Ok(stored.into_inner())
    }

    /// Asks for the same thing again and again.
    pub fn read(&self, path: &str, count: usize, threads: usize) -> Result<()> {
        self.repeat(path, count, threads, |_| Ok(self.get(path)?.is_some())).map(drop)
    }

    /// The id of its newest task, if it has one.
    pub fn newest_task(&self) -> Result<Option<String>> {
        Ok(self.insist("GET", "/v1/tasks?limit=1", None)?["items"][0]["id"].as_str().map(String::from))
    }

    /// Waits for as long as it is patient, and says whether the condition came to hold.
    pub fn wait_until(&self, holds: impl Fn() -> Result<bool>) -> Result<bool> {
        let began = Instant::now();
        while !holds()? {
            if began.elapsed() > self.patience {
                return Ok(false);
            }
            std::thread::sleep(Duration::from_millis(50));
        }
        Ok(true)
    }

    /// Waits until a new server has reloaded the tenant's tasks, the newest last.
    pub fn wait_for_reload(&self) -> Result<()> {
        let Some(id) = self.newest_task()? else { return Ok(()) };
        let why = format!("/v1/tasks/{id}/why");
        if !self.wait_until(|| Ok(self.get(&why)?.is_some_and(|why| why["reason"] != "recovering")))? {
            self.note("the reload was still going at the end".into());
        }
        Ok(())
    }

    /// Starts a worker on the program's runtime.
    pub fn work(&self, describe: impl FnOnce(WorkerBuilder) -> WorkerBuilder) -> Result<Working> {
        let client = Client::builder(&self.url).token(&self.worker_token).build()?;
        let worker = describe(Worker::builder(&client)).build()?;
        let working = Working(worker.control());
        tokio::spawn(worker.run());
        Ok(working)
    }
}
