//! The program's own log, on stderr.

use std::io::{self, IsTerminal};
use std::sync::OnceLock;

use tracing::level_filters::LevelFilter;
use tracing_subscriber::EnvFilter;

static FORMAT: OnceLock<Format> = OnceLock::new();

/// How a long-running command logs.
#[derive(clap::Args, Clone, Copy, Default)]
pub struct Logging {
    /// How to write this program's own log; LEASEHOLD_LOG sets its level
    #[arg(long, env = "LEASEHOLD_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    log_format: Format,
}

#[derive(clap::ValueEnum, Clone, Copy, Default, PartialEq, Eq)]
enum Format {
    #[default]
    Text,
    /// One object a line
    Json,
}

impl Logging {
    /// Starts logging at `level`, unless `LEASEHOLD_LOG` holds a filter such as `debug`.
    pub fn start(self, level: LevelFilter) {
        let wanted = std::env::var("LEASEHOLD_LOG").unwrap_or_default();
        let (filter, unread) = filter(&wanted, level);
        let subscriber = tracing_subscriber::fmt()
            .with_env_filter(filter)
            .with_writer(io::stderr)
            .with_target(false)
            // Reporting a closed stderr on stderr would panic.
            .log_internal_errors(false);
        match FORMAT.get_or_init(|| self.log_format) {
            Format::Json => subscriber.json().flatten_event(true).init(),
            Format::Text => subscriber
                .with_ansi(io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none())
                .init(),
        }
        for part in unread {
            tracing::warn!("ignoring {part:?} in LEASEHOLD_LOG: write a level such as `debug`");
        }
    }
}

/// The filter, and the parts of its text that make no sense. The library's own reader would write plain text into a
/// JSON log: about those parts, and about `trace`, which a release build leaves out.
fn filter(text: &str, default: LevelFilter) -> (EnvFilter, Vec<&str>) {
    let (mut directives, mut unread) = (Vec::new(), Vec::new());
    for part in text.split(',').filter(|part| !part.is_empty()) {
        match part.parse() {
            Ok(directive) => directives.push(directive),
            Err(_) => unread.push(part),
        }
    }
    if directives.is_empty() {
        directives.push(default.into());
    }
    (directives.into_iter().fold(EnvFilter::default(), EnvFilter::add_directive), unread)
}

/// Whether a program reads stderr, so that every line there must go through the log.
pub fn is_json() -> bool {
    FORMAT.get() == Some(&Format::Json)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_level_holds_until_some_part_of_the_filter_can_be_read() {
        let read = |text| {
            let (filter, unread) = filter(text, LevelFilter::WARN);
            (filter.to_string(), unread)
        };
        assert_eq!(read(""), ("warn".into(), vec![]));
        assert_eq!(read("h2=loud"), ("warn".into(), vec!["h2=loud"]));
        assert_eq!(read("trace"), ("trace".into(), vec![]));
        assert_eq!(read("info,h2=loud,h2=debug"), ("h2=debug,info".into(), vec!["h2=loud"]));
    }
}
