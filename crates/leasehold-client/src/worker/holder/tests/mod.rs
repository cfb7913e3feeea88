//! Stories of a worker and its servers. Each step gives what the holder then does, in words.

mod ahead;
mod attempts;
mod dialling;
mod leaving;
mod readiness;
mod reports;
mod verbs;

use leasehold_model::TaskId;
use leasehold_wire::{Ending, StopReason, ToWorker};

use super::*;

const TTL: Duration = Duration::from_secs(10);
const GRACE: Duration = Duration::from_secs(2);
const DONE: Ending = Ending::Succeeded { output: None, exit_code: None };
const STOPPED: Ending = Ending::Released { started: true };

fn token(task: u64) -> Token {
    Token { task: TaskId::new(task, 0), attempt: 1, secret: [0; 16] }
}

fn terms(task: u64) -> Terms {
    Terms { token: token(task), ttl: TTL, timeout: None, exclusive: false, is_ahead: false }
}

fn config() -> HolderConfig {
    HolderConfig {
        worker: WorkerId::from_bytes([1; 16]),
        incarnation: 1,
        offer: Offer::default(),
        servers: 1,
        drain_timeout: None,
        saves: true,
        seed: 0,
    }
}

struct Story {
    holder: Holder<Terms>,
    now: Duration,
    dial: u64,
    heartbeat: u64,
}

impl Story {
    /// A worker that is making its first dial.
    fn begin(config: HolderConfig) -> Self {
        let now = Duration::ZERO;
        let mut story = Self { holder: Holder::new(config, now), now, dial: 0, heartbeat: 0 };
        assert_eq!(story.wait(0), "dial 0");
        story
    }

    /// A worker that was welcomed at time 0.
    fn working(config: HolderConfig) -> Self {
        let mut story = Self::begin(config);
        assert_eq!(story.connect(), "hello [] []");
        assert_eq!(story.welcome(), "");
        story
    }

    fn step(&mut self, step: impl FnOnce(&mut Holder<Terms>, Duration, u64)) -> String {
        step(&mut self.holder, self.now, self.dial);
        self.holder.handle_time(self.now);
        let actions: Vec<_> = std::iter::from_fn(|| self.holder.poll_action()).collect();
        actions.into_iter().map(|action| self.tell(action)).collect::<Vec<_>>().join(", ")
    }

    /// Lets time pass, with every deadline met.
    fn wait(&mut self, millis: u64) -> String {
        let until = self.now + Duration::from_millis(millis);
        let mut told = Vec::new();
        while let Some(at) = self.holder.next_deadline().filter(|&at| at <= until) {
            self.now = at;
            told.push(self.step(|_, _, _| {}));
        }
        self.now = until;
        told.join(", ")
    }

    /// Lets time pass while the worker's process stands still.
    fn freeze(&mut self, millis: u64) {
        self.now += Duration::from_millis(millis);
    }

    fn connect(&mut self) -> String {
        self.step(|holder, now, dial| holder.handle_connected(now, dial))
    }

    fn close(&mut self) -> String {
        self.step(|holder, now, dial| holder.handle_closed(now, dial, None))
    }

    fn refuse(&mut self, code: &str) -> String {
        self.step(|holder, now, dial| holder.handle_closed(now, dial, Some(Refusal::new(code, "no"))))
    }

    /// Refuses every dial for this long, and gives all else that happens.
    fn outage(&mut self, millis: u64) -> String {
        let mut told = Vec::new();
        for _ in 0..millis {
            told.extend([self.close(), self.wait(1)]);
        }
        let parts = told.iter().flat_map(|told| told.split(", "));
        parts.filter(|part| !["", "hang up", "dial 0"].contains(part)).collect::<Vec<_>>().join(", ")
    }

    /// Waits for the next dial, and accepts it.
    fn reconnect(&mut self) -> String {
        while !matches!(self.holder.link, Link::Connecting { .. }) {
            self.wait(1);
        }
        self.connect()
    }

    fn hear(&mut self, message: ToWorker<Terms>) -> String {
        self.step(|holder, now, dial| holder.handle_message(now, dial, message))
    }

