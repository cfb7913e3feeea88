//! Conversions of an attempt's calls and their answers.

use leasehold_model::Refusal;
use leasehold_wire::{Answer, Call};
use serde::Serialize;

use crate::{malformed, token, v1};

fn write(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("a verb or an answer has no map")
}

impl From<Call> for v1::Call {
    fn from(Call { number, token, verb }: Call) -> Self {
        Self { number, token: token.to_bytes().into(), verb_json: write(&verb) }
    }
}

impl TryFrom<v1::Call> for Call {
    type Error = Refusal;

    fn try_from(call: v1::Call) -> Result<Self, Refusal> {
        let verb = serde_json::from_str(&call.verb_json).map_err(malformed)?;
        Ok(Self { number: call.number, token: token(&call.token)?, verb })
    }
}

impl v1::Answer {
    /// The answer to the call of this number.
    pub fn new(number: u64, answer: Result<&Answer, &Refusal>) -> Self {
        let answer = match answer {
            Ok(answer) => v1::answer::Answer::AnswerJson(write(answer)),
            Err(Refusal { code, message, .. }) => {
                v1::answer::Answer::Refusal(v1::Error { code: code.clone(), message: message.clone() })
            }
        };
        Self { number, answer: Some(answer) }
    }

    /// What it says. One that cannot be read fails its call, and not the session.
    pub fn into_model(self) -> Result<Box<Answer>, Refusal> {
        match self.answer.ok_or_else(|| malformed("an answer is empty"))? {
            v1::answer::Answer::AnswerJson(text) => serde_json::from_str(&text).map_err(malformed),
            v1::answer::Answer::Refusal(error) => Err(Refusal::new(error.code, error.message)),
        }
    }
}
