//! Giving a list in pages, each with a bound on its items and on its bytes.

use std::io;

use leasehold_model::{Page, Refusal};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::Serialize;

use crate::refusals::invalid;

/// The most bytes of JSON in a page's items, unless the first alone has more.
const PAGE_BYTES: usize = 4 << 20;
/// How many names are read at a time in search of those that contain some text.
const SEARCH_STEP: usize = 5000;
/// After this many such reads a page is given as it is.
const SEARCH_STEPS: usize = 20;

/// Which part of a list is asked for.
#[derive(Clone, Debug)]
pub struct Paging {
    /// The `next` of the page before.
    pub cursor: Option<String>,
    /// The most items.
    pub limit: usize,
}

fn bad_cursor() -> Refusal {
    invalid("cursor: pass the `next` of the page before, as it is")
}

/// The cursor after an item with these names. It has only letters, digits, `_` and `.`, so that it means
/// the same whether or not a client escapes it.
pub(crate) fn cursor<const N: usize>(names: [&str; N]) -> String {
    names.map(|name| utf8_percent_encode(name, NON_ALPHANUMERIC).to_string().replace('%', "_")).join(".")
}

impl Paging {
    /// The start of a list.
    pub fn first(limit: usize) -> Self {
        Self { cursor: None, limit }
    }

    /// In a list by numbers, the one to go on from, up or down.
    pub(crate) fn number(&self) -> Result<Option<u64>, Refusal> {
        self.cursor.as_deref().map(|cursor| cursor.parse().map_err(|_| bad_cursor())).transpose()
    }

    /// In a list by names, those to go on after.
    pub(crate) fn after<const N: usize>(&self) -> Result<Option<[String; N]>, Refusal> {
        let name = |part: &str| Some(percent_decode_str(&part.replace('_', "%")).decode_utf8().ok()?.into());
        let names =
            |cursor: &str| cursor.split('.').map(name).collect::<Option<Vec<String>>>()?.try_into().ok();
        self.cursor.as_deref().map(|cursor| names(cursor).ok_or_else(bad_cursor)).transpose()
    }

    /// The items that fit. `beyond` is the cursor for what follows all of them, if anything may.
    pub(crate) fn page<T: Serialize>(
        &self,
        items: impl IntoIterator<Item = T>,
        beyond: Option<String>,
        cursor: impl Fn(&T) -> String,
    ) -> Page<T> {
        let (mut fitting, mut bytes) = (Vec::new(), Counter(0));
        for item in items {
            let has_room = fitting.len() < self.limit && serde_json::to_writer(&mut bytes, &item).is_ok();
            if let Some(last) = fitting.last().filter(|_| !has_room) {
                let next = cursor(last);
                return Page::new(fitting, Some(next));
            }
            fitting.push(item);
        }
        Page::new(fitting, beyond)
    }

    /// A page of the items whose names contain `part`. `read` gives at most so many items after a name, and
    /// says whether there may be more. A search that has gone far may give an empty page with a cursor.
    pub(crate) async fn search<T: Serialize, F>(
        &self,
        part: &str,
        name: fn(&T) -> &str,
        read: impl Fn(Option<String>, usize) -> F,
    ) -> Result<Page<T>, Refusal>
    where
        F: Future<Output = Result<(Vec<T>, bool), Refusal>>,
    {
        let (mut found, mut after) = (Vec::new(), self.after()?.map(|[name]| name));
        let step = if part.is_empty() { self.limit.min(SEARCH_STEP) } else { SEARCH_STEP };
        for _ in 0..SEARCH_STEPS {
            let (items, has_more) = read(after, step).await?;
            after = items.last().filter(|_| has_more).map(|last| name(last).to_owned());
            found.extend(items.into_iter().filter(|item| name(item).contains(part)));
            if after.is_none() || found.len() >= self.limit {
                break;
            }
        }
        Ok(self.page(found, after.map(|name| cursor([&name])), |item| cursor([name(item)])))
    }
}

/// Counts what is written to it, and fails once that is more than a page holds.
struct Counter(usize);

impl io::Write for Counter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 += bytes.len();
        if self.0 > PAGE_BYTES { Err(io::ErrorKind::StorageFull.into()) } else { Ok(bytes.len()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
