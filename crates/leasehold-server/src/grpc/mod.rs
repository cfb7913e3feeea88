//! The gRPC service.

mod policy;
mod submit;
mod work;

use std::sync::Arc;

use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use http::HeaderMap;
use http::header::CONTENT_TYPE;
use leasehold_engine::Request as Ask;
use leasehold_model::Refusal;
use leasehold_model::limits::REQUEST_BYTES;
use leasehold_proto::v1::read_log_request::Follow as WireFollow;
use leasehold_proto::v1::scheduler_server::{Scheduler, SchedulerServer};
use leasehold_proto::{status_from_refusal, v1};
use tonic::{Request, Response, Status, Streaming};

pub(crate) use self::policy::policy;
use crate::app::{App, not_found};
use crate::logs::{self, Follow};

/// What the encoding adds to the largest request: a few bytes for each task.
const FRAMING_BYTES: usize = 1 << 20;

pub(crate) type Grpc = SchedulerServer<Service>;

pub(crate) struct Service(Arc<App>);

pub(crate) fn service(app: Arc<App>) -> Grpc {
    SchedulerServer::new(Service(app)).max_decoding_message_size(REQUEST_BYTES + FRAMING_BYTES)
}

pub(crate) fn is_grpc(headers: &HeaderMap) -> bool {
    headers.get(CONTENT_TYPE).is_some_and(|value| value.as_bytes().starts_with(b"application/grpc"))
}

type Answer<T> = Result<Response<T>, Status>;

async fn answer<T>(work: impl Future<Output = Result<T, Refusal>>) -> Answer<T> {
    work.await.map(Response::new).map_err(status_from_refusal)
}

#[tonic::async_trait]
impl Scheduler for Service {
    type ReadLogStream = BoxStream<'static, Result<v1::LogChunk, Status>>;
    type WorkStream = BoxStream<'static, Result<v1::ServerMessages, Status>>;

    async fn submit(&self, request: Request<v1::SubmitRequest>) -> Answer<v1::SubmitReply> {
        answer(submit::submit(&self.0, request.into_inner())).await
    }

    async fn read_log(&self, request: Request<v1::ReadLogRequest>) -> Answer<Self::ReadLogStream> {
        let request = request.into_inner();
        answer(async {
            let task = request.task.parse().map_err(|_| not_found("task", request.task.escape_debug()))?;
            let follow = match request.follow() {
                WireFollow::Unspecified => Follow::No,
                WireFollow::Attempt => Follow::Attempt,
                WireFollow::Task => Follow::Task,
            };
            let attempt = (request.attempt > 0).then_some(request.attempt);
            let pieces = logs::read(self.0.clone(), task, attempt, request.offset, follow).await?;
            let chunks = pieces.map_err(status_from_refusal).map_ok(|(attempt, chunks)| {
                let chunks = chunks
                    .into_iter()
                    .map(move |chunk| Ok(v1::LogChunk { attempt, offset: chunk.offset, data: chunk.data }));
                futures_util::stream::iter(chunks)
            });
            Ok(chunks.try_flatten().boxed())
        })
        .await
    }

    async fn work(&self, request: Request<Streaming<v1::WorkerMessages>>) -> Answer<Self::WorkStream> {
        answer(async { Ok(work::open(self.0.clone(), request).await?.map_err(status_from_refusal).boxed()) })
            .await
    }

    async fn append_log(&self, request: Request<v1::AppendLogRequest>) -> Answer<v1::Done> {
        let v1::AppendLogRequest { token, offset, data } = request.into_inner();
        answer(async {
            logs::append(&self.0, leasehold_proto::token(&token)?, Some(offset), data)
                .await
                .map(|()| v1::Done {})
        })
        .await
    }

    async fn deliver(&self, request: Request<v1::Report>) -> Answer<v1::Done> {
        answer(async { self.0.report(request.into_inner().try_into()?).await.map(|()| v1::Done {}) }).await
    }

    async fn report_death(&self, request: Request<v1::Death>) -> Answer<v1::Done> {
        let death = request.into_inner();
        answer(async {
            self.0.scheduler.ask(Ask::Death(death.worker_id()?, death.incarnation)).await.map(|_| v1::Done {})
        })
        .await
    }
}
