//! One task at each bound of its context. It is filled until it is refused, the server is killed, and all is read back.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use clap::ValueEnum;
use futures_util::{StreamExt, stream};
use leasehold_client::{Client, Context, HandlerError, Kind, TaskId, TaskState, Worker};
use leasehold_model::code;
use leasehold_model::limits::{
    CHILDREN, EVENT_BYTES, MAILBOX_BYTES, MAILBOX_MESSAGES, NEEDS_BYTES, SAVED_BYTES, SAVED_NAMES,
    TASK_EVENT_BYTES, TASK_EVENTS, VALUE_BYTES,
};

use crate::Result;
use crate::figures::MIB;
use crate::rig::{IDLE, Rig, Store};

/// Each takes the size of an item, and gives how many items it has found.
const SAVER: Kind<usize, u64> = Kind::new("saver");
const EMITTER: Kind<usize, u64> = Kind::new("emitter");
const PARENT: Kind<usize, u64> = Kind::new("parent");
const RECEIVER: Kind<usize, u64> = Kind::new("receiver");
const CHILD: Kind<usize, String> = Kind::new("child");
const SMALL: usize = 200;
/// The bytes of the items that are under way at once.
const IN_FLIGHT: usize = 64 << 10;

type Handled = std::result::Result<u64, HandlerError>;

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Bound {
    Names,
    SavedBytes,
    Events,
    EventBytes,
    Children,
    JoinBytes,
    Messages,
    MessageBytes,
}

impl Bound {
    /// The task that fills it, the size of each item, and how many fit.
    fn case(self) -> (Kind<usize, u64>, usize, u64) {
        let large = |kind, bytes: u64| (kind, VALUE_BYTES, bytes / VALUE_BYTES as u64);
        match self {
            Self::Names => (SAVER, SMALL, SAVED_NAMES.into()),
            Self::SavedBytes => large(SAVER, SAVED_BYTES),
            Self::Events => (EMITTER, SMALL, TASK_EVENTS),
            Self::EventBytes => (EMITTER, EVENT_BYTES, TASK_EVENT_BYTES / EVENT_BYTES as u64),
            Self::Children => (PARENT, SMALL, CHILDREN.into()),
            Self::JoinBytes => large(PARENT, NEEDS_BYTES as u64),
            Self::Messages => (RECEIVER, SMALL, MAILBOX_MESSAGES.into()),
            Self::MessageBytes => large(RECEIVER, MAILBOX_BYTES),
        }
    }
}

#[derive(clap::Args)]
pub struct Arguments {
    /// The bounds to try, by default all
    bounds: Vec<Bound>,
    #[arg(long, default_value = "sqlite")]
    store: Store,
}

/// A string whose JSON has this many bytes.
fn text(bytes: usize) -> String {
    "x".repeat(bytes - 2)
}

/// Adds items until one is refused as too large, and then has the task wait for the server to be killed.
async fn fill<F>(bytes: usize, add: impl Fn(u64) -> F) -> Handled
where
    F: Future<Output = std::result::Result<(), HandlerError>>,
{
    let mut added = stream::iter(0..).map(add).buffered(IN_FLIGHT.div_ceil(bytes));
    while let Some(added) = added.next().await {
        match added {
            Err(error) if error.code() == code::TOO_LARGE => break,
            added => added?,
        }
    }
    Err(HandlerError::retry_after(Duration::from_secs(2), "it is full"))
}

async fn save(context: Context, bytes: usize) -> Handled {
    if context.attempt() == 1 {
        return fill(bytes, async |index| context.save(format!("{index}"), &text(bytes)).await).await;
    }
    let mut found = 0;
    for index in 0..SAVED_NAMES * 2 {
        found +=
            u64::from(context.load(format!("{index}")).await?.is_some_and(|it: String| it == text(bytes)));
    }
    Ok(found)
}

async fn emit(context: Context, bytes: usize) -> Handled {
    if context.attempt() == 1 {
        return fill(bytes, async |_| context.emit(&text(bytes)).await).await;
    }
    Ok(0)
}

