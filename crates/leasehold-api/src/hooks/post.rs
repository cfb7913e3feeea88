//! One signed request to a hook's URL, as the Standard Webhooks specification has it.

use std::time::Duration;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD as BASE64;
use hmac::{Hmac, KeyInit, Mac};
use leasehold_model::{Refusal, Timestamp};
use leasehold_record::HookRecord;
use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, Response, StatusCode, Url};
use sha2::Sha256;

use super::Message;
use crate::outbound::{client_for, retry_after, root_cause};
use crate::refusals::invalid;
use crate::shares::blocking;

const SECRET_PREFIX: &str = "whsec_";
const URL_BYTES: usize = 4096;
const TIMEOUT: Duration = Duration::from_secs(15);
/// A receiver can put off the next try for at most this long.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(600);
/// So much of a receiver's refusal is quoted.
const QUOTED_BYTES: usize = 200;

pub(crate) fn new_secret() -> String {
    format!("{SECRET_PREFIX}{}", BASE64.encode(rand::random::<[u8; 32]>()))
}

/// The message does not repeat the URL, which may hold a secret.
pub(crate) fn check_url(field: &str, text: &str) -> Result<(), Refusal> {
    let is_plain = text.len() <= URL_BYTES
        && !text.contains(|letter: char| letter.is_whitespace() || letter.is_control());
    match Url::parse(text) {
        Ok(url) if is_plain && matches!(url.scheme(), "http" | "https") => Ok(()),
        _ => Err(invalid(format!(
            "{field}: write it like https://example.com/path, with no spaces and at most {URL_BYTES} bytes"
        ))),
    }
}

pub(crate) fn without_password(text: &str) -> String {
    match Url::parse(text) {
        Ok(mut url) if url.password().is_some() => {
            url.set_password(None).map_or_else(|()| String::new(), |()| url.into())
        }
        _ => text.into(),
    }
}

fn signature(key: &[u8], id: &str, seconds: i64, body: &[u8]) -> String {
    let mut mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
    mac.update(format!("{id}.{seconds}.").as_bytes());
    mac.update(body);
    format!("v1,{}", BASE64.encode(mac.finalize().into_bytes()))
}

/// Why a message did not arrive.
pub(crate) struct Fault {
    pub cause: String,
    pub(super) is_too_large: bool,
    pub(super) retry_after: Duration,
}

impl Fault {
    fn new(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), is_too_large: false, retry_after: Duration::ZERO }
    }

    async fn of_answer(mut answer: Response) -> Self {
        let status = answer.status();
        let start = answer.chunk().await.ok().flatten().unwrap_or_default();
        let words =
            String::from_utf8_lossy(&start[..start.len().min(QUOTED_BYTES)]).replace(char::is_control, " ");
        let detail = match words.trim() {
            _ if status.is_redirection() => {
                ", and no redirect is followed: add the hook with the URL that it leads to".into()
            }
            "" => String::new(),
            words => format!(": {words}"),
        };
        Self {
            cause: format!("the receiver answered {status}{detail}"),
            is_too_large: status == StatusCode::PAYLOAD_TOO_LARGE,
            retry_after: retry_after(&answer).min(LONGEST_RETRY_AFTER),
        }
    }
}

impl From<reqwest::Error> for Fault {
    fn from(error: reqwest::Error) -> Self {
        if error.is_timeout() {
            return Self::new(format!("the receiver did not answer in {} s", TIMEOUT.as_secs()));
        }
        Self::new(format!("cannot reach the receiver: {}", root_cause(error)))
    }
}

pub(crate) struct Poster {
    client: Client,
    url: Url,
    key: Vec<u8>,
}

impl Poster {
    pub(crate) async fn new(hook: &HookRecord) -> Result<Self, Fault> {
        let key = BASE64.decode(hook.secret.trim_start_matches(SECRET_PREFIX));
        let (Ok(url), Ok(key)) = (Url::parse(&hook.spec.url), key) else {
            return Err(Fault::new("its stored URL or secret is damaged: add the hook again"));
        };
        let builder = client_for(&url, TIMEOUT);
        let client = blocking(|| builder.build()).await?;
        Ok(Self { client, url, key })
    }

    pub(crate) async fn post(&self, Message { id, body }: &Message) -> Result<(), Fault> {
        let seconds = Timestamp::now().as_millis() / 1000;
        let request = (self.client.post(self.url.clone()))
            .header(CONTENT_TYPE, "application/json")
            .header("webhook-id", id)
            .header("webhook-timestamp", seconds)
            .header("webhook-signature", signature(&self.key, id, seconds, body));
        match request.body(body.clone()).send().await? {
            answer if answer.status().is_success() => Ok(()),
            answer => Err(Fault::of_answer(answer).await),
        }
    }
}
