//! The life of one host's process. It is a command under a reaper, so nothing that it starts outlives it or the worker.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::io;
use std::os::unix::net::UnixStream;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::FusedFuture;
use leasehold_client::internal::{Fence, Masking, as_base64};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::OwnedReadHalf;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::frames::{self, FromHost, ToHost, VERSION};
use super::host::{FenceMove, Gone, Host};
use super::{Ground, HostCommand, Offer};
use crate::Descriptor;
use crate::protocol::{FromReaper, Input, Invocation, ToReaper, Verdict};
use crate::worker::capture::{Stream, Tail};
use crate::worker::heritage::Part;
use crate::worker::pause::{Member, Pause};
use crate::worker::reapers::{CarriedReaper, Reaper};
use crate::worker::starting::{NotBegun, begin, unstartable};

/// How long a host's hooks may take when the worker exits.
const EXIT_GRACE: Duration = Duration::from_secs(30);
/// How long a host that has hung up has to exit, so that its status can be told. It is also how long the socket of
/// one that has exited is read.
const LAST_WORDS: Duration = Duration::from_secs(1);
/// A reaper that does not answer for this long is killed together with its host.
const REAPER_PATIENCE: Duration = Duration::from_secs(3);
const READ_BYTES: usize = 64 << 10;

/// Where a host runs.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub ground: &'a Ground,
    pub number: u32,
    /// Fires when this host has no attempts left, and is to exit.
    pub leaving: &'a CancellationToken,
    pub retiring: &'a CancellationToken,
}

/// The worker's ends of a host's socket, of its output, and of its reaper's socket.
#[derive(Serialize, Deserialize)]
struct Ends {
    socket: Descriptor,
    output: Option<Descriptor>,
    reaper: CarriedReaper,
}

impl Ends {
    fn copy(&self) -> io::Result<Self> {
        let output = self.output.as_ref().map(|output| Descriptor::of(&output.0)).transpose()?;
        Ok(Self { socket: Descriptor::of(&self.socket.0)?, output, reaper: self.reaper.copy()? })
    }
}

/// A host that is ready, as it passes to the worker's next build.
#[derive(Serialize, Deserialize)]
pub struct CarriedHost {
    pub id: u64,
    number: u32,
    pub is_retired: bool,
    last_berth: u64,
    ends: Ends,
    #[serde(with = "as_base64")]
    unread: Vec<u8>,
    #[serde(with = "as_base64")]
    unwritten: Vec<u8>,
    masking: Masking,
}

impl CarriedHost {
    /// Adds what has changed since its reader came to rest. Nothing, if the host is being killed.
    pub fn completed(self, host: &Host) -> Option<Self> {
        let (last_berth, unwritten, is_retired) =
            (host.last_berth(), host.unwritten(), host.retiring.is_cancelled());
        let masking = host.masking().clone();
        (!host.condemned.is_cancelled()).then_some(Self {
            last_berth,
            unwritten,
            is_retired,
            masking,
            ..self
        })
    }
}

/// Such a host in the next build, until it is served.
pub struct Adopted {
    pub number: u32,
    pub host: Arc<Host>,
    moves: mpsc::UnboundedReceiver<FenceMove>,
    resumption: Resumption,
}

struct Resumption {
    ends: Ends,
    unread: Vec<u8>,
    member: Member,
}

impl Adopted {
    pub fn new(carried: CarriedHost, retiring: CancellationToken, pause: &Pause) -> Self {
        let CarriedHost { id, number, last_berth, ends, unread, unwritten, masking, .. } = carried;
        let (host, moves) = Host::new(id, retiring, pause.clone());
        host.go_on(last_berth, unwritten);
        *host.masking() = masking;
        Self { number, host, moves, resumption: Resumption { ends, unread, member: pause.join() } }
    }
}

/// What has ended the service of a host.
enum End {
    HungUp,
    /// It has said something that the worker cannot accept.
    Broke(String),
    /// Its reaper's verdict, unless that has died.
    Exited(Option<Verdict>),
    Condemned,
    Overstayed,
}

