//! Conversions of what a worker sends.

use std::time::Duration;

use leasehold_model::{
    Amount, Failure, MAX_DURATION, Refusal, TaskProgress, Timestamp, Token, Usage, WorkerId,
};
use leasehold_wire::{Dial, Ending, FromWorker, Hello, Holdings, Offer, Report, Wait};

use crate::v1::{self, report, worker_message::Message};
use crate::{json, malformed, read_abilities, token, unwrap_lists, wrap_lists, write_abilities};

impl From<FromWorker> for v1::WorkerMessage {
    fn from(message: FromWorker) -> Self {
        let message = match message {
            FromWorker::Hello(hello) => Message::Hello(Box::new((*hello).into())),
            FromWorker::Heartbeat(number) => Message::Heartbeat(number),
            FromWorker::Report(report) => Message::Report(report.into()),
            FromWorker::Readiness(problem) => Message::Readiness(v1::Readiness { problem }),
            FromWorker::Call(call) => Message::Call((*call).into()),
            FromWorker::Progress(token, TaskProgress { fraction, text, .. }) => {
                Message::Progress(v1::Progress { token: token.to_bytes().into(), fraction, text })
            }
            FromWorker::Usage(token, Usage { cpu_ms, peak_memory, .. }) => {
                Message::Usage(v1::Usage { token: token.to_bytes().into(), cpu_ms, peak_memory })
            }
            FromWorker::Started(token) => Message::Started(token.to_bytes().into()),
            FromWorker::Upgrading => Message::Upgrading(v1::Done {}),
            FromWorker::Drain => Message::Drain(v1::Done {}),
            FromWorker::Inventory(holdings) => Message::Inventory(holdings.into()),
            FromWorker::Goodbye => Message::Goodbye(v1::Done {}),
        };
        Self { message: Some(message) }
    }
}

impl v1::WorkerMessage {
    /// The message, or nothing if it is of a sort that this version does not know.
    pub fn into_model(self) -> Result<Option<FromWorker>, Refusal> {
        let Some(message) = self.message else { return Ok(None) };
        Ok(Some(match message {
            Message::Hello(hello) => FromWorker::Hello(Box::new((*hello).try_into()?)),
            Message::Heartbeat(number) => FromWorker::Heartbeat(number),
            Message::Report(report) => FromWorker::Report(report.try_into()?),
            Message::Readiness(readiness) => FromWorker::Readiness(readiness.problem),
            Message::Call(call) => FromWorker::Call(Box::new(call.try_into()?)),
            Message::Progress(said) => {
                FromWorker::Progress(token(&said.token)?, TaskProgress::new(said.fraction, &said.text)?)
            }
            Message::Usage(used) => {
                FromWorker::Usage(token(&used.token)?, Usage::new(used.cpu_ms, used.peak_memory))
            }
            Message::Started(bytes) => FromWorker::Started(token(&bytes)?),
            Message::Upgrading(_) => FromWorker::Upgrading,
            Message::Drain(_) => FromWorker::Drain,
            Message::Inventory(holdings) => FromWorker::Inventory(holdings.try_into()?),
            Message::Goodbye(_) => FromWorker::Goodbye,
        }))
    }
}

fn worker_id(bytes: &[u8]) -> Result<WorkerId, Refusal> {
    bytes.try_into().map(WorkerId::from_bytes).map_err(|_| malformed("a worker id has 16 bytes"))
}

impl v1::Death {
    /// The worker that has died.
    pub fn worker_id(&self) -> Result<WorkerId, Refusal> {
        worker_id(&self.worker)
    }
}

impl From<Hello> for v1::Hello {
    fn from(Hello { worker, dial, offer, draining, holdings }: Hello) -> Self {
        let abilities = write_abilities(&offer.abilities);
        let Offer { name, slots, queues, kinds, commands, exclusive, labels, resources, devices, .. } = offer;
        let resources = resources.into_iter().map(|(name, amount)| (name, amount.thousandths())).collect();
        let devices = wrap_lists(devices);
        Self {
            worker: worker.to_bytes().into(),
            incarnation: dial.incarnation,
            dial: dial.number,
            offer: Some(v1::Offer {
                name,
                slots,
                queues,
                kinds,
                commands,
                exclusive,
                labels,
                resources,
                devices,
                version: offer.version,
                secrets: offer.secrets,
                secrets_tenant: offer.secrets_tenant,
            }),
            draining,
            holdings: Some(holdings.into()),
            abilities,
        }
    }
}

impl TryFrom<v1::Hello> for Hello {
    type Error = Refusal;

