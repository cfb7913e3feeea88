//! Running attempts: starting them, and the four reasons to stop them.

use std::time::Duration;

use leasehold_model::{Token, Usage};
use leasehold_wire::{AHEAD_PATIENCE, Ending, FromWorker, Report, StopReason, Terms};

use super::{Action, Fence, Grant, Holder, Link, Mode, in_order};

#[derive(Debug)]
pub(super) struct Running {
    pub ttl: Duration,
    pub times_out_at: Option<Duration>,
    /// The fence of an `exclusive` attempt, for as long as a renewal may move it.
    pub moving_fence: Option<Fence>,
    /// The first reason that there was to stop it.
    stopping: Option<Reason>,
    usage: Option<Usage>,
    /// Of one that was granted ahead: if it ends before this, it has been short.
    pub is_short_until: Option<Duration>,
}

#[derive(Clone, Copy, Debug)]
enum Reason {
    Revoked,
    HandedBack,
    TimedOut,
    Fenced,
}

impl Running {
    pub fn is_stopping(&self) -> bool {
        self.stopping.is_some()
    }

    /// Its entry in `stop_times`.
    fn next_stop(&self) -> Option<(Duration, Reason)> {
        let timeout = self.times_out_at.map(|at| (at, Reason::TimedOut));
        let fence = self.moving_fence.map(|fence| (fence.stop_at, Reason::Fenced));
        timeout.into_iter().chain(fence).min_by_key(|&(at, _)| at).filter(|_| self.stopping.is_none())
    }

    /// An executor knows that it was stopped, but not why.
    fn explain(&self, ending: Ending) -> Ending {
        match (self.stopping, ending) {
            (Some(Reason::TimedOut), Ending::Released { .. }) => Ending::TimedOut,
            (Some(Reason::Fenced), Ending::Released { started: true }) => Ending::Fenced,
            (Some(Reason::Revoked | Reason::HandedBack), Ending::Fenced) => {
                Ending::Released { started: true }
            }
            (_, ending) => ending,
        }
    }
}

/// The last tenth of the ttl is for the kill to take effect, and for clocks that run at different rates.
fn fence(renewed_at: Duration, ttl: Duration) -> Fence {
    Fence { stop_at: renewed_at + ttl * 8 / 10, kill_at: renewed_at + ttl * 9 / 10 }
}

impl<G: Grant> Holder<G> {
    /// Nothing of an attempt is left running. If some of its log or its files are unsent, its report waits for
    /// [`Self::handle_log_sent`].
    pub fn handle_ended(&mut self, now: Duration, token: Token, ending: Ending, log_unsent: bool) {
        let Some(running) = self.running.remove(&token) else { return };
        if let Some((at, _)) = running.next_stop() {
            self.stop_times.remove(&(at, token));
        }
        // Time that a broken worker spent on trying to start an attempt is not the task's.
        let is_blameless = self.problem.is_some() && ending == Ending::Released { started: false };
        let ending = if is_blameless { ending } else { running.explain(ending) };
        let ending = self.end_calls(token, ending);
        self.gather_after(now, &running);
        self.keep(now, Report { token, ending, usage: running.usage }, running.ttl, log_unsent);
        self.tend_ahead(now);
        self.leave_if_done(now);
    }

    pub(super) fn accept(&mut self, now: Duration, grant: G) {
        let terms = grant.terms();
        let token = terms.token;
        if self.running.contains_key(&token) || self.ended.contains_key(&token) {
            return;
        }
        if let Link::Open(heartbeats) = &mut self.link {
            heartbeats.keep_within(terms.ttl);
        }
        let fence = self.renewed_at.filter(|_| terms.exclusive).map(|at| fence(at, terms.ttl));
        let too_late = terms.exclusive && fence.is_none_or(|fence| fence.stop_at <= now);
        if too_late || self.problem.is_some() || self.mode != Mode::Working {
            self.give_back(now, &grant);
        } else if terms.is_ahead {
            self.accept_ahead(now, grant);
        } else {
            self.start(now, grant, fence);
        }
    }

