//! The standard gRPC health check, which says what `/readyz` says.

use leasehold_api::Api;
use leasehold_proto::v1::scheduler_server::SERVICE_NAME;
use tonic::{Request, Response, Status};
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse, health_server};

type Answer<T> = Result<Response<T>, Status>;

pub(super) struct Health(pub Api);

#[tonic::async_trait]
impl health_server::Health for Health {
    type WatchStream = futures_util::stream::Empty<Result<HealthCheckResponse, Status>>;

    async fn check(&self, request: Request<HealthCheckRequest>) -> Answer<HealthCheckResponse> {
        if !["", SERVICE_NAME].contains(&request.get_ref().service.as_str()) {
            return Err(Status::not_found(format!("the only service is {SERVICE_NAME}")));
        }
        let status = match self.0.readiness() {
            Ok(_) => ServingStatus::Serving,
            Err(_) => ServingStatus::NotServing,
        };
        Ok(Response::new(HealthCheckResponse { status: status.into() }))
    }

    /// The protocol allows this answer, and a caller without a token must not be able to hold a stream.
    async fn watch(&self, _: Request<HealthCheckRequest>) -> Answer<Self::WatchStream> {
        Err(Status::unimplemented("use Check"))
    }
}
