//! Reading the parts of a request, with refusals in the API's own form.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{FromRequestParts, Path, Query};
use http::HeaderMap;
use http::request::Parts;
use leasehold_engine::Sent;
use leasehold_model::{JobId, Page, Refusal, TaskId, check_name, code, parse_duration};

use super::{IDEMPOTENCY_KEY, Refused};
use crate::access::Principal;
use crate::app::{App, RequestName};

const DEFAULT_PAGE: usize = 100;
const LARGEST_PAGE: usize = 1000;
/// A longer `wait` is cut to this, so that nothing waits for a client that has vanished.
pub(super) const LONGEST_WAIT: Duration = Duration::from_secs(300);

pub(super) fn invalid(message: impl Display) -> Refusal {
    Refusal::new(code::INVALID, message.to_string())
}

pub(super) fn bad_cursor() -> Refusal {
    invalid("cursor: pass the `next` of the page before, as it is")
}

/// What the one variable segment of a route can be.
pub(super) trait Segment: Sized + Send + Sync {
    fn read(text: String) -> Result<Self, Refusal>;

    /// Refuses what is another tenant's.
    fn check_owner(
        &self,
        app: &App,
        principal: &Principal,
    ) -> impl Future<Output = Result<(), Refusal>> + Send;
}

impl Segment for TaskId {
    fn read(text: String) -> Result<Self, Refusal> {
        text.parse().map_err(|_| Refusal::no_such("task", text.escape_debug()))
    }

    async fn check_owner(&self, app: &App, principal: &Principal) -> Result<(), Refusal> {
        app.check_task(principal, *self).await
    }
}

impl Segment for JobId {
    fn read(text: String) -> Result<Self, Refusal> {
        text.parse().map_err(|_| Refusal::no_such("job", text.escape_debug()))
    }

    async fn check_owner(&self, app: &App, principal: &Principal) -> Result<(), Refusal> {
        app.check_job(principal, *self).await
    }
}

impl Segment for String {
    fn read(text: String) -> Result<Self, Refusal> {
        check_name("the name", &text).map(|()| text)
    }

    /// A name is either the whole fleet's, or is looked up within [`Params::tenant`].
    async fn check_owner(&self, _: &App, _: &Principal) -> Result<(), Refusal> {
        Ok(())
    }
}

/// The id or name in a route. An id is one that the caller may see.
pub(super) struct Named<T>(pub T);

impl<T: Segment> FromRequestParts<Arc<App>> for Named<T> {
    type Rejection = Refused;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Refused> {
        let Path(text) = Path::<String>::from_request_parts(parts, app).await.map_err(invalid)?;
        let named = T::read(text)?;
        named.check_owner(app, &Principal::from_request_parts(parts, app).await?).await?;
        Ok(Self(named))
    }
}

/// The query's parameters. One with an empty value counts as absent.
pub(super) struct Params(BTreeMap<String, String>, Principal);

impl<S: Send + Sync> FromRequestParts<S> for Params {
    type Rejection = Refused;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Refused> {
        let Query(mut params) =
            Query::<BTreeMap<String, String>>::try_from_uri(&parts.uri).map_err(invalid)?;
        params.retain(|_, value| !value.is_empty());
        Ok(Self(params, Principal::from_request_parts(parts, &()).await?))
    }
}

/// Which part of a list is asked for.
pub(super) struct Paging {
    /// The sequence number to go on below.
    pub before: Option<u64>,
    pub limit: usize,
}

impl Params {
    /// Refuses a parameter that the route does not have, since a misspelt filter would list everything.
    pub(super) fn only(self, known: &[&str]) -> Result<Self, Refusal> {
        match self.0.keys().find(|name| !known.contains(&name.as_str())) {
            Some(name) => {
                Err(invalid(format!("unknown parameter {name:?}; this route takes {}", known.join(", "))))
            }
            None => Ok(self),
        }
    }

    pub(super) fn get<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>, Refusal> {
        self.0
            .get(name)
            .map(|text| text.parse().map_err(|error| invalid(format!("{name}: {error}"))))
            .transpose()
    }

    pub(super) fn name(&self, name: &str) -> Result<Option<String>, Refusal> {
        self.0.get(name).map(|text| check_name(name, text).map(|()| text.clone())).transpose()
    }

    /// The tenant that is named, which for a tenant's token is always its own.
    pub(super) fn tenant(&self) -> Result<Option<String>, Refusal> {
        self.1.scope(self.name("tenant")?)
    }

    pub(super) fn flag(&self, name: &str) -> Result<bool, Refusal> {
        match self.0.get(name).map(String::as_str) {
            None | Some("false" | "0") => Ok(false),
            Some("true" | "1") => Ok(true),
            Some(other) => Err(invalid(format!("{name}: {other:?} is not true or false"))),
        }
    }

    pub(super) fn wait(&self) -> Result<Duration, Refusal> {
        let wait = self.0.get("wait").map(|text| parse_duration(text)).transpose();
        Ok(wait.map_err(|error| invalid(format!("wait: {error}")))?.unwrap_or_default().min(LONGEST_WAIT))
    }

    pub(super) fn limit(&self) -> Result<usize, Refusal> {
        match self.get::<usize>("limit")? {
            Some(0) => Err(invalid(format!("limit: it is from 1 to {LARGEST_PAGE}"))),
            limit => Ok(limit.unwrap_or(DEFAULT_PAGE).min(LARGEST_PAGE)),
        }
    }

    pub(super) fn paging(&self) -> Result<Paging, Refusal> {
        let limit = self.limit()?;
        let before = self.get::<i64>("cursor").map_err(|_| bad_cursor())?;
        Ok(Paging { before: before.map(u64::try_from).transpose().map_err(|_| bad_cursor())?, limit })
    }
}

impl Paging {
    /// How many items to read: one more than fits shows whether there is another page.
    pub(super) fn to_read(&self) -> usize {
        self.limit + 1
    }

    pub(super) fn page<T>(&self, mut items: Vec<T>, seq: impl Fn(&T) -> u64) -> Page<T> {
        let has_more = items.len() > self.limit;
        items.truncate(self.limit);
        let next = items.last().filter(|_| has_more).map(|last| seq(last).to_string());
        Page::new(items, next)
    }
}

/// The `Idempotency-Key` of a request to a route, if it has one.
pub(super) fn request_name(
    headers: &HeaderMap,
    route: &str,
    body: &[u8],
) -> Result<Option<RequestName>, Refusal> {
    let Some(key) = headers.get(IDEMPOTENCY_KEY) else { return Ok(None) };
    let key = std::str::from_utf8(key.as_bytes()).map_err(|_| invalid("the Idempotency-Key is not UTF-8"))?;
    RequestName::new(key, Sent::Unknown, [route.as_bytes(), body]).map(Some)
}