/// Runs a host until none of its processes is left. `on_ready` may turn it down, and `on_end` is called as soon as it
/// must get no more attempts.
pub async fn run(
    place: Place<'_>,
    adopted: Option<Adopted>,
    on_ready: impl FnOnce(Arc<Host>, Offer) -> Result<(), String>,
    on_end: impl Fn(),
) -> Arc<Host> {
    let ((host, moves), resumption) = match adopted {
        Some(Adopted { host, moves, resumption, .. }) => ((host, moves), Some(resumption)),
        None => (Host::new(rand::random(), place.retiring.clone(), place.ground.pause.clone()), None),
    };
    let gone = serve(place, &host, moves, resumption, on_ready, &on_end).await;
    on_end();
    host.close(gone.unwrap_or_else(Gone::crashed));
    host
}

async fn launch(
    Place { ground, number, leaving, .. }: Place<'_>,
    host: &Host,
) -> Result<(UnixStream, Stream, Reaper), String> {
    let (near, far) = UnixStream::pair().map_err(unstartable)?;
    near.set_nonblocking(true).map_err(unstartable)?;
    let (stream, pipe) = Stream::open().map_err(unstartable)?;
    let reaper = match begin(
        &ground.reapers,
        invocation(&ground.command, number),
        [far.into(), pipe],
        leaving.cancelled(),
    )
    .await
    {
        Ok(reaper) => reaper,
        Err(NotBegun::Unfit(problem)) => return Err(problem),
        Err(NotBegun::Refused(verdict)) => return Err(account(Some(verdict))),
    };
    host.send(
        &ToHost::Welcome { version: VERSION, process: number, connection: &ground.command.connection },
        |_| {},
    );
    Ok((near, stream, reaper))
}

async fn serve(
    place: Place<'_>,
    host: &Arc<Host>,
    mut moves: mpsc::UnboundedReceiver<FenceMove>,
    resumption: Option<Resumption>,
    on_ready: impl FnOnce(Arc<Host>, Offer) -> Result<(), String>,
    on_end: impl Fn(),
) -> Result<Gone, String> {
    let Place { ground, number, leaving, .. } = place;
    let ((socket, stream, mut reaper), unread, member) = match resumption {
        None => (launch(place, host).await?, Vec::new(), None),
        Some(Resumption { ends, unread, member }) => {
            let stream = Stream::take_over(ends.output).map_err(unstartable)?;
            let mut reaper = Reaper::take_over(ends.reaper).map_err(unstartable)?;
            ground.pause.all_claimed().await;
            // Its last `exclusive` attempt may have ended too late for the last build to say so.
            if moves.is_empty() {
                let _ = reaper.link.send(&ToReaper::Unfence, &[]).await;
            }
            ((ends.socket.0.into(), stream, reaper), unread, Some(member))
        }
    };
    let copy =
        || Ok(Ends { socket: Descriptor::of(&socket)?, output: stream.carry()?, reaper: reaper.carry()? });
    let ends = copy().map_err(unstartable)?;
    let (reader, writer) = tokio::net::UnixStream::from_std(socket).map_err(unstartable)?.into_split();
    let mut output = Output { stream, tail: Tail::default(), host };

    let mut listening = pin!(listen(place, (reader, unread, ends), host, member, on_ready).fuse());
    let overstay = async {
        leaving.run_until_cancelled(host.spent()).await;
        leaving.cancel();
        host.send(&ToHost::Exit, |_| {});
        sleep(EXIT_GRACE).await;
        tracing::warn!("host {number} has not exited in {EXIT_GRACE:?}, and is killed");
    };
    let end = tokio::select! {
        end = &mut listening => end,
        verdict = follow(&mut reaper, &mut moves) => End::Exited(verdict),
        () = host.condemned.cancelled() => End::Condemned,
        () = overstay => End::Overstayed,
        never = host.write_to(writer) => match never {},
        never = output.copy() => match never {},
    };
    on_end();
    host.condemned.cancel();
    let gone = match end {
        End::Exited(verdict) => ended_by_itself(verdict),
        End::HungUp => {
            let patience = if leaving.is_cancelled() { EXIT_GRACE } else { LAST_WORDS };
            tokio::select! {
                verdict = follow(&mut reaper, &mut moves) => ended_by_itself(verdict),
                () = sleep(patience) => Gone::crashed("closed its socket"),
                never = output.copy() => match never {},
            }
        }
        End::Broke(problem) => Gone::crashed(problem),
        End::Condemned | End::Overstayed => Gone::Killed,
    };
    halt(reaper).await;
    // It may have sent results just before.
    if !listening.is_terminated() {
        let _ = timeout(LAST_WORDS, listening).await;
        on_end();
    }
    Ok(match (gone, output.finish().await) {
        (Gone::Crashed { how, .. }, last_lines) => Gone::Crashed { how, last_lines },
        (killed, _) => killed,
    })
}

