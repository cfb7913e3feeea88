//! The gRPC service.

mod frames;
mod health;
mod policy;
mod submit;
mod work;

use std::sync::Arc;

use axum::body::Body;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use http::HeaderMap;
use http::header::CONTENT_TYPE;
use leasehold_api::{Answered, Api, Follow, Principal};
use leasehold_model::limits::REQUEST_BYTES;
use leasehold_model::{Refusal, code};
use leasehold_proto::v1::read_log_request::Follow as WireFollow;
use leasehold_proto::v1::scheduler_server::{Scheduler, SchedulerServer};
use leasehold_proto::{status_from_refusal, v1};
use leasehold_wire::Call;
use tonic::{Request, Response, Status, Streaming};
use tonic_health::pb::health_server::HealthServer;
use tower::ServiceExt;

use self::frames::Framed;
use self::health::Health;
pub(crate) use self::policy::policy;

/// What the encoding adds to the largest request: a few bytes for each task.
pub(crate) const FRAMING_BYTES: usize = 1 << 20;

/// The scheduler's service, and the standard ones beside it.
pub(crate) struct Grpc {
    scheduler: SchedulerServer<Service>,
    health: HealthServer<Health>,
}

struct Service(Api);

impl Grpc {
    pub(crate) fn new(api: Api) -> Self {
        let scheduler = SchedulerServer::new(Service(api.clone()))
            .max_decoding_message_size(REQUEST_BYTES + FRAMING_BYTES);
        Self { scheduler, health: HealthServer::new(Health(api)) }
    }

    /// Answers a call of a method that has a [`policy()`].
    pub(crate) async fn serve(&self, request: http::Request<Body>) -> http::Response<Body> {
        const VALID: &str = "the descriptors are made by the build";
        // Reflection is rare, so it is set up for each call and not for each start.
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(leasehold_proto::DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let Ok(mut response) = match request.uri().path().split('/').nth(1) {
            Some("grpc.health.v1.Health") => self.health.clone().oneshot(request).await,
            Some("grpc.reflection.v1.ServerReflection") => {
                reflection().build_v1().expect(VALID).oneshot(request).await
            }
            Some("grpc.reflection.v1alpha.ServerReflection") => {
                reflection().build_v1alpha().expect(VALID).oneshot(request).await
            }
            _ => self.scheduler.clone().oneshot(request).await,
        };
        let framed = response.extensions_mut().remove().and_then(Framed::take);
        response.map(|body| framed.unwrap_or_else(|| Body::new(body)))
    }
}

/// A call's caller, whom the front has identified, and its message.
fn open<T>(request: Request<T>) -> Result<(Principal, T), Refusal> {
    let (_, mut extensions, message) = request.into_parts();
    let no_caller = || Refusal::new(code::FORBIDDEN, "this method does not authenticate its callers");
    Ok((extensions.remove().ok_or_else(no_caller)?, message))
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
    /// The messages go as [`Framed`].
    type WorkStream = futures_util::stream::Empty<Result<v1::ServerMessages, Status>>;

    async fn submit(&self, request: Request<v1::SubmitRequest>) -> Answer<v1::SubmitReply> {
        answer(async {
            let (principal, request) = open(request)?;
            submit::submit(&self.0, &principal, request).await
        })
        .await
    }

    async fn read_log(&self, request: Request<v1::ReadLogRequest>) -> Answer<Self::ReadLogStream> {
        answer(async {
            let (principal, request) = open(request)?;
            let task =
                request.task.parse().map_err(|_| Refusal::no_such("task", request.task.escape_debug()))?;
            let follow = match request.follow() {
                WireFollow::Unspecified => Follow::No,
                WireFollow::Attempt => Follow::Attempt,
                WireFollow::Task => Follow::Task,
            };
            let attempt = (request.attempt > 0).then_some(request.attempt);
            let (_, pieces) = self.0.read_log(&principal, task, attempt, request.offset, follow).await?;
            let chunks = pieces.map_err(status_from_refusal).map_ok(|(attempt, chunks)| {
                let chunks = chunks.into_iter().map(move |chunk| {
                    Ok(v1::LogChunk {
                        attempt,
                        offset: chunk.offset,
                        data: chunk.data,
                        dropped: chunk.dropped,
                    })
                });
                futures_util::stream::iter(chunks)
            });
            Ok(chunks.try_flatten().boxed())
        })
        .await
    }

    async fn work(&self, request: Request<Streaming<v1::WorkerMessages>>) -> Answer<Self::WorkStream> {
        let route = work::Route::of(request.metadata());
        let (principal, inbound) = open(request).map_err(status_from_refusal)?;
        let messages = work::open(&self.0, &principal, inbound, route).await.map_err(status_from_refusal)?;
        let mut response = Response::new(futures_util::stream::empty());
        response.extensions_mut().insert(Framed::new(messages));
        Ok(response)
    }

    async fn append_log(&self, request: Request<v1::AppendLogRequest>) -> Answer<v1::Done> {
        answer(async {
            let (principal, v1::AppendLogRequest { token, offset, data }) = open(request)?;
            self.0.append_log(&principal, leasehold_proto::token(&token)?, Some(offset), data).await?;
            Ok(v1::Done {})
        })
        .await
    }

    async fn ask(&self, request: Request<v1::Call>) -> Answer<v1::Answer> {
        let (principal, call) = open(request).map_err(status_from_refusal)?;
        let (number, bytes) = (call.number, call.verb_json.len());
        let answered = async {
            let Call { token, verb, .. } = self.0.parse(&principal, bytes, move || call.try_into()).await?;
            self.0.call(&principal, token, verb).await
        };
        match answered.await {
            Ok(Answered { answer, room }) => {
                let mut response = Response::new(v1::Answer::new(number, Ok(&answer)));
                // The front keeps the room for as long as it has the reply.
                response.extensions_mut().insert(Arc::new(room));
                Ok(response)
            }
            // These are no verdict on the verb, and a client repeats the call.
            Err(refusal)
                if [code::UNAVAILABLE, code::OVERLOADED, code::UNAUTHENTICATED].contains(&&*refusal.code) =>
            {
                Err(status_from_refusal(refusal))
            }
            Err(refusal) => Ok(Response::new(v1::Answer::new(number, Err(&refusal)))),
        }
    }

    async fn deliver(&self, request: Request<v1::Report>) -> Answer<v1::Done> {
        answer(async {
            let (principal, report) = open(request)?;
            self.0.report(&principal, report.try_into()?).await?;
            Ok(v1::Done {})
        })
        .await
    }

    async fn report_death(&self, request: Request<v1::Death>) -> Answer<v1::Done> {
        answer(async {
            let (principal, death) = open(request)?;
            self.0.report_death(&principal, death.worker_id()?, death.incarnation).await?;
            Ok(v1::Done {})
        })
        .await
    }
}
