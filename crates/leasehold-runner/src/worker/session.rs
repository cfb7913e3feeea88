//! The worker's end of one connection of the [protocol](crate::context): it turns requests into verbs.

use std::sync::Arc;

use leasehold_client::{Json, Refusal, code};
use serde::{Deserialize, Serialize};

use super::calls::{Calls, CarriedCalls, Served};
use super::heritage::Part;
use super::pause::Member;
use super::socket::Attempts;
use crate::channel::{CarriedLink, Link};
use crate::context::{REQUEST_BYTES, Reply, Request, Response, VERSION, Verb};

#[derive(Serialize, Deserialize)]
pub struct CarriedSession {
    pub link: CarriedLink,
    pub calls: CarriedCalls,
}

/// Ends when the caller hangs up, or sends what is no request.
pub async fn serve(mut link: Link, mut calls: Calls, attempts: &Attempts, member: Member) {
    loop {
        // A request is begun before the next read, so a result whose sender is killed just then is still saved.
        let (id, reply) = tokio::select! {
            biased;
            () = member.asked() => {
                member.rest(link.carry().map(|link| Part::Session(CarriedSession { link, calls: calls.carry() }))).await;
                continue;
            }
            answered = calls.next() => answered,
            request = link.receive_at_most::<Request<Json>>(REQUEST_BYTES) => {
                let Ok(request) = request else { return };
                let id = request.id;
                match read(request, attempts).and_then(|(served, verb)| calls.begin(id, served, verb)) {
                    Ok(()) => continue,
                    Err(refusal) => (id, Reply::Refused(refusal)),
                }
            }
        };
        if link.send(&Response { id, reply }, &[]).await.is_err() {
            return;
        }
    }
}

fn read(request: Request<Json>, attempts: &Attempts) -> Result<(Arc<Served>, Verb), Refusal> {
    let not_understood = |what: String| {
        let message =
            format!("the worker does not understand {what}: use the `leasehold` that it puts on PATH");
        Refusal::new(code::INVALID, message)
    };
    if request.version != VERSION {
        return Err(not_understood(format!("version {} of the calls", request.version)));
    }
    let ended = || Refusal::new(code::LEASE_LOST, "the attempt that LEASEHOLD_CONTEXT belongs to has ended");
    let served = attempts.find(&request.attempt).ok_or_else(ended)?;
    let verb = request.verb.parse().map_err(|error| not_understood(format!("this call ({error})")))?;
    Ok((served, verb))
}
