//! Moving through a list in both directions.
//!
//! A cursor leads only onward. So each link onward also carries, as `back`, the cursors of the parts before.

use std::fmt::Display;

use maud::{Markup, html};

use crate::address::Address;

/// The labels of the links to the start, the part before and the part after, in a list by time.
pub(super) const BY_TIME: [&str; 3] = ["Newest", "Newer", "Older"];
/// The same in a list by name.
pub(super) const BY_NAME: [&str; 3] = ["First", "Previous", "Next"];

/// No cursor has this in it.
const SEPARATOR: char = '-';
/// Stands for the start of the list, which has no cursor.
const START: &str = "_";
/// Beyond this the earliest cursors are forgotten, since proxies refuse a long address.
const MOST_BACK_BYTES: usize = 1500;

/// Links to the start of a list, to the part before this one, and to the part that begins at `next`.
pub(super) fn links(address: &Address, next: Option<impl Display>, [start, back, on]: [&str; 3]) -> Markup {
    let is_first = address.text("cursor").is_none();
    html! {
        @if !is_first || next.is_some() {
            footer {
                span.actions {
                    @if !is_first {
                        a.button href=(address.without("cursor")) { (start) }
                        @if let Some(link) = before(address) { a.button rel="prev" href=(link) { "← " (back) } }
                    }
                }
                @if let Some(next) = next { a.button rel="next" href=(after(address, next)) { (on) " →" } }
            }
        }
    }
}

fn before(address: &Address) -> Option<Address> {
    let back = address.text("back")?;
    let (earlier, last) = back.rsplit_once(SEPARATOR).map_or((None, back), |(rest, last)| (Some(rest), last));
    Some(address.with("cursor", (last != START).then_some(last)).and("back", earlier))
}

fn after(address: &Address, next: impl Display) -> Address {
    let here = address.text("cursor").unwrap_or(START);
    let all = address.text("back").map_or_else(|| here.into(), |back| format!("{back}{SEPARATOR}{here}"));
    let mut back = &*all;
    while back.len() > MOST_BACK_BYTES
        && let Some((_, later)) = back.split_once(SEPARATOR)
    {
        back = later;
    }
    address.with("cursor", Some(next)).and("back", Some(back))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_stays_short_and_leads_back_as_far_as_it_can() {
        let mut address = (1..=1000).fold(Address::new("/"), |address, nth| after(&address, 1_000_000 + nth));
        assert!(address.to_string().len() < MOST_BACK_BYTES + 50);
        for nth in (900..1000).rev() {
            address = before(&address).unwrap();
            assert_eq!(address.get("cursor").unwrap(), Some(1_000_000 + nth));
        }
    }
}
