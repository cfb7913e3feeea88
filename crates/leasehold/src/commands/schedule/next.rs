//! `leasehold schedule next`.

use leasehold_client::{Page, Timestamp};
use leasehold_model::cron::{Cron, Zone};
use leasehold_model::schedule::Timing;

use crate::exit::Failure;
use crate::terminal::Format;

#[derive(clap::Args)]
pub struct Arguments {
    /// In quotes, like '30 6 * * mon-fri'
    #[arg(value_name = "EXPR", allow_hyphen_values = true)]
    expression: String,
    /// The IANA zone that it is read in, like Europe/Berlin [default: UTC]
    #[arg(long, value_name = "ZONE")]
    timezone: Option<Zone>,
    /// Start after this time, like 2030-01-31T09:00:00Z [default: now]
    #[arg(long, value_name = "TIME")]
    after: Option<Timestamp>,
    /// How many times to print
    #[arg(long, short = 'n', value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    count: u32,
}

pub fn run(
    Arguments { expression, timezone, after, count }: Arguments,
    format: Format,
) -> Result<(), Failure> {
    let cron: Cron = expression.parse().map_err(Failure::usage)?;
    let (zone, after) = (timezone.unwrap_or_default(), after.unwrap_or_else(Timestamp::now));
    let timing = Timing::Cron(cron, zone.clone());
    let times: Vec<String> = timing.after(after).take(count as usize).map(|at| zone.show(at)).collect();
    if times.is_empty() {
        return Err(Failure::usage(format!("in {} it can never fire after {after}", zone.name())));
    }
    let page = Page::new(times, None);
    format.print(&page, || page.items.join("\n"))
}
