//! The fuzz target for what a host says.

use futures_util::FutureExt;
use leasehold_client::internal::Ending;

use super::attempt::{ending, verb};
use super::frames::{self, FromHost};

/// The input is what a host has written to its socket. Says whether all its frames and calls could be read.
pub fn fuzz_frames(mut input: &[u8]) -> bool {
    while let Some((length, rest)) = input.split_first_chunk() {
        let length = u32::from_be_bytes(*length) as usize;
        let read = frames::read(&mut input).now_or_never().expect("a slice is always ready");
        let Ok(frame) = read else { return false };
        assert_eq!(input.len(), rest.len().saturating_sub(length), "the next frame is out of step");
        assert!(frame.body.len() <= frame.body_bytes && frame.body_bytes < length);

        if matches!(frame.head, FromHost::Call { .. }) {
            let Ok(verb) = verb(&frame) else { return false };
            // An upgrade in place carries a call that is under way as JSON.
            let json = serde_json::to_vec(&verb).expect("a verb has a JSON form");
            serde_json::from_slice::<crate::context::Verb>(&json).expect("what was written is read");
        } else if let Ending::Succeeded { output: Some(output), .. } = ending(frame) {
            output.check("the output").expect("a server takes the output of a success");
        }
    }
    input.is_empty()
}