/// Children with large outputs fill a join long before they fill their parent.
async fn spawn(context: Context, bytes: usize) -> Handled {
    let most = (NEEDS_BYTES / bytes + 1).min(CHILDREN as usize + 1) as u64;
    let spawn = |index| context.spawn(format!("{index}"), CHILD.task(&bytes));
    let spawned: Vec<_> =
        stream::iter(0..most).map(spawn).buffered(IN_FLIGHT.div_ceil(bytes)).collect().await;
    let mut children: Vec<TaskId> = spawned.into_iter().flatten().collect();
    loop {
        match context.join::<String>(&children).await {
            Err(error) if error.code() == code::TOO_LARGE => _ = children.pop(),
            outputs => return Ok(outputs?.iter().filter(|output| **output == text(bytes)).count() as u64),
        }
    }
}

async fn receive(context: Context, bytes: usize) -> Handled {
    let mut found = 0;
    while let Some(message) =
        context.receive::<String>(format!("{found}"), "mail", Some(Duration::ZERO)).await?
    {
        found += u64::from(message == text(bytes));
    }
    Ok(found)
}

/// Sends messages until one is refused as too large.
async fn send(client: &Client, id: TaskId, bytes: usize) -> Result<()> {
    let message = text(bytes);
    let mut sent =
        stream::repeat(()).map(|()| client.send(id, "mail", &message)).buffered(IN_FLIGHT.div_ceil(bytes));
    while let Some(sent) = sent.next().await {
        match sent {
            Err(error) if error.code() == Some(code::TOO_LARGE) => break,
            sent => _ = sent?,
        }
    }
    Ok(())
}

/// Runs one plain task after another, and keeps the longest time that one took.
async fn probe(client: &Client, longest: &mut Duration) -> Result<Infallible> {
    loop {
        let began = Instant::now();
        client.wait(client.submit(IDLE.task(&String::new())).await?.id).await?;
        *longest = began.elapsed().max(*longest);
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// Does the work while plain tasks go on beside it, and gives how long it took.
async fn beside(
    client: &Client,
    longest: &mut Duration,
    work: impl Future<Output = Result<()>>,
) -> Result<f64> {
    let began = Instant::now();
    tokio::select! {
        done = work => done.map(|()| began.elapsed().as_secs_f64()),
        Err(error) = probe(client, longest) => Err(error),
    }
}

async fn try_bound(bound: Bound, store: Store) -> Result<()> {
    let (mut rig, (kind, bytes, limit)) = (Rig::on(store, &[])?, bound.case());
    let (client, mut longest) = (rig.client.clone(), Duration::ZERO);
    rig.add_worker(rig.idle_worker().0)?;
    let worker = Worker::builder(&client).slots(100).dir(rig.cluster.dir().join("worker"));
    let worker = worker.handle(SAVER, save).handle(EMITTER, emit).handle(PARENT, spawn);
    rig.add_worker(worker.handle(CHILD, async |_, bytes| Ok(text(bytes))))?;

    let id = client.submit(kind.task(&bytes)).await?.id;
    let filling = beside(&client, &mut longest, async {
        if matches!(bound, Bound::Messages | Bound::MessageBytes) {
            return send(&client, id, bytes).await;
        }
        while matches!(client.task(id).await?.state, TaskState::Ready | TaskState::Running) {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(())
    });
    let (filling, first_peak) = (filling.await?, rig.server.pid().peak_memory());
    rig.server.kill();
    rig.server.start_again();
    rig.spawn_worker(Worker::builder(&client).handle(RECEIVER, receive))?;

    let mut found = 0;
    let reading = beside(&client, &mut longest, async {
        let task = client.wait(id).await?;
        found =
            task.output.ok_or_else(|| format!("the task has {}: {:?}", task.state, task.error))?.parse()?;
        let mut events = client.events(id).stream();
        while events.next().await.transpose()?.is_some() {
            found += 1;
        }
        Ok(())
    });
    let (reading, peak) = (reading.await?, first_peak.max(rig.server.pid().peak_memory()) as f64 / MIB);
    let (name, longest) = (format!("{bound:?}"), longest.as_secs_f64());
    println!("{name:14} {found:8} {bytes:8} {filling:8.1} {reading:8.1} {peak:9.0} {longest:14.2}");
    if found != limit {
        return Err(format!("{found} were read back, and the limit is {limit}").into());
    }
    Ok(())
}

pub async fn run(Arguments { bounds, store }: Arguments) -> Result<()> {
    println!("{:14}    items    bytes  fill, s  read, s peak, MiB  plain task, s", format!("on {store}"));
    for &bound in if bounds.is_empty() { Bound::value_variants() } else { &bounds } {
        try_bound(bound, store).await?;
    }
    Ok(())
}
