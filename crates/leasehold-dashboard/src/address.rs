//! The address of a page: reading its parameters, and making links.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;

use axum::extract::Query;
use http::Uri;
use leasehold_model::{JobId, Refusal, TaskId, code};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

/// A path and its query. A parameter with an empty value, as a form sends it, counts as absent.
#[derive(Clone)]
pub(super) struct Address {
    path: String,
    query: BTreeMap<String, String>,
    /// The part of the page that links lead to.
    fragment: Option<&'static str>,
}

impl Address {
    pub(super) fn new(path: impl Into<String>) -> Self {
        Self { path: path.into(), query: BTreeMap::new(), fragment: None }
    }

    pub(super) fn of(uri: &Uri) -> Self {
        let Query(mut query) = Query::<BTreeMap<String, String>>::try_from_uri(uri).unwrap_or_default();
        query.retain(|_, value| !value.is_empty());
        Self { path: uri.path().into(), query, fragment: None }
    }

    pub(super) fn path(&self) -> &str {
        &self.path
    }

    pub(super) fn has_query(&self) -> bool {
        !self.query.is_empty()
    }

    pub(super) fn at(&self, fragment: &'static str) -> Self {
        Self { fragment: Some(fragment), ..self.clone() }
    }

    pub(super) fn text(&self, name: &str) -> Option<&str> {
        self.query.get(name).map(String::as_str)
    }

    /// A parameter that is not a name, and so may have spaces around it.
    pub(super) fn get<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>, Refusal> {
        let invalid = |error| Refusal::new(code::INVALID, format!("{name}: {error}"));
        let text = self.text(name).map(str::trim).filter(|text| !text.is_empty());
        text.map(|text| text.parse().map_err(invalid)).transpose()
    }

    /// A parameter that has words with commas between.
    pub(super) fn words<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Vec<T>, Refusal> {
        let words = self
            .text(name)
            .into_iter()
            .flat_map(|text| text.split(','))
            .map(str::trim)
            .filter(|word| !word.is_empty());
        words
            .map(|word| word.parse().map_err(|error| Refusal::new(code::INVALID, format!("{name}: {error}"))))
            .collect()
    }

    /// The same page with one parameter set or removed, from the start of its list.
    pub(super) fn with(&self, name: &str, value: Option<impl Display>) -> Self {
        let mut next = self.clone();
        next.query.retain(|other, _| ![name, "cursor", "back"].contains(&other.as_str()));
        next.and(name, value)
    }

    /// The same part of the list, with one more parameter if there is a value.
    pub(super) fn and(mut self, name: &str, value: Option<impl Display>) -> Self {
        self.query.extend(value.map(|value| (name.into(), value.to_string())));
        self
    }

    pub(super) fn without(&self, name: &str) -> Self {
        self.with(name, None::<&str>)
    }
}

impl Display for Address {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.path)?;
        self.query.iter().enumerate().try_for_each(|(place, (name, value))| {
            write!(f, "{}{}={}", if place == 0 { '?' } else { '&' }, encode(name), encode(value))
        })?;
        self.fragment.map_or(Ok(()), |fragment| write!(f, "#{fragment}"))
    }
}

/// A name as a segment of a path or a value in a query.
pub(super) fn encode(name: &str) -> impl Display {
    utf8_percent_encode(name, RESERVED)
}

/// An id as it was pasted, perhaps in capitals or with spaces, quotes or a full stop around it.
pub(super) fn pasted<T: FromStr>(text: &str) -> Option<T> {
    text.trim_matches(|letter: char| !letter.is_alphanumeric()).to_ascii_lowercase().parse().ok()
}

/// The id of a task or a job, as `what` says, in a segment of a path.
pub(super) fn id<T: FromStr>(what: &'static str, segment: &str) -> Result<T, Refusal> {
    pasted(&percent_decode_str(segment).decode_utf8_lossy()).ok_or_else(|| Refusal::no_such(what, segment))
}

pub(super) fn task(id: TaskId) -> String {
    format!("/ui/tasks/{id}")
}

pub(super) fn job(id: JobId) -> String {
    format!("/ui/jobs/{id}")
}

pub(super) fn schedule(tenant: &str, name: &str) -> Address {
    Address::new("/ui/schedules/show").with("tenant", Some(tenant)).with("name", Some(name))
}

pub(super) fn worker(name: &str) -> Address {
    Address::new("/ui/workers/show").with("name", Some(name))
}

pub(super) fn tasks_with(name: &str, value: impl Display) -> Address {
    Address::new("/ui/tasks").with(name, Some(value))
}
