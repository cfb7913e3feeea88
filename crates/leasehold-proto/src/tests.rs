//! Sessions between releases.

use std::time::Duration;

use leasehold_model::{TaskId, Token, WorkerId, code};
use leasehold_wire::{Abilities, Dial, FromWorker, Hello, Holdings, Offer, ToWorker};
use prost::Message;

use crate::v1;

fn hello(abilities: Abilities) -> FromWorker {
    FromWorker::Hello(Box::new(Hello {
        worker: WorkerId::from_bytes([1; 16]),
        dial: Dial::default(),
        offer: Offer { abilities, ..Offer::default() },
        draining: false,
        holdings: Holdings::default(),
    }))
}

fn sent<M: Message + Default>(message: M) -> M {
    M::decode(message.encode_to_vec().as_slice()).unwrap()
}

fn words(count: usize, bytes: usize) -> Abilities {
    (0..count).map(|number| format!("{number:0bytes$}")).collect()
}

#[test]
fn abilities_cross_in_both_directions() {
    for abilities in [Abilities::default(), words(2, 5), words(Abilities::MOST, 255)] {
        let hello = hello(abilities.clone());
        assert_eq!(sent(v1::WorkerMessage::from(hello.clone())).into_model(), Ok(Some(hello)));
        let welcome =
            ToWorker::Welcome { ttl: Duration::from_secs(1), grace: Duration::from_secs(3), abilities };
        let read = sent(v1::ServerMessage::from(welcome.clone())).into_model();
        assert_eq!(read, Ok(Some(welcome)));
    }
}

#[test]
fn abilities_past_their_bounds_are_refused() {
    for abilities in [words(Abilities::MOST + 1, 5), words(1, 256), ["a\nb"].into_iter().collect()] {
        let refusal = v1::WorkerMessage::from(hello(abilities.clone())).into_model().unwrap_err();
        assert!(refusal.code == code::INVALID && refusal.message.contains("abilities"), "{refusal}");
        let welcome =
            ToWorker::Welcome { ttl: Duration::from_secs(1), grace: Duration::from_secs(3), abilities };
        assert!(v1::ServerMessage::from(welcome).into_model().is_err());
    }
}

#[test]
fn a_message_of_a_later_release_is_passed_over() {
    // Field 15, with two bytes in it.
    let later: &[u8] = &[15 << 3 | 2, 2, b'h', b'i'];
    assert_eq!(v1::ServerMessage::decode(later).unwrap().into_model(), Ok(None));
    assert_eq!(v1::WorkerMessage::decode(later).unwrap().into_model(), Ok(None));
}

#[test]
fn a_stop_for_a_reason_of_a_later_release_stops() {
    let token = Token { task: TaskId::new(1, 1), attempt: 1, secret: [2; 16] };
    let stop = v1::Stop { token: token.to_bytes().into(), reason: "preempted".into() };
    let message = v1::ServerMessage { message: Some(v1::server_message::Message::Stop(stop)) };
    assert!(matches!(message.into_model(), Ok(Some(ToWorker::Stop(stopped, _))) if stopped == token));
}
