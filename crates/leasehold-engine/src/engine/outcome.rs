//! The end of an attempt, and what it means for its task.

use std::time::Duration;

use leasehold_model::{Failure, Json, Outcome, Refusal, TaskState, Token, code, format_duration};
use leasehold_record::AttemptEnd;
use leasehold_wire::{Ending, Report, StopReason};
use rand::RngExt;

use super::Engine;
use super::waits::Pause;
use crate::Incident;
use crate::placement::LeaseKey;

const LONGEST_BACKOFF: Duration = Duration::from_secs(3600);

/// How an attempt ended, and what that costs its task.
struct Verdict {
    outcome: Outcome,
    error: Option<Failure>,
    exit_code: Option<i32>,
    output: Option<Json>,
    cost: Cost,
    pause: Option<Pause>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Cost {
    Nothing,
    Retry,
    AllRetries,
    LostRetry,
}

impl Verdict {
    fn against(outcome: Outcome, cost: Cost, code: &str, message: impl Into<String>) -> Self {
        Self {
            outcome,
            error: Some(Failure::new(code, message)),
            exit_code: None,
            output: None,
            cost,
            pause: None,
        }
    }
}

pub(super) fn lease_lost(token: Token) -> Refusal {
    let message =
        format!("the lease on attempt {} of task {} has ended: stop the attempt", token.attempt, token.task);
    Refusal::new(code::LEASE_LOST, message)
}

impl Engine {
    /// Takes a worker's word on an attempt. Succeeds if the record now agrees with it.
    pub(super) fn report(&mut self, Report { token, ending, usage }: Report) -> Result<(), Refusal> {
        let reported = match ending {
            _ if self.is_left_out(token, &ending) => None,
            Ending::Succeeded { .. } => Some(Outcome::Succeeded),
            Ending::Failed { .. } => Some(Outcome::Failed),
            Ending::TimedOut => Some(Outcome::TimedOut),
            Ending::Released { .. }
            | Ending::Fenced
            | Ending::Lost { .. }
            | Ending::Suspended(_)
            | Ending::Postponed { .. } => None,
        };
        // A result that comes late is worth more than another attempt, and needs no room under a limit.
        if reported.is_some() && self.reclaimable(token).is_some() {
            self.reopen(token, None);
        }
        if let Some((is_ahead, poll)) = self.open_attempt(token).map(|it| (it.is_ahead, it.poll)) {
            if is_ahead && ending == (Ending::Released { started: false }) {
                self.withdraw(token.into());
                return Ok(());
            }
            if is_ahead {
                self.confirm_start(token);
            }
            if let Some(poll) = poll {
                self.pollers.heard_from(poll.worker, self.clocks.now());
            }
            usage.into_iter().for_each(|usage| self.set_usage(token, usage));
            let verdict = self.judge(token.into(), ending);
            self.end_attempt(token.into(), verdict);
        }
        // A hello that has crossed the acknowledgement still lists the attempt, and must not revive it.
        if let Some(end) = self.reclaimable(token).and_then(|attempt| attempt.end.clone()) {
            self.edit_attempt(token.into()).end = Some(AttemptEnd { admitted: true, ..end });
        }
        let end = self.find_task(token.task).and_then(|task| task.attempt_of(token)?.end.clone());
        if reported.is_none() || reported == end.as_ref().map(|end| end.outcome) {
            return Ok(());
        }
        let mut refusal = lease_lost(token);
        if end.and_then(|end| end.error).is_some_and(|error| error.code == code::FILES_MISSING) {
            refusal.message += ". A task that has `keep` succeeds only after POST /v1/leases/keep";
        }
        Err(refusal)
    }

    /// Whether this is how a worker says that the task's `if` has left it out.
    fn is_left_out(&self, token: Token, ending: &Ending) -> bool {
        matches!(ending, Ending::Failed { error, .. } if error.code == code::CONDITION)
            && self.open_attempt(token).is_some()
            && self.leases[LeaseKey::from(token)].profile.demand.has_condition()
    }

    pub(super) fn check_lease(&self, token: Token) -> Result<(), Refusal> {
        self.open_attempt(token)
            .or_else(|| self.reclaimable(token))
            .map(drop)
            .ok_or_else(|| lease_lost(token))
    }