    pub(super) fn start(&mut self, now: Duration, grant: G, fence: Option<Fence>) {
        let Terms { token, ttl, timeout, is_ahead, .. } = grant.terms();
        let running = self.begin_running(token, ttl, timeout.map(|timeout| now + timeout), fence);
        running.is_short_until = is_ahead.then(|| now + AHEAD_PATIENCE);
        self.actions.push_back(Action::Start { grant, fence });
    }

    pub(super) fn begin_running(
        &mut self,
        token: Token,
        ttl: Duration,
        times_out_at: Option<Duration>,
        moving_fence: Option<Fence>,
    ) -> &mut Running {
        let running =
            Running { ttl, times_out_at, moving_fence, stopping: None, usage: None, is_short_until: None };
        self.stop_times.extend(running.next_stop().map(|(at, _)| (at, token)));
        self.running.entry(token).insert_entry(running).into_mut()
    }

    /// A running attempt has used this much, which goes into its report. With `is_shown`, the server is told now too.
    pub fn handle_usage(&mut self, token: Token, usage: Usage, is_shown: bool) {
        let Some(running) = self.running.get_mut(&token) else { return };
        running.usage = Some(usage);
        if is_shown && self.link.is_open() {
            self.send(FromWorker::Usage(token, usage));
        }
    }

    /// The server has answered what was sent at `sent_at`.
    pub(super) fn renew(&mut self, now: Duration, sent_at: Duration) {
        self.renewed_at = Some(sent_at);
        self.stop_overdue(now);
        // A fence that has been reached stays, since the keeper may have acted on it.
        let moves = |running: &Running| running.moving_fence.is_some_and(|fence| now < fence.stop_at);
        for token in
            in_order(self.running.iter().filter(|(_, running)| moves(running)).map(|(token, _)| token))
        {
            let running = self.running.get_mut(&token).expect("it was listed just now");
            if let Some((at, _)) = running.next_stop() {
                self.stop_times.remove(&(at, token));
            }
            let fence = fence(sent_at, running.ttl);
            running.moving_fence = Some(fence);
            self.stop_times.extend(running.next_stop().map(|(at, _)| (at, token)));
            self.actions.push_back(Action::MoveFence(token, fence));
        }
    }

    /// The server says to stop. For any reason but its loss, the lease is renewed until the attempt has ended.
    pub(super) fn revoke(&mut self, token: Token, reason: StopReason) {
        self.stop(token, Reason::Revoked);
        // Later heartbeats may be answered though this lease has passed on.
        if let Some(running) = self.running.get_mut(&token).filter(|_| reason == StopReason::Lost) {
            running.moving_fence = None;
        }
    }

    /// The server has refused a call with `lease_lost`.
    pub(super) fn stop_revoked(&mut self, token: Token) {
        self.stop(token, Reason::Revoked);
    }

    pub(super) fn stop_all(&mut self) {
        for token in in_order(self.running.keys()) {
            self.stop(token, Reason::HandedBack);
        }
    }

    pub(super) fn stop_overdue(&mut self, now: Duration) {
        while let Some(&(at, token)) = self.stop_times.first()
            && at <= now
        {
            let (_, reason) = self.running[&token].next_stop().expect("it has a stop time");
            self.stop(token, reason);
        }
    }

    fn stop(&mut self, token: Token, reason: Reason) {
        let Some(running) = self.running.get_mut(&token).filter(|running| running.stopping.is_none()) else {
            return;
        };
        if let Some((at, _)) = running.next_stop() {
            self.stop_times.remove(&(at, token));
        }
        running.stopping = Some(reason);
        let why = match reason {
            Reason::Revoked => "the server has cancelled it, or no longer counts it as this worker's",
            Reason::HandedBack => "the worker is leaving",
            Reason::TimedOut => "its time is up",
            Reason::Fenced => "it is exclusive, and its lease was not renewed in time",
        };
        tracing::info!("stopping attempt {} of {}: {why}", token.attempt, token.task);
        self.actions.push_back(Action::Stop(token));
    }
}