/// A reaper gives a command only a stdout and a stderr. The shell makes the first the host's stdin, which every
/// launcher passes on, and has all that the host prints go to the second.
fn invocation(command: &HostCommand, number: u32) -> Invocation {
    Invocation {
        name: format!("host-{number}"),
        program: "/bin/sh".into(),
        args: vec!["-c".into(), format!("exec 0>&1 1>&2; {}", command.script)],
        script: None,
        env: BTreeMap::new(),
        own_program: None,
        workdir: None,
        input: Input::none(),
        fence: None,
        stop_grace: Duration::ZERO,
        memory_limit: None,
    }
}

fn unreadable(error: io::Error) -> End {
    match error.kind() {
        io::ErrorKind::InvalidData => {
            End::Broke(format!("sent a frame that the worker cannot read ({error})"))
        }
        _ => End::HungUp,
    }
}

/// A host that is a `member` of pauses has said already that it is ready.
async fn listen(
    Place { ground, number, leaving, .. }: Place<'_>,
    (socket, unread, ends): (OwnedReadHalf, Vec<u8>, Ends),
    host: &Arc<Host>,
    member: Option<Member>,
    on_ready: impl FnOnce(Arc<Host>, Offer) -> Result<(), String>,
) -> End {
    let mut socket = BufReader::with_capacity(READ_BYTES, AsyncReadExt::chain(&unread[..], socket));
    if member.is_none() {
        let accepted = match frames::read(&mut socket).await.map(|frame| frame.head) {
            Ok(FromHost::Ready { version: 1..=VERSION, kinds, queues }) => {
                on_ready(host.clone(), Offer { kinds, queues })
            }
            Ok(FromHost::Ready { version, .. }) => Err(format!(
                "speaks version {version} of the protocol, and this worker knows none after {VERSION}: upgrade `leasehold`"
            )),
            Ok(_) => Err("did not begin with `ready`".into()),
            Err(error) => return unreadable(error),
        };
        if let Err(problem) = accepted {
            return End::Broke(problem);
        }
    }
    let member = member.unwrap_or_else(|| ground.pause.join());
    loop {
        // One that is exiting is waited for, so that its hooks can run.
        let is_paused = tokio::select! {
            biased;
            () = member.asked(), if !leaving.is_cancelled() && !host.condemned.is_cancelled() => true,
            _ = socket.fill_buf() => false,
        };
        if is_paused {
            let unread = [socket.buffer(), socket.get_ref().get_ref().0].concat();
            let carried = |ends| CarriedHost {
                id: host.id,
                number,
                is_retired: false,
                last_berth: 0,
                ends,
                unread,
                unwritten: Vec::new(),
                masking: Masking::default(),
            };
            host.is_unread.send_replace(true);
            let resting =
                member.rest(ends.copy().map(|ends| Part::Host(Box::new(carried(ends)), host.clone())));
            leaving.run_until_cancelled(resting).await;
            host.is_unread.send_replace(false);
            continue;
        }
        match frames::read(&mut socket).await {
            Ok(frame) => host.deliver(frame),
            Err(error) => return unreadable(error),
        }
        // A flood of frames must not keep the worker's one thread from its heartbeats.
        tokio::task::coop::consume_budget().await;
    }
}