    fn judge(&self, key: LeaseKey, ending: Ending) -> Verdict {
        let task = self.task(key.seq);
        let worker = &task.attempt(key.attempt).worker;
        match ending {
            Ending::Succeeded { .. } if self.leases[key].profile.keeps && self.offered(key).is_none() => {
                let message = format!("worker {worker} has not stored the files that the task is to keep");
                Verdict::against(Outcome::Lost, Cost::LostRetry, code::FILES_MISSING, message)
            }
            Ending::Succeeded { output, exit_code } => Verdict {
                outcome: Outcome::Succeeded,
                error: None,
                exit_code,
                output,
                cost: Cost::Nothing,
                pause: None,
            },
            Ending::Failed { error, exit_code, .. }
                if error.code == code::CONDITION && self.leases[key].profile.demand.has_condition() =>
            {
                Verdict {
                    exit_code,
                    ..Verdict::against(Outcome::Released, Cost::Nothing, &error.code, error.message)
                }
            }
            Ending::Failed { error, exit_code, retry } => {
                let cost = if retry { Cost::Retry } else { Cost::AllRetries };
                Verdict {
                    outcome: Outcome::Failed,
                    error: Some(error),
                    exit_code,
                    output: None,
                    cost,
                    pause: None,
                }
            }
            Ending::TimedOut => self.timed_out(key),
            Ending::Suspended(wait) => {
                let message = "it was ended so that the task could wait without a slot";
                Verdict {
                    pause: Some(Pause::Suspended(wait)),
                    ..Verdict::against(Outcome::Released, Cost::Nothing, code::SUSPENDED, message)
                }
            }
            Ending::Postponed { after, message } => {
                let colon = if message.is_empty() { "" } else { ": " };
                let message =
                    format!("it asked to be tried again in {}{colon}{message}", format_duration(after));
                Verdict {
                    pause: Some(Pause::Postponed(after)),
                    ..Verdict::against(Outcome::Released, Cost::Nothing, code::RETRY_AFTER, message)
                }
            }
            Ending::Released { started } => {
                let at_most_once = started && task.profile.lost_retries == 0;
                let cost = if at_most_once { Cost::LostRetry } else { Cost::Nothing };
                Verdict::against(
                    Outcome::Released,
                    cost,
                    code::RELEASED,
                    format!("worker {worker} handed it back"),
                )
            }
            Ending::Lost { error } => {
                Verdict::against(Outcome::Lost, Cost::LostRetry, &error.code, error.message)
            }
            Ending::Fenced => {
                let message =
                    format!("worker {worker} could not renew the lease, and stopped this exclusive attempt");
                Verdict::against(Outcome::Lost, Cost::LostRetry, code::LEASE_EXPIRED, message)
            }
        }
    }

    fn timed_out(&self, key: LeaseKey) -> Verdict {
        let task = self.task(key.seq);
        let has_expired = task.progress().error.as_ref().is_some_and(|error| error.code == code::DEADLINE);
        let was_told = task.attempt(key.attempt).stopping.is_some() && !task.is_running();
        if has_expired || (was_told && task.profile.timeout.is_none()) {
            return Verdict::against(
                Outcome::TimedOut,
                Cost::Nothing,
                code::DEADLINE,
                "it was stopped at a deadline",
            );
        }
        let timeout = format_duration(task.profile.timeout.unwrap_or_default());
        Verdict::against(
            Outcome::TimedOut,
            Cost::Retry,
            code::TIMED_OUT,
            format!("it ran past its timeout of {timeout}"),
        )
    }

    /// Closes an attempt whose worker will not report on it. `what` goes after the worker's name.
    pub(super) fn lose(&mut self, key: LeaseKey, code: &str, what: &str) {
        let (cost, note) = match self.is_ahead(key) {
            true => {
                (Cost::Nothing, ", before it had said that it started this attempt, which spends no retry")
            }
            false => (Cost::LostRetry, ""),
        };
        let message = format!("worker {} {what}{note}", self.task(key.seq).attempt(key.attempt).worker);
        self.end_attempt(key, Verdict::against(Outcome::Lost, cost, code, message));
    }

    /// Closes an attempt whose grant never arrived.
    pub(super) fn take_back(&mut self, key: LeaseKey) {
        if self.is_ahead(key) {
            return self.withdraw(key);
        }
        let message =
            format!("the lease never reached worker {}", self.task(key.seq).attempt(key.attempt).worker);
        self.end_attempt(key, Verdict::against(Outcome::Released, Cost::Nothing, code::RELEASED, message));
    }

