//! Conversions of what a server sends to a worker.

use std::time::Duration;

use leasehold_model::limits::LOG_HALF_BYTES;
use leasehold_model::{MAX_DURATION, Refusal, Run, Timestamp};
use leasehold_wire::{
    About, Assignment, Situation, StopReason, Terms, ToWorker, USUAL_DISCONNECT_GRACE, USUAL_STOP_GRACE,
};

use crate::v1::{self, grant::Work, server_message::Message};
use crate::{json, malformed, read_abilities, token, unwrap_lists, wrap_lists, write_abilities};

fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

impl From<ToWorker<Box<Assignment>>> for v1::ServerMessage {
    fn from(message: ToWorker<Box<Assignment>>) -> Self {
        let message = match message {
            ToWorker::Welcome { ttl, grace, abilities } => Message::Welcome(v1::Welcome {
                ttl_ms: millis(ttl),
                disconnect_grace_ms: Some(millis(grace)),
                abilities: write_abilities(&abilities),
            }),
            ToWorker::HeartbeatAck(number) => Message::HeartbeatAck(number),
            ToWorker::Grant(assignment) => Message::Grant(Box::new((*assignment).into())),
            ToWorker::Ack(token) => Message::Ack(token.to_bytes().into()),
            ToWorker::Stop(token, reason) => {
                Message::Stop(v1::Stop { token: token.to_bytes().into(), reason: reason.to_string() })
            }
            ToWorker::Recall(token) => Message::Recall(token.to_bytes().into()),
            ToWorker::Audit => Message::Audit(v1::Done {}),
            ToWorker::Answer(number, answer) => Message::Answer(v1::Answer::new(number, answer.as_deref())),
        };
        Self { message: Some(message) }
    }
}

impl v1::ServerMessage {
    /// The message, or nothing if it is of a sort that this version does not know.
    pub fn into_model(self) -> Result<Option<ToWorker<Box<Assignment>>>, Refusal> {
        let Some(message) = self.message else { return Ok(None) };
        Ok(Some(match message {
            Message::Welcome(welcome) => ToWorker::Welcome {
                ttl: Duration::from_millis(welcome.ttl_ms),
                grace: welcome.disconnect_grace_ms.map_or(USUAL_DISCONNECT_GRACE, Duration::from_millis),
                abilities: read_abilities(welcome.abilities)?,
            },
            Message::HeartbeatAck(number) => ToWorker::HeartbeatAck(number),
            Message::Grant(grant) => ToWorker::Grant(Box::new((*grant).try_into()?)),
            Message::Ack(bytes) => ToWorker::Ack(token(&bytes)?),
            Message::Stop(stop) => {
                // A stop for a reason of a later release is still a stop, and the lease may have passed on.
                ToWorker::Stop(token(&stop.token)?, stop.reason.parse().unwrap_or(StopReason::Lost))
            }
            Message::Recall(bytes) => ToWorker::Recall(token(&bytes)?),
            Message::Audit(_) => ToWorker::Audit,
            Message::Answer(answer) => ToWorker::Answer(answer.number, answer.into_model()),
        }))
    }
}