    fn welcome(&mut self) -> String {
        self.hear(ToWorker::Welcome { ttl: TTL, grace: GRACE, abilities: Default::default() })
    }

    fn answer_heartbeat(&mut self) -> String {
        self.hear(ToWorker::HeartbeatAck(self.heartbeat))
    }

    fn grant(&mut self, terms: Terms) -> String {
        self.hear(ToWorker::Grant(terms))
    }

    fn ack(&mut self, task: u64) -> String {
        self.hear(ToWorker::Ack(token(task)))
    }

    fn revoke(&mut self, task: u64) -> String {
        self.hear(ToWorker::Stop(token(task), StopReason::Lost))
    }

    fn end(&mut self, task: u64, ending: Ending) -> String {
        self.step(|holder, now, _| holder.handle_ended(now, token(task), ending, false))
    }

    fn saved(&mut self, task: u64, succeeded: bool) -> String {
        self.step(|holder, now, _| holder.handle_saved(now, token(task), succeeded))
    }

    fn drain(&mut self) -> String {
        self.step(|holder, now, _| holder.drain(now))
    }

    fn hand_back(&mut self) -> String {
        self.step(|holder, now, _| holder.hand_back(now))
    }

    fn tell(&mut self, action: Action<Terms>) -> String {
        let task = |token: Token| token.task.seq();
        let tasks = |tokens: Vec<Token>| tokens.into_iter().map(task).collect::<Vec<_>>();
        let held = |held: Holdings| format!("{:?} {:?}", tasks(held.running), tasks(held.ended));
        let fenced = |fence: Fence| format!("fenced at {:?} to {:?}", fence.stop_at, fence.kill_at);
        match action {
            Action::Dial { dial, server } => {
                self.dial = dial;
                format!("dial {server}")
            }
            Action::HangUp => "hang up".into(),
            Action::Send(FromWorker::Hello(hello)) => {
                format!("hello {}{}", held(hello.holdings), if hello.draining { " draining" } else { "" })
            }
            Action::Send(FromWorker::Heartbeat(number)) => {
                self.heartbeat = number;
                "heartbeat".into()
            }
            Action::Send(FromWorker::Report(Report { token, ending: Ending::Succeeded { .. }, .. })) => {
                format!("report {} done", task(token))
            }
            Action::Send(FromWorker::Report(Report { token, ending, .. })) => {
                format!("report {} {ending:?}", task(token))
            }
            Action::Send(FromWorker::Call(call)) => verbs::tell_call(*call),
            Action::Send(FromWorker::Progress(_, progress)) => format!("progress {}", progress.fraction),
            Action::Send(FromWorker::Usage(token, _)) => format!("usage {}", task(token)),
            Action::Send(FromWorker::Started(token)) => format!("started {}", task(token)),
            Action::Send(FromWorker::Upgrading) => "upgrading".into(),
            Action::Send(FromWorker::Inventory(holdings)) => format!("inventory {}", held(holdings)),
            Action::Send(FromWorker::Readiness(problem)) => problem.unwrap_or_else(|| "ready".into()),
            Action::Send(FromWorker::Drain) => "drain".into(),
            Action::Send(FromWorker::Goodbye) => "goodbye".into(),
            Action::Start { grant, fence: None } => format!("start {}", task(grant.token)),
            Action::Start { grant, fence: Some(fence) } => {
                format!("start {} {}", task(grant.token), fenced(fence))
            }
            Action::Stop(token) => format!("stop {}", task(token)),
            Action::MoveFence(token, fence) => format!("{} {}", task(token), fenced(fence)),
            Action::Save(report) => format!("save {}", task(report.token)),
            Action::Forget { token, saved } => {
                format!("{} {}", if saved { "erase" } else { "forget" }, task(token))
            }
            Action::Context(_, action) => verbs::tell_context(action),
            Action::Exit(Ok(())) => "exit".into(),
            Action::Exit(Err(Fatal::Duplicate)) => "exit as a duplicate".into(),
            Action::Exit(Err(Fatal::Refused(refusal))) => format!("exit saying {refusal}"),
        }
    }
}
