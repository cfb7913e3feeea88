//! An attempt's log as text for a page: its end with the page, and the rest as it comes.

use axum::response::Response;
use futures_util::{StreamExt, stream};
use http::Uri;
use leasehold_api::{Api, Follow, LogChunk, Principal, gap_in_log};
use leasehold_model::{Refusal, TaskId};
use maud::{Markup, html};
use serde_json::{Value, json};

use crate::address::Address;
use crate::events::{event, respond};
use crate::visit::{Dashboard, Visit};

/// How much of a log's end a reader starts with.
const TAIL_BYTES: u64 = 128 << 10;
/// An escape sequence that has not ended after this many bytes is taken for text.
const LONGEST_ESCAPE: usize = 64;
const ESCAPE: u8 = 0x1b;

/// Makes plain text of a log's pieces, which may end in the middle of a character or a colour code.
struct Decoder {
    /// The offset after the last byte that it was given.
    end: u64,
    /// What may be the start of something longer.
    held: Vec<u8>,
}

impl Decoder {
    fn at(offset: u64) -> Self {
        Self { end: offset, held: Vec::new() }
    }

    /// Where another decoder would go on.
    fn offset(&self) -> u64 {
        self.end - self.held.len() as u64
    }

    fn decode(&mut self, chunks: Vec<LogChunk>) -> String {
        for chunk in chunks {
            if chunk.offset > self.end {
                self.held.extend(gap_in_log(chunk.offset - self.end, &chunk).into_bytes());
            }
            self.end = chunk.offset + chunk.data.len() as u64;
            self.held.extend(chunk.data);
        }
        let rest = self.held.split_off(self.held.len() - unfinished(&self.held));
        plain(&std::mem::replace(&mut self.held, rest))
    }
}

/// How many bytes at the end begin a character, a colour code or a line break without finishing it.
fn unfinished(bytes: &[u8]) -> usize {
    let tail = &bytes[bytes.len().saturating_sub(LONGEST_ESCAPE)..];
    let code = tail.iter().rposition(|&byte| byte == ESCAPE).map(|start| &tail[start..]);
    match (code, tail.utf8_chunks().last().map(|chunk| chunk.invalid())) {
        (Some(code @ [_]), _) => code.len(),
        (Some(code @ [_, b'[', rest @ ..]), _) if rest.iter().all(|byte| (0x20..0x40).contains(byte)) => {
            code.len()
        }
        (_, Some(start @ [0xc2..=0xf4, ..])) => start.len(),
        _ => usize::from(tail.ends_with(b"\r")),
    }
}

/// Drops what only a terminal understands. Each redrawing of a progress bar becomes a line.
fn plain(bytes: &[u8]) -> String {
    let text =
        console::strip_ansi_codes(&String::from_utf8_lossy(bytes)).replace("\r\n", "\n").replace('\r', "\n");
    text.chars().filter(|letter| !letter.is_control() || matches!(letter, '\n' | '\t')).collect()
}

async fn start_of_tail(api: &Api, principal: &Principal, task: TaskId, attempt: u32) -> Result<u64, Refusal> {
    Ok(api.log_end(principal, task, attempt).await?.saturating_sub(TAIL_BYTES))
}

/// The element that holds a log. An update leaves it alone, unless it is of another attempt.
pub(super) async fn element(visit: &Visit<'_>, task: TaskId, attempt: u32) -> Result<Markup, Refusal> {
    let (mut text, mut from, mut is_cut) = (String::new(), None, false);
    if !visit.is_update {
        let start = start_of_tail(visit.api, visit.principal, task, attempt).await?;
        let mut decoder = Decoder::at(start);
        let pieces = visit.api.read_log(visit.principal, task, Some(attempt), start, Follow::No).await?;
        let mut pieces = std::pin::pin!(pieces);
        while decoder.end - start < TAIL_BYTES
            && let Some((_, chunks)) = pieces.next().await.transpose()?
        {
            text += &decoder.decode(chunks);
        }
        (from, is_cut) = (Some(decoder.offset()), start > 0);
    }
    Ok(html! {
        pre.code.log id={ "log-" (attempt) } tabindex="0" aria-label="Log" data-keep
            data-cut[is_cut] data-from=[from] data-log={ "/ui/tasks/" (task) "/logs?attempt=" (attempt) } {
            // A browser drops a line break that opens a `pre`.
            "\n" (text)
        }
    })
}

pub(super) async fn stream(
    dashboard: &Dashboard,
    principal: &Principal,
    id: &str,
    uri: &Uri,
) -> Result<Response, Refusal> {
    let (api, address) = (&dashboard.api, Address::of(uri));
    let id: TaskId = id.parse().map_err(|_| Refusal::no_such("task", id))?;
    let attempt = address.get("attempt")?.unwrap_or(1);
    let (from, tail) =
        (address.get::<u64>("from")?.unwrap_or(0), start_of_tail(api, principal, id, attempt).await?);
    // A reader who has been away for long skips to the end, and is told what it missed.
    let pieces = api.read_log(principal, id, Some(attempt), from.max(tail), Follow::Attempt).await?;
    let events = stream::unfold(Some((Box::pin(pieces), Decoder::at(from))), |state| async {
        let (mut pieces, mut decoder) = state?;
        let text = |text: String, next: u64| event("text", &json!({"text": text, "next": next}));
        match pieces.next().await {
            Some(Ok((_, chunks))) => {
                Some((text(decoder.decode(chunks), decoder.offset()), Some((pieces, decoder))))
            }
            None => Some((text(plain(&decoder.held), decoder.end) + &event("end", &Value::Null), None)),
            // The reader comes back for the rest.
            Some(Err(_)) => None,
        }
    });
    respond(dashboard, principal, events)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_reads_the_same_wherever_it_is_split() {
        let log = ["\x1b[1;32mgrün\x1b[0m 🙂\r\n10%\r20%\0".as_bytes(), b"\xff.\n"].concat();
        for split in 0..log.len() {
            let mut decoder = Decoder::at(0);
            let mut text =
                decoder.decode(vec![LogChunk { offset: 0, data: log[..split].to_vec(), dropped: false }]);
            let offset = decoder.offset();
            let resumed = Decoder::at(offset).decode(vec![LogChunk {
                offset,
                data: log[offset as usize..].to_vec(),
                dropped: false,
            }]);
            let rest = decoder.decode(vec![LogChunk {
                offset: split as u64,
                data: log[split..].to_vec(),
                dropped: false,
            }]);
            assert_eq!(rest, resumed);
            text += &rest;
            assert_eq!(text, "grün 🙂\n10%\n20%\u{fffd}.\n", "split at {split}");
        }
    }

    #[test]
    fn a_gap_is_marked() {
        let text = Decoder::at(5).decode(vec![LogChunk { offset: 12, data: b"on".to_vec(), dropped: false }]);
        assert_eq!(text, "\n[... 7 bytes cut ...]\non");
    }
}
