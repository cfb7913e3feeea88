//! The tenant that only wants to get on with its work.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, RwLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use leasehold_client::{Client, Kind, TaskId, TaskSpec, TaskState, Worker};
use leasehold_testkit::Server;
use tokio::runtime::Runtime;

use super::stage::Stage;
use crate::Result;

const QUICK: Kind<(), ()> = Kind::new("quick");
const ENDLESS: Kind<(), ()> = Kind::new("endless");
const LEASES: usize = 20;
const PAUSE: Duration = Duration::from_millis(20);
/// A call that has no answer by then is a fault.
const PATIENCE: Duration = Duration::from_secs(30);
/// It goes on for this long after the loud tenant has finished, since some costs come late.
const AFTERMATH: Duration = Duration::from_secs(1);

pub struct Quiet {
    client: Client,
    held: Vec<TaskId>,
    done: Arc<AtomicBool>,
    submitters: [JoinHandle<Calls>; 2],
    lister: JoinHandle<Calls>,
    /// Its own, so that it never waits for a thread that the loud tenant is using.
    runtime: Runtime,
}

/// How the tenant fared.
pub struct Seen {
    pub submits: usize,
    pub slowest: Duration,
    pub lost: usize,
    /// The first of its calls that was refused or not answered.
    pub fault: Option<String>,
}

#[derive(Default)]
struct Calls {
    count: usize,
    slowest: Duration,
    fault: Option<String>,
}

impl Quiet {
    /// Returns once its worker holds its leases.
    pub fn start(stage: &Stage) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let token = stage.token("quiet", Some("quiet"))?;
        let urls = stage.servers.iter().map(Server::url).collect::<Vec<_>>().join(",");
        let client = Client::builder(&urls).token(&token).retry_for(PATIENCE).build()?;
        let worker = Worker::builder(&client)
            .slots(2 * LEASES as u32)
            .handle(QUICK, |_, ()| async { Ok(()) })
            .handle(ENDLESS, |_, ()| std::future::pending());
        runtime.spawn(worker.build()?.run());

        // With no `lost_retries` a loss is final, so a worker that returns cannot hide it by taking the lease back.
        let endless = ENDLESS.task(&()).lost_retries(0);
        let api = stage.front().api().with_token(&token);
        let held = api.submit_all(vec![serde_json::to_value(endless)?; LEASES]);
        for &id in &held {
            api.wait_for_task(id, "a task to start", |task| task.state == TaskState::Running);
        }

        let done = Arc::<AtomicBool>::default();
        let submitter = |task: fn(usize) -> TaskSpec| {
            let (client, runtime) = (client.clone(), runtime.handle().clone());
            keep_calling(&stage.open, &done, PAUSE, move |number| {
                runtime.block_on(async {
                    tokio::time::timeout(PATIENCE, client.submit(task(number))).await
                })??;
                Ok(())
            })
        };
        let submitters =
            [submitter(|_| QUICK.task(&())), submitter(|number| QUICK.task(&()).key(number.to_string()))];
        let lister = keep_calling(&stage.open, &done, 10 * PAUSE, move |_| {
            let reply = api.request("GET", "/v1/tasks?limit=10", &[], None)?;
            if reply.status == 200 { Ok(()) } else { Err(format!("a list got {}", reply.text()).into()) }
        });
        Ok(Self { client, held, done, submitters, lister, runtime })
    }

    /// Waits for the calls that are under way, so that one that hangs is counted.
    pub fn finish(self) -> Seen {
        std::thread::sleep(AFTERMATH);
        self.done.store(true, Relaxed);
        let [plain, keyed] = self.submitters.map(|thread| thread.join().expect("no panic in a submitter"));
        let lists = self.lister.join().expect("no panic in the lister");
        let kept = self.runtime.block_on(async {
            let mut kept = 0;
            for &id in &self.held {
                let task = self.client.task(id).await?;
                kept += usize::from(task.state == TaskState::Running && task.attempts.len() == 1);
            }
            Result::Ok(kept)
        });
        let fault =
            plain.fault.or(keyed.fault).or(lists.fault).or(kept.as_ref().err().map(ToString::to_string));
        Seen {
            submits: plain.count + keyed.count,
            slowest: plain.slowest.max(keyed.slowest),
            lost: LEASES - kept.unwrap_or(0),
            fault: fault.map(|fault| format!("the quiet tenant: {fault}")),
        }
    }
}

/// Makes one call after another in a thread, and times them.
fn keep_calling(
    open: &Arc<RwLock<()>>,
    done: &Arc<AtomicBool>,
    pause: Duration,
    call: impl Fn(usize) -> Result<()> + Send + 'static,
) -> JoinHandle<Calls> {
    let (open, done) = (open.clone(), done.clone());
    std::thread::spawn(move || {
        let mut calls = Calls::default();
        // The lock is poisoned if the server did not start again.
        while let (false, Ok(open)) = (done.load(Relaxed), open.read()) {
            let began = Instant::now();
            if let Err(error) = call(calls.count) {
                calls.fault.get_or_insert(error.to_string());
            }
            calls.slowest = calls.slowest.max(began.elapsed());
            calls.count += 1;
            drop(open);
            std::thread::sleep(pause);
        }
        calls
    })
}