    fn try_from(hello: v1::Hello) -> Result<Self, Refusal> {
        let v1::Offer {
            name,
            slots,
            queues,
            kinds,
            commands,
            exclusive,
            labels,
            resources,
            devices,
            version,
            secrets,
            secrets_tenant,
        } = hello.offer.unwrap_or_default();
        let resources = resources.into_iter().map(|(name, n)| (name, Amount::from_thousandths(n))).collect();
        let devices = unwrap_lists(devices);
        Ok(Self {
            worker: worker_id(&hello.worker)?,
            dial: Dial { incarnation: hello.incarnation, number: hello.dial },
            offer: Offer {
                abilities: read_abilities(hello.abilities)?,
                name,
                slots,
                queues,
                kinds,
                commands,
                exclusive,
                labels,
                resources,
                devices,
                tenant: None,
                version,
                secrets,
                secrets_tenant,
            },
            draining: hello.draining,
            holdings: hello.holdings.unwrap_or_default().try_into()?,
        })
    }
}

impl From<Holdings> for v1::Holdings {
    fn from(holdings: Holdings) -> Self {
        let write = |tokens: Vec<Token>| tokens.into_iter().map(|token| token.to_bytes().into()).collect();
        Self { running: write(holdings.running), ended: write(holdings.ended) }
    }
}

impl TryFrom<v1::Holdings> for Holdings {
    type Error = Refusal;

    fn try_from(holdings: v1::Holdings) -> Result<Self, Refusal> {
        let read = |tokens: &[Vec<u8>]| tokens.iter().map(|bytes| token(bytes)).collect::<Result<_, _>>();
        Ok(Self { running: read(&holdings.running)?, ended: read(&holdings.ended)? })
    }
}

impl From<Report> for v1::Report {
    fn from(report: Report) -> Self {
        let ending = match report.ending {
            Ending::Succeeded { output, exit_code } => report::Ending::Succeeded(report::Succeeded {
                output_json: output.map(Into::into),
                exit_code,
            }),
            Ending::Failed { error, exit_code, retry } => report::Ending::Failed(report::Failed {
                error: Some(v1::Error { code: error.code, message: error.message }),
                exit_code,
                permanent: !retry,
            }),
            Ending::TimedOut => report::Ending::TimedOut(v1::Done {}),
            Ending::Released { started } => {
                report::Ending::Released(report::Released { never_started: !started })
            }
            Ending::Suspended(wait) => report::Ending::Suspended(report::Suspended {
                until_ms: wait.until.map(Timestamp::as_millis),
                children: wait.children.iter().map(ToString::to_string).collect(),
                topics: wait.topics,
                spare: wait.spare,
            }),
            Ending::Postponed { after, message } => report::Ending::Postponed(report::Postponed {
                after_ms: after.as_millis().try_into().unwrap_or(u64::MAX),
                message,
            }),
            Ending::Fenced => report::Ending::Fenced(v1::Done {}),
            Ending::Lost { error } => {
                report::Ending::Lost(v1::Error { code: error.code, message: error.message })
            }
        };
        let usage = |Usage { cpu_ms, peak_memory, .. }| v1::Usage { token: Vec::new(), cpu_ms, peak_memory };
        Self { token: report.token.to_bytes().into(), ending: Some(ending), usage: report.usage.map(usage) }
    }
}

impl TryFrom<v1::Report> for Report {
    type Error = Refusal;

    fn try_from(report: v1::Report) -> Result<Self, Refusal> {
        let ending = match report.ending.ok_or_else(|| malformed("a report has no ending"))? {
            report::Ending::Succeeded(report::Succeeded { output_json, exit_code }) => {
                Ending::Succeeded { output: json(output_json)?, exit_code }
            }
            report::Ending::Failed(report::Failed { error, exit_code, permanent }) => {
                let error = error.unwrap_or_default();
                Ending::Failed {
                    error: Failure::new(error.code, error.message),
                    exit_code,
                    retry: !permanent,
                }
            }
            report::Ending::TimedOut(_) => Ending::TimedOut,
            report::Ending::Released(released) => Ending::Released { started: !released.never_started },
            report::Ending::Suspended(report::Suspended { until_ms, topics, children, spare }) => {
                let children =
                    children.iter().map(|id| id.parse()).collect::<Result<_, _>>().map_err(malformed)?;
                Ending::Suspended(Box::new(Wait {
                    until: until_ms.map(Timestamp::from_millis),
                    topics,
                    children,
                    spare,
                }))
            }
            report::Ending::Postponed(report::Postponed { after_ms, message }) => {
                Ending::Postponed { after: Duration::from_millis(after_ms).min(MAX_DURATION), message }
            }
            report::Ending::Fenced(_) => Ending::Fenced,
            report::Ending::Lost(error) => Ending::Lost { error: Failure::new(error.code, error.message) },
        };
        let usage = report.usage.map(|used| Usage::new(used.cpu_ms, used.peak_memory));
        Ok(Self { token: token(&report.token)?, ending, usage })
    }
}
