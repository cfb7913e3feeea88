//! An attempt's log as text for a page: its end with the page, and the rest when the page asks for it.

mod screen;

use axum::response::Response;
use futures_util::TryStreamExt;
use http::Uri;
use leasehold_api::{Api, Follow, LogChunk, Principal, gap_in_log};
use leasehold_model::{Refusal, TaskId};
use maud::{Markup, html};
use serde_json::json;

use crate::address::{self, Address};
use crate::live;
use crate::visit::Visit;

/// How much text a reader starts with.
const TAIL_BYTES: u64 = 128 << 10;
/// A reader who is further behind than this skips to the end.
const CATCH_UP_BYTES: u64 = 1 << 20;
/// How far back a log is read in search of that much text, when most of it is frames of a progress bar.
const FURTHEST_BYTES: u64 = 8 << 20;

/// The end of a log. [`screen`] says what is settled and what is open.
#[derive(Default)]
struct Tail {
    /// Whether something is left out before it.
    is_cut: bool,
    settled: String,
    open: String,
    /// The offset at which the next read begins.
    next: u64,
}

impl Tail {
    fn of(start: u64, chunks: Vec<LogChunk>) -> Self {
        let (mut settled, mut unbroken, mut end) = (String::new(), Vec::new(), start);
        for chunk in chunks {
            if chunk.offset > end {
                let before = screen::play(&std::mem::take(&mut unbroken));
                settled.extend([before.settled, before.open, gap_in_log(chunk.offset - end, &chunk)]);
            }
            end = chunk.offset + chunk.data.len() as u64;
            unbroken.extend(chunk.data);
        }
        let played = screen::play(&unbroken);
        let next = end - played.open_bytes as u64;
        Self { is_cut: false, settled: settled + &played.settled, open: played.open, next }
    }

    /// Keeps at most this many bytes of what is settled, from the start of a line if there is one among them.
    fn cut_to(&mut self, most: usize) {
        let length = self.settled.len();
        let least = (length.saturating_sub(most)..length).find(|&at| self.settled.is_char_boundary(at));
        let least = least.unwrap_or(length);
        let line = self.settled[least..].find('\n').map(|end| least + end + 1);
        self.settled.drain(..line.filter(|&line| line < length).unwrap_or(least));
        self.is_cut = true;
    }
}

/// What an attempt has printed since an offset, or else the end of that.
async fn read(
    api: &Api,
    principal: &Principal,
    (task, attempt): (TaskId, u32),
    from: Option<u64>,
) -> Result<Tail, Refusal> {
    let (from, wanted) = from.map_or((0, TAIL_BYTES), |from| (from, CATCH_UP_BYTES));
    let (end, mut window) = (api.log_end(principal, task, attempt).await?, wanted);
    loop {
        let start = from.max(end.saturating_sub(window));
        let (_, pieces) = api.read_log(principal, task, Some(attempt), start, Follow::No).await?;
        let mut pieces = std::pin::pin!(pieces);
        let (mut chunks, mut bytes) = (Vec::new(), 0);
        // The log may grow as fast as it is read.
        while bytes as u64 <= window + TAIL_BYTES
            && let Some((_, more)) = pieces.try_next().await?
        {
            bytes += more.iter().map(|chunk| chunk.data.len()).sum::<usize>();
            chunks.extend(more);
        }
        let mut tail = api.parse(principal, bytes, move || Ok(Tail::of(start, chunks))).await?;
        let shown = tail.settled.len() as u64;
        if start > from && shown < wanted / 4 && window < FURTHEST_BYTES {
            window *= 8;
            continue;
        }
        if start > from || (window > wanted && shown > wanted) {
            tail.cut_to(wanted as usize);
        }
        return Ok(tail);
    }
}

/// The element that holds a log. An update leaves it alone, unless it is of another attempt.
pub(super) async fn element(visit: &Visit<'_>, task: TaskId, attempt: u32) -> Result<Markup, Refusal> {
    let tail = match visit.is_update {
        true => Tail::default(),
        false => read(visit.api, visit.principal, (task, attempt), None).await?,
    };
    Ok(html! {
        pre.code.log id={ "log-" (attempt) } tabindex="0" aria-label="Log" data-keep data-cut[tail.is_cut]
            data-from=[(!visit.is_update).then_some(tail.next)]
            data-log={ "/ui/tasks/" (task) "/logs?attempt=" (attempt) } {
            span { (tail.settled) }
            span { (tail.open) }
        }
    })
}

pub(super) async fn update(
    api: &Api,
    principal: &Principal,
    id: &str,
    uri: &Uri,
) -> Result<Response, Refusal> {
    let address = Address::of(uri);
    let log = (address::id("task", id)?, address.get("attempt")?.unwrap_or(1));
    let Tail { is_cut, settled, open, next } = read(api, principal, log, address.get("from")?).await?;
    Ok(live::reply(json!({"cut": is_cut, "settled": settled, "open": open, "next": next})))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gap_is_marked_and_is_not_read_again() {
        let chunk = |offset, data: &[u8]| LogChunk { offset, data: data.to_vec(), dropped: false };
        let tail = Tail::of(2, vec![chunk(2, b"off"), chunk(12, b"o"), chunk(13, b"n")]);
        assert_eq!((&*tail.settled, &*tail.open, tail.next), ("off\n[... 7 bytes cut ...]\n", "on", 12));
    }

    #[test]
    fn a_cut_is_at_a_line_or_else_at_a_character() {
        for (text, kept) in [("one\ntwo\nsix\n", "six\n"), ("語語語\n", "語\n"), ("", "")] {
            let mut tail = Tail { settled: text.into(), ..Tail::default() };
            tail.cut_to(6);
            assert_eq!(tail.settled, kept);
        }
    }
}
