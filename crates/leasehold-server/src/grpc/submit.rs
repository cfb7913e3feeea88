//! The `Submit` call: several independent submissions in one message.

use std::sync::Arc;

use futures_util::future::join_all;
use leasehold_api::{Api, Principal, RequestName, Sent};
use leasehold_model::limits::BATCH_TASKS;
use leasehold_model::{Refusal, TaskSpec, TraceParent, code, read_task};
use leasehold_proto::v1;

/// Bounds the memory of one call, whose tasks may each be two bytes on the wire.
const TASKS_PER_CALL: usize = 4 * BATCH_TASKS;
/// Once the refusals in one reply have this many bytes, each further one keeps only its start.
const REFUSAL_BYTES: usize = 1 << 20;
const START_CHARACTERS: usize = 80;

pub(super) async fn submit(
    api: &Api,
    principal: &Principal,
    request: v1::SubmitRequest,
) -> Result<v1::SubmitReply, Refusal> {
    let tasks = request.submissions.iter().flat_map(|submission| &submission.tasks_json);
    let (count, bytes) = tasks.fold((0, 0), |(count, bytes), task| (count + 1, bytes + task.len()));
    if request.submissions.len() > 1 && count.max(request.submissions.len()) > TASKS_PER_CALL {
        return Err(Refusal::new(
            code::TOO_LARGE,
            format!("one call has at most {TASKS_PER_CALL} tasks in all its submissions"),
        ));
    }
    let read: Vec<_> = api
        .parse(principal, bytes, || Ok(request.submissions.into_iter().map(read_submission).collect()))
        .await?;
    let receipts = join_all(read.into_iter().map(|read| async {
        let Submission { specs, trace, name } = read?;
        api.submit_tasks(principal, specs, trace, name).await
    }));

    let (mut results, mut refusal_bytes) = (Vec::new(), 0);
    for receipt in receipts.await {
        let mut result = v1::Submitted::default();
        match receipt {
            Ok(receipt) => {
                for (position, (id, duplicate)) in (0..).zip(receipt) {
                    result.ids.push(id.to_string());
                    if duplicate {
                        result.duplicates.push(position);
                    }
                }
            }
            // The client makes the whole call again, which is harmless.
            Err(refusal) if refusal.code == code::UNAVAILABLE => return Err(refusal),
            Err(Refusal { code, mut message, .. }) => {
                refusal_bytes += message.len();
                if refusal_bytes > REFUSAL_BYTES {
                    message = message.chars().take(START_CHARACTERS).collect();
                }
                result.refusal = Some(v1::Error { code, message });
            }
        }
        results.push(result);
    }
    Ok(v1::SubmitReply { results })
}

struct Submission {
    specs: Vec<Arc<TaskSpec>>,
    trace: Option<TraceParent>,
    name: Option<RequestName>,
}

fn read_submission(submission: v1::Submission) -> Result<Submission, Refusal> {
    let v1::Submission { tasks_json, request_id, first_try, traceparent } = submission;
    let count = tasks_json.len();
    if count > BATCH_TASKS {
        return Err(Refusal::new(
            code::TOO_LARGE,
            format!("a batch has at most {BATCH_TASKS} tasks, and this has {count}: split it"),
        ));
    }
    let specs = tasks_json.iter().enumerate().map(|(position, json)| {
        read_task(json).map(Arc::new).map_err(|refusal| match count {
            1 => refusal,
            _ => Refusal::new(refusal.code, format!("tasks[{position}]: {}", refusal.message)),
        })
    });
    let sent = if first_try { Sent::First } else { Sent::Again };
    let name = (!request_id.is_empty())
        .then(|| RequestName::new(&request_id, sent, tasks_json.iter().map(|json| &json[..])));
    let trace = TraceParent::parse(&traceparent);
    Ok(Submission { specs: specs.collect::<Result<_, _>>()?, trace, name: name.transpose()? })
}