impl From<Assignment> for v1::Grant {
    fn from(assignment: Assignment) -> Self {
        let Terms { token, ttl, timeout, exclusive, is_ahead } = assignment.terms;
        let Situation { now, has_saved, is_last_try, is_hedged, is_at_most_once } = assignment.situation;
        let About { name, key, queue, schedule, parent, meta, traceparent } = assignment.about;
        Self {
            token: token.to_bytes().into(),
            task: token.task.to_string(),
            attempt: token.attempt,
            ttl_ms: millis(ttl),
            timeout_ms: timeout.map(millis),
            exclusive,
            is_ahead,
            work: match assignment.run {
                Some(Run::Shell(script)) => Some(Work::Shell(script)),
                Some(Run::Args(values)) => Some(Work::Args(v1::Strings { values })),
                None => assignment.kind.map(Work::Kind),
            },
            input_json: assignment.input.map(Into::into),
            item_json: assignment.item.map(Into::into),
            needs_json: assignment.needs.map(Into::into),
            states_json: assignment.states.map(Into::into),
            env: assignment.env,
            workdir: assignment.workdir,
            tenant: assignment.tenant,
            job: assignment.job.map(|job| job.to_string()),
            scheduled_at_ms: assignment.scheduled_at.map(Timestamp::as_millis),
            devices: wrap_lists(assignment.devices),
            interpreter: assignment.shell,
            condition: assignment.condition,
            files_json: assignment
                .files
                .map(|files| serde_json::to_string(&files).expect("it has only lists of text")),
            stop_grace_ms: Some(assignment.stop_grace).filter(|it| *it != USUAL_STOP_GRACE).map(millis),
            idle_timeout_ms: assignment.idle_timeout.map(millis),
            secrets: assignment.secrets,
            memory_bytes: assignment.memory,
            log_half_bytes: Some(assignment.log_half).filter(|it| *it != LOG_HALF_BYTES),
            now_ms: now.map(Timestamp::as_millis),
            has_saved,
            is_last_try,
            is_hedged,
            is_at_most_once,
            name,
            key,
            queue,
            schedule,
            parent: parent.map(|parent| parent.to_string()),
            meta,
            traceparent,
        }
    }
}

impl TryFrom<v1::Grant> for Assignment {
    type Error = Refusal;

    fn try_from(grant: v1::Grant) -> Result<Self, Refusal> {
        let (run, kind) = match grant.work {
            Some(Work::Kind(kind)) => (None, Some(kind)),
            Some(Work::Shell(script)) => (Some(Run::Shell(script)), None),
            Some(Work::Args(args)) => (Some(Run::Args(args.values)), None),
            None => (None, None),
        };
        Ok(Self {
            terms: Terms {
                token: token(&grant.token)?,
                ttl: Duration::from_millis(grant.ttl_ms),
                timeout: grant.timeout_ms.map(Duration::from_millis),
                exclusive: grant.exclusive,
                is_ahead: grant.is_ahead,
            },
            run,
            kind,
            input: json(grant.input_json)?,
            item: json(grant.item_json)?,
            needs: json(grant.needs_json)?,
            states: json(grant.states_json)?,
            env: grant.env,
            workdir: grant.workdir,
            tenant: grant.tenant,
            job: grant.job.map(|job| job.parse()).transpose().map_err(malformed)?,
            scheduled_at: grant.scheduled_at_ms.map(Timestamp::from_millis),
            devices: unwrap_lists(grant.devices),
            shell: grant.interpreter,
            condition: grant.condition,
            files: grant.files_json.map(|text| serde_json::from_str(&text)).transpose().map_err(malformed)?,
            stop_grace: grant.stop_grace_ms.map_or(USUAL_STOP_GRACE, Duration::from_millis).min(MAX_DURATION),
            idle_timeout: grant.idle_timeout_ms.map(|ms| Duration::from_millis(ms).min(MAX_DURATION)),
            secrets: grant.secrets,
            memory: grant.memory_bytes,
            log_half: grant.log_half_bytes.unwrap_or(LOG_HALF_BYTES),
            situation: Situation {
                now: grant.now_ms.map(Timestamp::from_millis),
                has_saved: grant.has_saved,
                is_last_try: grant.is_last_try,
                is_hedged: grant.is_hedged,
                is_at_most_once: grant.is_at_most_once,
            },
            about: About {
                name: grant.name,
                key: grant.key,
                queue: grant.queue,
                schedule: grant.schedule,
                parent: grant.parent.map(|id| id.parse()).transpose().map_err(malformed)?,
                meta: grant.meta,
                traceparent: grant.traceparent,
            },
        })
    }
}
