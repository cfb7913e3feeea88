//! Reading the parts of a request, with refusals in the API's own form.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use axum::extract::{FromRequestParts, Path, Query};
use bytes::Bytes;
use http::HeaderMap;
use http::request::Parts;
use leasehold_api::{Api, Paging, Principal, RequestName, Sent};
use leasehold_model::{JobId, Refusal, TaskId, TraceParent, check_name, code, parse_duration, read_json};
use serde::de::DeserializeOwned;

use crate::headers::IDEMPOTENCY_KEY;
use crate::reply::Refused;

const DEFAULT_PAGE: usize = 100;
const LARGEST_PAGE: usize = 1000;
/// For lists that the first release gave whole, so that all but the largest still come in one page.
const LONG_PAGE: usize = 5000;

pub(crate) fn invalid(message: impl Display) -> Refusal {
    Refusal::new(code::INVALID, message.to_string())
}

/// Who is calling, and what they call.
pub(crate) struct Call {
    pub api: Api,
    pub principal: Principal,
}

impl FromRequestParts<Api> for Call {
    type Rejection = Refused;

    async fn from_request_parts(parts: &mut Parts, api: &Api) -> Result<Self, Refused> {
        let no_caller = || Refusal::new(code::FORBIDDEN, "this route does not authenticate its callers");
        Ok(Self { api: api.clone(), principal: parts.extensions.remove().ok_or_else(no_caller)? })
    }
}

impl Call {
    /// Reads a JSON body.
    pub(crate) async fn read<T: DeserializeOwned + Send + 'static>(&self, body: Bytes) -> Result<T, Refusal> {
        self.api.parse(&self.principal, body.len(), move || read_json(&body)).await
    }
}

/// What the one variable segment of a route can be.
pub(crate) trait Segment: Sized {
    fn read(text: String) -> Result<Self, Refusal>;
}

impl Segment for TaskId {
    fn read(text: String) -> Result<Self, Refusal> {
        text.parse().map_err(|_| Refusal::no_such("task", text.escape_debug()))
    }
}

impl Segment for JobId {
    fn read(text: String) -> Result<Self, Refusal> {
        text.parse().map_err(|_| Refusal::no_such("job", text.escape_debug()))
    }
}

impl Segment for String {
    fn read(text: String) -> Result<Self, Refusal> {
        check_name("the name", &text).map(|()| text)
    }
}

/// The id or name in a route.
pub(crate) struct Named<T>(pub T);

impl<T: Segment> FromRequestParts<Api> for Named<T> {
    type Rejection = Refused;

    async fn from_request_parts(parts: &mut Parts, api: &Api) -> Result<Self, Refused> {
        let Path(text) = Path::<String>::from_request_parts(parts, api).await.map_err(invalid)?;
        Ok(Self(T::read(text)?))
    }
}

/// The query's parameters. One with an empty value counts as absent, except `key`: a search for one task must
/// not find them all. The list has all of them as they came, for those that may be repeated.
pub(crate) struct Params(BTreeMap<String, String>, Vec<(String, String)>);

impl FromRequestParts<Api> for Params {
    type Rejection = Refused;

    async fn from_request_parts(parts: &mut Parts, _: &Api) -> Result<Self, Refused> {
        let Query(all) = Query::<Vec<(String, String)>>::try_from_uri(&parts.uri).map_err(invalid)?;
        let mut last = BTreeMap::from_iter(all.iter().cloned());
        last.retain(|name, value| !value.is_empty() || name == "key");
        Ok(Self(last, all))
    }
}

impl Params {
    /// Refuses a parameter that the route does not have, since a misspelt filter would list everything.
    pub(crate) fn only(self, known: &[&str]) -> Result<Self, Refusal> {
        match self.0.keys().find(|name| !known.contains(&name.as_str())) {
            Some(name) => {
                Err(invalid(format!("unknown parameter {name:?}; this route takes {}", known.join(", "))))
            }
            None => Ok(self),
        }
    }