/// Keeps the reaper's fence at the earliest of the attempts', until it gives its verdict or dies.
async fn follow(reaper: &mut Reaper, moves: &mut mpsc::UnboundedReceiver<FenceMove>) -> Option<Verdict> {
    let mut fences = BTreeSet::new();
    loop {
        let moved = tokio::select! {
            word = reaper.link.receive() => match word.ok()? {
                FromReaper::Finished(finished) => return Some(finished.verdict),
                FromReaper::Alive(_) | FromReaper::Launching => continue,
            },
            Some(moved) = moves.recv() => moved,
        };
        let before = fences.first().map(|&(at, _)| at);
        if let Some(at) = moved.from {
            fences.remove(&(at, moved.berth));
        }
        fences.extend(moved.to.map(|at| (at, moved.berth)));
        let earliest = fences.first().map(|&(at, _)| at);
        if earliest != before {
            // The worker itself asks the attempt to stop, since a signal would reach the others too.
            let order =
                earliest.map_or(ToReaper::Unfence, |at| ToReaper::Fence(Fence { stop_at: at, kill_at: at }));
            let _ = reaper.link.send(&order, &[]).await;
        }
    }
}

/// Returns once none of the host's processes is left.
async fn halt(mut reaper: Reaper) {
    // A reaper exits when its socket is closed, once it has killed all that it runs.
    let _ = timeout(REAPER_PATIENCE, reaper.link.hang_up()).await;
    reaper.bury().await;
}

fn ended_by_itself(verdict: Option<Verdict>) -> Gone {
    match verdict {
        Some(Verdict::Fenced) => Gone::Killed,
        verdict => Gone::crashed(account(verdict)),
    }
}

/// How a host has ended, in words that follow "the host".
fn account(verdict: Option<Verdict>) -> String {
    match verdict {
        Some(Verdict::Succeeded(_)) => "exited with status 0".into(),
        Some(Verdict::Exited(status)) => format!("exited with status {status}"),
        Some(Verdict::Signalled(number)) => format!("was {}", crate::worker::attempt::killed_by(number)),
        Some(Verdict::NotStarted(error)) => format!("could not start: {}", error.message),
        Some(Verdict::WorkerUnfit(problem) | Verdict::NoRoom(problem)) => {
            format!("could not start: {problem}")
        }
        Some(
            Verdict::Stopped
            | Verdict::Killed
            | Verdict::Halted
            | Verdict::Fenced
            | Verdict::OutOfMemory { .. },
        )
        | None => "was killed".into(),
    }
}

/// What a host prints itself, which is no attempt's. It goes to the worker's stderr.
struct Output<'a> {
    host: &'a Host,
    stream: Stream,
    tail: Tail,
}

impl Output<'_> {
    async fn copy(&mut self) -> Infallible {
        let mut stderr = tokio::io::stderr();
        loop {
            let bytes = self.stream.read().await;
            let bytes = self.host.masking().pass(bytes);
            self.tail.push(&bytes);
            let _ = stderr.write_all(&bytes).await;
            let _ = stderr.flush().await;
        }
    }

    /// Gives its last lines.
    async fn finish(mut self) -> String {
        let (mut rest, mut stderr) = (Vec::new(), tokio::io::stderr());
        self.stream.drain(|bytes| rest.extend_from_slice(&self.host.masking().pass(bytes)));
        rest.extend(self.host.masking().finish());
        self.tail.push(&rest);
        // The host's attempts do not end before this does, and nobody may be reading.
        let _ = timeout(LAST_WORDS, async { stderr.write_all(&rest).await.and(stderr.flush().await) }).await;
        self.tail.into_text()
    }
}
