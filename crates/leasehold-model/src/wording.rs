//! Wording that the engine's messages, the command line and the dashboard share.

use std::collections::BTreeMap;

use crate::Amount;

/// `1 task`, `2 tasks`.
pub fn plural(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// `name=amount` for each resource. Memory is in bytes, and seldom a round number of them.
pub fn resources(amounts: &BTreeMap<String, Amount>) -> impl Iterator<Item = String> {
    amounts.iter().map(|(name, amount)| match (amount.thousandths() / 1000) as f64 / f64::from(1 << 30) {
        size if name == "memory" && size >= 1.0 => format!("{name}={}GiB", (size * 10.0).round() / 10.0),
        _ => format!("{name}={amount}"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_memory_is_rounded() {
        let amounts = ["disk", "memory"].map(|name| (name.into(), Amount::from(25_200_000_000))).into();
        assert_eq!(resources(&amounts).collect::<Vec<_>>(), ["disk=25200000000", "memory=23.5GiB"]);
    }
}
