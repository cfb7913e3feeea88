//! Refusals as gRPC statuses.

use leasehold_model::{Refusal, code};
use tonic::{Code, Status};

const CODE_KEY: &str = "leasehold-code";

/// The status that carries a refusal.
pub fn status_from_refusal(refusal: Refusal) -> Status {
    let grpc_code = match refusal.code.as_str() {
        code::NOT_FOUND => Code::NotFound,
        code::UNAUTHENTICATED => Code::Unauthenticated,
        code::FORBIDDEN => Code::PermissionDenied,
        code::CONFLICT | code::LEASE_LOST => Code::FailedPrecondition,
        code::OVERLOADED => Code::ResourceExhausted,
        code::UNAVAILABLE => Code::Unavailable,
        _ => Code::InvalidArgument,
    };
    let mut status = Status::new(grpc_code, refusal.message);
    if let Ok(value) = refusal.code.parse() {
        status.metadata_mut().insert(CODE_KEY, value);
    }
    status
}

/// The refusal that a status carries. Without one, the call may never have reached a server.
pub fn refusal_from_status(status: &Status) -> Option<Refusal> {
    Some(Refusal::new(status.metadata().get(CODE_KEY)?.to_str().ok()?, status.message()))
}
