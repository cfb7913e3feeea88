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
        let filter = EnvFilter::builder()
            .with_default_directive(level.into())
            .with_env_var("LEASEHOLD_LOG")
            .from_env_lossy();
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
    }
}

/// Whether a program reads stderr, so that every line there must go through the log.
pub fn is_json() -> bool {
    FORMAT.get() == Some(&Format::Json)
}