    fn end_attempt(&mut self, key: LeaseKey, verdict: Verdict) {
        let seq = key.seq;
        let usage = self.leases.get_mut(key).and_then(|lease| lease.usage.take());
        self.keep_tempo(key, verdict.outcome);
        self.close_lease(key);
        let stopped = |outcome, code, message| Verdict::against(outcome, Cost::Nothing, code, message);
        let mut verdict = match self.task(seq).attempt(key.attempt).stopping {
            None => verdict,
            Some(StopReason::TimedOut) => self.timed_out(key),
            Some(StopReason::Superseded) => {
                stopped(Outcome::Superseded, code::SUPERSEDED, "another attempt succeeded first")
            }
            Some(_) => stopped(Outcome::Cancelled, code::CANCELLED, "the task was cancelled"),
        };
        self.meters.runs.observe(self.clocks.wall().since(self.task(seq).attempt(key.attempt).started_at));

        // The task is not running if it became final, and was perhaps retried, while this was stopping.
        let counts = self.task(seq).state() == TaskState::Running;
        let spent = counts && self.charge(seq, &mut verdict);
        self.settle_offer(key, verdict.outcome, counts);
        let Verdict { outcome, error, exit_code, output, cost, pause } = verdict;
        self.edit_attempt(key).end = Some(AttemptEnd {
            outcome,
            at: self.clocks.wall(),
            exit_code,
            error: error.clone(),
            admitted: false,
            usage,
        });

        if counts {
            self.judge_worker(key, outcome, error.as_ref());
        }
        self.announce_attempt(key, outcome, error.as_ref());
        self.span_attempt(key);
        if let (Outcome::Lost, Some(error)) = (outcome, &error) {
            self.rare_events.lost += 1;
            let task = self.task(seq);
            let (worker, error) = (task.attempt(key.attempt).worker.clone(), error.clone());
            self.draft.log(Incident::AttemptLost { task: task.id, attempt: key.attempt, worker, error });
        }
        if counts && outcome == Outcome::Succeeded {
            self.stop_attempts(seq, StopReason::Superseded);
            self.succeed(seq, output);
        } else if counts
            && outcome == Outcome::Released
            && error.as_ref().is_some_and(|it| it.code == code::CONDITION)
        {
            self.stop_attempts(seq, StopReason::Superseded);
            self.finish(seq, TaskState::Skipped, error);
        } else if !counts || self.task(seq).has_open_attempt() {
            self.settle(seq);
        } else if spent {
            self.finish(seq, TaskState::Failed, error);
        } else if let Some(pause) = pause {
            self.suspend(seq, pause);
        } else {
            let not_before = (cost == Cost::Retry).then(|| self.clocks.wall() + self.backoff(seq));
            self.set_state(seq, if not_before.is_some() { TaskState::Waiting } else { TaskState::Ready })
                .not_before = not_before;
            self.settle(seq);
        }
    }

    /// Notes what the end of an attempt says of its worker. One that dies or goes silent gets no more work anyway.
    fn judge_worker(&mut self, key: LeaseKey, outcome: Outcome, error: Option<&Failure>) {
        let attempt = self.task(key.seq).attempt(key.attempt);
        let Some(worker) = attempt.grantee.map(|it| it.worker).or(attempt.poll.map(|it| it.worker)) else {
            return;
        };
        match outcome {
            Outcome::Succeeded => self.note_success(key.seq, worker),
            Outcome::Failed | Outcome::TimedOut => self.note_failure(key.seq, worker),
            Outcome::Lost if error.is_some_and(|error| error.code == code::WORKER_FAULT) => {
                self.note_failure(key.seq, worker);
            }
            _ => {}
        }
    }

    /// Spends a task's retries, and says whether either sort has run out.
    fn charge(&mut self, seq: u64, verdict: &mut Verdict) -> bool {
        let profile = &self.task(seq).profile;
        let (retries, lost_retries) = (profile.retries.min(u32::MAX - 1), profile.lost_retries);
        let (progress, _) = self.edit(seq);
        match verdict.cost {
            Cost::Nothing => {}
            Cost::Retry => progress.failures = progress.failures.saturating_add(1),
            Cost::AllRetries => progress.failures = retries + 1,
            Cost::LostRetry => progress.losses = progress.losses.saturating_add(1),
        }
        let out_of_losses = progress.losses > lost_retries;
        if let Some(error) =
            verdict.error.as_mut().filter(|_| out_of_losses && verdict.cost == Cost::LostRetry)
        {
            error.message += &match lost_retries {
                0 => ", and a task with lost_retries of 0 is not run again".into(),
                _ => format!(", and the task has no lost_retries left (it had {lost_retries})"),
            };
        }
        out_of_losses || progress.failures > retries
    }

    /// The pause after a task's latest failure. Jitter only lengthens it, by up to a quarter.
    fn backoff(&mut self, seq: u64) -> Duration {
        let task = self.task(seq);
        let (first, doublings) = (task.profile.backoff, task.progress().failures.saturating_sub(1).min(31));
        let longest = LONGEST_BACKOFF.max(first);
        let pause = first.saturating_mul(1 << doublings).min(longest);
        (pause + pause * self.rng.random_range(0..=256) / 1024).min(longest)
    }
}