    /// Each value of a parameter that may be repeated.
    pub(crate) fn each<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        self.1
            .iter()
            .filter(move |(other, value)| other == name && !value.is_empty())
            .map(|(_, value)| &**value)
    }

    /// The same for one whose values may also have commas between them.
    pub(crate) fn words<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Vec<T>, Refusal> {
        let words = self.each(name).flat_map(|value| value.split(','));
        words.map(|word| word.trim().parse().map_err(|error| invalid(format!("{name}: {error}")))).collect()
    }

    /// The name of a parameter that has come with no value.
    pub(crate) fn first_empty(&self) -> Option<&str> {
        self.1.iter().find(|(_, value)| value.is_empty()).map(|(name, _)| &**name)
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub(crate) fn get<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>, Refusal> {
        self.0
            .get(name)
            .map(|text| text.parse().map_err(|error| invalid(format!("{name}: {error}"))))
            .transpose()
    }

    pub(crate) fn name(&self, name: &str) -> Result<Option<String>, Refusal> {
        self.0.get(name).map(|text| check_name(name, text).map(|()| text.clone())).transpose()
    }

    /// The `tenant` of a route that takes nothing else.
    pub(crate) fn only_tenant(self) -> Result<Option<String>, Refusal> {
        self.only(&["tenant"])?.name("tenant")
    }

    pub(crate) fn flag(&self, name: &str) -> Result<bool, Refusal> {
        match self.0.get(name).map(String::as_str) {
            None | Some("false" | "0") => Ok(false),
            Some("true" | "1") => Ok(true),
            Some(other) => Err(invalid(format!("{name}: {other:?} is not true or false"))),
        }
    }

    pub(crate) fn wait(&self) -> Result<Duration, Refusal> {
        let wait = self.0.get("wait").map(|text| parse_duration(text)).transpose();
        Ok(wait.map_err(|error| invalid(format!("wait: {error}")))?.unwrap_or_default())
    }

    pub(crate) fn paging(&self) -> Result<Paging, Refusal> {
        self.paging_within(DEFAULT_PAGE, LARGEST_PAGE)
    }

    pub(crate) fn long_paging(&self) -> Result<Paging, Refusal> {
        self.paging_within(LONG_PAGE, LONG_PAGE)
    }

    fn paging_within(&self, default: usize, largest: usize) -> Result<Paging, Refusal> {
        let limit = match self.get::<usize>("limit")? {
            Some(0) => return Err(invalid(format!("limit: it is from 1 to {largest}"))),
            limit => limit.unwrap_or(default).min(largest),
        };
        Ok(Paging { cursor: self.get("cursor")?, limit })
    }
}

/// The `Idempotency-Key` of a request to a route, if it has one.
pub(crate) fn request_name(
    headers: &HeaderMap,
    route: &str,
    body: &[u8],
) -> Result<Option<RequestName>, Refusal> {
    let Some(key) = headers.get(IDEMPOTENCY_KEY) else { return Ok(None) };
    let key = std::str::from_utf8(key.as_bytes()).map_err(|_| invalid("the Idempotency-Key is not UTF-8"))?;
    RequestName::new(key, Sent::Unknown, [route.as_bytes(), body]).map(Some)
}

/// The trace that a request is a part of. Several `traceparent` headers count as a malformed one.
pub(crate) fn trace_of(headers: &HeaderMap) -> Option<TraceParent> {
    let mut values = headers.get_all(TraceParent::HEADER).iter();
    TraceParent::parse(values.next().filter(|_| values.next().is_none())?.to_str().ok()?)
}

/// Whether a body is empty, `{}` or `null`.
pub(crate) fn says_nothing(body: &[u8]) -> bool {
    body.trim_ascii() == b"null" || body.iter().all(|byte| byte.is_ascii_whitespace() || b"{}".contains(byte))
}

/// Reads a body that has no reason to be large, and so can be read in place.
pub(crate) fn read_small<T: serde::de::DeserializeOwned>(body: &[u8]) -> Result<T, Refusal> {
    // Every byte of the most parameters could be escaped.
    const MOST_BYTES: usize = 8 * leasehold_model::limits::PARAMS_BYTES;
    if body.len() > MOST_BYTES {
        let message = format!("the body has {} bytes, and this route takes at most {MOST_BYTES}", body.len());
        return Err(Refusal::new(code::TOO_LARGE, message));
    }
    leasehold_model::read_json(body)
}

/// The body is empty, `null`, or has other values for a job's parameters.
pub(crate) fn new_params(body: &[u8]) -> Result<leasehold_model::NewParams, Refusal> {
    if says_nothing(body) { Ok(Default::default()) } else { read_small(body) }
}
